"""The stopping rule and the Beta priors that the two-class message-passing methods share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
lazy from scipy.special import betainc

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_number
from fastcrowd._runtime.jit import get_index_range, kernel, unsigned
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.methods.base import FitOutput, FittedState, IterativeMethod, Schedule
from fastcrowd.methods.parameters import MAX_SHAPE, MIN_SHAPE, Beta, Betas, check_beta, check_betas
from fastcrowd.methods.state import ArraySpec, StateLayout

type DegreeSummary = Callable[[IntArray], list[Any]]


@dataclass(frozen=True, kw_only=True)
class MessagePassing(IterativeMethod):
    """A method that by default stops before a message can complete a cycle of the graph."""

    two_classes_only: ClassVar[bool] = True

    def get_default_schedule(self, graph: PartitionedGraph) -> Schedule:
        """Iterate log(max(items, workers)) / log(2d) times, for the geometric mean degree d."""
        node_counts, log_sums = summarize_degrees(graph, _sum_log_degrees).T
        log_degree = log_sums.sum() / max(node_counts.sum(), 1)
        iterations = math.log(max(*node_counts, 1)) / (math.log(2) + log_degree)
        return Schedule(max(2, math.ceil(iterations - 1e-9)), False, self.tolerance)


@dataclass(frozen=True, kw_only=True)
class BetaBeliefs(MessagePassing):
    """A method with a Beta belief on each item and worker. Its scores are the items' (β, α)."""

    supports_prior: ClassVar[bool] = True
    returns_posteriors: ClassVar[bool] = False

    delta: float = 3.0
    item_prior: Beta = (1.0, 1.0)
    item_priors: Betas | None = None
    worker_priors: Betas | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("delta", self.delta, 1e-6, MAX_SHAPE - 1)
        check_beta("item_prior", self.item_prior)
        check_betas("item_priors", self.item_priors)
        check_betas("worker_priors", self.worker_priors)

    @property
    def worker_prior(self) -> Beta:
        return 1.0 + self.delta, 1.0

    def get_state_layout(self, n_classes: int) -> StateLayout:
        return make_beta_layout("beta")

    def build_item_priors(self, graph: Graph) -> FloatArray:
        """Return a row of (α, β) for each item, or a single row if all are equal."""
        if not self.item_priors:
            return np.array([self.item_prior], np.float64)
        return graph.items.build_table("item_priors", self.item_priors, self.item_prior)

    def compute_proba(self, scores: FloatArray) -> FloatArray:
        """Return the mass of each item's Beta below and above ½."""
        # The smaller mass is the one that needs full precision.
        smaller_mass = betainc(scores.max(axis=1), scores.min(axis=1), 0.5)[:, None]
        is_larger = np.where(scores[:, :1] >= scores[:, 1:], (1, 0), (0, 1))
        return is_larger * (1 - 2 * smaller_mass) + smaller_mass


def build_worker_priors(
    method: Any, graph: PartitionedGraph, prior_state: FittedState | None, name: str = "beta"
) -> FloatArray:
    """Return rows of (α, β) from `method.worker_priors`, `prior_state` or the default, in order."""
    priors = graph.workers.build_table("worker_priors", method.worker_priors, (0.0, 0.0))
    if prior_state is not None:
        if name not in prior_state.by_worker:
            raise ValueError("the prior was fitted with another two_coin; use the same for both")
        priors = np.where(priors > 0, priors, prior_state.by_worker[name])
    return np.where(priors > 0, priors, method.worker_prior).clip(MIN_SHAPE, MAX_SHAPE)


def make_beta_layout(*names: str) -> StateLayout:
    return StateLayout({}, dict.fromkeys(names, ArraySpec((2,), 0)))


def make_beta_output(betas: FloatArray) -> FitOutput:
    columns = {"alpha": betas[:, 0], "beta": betas[:, 1]}
    return FitOutput(worker_columns=columns, state=partial(FittedState, {}, {"beta": betas}))


def build_signed_table(values: FloatArray) -> FloatArray:
    """Return a·value for each worker and each vote a = ±1, in a table that an edge indexes."""
    table = np.empty(2 * len(values))
    threads.map_ranges(_write_signed_table, len(values), values, table)
    return table


def compute_centered_means(betas: FloatArray) -> FloatArray:
    """Return 2·mean − 1 for rows of (α, β)."""
    return (betas[:, 0] - betas[:, 1]) / (betas[:, 0] + betas[:, 1])


def summarize_degrees(graph: PartitionedGraph, summarize: DegreeSummary) -> FloatArray:
    """Return two rows of additive statistics: of the item degrees and of the worker degrees."""
    item_sums = graph.sum_partitions(_summarize_item_degrees, summarize)
    return np.array([item_sums, summarize(graph.worker_degrees)], np.float64)


def _summarize_item_degrees(graph: Graph, summarize: DegreeSummary) -> FloatArray:
    return np.array(summarize(graph.by_item.degrees), np.float64)


def _sum_log_degrees(degrees: IntArray) -> list[Any]:
    counts = np.bincount(degrees)[1:]
    indices = np.flatnonzero(counts)
    return [counts.sum(), (counts[indices] * np.log(indices + 1)).sum()]


@kernel
def _write_signed_table(start: int, stop: int, values: FloatArray, table: FloatArray) -> None:
    for worker in get_index_range(start, stop):
        value = values[worker]
        table[worker + worker], table[worker + worker + unsigned(1)] = -value, value
