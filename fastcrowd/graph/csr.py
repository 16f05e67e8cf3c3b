"""One side of the vote graph in CSR form, and parallel loops over its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastcrowd._runtime import jit, threads
from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, is_small, kernel, signed, unsigned
from fastcrowd.graph.sweep import MAX_UNROLLED_DEGREE, RowGroups, copy_groups

_BLOCK_WORK = 250_000
_MAX_BLOCKS = 64
_WORK_PER_TOTAL = 8  # A block's minimum work for each accumulator that it must zero and sum.


def choose_index_dtype(max_value: int) -> type[np.integer]:
    """Return uint32, which gathers fastest, unless `max_value` would overflow it."""
    return np.uint32 if max_value < 2**32 else np.int64


def count_label_bits(n_classes: int) -> int:
    return max(1, (n_classes - 1).bit_length())


def build_indptr(degrees: IntArray) -> IntArray:
    """Return the `indptr` of rows whose lengths are `degrees`."""
    indptr = np.zeros(len(degrees) + 1, choose_index_dtype(int(degrees.sum())))
    np.cumsum(degrees, out=indptr[1:], dtype=indptr.dtype)
    return indptr


def plan_sort(keys: Sequence[IntArray], shift: int, n_keys: int) -> tuple[IntArray, IntArray]:
    """Plan a stable counting sort by `key >> shift`: return `indptr` and each chunk's cursors."""
    if len(keys) == 1 and is_small(len(keys[0])):
        indptr = build_indptr(np.bincount(keys[0] >> shift, minlength=n_keys))
        return indptr, indptr[None, :-1].copy()
    dtype = choose_index_dtype(sum(map(len, keys)))
    cursors, indptr = np.zeros((len(keys), n_keys), dtype), np.zeros(n_keys + 1, dtype)
    threads.run_tasks(lambda k: _count_keys(keys[k], shift, cursors[k]), range(len(keys)))
    _accumulate_counts(cursors, indptr)
    return indptr, cursors


def _choose_sort_threads(n_edges: int, n_keys: int) -> int:
    """Choose a thread count at which the per-thread cursors stay smaller than the edges."""
    return threads.choose_thread_count(n_edges, 2 * n_keys)


class CSRArrays(NamedTuple):
    """The fields of a `CSR`, as one kernel argument."""

    indptr: IntArray
    edges: IntArray
    shift: int


