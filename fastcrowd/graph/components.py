"""Connected components, by union-find on the workers so that partitions can be merged."""

from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd._runtime.jit import inline_function, kernel, unsigned
from fastcrowd.graph.bipartite import Graph, PartitionedGraph
from fastcrowd.graph.csr import CSRArrays


class Components(NamedTuple):
    """For each worker: the lowest worker code in its component, and whether that is a tree."""

    roots: IntArray
    in_tree: BoolArray


def find_components(graph: PartitionedGraph) -> Components:
    forests = [forest for blocks in graph.collect_partitions(_build_forests) for forest in blocks]
    roots, item_counts = forests[0]
    for block_parents, block_item_counts in forests[1:]:
        _merge_forests(roots, block_parents)
        item_counts += block_item_counts
    _merge_forests(roots, roots)
    edges_minus_nodes = np.bincount(roots, graph.worker_degrees - item_counts - 1, graph.n_workers)
    return Components(roots, edges_minus_nodes[roots] < 0)


def _build_forests(graph: Graph) -> list[tuple[IntArray, IntArray]]:
    def build_forest(start: int, stop: int, *_: IntArray) -> tuple[IntArray, IntArray]:
        parents = np.arange(graph.n_workers, dtype=np.uint32)
        item_counts = np.zeros(graph.n_workers, np.int64)
        _link_workers(start, stop, graph.by_item.arrays, parents, item_counts)
        return parents, item_counts

    return graph.by_item.map_rows(build_forest, n_totals=4 * graph.n_workers)


@inline_function
def _find_root(parents: IntArray, node: int) -> int:
    while parents[node] != node:
        parents[node] = node = parents[parents[node]]
    return node


@inline_function
def merge_sets(parents: IntArray, first: int, second: int) -> None:
    first, second = _find_root(parents, first), _find_root(parents, second)
    parents[max(first, second)] = min(first, second)


@kernel
def _link_workers(
    first_item: int, stop_item: int, csr: CSRArrays, parents: IntArray, item_counts: IntArray
) -> None:
    """Merge the sets of workers who share an item, and count each item under its first worker."""
    indptr, edges, shift = csr
    for item in range(first_item, stop_item):
        start, stop = unsigned(indptr[item]), unsigned(indptr[item + 1])
        if start == stop:
            continue
        first_worker = unsigned(edges[start] >> shift)
        item_counts[first_worker] += 1
        for edge_index in range(start + unsigned(1), stop):
            worker = unsigned(edges[edge_index] >> shift)
            if parents[worker] != parents[first_worker]:
                merge_sets(parents, worker, first_worker)
                parents[worker] = parents[first_worker] = _find_root(parents, first_worker)


@kernel
def _merge_forests(parents: IntArray, other_parents: IntArray) -> None:
    """Add the links in `other_parents`. Merging a forest with itself compresses every path."""
    for node in range(len(parents)):
        merge_sets(parents, unsigned(node), other_parents[node])
        parents[node] = _find_root(parents, unsigned(node))
