"""The parameters of CLUBS as one vector with a normal prior, and their posterior.

    γ[c]     = level + offset[c]
    π[j,c]   = worker_sd · skill[j] + class_sd · class_ability[j,c]
    β[i]     = difficulty_sd · difficulty_z[i]
    log δ[i] = log_clarity_sd · clarity_z[i]

The last four vectors are standard normal, which identifies the shift that γ, π and β share, and the
scale that they share with δ. Saved models use the key "knack" for `class_ability`.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd.graph import Graph
from fastcrowd.graph.csr import build_indptr
from fastcrowd.methods.base import FittedState
from fastcrowd.methods.clubs.diagnostics import Diagnostics, summarize_draws
from fastcrowd.methods.clubs.sampler import Samples, Target

# The log-normal prior of each standard deviation: its median, and the SD of its log.
SD_PRIORS = {"worker_sd": (0.75, 0.6), "class_sd": (0.5, 0.6), "difficulty_sd": (1.0, 0.6)}
_SHARED_PRIORS: dict[str, ArrayLike] = {
    "spreads": [(np.log(median), sd) for median, sd in SD_PRIORS.values()],
    "level": (1.0, 2.0),
    "offset": (0.0, 0.3),  # Narrow, because imbalanced gold classes resemble a difference in γ.
}
# On one item, the votes for a class are all correct or all incorrect. As votes × log_clarity_sd²
# nears 3, the fit exploits that: one class gets a high γ and a high δ, and the other a low γ that a
# low δ hides. So this standard deviation is fixed, and is divided by √votes.
_SINGLE_VOTE_CLARITY_SD = 0.75
_BLOCK_NAMES = *_SHARED_PRIORS, "skill", "knack", "difficulty_z", "clarity_z"


@dataclass(frozen=True)
class GoldVotes:
    """The votes on gold items. A cell is a pair of a worker and a label that occurs among them."""

    graph: Graph
    items: IntArray
    workers: IntArray  # The codes of the workers who voted on gold items.
    cell_workers: IntArray  # Indices into `workers`.
    cell_classes: IntArray
    cells: IntArray  # By vote, as is `is_correct`.
    is_correct: BoolArray
    log_clarity_sd: float

    @classmethod
    def from_graph(cls, graph: Graph, items: IntArray, log_clarity_sd: float | None) -> Self:
        csr = graph.by_item
        gold = np.repeat(graph.gold, csr.degrees)
        edges, cells = np.unique(csr.edges[gold >= 0].astype(np.int64), return_inverse=True)
        voters, classes = np.divmod(edges, 1 << csr.shift)
        workers, cell_workers = np.unique(voters, return_inverse=True)
        is_correct = classes[cells] == gold[gold >= 0]
        if log_clarity_sd is None:
            degrees = csr.degrees[items]
            log_clarity_sd = _SINGLE_VOTE_CLARITY_SD / np.average(degrees, weights=degrees) ** 0.5
        return cls(graph, items, workers, cell_workers, classes, cells, is_correct, log_clarity_sd)

    @cached_property
    def bounds(self) -> IntArray:
        """The start of each block in the vector, and the end of the last."""
        shared = len(SD_PRIORS), 1, self.graph.n_classes
        by_item = len(self.items), len(self.items)
        return np.cumsum([0, *shared, len(self.workers), len(self.cell_workers), *by_item])

    def split_blocks(self, vector: FloatArray) -> dict[str, FloatArray]:
        """Return views of the named blocks along the first axis of `vector`."""
        ranges = zip(_BLOCK_NAMES, pairwise(self.bounds), strict=True)
        return {name: vector[start:stop] for name, (start, stop) in ranges}

    def build_target(self, prior_state: FittedState | None) -> Target:
        """Each prior is a row of mean and SD, from `prior_state` for the parameters that it has."""
        prior = np.tile([0.0, 1.0], (self.bounds[-1], 1))
        blocks = self.split_blocks(prior)
        for name, values in _SHARED_PRIORS.items():
            blocks[name][:] = prior_state.shared[name] if prior_state else values
        if prior_state:
            for name, rows in self.get_worker_indices().items():
                saved_values = prior_state.by_worker[name][rows]
                np.copyto(blocks[name], saved_values, where=saved_values[:, 1:] > 0)
        return Target(
            bounds=self.bounds,
            prior_mean=prior[:, 0].copy(),
            prior_precision=prior[:, 1] ** -2,
            log_clarity_sd=float(self.log_clarity_sd),
            indptr=build_indptr(self.graph.by_item.degrees[self.items]).astype(np.uint32),
            cells=self.cells.astype(np.uint32),
            signs=np.where(self.is_correct, 1.0, -1.0),
            cell_workers=self.cell_workers.astype(np.uint32),
            cell_classes=self.cell_classes.astype(np.uint32),
        )

    def get_worker_indices(self) -> dict[str, tuple[IntArray, ...]]:
        """Return the indices of the workers' blocks in arrays over all workers."""
        cells = self.workers[self.cell_workers], self.cell_classes
        return {"skill": (self.workers,), "knack": cells}


