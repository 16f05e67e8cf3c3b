"""Cells that hold lists or objects, also as JSON text or Python literals.

The fields of objects become columns with dotted names.
A field of the objects in a list is a column of lists, so that `[{"by": "ann", "label": 1}, ...]`
under "votes" reads like the parallel lists "votes.by" and "votes.label".
"""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, pairwise
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from fastcrowd._runtime.arrays import BoolArray, IntArray, ObjectArray
from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.encoding.dictionary import get_text_buffers
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.io.formats import table_reader
from fastcrowd.io.formats.table_reader import Cells, Column, Lists, RecordReader, Shape, TableReader

_MAX_DENSE_FIELDS = 50  # Records with more fields are likely to be sparse.

type PathCodes = dict[str, int]  # It gives a dotted path the next code on its first lookup.
_SEPARATORS = ",;|"
_SCALAR_TYPES = {str, int, float, bool}
_SAMPLE_VALUES = 1_000
_ELEMENT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?[0-9][0-9.]*"""
_NUMPY_ARRAY = re.compile(rf"\[\s*({_ELEMENT})(\s+({_ELEMENT}))+\s*\]")  # It has no commas.


class _Entries(NamedTuple):
    """Values in coordinate format. An object keyed by worker has a few of thousands of fields."""

    fields: IntArray
    rows: IntArray
    values: ObjectArray

    def select(self, mask: BoolArray) -> _Entries:
        return _Entries(self.fields[mask], self.rows[mask], self.values[mask])


def flatten_table(table: TableReader) -> TableReader:
    """Return `table` with its objects expanded into columns."""
    codes: PathCodes = defaultdict(count().__next__)
    if isinstance(table, RecordReader) and len(table.names) > _MAX_DENSE_FIELDS:
        entries = _list_members(table.rows, np.arange(len(table.rows)), None, codes)
        return NestedReader(table, len(table.rows), entries, codes)
    if not (names := table.find_object_columns()):
        return table
    columns = [table_reader.to_python_cells(table.read_column(name)) for name in names]
    n_rows = len(columns[0])
    fields = np.repeat([codes[name] for name in names], n_rows)
    rows = np.tile(np.arange(n_rows), len(names))
    entries = _Entries(fields, rows, to_object_array(chain(*columns)))
    return NestedReader(table, n_rows, entries, codes)


class NestedReader(TableReader):
    """The flat columns of `base`, and the fields in `entries`. `objects` are the inner paths."""

    def __init__(self, base: TableReader, n_rows: int, entries: _Entries, codes: PathCodes) -> None:
        flat_names = [name for name in base.names if name not in codes]
        self._base, self._flat_names, self._n_rows = base, set(flat_names), n_rows
        self._entries, lists = _expand_objects(entries, codes)
        self._codes, paths = dict(codes), to_object_array(codes)
        # For a field inside a list: the lists' sizes, a table of their elements, and its column.
        self._lists: dict[str, tuple[IntArray, TableReader, str]] = {}
        for path, list_entries in lists.items():
            sizes = np.zeros(n_rows, np.int64)
            sizes[list_entries.rows] = list(map(len, list_entries.values))
            elements = chain.from_iterable(list_entries.values)
            records = [element if type(element) is dict else {} for element in elements]
            table = flatten_table(RecordReader(records))
            self._lists |= {f"{path}.{name}": (sizes, table, name) for name in table.names}
        is_leaf = np.bincount(self._entries.fields, minlength=len(paths)) > 0
        super().__init__(dict.fromkeys([*flat_names, *paths[is_leaf], *self._lists]))
        self.rename(self.headings)
        self.objects = set(paths[~is_leaf])
        self.is_text, self.has_header, self.key = base.is_text, base.has_header, base.key
        self.header_may_be_data, self.has_row_ids = base.header_may_be_data, base.has_row_ids
        self.row_ids, self.first_row_number = base.row_ids, base.first_row_number
        self.path, self.title, self.notes = base.path, base.title, base.notes

    def encode_columns(self, names: Sequence[str]) -> list[Encoded]:
        flat_names = [name for name in names if name in self._flat_names]
        columns = dict(zip(flat_names, self._base.encode_columns(flat_names), strict=True))
        return [columns.get(name) or self._encode_column(name) for name in names]

    def find_object_columns(self) -> list[str]:
        return []

    def read_column(self, name: str) -> Column:
        if name in self._flat_names:
            return self._base.read_column(name)
        if name in self._lists:
            sizes, table, field = self._lists[name]
            elements = table_reader.to_python_cells(table.read_column(field))
            return [elements[start:end] for start, end in pairwise([0, *sizes.cumsum().tolist()])]
        entries = self._entries.select(self._entries.fields == self._codes[name])
        cells = np.full(self._n_rows, None, object)
        cells[entries.rows] = entries.values
        return cells.tolist()

    def get_shape(self, name: str) -> Shape:
        if name in self._flat_names:
            return self._base.get_shape(name)
        if name in self._lists:
            return "list"
        is_in_field = self._entries.fields == self._codes[name]
        return table_reader.infer_shape(self._entries.values[is_in_field])

    def _read_filled_cells(self, names: Sequence[str]) -> Cells:
        if not self._flat_names.isdisjoint(names) or not self._lists.keys().isdisjoint(names):
            return super()._read_filled_cells(names)
        column_indices = np.full(len(self._codes), -1)
        column_indices[[self._codes[name] for name in names]] = np.arange(len(names))
        fields, rows, values = self._entries.select(column_indices[self._entries.fields] >= 0)
        encoded = table_reader.encode_named_column(names[0], values)
        return table_reader.drop_blank_cells(rows, column_indices[fields], encoded, self._n_rows)

    def read_lists(self, name: str) -> Lists:
        if name in self._flat_names:
            return self._base.read_lists(name)
        if name not in self._lists:
            return super().read_lists(name)
        sizes, table, field = self._lists[name]
        return Lists(sizes, *table.encode_columns([field]))


def _expand_objects(entries: _Entries, codes: PathCodes) -> tuple[_Entries, dict[str, _Entries]]:
    """Return the leaf values, and the lists of objects by path. One call expands one depth."""
    if {dict, list, NoneType}.isdisjoint(map(type, entries.values)):
        return entries, {}
    types = to_object_array(map(type, entries.values))
    is_object, is_list, is_null = (types == value_type for value_type in (dict, list, NoneType))
    is_leaf, lists, paths = ~is_object & ~is_null, {}, list(codes)
    has_objects = [bool(value) and type(value[0]) is dict for value in entries.values[is_list]]
    for field in set(entries.fields[is_list][np.array(has_objects, bool)].tolist()):
        is_in_field = is_list & (entries.fields == field)
        lists[paths[field]] = entries.select(is_in_field)
        is_leaf &= ~is_in_field
    if not is_object.any():
        return entries.select(is_leaf), lists
    parents, rows, objects = entries.select(is_object)
    inner_leaves, inner_lists = _expand_objects(_list_members(objects, rows, parents, codes), codes)
    array_pairs = zip(entries.select(is_leaf), inner_leaves, strict=True)
    return _Entries._make(map(np.concatenate, array_pairs)), lists | inner_lists


def _list_members(
    objects: Collection[Any], rows: IntArray, parents: IntArray | None, codes: PathCodes
) -> _Entries:
    """Return the members of `objects`, whose own path codes are `parents`."""
    sizes = np.fromiter(map(len, objects), np.int64, len(objects))
    key_codes: dict[Any, int] = defaultdict(count().__next__)
    indices = np.fromiter(map(key_codes.__getitem__, chain.from_iterable(objects)), np.int64)
    paths = keys = list(map(str, key_codes))
    if parents is not None:
        pair_codes = np.repeat(parents, sizes) * len(keys) + indices
        pair_codes, indices = np.unique(pair_codes, return_inverse=True)
        pairs, prefixes = (divmod(code, len(keys)) for code in pair_codes.tolist()), list(codes)
        paths = [f"{prefixes[parent]}.{keys[key]}" for parent, key in pairs]
    fields = np.fromiter(map(codes.__getitem__, paths), np.int64, len(paths))[indices]
    values = to_object_array(chain.from_iterable(map(dict.values, objects)))
    return _Entries(fields, np.repeat(rows, sizes), values)


def parse_cells(cells: list[Any]) -> list[Any]:
    """Parse each cell that holds a list or an object. A blank cell becomes None."""
    if all(isinstance(cell, str) and cell[:1] in "[{" for cell in cells):
        text = f"[{','.join(cell or 'null' for cell in cells)}]"
        with suppress(ValueError):  # One call for all the cells is many times faster.
            values = json.loads(text if '"' in text or "\\" in text else text.replace("'", '"'))
            if len(values) == len(cells):
                return values
    return list(map(_parse_cell, cells))


def _parse_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    if not (text := cell.strip()).startswith(("[", "{", "(")):
        return cell if text else None
    if isinstance(options := split_options(text, None), tuple):
        return list(options)
    return next((value for value in _iter_literals(text) if isinstance(value, dict | list)), cell)


def _iter_literals(text: str) -> Iterator[object]:
    """Yield the value of `text` as JSON, then as the Python literal that pandas writes."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            yield parse(text)


