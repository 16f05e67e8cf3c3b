"""The public results and models. They share a module because each one creates the other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any, overload

import numpy as np
lazy import pandas as pd

from fastcrowd import methods
from fastcrowd._runtime.arrays import Array, FloatArray
from fastcrowd._runtime.formatting import format_count, truncate_value
from fastcrowd._runtime.threads import limit_threads
from fastcrowd.data import questions
from fastcrowd.data.items import Columns
from fastcrowd.data.sources import to_votes
from fastcrowd.data.votes import Votes
from fastcrowd.fit.estimates import Callback, Estimates
from fastcrowd.fit.labels import ItemLabels
from fastcrowd.fit.plan import FitInput, FitPlan, plan_options, plan_votes, resolve_input
from fastcrowd.fit.summary import Summary, summarize_fit
from fastcrowd.methods.base import FitOutput, Method, Schedule
from fastcrowd.methods.driver import RunOutput
from fastcrowd.model.state import Group, ModelData, ModelGroup, ModelMismatchError, ModelState
lazy from fastcrowd.methods.message_passing.base import BetaBeliefs
lazy from fastcrowd.model.serialization import write_model
lazy from fastcrowd.workers.assessment import Assessment, assess_workers


class Result(Estimates, ItemLabels):  # type: ignore[override]
    """The estimates for one question. Its arrays align with `items`, `workers` and `classes`.

    For multi-label votes, `classes` are the options, `labels` has a tuple per item, and
    `confidence` is the product over the options. On the interval scale, `labels` are the scores.

    Attributes
    ----------
    votes : Votes
        The votes that were fitted.
    method : Method
        The method that determined the labels.
    scale : {"nominal", "ordinal", "interval"}
        How the labels were interpreted.
    has_scores : bool
        Whether the labels are ratings, or a few numbers that may be.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 2, 2], ["a", "b", "a", "b"], ["cat", "cat", "cat", "dog"])
    >>> fc.aggregate(votes, "majority").item_table()
       item label  confidence  votes   tied
    0     1   cat         1.0      2  False
    1     2   cat         0.5      2   True
    """

    option_results: Sequence[Result]

    def __init__(self, votes: Votes, plan: FitPlan) -> None:
        Estimates.__init__(self, plan)
        self.votes = votes

    @property
    def items(self) -> Array:
        return self.votes.items

    @property
    def item_beta(self) -> FloatArray | None:
        """For Harmonic and BSP, each item's (α, β), where α counts for the positive class."""
        if self.option_results or not isinstance(self.method, BetaBeliefs):
            return None
        return np.array(self.run.scores)[:, ::-1].copy()

    @cached_property
    def options(self) -> Results:
        """For multi-label votes, the binary result of each option."""
        if not self.option_results:
            raise AttributeError("result.options requires multi-label votes")
        parts = dict(zip(self.classes.tolist(), self.option_results, strict=True))
        return Results(parts, "option")

    @cached_property
    def model(self) -> Model | Models:
        """The fitted state of the workers and classes, for use on a later batch."""
        return self.options.model if self.option_results else wrap_model(self._export_model())

    def item_table(self, proba: bool = False) -> pd.DataFrame:
        """Build a table with a row per item.

        Parameters
        ----------
        proba : bool, default False
            Whether to add a column `proba_CLASS` per class, if the method has probabilities.

        Returns
        -------
        pandas.DataFrame
            The key and kept columns; label, confidence, votes and tied; `gold`, if any was used;
            and the method's own columns.
        """
        return pd.DataFrame(self.votes.item_columns.prepend_to(self.get_item_columns(proba)))

    def worker_table(self) -> pd.DataFrame:
        """Build a table with a row per worker.

        Returns
        -------
        pandas.DataFrame
            Worker, votes, accuracy, and the method's own columns. `attrs["accuracy_means"]` is
            "accuracy" if random gold has corrected that column, or "agreement with the crowd".
        """
        self.votes.require_workers("the worker table")
        columns = {"worker": self.votes.worker_ids.to_pandas(), "votes": self.graph.worker_degrees}
        if self.votes.worker_seconds is not None:
            columns["median_seconds"] = self.votes.worker_seconds
        if self.plan.is_rated:
            return pd.DataFrame(columns | self.require_scores().worker_columns)
        table = pd.DataFrame(self._extend_worker_columns(columns | self._assessment.columns))
        table.attrs["accuracy_means"] = self._assessment.accuracy_description
        return table

    def refit(self, method: str | Method | None = None, **changes: Any) -> Result:
        """Fit again with the same votes, gold, prior and positive class, except for `changes`.

        Parameters
        ----------
        method : str or Method, optional
            A method to use instead. A prior is specific to its method, so a different one has none.
        **changes
            `votes`, `gold`, `prior`, `positive`, `threads`, `progress` or `callback`, as in
            `aggregate`. `gold=False` omits the gold.

        Returns
        -------
        Result

        Examples
        --------
        >>> import fastcrowd as fc
        >>> result = fc.aggregate(fc.Votes([1, 2], ["a", "a"], ["cat", "dog"]), gold={1: "dog"})
        >>> result.refit("majority", gold=False).labels.tolist()
        ['cat', 'dog']
        """
        arguments: dict[str, Any] = vars(self.input) | {"votes": self.votes}
        if method is not None:
            arguments["method"] = methods.resolve_method(method)
            if arguments["method"].name not in (self.method.name, self.input.method.name):
                arguments |= {"prior": None, "schedule": None}
        if self.votes.item_proba and "votes" in changes and not changes["votes"].item_proba:
            changes["votes"] = changes["votes"].attach_item_proba(self.votes.item_proba)
        with limit_threads(changes.pop("threads", None)):
            return fit_question(**(arguments | changes))

    def save(self, path: str | PathLike[str]) -> None:
        """Write `model` to `path`, from which `fastcrowd.load` reads it."""
        self.model.save(path)

    def summary(self) -> Summary:
        """Return the content of the printed representation."""
        return summarize_fit(self, self.plan, self.run)

    def get_parts(self) -> list[Result]:
        """Return the results of the options if the votes are multi-label, or else `[self]`."""
        return list(self.option_results or [self])

    def get_item_columns(self, proba: bool = False) -> Columns:
        """Return the columns of `item_table` from `label` on."""
        method_columns = self._flatten_columns(self.fit_output.item_columns)
        return self.build_columns(method_columns, self.graph.has_gold(), self.has_scores, proba)

    @cached_property
    def _assessment(self) -> Assessment:
        graphs = [part.graph for part in self.get_parts()]
        with limit_threads(self.thread_count):
            return assess_workers(self.votes, self.classes, graphs)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


