"""Each worker's accuracy, with an interval that allows for correlated errors.

    accuracy = agreement + loading × crowd bias + worker bias

Both biases are 0 if errors are independent. Otherwise they are unknown, and widen the interval,
until a random sample of gold measures them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc, ndtr

from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd.methods.ratings.base import Z_95
from fastcrowd.methods.scores import select_labels
from fastcrowd.workers.correctness import VoteCorrectness
from fastcrowd.workers.reference_model import ReferenceModel
from fastcrowd.workers.statistics import compute_wilson_interval, divide_or_default

# The standard deviations of the two biases at a dependence weight of 1, as multiples of the square
# root of the disagreement rate. The validation script for worker verdicts checks them.
_CROWD_BIAS_STD, _WORKER_BIAS_STD = 0.17, 0.11
_FULL_WEIGHT_CORRELATION = 0.025  # The excess over noise at which the dependence weight is 1.
_NOISE_MULTIPLIER = 1.5  # An estimate counts only beyond this multiple of its noise.
_UNSAMPLED_ITEM_COUNT = 2  # Added to the noise, for misleading items that gold may have missed.
_GOLD_PSEUDOCOUNT = 10  # Shrinks a worker's residual variance and slope towards the crowd's.
_MAX_Z_FROM_GOLD = 3  # An estimate stays within this many standard errors of the gold accuracy.
_MIN_EXCESS_ACCURACY = 0.1  # Bounds the loadings if the crowd is barely above chance.
_MIN_GOLD_ITEMS = 20
_SAMPLE_TEST_LEVEL = 0.002  # The false rejection rate of each test of the gold sample.


class AccuracyEstimate(NamedTuple):
    accuracy: FloatArray
    low: FloatArray
    high: FloatArray


def estimate_dependence_weight(model: ReferenceModel) -> float:
    """Return the evidence of correlated errors, from 0 to 1.

    It is 1 with two workers or with labelling rules, whose votes cannot reveal a correlation.
    """
    if np.count_nonzero(model.graph.worker_degrees) < 3 or model.is_by_rules:
        return 1.0
    excess = model.dependence.estimate - _NOISE_MULTIPLIER * model.dependence.error
    return float(np.clip(excess / _FULL_WEIGHT_CORRELATION, 0, 1))


def estimate_accuracy(
    votes: VoteCorrectness, dependence_weight: float, gold_is_sample: bool
) -> AccuracyEstimate:
    """For a worker with no checked vote, the accuracy is NaN and the interval is [0, 1]."""
    crowd_accuracy = votes.predicted.mean() if len(votes.predicted) else 1.0
    bias_scale = dependence_weight * np.sqrt(max(1 - crowd_accuracy, 0))
    crowd_variance = (_CROWD_BIAS_STD * bias_scale) ** 2
    worker_variance = (_WORKER_BIAS_STD * bias_scale) ** 2
    # Crowd bias inflates the agreement of accurate workers, but not that of random ones.
    excess_accuracy = max(crowd_accuracy - votes.chance_accuracy, _MIN_EXCESS_ACCURACY)
    loading = (votes.mean_predicted - votes.chance_accuracy) / excess_accuracy
    non_gold_fraction = 1 - divide_or_default(votes.n_gold, votes.n_votes, 0)
    bias_z = Z_95 * non_gold_fraction

    def add_interval(accuracy: Array, low_variance: Array, high_variance: Array) -> FloatArray:
        """Widen Wilson's interval by the variance of the bias on each side."""
        low, high = compute_wilson_interval(accuracy, votes.n_effective)
        low = accuracy - np.hypot(accuracy - low, bias_z * np.sqrt(low_variance))
        high = accuracy + np.hypot(high - accuracy, bias_z * np.sqrt(high_variance))
        return np.array([accuracy, low, high]).clip(0, 1)

    if gold_is_sample and votes.on_gold.any():
        bias, variance = _estimate_bias(
            votes, loading, excess_accuracy, crowd_variance, worker_variance
        )
        gold_accuracy = np.nan_to_num(votes.gold_accuracy)
        limits = compute_wilson_interval(gold_accuracy, votes.n_gold, _MAX_Z_FROM_GOLD)
        accuracy = (votes.agreement + non_gold_fraction * bias).clip(*limits).clip(0, 1)
        estimate = add_interval(accuracy, variance, variance)
        gold_interval = compute_wilson_interval(gold_accuracy, votes.n_gold)
        gold_estimate = np.array([gold_accuracy, *gold_interval]).clip(0, 1)
        gold_is_narrower = np.ptp(gold_estimate, axis=0) < np.ptp(estimate, axis=0)
        estimate = np.where(gold_is_narrower, gold_estimate, estimate)
    else:
        low_variance = worker_variance + crowd_variance * loading.clip(min=0) ** 2
        high_variance = worker_variance + crowd_variance * loading.clip(max=0) ** 2
        estimate = add_interval(votes.agreement, low_variance, high_variance)
    estimate[0, votes.n_checked == 0] = np.nan
    return AccuracyEstimate(*estimate)


