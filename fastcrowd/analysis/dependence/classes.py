"""Dependence between workers who vote for classes, measured by their identical wrong answers."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.special import betainc

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_index_range, kernel
from fastcrowd.analysis import worker_pairs
from fastcrowd.analysis.worker_pairs import PAIR_SIGNIFICANCE_LEVEL, PairBatch, find_common_votes
from fastcrowd.graph import Graph
from fastcrowd.graph.overlaps import Overlaps
from fastcrowd.workers.accuracy import estimate_accuracy, estimate_dependence_weight
from fastcrowd.workers.correctness import VoteCorrectness, count_by_class
from fastcrowd.workers.reference_model import ReferenceModel

# Difficult items alone correlate workers' errors, so a kappa must significantly exceed this.
_BASELINE_KAPPA = 0.3
_MAX_CLASSES = 32
_LOWER_BOUND_Z = 3  # Standard errors subtracted from a correlation that is estimated without gold.
# Accuracies are identifiable only with three independent workers who are better than random.
_MIN_INFORMATIVE_VOTES, _MIN_INFORMATIVE_KAPPA = 3, 0.25
_PSEUDOCOUNT = 10.0


def find_candidate_pairs(model: ReferenceModel) -> tuple[pd.DataFrame, int]:
    """Return the pairs whose error kappa exceeds the baseline, and the number compared."""
    pairs, similar_rows, n_compared = worker_pairs.find_nearest_pairs(model.graph)
    counts = _count_errors(model, pairs, similar_rows) if n_compared else np.zeros((0, 4))
    errors, shared, expected, variance = counts.T
    max_excess = np.maximum(errors - expected, 1e-9)
    # Uncertain errors have a lower weight than errors that gold confirms.
    max_variance = np.maximum(shared * (1 - shared / np.maximum(pairs.agreed, 1)), 1e-9)
    certainty = (1 - variance / max_variance).clip(0, 1)
    successes, failures = np.maximum(certainty * [shared, errors - shared], 1e-9)

    def compute_p_value(kappa: float) -> FloatArray:
        """Return the binomial tail probability of the shared errors, given the pair's `kappa`."""
        rate = (expected + kappa * max_excess) / np.maximum(errors, 1e-9)
        return betainc(successes, failures + 1, rate.clip(1e-9, 1))

    table = worker_pairs.tabulate_pairs(
        pairs,
        agreement=pairs.agreed / pairs.shared,
        shared_errors=shared,
        by_chance=expected,
        error_kappa=(shared - expected) / max_excess,
        p_value=compute_p_value(0),
    )
    return table[compute_p_value(_BASELINE_KAPPA) < PAIR_SIGNIFICANCE_LEVEL], n_compared


def estimate_error_correlation(
    model: ReferenceModel, has_random_gold: bool, gold_authors: list[tuple[Any, Any]]
) -> float:
    """Estimate the error correlation of two votes on an item, from gold or else from the votes."""
    from_votes = model.dependence
    lower_bound = max(from_votes.estimate - _LOWER_BOUND_Z * from_votes.error, 0.0)
    if not has_random_gold:
        return lower_bound
    correctness = VoteCorrectness.from_model(model, gold_authors)
    on_gold, weight = correctness.on_gold, estimate_dependence_weight(model)
    items = correctness.items[on_gold]
    accuracy = estimate_accuracy(correctness, weight, True).accuracy[correctness.workers[on_gold]]

    def sum_pair_products(values: FloatArray) -> FloatArray:
        return np.bincount(items, values) ** 2 - np.bincount(items, values**2)

    products = sum_pair_products(correctness.correct[on_gold] - accuracy)
    scales = sum_pair_products(np.sqrt(accuracy * (1 - accuracy)))
    return min(max(lower_bound, worker_pairs.estimate_correlation(products, scales, 1)), 1.0)


def _count_errors(model: ReferenceModel, pairs: Overlaps, similar_rows: IntArray) -> FloatArray:
    """Return pairs × 4 expected counts, on each pair's common items.

    The columns are the mean of the two workers' errors, their identical wrong answers, the
    expectation of those under independence, and their posterior variance.
    """
    # The cost is quadratic in the number of classes, so classes are hashed into a few buckets.
    size = min(model.graph.n_classes, _MAX_CLASSES)
    graph = model.graph.map_labels(np.arange(model.graph.n_classes) % size, size)
    is_included = _deduplicate_votes(graph, pairs, similar_rows)
    if graph is not model.graph or not is_included.all():
        model = ReferenceModel.from_subset(graph, is_included)
    posteriors, counts = model.get_dense_proba(), np.zeros((len(pairs.worker), 4))
    # The null hypothesis is independence, so the pair's own excluded votes are multiplied back in.
    factors = np.where(is_included, 1, _compute_likelihood_ratios(graph, posteriors))
    factors = factors[graph.by_item.reverse_edges[1]]

    def process_batch(batch: PairBatch) -> None:
        vectors, tables = np.zeros((2, size)), np.zeros((size, size, 3))
        _sum_errors(batch, posteriors, factors, vectors, tables, counts)

    worker_pairs.map_pair_batches(graph, pairs, process_batch)
    return counts


