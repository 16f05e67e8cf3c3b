"""Tables with a column for each worker, each item or each class."""

from typing import Any

import numpy as np

from fastcrowd._runtime import memory
from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd.encoding import Encoded, combine_columns, encode_column
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.encoding.text import find_common_prefix
from fastcrowd.io.answers import Answers, KeptColumn, Question
from fastcrowd.io.formats.nested import NestedReader
from fastcrowd.io.formats.table_reader import Cells, TableReader, drop_blank_cells
from fastcrowd.io.layouts.columns import LayoutResult, add_attributes, format_source
from fastcrowd.io.layouts.headings import filter_questions, is_vote_name, select_grid, strip_affixes
from fastcrowd.io.names import find_best_columns, select_columns
from fastcrowd.io.normalize.labels import compute_label_key, parse_number
from fastcrowd.io.options import Options

_MARK_COUNTS = dict.fromkeys(["true", "yes", "y", "x", "on", "checked", "✓", "✔"], 1)
_MARK_COUNTS |= dict.fromkeys(["false", "no", "n", "off", "unchecked", "-"], 0)
_BYTES_PER_VOTE = 40


def read_wide(table: TableReader, options: Options) -> LayoutResult:
    """Read a table with `worker_columns` or `item_columns`, with resolved `options`."""
    are_items = options.item_columns is not None
    names = options.item_columns if are_items else options.worker_columns
    key = (options.worker if are_items else options.item) or []
    if are_items and options.attribute_columns:
        raise ValueError(
            "keep= and gold_column= require a row for each item, so they cannot be combined with "
            "item_columns=; pass known labels with gold="
        )
    unused_count = len(table.names) - len({*names, *key, *options.attribute_columns})
    if options.label is None:
        cells, headings = _read_cells(table, names)
        questions = {"label": Question(cells.values)}
        headings = _shorten_paths(table, headings, are_items) if headings == names else headings
    else:
        cells, headings, questions, names = _read_grid(table, names, options)
    row_keys = _encode_row_keys(table, key, cells.n_rows)
    column_keys, has_workers = encode_column(to_object_array(headings)), options.worker is not False
    if are_items:
        items = column_keys.take(cells.columns)
        workers = row_keys.select(cells.rows) if has_workers else None
        source = format_source(items=names, worker=key if has_workers else None)
    else:
        if not key and table.is_text and options.item is not False:  # Drop trailing empty rows.
            row_keys = row_keys.reorder_codes(np.arange(cells.rows.max(initial=-1) + 1))
        items = row_keys.take(cells.rows)
        workers = column_keys.select(cells.columns) if has_workers else None
        source = format_source(item=key, workers=names)
    answers = Answers(items, workers, questions, table.is_text, source)
    answers.notes[f"columns not read as {'items' if are_items else 'workers'}"] = unused_count
    return _build_result(table, options, answers, row_keys, cells.rows)


def _encode_row_keys(table: TableReader, key: list[str], row_count: int) -> Encoded:
    if key:
        return combine_columns(table.encode_columns(key))
    return encode_column(table.get_row_ids(row_count))


def _build_result(
    table: TableReader, options: Options, answers: Answers, row_items: Encoded, rows: IntArray
) -> LayoutResult:
    names = options.attribute_columns
    columns = [KeptColumn(row_items, column) for column in table.encode_columns(names)]
    add_attributes(answers, dict(zip(names, columns, strict=True)), options)
    answers.key = tuple(options.item) if options.item and len(options.item) > 1 else ()
    return LayoutResult(table, options, answers, rows)


def _read_cells(table: TableReader, names: list[str]) -> tuple[Cells, list[Any]]:
    """Return the non-blank cells and the headings. A single column of lists is a matrix."""
    if len(names) > 1 or table.get_shape(names[0]) != "list":
        headings = [] if table.is_text else [table.headings[i] for i in table.get_indices(names)]
        return table.read_filled_cells(names), headings if len({*headings}) == len(names) else names
    sizes, values = lists = table.read_lists(names[0])
    columns = np.arange(len(rows := lists.rows)) - (np.cumsum(sizes) - sizes)[rows]
    return drop_blank_cells(rows, columns, values, len(sizes)), list(range(sizes.max(initial=0)))


def _shorten_paths(table: TableReader, names: list[str], are_items: bool) -> list[str]:
    """Extract the "ann" of annotations.ann or annotations.ann.label, and the "p1" of Answer.p1."""
    parent = find_common_prefix(names).rpartition(".")[0]
    objects = table.objects if isinstance(table, NestedReader) else ()
    while parent and parent not in objects and not (are_items and is_vote_name(parent)):
        parent = parent.rpartition(".")[0]
    field = names[0].rpartition(".")[2]
    is_label_field = isinstance(table, NestedReader) and find_best_columns([field], "label")
    prefix, suffix = f"{parent}." if parent else "", f".{field}" if is_label_field else ""
    short_names = [name.removeprefix(prefix).removesuffix(suffix) for name in names]
    return short_names if not suffix or len(set(short_names)) == len(names) > 1 else names


