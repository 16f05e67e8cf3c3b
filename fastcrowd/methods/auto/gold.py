"""A correction of the probabilities by gold: a ridge multinomial regression around them.

It conditions on the votes, so it is valid for gold chosen by any rule that sees only the votes.
Other origins of the gold are hypotheses of their own, and all are averaged by their evidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from pandas.util import hash_array
lazy from scipy.sparse import csr_array, vstack
lazy from scipy.special import betaln, gammaln

from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray, IntArray
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.methods.auto import constants, correction
from fastcrowd.methods.auto.correction import Correction, ItemTable, ScoredItems
from fastcrowd.methods.auto.regression import fit_regressions, multiply_design
from fastcrowd.methods.scores import softmax

type _SparseArray = csr_array  # As an alias, it does not import SciPy.

# Each variance has a regression for gold drawn by the votes, and one for gold drawn by class.
_IS_BY_CLASS = np.repeat([False, True], len(constants.WORKER_VARIANCES))
_FLAT_VARIANCE = 25.0
_MIN_PROBABILITY = 1e-6
_N_CONFIDENCE_BINS = 4


class _Sample(NamedTuple):
    table: ItemTable
    design: _SparseArray
    truth: IntArray
    degrees: IntArray
    hashes: IntArray

    @property
    def confidence(self) -> FloatArray:
        return np.exp(self.table.offsets.max(axis=0))


def fit_correction(
    graph: PartitionedGraph, scored: ScoredItems, class_weights: FloatArray, earlier: Correction
) -> tuple[Correction, float]:
    """Fit the correction to the gold of `graph`. `earlier` is the mean of its prior.

    Also return the probability that the gold says nothing about the votes.
    """
    gold_counts = graph.sum_partitions(_count_gold)
    if not gold_counts.any():
        return earlier, 0.0
    order = np.argsort(-gold_counts, kind="stable")[: np.count_nonzero(gold_counts)]
    new_classes = order[~np.isin(order, earlier.classes)]
    classes = np.append(earlier.classes, new_classes)[: constants.MAX_CANDIDATES]
    class_weights = correction.compute_class_weights(class_weights, classes)[:-1]
    samples = graph.collect_partitions(_sample_partition, scored, classes)
    gold, population = map(_merge_samples, zip(*samples, strict=True))
    targets = gold.table.classes == gold.truth
    targets[-1] = ~targets.any(axis=0)

    active = np.flatnonzero(np.bincount(gold.design.indices))
    offsets, design = _select_coefficients(gold, earlier, active)
    variances, is_flat = _compute_variances(active, graph.n_classes, population.degrees.mean())
    modes, curvatures = fit_regressions(design, offsets, targets, variances)
    modes *= ~is_flat

    # The log evidence of each regression, by a diagonal Laplace approximation.
    proba = softmax(offsets + multiply_design(design, modes, offsets.shape), axis=1)
    evidence = np.log((proba * targets).sum(axis=1) + _MIN_PROBABILITY).sum(axis=1)
    within_remainder = (class_weights[gold.truth] / gold.table.remainder_weights)[targets[-1]]
    evidence += np.log(within_remainder.clip(_MIN_PROBABILITY, 1)).sum()
    evidence -= (modes**2 / variances + np.log1p(variances * curvatures) * ~is_flat).sum(axis=1) / 2

    def sum_by_class(logits: FloatArray) -> FloatArray:
        cell_classes = population.table.classes.ravel()
        totals = np.bincount(cell_classes, softmax(logits).ravel(), graph.n_classes + 1)
        return totals[:-1] + totals[-1] * class_weights / class_weights.sum()

    selection = _compute_selection_evidence(gold.confidence, population.confidence)
    truth_counts = np.bincount(gold.truth, minlength=graph.n_classes)
    marginal = _compute_dirichlet_evidence(truth_counts, sum_by_class(population.table.offsets))
    evidence[~_IS_BY_CLASS] += np.log(1 - constants.BY_CLASS_PRIOR) + selection
    # Gold drawn by class tells the distribution of the votes given the class, by Bayes' rule.
    offsets, design = _select_coefficients(population, earlier, active)
    logits = offsets + multiply_design(design, modes[_IS_BY_CLASS], offsets.shape)
    totals = np.array([sum_by_class(table) for table in logits])
    class_priors = (totals + 1 / graph.n_classes) / (totals.sum(axis=1, keepdims=True) + 1)
    evidence[_IS_BY_CLASS] += np.log(constants.BY_CLASS_PRIOR) + marginal
    evidence[_IS_BY_CLASS] -= np.log(class_priors) @ truth_counts

    unrelated = np.log(constants.ERROR_PRIOR) + selection + marginal
    evidence -= np.log(len(constants.WORKER_VARIANCES))
    weights = softmax(np.append(evidence, unrelated))[:-1]
    weights *= 1 - _estimate_only_errors(gold.table.offsets, targets)
    coefficients = earlier.coefficients.copy()
    coefficients[active] += weights @ modes
    low, high = np.quantile(gold.confidence, (0.1, 0.9))
    confidence_range = np.maximum(earlier.confidence_range, (high, high + (high - low) / 2 + 0.01))
    return Correction(classes, coefficients, confidence_range), max(1 - float(weights.sum()), 0)


def _compute_variances(
    active: IntArray, n_classes: int, mean_degree: float
) -> tuple[FloatArray, BoolArray]:
    """Return the prior variances as regressions × `active` coefficients, and which are flat.

    Flat intercepts absorb the rates at which the classes were sampled, and are then dropped.
    """
    is_worker = active >= correction.FIRST_INTERCEPT + n_classes
    is_flat = _IS_BY_CLASS[:, None] & (active >= correction.FIRST_INTERCEPT) & ~is_worker
    by_worker = np.tile(constants.WORKER_VARIANCES, 2)[:, None] / mean_degree
    shared = np.where(active < correction.N_SLOPES, constants.SLOPE_VARIANCE, 1)
    return np.where(is_worker, by_worker, shared) + _FLAT_VARIANCE * is_flat, is_flat


def _select_coefficients(
    sample: _Sample, earlier: Correction, active: IntArray
) -> tuple[FloatArray, csr_array]:
    """Return the logits under the `earlier` correction, and the `active` columns of the design."""
    shifts = (sample.design @ earlier.coefficients).reshape(sample.table.offsets.shape)
    return sample.table.offsets + shifts, sample.design[:, active]


def _count_gold(graph: Graph) -> IntArray:
    is_used = (graph.gold >= 0) & (graph.by_item.indptr[1:] > graph.by_item.indptr[:-1])
    return np.bincount(graph.gold[is_used], minlength=graph.n_classes)


def _sample_partition(graph: Graph, scored: ScoredItems, classes: IntArray) -> list[_Sample]:
    """Sample the gold items and all items by their ids' hashes, which no partitioning changes."""
    ids, degrees, samples = graph.items, graph.by_item.degrees, []
    hashes = hash_array(ids.values, categorize=False) if ids.is_plain else ids.compute_hashes()
    for is_eligible in (degrees > 0) & (graph.gold >= 0), degrees > 0:
        items = np.flatnonzero(is_eligible)
        items = items[_select_lowest(hashes[items])]
        table, design = correction.build_design(graph, scored, classes, items)
        samples.append(_Sample(table, design, graph.gold[items], degrees[items], hashes[items]))
    return samples


