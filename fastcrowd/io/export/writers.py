"""Write a table as CSV, TSV, Parquet or JSON Lines."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.compute as pc
lazy from pyarrow import parquet

from fastcrowd.encoding import Encoded, Ids, to_arrow
from fastcrowd.encoding.arrow import from_numpy, from_strings
from fastcrowd.io.gold import FORMULA

_BATCH_ROWS = 1 << 18
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
format_json = json.JSONEncoder(ensure_ascii=False, default=str).encode

type Table = pd.DataFrame | dict[str, Any]  # A dict may have `Ids` and `Encoded` columns.
type TableWriter = Callable[[Table, BinaryIO], None]


def get_writer(path: str) -> TableWriter:
    suffix = Path(path).suffix.lower() or ".csv"
    if suffix not in _WRITERS:
        raise ValueError(f"cannot write {path}; end its name in one of {', '.join(_WRITERS)}")
    return _WRITERS[suffix]


def _write_delimited(frame: Table, stream: BinaryIO, delimiter: str) -> None:
    table = _to_arrow_table(frame)
    header = _format_cells(from_strings(table.column_names)).to_pylist()
    stream.write(f"{delimiter.join(header)}\n".encode())
    for batch in table.to_batches(_BATCH_ROWS):
        rows = _join_text(*map(_format_cells, batch.columns), separator=delimiter)
        offsets = from_numpy(np.array([0, len(rows)]))
        lines = pc.binary_join(pa.LargeListArray.from_arrays(offsets, rows), _to_scalar("\n"))
        stream.writelines([lines[0].as_buffer(), b"\n"] if len(rows) else [])


def _format_cells(column: pa.Array) -> pa.Array:
    """Convert a column to quoted text, and escape what a spreadsheet would run as a formula."""
    if pa.types.is_list(column.type):
        texts = [None if cell is None else format_json(cell) for cell in column.to_pylist()]
        column = pa.array(texts, pa.string())
    text = column.cast(pa.large_string()).fill_null(_to_scalar(""))
    if pa.types.is_primitive(column.type):
        return text
    if not pc.any(pc.match_substring_regex(text, r'[-=+@",;\t\r\n]')).as_py():
        return text
    is_number = pc.match_substring_regex(text, _NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(text, f"^{FORMULA}"), is_number)
    text = pc.if_else(is_formula, _join_text(_to_scalar("'"), text), text)
    quote = _to_scalar('"')
    quoted_text = _join_text(quote, pc.replace_substring(text, '"', '""'), quote)
    # Some spreadsheets split at any of these characters, which would start a new cell.
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted_text, text)


def _to_scalar(text: str) -> pa.Scalar:
    return from_strings([text])[0]  # `pa.scalar` would import pandas.


def _join_text(*parts: pa.Array | pa.Scalar, separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, _to_scalar(separator))


def _write_json_lines(frame: Table, stream: BinaryIO) -> None:
    for batch in _to_arrow_table(frame).to_batches(_BATCH_ROWS):
        stream.write("".join(f"{format_json(row)}\n" for row in batch.to_pylist()).encode())


def _to_arrow_table(frame: Table) -> pa.Table:
    return pa.table({str(name): _convert_column(column) for name, column in frame.items()})


def _convert_column(column: Any) -> pa.ChunkedArray:
    """Convert NaN to null, and a column of mixed types to text."""
    if isinstance(column, Encoded):
        return _convert_column(column.ids).take(from_numpy(column.codes, column.codes < 0))
    values = column.data if isinstance(column, Ids) else column
    if isinstance(column, Ids) and getattr(values, "dtype", None) == np.dtype(object):
        values = column.to_pandas()  # Arrow would infer microseconds for any timestamps.
    if (array := to_arrow(values)) is None:
        array = to_arrow(pd.Series(values).map(str, na_action="ignore"))
    return array


_WRITERS: dict[str, TableWriter] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".parquet": lambda frame, stream: parquet.write_table(_to_arrow_table(frame), stream),
    ".jsonl": _write_json_lines,
}
