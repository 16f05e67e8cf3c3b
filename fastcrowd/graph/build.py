"""Linear-time construction of the CSR graph, and resolution of repeated votes."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from fastcrowd._runtime import jit, memory, threads
from fastcrowd._runtime.arrays import IntArray
from fastcrowd._runtime.jit import inline_function, is_small, kernel, signed, unsigned
from fastcrowd.encoding import Encoded
from fastcrowd.graph.bipartite import Graph
from fastcrowd.graph.csr import CSR, CSRArrays, count_label_bits

type Repeats = Literal["merge", "first", "last", "keep"]
REPEATS = get_args(Repeats.__value__)
_MERGE, _FIRST, _LAST, _KEEP = range(len(REPEATS))
TIED_REPEATS_NOTE = "votes dropped because the worker's repeats were evenly split"


@dataclass(frozen=True, eq=False)
class MergedCSR(CSR):
    """Votes whose repeats were merged by majority. Rating methods average `unmerged` instead."""

    unmerged: CSR

    def renumber_edges(self, *args: Any) -> MergedCSR:
        csr, unmerged = super().renumber_edges(*args), self.unmerged.renumber_edges(*args)
        return MergedCSR(csr.indptr, csr.edges, csr.shift, csr.n_neighbours, unmerged)


def build_csr(
    items: Encoded,
    workers: Encoded,
    labels: IntArray,
    n_classes: int,
    repeats: Repeats,
    may_be_ratings: bool = False,
) -> tuple[CSR, dict[str, int]]:
    """Group rows with no missing value by item. Return the graph, and counts of repeated votes.

    Two stable counting sorts, by worker and then by item, make repeats adjacent and keep their
    row order.
    """
    n_items, n_workers, shift = len(items.ids), len(workers.ids), count_label_bits(n_classes)
    n_bytes = 8 * len(labels) + 16 * (n_items + n_workers)
    memory.require_bytes(n_bytes, f"sorting {len(labels):,} votes")
    csr = CSR.from_coo(workers.codes, items.codes, labels, (n_workers, n_items), shift).transposed
    keeps_unmerged = may_be_ratings and repeats == "merge"
    csr, n_repeats, n_ties = _resolve_repeats(csr, "keep" if keeps_unmerged else repeats)
    if keeps_unmerged and n_repeats:
        copy = replace(csr, indptr=csr.indptr.copy(), edges=csr.edges.copy())
        merged_csr, _, n_ties = _resolve_repeats(copy, repeats)
        csr = MergedCSR(merged_csr.indptr, merged_csr.edges, shift, n_workers, csr)
    action = {"merge": "merged", "keep": "kept"}.get(repeats, f"dropped for the {repeats}")
    notes = {f"repeated votes {action}": n_repeats, TIED_REPEATS_NOTE: n_ties}
    return csr, {note: count for note, count in notes.items() if count}


def merge_repeats(graph: Graph) -> Graph:
    """Return `graph` with at most one vote for each pair of item and worker."""
    csr = graph.by_item
    if not _has_repeats(csr):
        return graph
    items = Encoded(csr.rows, graph.items)
    workers = Encoded(csr.neighbours.astype(np.int32), graph.workers)
    merged_csr, _ = build_csr(items, workers, csr.labels.astype(np.int32), graph.n_classes, "merge")
    return replace(graph, by_item=merged_csr)


def _has_repeats(csr: CSR) -> bool:
    workers = csr.neighbours
    is_repeat = np.zeros(len(workers) + 1, bool)
    is_repeat[1:-1] = workers[1:] == workers[:-1]
    is_repeat[csr.indptr] = False
    return bool(is_repeat.any())


def _resolve_repeats(csr: CSR, repeats: Repeats) -> tuple[CSR, int, int]:
    """Compact `csr` in place. Return it, the number of repeats, and the number of tied merges."""
    indptr, edges, policy = csr.indptr, csr.edges, REPEATS.index(repeats)
    if is_small(len(edges)) and not _has_repeats(csr):
        return csr, 0, 0
    row_ranges = csr.split(threads.choose_thread_count(len(edges)))
    blocks = [(start, stop, int(indptr[start])) for start, stop in row_ranges]
    counts = threads.run_tasks(
        lambda block: _compact_rows(*block, csr.arrays, policy), blocks, len(edges)
    )
    n_repeats, n_ties = np.sum(counts, axis=0).tolist()
    if not n_repeats:
        return csr, 0, 0
    for start, stop, first_edge in blocks:  # Close the gaps between the compacted blocks.
        if gap := first_edge - int(indptr[start]):
            edges[first_edge - gap : indptr[stop] - gap] = edges[first_edge : indptr[stop]]
            indptr[start + 1 : stop + 1] -= gap
    return CSR(indptr, edges[: indptr[-1]], csr.shift, csr.n_neighbours), n_repeats, n_ties


@inline_function
def _resolve_run(edges: IntArray, start: int, stop: int, write_index: int, policy: int) -> int:
    """Apply `policy` to one worker's votes on one item, and return how many are written."""
    if policy in (_FIRST, _LAST):
        edges[write_index] = edges[start if policy == _FIRST else stop - 1]
        return 1
    gap = stop - start
    while gap > 1:  # Shell sort, so that the result does not depend on the row order.
        gap = max(gap * 3 // 7, 1)
        for edge_index in range(start + gap, stop):
            edge, slot = edges[edge_index], edge_index
            while slot - gap >= start and edges[slot - gap] > edge:
                edges[slot], slot = edges[slot - gap], slot - gap
            edges[slot] = edge
    if policy == _KEEP:  # No edge is dropped, so `write_index` equals `start`.
        return stop - start
    mode, max_count, count, is_tied = edges[start], 0, 0, False
    for index in range(start, stop):
        count = count + 1 if index > start and edges[index] == edges[index - 1] else 1
        if count >= max_count:
            mode, max_count, is_tied = edges[index], count, count == max_count
    edges[write_index] = mode
    return int(not is_tied)


@kernel
def _compact_rows(
    start: int, stop: int, first_edge: int, csr: CSRArrays, policy: int
) -> tuple[int, int]:
    """Resolve the repeats in rows `start` to `stop`. Return the numbers of repeats and ties."""
    indptr, edges, shift = csr
    read_index = write_index = first_edge
    n_repeats = n_ties = 0
    for next_row in jit.get_index_range(start + 1, stop + 1):
        row_stop = signed(indptr[next_row])
        while read_index < row_stop:
            edge, run_stop = edges[unsigned(read_index)], read_index + 1
            while run_stop < row_stop and edges[unsigned(run_stop)] >> shift == edge >> shift:
                run_stop += 1
            if run_stop == read_index + 1:
                edges[unsigned(write_index)] = edge
                write_index += 1
            else:
                n_written = _resolve_run(edges, read_index, run_stop, write_index, policy)
                write_index += n_written
                n_repeats += run_stop - read_index - 1
                n_ties += n_written == 0
            read_index = run_stop
        indptr[next_row] = write_index
    return n_repeats, n_ties
