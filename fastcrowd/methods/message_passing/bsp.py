"""Beta shape parameter estimation (de Alfaro, Polychronopoulos and Shavlovsky 2015, 3.2)."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import ByteArray, FloatArray, IntArray
from fastcrowd._runtime.errors import check_choice, check_flag
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.graph import CSR, Graph
from fastcrowd.graph.csr import CSRArrays, build_indptr, choose_index_dtype
from fastcrowd.methods.base import Fit, FitOutput, FittedState, compute_max_change
from fastcrowd.methods.message_passing import base
from fastcrowd.methods.message_passing.moments import EVALUATORS, Beliefs, Evaluator
from fastcrowd.methods.message_passing.moments.rules import MAX_EXACT_DEGREE
from fastcrowd.methods.state import StateLayout

type _CoinMessages = tuple[FloatArray, FloatArray]

_COIN_NAMES = "negative", "positive"


@dataclass(frozen=True, kw_only=True)
class BSP(base.BetaBeliefs):
    """Beta shape parameter estimation for two classes, by moment matching.

    Parameters
    ----------
    delta : float, default 3
        The workers' prior is Beta(1 + delta, 1).
    item_prior : (float, float), default (1, 1)
        The items' (α, β), where α stands for the positive class.
    item_priors, worker_priors : mapping or array, optional
        The (α, β) of individual items and workers: by id, or a row for each in order.
    self_influence : bool, default False
        If true, a message does not leave out the vote that it is sent along.
    two_coin : bool, default False
        Give each worker one Beta for positive items and one for negative items.
    evaluator : {"quadrature", "expansion"}
        "quadrature" is linear in a node's degree. "expansion" is a stable form of the paper's
        quadratic method. They agree to 1e-9.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    With z = 2y − 1, votes a = ±1, and t the mean of z at a vote's other end, a node has ::

        density(z) ∝ prior(z) · Π (1 + a·t·z)

    It sends the mean of z along each vote with that vote's factor left out, and reports the Beta
    with the same mean and variance. A gold item sends t = ±1.

    References
    ----------
    de Alfaro, Polychronopoulos and Shavlovsky (2015). Reliable aggregation of boolean
    crowdsourced tasks. Technical report UCSC-SOE-14-05.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1], ["a", "b", "c"], [1, 1, 0])
    >>> fc.aggregate(votes, BSP()).item_beta.round(2).tolist()
    [[1.56, 1.09]]
    """

    name: ClassVar[str] = "bsp"
    bytes_per_vote: ClassVar[int] = 40

    self_influence: bool = False
    two_coin: bool = False
    evaluator: Evaluator = "quadrature"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("self_influence", self.self_influence)
        check_flag("two_coin", self.two_coin)
        check_choice("evaluator", self.evaluator, EVALUATORS)

    def get_state_layout(self, n_classes: int) -> StateLayout:
        return base.make_beta_layout(*(_COIN_NAMES if self.two_coin else ["beta"]))

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        names = self.get_state_layout(2).by_worker
        priors = [base.build_worker_priors(self, graph, prior_state, name) for name in names]
        return (_TwoCoinFit if self.two_coin else _OneCoinFit)(self, graph, priors)


def index_messages(graph: Graph, items: IntArray) -> tuple[CSR, CSR]:
    """Return the items' and the workers' edges into one array that has a message for each vote.

    The array is in the order of the workers, and both sides update it in place. It holds t after
    the workers' update, and a·t after the items' update, so only the items' edges have signs.
    `items` is the order in which the items are updated. Each worker's messages follow it, so that
    a cache line is used completely once it is loaded.
    """
    indptr, dtype = build_indptr(graph.worker_degrees), choose_index_dtype(2 * graph.n_votes)
    item_edges = np.empty(graph.n_votes, dtype)
    _assign_indices(graph.by_item.arrays, items, indptr[:-1].copy(), item_edges)
    by_worker = CSR(indptr, np.arange(1, 2 * graph.n_votes, 2, dtype=dtype), 1, graph.n_votes)
    return CSR(graph.by_item.indptr, item_edges, 1, graph.n_votes), by_worker


class _OneCoinFit(Fit):
    def __init__(self, method: BSP, graph: Graph, coin_priors: list[FloatArray]) -> None:
        self.leave_out = not method.self_influence
        degrees = graph.by_item.degrees.clip(max=MAX_EXACT_DEGREE + 1)
        items = np.argsort(degrees.astype(np.uint8), kind="stable")
        self.by_item, by_worker = index_messages(graph, items)
        self.items = Beliefs(self.by_item, method.build_item_priors(graph), method.evaluator)
        self.coins = [Beliefs(by_worker, priors, method.evaluator) for priors in coin_priors]
        self.coin_messages = [np.repeat(coin.means, by_worker.degrees) for coin in self.coins]
        gold = np.repeat(graph.gold, graph.by_item.degrees) if graph.has_gold() else graph.gold[:0]
        edges = self.by_item.edges[np.flatnonzero(gold >= 0)]
        self.gold_indices, self.gold_slopes = edges >> 1, 2.0 * (edges & 1 == gold[gold >= 0]) - 1

    def compute_item_slopes(self) -> FloatArray:
        return self.coin_messages[0]

    def set_coin_slopes(self, item_messages: FloatArray) -> None:
        """With one coin, the items have written their messages over the workers'."""

    def _update_items(self, messages: FloatArray) -> FloatArray:
        self.items.update(messages, self.leave_out)
        messages[self.gold_indices] = self.gold_slopes
        return messages

    def step(self) -> float:
        previous_means = np.array([coin.means for coin in self.coins])
        self.set_coin_slopes(self._update_items(self.compute_item_slopes()))
        for coin, messages in zip(self.coins, self.coin_messages, strict=True):
            coin.update(messages, self.leave_out)
        return compute_max_change(previous_means, np.array([coin.means for coin in self.coins]))

    def compute_scores(self) -> FloatArray:
        self.items.update(self.compute_item_slopes(), self.leave_out, sends_means=False)
        return self.items.fit_betas()[:, ::-1].copy()

    def compute_messages(self) -> dict[str, FloatArray]:
        indices, signs = self.by_item.neighbours, 2.0 * self.by_item.labels - 1
        to_worker = signs * self._update_items(self.compute_item_slopes().copy())[indices]
        names = ["to_item"] if len(self.coins) == 1 else [f"to_item_{c}" for c in _COIN_NAMES]
        to_item = (messages[indices] for messages in self.coin_messages)
        return dict(zip(names, to_item, strict=True), to_worker=to_worker)

    def get_output(self) -> FitOutput:
        return base.make_beta_output(self.coins[0].fit_betas())


