"""Label Studio's exports: full JSON, a storage target's files, and the flat JSON-MIN and CSV."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fastcrowd.encoding import Encoded, encode_column, encode_constant
from fastcrowd.encoding.multilabel import to_option_list
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.formats.table_reader import Record, TableReader, is_determined_by
from fastcrowd.io.names import find_standard_columns, format_names
from fastcrowd.io.options import as_list
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable, Form, encode_forms
from fastcrowd.io.platforms.cells import NonVote, count_distinct_pairs
from fastcrowd.io.platforms.tasks import TaskPlatform

_UPLOAD_PREFIX = re.compile(r"^(.*/upload/(\d+/)?)?[0-9a-f]{8}-(?=.*\.\w{2,5}$)")
_ID_FIELDS = "id", "annotator", "annotation_id"
_STATUS_FIELDS = "lead_time", "was_cancelled", "ground_truth", "reviews"
_IGNORED_FIELDS = "created_at", "updated_at", "agreement", "history", "state"
# A result with one of these keys is about a part of the item.
_REGION_KEYS = {"start", "x", "points", "sequence", "ranges", "rle", "vertices"}
_VOTE_TYPES = "choices", "taxonomy", "rating", "number", "selected"
_PLACEHOLDER: Record = {}  # The annotation of a task that has none.
_REVIEW_QUESTION = "truth"  # In the tasks that `fastcrowd.review` writes.


class LabelStudio(TaskPlatform):
    title = "Label Studio"

    def get_data_names(self) -> list[str]:
        """Return the fields that may hold task data."""
        return list(self.read_fields("*", "gold"))

    def read_fields(self, selector: Any, option: str) -> dict[str, Encoded]:
        columns = super().read_fields(selector, option)
        if not self._has_multiple_files:
            return columns
        return {name: cells.map_values(c, _strip_upload_prefix) for name, c in columns.items()}

    def read_review(self) -> TableReader | None:
        """Return the answers to the review question with their task data, if it was asked."""
        table, data_names = self.read_assignments(), self.get_data_names()
        if _REVIEW_QUESTION not in table.questions and not {"votes", "choices"} <= {*data_names}:
            return None
        data_names = [name for name in data_names if name != _REVIEW_QUESTION]
        fields = self.read_fields(data_names, "gold")
        columns = {name: table.expand_records(column) for name, column in fields.items()}
        question = table.questions.get(_REVIEW_QUESTION)
        labels = question.values if question else encode_constant(None, len(table.items.codes))
        # Only the original votes show whether an empty selection is an answer.
        columns[_REVIEW_QUESTION] = cells.fill_empty_selections(labels, True)
        columns = {name: column.select(table.is_vote) for name, column in columns.items()}
        reader = FrameReader(columns, is_text=True)
        reader.path = self.export.readers[0].path
        return reader

    @property
    def _has_multiple_files(self) -> bool:
        return len(self.export.readers) > 1 or self.options.worker_per_file

    def _match_tasks(self, table: AssignmentTable, task_data: Encoded) -> None:
        """Identify items by `task_data` if the files are projects, each with its own task ids."""
        if not self.options.worker_per_file:
            files = table.expand_records(self.export.files)
            pair_count = count_distinct_pairs(task_data, table.items)
            data_count = len(task_data.ids)
            shared_count = count_distinct_pairs(task_data, files) - data_count
            ids_determine_data = pair_count == len(table.items.ids)
            if ids_determine_data and (pair_count == data_count or 2 * shared_count < data_count):
                return
            if shared_count and count_distinct_pairs(table.workers, files) > len(table.workers.ids):
                raise ValueError(
                    "the files are separate projects with the same tasks and annotator ids; pass "
                    "worker_per_file=True if each file is one worker's, or else name the field "
                    "that identifies an item with item="
                )
        table.items = task_data


class FullJson(LabelStudio):
    required_fields = ("id", "data", "annotations")
    data_fields = ("data",)

    def read_assignments(self) -> AssignmentTable:
        task_ids: list[Hashable] = []
        result_types: dict[str, str] = {}
        non_vote_counts: Counter[tuple[NonVote, str]] = Counter()

        def parse_task(task: Record) -> list[tuple[Hashable, Form, Record]]:
            task_id, annotations = self.get_task(task)
            task_ids.append(task_id)
            return [
                (_get_worker(entry), _parse_form(entry, result_types, non_vote_counts), entry)
                for entry in annotations
            ]

        rows, record_indices = self.flatten_records(parse_task)
        workers, forms, annotations = zip(*rows, strict=True)
        items = encode_column(task_ids).select(record_indices)
        table = AssignmentTable(items, encode_column(list(workers)), record_indices)
        table.non_vote_counts = non_vote_counts
        table.is_placeholder = np.array([entry is _PLACEHOLDER for entry in annotations])
        table.is_gold = np.array([cells.is_true(a.get("ground_truth")) for a in annotations])
        is_cancelled = np.array([cells.is_true(a.get("was_cancelled")) for a in annotations])
        is_rejected = [_is_rejected(a.get("reviews"), a.get("last_action")) for a in annotations]
        table.dropped = {"cancelled": is_cancelled, "rejected": ~is_cancelled & is_rejected}
        if any(seconds := [entry.get("lead_time") for entry in annotations]):
            table.seconds = cells.parse_numbers(encode_column(seconds))
        for name, labels in encode_forms(forms).items():
            _add_question(table, name, labels, result_types[name])
        if self._has_multiple_files and self.options.item is None and "data" in self.data_fields:
            task_data = encode_column(list(map(_join_task_data, self.read_task_data("data"))))
            self._match_tasks(table, table.expand_records(task_data))
        return table

    def get_task(self, record: Record) -> tuple[Hashable, list[Record]]:
        """Return the id and the annotations of the task in `record`."""
        return record["id"], cells.decode_json(record["annotations"]) or [_PLACEHOLDER]


class StorageTarget(FullJson):
    """A file per annotation, which contains its task."""

    required_fields = ("completed_by", "result", "task")
    data_fields = ("task",)

    def read_task_data(self, field: str) -> list[Any]:
        tasks = super().read_task_data("task")
        return [task.get("data") if isinstance(task, dict) else {} for task in tasks]

    def get_task(self, record: Record) -> tuple[Hashable, list[Record]]:
        task = cells.decode_json(record.get("task"))
        return task["id"] if isinstance(task, dict) else task, [record]


class FlatTable(LabelStudio):
    """Task data and answers are adjacent columns, distinguishable only by their cells."""

    required_fields = _ID_FIELDS
    optional_fields = _STATUS_FIELDS + _IGNORED_FIELDS

    @classmethod
    def matches_header(cls, names: Sequence[str]) -> bool:
        """Reject a plain table that has these fields in addition to an item column."""
        has_fields = super().matches_header(names)
        return has_fields and ("lead_time" in names or not find_standard_columns(names, "item"))

    def read_assignments(self) -> AssignmentTable:
        columns = self.export.read_columns([*_ID_FIELDS, *_STATUS_FIELDS, *self.get_data_names()])
        table = AssignmentTable(columns["id"], columns["annotator"])
        table.is_placeholder = cells.clear_blanks(columns["annotation_id"]).codes < 0
        table.is_gold = columns["ground_truth"].match_rows(cells.is_true)
        table.dropped["cancelled"] = columns["was_cancelled"].match_rows(cells.is_true)
        table.dropped["rejected"] = columns["reviews"].match_rows(_is_rejected)
        if "lead_time" in self.export.names:
            table.seconds = cells.parse_numbers(columns["lead_time"])
        table.known_questions = set()  # Their cells have the structure of a result.
        for heading in self.get_data_names():
            # pandas.json_normalize moves answers with several choices to a separate column.
            name, column = heading.removesuffix(".choices"), columns[heading]
            labels, result_type = _parse_flat_column(column, is_choices=name != heading)
            is_nested_data = not result_type and cells.find_non_vote(labels)
            if is_nested_data and is_determined_by(column, table.items):
                continue
            if result_type:
                table.known_questions.add(name)
            if name in table.questions:
                labels = cells.overlay_columns(labels, table.questions[name].values)
            _add_question(table, name, labels, result_type)
        may_span_projects = self._has_multiple_files and self.options.item is None
        if may_span_projects and (task_data := self._find_task_key(table, columns)):
            self._match_tasks(table, task_data)
        return table

    def get_data_names(self) -> list[str]:
        system_names = self.required_fields + self.optional_fields
        return [name for name in self.export.names if name not in system_names]

    def _find_task_key(self, table: AssignmentTable, columns: dict[str, Encoded]) -> Encoded | None:
        """Find the column that is unique per task in each file, and recurs most across files."""
        task_count = count_distinct_pairs(table.items, files := self.export.files)
        known_questions = {*(table.known_questions or ()), *as_list(self.options.label)}
        names = [name for name in table.questions if name not in known_questions]
        keys = {}
        for name in names:
            column = cells.map_values(columns[name], _strip_upload_prefix)
            if column.is_complete and count_distinct_pairs(column, files) == task_count:
                keys[name] = column
        min_count = min((len(column.ids) for column in keys.values()), default=0)
        key_names = [name for name, column in keys.items() if len(column.ids) == min_count]
        if key_names and (known_questions or len(key_names) < len(names)):
            table.hidden_questions.update(key_names)
            return keys[key_names[0]]
        if self.options.worker_per_file:
            raise ValueError(
                "task ids differ between the workers' files; name the field that identifies an "
                f"item with item=, and the question with label=, among {format_names(names)}"
            )
        return None


def _add_question(table: AssignmentTable, name: str, labels: Encoded, result_type: str) -> None:
    """Add a question. Label Studio saves no result for choices with no option selected."""
    is_displayed = ~table.is_placeholder if result_type == "choices" else False
    labels = cells.resolve_empty_selections(labels, is_displayed)
    table.add_question(name, labels, scale="ordinal" if result_type == "rating" else None)


def _parse_form(
    annotation: Record, result_types: dict[str, str], non_vote_counts: Counter[tuple[NonVote, str]]
) -> Form:
    """Return an annotation's labels, and update `result_types` and `non_vote_counts`."""
    form = {}
    for result in annotation.get("result") or ():
        if "value" in result:
            name = result["from_name"].strip()
            result_type, label = _parse_result(result["value"])
            if result.get("item_index") is not None:  # The result is about one image of several.
                label = NonVote.REGIONS
            if type(label) is NonVote:
                non_vote_counts[label, name] += 1
            else:
                form[name], result_types[name] = label, result_type
    return form


