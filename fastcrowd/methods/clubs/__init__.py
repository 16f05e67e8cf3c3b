"""Crowd labelling using Bayesian statistics (Khattak, Salleb-Aouissi and Raja)."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import ConvergenceWarning, check_count, check_number, warn
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.methods.base import Fit, FitOutput, FittedState, Method, Schedule
from fastcrowd.methods.clubs.model import SD_PRIORS, GoldVotes, Posterior
from fastcrowd.methods.clubs.sampler import run_chains
from fastcrowd.methods.parameters import define_parameter
from fastcrowd.methods.state import ArraySpec, StateLayout
from fastcrowd.methods.voting.majority import sum_votes

_MAX_RHAT, _MIN_ESS = 1.05, 100  # Beyond these, the intervals are unreliable.


@dataclass(frozen=True, kw_only=True)
class CLUBS(Method):
    """Crowd labelling using Bayesian statistics: an item response model fitted on gold items.

    Parameters
    ----------
    log_clarity_sd : float, optional
        The prior standard deviation of log δ; by default 0.75/√(votes on a gold item). A much
        larger one lets the fit favour one class spuriously.
    chains, warmup, draws : int, default 4, 200 and 500
        The number of MCMC chains, and of the draws that each discards and then keeps.
    seed : int, default 0
        The seed of the chains.

    Notes
    -----
    With prevalence γ, ability π, difficulty β and clarity δ, for worker j's vote for class c::

        P(the vote on item i is correct) = logistic(δ[i] · (γ[c] + π[j,c] − β[i]))

    On items without gold, a vote's weight is that probability, averaged over the posterior and
    over new items, and `proba` is each class's proportion of the weight. `result.parameters` has
    the mean, 95% interval, R-hat and effective sample size of each parameter.

    References
    ----------
    Khattak, Salleb-Aouissi and Raja. Accurate crowd-labeling using item response theory. Poster.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes, truth = fc.simulate(200, 2, 2, graph="regular", crowd=[0.95, 0.55])
    >>> ability = fc.aggregate(votes, CLUBS(), gold=truth[:50]).parameters["ability"]
    >>> (ability.mean[0] > ability.mean[1]).tolist()
    [True, True]
    """

    name: ClassVar[str] = "clubs"
    returns_posteriors: ClassVar[bool] = False
    supports_prior: ClassVar[bool] = True

    log_clarity_sd: float | None = define_parameter(None, check_number, 0.001, 3)
    chains: int = define_parameter(4, check_count)
    warmup: int = define_parameter(200, check_count)
    draws: int = define_parameter(500, check_count, 4)
    seed: int = define_parameter(0, check_count, 0)

    @property
    def needs_gold(self) -> bool:
        return True

    def get_state_layout(self, n_classes: int) -> StateLayout:
        def make_spec(*shape: int) -> ArraySpec:
            return ArraySpec((*shape, 2), (-50, 1e-9), 50)  # A mean and a standard deviation.

        weight = ArraySpec((n_classes,), 1e-12, 1)
        shared = {"spreads": len(SD_PRIORS), "level": 1, "offset": n_classes}
        return StateLayout(
            {name: make_spec(size) for name, size in shared.items()} | {"weight": weight},
            {"skill": make_spec(), "knack": make_spec(n_classes), "weight": weight},
        )

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        return _CLUBSFit(self, graph, prior_state)

    def get_schedule(self, graph: PartitionedGraph) -> Schedule:
        return Schedule(2)  # The single step between the two item updates runs the whole MCMC.


class _CLUBSFit(Fit):
    def __init__(self, method: CLUBS, graph: Graph, prior_state: FittedState | None) -> None:
        self.method, self.graph, self.prior_state = method, graph, prior_state
        self.gold_items = np.flatnonzero((graph.gold >= 0) & (graph.by_item.degrees > 0))
        if prior_state is None and not len(self.gold_items):
            raise ValueError(
                "clubs is fitted on gold items, and no item with votes has a gold label; "
                "pass about 20 or more as gold, or use a method that requires none, such as 'auto'"
            )
        self.state = prior_state
        self.posterior: Posterior | None = None

    def step(self) -> float:
        if not len(self.gold_items):
            return 0.0
        method = self.method
        votes = GoldVotes.from_graph(self.graph, self.gold_items, method.log_clarity_sd)
        rng = np.random.default_rng(method.seed)
        target = votes.build_target(self.prior_state)
        samples = run_chains(target, rng.spawn(method.chains), method.warmup, method.draws)
        self.posterior = Posterior(votes, samples, rng)
        self.state = self.posterior.build_state(self.prior_state)

        rhat, ess = self.posterior.rhat, self.posterior.ess
        if rhat <= _MAX_RHAT and ess >= _MIN_ESS:
            return 0.0
        warn(
            f"the chains of clubs have not mixed (R-hat up to {rhat:.2f}, effective sample size "
            f"down to {ess:.0f}); raise draws and warmup, as in "
            f"CLUBS(draws={max(4 * method.draws, 500)}, warmup={max(2 * method.warmup, 200)})",
            ConvergenceWarning,
        )
        return np.inf

    def get_weights(self) -> FloatArray:
        """Return workers × classes: the probability that a vote on a new item is correct."""
        if self.state is None:
            return np.ones((self.graph.n_workers, self.graph.n_classes))
        weights = self.state.by_worker["weight"]
        return np.where(weights > 0, weights, self.state.shared["weight"])

    def compute_scores(self) -> FloatArray:
        csr = self.graph.by_item
        return sum_votes(self.graph, self.get_weights()[csr.neighbours, csr.labels])

    def get_output(self) -> FitOutput:
        export_state = partial(FittedState, *self.state) if self.state else None
        output = FitOutput({"weight": self.get_weights()}, state=export_state)
        if self.posterior:
            summaries = self.posterior.summaries
            output.worker_columns |= summaries["ability"].to_columns("ability")
            for name in "difficulty", "clarity":
                output.item_columns |= summaries[name].to_columns(name)
            output.parameters = summaries | {"rhat": self.posterior.rhat, "ess": self.posterior.ess}
        return output