@dataclass(frozen=True, eq=False)
class CSR:
    """The votes of each item, or of each worker.

    Row r is `edges[indptr[r]:indptr[r + 1]]`, sorted. An edge is `neighbour << shift | label`,
    so a vote takes four bytes and directly indexes a table of (neighbour, label) pairs.
    """

    indptr: IntArray
    edges: IntArray
    shift: int
    n_neighbours: int
    _splits: dict[int, list[tuple[int, int]]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_coo(
        cls, rows: IntArray, columns: IntArray, labels: IntArray, shape: tuple[int, int], shift: int
    ) -> CSR:
        """Group votes by their int32 `rows`, keeping the input order within each row."""
        n_rows, n_columns = shape
        dtype = choose_index_dtype(n_columns << shift)
        if is_small(len(rows)):
            edges = (columns.astype(dtype) << shift) | labels.astype(dtype)
            indptr = build_indptr(np.bincount(rows, minlength=n_rows))
            return cls(indptr, edges.take(_argsort_keys(rows, n_rows)), shift, n_columns)
        chunks = threads.split_range(len(rows), _choose_sort_threads(len(rows), n_rows))
        keys = [rows[chunk].view(np.uint32) for chunk in chunks]
        indptr, cursors = plan_sort(keys, 0, n_rows)
        edges = np.empty(len(rows), dtype)

        def scatter_chunk(k: int) -> None:
            _scatter_votes(keys[k], columns[chunks[k]], labels[chunks[k]], shift, cursors[k], edges)

        threads.run_tasks(scatter_chunk, range(len(chunks)))
        return cls(indptr, edges, shift, n_columns)

    @property
    def arrays(self) -> CSRArrays:
        return CSRArrays(self.indptr, self.edges, self.shift)

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def degrees(self) -> IntArray:
        return np.subtract(self.indptr[1:], self.indptr[:-1], dtype=np.int64)

    @cached_property
    def max_degree(self) -> int:
        return int(np.diff(self.indptr).max(initial=0))

    @cached_property
    def n_filled_rows(self) -> int:
        return int(np.count_nonzero(np.diff(self.indptr)))

    @property
    def rows(self) -> IntArray:
        """The row of each edge."""
        return np.repeat(np.arange(self.n_rows, dtype=np.int32), self.degrees)

    @property
    def neighbours(self) -> IntArray:
        return self.edges >> self.shift

    @property
    def labels(self) -> IntArray:
        return self.edges & ((1 << self.shift) - 1)

    @cached_property
    def grouped(self) -> tuple[CSR, RowGroups]:
        """A copy whose rows are grouped by degree, for `sweep_rows`."""
        keys = np.minimum(np.diff(self.indptr), MAX_UNROLLED_DEGREE + 1)
        return self.group_rows(keys, MAX_UNROLLED_DEGREE + 2)

    def group_rows(self, keys: IntArray, n_keys: int) -> tuple[CSR, RowGroups]:
        """Return a copy whose rows are sorted stably by `keys`, and their original indices."""
        groups = RowGroups(np.empty(self.n_rows, np.uint32), np.empty(n_keys, np.int64))
        arrays = np.empty_like(self.indptr), np.empty_like(self.edges)
        copy_groups(keys.astype(np.uint32, copy=False), (self.indptr, self.edges), groups, arrays)
        return CSR(*arrays, self.shift, self.n_neighbours), groups

    @cached_property
    def neighbour_degrees(self) -> IntArray:
        n_chunks = _choose_sort_threads(len(self.edges), self.n_neighbours)
        chunks = np.array_split(self.edges, n_chunks)
        indptr, _ = plan_sort(chunks, self.shift, self.n_neighbours)
        return np.subtract(indptr[1:], indptr[:-1], dtype=np.int64)

    @cached_property
    def transposed(self) -> CSR:
        """The same votes, grouped by neighbour with a stable counting sort."""
        if is_small(len(self.edges)):
            shape = self.n_neighbours, self.n_rows
            return CSR.from_coo(self.neighbours, self.rows, self.labels, shape, self.shift)
        blocks = self.split(_choose_sort_threads(len(self.edges), self.n_neighbours))
        keys = [self.edges[self.indptr[start] : self.indptr[stop]] for start, stop in blocks]
        indptr, cursors = plan_sort(keys, self.shift, self.n_neighbours)
        edges = np.empty(len(self.edges), choose_index_dtype(self.n_rows << self.shift))

        def transpose_block(k: int) -> None:
            _transpose_rows(*blocks[k], self.arrays, cursors[k], edges)

        threads.run_tasks(transpose_block, range(len(blocks)))
        return CSR(indptr, edges, self.shift, self.n_rows)

    @cached_property
    def reverse_edges(self) -> tuple[IntArray, IntArray]:
        """The index of each edge in `transposed`, and the inverse of that permutation."""
        forward, inverse = np.empty((2, len(self.edges)), self.indptr.dtype)
        if is_small(len(self.edges)):
            inverse[:] = _argsort_keys(self.neighbours, self.n_neighbours)
            forward[inverse] = np.arange(len(inverse))
        else:
            cursors = self.transposed.indptr[:-1].copy()
            _pair_edges(self.edges, self.shift, cursors, forward, inverse)
        return forward, inverse

    def get_blocks(self, cost: float = 1, n_totals: int = 0) -> list[tuple[int, int]]:
        """Return row ranges for tasks with `cost` work per edge and `n_totals` accumulators.

        The ranges do not depend on the thread count, so neither does the order of any sum.
        """
        work = len(self.edges) * cost
        if work < max(threads.MIN_PARALLEL_WORK, n_totals):
            return [(0, self.n_rows)]
        max_count = min(work / max(_BLOCK_WORK, _WORK_PER_TOTAL * n_totals), _MAX_BLOCKS)
        return self.split(1 << max(1, int(max_count).bit_length() - 1))

    def split(self, count: int) -> list[tuple[int, int]]:
        """Return at most `count` row ranges with near-equal numbers of edges."""
        if count not in self._splits:
            offsets = (np.arange(1, count) * len(self.edges) // count).astype(self.indptr.dtype)
            bounds = sorted({0, *np.searchsorted(self.indptr, offsets).tolist(), self.n_rows})
            self._splits[count] = list(pairwise(bounds)) or [(0, 0)]
        return self._splits[count]

    def map_rows[R](
        self, step: Callable[..., R], *args: Any, cost: float = 1, n_totals: int = 0
    ) -> list[R]:
        """Run `step(start, stop, indptr, edges, *args)` in parallel on each block of rows."""
        blocks = self.get_blocks(cost, n_totals)
        return threads.run_tasks(lambda rows: step(*rows, self.indptr, self.edges, *args), blocks)

    def reduce_rows(
        self, step: Callable[..., Any], shape: tuple[int, ...], *args: Any, cost: float = 1
    ) -> FloatArray:
        """Like `map_rows`, but pass `step` an accumulator of `shape` last, and return their sum."""
        if len(self.get_blocks(cost, prod(shape))) == 1:  # The overhead below would dominate.
            step(0, self.n_rows, self.indptr, self.edges, *args, totals := np.zeros(shape))
            return totals

        def reduce_block(*block_args: Any) -> FloatArray:
            accumulator = np.zeros(shape)
            step(*block_args, accumulator)
            return accumulator

        totals, *partial_sums = self.map_rows(reduce_block, *args, cost=cost, n_totals=prod(shape))

        def add_partial_sums(start: int, stop: int) -> None:
            for partial_sum in partial_sums:
                totals.reshape(-1)[start:stop] += partial_sum.reshape(-1)[start:stop]

        threads.map_ranges(add_partial_sums, totals.size, cost=len(partial_sums) / _WORK_PER_TOTAL)
        return totals

    def select(self, edge_mask: BoolArray) -> CSR:
        """Return the same rows with only the edges in `edge_mask`."""
        indptr = build_indptr(np.bincount(self.rows[edge_mask], minlength=self.n_rows))
        return CSR(indptr, self.edges[edge_mask], self.shift, self.n_neighbours)

    def renumber_edges(
        self, new_neighbours: IntArray, n_neighbours: int, new_labels: IntArray, n_classes: int
    ) -> CSR:
        """Return the votes with their codes mapped through `new_neighbours` and `new_labels`."""
        shift = count_label_bits(n_classes)
        dtype = choose_index_dtype(n_neighbours << shift)
        edges = new_neighbours.astype(dtype)[self.neighbours] << shift
        edges |= new_labels.astype(dtype)[self.labels]
        return CSR(self.indptr, edges, shift, n_neighbours)


def _argsort_keys(keys: IntArray, n_keys: int) -> IntArray:
    """Argsort stably in the narrowest dtype, because NumPy radix-sorts up to 16 bits."""
    return np.argsort(keys.astype(np.min_scalar_type(n_keys)), kind="stable")


@kernel
def _count_keys(keys: IntArray, shift: int, counts: IntArray) -> None:
    for index in range(len(keys)):
        counts[unsigned(keys[index] >> shift)] += 1


@kernel
def _accumulate_counts(counts: IntArray, indptr: IntArray) -> None:
    total = 0
    for key in jit.get_index_range(0, counts.shape[1]):
        for chunk in jit.get_index_range(0, len(counts)):
            counts[chunk, key], total = total, total + counts[chunk, key]
        indptr[key + unsigned(1)] = total


@kernel
def _scatter_votes(
    rows: IntArray,
    columns: IntArray,
    labels: IntArray,
    shift: int,
    cursors: IntArray,
    out: IntArray,
) -> None:
    for vote in range(len(rows)):
        jit.prefetch(out, cursors[unsigned(jit.get_prefetch_edge(rows, vote))])
        row = unsigned(rows[vote])
        out[cursors[row]] = (signed(columns[vote]) << shift) | labels[vote]
        cursors[row] += 1


@kernel
def _transpose_rows(
    start: int, stop: int, csr: CSRArrays, cursors: IntArray, out: IntArray
) -> None:
    indptr, edges, shift = csr
    label_mask = (1 << shift) - 1
    for row in range(start, stop):
        for edge_index in get_edge_range(indptr, row):
            edge = signed(edges[edge_index])
            neighbour = unsigned(edge >> shift)
            out[cursors[neighbour]] = (row << shift) | (edge & label_mask)
            cursors[neighbour] += 1


@kernel
def _pair_edges(
    edges: IntArray, shift: int, cursors: IntArray, forward: IntArray, inverse: IntArray
) -> None:
    for edge_index in range(len(edges)):
        neighbour = unsigned(edges[edge_index] >> shift)
        forward[edge_index] = transposed_index = cursors[neighbour]
        inverse[transposed_index] = edge_index
        cursors[neighbour] += 1
