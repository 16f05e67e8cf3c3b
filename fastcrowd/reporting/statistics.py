"""The report's statistics for one question. The baseline is the majority vote, or the mean."""

import warnings
from collections import Counter
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray
from fastcrowd.analysis.agreement.summary import agreement
from fastcrowd.analysis.budget.forecast import forecast_accuracy, list_vote_counts
from fastcrowd.analysis.budget.gain import estimate_vote_gain
from fastcrowd.analysis.dependence.detection import dependence
from fastcrowd.analysis.evaluation.comparison import compare
from fastcrowd.analysis.evaluation.metrics import map_classes
from fastcrowd.analysis.groups import Groups
from fastcrowd.analysis.inputs import tabulate_items
from fastcrowd.analysis.prevalence.proportions import prevalence
from fastcrowd.analysis.prevalence.sampling import NonRandomSampleError, SampleKind, classify_sample
from fastcrowd.analysis.review import choose_decimals, format_votes
from fastcrowd.fit.result import Result
from fastcrowd.workers.statistics import compute_wilson_interval

CONFIDENCE = 0.95
_MAX_LISTED = 20  # Up to this many workers or classes are all listed.


class Listing(NamedTuple):
    """The first rows of a table, and its total number of rows."""

    rows: list[dict[str, Any]]
    total: int


def list_rows(table: pd.DataFrame, max_rows: int) -> Listing:
    return Listing(table.head(max_rows).to_dict("records"), len(table))


class GoldComparison(NamedTuple):
    """`baseline` and `method` are rows of `compare`, unless `skip_reason` is set."""

    skip_reason: str = ""
    baseline: dict[str, Any] | None = None
    method: dict[str, Any] | None = None
    truth: dict[Any, Any] | None = None
    held_out_fit: Result | None = None  # A fit without `truth`; None if the method requires gold.
    is_refitted: bool = False
    sample_kind: SampleKind = "random"

    @property
    def accuracy(self) -> tuple[float, float, float] | None:
        """The method's accuracy and its 95% interval, if the truth is a random sample."""
        if not self.method or "accuracy" not in self.method or self.sample_kind != "random":
            return None
        accuracy = self.method["accuracy"]
        low, high = compute_wilson_interval(accuracy, self.method["n_items"])
        return accuracy, float(low), float(high)


