"""Conversion of the item, worker and label columns to CSR graphs."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from typing import Any, Self, cast

import numpy as np

from fastcrowd import encoding, io
from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd._runtime.errors import warn
from fastcrowd.data import scales
from fastcrowd.encoding import Encoded, Ids, encode_column, multilabel
from fastcrowd.encoding.multilabel import MultiLabels
from fastcrowd.graph import Graph, PartitionedGraph, Repeats, build_csr
from fastcrowd.graph.build import TIED_REPEATS_NOTE
from fastcrowd.io.normalize.labels import check_are_selections, count_values, normalize_labels
from fastcrowd.io.options import Scale, as_list

ANONYMOUS_WORKER = "anonymous"
_MISSING_ID_NOTE = "votes dropped for having no item or no worker"


class NoVotesError(ValueError):
    """The input has no vote that counts.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> fc.Votes([], [], [])  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    NoVotesError: there are no votes: the input is empty
    """


class VoteGraphs:
    """The base class of `Votes`, which holds the encoded votes and their classes.

    `answers` has an edge for each answer. Multi-label votes also have a binary graph per option.
    """

    def __init__(
        self, items: Any, workers: Any, labels: Any, repeats: Repeats, options: io.Options
    ) -> None:
        self.has_workers, is_from_reader = workers is not None, isinstance(labels, Encoded)
        items, workers, labels = _encode_columns(items, workers, labels)
        self.scale: Scale | None = options.scale
        self.is_ordered = options.classes is not None
        if getattr(labels.ids.dtype, "ordered", False):
            self.scale = self.scale or scales.get_categorical_scale(labels.ids.dtype.categories)
            self.is_ordered = True

        is_excluded, label_notes = None, Counter[str]()
        if options.classes is not None:
            labels, is_excluded, label_notes = normalize_labels(labels, options, is_text=False)
        elif multilabel.has_tuples(labels) and not is_from_reader:  # A reader has checked them.
            check_are_selections(labels.ids.values.tolist(), count_values(labels))
        items, workers, answers, row_notes = drop_incomplete_rows(
            items, workers, multilabel.encode_answers(labels), is_excluded
        )
        self.notes = dict(label_notes) | row_notes
        report_dropped_rows(len(items.codes), self.notes)
        answers = apply_declared_classes(answers, options.classes, self.scale, self.is_ordered)
        self.item_ids, self.worker_ids, self.class_ids = items.ids, workers.ids, answers.ids

        def build_graph(codes: IntArray, n_classes: int) -> Graph:
            may_be_ratings = bool(self.scale) or (n_classes > 2 and answers.ids.is_numeric)
            rule = repeats if self.has_workers else "keep"
            csr, repeat_notes = build_csr(items, workers, codes, n_classes, rule, may_be_ratings)
            for note, count in repeat_notes.items() if self.has_workers else ():
                self.notes[note] = max(count, self.notes.get(note, 0))
            return Graph.from_csr(csr, n_classes, items.ids, workers.ids)

        self._option_graphs: list[Graph] | None = None
        if isinstance(answers, MultiLabels):
            # An answer counts once, even if its repeats cancel each other on some options.
            self.answers = build_graph(np.zeros(len(items.codes), np.int32), 1)
            self._option_graphs = [build_graph(mask, 2) for mask in answers.iter_indicators()]
        else:
            self.answers = build_graph(answers.codes, len(answers.ids))
            check_graph(self.answers, answers.ids, self.scale, self.is_ordered)
        # `answers` omits measurements whose repeats differ, but their mean counts as a vote.
        is_averaged = TIED_REPEATS_NOTE in self.notes and self.infer_scale() == "interval"
        self._averaged_count = self.notes.pop(TIED_REPEATS_NOTE) if is_averaged else 0

    @property
    def is_multilabel(self) -> bool:
        return self._option_graphs is not None

    def infer_scale(self) -> Scale | None:
        """Return the declared scale, or "interval" if the votes imply it, or None."""
        if self.scale or self.is_multilabel:
            return self.scale
        return scales.infer_scale(self.answers, self.class_ids)

    def declare_scale(self, scale: Scale) -> Self:
        """Return a copy with this scale, and with the current class order as the declared one."""
        return self._replace(scale=scale, is_ordered=True)

    def replace_graph(self, graph: Graph, class_ids: Ids, notes: Mapping[str, int] = {}) -> Self:
        """Return a copy with other votes or classes on the same items and workers."""
        return self._replace(answers=graph, class_ids=class_ids, notes=self.notes | dict(notes))

    def to_multilabel(self) -> Self:
        """Return multi-label votes, in which each single label is the only selected option."""
        if self.is_multilabel:
            return self
        codes = np.arange(len(self.class_ids))
        graphs = [self.answers.map_labels((codes == code).astype(int), 2) for code in codes]
        answers = self.answers.map_labels(np.zeros_like(codes), 1)
        return self._replace(answers=answers, _option_graphs=graphs)

    def _replace(self, **attributes: Any) -> Self:
        votes = copy(self)
        vars(votes).update(attributes)
        return votes


def _encode_columns(items: Any, workers: Any, labels: Any) -> list[Encoded]:
    """Encode the three columns in parallel. If `workers` is None, use one anonymous worker."""
    lengths = {}
    for name, column in {"items": items, "workers": workers, "labels": labels}.items():
        if name != "workers" or column is not None:
            encoding.check_column(name, column)
            lengths[name] = len(column.codes if isinstance(column, Encoded) else column)
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{length:,} {name}" for name, length in lengths.items())
        raise ValueError(f"items, workers and labels must have the same length, not {counts}")
    if not lengths["items"]:
        raise NoVotesError("there are no votes: the input is empty")
    if workers is None:
        workers = encoding.encode_constant(ANONYMOUS_WORKER, lengths["items"])
    tasks = [(encode_column, items), (encode_column, workers), (multilabel.encode_cells, labels)]
    cost = encoding.estimate_encoding_work([items, workers, labels])
    return threads.run_tasks(lambda task: task[0](task[1]), tasks, cost)


def drop_incomplete_rows[Labels: Encoded | MultiLabels](
    items: Encoded, workers: Encoded, labels: Labels, is_excluded: BoolArray | None = None
) -> tuple[Encoded, Encoded, Labels, dict[str, int]]:
    """Drop and count the rows that lack an item, a worker or a label. All item ids are kept.

    `is_excluded` marks rows whose label was removed earlier, and which are already counted.
    """
    if items.is_complete and workers.is_complete and labels.is_complete:
        return items, workers, labels, {}
    has_label = labels.answered if isinstance(labels, MultiLabels) else labels.codes >= 0
    is_complete = has_label & (items.codes >= 0) & (workers.codes >= 0)
    is_blank = ~has_label if is_excluded is None else ~has_label & ~is_excluded
    missing_id_count = has_label.sum() - is_complete.sum()
    counts = {"rows with no label": is_blank.sum(), _MISSING_ID_NOTE: missing_id_count}
    notes = {note: int(count) for note, count in counts.items() if count}
    complete_labels = cast(Labels, labels.select(is_complete))
    return items.take(is_complete), workers.select(is_complete), complete_labels, notes


def apply_declared_classes[Labels: Encoded | MultiLabels](
    answers: Labels, classes: Any, scale: Scale | None, is_ordered: bool
) -> Labels:
    """Recode `answers` to any declared `classes`, and check that they have the order of `scale`."""
    if classes is not None:
        answers = cast(Labels, multilabel.recode_to_classes(answers, as_list(classes)))
    if scale in scales.RATED_SCALES:
        if isinstance(answers, MultiLabels):
            raise ValueError(f"multi-label answers have no scale; omit scale={scale!r}")
        scales.check_ordered(answers.ids, is_ordered, f"the {scale} scale")
    return answers


def check_graph(
    graph: PartitionedGraph, labels: Ids, scale: Scale | None, is_ordered: bool
) -> None:
    """Raise if merging repeats left no vote, or if undeclared text labels are not classes."""
    is_empty = not (graph.n_votes if isinstance(graph, Graph) else graph.worker_degrees.any())
    if is_empty and (scale or scales.infer_scale(graph, labels)) not in scales.RATED_SCALES:
        raise NoVotesError(
            "there are no votes: every worker's repeated votes on an item are evenly split; "
            "count them all with repeats='keep', or average them with scale='interval'"
        )
    if not (scale or is_ordered or labels.is_numeric):  # Numbers may be measurements.
        scales.check_are_classes(graph, labels)


def report_dropped_rows(complete_count: int, notes: Mapping[str, int]) -> None:
    if not complete_count:
        raise NoVotesError("there are no votes: no row has an item, a worker and a label")
    if _MISSING_ID_NOTE in notes:
        warn(f"dropped {notes[_MISSING_ID_NOTE]:,} of the votes for having no item or no worker")
