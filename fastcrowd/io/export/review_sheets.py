"""Write a review sheet: a table whose last column, `truth`, is for an expert to fill in."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy from openpyxl.worksheet.datavalidation import DataValidation

from fastcrowd._runtime.atomic import open_atomic
from fastcrowd._runtime.errors import import_extra
from fastcrowd.encoding.ids import to_canonical_text
from fastcrowd.io.export.outputs import check_output_path
from fastcrowd.io.export.writers import format_json, get_writer

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json")
_MAX_TASK_CHOICES = 200  # Every Label Studio task has its own copy of the classes.
_MAX_WORKBOOK_ROWS = 1_048_575
_MAX_EXACT_NUMBER = 1e11  # A spreadsheet rounds a longer number, or shows it with an exponent.
_MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH = 14, 70
# XML cannot hold these characters, so the format escapes them as _x0001_, and escapes that too.
_XML_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


@dataclass(frozen=True, eq=False)
class Choices:
    """One question's classes, or none on an interval scale. Its rows share one instance."""

    classes: list[Any]
    is_multilabel: bool


def write_sheet(table: pd.DataFrame, choices: Sequence[Choices], path: str | PathLike[str]) -> None:
    """Write `table` in the format of the suffix of `path`. `choices` has an entry for each row."""
    path = check_sheet_path(path)
    match path.suffix.lower():
        case ".xlsx":
            content = _format_workbook(table, choices)
        case ".json":
            content = _format_tasks(table, choices)
        case _:
            content = _format_delimited(table, path)
    with open_atomic(path) as stream:
        stream.write(content)


def check_sheet_path(path: str | PathLike[str]) -> Path:
    """Reject an unsupported suffix, and an existing file that must not be replaced."""
    path = check_output_path(path, "review sheet")
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"cannot write {path}; end its name in one of {', '.join(_SUFFIXES)}")
    return path


def _format_cell(value: object) -> str:
    """Format a value as in our CSV files, which is the form that the gold reader matches."""
    if isinstance(value, tuple | list):
        return format_json(value)
    return "" if pd.isna(value) is True else to_canonical_text(value)


def _format_delimited(table: pd.DataFrame, path: Path) -> bytes:
    dates = table.select_dtypes(["datetime", "datetimetz"]).map(_format_cell)
    get_writer(path.name)(table.assign(**dates), buffer := BytesIO())
    content = buffer.getvalue()
    return content if content.isascii() else codecs.BOM_UTF8 + content  # Excel needs the mark.


def _format_tasks(table: pd.DataFrame, choices: Sequence[Choices]) -> bytes:
    """Format each row as a Label Studio task, for a tag `<Choices value="$choices">`."""
    table = table.drop(columns="truth").rename(columns={"choices": "choices_input"})
    tags = {
        question: [_make_choice_tag(_format_cell(name)) for name in question.classes]
        for question in set(choices)
        if len(question.classes) <= _MAX_TASK_CHOICES
    }
    lines = []
    for row, question in zip(table.to_dict("records"), choices, strict=True):
        data = {name: _format_cell(cell) for name, cell in row.items()}
        lines.append(format_json({"data": {**data, "choices": tags.get(question, [])}}))
    return "[\n{}\n]\n".format(",\n".join(lines)).encode()


def _make_choice_tag(name: str) -> dict[str, str]:
    """Label Studio substitutes variables such as $10 in `value`, and exports `alias` instead."""
    value = name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
    return {"value": name} if value == name else {"value": value, "alias": name}


def _format_workbook(table: pd.DataFrame, choices: Sequence[Choices]) -> bytes:
    openpyxl = import_extra("openpyxl", "xlsx")
    if len(table) > _MAX_WORKBOOK_ROWS:
        raise ValueError(f"the .xlsx limit is {_MAX_WORKBOOK_ROWS:,} rows; write a .csv file")
    workbook, styles = openpyxl.Workbook(), openpyxl.styles
    sheet = workbook.active
    sheet.title, sheet.freeze_panes = "review", "A2"
    alignment = styles.Alignment(horizontal="left", vertical="top", wrap_text=True)
    for column, (name, values) in enumerate(table.items(), 1):
        heading, *cells = _fill_column(sheet, column, [name, *values.tolist()])
        heading.font = styles.Font(bold=True)
        for cell in cells:
            cell.alignment = alignment
        width = max(_MIN_COLUMN_WIDTH, *(len(str(cell.value)) + 2 for cell in [heading, *cells]))
        sheet.column_dimensions[heading.column_letter].width = min(width, _MAX_COLUMN_WIDTH)
    highlight = styles.PatternFill("solid", start_color="FFF8E1")
    for cell in cells:
        # In any format but text, a spreadsheet converts the class "1-2" to a date.
        cell.fill, cell.number_format = highlight, "@"
    _add_list_validations(workbook, cells, choices)
    workbook.save(buffer := BytesIO())
    return buffer.getvalue()


def _add_list_validations(workbook: Any, cells: list[Any], choices: Sequence[Choices]) -> None:
    # A list inside the validation rule could hold no comma, and only 255 characters.
    class_sheet = workbook.create_sheet("classes")
    class_sheet.sheet_state = "hidden"
    runs = groupby(zip(choices, cells, strict=True), key=lambda row: row[0])
    for column, (question, rows) in enumerate(runs, 1):
        if not question.classes:
            continue
        letter = _fill_column(class_sheet, column, question.classes)[0].column_letter
        coordinates = [cell.coordinate for _, cell in rows]
        # The expert may find a class that no worker used, so another answer is only a warning.
        rule = DataValidation(
            type="list",
            formula1=f"classes!${letter}$1:${letter}${len(question.classes)}",
            sqref=f"{coordinates[0]}:{coordinates[-1]}",
            allow_blank=True,
            showErrorMessage=not question.is_multilabel,
            errorStyle="warning",
            error="This is none of the classes.",
            showInputMessage=question.is_multilabel,
            prompt="Put | between several options, and type [] for none.",
        )
        workbook["review"].add_data_validation(rule)


def _fill_column(sheet: Any, column: int, values: list[Any]) -> list[Any]:
    """Write small numbers as numbers, and all other values as text that is never a formula."""
    cells = [sheet.cell(row, column) for row in range(1, len(values) + 1)]
    for cell, value in zip(cells, values, strict=True):
        if type(value) in (int, float) and abs(value) < _MAX_EXACT_NUMBER:
            cell.value = value
        elif text := _format_cell(value):
            cell.value = _XML_UNSAFE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
            cell.data_type = "s"
    return cells
