"""Evaluation of a result against true labels that were held out of its fit."""

from dataclasses import make_dataclass
from os import PathLike
from typing import Any, overload

import pandas as pd

from fastcrowd.analysis.evaluation.labels import Truth, are_labels, split_truth, wrap_labels
from fastcrowd.analysis.evaluation.metrics import CLASS_METRICS, RATING_METRICS, compute_metrics
from fastcrowd.analysis.groups import Groups
from fastcrowd.analysis.inputs import check_result
from fastcrowd.data.questions import map_questions, split_positive
from fastcrowd.fit.result import Result, Results
from fastcrowd.spans.metrics import SpanEvaluation, evaluate_spans
from fastcrowd.spans.result import SpanResult

type _Labels = dict[Any, Any] | pd.Series | pd.DataFrame | str | PathLike[str]


class Metrics:
    """The base class of what `evaluate` returns. docs/evaluating.md defines the metrics."""

    accuracy: float
    error: float
    f1: float
    average_recall: float
    log_loss: float
    calibration_error: float
    option_accuracy: float
    rmse: float
    mae: float
    rank_correlation: float
    n_items: int


def _define_metrics(name: str, *fields: str) -> type[Metrics]:
    """Return a dataclass with only the metrics that apply to one kind of result."""
    return make_dataclass(name, fields, bases=(Metrics,), frozen=True, module=__name__)


_CLASS_FIELDS = *CLASS_METRICS, "n_items"
Evaluation = _define_metrics("Evaluation", *_CLASS_FIELDS)
MultiLabelEvaluation = _define_metrics("MultiLabelEvaluation", *_CLASS_FIELDS, "option_accuracy")
GradeEvaluation = _define_metrics("GradeEvaluation", *_CLASS_FIELDS, *RATING_METRICS)
RatingEvaluation = _define_metrics("RatingEvaluation", *RATING_METRICS, "n_items")


@overload
def evaluate(result: SpanResult, truth: object) -> SpanEvaluation: ...
@overload
def evaluate(result: Results, truth: object, *, positive: object = None) -> dict[Any, Metrics]: ...
@overload
def evaluate(result: Result | _Labels, truth: object, *, positive: object = None) -> Metrics: ...
def evaluate(
    result: Any, truth: object, *, positive: object = None
) -> Metrics | dict[Any, Metrics] | SpanEvaluation:
    """Score a result on the items that have a true label and were not gold in its fit.

    A tie is split evenly among the tied classes, and an item with no vote among all classes.

    Parameters
    ----------
    result : Result, Results, SpanResult, dict, series, frame or path
        The return value of `aggregate`, or of `aggregate_spans` for exact and overlap F1; or
        another tool's labels, in the same form as `truth`.
    truth : dict, series, frame or path
        True labels or scores by item id, in any form that `gold=` takes.
    positive : label, optional
        With two classes, the class whose F1 is computed. The default is that of the fit.

    Returns
    -------
    Metrics or dict
        A dataclass of the metrics that apply, or a dict of them for the questions in `truth`.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 2, 2], ["a", "b", "a", "b"], ["cat", "cat", "cat", "dog"])
    >>> evaluate(fc.aggregate(votes, "majority"), {1: "cat", 2: "dog"}).accuracy
    0.75
    """
    if isinstance(result, SpanResult):
        return evaluate_spans(result.job, result.spans, truth)
    if isinstance(result, Results):
        questions = {name: part.votes for name, part in result.items()}
        positives, truths = split_positive(positive, questions), split_truth(truth, questions)
        return map_questions(
            lambda name: evaluate(result[name], truths[name], positive=positives[name]), truths
        )
    if is_external := are_labels(result):
        result = wrap_labels(result)
    check_result(result)
    are_numbers = is_external and result.class_ids.is_numeric and len(result.classes) > 2
    has_scores, has_classes = result.has_scores or are_numbers, result.scale != "interval"
    held_out = Truth.from_source(result.votes, truth, has_scores, has_classes).exclude_gold(result)
    n_items = len(held_out.items)
    metrics = compute_metrics(held_out.sum_metrics(result, Groups.from_size(n_items), positive))
    metrics_class = MultiLabelEvaluation if "option_accuracy" in metrics else Evaluation
    if "rmse" in metrics:
        metrics_class = GradeEvaluation if "accuracy" in metrics else RatingEvaluation
    return metrics_class(**metrics | {"n_items": n_items})
