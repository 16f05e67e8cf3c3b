"""BWA: the Bayesian weighted average (Li, Rubinstein and Cohn 2019)."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from fastcrowd._runtime import jit, memory, threads
from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd._runtime.errors import check_number
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.graph.bipartite import Graph
from fastcrowd.graph.csr import CSR, CSRArrays
from fastcrowd.methods.base import Fit, FitOutput, FittedState, IterativeMethod
from fastcrowd.methods.candidates import Candidates, find_candidates
from fastcrowd.methods.parameters import define_parameter
from fastcrowd.methods.scores import SparseProba

_MIN_ERROR = 1e-9  # Unanimous votes would otherwise give infinite weights.
# Without a vote, z is about λ·mean(z)·ε. Below this it is negligible, since errors are squared.
_NEGLIGIBLE_VALUE = 1e-4
_MIN_SPARSE_GAIN = 8  # Skipping classes is faster if it leaves at most one in this many.


@dataclass(frozen=True, kw_only=True)
class BWA(IterativeMethod):
    """The Bayesian weighted average. The worker table gains a `weight` for each class.

    Parameters
    ----------
    worker_strength : float, default 15
        a, the pseudocount of the prior on a worker's precision.
    item_strength : float, default 1
        λ, the precision of the prior on an item.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    For each class, a vote y is 1 for that class and otherwise 0. It is the item's value z plus
    Gaussian noise with its worker's precision v. Starting from the majority vote::

        v[u] = (a + n[u]) / (a·ε + Σ (z[i] − y[u,i])²)  over the worker's n items
        z[i] = (λ·mean(z) + Σ v[u]·y[u,i]) / (λ + Σ v[u])  over the item's workers

    ε is the initial mean of z·(1 − z) over the votes, times 4·(1 − 1/classes). `proba` is ∝ z.
    With hundreds of classes, the updates omit the z of a rare class on items where it has no vote.

    References
    ----------
    Li, Rubinstein and Cohn (2019). Truth inference at scale.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 2, 3, 3], list("abcabcac"), [0, 0, 1, 1, 1, 0, 1, 0])
    >>> fc.aggregate(votes, BWA()).labels.tolist()
    [0, 1, 1]
    """

    name: ClassVar[str] = "bwa"
    default_max_iterations: ClassVar[int] = 500
    returns_posteriors: ClassVar[bool] = False
    has_sparse_scores: ClassVar[bool] = True

    tolerance: float = 1e-5
    worker_strength: float = define_parameter(15.0, check_number, 1e-6, 1e9)
    item_strength: float = define_parameter(1.0, check_number, 1e-6, 1e9)

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        n_classes, n_voted = graph.n_classes, max(graph.by_item.n_filled_rows, 1)
        job = f"bwa on {graph.n_workers:,} workers and {n_classes:,} classes"
        memory.require_bytes(4 * 8 * graph.n_workers * n_classes, job)
        indptr, classes, proportions = candidates = find_candidates(graph, n_classes)
        votes = np.repeat(graph.by_item.degrees * (graph.gold < 0), np.diff(indptr)) * proportions
        squares = np.bincount(classes, votes * (1 - proportions), n_classes)
        error = np.maximum(squares / max(graph.n_votes, 1) * 4 * (1 - 1 / n_classes), _MIN_ERROR)
        means = np.bincount(classes, proportions, n_classes) / n_voted
        frequent = np.flatnonzero(self.item_strength * means * error > _NEGLIGIBLE_VALUE)
        if _MIN_SPARSE_GAIN * (len(frequent) + len(classes) / n_voted + 2) > n_classes:
            return _BWAFit(self, graph, error)
        candidates = find_candidates(graph, n_classes, frequent) if len(frequent) else candidates
        return _SparseFit(self, graph, error, candidates)


class _Model(NamedTuple):
    votes: CSRArrays
    gold: IntArray
    classes: Sized
    prior_errors: FloatArray  # a·ε, by class.
    inverse_counts: FloatArray  # 1 / (a + n), by worker.
    weights: FloatArray  # Workers × classes.
    prior_precision: float
    prior_means: FloatArray


class _BWAFit(Fit):
    """The initial model has equal weights and no item prior, which gives the vote proportions."""

    weights_order: ClassVar[Literal["C", "F"]] = "C"

    def __init__(self, method: BWA, graph: Graph, error: FloatArray) -> None:
        self.graph, self.item_strength = graph, float(method.item_strength)
        inputs = graph.by_item.arrays, graph.gold, jit.make_static_size(graph.n_classes)
        priors = method.worker_strength * error, 1 / (method.worker_strength + graph.worker_degrees)
        weights = np.ones((graph.n_workers, graph.n_classes), order=self.weights_order)
        self.model = _Model(*inputs, *priors, weights, 0.0, np.zeros(graph.n_classes))

    def step(self) -> float:
        totals, change_bits = self._update_workers()
        means = totals / max(self.graph.by_item.n_filled_rows, 1)
        self.model = self.model._replace(prior_precision=self.item_strength, prior_means=means)
        return float(np.int64(max(change_bits)).view(np.float64))

    def _update_workers(self) -> tuple[FloatArray, list[int]]:
        """Return each class's total z, and the largest `_store_variance` of each task."""
        n_workers, n_classes = self.model.weights.shape
        shape = n_workers + 1, n_classes
        totals = self.graph.by_item.reduce_rows(_add_errors, shape, self.model, cost=n_classes / 2)
        args = _update_weights, n_workers, self.model, totals
        return totals[-1], threads.map_ranges(*args, cost=n_classes)

    def compute_scores(self) -> FloatArray | SparseProba:
        return _compute_averages(self.graph, self.model)

    def get_output(self) -> FitOutput:
        return FitOutput(worker_columns={"weight": self.model.weights})


