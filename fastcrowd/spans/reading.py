"""Read and validate spans from tables, tag sequences and exports."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fastcrowd._runtime.arrays import BoolArray, IntArray, ObjectArray
from fastcrowd._runtime.errors import check_choice, format_values
from fastcrowd._runtime.formatting import format_count
from fastcrowd.encoding import Encoded, Ids, concatenate_columns, encode_column, encode_constant
from fastcrowd.encoding.ids import report_unmatched, to_object_array
from fastcrowd.io import Options, is_path, platforms
from fastcrowd.io.formats.files import FILE_FORMATS, find_files, open_tables
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.formats.source import Source, attach_path_to_errors
from fastcrowd.io.formats.table_reader import TableReader, get_worker_names, to_python_cells
from fastcrowd.io.names import find_best_columns, normalize_name, select_column
from fastcrowd.io.normalize.labels import compute_label_key, normalize_labels
from fastcrowd.io.normalize.questions import normalize_ids
from fastcrowd.io.options import as_list
from fastcrowd.io.reading import LAYOUTS, reset_id_levels, to_paths
from fastcrowd.spans import tags
from fastcrowd.spans.exports import iter_export
from fastcrowd.spans.job import KnownSpans, SpanJob, Spans, find_distinct
from fastcrowd.spans.tags import Annotation, InvalidSpanError

MAX_OFFSET = 2**31 - 1
_ROLES = "item", "worker", "start", "end", "label", "text", "length"
_BLANKS = "", "NA", "NaN", "nan"
_END_EXCEEDS_LENGTH = "end exceeds the item's length"
_STANDARD_NAMES = {
    "start": ("start", "begin", "startoffset", "startchar", "spanstart", "startindex"),
    "end": ("end", "stop", "endoffset", "endchar", "spanend", "endindex"),
    "label": ("label", "tags", "nertags", "type", "entitytype"),
    "text": ("tokens", "text"),
}


@dataclass(frozen=True, kw_only=True)
class SpanOptions(Options):
    """The reading options, and the names of the columns that only spans have."""

    start: Any = None
    end: Any = None
    text: Any = None


@dataclass
class Rows:
    """A row for each span or empty annotation. `describe_row` names a row in an error message."""

    columns: dict[str, Encoded]
    describe_row: Callable[[int], str]

    def decode(self, role: str) -> list[Any]:
        return self.columns[role].ids.decode(self.columns[role].codes).tolist()

    def reject_rows(self, is_invalid: BoolArray, problem: str) -> None:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            values = (f"{role} {self.decode(role)[row]}" for role in ("item", "start", "end"))
            raise InvalidSpanError(
                f"Invalid span in {self.describe_row(row)} ({', '.join(values)}): {problem}. "
                f"This affects {format_count(is_invalid.sum(), 'row')}."
            )

    def parse_offsets(self, role: str) -> IntArray:
        """Return a column of integers, with -1 for a blank cell."""
        codes, ids = self.columns[role]
        numbers = pd.to_numeric(ids.values, errors="coerce").astype(np.float64)
        is_valid = (numbers >= 0) & (numbers <= MAX_OFFSET) & (numbers == np.floor(numbers))
        is_invalid = ~is_valid
        is_invalid[~is_valid] = [str(cell).strip() not in _BLANKS for cell in ids.values[~is_valid]]
        problem = f"{role} must be a non-negative int32"
        self.reject_rows(np.append(is_invalid, False)[codes], problem)
        return np.append(np.where(is_valid, numbers, -1), -1).astype(np.int64)[codes]

    def parse_spans(self) -> Spans:
        """Return a span for each row, grouped by item. An empty annotation's start is -1."""
        starts, ends = self.parse_offsets("start"), self.parse_offsets("end")
        items, labels = self.columns["item"].codes, self.columns["label"].codes
        is_span = starts >= 0
        self.reject_rows(is_span != (ends >= 0), "start and end must both be set, or both be blank")
        self.reject_rows(is_span & (ends <= starts), "end is exclusive, and must exceed start")
        self.reject_rows(is_span & (items < 0), "the item is missing")
        self.reject_rows(is_span & (labels < 0), "the label is missing")
        return Spans(items, starts, ends, labels)


