"""Standardization of ratings, which equalizes the items' noise and clips outliers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.graph import PartitionedGraph
from fastcrowd.graph.ratings import Ratings
from fastcrowd.methods.ratings.base import FloatArrays, RatingRange

# A rating is clipped to this many typical deviations from its item's median. For normal noise
# that is over five standard deviations.
_MAX_DEVIATION = 12.0
# Noise grows with magnitude only if the items' log medians have this standard deviation, and the
# fitted power exceeds `_MIN_POWER` by two standard errors.
_MIN_LOG_MAGNITUDE_SD, _MIN_POWER = 0.5, 0.2
_MIN_RELATIVE_MAGNITUDE = 0.1  # Below it, the noise is constant.


@dataclass(frozen=True, eq=False)
class StandardRatings(Ratings):
    """A partition whose `values` are in standard units, with each item's inverse transform."""

    standard_gold: FloatArray
    medians: FloatArray
    centers: FloatArray  # The medians in standard units.
    noise: FloatArray
    limits: RatingRange  # In the original units, as `gold_scores` is.


class Units(NamedTuple):
    """The typical deviation from an item's median is `noise * (median / magnitude) ** power`.

    Counts and prices have a power from 0.5 to 1. Likert scales and sliders have 0.
    """

    origin: float
    noise: float
    magnitude: float
    power: float


def fit_units(graph: PartitionedGraph, medians: FloatArray) -> Units:
    """Regress the items' log noise on their log magnitude."""
    n_rated, n_noisy, n_negative, n_fitted, *sums = graph.sum_partitions(_sum_log_noise, medians)
    origin, log_noise = sums[0] / max(n_rated, 1), sums[1] / max(n_noisy, 1)
    x, y, xx, xy, yy = np.divide(sums[2:], max(n_fitted, 1))
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    # A scale with negative values has no magnitude.
    if not n_negative and n_fitted > 3 and xx > _MIN_LOG_MAGNITUDE_SD**2:
        power = xy / xx
        if power - 2 * np.sqrt(max(yy / xx - power**2, 0) / (n_fitted - 2)) > _MIN_POWER:
            return Units(origin, np.exp(y), np.exp(x), min(power, 1))
    return Units(origin, np.exp(log_noise), 1, 0)


def _sum_log_noise(graph: Ratings, medians: FloatArray) -> FloatArray:
    log_noise = np.empty(graph.n_items)
    graph.by_item.map_rows(_write_log_noise, (graph.values, medians), log_noise)
    rated_medians, is_noisy = medians[~np.isnan(medians)], ~np.isnan(log_noise)
    is_fitted = is_noisy & (medians > 0)
    x, y = np.log(medians[is_fitted]), log_noise[is_fitted]
    counts = len(rated_medians), is_noisy.sum(), (graph.values < 0).sum(), len(x)
    terms = rated_medians, log_noise[is_noisy], x, y, x * x, x * y, y * y
    return np.array([*counts, *map(np.sum, terms)])


def standardize_ratings(graph: Ratings, medians: FloatArray, units: Units) -> StandardRatings:
    magnitudes = np.fmax(medians / units.magnitude, _MIN_RELATIVE_MAGNITUDE)
    centers, noise = (medians - units.origin) / units.noise, units.noise * magnitudes**units.power
    inputs, values = (graph.values, medians, centers, noise), np.empty(graph.n_votes)
    graph.by_item.map_rows(_rescale_ratings, inputs, values, cost=0.5)
    gold = as_read_only(centers + (graph.gold_scores - medians) / noise)
    limits = RatingRange(n_ratings=graph.n_votes).extend_range(graph.values)
    fields = graph.by_item, 1, graph.items, graph.workers, graph.gold, as_read_only(values)
    return StandardRatings(*fields, graph.gold_scores, gold, medians, centers, noise, limits)


@kernel
def _write_log_noise(
    start: int, stop: int, indptr: IntArray, workers: IntArray, inputs: FloatArrays, out: FloatArray
) -> None:
    """Write the mean log of each item's nonzero deviations from its median, or NaN if none."""
    values, medians = inputs
    for item in get_index_range(start, stop):
        total, product, count = 0.0, 1.0, 0
        for index in get_edge_range(indptr, item):
            deviation = abs(values[index] - medians[item])
            is_nonzero = deviation > 1e-12 * abs(medians[item])  # Beyond rounding error.
            product *= deviation if is_nonzero else 1.0
            count += is_nonzero
            if not 1e-100 < product < 1e100:
                total, product = total + np.log(product), 1.0
        out[item] = (total + np.log(product)) / count if count else np.nan


@kernel
def _rescale_ratings(
    start: int, stop: int, indptr: IntArray, workers: IntArray, inputs: FloatArrays, out: FloatArray
) -> None:
    values, medians, centers, noise = inputs
    for item in get_index_range(start, stop):
        for index in get_edge_range(indptr, item):
            deviation = (values[index] - medians[item]) / noise[item]
            out[index] = centers[item] + min(max(deviation, -_MAX_DEVIATION), _MAX_DEVIATION)
