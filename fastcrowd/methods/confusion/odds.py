"""Posteriors of models in which a vote multiplies the odds of its own label and of no other.

With a uniform class prior, all classes without a vote on an item are then equally likely, so the
cost follows the votes, and not items × classes.
"""

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.graph import Graph
from fastcrowd.methods.candidates import Candidates, find_candidates
from fastcrowd.methods.scores import SparseProba

type _Inputs = tuple[int, int, Candidates, FloatArray, IntArray]
type _Outputs = tuple[FloatArray, FloatArray, FloatArray]


def infer_sparse_posteriors(
    graph: Graph, candidates: Candidates, vote_logits: FloatArray
) -> tuple[SparseProba, FloatArray]:
    """Return the posteriors without gold, and the probability that each vote is correct."""
    outputs = np.empty(len(candidates.classes)), np.empty(graph.n_items), np.empty(graph.n_votes)
    inputs = graph.shift, graph.n_classes, candidates, vote_logits, graph.gold
    graph.by_item.map_rows(_write_posteriors, inputs, outputs, cost=4)
    values, remainder, correctness = outputs
    table = candidates.indptr, candidates.classes, values
    return SparseProba(*table, remainder, np.ones(graph.n_classes)), correctness


def compute_sparse_scores(
    graph: Graph, candidates: Candidates, vote_logits: FloatArray
) -> SparseProba:
    """Return posteriors that store each item's most likely classes, even those without votes."""
    proba, _ = infer_sparse_posteriors(graph, candidates, vote_logits)
    rows, lengths = proba.rows, np.diff(proba.indptr)
    has_voted_winner = lengths == 0
    has_voted_winner[rows[proba.values > (1 + 1e-6) * proba.remainder[rows]]] = True
    if has_voted_winner.all():
        return proba
    # The first two classes without votes determine the label, and whether it is tied.
    first_classes = np.arange(graph.n_classes)[: lengths[~has_voted_winner].max() + 2]
    candidates = find_candidates(graph, graph.n_classes, first_classes)
    return infer_sparse_posteriors(graph, candidates, vote_logits)[0]


@jit.inline_function
def softmax_columns(logits: FloatArray, columns: IntArray) -> float:
    """Apply softmax to `logits[columns]`, with all others as 0. Return each other's probability."""
    n_others = len(logits) - len(columns)
    maximum = 0.0 if n_others else -np.inf
    for k in columns:
        maximum = max(maximum, logits[k])
    remainder = np.exp(-maximum) if n_others else 0.0
    total = n_others * remainder
    for k in columns:
        logits[k] = np.exp(logits[k] - maximum)
        total += logits[k]
    for k in columns:
        logits[k] /= total
    return remainder / total


@kernel
def _write_posteriors(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _Inputs, outputs: _Outputs
) -> None:
    shift, n_classes, (offsets, classes, _), vote_logits, gold = inputs
    values, remainder, correctness = outputs
    posterior, mask = np.empty(n_classes), (1 << shift) - 1
    for item in get_index_range(start, stop):
        columns, truth = classes[offsets[item] : offsets[item + unsigned(1)]], gold[item]
        for k in columns:
            posterior[k] = 0.0
        for index in get_edge_range(indptr, item):
            posterior[unsigned(edges[index] & mask)] += vote_logits[index]
        remainder[item] = softmax_columns(posterior, columns)
        for index in get_edge_range(offsets, item):
            values[index] = posterior[classes[index]]
        for index in get_edge_range(indptr, item):
            label = edges[index] & mask
            correctness[index] = posterior[unsigned(label)] if truth < 0 else label == truth