def read_job(source: Any, lengths: Any, gold: Any, options: SpanOptions) -> SpanJob:
    check_choice("format", options.format, (None, *LAYOUTS, *FILE_FORMATS))
    rows, marked_gold = _read_rows(source, options)
    spans, items, workers = rows.parse_spans(), rows.columns["item"], rows.columns["worker"]
    rows.reject_rows((spans.starts >= 0) & (workers.codes < 0), "the worker is missing")
    item_lengths, texts = _resolve_lengths(rows, spans, lengths)
    is_annotation = (items.codes >= 0) & (workers.codes >= 0)
    if excluded_workers := as_list(options.exclude_workers):
        codes = workers.ids.find_codes(excluded_workers)
        report_unmatched("exclude_workers", excluded_workers, codes >= 0)
        is_annotation &= ~np.isin(workers.codes, codes)
    spans, workers = spans.take(is_annotation), workers.select(is_annotation)
    if not (is_span := spans.starts >= 0).any():
        raise ValueError("There are no spans to aggregate: no worker marked any.")
    annotations, keys = encode_column(spans.groups * np.int64(len(workers.ids)) + workers.codes)
    labels = rows.columns["label"].take(is_annotation).select(is_span)
    spans = spans._replace(groups=annotations).take(is_span)._replace(labels=labels.codes)
    pairs = np.array(np.divmod(keys.values, len(workers.ids)), np.int32)
    no_gold = KnownSpans(spans.take(np.arange(0)), np.zeros(len(items.ids), bool))
    ids, spans = (items.ids, workers.ids, labels.ids), find_distinct(spans)[0]
    job = SpanJob(*ids, pairs[0], pairs[1], spans, item_lengths, texts, no_gold)
    if gold is False or (gold is None and not marked_gold):
        return job
    known_spans, label_ids = read_known_spans(job, marked_gold if gold is None else gold, "gold")
    return replace(job, gold=known_spans, labels=label_ids)


def read_known_spans(job: SpanJob, source: Any, name: str) -> tuple[KnownSpans, Ids]:
    """Read true spans in the codes of `job`. Also return its labels, followed by any new ones."""
    rows, _ = _read_rows(source, SpanOptions(worker=False))
    spans, items = rows.parse_spans(), rows.columns["item"].ids.values
    item_codes = job.items.find_codes(items)
    item_codes[job.worker_counts[item_codes] == 0] = -1
    report_unmatched(name, items, item_codes >= 0)
    spans = spans._replace(groups=np.append(item_codes, -1).astype(np.int32)[spans.groups])
    is_span = (spans.groups >= 0) & (spans.starts >= 0)
    rows.reject_rows(is_span & (spans.ends > job.lengths[spans.groups]), _END_EXCEEDS_LENGTH)
    labels = rows.columns["label"].select(is_span)
    keys = Ids(to_object_array(map(compute_label_key, job.labels.values)))
    codes = job.labels.find_codes(labels.ids.values)
    codes = np.where(codes >= 0, codes, keys.find_codes(map(compute_label_key, labels.ids.values)))
    if len(new_labels := labels.ids.values[codes < 0].tolist()) == len(codes) > 0:
        raise ValueError(f"No worker used any of the labels in {name}: {new_labels[:5]}.")
    codes[codes < 0] = len(job.labels) + np.arange(len(new_labels))
    spans = spans.take(is_span)._replace(labels=codes.astype(np.int32)[labels.codes])
    is_known = np.isin(np.arange(len(job.items)), item_codes)
    label_ids = (
        Ids(to_object_array([*job.labels.values, *new_labels])) if new_labels else job.labels
    )
    return KnownSpans(find_distinct(spans)[0], is_known), label_ids


