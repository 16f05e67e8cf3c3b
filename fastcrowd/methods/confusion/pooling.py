"""Pooling of singletons (workers with one vote) who gave the same label to the same item.

Such workers are indistinguishable, and in an anonymous crowd they cast most of the votes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.encoding import Ids
from fastcrowd.graph import CSR, Graph
from fastcrowd.graph.csr import build_indptr
from fastcrowd.methods.confusion.cells import Cells

type _Outputs = tuple[IntArray, IntArray, IntArray]

_MIN_SINGLETON_PROPORTION = 0.5  # Of the votes. Below it, pooling does not save time.


class Pools(NamedTuple):
    """Each worker's pool, and each pool's number of workers."""

    worker_pools: IntArray
    sizes: IntArray

    def expand_counts(self, cells: Cells, counts: FloatArray) -> tuple[Cells, FloatArray]:
        """Divide the pools' cells and counts among their workers."""
        csr = cells.by_worker
        lengths = csr.degrees[self.worker_pools]
        indptr = build_indptr(lengths)
        workers = np.repeat(np.arange(len(lengths)), lengths)
        rows = (csr.indptr[self.worker_pools] - indptr[:-1].astype(np.int64))[workers]
        rows += np.arange(len(rows))
        keys = workers << csr.shift | cells.labels[rows]
        worker_counts = (counts / self.sizes[cells.workers, None]).take(rows, axis=0)
        return Cells.from_keys(keys, len(lengths), cells.n_classes), worker_counts


def has_many_singletons(graph: Graph) -> bool:
    n_singletons = int(np.count_nonzero(graph.worker_degrees == 1))
    return n_singletons > _MIN_SINGLETON_PROPORTION * graph.n_votes


def pool_singletons(graph: Graph) -> tuple[Graph, Pools]:
    """Return the graph with one worker for each pool. Every other worker is a pool of one."""
    csr, is_singleton = graph.by_item, graph.worker_degrees == 1
    other_workers = np.flatnonzero(~is_singleton)
    worker_pools = np.full(graph.n_workers, -1, np.int32)
    worker_pools[other_workers] = np.arange(len(other_workers))
    sizes, edges = np.zeros(graph.n_workers, np.int32), np.empty_like(csr.edges)
    sizes[: len(other_workers)] = 1
    outputs = worker_pools, sizes, edges
    n_pools = _assign_pools(csr.indptr, csr.edges, csr.shift, len(other_workers), outputs)
    by_item = CSR(csr.indptr, edges, csr.shift, n_pools)
    pooled = replace(graph, by_item=by_item, workers=Ids(np.arange(n_pools)))
    return pooled, Pools(worker_pools, sizes[:n_pools].copy())


@kernel
def _assign_pools(indptr: IntArray, edges: IntArray, shift: int, count: int, out: _Outputs) -> int:
    """Number the new pools in item order, so that a pass reads their tables sequentially."""
    worker_pools, sizes, pooled = out
    mask = (1 << shift) - 1
    last_pools = np.full(mask + 1, -1)
    for item in get_index_range(0, len(indptr) - 1):
        first = count
        for index in get_edge_range(indptr, item):
            jit.prefetch_row(worker_pools, jit.get_prefetch_edge(edges, index) >> shift, 1)
            worker, label = unsigned(edges[index] >> shift), signed(edges[index] & mask)
            pool = signed(worker_pools[worker])
            if pool < 0:
                pool = last_pools[label] if last_pools[label] >= first else count
                count += pool == count
                worker_pools[worker] = last_pools[label] = pool
                sizes[pool] += 1
            pooled[index] = pool << shift | label
    return count