class Posterior:
    """The parameters of the poster, each as an array of parameters × chains × draws.

    Parameters on which no gold vote depends are not sampled by the chains, and are drawn here from
    their prior. All workers share those draws, so that sampling noise does not rank them.
    """

    def __init__(self, votes: GoldVotes, samples: Samples, rng: np.random.Generator) -> None:
        self.votes, self.samples = votes, samples
        blocks = votes.split_blocks(samples.draws.transpose(2, 0, 1))
        worker_sd, class_sd, difficulty_sd = np.exp(blocks["spreads"])
        log_clarity_sd = np.float32(votes.log_clarity_sd)
        prior_draws = rng.standard_normal((4, *worker_sd.shape), np.float32)
        skill, class_ability, difficulty_z, clarity_z = prior_draws
        self.new_difficulty = difficulty_sd * difficulty_z
        self.new_clarity = np.exp(log_clarity_sd * clarity_z)
        self.prevalence = blocks["level"] + blocks["offset"]

        # The rows are each gold worker on an unused label, an unknown worker, and each cell.
        skills = worker_sd * np.concatenate([blocks["skill"], skill[None]])
        cells = skills[votes.cell_workers] + class_sd * blocks["knack"]
        self.abilities = np.concatenate([skills + class_sd * class_ability, cells])
        self.rows = np.tile(np.arange(len(skills))[:, None], votes.graph.n_classes)
        self.rows[votes.cell_workers, votes.cell_classes] = len(skills) + np.arange(len(cells))

        workers = _invert_codes(votes.workers, votes.graph.n_workers)
        items = _invert_codes(votes.items, votes.graph.n_items)
        sd_summary = summarize_draws(blocks["spreads"], is_log=True)
        log_clarity = log_clarity_sd * blocks["clarity_z"]
        self.summaries: dict[str, Diagnostics] = {
            "prevalence": summarize_draws(self.prevalence),
            "ability": summarize_draws(self.abilities).take(self.rows[workers]),
            "difficulty": summarize_draws(difficulty_sd * blocks["difficulty_z"]).take(items),
            "clarity": summarize_draws(log_clarity, is_log=True).take(items),
        } | {name: sd_summary.take(index) for index, name in enumerate(SD_PRIORS)}
        self.rhat = float(max(np.nanmax(summary.rhat) for summary in self.summaries.values()))
        self.ess = float(min(np.nanmin(summary.ess) for summary in self.summaries.values()))

    def build_state(self, prior_state: FittedState | None) -> FittedState:
        """Overwrite a copy of `prior_state` with the weights, and rows of posterior mean and SD."""
        # The next prior has no correlations. Marginal SDs would lose the precision of each
        # γ + π, so it uses the conditional SDs.
        votes, (draws, scales) = self.votes, self.samples
        means = draws.mean(axis=(0, 1), dtype=np.float64)
        blocks = votes.split_blocks(np.column_stack([means, scales]))
        shape = votes.graph.n_workers, votes.graph.n_classes
        shapes = {"skill": (shape[0], 2), "knack": (*shape, 2), "weight": shape}
        by_worker = {name: np.zeros(shape) for name, shape in shapes.items()}
        if prior_state:
            by_worker = {name: table.copy() for name, table in prior_state.by_worker.items()}
        for name, rows in votes.get_worker_indices().items():
            by_worker[name][rows] = blocks[name]
        columns = map(self._compute_weights, self.prevalence, self.rows.T, strict=True)
        weights = np.column_stack(list(columns))
        by_worker["weight"][votes.workers] = weights[:-1]
        shared = {name: blocks[name] for name in _SHARED_PRIORS}
        return FittedState(shared | {"weight": weights[-1]}, by_worker)

    def _compute_weights(self, prevalence: FloatArray, rows: IntArray) -> FloatArray:
        """Return the mean probability that a vote for one class on a new item is correct."""
        logits = self.abilities[rows]
        logits += prevalence - self.new_difficulty
        logits *= self.new_clarity / 2
        return (1 + np.tanh(logits, out=logits).mean(axis=(1, 2), dtype=np.float64)) / 2


def _invert_codes(codes: IntArray, length: int) -> IntArray:
    """Return the index in `codes` of each of `range(length)`, or -1."""
    indices = np.full(length, -1)
    indices[codes] = np.arange(len(codes))
    return indices
