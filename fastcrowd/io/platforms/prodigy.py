"""The output of Prodigy's db-out: choices, accepted or rejected labels, and reviews of them."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from fastcrowd._runtime.arrays import IntArray
from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.io.formats.table_reader import Record
from fastcrowd.io.options import as_list
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable
from fastcrowd.io.platforms.tasks import TaskPlatform

_CHOICE, _SPANS = "accept", "spans"
_RESERVED = {"answer", "options", "config", "tokens", "versions", "sessions", "meta"}
_INHERITED_FROM_REVIEW = "_input_hash", "answer", "_task_hash", "options", "label"


class Prodigy(TaskPlatform):
    title = "Prodigy"
    required_fields = ("_input_hash", "answer")
    data_fields = ("meta",)

    def read_assignments(self) -> AssignmentTable:
        records, record_indices = self.export.records, None
        if has_reviews := "versions" in self.export.names:
            records, record_indices = self.add_reviewed_votes()
        names, labels = zip(*self.parse_records(_parse_answer, records), strict=True)
        items, question_names = self._resolve_tasks(records, list(names))
        workers = encode_column(list(map(_get_worker, records)))
        table = AssignmentTable(encode_column(items), workers, record_indices)
        if has_reviews:
            is_review = np.array([bool(record.get("versions")) for record in records])
            table.is_gold = table.is_placeholder = is_review
        decisions = cells.encode_labels([record["answer"] for record in records])
        is_choice = np.array([type(label) is tuple for label in labels])
        table.dropped["ignored"] = cells.match_keywords(decisions, "ignore")
        table.dropped["rejected"] = cells.match_keywords(decisions, "reject") & is_choice
        is_multiple_choice = "config" in self.export.names and any(
            (record.get("config") or {}).get("choice_style") == "multiple" for record in records
        )
        questions, all_labels = cells.encode_labels(question_names), cells.encode_labels(labels)
        for code, name in enumerate(questions.ids.values.tolist()):
            column = cells.keep_rows(all_labels, questions.codes == code)
            if not is_multiple_choice:
                column = cells.resolve_empty_selections(column)
            table.add_question(name, column)
        if _SPANS in self.export.names:
            for row in np.flatnonzero(is_choice).tolist():
                if spans := records[row].get(_SPANS):
                    table.non_vote_counts[cells.NonVote.from_json(spans), _SPANS] += 1
        return table

    def add_reviewed_votes(self) -> tuple[list[Record], IntArray]:
        """Return the records plus the votes that only a review holds, and their record indices."""
        records = list(self.export.records)
        record_indices = list(range(len(records)))
        seen_keys = {_get_vote_key(r, r.get("_session_id") or _get_worker(r)) for r in records}
        for vote, index in zip(*self.flatten_records(_get_reviewed_votes), strict=True):
            if (key := _get_vote_key(vote, vote["_annotator_id"])) not in seen_keys:
                seen_keys.add(key)
                records.append(vote)
                record_indices.append(index)
        return records, np.array(record_indices)

    def _resolve_tasks(self, records: list[Record], names: list[str]) -> tuple[list, list[str]]:
        """Return each record's item and question. `_input_hash` does not cover the options."""
        input_hashes = [record["_input_hash"] for record in records]
        task_hashes = [record.get("_task_hash") for record in records]
        if self.options.item == "_task_hash" or len(set(task_hashes)) <= len(set(input_hashes)):
            return input_hashes, names
        choice_names, option_sets_by_input = list(names), defaultdict(set)
        for row, record in enumerate(records):
            if names[row] == _CHOICE:
                choice_names[row], contents = _get_option_set(record)
                option_sets_by_input[input_hashes[row]].add((choice_names[row], contents))
        items = input_hashes
        for option_sets in option_sets_by_input.values():
            name_count = len({name for name, _ in option_sets})
            if name_count > 1:  # One input has several questions.
                names = choice_names
            if name_count < len(option_sets):  # The same option ids have different contents.
                items = task_hashes
        return items, names

    def read_fields(self, selector: Any, option: str) -> dict[str, Encoded]:
        """Expand "*" to `meta` and every top-level field that Prodigy did not add."""
        if as_list(selector) == ["*"]:
            reserved_names = {_CHOICE, _SPANS, *_RESERVED}
            selector = [n for n in self.export.names if n[0] != "_" and n not in reserved_names]
            if any(self.read_task_data("meta")):
                selector.append("meta.*")
        return super().read_fields(selector, option)

    def build_ambiguity_error(self, table: AssignmentTable, message: str) -> ValueError:
        if _CHOICE not in table.questions and "options" in self.export.names:
            message += "; or read each task as an item of one question with item='_task_hash'"
        return ValueError(message)


def _parse_answer(record: Record) -> tuple[str, cells.Label]:
    """Return the question's name and the label. Raise `KeyError` if a required field is absent."""
    decision, _ = record["answer"], record["_input_hash"]
    if record.get("options") or record.get(_CHOICE) is not None:
        return _CHOICE, tuple(record.get(_CHOICE) or ())
    # Here "reject" is a negative vote. A classification task may highlight a pattern's match.
    view = str(record.get("view_id") or record.get("_view_id") or "")
    is_classification = view == "classification" or (not view and "label" in record)
    if "manual" in view or (record.get(_SPANS) and not is_classification):
        return _SPANS, cells.NonVote.REGIONS if "image" in view else cells.NonVote.SPANS
    return str(record.get("label") or "answer"), decision


def _get_worker(record: Record) -> Hashable:
    return record.get("_annotator_id") or record.get("_session_id")


def _get_reviewed_votes(review: Record) -> list[Record]:
    inherited_fields = {key: review.get(key) for key in _INHERITED_FROM_REVIEW}
    return [
        inherited_fields | version | {"_annotator_id": session, "versions": None}
        for version in review.get("versions") or ()
        for session in version["sessions"]
    ]


def _get_vote_key(record: Record, session: Hashable) -> Hashable:
    question = _get_option_set(record) if record.get("options") else record.get("label")
    return record.get("_input_hash"), question, session, bool(record.get("versions"))


def _get_option_set(record: Record) -> tuple[str, frozenset[str]]:
    """Return a choice's name (its label or option ids) and its options' contents, unordered."""
    options = record.get("options") or ()
    name = record.get("label") or "/".join(sorted(str(option["id"]) for option in options))
    contents = ([option.get(key) for key in ("id", "text", "image", "html")] for option in options)
    return str(name), frozenset(map(str, contents))
