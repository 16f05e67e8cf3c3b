"""The interface of every format's reader: named columns that are read on demand."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.compute as pc

from fastcrowd import encoding
from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import Array, BoolArray, IntArray
from fastcrowd.encoding import BatchEncoder, Encoded, Ids, concatenate_columns, to_arrow
from fastcrowd.encoding.multilabel import COLLECTION_TYPES, encode_cells

type Record = dict[str, Any]
type Shape = Literal["value", "list", "object"]  # A list of objects counts as an object.
type Column = list[Any] | Array | pa.Array | pa.ChunkedArray | pd.Series | Encoded
_SHAPE_SAMPLE_ROWS = 100
_MAX_PYTHON_VALUES = 10_000


class Cells(NamedTuple):
    """The non-blank cells of some columns, in coordinate format."""

    rows: IntArray
    columns: IntArray
    values: Encoded
    n_rows: int


class Lists(NamedTuple):
    """A column of lists: the length of each row's list, and the concatenated elements."""

    sizes: IntArray
    values: Encoded

    @property
    def rows(self) -> IntArray:
        """The row of each element."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)


class TableReader(ABC):
    """A table with the original `headings`, and `names`: the same as unique, non-blank text."""

    is_text = True  # Ids are text and labels need parsing, as in a CSV file.
    has_header = True  # Otherwise the columns are only numbered.
    header_may_be_data = False  # The header row resembles the data rows.
    row_ids: Array | pd.Index | None = None  # A frame's index.
    has_row_ids = False  # `row_ids` is more than a default index.
    first_row_number = 1
    path: Path | None = None  # It may be inside an archive.
    title = ""  # The sheet's name, if several sheets of a workbook are read.
    key: str | None = None  # The column of keys, if the rows are the values of a JSON object.

    def __init__(self, headings: Iterable[Any]) -> None:
        self.headings = list(headings)
        self.rename(make_unique_names(self.headings))
        self.notes: Counter[str] = Counter()
        self._cached_cells: tuple[list[str], Cells] | None = None

    @abstractmethod
    def read_column(self, name: str) -> Column:
        """Read a column's cells, with lists and objects intact."""

    @abstractmethod
    def get_shape(self, name: str) -> Shape:
        """Classify a column by its first cells."""

    def encode_columns(self, names: Sequence[str]) -> list[Encoded]:
        """Read and encode these columns. A list in a cell is one value, a tuple."""
        return list(map(self._encode_column, names))

    def _encode_column(self, name: str) -> Encoded:
        return encode_named_column(name, self.read_column(name))

    def iter_records(self) -> Iterator[tuple[str, Record]]:
        """Yield each row's location, such as "line 7", and its cells by name."""
        columns = [to_python_cells(self.read_column(name)) for name in self.names]
        for number, row in enumerate(zip(*columns, strict=True), 1):
            yield f"row {number}", dict(zip(self.names, row, strict=True))

    @cached_property
    def rows(self) -> list[Record]:
        return [record for _, record in self.iter_records()]

    def preload_columns(self, names: Sequence[str]) -> None:  # noqa: B027
        """Cache these columns in one pass over the file, for later separate requests."""

    def find_object_columns(self) -> list[str]:
        return [name for name in self.names if self.get_shape(name) == "object"]

    def read_filled_cells(self, names: Sequence[str]) -> Cells:
        """Read the non-blank cells. The last result is cached for layout detection."""
        if self._cached_cells is None or self._cached_cells[0] != list(names):
            self._cached_cells = list(names), self._read_filled_cells(names)
        return self._cached_cells[1]

    def _read_filled_cells(self, names: Sequence[str]) -> Cells:
        columns = self.encode_columns(names)
        rows = [np.flatnonzero(is_filled(column)) for column in columns]
        values = concatenate_columns(list(map(Encoded.select, columns, rows, strict=True)))
        column_indices = np.repeat(np.arange(len(names)), list(map(len, rows)))
        return Cells(np.concatenate(rows), column_indices, values, len(columns[0].codes))

    def read_lists(self, name: str) -> Lists:
        """Read a column of lists. A scalar counts as a list of one element."""
        column = self.read_column(name)
        arrow = to_arrow(column)
        if arrow is not None and is_list(arrow.type):
            sizes = pc.list_value_length(arrow).fill_null(0).to_numpy()
            return Lists(sizes, encode_named_column(name, pc.list_flatten(arrow)))
        cells: Iterator[Any] = ([] if cell is None else cell for cell in to_python_cells(column))
        lists = [cell if type(cell) is list else [cell] for cell in cells]
        sizes = np.fromiter(map(len, lists), np.int64, len(lists))
        return Lists(sizes, encode_named_column(name, list(chain.from_iterable(lists))))

    def get_row_ids(self, n_rows: int) -> Array | pd.Index:
        """Return the ids that the rows have if no column identifies them."""
        return np.arange(n_rows) + self.first_row_number if self.row_ids is None else self.row_ids

    def get_indices(self, names: Sequence[str]) -> list[int]:
        return [self._index_by_name[name] for name in names]

    def rename(self, names: list[str]) -> None:
        self.names = names
        self._index_by_name = {name: index for index, name in enumerate(names)}


