"""Each worker's reliability and side bias, given the fitted scores.

A worker who does not answer "tie" chooses the left item with log odds
`reliability * margin + side_bias`. Both have normal priors, which are estimated from all workers.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray, ObjectArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel
from fastcrowd.graph.csr import CSR, build_indptr
from fastcrowd.ranking.bradley_terry import BradleyTerryFit
from fastcrowd.ranking.graph import LEFT, TIE, DistinctRows

type _Inputs = tuple[IntArray, FloatArray, FloatArray]

_ITERATION_COUNT = 30
_MAX_UPDATE = 0.5
# The prior variances start at this value, which has the weight of one worker.
_INITIAL_VARIANCE = 0.25
_MAX_LEVERAGE = 0.9
_MIN_COMPARISONS_TO_FLAG = 10
_MIN_ONE_SIDE_PROPORTION = 0.9
# A typical worker exceeds this log likelihood ratio with a probability below 1%.
_MIN_LOG_RATIO = 3.0
_MIN_SIGNIFICANT_Z = 2.5


class WorkerEstimates(NamedTuple):
    reliability: FloatArray
    side_bias: FloatArray
    flag: ObjectArray


def estimate_workers(fit: BradleyTerryFit, rows: DistinctRows, n_workers: int) -> WorkerEstimates:
    """Fit the worker model to `rows`, whose groups are the workers."""
    rows = rows._replace(counts=np.where(rows.outcomes == TIE, 0, rows.counts))
    margins = _compute_held_out_margins(fit, rows)
    indptr = build_indptr(np.bincount(rows.groups, minlength=n_workers))
    by_worker = CSR(indptr, rows.outcomes, 0, 0)
    is_active = np.bincount(rows.groups, rows.counts, n_workers) > 0

    initial_means = np.array([1.0, fit.side_bias])
    prior_means, prior_variances = initial_means, np.full(2, _INITIAL_VARIANCE)
    estimates = np.tile(prior_means, (n_workers, 1))
    # If the winner is always listed on one side, the side is uninformative about the worker.
    is_estimated = np.array([True, fit.graph.has_winners_on_both_sides])
    for _ in range(_ITERATION_COUNT):
        inputs = rows.counts, margins, estimates
        totals = by_worker.reduce_rows(_accumulate_derivatives, (n_workers, 2, 3), inputs)
        totals *= is_estimated[:, None] * np.append(is_estimated, True)
        covariances = np.linalg.inv(totals[:, :, :2] + np.diag(1 / prior_variances))
        gradients = totals[:, :, 2] - (estimates - prior_means) / prior_variances
        estimates += np.einsum("wij,wj->wi", covariances, gradients).clip(-_MAX_UPDATE, _MAX_UPDATE)
        squares = (estimates - prior_means) ** 2 + np.einsum("wii->wi", covariances)
        prior_variances = (squares[is_active].sum(0) + _INITIAL_VARIANCE) / (is_active.sum() + 1)
        prior_means = (estimates[is_active].sum(0) + initial_means) / (is_active.sum() + 1)

    typical = np.median(estimates[is_active], axis=0) if is_active.any() else prior_means
    flags = _flag_workers(rows, margins, typical, n_workers, has_sides=is_estimated[1])
    return WorkerEstimates(estimates[:, 0], estimates[:, 1], flags)


def _compute_held_out_margins(fit: BradleyTerryFit, rows: DistinctRows) -> FloatArray:
    """Approximate each margin without its own vote, which would make every worker look reliable."""
    margins = fit.compute_margins(rows.left, rows.right, rows.covariates)
    variances = 1 / fit.hessian.diagonal[rows.left] + 1 / fit.hessian.diagonal[rows.right]
    leverages = np.minimum(fit.compute_weights(margins) * variances, _MAX_LEVERAGE)
    return margins - fit.side_bias - fit.compute_residuals(rows)[0] * variances / (1 - leverages)


def _flag_workers(
    rows: DistinctRows, margins: FloatArray, typical: FloatArray, n_workers: int, has_sides: bool
) -> ObjectArray:
    """Flag workers whose votes are much more likely if they ignore the items than if typical."""

    def sum_by_worker(values: FloatArray | float) -> FloatArray:
        return np.bincount(rows.groups, rows.counts * values, n_workers)

    signs = np.where(rows.outcomes == LEFT, 1.0, -1.0)
    counts = sum_by_worker(1.0)
    mean_signs = sum_by_worker(signs) / np.maximum(counts, 1) * has_sides
    is_one_sided = (1 + np.abs(mean_signs)) / 2 >= _MIN_ONE_SIDE_PROPORTION
    null_proba = (1 + signs * (mean_signs * is_one_sided)[rows.groups]) / 2
    typical_loss = np.logaddexp(0, -signs * (typical[0] * margins + typical[1]))
    log_ratios = sum_by_worker(np.log(null_proba.clip(1e-9)) + typical_loss)
    deviations = np.sqrt(sum_by_worker(margins**2)).clip(1e-9)
    agreement_z = sum_by_worker((signs - mean_signs[rows.groups]) * margins) / deviations

    is_flagged = (log_ratios > _MIN_LOG_RATIO) & (agreement_z < _MIN_SIGNIFICANT_Z)
    is_flagged &= counts >= _MIN_COMPARISONS_TO_FLAG
    conditions = [~is_flagged, is_one_sided, agreement_z < -_MIN_SIGNIFICANT_Z]
    return np.select(conditions, ["", "always one side", "mostly wrong"], "guessing").astype(object)


@kernel
def _accumulate_derivatives(
    start: int, stop: int, indptr: IntArray, outcomes: IntArray, inputs: _Inputs, totals: FloatArray
) -> None:
    """Add each worker's 2 × 2 information matrix, with the gradient as a third column."""
    counts, margins, estimates = inputs
    for worker in get_index_range(start, stop):
        for index in get_edge_range(indptr, worker):
            margin = margins[index]
            proba = (1 + math.tanh((estimates[worker, 0] * margin + estimates[worker, 1]) / 2)) / 2
            residual = counts[index] * ((outcomes[index] == LEFT) - proba)
            weight = counts[index] * proba * (1 - proba)
            totals[worker, 0, 0] += weight * margin**2
            totals[worker, 0, 1] += weight * margin
            totals[worker, 0, 2] += residual * margin
            totals[worker, 1, 1] += weight
            totals[worker, 1, 2] += residual
        totals[worker, 1, 0] = totals[worker, 0, 1]