def _resolve_lengths(rows: Rows, spans: Spans, lengths: Any) -> tuple[IntArray, ObjectArray]:
    """Return each item's text, and its length, which is `MAX_OFFSET` if it is unknown."""
    items, column = rows.columns["item"].ids, rows.columns["text"]
    texts = [text if isinstance(text, tuple) else str(text) for text in column.ids.values.tolist()]
    sizes = np.array([*map(len, texts), 0])[column.codes]
    has_text = (sizes > 0) & (spans.groups >= 0)
    is_quotation = (sizes == spans.ends - spans.starts)[has_text & (spans.starts >= 0)]
    if is_quotation.all() and len(np.unique(column.codes[has_text & (spans.starts > 0)])) > 1:
        has_text[:] = False  # The column holds each span's own text, and not its item's.

    def collect_by_item(values: IntArray, is_set: BoolArray, problem: str) -> IntArray:
        by_item = np.full(len(items), -1)
        by_item[spans.groups[is_set][::-1]] = values[is_set][::-1]
        rows.reject_rows(is_set & (values != by_item[spans.groups]), problem)
        return by_item

    text_codes = collect_by_item(column.codes, has_text, "its item has different texts")
    item_texts = to_object_array([*texts, None])[text_codes]
    sizes = np.where(has_text, sizes, rows.parse_offsets("length"))
    item_lengths = collect_by_item(sizes, sizes >= 0, "its item has different lengths")
    if lengths is not None:
        lengths = pd.Series(lengths, dtype=np.float64).dropna()
        if not lengths.between(0, MAX_OFFSET).all() or (lengths % 1).any():
            raise ValueError(f"lengths must be integers from 0 to {MAX_OFFSET}.")
        indices = Ids(lengths.index.to_numpy()).find_codes(items.values)
        report_unmatched("lengths", lengths.index, np.array([(indices >= 0).any()]))
        item_lengths = np.where(indices >= 0, lengths.to_numpy(np.int64)[indices], item_lengths)
        for item in np.flatnonzero(text_codes >= 0):
            if len(text := item_texts[item]) != item_lengths[item]:  # The offsets count tokens.
                tokens = tuple(text.split()) if isinstance(text, str) else text
                item_texts[item] = tokens if len(tokens) == item_lengths[item] else None
    item_lengths[item_lengths < 0] = MAX_OFFSET
    rows.reject_rows(spans.ends > item_lengths[spans.groups], _END_EXCEEDS_LENGTH)
    return item_lengths, item_texts


def _read_rows(source: Any, options: SpanOptions) -> tuple[Rows, list[Annotation]]:
    """Return the rows of any input, and the annotations that an export marks as correct."""
    tables, annotations = _open_source(source, options)
    gold: list[Annotation] = []
    for platform in list(platforms.detect_exports(tables, options)):
        annotations += iter_export(platform, options.text, gold)
        tables = [table for table in tables if table not in platform.export.readers]
    parts = [_to_rows(annotations)] if annotations or not tables else []
    for table, file_worker in zip(tables, get_worker_names(tables), strict=True):
        with attach_path_to_errors(table.path):
            parts.append(_read_table(table, options, file_worker))
    indptr = np.cumsum([0] + [len(part.columns["item"].codes) for part in parts])

    def describe_row(row: int) -> str:
        index = int(np.searchsorted(indptr, row, "right")) - 1
        return parts[index].describe_row(row - indptr[index])

    columns = parts[0].columns
    for role in _ROLES if len(parts) > 1 else ():
        columns[role] = concatenate_columns([part.columns[role] for part in parts])
    if is_text := any(table.is_text for table in tables):
        columns |= {role: normalize_ids(columns[role], role) for role in ("item", "worker")}
    columns["label"] = normalize_labels(columns["label"], options, is_text).labels
    rows = Rows(columns, describe_row)
    is_list = columns["label"].match_rows(lambda label: isinstance(label, tuple))
    rows.reject_rows(is_list, "the label must be one value, not a list")
    return rows, gold