def _read_grid(
    table: TableReader, names: list[str], options: Options
) -> tuple[Cells, list[str], dict[str, Question], list[str]]:
    """Return the answered cells, their headings, the questions and the columns that were read."""
    grid = select_grid(names, options.label)
    keys = select_columns(list(grid), options.label, "label")
    keys = filter_questions(keys) if options.has_label_wildcard else keys
    grid = {key: grid[key] for key in keys}
    names = [name for columns in grid.values() for name in columns.values()]
    headings = list(dict.fromkeys(heading for columns in grid.values() for heading in columns))
    heading_indices = {heading: index for index, heading in enumerate(headings)}
    headings = _shorten_paths(table, headings, False)
    parts = {key: table.read_filled_cells([*columns.values()]) for key, columns in grid.items()}
    cells = next(iter(parts.values()))
    if len(parts) == 1:
        return cells, headings, {key: Question(cells.values) for key in parts}, names
    flat_indices = {}
    for key, part in parts.items():
        indices = np.array([heading_indices[heading] for heading in grid[key]])
        flat_indices[key] = part.rows * len(headings) + indices[part.columns]
    answered_indices = encode_column(np.concatenate(list(flat_indices.values()))).ids.values
    questions = {}
    for key, indices in flat_indices.items():
        rows = np.searchsorted(answered_indices, indices)
        questions[key] = Question(parts[key].values.scatter_rows(rows, len(answered_indices)))
    rows, columns = np.divmod(answered_indices, len(headings))
    return cells._replace(rows=rows, columns=columns), headings, questions, names


def parse_count(cell: Any) -> int:
    """Return the number of votes that `cell` encodes, or -1 if it is no count or mark."""
    number = _MARK_COUNTS.get(text := compute_label_key(cell), parse_number(text))
    return min(number, 2**40) if isinstance(number, int) and number >= 0 else -1


def read_class_columns(table: TableReader, options: Options) -> LayoutResult:
    """Read one-hot answers, or vote counts if the rows name no worker."""
    names, key = options.class_columns, options.item or []
    cells, classes = _read_cells(table, names)
    classes = strip_affixes(names) if classes == names else classes
    has_workers = bool(options.worker) or options.worker_per_file
    counts = _parse_counts(cells, classes, has_workers)
    table.preload_columns(key + (options.worker or []))
    items = _encode_row_keys(table, key, cells.n_rows)
    workers = table.encode_columns(options.worker)[-1] if options.worker else None
    if has_workers:
        rows, labels = np.arange(cells.n_rows), _decode_marks(cells, counts > 0, classes)
    else:
        memory.require_bytes(counts.sum(dtype=float) * _BYTES_PER_VOTE, "a vote for each count")
        rows = np.repeat(cells.rows, counts)
        labels = encode_column(to_object_array(classes)).select(np.repeat(cells.columns, counts))
    source = format_source(item=key, worker=options.worker or None, classes=names)
    questions = {"label": Question(labels, classes=classes)}
    answers = Answers(items.take(rows), workers, questions, table.is_text, source)
    return _build_result(table, options, answers, items, rows)


def _parse_counts(cells: Cells, classes: list[Any], has_workers: bool) -> IntArray:
    codes, ids = cells.values
    counts = np.array(list(map(parse_count, ids.values.tolist())), np.int64)[codes]
    if len(invalid_indices := np.flatnonzero((counts < 0) | (has_workers & (counts > 1)))):
        (value,) = ids.decode(codes[invalid_indices[:1]]).tolist()
        expected = "1 or 0 unless worker=False" if has_workers else "whole numbers of votes"
        raise ValueError(
            f"the column of {classes[cells.columns[invalid_indices[0]]]!r} contains {value!r}; "
            f"class_columns= must contain {expected}"
        )
    return counts


def _decode_marks(cells: Cells, is_marked: BoolArray, classes: list[Any]) -> Encoded:
    """Return each row's marked class, or a tuple of classes if any row marks several."""
    rows, columns = cells.rows[is_marked], cells.columns[is_marked]
    if np.bincount(rows).max(initial=0) <= 1:  # A row with no mark is then no vote.
        marked_classes = encode_column(to_object_array(classes)).select(columns)
        return marked_classes.scatter_rows(rows, cells.n_rows)
    marks = np.zeros((cells.n_rows, len(classes)), bool)
    marks[rows, columns] = True
    packed_marks = np.packbits(marks, axis=1)
    row_bytes = packed_marks.view(f"V{packed_marks.shape[1]}").ravel()
    _, first_rows, codes = np.unique(row_bytes, return_index=True, return_inverse=True)
    labels = (tuple(classes[index] for index in np.flatnonzero(row)) for row in marks[first_rows])
    return encode_column(to_object_array(labels)).take(codes)
