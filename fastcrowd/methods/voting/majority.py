"""The majority vote, and the vote counts from which other methods start."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.methods.base import Fit, FittedState, Method
from fastcrowd.methods.candidates import find_candidates
from fastcrowd.methods.scores import MAX_DENSE_CLASSES, SparseProba

type _Inputs = tuple[int, FloatArray]


@dataclass(frozen=True, kw_only=True)
class Majority(Method):
    """The majority vote: each item takes its most frequent label.

    Notes
    -----
    `proba[i, k]` is the number of votes for class k on item i, divided by the item's votes.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 1], ["a", "b", "c", "d"], ["cat", "dog", "dog", "dog"])
    >>> fc.aggregate(votes, Majority()).proba.tolist()
    [[0.25, 0.75]]
    """

    name: ClassVar[str] = "majority"
    returns_posteriors: ClassVar[bool] = False
    runs_on_cluster: ClassVar[bool] = True
    has_sparse_scores: ClassVar[bool] = True

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        return _MajorityFit(graph)


@dataclass
class _MajorityFit(Fit):
    graph: PartitionedGraph

    def compute_scores(self) -> FloatArray | SparseProba:
        if self.graph.n_classes <= MAX_DENSE_CLASSES:
            return self.graph.map_partitions(count_votes)
        return self.graph.map_partitions(compute_sparse_proportions)


def count_votes(graph: Graph, weights: FloatArray | None = None) -> FloatArray:
    """Items × classes: the number of votes, or the sum of their workers' `weights`."""
    if jit.is_small(graph.n_votes):
        return sum_votes(graph, None if weights is None else weights[graph.by_item.neighbours])
    counts = np.zeros((graph.n_items, graph.n_classes))
    inputs = graph.shift, np.ones(1) if weights is None else weights
    graph.by_item.map_rows(_add_votes, inputs, counts)
    return counts


def sum_votes(graph: Graph, values: FloatArray | None) -> FloatArray:
    """Items × classes: the sum of `values`, which has an entry for each vote."""
    keys = graph.by_item.rows * np.int64(graph.n_classes) + graph.by_item.labels
    sums = np.bincount(keys, values, graph.n_items * graph.n_classes)
    return sums.reshape(graph.n_items, graph.n_classes).astype(float, copy=False)


def compute_vote_proportions(graph: Graph) -> FloatArray:
    """The usual initial posterior: each class's proportion of an item's votes, or its gold."""
    proportions = count_votes(graph)
    proportions /= np.maximum(graph.by_item.degrees, 1)[:, None]
    return apply_gold(proportions, graph.gold)


def compute_sparse_proportions(graph: Graph) -> SparseProba:
    """Each class's proportion of an item's votes. Without votes, all classes are equal."""
    remainder = (graph.by_item.degrees == 0) / graph.n_classes
    candidates = find_candidates(graph, graph.n_classes)
    return SparseProba(*candidates, remainder, np.ones(graph.n_classes))


def apply_gold(posteriors: FloatArray, gold: IntArray, subtypes: int = 1) -> FloatArray:
    """Restrict each gold item's row, in place, to the `subtypes` adjacent columns of its class."""
    if len(items := np.flatnonzero(gold >= 0)):
        by_class = posteriors.reshape(len(posteriors), -1, subtypes)
        # If the votes give the gold class no probability, its subtypes are equally likely.
        gold_proba = by_class[items, gold[items]] + np.finfo(float).tiny
        by_class[items] = 0
        by_class[items, gold[items]] = gold_proba / gold_proba.sum(axis=1, keepdims=True)
    return posteriors


@kernel
def _add_votes(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _Inputs, counts: FloatArray
) -> None:
    shift, weights = inputs
    mask = (1 << shift) - 1
    for item in get_index_range(start, stop):
        for edge_index in get_edge_range(indptr, item):
            jit.prefetch_row(weights, jit.get_prefetch_edge(edges, edge_index) >> shift, 1)
            worker, label = edges[edge_index] >> shift, unsigned(edges[edge_index] & mask)
            counts[item, label] += weights[jit.get_broadcast_row(weights, worker)]
