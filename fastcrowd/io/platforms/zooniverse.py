"""Zooniverse's classification export."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from fastcrowd._runtime.arrays import BoolArray, FloatArray
from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.encoding.ids import to_canonical_text
from fastcrowd.io.formats.table_reader import Record, expand_values
from fastcrowd.io.names import normalize_name
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable, Form
from fastcrowd.io.platforms.tasks import TaskPlatform

_UNKNOWN = "unknown answer label"  # The exporter writes this if it cannot find an answer's text.
_MARKDOWN_IMAGE = re.compile(r"!\[[^\]]*\]\([^)]*\)")


class Zooniverse(TaskPlatform):
    title = "Zooniverse"
    required_fields = ("classification_id", "user_name", "annotations", "subject_ids")
    optional_fields = ("workflow_id", "workflow_version", "gold_standard", "metadata")
    data_fields = ("subject_data",)

    def read_assignments(self) -> AssignmentTable:
        columns = self.export.read_columns([*self.required_fields[1:], *self.optional_fields])
        # Anonymous volunteers have a user_name but no user_id.
        table = AssignmentTable(columns["subject_ids"], columns["user_name"])
        table.is_gold = columns["gold_standard"].match_rows(cells.is_true)
        if len((metadata := columns["metadata"]).ids):
            start, end = (_extract_time(metadata, key) for key in ("started_at", "finished_at"))
            table.seconds = end - start
        workflows = cells.map_values(columns["workflow_id"], to_canonical_text)
        for task, answers in self.unpack_forms(columns["annotations"], _parse_form).items():
            for code in np.unique(workflows.codes[answers.codes >= 0]):
                # Each workflow has its own T0, so a question has a name such as "2276/T0".
                name = f"{workflows.ids.values[code] if code >= 0 else ''}/{task}"
                workflow_answers = cells.keep_rows(answers, workflows.codes == code)
                _add_task(table, name, workflow_answers, columns["workflow_version"])
        return table

    def shorten_name(self, question: str) -> str:
        return question.rpartition("/")[2].partition("@")[0]

    def read_task_data(self, field: str) -> list[Any]:
        """Unwrap each subject's fields, which are nested under its id."""
        subjects = super().read_task_data(field)
        return [next(iter(s.values()), None) if isinstance(s, dict) else None for s in subjects]


def _add_task(table: AssignmentTable, name: str, answers: Encoded, versions: Encoded) -> None:
    """Add a question per wording in `answers`, since a new workflow version may reuse a task."""
    pairs = answers.ids.values.tolist()  # Of wording and label.
    wordings = {normalize_name(wording): wording for wording, _ in pairs if wording}

    def get_label(pair: tuple[str, cells.Label]) -> cells.Label:
        wording, label = pair
        options = label if isinstance(label, tuple) else (label,)
        # If the workflow version is missing, the exporter writes answer indices and no wording.
        is_index = wordings and not wording and any(isinstance(option, int) for option in options)
        return _UNKNOWN if is_index or _UNKNOWN in options else label

    def add_question(question_name: str, mask: BoolArray, wording: str) -> None:
        labels = cells.map_values(cells.keep_rows(answers, mask), get_label)
        is_unknown = labels.match_rows(lambda label: label == _UNKNOWN)
        table.add_question(question_name, cells.keep_rows(labels, ~is_unknown), wording=wording)
        if question := table.questions.get(question_name):
            note = "answers dropped, since the export lacks their text"
            question.notes[note] = int(is_unknown.sum())

    if len(wordings) < 2:
        add_question(name, answers.codes >= 0, next(iter(wordings.values()), ""))
        return
    wording_keys = np.array([*(normalize_name(wording) for wording, _ in pairs), ""])[answers.codes]
    for key, wording in wordings.items():
        mask = wording_keys == key
        versioned_name = f"{name}@{versions.ids.decode(versions.codes[mask][:1])[0]}"
        collision_count = sum(other.startswith(versioned_name) for other in table.questions)
        add_question(versioned_name + "+" * collision_count, mask, wording)
    add_question(f"{name}@any", answers.codes >= 0, "all of these, if they ask the same")
    table.hidden_questions.add(f"{name}@any")


def _parse_form(annotations: list[Record]) -> Form:
    """Map each answered task to its wording and label."""
    tasks = _iterate_tasks(annotations)
    return {task: (wording, label) for task, wording, label in tasks if not cells.is_blank(label)}


def _iterate_tasks(annotations: list[Record]) -> Iterator[tuple[str, str, cells.Label]]:
    for annotation in annotations:
        task, value = annotation["task"], annotation.get("value")
        wording = _MARKDOWN_IMAGE.sub("", annotation.get("task_label") or "").strip()
        entries = [value] if isinstance(value, dict) else value
        if not (isinstance(entries, list) and entries and isinstance(entries[0], dict)):
            yield task, wording, cells.to_label(value)
        elif "task" in entries[0]:  # Several tasks on one page.
            yield from _iterate_tasks(entries)
        elif "choice" in entries[0]:  # A survey task.
            yield task, wording, tuple(entry["choice"] for entry in entries)
        elif "select_label" in entries[0]:  # Cascading dropdowns.
            selections = (entry.get("label", entry.get("value")) for entry in entries)
            path = " > ".join(str(selection) for selection in selections if selection is not None)
            yield task, entries[0]["select_label"] or "", path or None
        elif entries[0].keys() & {"option", "selection"}:  # Dropdowns exported as internal ids.
            yield task, wording, _UNKNOWN
        else:
            yield task, wording, cells.to_label(entries)


def _extract_time(metadata: Encoded, key: str) -> FloatArray:
    """Read the timestamp under `key` from JSON objects, without parsing their other members."""
    texts = pa.array(metadata.ids.data).cast(pa.large_string())
    times = pc.struct_field(pc.extract_regex(texts, f'"{key}": ?"(?P<value>[^"]*)"'), 0)
    return cells.parse_timestamps(expand_values(metadata, encode_column(times)))
