"""Conversion of a Dask frame to one graph per partition of the items."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Future

from fastcrowd import io
from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd._runtime.errors import check_choice
from fastcrowd.data import graphs
from fastcrowd.data.scales import get_categorical_scale
from fastcrowd.encoding import Encoded, Ids, encode_column, encode_labels
from fastcrowd.encoding.ids import gather_by_code
from fastcrowd.encoding.multilabel import MultiLabels, encode_answers
from fastcrowd.fit.distributed.graph import ClusterGraph, map_tasks
from fastcrowd.graph import Graph, Repeats, build_csr
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.layouts.roles import resolve_roles
from fastcrowd.io.names import ROLES, select_column
from fastcrowd.io.normalize.input_checks import check_combinations, find_list_literals
from fastcrowd.io.normalize.labels import count_values, normalize_labels

type _Columns = tuple[Encoded, Encoded, Encoded]  # A partition's items, workers and labels.
type _LabelUsage = tuple[Ids, list[int], BoolArray]
type _Notes = dict[str, int]
type _Partition = tuple[Graph, _Notes]

# Each partition sends a row per worker in every iteration, so they are as large as memory allows.
_MAX_PARTITION_ROWS = 25_000_000
_MULTILABEL_MESSAGE = "multi-label answers cannot be used with a Dask frame"
_STRING_CONVERSION_FLAG = "pyarrow_strings_enabled"


def partition_frame(
    client: Any, frame: Any, thread_count: int, repeats: Repeats = "merge", **arguments: Any
) -> tuple[ClusterGraph, Ids, io.Options, _Notes]:
    """Shuffle by item once. Return the graph, its classes, the resolved options and the notes."""
    check_choice("repeats for a Dask frame, whose rows have no order,", repeats, ("merge", "keep"))
    for name in sorted(arguments.keys() - {*ROLES, "fold_labels", "classes", "scale"}):
        raise ValueError(f"{name}= cannot be used with a Dask frame; preprocess in Dask")
    options = io.Options(**arguments)
    header = FrameReader({name: [] for name in frame.columns})
    selectors = resolve_roles(header, replace(options, format="long"))
    names = [select_column(header.names, getattr(selectors, role), role) for role in ROLES]
    item, _, label = columns = [frame.columns[header.names.index(name)] for name in names]
    if getattr(frame.dtypes[label], "ordered", False):
        grades = options.classes or frame[label].cat.as_known().cat.categories.tolist()
        scale = options.scale or get_categorical_scale(grades)
        options = replace(options, classes=grades, scale=scale)
    slot_count = max(sum(client.nthreads().values()), 1)
    part_count = slot_count * max(math.ceil(len(frame) / (slot_count * _MAX_PARTITION_ROWS)), 1)
    frame = _disable_string_conversion(frame)[columns]
    # The default shuffle converts to Arrow, which would change or reject Python objects.
    shuffle_method = "tasks" if any(dtype == np.dtype(object) for dtype in frame.dtypes) else None
    frame = frame.shuffle(item, npartitions=part_count, shuffle_method=shuffle_method)

    def submit_tasks(function: Callable[..., object], *parts: Any, **shared: Any) -> list[Future]:
        def run_task(*args: Any) -> object:
            with threads.limit_threads(thread_count):
                return function(*args, **shared)

        return map_tasks(client, run_task, *parts)

    # Rebinding `parts` releases each step's futures, so that Dask frees their memory early.
    parts = submit_tasks(_encode_partition, client.compute(frame.to_delayed()))
    label_usage = client.gather(submit_tasks(_count_label_usage, parts))
    class_codes, classes, notes = _merge_labels(label_usage, options)
    parts = submit_tasks(_build_graph, parts, class_codes, classes=classes, repeats=repeats)
    summaries = client.gather(submit_tasks(_summarize_partition, parts))
    part_workers, part_degrees, part_notes = zip(*summaries, strict=True)
    notes += sum(map(Counter, part_notes), Counter())
    graphs.report_dropped_rows(sum(map(len, part_workers)), notes)

    worker_codes, workers = _merge_ids(part_workers)
    degrees = np.bincount(np.concatenate(worker_codes), np.concatenate(part_degrees)).astype(int)
    parts = submit_tasks(_renumber_workers, parts, worker_codes, workers=workers)
    graph = ClusterGraph(client, parts, len(classes), workers, degrees, thread_count)
    graphs.check_graph(graph, classes, options.scale, options.classes is not None)
    return graph, classes, options, dict(notes)


def _disable_string_conversion(frame: dd.DataFrame) -> dd.DataFrame:
    """Remove the pending steps by which Dask would convert objects such as True and 1 to text."""

    def is_conversion(step: Any) -> bool:
        is_enabled = getattr(step, _STRING_CONVERSION_FLAG, None) is True
        return is_enabled or type(step).__name__ == "ArrowStringConversion"

    expression: Any = frame.expr
    while (step := next(filter(is_conversion, expression.walk()), None)) is not None:
        if hasattr(step, _STRING_CONVERSION_FLAG):
            replacement = step.substitute_parameters({_STRING_CONVERSION_FLAG: False})
        else:
            replacement = step.frame
        expression = expression.substitute(step, replacement)
    return dd.DataFrame(expression)


def _encode_partition(frame: pd.DataFrame) -> _Columns:
    items, workers, answers = (frame[name] for name in frame.columns)
    if isinstance(labels := encode_answers(answers), MultiLabels):
        raise ValueError(_MULTILABEL_MESSAGE)
    codes, ids = encode_column(items)
    # With an explicit dtype, an empty partition has the same item table schema as the others.
    return Encoded(codes, replace(ids, dtype=items.dtype)), encode_column(workers), labels


def _count_label_usage(columns: _Columns) -> _LabelUsage:
    """Return the labels, their row counts, and whether each is on a row with both ids."""
    items, workers, labels = columns
    has_ids = (items.codes >= 0) & (workers.codes >= 0)
    return labels.ids, count_values(labels), np.array(count_values(labels.take(has_ids)), bool)


def _merge_labels(
    usage: list[_LabelUsage], options: io.Options
) -> tuple[list[IntArray], Ids, Counter[str]]:
    """Normalize all labels. Return each partition's class codes, the classes and the notes."""
    part_ids, part_counts, part_is_voted = zip(*usage, strict=True)
    part_codes, distinct_ids = _merge_ids(part_ids)
    if not distinct_ids.is_numeric:
        texts = [label for label in distinct_ids.values if isinstance(label, str)]
        if find_list_literals(texts):
            raise ValueError(_MULTILABEL_MESSAGE)  # Dask has already converted the lists to text.
        check_combinations(texts)
    codes = np.concatenate(part_codes)
    counts = np.bincount(codes, np.concatenate(part_counts)).astype(int).tolist()
    column = Encoded(np.arange(len(distinct_ids), dtype=np.int32), distinct_ids)
    labels, _, notes = normalize_labels(column, options, False, counts)
    voted_codes = np.unique(labels.codes[codes[np.concatenate(part_is_voted)]])
    classes = encode_labels(labels.reorder_codes(voted_codes[voted_codes >= 0]))
    is_ordered = options.classes is not None
    classes = graphs.apply_declared_classes(classes, options.classes, options.scale, is_ordered)
    # A label that occurs only on dropped rows is not a class, but those rows are not blank.
    class_codes = np.where(labels.codes < 0, -1, classes.codes.clip(0)).astype(np.int32)
    return [class_codes[part] for part in part_codes], classes.ids, notes


