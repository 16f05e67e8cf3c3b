"""Regularized Harmonic (de Alfaro, Polychronopoulos and Shavlovsky 2015, section 3.1)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np

from fastcrowd._runtime import jit, threads
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_flag
from fastcrowd._runtime.jit import get_edge_range, inline_function, kernel, unsigned
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.graph.sweep import RowGroups, sweep_rows
from fastcrowd.methods.base import Fit, FitOutput, FittedState
from fastcrowd.methods.message_passing import base

type _SweepState = tuple[IntArray, _NodeInputs, FloatArray]
type _EdgeInputs = tuple[IntArray, FloatArray, FloatArray, FloatArray]
type _Floats = tuple[FloatArray, ...]

_BATCH_SIZE = 2_048


@dataclass(frozen=True, kw_only=True)
class Harmonic(base.BetaBeliefs):
    """The regularized harmonic algorithm for two classes, with a Beta for each item and worker.

    Parameters
    ----------
    delta, item_prior, item_priors, worker_priors
        As in `BSP`.
    self_influence : bool, default True
        If false, a message leaves out the vote that it is sent along.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    With votes a = ±1, and t = (α − β) / (α + β) at a vote's other end or ±1 at a gold item::

        α = prior α + Σ max(a·t, 0)        β = prior β + Σ max(−a·t, 0)

    References
    ----------
    de Alfaro, Polychronopoulos and Shavlovsky (2015). Reliable aggregation of boolean
    crowdsourced tasks. Technical report UCSC-SOE-14-05.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1], ["a", "b", "c"], [1, 1, 0])
    >>> fc.aggregate(votes, Harmonic(iterations=1)).item_beta.round(1).tolist()
    [[2.2, 1.6]]
    """

    name: ClassVar[str] = "harmonic"
    runs_on_cluster: ClassVar[bool] = True

    self_influence: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("self_influence", self.self_influence)

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        return _HarmonicFit(self, graph, base.build_worker_priors(self, graph, prior_state))


class _ItemState(NamedTuple):
    priors: FloatArray
    outgoing: FloatArray  # The t last sent along each edge; empty with self-influence.


class _NodeInputs(NamedTuple):
    groups: RowGroups
    gold: IntArray
    priors: FloatArray
    means: FloatArray  # The workers' a·t, by edge value.
    outgoing: FloatArray  # Scratch space for each item's t.


class _HarmonicFit(Fit):
    def __init__(self, method: Harmonic, graph: PartitionedGraph, priors: FloatArray) -> None:
        self.graph, self.priors = graph, priors
        self.items = graph.map_partitions(_initialize_items, method)
        self.betas, self.means = priors.copy(), base.compute_centered_means(priors)
        # Leaving a vote out needs both of a worker's shapes; otherwise the mean is sufficient.
        self.workers = self.means if method.self_influence else self.betas

    def step(self) -> float:
        totals = self.graph.sum_partitions(_pass_messages, self.workers, self.items)
        inputs, outputs = (totals.reshape(-1, 2), self.priors), (self.betas, self.means)
        return max(threads.map_ranges(_update_workers, len(self.priors), inputs, outputs, cost=2))

    def compute_scores(self) -> FloatArray:
        return self.graph.map_partitions(_score_items, self.workers, self.items)

    def compute_messages(self) -> dict[str, FloatArray]:
        graph = cast(Graph, self.graph)
        csr, signs = graph.by_item, 2.0 * graph.by_item.labels - 1
        item_betas, gold = self.compute_scores()[csr.rows, ::-1], graph.gold[csr.rows]
        if len(self.items.outgoing):
            to_item = _compute_cavity_means(self.betas[csr.neighbours], signs * self.items.outgoing)
            to_worker = _compute_cavity_means(item_betas, signs * to_item)
        else:
            to_item, to_worker = self.means[csr.neighbours], base.compute_centered_means(item_betas)
        return {"to_item": to_item, "to_worker": np.where(gold < 0, to_worker, 2.0 * gold - 1)}

    def get_output(self) -> FitOutput:
        return base.make_beta_output(self.betas)


def _compute_cavity_means(betas: FloatArray, terms: FloatArray) -> FloatArray:
    """Return t for rows of (α, β), each without one of its terms a·t."""
    return (betas[:, 0] - betas[:, 1] - terms) / (betas.sum(axis=1) - abs(terms))


def _initialize_items(graph: Graph, method: Harmonic) -> _ItemState:
    outgoing = np.zeros(0 if method.self_influence else graph.n_votes)
    return _ItemState(as_read_only(method.build_item_priors(graph)), outgoing)


def _pass_messages(graph: Graph, workers: FloatArray, items: _ItemState) -> FloatArray:
    """Return, for each worker, the total weight of incorrect votes and of correct votes."""
    csr, shape = graph.by_item, (2 * graph.n_workers,)
    if workers.ndim == 1:
        (csr, groups), means = csr.grouped, base.build_signed_table(workers)
        inputs = _NodeInputs(groups, graph.gold, items.priors, means, np.empty(graph.n_items))
        return csr.reduce_rows(_pass_node_messages, shape, inputs)
    return csr.reduce_rows(_pass_edge_messages, shape, (graph.gold, *items, workers.ravel()))


def _score_items(graph: Graph, workers: FloatArray, items: _ItemState) -> FloatArray:
    scores = np.empty((graph.n_items, 2))
    table = base.build_signed_table(workers) if workers.ndim == 1 else workers.ravel()
    graph.by_item.map_rows(_write_betas, (*items, table), scores)
    return scores


@inline_function
def _get_prior_terms(priors: FloatArray, item: int) -> tuple[float, float]:
    """Return α − β and α + β."""
    row = jit.get_broadcast_row(priors, item)
    return priors[row, 0] - priors[row, 1], priors[row, 0] + priors[row, 1]


@inline_function
def _compute_cavity_message(betas: FloatArray, edge: int, outgoing: float) -> float:
    """Return a·t for a vote, leaving out the message `outgoing` that its item sent."""
    alpha, beta = betas[unsigned((edge | 1) - 1)], betas[unsigned(edge | 1)]
    return ((2.0 * (edge & 1) - 1) * (alpha - beta) - outgoing) / (alpha + beta - abs(outgoing))


@inline_function
def _accumulate_message(mean: float, totals: FloatArray, edge: int) -> None:
    totals[unsigned(edge ^ (mean < 0))] += abs(mean)


@inline_function
def _write_item_mean(item: int, edge_range: range, state: _SweepState) -> float:
    edges, (_, gold, priors, means, outgoing), totals = state
    if jit.exceeds_cache(totals):
        for index in edge_range:
            jit.prefetch_by_edge(edges, index, means, totals)
    difference, total = _get_prior_terms(priors, item)
    for index in edge_range:
        difference += means[edges[index]]
        total += abs(means[edges[index]])
    outgoing[item] = difference / total if gold[item] < 0 else 2.0 * gold[item] - 1
    return total


@inline_function
def _send_item_mean(item: int, edge_range: range, state: _SweepState) -> float:
    edges, inputs, totals = state
    mean = inputs.outgoing[item]
    for index in edge_range:
        _accumulate_message(mean, totals, edges[index])
    return mean


@kernel
def _pass_node_messages(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _NodeInputs, out: FloatArray
) -> None:
    # The index of each store depends on a mean's sign, so a batch of means is computed first.
    for first in range(start, stop, _BATCH_SIZE):
        last, state = min(first + _BATCH_SIZE, stop), (edges, inputs, out)
        sweep_rows(_write_item_mean, first, last, indptr, inputs.groups, state)
        sweep_rows(_send_item_mean, first, last, indptr, inputs.groups, state)


@kernel
def _pass_edge_messages(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _EdgeInputs, out: FloatArray
) -> None:
    gold, priors, outgoing, betas = inputs
    for item in range(start, stop):
        difference, total = _get_prior_terms(priors, item)
        for index in get_edge_range(indptr, item):
            jit.prefetch_by_edge(edges, index, betas, out)
            incoming = _compute_cavity_message(betas, edges[index], outgoing[index])
            outgoing[index] = incoming
            difference += incoming
            total += abs(incoming)
        gold_label = gold[unsigned(item)]
        for index in get_edge_range(indptr, item):
            incoming = outgoing[index]
            if gold_label < 0:
                outgoing[index] = (difference - incoming) / (total - abs(incoming))
            else:
                outgoing[index] = 2.0 * gold_label - 1
            _accumulate_message(outgoing[index], out, edges[index])


@kernel
def _write_betas(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _Floats, scores: FloatArray
) -> None:
    priors, outgoing, workers = inputs
    for item in range(start, stop):
        row = jit.get_broadcast_row(priors, item)
        alpha, beta = priors[row, 0], priors[row, 1]
        for index in get_edge_range(indptr, item):
            incoming = workers[edges[index]]
            if len(outgoing):
                incoming = _compute_cavity_message(workers, edges[index], outgoing[index])
            alpha += max(incoming, 0.0)
            beta += max(-incoming, 0.0)
        scores[item, 0], scores[item, 1] = beta, alpha


@kernel
def _update_workers(start: int, stop: int, inputs: _Floats, outputs: _Floats) -> float:
    (totals, priors), (betas, means) = inputs, outputs
    change = 0.0
    for worker in jit.get_index_range(start, stop):
        betas[worker, 0] = alpha = priors[worker, 0] + totals[worker, 1]
        betas[worker, 1] = beta = priors[worker, 1] + totals[worker, 0]
        mean = (alpha - beta) / (alpha + beta)
        change = max(change, abs(mean - means[worker]))
        means[worker] = mean
    return change
