"""Belief propagation with one accuracy for each worker (Liu, Peng and Ihler 2012)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_number
from fastcrowd._runtime.jit import get_index_range, kernel, signed
from fastcrowd.graph import Graph
from fastcrowd.methods.base import Fit, FitOutput, FittedState, IterativeMethod, compute_max_change
from fastcrowd.methods.message_passing import base
from fastcrowd.methods.message_passing.bsp import index_messages
from fastcrowd.methods.message_passing.moments import Beliefs
from fastcrowd.methods.message_passing.moments.messages import read_message, write_message
from fastcrowd.methods.parameters import Beta, Betas, check_beta, check_betas
from fastcrowd.methods.state import StateLayout

type _Priors = tuple[IntArray, float]
type _Outputs = tuple[FloatArray, bool, FloatArray]

_MAX_FACTORS = 16  # A worker's mean is never within 1e-16 of ±1, so this many cannot underflow.


@dataclass(frozen=True, kw_only=True)
class BP(IterativeMethod):
    """Belief propagation for two classes, with one accuracy for each worker.

    Parameters
    ----------
    worker_prior : (float, float), default (2, 1)
        The Beta prior on accuracy. A symmetric prior starts from the majority vote.
    worker_priors : mapping or array, optional
        The (α, β) of individual workers: by id, or a row for each in order.
    positive_share : float, default 0.5
        The prior probability of the positive class.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    The worker update is that of `BSP`. With votes a = ±1, and t the worker's 2·accuracy − 1 with
    that vote left out, an item's log odds are as follows. On a tree they are exact. ::

        logit(positive_share) + Σ log((1 + a·t) / (1 − a·t))

    References
    ----------
    Liu, Peng and Ihler (2012). Variational inference for crowdsourcing. NIPS.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> fc.aggregate(fc.Votes([1], ["a"], ["yes"]), BP()).worker_beta.round(6).tolist()
    [[2.0, 1.0]]
    """

    name: ClassVar[str] = "bp"
    bytes_per_vote: ClassVar[int] = 30
    two_classes_only: ClassVar[bool] = True
    supports_prior: ClassVar[bool] = True

    tolerance: float = 1e-4
    worker_prior: Beta = (2.0, 1.0)
    worker_priors: Betas | None = None
    positive_share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_beta("worker_prior", self.worker_prior)
        check_betas("worker_priors", self.worker_priors)
        check_number("positive_share", self.positive_share, 1e-9, 1 - 1e-9)

    def get_state_layout(self, n_classes: int) -> StateLayout:
        return base.make_beta_layout("beta")

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        return _BPFit(self, graph, base.build_worker_priors(self, graph, prior_state))


class _BPFit(Fit):
    def __init__(self, method: BP, graph: Graph, priors: FloatArray) -> None:
        self.item_priors = graph.gold, float(method.positive_share)
        self.by_item, by_worker = index_messages(graph, np.arange(graph.n_items))
        self.workers = Beliefs(by_worker, priors)
        means = self.workers.means
        self.messages = np.repeat(np.where(means, means, 0.5), by_worker.degrees)
        self.beliefs = np.empty((graph.n_items, 2))

    def _update_items(self, messages: FloatArray, sends_messages: bool) -> FloatArray:
        outputs = messages, sends_messages, self.beliefs
        self.by_item.map_rows(_update_beliefs, self.item_priors, outputs, cost=2)
        return messages

    def step(self) -> float:
        previous_means = self.workers.means.copy()
        self.workers.update(self._update_items(self.messages, True), leave_out=True)
        return compute_max_change(previous_means, self.workers.means)

    def compute_scores(self) -> FloatArray:
        self._update_items(self.messages, False)
        return self.beliefs

    def compute_messages(self) -> dict[str, FloatArray]:
        indices, signs = self.by_item.neighbours, 2.0 * self.by_item.labels - 1
        to_worker = signs * self._update_items(self.messages.copy(), True)[indices]
        return {"to_item": self.messages[indices], "to_worker": to_worker}

    def get_output(self) -> FitOutput:
        return base.make_beta_output(self.workers.fit_betas())


@kernel
def _update_beliefs(
    start: int, stop: int, indptr: IntArray, edges: IntArray, priors: _Priors, outputs: _Outputs
) -> None:
    """Write each item's belief and, if `sends_messages`, its leave-one-out means."""
    (gold, class_prior), (messages, sends_messages, beliefs) = priors, outputs
    for item in range(start, stop):
        first, last = signed(indptr[item]), signed(indptr[item + 1])
        negative, positive, log_odds = 1 - class_prior, class_prior, 0.0
        for chunk in range(first, last, _MAX_FACTORS):
            for index in get_index_range(chunk, min(chunk + _MAX_FACTORS, last)):
                jit.prefetch(messages, jit.get_prefetch_edge(edges, index) >> 1)
                slope = read_message(messages, edges[index])
                negative, positive = negative * (1 - slope), positive * (1 + slope)
            if last - first > _MAX_FACTORS:
                negative, positive, log_odds = 1.0, 1.0, log_odds + np.log(positive / negative)
        if log_odds:
            negative, positive = np.exp(min(-log_odds, 0.0)), np.exp(min(log_odds, 0.0))
        if gold[item] >= 0:
            negative, positive = 1.0 - gold[item], 1.0 * gold[item]
        beliefs[item, 0], beliefs[item, 1] = negative, positive
        for index in get_index_range(first, last if sends_messages else first):
            slope = read_message(messages, edges[index])
            plus, minus = positive * (1 - slope), negative * (1 + slope)
            write_message(messages, edges[index], (plus - minus) / (plus + minus))