class QuestionStatistics:
    """The values that the templates read. The properties are computed on first use."""

    def __init__(self, name: object, result: Result, truth: object, max_rows: int) -> None:
        self.name, self.result, self.votes, self._max_rows = name, result, result.votes, max_rows
        self.files = [Path(file).name for file in self.votes.files]  # Directories are private.
        self.are_ratings = result.scale != "nominal"
        self.decimals = 0 if result.score is None else choose_decimals(result.score)
        self.vote_gain = estimate_vote_gain(result, CONFIDENCE)
        self.agreement = agreement(result)
        # Gold would make the baseline agree with `result` on the gold items.
        self.baseline = result.refit("mean" if self.are_ratings else "majority", gold=False)
        self.gold = compare_on_gold(result, self.baseline, truth)
        self._checked_fit = result if truth is None else fit_on_sample(result, self.gold)
        self.dependence, self.pairs = None, Listing([], 0)
        self.workers = pd.DataFrame(columns=["votes", "flag"])
        if self.votes.has_workers:
            self.dependence = dependence(self._checked_fit)
            self.pairs = list_rows(self.dependence.pairs, max_rows)
            self.workers = self._checked_fit.worker_table()
        self.flagged = self.workers[self.workers["flag"] != ""]
        # The workers who could be compared with other workers or with gold.
        self.n_assessed = int(self.workers.filter(["accuracy", "bias"]).notna().any(axis=1).sum())

    @property
    def kind(self) -> str:
        kinds = {"nominal": "classes", "ordinal": "grades", "interval": "measurements"}
        return "multi-label" if self.votes.is_multilabel else kinds[self.result.scale]

    @cached_property
    def listed_workers(self) -> Listing:
        """The flagged workers by decreasing vote count, followed in a small team by the others."""
        table = self.workers if len(self.workers) <= _MAX_LISTED else self.flagged
        order = np.lexsort((-table["votes"], table["flag"] == ""))
        return list_rows(table.iloc[order], self._max_rows)

    @cached_property
    def forecast(self) -> pd.DataFrame | None:
        """The forecast from the present number of votes on, with its limit in the last row."""
        if self.are_ratings or self.result.is_gold.all() or not self.agreement.n_items:
            return None
        return forecast_accuracy(self._checked_fit, [*list_vote_counts(self.result), np.inf])

    @cached_property
    def proportions(self) -> Listing:
        """The largest rows of `prevalence`, if the true labels are a valid sample."""
        if not self.gold.truth:
            return Listing([], 0)
        try:
            with warnings.catch_warnings(action="ignore"):  # The page states the kind of sample.
                table = prevalence(self.gold.held_out_fit or self.result, self.gold.truth)
        except NonRandomSampleError:
            return Listing([], 0)
        rows = table.nlargest(_MAX_LISTED, "share").sort_index() if "share" in table else table
        return Listing(rows.to_dict("records"), len(table))

    @cached_property
    def unresolved(self) -> Listing:
        """The items below the target confidence, the most uncertain first."""
        gain = self.vote_gain
        uncertainty = gain["margin"] if self.are_ratings else -gain["confidence"]
        return self._list_items(~gain["settled"], np.nan_to_num(uncertainty, nan=np.inf))

    @cached_property
    def classes(self) -> Listing:
        """The agreement on the most frequent classes."""
        if self.agreement.level == "interval" or not self.agreement.n_items:
            return Listing([], 0)
        table = self.agreement.by_class()
        most_frequent = table.nlargest(_MAX_LISTED, "votes").sort_index()
        return Listing(most_frequent.to_dict("records"), len(table))

    @cached_property
    def differences(self) -> Array:
        """For each item, whether its label differs from the baseline's, or its score's distance."""
        result, baseline = self.result, self.baseline
        if self.are_ratings:
            scores, means = (fit.require_scores().scores.score for fit in (result, baseline))
            return np.nan_to_num(np.abs(scores - means))
        # A saved model may have other classes than these votes, or another order.
        class_map = map_classes(baseline.class_ids, result.class_ids)
        labels, baseline_labels = result.sparse_labels(), baseline.sparse_labels()
        n_common = (labels * (baseline_labels @ class_map)).sum(axis=1)
        differs = n_common < np.maximum(labels.sum(axis=1), baseline_labels.sum(axis=1))
        return differs & (result.graph.by_item.degrees > 0)

    @cached_property
    def changed(self) -> Listing:
        """The non-gold items that differ from the baseline, the most confident first."""
        priority = self.differences
        if not self.are_ratings:
            priority = np.nan_to_num(self.vote_gain["confidence"]) - self.baseline.tied
        return self._list_items((self.differences > 0) & ~self.result.is_gold, priority)

    def _list_items(self, mask: BoolArray, priority: FloatArray) -> Listing:
        result, baseline, items = self.result, self.baseline, np.flatnonzero(mask)
        items = items[np.argsort(-priority[items], kind="stable")[: self._max_rows]]
        records = tabulate_items(self.votes, items, {}).to_dict("records")
        key_length = len(self.votes.item_columns.key) or 1
        baseline_values = np.asarray(baseline.score if self.are_ratings else baseline.labels)
        columns = {name: values[items] for name, values in self.vote_gain.items()} | {
            "key": [list(record.values())[:key_length] for record in records],
            "kept": [dict(list(record.items())[key_length:]) for record in records],
            "votes": format_votes(result, items),
            "label": pd.Series(result.labels[items], dtype=object),
            "baseline": pd.Series(baseline_values[items], dtype=object),
            "tied": baseline.tied[items] & (not self.are_ratings),
        }
        if result.has_scores:
            columns["score"] = result.require_scores().scores.score[items]
        return Listing(pd.DataFrame(columns).to_dict("records"), int(mask.sum()))


def fit_on_sample(result: Result, gold: GoldComparison) -> Result:
    """Return a fit whose gold is the random sample of true labels, to assess the workers with.

    The fit's own gold is left out, as it may not be random. If it is twice as large,
    `result` is kept.
    """
    if not gold.truth or gold.sample_kind != "random" or len(gold.truth) < result.is_gold.sum() / 2:
        return result
    with warnings.catch_warnings(action="ignore"):  # `compare` has already warned.
        return result.refit(votes=result.votes.drop_gold(), gold=gold.truth)


def compare_on_gold(result: Result, baseline: Result, truth: object) -> GoldComparison:
    """Score both on the truth that was not gold in the fit; if all of it was, refit without it."""
    votes = result.votes
    source = votes.gold | result.input.gold.to_dict() if truth is None else truth
    if not (labels := votes.parse_gold(source, "truth").to_dict()):
        return GoldComparison("No gold was given")
    items = votes.item_ids.find_codes(labels)
    is_scored = (items >= 0) & ~result.is_gold[items]
    held_out_fit: Result | None = result
    if is_refitted := not is_scored.any():
        is_scored = items >= 0
        if result.method.needs_gold and is_scored.sum() < 2:
            return GoldComparison("The one gold item is needed for the fit")
        held_out_fit = None if result.method.needs_gold else result.refit(gold=False)
    # Unmatched ids are kept, so that `compare` reports them.
    labels = dict(compress(labels.items(), is_scored | (items < 0)))
    methods = {"baseline": baseline, "method": held_out_fit or result.method}
    metric, fit = "accuracy" if result.scale == "nominal" else "rmse", held_out_fit or baseline
    rows = compare(fit, methods, labels, metric=metric).to_dict("records")
    class_counts = np.array(list(Counter(map(str, labels.values())).values()))
    population = Groups.from_size(votes.n_items)
    kind, is_significant = classify_sample(fit, items[is_scored], population, class_counts)
    sample_kind = kind if is_significant else "random"
    return GoldComparison("", rows[0], rows[1], labels, held_out_fit, is_refitted, sample_kind)
