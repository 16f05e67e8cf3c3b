"""Parsing of known labels from mappings, series, arrays, frames and files."""

from collections.abc import Collection, Mapping, Set, Sized
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
lazy import pandas as pd

from fastcrowd import io
from fastcrowd._runtime.arrays import BoolArray, IntArray, ObjectArray
from fastcrowd.encoding import Ids
from fastcrowd.encoding.ids import to_canonical_text, to_object_array
from fastcrowd.encoding.multilabel import encode_cells, to_option_list
from fastcrowd.io.formats.files import FILE_FORMATS
from fastcrowd.io.formats.nested import split_options
from fastcrowd.io.gold import GoldQuery
from fastcrowd.io.normalize.labels import compute_label_key, parse_number
from fastcrowd.io.normalize.questions import match_ids, normalize_id

_MAX_INSPECTED_PATHS = 10
_MAX_SCANNED_CLASSES = 1_000
_DEFAULT_QUERY = GoldQuery()
_BOOLEAN_KEYS = ("false", "true"), ("0", "1")


class GoldError(ValueError):
    """Known labels are empty, contradictory, or incompatible with the votes.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> fc.Votes([1], ["a"], [0], gold=[0, 1])  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    GoldError: gold has 2 labels with no ids, ...
    """


@dataclass(frozen=True, eq=False)
class Gold:
    """Known labels: `codes` has an index into the distinct `labels` for each id in `items`.

    `name` is the argument's name for messages, such as "truth". `column` is the source column.
    """

    name: str
    items: Any  # A NumPy array or a pandas index.
    codes: IntArray
    labels: list[Any]
    column: str = ""

    @classmethod
    def from_source(
        cls, source: Any, name: str = "gold", query: GoldQuery = _DEFAULT_QUERY
    ) -> Gold:
        """Parse a mapping, a series, an array or tables. Missing labels are dropped."""
        if isinstance(source, Gold):
            return source
        if source is None or source is False or (isinstance(source, dict | list) and not source):
            return cls(name, to_object_array([]), np.empty(0, np.int32), [])
        column = ""
        if isinstance(source, pd.Series):
            items, labels = source.index, source
        elif isinstance(source, Mapping):
            items, labels = to_object_array(source), to_object_array(source.values())
        elif is_table(source):
            items, labels, column = _read_tables(source, name, query)
        else:
            items, labels = _infer_row_numbers(source, name, query), source
        codes, label_ids = encode_cells(labels)
        return cls(name, items, codes, label_ids.values.tolist(), column).drop_rows(codes < 0)

    def __len__(self) -> int:
        return len(self.codes)

    def normalize_labels(self, classes: Ids, is_multilabel: bool, options: io.Options) -> Gold:
        """Normalize the labels as the votes' were, and drop blanks and abstentions.

        "Cat" or "1.0" becomes the class "cat" or 1 if the match is unique, and 1 becomes "true".
        """
        has_many_labels = len(self.labels) > _MAX_SCANNED_CLASSES
        are_measurements = has_many_labels and set(map(type, self.labels)) <= {int, float}
        if not self or (are_measurements and classes.is_numeric and not options.abstentions):
            return self
        classes_by_key = _group_classes_by_key(classes, self.labels)
        ignored_keys = {"", *map(compute_label_key, options.abstentions)} - classes_by_key.keys()

        def match_class(label: Any) -> object:
            matches = classes_by_key.get(compute_label_key(label), [])
            return matches[0] if len(matches) == 1 else label

        def normalize_answer(answer: Any) -> object:
            may_have_options = is_multilabel or options.tick_separator
            if may_have_options and compute_label_key(answer) not in classes_by_key:
                separator = options.tick_separator or _detect_separator(answer, classes_by_key)
                answer = split_options(answer, separator)
            parts = to_option_list(answer)
            valid_parts = (part for part in parts if compute_label_key(part) not in ignored_keys)
            labels = tuple(map(match_class, valid_parts))
            if not labels and (parts or not is_multilabel):  # Multi-label gold may be empty.
                return None
            if not is_multilabel and len(labels) != 1:
                raise GoldError(f"each vote has one label, so the gold must too, not {answer!r}")
            return labels if is_multilabel else labels[0]

        normalized_labels = list(map(normalize_answer, self.labels))
        distinct_labels = dict.fromkeys(label for label in normalized_labels if label is not None)
        code_by_label = {label: code for code, label in enumerate(distinct_labels)}
        codes = np.array([code_by_label.get(label, -1) for label in normalized_labels])[self.codes]
        return replace(self, codes=codes, labels=list(distinct_labels)).drop_rows(codes < 0)

    def select_option(self, aliases: list[Any]) -> Gold:
        """Convert multi-label gold to whether each answer has the option with these names."""
        names = set(map(to_canonical_text, aliases))
        is_selected = [
            any(to_canonical_text(option) in names for option in to_option_list(answer))
            for answer in self.labels
        ]
        codes = np.array(is_selected, np.int32)[self.codes]
        return replace(self, codes=codes, labels=[False, True])

    def match_items(self, ids: Ids) -> tuple[IntArray, BoolArray]:
        """Return each id's index into `labels` or -1, and which of `items` are among the ids."""
        indices, codes = ids.find_codes(self.items), np.full(len(ids) + 1, -1, np.int32)
        codes[indices] = self.codes
        if len(conflicts := np.flatnonzero((codes[indices] != self.codes) & (indices >= 0))):
            self._raise_conflict(ids.take(indices[conflicts[:1]]).values.tolist()[0])
        return codes[:-1], indices >= 0

    def to_dict(self) -> dict[Any, Any]:
        items, labels = self.items.tolist(), to_object_array(self.labels)[self.codes].tolist()
        label_by_item = dict(zip(items, labels, strict=True))
        if len(label_by_item) < len(items):
            for item, label in zip(items, labels, strict=True):
                if label_by_item[item] != label:
                    self._raise_conflict(item)
        return label_by_item

    def drop_rows(self, mask: BoolArray) -> Gold:
        if not mask.any():
            return self
        return replace(self, items=self.items[~mask], codes=self.codes[~mask])

    def _raise_conflict(self, item: Any) -> NoReturn:
        raise GoldError(f"{self.name} gives two different labels to item {item!r}; remove one")