def _parse_result(value: Record) -> tuple[str, cells.Label]:
    """Return the type of a result's value, or "" if it is unknown, and its label."""
    choices = value.get("choices")
    if len(value) == 1 and type(choices) is list and len(choices) == 1 and type(choices[0]) is str:
        return "choices", choices[0]  # Fast path for the most common result.
    result_type = next((key for key in _VOTE_TYPES if key in value), "")
    if not result_type or value.keys() & _REGION_KEYS:
        label = NonVote.TEXTS if value.keys() == {"text"} else NonVote.from_json(value)
        return "region" if value.keys() & {*_REGION_KEYS, "ranker"} else "", label
    if result_type in ("choices", "taxonomy"):
        paths = to_option_list(value[result_type])
        options = [" > ".join(path) if isinstance(path, list) else path for path in paths]
        return result_type, cells.to_label(options)
    return result_type, cells.to_label(value[result_type])


def _parse_flat_column(column: Encoded, is_choices: bool) -> tuple[Encoded, str]:
    """Return a column's labels, and the result type that its cells show, or ""."""
    result_types = {"choices"} if is_choices else set()

    def parse_cell(cell: object) -> cells.Label:
        value: Any = cell if str(cell).startswith('"') else cells.decode_json(cell)
        if is_choices or not isinstance(value, dict | list | tuple) or not value:
            return cells.to_label(value)
        label, *other_regions = [value] if isinstance(value, dict) else value
        if isinstance(label, dict):
            result_type, label = _parse_result(label)
            result_types.add(result_type)
        return NonVote.REGIONS if other_regions and type(label) is not NonVote else label

    return cells.map_values(column, parse_cell, triggers="[{"), max(result_types, default="")


def _get_worker(annotation: Record) -> Hashable:
    worker = annotation.get("completed_by")
    return worker.get("id", worker.get("email")) if isinstance(worker, dict) else worker


def _is_rejected(reviews: object, last_action: str | None = None) -> bool:
    """Apply the latest review, unless the annotation has been updated or accepted since."""
    reviews = reviews and cells.decode_json(reviews)
    if not isinstance(reviews, list) or not reviews:
        return last_action == "rejected"
    if last_action in ("updated", "accepted", "fixed_and_accepted"):
        return False
    latest_review = max(reversed(reviews), key=lambda review: str(review.get("created_at", "")))
    return last_action == "rejected" or latest_review.get("accepted") is False


def _join_task_data(data: Record) -> str:
    return " | ".join(str(_strip_upload_prefix(data[key])) for key in sorted(data))


def _strip_upload_prefix(value: Any) -> Hashable:
    """Remove the random prefix that Label Studio adds to the name of each uploaded file."""
    return _UPLOAD_PREFIX.sub("", value) if isinstance(value, str) else value
