"""Intervals and significance tests for proportions, whose counts may be fractional."""

import numpy as np
from scipy.special import betainc

from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray
from fastcrowd.methods.ratings.base import Z_95

MIN_VOTES_TO_FLAG = 10
_FALSE_DISCOVERY_RATE = 0.05


def divide_or_default(
    numerator: Array, denominator: Array | float, default: Array | float = np.nan
) -> FloatArray:
    """Return `numerator / denominator`, or `default` where the denominator is not positive."""
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), default)


def compute_wilson_interval(
    proportion: FloatArray, trials: Array, z: float = Z_95
) -> tuple[FloatArray, FloatArray]:
    """Return Wilson's score interval, which is [0, 1] where there are no trials."""
    center = trials * proportion + z**2 / 2
    half_width = z * np.sqrt(trials * proportion * (1 - proportion) + z**2 / 4)
    return (center - half_width) / (trials + z**2), (center + half_width) / (trials + z**2)


def compute_jeffreys_p_value(proportion: Array, trials: Array, threshold: Array) -> FloatArray:
    """Return the one-sided p-value, which is small if `proportion` is below `threshold`."""
    return betainc(trials * (1 - proportion) + 0.5, trials * proportion + 0.5, 1 - threshold)


def select_discoveries(p_values: FloatArray, test_count: int) -> BoolArray:
    """Apply the Benjamini-Hochberg procedure to the smallest p-values of `test_count` tests."""
    sorted_p_values, ranks = np.sort(p_values), np.arange(1, len(p_values) + 1)
    is_significant = sorted_p_values * test_count <= _FALSE_DISCOVERY_RATE * ranks
    return p_values <= sorted_p_values[is_significant].max(initial=-1)
