"""A model of how workers miss, invent, mislabel and delimit spans, fitted by EM.

The truth is a set of candidates with no overlap inside a layer. A set's probability is proportional
to the exponential of the sum of its candidates' scores, and a score is a shrunk log likelihood
ratio of the workers' responses.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, kernel
from fastcrowd._runtime.memory import require_bytes
from fastcrowd._runtime.threads import map_ranges
from fastcrowd.spans.candidates import MISSED, RELATION_COUNT, Candidates
from fastcrowd.spans.job import SpanJob

_ITERATIONS = 10
_PSEUDOCOUNT = 10  # The weight of the crowd's rates in each worker's rates.
_SITES_PER_CANDIDATE = 10  # Plausible spans that a worker could invent, for each marked one.
_CORRELATION = 0.2  # Between the errors of two workers on one span.
_MIN_PROBABILITY = 0.15  # A confidence of 1/3. F1 is highest at a threshold of half its value.
_CONFIDENCE_SLOPE = 0.4  # On the log odds, for the errors that a whole crowd shares.
_BYTES_PER_CELL = 48


class Weights(NamedTuple):
    """The log likelihood ratios of a response: for a true candidate, against an invented one."""

    prior: FloatArray  # By label.
    relations: FloatArray  # By worker and relation.
    labels: FloatArray  # By worker, true label and marked label.


def fit_model(job: SpanJob, candidates: Candidates) -> tuple[BoolArray, FloatArray]:
    """Return a mask of the candidates that maximize the expected F1, and each one's confidence."""
    cell_count = len(job.workers) * len(job.labels) ** 2
    require_bytes(cell_count * _BYTES_PER_CELL, "a confusion matrix of labels for each worker")
    worker_counts = np.diff(candidates.responses.indptr)
    has_gold = job.gold.is_known[candidates.spans.groups]
    proba = proportions = candidates.vote_counts / worker_counts
    # Workers' errors are correlated, so the scores are shrunk towards the job's base rate.
    base_score = logit((proportions.sum() + 0.1) / (len(proportions) + 1))
    shrinkage = 1 / (1 + _CORRELATION * (worker_counts - 1))
    end_order = np.argsort(candidates.ends, kind="stable")
    preceding_counts = np.searchsorted(candidates.ends[end_order], candidates.starts, "right")
    for _ in range(_ITERATIONS):
        # Two workers cannot show whether one invents spans or the other misses them. Without this
        # step towards the vote proportions, the fit would drift to the spans that both marked.
        proba = proba + (proportions - proba) / worker_counts**2
        proba = np.where(has_gold, candidates.is_gold, proba)
        # The expected number of true spans that overlap each candidate.
        start_totals = np.cumulative_sum(proba, include_initial=True)
        end_totals = np.cumulative_sum(proba[end_order], include_initial=True)
        overlaps = start_totals[candidates.successors] - end_totals[preceding_counts]
        weights = estimate_weights(job, candidates, proba, np.maximum(1 - overlaps, 0))
        scores = base_score + shrinkage * (compute_scores(candidates, weights) - base_score)
        proba = compute_marginals(candidates, scores)

    gains = proba - _MIN_PROBABILITY
    is_unanimous = (candidates.vote_counts == worker_counts) & (worker_counts > 1)
    gains[is_unanimous] = len(gains)  # More than any set of competing candidates can gain.
    is_selected = select_candidates(candidates, gains)
    is_selected[has_gold] = candidates.is_gold[has_gold]
    confidence = expit(_CONFIDENCE_SLOPE * logit(proba.clip(1e-9, 1 - 1e-9)))
    return is_selected, np.where(has_gold, candidates.is_gold, confidence)


def estimate_weights(
    job: SpanJob, candidates: Candidates, proba: FloatArray, spurious_proba: FloatArray
) -> Weights:
    """The M-step. `spurious_proba` is the probability that a candidate overlaps no true span."""
    worker_count, label_count = len(job.workers), len(job.labels)
    relation_counts = np.zeros((worker_count, RELATION_COUNT))
    label_counts = np.zeros((worker_count, label_count, label_count))
    _count_responses(candidates, proba, relation_counts, label_counts)
    cells = job.annotation_workers[job.spans.groups] * np.int64(label_count) + job.spans.labels
    span_weights = spurious_proba[candidates.span_candidates]
    spurious_counts = np.bincount(cells, span_weights, worker_count * label_count)

    # The prior counts are those of a few spans by a careful worker. They matter only in tiny jobs.
    relation_rates = _estimate_rates(relation_counts, np.array([1, 4, 0.5, 0.5, 0.5]))
    label_rates = _estimate_rates(label_counts, 4 * np.eye(label_count) + 1 / label_count)
    # A site's first outcome is that the worker leaves it unmarked. Counts are per candidate.
    spurious_counts = spurious_counts.reshape(worker_count, label_count) / _SITES_PER_CANDIDATE
    unmarked_counts = candidates.counts_by_worker - spurious_counts.sum(axis=1)
    site_prior = np.append(5, np.full(label_count, 0.1 / label_count))
    site_rates = _estimate_rates(np.column_stack([unmarked_counts, spurious_counts]), site_prior)
    relation_rates[:, MISSED] /= site_rates[:, 0]
    true_counts = np.bincount(candidates.spans.labels, proba, label_count) + 1 / label_count
    prior = true_counts / ((len(proba) + 1) * _SITES_PER_CANDIDATE)
    label_ratios = label_rates / site_rates[:, None, 1:]
    return Weights(np.log(prior), np.log(relation_rates), np.log(label_ratios))


