"""Estimators of means over all items, from their predictions and a labeled sample.

A random sample gets PPI++ (Angelopoulos, Duchi and Zrnic, 2023), with the interval that
docs/review.md describes. A sample that was drawn by class gets the Rogan-Gladen correction.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.sparse import csr_array
from scipy.special import gammaincinv, ndtri, stdtrit

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd.analysis.groups import Groups
from fastcrowd.workers.statistics import divide_or_default

_TAIL_PROBABILITY = 0.025
_BOUND_PSEUDOCOUNT = 0.5
_SLOPE_PSEUDOCOUNT = 2  # The weight, in items, of a prior slope of 1.
_MIN_SKEWNESS = 1e-3
_N_DRAWS = 1_000
_SUM_WEIGHT = 100.0  # Of the constraint that the proportions sum to 1.

type Estimates = FloatArray  # Three tables of groups × columns: the estimate and its 95% bounds.


def estimate_proportions(
    predicted: csr_array, groups: Groups, sample: IntArray, truth: csr_array, exclusive: bool
) -> Estimates:
    """Estimate each column's mean, where predictions are probabilities and truths are 0 or 1.

    `predicted` has a row for each item, and `truth` one for each item in `sample`. If the columns
    are `exclusive`, their proportions sum to 1.
    """
    regression = _Regression(predicted, groups, sample, truth)
    min_residual = -regression.slope * predicted.max(axis=0).toarray().ravel()
    bounds = regression.compute_interval(min_residual, np.ones(predicted.shape[1]))
    value, low, high = (table.clip(0, 1) for table in (regression.value, *bounds))
    if exclusive:  # Clipping at zero makes the sum exceed 1.
        value /= np.maximum(value.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return np.array([value, np.minimum(low, value), np.maximum(high, value)])


def estimate_mean(
    predicted: FloatArray, groups: Groups, sample: IntArray, truth: FloatArray
) -> Estimates:
    """Estimate the mean of an unbounded value. A sample of one item gives no interval."""
    center = predicted.mean()  # Centering avoids cancellation in the moments.
    x, y = (csr_array(values[:, None] - center) for values in (predicted, truth))
    regression = _Regression(x, groups, sample, y)
    sample_groups, residuals = regression.sample_groups, regression.residuals
    mean_residual = sample_groups.compute_means(residuals)
    max_deviation = np.abs(residuals.toarray() - mean_residual[sample_groups.codes]).max()
    # If all true values are equal, only the predictions indicate the range.
    radius = max(max_deviation, truth.std(), (1 - regression.slope) * np.ptp(predicted) / 2)
    # Student's t accounts for the estimated variance.
    t_factor = stdtrit(sample_groups.sizes - 1, _TAIL_PROBABILITY) / ndtri(_TAIL_PROBABILITY)
    bounds = regression.compute_interval(mean_residual - radius, mean_residual + radius)
    low, high = (regression.value + t_factor * (bound - regression.value) for bound in bounds)
    return np.array([regression.value, low, high]) + center


class _Regression:
    """A regression of the sample's truths on their predictions, with an intercept per group.

    All columns share one slope, so that the proportions of exclusive classes sum to 1.
    """

    def __init__(self, predicted: csr_array, groups: Groups, items: IntArray, y: csr_array) -> None:
        self.sample_groups = sample_groups = groups.select_rows(items)
        x = predicted[items]
        group_variances = groups.compute_covariances(predicted, predicted).sum(axis=1)
        prior = _SLOPE_PSEUDOCOUNT * np.average(group_variances, weights=groups.sizes[:, 0])
        covariance = (sample_groups.sizes * sample_groups.compute_covariances(x, y)).sum() + prior
        variance = (sample_groups.sizes * sample_groups.compute_covariances(x, x)).sum() + prior
        self.slope = float(np.clip(covariance / variance, 0, 1)) if variance > 0 else 0.0
        self.residuals = y - self.slope * x
        self._predicted_mean = self.slope * groups.compute_means(predicted)
        self.value = self._predicted_mean + sample_groups.compute_means(self.residuals)
        # The items are themselves a sample of a population, so the predicted mean has variance.
        explained = sample_groups.compute_covariances(y - self.residuals, y + self.residuals)
        self._predicted_variance = explained.clip(0) / np.maximum(groups.sizes, 1)

    def compute_interval(self, lower: FloatArray, upper: FloatArray) -> list[FloatArray]:
        """Return the interval's bounds, for residuals in the range from `lower` to `upper`."""
        size = self.sample_groups.sizes + 2 * _BOUND_PSEUDOCOUNT

        def compute_moment(order: int) -> FloatArray:
            sums = self.sample_groups.compute_sums(self.residuals.power(order))
            return (sums + _BOUND_PSEUDOCOUNT * (lower**order + upper**order)) / size

        mean, second_moment, third_moment = map(compute_moment, (1, 2, 3))
        # The central moments of a mean whose weights follow a Dirichlet distribution.
        variance = (second_moment - mean**2).clip(0) / (size + 1) + self._predicted_variance
        third_moment += 2 * mean**3 - 3 * mean * second_moment
        skewness = divide_or_default(2 * third_moment / ((size + 1) * (size + 2)), variance**1.5, 0)
        return [
            self._predicted_mean + mean + np.sqrt(variance) * _compute_quantile(skewness, level)
            for level in (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)
        ]


def _compute_quantile(skewness: FloatArray, level: float) -> FloatArray:
    """Return a quantile of the standardized gamma distribution with this skewness."""
    shape = 4 / np.maximum(np.abs(skewness), _MIN_SKEWNESS) ** 2
    quantile = gammaincinv(shape, np.where(skewness < 0, 1 - level, level))
    return np.where(skewness < 0, -1, 1) * (quantile - shape) / np.sqrt(shape)


def draw_proportions(predicted: FloatArray, sample: FloatArray, codes: IntArray) -> FloatArray:
    """Estimate the class proportions from a sample that is random only within each true class.

    The mean prediction is the sum over the classes of their proportion times their own mean
    prediction (Rogan and Gladen, 1978). `predicted` and `sample` hold the probabilities of all
    items and of the sample, whose true classes are `codes`. The first row of the result is the
    estimate, and the others are draws of a Bayesian bootstrap.
    """
    rng, n_classes = np.random.default_rng(0), predicted.shape[1]
    classes = np.unique(codes)
    class_means = np.empty((_N_DRAWS + 1, n_classes, len(classes)))
    for index, code in enumerate(classes):
        rows = sample[codes == code]
        # One pseudo-item, split among the classes, gives a variance to a sample with no error.
        shapes = np.append(np.ones(len(rows)), np.full(n_classes, 1 / n_classes))
        class_means[0, :, index] = rows.mean(axis=0)
        class_means[1:, :, index] = rng.dirichlet(shapes, _N_DRAWS) @ np.r_[rows, np.eye(n_classes)]
    mean, covariance = predicted.mean(axis=0), np.cov(predicted.T) / len(predicted)
    means = np.r_[[mean], rng.multivariate_normal(mean, covariance, _N_DRAWS, check_valid="ignore")]
    # A last equation makes the proportions sum to 1.
    matrices = np.insert(class_means, n_classes, _SUM_WEIGHT, axis=1)
    targets = np.insert(means, n_classes, _SUM_WEIGHT, axis=1)
    proportions = np.zeros((_N_DRAWS + 1, n_classes))
    proportions[:, classes] = [nnls(*system)[0] for system in zip(matrices, targets, strict=True)]
    return proportions / proportions.sum(axis=1, keepdims=True)
