"""The interface of a method: frozen parameters that start a fit, which the driver iterates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from fastcrowd._runtime.arrays import Array, FloatArray
from fastcrowd._runtime.errors import check_count, check_number
from fastcrowd.encoding import Ids
from fastcrowd.graph import PartitionedGraph
from fastcrowd.methods.scores import ItemScores
from fastcrowd.methods.state import StateLayout

MAX_ITERATIONS = 1_000
# These parameters have a value for each item or worker, by id or by index.
PER_ID_PARAMETERS = "item_priors", "worker_priors", "ability_means", "easiness_means"


class FittedState(NamedTuple):
    """The statistics of a fit that serve as the prior for the next batch of votes."""

    shared: dict[str, Array]
    # Dense or SciPy CSR arrays with a row for each worker, which is zeros for an unknown worker.
    by_worker: dict[str, Any]


@dataclass
class FitOutput:
    """What a fit reports besides its scores. Every field must be picklable.

    The columns join the result's tables, where one of shape (n, classes) becomes a column for
    each class. `state` is called only if a model is requested.

    Examples
    --------
    >>> output = FitOutput(worker_columns={"skill": np.array([0.9, 0.6])})
    """

    worker_columns: dict[str, Array] = field(default_factory=dict)
    item_columns: dict[str, Array] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    state: Callable[[], FittedState] | None = None


class Fit(ABC):
    """The base class of one run's state, which `Method.start` creates.

    It starts with the workers' first estimates. A subclass implements `compute_scores` and, if
    the method iterates, `step`.

    Examples
    --------
    >>> class VoteCounts(Fit):
    ...     def __init__(self, graph):
    ...         self.graph = graph
    ...
    ...     def compute_scores(self):
    ...         return self.graph.build_label_table().toarray()
    """

    def step(self) -> float:
        """Update the items and then the workers, and return the change in worker estimates."""
        raise NotImplementedError

    @abstractmethod
    def compute_scores(self) -> ItemScores:
        """Return items × classes, where the highest score wins, without changing the state."""

    def compute_messages(self) -> dict[str, FloatArray]:
        """Return named arrays with a value for each edge of `graph.by_item`. By default, none.

        Only `iterate_fit` calls this: once in each iteration, after `compute_scores`.
        """
        return {}

    def get_output(self) -> FitOutput:
        """Return the columns and parameters that the result reports."""
        return FitOutput()


class Schedule(NamedTuple):
    """At most `iterations` item updates; fewer if `stop_early` and a step is under `tolerance`."""

    iterations: int
    stop_early: bool = False
    tolerance: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """The base class of aggregation methods. A subclass sets `name` and implements `start`.

    Its parameters are the fields of a frozen dataclass, and class variables declare what it
    supports. To iterate, it overrides `get_schedule` or derives from `IterativeMethod`.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> issubclass(fc.Majority, Method), fc.Majority.name
    (True, 'majority')
    """

    name: ClassVar[str]
    two_classes_only: ClassVar[bool] = False  # If true, label 1 is the positive class.
    runs_on_cluster: ClassVar[bool] = False  # If false, `start` always receives a `Graph`.
    supports_prior: ClassVar[bool] = False  # If true, its `FitOutput` has a `state`.
    returns_posteriors: ClassVar[bool] = True  # If false, more votes do not drive `proba` to 1.
    returns_scores: ClassVar[bool] = False  # If true, it is a `RatingMethod`, and has no classes.
    has_sparse_scores: ClassVar[bool] = False  # If true, many classes give a `SparseProba`.
    voter_breaks_ties: ClassVar[bool] = False  # If false, the first class in order wins a tie.
    bytes_per_vote: ClassVar[int] = 0  # For the memory check that precedes a fit.

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value = getattr(self, parameter.name)
            is_omitted = value is None and parameter.default is None
            if "check" in parameter.metadata and not is_omitted:
                parameter.metadata["check"](parameter.name, value, *parameter.metadata["limits"])

    @property
    def needs_gold(self) -> bool:
        return False

    def bind_classes(self, classes: Ids) -> Self:
        """Return this method with its per-class parameters in the order of the class codes."""
        return self

    @abstractmethod
    def start(self, graph: Any, prior_state: FittedState | None = None, /) -> Fit:
        """Begin a fit on a `PartitionedGraph`. `prior_state` has a row for each of its workers."""

    def get_state_layout(self, n_classes: int) -> StateLayout:
        """Return the shapes and ranges that a saved `FittedState` must have."""
        raise NotImplementedError

    def get_schedule(self, graph: PartitionedGraph, /) -> Schedule:
        """Return the stopping rule. By default, there is one item update and no `Fit.step`."""
        return Schedule(1)

    def compute_proba(self, scores: FloatArray) -> FloatArray | None:
        """Return a new array of class probabilities, or None. By default, normalize `scores`."""
        return scores / scores.sum(axis=1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class IterativeMethod(Method):
    """A method that alternates between item updates and worker updates.

    Parameters
    ----------
    iterations : int or "converge", optional
        The number of item updates, with a worker update between each two. "converge" iterates
        until `tolerance` is met. By default, the method's own stopping rule applies.
    tolerance : float
        The change in the workers' estimates below which the fit has converged.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> fc.aggregate(fc.Votes([1], ["a"], [0]), fc.BSP(iterations=3)).iterations
    3
    """

    default_max_iterations: ClassVar[int] = 100

    iterations: int | Literal["converge"] | None = None
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        check_number("tolerance", self.tolerance, 0)
        if isinstance(self.iterations, str) and self.iterations != "converge":
            raise ValueError(f"iterations must be a count or 'converge', not {self.iterations!r}")
        if self.iterations not in (None, "converge"):
            check_count("iterations", self.iterations)
        for name in PER_ID_PARAMETERS:  # As tuples, arrays are immutable and compare by value.
            if isinstance(values := getattr(self, name, None), np.ndarray | list):
                rows = np.asarray(values).tolist()
                frozen_rows = tuple(tuple(row) if isinstance(row, list) else row for row in rows)
                object.__setattr__(self, name, frozen_rows)
        super().__post_init__()

    def get_schedule(self, graph: PartitionedGraph, /) -> Schedule:
        if self.iterations is None:
            return self.get_default_schedule(graph)
        if self.iterations == "converge":
            return Schedule(MAX_ITERATIONS, True, self.tolerance)
        return Schedule(int(self.iterations), False, self.tolerance)

    def get_default_schedule(self, graph: PartitionedGraph, /) -> Schedule:
        return Schedule(self.default_max_iterations, True, self.tolerance)


def compute_max_change(old: FloatArray, new: FloatArray) -> float:
    return float(np.abs(new - old).max(initial=0))
