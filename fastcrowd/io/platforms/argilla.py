"""Argilla 2 records: nested, as `to_json` writes them, or flat, as on the Hugging Face Hub."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import ClassVar

import numpy as np

from fastcrowd._runtime.arrays import IntArray
from fastcrowd.encoding import Encoded, concatenate_columns, encode_column, encode_constant
from fastcrowd.io.errors import CorruptFileError
from fastcrowd.io.formats.table_reader import Lists, Record
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable
from fastcrowd.io.platforms.cells import NonVote
from fastcrowd.io.platforms.tasks import TaskPlatform

_FLAT_FIELD = re.compile(r"\.responses|^(_server_)?id$")
_FLAT_SUFFIXES = ".responses.users", ".responses", ".responses.status"
_NON_VOTE_TYPES = {"ranking": NonVote.RANKINGS, "span": NonVote.SPANS, "text": NonVote.TEXTS}
_UNSUBMITTED_STATUSES = "draft", "discarded"

type _Responses = tuple[Lists, Encoded, Encoded]  # Users by record; flat values and statuses.


class NestedRecords(TaskPlatform):
    title = "Argilla"
    required_fields: ClassVar[tuple[str, ...]] = ("id", "fields", "responses")
    data_fields: ClassVar[tuple[str, ...]] = ("fields", "metadata")

    def read_assignments(self) -> AssignmentTable:
        questions, ids = dict(self._iter_responses()), self._read_ids()
        # A row for each pair of record and user, and a placeholder row for each record.
        record_range, users = np.arange(len(ids.codes)), [u for u, _, _ in questions.values()]
        no_users = encode_constant(None, len(record_range))
        all_users = concatenate_columns([*(lists.values for lists in users), no_users])
        record_rows, stride = [lists.rows for lists in users], len(all_users.ids) + 1
        keys = np.concatenate([*record_rows, record_range]) * stride + all_users.codes + 1
        # return_index selects a merge sort, which is faster than hashing on sorted runs.
        distinct_keys, _, rows = np.unique(keys, return_index=True, return_inverse=True)
        record_indices, user_bins = np.divmod(distinct_keys, stride)
        workers = Encoded(user_bins.astype(np.int32) - 1, all_users.ids)
        table = AssignmentTable(ids.take(record_indices), workers, record_indices)
        table.is_placeholder = workers.codes < 0
        table.dropped = {name: np.zeros(len(user_bins), bool) for name in _UNSUBMITTED_STATUSES}
        settings = self._read_settings()
        for name, responses in questions.items():
            question_rows, rows = np.split(rows, [responses[0].sizes.sum()])
            _add_question(table, name, responses, question_rows, settings.get(name, {}))
        return table

    def _iter_responses(self) -> Iterator[tuple[str, _Responses]]:
        forms = self.parse_records(lambda row: {**(row["responses"] or {})}, self.export.records)
        for name in dict.fromkeys(chain.from_iterable(forms)):
            lists = [form.get(name) or () for form in forms]
            users = self.parse_records(lambda responses: [r["user_id"] for r in responses], lists)
            sizes, responses = np.array(list(map(len, lists))), list(chain.from_iterable(lists))
            values = cells.encode_labels([cells.to_label(r.get("value")) for r in responses])
            statuses = cells.encode_labels([response.get("status") for response in responses])
            yield name, (Lists(sizes, encode_column(list(chain(*users)))), values, statuses)

    def _read_ids(self) -> Encoded:
        ids, server_ids = self.export.read_columns(["id", "_server_id"]).values()
        # In the flat form, metadata named `id` overwrites the record's id.
        has_repeats = cells.count_distinct_pairs(ids, self.export.files) < len(ids.codes)
        if server_ids.is_complete and has_repeats:
            return server_ids
        return ids if "id" in self.export.names else encode_column(np.arange(len(ids.codes)))

    def _read_settings(self) -> dict[str, Record]:
        """Read each question's title and type, which `to_disk` saves beside the records."""
        path = self.export.readers[0].path
        if path is None or not (settings_path := path.parent / ".argilla/settings.json").is_file():
            return {}
        questions = json.loads(settings_path.read_bytes())["questions"]
        return {question["name"]: question for question in questions}


class FlatRecords(NestedRecords):
    required_fields = ("*.responses", "*.responses.users")
    data_fields = ()

    def _iter_responses(self) -> Iterator[tuple[str, _Responses]]:
        for reader in self.export.readers:  # Parse a CSV file only once.
            reader.preload_columns(list(filter(_FLAT_FIELD.search, reader.names)))
        user_columns = [name for name in self.export.names if name.endswith(_FLAT_SUFFIXES[0])]
        for name in (name.removesuffix(_FLAT_SUFFIXES[0]) for name in user_columns):
            users, values, statuses = (self.export.read_lists(name + end) for end in _FLAT_SUFFIXES)
            is_mismatch = values.sizes != users.sizes
            if statuses.sizes.any():
                is_mismatch |= statuses.sizes != users.sizes
            if is_mismatch.any():
                raise CorruptFileError(
                    f"the response lists of {name!r} differ in length in "
                    f"{self.export.format_location(int(is_mismatch.argmax()))}; export the records "
                    "again, as JSON or Parquet"
                )
            yield name, (users, values.values, statuses.values)


def _add_question(
    table: AssignmentTable, name: str, responses: _Responses, rows: IntArray, settings: Record
) -> None:
    _, values, statuses = responses
    if len(statuses.ids):
        for status in _UNSUBMITTED_STATUSES:
            table.dropped[status][rows[cells.match_keywords(statuses, status)]] = True
    labels = cells.clear_blanks(values).scatter_rows(rows, len(table.items.codes))
    labels = cells.keep_rows(labels, table.is_vote)
    question_type = settings.get("settings", settings).get("type") or _infer_question_type(labels)
    if question_type in _NON_VOTE_TYPES:
        labels = cells.map_values(labels, lambda _: _NON_VOTE_TYPES[question_type])
    scale = "ordinal" if question_type == "rating" else None
    table.add_question(name, labels, wording=settings.get("title") or "", scale=scale)


def _infer_question_type(labels: Encoded) -> str:
    """Only a rating is an integer, and only a ranking lists the same options in every answer."""
    values = labels.ids.values.tolist()
    if all(type(value) is int for value in values):
        return "rating"
    are_lists = all(type(value) is tuple and len(value) > 1 for value in values)
    return "ranking" if are_lists and len(set(map(frozenset, values))) == 1 else ""
