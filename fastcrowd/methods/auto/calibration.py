"""Pooling of the model with the vote proportions, and a learned map from there to probabilities.

The map keeps the order of an item's scores at the top, so it changes no label.
"""

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime import jit, threads
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.graph import Graph
from fastcrowd.graph.csr import CSRArrays
from fastcrowd.methods.auto.correction import ScoredItems
from fastcrowd.methods.auto.item_step import get_row_length
from fastcrowd.methods.candidates import Candidates
from fastcrowd.methods.scores import SparseProba

type ProbaArrays = tuple[IntArray, IntArray, FloatArray, FloatArray, FloatArray]  # `SparseProba`.

N_ITEM_FEATURES = 8
_BLOCK_SIZE = 208  # A block's features stay in the first-level cache.
_MIN_RATIO = 1e-300


class Calibrator(NamedTuple):
    """The parameters that scripts/calibration/fit_calibrator.py fits.

    A network with one hidden layer maps the features of an item and of its job to two outputs:
    the log slope of the item's margins, and the log odds of a class without votes.
    """

    max_risk: float
    item_weights: FloatArray  # Hidden units × item features.
    job_weights: FloatArray
    hidden_bias: FloatArray
    output_weights: FloatArray  # Outputs × hidden units.
    output_bias: FloatArray


class JobSummary(NamedTuple):
    """What the items' probabilities depend on, beside their own votes and posteriors."""

    model_weight: float
    features: FloatArray
    worker_log_odds: FloatArray
    class_weights: FloatArray  # Of a class without votes on an item. The highest is 1.
    total_class_weight: float


class PoolInput(NamedTuple):
    csr: CSRArrays
    candidates: Candidates
    posterior: FloatArray
    job: JobSummary


@cache
def load_calibrator() -> Calibrator:
    parameters = json.loads(files(__package__).joinpath("calibrator.json").read_bytes())
    max_risk = parameters.pop("max_risk")
    return Calibrator(max_risk, **{name: np.array(value) for name, value in parameters.items()})


def calibrate_posterior(
    graph: Graph, candidates: Candidates, posterior: FloatArray, job: JobSummary, model: Calibrator
) -> ScoredItems:
    """Compute the probabilities of one partition's items."""
    proba = *candidates[:2], np.empty(len(posterior)), np.empty(graph.n_items), job.class_weights
    network = model._replace(hidden_bias=model.hidden_bias + model.job_weights @ job.features)
    items = PoolInput(graph.by_item.arrays, candidates, posterior, job)
    # The blocks are fixed, as an item's rounding depends on its position in a vectorised loop.
    blocks = graph.by_item.get_blocks(cost=8)
    threads.run_tasks(lambda ends: _calibrate_items(*ends, items, network, proba), blocks)
    return ScoredItems(candidates, posterior, SparseProba(*proba))


@kernel
def _calibrate_items(
    start: int, stop: int, items: PoolInput, network: Calibrator, proba: ProbaArrays
) -> None:
    features, outputs = np.empty((N_ITEM_FEATURES, _BLOCK_SIZE)), np.empty((2, _BLOCK_SIZE))
    for first in range(start, stop, _BLOCK_SIZE):
        last = min(first + _BLOCK_SIZE, stop)
        pool_scores(first, last, items, proba, features)
        _evaluate_network(features, last - first, network, outputs)
        convert_margins(first, last, outputs, proba)


@jit.inline_function
def _apply_softsign(value: float) -> float:
    return value / (1 + abs(value))


