"""Delimited text. Arrow parses the regular lines, and Python's strict reader all others."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from io import StringIO
from itertools import batched, chain, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv
lazy import pyarrow.compute as pc

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import BoolArray
from fastcrowd.encoding import BatchEncoder, Encoded
from fastcrowd.encoding.dictionary import get_text_buffers
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.io.errors import CorruptFileError
from fastcrowd.io.formats import dialect, table_reader
from fastcrowd.io.formats.dialect import Row, count_byte, csv, is_blank, iter_lines
from fastcrowd.io.formats.header import find_header
from fastcrowd.io.formats.nested import parse_cells, split_quoted_lists
from fastcrowd.io.formats.source import Source
from fastcrowd.io.formats.table_reader import Cells, Column, Lists, Record, Shape, TableReader
from fastcrowd.io.names import has_every_role
from fastcrowd.io.options import Options

_ARROW_BLOCK_BYTES = 1 << 20
_BATCH_ROWS = 1 << 16
_MAX_NARROW_COLUMNS = 20
_MAX_PYTHON_VALUES = 1_000
# In concatenated files, a byte-order mark stays in its cell, and so do the quotes after it.
_HEADING_PADDING = ' \t"\ufeff'


class DelimitedReader(TableReader):
    """Rows of text under a header. A row with fewer than `min_cells` cells is an error."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source = source
        self._delimiter, rows = dialect.detect_delimiter(source, options)
        header = find_header([cells for _, cells in rows], options)
        self._header_line = rows[header.n_rows - 1][0] if header.n_rows else 0
        if options.header is False and header.n_titles:  # Empty rows may follow a title.
            line, cells = rows[header.n_titles]
            self._header_line = line - 1 - "".join(cells).count("\n")
        self._first_rows = [cells for _, cells in rows[header.n_rows :]]
        self._can_repeat, self.header_may_be_data = header.can_repeat, header.may_be_data
        self.has_header = options.header is not False
        if "\0" in "".join(rows[header.n_titles][1]):
            raise ValueError("the header has NUL characters; if the file is text, pass encoding=")
        self._width = len(header.headings)
        # Each column has a fixed cost in each block, so a very wide table takes longer blocks.
        self._min_block_size = 256 * self._width if self._width > _MAX_NARROW_COLUMNS else 0
        used_width = max(_count_used_cells(cells) for _, cells in rows[header.n_titles :])
        self.min_cells = min(used_width, _count_used_cells(header.headings))
        super().__init__(header.headings[:used_width])
        self.notes["rows above the header"] = header.n_titles
        self._cached_columns: dict[int, Encoded] = {}

    def iter_records(self) -> Iterator[tuple[str, Record]]:
        with self._source.open_text() as text:
            body = islice(iter_lines(text), self._header_line, None)
            for line, cells in self._parse_rows(body, self._header_line):
                if not is_blank(cells):
                    yield f"line {line}", dict(zip(self.names, cells, strict=False))

    def encode_columns(self, names: Sequence[str]) -> list[Encoded]:
        indices = self.get_indices(names)
        if missing := [i for i in dict.fromkeys(indices) if i not in self._cached_columns]:
            columns = table_reader.encode_batches(self._iter_batches(missing), len(missing))
            if self._has_repeated_headers(dict(zip(missing, columns, strict=True))):
                columns = [column.select(~self._repeated_header_mask) for column in columns]
            self._cached_columns |= zip(missing, columns, strict=True)
        return [self._cached_columns[index] for index in indices]

    def _read_filled_cells(self, names: Sequence[str]) -> Cells:
        """Use one encoder for all the columns, and skip the empty cells before it."""
        encoder, n_rows = BatchEncoder(), 0
        rows, columns = [np.arange(0)], [np.arange(0)]
        for batch in self._iter_batches(self.get_indices(names)):
            chunks = [chunk for column in batch for chunk in getattr(column, "chunks", [column])]
            offsets, data = get_text_buffers(pa.concat_arrays(chunks))
            nonempty = np.flatnonzero(np.diff(offsets))
            buffers = map(pa.py_buffer, (np.append(offsets[nonempty], offsets[-1]), data))
            encoder.add(pa.LargeStringArray.from_buffers(len(nonempty), *buffers))
            height = len(batch[0])
            sizes = np.diff(np.searchsorted(nonempty, np.arange(len(batch) + 1) * height))
            columns.append(np.repeat(np.arange(len(batch)), sizes))
            rows.append(nonempty - columns[-1] * height + n_rows)
            n_rows += height
        values = encoder.finish_encoding()
        if self._has_repeated_headers({self._index_by_name[names[-1]]: values}):
            return super()._read_filled_cells(names)
        return table_reader.drop_blank_cells(np.hstack(rows), np.hstack(columns), values, n_rows)

    def read_column(self, name: str) -> Column:
        ((codes, ids),) = self.encode_columns([name])
        return to_object_array([*parse_cells(ids.values.tolist()), None])[codes].tolist()

    def preload_columns(self, names: Sequence[str]) -> None:
        self.encode_columns(names)

    def read_lists(self, name: str) -> Lists:
        return split_quoted_lists(*self.encode_columns([name])) or super().read_lists(name)

    def get_shape(self, name: str) -> Shape:
        index = self._index_by_name[name]
        cells = [row[index] for row in self._first_rows if index < len(row)]
        if not next(filter(None, map(str.strip, cells)), "").startswith(("[", "{", "(")):
            return "value"
        values = parse_cells(cells)
        has_text = any(isinstance(value, str) for value in values)  # Brackets may be plain text.
        return "value" if has_text else table_reader.infer_shape(values)

    def find_object_columns(self) -> list[str]:
        has_braces = any("{" in "".join(row) for row in self._first_rows)
        return super().find_object_columns() if has_braces else []

    def _iter_batches(self, indices: list[int]) -> Iterator[list[pa.Array]]:
        # A platform may end every row early, before the columns that it leaves empty.
        width = max(map(len, self._first_rows), default=0)
        width = width if max(self.min_cells - 1, *indices) < width < self._width else self._width
        with self._source.open_text() as text:
            n_lines = sum(1 for _ in islice(iter_lines(text), self._header_line))
            while block := dialect.read_block(text, self._min_block_size):
                if (columns := self._parse_block(block, indices, width)) is None:
                    break
                n_lines += count_byte(block, b"\n")
                yield columns
            rows = self._parse_rows(chain(StringIO(block.decode()), iter_lines(text)), n_lines)
            selected_cells = ([cells[index] for index in indices] for _, cells in rows)
            for batch in batched(selected_cells, _BATCH_ROWS, strict=False):
                yield [pa.array(column, pa.large_string()) for column in zip(*batch, strict=True)]

    def _parse_block(self, block: bytes, indices: list[int], width: int) -> list[pa.Array] | None:
        """Return None for a ragged row or a misplaced quote, which Arrow might accept."""
        has_quotes = b'"' in block
        if self._delimiter == " " and not has_quotes:
            block = dialect.collapse_spaces(block)
        if has_quotes and dialect.has_irregular_quotes(block, self._delimiter):
            return None
        requested_names = list(map(str, indices))
        # Arrow's threads may release their input last. If Python owned it, they would abort a
        # process that is exiting.
        (copy := pa.BufferOutputStream()).write(block)
        with suppress(pa.ArrowInvalid):
            table = arrow_csv.read_csv(
                copy.getvalue(),
                arrow_csv.ReadOptions(
                    column_names=list(map(str, range(width))),
                    use_threads=len(block) > _ARROW_BLOCK_BYTES and threads.get_thread_count() > 1,
                    block_size=max(_ARROW_BLOCK_BYTES, self._min_block_size),
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=self._width > 1,
                ),
                arrow_csv.ConvertOptions(
                    include_columns=list(dict.fromkeys(requested_names)),
                    column_types=dict.fromkeys(requested_names, pa.large_string()),
                    check_utf8=False,
                ),
            )
            if not has_quotes or self._has_valid_quotes(block, len(table)):
                return [table[name] for name in requested_names]
        return None

    def _has_valid_quotes(self, block: bytes, n_rows: int) -> bool:
        """Whether no row spans lines, or else every quote is at an end of its cell or doubled."""
        if n_rows == count_byte(block, b"\n") + (not block.endswith(b"\n")):
            return True
        if self._delimiter == "\t":  # `_check_multiline_row` must see these rows.
            return False
        terminators = f"{self._delimiter}\n"
        pattern = f'^(("([^"]|"")*"|[^"{terminators}]*)([{terminators}]|$))*$'
        return pc.match_substring_regex(pa.scalar(block), pattern).as_py()

    def _parse_rows(self, lines: Iterable[str], line_offset: int) -> Iterator[Row]:
        """Yield rows as wide as the header. A blank line is skipped, unless it has that width."""
        # Strict mode detects a misplaced quote, but would also reject a space after a closing one.
        delimiter = re.escape(self._delimiter)
        padding = re.compile(rf'(?<=[^"{delimiter}]") +(?={delimiter}|$)')
        lines = (padding.sub("", line) if '" ' in line else line for line in lines)
        if self._delimiter == " ":
            lines = (line.rstrip(" \n") + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        line = line_offset + 1
        try:
            for cells in reader:
                if self._delimiter == "\t" and line_offset + reader.line_num > line:
                    self._check_multiline_row(cells, line)
                if len(cells) == self._width:
                    yield line, cells
                elif self._width == 1 or not is_blank(cells):
                    yield line, self._pad_row(cells or [""], line)
                line = line_offset + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise dialect.make_length_error(f"a cell that starts at line {line}") from None
            raise CorruptFileError(
                f"line {line} has a quote that is not closed at the end of its cell; "
                'close it, and write a quote inside a cell as ""'
            ) from None

    def _check_multiline_row(self, cells: list[str], line: int) -> None:
        """TSV is often written without quoting, and two literal quotes then enclose whole rows."""
        rows = [text.split("\t") for text in "\t".join(cells).split("\n") if text]
        may_be_votes = (len(row) == self._width and sum(map(bool, row)) >= 3 for row in rows)
        if len(rows) > 1 and all(may_be_votes):
            raise CorruptFileError(
                f"line {line} has a quote that encloses whole rows; "
                'put its cell in quotes, and write a quote inside a cell as ""'
            )

    def _pad_row(self, cells: list[str], line: int) -> list[str]:
        if len(cells) < self.min_cells or not is_blank(cells[self._width :]):
            raise CorruptFileError(
                f"line {line} has {len(cells)} cells, but the header has {self._width}; "
                f"complete or remove it, and put any cell with {self._delimiter!r} in quotes"
            )
        return cells + [""] * (self._width - len(cells))

    def _has_repeated_headers(self, columns: dict[int, Encoded]) -> bool:
        """One column that holds no heading proves that no row is a header."""
        is_narrow = len(self.headings) < _MAX_NARROW_COLUMNS
        for index, column in sorted(columns.items(), key=lambda pair: len(pair[1].ids)):
            if self._can_repeat and self.headings[index].strip():
                headings = self.headings if is_narrow else [self.headings[index]]
                self._can_repeat = _contains_heading(column, headings)
        return self._can_repeat and bool(self._repeated_header_mask.any())

    @cached_property
    def _repeated_header_mask(self) -> BoolArray:
        """The rows that repeat the whole header, in files that were concatenated."""
        indices = list(range(len(self.headings)))
        index_by_key = dict(zip(map(_normalize_heading, self.headings), indices, strict=True))
        actual = []  # For each column, the index of the heading in each cell, or -1.
        for codes, ids in table_reader.encode_batches(self._iter_batches(indices), len(indices)):
            matches = [index_by_key.get(_normalize_heading(cell), -1) for cell in ids.values]
            actual.append(np.array([*matches, -1], np.int32)[codes])
        expected = [[index_by_key[_normalize_heading(name)]] for name in self.headings]
        is_repeat = np.asarray(np.equal(actual, expected).all(axis=0))
        is_permuted = np.greater_equal(actual, 0).all(axis=0) & ~is_repeat
        if is_permuted.any() and has_every_role(self.headings, Options()):
            raise ValueError("a second header has the columns in another order; split the file")
        self.notes["repeated headers"] = int(is_repeat.sum())
        return is_repeat


def _contains_heading(column: Encoded, headings: list[str]) -> bool:
    keys, cells = set(map(_normalize_heading, headings)) - {""}, column.ids.data
    if len(cells) > _MAX_PYTHON_VALUES:  # The first byte excludes most values at once.
        offsets, data = get_text_buffers(cells.cast(pa.large_string()))
        initials = _HEADING_PADDING + "".join(key[0] + key[0].upper() for key in keys)
        cells = cells.filter(np.isin(data.take(offsets[:-1], mode="clip"), [*initials.encode()]))
    return not keys.isdisjoint(map(_normalize_heading, cells.tolist()))


def _normalize_heading(cell: str) -> str:
    return cell.strip(_HEADING_PADDING).casefold()


def _count_used_cells(cells: list[str]) -> int:
    """Count the cells up to the last that is not blank."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)