class _SparseFit(_BWAFit):
    """Classes are independent, so each is fitted in turn, on the items where it is a candidate."""

    weights_order = "F"  # Each class's weights are contiguous.

    def __init__(self, method: BWA, graph: Graph, error: FloatArray, table: Candidates) -> None:
        super().__init__(method, graph, error)
        self.candidates, gold = table, graph.gold
        items = np.repeat(np.arange(graph.n_items), np.diff(table.indptr))
        is_other = table.classes != gold[items]
        # A gold class is fitted on its item, whether or not it has a vote there.
        gold_items = np.flatnonzero((gold >= 0) & (graph.by_item.degrees > 0))
        classes = np.append(table.classes[is_other], gold[gold_items])
        items, shape = np.append(items[is_other], gold_items), (graph.n_classes, graph.n_items)
        self.by_class = CSR.from_coo(classes, items, np.zeros_like(items), shape, 0)

    def _update_workers(self) -> tuple[FloatArray, list[int]]:
        totals = np.zeros(self.graph.n_classes)
        cost = self.graph.n_votes / self.graph.n_items * 2
        return totals, self.by_class.map_rows(_fit_classes, self.model, totals, cost=cost)

    def compute_scores(self) -> SparseProba:
        graph, (indptr, classes, _) = self.graph, self.candidates
        model = self.model._replace(weights=self.model.weights.copy("C"))
        class_weights = model.prior_means / model.weights.mean(axis=0)
        table = indptr, classes, np.empty(len(classes)), np.empty(graph.n_items), class_weights
        args = _write_sparse_averages, graph.n_items, model, table
        threads.map_ranges(*args, cost=graph.n_classes)
        return _SparseAverages(*table, graph=graph, model=model)


@dataclass(frozen=True, eq=False, kw_only=True)
class _SparseAverages(SparseProba):
    """Exact stored values and row totals. The remainder is divided exactly only in `to_dense`."""

    graph: Graph
    model: _Model

    def to_dense(self) -> FloatArray:
        table = _compute_averages(self.graph, self.model)
        table[np.isnan(table[:, 0])] = 1
        return np.divide(table, table.sum(axis=1, keepdims=True), out=table)


def _compute_averages(graph: Graph, model: _Model) -> FloatArray:
    job = f"bwa on {graph.n_items:,} items and {graph.n_classes:,} classes"
    memory.require_bytes(16 * graph.n_items * graph.n_classes, job)
    values = np.empty((graph.n_items, graph.n_classes))
    threads.map_ranges(_write_averages, graph.n_items, model, values, cost=graph.n_classes)
    return values


@jit.inline_function
def _average_votes(item: int, model: _Model, value: FloatArray, total_weight: FloatArray) -> None:
    """Write each class's z to `value`."""
    (indptr, edges, shift), weights = model.votes, model.weights
    for k in get_index_range(0, len(value)):
        total_weight[k] = model.prior_precision
        value[k] = model.prior_precision * model.prior_means[k]
    for index in get_edge_range(indptr, item):
        jit.prefetch_row(weights, jit.get_prefetch_edge(edges, index) >> shift, len(value))
        worker, label = unsigned(edges[index] >> shift), unsigned(edges[index] & (1 << shift) - 1)
        value[label] += weights[worker, label]
        for k in get_index_range(0, len(value)):
            total_weight[k] += weights[worker, k]
    for k in get_index_range(0, len(value)):
        value[k] /= total_weight[k]


