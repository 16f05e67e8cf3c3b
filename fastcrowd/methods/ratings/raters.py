"""Worker estimates, from comparing each rating with the other ratings of its item."""

from typing import NamedTuple, Self

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.methods.ratings import base
from fastcrowd.methods.ratings.base import GAIN, VARIANCE, WEIGHT
from fastcrowd.methods.ratings.units import StandardRatings
from fastcrowd.methods.scores import softmax

type _Inputs = tuple[FloatArray, FloatArray, float, FloatArray]
type _Error = tuple[float, float]  # A sampling variance, and its degrees of freedom.

N_SUMS = 8
_MIN_VARIANCE = 1e-6  # In standard units. It keeps ratios finite.
_MIN_RELATIVE_WEIGHT = 0.02  # Of a careless worker, for items that have no other rating.
_SLOPE_RANGE = 0.01, 2.0  # Slopes are clipped to it in the weights.
_NOISE_PRIOR_DOF = 4.0  # Of the prior on a worker's noise, when classifying the worker.


class RatingConstants(NamedTuple):
    """The hyperparameters of `BiasPrecision`, which are fitted to public data sets."""

    bias_pseudocount: float = 1.1  # Shrinks a bias towards 0.
    precision_pseudocount: float = 7.6  # Shrinks a precision and a slope towards the crowd's.
    # A weight is the precision times this power of the slope, because a worker who stays near the
    # middle of the scale appears precise on a hard task.
    slope_power: float = 0.61
    slope_sd: float = 0.65  # The standard deviation of honest workers' slopes about 1.
    careless_odds: float = 0.016  # The prior odds of a careless worker, and of a reversed one.


CONSTANTS = RatingConstants()


def sum_rater_statistics(graph: StandardRatings, weights: FloatArray, offset: float) -> FloatArray:
    """Return workers × the sufficient statistics of `Moments`, which are additive over batches."""
    inputs = graph.values, graph.standard_gold, float(offset), as_read_only(weights)
    return graph.by_item.reduce_rows(_compare_ratings, (graph.n_workers, N_SUMS), inputs, cost=2)