def _open_source(source: Any, options: SpanOptions) -> tuple[list[TableReader], list[Annotation]]:
    """Return the tables in `source`, and the annotations that are in no table."""
    is_list = isinstance(source, list | tuple) and len(source) > 0
    if is_list and isinstance(source[0], Annotation):
        return [], source
    if tags.is_tag_mapping(source):
        return [], list(tags.iter_tag_mapping(source))
    if not is_path(source) and not (is_list and all(map(is_path, source))):
        return [FrameReader(reset_id_levels(source, options))], []
    paths = [file for path in to_paths(source) for file in tags.list_conll_files(path) or [path]]
    files = find_files(paths, options.encoding)
    sources = [file for file in files if isinstance(file, Source) and tags.is_conll(file)]
    tables = open_tables([file for file in files if file not in sources], options)
    return tables, tags.read_conll_files(sources)


def _read_table(table: TableReader, options: SpanOptions, file_worker: str) -> Rows:
    """Read a table with a row for each span, or with a list of tags in each row."""
    matches = {role: _find_column(table.names, role, options) for role in _ROLES[:-1]}
    names = {role: name for role, name in matches.items() if name}
    has_tags = "start" not in names and "end" not in names and "label" in names
    needs_worker = options.worker is not False and not options.worker_per_file
    for role in ["item"] + ["worker"] * needs_worker + ["start", "end"] * (not has_tags):
        if role not in names:
            raise ValueError(f"No {role} column in {format_values(table.names, 20)}; pass {role}=.")
    table.preload_columns(list(names.values()))
    tag_cells = to_python_cells(table.read_column(names.pop("label"))) if has_tags else []
    columns = dict(zip(names, table.encode_columns(list(names.values())), strict=True))
    if "text" in names and table.get_shape(names["text"]) == "list":
        cells = to_python_cells(table.read_column(names["text"]))
        tokens = (tuple(map(str, cell or ())) for cell in cells)
        columns["text"] = encode_column(to_object_array(tokens))
    defaults, row_count = {"worker": file_worker, "label": "span"}, len(columns["item"].codes)
    for role in _ROLES - columns.keys():
        columns[role] = encode_constant(defaults.get(role), row_count)
    rows = Rows(columns, lambda row: f"data row {row + 1} of {table.path or 'the frame'}")
    if not has_tags:
        return rows
    items, workers, texts = map(rows.decode, ("item", "worker", "text"))
    return _to_rows(
        tags.parse_tags(rows.describe_row(row), items[row], workers[row], cell, texts[row] or None)
        for row, cell in enumerate(tag_cells)
        if cell is not None and cell != ""
    )


def _find_column(names: Sequence[str], role: str, options: SpanOptions) -> str | None:
    if (selector := getattr(options, role)) is not None:
        return None if selector is False else select_column(names, selector, role)
    if role == "worker" and options.worker_per_file:
        return None
    for standard_name in _STANDARD_NAMES.get(role, ()):
        if matches := [name for name in names if normalize_name(name) == standard_name]:
            return matches[0]
    matches = find_best_columns(names, role) if role in ("item", "worker", "label") else []
    if len(matches) > 1:
        raise ValueError(f"The {role} could be any of {format_values(matches)}; pass {role}=.")
    return matches[0] if matches else None


def _to_rows(annotations: Iterable[Annotation]) -> Rows:
    rows = [
        (entry.item, entry.worker, *span, entry.text, entry.length, entry.location)
        for entry in annotations
        for span in entry.spans or [(None, None, None)]
    ]
    columns = {
        role: encode_column(to_object_array(row[index] for row in rows))
        for index, role in enumerate(_ROLES)
    }
    return Rows(columns, lambda row: str(rows[row][-1]))