def _build_graph(
    columns: _Columns, class_codes: IntArray, classes: Ids, repeats: Repeats
) -> _Partition:
    items, workers, labels = columns
    codes = gather_by_code(np.append(class_codes, np.int32(-1)), labels.codes)
    # Class codes are global, so they pass through as values, which dropping rows preserves.
    labels = Encoded(codes, Ids(np.arange(max(len(classes), 1), dtype=np.int32)))
    items, workers, labels, notes = graphs.drop_incomplete_rows(items, workers, labels)
    codes = gather_by_code(labels.ids.data, labels.codes)
    csr, repeat_notes = build_csr(items, workers, codes, len(classes), repeats, len(classes) > 2)
    return Graph.from_csr(csr, len(classes), items.ids, workers.ids), notes | repeat_notes


def _summarize_partition(partition: _Partition) -> tuple[Ids, IntArray, _Notes]:
    graph, notes = partition
    return graph.workers, graph.worker_degrees, notes


def _merge_ids(parts: tuple[Ids, ...]) -> tuple[list[IntArray], Ids]:
    """Return each part's codes in the union of all parts, and that union."""
    columns = [pd.Series(ids.to_pandas()) for ids in parts if len(ids)]
    codes, union = encode_column(pd.concat(columns) if columns else [])
    return np.split(codes, np.cumsum([len(ids) for ids in parts])[:-1]), union


def _renumber_workers(partition: _Partition, worker_codes: IntArray, workers: Ids) -> Graph:
    graph, _ = partition
    labels = np.arange(graph.n_classes)
    csr = graph.by_item.renumber_edges(worker_codes, len(workers), labels, graph.n_classes)
    return replace(graph, by_item=csr, workers=workers)
