"""M-MSR: skills from a robust rank-one fit to the workers' agreement (Ma and Olshevsky 2020)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_count
from fastcrowd._runtime.jit import get_edge_range, kernel, signed
from fastcrowd.graph import Graph
from fastcrowd.graph.components import find_components
from fastcrowd.graph.csr import CSR, build_indptr
from fastcrowd.graph.overlaps import find_overlaps
from fastcrowd.methods.base import Fit, FitOutput, FittedState, IterativeMethod, compute_max_change
from fastcrowd.methods.parameters import define_parameter
from fastcrowd.methods.scores import softmax
from fastcrowd.methods.selection import select_rank
from fastcrowd.methods.voting.weighted import count_agreements, count_weighted_votes

type _FitInputs = tuple[FloatArray, int, int, FloatArray]

_SIGN_ITERATIONS = 20
# Each vote is compared with this many others, or with more if the total stays within the second.
_MIN_PARTNERS, _MAX_COMPARISONS = 32, 2**22
_MIN_FACTOR = 1e-9  # A smaller factor is not used as a divisor.


@dataclass(frozen=True, kw_only=True)
class MMSR(IterativeMethod):
    """The matrix mean-subsequence-reduced method. The worker table gains `skill` and `weight`.

    Parameters
    ----------
    trim : int, optional
        F, the number of adversarial partners that a worker tolerates. By default, one less than
        half of the smallest number of partners of any worker.
    seed : int, optional
        Draw the initial x and y at random. By default they are ½.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    With K classes, a worker of accuracy p has skill s = (K·p − 1) / (K − 1). Two workers who agree
    on a proportion A of their common items have C = (K·A − 1) / (K − 1), which estimates s[u]·s[w].
    The absolute value of C is fitted as x·yᵀ by alternating this update and its transpose::

        y[w] = mean of |C[u,w]| / x[u]  over w's partners u

    The mean omits up to F of the largest ratios above y[w], and of the smallest below it. Signs
    come from a power iteration on C, oriented to agree with gold or else with most workers. A
    vote's weight is log((K − 1)·p / (1 − p)). Workers must share many items. With thousands of
    workers, a vote is compared with a sample of at least 32 others on its item.

    References
    ----------
    Ma and Olshevsky (2020), on adversarial crowdsourcing by robust rank-one matrix completion.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> rows = [(i, w, (i + (w == "liar")) % 2) for i in range(8) for w in ("a", "b", "liar")]
    >>> fc.aggregate(fc.Votes(*zip(*rows)), MMSR()).worker_table()["skill"].tolist()
    [0.75, 0.75, -0.75]
    """

    name: ClassVar[str] = "mmsr"
    default_max_iterations: ClassVar[int] = 500

    tolerance: float = 1e-5
    trim: int | None = define_parameter(None, check_count, 0)
    seed: int | None = define_parameter(None, check_count, 0)

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        return _MMSRFit(self, graph)

    def compute_proba(self, scores: FloatArray) -> FloatArray | None:
        return softmax(scores, axis=1)


def compute_partner_agreement(graph: Graph) -> tuple[CSR, FloatArray]:
    """Return each worker's partners, and the proportion of agreeing votes with each.

    An item's pairs grow with the square of its degree, so those of a large item are sampled.
    """
    max_distance = max(_MIN_PARTNERS, _MAX_COMPARISONS // max(graph.n_votes, 1)) // 2
    if graph.n_workers**2 <= _MAX_COMPARISONS:  # All pairs of workers are within the limit.
        max_distance = max(max_distance, graph.n_workers)
    pairs, _ = find_overlaps(graph, radius=max_distance)
    indptr = build_indptr(np.bincount(pairs.worker, minlength=graph.n_workers))
    return CSR(indptr, pairs.other.copy(), 0, graph.n_workers), pairs.agreed / pairs.shared


class _MMSRFit(Fit):
    def __init__(self, method: MMSR, graph: Graph) -> None:
        self.graph, self.n_classes = graph, max(graph.n_classes, 2)
        self.partners, self.products = compute_partner_agreement(graph)
        self.products *= self.n_classes
        self.products -= 1
        self.products /= self.n_classes - 1
        self.roots = find_components(graph).roots
        self.signs = self._find_signs()

        degrees = self.partners.degrees
        min_partners = int(degrees[degrees > 0].min()) if degrees.any() else 0
        self.trim = max(min_partners // 2 - 1, 0) if method.trim is None else int(method.trim)
        self.max_partners = int(degrees.max(initial=0))
        self.x, self.y = np.full((2, graph.n_workers), 0.5)
        if method.seed is not None:
            self.x, self.y = np.random.default_rng(method.seed).random((2, graph.n_workers))

    def _sum_by_component(self, values: FloatArray) -> FloatArray:
        """Return, for each worker, the sum of `values` over its component."""
        return np.bincount(self.roots, values, len(values))[self.roots]

    def _find_signs(self) -> FloatArray:
        """Run a damped power iteration on `products`, and orient each component's signs."""
        vector, pattern = np.ones(self.graph.n_workers), (self.partners.edges, self.partners.indptr)
        totals = csr_array((np.abs(self.products), *pattern), 2 * vector.shape) @ vector
        matrix = csr_array((self.products, *pattern), 2 * vector.shape)
        for _ in range(_SIGN_ITERATIONS):
            vector += np.divide(matrix @ vector, totals, out=vector.copy(), where=totals > 0)
        signs = np.sign(vector)
        n_correct, n_gold = count_agreements(self.graph, self.graph.gold)
        gold_agreement = self._sum_by_component(signs * (self.n_classes * n_correct - n_gold))
        orientation = np.where(gold_agreement, gold_agreement, self._sum_by_component(signs))
        return np.where(orientation < 0, -signs, signs)

    def step(self) -> float:
        old = np.sqrt(self.x * self.y)
        for fixed, updated in (self.x, self.y), (self.y, self.x):
            inputs = self.products, self.trim, self.max_partners, fixed
            self.partners.map_rows(_fit_factor, inputs, updated, cost=4 if self.trim else 1)
        # Only x·yᵀ is fitted, and on noisy votes the two would drift apart until one overflowed.
        x_norm = self._sum_by_component(self.x**2) + 1e-100
        y_norm = self._sum_by_component(self.y**2) + 1e-100
        balance = (y_norm / x_norm) ** 0.25
        self.x, self.y = self.x * balance, self.y / balance
        return compute_max_change(old, np.sqrt(self.x * self.y))

    def _compute_weights(self) -> tuple[FloatArray, FloatArray]:
        # Skills are clipped to the resolution that the number of items supports.
        margin = min(1 / np.sqrt(np.count_nonzero(self.graph.by_item.degrees) or 1), 0.25)
        skills = np.clip(self.signs * self.x, margin - 1 / (self.n_classes - 1), 1 - margin)
        return skills, np.log((1 + (self.n_classes - 1) * skills) / (1 - skills))

    def compute_scores(self) -> FloatArray:
        return count_weighted_votes(self.graph, self._compute_weights()[1])

    def get_output(self) -> FitOutput:
        skills, weights = self._compute_weights()
        return FitOutput({"skill": skills, "weight": weights}, parameters={"trim": self.trim})


@kernel
def _fit_factor(
    start: int, stop: int, indptr: IntArray, partners: IntArray, inputs: _FitInputs, out: FloatArray
) -> None:
    products, trim, max_partners, fixed = inputs
    ratios = np.empty(max_partners)
    for worker in range(start, stop):
        current, count, below, above = out[worker], 0, 0, 0
        for index in get_edge_range(indptr, worker):
            jit.prefetch_row(fixed, jit.get_prefetch_edge(partners, index), 1)
            factor = fixed[partners[index]]
            if factor > _MIN_FACTOR:
                ratios[count] = ratio = abs(products[index]) / factor
                count += 1
                below += ratio < current
                above += ratio > current
        first, last = signed(min(below, trim)), signed(count - min(above, trim))
        select_rank(ratios, 0, count - 1, first)
        select_rank(ratios, first, count - 1, last)
        if first < last:
            out[worker] = ratios[first:last].sum() / (last - first)
