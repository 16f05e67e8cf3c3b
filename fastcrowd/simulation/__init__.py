"""Simulated votes with known true labels.

>>> simulate(10, 5, 3, crowd=SpammerHammer(0.8)).votes.n_items
10
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import ArrayLike

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_choice, check_count
from fastcrowd._runtime.jit import kernel
from fastcrowd.data.votes import Votes
from fastcrowd.simulation.comparisons import simulate_comparisons
from fastcrowd.simulation.crowds import (
    Accuracies,
    Beta,
    CrowdModel,
    Design,
    ItemResponse,
    LimitedSources,
    Raters,
    SpammerHammer,
    Uniform,
    resolve_crowd,
)
from fastcrowd.simulation.spans import simulate_spans

__all__ = [
    "Accuracies",
    "Beta",
    "ItemResponse",
    "LimitedSources",
    "Raters",
    "Simulation",
    "SpammerHammer",
    "Uniform",
    "simulate",
    "simulate_comparisons",
    "simulate_rows",
    "simulate_spans",
]

GRAPHS = "zipf", "random", "regular", "uniform", "pareto"
_PARETO_SHAPE = 0.9  # As in de Alfaro, Polychronopoulos and Shavlovsky (2015).

type CrowdSpec = str | CrowdModel | Raters | ArrayLike | None


class Simulation(NamedTuple):
    """The votes, and each item's true class or score as a series indexed by item id."""

    votes: Votes
    truth: pd.Series


def simulate(
    n_items: int = 200_000,
    n_workers: int = 10_000,
    votes_per_item: int = 5,
    *,
    graph: str = "zipf",
    crowd: CrowdSpec = None,
    n_classes: int | None = None,
    class_shares: Sequence[float] | None = None,
    scale: str | None = None,
    seed: int = 0,
) -> Simulation:
    """Simulate votes and their true labels.

    Parameters
    ----------
    n_items, n_workers, votes_per_item : int
        The size of the job. Items, workers and classes are numbered from 0.
    graph : {"zipf", "random", "regular", "uniform", "pareto"}
        The assignment of workers to items. "zipf" samples worker r with weight 1/(r + 10), and
        "random" with equal weights, both with replacement. The others balance the load and have
        no repeats. With k = `votes_per_item`, an item's degree is k if "regular", uniform from 1
        to 2k − 1 if "uniform", and Pareto with shape 0.9 and minimum k if "pareto".
    crowd : str, crowd model or array_like, default "uniform"
        "uniform", "spammer-hammer", "beta", "limited-sources", "clubs-a" or "clubs-b"; an instance
        such as ``SpammerHammer(0.8)`` or ``Raters()``; or accuracies, as for `Accuracies`.
    n_classes : int, optional
        The number of classes (default 2), or the top of a rating scale from 1 (default 5).
    class_shares : sequence of float, optional
        The relative frequency of each class. By default they are equal.
    scale : {"nominal", "ordinal", "interval"}, optional
        "ordinal" gives integer ratings and "interval" continuous ones, both from `Raters`.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    Simulation
        A named tuple of ``votes`` and ``truth``.

    Examples
    --------
    >>> votes, truth = simulate(1000, 3, 3, graph="regular", crowd=[0.9, 0.8, 0.5])
    >>> votes.n_votes, votes.n_workers
    (3000, 3)
    """
    frame, truth = simulate_rows(**locals())  # The two signatures are identical.
    scale = _resolve_scale(crowd, scale)
    return Simulation(Votes(frame["item"], frame["worker"], frame["label"], scale=scale), truth)  # type: ignore[arg-type]


