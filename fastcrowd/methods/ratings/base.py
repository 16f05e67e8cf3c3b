"""The base class of the rating methods, and the range and weighted mean that they share."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.graph.ratings import Ratings
from fastcrowd.methods.base import Method
from fastcrowd.methods.scores import Scores

type FloatArrays = tuple[FloatArray, ...]

Z_95 = 1.959964
# With fewer ratings, the observed minimum and maximum need not be the limits of the scale.
_MIN_RATINGS_TO_CLIP = 30
_MAX_PRIOR_DOF = 100.0  # Reached when all items have the same variance.

# The columns of the workers' weights. A rating adds `GAIN * rating - OFFSET` to its item's total,
# `WEIGHT` to its weight, and `VARIANCE` times the noise variance to the variance of the total.
# `RESIDUAL_SCALE` converts its squared weighted residual to an estimate of the noise variance.
GAIN, OFFSET, WEIGHT, VARIANCE, RESIDUAL_SCALE = range(5)


@dataclass(frozen=True, kw_only=True)
class RatingMethod(Method):
    """A method whose partitions are `Ratings`, and whose fit returns `Scores`."""

    returns_scores: ClassVar[bool] = True
    returns_posteriors: ClassVar[bool] = False
    runs_on_cluster: ClassVar[bool] = True
    bytes_per_vote: ClassVar[int] = 32


class RatingRange(NamedTuple):
    """The minimum and maximum of the ratings and gold scores, and the number of ratings."""

    minimum: float = np.inf
    maximum: float = -np.inf
    n_ratings: float = 0

    def extend_range(self, values: FloatArray) -> Self:
        minimum, maximum = values.min(initial=self.minimum), values.max(initial=self.maximum)
        return self._replace(minimum=minimum, maximum=maximum)

    def build_scores(self, graph: Ratings, score: FloatArray, margin: FloatArray) -> Scores:
        """Clip the scores and intervals to this range, and assign the gold scores."""
        score = score.clip(self.minimum, self.maximum)
        low, high = score - margin, score + margin
        if self.n_ratings >= _MIN_RATINGS_TO_CLIP:
            low, high = np.maximum(low, self.minimum), np.minimum(high, self.maximum)
        gold_items = np.flatnonzero(graph.gold >= 0)
        score[gold_items] = low[gold_items] = high[gold_items] = graph.gold_scores[gold_items]
        margin[gold_items] = 0
        return Scores(score, low, high, margin)


def merge_ranges(ranges: ArrayLike) -> RatingRange:
    minima, maxima, counts = np.transpose(ranges)
    return RatingRange(minima.min(), maxima.max(), counts.sum())


class ItemMeans(NamedTuple):
    """Each item's weighted mean (NaN without ratings) and residual sum of squares."""

    mean: FloatArray
    error_ratio: FloatArray  # The variance of the mean, divided by the noise variance.
    sum_squares: FloatArray
    dof: FloatArray


def compute_means(graph: Ratings, weights: FloatArray) -> ItemMeans:
    columns = np.empty((3, graph.n_items))
    graph.by_item.map_rows(_write_means, (graph.values, as_read_only(weights)), columns)
    return ItemMeans(*map(as_read_only, (*columns, np.maximum(graph.by_item.degrees - 1.0, 0))))


def sum_moments(graph: Ratings, means: ItemMeans) -> FloatArray:
    """Return the sufficient statistics of `Dispersion`, which are additive over partitions."""
    terms = means.dof, means.sum_squares, means.dof * (means.dof + 2), means.sum_squares**2
    return np.array([term.sum() for term in terms])


def make_uniform_weights(n_workers: int) -> FloatArray:
    return np.tile([1.0, 0.0, 1.0, 1.0, 1.0], (n_workers, 1))


class Dispersion(NamedTuple):
    """The pooled variance of a rating about its item's mean; NaN if no item has two ratings.

    Each item's variance has an inverse-gamma prior, fitted by the method of moments.
    """

    variance: float
    prior_dof: float
    dof: float

    @classmethod
    def from_moments(cls, moments: FloatArray) -> Self:
        dof, sum_squares, fourth_moment_factor, fourth_moment = moments
        if dof <= 0:
            return cls(np.nan, _MAX_PRIOR_DOF, np.nan)
        variance = sum_squares / dof
        expected = fourth_moment_factor * variance**2
        excess = fourth_moment / expected - 1 if expected > 0 else 0
        return cls(variance, 2 + 2 / max(excess, 2 / _MAX_PRIOR_DOF), dof)

    def estimate_mean_variances(self, means: ItemMeans) -> FloatArray:
        sum_squares = self.prior_dof * self.variance + means.sum_squares
        return sum_squares / (self.prior_dof + means.dof) * means.error_ratio


def compute_t_quantile(dof: ArrayLike) -> FloatArray:
    """Return Student's 97.5% quantile by a Cornish-Fisher series, since SciPy is slow to import."""
    return np.polyval([3.0, 2.556, 2.823, 2.372, Z_95], 1 / np.maximum(dof, 1))


@jit.inline_function
def compute_weighted_rating(weights: FloatArray, worker: int, rating: float) -> float:
    return weights[worker, GAIN] * rating - weights[worker, OFFSET]


@jit.inline_function
def sum_item_ratings(
    edge_range: range, workers: IntArray, values: FloatArray, weights: FloatArray
) -> tuple[float, float, float]:
    """Return an item's weighted total, its weight, and the relative variance of the total."""
    total = weight = variance = 0.0
    for index in edge_range:
        jit.prefetch_row(weights, jit.get_prefetch_edge(workers, index), weights.shape[1])
        worker = unsigned(workers[index])
        total += compute_weighted_rating(weights, worker, values[index])
        weight += weights[worker, WEIGHT]
        variance += weights[worker, VARIANCE]
    return total, weight, variance


@kernel
def _write_means(
    start: int, stop: int, indptr: IntArray, workers: IntArray, inputs: FloatArrays, out: FloatArray
) -> None:
    values, weights = inputs
    for item in get_index_range(start, stop):
        edge_range = get_edge_range(indptr, item)
        total, weight, variance = sum_item_ratings(edge_range, workers, values, weights)
        weight = weight if weight > 0 else np.nan
        mean, sum_squares = total / weight, 0.0
        for index in edge_range:
            worker = unsigned(workers[index])
            error = compute_weighted_rating(weights, worker, values[index])
            error -= weights[worker, WEIGHT] * mean
            sum_squares += error * error * weights[worker, RESIDUAL_SCALE]
        out[0, item], out[1, item], out[2, item] = mean, variance / (weight * weight), sum_squares
