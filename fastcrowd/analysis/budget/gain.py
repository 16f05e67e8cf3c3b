"""The expected gain from additional votes on each item."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import logit, ndtri

from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd._runtime.errors import check_number
from fastcrowd.analysis.budget.forecast import VoteSample, compute_effective_count
from fastcrowd.analysis.inputs import check_result
from fastcrowd.data.questions import concatenate_tables
from fastcrowd.data.scales import get_scale_values
from fastcrowd.fit.result import Result, Results
from fastcrowd.methods.ratings.base import Z_95
from fastcrowd.workers.reference_model import ReferenceModel

# A lower bound on the workers' skill keeps the vote counts finite.
_MIN_SKILL = 0.1
_MAX_REQUIRED_VOTES = 1e9
# A target that needs more of the evidence that any number of votes can add is out of reach.
_MAX_EVIDENCE_PROPORTION = 0.75
CONFIDENCE_RANGE = 0.5, 0.99999


def next_votes(
    result: Result | Results, confidence: float = 0.95, *, margin: float | None = None
) -> pd.DataFrame:
    """Rank the items by the expected gain from one more vote by a typical worker.

    Parameters
    ----------
    result : Result or Results
        The return value of `aggregate`. Several questions add the column `question`.
    confidence : float
        The target probability of a label, or for ratings the level of a score's interval.
    margin : float, optional
        For ratings, the target half-width of the interval. The default is half a step on the
        ordinal scale, and otherwise half the scores' standard deviation.

    Returns
    -------
    pandas.DataFrame
        The columns item, label, confidence (for ratings, score and margin), votes, gain (the
        expected reduction in Brier score or variance), settled, votes_needed (an estimate), and
        reachable. If the item's votes are too correlated to reach the target, `reachable` is false
        and `votes_needed` is missing.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 3, 3, 3], list("abcababc"), [0, 0, 0, 0, 1, 1, 1, 1])
    >>> next_votes(fc.aggregate(votes))["item"].tolist()[0]
    2
    """
    if isinstance(result, Results):
        margins = {name: margin for name, part in result.items() if part.has_scores}
        tables = {q: next_votes(result[q], confidence, margin=margins.get(q)) for q in result}
        return concatenate_tables(tables)
    check_result(result)
    check_number("confidence", confidence, *CONFIDENCE_RANGE)
    if margin is not None:
        check_number("margin", margin, 1e-300)
        if not result.has_scores:
            raise ValueError("margin= is for ratings; for classes, pass confidence=")
    columns = estimate_vote_gain(result, confidence, margin)
    columns = {"label": result.get_item_columns()["label"]} | columns
    table = pd.DataFrame(result.votes.item_columns.prepend_to(columns))
    table = table.astype({"votes_needed": "Int64"})
    return table.sort_values("gain", ascending=False, kind="stable", ignore_index=True)


def estimate_vote_gain(
    result: Result, confidence: float, margin: float | None = None
) -> dict[str, Array]:
    """The columns of `next_votes` that follow `label`, in the order of the items."""
    if result.scale != "nominal" or margin is not None:
        columns = _estimate_rating_gain(result, confidence, margin)
    else:
        columns = _estimate_class_gain(result, confidence)
    required_counts = np.ceil(columns["votes_needed"]).clip(1, _MAX_REQUIRED_VOTES)
    required_counts[columns["settled"]] = 0
    return columns | {"votes_needed": required_counts, "reachable": ~np.isnan(required_counts)}


def compute_uncertainty(result: Result) -> FloatArray:
    """Return each label's error probability, or on an interval scale each score's margin."""
    if result.scale == "interval":
        scores = result.require_scores().scores
        return np.nan_to_num(scores.high - scores.low, nan=np.inf) / 2
    confidence = result.confidence
    if not result.method.returns_posteriors or np.isnan(confidence[~result.is_gold]).all():
        confidence = _estimate_class_gain(result, CONFIDENCE_RANGE[0])["confidence"]
    return np.nan_to_num(1 - confidence, nan=1)


def _estimate_class_gain(result: Result, confidence: float) -> dict[str, Array]:
    parts = result.get_parts()
    # A multi-label answer is correct only if each option is.
    per_option = confidence ** (1 / len(parts))
    estimates = [_estimate_part_gain(part, per_option) for part in parts]
    label_proba, gain, required_counts = np.stack(estimates, axis=1)
    joint = np.where(result.has_label, label_proba.prod(axis=0), np.nan)
    return {
        "confidence": joint,
        "votes": result.graph.by_item.degrees,
        "gain": gain.sum(axis=0),
        "settled": joint >= confidence,
        "votes_needed": required_counts.max(axis=0),
    }


def _estimate_rating_gain(
    result: Result, confidence: float, max_margin: float | None
) -> dict[str, Array]:
    """A score's variance falls as one over its number of ratings."""
    scores = result.require_scores().scores
    votes, z = result.require_scores().ratings.by_item.degrees, ndtri((1 + confidence) / 2)
    variance, prior = (scores.margin / Z_95) ** 2, np.nanvar(scores.score)
    if max_margin is None:
        steps = np.diff(np.sort(get_scale_values(result.class_ids)))
        is_stepped = len(steps) and result.scale == "ordinal"
        max_margin = (np.median(steps) if is_stepped else np.sqrt(prior)) / 2
    # An item with no rating is as uncertain as the variance of all scores.
    is_known = ~np.isnan(variance)
    is_rated = is_known & ~result.is_gold
    vote_variance = np.mean((variance * votes)[is_rated]) if is_rated.any() else prior
    unit_variance = np.where(is_known, variance * votes, vote_variance)
    return {
        "score": scores.score,
        "margin": z * np.sqrt(variance),
        "votes": votes,
        "gain": np.select([is_known, votes > 0], [variance, vote_variance], prior) / (votes + 1),
        "settled": z * np.sqrt(variance) <= max_margin,
        "votes_needed": np.nan_to_num(unit_variance * (z / max(max_margin, 1e-100)) ** 2 - votes),
    }


