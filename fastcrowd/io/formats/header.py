"""Find the header among a file's first rows: below any titles, in one row, in two or in none."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from statistics import median_low
from typing import NamedTuple

from fastcrowd.io import names as naming
from fastcrowd.io.names import ROLES, find_best_columns, get_stem, has_every_role, matches_columns
from fastcrowd.io.options import Options

HEADER_SEARCH_ROWS = 60
_MAX_TITLE_CELLS = 20
_MARKDOWN_RULE = re.compile(r":?-{3,}:?")
_UNIT = re.compile(r"[-–—]?|\([^\d'\"]{1,12}\)")  # A dash stands for no unit.
_NUMERIC_TEXT = re.compile(r"[-+\d.,\s]*")

type Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    headings: list[str]
    n_titles: int
    n_rows: int  # The rows before the table's body, titles included.
    can_repeat: bool = False  # A later row that equals it is a second header, and not data.
    may_be_data: bool = False


def find_header(rows: Rows, options: Options) -> Header:
    """Find the header of a table with these first `rows`, none of which is blank."""
    if options.header is False:
        width = median_low(map(len, rows[len(rows) // 2 :]))
        n_titles = next((index for index, row in enumerate(rows) if not _is_title(row, width)), 0)
        return Header(list(map(str, range(len(rows[n_titles])))), n_titles, n_titles)
    index = _find_header_index(rows, options)
    for top in range(max(index - 1, 0), min(index + 1, len(rows) - 1)):
        body = rows[top + 2 :]
        if headings := _merge_header_rows(rows[top], rows[top + 1], body):
            # Below two header rows, pandas writes the first column's name in a separate row.
            if body and find_best_columns(body[0][:1], "item") and not any(body[0][1:]):
                return Header([body[0][0], *headings[1:]], top, top + 3)
            return Header(headings, top, top + 2)
    headings, body = list(rows[index]), rows[index + 1 :]
    has_subheader = bool(body) and _is_subheader(body[0], body[1:], options)
    may_be_data = not has_subheader and _resembles_data(headings, body)
    can_repeat = not may_be_data and len(headings) > 1
    return Header(headings, index, index + 1 + has_subheader, can_repeat, may_be_data)


def _is_subheader(row: Sequence[str], body: Rows, options: Options) -> bool:
    """Whether `row` is a Markdown rule, or has units such as (cm) that occur nowhere in `body`."""
    cells = set(map(str.strip, row))
    if all(map(_MARKDOWN_RULE.fullmatch, cells - {""})):
        return True
    has_units = "" in cells and options.item is not False and all(map(_UNIT.fullmatch, cells))
    return has_units and (cells - {""}).isdisjoint(map(str.strip, chain.from_iterable(body)))


def _resembles_data(row: Sequence[str], body: Rows) -> bool:
    """Whether `row` names no role, and its cells are like those of `body`."""
    names = [cell.strip() for cell in row[:_MAX_TITLE_CELLS]]
    if not body or any(find_best_columns(names, role) for role in ROLES):
        return False
    first_cells = {cells[0].strip() for cells in body}
    other_cells = {cell.strip() for cells in body for cell in cells[1:_MAX_TITLE_CELLS]}
    if names == list(map(str, range(len(names)))):  # pandas numbers its columns like this.
        return (other_cells | first_cells).issuperset(names)
    has_blank_corner = not names[0] and "" not in first_cells
    if has_blank_corner or (len(names) > 4 and are_numbered(names[1:])):
        return False
    next_row = [*map(str.strip, body[0]), *[""] * len(names)]
    is_similar = [
        name in (other_cells if index else first_cells)
        or get_stem(name) == (get_stem(next_row[index]) or None)
        for index, name in enumerate(names)
        if name
    ]
    is_numeric = bool(names[0]) and all(map(_NUMERIC_TEXT.fullmatch, names))
    return is_numeric or 2 * sum(is_similar) > len(is_similar)


def are_numbered(names: Sequence[str]) -> bool:
    """Whether `names` are consecutive integers from 0 or from 1."""
    return any(list(names) == list(map(str, range(start, start + len(names)))) for start in (0, 1))


def _is_title(row: Sequence[str], width: int) -> bool:
    has_one_cell = width > 1 and not any(map(str.strip, row[1:]))
    return len(row) < width or (has_one_cell and " " in row[0].strip())


def _find_header_index(rows: Rows, options: Options) -> int:
    for index, row in enumerate(rows):
        if has_every_role(row, options):
            return index
    if len(rows[0]) > _MAX_TITLE_CELLS and len(rows[0]) == len(rows[-1]) and all(rows[0][1:]):
        return 0
    # A wide header starts with the item. If several rows name rater1 and rater2, those are ids.
    first_cells, item = [row[0].strip() for row in rows], options.item
    is_item = [
        find_best_columns([cell], "item") if item is None else matches_columns([cell], item)
        for cell in first_cells
    ]
    if any(is_item[1:]):
        indices = [i for i, row in enumerate(rows) if len(naming.find_numbered_workers(row)) > 1]
        if len(indices) == 1 and is_item[indices[0]]:
            return indices[0]
    # The first cell always counts, since a header may leave it blank.
    counts = [1 + sum(map(bool, map(str.strip, row[1:]))) for row in rows]
    body = slice(len(rows) // 2, None)
    min_count, min_width = max(median_low(counts[body]), 2), median_low(map(len, rows[body]))
    full_indices = (index for index, count in enumerate(counts) if count >= min_count)
    return next((index for index in full_indices if len(rows[index]) >= min_width), 0)


def _merge_header_rows(upper: Sequence[str], lower: Sequence[str], body: Rows) -> list[str]:
    """Return headings such as "Ann.ripe", if the row `upper` groups the repeats in `lower`."""
    if not 1 < len(upper) <= len(lower) or len(set(upper) - {""}) >= len(lower) - 1:
        return []
    upper_names = [*map(str.strip, upper), *[""] * (len(lower) - len(upper))]
    lower_names = list(map(str.strip, lower))
    # A heading also covers the blank cells to its right.
    groups: Iterable[str] = accumulate(upper_names, lambda previous, name: name or previous)
    pairs = list(zip(groups, lower_names, strict=True))
    repeated_names = {name for name, count in Counter(lower_names).items() if name and count > 1}
    sizes = Counter(group for group, name in set(pairs) if group and name in repeated_names)
    counts = Counter(pair for pair in pairs if sizes[pair[0]] > 1 and pair[1] in repeated_names)
    is_data = any(cell.strip() in repeated_names for row in body if row != lower for cell in row)
    if len({group for group, _ in counts}) < 2 or is_data or max(counts.values()) > 1:
        return []
    return [
        ".".join(pair) if pair in counts else pair[1] or upper_name
        for pair, upper_name in zip(pairs, upper_names, strict=True)
    ]
