"""Lines and blocks of delimited text, and detection of the delimiter."""

from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec, module_from_spec
from itertools import islice
from typing import Any, TextIO

import numpy as np

from fastcrowd.io.formats.header import HEADER_SEARCH_ROWS
from fastcrowd.io.formats.source import Source
from fastcrowd.io.names import has_every_role
from fastcrowd.io.options import Options

BLOCK_CHARACTERS = 1 << 22
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 5_000, 1 << 16
_DELIMITERS = ",\t;|"
_MAX_CHARACTERS = 16_000_000  # Of a line or a cell, which may hold a document or an image.

type Row = tuple[int, list[str]]  # A line number, and the cells.

# The field size limit is module state. A private instance leaves the user's `csv` unchanged.
_csv_spec: Any = find_spec("_csv")
csv: Any = module_from_spec(_csv_spec)
_csv_spec.loader.exec_module(csv)
csv.field_size_limit(_MAX_CHARACTERS)


def iter_lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(_MAX_CHARACTERS + 1):
        if len(line) > _MAX_CHARACTERS:
            raise make_length_error("a line")
        yield line


def make_length_error(subject: str) -> ValueError:
    return ValueError(
        f"{subject} has over {_MAX_CHARACTERS:,} characters, which is the limit; "
        "look for an unclosed quote, or remove that column from the file"
    )


def read_block(text: TextIO, min_characters: int) -> bytes:
    """Read whole lines as UTF-8, and extend the block to close an open quote if that is near."""
    lines = iter_lines(text)
    parts = [(text.read(max(BLOCK_CHARACTERS, min_characters)) + next(lines, "")).encode()]
    n_quotes, extra_bytes = count_byte(parts[0], b'"'), 0
    while n_quotes % 2 and len(parts) < _SAMPLE_LINES and extra_bytes < BLOCK_CHARACTERS:
        parts.append(next(lines, "").encode())
        n_quotes += parts[-1].count(b'"')
        extra_bytes += len(parts[-1])
    return b"".join(parts)


def collapse_spaces(block: bytes) -> bytes:
    """Remove the spaces that only align the columns."""
    data = np.frombuffer(b"%b\n" % block.rstrip(), np.uint8)
    is_whitespace = (data == ord(" ")) | (data == ord("\n"))
    data = data[(data != ord(" ")) | np.append(~is_whitespace[1:], False)]
    return data.tobytes().replace(b"\n ", b"\n").lstrip(b" ")


def has_irregular_quotes(block: bytes, delimiter: str) -> bool:
    """Whether a quote is unclosed, or a space stands between a delimiter and a quote."""
    data = np.frombuffer(block, np.uint8)
    is_quote = data == ord('"')
    follows_space = is_quote[2:] & (data[1:-1] == ord(" "))
    is_padded = follows_space.any() and (data[:-2][follows_space] == ord(delimiter)).any()
    return bool(np.count_nonzero(is_quote) % 2 or is_padded)


def count_byte(block: bytes, byte: bytes) -> int:
    """Return `block.count(byte)`, many times faster on a long block."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == byte[0])) if byte in block else 0


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def detect_delimiter(source: Source, options: Options) -> tuple[str, list[Row]]:
    """Return the delimiter, and the first rows that are not blank."""
    with source.open_text() as text:
        prefix = text.read(_SAMPLE_CHARACTERS)
    delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in prefix] or _DELIMITERS
    samples = {delimiter: _sample_rows(source, delimiter) for delimiter in delimiters}
    scores = {delimiter: _score_rows(rows, options) for delimiter, rows in samples.items()}
    best = max(scores, key=scores.__getitem__)
    if not samples[best]:
        raise ValueError("there are no votes: the file is empty")
    # Any text has spaces, so they are tried only if no other delimiter splits most rows.
    has_header, n_regular, _ = scores[best]
    if not has_header and 2 * n_regular <= len(samples[best]):
        rows = _sample_rows(source, " ")
        has_header, n_regular, _ = _score_rows(rows, options)
        if has_header or n_regular == len(rows) or n_regular >= max(len(rows) - 3, 5):
            return " ", rows
    return best, samples[best]


def _sample_rows(source: Source, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with source.open_text() as text:
        # With the wrong delimiter, one open quote could extend to the end of a huge file.
        lines = islice(iter_lines(text), _SAMPLE_LINES)
        stripped_lines = map(str.strip, lines) if delimiter == " " else lines
        reader = csv.reader(stripped_lines, delimiter=delimiter, skipinitialspace=True)
        try:
            filled_rows = ((reader.line_num, cells) for cells in reader if not is_blank(cells))
            rows.extend(islice(filled_rows, HEADER_SEARCH_ROWS))
        except csv.Error:
            if not rows:
                raise make_length_error("a cell") from None
    return rows


def _score_rows(rows: list[Row], options: Options) -> tuple[bool, int, int]:
    """Return whether a row names every role, the count of the modal width, and that width."""
    split_rows = [cells for _, cells in rows if len(cells) > 1]
    widths = Counter(map(len, split_rows))
    n_regular, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return any(has_every_role(cells, options) for cells in split_rows), n_regular, width
