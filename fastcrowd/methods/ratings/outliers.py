"""Robust handling of gold ratings and workers that are far from the rest."""

from dataclasses import replace
from statistics import median_high, median_low

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.graph import PartitionedGraph
from fastcrowd.graph.ratings import Ratings
from fastcrowd.methods.ratings.averages import compute_medians
from fastcrowd.methods.ratings.base import FloatArrays
from fastcrowd.methods.ratings.units import StandardRatings

# A gold residual has full weight within the first number of robust standard deviations, and none
# beyond the second.
_GOLD_CUTOFFS = 3.0, 5.0
_MIN_GOLD_SD = 2.0  # In standard units: about the standard deviation of one rating.
_MAD_TO_SD = 1.4826
# A worker uses another unit if most of their ratings are this many typical deviations (over three
# standard deviations) from the others', and a conversion divides their RMSE by the second number.
_MIN_UNIT_DEVIATION, _MIN_RMSE_RATIO = 8.0, 3.0
_MIN_COMPARED_RATINGS = 5
_MAX_FACTOR_RMSE_RATIO = 1.2  # A conversion has no offset, unless that raises its RMSE by more.


def shrink_outlying_gold(graph: PartitionedGraph, prior_offset: float) -> PartitionedGraph:
    """Shrink outlying gold residuals (gold minus the item's median) to the median residual.

    `prior_offset` breaks a tie for the median, and is the reference for a single gold rating.
    Gold items still report their own gold.
    """
    residuals = np.concatenate(graph.collect_partitions(_find_gold_residuals))
    residuals = residuals[~np.isnan(residuals)]
    if len(residuals) < 2:
        residuals = np.append(residuals, prior_offset)
    center = min(max(prior_offset, median_low(residuals)), median_high(residuals))
    mad = median_low(np.abs(residuals - center))
    return graph.map_graphs(1, _shrink_gold, center, max(_MAD_TO_SD * mad, _MIN_GOLD_SD))


def _find_gold_residuals(graph: StandardRatings) -> FloatArray:
    return (graph.standard_gold - graph.centers)[graph.gold >= 0]


def _shrink_gold(graph: StandardRatings, center: float, sd: float) -> StandardRatings:
    gold, expected = graph.standard_gold, graph.centers + center
    weights = np.interp(np.abs(gold - expected) / sd, _GOLD_CUTOFFS, (1, 0))
    is_outlier = weights < 1  # False for NaN.
    gold = np.where(is_outlier, expected + weights * (gold - expected), gold)
    limits = graph.limits.extend_range(graph.gold_scores[(graph.gold >= 0) & ~is_outlier])
    return replace(graph, standard_gold=as_read_only(gold), limits=limits)


def fit_conversions(
    graph: PartitionedGraph, medians: FloatArray, prior_conversions: FloatArray
) -> FloatArray:
    """Return a (factor, offset) for each worker who uses another unit, and zeros for the rest.

    A worker with too few ratings to compare in this batch keeps their `prior_conversions`.
    """
    n_compared, n_nonzero, log_sums = graph.sum_partitions(_sum_log_deviations, medians).T
    is_testable = n_compared >= _MIN_COMPARED_RATINGS
    conversions = np.where(is_testable[:, None], 0.0, prior_conversions)
    if not is_testable.any():
        return conversions
    deviations = np.exp2(log_sums / np.maximum(n_nonzero, 1)) * (n_nonzero > 0)
    threshold = _MIN_UNIT_DEVIATION * np.median(deviations[is_testable | (n_nonzero > 0)])
    is_candidate = is_testable & (deviations > threshold)
    if is_candidate.any():
        sums = graph.sum_partitions(_sum_comparisons, is_candidate, threshold)
        for worker in np.flatnonzero(is_candidate):
            conversions[worker] = _fit_conversion(sums[:, worker])
    return conversions


def convert_ratings(graph: Ratings, conversions: FloatArray) -> Ratings:
    factors, offsets = conversions[graph.by_item.edges].T
    is_converted = (factors != 0) | (offsets != 0)
    values = np.where(is_converted, factors * graph.values + offsets, graph.values)
    return replace(graph, values=as_read_only(values))


def _fit_conversion(sums: FloatArray) -> tuple[float, float]:
    """Match the moments of a worker's ratings y to those of the other workers' medians x.

    Unlike a regression, this preserves the correlation, so a careless worker is still flagged.
    """
    outlier_proportion, x, y, xx, xy, yy = sums[1:] / max(sums[0], 1)
    if sums[0] < _MIN_COMPARED_RATINGS or outlier_proportion <= 0.5 or yy <= y * y:
        return 0.0, 0.0

    def compute_rmse(factor: float, offset: float) -> float:
        error = factor**2 * yy - 2 * factor * xy + xx + offset * (offset + 2 * (factor * y - x))
        return np.sqrt(max(error, 0.0))

    factor = np.sqrt(max(xx - x * x, 0) / (yy - y * y))
    conversion, proportional = (factor, x - factor * y), (np.sqrt(xx / yy), 0.0)
    if compute_rmse(*proportional) <= _MAX_FACTOR_RMSE_RATIO * compute_rmse(*conversion):
        conversion = proportional
    is_improved = compute_rmse(1, 0) > _MIN_RMSE_RATIO * compute_rmse(*conversion)
    return conversion if is_improved else (0, 0)


def _sum_comparisons(graph: Ratings, is_candidate: BoolArray, threshold: float) -> FloatArray:
    csr = graph.by_item
    is_reference = ~is_candidate[csr.edges]
    reference = replace(graph, by_item=csr.select(is_reference), values=graph.values[is_reference])
    x = compute_medians(reference)[csr.rows]
    is_compared = ~is_reference & ~np.isnan(x)
    x, y, workers = x[is_compared], graph.values[is_compared], csr.edges[is_compared]
    terms = None, np.abs(y - x) > threshold, x, y, x * x, x * y, y * y
    return np.array([np.bincount(workers, term, graph.n_workers) for term in terms], float)


def _sum_log_deviations(graph: Ratings, medians: FloatArray) -> FloatArray:
    inputs = graph.values, medians
    return graph.by_item.reduce_rows(_add_log_deviations, (graph.n_workers, 3), inputs)


@kernel
def _add_log_deviations(
    start: int, stop: int, indptr: IntArray, workers: IntArray, inputs: FloatArrays, out: FloatArray
) -> None:
    """Count each worker's deviations from medians and the nonzero ones, and sum their log₂."""
    values, medians = inputs
    for item in get_index_range(start, stop):
        edge_range = get_edge_range(indptr, item)
        for index in edge_range:
            worker, deviation = unsigned(workers[index]), abs(values[index] - medians[item])
            is_nonzero = deviation > 1e-12 * abs(medians[item])
            out[worker, 0] += len(edge_range) > 1
            out[worker, 1] += is_nonzero
            # The bits of a float approximate its log₂ to 0.09, without the cost of a logarithm.
            out[worker, 2] += is_nonzero * (np.float64(deviation).view(np.int64) / 2**52 - 1023)
