"""GLAD: abilities and difficulties (Whitehill et al. 2009)."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastcrowd._runtime import jit, memory
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.encoding import Ids
from fastcrowd.graph import Graph
from fastcrowd.methods.base import Fit, FitOutput, FittedState, IterativeMethod, compute_max_change
from fastcrowd.methods.candidates import NO_CANDIDATES, Candidates, find_candidates
from fastcrowd.methods.confusion import odds
from fastcrowd.methods.parameters import check_values, define_parameter, resolve_class_prior
from fastcrowd.methods.scores import MAX_DENSE_CLASSES, SparseProba, softmax_row

_DEFAULT_MEAN, _MEAN_RANGE = 1.0, (-20.0, 20.0)  # Of the priors on α and β.
_BATCH_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class GLAD(IterativeMethod):
    """A model of worker ability and item difficulty. The tables gain `ability` and `easiness`.

    Parameters
    ----------
    class_prior : mapping, optional
        The proportion of each class. By default they are equal.
    ability_means, easiness_means : mapping, optional
        The prior means of α by worker id, and of β by item id, in place of 1.
    iterations, tolerance
        See `IterativeMethod`.

    Notes
    -----
    Worker u has an ability α, item i has an easiness β, and errors are uniform over other labels::

        P(correct) = 1 / (1 + exp(−α[u]·exp(β[i])))        α, β ~ N(1, 1)

    EM finds the posterior mode, with one damped Newton step on β and then on α in each iteration.

    References
    ----------
    Whitehill, Ruvolo, Wu, Bergsma and Movellan (2009). Whose vote should count more. NIPS.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 2], list("abcabc"), [0, 0, 0, 1, 1, 0])
    >>> table = fc.aggregate(votes, GLAD()).item_table()
    >>> table.sort_values("easiness")["item"].tolist()
    [2, 1]
    """

    name: ClassVar[str] = "glad"
    default_max_iterations: ClassVar[int] = 500
    has_sparse_scores: ClassVar[bool] = True

    tolerance: float = 1e-3
    class_prior: Mapping[Any, float] | None = define_parameter(None, check_values, 1e-100, 1e100)
    ability_means: Mapping[Any, float] | None = define_parameter(None, check_values, *_MEAN_RANGE)
    easiness_means: Mapping[Any, float] | None = define_parameter(None, check_values, *_MEAN_RANGE)

    def bind_classes(self, classes: Ids) -> Self:
        if self.class_prior is None:
            return self
        proportions = resolve_class_prior(self.class_prior, classes).tolist()
        by_class = dict(zip(classes.values.tolist(), proportions, strict=True))
        return replace(self, class_prior=by_class)

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        return _GLADFit(self, graph)


class _Model(NamedTuple):
    shift: int
    classes: Sized
    log_prior: FloatArray
    ability: FloatArray
    easiness: FloatArray
    easiness_means: FloatArray
    gold: IntArray
    candidates: Candidates  # Empty if every class is scored.


class _GLADFit(Fit):
    def __init__(self, method: GLAD, graph: Graph) -> None:
        self.graph, classes = graph, jit.make_static_size(graph.n_classes)
        prior = list(method.class_prior.values()) if method.class_prior else [1] * graph.n_classes
        ability = graph.workers.build_table("ability_means", method.ability_means, _DEFAULT_MEAN)
        easiness = graph.items.build_table("easiness_means", method.easiness_means, _DEFAULT_MEAN)
        self.ability_means = ability
        is_sparse = graph.n_classes > MAX_DENSE_CLASSES and not method.class_prior
        candidates = find_candidates(graph, graph.n_classes) if is_sparse else NO_CANDIDATES
        if not is_sparse:
            job = f"glad on {graph.n_items:,} items and {graph.n_classes:,} classes"
            memory.require_bytes(16 * graph.n_items * graph.n_classes, job)
        arrays = np.log(prior), ability.copy(), easiness.copy(), easiness
        self.model = _Model(graph.shift, classes, *arrays, graph.gold, candidates)

    def step(self) -> float:
        shape, ability = (self.graph.n_workers, 2), self.model.ability
        totals = self.graph.by_item.reduce_rows(_update_items, shape, self.model, cost=8)
        gradient, curvature = totals[:, 0] - (ability - self.ability_means), totals[:, 1] + 1
        self.model = self.model._replace(ability=ability + gradient / curvature)
        return compute_max_change(ability, self.model.ability)

    def compute_scores(self) -> FloatArray | SparseProba:
        graph, model, csr = self.graph, self.model, self.graph.by_item
        if model.candidates is not NO_CANDIDATES:
            logits = model.ability[csr.neighbours] * np.repeat(np.exp(model.easiness), csr.degrees)
            logits += np.log(graph.n_classes - 1)
            return odds.compute_sparse_scores(graph, model.candidates, logits)
        posteriors = np.empty((graph.n_items, graph.n_classes))
        csr.map_rows(_write_posteriors, model, posteriors, cost=2)
        return posteriors

    def get_output(self) -> FitOutput:
        return FitOutput({"ability": self.model.ability}, {"easiness": self.model.easiness})


@jit.inline_function
def _infer_class(
    indptr: IntArray, edges: IntArray, item: int, model: _Model, scale: float, posterior: FloatArray
) -> None:
    """Write an item's posterior. A vote multiplies its label's odds by (K − 1)·exp(α·scale)."""
    shift, log_prior, ability = model.shift, model.log_prior, model.ability
    n_classes, (offsets, classes, _) = len(posterior), model.candidates
    is_sparse = n_classes > MAX_DENSE_CLASSES and len(offsets) > 0
    offset = np.log(n_classes - 1) if n_classes > 2 else 0.0
    if is_sparse:
        voted_classes = classes[offsets[item] : offsets[item + unsigned(1)]]
        for label in voted_classes:
            posterior[label] = 0.0
    else:
        for k in get_index_range(0, n_classes):
            posterior[k] = log_prior[k]
    for index in get_edge_range(indptr, item):
        jit.prefetch_row(ability, jit.get_prefetch_edge(edges, index) >> shift, 1)
        worker = unsigned(edges[index] >> shift)
        posterior[unsigned(edges[index] & (1 << shift) - 1)] += ability[worker] * scale + offset
    if is_sparse:
        odds.softmax_columns(posterior, voted_classes)
    else:
        softmax_row(posterior, posterior)


@jit.inline_function
def _compute_derivatives(
    n_votes: int, targets: FloatArray, logits: FloatArray, slopes: FloatArray, bounds: FloatArray
) -> None:
    """Write the slope of each vote's expected log likelihood in its logit, and a curvature bound.

    The bound is that of Jaakkola and Jordan. With it, a Newton step on α cannot overshoot.
    """
    for vote in get_index_range(0, n_votes):
        logit = logits[vote]
        probability = 1 / (1 + jit.exp(-logit))
        slopes[vote] = targets[vote] - probability
        bounds[vote] = (probability - 0.5) / logit if abs(logit) > 1e-4 else 0.25


@kernel
def _write_posteriors(
    start: int, stop: int, indptr: IntArray, edges: IntArray, model: _Model, posteriors: FloatArray
) -> None:
    posterior, easiness = jit.allocate_scratch(model.classes), model.easiness
    for item in get_index_range(start, stop):
        _infer_class(indptr, edges, item, model, jit.exp(easiness[item]), posterior)
        for k in get_index_range(0, len(posterior)):
            posteriors[item, k] = posterior[k]


@kernel
def _update_items(
    start: int, stop: int, indptr: IntArray, edges: IntArray, model: _Model, totals: FloatArray
) -> None:
    """Update each item's β, and add the gradient and curvature in α to its workers' rows.

    Each stage processes a batch of items, so that the exponentials vectorize.
    """
    shift, classes, _, ability, easiness, means, gold, _ = model
    posterior, mask, size = jit.allocate_scratch(classes), (1 << shift) - 1, 0
    for first in range(start, stop, _BATCH_SIZE):
        size = max(size, signed(indptr[min(first + _BATCH_SIZE, stop)]) - signed(indptr[first]))
    targets, logits, slopes, bounds = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    scales, updates = np.empty(_BATCH_SIZE), np.empty(_BATCH_SIZE)
    for first in range(start, stop, _BATCH_SIZE):
        last = min(first + _BATCH_SIZE, stop)
        base, n_votes = unsigned(indptr[first]), signed(indptr[last]) - signed(indptr[first])
        rows, first_item = get_index_range(0, last - first), unsigned(first)
        for row in rows:
            scales[row] = jit.exp(easiness[first_item + row])
        for row in rows:
            edge_range, truth = get_edge_range(indptr, first_item + row), gold[first_item + row]
            _infer_class(indptr, edges, first_item + row, model, scales[row], posterior)
            for index in edge_range:
                worker, label = unsigned(edges[index] >> shift), edges[index] & mask
                targets[index - base] = posterior[unsigned(label)] if truth < 0 else label == truth
                logits[index - base] = ability[worker] * scales[row]

        _compute_derivatives(n_votes, targets, logits, slopes, bounds)
        for row in rows:
            item, gradient, curvature = first_item + row, 0.0, 0.0
            for index in get_edge_range(indptr, item):
                logit = logits[index - base]
                gradient += slopes[index - base] * logit
                curvature += bounds[index - base] * logit**2
            # The logits are proportional to exp(β), so a negative gradient adds curvature.
            step = (gradient + means[item] - easiness[item]) / (curvature + max(-gradient, 0.0) + 1)
            updates[row] = min(max(step, -1.0), 1.0)
            easiness[item] += updates[row]
        for row in rows:
            updates[row] = jit.exp(updates[row])
        for row in rows:
            for index in get_edge_range(indptr, first_item + row):
                logits[index - base] *= updates[row]

        _compute_derivatives(n_votes, targets, logits, slopes, bounds)
        for row in rows:
            scale = scales[row] * updates[row]
            for index in get_edge_range(indptr, first_item + row):
                jit.prefetch_row(totals, jit.get_prefetch_edge(edges, index) >> shift, 2)
                worker = unsigned(edges[index] >> shift)
                totals[worker, 0] += slopes[index - base] * scale
                totals[worker, 1] += bounds[index - base] * scale**2
