"""EBCC: enhanced Bayesian classifier combination (Li, Rubinstein and Cohn 2019)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import digamma, entr, gammaln

from fastcrowd._runtime import memory
from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import check_count, check_number
from fastcrowd.graph import Graph
from fastcrowd.methods.base import Fit, FitOutput, FittedState
from fastcrowd.methods.confusion import posteriors, restarts
from fastcrowd.methods.confusion.cells import Cells, CellVotes, index_votes_by_cell
from fastcrowd.methods.confusion.matrices import Estimator
from fastcrowd.methods.parameters import Beta, check_beta, define_parameter
from fastcrowd.methods.voting.majority import apply_gold, compute_vote_proportions

_DEFAULT_SUBTYPES, _MAX_TOTAL_SUBTYPES = 10, 100


@dataclass(frozen=True, kw_only=True)
class EBCC(restarts.MultiStartMethod):
    """Enhanced Bayesian classifier combination, whose class subtypes model correlated errors.

    Parameters
    ----------
    subtypes : int, optional
        The number for each class. By default 10, or fewer to keep the total within 100, since time
        and memory are proportional to it.
    subtype_prior : float, default 0.1
        The sum of the shapes of the prior on π. A small value leaves most subtypes unused.
    worker_prior : (float, float), default (4, 1)
        The shapes of the prior on v, for the correct label and for each incorrect one.
    starts, seed : int, default 1 and 0
        The number of fits, of which that with the highest evidence bound is kept, and their seed.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    Worker u has label probabilities v[u,k,m] for subtype m of class k. With Dirichlet posteriors
    on v, on the class proportions τ and on the subtype proportions π, mean field alternates::

        ρ[i,k,m] ∝ exp(E log τ[k] + E log π[k,m] + Σ E log v[u,k,m,l])  over the votes (u, l) on i
        each Dirichlet's shapes = its prior's + the sum of ρ over its items

    It starts from the majority vote, split at random among the subtypes, whose totals are also
    the prior on τ. `result.parameters` has "class_prior" and "subtype_shares".

    References
    ----------
    Li, Rubinstein and Cohn (2019). Exploiting worker correlation for label aggregation in
    crowdsourcing.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 2], list("abcabc"), [0, 0, 1, 1, 1, 0])
    >>> fc.aggregate(votes, EBCC(starts=3)).labels.tolist()
    [0, 1]
    """

    name: ClassVar[str] = "ebcc"
    default_max_iterations: ClassVar[int] = 500

    tolerance: float = 1e-3
    subtypes: int | None = define_parameter(None, check_count)
    subtype_prior: float = define_parameter(0.1, check_number, 1e-6, 1e9)
    worker_prior: Beta = define_parameter((4.0, 1.0), check_beta)

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        cells = Cells.from_graph(graph)
        csr = index_votes_by_cell(graph, cells)
        width = graph.n_classes * self.count_subtypes(graph.n_classes)
        n_rows = (2 * self.starts + 2) * cells.shape[0] + 2 * graph.n_items
        memory.require_bytes(8 * n_rows * width, f"ebcc with {width:,} subtypes in total")
        fits = [_EBCCFit(self, graph, cells, csr, rng) for rng in self.spawn_generators()]
        return restarts.MultiStartFit(fits)

    def count_subtypes(self, n_classes: int) -> int:
        return self.subtypes or max(1, min(_DEFAULT_SUBTYPES, _MAX_TOTAL_SUBTYPES // n_classes))


class _EBCCFit(restarts.SingleStartFit):
    """Tables have a column for each subtype, class by class. `counts` ends with the items' row."""

    def __init__(
        self, method: EBCC, graph: Graph, cells: Cells, csr: CellVotes, rng: np.random.Generator
    ) -> None:
        self.method, self.graph, self.cells, self.csr = method, graph, cells, csr
        self.subtypes = method.count_subtypes(graph.n_classes)
        self.estimator = Estimator(np.array([method.worker_prior], float), False, "variational")

        is_voted = csr.degrees > 0
        proportions = compute_vote_proportions(graph)[is_voted]
        self.class_shapes = np.maximum(proportions.sum(axis=0), 1e-6)
        proba = np.zeros((graph.n_items, graph.n_classes, self.subtypes))
        splits = rng.dirichlet(np.ones(self.subtypes), proportions.shape)
        proba[is_voted] = splits * proportions[..., None]
        self.counts = posteriors.count_by_cell(graph, csr, proba.reshape(graph.n_items, -1))
        self.likelihoods = np.zeros_like(self.counts[:-1])
        self.has_estimates = False

    def step(self) -> float:
        if self.has_estimates and self.graph.has_gold():
            self.counts = posteriors.count_by_cell(self.graph, self.csr, self._infer_items())
        elif self.has_estimates:
            model = self.likelihoods, self._get_prior()
            self.counts = posteriors.compute_expected_counts(self.graph, self.csr, *model)
        self.has_estimates = True
        # One subtype of every class makes an ordinary confusion matrix.
        changes = self.estimator.update_likelihoods(self.cells, self.counts[:-1], self.likelihoods)
        return float(changes.reshape(-1, self.subtypes).sum(axis=0).max())

    def _get_shapes(self) -> tuple[FloatArray, FloatArray]:
        """Return the shapes of the Dirichlets on τ and on π."""
        items = self.counts[-1].reshape(-1, self.subtypes)
        subtype_shapes = self.method.subtype_prior / self.subtypes + items
        return self.class_shapes + items.sum(axis=1), subtype_shapes

    def _get_prior(self) -> FloatArray:
        classes, subtypes = map(_compute_expected_log, self._get_shapes())
        return np.maximum(np.exp(classes[:, None] + subtypes), posteriors.MIN_LIKELIHOOD).ravel()

    def _infer_items(self) -> FloatArray:
        model = self.likelihoods, self._get_prior()
        proba = posteriors.infer_posteriors(self.graph, self.csr, *model)
        return apply_gold(proba, self.graph.gold, self.subtypes)

    def compute_scores(self) -> FloatArray:
        if not self.has_estimates:
            return compute_vote_proportions(self.graph)
        return self._infer_items().reshape(self.graph.n_items, -1, self.subtypes).sum(axis=2)

    def compute_objective(self) -> float:
        """Return the evidence lower bound, up to terms that all starts share.

        A Dirichlet with shapes prior + n has the KL divergence Σ n·E log p − log B(shapes).
        """
        if not self.has_estimates:
            return 0.0
        prior, counts, proba = self._get_prior(), self.counts[:-1], self._infer_items()
        # log P(votes) is Σ n·E log p with the next counts n, plus the entropy.
        changes = posteriors.count_by_cell(self.graph, self.csr, proba) - self.counts
        bound = (changes * np.log(np.vstack([self.likelihoods, prior]))).sum()
        bound += entr(proba[self.csr.degrees > 0]).sum()
        for shapes in self._get_shapes():
            bound += gammaln(shapes).sum() - gammaln(shapes.sum(axis=-1)).sum()

        (correct, incorrect), n_classes = self.method.worker_prior, self.graph.n_classes
        is_correct = self.cells.labels[:, None] == np.arange(n_classes).repeat(self.subtypes)
        prior_total = correct + (n_classes - 1) * incorrect
        totals = np.full((self.graph.n_workers, len(prior)), prior_total, float)
        np.add.at(totals, self.cells.workers, counts)
        shapes = counts + np.where(is_correct, correct, incorrect)
        return float(bound + (gammaln(shapes).sum() - gammaln(totals).sum()))

    def get_output(self) -> FitOutput:
        classes, subtypes = self._get_shapes()
        proportions = subtypes / subtypes.sum(axis=1, keepdims=True)
        estimates = {"class_prior": classes / classes.sum(), "subtype_shares": proportions}
        return FitOutput(parameters=estimates)


def _compute_expected_log(shapes: FloatArray) -> FloatArray:
    return digamma(shapes) - digamma(shapes.sum(axis=-1, keepdims=True))