def split_options[T](answer: T, separator: str | None) -> T | tuple[Any, ...]:
    """Return the options in a cell such as ["a", "b"] or a|b, and any other cell unchanged."""
    if not isinstance(answer, str):
        return answer
    text = answer.strip()
    if _NUMPY_ARRAY.fullmatch(text):  # Python would read 'a' 'b' as 'ab'.
        text = f"[{','.join(re.findall(_ELEMENT, text))}]"
    if text[:1] + text[-1:] in ("[]", "()", "{}") or text == "set()":
        for value in _iter_literals(text):
            if isinstance(value, list | tuple | set) and set(map(type, value)) <= _SCALAR_TYPES:
                return tuple(value)
    if separator and separator in text:
        return tuple(part.strip() for part in text.split(separator))
    return answer


def split_quoted_lists(column: Encoded) -> Lists | None:
    """Split cells such as ['a', 'b'] at their quotes. Return None if any needs a real parser."""
    if not isinstance(texts := column.ids.data, pa.Array) or not len(texts):
        return None
    offsets, data = get_text_buffers(texts.cast(pa.large_string()))
    quote = '"' if ord('"') in data else "'"
    element = rf"{quote}[^{quote}\\]*{quote}"
    is_simple = pc.match_substring_regex(texts, rf"^(\[({element}(, ?{element})*)?\])?$")
    if not pc.all(is_simple).as_py() or not len(quotes := np.flatnonzero(data == ord(quote))):
        return None
    sizes = np.diff(np.searchsorted(quotes, offsets)) // 2
    quotes[::2] += 1  # The even slices are then the elements, and the odd ones the separators.
    slices = pa.LargeStringArray.from_buffers(len(quotes) - 1, *map(pa.py_buffer, (quotes, data)))
    return _expand_to_rows(column, sizes, encode_column(slices.take(np.arange(0, len(slices), 2))))


