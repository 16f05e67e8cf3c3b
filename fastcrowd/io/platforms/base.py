"""The base class of the platform readers, and the view of an export's files that they read."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain, islice
from typing import Any, ClassVar

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd.encoding import Encoded, concatenate_columns, encode_column, encode_constant
from fastcrowd.io.answers import Answers
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.formats.source import attach_path_to_errors
from fastcrowd.io.formats.table_reader import Lists, Record, TableReader, to_python_cells
from fastcrowd.io.layouts import read_layouts
from fastcrowd.io.options import Options
from fastcrowd.io.platforms import cells

_WORKER_COLUMN = "(worker)"


class Export:
    """The files of one export, concatenated, and readable by column or as nested records."""

    def __init__(self, readers: Sequence[TableReader]) -> None:
        self.readers = readers
        self.names = list(dict.fromkeys(chain.from_iterable(reader.names for reader in readers)))
        # The caller prefixes errors with this path. With several files, `_map_readers` does.
        self.path = readers[0].path if len(readers) == 1 else None
        self._row_counts: list[int] = []

    def read_columns(self, names: Sequence[str]) -> dict[str, Encoded]:
        """Read columns in one pass. An absent one is blank, and a nested cell is JSON text."""
        tables = self._map_readers(lambda reader: _read_columns(reader, names))
        self._row_counts = [len(table[0].codes) for table in tables]
        columns = map(concatenate_columns, zip(*tables, strict=True)) if tables[1:] else tables[0]
        return dict(zip(names, columns, strict=True))

    def read_lists(self, name: str) -> Lists:
        """Read a column whose cells are lists of labels. If absent, it holds empty lists."""
        sizes, values = zip(*self._map_readers(lambda r: _read_lists(r, name)), strict=True)
        self._row_counts = list(map(len, sizes))
        return Lists(np.concatenate(sizes), concatenate_columns(values))

    @cached_property
    def records(self) -> list[Record]:
        records_by_file = self._map_readers(lambda reader: reader.rows)
        self._row_counts = list(map(len, records_by_file))
        return list(chain.from_iterable(records_by_file))

    @property
    def files(self) -> Encoded:
        """The index of each row's file. Valid once any column or the records have been read."""
        file_indices = np.arange(len(self.readers))
        return encode_column(file_indices).take(np.repeat(file_indices, self._row_counts))

    def format_location(self, row: int) -> str:
        """Describe the position of `row` for an error message, such as "line 7"."""
        file_index = self.files.codes[row]
        reader, row = self.readers[file_index], row - sum(self._row_counts[:file_index])
        location = next(islice(reader.iter_records(), row, None), ("a row",))[0]
        return f"{location} of {reader.path}" if len(self.readers) > 1 else location

    def _map_readers[T](self, read: Callable[[TableReader], T]) -> list[T]:
        results = []
        for reader in self.readers:
            with attach_path_to_errors(None if self.path else reader.path):
                results.append(read(reader))
        return results


def _read_columns(reader: TableReader, names: Sequence[str]) -> list[Encoded]:
    present_names = sorted({*names} & {*reader.names}) or reader.names[:1]  # For the row count.
    reader.preload_columns(present_names)
    columns = {}
    for name in present_names:
        try:
            (columns[name],) = reader.encode_columns([name])
        except ValueError:  # The cells are nested.
            columns[name] = cells.encode_as_json(to_python_cells(reader.read_column(name)))
    row_count = len(columns[present_names[0]].codes)
    return [columns.get(name) or encode_constant(None, row_count) for name in names]


def _read_lists(reader: TableReader, name: str) -> Lists:
    if name not in reader.names:
        row_count = len(reader.read_column(reader.names[0]))
        return Lists(np.zeros(row_count, int), cells.encode_labels([]))
    with suppress(ValueError):  # The elements are nested.
        return reader.read_lists(name)
    lists = [cell or () for cell in to_python_cells(reader.read_column(name))]
    labels = list(map(cells.to_label, chain.from_iterable(lists)))
    return Lists(np.array(list(map(len, lists))), cells.encode_labels(labels))


class Platform(ABC):
    """A reader for one export format. In its field names, "*" matches a user-defined part."""

    title: ClassVar[str]
    required_fields: ClassVar[tuple[str, ...]]
    optional_fields: ClassVar[tuple[str, ...]] = ()

    def __init__(self, export: Export, options: Options) -> None:
        self.export, self.options = export, options

    @abstractmethod
    def read_answers(self) -> Answers:
        """Read the answers that `options` selects."""

    @classmethod
    def normalize_names(cls, names: Sequence[str]) -> list[str]:
        """Restore the platform's letter case and spacing, as from "Lead Time" to lead_time."""
        fields = cls.required_fields + cls.optional_fields
        field_by_key = {
            re.sub(separators, "", field.lower()): field
            for field in fields
            for separators in (" ", "(?<=.)_")
            if field not in names
        }
        normalized_names = [field_by_key.get(name.lower().replace(" ", ""), name) for name in names]
        for prefix, suffix in (field.split("*") for field in fields if "*" in field):
            pattern = re.compile(f"^{re.escape(prefix)}(.*){re.escape(suffix)}$", re.I | re.S)
            normalized_names = [pattern.sub(rf"{prefix}\1{suffix}", n) for n in normalized_names]
        return normalized_names if len(set(normalized_names)) == len(names) else list(names)

    @classmethod
    def matches_header(cls, names: Sequence[str]) -> bool:
        fields = cls.required_fields
        return all(any(fnmatchcase(name, field) for name in names) for field in fields)

    def matches_content(self) -> bool:
        """Check the cells and the options too, where a plain table may have the same header."""
        return True

    def read_as_table(self, columns: cells.Columns, workers: Encoded, **overrides: Any) -> Answers:
        """Read `columns` as a plain table, with `overrides` applied to the options."""
        if self.options.worker is not False:
            columns, overrides["worker"] = columns | {_WORKER_COLUMN: workers}, _WORKER_COLUMN
        options = replace(self.options, format=None, worker_per_file=False, **overrides)
        return read_layouts([FrameReader(columns, is_text=True)], options, options)[0]


def distribute_seconds(answers: Answers, workers: Encoded, seconds: FloatArray) -> None:
    """Divide each worker's total of `seconds` evenly among that worker's rows in `answers`."""
    if answers.workers is not None:
        codes, ids = answers.workers  # They are shifted by 1, so bin 0 has the rows with no worker.
        bins = np.append(ids.find_codes(workers.ids.values), -1)[workers.codes] + 1
        total_seconds = np.bincount(bins, seconds, len(ids) + 1)
        answers.seconds = total_seconds[codes + 1] / np.bincount(codes + 1)[codes + 1]
