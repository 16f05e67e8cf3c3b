"""The mean and the median of each item's ratings."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_index_range, kernel, signed, unsigned
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.graph import PartitionedGraph
from fastcrowd.graph.ratings import Ratings
from fastcrowd.methods.base import Fit, FittedState
from fastcrowd.methods.ratings import base
from fastcrowd.methods.ratings.base import Dispersion, ItemMeans, RatingMethod, RatingRange
from fastcrowd.methods.scores import Scores
from fastcrowd.methods.selection import select_rank

_MEDIAN_ERROR_RATIO = np.sqrt(np.pi / 2)  # The median's standard error over the mean's.


@dataclass(frozen=True, kw_only=True)
class Mean(RatingMethod):
    """Score each item by the mean of its ratings, with a Student's t interval.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> fc.aggregate(fc.Votes([1, 1, 1], ["a", "b", "c"], [2, 3, 7]), Mean()).score.tolist()
    [4.0]
    """

    name: ClassVar[str] = "mean"

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        return _AverageFit(graph, is_median=False)


@dataclass(frozen=True, kw_only=True)
class Median(RatingMethod):
    """Score each item by the median of its ratings, with √(π/2) times the mean's margin.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> fc.aggregate(fc.Votes([1, 1, 1], ["a", "b", "c"], [2, 3, 7]), Median()).score.tolist()
    [3.0]
    """

    name: ClassVar[str] = "median"

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        return _AverageFit(graph, is_median=True)


@dataclass
class _AverageFit(Fit):
    graph: PartitionedGraph
    is_median: bool

    def compute_scores(self) -> Scores:
        graph = self.graph
        means = graph.map_partitions(base.compute_means, base.make_uniform_weights(graph.n_workers))
        dispersion = Dispersion.from_moments(graph.sum_partitions(base.sum_moments, means))
        limits = base.merge_ranges(graph.collect_partitions(_find_range))
        return graph.map_partitions(_score_items, means, dispersion, limits, self.is_median)


def _find_range(graph: Ratings) -> RatingRange:
    limits = RatingRange(n_ratings=graph.n_votes).extend_range(graph.values)
    return limits.extend_range(graph.gold_scores[graph.gold >= 0])


def _score_items(
    graph: Ratings, means: ItemMeans, dispersion: Dispersion, limits: RatingRange, is_median: bool
) -> Scores:
    standard_errors = np.sqrt(dispersion.estimate_mean_variances(means))
    margin = base.compute_t_quantile(dispersion.dof) * standard_errors
    if not is_median:
        return limits.build_scores(graph, means.mean, margin)
    margin *= np.where(means.dof > 1, _MEDIAN_ERROR_RATIO, 1)
    return limits.build_scores(graph, compute_medians(graph), margin)


def compute_medians(graph: Ratings) -> FloatArray:
    """Return each item's median rating, or NaN if it has none."""
    medians = np.empty(graph.n_items)
    graph.by_item.map_rows(_write_medians, graph.values.copy(), medians, cost=2)
    return as_read_only(medians)


@kernel
def _write_medians(
    start: int, stop: int, indptr: IntArray, workers: IntArray, values: FloatArray, out: FloatArray
) -> None:
    for item in range(start, stop):
        first, last = signed(indptr[item]), signed(indptr[item + 1]) - 1
        if last < first:
            out[item] = np.nan
            continue
        middle = (first + last) >> 1
        select_rank(values, first, last, middle)
        upper_value = values[unsigned(last if (first + last) & 1 else middle)]
        for index in get_index_range(middle + 1, last):
            upper_value = min(upper_value, values[index])
        out[item] = (values[unsigned(middle)] + upper_value) / 2
