"""The EM family (Dawid and Skene 1979; Liu, Peng and Ihler 2012)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_choice, check_flag, check_number
from fastcrowd._runtime.jit import kernel, signed, unsigned
from fastcrowd.encoding import Ids
from fastcrowd.graph import CSR, Graph, PartitionedGraph
from fastcrowd.methods import parameters
from fastcrowd.methods.base import Fit, FitOutput, FittedState, IterativeMethod
from fastcrowd.methods.confusion import pooling, posteriors
from fastcrowd.methods.confusion.cells import Cells, index_votes_by_cell
from fastcrowd.methods.confusion.matrices import ESTIMATES, Confusions, Estimate, Estimator
from fastcrowd.methods.confusion.posteriors import MIN_LIKELIHOOD
from fastcrowd.methods.parameters import MIN_SHAPE, Beta, check_beta, check_betas
from fastcrowd.methods.state import ArraySpec, StateLayout
from fastcrowd.methods.voting.majority import compute_vote_proportions

# The default prior, for each true class: the correct votes, and all incorrect votes together.
_CORRECT_PSEUDOCOUNT, _ERROR_PSEUDOCOUNT = 1.0, 0.5


@dataclass(frozen=True, kw_only=True)
class DawidSkene(IterativeMethod):
    """Expectation maximization with a confusion matrix for each worker.

    Parameters
    ----------
    one_coin : bool, default False
        Give each worker one accuracy, with uniformly distributed errors, in place of π.
    estimate : {"mean", "mode", "variational"}
        The point estimate of π from its Dirichlet: the mean (AMF), the mode (EM), or the
        exponential of the expected log (mean field, or IBCC).
    smoothing : float, default 1
        Scales the default prior, which is one correct vote and half an incorrect one. 0 gives the
        maximum likelihood. For the mode, 1 is added to each shape.
    worker_prior : (float, float), optional
        Replaces that prior by the shapes for the correct label and for each incorrect one; with
        `one_coin`, a Beta on the accuracy.
    worker_priors : mapping or array, optional
        The same for individual workers: by id, or a row for each in order.
    class_prior : mapping, sequence, "uniform" or "learn", optional
        Fixed proportions, by class or in sorted order. By default they are learned with a full
        matrix and uniform with `one_coin`, as in the papers.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    Worker u gives label l to an item of class k with probability π[u,k,l]. `result.parameters`
    has "class_prior", and "confusion", which is π. Starting from the majority vote::

        q[i,k] ∝ prior[k] · Π π[u,k,l]  over the votes (u, l) on item i
        π[u,k] ← Dirichlet(prior shapes + Σ q[i,k] over u's votes for each label)

    References
    ----------
    Dawid and Skene (1979). Maximum likelihood estimation of observer error-rates using the EM
    algorithm. Applied Statistics 28.

    Liu, Peng and Ihler (2012). Variational inference for crowdsourcing. NIPS.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 2], list("abcabc"), [0, 0, 1, 1, 1, 0])
    >>> fc.aggregate(votes, DawidSkene()).labels.tolist()
    [0, 1]
    """

    name: ClassVar[str] = "dawid-skene"
    runs_on_cluster: ClassVar[bool] = True
    supports_prior: ClassVar[bool] = True

    tolerance: float = 1e-4
    one_coin: bool = False
    estimate: Estimate = "mean"
    smoothing: float = 1.0
    worker_prior: Beta | None = None
    worker_priors: parameters.Betas | None = None
    class_prior: Mapping[Any, float] | Sequence[float] | Literal["uniform", "learn"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("one_coin", self.one_coin)
        check_choice("estimate", self.estimate, ESTIMATES)
        check_number("smoothing", self.smoothing, 0.01 if self.estimate == "variational" else 0)
        min_shape = 1 if self.estimate == "mode" else MIN_SHAPE  # The mode must be unique.
        if self.worker_prior is not None:
            check_beta("worker_prior", self.worker_prior, min_shape)
        check_betas("worker_priors", self.worker_priors, min_shape)
        prior = self.class_prior
        if isinstance(prior, Mapping | list | tuple | np.ndarray):
            for proportion in prior.values() if isinstance(prior, Mapping) else prior:
                check_number("each proportion in class_prior", proportion, MIN_LIKELIHOOD)
        else:
            check_choice("class_prior, if not proportions,", prior, ("uniform", "learn", None))

    def bind_classes(self, classes: Ids) -> Self:
        if self.class_prior is None or isinstance(self.class_prior, str):
            return self
        proportions = parameters.resolve_class_prior(self.class_prior, classes)
        return replace(self, class_prior=tuple(proportions.tolist()))

    def get_state_layout(self, n_classes: int) -> StateLayout:
        matrix = ArraySpec((n_classes, n_classes), MIN_LIKELIHOOD, 1)
        counts, prior = (
            ArraySpec((n_classes**2,), block_length=n_classes),
            ArraySpec((2,), MIN_SHAPE),
        )
        shared_state = {"class_counts": ArraySpec((n_classes,)), "crowd": matrix}
        return StateLayout(shared_state, {"counts": counts, "prior": prior})

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        # Digamma does not scale with the counts, so variational workers cannot be pooled.
        can_pool = not (prior_state or self.worker_priors) and self.estimate != "variational"
        if can_pool and isinstance(graph, Graph) and pooling.has_many_singletons(graph):
            return _PooledFit(self, *pooling.pool_singletons(graph))
        return DawidSkeneFit(self, graph, prior_state)

    def get_prior_shapes(self, n_classes: int) -> Beta:
        if self.worker_prior is not None:
            return self.worker_prior
        error = _ERROR_PSEUDOCOUNT / (1 if self.one_coin else max(n_classes - 1, 1))
        base = float(self.estimate == "mode")
        return base + self.smoothing * _CORRECT_PSEUDOCOUNT, base + self.smoothing * error


class DawidSkeneFit(Fit):
    """`counts` has a row for each cell, and a last one for the classes."""

    def __init__(
        self, method: DawidSkene, graph: PartitionedGraph, prior_state: FittedState | None
    ) -> None:
        self.method, self.graph = method, graph
        self.degrees = graph.worker_degrees
        self.n_votes = max(int(self.degrees.sum()), 1)
        self.cells = Cells.from_graph(graph, prior_state and prior_state.by_worker["counts"])
        self.csrs = graph.map_partitions(index_votes_by_cell, self.cells)
        individual = graph.workers.build_table("worker_priors", method.worker_priors, (0.0, 0.0))
        self.prior_counts: FloatArray | None = None
        if prior_state:
            individual = np.where(individual, individual, prior_state.by_worker["prior"])
            counts = self.cells.from_sparse(prior_state.by_worker["counts"])
            self.prior_counts = np.vstack([counts, prior_state.shared["class_counts"]])
        self.worker_shapes = individual  # Zeros for a worker who has the default prior.
        priors = np.array([method.get_prior_shapes(graph.n_classes)], np.float64)
        if prior_state or method.worker_priors:
            priors = np.where(individual, individual, priors)
        self.estimator = Estimator(priors, method.one_coin, method.estimate)
        self.likelihoods = np.zeros(self.cells.shape)
        self.counts = np.zeros((len(self.likelihoods) + 1, graph.n_classes))
        self.has_estimates = prior_state is not None
        # Gold, a prior state or a user's prior identifies the orientation of the classes.
        self.may_swap_classes = graph.n_classes == 2 and not (
            prior_state
            or method.worker_prior
            or method.worker_priors
            or isinstance(method.class_prior, tuple)
            or any(graph.collect_partitions(Graph.has_gold))
        )
        if prior_state:
            self._update_parameters(self.counts)
            is_unknown = np.diff(prior_state.by_worker["counts"].indptr) == 0
            rows = (is_unknown & ~self.worker_shapes.any(axis=1))[self.cells.workers]
            self.likelihoods[rows] = prior_state.shared["crowd"][self.cells.labels[rows]]

    def step(self) -> float:
        if self.has_estimates:
            args = self.csrs, self.likelihoods, self.estimate_class_prior()
            counts = self.graph.sum_partitions(posteriors.compute_expected_counts, *args)
        else:
            counts = self.graph.sum_partitions(_count_majority, self.csrs)
        self.has_estimates = True
        cell_inputs = self.cells.by_worker.edges, self.degrees
        if self.may_swap_classes and _are_classes_swapped(*cell_inputs, counts.ravel()):
            counts = counts[:, ::-1].copy()
        return self._update_parameters(counts)

    def _update_parameters(self, counts: FloatArray) -> float:
        self.counts = counts if self.prior_counts is None else counts + self.prior_counts
        # The change is averaged over votes, so that a worker with few cannot delay convergence.
        changes = self.estimator.update_likelihoods(self.cells, self.counts[:-1], self.likelihoods)
        return float(changes.sum() / self.n_votes)

    def estimate_class_prior(self) -> FloatArray:
        method = self.method
        rule: Any = method.class_prior or ("uniform" if method.one_coin else "learn")
        if rule == "learn":
            proportions = self.counts[-1] + method.smoothing + MIN_LIKELIHOOD
        else:
            proportions = np.ones(self.graph.n_classes) if rule == "uniform" else np.array(rule)
        return np.maximum(proportions / proportions.sum(), MIN_LIKELIHOOD)

    def compute_scores(self) -> FloatArray:
        if not self.has_estimates:
            return self.graph.map_partitions(compute_vote_proportions)
        model = self.likelihoods, self.estimate_class_prior()
        return self.graph.map_partitions(posteriors.infer_posteriors, self.csrs, *model)

    def get_output(self) -> FitOutput:
        confusions = self._build_confusions()
        estimates = {"class_prior": self.estimate_class_prior(), "confusion": confusions}
        state = partial(_build_state, confusions, self.counts[-1], self.worker_shapes)
        return FitOutput(parameters=estimates, state=state)

    def _build_confusions(self) -> Confusions:
        return Confusions((self.cells, self.counts[:-1]), self.estimator)


class _PooledFit(DawidSkeneFit):
    """A fit on the graph of worker pools, whose output describes the individual workers."""

    def __init__(self, method: DawidSkene, graph: Graph, pools: pooling.Pools) -> None:
        super().__init__(method, graph, None)
        self.pools, self.worker_estimator = pools, self.estimator
        self.estimator = self.estimator.scale_to_pools(pools)
        self.degrees = graph.worker_degrees // pools.sizes
        self.worker_shapes = np.zeros((len(pools.worker_pools), 2))

    def _build_confusions(self) -> Confusions:
        return Confusions((self.cells, self.counts[:-1]), self.worker_estimator, self.pools)


def _build_state(
    confusions: Confusions, class_counts: FloatArray, worker_shapes: FloatArray
) -> FittedState:
    (cells, counts), n_classes = confusions.by_cell, len(class_counts)
    pooled_counts = _ERROR_PSEUDOCOUNT / n_classes + _CORRECT_PSEUDOCOUNT * np.eye(n_classes)
    np.add.at(pooled_counts, cells.labels, counts)
    shared_state = {
        "class_counts": class_counts,
        "crowd": pooled_counts / pooled_counts.sum(axis=0),
    }
    return FittedState(shared_state, {"counts": cells.to_sparse(counts), "prior": worker_shapes})


def _count_majority(graph: Graph, csr: CSR) -> FloatArray:
    return posteriors.count_by_cell(graph, csr, compute_vote_proportions(graph))


@kernel
def _are_classes_swapped(keys: IntArray, degrees: IntArray, counts: FloatArray) -> bool:
    """Return whether swapping the two classes, which fits equally well, favours more workers."""
    balance = 0.0
    for cell in range(len(keys)):
        margin = (counts[2 * cell + 1] - counts[2 * cell]) * (2 * signed(keys[cell] & 1) - 1)
        balance += margin / (degrees[unsigned(keys[cell] >> 1)] + 1)
    return balance < -1e-6
