"""Encoding of multi-label answers, in which each option is a binary question."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd.encoding import Encoded, Ids, encode_column, encode_labels, recode_column, to_arrow
from fastcrowd.encoding.columns import check_class_count, is_integer_column
from fastcrowd.encoding.ids import to_object_array

COLLECTION_TYPES = (list, tuple, set, frozenset, np.ndarray)
_MAX_OPTIONS = 2_000  # Each option has a separate graph, with one vote for every answer.


class MultiLabels(NamedTuple):
    """The option and row of each selection, and a mask of the rows with an answer, even empty."""

    options: Encoded
    rows: IntArray
    answered: BoolArray

    @property
    def ids(self) -> Ids:
        return self.options.ids

    @property
    def is_complete(self) -> bool:
        return bool(self.answered.all())

    def select(self, row_mask: BoolArray) -> MultiLabels:
        """Return the rows in `row_mask`, and drop the options that they do not select."""
        selection_mask = row_mask[self.rows]
        rows = (np.cumsum(row_mask) - 1)[self.rows[selection_mask]]
        return MultiLabels(self.options.select(selection_mask), rows, self.answered[row_mask])

    def iter_indicators(self) -> Iterator[IntArray]:
        """Yield an indicator for each option: 1 in the rows that select it, and 0 elsewhere."""
        for option in range(len(self.ids)):
            indicator = np.zeros(len(self.answered), np.int32)
            indicator[self.rows[self.options.codes == option]] = 1
            yield indicator


def to_option_list(answer: object) -> list[Any]:
    return list(answer) if isinstance(answer, COLLECTION_TYPES) else [answer]


def encode_cells(column: Any) -> Encoded:
    """Encode a column whose cells may be lists, tuples or sets. Each becomes one tuple."""
    if isinstance(column, Encoded) or is_integer_column(column):
        return encode_column(column)
    arrow = to_arrow(column)
    if arrow is not None and not pa.types.is_nested(arrow.type):
        return encode_column(column, arrow)
    is_arrow_backed = hasattr(column, "to_pylist") or hasattr(column, "to_arrow")
    cells = arrow.to_pylist() if arrow is not None and is_arrow_backed else column
    hashable_cells = (tuple(cell) if isinstance(cell, COLLECTION_TYPES) else cell for cell in cells)
    return encode_column(to_object_array(hashable_cells))


def has_tuples(column: Encoded) -> bool:
    values = column.ids.data
    has_objects = isinstance(values, np.ndarray) and values.dtype == object
    return has_objects and any(isinstance(value, tuple) for value in values)


def encode_answers(column: Any) -> Encoded | MultiLabels:
    """Encode labels as multi-label answers if any is a collection, and otherwise as classes."""
    answers = encode_cells(column)
    if not has_tuples(answers):
        return encode_labels(answers)
    option_lists = [to_option_list(answer) for answer in answers.ids.values]
    options = encode_labels([option for answer in option_lists for option in answer])
    check_class_count(options.ids, _MAX_OPTIONS, "options")
    lengths = np.array([*map(len, option_lists), 0])  # Code -1, a missing answer, has length 0.
    rows = np.repeat(np.arange(len(answers.codes)), lengths[answers.codes])
    offset_from_end = np.cumsum(lengths[answers.codes])[rows] - np.arange(len(rows))
    codes = options.codes[np.cumsum(lengths)[answers.codes[rows]] - offset_from_end]
    return MultiLabels(Encoded(codes, options.ids), rows, answers.codes >= 0)


def recode_to_classes(answers: Encoded | MultiLabels, classes: list[Any]) -> Encoded | MultiLabels:
    """Recode `answers` as indices into `classes`, which must contain every label."""
    labels = answers.options if isinstance(answers, MultiLabels) else answers
    order, sorted_ids = encode_column(classes)
    ids = sorted_ids.take(order)
    labels = Encoded(recode_column(labels, ids.find_codes(labels.ids.values).astype(np.int32)), ids)
    return answers._replace(options=labels) if isinstance(answers, MultiLabels) else labels
