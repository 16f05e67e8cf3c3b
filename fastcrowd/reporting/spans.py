"""The contents of the report on spans."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastcrowd.reporting.statistics import list_rows
from fastcrowd.spans.job import Spans, slice_text
from fastcrowd.spans.metrics import compute_agreement, evaluate_spans
from fastcrowd.spans.result import SpanResult

_MAX_PASSAGES, _MAX_WORKERS = 30, 200
_CONTEXT_CHARACTERS, _CONTEXT_TOKENS = 40, 8


def collect_span_variables(result: SpanResult, truth: object) -> dict[str, Any]:
    """Return the template's variables. Each passage is its item's least certain disputed span."""
    job, candidates = result.job, result.candidates
    items = candidates.spans.groups
    is_disputed = (candidates.vote_counts < job.worker_counts[items]) & ~job.gold.is_known[items]
    order = np.argsort(np.abs(result.candidate_confidence - 0.5), kind="stable")
    order = order[is_disputed[order]]
    disputed = order[np.sort(np.unique(items[order], return_index=True)[1])]
    workers = result.worker_table().sort_values("f1", kind="stable")
    return {
        "job": job,
        "span_count": len(result.spans.starts),
        "agreement": compute_agreement(job),
        "evaluation": None if truth is None else evaluate_spans(job, result.spans, truth),
        "workers": list_rows(workers, _MAX_WORKERS),
        "disputed_count": len(disputed),
        "passages": [_build_passage(result, index) for index in disputed[:_MAX_PASSAGES]],
    }


def _build_passage(result: SpanResult, candidate: int) -> tuple[object, bool, list[Any]]:
    """Return the item, whether offsets count characters, and each worker's text segments."""
    job = result.job
    item, start, end, _ = (column[candidate] for column in result.candidates.spans)
    text = job.texts[item]
    context = _CONTEXT_CHARACTERS if isinstance(text, str) else _CONTEXT_TOKENS
    start, end = max(start - context, 0), min(end + context, job.lengths[item])

    def split_segments(spans: Spans, group: int) -> list[tuple[str, bool, list[object]]]:
        """Return each segment's text, whether a span covers it, and the labels that end there."""
        spans = spans.take((spans.groups == group) & (spans.starts < end) & (spans.ends > start))
        segments = []
        for left, right in pairwise(np.unique([start, end, *spans.starts, *spans.ends])):
            is_marked = bool(((spans.starts <= left) & (spans.ends >= right)).any())
            content = slice_text(text, left, right) if text else f"{left}–{right}" * is_marked
            labels = job.labels.values[spans.labels[spans.ends == right]].tolist()
            segments.append((content, is_marked, labels))
        return segments

    rows = [(None, split_segments(result.spans, item))]
    for annotation in np.flatnonzero(job.annotation_items == item)[:_MAX_WORKERS]:
        worker = job.workers.values[job.annotation_workers[annotation]]
        rows.append((worker, split_segments(job.spans, annotation)))
    return job.items.values[item], isinstance(text, str), rows