class Results(Group[Result]):
    """A mapping from each question, or each option of multi-label votes, to its `Result`.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> rows = {"item": [1, 2], "worker": ["w1", "w1"], "pet": ["cat", "dog"], "big": ["no", "yes"]}
    >>> results = fc.aggregate(rows, "majority", label=["pet", "big"])
    >>> results.item_table()[["item", "pet", "big", "big_confidence"]]
       item  pet  big  big_confidence
    0     1  cat   no             1.0
    1     2  dog  yes             1.0
    """

    prior: Mapping[Any, ModelData] = frozendict()

    @cached_property
    def model(self) -> Models:
        """Each question's model, including those that only the prior has."""
        return Models({**self.prior, **{name: self[name].model for name in self}}, self.kind)

    def item_table(self, proba: bool = False) -> pd.DataFrame:
        """Join the questions' `Result.item_table`, with names such as `tone_confidence`."""
        columns = {name: part.get_item_columns(proba) for name, part in self.items()}
        return questions.join_item_tables([self[name].votes.item_columns for name in self], columns)

    def worker_table(self) -> pd.DataFrame:
        """Concatenate the questions' `Result.worker_table`, with a first column `question`."""
        parts = {name: part.worker_table() for name, part in self.items()}
        return questions.concatenate_tables(parts, self.kind)

    def save(self, path: str | PathLike[str]) -> None:
        """Write `model` to `path`, from which `fastcrowd.load` reads it."""
        self.model.save(path)

    def summary(self) -> Summary:
        """Return the content of the printed representation."""
        parts = tuple(
            summarize_fit(part, part.plan, part.run, prefix=f"{truncate_value(name)}, by ")
            for name, part in self.items()
        )
        return Summary(format_count(len(self), self.kind), {}, parts)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


class Model(ModelState):
    """A fitted method, from `result.model` or `load`. It has no items and no votes.

    Pass it to `aggregate` as `prior=` to fit new votes starting from the workers' history.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> old = fc.Votes([1, 1, 1, 2, 2, 2], list("abcabc"), [1, 1, 0, 0, 0, 1])
    >>> model = fc.aggregate(old, "harmonic").model
    >>> model.predict(fc.Votes([3, 3], ["a", "c"], [1, 0])).labels.tolist()
    [1]
    """

    def predict(self, votes: object, *, threads: int | None = None, **options: Any) -> Result:
        """Label new items with one item update. Unknown workers get the shared prior.

        Parameters
        ----------
        votes : Votes, table or path
            The new votes.
        threads : int, optional
            The number of threads. By default, one per core.
        **options
            For a table or a path, the options of `read_votes`.

        Returns
        -------
        Result
        """
        return _predict_labels(self, votes, threads, options)  # type: ignore[return-value]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path`. An existing model is replaced atomically."""
        write_model(path, self)


