"""Statistics of a whole job, which set the model's weight and calibrate its confidence."""

from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.graph import Graph
from fastcrowd.methods.auto.constants import HALF_WEIGHT_VOTES, MAX_MODEL_WEIGHT
from fastcrowd.methods.auto.entries import ItemLayout, get_first_pair, get_pair_row
from fastcrowd.methods.auto.item_step import get_row_length
from fastcrowd.methods.auto.model import ConfusionModel

_N_ITEM_SUMS = 10
_NULL_DEPENDENCE = -0.005  # Independent errors measure this, as unanimous votes count as correct.


class JobSums(NamedTuple):
    """Sums over the items or the votes, which add up over partitions and batches.

    Of one item, x is the sum over its pairs of votes of the product of their residuals, and y the
    largest value that x could have.
    """

    x: float = 0.0
    y: float = 0.0
    xx: float = 0.0
    xy: float = 0.0
    yy: float = 0.0
    n_items: float = 0.0
    total_dissent: float = 0.0  # The top vote proportion, less that of the model's class.
    inverse_degrees: float = 0.0
    n_votes: float = 0.0
    n_candidates: float = 0.0
    worker_proportions: float = 0.0  # For each vote, its worker's proportion of the votes.
    accuracy_deviations: float = 0.0  # For each vote, (its worker's accuracy - the crowd's)².
    one_sided_votes: float = 0.0  # For each vote, how often its worker repeats a label, cubed.

    @property
    def dependence(self) -> float:
        """The correlation between two votes on an item being correct, given class and workers."""
        return self.x / (self.y + 1)

    @property
    def dependence_error(self) -> float:
        """The standard error of `dependence`, which is 1 if no item has two votes."""
        squares = self.xx - 2 * self.dependence * self.xy + self.dependence**2 * self.yy
        return float(np.sqrt(max(squares, 0) + 1) / (self.y + 1))

    @property
    def dissent(self) -> float:
        return self.total_dissent / max(self.n_items, 1)

    def compute_trust(self, max_risk: float) -> float:
        """Compute how far the model can be believed over the vote proportions, from 0 to 1.

        If errors are not independent and it also overrules clear majorities, it may have
        mistaken a shared error for skill.
        """
        return float(np.exp(-(self.dependence**4) * self.dissent / max_risk))


def measure_job(model: ConfusionModel, posterior: FloatArray) -> JobSums:
    """Compute the sums of the model's batch."""
    (class_totals, label_totals, correct), workers = model.counts.margins, model.entries.row_workers
    recalls = (correct + model.accuracy[workers]) / (class_totals + 1)
    item_sums = model.graph.sum_partitions(_sum_items, model.layout, recalls, posterior)
    degrees = model.graph.worker_degrees.astype(float)
    n_votes = degrees.sum()
    totals = np.bincount(workers, label_totals, len(degrees))
    repeat_rates = np.bincount(workers, label_totals**2, len(degrees)) / (totals**2 + 1)
    deviations = np.square(model.accuracy - model.crowd_accuracy)
    by_worker = degrees / max(n_votes, 1), deviations, repeat_rates**3
    return JobSums._make([*item_sums, *((degrees * part).sum() for part in by_worker)])


def compute_model_weight(sums: JobSums, model: ConfusionModel, max_risk: float) -> float:
    """Compute the weight of the model's scores, which need enough votes per class and worker."""
    class_size, degrees = _compute_class_size(model.label_counts), model.record.sum(axis=1)
    class_factor = class_size / (class_size + HALF_WEIGHT_VOTES)
    worker_factor = (degrees * (degrees - 1).clip(0) / (degrees + 1)).sum() / max(degrees.sum(), 1)
    return float(MAX_MODEL_WEIGHT * class_factor * worker_factor * sums.compute_trust(max_risk))


def compute_job_features(sums: JobSums, model: ConfusionModel) -> FloatArray:
    """Compute the calibrator's inputs that describe the job. Each is bounded."""
    n_votes, n_items = max(sums.n_votes, 1), max(sums.n_items, 1)
    label_counts, crowd_record = model.label_counts, model.crowd_record
    class_size = _compute_class_size(label_counts)
    features = [
        np.tanh(10 * sums.dependence),
        1 / (1 + (100 * np.hypot(sums.dependence - _NULL_DEPENDENCE, sums.dependence_error)) ** 2),
        np.sqrt(sums.dependence_error),
        np.sqrt(sums.dissent),
        sums.inverse_degrees / n_items,
        model.crowd_accuracy,
        (sums.n_candidates - sums.n_items + 1) / (crowd_record[1] + 1),  # Distinct wrong labels.
        crowd_record.sum() / n_votes,
        class_size / max(label_counts.sum(), 1),  # The agreement by chance.
        (class_size + 1) ** -0.25,
        np.sqrt(sums.worker_proportions / n_votes),
        np.sqrt(sums.accuracy_deviations / n_votes),
        sums.one_sided_votes / n_votes,
    ]
    return np.clip(features, -1, 1)


def _compute_class_size(label_counts: FloatArray) -> float:
    """The mean over the votes of how many votes have their label."""
    return float(np.square(label_counts).sum() / max(label_counts.sum(), 1))


def _sum_items(
    graph: Graph, layout: ItemLayout, recalls: FloatArray, posterior: FloatArray
) -> FloatArray:
    residuals = np.empty((len(recalls), 3))
    residuals[:, 0], residuals[:, 1] = -recalls, 1 - recalls
    residuals[:, 2] = np.sqrt((recalls * (1 - recalls)).clip(0))
    arguments = layout, residuals, posterior
    return graph.by_item.reduce_rows(_accumulate_sums, (_N_ITEM_SUMS,), *arguments, cost=4)


@kernel
def _accumulate_sums(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    layout: ItemLayout,
    residuals: FloatArray,
    posterior: FloatArray,
    sums: FloatArray,
) -> None:
    """`residuals` has each row's residual of a wrong and of a correct vote, and their deviation."""
    candidates, mask = layout.candidates, (1 << layout.shift) - 1
    for item in get_index_range(start, stop):
        n_votes, pair_index = get_row_length(indptr, item), get_first_pair(layout, item)
        if n_votes == 0:
            continue
        x = y = top_proportion = best_posterior = best_proportion = 0.0
        for index in get_edge_range(candidates.indptr, item):
            residual_sum = residual_squares = deviation_sum = variance_sum = 0.0
            for edge_index in get_edge_range(indptr, item):
                edge, candidate = signed(edges[edge_index]), candidates.classes[index]
                row = get_pair_row(layout, pair_index, edge, candidate)
                residual = residuals[row, unsigned(edge & mask == candidate)]
                residual_sum += residual
                residual_squares += residual**2
                deviation_sum += residuals[row, 2]
                variance_sum += residuals[row, 2] ** 2
                pair_index += 1
            x += posterior[index] * (residual_sum**2 - residual_squares)
            y += posterior[index] * (deviation_sum**2 - variance_sum)
            top_proportion = max(top_proportion, candidates.proportions[index])
            is_best = posterior[index] > best_posterior
            best_proportion = candidates.proportions[index] if is_best else best_proportion
            best_posterior = max(best_posterior, posterior[index])
        y = max(y, 0.0)  # With one vote it is 0, but for rounding.
        dissent = top_proportion - best_proportion
        n_cells = float(get_row_length(candidates.indptr, item))
        values = x, y, x * x, x * y, y * y, 1.0, dissent, 1 / n_votes, float(n_votes), n_cells
        for index in range(_N_ITEM_SUMS):
            sums[index] += values[index]
