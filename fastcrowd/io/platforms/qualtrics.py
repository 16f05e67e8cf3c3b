"""Qualtrics responses, under header rows of export tags, wordings and, in CSV, import ids."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import BoolArray
from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.encoding.ids import to_canonical_text
from fastcrowd.io.names import PERSONAL_COLUMNS, find_standard_columns, normalize_name
from fastcrowd.io.options import as_list
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.surveys import ResponseTable, Survey, SurveyColumn, restore_heading

_ID, _SECONDS = "ResponseId", "Duration (in seconds)"
_KEY_FIELDS = _ID, "StartDate", "EndDate", "RecordedDate", "Progress"  # Values have digits.
_COMMON_FIELDS = *_KEY_FIELDS, "Finished"
_STATUS_FIELDS = "Status", "DistributionChannel"
_SYSTEM_FIELDS = *_COMMON_FIELDS, *_STATUS_FIELDS, _SECONDS, "UserLanguage", "ResponseSet"
# Preview, test and spam responses. A numeric status adds the flags 1, 2 and 8 for these.
_INVALID_STATUS, _INVALID_FLAGS = re.compile("preview|test|spam", re.I), 1 | 2 | 8
_IMPORT_ID = re.compile(r"""\{["']ImportId["']: ?["']([^"']*)""")
_QUESTION_ID = re.compile("QID[^_]*")
# Fraud scores, the text beside "Other", display orders, timers and browser properties.
_METADATA = re.compile(
    r"^Q_(Recaptcha|Relevant|Ballot|Duplicate|Total|URL)|_\d+_TEXT$|_(DO|DO_.*|FIRST.CLICK"
    r"|LAST.CLICK|PAGE.SUBMIT|CLICK.COUNT|BROWSER|VERSION|OS|OPERATING.SYSTEM|RESOLUTION)$",
    re.I,
)
_LOOP_TAG, _ROW_SUFFIX = re.compile(r"(\d+)_(.+)"), re.compile(r"(?<=.)_\d+$")
_DASH = " - "  # Joins the wording of a question to that of its row or option.


class _Field(NamedTuple):
    name: str  # Unique, unlike the export tag.
    tag: str
    wording: str
    attributes: str  # The JSON in the third header row.
    values: Encoded


class Qualtrics(Survey):
    title = "Qualtrics"
    required_fields = (_ID, "StartDate")
    optional_fields = _SYSTEM_FIELDS + PERSONAL_COLUMNS
    option_separators = (",(?! )",)

    @classmethod
    def matches_header(cls, names: Sequence[str]) -> bool:
        """Accept any three common fields, since users remove some before they share a file."""
        return len({*_COMMON_FIELDS} & {*names}) >= 3 or super().matches_header(names)

    def matches_content(self) -> bool:
        """Reject a file without header rows that has been reshaped into a plain table."""
        names, (is_wording_row, _) = self.export.names, self._header_masks
        has_response_rows = _ID in names and not find_standard_columns(names, "item")
        return has_response_rows or bool(is_wording_row.any())

    @cached_property
    def _columns(self) -> dict[str, Encoded]:
        """All columns but the personal ones, which therefore cannot reach an output."""
        return self.export.read_columns([n for n in self.export.names if n not in PERSONAL_COLUMNS])

    @cached_property
    def _header_masks(self) -> tuple[BoolArray, BoolArray]:
        """The rows of wordings, and the rows of import ids."""
        columns = {n: cells.clear_blanks(c) for n, c in self._columns.items() if n in _KEY_FIELDS}
        # Scan the fewest distinct values, but not a column that was blanked for anonymity.
        name = min(columns, key=lambda name: len(columns[name].ids) or np.inf)
        column = columns[name]
        is_id_row = column.match_rows(lambda cell: _IMPORT_ID.match(str(cell)) is not None)
        # In any language, the wording is a file's first cell, and unlike the next has no digit.
        is_text = column.match_rows(lambda cell: normalize_name(str(cell)).isalpha()) & ~is_id_row
        is_first_row = np.diff(self.export.files.codes, prepend=-1) > 0
        is_translation = is_text & is_first_row & ~np.append(is_text[1:], False)
        name_key = normalize_name(name)
        repeats_name = column.match_rows(lambda cell: normalize_name(str(cell)) == name_key)
        return np.roll(is_id_row, -1) | repeats_name | is_translation, is_id_row

    def read_responses(self) -> ResponseTable:
        options, columns = self.options, self._columns
        for name in as_list(options.worker) + as_list(options.keep) + as_list(options.item):
            if self.normalize_names([str(name)])[0] in PERSONAL_COLUMNS:
                raise ValueError(f"{name!r} identifies a person, so it is never read; use {_ID}")
        is_wording_row, is_id_row = self._header_masks
        is_response = ~(is_wording_row | is_id_row)
        is_valid = is_response.copy()
        for name in columns.keys() & _STATUS_FIELDS:
            is_valid &= ~columns[name].match_rows(_is_invalid_status)
        values = {name: cells.clear_blanks(c.select(is_valid)) for name, c in columns.items()}
        table = ResponseTable(values.get(_ID) or encode_column(np.arange(is_valid.sum()) + 1))
        table.dropped_count = int(is_response.sum() - is_valid.sum())
        table.seconds = cells.parse_numbers(values[_SECONDS]) if _SECONDS in values else None
        fields_by_question = defaultdict(list)
        for name, column in columns.items():
            tag, wording = restore_heading(name, columns), _get_header(column, is_wording_row)
            attributes = _get_header(column, is_id_row)
            import_id = match[1] if (match := _IMPORT_ID.match(attributes)) else ""
            # A tag is free text, so it marks metadata only if the wording is also generated.
            identifier = import_id or (tag if wording in ("", tag) or _DASH in wording else "")
            if name in _SYSTEM_FIELDS or _METADATA.search(identifier):
                table.metadata[name] = values[name]
            elif "QID" not in import_id if import_id else wording == name:
                table.embedded_data[name] = values[name]
            else:
                match = _QUESTION_ID.search(import_id)
                question_id = match[0] if match else wording.partition(_DASH)[0]
                stem = import_id if "choiceId" in attributes else _ROW_SUFFIX.sub("", tag)
                field = _Field(name, tag, wording or name, attributes, _clear_skipped(values[name]))
                fields_by_question[question_id, stem].append(field)
        for (question_id, _), fields in fields_by_question.items():
            table.questions.update(_parse_question(fields, question_id))
        return table


def _is_invalid_status(cell: object) -> bool:
    text = to_canonical_text(cell).strip()
    return bool(int(text) & _INVALID_FLAGS if text.isdecimal() else _INVALID_STATUS.search(text))


def _get_header(column: Encoded, is_header_row: BoolArray) -> str:
    headers = (str(cell or "").strip() for cell in column.ids.decode(column.codes[is_header_row]))
    return next(filter(None, headers), "").replace(" – ", _DASH)  # Undo autocorrection.


def _clear_skipped(column: Encoded) -> Encoded:
    """Clear -99, the default code for a question that was seen but not answered."""
    negatives = [cell for cell in column.ids.values.tolist() if str(cell).startswith("-")]
    if negatives not in (["-99"], [-99]):
        return column
    return cells.map_values(column, lambda cell: None if cell in negatives else cell)


def _parse_question(fields: list[_Field], question_id: str) -> Iterator[tuple[str, SurveyColumn]]:
    """Yield the columns of one question: a column per grid row, or one for all its checkboxes."""
    segments = [field.wording.split(_DASH) for field in fields]
    shared_count = min(map(len, segments)) - 1  # A row's or option's text may contain a dash too.
    while len({tuple(parts[:shared_count]) for parts in segments}) > 1:
        shared_count -= 1
    row_texts = [_DASH.join(parts[shared_count:]) for parts in segments]
    suffix = "" if fields[0].name == fields[0].tag else f" ({question_id})"
    if _are_checkboxes(fields):
        options = [_find_option_text(f) or text for f, text in zip(fields, row_texts, strict=True)]
        values = cells.merge_checkboxes({o: f.values for o, f in zip(options, fields, strict=True)})
        tag, parts = _ROW_SUFFIX.sub("", fields[0].tag), segments[0][:shared_count]
        fields = [_Field(tag + suffix, tag, _DASH.join(parts), "", values)]
        row_texts = parts[-1:] or [""]
    for (name, tag, wording, attributes, values), row_text in zip(fields, row_texts, strict=True):
        column = SurveyColumn(values, wording, is_text_entry="_TEXT" in tag + attributes)
        if loop := _LOOP_TAG.fullmatch(tag):
            iteration, tag = loop.groups()
            column.loop = tag + suffix, iteration
        if _ROW_SUFFIX.search(tag) and _DASH in wording:
            column.grid = _ROW_SUFFIX.sub("", tag) + suffix, row_text
        yield name, column


def _find_option_text(field: _Field) -> str | None:
    """Return the text in a checkbox's cells, which is also the end of its wording."""
    texts = map(to_canonical_text, field.values.ids.values.tolist())
    return next((t for t in texts if not t.isdecimal() and field.wording.endswith(f" {t}")), None)


def _are_checkboxes(fields: list[_Field]) -> bool:
    """Detect a split multi-select. Without import ids, each column must hold only its option."""
    if fields[0].attributes or len(fields) == 1:
        return "choiceId" in fields[0].attributes
    values = [set(map(to_canonical_text, field.values.ids.values.tolist())) for field in fields]
    if set().union(*values) == {"1"}:  # A numeric export.
        return not all(field.values.is_complete for field in fields)
    options = list(map(_find_option_text, fields))
    return any(options) and all(values[i] <= {option, "0"} for i, option in enumerate(options))
