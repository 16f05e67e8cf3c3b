"""Encoded spans, and the annotations and items that they belong to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, IntArray, ObjectArray
from fastcrowd.encoding import Ids

type Text = str | tuple[str, ...]  # Characters or tokens, whichever the offsets count.


class Spans(NamedTuple):
    """Half-open intervals with label codes. A span's group is its item or its annotation."""

    groups: IntArray
    starts: IntArray
    ends: IntArray
    labels: IntArray

    def take(self, rows: IntArray | BoolArray) -> Spans:
        return Spans(*(column[rows] for column in self))

    def to_positions(self, stride: int) -> tuple[IntArray, IntArray]:
        """Return starts and ends on one axis, on which each group takes `stride` positions."""
        origins = self.groups.astype(np.int64) * stride
        return origins + self.starts, origins + self.ends


class KnownSpans(NamedTuple):
    """True spans by item, and a mask of the items for which they are known."""

    spans: Spans
    is_known: BoolArray


@dataclass(frozen=True)
class SpanJob:
    """An annotation is one worker's spans on one item, and may be empty."""

    items: Ids
    workers: Ids
    labels: Ids
    annotation_items: IntArray  # Sorted by item, and then by worker.
    annotation_workers: IntArray
    spans: Spans  # Distinct, and grouped by annotation.
    lengths: IntArray
    texts: ObjectArray  # Each item's `Text`, or None.
    gold: KnownSpans

    @property
    def worker_counts(self) -> IntArray:
        """The number of annotations of each item."""
        return np.bincount(self.annotation_items, minlength=len(self.items))

    @property
    def item_spans(self) -> Spans:
        """The workers' spans, grouped by item."""
        return self.spans._replace(groups=self.annotation_items[self.spans.groups])

    def expand_annotations(self, items: IntArray) -> tuple[IntArray, IntArray]:
        """Return each pair of an index into `items` and an annotation of that item."""
        counts = self.worker_counts[items]
        shifts = np.cumsum(self.worker_counts)[items] - np.cumsum(counts)
        indices = np.repeat(np.arange(len(items)), counts)
        return indices, np.arange(len(indices)) + shifts[indices]


def find_distinct(spans: Spans) -> tuple[Spans, IntArray]:
    """Return the distinct spans by group, start and decreasing end, and each span's index there."""
    starts, _ = spans.to_positions(int(spans.ends.max(initial=0)))
    ties = spans.labels - spans.ends * (spans.labels.max(initial=0) + np.int64(1))
    order = np.lexsort((ties, starts))
    is_first = np.ones(len(order), bool)
    is_first[1:] = (np.diff(starts[order]) != 0) | (np.diff(ties[order]) != 0)
    indices = np.empty(len(order), np.int64)
    indices[order] = np.cumsum(is_first) - 1
    return spans.take(order[is_first]), indices


def concatenate_spans(first: Spans, second: Spans) -> Spans:
    return Spans(*map(np.concatenate, zip(first, second, strict=True)))


def slice_text(text: Text, start: int, end: int) -> str:
    """Return the covered characters, or the covered tokens joined by spaces."""
    return text[start:end] if isinstance(text, str) else " ".join(text[start:end])
