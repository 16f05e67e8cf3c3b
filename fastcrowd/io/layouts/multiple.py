"""Jobs with several tables: files or sheets whose rows, workers and headings must fit together."""

from dataclasses import replace

import numpy as np

from fastcrowd.encoding import Encoded, Ids, concatenate_columns, encode_column, encode_constant
from fastcrowd.encoding.text import find_common_prefix
from fastcrowd.io.answers import Answers
from fastcrowd.io.errors import AmbiguousLayoutError
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.formats.nested import flatten_table
from fastcrowd.io.formats.table_reader import RecordReader, TableReader, get_worker_names, is_filled
from fastcrowd.io.layouts.columns import SHEET_COLUMN, Columns, LayoutResult
from fastcrowd.io.layouts.headings import parse_worker_grid
from fastcrowd.io.names import format_names, normalize_name
from fastcrowd.io.options import Options, as_list

_MAX_STACKED_TABLES = 50
_FILE_COLUMN = "\0file"  # No table has this name.


def add_sheet_column(table: TableReader, options: Options) -> TableReader:
    """Add the sheet's title as a column, if `item` or `worker` refers to it."""
    is_requested = SHEET_COLUMN in as_list(options.item) + as_list(options.worker)
    if not table.title or not is_requested or SHEET_COLUMN in table.names:
        return table
    rows = [record | {SHEET_COLUMN: table.title} for record in table.rows]
    extended = RecordReader(rows, [*table.names, SHEET_COLUMN])
    extended.path, extended.notes, extended.has_header = table.path, table.notes, table.has_header
    return extended


def stack_worker_tables(tables: list[TableReader], options: Options) -> tuple[TableReader, Options]:
    """Return the workers' files as one long table, and the options that name its worker."""
    tables = list(map(flatten_table, tables[:_MAX_STACKED_TABLES]))
    parts = [Columns(table, Options()).read_scalars(table.names) for table in tables]
    columns = {}
    for name in parts[0]:
        # If the files spell a heading differently, the column is named by a pattern for all.
        start = normalize_name(name)[:3]
        similar_names = [[n for n in part if normalize_name(n)[:3] == start] for part in parts]
        matches = [[name] if name in names else names for names in similar_names]
        if all(len(names) == 1 for names in matches):
            variants = [variant for (variant,) in matches]
            heading = name if {*variants} == {name} else find_common_prefix(variants) + "*"
            pairs = zip(parts, variants, strict=True)
            columns[heading] = concatenate_columns([part[variant] for part, variant in pairs])
    sizes = [len(next(iter(part.values())).codes) if part else 0 for part in parts]
    columns[_FILE_COLUMN] = encode_column(np.repeat(np.arange(len(parts)), sizes))
    stacked_table = FrameReader(columns, is_text=True)
    stacked_table.has_header = tables[0].has_header
    return stacked_table, replace(options, worker_per_file=False, worker=_FILE_COLUMN)


def align_results(results: list[LayoutResult], options: Options) -> None:
    """Check that the tables fit together, and make their items and workers comparable."""
    tables, resolved = [result.answers for result in results], results[0].options
    if len(results) > 1:
        if not any(result.options.item or result.options.item_columns for result in results):
            _align_rows(tables, options)
        elif options.worker_per_file and options.item is None and resolved.item:
            _check_text_items(tables, resolved.item[0])
        elif resolved.worker_columns and not options.has_column_layout and options.label is None:
            _check_common_headings(*results[:2])
    if options.worker_per_file:
        _assign_file_workers(results)
    elif resolved.item_columns and len(results) > 1:
        # Rows are workers here, so each file continues the numbering of the previous one.
        offset = 0
        for table in (result.answers for result in results if result.options.worker is None):
            if table.workers is not None and len(table.workers.ids):
                numbers = table.workers.ids.values + offset
                table.workers, offset = Encoded(table.workers.codes, Ids(numbers)), numbers.max()


def _assign_file_workers(results: list[LayoutResult]) -> None:
    titles = [result.table.title for result in results if result.table.title]
    if len(set(titles)) < len(titles):
        raise AmbiguousLayoutError(
            f"several workbooks have the sheets {format_names(list(dict.fromkeys(titles)))}; if "
            f"each workbook is a worker, choose one with sheet= or add {SHEET_COLUMN!r} to item=; "
            f"if each sheet is a worker, pass worker={SHEET_COLUMN!r}",
            [
                {"item": [SHEET_COLUMN, *as_list(results[0].options.item)]},
                {"worker_per_file": False, "worker": SHEET_COLUMN},
            ],
        )
    # A sheet that is part of the item has no title here, so it takes the name of its file.
    tables = {(result.table.path, result.table.title): result.table for result in results}
    names = dict(zip(tables, get_worker_names(list(tables.values())), strict=True))
    for result in results:
        worker = names[result.table.path, result.table.title]
        result.answers.workers = encode_constant(worker, result.answers.n_rows)


def _align_rows(tables: list[Answers], options: Options) -> None:
    """Require the same rows in every file, as the row numbers are the items."""
    min_row_count = min(len(table.items.ids) for table in tables)
    row_count = 0
    for table in tables:
        has_answer = np.any([is_filled(q.values) for q in table.questions.values()], axis=0)
        row_count = max(row_count, int(table.items.codes[has_answer].max(initial=-1)) + 1)
    if min_row_count < row_count:
        raise ValueError(
            f"the files have from {min_row_count:,} to {row_count:,} rows, so row numbers cannot "
            "identify the items; use equal row counts, or name the item column with item="
        )
    for table in tables:  # Drop trailing empty rows.
        table.items = table.items.reorder_codes(np.arange(row_count))
    workers = [table.workers for table in tables if table.workers is not None]
    distinct_count = len(concatenate_columns(workers).ids) if workers else 0
    if options.item is None and distinct_count < max(sum(len(part.ids) for part in workers), 1):
        raise ValueError(
            "no column names the items, so the first rows of all files would be one item; "
            "pass item=False if they are, or add a column of ids"
        )


def _check_text_items(tables: list[Answers], name: str) -> None:
    """Refuse a text as the item of aligned files if it repeats, or if a worker has edited it."""
    if normalize_name(name) not in ("text", "sentence") or len({t.n_rows for t in tables}) > 1:
        return
    codes = concatenate_columns([table.items for table in tables]).codes.reshape(len(tables), -1)
    is_equal = (codes == codes[0]).all(axis=0)
    if 2 * is_equal.sum() >= len(is_equal) > len(np.unique(codes[0, is_equal])):
        raise AmbiguousLayoutError(
            f"the files have the same row order, but {name!r} repeats or differs in some rows; "
            "pass item=False to match the rows by position, or name a column with item=",
            [{"item": False}, {"item": name}],
        )


def _check_common_headings(first: LayoutResult, second: LayoutResult) -> None:
    """Refuse guessed worker columns that recur in a second file with the same items."""
    names, other_names = first.options.worker_columns, second.options.worker_columns
    if parse_worker_grid(names) or not other_names:
        return
    recurs = (any(a.startswith(b) or b.startswith(a) for b in other_names) for a in names[:20])
    is_shared_item = first.answers.items.ids.find_codes(second.answers.items.ids.values) >= 0
    if all(recurs) and 2 * is_shared_item.sum() > len(is_shared_item):
        raise AmbiguousLayoutError(
            f"the files share their items and headings, so {format_names(names)} could be "
            "questions; pass worker_per_file=True and label=, or else worker_columns=",
            [{"worker_per_file": True}],
        )
