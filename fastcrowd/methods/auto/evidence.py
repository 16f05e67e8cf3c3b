"""A classifier's probabilities and the votes' stated confidences, as evidence for `Auto`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.graph import Graph
from fastcrowd.graph.csr import build_indptr
from fastcrowd.methods.auto.constants import MAX_CANDIDATES
from fastcrowd.methods.auto.correction import ScoredItems
from fastcrowd.methods.auto.evidence_weights import fit_parameters
from fastcrowd.methods.candidates import Candidates
from fastcrowd.methods.scores import SparseProba, softmax

_WORKER_ITERATIONS = 3
_MIN_SLOPE = 0.1
_PROBA_FLOOR, _CONFIDENCE_FLOOR, _TINY = 1e-4, 0.01, 1e-9


class Evidence(NamedTuple):
    """A table of classes × items, and a value for each edge of `by_item`. NaN is missing."""

    item_proba: FloatArray | None
    confidence: FloatArray | None


class _VoteOdds(NamedTuple):
    """A vote's odds of being informed are `by_worker` × `by_edge`. `by_label` is 1 / P(guess)."""

    by_worker: FloatArray
    by_edge: FloatArray
    by_label: FloatArray


def apply_evidence(
    graph: Graph, scored: ScoredItems, evidence: Evidence, log_odds: FloatArray
) -> tuple[ScoredItems, dict[str, float]]:
    """Update `scored`, given the workers' `log_odds`. Also return the weight of each source."""
    proba, degrees, rows = scored.proba, graph.by_item.degrees, scored.proba.rows
    scores = _center_scores(graph, evidence.item_proba)
    stated = _center_confidence(graph, evidence.confidence)
    skills = np.log(np.expm1(log_odds.clip(0.1)) / graph.n_classes)
    fitted, relevance = fit_parameters(graph, scores, stated, skills)
    named = zip(evidence._fields, evidence, fitted.weights * relevance, strict=True)
    weights = {
        f"{name}_weight": float(weight) for name, source, weight in named if source is not None
    }
    if not relevance.any():
        return scored, weights

    prior = softmax(fitted.weights[0] * scores + fitted.intercepts[:, None]).clip(_TINY)
    class_prior = prior.mean(axis=1)
    cell_prior = np.broadcast_to(prior, (graph.n_classes, graph.n_items))[proba.classes, rows]

    def weigh_votes(offsets: FloatArray, edge_odds: FloatArray) -> tuple[FloatArray, FloatArray]:
        worker_odds = np.exp(skills + fitted.skill + offsets)
        odds = _VoteOdds(worker_odds, edge_odds, 1 / softmax(fitted.guess_logits))
        logits = np.empty(len(rows))
        arguments = graph.shift, scored.candidates, cell_prior, odds, logits
        return logits, graph.by_item.reduce_rows(_weigh_votes, offsets.shape, *arguments, cost=8)

    # With the evidence, a worker can be assessed even on items that have no other vote.
    offsets, edge_odds = np.zeros(graph.n_workers), np.exp(fitted.weights[1] * stated)
    logits, gradient = weigh_votes(offsets, edge_odds)
    for _ in range(_WORKER_ITERATIONS):
        offsets += (gradient - offsets) / (graph.worker_degrees / 6 + 1)
        logits, gradient = weigh_votes(offsets, edge_odds)

    # Errors that votes share make this model overconfident, so it is tempered as the votes were.
    unvoted_counts = graph.n_classes - np.diff(proba.indptr)
    calibrated, prior_logits = (
        np.log(values / _average_unvoted(rows, values, unvoted_counts)[rows] + _TINY)
        for values in (proba.values, class_prior[proba.classes])
    )
    no_confidence, has_unvoted = np.ones(graph.n_votes), unvoted_counts[rows] > 0
    independent = weigh_votes(np.zeros(graph.n_workers) - fitted.skill, no_confidence)[0]
    sums = [
        abs(part).sum(where=has_unvoted) + 1 for part in (calibrated, independent + prior_logits)
    ]
    slope = np.clip(sums[0] / sums[1], _MIN_SLOPE, 1)

    # This model replaces one vote's part of the calibrated logits.
    replaced = (relevance.max() / degrees.clip(1))[rows]
    shifts = replaced * (slope * (logits + prior_logits) - calibrated)
    if relevance[1]:
        stated_logits = logits - weigh_votes(offsets, no_confidence)[0]
        shifts += (1 - replaced) * relevance[1] * slope * stated_logits
    values = proba.values * np.exp(shifts.clip(-100, 100))
    unvoted_totals = unvoted_counts * _average_unvoted(rows, proba.values, unvoted_counts)
    totals = np.bincount(rows, values, graph.n_items) + unvoted_totals
    proba = replace(proba, values=values / totals[rows], remainder=proba.remainder / totals)
    scored = scored._replace(proba=proba)
    if relevance[0]:
        table = np.where(degrees > 0, proba.to_dense().T, class_prior[:, None])
        table *= (prior / class_prior[:, None]) ** (relevance[0] * slope)
        scored = _select_candidates(scored, (table / table.sum(axis=0)).T, scores.any(axis=0))
    return scored, weights