def _deduplicate_votes(graph: Graph, pairs: Overlaps, similar_rows: IntArray) -> BoolArray:
    """Return a mask over `graph.by_item` that excludes one vote of each similar pair per item."""
    csr, is_included = graph.by_worker, np.ones(graph.n_votes, bool)
    is_informative = ~_find_random_workers(graph, pairs)
    vote_counts = np.bincount(csr.neighbours[is_informative[csr.rows]], minlength=graph.n_items)
    rows = similar_rows[(is_informative[pairs.worker] & is_informative[pairs.other])[similar_rows]]
    _exclude_votes(worker_pairs.build_batch(graph, pairs, rows), vote_counts, is_included)
    return is_included[graph.by_item.reverse_edges[0]]


def _find_random_workers(graph: Graph, pairs: Overlaps) -> BoolArray:
    """Mask the workers whose Cohen's kappa, plus one standard error, is low in every pair."""
    csr, shape = graph.by_item, (graph.n_workers, graph.n_classes)
    counts = coo_array((np.ones(graph.n_votes), (csr.neighbours, csr.labels)), shape).toarray()
    proportions = counts / graph.worker_degrees.clip(1)[:, None]
    expected = pairs.shared * (proportions[pairs.worker] * proportions[pairs.other]).sum(axis=1)
    max_excess = np.maximum(pairs.shared - expected, 1e-9)
    kappas = (pairs.agreed - expected + np.sqrt(expected * max_excess / pairs.shared)) / max_excess
    max_kappas = np.full(graph.n_workers, np.nan)
    for workers in pairs.worker, pairs.other:
        np.fmax.at(max_kappas, workers, kappas)
    return max_kappas < _MIN_INFORMATIVE_KAPPA


def _compute_likelihood_ratios(graph: Graph, posteriors: FloatArray) -> FloatArray:
    """Return P(label | label is true) / P(label | label is false) for each vote."""
    csr, degrees = graph.by_item, graph.worker_degrees[:, None]
    voted, correct, true = count_by_class(graph, posteriors, posteriors[csr.rows, csr.labels])
    accuracy = (correct.sum(axis=1, keepdims=True) + 1) / (degrees + 2)
    recall = (correct + _PSEUDOCOUNT * accuracy) / (true + _PSEUDOCOUNT)
    negatives = degrees - true + _PSEUDOCOUNT * max(graph.n_classes - 1, 1)
    false_positive_rate = (voted - correct + _PSEUDOCOUNT * (1 - accuracy)) / negatives
    return (recall / false_positive_rate)[csr.neighbours, csr.labels]


@kernel
def _exclude_votes(batch: PairBatch, vote_counts: IntArray, is_included: BoolArray) -> None:
    for pair in batch.rows:
        for index in range(find_common_votes(batch, pair)):
            vote = batch.edge_indices[index, 0]
            item = batch.csr.edges[vote] >> batch.csr.shift
            if is_included[vote] and vote_counts[item] > _MIN_INFORMATIVE_VOTES:
                is_included[vote] = False
                vote_counts[item] -= 1


@kernel
def _sum_errors(
    batch: PairBatch,
    posteriors: FloatArray,
    factors: FloatArray,
    vectors: FloatArray,
    tables: FloatArray,
    counts: FloatArray,
) -> None:
    """`tables[label, true class]` sums each worker's votes, and their product on the same item."""
    edges, shift, edge_indices = batch.csr.edges, batch.csr.shift, batch.edge_indices
    size, mask = posteriors.shape[1], (1 << shift) - 1
    posterior, class_totals = vectors[0], vectors[1]
    for pair in batch.rows:
        for index in range(find_common_votes(batch, pair)):
            vote_x, vote_y = edge_indices[index, 0], edge_indices[index, 1]
            item, x, y = edges[vote_x] >> shift, edges[vote_x] & mask, edges[vote_y] & mask
            for k in get_index_range(0, size):
                posterior[k] = posteriors[item, k]
            posterior[x] *= factors[vote_x]
            posterior[y] *= factors[vote_y]
            normalizer = 0.0
            for k in get_index_range(0, size):
                normalizer += posterior[k]
            for k in get_index_range(0, size):
                posterior[k] /= normalizer
                class_totals[k] += posterior[k]
                tables[x, k, 0] += posterior[k]
                tables[y, k, 1] += posterior[k]
                tables[x, k, 2] += posterior[k] ** 2 * (x == y)
            counts[pair, 0] += 1 - (posterior[x] + posterior[y]) / 2
            counts[pair, 1] += (1 - posterior[x]) * (x == y)
            counts[pair, 3] += (1 - posterior[x]) * posterior[x] * (x == y)
        for k in range(size):
            for label in range(size):
                # Under independence: the workers' errors on two different items of class k.
                product = tables[label, k, 0] * tables[label, k, 1] - tables[label, k, 2]
                counts[pair, 2] += (k != label) * product / max(class_totals[k] - 1, 1)
                tables[label, k, 0] = tables[label, k, 1] = tables[label, k, 2] = 0.0
            class_totals[k] = 0.0
