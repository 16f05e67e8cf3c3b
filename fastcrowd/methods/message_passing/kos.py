"""KOS: linear message passing (Karger, Oh and Shah 2011)."""

from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
lazy from pandas.util import hash_array
lazy from scipy.special import ndtri

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.errors import check_count, check_flag, warn
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.graph.components import find_components
from fastcrowd.graph.sweep import RowGroups, sweep_rows
from fastcrowd.methods.base import Fit, FitOutput, FittedState
from fastcrowd.methods.message_passing import base

type _NodeInputs = tuple[RowGroups, FloatArray, FloatArray, bool, bool]
type _SweepState = tuple[IntArray, _NodeInputs, FloatArray]
type _Floats = tuple[FloatArray, ...]
type _SignInputs = tuple[FloatArray, FloatArray, bool, FloatArray]

_MAX_MESSAGE = 2.0**300  # An iteration multiplies a message by less than 2^100.
_ZERO_TOLERANCE = 1e-9  # A sum this small relative to its terms is rounding error.
_MAX_DEGREE_VARIATION = 0.75  # The coefficient of variation above which KOS warns.


@dataclass(frozen=True, kw_only=True)
class KOS(base.MessagePassing):
    """Linear message passing for two classes on regular graphs. It gives no probabilities.

    Parameters
    ----------
    regularised : bool, default False
        Divide x[i→u] by the square root of the item's degree.
    self_influence : bool, default False
        Leave nothing out of the sums (de Alfaro et al. 2015, equation 1).
    seed : int, optional
        Draw the initial y from N(1, 1). By default it is 1.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    For votes a = ±1 of workers u on items i::

        x[i→u] = Σ a[v,i] · y[v→i]  over the item's other workers v
        y[u→i] = Σ a[u,j] · x[j→u]  over the worker's other items j
        label(i) = sign Σ a[u,i] · y[u→i]

    The last sum is the column `item_score` of the item table. An item takes the majority vote if
    that is zero, as it is in a component that is a tree.

    References
    ----------
    Karger, Oh and Shah (2011). Iterative learning for reliable crowdsourcing systems. NIPS.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 2, 2], ["a", "b", "a", "b"], [1, 1, 0, 0])
    >>> fc.aggregate(votes, KOS(iterations=5)).labels.tolist()
    [1, 0]
    """

    name: ClassVar[str] = "kos"
    runs_on_cluster: ClassVar[bool] = True

    regularised: bool = False
    self_influence: bool = False
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("regularised", self.regularised)
        check_flag("self_influence", self.self_influence)
        if self.seed is not None:
            check_count("seed", self.seed, 0)

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        counts, sums, squares = base.summarize_degrees(graph, _sum_degree_moments).T
        if (counts * squares > (1 + _MAX_DEGREE_VARIATION**2) * sums**2).any():
            warn(
                "KOS is made for regular graphs, and these degrees are far from even; "
                "it may be less accurate than a majority vote, so prefer method='auto'"
            )
        return _KOSFit(self, graph)

    def compute_proba(self, scores: FloatArray) -> None:
        return None


