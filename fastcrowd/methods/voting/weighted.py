"""Majority votes with a weight for each worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_choice, check_number, format_values
from fastcrowd._runtime.jit import get_edge_range, kernel, unsigned
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.methods import base
from fastcrowd.methods.base import Fit, FitOutput, FittedState, IterativeMethod, Schedule
from fastcrowd.methods.parameters import check_values, define_parameter
from fastcrowd.methods.voting.majority import count_votes

type _Inputs = tuple[int, IntArray]

_MAX_WEIGHT = 1e100  # A sum of such weights cannot overflow.


@dataclass(frozen=True, kw_only=True)
class WeightedMajority(IterativeMethod):
    """The weighted majority vote. The worker table gains `weight`.

    Parameters
    ----------
    weights : {"agreement", "gold"} or mapping, default "agreement"
        "agreement" is the proportion of a worker's votes that match the gold or else the majority.
        It is computed once, or repeatedly with ``iterations="converge"``. "gold" is the accuracy
        on gold items. A dict or a pandas series gives the weights by worker id.
    default_weight : float, optional
        For a worker who is not in `weights` (by default an error), or who has no vote on a gold
        item (by default the crowd's accuracy on gold).
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    `proba` is proportional to this score, after subtracting the lowest if any is negative. An item
    whose scores are all zero takes the unweighted majority. ::

        score[i,k] = Σ w[u]  over the workers u who gave label k to item i

    References
    ----------
    Li and Yu (2014), who bound the error rate of weighted majority voting.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1], ["a", "b", "c"], ["cat", "dog", "dog"])
    >>> fc.aggregate(votes, WeightedMajority(weights={"a": 6}, default_weight=1)).proba.tolist()
    [[0.75, 0.25]]
    """

    name: ClassVar[str] = "weighted-majority"
    returns_posteriors: ClassVar[bool] = False

    weights: Mapping[Any, float] | Literal["agreement", "gold"] = "agreement"
    default_weight: float | None = define_parameter(None, check_number, -_MAX_WEIGHT, _MAX_WEIGHT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.weights, str):
            check_choice("weights, if not a dict by worker,", self.weights, ("agreement", "gold"))
        else:
            check_values("weights", self.weights, -_MAX_WEIGHT, _MAX_WEIGHT)

    @property
    def needs_gold(self) -> bool:
        return self.weights == "gold"

    def get_default_schedule(self, graph: PartitionedGraph) -> Schedule:
        return Schedule(2, False, self.tolerance)

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        if isinstance(self.weights, str) and self.weights == "agreement":
            return _WeightedFit(graph, np.ones(graph.n_workers), is_adaptive=True)
        return _WeightedFit(graph, self._resolve_weights(graph), is_adaptive=False)

    def _resolve_weights(self, graph: Graph) -> FloatArray:
        default = self.default_weight
        if isinstance(self.weights, str):
            n_correct, n_compared = count_agreements(graph, graph.gold)
            if not n_compared.any():
                raise ValueError("weights='gold' requires votes on gold items; pass gold=")
            default = n_correct.sum() / n_compared.sum() if default is None else default
            return np.where(n_compared, n_correct / np.maximum(n_compared, 1), default)
        weights = graph.workers.build_table("weights", self.weights, default)
        if len(missing_workers := np.flatnonzero(np.isnan(weights))):
            ids = format_values(graph.workers.values[missing_workers].tolist())
            raise ValueError(
                f"weights lacks {len(missing_workers):,} of the workers ({ids}); "
                "add them or set default_weight"
            )
        return weights

    def compute_proba(self, scores: FloatArray) -> FloatArray | None:
        if scores.min() < 0:
            scores = scores - scores.min(axis=1, keepdims=True, initial=0)
        return super().compute_proba(scores)


@dataclass
class _WeightedFit(Fit):
    graph: Graph
    weights: FloatArray
    is_adaptive: bool

    def step(self) -> float:
        if not self.is_adaptive:
            return 0.0
        gold = self.graph.gold
        labels = np.where(gold < 0, self.compute_scores().argmax(axis=1), gold)
        n_correct, n_compared = count_agreements(self.graph, labels)
        previous_weights, self.weights = self.weights, n_correct / np.maximum(n_compared, 1)
        return base.compute_max_change(previous_weights, self.weights)

    def compute_scores(self) -> FloatArray:
        return count_weighted_votes(self.graph, self.weights)

    def get_output(self) -> FitOutput:
        return FitOutput(worker_columns={"weight": self.weights})


def count_weighted_votes(graph: Graph, weights: FloatArray) -> FloatArray:
    """Return `count_votes`, with unweighted counts for items whose weighted counts are all 0."""
    counts = count_votes(graph, weights)
    if weights.min(initial=1) <= 0 and (is_zero := ~counts.any(axis=1)).any():
        counts[is_zero] = count_votes(graph)[is_zero]
    return counts


def count_agreements(graph: Graph, codes: IntArray) -> FloatArray:
    """Return two rows: each worker's votes that match `codes`, and votes on items with a code."""
    inputs = graph.shift, codes.astype(np.int32)
    return graph.by_item.reduce_rows(_add_agreements, (graph.n_workers, 2), inputs).T


@kernel
def _add_agreements(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _Inputs, totals: FloatArray
) -> None:
    shift, codes = inputs
    mask = (1 << shift) - 1
    for item in range(start, stop):
        if codes[item] >= 0:
            for index in get_edge_range(indptr, item):
                jit.prefetch_row(totals, jit.get_prefetch_edge(edges, index) >> shift, 2)
                worker = unsigned(edges[index] >> shift)
                totals[worker, 0] += edges[index] & mask == codes[item]
                totals[worker, 1] += 1
