"""Simulated pairwise comparisons of items whose true scores are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from fastcrowd._runtime.errors import check_count, check_number


def simulate_comparisons(
    n_items: int = 200,
    n_comparisons: int = 20_000,
    n_workers: int = 200,
    *,
    max_rank_distance: int | None = None,
    guesser_proportion: float = 0.0,
    side_bias: float = 0.0,
    tie_strength: float = 0.0,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.Series]:
    """Simulate Bradley-Terry comparisons of items with standard normal scores.

    Parameters
    ----------
    n_items, n_comparisons, n_workers : int
        Items and workers are numbered from 0, and drawn uniformly for each comparison.
    max_rank_distance : int, optional
        Compare only items whose true ranks differ by at most this. By default any pair is drawn.
    guesser_proportion : float
        The proportion of workers who ignore the items. They have the lowest ids.
    side_bias : float
        The advantage of the left side, in log odds.
    tie_strength : float
        Two equal items tie with probability `tie_strength / (2 + tie_strength)`.
    seed : int

    Returns
    -------
    comparisons : DataFrame
        The columns worker, left, right and label.
    truth : Series
        Each item's score. The mean is zero.

    Examples
    --------
    >>> comparisons, truth = simulate_comparisons(10, 500)
    >>> comparisons.shape, len(truth)
    ((500, 4), 10)
    """
    check_count("n_items", n_items, 2)
    check_count("n_comparisons", n_comparisons)
    check_count("n_workers", n_workers)
    max_distance = n_items - 1 if max_rank_distance is None else max_rank_distance
    check_count("max_rank_distance", max_distance)
    check_number("guesser_proportion", guesser_proportion, 0, 1)
    check_number("tie_strength", tie_strength, 0)
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal(n_items)
    scores -= scores.mean()

    distances = np.arange(1, min(max_distance + 1, n_items))
    pair_counts = n_items - distances
    distances = rng.choice(distances, n_comparisons, p=pair_counts / pair_counts.sum())
    positions = rng.integers(n_items - distances)
    left, right = np.argsort(scores)[rng.permuted([positions, positions + distances], axis=0)]
    workers = rng.integers(n_workers, size=n_comparisons)

    is_attentive = workers >= round(guesser_proportion * n_workers)
    margins = is_attentive * (scores[left] - scores[right]) + side_bias
    tie_proba = tie_strength / (2 * np.cosh(margins / 2) + tie_strength)
    outcomes = np.where(rng.random(n_comparisons) < expit(margins), 0, 1)
    outcomes[rng.random(n_comparisons) < tie_proba] = 2
    labels = pd.array(["left", "right", "tie"], "str").take(outcomes)
    comparisons = pd.DataFrame({"worker": workers, "left": left, "right": right, "label": labels})
    return comparisons, pd.Series(scores, pd.RangeIndex(n_items, name="item"), name="truth")