class _KOSFit(Fit):
    """The state is each worker's sum T, and the backtracking terms to subtract from sums.

    With y[u→i] = T[u] − a·x[i→u], an item's sum is S = Σ a·T[u] − Σ x[i→u]. Without
    regularization the second term is (degree − 1) times the previous S, and likewise for workers,
    so each node needs one backtracking term. With regularization, each edge needs one.
    """

    def __init__(self, method: KOS, graph: PartitionedGraph) -> None:
        self.method, self.graph = method, graph
        self.roots, is_in_tree = find_components(graph)
        self.reliability = np.where(is_in_tree, 0.0, 1.0)
        if method.seed is not None and method.self_influence:
            self.reliability *= 1 + draw_keyed_normal(method.seed, graph.workers.compute_hashes())
        self.relative_reliability = self.reliability.copy()

        self.backtracks = graph.map_partitions(_initialize_backtracks, method, is_in_tree)
        self.item_sums = graph.map_partitions(_allocate_item_sums)
        self.is_in_tree = is_in_tree
        self.to_worker: FloatArray | None = None  # Only `compute_messages` needs each edge's x.
        self.worker_backtracks, self.backtrack_counts = np.zeros((2, graph.n_workers))
        if not (method.regularised or method.self_influence):
            self.backtrack_counts += graph.worker_degrees - 1
            self.worker_backtracks += graph.worker_degrees * self.reliability
            if method.seed is not None:
                self.worker_backtracks += graph.sum_partitions(_sum_noise, method.seed, is_in_tree)

    def step(self) -> float:
        graph, method = self.graph, self.method
        totals = graph.sum_partitions(_pass_messages, method, self.reliability, self.backtracks)
        maxima = np.zeros(graph.n_workers)
        outputs = self.worker_backtracks, self.reliability, self.relative_reliability, maxima
        change, is_in_range = _update_workers(totals, self.roots, self.backtrack_counts, outputs)
        if not is_in_range:
            # Powers of two are exact, and with one for each component none underflows.
            factors = np.ldexp(1.0, -np.frexp(maxima)[1])[self.roots]
            self.reliability *= factors
            self.worker_backtracks *= factors
            graph.collect_partitions(_rescale_backtracks, method, factors, self.backtracks)
            if self.to_worker is not None:
                self.to_worker *= factors[cast(Graph, graph).by_item.neighbours]
        return change

    def compute_scores(self) -> FloatArray:
        args = self.method, self.reliability, self.backtracks, self.item_sums
        return self.graph.map_partitions(_score_items, *args)

    def compute_messages(self) -> dict[str, FloatArray]:
        graph, method = cast(Graph, self.graph), self.method
        csr, signs = graph.by_item, 2.0 * graph.by_item.labels - 1
        to_item, to_worker = self.reliability[csr.neighbours], self.item_sums[csr.rows]
        if not method.self_influence:
            if self.to_worker is not None:
                to_item -= signs * self.to_worker
            elif method.seed is not None:
                to_item += _draw_noise(graph, method.seed, self.is_in_tree)
            to_worker -= signs * to_item
        if method.regularised:
            to_worker /= np.sqrt(csr.degrees[csr.rows])
        self.to_worker = to_worker
        return {"to_item": to_item, "to_worker": to_worker}

    def get_output(self) -> FitOutput:
        return FitOutput({"reliability": self.relative_reliability}, {"item_score": self.item_sums})


def draw_keyed_normal(seed: int, *keys: IntArray) -> FloatArray:
    """Draw from N(0, 1) as a function of `seed` and uint64 `keys`, independently of row order."""
    state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for key in keys:
        state = hash_array(state ^ key)
    return ndtri(((state >> np.uint64(12)) + 0.5) / 2**52)


def _sum_degree_moments(degrees: IntArray) -> list[Any]:
    return [np.count_nonzero(degrees), degrees.sum(), degrees @ degrees]


def _has_edge_backtracks(method: KOS) -> bool:
    return bool(method.regularised and not method.self_influence)


def _draw_noise(graph: Graph, seed: int, is_in_tree: BoolArray) -> FloatArray:
    """Return each initial message minus 1."""
    workers = graph.by_item.neighbours
    keys = graph.items.compute_hashes()[graph.by_item.rows], graph.workers.compute_hashes()[workers]
    return np.where(is_in_tree[workers], 0.0, draw_keyed_normal(seed, *keys))


def _sum_noise(graph: Graph, seed: int, is_in_tree: BoolArray) -> FloatArray:
    noise = _draw_noise(graph, seed, is_in_tree)
    return np.bincount(graph.by_item.neighbours, noise, graph.n_workers).astype(np.float64)


def _allocate_item_sums(graph: Graph) -> FloatArray:
    return np.empty(graph.n_items)


def _initialize_backtracks(graph: Graph, method: KOS, is_in_tree: BoolArray) -> FloatArray:
    csr = graph.by_item
    if method.seed is None or method.self_influence:
        return np.zeros(graph.n_votes if _has_edge_backtracks(method) else graph.n_items)
    backtracks = np.where(csr.labels, -1, 1) * _draw_noise(graph, method.seed, is_in_tree)
    if _has_edge_backtracks(method):
        return backtracks
    return np.bincount(csr.rows, backtracks, graph.n_items).astype(np.float64)