class Models(ModelGroup):
    """A mapping from each question, or each option of multi-label votes, to its `Model`.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> old = fc.Votes([1, 1, 2, 2], list("abab"), [["red", "big"], ["red", "big"], [], []])
    >>> model = fc.aggregate(old, "harmonic").model
    >>> list(model), model.predict(fc.Votes([3], ["a"], ["red"])).labels.tolist()
    (['big', 'red'], [('red',)])
    """

    def __getitem__(self, name: Any) -> Model | Models:
        return wrap_model(super().__getitem__(name))

    @overload
    def predict(self, votes: Votes, *, threads: int | None = None) -> Result: ...
    @overload
    def predict(self, votes: object, **options: Any) -> Result | Results: ...
    def predict(
        self, votes: object, *, threads: int | None = None, **options: Any
    ) -> Result | Results:
        """Call `Model.predict` for each question. `label=` defaults to the model's questions."""
        return _predict_labels(self, votes, threads, options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write all the models to `path`. An existing model is replaced atomically."""
        write_model(path, self)


def wrap_model(data: ModelData) -> Model | Models:
    """Add `predict` and `save` to a model's plain data."""
    if isinstance(data, Model | Models):
        return data
    return Model(**vars(data)) if isinstance(data, ModelState) else Models(data, data.kind)


def _predict_labels(
    model: ModelData, source: object, threads: int | None, options: dict[str, Any]
) -> Result | Results:
    with limit_threads(threads):
        votes = to_votes(source, model.questions, **options)
        return fit_votes(votes, prior=model, schedule=Schedule(1))


def fit_votes(
    votes: Votes | Mapping[str, Votes], gold: Any = None, positive: Any = None, **arguments: Any
) -> Result | Results:
    """Call `fit_question` for each question, with its part of `gold` and `positive`."""
    if isinstance(votes, Votes):
        return fit_question(votes, gold=gold, positive=positive, **arguments)
    prior = arguments.pop("prior")
    group = prior if prior and prior.questions else None
    if prior and not group and len(votes) > 1:
        raise ModelMismatchError("the model is of one question; select that question with label=")
    if arguments.get("callback"):
        raise ValueError("callback= supports only one question; aggregate each separately")
    golds, positives = questions.split_gold(gold, votes), questions.split_positive(positive, votes)

    def fit_by_name(name: str) -> Result:
        model = group.select_question(name) if group else prior
        inputs = {"gold": golds[name], "prior": model, "positive": positives[name]}
        return fit_question(votes[name], **inputs, **arguments)

    results = Results(questions.map_questions(fit_by_name, votes))
    results.prior = group or {}
    questions.check_gold_found(gold, (result.input.gold for result in results.values()), votes)
    return results


def fit_question(
    votes: Votes,
    *inputs: Any,
    callback: Callback | None = None,
    progress: bool = False,
    **named_inputs: Any,
) -> Result:
    """Plan and execute one question's fit. The inputs are the arguments of `resolve_input`."""
    fit_input = resolve_input(votes, *inputs, **named_inputs)
    if votes.is_multilabel or isinstance(fit_input.prior, ModelGroup):
        if callback:
            raise ValueError(
                "callback= cannot be used with multi-label answers; "
                "select an option with votes.option(name)"
            )
        # A batch with at most one option per answer reads as classes.
        return _fit_options(votes.to_multilabel(), fit_input, progress)
    result = Result(*plan_votes(votes, fit_input))
    result._execute_plan(callback, progress)
    return result


def _fit_options(votes: Votes, fit_input: FitInput, progress: bool) -> Result:
    option_ids, plans = plan_options(votes, fit_input)
    parts = [Result(*option) for option in plans]
    for part in parts:
        part._execute_plan(None, progress)
    result = Result(votes, parts[0].plan)  # All options have the same method and scale.
    assert result.class_mapping
    result.input, result.option_results, result.class_ids = fit_input, parts, option_ids
    result.class_mapping = result.class_mapping._replace(ids=option_ids)
    result.graph = replace(votes.answers, gold=np.minimum(result.graph.gold, 0))
    parameters = {name: part.parameters for name, part in result.options.items()}
    result.run = RunOutput(
        np.empty(0),  # Each option has its own scores.
        FitOutput(parameters=parameters),
        max(part.iterations for part in parts),
        all(part.converged for part in parts),
    )
    return result
