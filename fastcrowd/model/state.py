"""The state of a fitted model as plain data, and the operations on its worker rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
lazy from scipy import sparse

from fastcrowd._runtime.arrays import Array, IntArray, ObjectArray
from fastcrowd._runtime.errors import format_values, warn
from fastcrowd.encoding import Ids, encode_column
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.io.normalize.questions import has_decimal_points, match_ids
from fastcrowd.io.options import Scale
from fastcrowd.methods.base import FittedState, Method

type GroupKind = Literal["question", "option"]
type ModelData = ModelState | ModelGroup
type _WorkerTable = Array | sparse.csr_array


class ModelMismatchError(ValueError):
    """A batch's method, questions or classes are incompatible with the saved model's.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> model = fc.aggregate(fc.Votes([1], ["a"], ["cat"]), "bsp").model
    >>> model.predict(fc.Votes([2], ["a"], ["dog"]))  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    ModelMismatchError: the model has the classes 'cat', not 'dog', ...
    """


@dataclass(frozen=True, eq=False, repr=False)
class ModelState:
    """The model of one single-label question. Worker tables have a row per id in `worker_ids`."""

    method: Method
    class_ids: Ids
    positive: Any
    worker_ids: Ids
    state: FittedState
    scale: Scale | None = None  # None if it was neither declared nor inferred.
    ratings: FittedState | None = None  # Of the score method that accompanies a class method.
    questions: ClassVar[None] = None

    @property
    def classes(self) -> Array:
        return self.class_ids.values

    @property
    def workers(self) -> Array:
        return self.worker_ids.values

    def _find_rows(self, workers: Ids) -> IntArray:
        """Return each worker's row, or -1. A saved "12.0" is the worker that is now read as 12."""
        rows, saved_ids = self.worker_ids.find_codes(workers.values), self.worker_ids
        if rows.min(initial=0) < 0 and has_decimal_points(saved_ids):
            matched_rows = Ids(match_ids(self.workers, workers)).find_codes(workers.values)
            rows = np.where(rows < 0, matched_rows, rows)
        return rows

    def select_state(self, method: Method, workers: Ids) -> FittedState:
        """Return the prior state for `method`, with a row for each of `workers`."""
        if method.name != self.method.name:
            raise ModelMismatchError(
                f"the prior was fitted by {self.method.name}, so {method.name} cannot use it; "
                f"omit the method, or fit the earlier votes with {method.name}"
            )
        rows = self._find_rows(workers)
        if (rows < 0).all():
            examples = format_values(workers.values[:6].tolist())
            warn(f"no worker id ({examples}) is in the model, so all get the shared prior")
        return _select_rows(self.state, rows)

    def select_rating_state(self, workers: Ids) -> FittedState | None:
        """Return `ratings` with a row for each of `workers`."""
        rows = self._find_rows(workers)
        return self.ratings and _select_rows(self.ratings, rows)

    def add_missing_workers(self, prior: ModelState) -> ModelState:
        """Return a copy that also has the rows of the workers that are only in `prior`."""
        known_rows = prior._find_rows(self.worker_ids)
        missing_rows = np.setdiff1d(np.arange(len(prior.workers)), known_rows)
        codes, workers = encode_column(self.workers.tolist() + prior.workers[missing_rows].tolist())
        order = np.argsort(codes)

        def merge_states(new: FittedState, old: FittedState | None) -> FittedState:
            zero_rows = np.full(len(missing_rows), -1)
            added_rows = _select_rows(old, missing_rows) if old else _select_rows(new, zero_rows)
            by_worker = {
                name: _stack_tables(table, added_rows.by_worker[name])[order]
                for name, table in new.by_worker.items()
            }
            return FittedState(new.shared, by_worker)

        state = merge_states(self.state, prior.state)
        ratings = self.ratings and merge_states(self.ratings, prior.ratings)
        return replace(self, worker_ids=workers, state=state, ratings=ratings)

    def __repr__(self) -> str:
        classes = f"and the classes {format_values(self.classes.tolist())}"
        detail = "on the interval scale" if self.scale == "interval" else classes
        return f"{self.method.name} model of {len(self.worker_ids):,} workers {detail}"


class Group[Part](Mapping[Any, Part]):
    """Models or results, by question or by option of multi-label votes."""

    def __init__(self, parts: Mapping[Any, Part], kind: GroupKind = "question") -> None:
        self.kind, self._parts = kind, dict(parts)

    def __getitem__(self, name: Any) -> Part:
        if name not in self._parts:
            raise KeyError(f"there is no {self.kind} {name!r} among {format_values(self, 20)}")
        return self._parts[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)


class ModelGroup(Group["ModelData"]):
    """Models by question or by option. A multi-label question's model is a group of options."""

    @property
    def method(self) -> Method:
        return next(iter(self.values())).method

    @property
    def classes(self) -> ObjectArray:
        """The options of a multi-label model."""
        if self.kind == "question":
            raise AttributeError("each question has its own classes; use model[question].classes")
        return to_object_array(self)

    @property
    def workers(self) -> Array:
        """The union of the models' worker ids."""
        worker_ids = [worker for part in self.values() for worker in part.workers.tolist()]
        return encode_column(worker_ids).ids.values

    @property
    def questions(self) -> list[str] | None:
        return list(self) if self.kind == "question" else None

    def select_question(self, question: str) -> ModelData:
        """Return the model of `question`, or this group if it is by option."""
        if self.questions and question not in self:
            raise ModelMismatchError(
                f"the model has the questions {format_values(self, 20)}, not {question!r}; "
                "select among them with label=, or fit a new model"
            )
        return self[question] if self.questions else self

    def __repr__(self) -> str:
        return f"a model for each {self.kind}: {format_values(self, 10)}"


def _select_rows(state: FittedState, rows: IntArray) -> FittedState:
    by_worker = {name: _take_rows(table, rows) for name, table in state.by_worker.items()}
    return FittedState(state.shared, by_worker)


def _take_rows(table: _WorkerTable, rows: IntArray) -> _WorkerTable:
    """Return `table[rows]`, with a row of zeros for -1."""
    is_known = rows >= 0
    if is_known.all():
        return table[rows]
    if isinstance(table, np.ndarray):
        selected_rows = table[rows]
        selected_rows[~is_known] = 0
        return selected_rows
    matrix = table[rows[is_known]]
    indptr = matrix.indptr[np.append(0, np.cumsum(is_known))]
    return type(table)((matrix.data, matrix.indices, indptr), (len(rows), table.shape[1]))


def _stack_tables(first_table: _WorkerTable, second_table: _WorkerTable) -> _WorkerTable:
    if isinstance(first_table, np.ndarray):
        return np.concatenate([first_table, second_table])
    return sparse.vstack([first_table, second_table], format="csr")