def _average_unvoted(rows: IntArray, values: FloatArray, unvoted_counts: IntArray) -> FloatArray:
    """Return each item's mean probability of a class that is not a candidate, or 1 if none is."""
    totals = (1 - np.bincount(rows, values, len(unvoted_counts))).clip(_TINY)
    return np.where(unvoted_counts > 0, totals / unvoted_counts.clip(1), 1)


def _center_scores(graph: Graph, item_proba: FloatArray | None) -> FloatArray:
    """Return log probabilities relative to the mean row, which also stands for a missing one."""
    if item_proba is None:
        return np.zeros((graph.n_classes, 1))
    floored, has_row = item_proba + _PROBA_FLOOR, ~np.isnan(item_proba[0])
    floored /= floored.mean(axis=1, keepdims=True, where=has_row)
    return np.log(floored, out=np.zeros(floored.shape), where=has_row)


def _center_confidence(graph: Graph, confidence: FloatArray | None) -> FloatArray:
    """Return log odds relative to the worker's mean, so that always stating 1 gains nothing."""
    if confidence is None or not (is_stated := ~np.isnan(confidence)).any():
        return np.zeros(graph.n_votes)
    workers, stated = graph.by_item.neighbours.astype(np.intp), np.zeros(graph.n_votes)
    odds = (confidence + _CONFIDENCE_FLOOR) / (1 - confidence + _CONFIDENCE_FLOOR)
    np.log(odds, out=stated, where=is_stated)
    stated -= is_stated * (stated.sum() / is_stated.sum())
    means = np.bincount(workers, stated) / (np.bincount(workers, is_stated) + 3)
    return stated - is_stated * means[workers]


@kernel
def _weigh_votes(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    shift: int,
    candidates: Candidates,
    prior: FloatArray,
    odds: _VoteOdds,
    logits: FloatArray,
    gradient: FloatArray,
) -> None:
    """Write each candidate's log likelihood ratio, and sum the gradient of each worker's skill."""
    mask = (1 << shift) - 1
    by_class = np.empty(len(odds.by_label))
    for item in get_index_range(start, stop):
        cells, votes = get_edge_range(candidates.indptr, item), get_edge_range(indptr, item)
        for edge_index in votes:
            by_class[unsigned(signed(edges[edge_index]) & mask)] = 0.0
        for edge_index in votes:
            worker = unsigned(signed(edges[edge_index]) >> shift)
            label = unsigned(signed(edges[edge_index]) & mask)
            ratio = odds.by_worker[worker] * odds.by_edge[edge_index] * odds.by_label[label]
            by_class[label] += np.log(1 + ratio)
        maximum, unvoted = 0.0, 1.0
        for cell in cells:
            logits[cell] = by_class[candidates.classes[cell]]
            maximum, unvoted = max(maximum, logits[cell]), unvoted - prior[cell]
        total = max(unvoted, 0.0) * np.exp(-maximum)
        for edge_index in votes:
            by_class[unsigned(signed(edges[edge_index]) & mask)] = 0.0
        for cell in cells:
            by_class[candidates.classes[cell]] = prior[cell] * np.exp(logits[cell] - maximum)
            total += by_class[candidates.classes[cell]]
        for edge_index in votes:
            worker = unsigned(signed(edges[edge_index]) >> shift)
            label = unsigned(signed(edges[edge_index]) & mask)
            vote_odds = odds.by_worker[worker] * odds.by_edge[edge_index]
            ratio = vote_odds * odds.by_label[label]
            informed = by_class[label] / total * ratio / (1 + ratio)
            gradient[worker] += informed - vote_odds / (1 + vote_odds)


def _select_candidates(scored: ScoredItems, table: FloatArray, has_row: BoolArray) -> ScoredItems:
    """Make the likeliest classes in `table`, which is items × classes, the new candidates."""
    (n_items, n_classes), old = table.shape, scored.candidates
    width = min(n_classes, MAX_CANDIDATES)
    classes = np.argsort(-table, axis=1)[:, :width].astype(np.int32)
    indices = (classes + n_classes * np.arange(n_items)[:, None]).ravel()
    posterior, proportions = np.zeros((2, table.size))
    old_indices = scored.proba.rows * n_classes + old.classes
    posterior[old_indices], proportions[old_indices] = scored.posterior, old.proportions
    indptr = build_indptr(np.full(n_items, width))
    candidates = Candidates(indptr, classes.ravel(), proportions[indices])
    values = table.take(indices)
    remainder = (1 - values.reshape(-1, width).sum(axis=1)).clip(0) / max(n_classes - width, 1)
    proba = SparseProba(*candidates[:2], values, remainder, np.ones(n_classes), has_row)
    return ScoredItems(candidates, posterior[indices], proba)
