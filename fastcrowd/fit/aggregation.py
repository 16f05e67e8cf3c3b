"""The entry points `aggregate`, `iterate_fit` and `load`."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from os import PathLike
from typing import Any, Protocol, overload

lazy import pandas as pd

from fastcrowd import methods
from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import import_extra
from fastcrowd._runtime.threads import limit_threads
from fastcrowd.data.sources import is_votes, to_votes
from fastcrowd.data.votes import MultiQuestionSelector, Votes
from fastcrowd.fit.estimates import Callback, Estimates
from fastcrowd.fit.plan import FitPlan, plan_votes, resolve_input
from fastcrowd.fit.result import Model, Models, Result, Results, fit_votes, wrap_model
from fastcrowd.methods.base import Method
from fastcrowd.methods.driver import RunOutput, iterate_method
lazy from fastcrowd.fit.distributed import ClusterResult, aggregate_on_cluster
lazy from fastcrowd.fit.evidence import attach_evidence
lazy from fastcrowd.model.serialization import read_model

type _Method = str | Method | None
type _AnyResult = Result | Results | ClusterResult  # As an alias, inspection does not import Dask.


class _DaskFrame(Protocol):
    def __dask_graph__(self) -> object: ...


@overload
def aggregate(votes: Votes, method: _Method = None, **options: Any) -> Result: ...
@overload
def aggregate(votes: _DaskFrame, method: _Method = None, **options: Any) -> ClusterResult: ...
@overload
def aggregate(votes: Mapping[str, Votes], method: _Method = None, **options: Any) -> Results: ...
@overload
def aggregate(
    votes: object, method: _Method = None, *, label: MultiQuestionSelector, **options: Any
) -> Results: ...
@overload
def aggregate(
    votes: object, method: _Method = None, *, prior: Model | None = None, **options: Any
) -> Result: ...
@overload
def aggregate(votes: object, method: _Method = None, **options: Any) -> Result | Results: ...
def aggregate(
    votes: object,
    method: _Method = None,
    *,
    gold: Any = None,
    prior: Model | Models | None = None,
    positive: Any = None,
    item_proba: Any = None,
    confidence: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> _AnyResult:
    """Estimate each item's label and, for ratings, its score.

    Parameters
    ----------
    votes : Votes, dict of Votes, table, path or list of paths
        The votes. A Dask frame runs on the current `dask.distributed` client.
    method : str or Method, optional
        A name such as "bsp", or an instance such as `BSP(delta=1)`. By default "auto", or the
        method of `prior`.
    gold : dict, Series, DataFrame, path or False, optional
        Known labels by item id, which replace `votes.gold`. False uses none.
    prior : Model or Models, optional
        A model of earlier votes, from which the workers' estimates start. It is for new items:
        for more votes on the same items, pass the old and the new votes together instead.
    positive : label, optional
        The positive one of two classes.
    item_proba : DataFrame or path, optional
        A classifier's probabilities, with a row for each item and a column for each class. An item
        that only this table has is added. Only the default method takes it.
    confidence : str, optional
        The column with the probability that each vote is correct, as its worker states it. Only
        the default method takes it.
    threads : int, optional
        The number of threads. By default, one per core.
    progress : bool, default False
        Whether to show a progress bar on standard error.
    callback : callable, optional
        Called as `callback(iteration, labels)` after each item update.
    **options
        For a table or a path, the options of `read_votes`.

    Returns
    -------
    Result, Results or ClusterResult
        `Results` for several questions, and a `ClusterResult` for a Dask frame.

    Examples
    --------
    >>> votes = Votes([1, 1, 2, 2], ["a", "b", "a", "b"], ["cat", "cat", "dog", "cat"])
    >>> aggregate(votes, "harmonic", gold={2: "dog"}).labels.tolist()
    ['cat', 'dog']
    """
    if prior is not None and not isinstance(prior, Model | Models):
        raise TypeError("prior must be a Model, such as result.model or fastcrowd.load(path)")
    method = None if method is None else methods.resolve_method(method)
    evidence_option = "item_proba" if item_proba is not None else confidence and "confidence"
    if confidence is not None and not is_votes(votes):
        options["confidence"] = confidence
    elif confidence is not None and isinstance(votes, Votes) and votes.confidence_table is None:
        raise ValueError("these Votes have no confidences; pass confidence= when reading them")
    inputs: dict[str, Any] = {"method": method, "gold": gold, "prior": prior, "positive": positive}
    with limit_threads(threads):
        if hasattr(votes, "__dask_graph__"):
            if unsupported_option := evidence_option or (callback and "callback"):
                remedy = "compute it first" if evidence_option else "use progress=True"
                raise ValueError(
                    f"{unsupported_option}= cannot be used with a Dask frame; {remedy}"
                )
            import_extra("distributed", "dask")
            return aggregate_on_cluster(votes, threads or 1, progress, options, **inputs)
        questions = to_votes(votes, prior.questions if prior else None, **options)
        if evidence_option:
            questions = attach_evidence(questions, method, prior, evidence_option, item_proba)
        return fit_votes(questions, callback=callback, progress=progress, **inputs)


class FitState(Result):
    """The `Result` of a fit up to one iteration. Later iterations do not change it."""

    def __init__(
        self, votes: Votes, plan: FitPlan, run: RunOutput, messages: dict[str, FloatArray]
    ) -> None:
        super().__init__(votes, plan)
        self.get_primary().run, self._messages = run, messages

    @property
    def iteration(self) -> int:
        """The number of item updates so far, from 1."""
        return self.iterations

    @cached_property
    def messages(self) -> pd.DataFrame | None:
        """A row per vote: item, worker, label and its messages. None if the method has none."""
        if not self._messages:
            return None
        csr = self.graph.by_item
        columns = {
            "item": self.graph.items.to_pandas(csr.rows),
            "worker": self.graph.workers.to_pandas(csr.neighbours.astype(int)),
            "label": self.class_ids.to_pandas(csr.labels.astype(int)),
        }
        return pd.DataFrame(columns | self._messages)


def iterate_fit(
    votes: object,
    method: str | Method | None = None,
    *,
    gold: Any = None,
    prior: Model | None = None,
    positive: Any = None,
    threads: int | None = None,
    **options: Any,
) -> Iterator[FitState]:
    """Fit one single-label question, and yield the state after each item update.

    Parameters
    ----------
    votes, method, gold, prior, positive, threads, **options
        As in `aggregate`.

    Yields
    ------
    FitState
        A `Result` that also has `iteration` and `messages`. The last one equals the result of
        `aggregate`. An iteration runs only when it is requested, so the caller may stop early.

    Examples
    --------
    >>> votes = Votes([1, 1, 2, 2], ["a", "b", "a", "b"], [1, 1, 0, 0])
    >>> for state in iterate_fit(votes, "kos"):
    ...     print(state.iteration, state.labels, state.messages["to_worker"].tolist())
    1 [1 0] [1.0, 1.0, -1.0, -1.0]
    2 [1 0] [1.0, 1.0, -1.0, -1.0]
    """
    with limit_threads(threads):
        question = to_votes(votes, **options)
        if not isinstance(question, Votes) or question.is_multilabel:
            raise ValueError(
                "iterate_fit takes one single-label question; select it with label= "
                "or votes.option(name)"
            )
        fit_input = resolve_input(question, method, gold, prior, positive)
        return _iterate_states(*plan_votes(question, fit_input))


def _iterate_states(votes: Votes, plan: FitPlan) -> Iterator[FitState]:
    method, graph, prior_state, schedule = Estimates(plan).get_primary().get_method_arguments()
    iterations = iterate_method(method, graph, prior_state, schedule)
    while True:
        with limit_threads(plan.thread_count):  # The limit must not apply to the caller's code.
            if (state := next(iterations, None)) is None:
                return
            fit, changes, converged = state
            live_state = fit, fit.compute_scores(), fit.compute_messages()
            # A fit updates its arrays in place. The graph is constant, so it is not copied.
            snapshot, scores, messages = deepcopy(live_state, {id(graph): graph})
            run = RunOutput(scores, snapshot.get_output(), len(changes) + 1, converged)
        yield FitState(votes, plan, run, messages)


def load(path: str | PathLike[str]) -> Model | Models:
    """Read a saved model. The file has only data, so loading it runs no code.

    Parameters
    ----------
    path : str or path-like
        A file that `Result.save` wrote. An invalid file raises `ModelFileError`.

    Returns
    -------
    Model or Models
        `Models` for several questions or for multi-label votes.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     aggregate("examples/votes.csv", "bsp").save(f"{directory}/crowd.npz")
    ...     load(f"{directory}/crowd.npz").classes.tolist()
    ['cat', 'dog']
    """
    return wrap_model(read_model(path))