def is_table(gold: Any) -> bool:
    """Return whether `gold` is a frame, a path or a list of paths, and not the labels."""
    if isinstance(gold, list | tuple):
        return any(map(_is_file_name, gold[:_MAX_INSPECTED_PATHS])) and all(map(io.is_path, gold))
    # Inspect the type, since a lazy frame resolves its schema when `columns` is read.
    return io.is_path(gold) or any(hasattr(type(gold), n) for n in ("columns", "column_names"))


def _is_file_name(name: Any) -> bool:
    """A string in a list may also be a label, so it must have a known file extension."""
    if not isinstance(name, str):
        return io.is_path(name)
    return Path(name.lower().removesuffix(".gz")).suffix[1:] in FILE_FORMATS


def _read_tables(source: Any, name: str, query: GoldQuery) -> tuple[ObjectArray, ObjectArray, str]:
    """Return the item ids, their labels, and the names of the label columns."""
    tables = source if isinstance(source, list | tuple) else [source]
    contents = [io.read_gold(table, query) for table in tables]
    pairs = [pair for table_pairs, _ in contents for pair in table_pairs]
    if not pairs and query.question is None:
        raise GoldError(f"{name} contains no labels; add some to the table, or omit {name}=")
    items = to_object_array(item for item, _ in pairs)
    labels = to_object_array(label for _, label in pairs)
    ids = query.items
    items = match_ids(items, ids) if ids else items
    # Ids from a file are stripped of whitespace, but the votes' ids from a frame are not.
    if ids and not ids.is_numeric and (is_unmatched := ids.find_codes(items) < 0).any():
        id_by_text = {normalize_id(item): item for item in ids.values.tolist()}
        originals = (id_by_text.get(item, item) for item in items[is_unmatched])
        items[is_unmatched] = to_object_array(originals)
    return items, labels, ", ".join(dict.fromkeys(column for _, column in contents))


def _infer_row_numbers(labels: Any, name: str, query: GoldQuery) -> IntArray:
    """Return the item id of each label in an array. Rows start at 0 in memory and 1 in a file."""
    is_sequence = isinstance(labels, Sized) and not isinstance(labels, bytes | Set)
    if not is_sequence or getattr(labels, "ndim", 1) != 1:
        raise TypeError(
            f"{name} must be a dict or a pandas series of labels by item id, an array with a label "
            f"for each row, or a frame or a file with items and labels, not {type(labels).__name__}"
        )
    if ids := query.items:
        for first_row in 0, 1:
            rows = np.arange(first_row, first_row + len(labels))
            is_item = ids.find_codes(rows) >= 0
            if is_item.sum() == len(ids) and is_item[0] and is_item[-1]:
                return rows
    raise GoldError(
        f"{name} has {len(labels):,} labels with no ids, and the item ids are not their row "
        "numbers; pass a dict or a pandas series indexed by item id"
    )


def _detect_separator(cell: Any, option_keys: Collection[str]) -> str:
    """Return the separator that splits `cell` into known options, whose names may have commas."""
    text = cell if isinstance(cell, str) else ""
    for separator in ";,":
        if all(compute_label_key(part) in option_keys for part in text.split(separator)):
            return separator
    return "|"


def _group_classes_by_key(classes: Ids, labels: list[Any]) -> dict[str, list[Any]]:
    """Group the classes by normalized key. Of many numbers, only those in `labels` are used."""
    candidates = classes.values
    if classes.is_numeric and len(classes) > _MAX_SCANNED_CLASSES:
        values = [parse_number(compute_label_key(label)) for label in labels]
        numbers = [value for value in values if not isinstance(value, str)]
        candidates = candidates[np.isin(candidates, numbers)]
    groups: dict[str, list[Any]] = {}
    for label in candidates.tolist():
        groups.setdefault(compute_label_key(label), []).append(label)
    for keys, synonyms in permutations(_BOOLEAN_KEYS):
        if groups.keys() == set(keys):
            groups |= {synonym: groups[key] for synonym, key in zip(synonyms, keys, strict=True)}
    return groups