@kernel
def pool_scores(
    start: int, stop: int, items: PoolInput, proba: ProbaArrays, features: FloatArray
) -> None:
    """Write the items' features, and in `proba` the input of `convert_margins`."""
    (indptr, edges, shift), candidates, posterior, job = items
    margins, unvoted_weights = proba[2], proba[3]
    mask, indicator = (1 << shift) - 1, np.arange(2.0)
    for item in get_index_range(start, stop):
        indices, column = get_edge_range(candidates.indptr, item), signed(item) - signed(start)
        max_posterior, unvoted_weight = 0.0, job.total_class_weight
        for index in indices:
            max_posterior = max(max_posterior, posterior[index])
            unvoted_weight -= job.class_weights[unsigned(candidates.classes[index])]
        unvoted_weights[item] = unvoted_weight = max(unvoted_weight, 0.0)
        if len(indices) == 0:
            for feature in range(N_ITEM_FEATURES):
                features[feature, column] = 0.0
            continue
        top, top_score, second_score = unsigned(candidates.indptr[item]), -np.inf, -np.inf
        top_log = second_log = 0.0  # Their log posteriors, relative to the highest.
        for index in indices:
            score, log_ratio = candidates.proportions[index], 0.0
            if posterior[index] < max_posterior:
                log_ratio = np.log(max(posterior[index] / max_posterior, _MIN_RATIO))
                score -= job.model_weight * np.log(1 - log_ratio)
            margins[index] = score
            if score > top_score:
                second_score, second_log = top_score, top_log
                top, top_score, top_log = index, score, log_ratio
            elif score > second_score:
                second_score, second_log = score, log_ratio
        for index in indices:
            margins[index] = top_score - margins[index]

        label, support, total = candidates.classes[top], 0.0, 0.0
        for edge_index in get_edge_range(indptr, item):
            edge = signed(edges[edge_index])
            log_odds = job.worker_log_odds[unsigned(edge >> shift)]
            # Indexing by the comparison avoids a branch, which would be mispredicted.
            support += log_odds * indicator[unsigned(edge & mask == label)]
            total += log_odds
        n_votes, is_unanimous = get_row_length(indptr, item), len(indices) == 1
        features[0, column] = 1 / np.sqrt(n_votes)
        features[1, column] = candidates.proportions[top]
        features[2, column] = 1.0 if is_unanimous else _apply_softsign(top_score - second_score)
        features[3, column] = 1.0 if is_unanimous else _apply_softsign((top_log - second_log) / 4)
        features[4, column] = _apply_softsign((2 * support - total) / 8)
        features[5, column] = _apply_softsign(support / (2 * n_votes * candidates.proportions[top]))
        features[6, column] = job.class_weights[unsigned(label)]
        features[7, column] = _apply_softsign(unvoted_weight)


@jit.inline_function
def _evaluate_network(
    features: FloatArray, n_items: int, network: Calibrator, outputs: FloatArray
) -> None:
    """Write the exponential of each output. The loops over the items vectorise."""
    items = get_index_range(0, n_items)
    for item in items:
        outputs[0, item], outputs[1, item] = network.output_bias[0], network.output_bias[1]
    for unit in get_index_range(0, len(network.hidden_bias)):
        for item in items:
            activation = network.hidden_bias[unit]
            for feature in range(N_ITEM_FEATURES):
                activation += network.item_weights[unit, feature] * features[feature, item]
            hidden = _apply_softsign(activation)
            outputs[0, item] += network.output_weights[0, unit] * hidden
            outputs[1, item] += network.output_weights[1, unit] * hidden
    for item in items:
        outputs[0, item], outputs[1, item] = jit.exp(outputs[0, item]), jit.exp(outputs[1, item])


@kernel
def convert_margins(start: int, stop: int, outputs: FloatArray, proba: ProbaArrays) -> None:
    """Complete `proba` in place, given each item's slope and odds.

    At first, its values are each candidate's distance below the top score, and its remainder is
    the total weight of the classes that are not candidates.
    """
    indptr, classes, values, remainder, class_weights = proba
    for item in get_index_range(start, stop):
        indices, column = get_edge_range(indptr, item), signed(item) - signed(start)
        slope, odds, unvoted_weight = outputs[0, column], outputs[1, column], remainder[item]
        floor = odds / (1 + odds + unvoted_weight)  # It is below 1, the value of the top class.
        total = floor * unvoted_weight
        for index in indices:
            unvoted = floor * class_weights[unsigned(classes[index])]
            decay = np.exp(-slope * values[index]) if values[index] > 0 else 1.0
            values[index] = unvoted + (1 - unvoted) * decay
            total += values[index]
        for index in indices:
            values[index] /= total
        remainder[item] = floor / total
