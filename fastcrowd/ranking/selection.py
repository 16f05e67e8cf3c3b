"""Choose the comparisons that are expected to improve a ranking most."""

import heapq

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd.ranking.bradley_terry import BradleyTerryFit

_MAX_MARGIN = 0.75  # Such a comparison has 87% of the information of an even one.
_NEIGHBOUR_DEVIATIONS = 3.0


def select_pairs(fit: BradleyTerryFit, budget: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Greedily choose `budget` pairs within components. Return their items and their gains.

    An item's gain is its number of neighbours (the items within 3 standard errors, at least one)
    times the relative decrease in its standard error. Its opponent is a random item of similar
    score.
    """
    scores, rng = fit.scores, np.random.default_rng(0)
    order = np.lexsort([scores, fit.graph.components])
    information, components = fit.hessian.diagonal[order], fit.graph.components[order]
    radii = _NEIGHBOUR_DEVIATIONS / np.sqrt(information)
    keys = scores[order] + components * (np.ptp(scores) + radii.max() + 1)
    neighbour_counts = np.searchsorted(keys, keys + radii) - np.searchsorted(keys, keys - radii) - 1
    scales = np.maximum(neighbour_counts, 1) * np.sqrt(information)
    weight = fit.compute_weights(np.zeros(1))[0]

    heap = [(-np.inf, position) for position in range(len(order))]
    pairs: list[tuple[int, int]] = []
    gains = []
    while len(pairs) < budget:
        # Gains only decrease, so an entry that is up to date and on top of the heap is the best.
        negated_gain, position = heap[0]
        current = information[position]
        gain = scales[position] * (current**-0.5 - (current + weight) ** -0.5)
        if gain < -negated_gain:
            heapq.heapreplace(heap, (-gain, position))
            continue
        # The opponent has a similar score or an adjacent rank, and is in the same component.
        key = keys[position]
        start, stop = np.searchsorted(keys, [key - _MAX_MARGIN, key + _MAX_MARGIN])
        first, end = np.searchsorted(components, components[position] + np.arange(2))
        start, stop = max(min(start, position - 1), first), min(max(stop, position + 2), end)
        opponent = rng.integers(start, stop - 1)
        opponent += opponent >= position
        information[np.array([position, opponent])] += weight
        pairs.append((position, int(opponent)))
        gains.append(gain)
    left, right = order[rng.permuted(pairs, axis=1).T]  # Random sides keep a side bias out.
    return left, right, np.array(gains)
