"""Base classes of the adapters, and conversions between pandas objects and `Votes`."""

from abc import ABC, abstractmethod
from contextlib import suppress
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from sklearn.utils import Tags, TargetTags

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_choice, check_count, check_number
from fastcrowd.data.gold import Gold
from fastcrowd.data.votes import Votes
from fastcrowd.encoding import Ids
from fastcrowd.fit.result import Result, fit_question
from fastcrowd.methods.base import Method, Schedule

REQUIRED_COLUMNS = "task", "worker", "label"


class MissingColumnError(KeyError, ValueError):
    """A required column is absent. crowd-kit raises `KeyError`, and fastcrowd `ValueError`."""

    __str__ = ValueError.__str__  # KeyError would put the message in quotes.


class Aggregator(ABC):
    """Base class of the adapters. Each subclass is a dataclass of crowd-kit's arguments."""

    labels_: pd.Series

    @abstractmethod
    def fit(self, data: pd.DataFrame) -> Self:
        """Fit to a frame with the columns task, worker and label."""

    def fit_predict(self, data: pd.DataFrame, *args: Any, **options: Any) -> pd.Series:
        """Call `fit` with the same arguments, and return `labels_`."""
        return self.fit(data, *args, **options).labels_

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name, as scikit-learn's estimators do."""
        params = {name: getattr(self, name) for name in signature(type(self)).parameters}
        for name, value in list(params.items()):
            if deep and isinstance(value, Aggregator):
                params |= {f"{name}__{key}": nested for key, nested in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the constructor's arguments, named as in `get_params`."""
        for key, value in sorted(params.items()):  # A nested aggregator precedes its parameters.
            check_choice("each parameter", key, list(self.get_params()))
            name, _, nested_name = key.partition("__")
            if nested_name:
                getattr(self, name).set_params(**{nested_name: value})
            else:
                setattr(self, name, value)
        return self

    def __sklearn_tags__(self) -> Tags:
        """Only scikit-learn calls this. With no estimator type, its splits are not stratified."""
        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def _store_empty(self, dtype: type = float, **attributes: object) -> Self:
        """Set the fitted attributes for a frame with no rows, with crowd-kit's types."""
        vars(self).update(attributes, labels_=pd.Series(name="agg_label", dtype=dtype))
        return self

    def _store_labels(self, result: Result, task_order: IntArray | None = None) -> Self:
        """Set `labels_`, and `probas_` if the result has them. By default tasks are sorted."""
        tasks = to_index(result.votes.item_ids, "task")
        rows = argsort_index(tasks) if task_order is None else task_order
        rows = rows[result.codes[rows] >= 0]
        tasks = tasks[rows]
        labels = result.class_ids.to_pandas(result.codes[rows])
        self.labels_ = pd.Series(labels, tasks, name="agg_label")
        if result.proba is not None:
            classes = to_index(result.class_ids, "label")
            probas = pd.DataFrame(result.proba.take(rows, axis=0), tasks, classes, copy=False)
            self.probas_ = sort_axis(probas, axis=1)
        return self

    def _require_defaults(self, *names: str, reason: str) -> None:
        """Raise `ValueError` if an unsupported argument differs from its default."""
        for name in names:
            if getattr(self, name) != (default := getattr(type(self), name)):
                raise ValueError(f"{name} must have its default value {default!r}: {reason}")


class ProbabilisticAggregator(Aggregator):
    """An adapter that sets `probas_`."""

    def fit_predict_proba(self, data: pd.DataFrame, *args: Any, **options: Any) -> pd.DataFrame:
        """Call `fit` with the same arguments, and return `probas_`."""
        return self.fit(data, *args, **options).probas_


def check_frame(data: pd.DataFrame) -> None:
    if not isinstance(data, pd.DataFrame):
        raise TypeError(f"data must be a pandas DataFrame, not {type(data).__name__}")
    if missing := [name for name in REQUIRED_COLUMNS if name not in data.columns]:
        raise MissingColumnError(f"data has no column {missing[0]!r}; expected {REQUIRED_COLUMNS}")


def read_frame(data: pd.DataFrame) -> Votes | None:
    """Return the frame's votes, including repeated ones, or None if it has no rows."""
    check_frame(data)
    if not len(data):
        return None
    votes = Votes(data["task"], data["worker"], data["label"], repeats="keep")
    if votes.is_multilabel:
        raise ValueError("data has multi-label answers; use BinaryRelevance or fastcrowd.aggregate")
    return votes


def to_index(ids: Ids, name: str) -> pd.Index:
    return pd.Index(ids.to_pandas(), name=name, copy=False, tupleize_cols=False)


def to_series(values: FloatArray, ids: Ids, name: str, index_name: str = "worker") -> pd.Series:
    return sort_axis(pd.Series(values, to_index(ids, index_name), name=name, copy=False))


def argsort_index(ids: pd.Index) -> IntArray:
    """Return pandas' sort order, which crowd-kit uses. Unlike ours, it puts "t10" before "t2"."""
    with suppress(TypeError):  # pandas cannot sort ids of mixed types.
        if not ids.is_monotonic_increasing:
            return ids.argsort()
    return np.arange(len(ids))


def sort_axis[Table: (pd.Series, pd.DataFrame)](table: Table, axis: int = 0) -> Table:
    return table.take(argsort_index(table.axes[axis]), axis=axis)


def get_appearance_order(ids: Ids, column: pd.Series) -> IntArray:
    """Return the codes in order of first appearance in `column`."""
    codes = to_index(ids, "").get_indexer(pd.Index(column.unique(), tupleize_cols=False))
    return codes[codes >= 0]


def filter_by_ids(values: pd.Series | None, ids: Ids, name: str) -> pd.Series | None:
    """Drop the entries that are missing or whose index is not in `ids`, as crowd-kit does."""
    if values is None:
        return None
    if not isinstance(values, pd.Series | dict):
        raise TypeError(f"{name} must be a pandas Series by id, not {type(values).__name__}")
    series, known_ids = pd.Series(values, copy=False), to_index(ids, name)
    # `find` is faster than `isin` on text, but would match 7 with "7", which crowd-kit does not.
    has_same_dtype = ids.is_plain and series.index.dtype == known_ids.dtype != object
    is_known = ids.find_codes(series.index) >= 0 if has_same_dtype else series.index.isin(known_ids)
    is_kept = is_known & series.notna().to_numpy()
    return series if is_kept.all() else series[is_kept]


def run_fit(
    votes: Votes, method: Method, n_iter: int, tol: float, gold: Any = None, progress: bool = False
) -> Result:
    """Run at most `n_iter` worker updates, stopping when a step's change is below `tol`."""
    check_count("n_iter", n_iter, 0)
    check_number("tol", tol, -np.inf, np.inf)
    schedule = Schedule(n_iter + 1, True, tol)
    return fit_question(votes, method, Gold.from_source(gold), progress=progress, schedule=schedule)


def get_changes(result: Result) -> list[float]:
    """Return the change in the workers' estimates at each iteration."""
    return list(result.run.changes)
