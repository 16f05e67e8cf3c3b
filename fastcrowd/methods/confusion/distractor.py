"""A know-or-guess model in which each item has its own distractors."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastcrowd._runtime import memory
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_count, check_number
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.methods.base import Fit, FitOutput, FittedState, Method, Schedule
from fastcrowd.methods.parameters import define_parameter
from fastcrowd.methods.scores import softmax_row
from fastcrowd.methods.voting.majority import count_votes

_MIN_SKILL, _MAX_SKILL = 1e-3, 0.999
_SKILL_TOLERANCE = 1e-4
_MAX_INNER_ITERATIONS, _INNER_TOLERANCE = 12, 0.01
_SKILL_PSEUDOCOUNT = 5.0  # Shrinks a worker's skill towards the crowd's.
_LABEL_BIAS_PSEUDOCOUNT = 6.0  # Shrinks a worker's label bias towards 1.
_VOTE_PSEUDOCOUNT = 0.5
# The second start replaces the first if only it has this mean confidence, and no class exceeds a
# uniform proportion of the items by the second number.
_MIN_CONFIDENCE, _MAX_CLASS_EXCESS = 0.98, 0.25


@dataclass(frozen=True, kw_only=True)
class Distractor(Method):
    """A model for quizzes with many takers, in which a few experts can outvote a misled crowd.

    Parameters
    ----------
    concentration : float, default 3
        c, the sum of the shapes of the Dirichlet prior on an item's guesses. The smaller it is,
        the more the guesses concentrate on one distractor.
    max_passes : int, default 15
        The maximum number of passes over the votes for each of the two starts.

    Notes
    -----
    The K classes are equally likely. Worker u knows an item's class with probability s[u], and
    otherwise guesses from the item's own distribution g[i], scaled by a label bias b[u]::

        P(label l | class k) = s[u]·[l = k] + (1 − s[u])·b[u,l]·g[i,l]
        g[i] ~ Dirichlet(c/K, ..., c/K)

    b is a worker's smoothed frequency of a label over the crowd's. Mean field integrates out g,
    with each s[u] estimated from the worker's other items. If the fit from the vote counts is
    uncertain, a second one starts from the workers whom it trusts least. `proba` is proportional
    to the posterior times (the class's votes + ½). The worker table gains `skill`, which is s.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 2], list("abcabc"), [0, 0, 1, 1, 1, 1])
    >>> fc.aggregate(votes, Distractor()).labels.tolist()
    [0, 1]
    """

    name: ClassVar[str] = "distractor"
    bytes_per_vote: ClassVar[int] = 64

    concentration: float = define_parameter(3.0, check_number, 1e-3, 1e6)
    max_passes: int = define_parameter(15, check_count)

    def start(self, graph: Graph, prior_state: FittedState | None = None) -> Fit:
        n_bytes = 3 * 8 * (graph.n_items + graph.n_workers) * graph.n_classes
        memory.require_bytes(n_bytes, f"distractor on {graph.n_classes:,} classes")
        return _DistractorFit(self, graph)

    def get_schedule(self, graph: PartitionedGraph) -> Schedule:
        return Schedule(2)  # The single step runs both starts, since one depends on the other.


class _Model(NamedTuple):
    shift: int
    prior_shape: float
    gold: IntArray
    skills: FloatArray  # For each vote, its worker's skill on the other items.
    odds: FloatArray  # For each vote, skill / (1 − skill) / label bias.
    known: FloatArray  # Output: for each vote, the probability that its worker knew the class.


class _DistractorFit(Fit):
    def __init__(self, method: Distractor, graph: Graph) -> None:
        self.method, self.graph, degrees = method, graph, graph.by_item.degrees
        self.workers = graph.by_item.neighbours.astype(np.int64)
        # An item's only vote is uninformative about its worker, unless the item has gold.
        self.is_counted = np.repeat((degrees > 1) | (graph.gold >= 0), degrees)
        self.n_counted = self._sum_by_worker(np.ones(graph.n_votes))
        self.label_biases = _estimate_label_biases(graph)
        self.counts = count_votes(graph)
        self.skills, self.posteriors = np.zeros(graph.n_workers), np.ones(self.counts.shape)

    def step(self) -> float:
        # Initially, half of the top label's excess over a uniform split is attributed to skill.
        csr, n_classes = self.graph.by_item, self.graph.n_classes
        top_counts = np.maximum(self.counts.max(axis=1, keepdims=True), 1)
        excess = 1 - csr.degrees[:, None] / n_classes / top_counts
        known = (self.counts / top_counts * excess / 2)[csr.rows, csr.labels]
        self.skills, self.posteriors = self._fit_estimates(known)
        if self.is_counted.any() and not self._is_confident(self.posteriors):
            # If the majority is mostly wrong, the first fit takes the experts for guessers.
            shortfalls = (1 - self.skills / np.average(self.skills, weights=self.n_counted)).clip(0)
            skills, posteriors = self._fit_estimates(shortfalls[self.workers] ** 2)
            # Workers who always give one label also agree, but then one class takes all items.
            labels = posteriors[csr.degrees > 0].argmax(axis=1)
            class_excess = np.bincount(labels).max() / len(labels) - 1 / n_classes
            if class_excess <= _MAX_CLASS_EXCESS and self._is_confident(posteriors):
                self.skills, self.posteriors = skills, posteriors
        return 0.0

    def compute_scores(self) -> FloatArray:
        # Without experts the model attributes all agreement to guessing, so the votes decide.
        return self.posteriors * (self.counts + _VOTE_PSEUDOCOUNT)

    def get_output(self) -> FitOutput:
        return FitOutput({"skill": self.skills})

    def _fit_estimates(self, known: FloatArray) -> tuple[FloatArray, FloatArray]:
        graph, workers = self.graph, self.workers
        prior_shape = self.method.concentration / graph.n_classes
        totals = self.n_counted + _SKILL_PSEUDOCOUNT
        posteriors, skills = np.empty(self.counts.shape), np.full(graph.n_workers, np.inf)
        for _ in range(self.method.max_passes):
            known *= self.is_counted
            n_known = self._sum_by_worker(known)
            crowd_skill = (n_known.sum() + 1) / (self.n_counted.sum() + 2)
            n_known += _SKILL_PSEUDOCOUNT * crowd_skill
            previous_skills, skills = skills, n_known / totals
            left_out = (n_known[workers] - known) / (totals[workers] - self.is_counted)
            left_out = left_out.clip(_MIN_SKILL, _MAX_SKILL)
            odds = left_out / (1 - left_out) / self.label_biases
            model = _Model(graph.shift, prior_shape, graph.gold, left_out, odds, known)
            graph.by_item.map_rows(_update_items, model, posteriors, cost=16)
            if np.abs(skills - previous_skills).max(initial=0) < _SKILL_TOLERANCE:
                break
        return skills, posteriors

    def _sum_by_worker(self, values: FloatArray) -> FloatArray:
        sums = np.bincount(self.workers, values * self.is_counted, self.graph.n_workers)
        return sums.astype(np.float64)

    def _is_confident(self, posteriors: FloatArray) -> bool:
        confidence = posteriors.max(axis=1)[self.graph.by_item.degrees > 0]
        return bool(confidence.mean() >= _MIN_CONFIDENCE)


def _estimate_label_biases(graph: Graph) -> FloatArray:
    """Return, for each vote, its worker's other uses of its label over the expected number."""
    workers, labels = graph.by_item.neighbours.astype(np.int64), graph.by_item.labels
    cells = workers * graph.n_classes + labels
    frequencies = np.bincount(labels) / max(graph.n_votes, 1)
    expected = (graph.worker_degrees[workers] - 1) * frequencies[labels]
    observed = np.bincount(cells)[cells] - 1
    return (observed + _LABEL_BIAS_PSEUDOCOUNT) / (expected + _LABEL_BIAS_PSEUDOCOUNT)


@kernel
def _update_items(
    start: int, stop: int, indptr: IntArray, edges: IntArray, model: _Model, posteriors: FloatArray
) -> None:
    """Write each item's posterior, from the mean-field bound on each class's likelihood.

    Were k the class, `n_known[k]` of its voters would know it, and `guesses[k]` would be g[i,k].
    """
    shift, prior_shape, gold, skills, odds, known = model
    n_classes, mask = posteriors.shape[1], (1 << shift) - 1
    shapes, n_known = np.empty(n_classes), np.empty(n_classes)
    guesses, logs = np.empty(n_classes), np.empty(n_classes)
    for item in get_index_range(start, stop):
        edge_range = get_edge_range(indptr, item)
        total = prior_shape * n_classes + len(edge_range)
        for k in get_index_range(0, n_classes):
            shapes[k], n_known[k], guesses[k], logs[k] = prior_shape, 0.0, 0.0, 0.0
        for index in edge_range:
            shapes[unsigned(edges[index] & mask)] += 1
            n_known[unsigned(edges[index] & mask)] += skills[index]

        for _ in range(_MAX_INNER_ITERATIONS):
            change = 0.0
            for k in get_index_range(0, n_classes):
                guess = (shapes[k] - n_known[k]) / (total - n_known[k])
                change = max(change, abs(guesses[k] / guess - 1))
                guesses[k], n_known[k] = guess, 0.0
            for index in edge_range:
                label = unsigned(edges[index] & mask)
                known[index] = odds[index] / (odds[index] + guesses[label])
                n_known[label] += known[index]
            if change < _INNER_TOLERANCE:
                break

        for index in edge_range:
            label = unsigned(edges[index] & mask)
            logs[label] += np.log1p(odds[index] / guesses[label])
        for k in get_index_range(0, n_classes):
            if n_known[k] > 0:
                logs[k] += n_known[k] * np.log(guesses[k])
                logs[k] += math.lgamma(shapes[k] - n_known[k]) - math.lgamma(shapes[k])
                logs[k] += math.lgamma(total) - math.lgamma(total - n_known[k])
        softmax_row(logs, posteriors[item])
        for index in edge_range:
            label = unsigned(edges[index] & mask)
            is_gold_label = label == unsigned(gold[item])
            known[index] *= posteriors[item, label] if gold[item] < 0 else is_gold_label