def _estimate_rates(counts: FloatArray, prior_counts: FloatArray) -> FloatArray:
    """Normalize the last axis, with each worker (the first axis) shrunk towards the crowd."""
    crowd_counts = counts.sum(axis=0) + prior_counts
    counts = counts + _PSEUDOCOUNT * crowd_counts / crowd_counts.sum(axis=-1, keepdims=True)
    return counts / counts.sum(axis=-1, keepdims=True)


def compute_scores(candidates: Candidates, weights: Weights) -> FloatArray:
    scores = np.empty(len(candidates.starts))
    cost = len(candidates.responses.workers) / len(scores)
    map_ranges(_sum_responses, len(scores), candidates, weights, scores, cost=cost)
    return scores


def compute_marginals(candidates: Candidates, scores: FloatArray) -> FloatArray:
    """The E-step: return each candidate's probability, summed over all non-overlapping sets."""
    proba, cluster_count = np.empty(len(scores)), len(candidates.cluster_indptr) - 1
    arrays = scores, np.zeros(len(scores)), np.zeros(len(scores)), proba
    map_ranges(_run_forward_backward, cluster_count, candidates, arrays, cost=10)
    return proba


def select_candidates(candidates: Candidates, gains: FloatArray) -> BoolArray:
    """Return the non-overlapping set with the highest total gain."""
    is_selected = np.zeros(len(gains), bool)
    _schedule_intervals(candidates.successors, gains, np.zeros(len(gains) + 1), is_selected)
    return is_selected


@kernel
def _count_responses(
    candidates: Candidates, proba: FloatArray, relation_counts: FloatArray, label_counts: FloatArray
) -> None:
    responses = candidates.responses
    for candidate in range(len(proba)):
        label = candidates.spans.labels[candidate]
        for index in get_edge_range(responses.indptr, candidate):
            worker, relation = responses.workers[index], responses.relations[index]
            relation_counts[worker, relation] += proba[candidate]
            if relation != MISSED:
                label_counts[worker, label, responses.labels[index]] += proba[candidate]


@kernel
def _sum_responses(
    start: int, stop: int, candidates: Candidates, weights: Weights, scores: FloatArray
) -> None:
    """A partial overlap is partly a miss, so one long span cannot confirm several short ones."""
    responses = candidates.responses
    for candidate in range(start, stop):
        label = candidates.spans.labels[candidate]
        score = weights.prior[label]
        for index in get_edge_range(responses.indptr, candidate):
            worker, similarity = responses.workers[index], responses.similarities[index]
            weight = weights.relations[worker, responses.relations[index]]
            weight += weights.labels[worker, label, responses.labels[index]]
            score += similarity * weight + (1 - similarity) * weights.relations[worker, MISSED]
        scores[candidate] = score


@kernel
def _run_forward_backward(
    start: int, stop: int, candidates: Candidates, arrays: tuple[FloatArray, ...]
) -> None:
    """A set is a path that either skips a candidate, or takes it and jumps to its successor."""
    indptr, successors = candidates.cluster_indptr, candidates.successors
    scores, log_partitions, visit_proba, proba = arrays
    for cluster in range(start, stop):
        first, end = indptr[cluster], indptr[cluster + 1]
        log_excluded = 0.0
        for index in range(end - 1, first - 1, -1):
            log_included = scores[index]
            if successors[index] < end:
                log_included += log_partitions[successors[index]]
            odds = np.exp(-abs(log_included - log_excluded))
            # The probability given that the path visits this candidate.
            proba[index] = (1.0 if log_included > log_excluded else odds) / (1 + odds)
            log_excluded = log_partitions[index] = max(log_included, log_excluded) + np.log1p(odds)
        visit = 1.0
        for index in range(first, end):
            visit += visit_proba[index]
            proba[index] *= visit
            visit -= proba[index]
            if successors[index] < end:
                visit_proba[successors[index]] += proba[index]


@kernel
def _schedule_intervals(
    successors: IntArray, gains: FloatArray, totals: FloatArray, is_selected: BoolArray
) -> None:
    for index in range(len(gains) - 1, -1, -1):
        totals[index] = max(totals[index + 1], gains[index] + totals[successors[index]])
    index = 0
    while index < len(gains):
        is_selected[index] = totals[index] > totals[index + 1]
        index = successors[index] if is_selected[index] else index + 1
