"""Amazon Mechanical Turk and SageMaker Ground Truth, whose tasks use the same HTML forms."""

import json
import re
from collections import defaultdict
from itertools import product
from pathlib import Path, PurePath
from typing import Any, ClassVar

import numpy as np

from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.io.errors import AmbiguousLayoutError
from fastcrowd.io.formats.delimited import DelimitedReader
from fastcrowd.io.formats.table_reader import Record, expand_values
from fastcrowd.io.layouts.headings import group_by_stem
from fastcrowd.io.names import get_stem
from fastcrowd.io.options import Options
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable, Form, encode_forms
from fastcrowd.io.platforms.tasks import TaskPlatform

RESPONSE_DIRECTORY = "worker-response"
_ANSWER_PREFIX, _JSON_FORM = "Answer.", "Answer.taskAnswers"
_SECONDS, _STATUS = "WorkTimeInSeconds", "AssignmentStatus"
_BATCH_FIELDS = _STATUS, _SECONDS, _JSON_FORM
_BOOLEANS = {"true": True, "false": False}
_ITERATION_PATH = re.compile(rf"[^/]*/{RESPONSE_DIRECTORY}/iteration-\d+$")


class MTurk(TaskPlatform):
    title = "MTurk"
    required_fields = ("HITId", "WorkerId", "Answer.*")
    optional_fields = (*_BATCH_FIELDS, "Input.*", "*.label", "*.labels")
    data_prefix = "Input."

    def read_assignments(self) -> AssignmentTable:
        names = [name for name in self.export.names if name.startswith(_ANSWER_PREFIX)]
        for reader in self.export.readers:
            if isinstance(reader, DelimitedReader):  # Rows omit the Approve and Reject cells.
                reader.min_cells = [name in names for name in reader.names].index(True) + 1
        columns = self.export.read_columns(["HITId", "WorkerId", *_BATCH_FIELDS, *names])
        table = AssignmentTable(columns["HITId"], columns["WorkerId"])
        table.dropped["rejected"] = cells.match_keywords(columns[_STATUS], "rejected")
        if _SECONDS in self.export.names:
            table.seconds = cells.parse_numbers(columns[_SECONDS])
        questions = self._parse_columns({n: columns[n] for n in names if n != _JSON_FORM})
        forms = self.unpack_forms(columns[_JSON_FORM], lambda cell: _parse_form((cell or [{}])[0]))
        for name, labels in forms.items():
            if name in questions:  # Several batches may store one question in both ways.
                labels = cells.overlay_columns(labels, questions[name])
            questions[name] = labels
        _add_questions(table, questions, self.options)
        return table

    def _parse_columns(self, columns: dict[str, Encoded]) -> dict[str, Encoded]:
        """Parse flat answers. Boolean columns such as size.big and size.small are one question."""
        separator = self.options.tick_separator or "|"

        def parse_cell(cell: object) -> cells.Label:
            return _parse_label(cells.split_options(cells.decode_json(cell), separator))

        questions: dict[str, Encoded] = {}
        checkbox_groups: dict[str, dict[str, Encoded]] = defaultdict(dict)
        drawings: dict[str, Encoded] = {}
        for heading, column in columns.items():
            name = self.shorten_name(heading)
            group, _, option = name.removesuffix(".on").partition(".")
            states = cells.map_values(column, lambda cell: _BOOLEANS.get(str(cell).lower(), cell))
            if name != group and _is_boolean(states):
                checkbox_groups[group][option] = states
            elif cells.find_non_vote(labels := cells.map_values(column, parse_cell)):
                drawings[group] = labels
            else:
                questions[name] = labels
        # A drawing tool also reports the size of its image and the labels that it offered.
        questions = {n: c for n, c in questions.items() if n.partition(".")[0] not in drawings}
        for group, checkboxes in checkbox_groups.items():
            first, *other_checkboxes = checkboxes.values()
            questions[group] = cells.merge_checkboxes(checkboxes) if other_checkboxes else first
        return questions | drawings

    def shorten_name(self, question: str) -> str:
        return re.sub(r"^Answer\.|\.labels?$", "", question)

    def build_ambiguity_error(self, table: AssignmentTable, message: str) -> ValueError:
        """Suggest the layouts in which a HIT holds several items."""
        inputs = [name for name in self.export.names if name.startswith(self.data_prefix)]
        answer_slots = group_by_stem(list(table.questions)).values()
        layouts = [
            {"item": f"{get_stem(items[0])}*", "label": f"{get_stem(labels[0])}*"}
            for items, labels in product(group_by_stem(inputs).values(), answer_slots)
            if len(items) == len(labels)
        ]
        fill_rates = np.array(list(map(table.count_answers, table.questions))) / table.is_vote.sum()
        # One full column beside sparse ones is a question with optional comments.
        is_sparse = np.median(fill_rates) <= 0.5 and (answer_slots or max(fill_rates) < 0.9)
        has_item_columns = len(fill_rates) > 2 and (is_sparse or len(table.items.ids) == 1)
        if has_item_columns and not layouts and self.options.item is None:
            stems = [get_stem(labels[0]) for labels in answer_slots] or [""]
            layouts = [{"item_columns": f"Answer.{stem}*"} for stem in stems]
        if layouts:
            return AmbiguousLayoutError(f"{message}. A HIT may also contain several items", layouts)
        if sum(_is_boolean(question.values) for question in table.questions.values()) > 1:
            message += "; if some are radio buttons of one question, list them in class_columns="
        return ValueError(message)


