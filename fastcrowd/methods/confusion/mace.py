"""MACE: multi-annotator competence estimation (Hovy et al. 2013)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.special import entr

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_flag, check_number
from fastcrowd.graph import Graph
from fastcrowd.methods.base import Fit, FitOutput, FittedState, compute_max_change
from fastcrowd.methods.candidates import NO_CANDIDATES, Candidates, find_candidates
from fastcrowd.methods.confusion import odds, posteriors, restarts
from fastcrowd.methods.confusion.cells import Cells, CellVotes, index_votes_by_cell
from fastcrowd.methods.confusion.matrices import compute_exp_digamma
from fastcrowd.methods.parameters import Beta, check_beta, define_parameter
from fastcrowd.methods.scores import MAX_DENSE_CLASSES, SparseProba


@dataclass(frozen=True, kw_only=True)
class MACE(restarts.MultiStartMethod):
    """Multi-annotator competence estimation. The worker table gains `competence`, which is θ.

    Parameters
    ----------
    variational : bool, default True
        Apply exp(digamma) to the shapes before normalizing. If false, this is smoothed EM.
    competence_prior : (float, float), default (0.5, 0.5)
        The shapes of the Beta prior on θ.
    strategy_prior : float, default 10
        The shape of the symmetric Dirichlet prior on ξ.
    starts, seed : int, default 1 and 0
        The number of fits, of which the most likely is kept, and the seed of all but the first.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    Classes are equally likely. Worker u knows the class with probability θ[u], and otherwise
    draws a label from ξ[u], which is ``result.parameters["strategy"][u]``::

        P(label l | class k) = θ[u]·[l = k] + (1 − θ[u])·ξ[u,l]

    References
    ----------
    Hovy, Berg-Kirkpatrick, Vaswani and Hovy (2013). Learning whom to trust with MACE. NAACL.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 2], list("abcabc"), [0, 0, 1, 1, 1, 1])
    >>> fc.aggregate(votes, MACE()).labels.tolist()
    [0, 1]
    """

    name: ClassVar[str] = "mace"
    has_sparse_scores: ClassVar[bool] = True

    tolerance: float = 1e-4
    variational: bool = define_parameter(True, check_flag)
    competence_prior: Beta = (0.5, 0.5)
    strategy_prior: float = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        min_shape = 0.01 if self.variational else 1e-12  # exp(digamma) underflows near zero.
        check_beta("competence_prior", self.competence_prior, min_shape)
        check_number("strategy_prior", self.strategy_prior, min_shape, 1e9)

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        is_sparse = graph.n_classes > MAX_DENSE_CLASSES
        cells = Cells.from_graph(graph, n_tables=0 if is_sparse else 4)
        candidates = find_candidates(graph, graph.n_classes) if is_sparse else NO_CANDIDATES
        inputs = self, graph, cells, index_votes_by_cell(graph, cells), candidates
        thetas = [np.full(graph.n_workers, 0.5)]
        thetas += [rng.uniform(0.2, 0.8, graph.n_workers) for rng in self.spawn_generators()[1:]]
        fit_class = _SparseFit if is_sparse else _MACEFit
        return restarts.MultiStartFit([fit_class(*inputs, theta) for theta in thetas])


@dataclass(frozen=True, eq=False)
class Strategies:
    """A lazy array of ξ, workers × labels, indexed by worker position."""

    cells: Cells
    spam_counts: FloatArray
    prior: float

    def __getitem__(self, index: int | slice | IntArray) -> FloatArray:
        csr, size = self.cells.by_worker, self.cells.n_classes
        rows = np.arange(csr.n_rows)[index]
        counts = csr_array((self.spam_counts, self.cells.labels, csr.indptr), (csr.n_rows, size))
        shapes = counts[np.atleast_1d(rows)].toarray().reshape(*np.shape(rows), size) + self.prior
        return shapes / shapes.sum(axis=-1, keepdims=True)


@dataclass
class _MACEFit(restarts.SingleStartFit):
    """For each cell, `cell_theta` is θ, `spam` is (1 − θ)·ξ, and `votes` is the number of votes."""

    method: MACE
    graph: Graph
    cells: Cells
    csr: CellVotes
    candidates: Candidates
    competence: FloatArray

    def __post_init__(self) -> None:
        self.votes, self.spam_counts = self.csr.neighbour_degrees, np.zeros(self.cells.shape[0])
        self.cell_theta = self.competence[self.cells.workers]
        self.spam = (1 - self.cell_theta) / self.graph.n_classes

    def _build_model(self) -> tuple[FloatArray, FloatArray]:
        size = self.graph.n_classes
        likelihoods = np.repeat(self.spam, size)
        likelihoods[self.cells.diagonal] += self.cell_theta
        return likelihoods.reshape(-1, size), np.full(size, 1 / size)

    def _compute_logits(self) -> FloatArray:
        """Return the log of the factor by which a vote in each cell multiplies its label's odds."""
        return np.log(1 + self.cell_theta / self.spam)

    def _transform_shapes(self, shapes: FloatArray) -> FloatArray:
        return compute_exp_digamma(shapes) if self.method.variational else shapes

    def _count_correct(self) -> FloatArray:
        """Return the expected number of each cell's votes that are correct."""
        counts = posteriors.compute_expected_counts(self.graph, self.csr, *self._build_model())
        return counts.take(self.cells.diagonal)

    def step(self) -> float:
        graph, workers, transform = self.graph, self.cells.workers, self._transform_shapes
        n_informed = self._count_correct() * self.cell_theta / (self.cell_theta + self.spam)
        self.spam_counts = np.maximum(self.votes - n_informed, 0)
        n_spam = np.bincount(workers, self.spam_counts, graph.n_workers).astype(np.float64)
        n_known = np.maximum(graph.worker_degrees - n_spam, 0)

        (alpha, beta), prior = self.method.competence_prior, self.method.strategy_prior
        total = transform(graph.worker_degrees.astype(np.float64) + float(alpha + beta))
        self.cell_theta = (transform(n_known + alpha) / total)[workers]
        scale = transform(n_spam + beta) / total / transform(n_spam + graph.n_classes * prior)
        spam = scale[workers] * transform(self.spam_counts + prior)
        self.spam = np.maximum(spam, posteriors.MIN_LIKELIHOOD)

        previous_competence = self.competence
        self.competence = (n_known + alpha) / (n_known + n_spam + alpha + beta)
        return compute_max_change(previous_competence, self.competence)

    def compute_scores(self) -> FloatArray | SparseProba:
        return posteriors.infer_posteriors(self.graph, self.csr, *self._build_model())

    def compute_objective(self) -> float:
        """Return the expected log joint plus the entropy, which is log P(votes) plus a constant."""
        joint = self.votes * np.log(self.spam) + self._count_correct() * self._compute_logits()
        return float(joint.sum() + self._compute_entropies()[self.graph.gold < 0].sum())

    def _compute_entropies(self) -> FloatArray:
        proba = posteriors.infer_posteriors(self.graph, self.csr, *self._build_model())
        return np.einsum("ik->i", entr(proba))

    def get_output(self) -> FitOutput:
        strategy = Strategies(self.cells, self.spam_counts, self.method.strategy_prior)
        return FitOutput({"competence": self.competence}, parameters={"strategy": strategy})


class _SparseFit(_MACEFit):
    """The same fit for many classes, which scores only those with votes."""

    def _get_inputs(self) -> tuple[Graph, Candidates, FloatArray]:
        return self.graph, self.candidates, self._compute_logits().take(self.csr.edges)

    def _count_correct(self) -> FloatArray:
        _, correctness = odds.infer_sparse_posteriors(*self._get_inputs())
        return np.bincount(self.csr.edges, correctness, len(self.votes))

    def _compute_entropies(self) -> FloatArray:
        proba, _ = odds.infer_sparse_posteriors(*self._get_inputs())
        entropies = (self.graph.n_classes - np.diff(proba.indptr)) * entr(proba.remainder)
        return entropies + np.bincount(proba.rows, entr(proba.values), len(entropies))

    def compute_scores(self) -> SparseProba:
        return odds.compute_sparse_scores(*self._get_inputs())