class _TwoCoinFit(_OneCoinFit):
    """A positive vote's factor is y·p₁ + (1 − y)(1 − p₀), which is linear in each variable.

    In centered terms, with z for the item, it is proportional to 2 + a·(t₁ − t₀) + a·(t₁ + t₀)·z.
    """

    def __init__(self, method: BSP, graph: Graph, coin_priors: list[FloatArray]) -> None:
        super().__init__(method, graph, coin_priors)
        self.votes, self.item_messages = np.empty(graph.n_votes, np.uint8), np.empty(graph.n_votes)
        self.votes[self.by_item.neighbours] = self.by_item.labels

    def compute_item_slopes(self) -> FloatArray:
        inputs = self.votes, tuple(self.coin_messages), self.item_messages
        threads.map_ranges(_write_item_slopes, len(self.votes), *inputs)
        return self.item_messages

    def set_coin_slopes(self, item_messages: FloatArray) -> None:
        inputs = self.votes, tuple(self.coin_messages), item_messages
        threads.map_ranges(_write_coin_slopes, len(self.votes), *inputs)

    def get_output(self) -> FitOutput:
        betas, columns = {}, {}
        for name, coin in zip(_COIN_NAMES, self.coins, strict=True):
            betas[name] = coin.fit_betas()
            columns[f"alpha_{name}"], columns[f"beta_{name}"] = betas[name].T
        return FitOutput(worker_columns=columns, state=partial(FittedState, {}, betas))


@kernel
def _assign_indices(csr: CSRArrays, items: IntArray, cursors: IntArray, out: IntArray) -> None:
    for item in items:
        for index in get_edge_range(csr.indptr, item):
            worker = unsigned(csr.edges[index] >> 1)
            out[index] = cursors[worker] << 1 | csr.edges[index] & 1
            cursors[worker] += 1


@kernel
def _write_item_slopes(
    start: int, stop: int, votes: ByteArray, coins: _CoinMessages, items: FloatArray
) -> None:
    negative, positive = coins
    for index in get_index_range(start, stop):
        vote, t0, t1 = 2.0 * votes[index] - 1, negative[index], positive[index]
        items[index] = min(max((t1 + t0) / ((1 + vote * t1) + (1 - vote * t0)), -1.0), 1.0)


@kernel
def _write_coin_slopes(
    start: int, stop: int, votes: ByteArray, coins: _CoinMessages, items: FloatArray
) -> None:
    negative, positive = coins
    for index in get_index_range(start, stop):
        vote = 2.0 * votes[index] - 1
        z, t0, t1 = vote * items[index], vote * negative[index], vote * positive[index]
        negative[index] = -vote * (1 - z) / (2 + t1 * (1 + z))
        positive[index] = vote * (1 + z) / (2 - t0 * (1 - z))
