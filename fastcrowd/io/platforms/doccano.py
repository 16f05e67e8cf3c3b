"""doccano's export, which has a file for each member of the project."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.io.formats.table_reader import is_determined_by
from fastcrowd.io.names import find_best_columns
from fastcrowd.io.options import as_list
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable
from fastcrowd.io.platforms.tasks import TaskPlatform

_DATA_FIELDS = "text", "filename", "data"
_LABEL_FIELDS = "label", "cats", "entities", "relations", "bbox", "segmentation"
_SHARED_FILE = "all"  # The only file of a project whose members share their annotations.
_SEPARATOR = re.compile(r"(?<=\S)#(?=\S)")  # A class neither starts nor ends with a space.


class Doccano(TaskPlatform):
    title = "doccano"
    required_fields = ("id",)

    @classmethod
    def matches_header(cls, names: Sequence[str]) -> bool:
        return all({*fields} & {*names} for fields in (["id"], _DATA_FIELDS, _LABEL_FIELDS))

    def matches_content(self) -> bool:
        """Reject plain tables with the same fields. Only old versions lack `Comments`."""
        options, names, first = self.options, self.export.names, self.export.readers[0]
        has_layout = options.worker is not None or options.has_column_layout
        if has_layout or first.path is None or {*as_list(options.label)} - {*_LABEL_FIELDS, "*"}:
            return False
        has_lists = any(first.get_shape(n) != "value" for n in first.names if n in _LABEL_FIELDS)
        has_comments, user_fields = "Comments" in names, find_best_columns(names, "worker")
        if has_lists and has_comments and not user_fields:
            return True
        if len(self.export.readers) == 1 or not (has_comments or (has_lists and not user_fields)):
            return False
        if not has_lists and options.label == "*" and len(names) > 4:
            return False  # In a plain table, "*" selects the other columns too.
        if not has_comments and any(map(cells.is_multilabel, self._columns.values())):
            return False  # In a plain multi-label table, an empty list is an answer.
        # Members share examples, and a `user` field that is an example's metadata never varies.
        items, users = self._items, [self._columns[name] for name in user_fields]
        return len(items.ids) < len(items.codes) and all(is_determined_by(u, items) for u in users)

    @cached_property
    def _columns(self) -> dict[str, Encoded]:
        user_fields = find_best_columns(self.export.names, "worker")
        fields = "id", *_LABEL_FIELDS, *_DATA_FIELDS, *user_fields
        return self.export.read_columns([name for name in fields if name in self.export.names])

    @cached_property
    def _items(self) -> Encoded:
        """The examples' ids, or their data if the files are projects that each assign ids."""
        ids = self._columns["id"]
        data = next(self._columns[name] for name in _DATA_FIELDS if name in self._columns)
        # One project may list a text under several ids, but then in the same file.
        duplicate_count = len(ids.codes) - cells.count_distinct_pairs(data, self.export.files)
        max_pair_count = min(len(ids.ids), len(data.ids) + duplicate_count)
        return ids if cells.count_distinct_pairs(ids, data) <= max_pair_count else data

    def read_assignments(self) -> AssignmentTable:
        members = [reader.path and reader.path.stem for reader in self.export.readers]
        if members == [_SHARED_FILE]:
            raise ValueError(
                "this doccano project shares annotations among its members, so the export has no "
                "worker ids; disable that setting, and export it again"
            )
        table = AssignmentTable(self._items, encode_column(members).select(self.export.files.codes))
        classes = self.options.classes
        for name in (name for name in _LABEL_FIELDS if name in self._columns):
            class_list = as_list(classes.get(name) if isinstance(classes, dict) else classes)
            table.add_question(name, _parse_labels(self._columns[name], set(map(str, class_list))))
        # Every file lists every example, whether or not its member saw it.
        table.is_placeholder |= np.all([q.values.codes < 0 for q in table.questions.values()], 0)
        return table


def _parse_labels(column: Encoded, declared_classes: set[str]) -> Encoded:
    """Parse JSON lists, or CSV cells in which "#" joins classes and may also be part of one."""
    column = cells.map_values(column, lambda cell: cells.to_label(cells.decode_json(cell)))
    texts = {label for label in column.ids.values.tolist() if isinstance(label, str)}
    classes = declared_classes or {text for text in texts if not _SEPARATOR.search(text)}
    options = {text: _split_classes(text, classes) for text in texts}
    joined_texts = sorted(text for text in texts if len(options[text]) > 1)
    unverified_texts = [text for text in joined_texts if classes.isdisjoint(options[text])]
    is_ambiguous = unverified_texts == joined_texts or "##" in " ".join(unverified_texts)
    if unverified_texts and is_ambiguous and not declared_classes:
        raise ValueError(
            f"'#' in {unverified_texts[0]!r} may separate classes or be part of one; list the "
            "classes with classes=, or export the project as JSON"
        )
    return cells.map_values(column, lambda v: None if v == () else options.get(v, v))


def _split_classes(text: str, classes: set[str]) -> tuple[str, ...]:
    """Split `text` recursively, first at the "#" that leaves the most known `classes`."""
    splits = [(text[: m.start()], text[m.end() :]) for m in _SEPARATOR.finditer(text)]
    if text in classes or not splits:
        return (text,)
    head, tail = max(reversed(splits), key=lambda parts: sum(part in classes for part in parts))
    return _split_classes(head, classes) + _split_classes(tail, classes)
