"""Labels from outside a fit, true or another tool's, matched to its items and classes."""

from collections.abc import Mapping
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray, IntArray
from fastcrowd._runtime.errors import format_values, warn
from fastcrowd.analysis.evaluation import metrics
from fastcrowd.analysis.evaluation.metrics import ExternalLabels, Tables
from fastcrowd.analysis.groups import Groups
from fastcrowd.data.gold import Gold, is_table
from fastcrowd.data.questions import map_questions, split_gold
from fastcrowd.data.votes import Votes
from fastcrowd.encoding import Ids, encode_labels
from fastcrowd.encoding.ids import report_unmatched, to_object_array
from fastcrowd.encoding.multilabel import to_option_list
from fastcrowd.fit import classes as matching
from fastcrowd.fit.result import Result, Results, fit_question
from fastcrowd.methods.ratings.averages import Mean


def split_truth(truth: object, questions: Mapping[Any, Votes]) -> dict[Any, Gold]:
    """Return the truth of each question that has any. The default is the votes' gold."""
    sources = split_gold(truth, questions)

    def parse_truth(name: Any) -> Gold:
        votes = questions[name]
        return votes.parse_gold(votes.gold if truth is None else sources[name], "truth")

    truths = map_questions(parse_truth, questions)
    if not any(truths.values()):
        raise ValueError(f"there is no truth for any of the questions ({format_values(questions)})")
    return {name: gold for name, gold in truths.items() if gold}


def match_truth(votes: Votes, truth: object) -> tuple[IntArray, IntArray, list[Any]]:
    """Return the items that have a true label, each one's code, and the distinct labels."""
    gold = votes.parse_gold(truth, "truth")
    codes, is_matched = gold.match_items(votes.item_ids)
    report_unmatched("truth", gold.items, is_matched)
    items = np.flatnonzero(codes >= 0)
    is_used = np.bincount(codes[items], minlength=len(gold.labels)) > 0
    return items, (np.cumsum(is_used) - 1)[codes[items]], list(compress(gold.labels, is_used))


def encode_indicators(votes: Votes, classes: Ids, labels: list[Any]) -> tuple[Ids, csr_array]:
    """Return `classes` extended with any new ones in `labels`, and a binary row for each label."""
    answers = list(map(to_option_list, labels))
    names = [name for answer in answers for name in answer]
    is_new = matching.find_classes(classes, names) < 0
    if new_names := list(dict.fromkeys(compress(names, is_new))):
        noun, voted_names = "options" if votes.is_multilabel else "labels", classes.values.tolist()
        warn(
            f"truth has {noun} that no vote has ({format_values(new_names)}); "
            f"votes have {format_values(voted_names)}"
        )
        classes = Ids(to_object_array(voted_names + new_names))
    rows = np.repeat(np.arange(len(labels)), list(map(len, answers)))
    entries = np.ones(len(names)), (rows, matching.find_classes(classes, names))
    return classes, csr_array(entries, (len(labels), len(classes))).sign()


class Truth(NamedTuple):
    """The true labels of some items. `codes` indexes `labels`, `values` and `indicators`."""

    items: IntArray
    codes: IntArray
    labels: list[Any]
    values: FloatArray | None  # The labels as numbers, if the votes are treated as ratings.
    classes: Ids | None = None  # The voted classes, then any others. None on the interval scale.
    indicators: csr_array = None

    @classmethod
    def from_source(cls, votes: Votes, truth: object, has_scores: bool, has_classes: bool) -> Self:
        items, codes, labels = match_truth(votes, truth)
        if not labels:
            raise ValueError("there is no truth to score on; pass labels by item id as truth=")
        scale, values = votes.infer_scale(), None
        if has_scores or scale in ("ordinal", "interval"):
            values = matching.to_scale_values(votes.class_ids, labels)
            if scale == "interval" or not has_classes:
                matching.check_on_scale("truth", labels, values)
                return cls(items, codes, labels, values)
            if np.isnan(values).any():
                values = None
            else:
                labels = matching.round_labels(labels, votes.class_ids)
        return cls(items, codes, labels, values, *encode_indicators(votes, votes.class_ids, labels))

    def select_rows(self, mask: BoolArray) -> Self:
        return self._replace(items=self.items[mask], codes=self.codes[mask])

    def exclude_gold(self, result: Result) -> Self:
        """Keep the items that were not gold in the fit, of which there must be at least one."""
        if (is_gold := result.is_gold[self.items]).all():
            raise ValueError(
                "every item in truth was gold in the fit; aggregate with gold=False, "
                "or use compare, which holds the truth out"
            )
        return self.select_rows(~is_gold)

    def compare_labels(self, result: Result) -> Tables:
        """Return the tables of the class metrics, or none if those do not apply."""
        if self.classes is None or result.scale == "interval":
            return {}
        truths = self.indicators[self.codes]
        return metrics.compare_classes(result, self.items, self.classes, truths)

    def sum_metrics(self, result: Result, groups: Groups, positive: object = None) -> Tables:
        """Return the sums for every metric that applies to both the result and this truth."""
        tables = self.compare_labels(result)
        positive_code = self._find_positive(result, positive) if tables else None
        if self.values is not None:
            tables |= metrics.compare_scores(result, self.items, self.values[self.codes])
        return metrics.sum_tables(tables, groups.membership, positive_code)

    def _find_positive(self, result: Result, label: object) -> int | None:
        if self.classes is None or result.votes.is_multilabel:
            return None
        label = result.positive if label is None else label
        if label is not None:
            return matching.find_positive_code(result.votes.class_ids, label) % len(self.classes)
        if len(self.classes) != 2:
            return None
        # The last in sorted order. `classes` is unsorted if the truth added one.
        return int(encode_labels(self.classes.values.tolist()).codes.argmax())


def are_labels(source: object) -> bool:
    """Whether `source` has a form that `gold=` takes. A string needs a file extension."""
    if isinstance(source, str | Results):
        return isinstance(source, str) and "." in source
    return isinstance(source, Mapping | pd.Series | np.ndarray) or is_table(source)


def wrap_labels(source: object, votes: Votes | None = None) -> Result:
    """Return a result with these labels. With `votes`, its rows are those of `votes.items`."""
    labels = votes.parse_gold(source, "labels") if votes else Gold.from_source(source, "labels")
    if not labels:
        raise ValueError("there are no labels to score; pass a dict or a series by item id")
    new_labels, classes = labels.labels, None
    items: Array
    if votes is None:
        label_by_item = labels.to_dict()
        items, column = to_object_array(label_by_item), to_object_array(label_by_item.values())
    else:
        codes, is_matched = labels.match_items(votes.item_ids)
        report_unmatched("labels", labels.items, is_matched)
        items, column = np.arange(len(codes)), to_object_array([*labels.labels, None])[codes]
        new_labels = list(compress(new_labels, votes.class_ids.find_codes(new_labels) < 0))
        classes = None if votes.is_multilabel else [*votes.classes.tolist(), *new_labels]
    has_fractions = any(isinstance(label, float) and label % 1 for label in new_labels)
    if has_fractions or (votes and votes.infer_scale() == "interval"):
        return fit_question(Votes(items, None, column, scale="interval"), Mean())
    single_votes = Votes(items, None, column, classes=classes, scale="nominal")
    return fit_question(single_votes, ExternalLabels(), positive=votes and votes.positive)
