"""Cells: the (worker, label) pairs that occur in the votes.

A table of cells × true classes holds every confusion matrix entry that the votes depend on, so its
size is bounded by the number of votes, and not by workers × classes².
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime import memory
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd.encoding.ids import gather_by_code
from fastcrowd.encoding.integers import encode_integers
from fastcrowd.graph import CSR, Graph, PartitionedGraph
from fastcrowd.graph.csr import choose_index_dtype, count_label_bits, plan_sort
from fastcrowd.methods.voting.majority import count_votes

# With two classes, every worker has both cells, unless the workers are many and have few votes.
_MAX_DENSE_WORKERS, _MIN_DENSE_DEGREE = 10_000, 3


@dataclass(frozen=True, eq=False)
class Cells:
    """`by_worker.edges` lists the cells, each as `worker << shift | label`, in ascending order."""

    by_worker: CSR
    n_classes: int

    @classmethod
    def from_graph(
        cls, graph: PartitionedGraph, prior_counts: csr_array | None = None, n_tables: int = 4
    ) -> Cells:
        """Find the cells that have votes in `graph`, or counts in a matrix from `to_sparse`.

        Raise `TooLargeError` unless `n_tables` tables of cells × classes fit in memory.
        """
        n_workers = graph.n_workers
        if graph.n_classes == 2 and (
            n_workers < _MAX_DENSE_WORKERS or graph.worker_degrees.mean() >= _MIN_DENSE_DEGREE
        ):
            return cls.from_keys(np.arange(2 * n_workers), n_workers, 2)
        keys = graph.collect_partitions(_find_keys)
        if prior_counts is not None:
            keys.append(_read_keys(prior_counts, graph.n_classes))
        distinct_keys = encode_integers(np.concatenate(keys)).ids.values if keys[1:] else keys[0]
        cells = cls.from_keys(distinct_keys, n_workers, graph.n_classes)
        job = f"fitting confusion matrices of {graph.n_classes:,} classes"
        memory.require_bytes(n_tables * 8 * math.prod(cells.shape), job)
        return cells

    @classmethod
    def from_keys(cls, keys: IntArray, n_workers: int, n_classes: int) -> Cells:
        shift = count_label_bits(n_classes)
        keys = keys.astype(choose_index_dtype(n_workers << shift))
        indptr, _ = plan_sort([keys], shift, n_workers)
        return cls(CSR(indptr, keys, shift, n_workers), n_classes)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a table: cells × true classes."""
        return len(self.by_worker.edges), self.n_classes

    @cached_property
    def workers(self) -> IntArray:
        return self.by_worker.neighbours.astype(np.int64)

    @cached_property
    def labels(self) -> IntArray:
        return self.by_worker.labels.astype(np.int64)

    @cached_property
    def diagonal(self) -> IntArray:
        """The indices in a flattened table at which the cell's label is the true class."""
        return np.arange(len(self.labels)) * self.n_classes + self.labels

    def to_sparse(self, table: FloatArray) -> csr_array:
        """Convert a table to a matrix of workers × (label · classes + true class)."""
        size = self.n_classes
        columns = self.labels[:, None].astype(np.int32) * size + np.arange(size, dtype=np.int32)
        indptr = self.by_worker.indptr.astype(np.int32 if table.size < 2**31 else np.int64) * size
        return csr_array((table.ravel(), columns.ravel(), indptr), (len(indptr) - 1, size * size))

    def from_sparse(self, matrix: csr_array) -> FloatArray:
        table, keys = np.zeros(self.shape), _read_keys(matrix, self.n_classes)
        table[np.searchsorted(self.by_worker.edges, keys)] = matrix.data.reshape(-1, self.n_classes)
        return table


def _read_keys(matrix: csr_array, n_classes: int) -> IntArray:
    """Read the cells from a matrix of `to_sparse`, which stores all entries of each cell."""
    workers = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr) // n_classes)
    return workers << count_label_bits(n_classes) | matrix.indices[::n_classes] // n_classes


def _find_keys(graph: Graph) -> IntArray:
    return encode_integers(graph.by_item.edges).ids.values


@dataclass(frozen=True, eq=False)
class CellVotes(CSR):
    """The votes of each item of `graph`, where an edge is the index of its cell."""

    graph: Graph

    @cached_property
    def by_majority(self) -> tuple[CSR, IntArray]:
        """The votes and gold, sorted by majority label, so that nearby items share their cells."""
        labels = count_votes(self.graph).argmax(axis=1)
        csr, groups = self.group_rows(labels, self.graph.n_classes)
        return csr, self.graph.gold[groups.rows]


def index_votes_by_cell(graph: Graph, cells: Cells) -> CellVotes:
    csr, keys = graph.by_item, cells.by_worker.edges
    if len(keys) == graph.n_workers << graph.shift:  # Every key is a cell.
        return CellVotes(csr.indptr, csr.edges, 0, len(keys), graph)
    codes, used_keys = encode_integers(csr.edges)
    if len(used_keys) < len(keys):
        codes = gather_by_code(np.searchsorted(keys, used_keys.values).astype(np.int32), codes)
    return CellVotes(csr.indptr, codes.view(np.uint32), 0, len(keys), graph)
