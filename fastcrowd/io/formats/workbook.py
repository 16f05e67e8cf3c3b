"""A workbook's sheets, with each merged cell's value in all the cells that it covers."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from fastcrowd._runtime import memory
from fastcrowd._runtime.errors import import_extra
from fastcrowd.encoding.ids import to_canonical_text
from fastcrowd.io.errors import AmbiguousLayoutError, CorruptFileError
from fastcrowd.io.formats.header import HEADER_SEARCH_ROWS, find_header
from fastcrowd.io.formats.source import Source
from fastcrowd.io.formats.table_reader import RecordReader, TableReader, make_unique_names
from fastcrowd.io.names import exclude_names, format_names, select_columns
from fastcrowd.io.options import Options

# calamine allocates every cell up to the last, and aborts the process if that fails.
_MAX_UNCHECKED_CELLS, _MAX_CELLS_PER_VALUE, _BYTES_PER_CELL = 2_000_000, 1_000, 48
_FILLED_CELL = re.compile(rb"""[<:]c\s[^>]*?\br=["']([A-Za-z]{1,9})(\d{1,12})["'][^>]*(?<!/)>""")
_ODS_ELEMENT = re.compile(rb"<table:(?:covered-)?(table|table-row|table-cell)((?:\s[^>]*)?)/?>")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d{1,12})""")
_BLOCK_BYTES = 1 << 22


def open_workbook(source: Source, options: Options) -> Iterator[TableReader]:
    calamine = import_extra("python_calamine", "xlsx")
    data = source.read_bytes()
    try:
        has_merged_cells = not data.startswith(b"PK") or _check_archive(data)
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible = calamine.SheetVisibleEnum.Visible
        titles = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        if options.sheet in exclude_names(workbook.sheet_names, titles):  # A hidden sheet.
            titles = [options.sheet]
        elif options.sheet is not None:
            titles = select_columns(titles, options.sheet, "sheet")
        sheets = {
            title: workbook.get_sheet_by_name(title, load_merged_cells=has_merged_cells)
            for title in titles
        }
    except (calamine.CalamineError, RuntimeError) as error:
        raise CorruptFileError(f"the workbook is corrupt ({error}); save it again") from None
    if not (titles := [title for title, sheet in sheets.items() if sheet.height]):
        raise ValueError("there are no votes: the sheet is empty")
    if options.item is not False and not isinstance(options.sheet, list):
        titles = [title for title in titles if sheets[title].width > 1] or titles  # Skip notes.
    if options.sheet is None and len(titles) > 1:
        headers = [sheets[title].to_python(nrows=1) for title in titles]
        modal_header = max(headers, key=headers.count)
        matches = [t for t, row in zip(titles, headers, strict=True) if row == modal_header]
        selection = {"sheet": matches if 1 < len(matches) < len(titles) else "*"}
        single_sheets = [{"sheet": title} for title in titles]
        raise AmbiguousLayoutError(
            f"the workbook has the sheets {format_names(titles)}; select one or more with sheet=",
            [{**selection, "worker_per_file": True}, selection, *single_sheets],
        )
    for title in titles:
        table = _build_table(_read_rows(sheets[title], has_merged_cells), options)
        table.title = title if len(titles) > 1 else ""
        yield table


def _check_archive(data: bytes) -> bool:
    """Check each sheet's extent. Return whether calamine reports this format's merged cells."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                (_check_ods_extents if name == "content.xml" else _check_xlsx_extent)(member)
        return "content.xml" not in archive.namelist()


def _check_xlsx_extent(member: IO[bytes]) -> None:
    """Measure the cells themselves, since the extent that a sheet declares is often wrong."""
    columns, height, n_values, overlap = {b"A"}, 0, 0, b""
    while block := member.read(_BLOCK_BYTES):
        cells = _FILLED_CELL.findall(overlap + block)
        columns.update(column for column, _ in cells)
        height = max([height, *map(int, {row for _, row in cells})])
        n_values, overlap = n_values + len(cells), block[-200:]
    last_column = max(columns, key=lambda column: (len(column), column)).upper()
    width = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last_column)))
    _check_extent(n_values, width, height)


def _check_ods_extents(member: IO[bytes]) -> None:
    """One element may represent a long run of rows or of cells."""
    n_values = width = height = row = column = n_rows = 0
    for element in _ODS_ELEMENT.finditer(member.read()):
        tag, attributes = element.groups()
        n_repeats = int(match[1]) if (match := _ODS_REPEATS.search(attributes)) else 1
        if tag == b"table":
            _check_extent(n_values, width, height)
            n_values = width = height = row = 0
        elif tag == b"table-row":
            row, column, n_rows = row + n_repeats, 0, n_repeats
        else:
            column += n_repeats
            if b"value-type" in attributes:
                n_values += n_repeats * n_rows
                width, height = max(width, column), row
    _check_extent(n_values, width, height)


def _check_extent(n_values: int, width: int, height: int) -> None:
    if width * height > max(_MAX_UNCHECKED_CELLS, _MAX_CELLS_PER_VALUE * n_values):
        raise ValueError(
            f"a sheet with {n_values:,} values extends to row {height:,} and column {width:,}, and "
            f"the limit is {_MAX_UNCHECKED_CELLS:,} cells or {_MAX_CELLS_PER_VALUE:,} for each "
            "value; delete the cells outside the table"
        )
    memory.require_bytes(width * height * _BYTES_PER_CELL, f"a sheet of {width * height:,} cells")


def _read_rows(sheet: Any, has_merged_cells: bool) -> list[list[Any]]:
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in (has_merged_cells and sheet.merged_cell_ranges) or ():
        for cells in rows[top : bottom + 1]:
            stop = min(right + 1, len(cells))
            # A merged title is alone in its row, and must not be taken for a header.
            if left == right < stop or any(cell != "" for cell in cells[:left] + cells[stop:]):
                cells[left:stop] = [rows[top][left]] * (stop - left)
    return rows


def _build_table(rows: list[list[Any]], options: Options) -> RecordReader:
    filled = [index for index, row in enumerate(rows) if any(str(cell).strip() for cell in row)]
    if not filled:
        raise ValueError("there are no votes: the sheet is empty")
    texts = [list(map(to_canonical_text, rows[index])) for index in filled[:HEADER_SEARCH_ROWS]]
    header = find_header(texts, options)
    body = filled[header.n_rows :]
    header_index = filled[header.n_rows - 1] if header.n_rows else -1
    if options.item is False and body:  # An empty row is then an item with no answer.
        body = list(range(header_index + 1, body[-1] + 1))
    indices = [i for i in body if not header.can_repeat or rows[i] != rows[header_index]]
    names = make_unique_names(header.headings)
    records = [
        {name: cell for name, cell in zip(names, rows[index], strict=True) if cell != ""}
        for index in indices
    ]
    table = RecordReader(records, names, lambda row: f"row {indices[row] + 1}")
    table.headings, table.has_header = header.headings, options.header is not False
    table.header_may_be_data = header.may_be_data
    table.notes["rows above the header"] = header.n_titles
    table.notes["repeated headers"] = len(body) - len(indices)
    return table