class RecordReader(TableReader):
    """Objects in which an absent key is blank. `locate_row` maps a row index to "line 7"."""

    def __init__(
        self,
        rows: list[Record],
        names: Sequence[str] = (),
        locate_row: Callable[[int], str] = lambda index: f"record {index + 1}",
    ) -> None:
        if not rows and not names:
            raise ValueError("there are no votes: the file is empty")
        if set(map(type, rows)) - {dict}:
            index = next(index for index, row in enumerate(rows) if type(row) is not dict)
            raise ValueError(f'{locate_row(index)} must be a JSON object, such as {{"item": 1}}')
        self.rows, self.locate_row = rows, locate_row
        self.names = list(names or dict.fromkeys(chain.from_iterable(rows)))
        super().__init__(self.names)

    def rename(self, names: list[str]) -> None:
        if names != self.names:
            name_by_key = dict(zip(self.names, names, strict=True))
            self.rows = [{name_by_key[key]: row[key] for key in row} for row in self.rows]
        super().rename(names)

    def iter_records(self) -> Iterator[tuple[str, Record]]:
        return ((self.locate_row(index), row) for index, row in enumerate(self.rows))

    def read_column(self, name: str) -> list[Any]:
        return list(map(dict.get, self.rows, repeat(name)))

    def get_shape(self, name: str) -> Shape:
        return infer_shape(filter(None, map(dict.get, self.rows, repeat(name))))


def is_list(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def infer_shape(cells: Iterable[Any]) -> Shape:
    shape: Shape = "value"
    for cell in islice(cells, _SHAPE_SAMPLE_ROWS):
        is_collection = isinstance(cell, COLLECTION_TYPES)
        if any(isinstance(part, dict) and part for part in (cell if is_collection else [cell])):
            return "object"
        shape = "list" if is_collection else shape
    return shape


def is_filled(column: Encoded) -> BoolArray:
    """Return a mask of the rows that hold more than whitespace."""
    if column.ids.is_numeric:
        return column.codes >= 0
    return np.append(is_filled_id(column.ids), False)[column.codes]


def is_filled_id(ids: Ids) -> BoolArray:
    if isinstance(ids.data, pa.Array) and len(ids) > _MAX_PYTHON_VALUES:
        return pc.binary_length(pc.utf8_trim_whitespace(ids.data)).to_numpy() > 0
    return np.array([not isinstance(v, str) or v.strip() != "" for v in ids.values.tolist()], bool)


def is_determined_by(column: Encoded, groups: Encoded) -> bool:
    """Return whether `column` is constant within each value of `groups`."""
    if len(groups.codes) != len(column.codes):
        return False
    last_codes = np.empty(len(groups.ids) + 1, column.codes.dtype)
    last_codes[groups.codes] = column.codes
    return bool(((last_codes[groups.codes] == column.codes) | (groups.codes < 0)).all())


def expand_values(column: Encoded, values: Encoded) -> Encoded:
    """Expand `values`, which has a row per distinct value of `column`, to the rows of `column`."""
    return Encoded(encoding.recode_column(column, values.codes), values.ids)


def drop_blank_cells(rows: IntArray, columns: IntArray, values: Encoded, n_rows: int) -> Cells:
    if (mask := is_filled(values)).all():
        return Cells(rows, columns, values, n_rows)
    return Cells(rows[mask], columns[mask], values.select(mask), n_rows)


def encode_named_column(name: str, column: Column) -> Encoded:
    try:
        return encode_cells(column)
    except TypeError:
        if {} in (cells := to_python_cells(column)):  # An empty object is a blank cell.
            return encode_named_column(name, [None if cell == {} else cell for cell in cells])
        raise ValueError(
            f"{name!r} is nested, but ids and labels must be single values or lists of them; "
            f"name a field inside it, as in '{name}.label', or if this is a platform's export, "
            "pass the path of the file as it was exported"
        ) from None


def to_python_cells(column: Any) -> list[Any]:
    """Convert a typed column to the values that JSON would give. A list is returned unchanged."""
    if isinstance(column, list):
        return column
    if isinstance(column, Encoded):
        column = column.ids.decode(column.codes)
    column = column.to_arrow() if hasattr(column, "to_arrow") else column  # polars
    return list(map(_to_json_value, column.to_pylist() if hasattr(column, "to_pylist") else column))


def _to_json_value(cell: Any) -> object:
    if type(cell) in (str, int):
        return cell
    if isinstance(cell, dict):  # Arrow gives each object the keys of all the others, as nulls.
        return {key: _to_json_value(part) for key, part in cell.items() if part is not None}
    if isinstance(cell, COLLECTION_TYPES):
        return list(map(_to_json_value, cell))
    if pd.isna(cell):
        return None
    return cell.item() if isinstance(cell, np.number) else cell


def encode_batches(batches: Iterable[Sequence[pa.Array]], n_columns: int) -> list[Encoded]:
    """Encode columns that arrive as batches of Arrow arrays, without retaining their text."""
    encoders = [BatchEncoder() for _ in range(n_columns)]
    work = 0.0
    for batch in batches:
        work += encoding.estimate_encoding_work(batch)
        tasks = list(zip(encoders, batch, strict=True))
        threads.run_tasks(lambda task: BatchEncoder.add(*task), tasks, work)
    return threads.run_tasks(BatchEncoder.finish_encoding, encoders, work)


def make_unique_names(headings: list[Any]) -> list[str]:
    """Convert headings to unique, non-blank text. A multi-level heading becomes a dotted name."""
    names: dict[str, None] = {}
    for number, heading in enumerate(headings, 1):
        if isinstance(heading, tuple):
            levels = (str(level).strip() for level in heading)
            heading = ".".join(level for level in levels if level and "Unnamed: " not in level)
        name = str(heading).strip() or f"column {number}"
        while name in names:
            name += f" ({number})"
        names[name] = None
    return list(names)


def get_worker_names(tables: Sequence[TableReader]) -> list[str]:
    """Return each table's sheet title or file stem, or its full path where that is not unique."""
    paths = [table.path or Path() for table in tables]
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    short_names = [table.title or stem for table, stem in zip(tables, stems, strict=True)]
    counts = Counter(short_names)
    return [
        name if counts[name] == 1 else str(path / table.title)
        for name, path, table in zip(short_names, paths, tables, strict=True)
    ]