def _pass_messages(
    graph: Graph, method: KOS, reliability: FloatArray, backtracks: FloatArray
) -> FloatArray:
    csr, weights = graph.by_item, base.build_signed_table(reliability)
    if _has_edge_backtracks(method):
        totals = csr.reduce_rows(_pass_edge_messages, weights.shape, (weights, backtracks))
    else:
        csr, groups = csr.grouped
        inputs = groups, weights, backtracks, bool(method.regularised), bool(method.self_influence)
        totals = csr.reduce_rows(_pass_node_messages, weights.shape, inputs)
    return totals[1::2] - totals[::2]


def _rescale_backtracks(graph: Graph, method: KOS, factors: FloatArray, out: FloatArray) -> None:
    csr = graph.by_item
    if _has_edge_backtracks(method):
        out *= factors[csr.neighbours]
    elif graph.n_votes:
        out *= factors[csr.edges.take(csr.indptr[:-1], mode="clip") >> 1]


def _score_items(
    graph: Graph, method: KOS, reliability: FloatArray, backtracks: FloatArray, sums: FloatArray
) -> FloatArray:
    scores = np.empty((graph.n_items, 2))
    inputs = base.build_signed_table(reliability), backtracks, _has_edge_backtracks(method), sums
    graph.by_item.map_rows(_write_signs, inputs, scores)
    return scores


@jit.inline_function
def _update_item(item: int, edge_range: range, state: _SweepState) -> float:
    edges, (_, weights, backtracks, regularised, self_influence), totals = state
    total, degree = -backtracks[item], signed(edge_range.stop) - signed(edge_range.start)
    for index in edge_range:
        total += weights[edges[index]]
    scale = 1 / np.sqrt(degree) if regularised else 1.0
    for index in edge_range:
        totals[edges[index]] += scale * total
    backtracks[item] = (0 if self_influence else degree - 1) * total
    return total


@kernel
def _pass_node_messages(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _NodeInputs, out: FloatArray
) -> None:
    sweep_rows(_update_item, start, stop, indptr, inputs[0], (edges, inputs, out))


@kernel
def _pass_edge_messages(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _Floats, totals: FloatArray
) -> None:
    weights, backtracks = inputs
    for item in range(start, stop):
        total, degree = 0.0, 0
        for index in get_edge_range(indptr, item):
            jit.prefetch_by_edge(edges, index, weights, totals)
            backtracks[index] = weights[edges[index]] - backtracks[index]
            total += backtracks[index]
            degree += 1
        scale = 1 / np.sqrt(degree)
        for index in get_edge_range(indptr, item):
            backtracks[index] = (total - backtracks[index]) * scale
            totals[edges[index]] += backtracks[index]


@kernel
def _write_signs(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _SignInputs, out: FloatArray
) -> None:
    weights, backtracks, has_edge_backtracks, sums = inputs
    for item in get_index_range(start, stop):
        total = 0.0 if has_edge_backtracks else -backtracks[item]
        magnitude, vote_margin = abs(total), 0
        for index in get_edge_range(indptr, item):
            backtrack = backtracks[index] if has_edge_backtracks else 0.0
            total += weights[edges[index]] - backtrack
            magnitude += abs(weights[edges[index]]) + abs(backtrack)
            vote_margin += 2 * signed(edges[index] & 1) - 1
        sums[item] = total
        if abs(total) <= _ZERO_TOLERANCE * magnitude:
            sums[item], total = 0.0, vote_margin
        out[item, 0], out[item, 1] = total <= 0, total >= 0


@kernel
def _update_workers(
    totals: FloatArray, roots: IntArray, backtrack_counts: FloatArray, outputs: _Floats
) -> tuple[float, bool]:
    """Return the largest change relative to its component's maximum, and if all are in range."""
    backtracks, reliability, relative_reliability, maxima = outputs
    for worker in range(len(roots)):
        reliability[worker] = value = totals[worker] - backtracks[worker]
        backtracks[worker] = backtrack_counts[worker] * value
        if abs(value) > maxima[roots[worker]]:
            maxima[roots[worker]] = abs(value)
    change, is_in_range = 0.0, True
    for worker in range(len(roots)):
        maximum = maxima[roots[worker]] or 1.0
        is_in_range &= 1 / _MAX_MESSAGE < maximum < _MAX_MESSAGE
        relative = reliability[worker] / maximum
        change = max(change, abs(relative - relative_reliability[worker]))
        relative_reliability[worker] = relative
    return change, is_in_range
