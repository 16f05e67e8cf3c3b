"""Validation of output paths, and writing of tables to files, pipes and terminals."""

import os
import shutil
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

import click
lazy import pandas as pd

lazy from fastcrowd._runtime.formatting import format_count, truncate_value
lazy from fastcrowd.data.items import decode_columns
lazy from fastcrowd.io.export.outputs import OutputKind, check_output_path, open_output
lazy from fastcrowd.io.export.review_sheets import check_sheet_path
lazy from fastcrowd.io.export.writers import Table, get_writer

STANDARD_STREAM = "-"
_MAX_UNTRUNCATED_ROWS, _PREVIEW_ROWS = 20, 10
_MAX_CELL_WIDTH = 32
_COLUMN_SEPARATOR = "  "


def check_outputs(inputs: Sequence[str], outputs: Sequence[tuple[OutputKind, str]]) -> None:
    """Raise `ValueError` if an output is unwritable, is one of `inputs`, or holds other data."""
    if len({Path(path).resolve() for _, path in outputs}) < len(outputs):
        raise ValueError("two outputs have the same path; pass a different file for each")
    for kind, output in outputs:
        for source in inputs:
            if _is_same_file(output, source):
                raise ValueError(f"the output {output} would overwrite the input {source}")
        if not Path(output).parent.is_dir() or Path(output).is_dir():
            raise ValueError(f"cannot write {output}; expected a file in an existing directory")
        if output == STANDARD_STREAM:
            if kind not in ("result table", "review sheet"):
                raise ValueError("only a table can be written to standard output; pass a file path")
            continue
        if kind == "result table":
            get_writer(output)
        check_output_path(output, kind)
        if kind == "review sheet":
            check_sheet_path(output)


def _is_same_file(output: str, source: str) -> bool:
    """Whether `output` is the file `source`, or is inside the directory `source`."""
    if STANDARD_STREAM not in (source, output) and Path(source).is_dir():
        return Path(output).resolve().is_relative_to(Path(source).resolve())
    with suppress(OSError):  # One of them does not exist.
        output_stat, source_stat = _stat_path(output, sys.stdout), _stat_path(source, sys.stdin)
        return stat.S_ISREG(source_stat.st_mode) and os.path.samestat(output_stat, source_stat)
    return False


def _stat_path(path: str, stream: TextIO) -> os.stat_result:
    return os.fstat(stream.fileno()) if path == STANDARD_STREAM else Path(path).expanduser().stat()


def write_tables(
    tables: Mapping[str | None, Table], write_document: Callable[[], None] | None = None
) -> None:
    """Write every table completely before any existing file is replaced.

    The table whose path is None goes to standard output, as a preview if that is a terminal.
    """
    with ExitStack() as stack:
        for path, table in tables.items():
            if path is not None and path != STANDARD_STREAM:
                stream = stack.enter_context(open_output(path, "result table"))
                get_writer(path)(table, stream)
                stream.flush()
        if write_document:
            write_document()
    for path in tables.keys() & {None, STANDARD_STREAM}:  # Last, since the pipe may be closed.
        if path is None and sys.stdout.isatty():
            click.echo(format_preview(tables[path]))
        else:
            get_writer(STANDARD_STREAM)(tables[path], sys.stdout.buffer)
            sys.stdout.buffer.flush()


def format_preview(source: Table) -> str:
    """Format the first rows, rounded, with as many columns as fit the terminal's width."""
    table = pd.DataFrame(decode_columns(source)) if isinstance(source, dict) else source
    head = table if len(table) <= _MAX_UNTRUNCATED_ROWS else table.head(_PREVIEW_ROWS)
    columns: list[list[str]] = []
    remaining_width = shutil.get_terminal_size().columns
    for name, values in head.items():
        cells = [truncate_value(name), *map(_format_cell, values)]
        width = max(map(len, cells))
        if columns and width > remaining_width:
            break
        remaining_width -= width + len(_COLUMN_SEPARATOR)
        align = str.rjust if values.dtype.kind in "iuf" else str.ljust
        columns.append([align(cell, width) for cell in cells])
    lines = [_COLUMN_SEPARATOR.join(cells).rstrip() for cells in zip(*columns, strict=True)]
    omitted_counts = {
        "more row": len(table) - len(head),
        "more column": table.shape[1] - len(columns),
    }
    if counts := [format_count(count, noun) for noun, count in omitted_counts.items() if count]:
        lines.append(f"... {' and '.join(counts)}; write the whole table with -o FILE")
    return "\n".join(lines)


def _format_cell(value: object) -> str:
    if isinstance(value, tuple):
        value = ", ".join(map(str, value)) or "(none)"
    elif pd.isna(value):
        value = ""
    elif isinstance(value, float):
        value = f"{value:.3f}" if abs(value) >= 0.001 or not value else f"{value:.2g}"
    return truncate_value(value, _MAX_CELL_WIDTH)
