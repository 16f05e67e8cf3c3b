"""The worker table's columns for ratings: bias, spread, correlation and flag."""

import numpy as np
from scipy.special import ndtr

from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray, ObjectArray
from fastcrowd.graph import PartitionedGraph
from fastcrowd.methods.base import FittedState
from fastcrowd.methods.ratings.bias_precision import RaterFit
from fastcrowd.methods.ratings.raters import CONSTANTS, Moments
from fastcrowd.workers.statistics import MIN_VOTES_TO_FLAG, select_discoveries

_SPREAD_PSEUDOCOUNT = 2.0  # Keeps the spread of a few ratings finite and positive.
# A flagged worker's correlation is significantly below the first fraction of a typical worker's on
# the same items. It is also below half of it, and either within noise of 0 or below the second
# fraction. All are Fisher-transformed.
_MIN_USEFUL_FRACTION, _MAX_USELESS_FRACTION = 0.9, 0.15
_NOISE_STANDARD_ERRORS = 2.0
_MAX_CONSTANT_VARIANCE = 0.05  # As a fraction of the noise variance of a typical rating.


def assess_raters(graph: PartitionedGraph, state: FittedState) -> dict[str, Array]:
    """Compute the columns from this batch's ratings, in the units of the ratings."""
    fit = RaterFit(graph, state)
    moments, weights = fit.compute_moments(), np.ones(graph.n_workers)
    for _ in range(2):
        weights = moments.estimate_type_proba(weights)[0]
    noise = moments.estimate_noise(weights)
    bias = moments.d * moments.weight / (moments.weight + CONSTANTS.bias_pseudocount)
    spread = np.sqrt(moments.estimate_variances(1, noise, _SPREAD_PSEUDOCOUNT))
    squares = moments.sum_squared_residuals(0)
    is_constant = squares <= _MAX_CONSTANT_VARIANCE * noise * moments.dof
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = ((moments.xx + moments.xd) / np.sqrt(moments.xx * squares)).clip(-1, 1)
    correlation[(np.minimum(squares, moments.xx) < 1e-9) | (moments.count < 3)] = np.nan
    return {
        "bias": np.where(moments.count > 0, bias * fit.units.noise, np.nan),
        "spread": np.where(moments.count > 1, spread * fit.units.noise, np.nan),
        "correlation": correlation,
        "flag": _flag_raters(moments, noise, np.nan_to_num(correlation), is_constant),
    }


def _flag_raters(
    moments: Moments, noise: float, correlation: FloatArray, is_constant: BoolArray
) -> ObjectArray:
    """Flag low correlation with the peers' ratings, which a constant bias does not cause."""
    flags = np.full(len(correlation), "", object)
    is_tested = moments.count >= MIN_VOTES_TO_FLAG
    if not is_tested.any():
        return flags
    # The expected correlation is low if a worker's items have similar true scores.
    peer_variance = np.maximum(moments.xx / np.maximum(moments.dof, 1), 1e-9)
    signal = np.maximum(peer_variance - moments.error_ratio * noise, 0)
    expected = _to_fisher_z(signal / np.sqrt(peer_variance * (signal + noise)))
    observed = _to_fisher_z(correlation)
    # Gold may vary more than any worker's ratings, so the observed median caps the expectation.
    median_ratio = np.median(observed[is_tested]) / max(np.median(expected[is_tested]), 1e-9)
    expected *= np.clip(median_ratio, 0, 1)
    standard_error = 1 / np.sqrt(np.maximum(moments.count - 3, 1))

    def is_significantly_below(threshold: FloatArray) -> BoolArray:
        p_values = np.where(is_tested, ndtr((observed - threshold) / standard_error), np.inf)
        return select_discoveries(p_values, int(is_tested.sum()))

    flag_threshold = _MAX_USELESS_FRACTION * expected
    is_flagged = is_significantly_below(_MIN_USEFUL_FRACTION * expected)
    noise_bound = _NOISE_STANDARD_ERRORS * standard_error
    is_flagged &= observed <= np.clip(noise_bound, flag_threshold, expected / 2)
    flags[is_flagged] = "guessing"
    flags[is_flagged & is_significantly_below(-flag_threshold)] = "reversed"
    flags[is_flagged & is_constant] = "always one answer"
    return flags


def _to_fisher_z(correlation: FloatArray) -> FloatArray:
    return np.arctanh(correlation.clip(-0.99, 0.99))