def get_posteriors(result: Result) -> csr_array:
    """Items × classes: the result's probabilities, or else those of the reference model.

    A row's remaining probability is uniform over the classes that it does not store.
    """
    if result.method.returns_posteriors and result.has_proba:
        return result.sparse_proba()
    return ReferenceModel.from_graph(result.graph).get_sparse_proba()


def _estimate_part_gain(result: Result, target: float) -> FloatArray:
    """Rows of each label's probability, the gain from a vote, and the votes to reach `target`."""
    posteriors, graph = get_posteriors(result), result.graph
    (n_items, size), n_stored = posteriors.shape, np.diff(posteriors.indptr)
    items, data = np.repeat(np.arange(n_items), n_stored), posteriors.data
    implicit_proba = (1 - posteriors.sum(axis=1)).clip(0) / np.maximum(size - n_stored, 1)

    def sum_classes(stored: FloatArray, implicit: FloatArray) -> FloatArray:
        return np.bincount(items, stored, n_items) + (size - n_stored) * implicit

    label_proba = np.bincount(items, data * (posteriors.indices == result.codes[items]), n_items)
    if size == 1:
        return np.array([label_proba, 0 * label_proba, 0 * label_proba])
    label_table = graph.build_label_table()
    accuracy = ((posteriors * label_table).sum() + 1) / (graph.n_votes + 2)
    p_true = max(accuracy, (1 + _MIN_SKILL * (size - 1)) / size)
    p_false = (1 - p_true) / (size - 1)

    def update_purity(proba: FloatArray, purity: FloatArray) -> FloatArray:
        """The sum of the squared posteriors after a vote for a class, times its probability."""
        squares = p_false**2 * purity + (p_true**2 - p_false**2) * proba**2
        return squares / (p_false + (p_true - p_false) * proba)

    purity = sum_classes(data**2, implicit_proba**2)
    updates = update_purity(data, purity[items]), update_purity(implicit_proba, purity)
    # If the posterior prefers another label, more votes will probably change the label.
    max_proba = np.maximum(posteriors.max(axis=1).toarray().ravel(), implicit_proba)
    gain = (sum_classes(*updates) - purity).clip(0) + max_proba - label_proba

    # Wald's identity: a vote moves the log odds of the truth by `drift` on average.
    drift = (p_true - p_false) * np.log(p_true / p_false)
    required_counts = (_compute_log_odds(np.array(target)) - _compute_log_odds(max_proba)) / drift
    sample = VoteSample(posteriors, label_table)
    correlation = sample.estimate_correlation(sample.confidence)
    required_counts = _to_correlated_count(required_counts, graph.by_item.degrees, correlation)
    return np.array([label_proba, gain, required_counts])


def _to_correlated_count(counts: FloatArray, degrees: IntArray, correlation: float) -> FloatArray:
    """Convert `counts` of further independent votes to correlated ones; NaN if unreachable."""
    effective_counts = compute_effective_count(degrees, correlation)
    is_reachable = counts <= _MAX_EVIDENCE_PROPORTION * (1 / correlation - effective_counts)
    total = np.where(is_reachable, effective_counts + counts, np.nan)
    correlated_counts = total * (1 - correlation) / (1 - correlation * total) - degrees
    # An item with no vote may be easy, so it is never unreachable.
    return np.where(degrees > 0, correlated_counts, np.fmax(correlated_counts, counts))


def _compute_log_odds(proba: FloatArray) -> FloatArray:
    """The expected log odds of the truth, when the leading class has this probability."""
    proba = proba.clip(1e-9, 1 - 1e-9)
    return logit(proba) * np.where(proba > 0.5, 2 * proba - 1, 1)
