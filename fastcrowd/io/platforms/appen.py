"""The full report of Appen, formerly Figure Eight and CrowdFlower."""

from collections.abc import Sequence

import numpy as np

from fastcrowd.encoding import Encoded
from fastcrowd.io.names import normalize_name
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable
from fastcrowd.io.platforms.tasks import TaskPlatform

_TIME_FIELDS = "_started_at", "_created_at"
_OTHER_FIELDS = "_id", "_missed", "_channel", "_trust", "_country", "_region", "_city", "_ip"
_TIME_FORMAT = "%m/%d/%Y %H:%M:%S"


class Appen(TaskPlatform):
    title = "Appen"
    required_fields = ("_unit_id", "_worker_id")
    optional_fields = ("_tainted", "_golden", *_TIME_FIELDS, "*_gold", "*_gold_reason")

    @classmethod
    def normalize_names(cls, names: Sequence[str]) -> list[str]:
        """Restore removed underscores too, if a heading such as Tainted shows that they were."""
        keys = list(map(normalize_name, names := super().normalize_names(names)))
        if "_tainted" in names or "tainted" not in keys:
            return names
        fields = [*cls.required_fields, *cls.optional_fields, *_OTHER_FIELDS]
        fields = [field.replace("*", name) for field in fields for name in names]
        field_by_key = {normalize_name(field): field for field in fields if field not in names}
        return list(map(field_by_key.get, keys, names, strict=True))

    def read_assignments(self) -> AssignmentTable:
        names = [n for n in self.export.names if n[0] != "_" and not n.endswith("_gold_reason")]
        system_names = [*self.required_fields, "_tainted", "_golden", *_TIME_FIELDS]
        columns = self.export.read_columns(system_names + names)
        table = AssignmentTable(columns["_unit_id"], columns["_worker_id"])
        table.dropped["tainted"] = columns["_tainted"].match_rows(cells.is_true)
        # A disabled test question keeps its gold cells, so they count only if _golden allows.
        lacks_flag = np.array(["_golden" not in reader.names for reader in self.export.readers])
        is_test = columns["_golden"].match_rows(cells.is_true) | lacks_flag[self.export.files.codes]
        for name in (name for name in names if not name.endswith("_gold")):
            table.add_question(name, _split_lines(columns[name]))
            if gold_column := columns.get(f"{name}_gold"):
                table.gold_columns[name] = cells.keep_rows(_split_lines(gold_column), is_test)
        if len((start_times := columns["_started_at"]).ids):
            start, end = (cells.parse_timestamps(columns[n], _TIME_FORMAT) for n in _TIME_FIELDS)
            table.seconds = cells.divide_by_page_size(end - start, table.workers, start_times)
        table.known_questions = set(table.gold_columns)
        return table


def _split_lines(column: Encoded) -> Encoded:
    """Split checkbox answers, which have one selected option per line."""
    return cells.map_values(column, lambda cell: cells.split_options(cell, "\n"), triggers="\n")
