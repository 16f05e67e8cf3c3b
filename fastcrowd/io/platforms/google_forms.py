"""The responses to a Google Form, from its own CSV file or its linked spreadsheet."""

import re
from collections.abc import Sequence

import numpy as np

from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.io.names import find_best_columns
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.surveys import ResponseTable, Survey, SurveyColumn, restore_heading

# The headings follow the form's language, so addresses and scores are also found by their cells.
_TIMESTAMP_HEADINGS = {
    *("timestamp", "horodateur", "zeitstempel", "marca temporal", "carimbo de data/hora"),
    *("informazioni cronologiche", "tijdstempel", "sygnatura czasowa", "zaman damgası"),
    *("отметка времени", "タイムスタンプ", "时间戳记", "時間戳記", "타임스탬프"),
}
_ADDRESS_HEADINGS = {"email address", "username", "email"}
_QUIZ_HEADING = re.compile(r"(total )?score|puntuación|.* \[(score|feedback)\]", re.I)
_ADDRESS, _SCORE = re.compile(r"[^@\s]+@[^@\s]+\.\w+"), re.compile(r"[-\d.,]+ / \d+")
_MAX_LEADING_FIELDS = 3  # The timestamp, the address and the total score.
_GRID_HEADING = re.compile(r"(.*?)\s*\[(.+)\]", re.S)
_PHRASE = re.compile(r"[?？\[]|\S+\s+\S+\s+\S")


class GoogleForms(Survey):
    title = "Google Forms"
    required_fields = ("Timestamp",)
    option_separators = (";", ", ")  # In the form's own file, and in the spreadsheet.

    @classmethod
    def matches_header(cls, names: Sequence[str]) -> bool:
        return len(names) > 2 and names[0].casefold() in _TIMESTAMP_HEADINGS

    def matches_content(self) -> bool:
        """Reject plain tables that start with a timestamp, and forms submitted once per item."""
        options, names = self.options, self.export.names
        if options.item is not None or options.class_columns is not None or options.worker_per_file:
            return False
        if options.item_columns is not None:
            return True
        phrase_count = sum(bool(_PHRASE.search(name)) for name in names[1:])
        has_questions = phrase_count > max(1, len(names) // 2 - 1) and options.label not in names
        return has_questions and not find_best_columns(names, "item")

    def read_responses(self) -> ResponseTable:
        columns = self.export.read_columns(self.export.names)
        table = ResponseTable(encode_column(np.arange(len(self.export.files.codes)) + 1))
        scored_question = None
        for index, (name, column) in enumerate(columns.items()):
            wording, values = restore_heading(name, columns), cells.clear_blanks(column)
            is_leading = index < _MAX_LEADING_FIELDS and not re.search(r"[?？\[]", name)
            # In a quiz, "QUESTION" is followed by "QUESTION [score]" and "QUESTION [feedback]".
            stem = wording.rpartition(" [")[0]
            has_addresses = is_leading and _is_filled_with(values, _ADDRESS)
            if has_addresses or name.casefold() in _ADDRESS_HEADINGS:
                table.workers, table.metadata[name] = _number_respondents(values), values
            elif (is_leading or stem in columns) and _is_filled_with(values, _SCORE):
                scored_question, table.metadata[name] = stem or None, values
            elif index == 0 or stem == scored_question or _QUIZ_HEADING.fullmatch(wording):
                table.metadata[name] = values
            else:
                grid = (match[1], match[2]) if (match := _GRID_HEADING.fullmatch(wording)) else None
                table.questions[name] = SurveyColumn(values, wording, grid=grid)
        return table


def _is_filled_with(column: Encoded, pattern: re.Pattern[str]) -> bool:
    values = column.ids.values.tolist()
    return bool(values) and all(pattern.fullmatch(str(value).strip()) for value in values)


def _number_respondents(addresses: Encoded) -> Encoded:
    """Identify each respondent by the number of their first response, to hide the address."""
    codes = cells.map_values(addresses, lambda address: str(address).strip().casefold()).codes
    _, first_rows, groups = np.unique(codes, return_index=True, return_inverse=True)
    return encode_column(np.where(codes < 0, np.arange(len(codes)), first_rows[groups]) + 1)
