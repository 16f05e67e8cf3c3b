"""Item scores from weighted means: shrinkage, the offset to the gold, and intervals."""

from typing import NamedTuple, Self

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd.methods.ratings.base import Dispersion, ItemMeans, compute_t_quantile, sum_moments
from fastcrowd.methods.ratings.units import StandardRatings

# The parts of the array that `sum_item_statistics` returns, and its entries that may be negative.
_SCORES, _DISPERSION, _GOLD = slice(0, 4), slice(4, 8), slice(8, 12)
IS_SIGNED = np.array([0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1], bool)
_MAX_PRIOR_ITEMS = 10  # The weight of earlier batches, so that a batch can have its own mean.
_MIN_OFFSET_DOF = 2  # With fewer, an exact interval would be too wide to use.
_OFFSET_STANDARD_ERRORS = 1.5  # A smaller offset is attributed to sampling of items and workers.


def sum_item_statistics(graph: StandardRatings, means: ItemMeans) -> FloatArray:
    """Return the sufficient statistics of `Population`."""
    is_rated = ~np.isnan(means.mean)
    scores, gold = means.mean[is_rated], graph.standard_gold[is_rated]
    gold_items = np.flatnonzero(~np.isnan(gold))
    offsets = gold[gold_items] - scores[gold_items]
    score_sums = len(scores), scores.sum(), (scores**2).sum(), means.error_ratio[is_rated].sum()
    gold_sums = len(gold_items), offsets.sum(), (offsets**2).sum(), scores[gold_items].sum()
    return np.array([*score_sums, *sum_moments(graph, means), *gold_sums])


def add_prior_sums(sums: FloatArray, prior_sums: FloatArray) -> FloatArray:
    """Add the statistics of earlier batches. Only their gold has its full weight."""
    items, gold = np.split(prior_sums, [_GOLD.start])
    return sums + np.append(items * _MAX_PRIOR_ITEMS / max(items[0], _MAX_PRIOR_ITEMS), gold)


def get_mean_gold_offset(sums: FloatArray) -> float:
    n_gold, total, _, _ = sums[_GOLD]
    return total / max(n_gold, 1)


def has_noise(sums: FloatArray) -> bool:
    return bool(Dispersion.from_moments(sums[_DISPERSION]).variance > 0)


class Population(NamedTuple):
    """The distribution of the items' true scores, in standard units."""

    n_items: float
    mean: float
    variance: float
    dispersion: Dispersion
    offset: float  # Gold minus the crowd's score.
    offset_error: tuple[float, float]  # The offset's variance and degrees of freedom.

    @classmethod
    def from_sums(cls, sums: FloatArray, bias_error: tuple[float, float]) -> Self:
        n_items, n_gold = max(sums[_SCORES][0], 1), sums[_GOLD][0]
        _, mean, mean_square, error_ratio = sums[_SCORES] / n_items
        dispersion = Dispersion.from_moments(sums[_DISPERSION])
        error = np.nan_to_num(dispersion.variance * error_ratio)
        # The lower bound limits the shrinkage of a typical item to one half.
        variance = max(mean_square - mean**2 - error, error, 1e-9)
        if n_gold < 1:
            return cls(n_items, mean, variance, dispersion, 0.0, bias_error)

        _, offset, offset_square, gold_mean = sums[_GOLD] / n_gold
        offset_variance = max(offset_square - offset**2, error, 1e-9) / max(n_gold - 2, 1)
        # Ratings regress to the mean, so gold from one end of the scale shows a spurious offset.
        offset_variance += ((gold_mean - mean) / 2) ** 2
        signal = max(offset**2 - _OFFSET_STANDARD_ERRORS**2 * offset_variance, bias_error[0])
        weight = signal / (signal + offset_variance)
        offset_error = weight * offset_variance, bias_error[1] + n_gold
        return cls(n_items, mean, variance, dispersion, weight * offset, offset_error)

    def estimate_scores(self, means: ItemMeans) -> tuple[FloatArray, FloatArray]:
        """Return each item's score and the half-width of its 95% interval."""
        error = self.dispersion.estimate_mean_variances(means)
        james_stein_factor = max(1 - 3 / self.n_items, 0)
        shrinkage = np.nan_to_num(error / (error + self.variance)) * james_stein_factor
        score = means.mean + shrinkage * (self.mean - means.mean) + self.offset
        offset_variance, offset_dof = self.offset_error
        t = compute_t_quantile([self.dispersion.dof, max(offset_dof, _MIN_OFFSET_DOF)])
        return score, np.sqrt(t[0] ** 2 * (error * (1 - shrinkage)) + t[1] ** 2 * offset_variance)
