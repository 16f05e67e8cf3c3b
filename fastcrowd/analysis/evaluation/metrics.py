"""Tables that compare a result with the truth by item, and the metrics computed from their sums."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd.data.scales import get_scale_values
from fastcrowd.encoding import Ids
from fastcrowd.fit.labels import encode_one_hot
from fastcrowd.fit.result import Result
from fastcrowd.methods.voting.majority import Majority
from fastcrowd.workers.statistics import divide_or_default

CLASS_METRICS = "accuracy", "error", "f1", "average_recall", "log_loss", "calibration_error"
RATING_METRICS = "rmse", "mae", "rank_correlation"
METRICS = *CLASS_METRICS, *RATING_METRICS, "option_accuracy"

_MIN_PROBABILITY = 1e-6
_N_BINS = 10
# Scores tie within 1e-9, and their conversion to probabilities can widen that difference.
_TIE_RATIO = 1 - 1e-7
_MAX_BATCH_CELLS = 2**22  # Resamples × classes.

# Dense or sparse arrays with a row for each item, or with sums for each group of items. A metric
# applies if there is one with its name.
type Tables = dict[str, Any]


class ExternalLabels(Majority):
    """Another tool's labels, as the majority of one vote per item. It has no probabilities."""


def compare_classes(result: Result, items: IntArray, classes: Ids, truths: csr_array) -> Tables:
    """Compare the labels of `items` with `truths`, whose `classes` may differ from the result's."""
    class_map = map_classes(classes, result.class_ids)
    if result.votes.is_multilabel:
        return _compare_options(result, items, truths @ class_map, truths.sum(axis=1))
    true_codes = result.class_ids.find_codes(classes.values)[truths.indices]
    confidence = _get_probabilities(result, items, result.codes[items].clip(0))
    predictions = _split_ties(result, items, confidence) @ class_map.T
    # An item with no vote has this weight for every class.
    uniform_weights = (result.codes[items] < 0) / len(result.classes)
    accuracy = (predictions * truths).sum(axis=1) + uniform_weights * (true_codes >= 0)
    true_proba = _get_probabilities(result, items, true_codes)
    return {
        "accuracy": accuracy,
        "confidence": confidence,
        "log_loss": -np.log(np.maximum(true_proba, _MIN_PROBABILITY)),
        "uniform_weights": uniform_weights,
        "truths": truths,
        "predictions": predictions,
        "true_positives": csr_array((accuracy, truths.indices, truths.indptr), truths.shape),
    }


def _compare_options(
    result: Result, items: IntArray, truths: csr_array, option_counts: FloatArray
) -> Tables:
    """Combine each option's tables. An option that only the truth has makes the answer wrong."""
    options = [
        compare_classes(part, items, part.class_ids, encode_one_hot(is_selected, 2))
        for part, is_selected in zip(result.get_parts(), truths.T.toarray() > 0, strict=True)
    ]
    parts = {name: [option[name] for option in options] for name in options[0]}
    has_unmatched = truths.sum(axis=1) < option_counts
    class_tables = "truths", "predictions", "true_positives"
    return {name: result.votes.join_parts(parts[name]) for name in class_tables} | {
        "accuracy": np.prod(parts["accuracy"], axis=0) * ~has_unmatched,
        "confidence": np.prod(parts["confidence"], axis=0),
        "log_loss": np.sum(parts["log_loss"], axis=0) - has_unmatched * np.log(_MIN_PROBABILITY),
        "uniform_weights": parts["uniform_weights"][0],
        "option_accuracy": np.mean(parts["accuracy"], axis=0),
    }


def map_classes(source: Ids, target: Ids) -> csr_array:
    """Return the matrix that maps columns of `source` to the matching columns of `target`."""
    return encode_one_hot(target.find_codes(source.values), len(target))


def _split_ties(result: Result, items: IntArray, confidence: FloatArray) -> csr_array:
    """Return items × classes, with equal weights for the label and the classes that tie with it."""
    codes, tied_rows = result.codes[items], np.flatnonzero(result.tied[items])
    if result.has_proba and len(tied_rows):
        proba = result.sparse_proba()[items[tied_rows]].tocoo()
        is_tied = proba.data >= _TIE_RATIO * confidence[tied_rows][proba.row]
        is_tied &= proba.col != codes[tied_rows][proba.row]
        rows, classes = proba.row[is_tied], proba.col[is_tied]
    else:
        rows, classes = np.nonzero(np.arange(len(result.classes)) != codes[tied_rows, None])
    table = encode_one_hot(codes, len(result.classes))
    table += csr_array((np.ones(len(rows)), (tied_rows[rows], classes)), table.shape)
    table.data /= np.repeat(sizes := np.diff(table.indptr), sizes)
    return table


