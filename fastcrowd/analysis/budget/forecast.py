"""The accuracy that more votes would buy, by the three steps that docs/budget.md describes."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array
from scipy.special import log_ndtr, ndtr, ndtri

from fastcrowd import methods
from fastcrowd._runtime.arrays import Array, FloatArray
from fastcrowd._runtime.errors import check_number
from fastcrowd.analysis.inputs import check_result
from fastcrowd.data.questions import concatenate_tables
from fastcrowd.fit.labels import encode_one_hot
from fastcrowd.fit.result import Result, Results
from fastcrowd.methods.ratings.base import Z_95

# docs/budget.md gives the data on which these were chosen.
_CORRELATION_FACTOR = 1.5  # A posterior that was fitted to the votes hides part of the correlation.
_PRIOR_CORRELATION, _PRIOR_PAIR_COUNT = 0.25, 20
_CALIBRATION_STD = 0.28  # Of a job's error in confidence, on the probit scale.
_GAIN_STD = 0.25  # As a proportion of the forecast gain.
_GOLD_GAIN_FACTOR = 0.5  # The realized part of the gain that the correction by gold expects.

_DEFAULT_MULTIPLES = 1.5, 2, 3, 5
_MAX_SAMPLED_ITEMS = 20_000
_MIN_PROBABILITY = 1e-4


def forecast_accuracy(
    result: Result | Results, vote_counts: Iterable[float] | None = None
) -> pd.DataFrame:
    """Forecast the accuracy of the default method's labels at other numbers of votes.

    The new votes are assumed to come from the same crowd, at random. Gold in the fit narrows the
    interval, since it measures how far the confidences can be trusted.

    Parameters
    ----------
    result : Result or Results
        The return value of `aggregate`. Several questions add the column `question`.
    vote_counts : list of float, optional
        Mean numbers of votes on an item, including the present ones. `math.inf` gives the limit.
        The default ranges from the present mean to five times that.

    Returns
    -------
    pandas.DataFrame
        The columns vote_count, accuracy (on the items without gold), low and high (95% bounds).

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes, truth = fc.simulate(1000, 30, 3)
    >>> table = forecast_accuracy(fc.aggregate(votes, gold=truth[:50]), vote_counts=[3, 5, 7])
    >>> table["accuracy"].is_monotonic_increasing
    True
    """
    counts = list(vote_counts) if isinstance(vote_counts, Iterable) else None
    if vote_counts is not None and not counts:
        raise ValueError(f"vote_counts must be a non-empty list of numbers, not {vote_counts!r}")
    for count in counts or []:
        check_number("each of vote_counts", count, 1, np.inf)
    if isinstance(result, Results):
        parts = {name: part for name, part in result.items() if part.scale != "interval"}
        tables = {name: forecast_accuracy(part, counts) for name, part in (parts or result).items()}
        return concatenate_tables(tables)
    check_result(result)
    if result.scale == "interval":
        raise ValueError("scores on an interval scale have no accuracy; use next_votes(margin=)")
    if not result.graph.n_votes:
        raise ValueError("result has no votes to forecast from")
    vote_counts = np.array(counts) if counts else list_vote_counts(result)

    held_out = result
    if result.is_gold.any() or result.method.name != methods.DEFAULT:
        with warnings.catch_warnings(action="ignore"):  # The original fit has already warned.
            held_out = result.refit(methods.DEFAULT, votes=result.votes.drop_gold(), gold=False)
    # A multi-label answer is correct only if each option is.
    pairs = zip(result.get_parts(), held_out.get_parts(), strict=True)
    curves = [_forecast_part(*pair, vote_counts) for pair in pairs]
    accuracy, low, high = np.prod(curves, axis=0)
    return pd.DataFrame({"vote_count": vote_counts, "accuracy": accuracy, "low": low, "high": high})


def list_vote_counts(result: Result) -> FloatArray:
    """Return the present mean number of votes on an item, and some larger whole numbers."""
    mean_count = round(result.graph.n_votes / result.graph.by_item.n_filled_rows, 2)
    return np.unique([mean_count, *np.ceil(mean_count * np.array(_DEFAULT_MULTIPLES))])


def compute_effective_count(vote_count: float | Array, correlation: float) -> FloatArray:
    """Return the number of independent votes that `vote_count` correlated ones are worth (Kish)."""
    with np.errstate(divide="ignore"):
        return 1 / (correlation + (1 - correlation) / np.asarray(vote_count, float))


class VoteSample:
    """For each of a sample of items, what its votes would be if its label is correct or wrong.

    `correct_counts` and `correct_pairs` have those two rows. They count the votes for the true
    class and their ordered pairs, as expected values in the second row.
    """

    def __init__(self, posteriors: csr_array, label_table: csr_array) -> None:
        """Both arguments are items × classes, and `label_table` holds vote counts."""
        items = np.flatnonzero(np.diff(label_table.indptr))
        self.items = items = items[:: 1 + len(items) // _MAX_SAMPLED_ITEMS]
        proba, counts = posteriors[items], label_table[items]
        self.confidence, self.vote_counts = proba.max(axis=1).toarray(), counts.sum(axis=1)
        entries, codes = proba.tocoo(), np.full(len(items), -1)
        is_max = entries.data == self.confidence[entries.row]
        codes[entries.row[is_max]] = entries.col[is_max]  # SciPy's sparse argmax loops in Python.
        is_label = encode_one_hot(codes, proba.shape[1])
        other_proba = (proba - proba * is_label) / (1 - self.confidence).clip(1e-12)[:, None]
        self.correct_counts, self.correct_pairs = (
            np.array([(weights * table).sum(axis=1) for weights in (is_label, other_proba)])
            for table in (counts, counts * counts - counts)
        )
        self.chance_accuracy = np.square(proba.sum(axis=0) / max(len(items), 1)).sum()

    def estimate_correlation(self, confidence: FloatArray) -> float:
        """Estimate the correlation between two votes on an item being correct."""
        weights, counts = np.array([confidence, 1 - confidence]), self.vote_counts
        pair_count = (counts * (counts - 1)).sum()
        # Each vote counts once for each of its pairs, so that both moments have the same items.
        accuracy = (weights * self.correct_counts * (counts - 1)).sum() / max(pair_count, 1)
        covariance = (weights * self.correct_pairs).sum() - pair_count * accuracy**2
        variance = pair_count * accuracy * (1 - accuracy)
        prior_weight = _PRIOR_PAIR_COUNT / 4
        total = _CORRELATION_FACTOR * covariance + prior_weight * _PRIOR_CORRELATION
        return float(np.clip(total / (variance + prior_weight), 0.01, 0.99))


def _forecast_part(result: Result, held_out: Result, vote_counts: FloatArray) -> FloatArray:
    """Return rows of the accuracy and of its bounds. `held_out` is a fit without gold."""
    sample = VoteSample(held_out.sparse_proba(), held_out.graph.build_label_table())
    # Gold may add a class, so the two fits' codes may differ.
    codes = np.append(result.class_ids.find_codes(held_out.classes), -1)[held_out.codes]
    is_checked = result.is_gold & held_out.has_label
    is_correct = (codes == result.codes)[is_checked]
    shift, shift_std = _estimate_shift(_to_probit(held_out.confidence[is_checked]), is_correct)
    is_scored = ~result.is_gold[sample.items] | result.is_gold[sample.items].all()
    mean_count, gold_gain = result.graph.n_votes / result.graph.by_item.n_filled_rows, 0.0
    if result.method.name == methods.DEFAULT and not result.is_gold[sample.items].all():
        gains = result.confidence - result.get_class_proba(codes)
        gold_gain = _GOLD_GAIN_FACTOR * gains[sample.items[is_scored]].mean()

    def forecast_probits(shift: float) -> tuple[FloatArray, FloatArray]:
        """Return the present accuracy and the gain at each vote count, on the probit scale."""
        confidence = ndtr(_to_probit(sample.confidence) + shift)
        correlation = sample.estimate_correlation(confidence)
        current_probit = _to_probit(confidence[is_scored].mean() + gold_gain)
        signal = (current_probit - _to_probit(sample.chance_accuracy)).clip(0)
        ratio = compute_effective_count(vote_counts, correlation)
        ratio /= compute_effective_count(mean_count, correlation)
        return current_probit, signal * (np.sqrt(ratio) - 1)

    current_probit, gain = forecast_probits(shift)
    # The accuracy of a finite number of items also varies around its expected value.
    variance = (_GAIN_STD * gain) ** 2 + np.pi / 2 / np.count_nonzero(is_scored)
    curves = [current_probit + gain]
    for z in -Z_95, Z_95:
        calibration_error = np.add(*forecast_probits(shift + z * shift_std)) - curves[0]
        curves.append(curves[0] + z * np.sqrt((calibration_error / z) ** 2 + variance))
    return ndtr(np.array(curves))


def _estimate_shift(probits: FloatArray, is_correct: FloatArray) -> tuple[float, float]:
    """Return the posterior mode and deviation of the confidences' bias, by probit regression.

    It conditions on the confidence, so it is valid for gold that `review` selected.
    """
    signs = np.where(is_correct, 1, -1)

    def compute_loss(shift: float) -> float:
        return (shift / _CALIBRATION_STD) ** 2 / 2 - log_ndtr(signs * (probits + shift)).sum()

    mode, step = float(minimize_scalar(compute_loss).x), 0.01
    curvature = compute_loss(mode - step) - 2 * compute_loss(mode) + compute_loss(mode + step)
    return mode, step / np.sqrt(curvature)


def _to_probit(probability: float | FloatArray) -> FloatArray:
    return ndtri(np.clip(probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
