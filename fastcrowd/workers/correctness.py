"""Whether each vote is correct: known where its item has gold, and a probability elsewhere."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.graph import CSR, Graph
from fastcrowd.methods.auto.constants import ACCURACY_PSEUDOCOUNT
from fastcrowd.workers.reference_model import ReferenceModel
from fastcrowd.workers.statistics import divide_or_default

_N_SUMS = 6


class VoteCorrectness:
    """The parameters have a value for each edge of `csr`, and the other arrays for each worker.

    Parameters
    ----------
    predicted
        The probability that the vote is correct, ignoring its item's gold.
    correct
        The same, but 0 or 1 where the vote is `on_gold`.
    chance_accuracy
        The accuracy of a uniformly random answer.
    """

    def __init__(
        self,
        csr: CSR,
        predicted: FloatArray,
        correct: FloatArray,
        on_gold: BoolArray,
        chance_accuracy: float,
    ) -> None:
        self.csr, self.predicted, self.correct, self.on_gold = csr, predicted, correct, on_gold
        self.chance_accuracy, self.n_votes = chance_accuracy, csr.neighbour_degrees
        shape = csr.n_neighbours, _N_SUMS
        sums = csr.reduce_rows(_sum_votes, shape, csr.shift, predicted, correct, on_gold).T
        # A vote is checked if its item has gold or another vote.
        n_predicted, n_correct, self.n_checked, variance, n_gold, n_gold_correct = sums.copy()
        self.n_gold = n_gold.astype(np.int64)
        self.gold_accuracy = divide_or_default(n_gold_correct, n_gold)
        self.agreement = divide_or_default(n_correct, self.n_votes, 0).clip(0, 1)
        self.mean_predicted = divide_or_default(n_predicted, self.n_votes, 0)
        # The effective sample size, in votes on gold. By Louis' missing-information formula, a vote
        # counts as 1 minus the fraction of its correctness' variance that the other votes leave.
        crowd_accuracy = (n_correct.sum() + 1) / (len(correct) + 2)
        accuracy = n_correct + ACCURACY_PSEUDOCOUNT * crowd_accuracy
        accuracy /= self.n_votes + ACCURACY_PSEUDOCOUNT
        n_missing = variance / (accuracy * (1 - accuracy))
        self.n_effective = np.maximum(self.n_checked - n_missing, n_gold)

    @classmethod
    def from_model(cls, model: ReferenceModel, gold_authors: list[tuple[Any, Any]]) -> Self:
        """A vote that is itself the source of the gold is treated as if its item had none."""
        graph, csr, predicted = model.graph, model.graph.by_item, model.vote_correctness
        correct, on_gold = predicted, np.zeros(graph.n_votes, bool)
        if graph.has_gold():
            gold = np.repeat(graph.gold, csr.degrees)
            on_gold = (gold >= 0) & ~(graph.is_cast_by(gold_authors) if gold_authors else on_gold)
            correct = np.where(on_gold, csr.labels == gold, predicted)
        return cls(csr, predicted, correct, on_gold, 1 / max(graph.n_classes, 1))

    @classmethod
    def from_options(cls, options: Sequence[VoteCorrectness]) -> VoteCorrectness:
        """A multi-label answer is correct only if it is correct on every option."""
        return reduce(cls._intersect_votes, options)

    @property
    def items(self) -> IntArray:
        return self.csr.rows.astype(np.intp)

    @property
    def workers(self) -> IntArray:
        return self.csr.neighbours.astype(np.intp)

    def _intersect_votes(self, other: VoteCorrectness) -> VoteCorrectness:
        keys, other_keys = (part.items * len(self.n_votes) + part.workers for part in (self, other))
        csr = self.csr
        is_shared = is_other_shared = np.ones(len(keys), bool)
        if not np.array_equal(keys, other_keys):  # Evenly split repeats remove an option's vote.
            is_shared, is_other_shared = np.isin(keys, other_keys), np.isin(other_keys, keys)
            csr = csr.select(is_shared)
        return VoteCorrectness(
            csr,
            self.predicted[is_shared] * other.predicted[is_other_shared],
            self.correct[is_shared] * other.correct[is_other_shared],
            self.on_gold[is_shared] & other.on_gold[is_other_shared],
            self.chance_accuracy * other.chance_accuracy,
        )


def count_by_class(graph: Graph, posteriors: FloatArray, correct: FloatArray) -> FloatArray:
    """Return workers × classes counts: votes for the class, correct ones, and its items seen."""
    shape, arguments = (graph.n_workers, 3, graph.n_classes), (graph.shift, posteriors, correct)
    return graph.by_item.reduce_rows(_count_by_class, shape, *arguments).transpose(1, 0, 2)


@kernel
def _count_by_class(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    shift: int,
    posteriors: FloatArray,
    correct: FloatArray,
    counts: FloatArray,
) -> None:
    for item in get_index_range(start, stop):
        for edge_index in get_edge_range(indptr, item):
            edge = signed(edges[edge_index])
            worker, label = unsigned(edge >> shift), unsigned(edge & (1 << shift) - 1)
            counts[worker, 0, label] += 1
            counts[worker, 1, label] += correct[edge_index]
        for code in get_index_range(0, posteriors.shape[1]):
            probability = posteriors[item, code]
            for edge_index in get_edge_range(indptr, item):
                counts[unsigned(signed(edges[edge_index]) >> shift), 2, code] += probability


@kernel
def _sum_votes(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    shift: int,
    predicted: FloatArray,
    correct: FloatArray,
    on_gold: BoolArray,
    sums: FloatArray,
) -> None:
    for item in get_index_range(start, stop):
        votes = get_edge_range(indptr, item)
        for edge_index in votes:
            worker, value = unsigned(signed(edges[edge_index]) >> shift), correct[edge_index]
            sums[worker, 0] += predicted[edge_index]
            sums[worker, 1] += value
            if len(votes) > 1 or on_gold[edge_index]:
                sums[worker, 2] += 1
                sums[worker, 3] += value * (1 - value)
            if on_gold[edge_index]:
                sums[worker, 4] += 1
                sums[worker, 5] += value