def _merge_samples(samples: tuple[_Sample, ...]) -> _Sample:
    if len(samples) == 1:
        return samples[0]
    tables, designs, *by_item = zip(*samples, strict=True)
    items = _select_lowest(np.concatenate(by_item[-1]))
    first_cells = np.cumsum([0, *(design.shape[0] for design in designs)])
    cells = [
        first + np.arange(table.offsets.size).reshape(table.offsets.shape)
        for first, table in zip(first_cells, tables, strict=False)
    ]

    def select_items(parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, axis=-1).take(items, axis=-1)

    table = ItemTable(*map(select_items, zip(*tables, strict=True)))
    design = vstack(designs, format="csr")[select_items(cells).ravel()]
    return _Sample(table, design, *map(select_items, by_item))


def _select_lowest(hashes: IntArray) -> IntArray:
    count = min(len(hashes), constants.MAX_GOLD_ITEMS)
    indices = np.argpartition(hashes, count - 1)[:count]
    return indices[np.argsort(hashes[indices])]


def _compute_dirichlet_evidence(counts: IntArray, frequencies: FloatArray) -> float:
    """The log probability of a sequence with these counts, from unknown proportions."""
    is_used = (frequencies > 0) | (counts > 0)
    shapes = (1 + is_used.sum() * frequencies[is_used] / frequencies.sum()) / 2
    by_category = gammaln(shapes + counts[is_used]) - gammaln(shapes)
    return float(by_category.sum() + gammaln(shapes.sum()) - gammaln(shapes.sum() + counts.sum()))


def _compute_selection_evidence(gold_confidence: FloatArray, confidence: FloatArray) -> float:
    """The log Bayes factor of a selection that may depend on confidence, over a random one."""
    gold_confidence, confidence = gold_confidence.round(6), confidence.round(6)
    edges = np.quantile(confidence, np.arange(1, _N_CONFIDENCE_BINS) / _N_CONFIDENCE_BINS)
    counts, frequencies = (
        np.bincount(np.searchsorted(edges, values), minlength=_N_CONFIDENCE_BINS)
        for values in (gold_confidence, confidence)
    )
    at_random = counts @ np.log((frequencies + 1) / (frequencies + 1).sum())
    selective = _compute_dirichlet_evidence(counts, frequencies.astype(float))
    return float(np.logaddexp(selective - at_random, 0) - np.log(2))


def _estimate_only_errors(offsets: FloatArray, targets: BoolArray) -> float:
    """The probability that the gold records only corrections, from how seldom it is the label."""
    is_label = offsets == offsets.max(axis=0)
    is_clear = is_label.sum(axis=0) == 1
    n_agreed = np.count_nonzero(is_label & targets & is_clear)
    counts = np.array([n_agreed, np.count_nonzero(is_clear) - n_agreed])
    shapes, prior = np.array(constants.AGREEMENT_PRIORS), constants.ERROR_PRIOR
    evidence = betaln(*(shapes + counts).T) - betaln(*shapes.T)
    return float(softmax(evidence + np.log([1 - prior, prior]))[1])
