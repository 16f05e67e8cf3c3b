"""The default method for ratings, in which each worker has a bias and a precision."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import ClassVar

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import format_values, warn
from fastcrowd.graph import PartitionedGraph
from fastcrowd.graph.ratings import Ratings
from fastcrowd.methods.base import Fit, FitOutput, FittedState, IterativeMethod
from fastcrowd.methods.ratings import base, items, outliers
from fastcrowd.methods.ratings.averages import compute_medians
from fastcrowd.methods.ratings.base import ItemMeans, RatingMethod, RatingRange
from fastcrowd.methods.ratings.items import IS_SIGNED, Population
from fastcrowd.methods.ratings.raters import N_SUMS, Moments, RaterEstimates, sum_rater_statistics
from fastcrowd.methods.ratings.units import StandardRatings, Units, fit_units, standardize_ratings
from fastcrowd.methods.scores import Scores
from fastcrowd.methods.state import ArraySpec, StateLayout

_LIMIT = 1e60  # Of a saved rating or sum. Its fourth power is finite.


@dataclass(frozen=True, kw_only=True)
class BiasPrecision(RatingMethod, IterativeMethod):
    """Score items by a weighted mean that corrects each worker's bias.

    Parameters
    ----------
    iterations, tolerance
        See `IterativeMethod`. `tolerance` is in standard deviations of a rating.

    Notes
    -----
    Worker u has a bias b and a noise variance σ², and item i has a true score s::

        rating[u,i] = s[i] + b[u] + N(0, σ²[u])
        s[i] = Σ w[u]·(rating[u,i] − b[u]) / Σ w[u],   w[u] ∝ 1 / σ²[u]

    Each worker is estimated against the other ratings of the same items. A careless worker has
    almost no weight, a reversed worker's ratings are reflected, and s is shrunk towards its mean.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> from fastcrowd.simulation import Raters
    >>> votes, truth = fc.simulate(300, 20, 5, crowd=Raters(careless=0.2))
    >>> model, mean = (fc.aggregate(votes, method) for method in [BiasPrecision(), "mean"])
    >>> fc.evaluate(model, truth).rmse < 0.8 * fc.evaluate(mean, truth).rmse
    True
    """

    name: ClassVar[str] = "bias-precision"
    supports_prior: ClassVar[bool] = True
    default_max_iterations: ClassVar[int] = 30

    tolerance: float = 0.02

    def start(self, graph: PartitionedGraph, prior_state: FittedState | None = None) -> Fit:
        fit = RaterFit(graph, prior_state)
        if len(converted_workers := np.flatnonzero(fit.conversions.any(axis=1))):
            factor, offset = fit.conversions[converted_workers[0]]
            ids = format_values(graph.workers.values[converted_workers].tolist())
            warn(
                f"the ratings of worker {ids} appear to be in another unit than the others', and "
                f"were converted (the first as {factor:.3g} * rating {offset:+.3g}); check them"
            )
        return fit

    def get_state_layout(self, n_classes: int) -> StateLayout:
        shared_state = {
            "units": ArraySpec((4,), (-_LIMIT, 1 / _LIMIT, 1 / _LIMIT, 0), (*[_LIMIT] * 3, 1)),
            "extent": ArraySpec((3,), -_LIMIT, _LIMIT),
            "items": ArraySpec((len(IS_SIGNED),), tuple(-_LIMIT * IS_SIGNED), _LIMIT),
            "panel": ArraySpec((2,), 0, _LIMIT),
        }
        by_worker = {
            "sums": ArraySpec((N_SUMS,), -_LIMIT, _LIMIT),
            "weights": ArraySpec((5,), (-_LIMIT, -_LIMIT, 1 / _LIMIT, 0, 0), _LIMIT),
            "bias": ArraySpec((), -_LIMIT, _LIMIT),
            "conversion": ArraySpec((2,), (0, -_LIMIT), _LIMIT, is_optional=True),
        }
        return StateLayout(shared_state, by_worker)


class RaterFit(Fit):
    """A run of `BiasPrecision`. The partitions of `standard` are `StandardRatings`."""

    def __init__(self, graph: PartitionedGraph, prior_state: FittedState | None) -> None:
        n_workers = graph.n_workers
        weights = base.make_uniform_weights(n_workers)
        self.has_gold = any(graph.collect_partitions(Ratings.has_gold))
        self.raters = RaterEstimates(weights, np.zeros(n_workers), np.ones(n_workers))
        self.prior_sums = np.zeros((n_workers, N_SUMS))
        self.prior_item_sums = np.zeros(len(IS_SIGNED))
        units, prior_limits, conversions = None, [], np.zeros((n_workers, 2))
        # Earlier batches in which all ratings agreed identify neither the units nor the workers.
        if prior_state and items.has_noise(prior_state.shared["items"]):
            shared_state, by_worker = prior_state
            units, prior_limits = Units(*shared_state["units"]), [shared_state["extent"]]
            self.prior_sums, self.prior_item_sums = by_worker["sums"], shared_state["items"]
            conversions = by_worker["conversion"]
            is_known = by_worker["weights"][:, [base.WEIGHT]] > 0
            self.raters = self.raters._replace(
                weights=np.where(is_known, by_worker["weights"], weights),
                bias=by_worker["bias"],
                bias_error=tuple(shared_state["panel"]),
            )
        self.sums = self.prior_sums

        medians = graph.map_partitions(compute_medians)
        self.conversions = outliers.fit_conversions(graph, medians, conversions)
        if self.conversions.any():
            graph = graph.map_graphs(1, outliers.convert_ratings, self.conversions)
            medians = graph.map_partitions(compute_medians)
        self.units = units or fit_units(graph, medians)
        self.standard = graph.map_graphs(1, standardize_ratings, medians, self.units)
        if self.has_gold:
            prior_offset = items.get_mean_gold_offset(self.prior_item_sums)
            self.standard = outliers.shrink_outlying_gold(self.standard, prior_offset)
        limits = self.standard.collect_partitions(attrgetter("limits"))
        self.limits = base.merge_ranges([*limits, *prior_limits])

    def step(self) -> float:
        self.sums = self.prior_sums + self._sum_batch()
        previous_raters, has_prior = self.raters, bool(self.prior_sums[:, 0].any())
        self.raters = previous_raters.update(Moments.from_sums(self.sums), has_prior)
        return previous_raters.compute_change(self.raters, self.standard.worker_degrees)

    def compute_scores(self) -> Scores:
        return self.standard.map_partitions(_score_items, *self._estimate_items(), self.limits)

    def compute_moments(self) -> Moments:
        """Return the workers' moments in this batch, without those of the prior."""
        return Moments.from_sums(self._sum_batch())

    def get_output(self) -> FitOutput:
        shared_state = {
            "units": np.array(self.units, float),
            "extent": np.array(self.limits, float),
            "items": self.item_sums,
            "panel": np.array(self.raters.bias_error, float),
        }
        by_worker = {"sums": self.sums, "weights": self.raters.weights, "bias": self.raters.bias}
        by_worker["conversion"] = self.conversions
        parameters = {"noise_power": float(self.units.power)}
        return FitOutput(parameters=parameters, state=partial(FittedState, shared_state, by_worker))

    def _estimate_items(self) -> tuple[ItemMeans, Population]:
        means = self.standard.map_partitions(base.compute_means, self.raters.weights)
        sums = self.standard.sum_partitions(items.sum_item_statistics, means)
        self.item_sums = items.add_prior_sums(sums, self.prior_item_sums)
        return means, Population.from_sums(self.item_sums, self.raters.bias_error)

    def _sum_batch(self) -> FloatArray:
        offset = self._estimate_items()[1].offset if self.has_gold else 0
        return self.standard.sum_partitions(sum_rater_statistics, self.raters.weights, offset)


def _score_items(
    graph: StandardRatings, means: ItemMeans, population: Population, limits: RatingRange
) -> Scores:
    standard_score, margin = population.estimate_scores(means)
    score = graph.medians + (standard_score - graph.centers) * graph.noise
    return limits.build_scores(graph, score, margin * graph.noise)
