"""Sparse enumeration of the pairs of workers who vote on the same items."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime import jit, memory
from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, inline_function, kernel, signed, unsigned
from fastcrowd.graph.bipartite import Graph
from fastcrowd.graph.csr import CSRArrays

_PAIRS_PER_BATCH = 2**16
_BYTES_PER_PAIR = 32


class Overlaps(NamedTuple):
    """For each pair of workers: the number of common items, and of those with equal labels."""

    worker: IntArray
    other: IntArray
    shared: IntArray
    agreed: IntArray


class _Search(NamedTuple):
    by_worker: CSRArrays
    by_item: CSRArrays
    reverse_edges: IntArray  # The index in `by_item` of each edge in `by_worker`.
    min_overlap: int
    radius: int


def find_overlaps(
    graph: Graph,
    min_overlap: int = 1,
    radius: int = 0,
    select: Callable[[Overlaps], IntArray | BoolArray] | None = None,
    max_pairs: float = np.inf,
) -> tuple[Overlaps, int]:
    """Return the pairs with `min_overlap` common items, by `worker`, and their unfiltered count.

    Each pair occurs once, with `other < worker`, and time is quadratic in an item's degree. If
    `radius` is positive, each vote is compared with at most `2 * radius` others on its item, and
    each pair occurs in both orders. `select` filters a batch, which has all pairs of some
    workers. The search stops soon after the count exceeds `max_pairs`.
    """
    by_item, by_worker = graph.by_item, graph.by_worker
    search = _Search(
        by_worker.arrays, by_item.arrays, by_item.reverse_edges[1], min_overlap, radius
    )
    pair_counts: list[int] = []
    selected_counts: list[int] = []

    def scan_block(start: int, stop: int, *_: IntArray) -> list[IntArray]:
        batches: list[IntArray] = []
        counts = np.zeros((graph.n_workers, 2), np.uint32)
        capacity = min(_PAIRS_PER_BATCH, graph.n_workers**2) + graph.n_workers
        buffer = np.empty((4, capacity), np.uint32)
        while start < stop and sum(pair_counts) <= max_pairs:
            start, n_pairs = _scan_workers(start, stop, search, counts, buffer)
            batch = buffer[:, :n_pairs]
            batches.append(batch[:, select(Overlaps(*batch))] if select else batch.copy())
            pair_counts.append(n_pairs)
            selected_counts.append(batches[-1].shape[1])
            n_bytes = _BYTES_PER_PAIR * sum(selected_counts)
            memory.require_bytes(n_bytes, "comparing the pairs of workers")
        return batches

    cost = 1 + graph.n_votes / max(graph.n_items, 1)
    blocks = by_worker.map_rows(scan_block, cost=cost, n_totals=graph.n_workers)
    batches = [batch for block in blocks for batch in block]
    return Overlaps(*np.hstack([np.empty((4, 0), np.uint32), *batches])), sum(pair_counts)


@inline_function
def _get_cyclic_offset(step: int, degree: int, radius: int) -> int:
    """Return the cyclic distance back to the vote that is compared at `step`.

    Above `2 * radius + 1` votes, steps alternate in direction with quadratically growing strides,
    so that the comparisons are symmetric.
    """
    if radius == 0 or degree <= 2 * radius + 1:
        return step + 1
    rank = step >> 1
    stride = 1 + rank + ((degree - 1) // 2 - radius) * rank * rank // (radius * radius)
    return degree - stride if step & 1 else stride


@kernel
def _scan_workers(
    start: int, stop: int, search: _Search, counts: IntArray, out: IntArray
) -> tuple[int, int]:
    """Write pairs to `out` until it may overflow. Return the next worker and the pair count."""
    by_worker, by_item, reverse_edges, min_overlap, radius = search
    (indptr, edges, shift), (item_indptr, item_edges, _) = by_worker, by_item
    label_mask, n_pairs = (1 << shift) - 1, 0
    for worker in range(start, stop):
        if n_pairs + len(counts) > out.shape[1]:
            return worker, n_pairs
        if len(get_edge_range(indptr, worker)) < min_overlap:
            continue
        candidate_stop = n_pairs
        for edge_index in get_edge_range(indptr, worker):
            jit.prefetch_row(item_indptr, jit.get_prefetch_edge(edges, edge_index) >> shift, 1)
            jit.prefetch_row(item_edges, jit.get_prefetch_edge(reverse_edges, edge_index), 8)
            item, label = signed(edges[edge_index] >> shift), edges[edge_index] & label_mask
            item_start, vote_index = signed(item_indptr[item]), signed(reverse_edges[edge_index])
            degree = signed(item_indptr[item + 1]) - item_start
            for step in range(min(degree - 1, 2 * radius) if radius else vote_index - item_start):
                index = vote_index - _get_cyclic_offset(step, degree, radius)
                edge = item_edges[unsigned(index if index >= item_start else index + degree)]
                other = unsigned(edge >> shift)
                if counts[other, 0] == 0:
                    out[1, candidate_stop] = other
                    candidate_stop += 1
                counts[other, 0] += 1
                counts[other, 1] += (edge & label_mask) == label
        for candidate in jit.get_index_range(n_pairs, candidate_stop):
            other = unsigned(out[1, candidate])
            if counts[other, 0] >= min_overlap and signed(other) != worker:
                out[0, n_pairs], out[1, n_pairs] = worker, other
                out[2, n_pairs], out[3, n_pairs] = counts[other, 0], counts[other, 1]
                n_pairs += 1
            counts[other, 0] = counts[other, 1] = 0
    return stop, n_pairs
