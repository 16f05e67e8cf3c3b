"""The default method for classes."""

from dataclasses import dataclass
from typing import ClassVar

from fastcrowd.graph import PartitionedGraph
from fastcrowd.methods.auto.constants import ITERATION_COUNT
from fastcrowd.methods.auto.evidence import Evidence
from fastcrowd.methods.auto.fit import AutoFit
from fastcrowd.methods.auto.state import get_state_layout
from fastcrowd.methods.base import Fit, FittedState, IterativeMethod, Schedule
from fastcrowd.methods.state import StateLayout


@dataclass(frozen=True, kw_only=True)
class Auto(IterativeMethod):
    """The default: one confusion model, pooled with the vote proportions and then calibrated.

    Parameters
    ----------
    iterations : int, "converge" or None
        The number of item updates, by default 11. One gives the majority vote.
    tolerance : float
        With "converge", the change in every worker's accuracy at which the fit stops.

    Notes
    -----
    Worker u gives label l to an item of class k with the probability
    ``(n[u, l, k] + 20 * m[u, l, k]) / (n[u, k] + 20)``. The expected counts n leave that item out,
    and the prior mean m follows from the worker's accuracy and label bias. With the posterior q,
    class k scores ``proportion[k] - weight * log(1 + log(max(q) / q[k]))``. The weight falls to 0
    as errors correlate. A learned map turns the scores into probabilities, which any gold then
    corrects. docs/auto.md has all the equations.

    References
    ----------
    Dawid and Skene (1979), "Maximum likelihood estimation of observer error-rates using the EM
    algorithm", Applied Statistics 28(1).

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 2], list("abcabc"), [0, 0, 1, 1, 1, 0])
    >>> fc.aggregate(votes, Auto()).labels.tolist()
    [0, 1]
    """

    name: ClassVar[str] = "auto"
    runs_on_cluster: ClassVar[bool] = True
    supports_prior: ClassVar[bool] = True
    has_sparse_scores: ClassVar[bool] = True
    voter_breaks_ties: ClassVar[bool] = True
    bytes_per_vote: ClassVar[int] = 20

    tolerance: float = 3e-3

    def get_state_layout(self, n_classes: int) -> StateLayout:
        return get_state_layout(n_classes)

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        return AutoFit(graph, prior_state)

    def get_default_schedule(self, graph: PartitionedGraph) -> Schedule:
        # A fixed count keeps the result continuous in the votes, and limits drift from them.
        return Schedule(ITERATION_COUNT, False, self.tolerance)


@dataclass(frozen=True, kw_only=True)
class AutoWithEvidence(Auto):
    """`Auto`, bound to the probabilities that come with one set of votes."""

    evidence: Evidence

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        return AutoFit(graph, prior_state, self.evidence)
