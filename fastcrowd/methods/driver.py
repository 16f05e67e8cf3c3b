"""The iteration loop that runs every method."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

lazy from tqdm.auto import tqdm

from fastcrowd._runtime.errors import ConvergenceWarning, warn
from fastcrowd.graph import PartitionedGraph
from fastcrowd.methods.base import Fit, FitOutput, FittedState, Method, Schedule
from fastcrowd.methods.scores import ItemScores

type MethodArguments = tuple[Method, PartitionedGraph, FittedState | None, Schedule | None]


class RunOutput(NamedTuple):
    scores: ItemScores
    output: FitOutput
    iterations: int
    converged: bool
    changes: Sequence[float] = ()  # The return value of each `Fit.step`.


def iterate_method(
    method: Method,
    graph: PartitionedGraph,
    prior_state: FittedState | None = None,
    schedule: Schedule | None = None,
    progress: bool = False,
) -> Iterator[tuple[Fit, list[float], bool]]:
    """Yield the fit, each step's change so far, and whether it has converged, between steps."""
    fit = method.start(graph, prior_state)
    limit, stop_early, tolerance = schedule or method.get_schedule(graph)
    requested_iterations = 0 if schedule else getattr(method, "iterations", 0)
    has_fixed_count = requested_iterations is None and not stop_early
    converged, iterations = limit == 1 and not hasattr(method, "iterations"), range(1, limit + 1)
    changes: list[float] = []
    for iteration in tqdm(iterations, desc=method.name, leave=False) if progress else iterations:
        if iteration > 1:
            changes.append(fit.step())
            converged = bool(changes[-1] <= tolerance)
        # If the method's own stopping rule is a count, reaching it is convergence.
        yield fit, changes, converged or (has_fixed_count and iteration == limit)
        if converged and stop_early:
            return
    if requested_iterations == "converge":
        warn(
            f"{method.name} had not converged after {limit:,} iterations; "
            "set iterations to a count, or raise tolerance",
            ConvergenceWarning,
        )


def run_method(
    method: Method,
    graph: PartitionedGraph,
    prior_state: FittedState | None = None,
    schedule: Schedule | None = None,
    observe: Callable[[int, ItemScores], None] | None = None,
    progress: bool = False,
) -> RunOutput:
    """Fit a method, and call `observe(iteration, scores)` after each item update."""
    for state in iterate_method(method, graph, prior_state, schedule, progress):
        fit, changes, converged = state
        if observe:
            observe(len(changes) + 1, fit.compute_scores())
    return RunOutput(fit.compute_scores(), fit.get_output(), len(changes) + 1, converged, changes)