class Moments(NamedTuple):
    """Each worker's moments of x, the other workers' weighted mean, and d = rating − x."""

    count: FloatArray  # type: ignore[assignment]  # The number of ratings that have an x.
    weight: FloatArray  # Their total weight, which grows with the precision of x.
    x: FloatArray
    d: FloatArray
    error_ratio: FloatArray  # The error variance of x, divided by the noise variance.
    xx: FloatArray  # The last three are centered sums of products.
    xd: FloatArray
    dd: FloatArray

    @classmethod
    def from_sums(cls, sums: FloatArray) -> Self:
        count, weight = np.maximum(sums[:, :2].T, 0)
        x, d, xx, xd, dd, error_ratio = sums[:, 2:].T / np.maximum(weight, 1e-9)
        xx, dd = np.maximum(xx - x * x, 0), np.maximum(dd - d * d, 0)
        max_covariance = np.sqrt(xx * dd)  # Rounding must not make a correlation exceed 1.
        xd = (xd - x * d).clip(-max_covariance, max_covariance)
        error_ratio = np.maximum(error_ratio, 0)
        return cls(count, weight, x, d, error_ratio, count * xx, count * xd, count * dd)

    @property
    def dof(self) -> FloatArray:
        return np.maximum(self.count - 1, 0)

    def sum_squared_residuals(self, slope: FloatArray | float) -> FloatArray:
        """Return the centered sum of squares of rating − slope · x."""
        return np.maximum(self.dd + (1 - slope) * (2 * self.xd + (1 - slope) * self.xx), 0)

    def estimate_noise(self, honest_proba: FloatArray) -> float:
        """Estimate the variance of a typical honest worker's rating about the item's score."""
        # The mean of d counts as one more observation, since workers may have one rating each.
        weights, inflation = honest_proba * self.weight, 1 + self.error_ratio
        mean_square = (weights * self.d**2).sum() / max((weights * inflation).sum(), 1e-9)
        dof = (honest_proba * self.dof * inflation).sum()
        return max(((honest_proba * self.dd).sum() + mean_square) / (dof + 1), _MIN_VARIANCE)

    def estimate_variances(self, slope: float, noise: float, pseudocount: float) -> FloatArray:
        """Estimate each worker's noise variance, shrunk towards `noise`."""
        error_squares = self.dof * self.error_ratio * noise
        squares = np.maximum(self.sum_squared_residuals(slope) - error_squares, 0)
        efficiency = 1 / (1 + self.error_ratio) ** 2  # Relative to a comparison with the truth.
        return (pseudocount * noise + efficiency * squares) / (pseudocount + efficiency * self.dof)

    def estimate_type_proba(self, honest_proba: FloatArray) -> FloatArray:
        """Return three rows: the probabilities that each worker is honest, careless and reversed.

        These types follow an item's score with a slope near 1, of 0 and near −1. The evidence for
        each is that of a Bayesian regression on x, with unknown intercept and variance.
        """
        noise, dof = self.estimate_noise(honest_proba), self.dof
        error = self.error_ratio * noise
        signal = (honest_proba * (self.xx - dof * error)).sum() / max((honest_proba * dof).sum(), 1)
        signal = np.maximum(signal, noise / 50)
        attenuation = signal / (signal + error)  # Errors in x reduce a slope by this factor.
        expected = noise + attenuation * error
        ridge = expected / (CONSTANTS.slope_sd * attenuation) ** 2

        def compute_evidence(squares: FloatArray, variance: FloatArray) -> FloatArray:
            loss = (dof + _NOISE_PRIOR_DOF) * np.log1p(squares / (_NOISE_PRIOR_DOF * variance))
            return -(loss + dof * np.log(variance)) / 2

        def compute_slope_evidence(slope: FloatArray) -> FloatArray:
            explained_squares = (self.xd + (1 - slope) * self.xx) ** 2 / (self.xx + ridge)
            squares = np.maximum(self.sum_squared_residuals(slope) - explained_squares, 0)
            return compute_evidence(squares, expected) - np.log1p(self.xx / ridge) / 2

        honest = compute_slope_evidence(attenuation) - np.log(CONSTANTS.careless_odds)
        careless = compute_evidence(self.sum_squared_residuals(0), expected + attenuation * signal)
        return softmax(np.array([honest, careless, compute_slope_evidence(-attenuation)]))


class RaterEstimates(NamedTuple):
    """Each worker's row of weights, and the estimates from which it is computed."""

    weights: FloatArray
    bias: FloatArray
    honest_proba: FloatArray
    noise: float = 1.0
    bias_error: _Error = (0.0, 1.0)  # Of the workers' mean bias.

    def update(self, moments: Moments, has_prior: bool) -> Self:
        """Return the next estimates. The biases are centered, unless a prior fixes their origin."""
        count, bias_pseudocount = moments.count, CONSTANTS.bias_pseudocount
        pseudocount = CONSTANTS.precision_pseudocount
        honest_proba, _, reversed_proba = moments.estimate_type_proba(self.honest_proba)
        if (reversed_proba * count).sum() >= (honest_proba * count).sum():
            # The direction of the scale is unidentifiable.
            honest_proba, reversed_proba = honest_proba + reversed_proba, 0 * reversed_proba
        noise = moments.estimate_noise(honest_proba)
        forward_variance = moments.estimate_variances(1, noise, pseudocount) / noise
        backward_variance = moments.estimate_variances(-1, noise, pseudocount) / noise
        slope_factor = _estimate_slopes(moments, honest_proba, pseudocount) ** CONSTANTS.slope_power
        forward = (honest_proba + _MIN_RELATIVE_WEIGHT) * slope_factor / forward_variance
        backward = reversed_proba / backward_variance

        # Without this damping, two workers would exchange their biases at every step.
        damping = np.maximum(count - moments.weight, 0) * self.bias
        bias = (moments.weight * moments.d + damping) / (count + bias_pseudocount)
        reliability = honest_proba * moments.weight / (moments.weight + bias_pseudocount)
        if not has_prior:
            bias -= (reliability * bias).sum() / max(reliability.sum(), 1e-9) * (count > 0)

        reflection = 2 * moments.x + moments.d  # A reversed rating r counts as reflection − r.
        variance = forward**2 * forward_variance + backward**2 * backward_variance
        # Fitting a bias moves this proportion of each residual into the score's error.
        leverage = (count > 0) / (np.maximum(moments.weight, 0.5) + bias_pseudocount)
        # A fitted precision also inflates the error, because its posterior has a long tail.
        inflation = 1 + 2 / (pseudocount + moments.dof / (1 + moments.error_ratio) ** 2)
        gain, offset = forward - backward, forward * bias - backward * reflection
        residual_scale = inflation / (variance * (1 - leverage) ** 2)
        weights = np.column_stack([gain, offset, forward + backward, variance, residual_scale])
        bias_error = _estimate_bias_error(moments, reliability, noise)
        return type(self)(weights, bias, honest_proba, noise, bias_error)

    def compute_change(self, new: Self, degrees: IntArray) -> float:
        """Return the root mean square, over the ratings, of the changes in bias and in weight."""
        gain_changes = self.weights[:, GAIN] - new.weights[:, GAIN]
        squares = (self.bias - new.bias) ** 2 / new.noise + (gain_changes / 2) ** 2
        return float(np.sqrt((degrees * squares).sum() / max(int(degrees.sum()), 1)))