def simulate_rows(
    n_items: int = 200_000,
    n_workers: int = 10_000,
    votes_per_item: int = 5,
    *,
    graph: str = "zipf",
    crowd: CrowdSpec = None,
    n_classes: int | None = None,
    class_shares: Sequence[float] | None = None,
    scale: str | None = None,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.Series]:
    """Run `simulate`, but return the votes as a frame of shuffled rows that includes repeats.

    Examples
    --------
    >>> frame, truth = simulate_rows(10, 5, 3)
    >>> frame.columns.tolist(), len(frame)
    (['item', 'worker', 'label'], 30)
    """
    check_count("n_items", n_items)
    check_count("n_workers", n_workers)
    check_count("votes_per_item", votes_per_item)
    scale = _resolve_scale(crowd, scale)
    has_ratings = scale in ("ordinal", "interval")
    n_classes = (5 if has_ratings else 2) if n_classes is None else n_classes
    check_count("n_classes", n_classes, 2 if has_ratings else 1)
    check_count("seed", seed, 0)
    check_choice("graph", graph, GRAPHS)
    if crowd is None:
        crowd = Raters() if has_ratings else Uniform()
    if has_ratings and (class_shares is not None or not isinstance(crowd, Raters)):
        raise ValueError(f"scale={scale!r} requires crowd=Raters(...), and takes no class_shares")
    model = crowd if isinstance(crowd, Raters) else resolve_crowd(crowd)

    rng = np.random.default_rng(seed)
    items, workers = _sample_edges(rng, graph, n_items, n_workers, votes_per_item)
    design = Design(items, workers, n_items, n_workers, n_classes)
    if isinstance(model, Raters):
        labels, truth = model._sample_ratings(rng, design, is_ordinal=scale == "ordinal")
    else:
        truth = _sample_truth(rng, n_items, n_classes, class_shares)
        labels = model._sample_labels(rng, design, truth)
    frame = pd.DataFrame({"item": items, "worker": workers, "label": labels}, copy=False)
    return frame, pd.Series(truth, name="truth").rename_axis("item")


def _resolve_scale(crowd: CrowdSpec, scale: str | None) -> str | None:
    if not isinstance(crowd, Raters):
        check_choice("scale", scale, (None, "nominal", "ordinal", "interval"))
        return scale
    check_choice("scale for Raters", scale, (None, "ordinal", "interval"))
    return scale or "interval"


def _sample_truth(
    rng: Generator, n_items: int, n_classes: int, class_shares: Sequence[float] | None
) -> IntArray:
    if class_shares is None:
        return rng.integers(n_classes, size=n_items)
    weights = np.asarray(class_shares, np.float64)
    if weights.shape != (n_classes,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(
            f"class_shares must have n_classes={n_classes} values, non-negative and not all zero, "
            f"not {class_shares!r}"
        )
    return rng.choice(n_classes, n_items, p=weights / weights.sum())


def _sample_edges(
    rng: Generator, graph: str, n_items: int, n_workers: int, votes_per_item: int
) -> tuple[IntArray, IntArray]:
    """Return the item and the worker of each vote, in random order."""
    if graph in ("zipf", "random"):
        items = rng.permutation(np.repeat(np.arange(n_items), votes_per_item))
        weights = 1 / (np.arange(n_workers) + 10) if graph == "zipf" else np.ones(n_workers)
        return items, rng.choice(n_workers, len(items), p=weights / weights.sum())
    if votes_per_item > n_workers:
        raise ValueError(
            f"graph={graph!r} has no repeats, so votes_per_item={votes_per_item} cannot exceed "
            f"n_workers={n_workers}; lower votes_per_item, or raise n_workers"
        )
    degrees = np.full(n_items, votes_per_item)
    if graph == "uniform":
        degrees = rng.integers(1, 2 * votes_per_item, n_items)
    elif graph == "pareto":
        degrees = degrees * (1 + rng.pareto(_PARETO_SHAPE, n_items))
    items = np.repeat(np.arange(n_items), np.minimum(degrees, n_workers).astype(np.int64))
    workers = np.empty_like(items)
    _sample_workers(items, rng.random(len(items)), np.arange(n_workers), workers)
    order = rng.permutation(len(items))
    return items[order], workers[order]


@kernel
def _sample_workers(items: IntArray, uniforms: FloatArray, pool: IntArray, out: IntArray) -> None:
    """Sample workers without replacement from `pool`, and refill it whenever it is empty."""
    n_remaining, n_assigned, n_excluded = len(pool), 0, 0
    for vote in range(len(items)):
        if vote and items[vote] != items[vote - 1]:
            n_assigned = n_excluded = 0
        if not n_remaining:  # The current item's workers are first in `pool`; exclude them.
            n_remaining, n_excluded = len(pool), n_assigned
        index = n_excluded + int(uniforms[vote] * (n_remaining - n_excluded))
        n_remaining, n_assigned = n_remaining - 1, n_assigned + 1
        pool[index], pool[n_remaining] = pool[n_remaining], pool[index]
        out[vote] = pool[n_remaining]
