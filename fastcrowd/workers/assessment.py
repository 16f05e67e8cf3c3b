"""The worker table's columns that all class methods share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import Array, FloatArray
from fastcrowd.data.votes import Votes
from fastcrowd.graph import Graph
from fastcrowd.workers.accuracy import (
    estimate_accuracy,
    estimate_dependence_weight,
    is_random_sample,
)
from fastcrowd.workers.correctness import VoteCorrectness, count_by_class
from fastcrowd.workers.flags import flag_workers
from fastcrowd.workers.reference_model import ReferenceModel
from fastcrowd.workers.statistics import divide_or_default

_MAX_CLASS_COLUMNS = 20
_MIN_ITEMS_FOR_RECALL = 0.5  # An expected count, so it may be fractional.


class Assessment(NamedTuple):
    columns: dict[str, Array]
    accuracy_description: str  # What the column `accuracy` measures.


def assess_workers(votes: Votes, classes: Array, graphs: Sequence[Graph]) -> Assessment:
    """Assess the workers. `graphs` has one graph, or one for each option of multi-label votes."""
    models = [ReferenceModel.from_graph(graph) for graph in graphs]
    correctness = [VoteCorrectness.from_model(model, votes.gold_authors) for model in models]
    answers, is_sample = VoteCorrectness.from_options(correctness), is_random_sample(models)
    weight = float(np.mean([estimate_dependence_weight(model) for model in models]))

    accuracy, low, high = np.round(estimate_accuracy(answers, weight, is_sample), 4)
    columns = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
    if models[0].graph.has_gold():
        columns |= {"gold_votes": answers.n_gold, "gold_accuracy": answers.gold_accuracy}
    if len(classes) > _MAX_CLASS_COLUMNS:
        columns["flag"] = flag_workers(models, correctness, answers, [None] * len(models))
    else:
        counts = [
            count_by_class(model.graph, model.get_dense_proba(), part.correct)
            for model, part in zip(models, correctness, strict=True)
        ]
        columns["flag"] = flag_workers(models, correctness, answers, counts)
        pairs = zip(counts, correctness, strict=True)
        rates = votes.join_parts([_estimate_rates(*pair, weight, is_sample) for pair in pairs])
        for name, values in zip(["recall", "precision"], rates, strict=True):
            columns |= {f"{name}_{label}": values[:, code] for code, label in enumerate(classes)}
    return Assessment(columns, "accuracy" if is_sample else "agreement with the crowd")


def _estimate_rates(
    counts: FloatArray, votes: VoteCorrectness, dependence_weight: float, is_sample: bool
) -> FloatArray:
    """Return recall and precision, each as a workers × classes array."""
    predicted, true_positives, actual = counts
    false_negatives = (actual - true_positives).clip(0)
    false_positives = (predicted - true_positives).clip(0)
    if is_sample:  # Gold's correction of a worker's odds of being correct applies to every class.
        accuracy = estimate_accuracy(votes, dependence_weight, is_sample).accuracy
        true_positives = true_positives * _to_odds(accuracy) / _to_odds(votes.agreement)
    recall = divide_or_default(true_positives, true_positives + false_negatives)
    precision = divide_or_default(true_positives, true_positives + false_positives)
    rates = np.array([np.where(actual >= _MIN_ITEMS_FOR_RECALL, recall, np.nan), precision])
    return np.where(votes.n_checked[:, None] > 0, rates, np.nan)


def _to_odds(probability: FloatArray) -> FloatArray:
    column = probability.clip(1e-6, 1 - 1e-6)[:, None]
    return column / (1 - column)