class SageMaker(TaskPlatform):
    """Worker responses: a file per item, in a directory named by its line in the manifest."""

    title = "SageMaker Ground Truth"
    required_fields: ClassVar[tuple[str, ...]] = ("answers",)

    def matches_content(self) -> bool:
        answers = next((r["answers"] for r in self.export.records if r.get("answers")), None)
        entries = answers if isinstance(answers, list) else [None]
        return all(isinstance(entry, dict) and "answerContent" in entry for entry in entries)

    def read_assignments(self) -> AssignmentTable:
        field = self.required_fields[-1]
        workers, record_indices = self.flatten_records(
            lambda record: [answer["workerId"] for answer in record[field]]
        )
        answers = [answer for record in self.export.records for answer in record[field]]
        items = self._read_items().take(record_indices)
        table = AssignmentTable(items, encode_column(workers), record_indices)
        if any(seconds := [answer.get("timeSpentInSeconds") for answer in answers]):
            table.seconds = cells.parse_numbers(encode_column(seconds))
        _add_questions(table, self._parse_answers(answers), self.options)
        return table

    def _read_items(self) -> Encoded:
        paths = [reader.path.absolute() for reader in self.export.readers if reader.path]
        if len(paths) != len(self.export.records):
            return encode_column(np.arange(len(self.export.records)))
        return encode_column(_get_object_ids(paths))

    def _parse_answers(self, answers: list[Record]) -> dict[str, Encoded]:
        return encode_forms([_parse_form(answer["answerContent"]) for answer in answers])


class SageMakerRequest(SageMaker):
    """A consolidation request: the same answers, together with each item's data."""

    required_fields = ("datasetObjectId", "annotations")
    data_fields = ("dataObject",)

    def matches_content(self) -> bool:
        return True

    def _read_items(self) -> Encoded:
        return self.export.read_columns(["datasetObjectId"])["datasetObjectId"]

    def _parse_answers(self, answers: list[Record]) -> dict[str, Encoded]:
        texts = cells.encode_labels([answer["annotationData"].get("content") for answer in answers])
        if not texts.is_complete:
            raise ValueError(
                "some answers are stored in S3 (annotationData has no content); read the job's "
                f"annotations/{RESPONSE_DIRECTORY} directory instead, which contains all answers"
            )
        columns = encode_forms([_parse_form(json.loads(text)) for text in texts.ids.values])
        return {name: expand_values(texts, labels) for name, labels in columns.items()}


def _get_object_ids(paths: list[Path]) -> list[str]:
    """Derive item ids from paths. Each job numbers from 0, so several jobs add a prefix."""
    if len({path.parent for path in paths}) == 1 and not paths[0].parent.name.isdigit():
        return [path.stem for path in paths]  # The files were copied into one directory.
    # The full layout is JOB/annotations/worker-response/iteration-N/OBJECT/TIME.json.
    jobs = [PurePath(_ITERATION_PATH.sub("", path.parent.parent.as_posix())).name for path in paths]
    if len(set(jobs)) == 1:
        return [path.parent.name for path in paths]
    return [f"{job}/{path.parent.name}" for job, path in zip(jobs, paths, strict=True)]


def _parse_form(content: Record) -> Form:
    return {name: _parse_label(value) for name, value in content.items()}


def _parse_label(value: Any) -> cells.Label:
    """Parse a classifier's {"label": ...} or {"labels": [...]}, or a checkbox's {"on": true}."""
    if not isinstance(value, dict):
        return cells.to_label(value)
    if len(value) == 1:
        ((key, member),) = value.items()
        if key in ("label", "labels") or isinstance(member, bool):
            return cells.to_label(member)
    members = _parse_form(value)
    non_votes = [member for member in members.values() if isinstance(member, cells.NonVote)]
    if not non_votes and (label_keys := members.keys() & {"label", "labels"}):
        return members[min(label_keys)]
    return cells.NonVote.SPANS if cells.NonVote.SPANS in non_votes else cells.to_label(members)


def _is_boolean(column: Encoded) -> bool:
    return all(isinstance(label, bool) for label in column.ids.values.tolist())


def _add_questions(table: AssignmentTable, questions: dict[str, Encoded], options: Options) -> None:
    items = table.items.codes
    for name, labels in questions.items():
        # With a column per item, a task shows only the items that have an answer in it.
        is_displayed = options.item_columns is None or np.isin(items, items[labels.codes >= 0])
        table.add_question(name, cells.resolve_empty_selections(labels, is_displayed))
    if options.has_column_layout:
        return
    # AWS gives each radio button its own name. Exactly one button of a group is then true.
    buttons = {name: q.values for name, q in table.questions.items() if _is_boolean(q.values)}
    true_counts = np.sum([button.match_rows(cells.is_true) for button in buttons.values()], axis=0)
    if len(buttons) > 1 and (true_counts[table.is_vote & (table.workers.codes >= 0)] == 1).all():
        table.hidden_questions.update(buttons)
        table.add_question("/".join(buttons), cells.merge_checkboxes(buttons))
