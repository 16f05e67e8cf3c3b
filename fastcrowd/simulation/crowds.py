"""Generative models of workers' labels and ratings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
lazy from scipy.special import ndtr

from fastcrowd._runtime.arrays import Array, FloatArray, IntArray, ObjectArray
from fastcrowd._runtime.errors import check_choice, check_count, check_flag, check_number

_NOISE_RANGE = 0.5, 1.5  # A rater's noise, as a multiple of `Raters.spread`.


class Design(NamedTuple):
    """The item and worker of each vote, and the size of the job."""

    items: IntArray
    workers: IntArray
    n_items: int
    n_workers: int
    n_classes: int


class CrowdModel(ABC):
    """A model in which a vote is correct with some probability, and otherwise a uniform error."""

    def _sample_labels(self, rng: Generator, design: Design, truth: IntArray) -> IntArray:
        n_votes = len(design.items)
        is_error = rng.random(n_votes) >= self._sample_accuracy(rng, design, truth)
        offsets = is_error * rng.integers(1, max(design.n_classes, 2), n_votes)
        return (truth[design.items] + offsets) % design.n_classes

    @abstractmethod
    def _sample_accuracy(self, rng: Generator, design: Design, truth: IntArray) -> FloatArray:
        """Return the probability that each vote is correct."""


@dataclass(frozen=True)
class Accuracies(CrowdModel):
    """Workers with fixed accuracies.

    Parameters
    ----------
    values : array_like of shape (n_workers,) or (n_workers, n_classes)
        The accuracy of each worker, optionally for each true class.
    """

    values: ArrayLike

    def __post_init__(self) -> None:
        table = _validate_worker_table("accuracies", self.values)
        if table.min() < 0 or table.max() > 1:
            raise ValueError("accuracies must be probabilities from 0 to 1, not percentages")

    def _sample_accuracy(self, rng: Generator, design: Design, truth: IntArray) -> FloatArray:
        return _gather_by_vote(self.values, design, truth)


@dataclass(frozen=True)
class Uniform(CrowdModel):
    """Workers with uniformly distributed accuracies.

    Parameters
    ----------
    low, high : float
        The range of the accuracies.
    per_class : bool
        Whether each worker has an independent accuracy for each true class.
    """

    low: float = 0.5
    high: float = 0.95
    per_class: bool = False

    def __post_init__(self) -> None:
        check_number("low", self.low, 0, 1)
        check_number("high", self.high, self.low, 1)
        check_flag("per_class", self.per_class)

    def _sample_accuracy(self, rng: Generator, design: Design, truth: IntArray) -> FloatArray:
        shape = (design.n_workers, design.n_classes) if self.per_class else design.n_workers
        return _gather_by_vote(rng.uniform(self.low, self.high, shape), design, truth)


@dataclass(frozen=True)
class Beta(CrowdModel):
    """Workers with beta-distributed accuracies.

    Parameters
    ----------
    alpha, beta : float
        The shapes. By default 75% of the accuracies are near 1, and the rest are near 0.
    per_class : bool
        Whether each worker has an independent accuracy for each true class.
    """

    alpha: float = 0.03
    beta: float = 0.01
    per_class: bool = False

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 1e-6)
        check_number("beta", self.beta, 1e-6)
        check_flag("per_class", self.per_class)

    def _sample_accuracy(self, rng: Generator, design: Design, truth: IntArray) -> FloatArray:
        shape = (design.n_workers, design.n_classes) if self.per_class else design.n_workers
        return _gather_by_vote(rng.beta(self.alpha, self.beta, shape), design, truth)


@dataclass(frozen=True)
class SpammerHammer(CrowdModel):
    """A mixture of workers who are always correct (hammers) and who vote at random (spammers).

    Parameters
    ----------
    hammers : float
        The proportion of workers who are always correct.
    """

    hammers: float = 0.6

    def __post_init__(self) -> None:
        check_number("hammers", self.hammers, 0, 1)

    def _sample_accuracy(self, rng: Generator, design: Design, truth: IntArray) -> FloatArray:
        is_hammer = rng.permutation(design.n_workers) < round(self.hammers * design.n_workers)
        return np.where(is_hammer, 1.0, 1 / design.n_classes)[design.workers]


@dataclass(frozen=True)
class LimitedSources(CrowdModel):
    """Workers who each copy the labels of one source.

    Parameters
    ----------
    n_sources : int
        The number of independent sources.
    accuracy : float
        The accuracy of every source.
    decay : float
        Source k is chosen with probability proportional to ``decay ** k``.
    """

    n_sources: int = 5
    accuracy: float = 0.6
    decay: float = 0.8

    def __post_init__(self) -> None:
        check_count("n_sources", self.n_sources)
        check_number("accuracy", self.accuracy, 0, 1)
        check_number("decay", self.decay, 0, 1)

    def _sample_accuracy(self, rng: Generator, design: Design, truth: IntArray) -> FloatArray:
        return np.full(len(design.items), self.accuracy)

    def _sample_labels(self, rng: Generator, design: Design, truth: IntArray) -> IntArray:
        items, sources = np.divmod(np.arange(design.n_items * self.n_sources), self.n_sources)
        source_design = design._replace(items=items, workers=sources, n_workers=self.n_sources)
        source_labels = super()._sample_labels(rng, source_design, truth)
        weights = self.decay ** np.arange(self.n_sources)
        source_by_worker = rng.choice(self.n_sources, design.n_workers, p=weights / weights.sum())
        return source_labels[design.items * self.n_sources + source_by_worker[design.workers]]


@dataclass(frozen=True)
class ItemResponse(CrowdModel):
    """The generative model of the CLUBS poster (Khattak, Salleb-Aouissi and Raja).

    Worker j is correct on item i of class c with probability logistic(δ[i]·(γ + π[j,c] − β[i])).

    Parameters
    ----------
    abilities : array_like of shape (n_workers,) or (n_workers, n_classes)
        π, in log-odds.
    prevalence : float
        γ, in log-odds.
    difficulty_sd, log_clarity_sd : float
        The standard deviations of β and log δ, which are normal with mean 0.
    """

    abilities: ArrayLike
    prevalence: float = 0.5
    difficulty_sd: float = 2.0
    log_clarity_sd: float = 0.75

    def __post_init__(self) -> None:
        _validate_worker_table("abilities", self.abilities)
        check_number("prevalence", self.prevalence, -100, 100)
        check_number("difficulty_sd", self.difficulty_sd, 0)
        check_number("log_clarity_sd", self.log_clarity_sd, 0, 10)

    def _sample_accuracy(self, rng: Generator, design: Design, truth: IntArray) -> FloatArray:
        difficulty = rng.normal(0, self.difficulty_sd, design.n_items)[design.items]
        clarity = rng.lognormal(0, self.log_clarity_sd, design.n_items)[design.items]
        ability = _gather_by_vote(self.abilities, design, truth)
        return (1 + np.tanh(clarity * (self.prevalence + ability - difficulty) / 2)) / 2


@dataclass(frozen=True)
class Raters:
    """Raters who each add their own bias and noise to an item's quality.

    Quality is uniform over the scale. An item's truth is its expected rating by an honest rater.

    Parameters
    ----------
    bias, spread : float
        The standard deviations of the biases, and of a typical rater's noise, in scale steps.
        Each rater's noise is from 0.5 to 1.5 times `spread`.
    careless, reversed : float
        The proportions of raters who answer at random, and who invert the scale.

    Examples
    --------
    >>> Raters(careless=0.25, reversed=0.25).kinds(4).tolist()
    ['honest', 'careless', 'honest', 'reversed']
    """

    bias: float = 0.3
    spread: float = 0.6
    careless: float = 0.0
    reversed: float = 0.0

    def __post_init__(self) -> None:
        check_number("bias", self.bias, 0)
        check_number("spread", self.spread, 0)
        check_number("careless", self.careless, 0, 1)
        check_number("reversed", self.reversed, 0, 1)
        check_number("careless + reversed", self.careless + self.reversed, 0, 1)

    def kinds(self, n_workers: int) -> ObjectArray:
        """Return "honest", "careless" or "reversed" for each worker, evenly interleaved."""
        kinds, proportion = np.full(n_workers, "honest", object), self.careless + self.reversed
        unreliable = _select_evenly(n_workers, proportion)
        reversed_indices = _select_evenly(len(unreliable), self.reversed / (proportion or 1))
        kinds[unreliable], kinds[unreliable[reversed_indices]] = "careless", "reversed"
        return kinds

    def _sample_ratings(
        self, rng: Generator, design: Design, is_ordinal: bool
    ) -> tuple[Array, Array]:
        """Return each vote's rating and each item's true score."""
        items, workers, n_items, n_workers, scale_max = design
        quality, kinds = rng.uniform(1, scale_max, n_items), self.kinds(n_workers)
        bias = rng.normal(0, self.bias, n_workers)
        noise_sd = self.spread * rng.uniform(*_NOISE_RANGE, n_workers)
        ratings = quality[items] + bias[workers] + noise_sd[workers] * rng.normal(size=len(items))
        ratings = np.where((kinds == "reversed")[workers], scale_max + 1 - ratings, ratings)
        random_ratings = rng.uniform(0.5, scale_max + 0.5, len(items))
        ratings = np.where((kinds == "careless")[workers], random_ratings, ratings)
        if not is_ordinal:
            return ratings, quality
        grades = ratings.round().clip(1, scale_max).astype(np.int64)
        return grades, self._compute_ordinal_mean(quality, scale_max)

    def _compute_ordinal_mean(self, quality: FloatArray, scale_max: int) -> FloatArray:
        """Return the expected rating after rounding and clipping to the scale."""
        grid = np.linspace(1, scale_max, 512)
        total_sds = np.hypot(self.bias, self.spread * np.linspace(*_NOISE_RANGE, 33)[1::2])
        margins = grid[:, None] - np.arange(1.5, scale_max)
        steps_above_min = [ndtr(margins / max(sd, 1e-9)).sum(axis=1) for sd in total_sds]
        return np.interp(quality, grid, 1 + np.mean(steps_above_min, axis=0))


def _select_evenly(count: int, proportion: float) -> IntArray:
    """Return evenly spaced indices that make up `proportion` of `range(count)`."""
    return np.flatnonzero(np.diff(np.floor(np.arange(count + 1) * proportion + 1e-9)))


def _validate_worker_table(name: str, values: ArrayLike) -> FloatArray:
    table = np.asarray(values)
    if table.dtype.kind not in "iuf" or table.ndim not in (1, 2) or not table.size:
        raise TypeError(
            f"{name} must be numbers, one for each worker or workers × classes, not {values!r:.60}"
        )
    if not np.isfinite(table).all():
        raise ValueError(f"{name} must be finite, but has NaN or infinity")
    return table


def _gather_by_vote(values: ArrayLike, design: Design, truth: IntArray) -> FloatArray:
    """Return each vote's entry in a table indexed by worker, or by worker and true class."""
    table, shape = np.asarray(values), (design.n_workers, design.n_classes)
    if table.shape != shape[: table.ndim]:
        pairs = zip(("n_workers", "n_classes"), table.shape, strict=False)
        sizes = " and ".join(f"{name}={size}" for name, size in pairs)
        raise ValueError(f"crowd has shape {table.shape}, but the job has {shape}; pass {sizes}")
    return table[design.workers] if table.ndim == 1 else table[design.workers, truth[design.items]]


_NAMED_CROWDS: dict[str, CrowdModel] = {
    "uniform": Uniform(),
    "spammer-hammer": SpammerHammer(),
    "beta": Beta(),
    "limited-sources": LimitedSources(),
    # The true log-odds in the poster's Table I.
    "clubs-a": ItemResponse([[2.07, 3.18], [2.18, 1.58], [2.12, 4.23], [3.01, 1.17]]),
    "clubs-b": ItemResponse([[3.89, 3.48], [3.89, 2.09], [1.74, 0.99], [1.39, 1.05]]),
}


def resolve_crowd(crowd: Any) -> CrowdModel:
    """Convert a name, an array of accuracies or a model to a `CrowdModel`."""
    if isinstance(crowd, str):
        check_choice("crowd", crowd, _NAMED_CROWDS)
        return _NAMED_CROWDS[crowd]
    return crowd if isinstance(crowd, CrowdModel) else Accuracies(crowd)