def _estimate_bias(
    votes: VoteCorrectness,
    loading: FloatArray,
    excess_accuracy: float,
    crowd_variance: float,
    worker_variance: float,
) -> tuple[FloatArray, FloatArray]:
    """Return each worker's total bias and its variance, from the prediction errors on gold.

    This is prediction-powered inference, with each bias shrunk by empirical Bayes. Its prior
    variance is the larger of the argument and the variance that the gold shows beyond noise.
    """
    items, workers = votes.items[votes.on_gold], votes.workers[votes.on_gold]
    residuals = _compute_residuals(votes, workers)
    n_items, n_gold = len(np.unique(items)), votes.n_gold

    # An item's votes are correlated, so the variance of the crowd bias is clustered by item.
    crowd_bias = residuals.mean()
    crowd_noise = np.square(np.bincount(items, residuals - crowd_bias)).sum() / len(items) ** 2
    crowd_noise += _UNSAMPLED_ITEM_COUNT * (excess_accuracy / n_items) ** 2
    crowd_variance = max(crowd_variance, crowd_bias**2 - _NOISE_MULTIPLIER * crowd_noise)
    crowd_weight = crowd_variance / (crowd_variance + crowd_noise)

    means = divide_or_default(np.bincount(workers, residuals, len(n_gold)), n_gold, 0)
    squares = np.bincount(workers, np.square(residuals - means[workers]), len(n_gold))
    squares += _GOLD_PSEUDOCOUNT * (residuals.var() + excess_accuracy**2 / n_items)
    worker_noise = squares / (n_gold - 1 + _GOLD_PSEUDOCOUNT) / n_gold.clip(1)
    # The component that all workers share is already in `crowd_noise`.
    worker_noise = np.maximum(worker_noise - loading**2 * crowd_noise, worker_noise / 4)
    worker_bias = means - loading * crowd_bias
    excess_variance = worker_bias**2 - _NOISE_MULTIPLIER * worker_noise
    worker_variance = max(worker_variance, np.average(excess_variance, weights=n_gold**2))
    worker_weight = (n_gold > 0) * worker_variance / (worker_variance + worker_noise)

    bias = loading * crowd_weight * crowd_bias + worker_weight * worker_bias
    return bias, loading**2 * crowd_weight * crowd_noise + (1 - worker_weight) * worker_variance


def _compute_residuals(votes: VoteCorrectness, workers: IntArray) -> FloatArray:
    """Return the correctness minus the prediction of each vote on gold, cast by `workers`.

    As in PPI++, a worker's unreliable predictions are first shrunk towards their mean. The mean
    residual stays unbiased, and has a lower variance.
    """
    predicted = votes.predicted[votes.on_gold]
    residuals = votes.correct[votes.on_gold] - predicted
    deviations = predicted - np.bincount(workers, predicted)[workers] / votes.n_gold[workers]
    squares = np.bincount(workers, deviations**2)[workers] + _GOLD_PSEUDOCOUNT * predicted.var()
    products = np.bincount(workers, deviations * residuals)[workers]
    slopes = divide_or_default(products, squares, 0).clip(-1, 0)
    return residuals - slopes * (predicted - votes.mean_predicted[workers])


def is_random_sample(models: Sequence[ReferenceModel]) -> bool:
    """Test whether the gold items have the same agreement and class proportions as all items.

    Accuracy on gold that was selected by dispute or by class does not generalize to other items.
    """
    return min(map(_test_gold_sample, models)) * len(models) > _SAMPLE_TEST_LEVEL


def _test_gold_sample(model: ReferenceModel) -> float:
    """Return the smaller p-value of the two tests."""
    graph, csr = model.graph, model.graph.by_item
    has_votes = csr.degrees > 0
    is_gold = graph.gold[has_votes] >= 0
    gold_count = int(is_gold.sum())
    if gold_count < _MIN_GOLD_ITEMS:
        return 0.0

    correct_counts = np.bincount(csr.rows, model.vote_correctness, csr.n_rows)
    agreement = divide_or_default(correct_counts, csr.degrees)[has_votes]
    # The continuity correction limits the effect of outliers if nearly all items are unanimous.
    standard_error = agreement.std() / np.sqrt(gold_count) + 0.5 / gold_count
    z_score = (agreement[is_gold].mean() - agreement.mean()) / standard_error

    without_gold = replace(graph, gold=np.full_like(graph.gold, -1))
    labels = select_labels(without_gold, model.proba, np.arange(graph.n_classes))[0][has_votes]
    expected = np.bincount(labels, minlength=graph.n_classes) / len(labels)
    counts = np.bincount(labels[is_gold], minlength=graph.n_classes)
    tails = np.minimum(bdtr(counts, gold_count, expected), bdtrc(counts - 1, gold_count, expected))
    return float(2 * min(ndtr(-abs(z_score)), tails.min() * np.count_nonzero(expected)))
