"""Toloka's assignment export."""

import numpy as np

from fastcrowd.encoding import Encoded, combine_columns
from fastcrowd.encoding.ids import to_canonical_text
from fastcrowd.encoding.multilabel import has_tuples
from fastcrowd.io.formats.table_reader import is_filled
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable
from fastcrowd.io.platforms.tasks import TaskPlatform

_WORKER, _STATUS, _PAGE = "ASSIGNMENT:worker_id", "ASSIGNMENT:status", "ASSIGNMENT:assignment_id"
_STARTED, _SUBMITTED = "ASSIGNMENT:started", "ASSIGNMENT:submitted"
_ASSIGNMENT_FIELDS = _WORKER, _STATUS, _PAGE, _STARTED, _SUBMITTED
_ARRAY_SEPARATOR = r"(?<!\\),(?! )"


class Toloka(TaskPlatform):
    title = "Toloka"
    required_fields = (_WORKER, "INPUT:*")
    optional_fields = (*_ASSIGNMENT_FIELDS, "OUTPUT:*", "GOLDEN:*")
    data_prefix = "INPUT:"

    def read_assignments(self) -> AssignmentTable:
        inputs, outputs, gold_names = (
            sorted(name for name in self.export.names if name.startswith(prefix))
            for prefix in ("INPUT:", "OUTPUT:", "GOLDEN:")
        )
        columns = self.export.read_columns([*_ASSIGNMENT_FIELDS, *inputs, *outputs, *gold_names])
        # ASSIGNMENT:task_id can differ between two workers who saw the same input.
        items = combine_columns([columns[name] for name in inputs])
        if len(inputs) > 1:
            items = cells.map_values(items, _join_inputs)
        # A row that was added in a spreadsheet, such as a total, has no assignment field.
        has_assignment = np.any([is_filled(columns[n]) for n in (_WORKER, _STATUS, *outputs)], 0)
        table = AssignmentTable(cells.keep_rows(items, has_assignment), columns[_WORKER])
        for status in "rejected", "skipped", "expired":
            table.dropped[status] = cells.match_keywords(columns[_STATUS], status)
        for name in outputs:
            table.add_question(name, labels := _parse_labels(columns[name]))
            if gold_column := columns.get(name.replace("OUTPUT:", "GOLDEN:")):
                table.gold_columns[name] = _parse_labels(gold_column, has_tuples(labels))
        if _SUBMITTED in self.export.names:
            start, end = (cells.parse_timestamps(columns[name]) for name in (_STARTED, _SUBMITTED))
            table.seconds = cells.divide_by_page_size(end - start, columns[_PAGE])
        return table

    def shorten_name(self, question: str) -> str:
        return question.removeprefix("OUTPUT:")


def _join_inputs(inputs: tuple[object, ...]) -> str | None:
    texts = ["" if cells.is_blank(cell) else to_canonical_text(cell) for cell in inputs]
    return " | ".join(texts) if any(texts) else None


def _parse_labels(column: Encoded, is_array: bool = False) -> Encoded:
    """Parse output cells, in which an array is comma-separated and has no brackets."""

    def parse_cell(cell: object) -> cells.Label:
        if isinstance(cell, str) and cell.startswith(("{", '"')):
            values = cells.decode_json(f"[{cell}]")
            if isinstance(values, list):
                return cells.to_label(values[0] if len(values) == 1 else values)
        return cells.to_label(cells.decode_json(cell))

    labels = cells.map_values(column, parse_cell)
    return cells.split_recurring_options(labels, _ARRAY_SEPARATOR, force=is_array)
