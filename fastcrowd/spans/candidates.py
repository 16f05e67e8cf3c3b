"""The distinct spans of a job, and each worker's response to each of them."""

from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import inline_function, kernel
from fastcrowd._runtime.memory import require_bytes
from fastcrowd._runtime.threads import map_ranges
from fastcrowd.graph.csr import build_indptr
from fastcrowd.spans.job import SpanJob, Spans, concatenate_spans, find_distinct

# How the boundaries of a worker's span relate to a candidate's.
MISSED, EXACT, LONGER, SHORTER, SHIFTED = range(5)
RELATION_COUNT = 5
_BYTES_PER_RESPONSE = 48


class Responses(NamedTuple):
    """For each candidate and each worker of its item, that worker's most similar span."""

    indptr: IntArray
    workers: IntArray
    relations: IntArray
    labels: IntArray
    similarities: FloatArray  # The squared intersection over union.


class Candidates(NamedTuple):
    """Distinct spans, sorted by layer, item and start. Overlapping ones in a layer compete."""

    spans: Spans  # Grouped by item.
    starts: IntArray  # Positions on one axis for all layers and items.
    ends: IntArray
    successors: IntArray  # The first later candidate that does not overlap this one.
    cluster_indptr: IntArray  # The ranges of candidates that overlaps connect.
    span_candidates: IntArray  # The candidate of each of the workers' spans.
    counts_by_worker: IntArray  # The number of candidates in each worker's items.
    vote_counts: IntArray
    is_gold: BoolArray
    responses: Responses


def build_candidates(job: SpanJob) -> Candidates:
    stride, span_count = int(job.lengths.max()), len(job.spans.starts)
    spans, indices = find_distinct(concatenate_spans(job.item_spans, job.gold.spans))
    # Spans that workers overlap on purpose must not compete, so they go to different layers. A
    # candidate's layer is its rounded mean depth in the annotations that have it.
    depths = np.zeros(len(indices), np.int64)
    _compute_depths(*job.spans.to_positions(stride), depths[:span_count])
    _compute_depths(*job.gold.spans.to_positions(stride), depths[span_count:])
    layers = (np.bincount(indices, depths) / np.bincount(indices) + 0.5).astype(np.int64)
    order = np.argsort(layers, kind="stable")
    spans, layers, indices = spans.take(order), layers[order], np.argsort(order)[indices]

    layered_spans = spans._replace(groups=layers * len(job.items) + spans.groups)
    starts, ends = layered_spans.to_positions(stride)
    is_first = starts >= np.maximum.accumulate(np.append(0, ends))[:-1]
    cluster_indptr = np.append(np.flatnonzero(is_first), len(starts))
    span_candidates = indices[:span_count]
    vote_counts = np.bincount(span_candidates, minlength=len(starts))
    is_gold = np.bincount(indices[span_count:], minlength=len(starts)) > 0
    responses = _allocate_responses(job, spans.groups)
    candidates = Candidates(
        spans,
        starts,
        ends,
        np.searchsorted(starts, ends),
        cluster_indptr,
        span_candidates,
        np.bincount(responses.workers, minlength=len(job.workers)),
        vote_counts,
        is_gold,
        responses,
    )
    # Each candidate's voters, as indices among the workers of its item.
    annotations = job.spans.groups[np.argsort(span_candidates, kind="stable")]
    voters = annotations - build_indptr(job.worker_counts)[job.annotation_items[annotations]]
    voter_indptr, cluster_count = build_indptr(vote_counts), len(cluster_indptr) - 1
    cost = len(responses.workers) / max(cluster_count, 1)
    map_ranges(_fill_responses, cluster_count, candidates, voter_indptr, voters, cost=cost)
    return candidates


def _allocate_responses(job: SpanJob, items: IntArray) -> Responses:
    indptr = build_indptr(job.worker_counts[items])
    count = int(indptr[-1])
    require_bytes(count * _BYTES_PER_RESPONSE, "comparing each span with each worker of its item")
    workers = job.annotation_workers[job.expand_annotations(items)[1]]
    relations = np.full(count, MISSED, np.int8)
    return Responses(indptr, workers, relations, np.zeros(count, np.int32), np.zeros(count))


@kernel
def _compute_depths(starts: IntArray, ends: IntArray, depths: IntArray) -> None:
    """Make each span deeper than all the earlier spans that it overlaps. `starts` is sorted."""
    for index in range(len(starts)):
        other = index + 1
        while other < len(starts) and starts[other] < ends[index]:
            depths[other] = max(depths[other], depths[index] + 1)
            other += 1


@kernel
def _fill_responses(
    start: int, stop: int, candidates: Candidates, voter_indptr: IntArray, voters: IntArray
) -> None:
    for first in range(candidates.cluster_indptr[start], candidates.cluster_indptr[stop]):
        for second in range(first, candidates.successors[first]):
            _record_overlap(candidates, first, second, voter_indptr, voters)
            _record_overlap(candidates, second, first, voter_indptr, voters)


@inline_function
def _record_overlap(
    candidates: Candidates, target: int, marked: int, voter_indptr: IntArray, voters: IntArray
) -> None:
    """Record `marked` as its voters' response to `target`, unless they have a more similar one."""
    start, end = candidates.starts[target], candidates.ends[target]
    marked_start, marked_end = candidates.starts[marked], candidates.ends[marked]
    intersection = min(end, marked_end) - max(start, marked_start)
    union = max(end, marked_end) - min(start, marked_start)
    if intersection == end - start:
        relation = EXACT if intersection == union else LONGER
    else:
        relation = SHORTER if union == end - start else SHIFTED
    similarity, responses = (intersection / union) ** 2, candidates.responses
    for voter_index in range(voter_indptr[marked], voter_indptr[marked + 1]):
        index = responses.indptr[target] + voters[voter_index]
        if similarity > responses.similarities[index] or target == marked:
            responses.similarities[index] = similarity
            responses.relations[index] = relation
            responses.labels[index] = candidates.spans.labels[marked]