def _estimate_slopes(moments: Moments, honest_proba: FloatArray, pseudocount: float) -> FloatArray:
    """Return the ridge slope of each worker's ratings on x, relative to the pooled slope."""
    xx, xy = moments.xx, moments.xx + moments.xd
    total_xx, total_xy = (honest_proba * xx).sum(), (honest_proba * xy).sum()
    if total_xy <= 0:
        return np.ones(len(xx))
    ridge = pseudocount * total_xx / np.maximum((honest_proba * moments.dof).sum(), 1)
    return ((xy * total_xx / total_xy + ridge) / (xx + ridge)).clip(*_SLOPE_RANGE)


def _estimate_bias_error(moments: Moments, weights: FloatArray, noise: float) -> _Error:
    total = weights.sum()
    n_effective = total**2 / np.maximum((weights**2).sum(), 1e-9)  # Kish's effective sample size.
    if n_effective <= 1:
        return 0.0, 1.0
    deviations = moments.d - (weights * moments.d).sum() / total
    sampling_variance = noise * (1 + moments.error_ratio) / np.maximum(moments.count, 1)
    excess = deviations**2 * n_effective / (n_effective - 1) - sampling_variance
    return max(float((weights * excess).sum() / total), 0) / n_effective, n_effective - 1


@kernel
def _compare_ratings(
    start: int, stop: int, indptr: IntArray, workers: IntArray, inputs: _Inputs, sums: FloatArray
) -> None:
    values, gold, gold_offset, weights = inputs
    for item in get_index_range(start, stop):
        edge_range, truth = get_edge_range(indptr, item), gold[item] - gold_offset
        is_gold = not np.isnan(truth)
        if len(edge_range) < 2 and not is_gold:
            continue
        total, total_weight, variance = base.sum_item_ratings(edge_range, workers, values, weights)
        for index in edge_range:
            worker, value = unsigned(workers[index]), values[index]
            scale = 1 / max(total_weight - weights[worker, WEIGHT], 1e-9)
            x = (total - base.compute_weighted_rating(weights, worker, value)) * scale
            error_ratio = max(variance - weights[worker, VARIANCE], 0.0) * scale * scale
            weight = 1 / (1 + error_ratio)
            if is_gold:
                x, error_ratio, weight = truth, 0.0, 1.0
            d = value - x
            sums[worker, 0] += 1
            sums[worker, 1] += weight
            sums[worker, 2] += weight * x
            sums[worker, 3] += weight * d
            sums[worker, 4] += weight * x * x
            sums[worker, 5] += weight * x * d
            sums[worker, 6] += weight * d * d
            sums[worker, 7] += weight * error_ratio