def find_common_separator(columns: list[Encoded]) -> str | None:
    """Return the character, if any, that splits all the cells of a row into equally many parts."""
    if min(len(column.ids) for column in columns) == 0 or columns[0].ids.is_numeric:
        return None
    sample = "".join(map(str, columns[0].ids.values[:_SAMPLE_VALUES].tolist()))
    for separator in filter(sample.__contains__, _SEPARATORS):
        counts = [
            np.array([*(str(cell).count(separator) for cell in ids.values.tolist()), 0])[codes]
            for codes, ids in columns
        ]
        if all(np.array_equal(row_counts, counts[0]) for row_counts in counts):
            return separator
    return None


def split_cells(column: Encoded, separator: str) -> Lists:
    cells = column.ids.values.tolist()
    lists = [str(cell).split(separator) if cell != "" else [] for cell in cells]
    elements = encode_column([element.strip() for parts in lists for element in parts])
    return _expand_to_rows(column, np.fromiter(map(len, lists), np.int64, len(lists)), elements)


def _expand_to_rows(column: Encoded, value_sizes: IntArray, elements: Encoded) -> Lists:
    """Convert a list for each distinct value of `column` to a list for each of its rows."""
    value_sizes = np.append(value_sizes, 0)
    sizes = value_sizes[column.codes]
    shifts = (np.cumsum(value_sizes) - value_sizes)[column.codes] - (np.cumsum(sizes) - sizes)
    return Lists(sizes, elements.select(np.arange(sizes.sum()) + np.repeat(shifts, sizes)))
