"""The classes that are scored on each item, so that the cost follows the votes."""

from typing import NamedTuple

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.graph import Graph
from fastcrowd.graph.csr import CSRArrays, build_indptr


class Candidates(NamedTuple):
    """A CSR table of items × classes, with the classes in the order of their first votes."""

    indptr: IntArray
    classes: IntArray
    proportions: FloatArray  # Of the item's votes.


NO_CANDIDATES = Candidates(*(as_read_only(np.empty(0, t)) for t in (np.uint32, np.int32, float)))


def find_candidates(
    graph: Graph, max_voted: int, extra_classes: IntArray | None = None
) -> Candidates:
    """Find each item's `max_voted` most voted classes. Items with votes get `extra_classes` too."""
    extra = np.array([] if extra_classes is None else extra_classes, np.int32)
    lengths = np.empty(graph.n_items, np.int32)

    def scan_rows(start: int, stop: int, indptr: IntArray, _: IntArray) -> Candidates:
        capacity = int(indptr[stop] - indptr[start]) + len(extra) * (stop - start)
        # Only the part that is filled takes memory.
        block = Candidates(lengths, np.empty(capacity + 1, np.int32), np.empty(capacity + 1))
        size = _scan_items(start, stop, graph.by_item.arrays, max_voted, extra, block)
        return Candidates(lengths, block.classes[:size], block.proportions[:size])

    blocks = graph.by_item.map_rows(scan_rows, cost=2, n_totals=graph.n_classes)
    return Candidates(
        as_read_only(build_indptr(lengths)),
        as_read_only(np.concatenate([block.classes for block in blocks])),
        as_read_only(np.concatenate([block.proportions for block in blocks])),
    )


@jit.inline_function
def _drop_least_voted(
    classes: IntArray, first: int, end: int, max_voted: int, counts: IntArray
) -> int:
    """Keep the `max_voted` most voted of `classes[first:end]`, in order. Return the new end."""
    for _ in range(max_voted):  # A negative count marks a class as kept.
        best_class = classes[first]
        for index in get_index_range(first, end):
            if counts[classes[index]] > counts[best_class]:
                best_class = classes[index]
        counts[best_class] = -counts[best_class]
    kept_end = first
    for index in get_index_range(first, end):
        label = classes[index]
        counts[label] = max(-counts[label], 0)
        classes[kept_end] = label
        kept_end += counts[label] > 0
    return kept_end


@kernel
def _scan_items(
    start: int, stop: int, csr: CSRArrays, max_voted: int, extras: IntArray, block: Candidates
) -> int:
    """Fill `block`, whose `indptr` receives each item's length. Return the total length."""
    (indptr, edges, shift), (lengths, classes, proportions) = csr, block
    mask, counts, end = (1 << shift) - 1, np.zeros(1 << shift, np.int64), 0
    for item in get_index_range(start, stop):
        first = end
        for edge_index in get_edge_range(indptr, item):
            label = unsigned(signed(edges[edge_index]) & mask)
            classes[unsigned(end)] = label
            end += counts[label] == 0  # A repeated label is overwritten, without a branch.
            counts[label] += 1
        if end - first > max_voted:
            end = _drop_least_voted(classes, first, end, max_voted, counts)
        n_votes = 0
        for index in get_index_range(first, end):
            n_votes += counts[unsigned(classes[index])]
        for extra_class in extras:
            classes[end] = extra_class
            end += (n_votes > 0) & (counts[extra_class] == 0)
        for index in get_index_range(first, end):
            proportions[index] = counts[unsigned(classes[index])] / n_votes
            counts[unsigned(classes[index])] = 0
        lengths[item] = end - first
    return end