@kernel
def _write_averages(start: int, stop: int, model: _Model, values: FloatArray) -> None:
    value, scratch = jit.allocate_scratch(model.classes), jit.allocate_scratch(model.classes)
    for item in get_index_range(start, stop):
        _average_votes(item, model, value, scratch)
        for k in get_index_range(0, len(value)):
            values[item, k] = value[k]


@kernel
def _write_sparse_averages(start: int, stop: int, model: _Model, table: tuple[Array, ...]) -> None:
    indptr, classes, values, remainder, class_weights = table
    value, scratch = jit.allocate_scratch(model.classes), jit.allocate_scratch(model.classes)
    for item in get_index_range(start, stop):
        _average_votes(item, model, value, scratch)
        total = other_total = other_weight = 0.0
        for k in get_index_range(0, len(value)):
            total += value[k]
        for index in get_edge_range(indptr, item):
            values[index], value[classes[index]] = value[classes[index]] / total, 0.0
        for k in get_index_range(0, len(value)):
            other_total += value[k]
            other_weight += class_weights[k] * (value[k] > 0)
        remainder[item] = other_total / total / other_weight if other_weight else 0.0


@kernel
def _add_errors(
    start: int, stop: int, indptr: IntArray, edges: IntArray, model: _Model, totals: FloatArray
) -> None:
    """Add squared errors to each worker's row, and the items' values to the last row."""
    value, scratch = jit.allocate_scratch(model.classes), jit.allocate_scratch(model.classes)
    shift, gold = model.votes.shift, model.gold
    for item in get_index_range(start, stop):
        edge_range, truth = get_edge_range(indptr, item), gold[item]
        if not len(edge_range):
            continue
        _average_votes(item, model, value, scratch)
        for k in get_index_range(0, len(value)):
            value[k] = value[k] if truth < 0 else signed(k) == truth
            totals[unsigned(len(totals) - 1), k] += value[k]
        for index in edge_range:
            jit.prefetch_row(totals, jit.get_prefetch_edge(edges, index) >> shift, len(value))
            worker, label = unsigned(edges[index] >> shift), edges[index] & (1 << shift) - 1
            for k in get_index_range(0, len(value)):
                totals[worker, k] += (value[k] - (k == unsigned(label))) ** 2


@jit.inline_function
def _store_variance(model: _Model, worker: int, k: int, error: float) -> int:
    """Return the change in the variance as bits, whose maximum is the same but vectorises."""
    variance = (model.prior_errors[k] + error) * model.inverse_counts[worker]
    change = np.float64(abs(variance - 1 / model.weights[worker, k]))
    model.weights[worker, k] = 1 / variance
    return signed(change.view(np.int64))


@kernel
def _update_weights(start: int, stop: int, model: _Model, errors: FloatArray) -> int:
    change_bits = 0
    for worker in get_index_range(start, stop):
        for k in get_index_range(0, len(model.classes)):
            change_bits = max(change_bits, _store_variance(model, worker, k, errors[worker, k]))
    return change_bits


@kernel
def _fit_classes(
    start: int, stop: int, offsets: IntArray, items: IntArray, model: _Model, totals: FloatArray
) -> int:
    """Do the work of `_add_errors` and `_update_weights`, one class at a time."""
    (indptr, edges, shift), gold, n_workers = model.votes, model.gold, len(model.weights)
    weights, errors = np.empty(n_workers), np.empty(n_workers)
    indicator = np.zeros(1 << shift)  # A lookup avoids an unpredictable branch on each label.
    mask, change_bits = (1 << shift) - 1, 0
    for k in get_index_range(start, stop):
        for worker in get_index_range(0, n_workers):  # A sequential copy loads the cache fastest.
            weights[worker], errors[worker] = model.weights[worker, k], 0.0
        indicator[k] = 1.0
        for candidate in get_edge_range(offsets, k):
            jit.prefetch(edges, indptr[jit.get_prefetch_edge(items, candidate)])
            item, total_weight = unsigned(items[candidate]), model.prior_precision
            value = total_weight * model.prior_means[k]
            for index in get_edge_range(indptr, item):
                weight = weights[unsigned(edges[index] >> shift)]
                value += weight * indicator[unsigned(edges[index] & mask)]
                total_weight += weight
            value = value / total_weight if gold[item] < 0 else indicator[gold[item]]
            totals[k] += value
            for index in get_edge_range(indptr, item):
                error = value - indicator[unsigned(edges[index] & mask)]
                errors[unsigned(edges[index] >> shift)] += error**2
        for worker in get_index_range(0, n_workers):
            change_bits = max(change_bits, _store_variance(model, worker, k, errors[worker]))
        indicator[k] = 0.0
    return change_bits