def _get_probabilities(result: Result, items: IntArray, classes: IntArray) -> FloatArray:
    """Return the probability of `classes[i]` for `items[i]`, or 0 for the code −1."""
    if not result.has_proba or isinstance(result.method, ExternalLabels):
        return np.full(len(items), np.nan)
    codes = np.zeros(len(result.codes), np.int64)
    codes[items] = classes.clip(0)
    return result.get_class_proba(codes)[items] * (classes >= 0)


def bin_confidence(confidence: FloatArray) -> IntArray:
    return np.fmin(confidence * _N_BINS, _N_BINS - 1).astype(np.int64)


def compare_scores(result: Result, items: IntArray, truth: FloatArray) -> Tables:
    """Return the tables of the rating metrics. Resamples keep the ranks of the full sample."""
    if (scores := result.score) is None:
        scores = np.append(get_scale_values(result.class_ids), np.nan)[result.codes]
    scores = np.nan_to_num(scores[items], nan=np.nanmean(scores))  # An item may have no vote.
    x, y = (pd.Series(v).rank().to_numpy() / (len(v) + 1) - 0.5 for v in (scores, truth))
    moments = np.column_stack([x, y, x * x, x * y, y * y])
    return {"rmse": (scores - truth) ** 2, "mae": abs(scores - truth), "rank_correlation": moments}


def sum_tables(tables: Tables, membership: csc_array, positive: int | None) -> Tables:
    """Sum the tables by group, and add those that the remaining class metrics need."""
    sums = {name: membership @ table for name, table in tables.items()}
    sums["items"] = membership.sum(axis=1)
    if "accuracy" not in tables:
        return sums
    bins = encode_one_hot(bin_confidence(tables["confidence"]), _N_BINS)
    bins.data = tables["confidence"] - tables["accuracy"]
    f1_classes = slice(None) if positive is None else [positive]
    return sums | {
        "error": sums["items"] - sums["accuracy"],
        "average_recall": sums["true_positives"],
        "f1": 2 * sums["true_positives"][:, f1_classes],
        "f1_totals": (sums["truths"] + sums["predictions"])[:, f1_classes],
        "calibration_error": membership @ bins,
    }


def compute_metrics(sums: Tables) -> dict[str, float]:
    """Compute every metric that applies, over all items."""
    weights = np.ones((1, len(sums["items"])))
    return {name: compute_metric(sums, name, weights).item() for name in METRICS if name in sums}


def compute_metric(sums: Tables, name: str, weights: FloatArray) -> FloatArray:
    """Return a value for each row of group weights, or NaN if the metric does not apply."""
    if name not in sums:
        return np.full(len(weights), np.nan)
    if len(weights) > 1 and len(weights) * np.prod(sums[name].shape[1:]) > _MAX_BATCH_CELLS:
        halves = np.array_split(weights, 2)
        return np.concatenate([compute_metric(sums, name, half) for half in halves])

    def resample_sums(table_name: str) -> FloatArray:
        return (weights @ sums[table_name]).T

    values, n_items = resample_sums(name), resample_sums("items")
    match name:
        case "f1":
            totals = resample_sums("f1_totals") + resample_sums("uniform_weights")
            return _average_ratios(values, totals)
        case "average_recall":
            return _average_ratios(values, resample_sums("truths"))
        case "calibration_error":
            return abs(values).sum(axis=0) / n_items
        case "rmse":
            return np.sqrt(values / n_items)
        case "rank_correlation":
            x, y, xx, xy, yy = values / n_items
            return divide_or_default(xy - x * y, np.sqrt(((xx - x * x) * (yy - y * y)).clip(0)))
    return values / n_items


def _average_ratios(numerators: FloatArray, totals: FloatArray) -> FloatArray:
    """Return the mean over the classes, which are rows, whose total is positive."""
    ratios = divide_or_default(numerators, totals, 0)
    return divide_or_default(ratios.sum(axis=0), (totals > 0).sum(axis=0))
