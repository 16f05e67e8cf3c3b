"""Exact and overlap F1: against the truth, between workers, and for each worker."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray, ObjectArray
from fastcrowd.spans.job import SpanJob, Spans, concatenate_spans, find_distinct
from fastcrowd.spans.reading import read_known_spans
from fastcrowd.workers.statistics import (
    MIN_VOTES_TO_FLAG,
    compute_jeffreys_p_value,
    divide_or_default,
    select_discoveries,
)

_MIN_RELATIVE_RATE = 0.5  # Of a worker's precision or recall, to that of the other workers.


@dataclass(frozen=True)
class SpanEvaluation:
    """Exact metrics need equal boundaries and labels. Overlap metrics need only equal labels."""

    precision: float
    recall: float
    f1: float
    overlap_precision: float
    overlap_recall: float
    overlap_f1: float
    n_items: int


@dataclass(frozen=True)
class SpanAgreement:
    """The F1 of one worker's spans against another's, pooled over all pairs on each item."""

    f1: float
    overlap_f1: float
    n_items: int


def match_exactly(spans: Spans, reference: Spans) -> BoolArray:
    """Return a mask of the `spans` that are in `reference`."""
    _, indices = find_distinct(concatenate_spans(spans, reference))
    return np.isin(indices[: len(spans.starts)], indices[len(spans.starts) :])


def match_overlaps(spans: Spans, reference: Spans) -> BoolArray:
    """Return a mask of the `spans` that overlap one in `reference` with their group and label."""
    both = concatenate_spans(spans, reference)
    keys = both.groups * np.int64(both.labels.max(initial=0) + 1) + both.labels
    both = both._replace(groups=np.unique(keys, return_inverse=True)[1])
    starts, ends = both.to_positions(int(both.ends.max(initial=0)))
    count = len(spans.starts)
    started_counts = np.searchsorted(np.sort(starts[count:]), ends[:count])
    return started_counts > np.searchsorted(np.sort(ends[count:]), starts[:count], "right")


def evaluate_spans(job: SpanJob, spans: Spans, truth: object) -> SpanEvaluation:
    known_spans, _ = read_known_spans(job, truth, "truth")
    if not (is_scored := known_spans.is_known & ~job.gold.is_known).any():
        raise ValueError("Every item in truth was gold in the fit, so none can be scored.")
    actual, expected = (part.take(is_scored[part.groups]) for part in (spans, known_spans.spans))
    metrics: list[Any] = []
    for match in match_exactly, match_overlaps:
        precision = _compute_proportion(match(actual, expected))
        recall = _compute_proportion(match(expected, actual))
        f1 = 2 * precision * recall / (precision + recall) if precision and recall else 0.0
        metrics += [precision, recall, f1]
    return SpanEvaluation(*[*metrics, int(is_scored.sum())])


def compute_agreement(job: SpanJob) -> SpanAgreement:
    # Look up each span in each of the other annotations of its item.
    indices, annotations = job.expand_annotations(job.item_spans.groups)
    queries = job.spans.take(indices)._replace(groups=annotations)
    queries = queries.take(annotations != job.spans.groups[indices])
    f1 = _compute_proportion(match_exactly(queries, job.spans))
    overlap_f1 = _compute_proportion(match_overlaps(queries, job.spans))
    return SpanAgreement(f1, overlap_f1, int(np.count_nonzero(job.worker_counts > 1)))


def build_worker_table(job: SpanJob, merged: Spans) -> pd.DataFrame:
    """Score each worker against the `merged` spans of the items that the worker saw."""

    def sum_by_worker(workers: IntArray, values: IntArray | BoolArray | None = None) -> FloatArray:
        return np.bincount(workers, values, len(job.workers)).astype(np.float64)

    span_workers = job.annotation_workers[job.spans.groups]
    merged_counts = np.bincount(merged.groups, minlength=len(job.items))
    span_counts = sum_by_worker(span_workers)
    correct = sum_by_worker(span_workers, match_exactly(job.item_spans, merged))
    expected = sum_by_worker(job.annotation_workers, merged_counts[job.annotation_items])
    flags: ObjectArray = np.full(len(job.workers), "", object)
    flags[_is_below_peers(correct, expected)] = "low recall"
    flags[_is_below_peers(correct, span_counts)] = "low precision"
    flags[(flags != "") & (span_counts == 0)] = "marks nothing"
    columns = {
        "worker": job.workers.to_pandas(),
        "item_count": np.bincount(job.annotation_workers),
        "precision": divide_or_default(correct, span_counts),
        "recall": divide_or_default(correct, expected),
        "f1": divide_or_default(2 * correct, span_counts + expected),
    }
    return pd.DataFrame(columns | {"flag": flags})


def _is_below_peers(correct: FloatArray, trials: FloatArray) -> BoolArray:
    peer_rates = divide_or_default(correct.sum() - correct, trials.sum() - trials, 0)
    rates, is_tested = divide_or_default(correct, trials, 1), trials >= MIN_VOTES_TO_FLAG
    p_values = compute_jeffreys_p_value(rates, trials, _MIN_RELATIVE_RATE * peer_rates)
    is_below = np.zeros_like(is_tested)
    is_below[is_tested] = select_discoveries(p_values[is_tested], int(is_tested.sum()))
    return is_below


def _compute_proportion(mask: BoolArray) -> float:
    return float(mask.mean()) if len(mask) else np.nan
