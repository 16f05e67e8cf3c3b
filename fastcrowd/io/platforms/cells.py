"""Conversions from an export's cells to labels. Each runs per distinct value, not per row."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from enum import Enum
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.compute as pc

from fastcrowd._runtime.arrays import BoolArray, FloatArray
from fastcrowd.encoding import Encoded, combine_columns, encode_column
from fastcrowd.encoding.dictionary import get_text_buffers
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.encoding.multilabel import has_tuples, to_option_list
from fastcrowd.io.formats.table_reader import expand_values, is_filled_id
from fastcrowd.io.layouts.statistics import hash_rows
from fastcrowd.io.normalize.labels import parse_number

type Label = Hashable  # A scalar, a tuple of selected options, a `NonVote`, or None if blank.
type Columns = dict[str, Encoded]

_SPAN_KEYS = {"start", "startOffset", "start_offset", "startToken", "token_start"}
_RANK_KEYS = {"ranker", "rank"}
_SAMPLE_SIZE = 1_000
_MIN_FREE_TEXT_VALUES = 20
MAX_DISTINCT_RATIO = 0.8  # Of distinct values to answers, in a categorical column.


class NonVote(Enum):
    """The type of an answer that is not a label for a whole item."""

    SPANS = "spans"
    REGIONS = "regions"
    RANKINGS = "rankings"
    TEXTS = "texts"

    @classmethod
    def from_json(cls, value: Any) -> NonVote:
        while isinstance(value, list | tuple) and value and isinstance(value[0], dict | list):
            value = value[0]
        if not isinstance(value, dict):  # Such as [0, 4, "PERSON"].
            return cls.SPANS if isinstance(value[-1], str) else cls.REGIONS
        if value.keys() & _SPAN_KEYS:
            return cls.SPANS
        return cls.RANKINGS if value.keys() & _RANK_KEYS else cls.REGIONS


def to_label(value: Any) -> Label:
    """Convert a JSON value. A list, or an object of booleans, gives the selected options."""
    if type(value) is str:
        return value
    if isinstance(value, list | tuple):
        is_nested = any(isinstance(element, dict | list) for element in value)
        return NonVote.from_json(value) if is_nested else tuple(value)
    if isinstance(value, dict):
        if not all(isinstance(is_selected, bool) for is_selected in value.values()):
            return NonVote.from_json(value)
        return tuple(option for option, is_selected in value.items() if is_selected)
    return value


def decode_json(cell: object) -> Any:
    """Parse `cell` if it holds a JSON list, object or string; otherwise return it unchanged."""
    if isinstance(cell, str) and cell.startswith(("[", "{", '"')):
        with suppress(json.JSONDecodeError):
            return json.loads(cell)
    return cell


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_true(value: object) -> bool:
    return bool(value) and str(value).strip().lower() in ("true", "1", "1.0")


def encode_as_json(values: Iterable[object]) -> Encoded:
    """Encode a column, with each list or object serialized as JSON text."""
    to_json = json.JSONEncoder(ensure_ascii=False).encode
    return encode_column([to_json(v) if isinstance(v, dict | list) else v for v in values])


def encode_labels(labels: Sequence[Label]) -> Encoded:
    """Encode labels that have few distinct values. Blank ones become missing."""
    index_by_label = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    indices = np.fromiter(map(index_by_label.__getitem__, labels), np.int32, len(labels))
    values = to_object_array(None if is_blank(label) else label for label in index_by_label)
    return encode_column(values).take(indices)


def map_values(column: Encoded, convert: Callable[[Any], Label], triggers: str = "") -> Encoded:
    """Apply `convert` to each non-blank value. Skip text with no character of `triggers`."""
    if triggers and isinstance(texts := column.ids.data, pa.Array):
        text_bytes = get_text_buffers(texts.cast(pa.large_string()))[1].tobytes()
        if not any(character.encode() in text_bytes for character in triggers):
            return clear_blanks(column)
    labels = [None if is_blank(value) else convert(value) for value in column.ids.values.tolist()]
    return expand_values(column, encode_labels(labels))


def clear_blanks(column: Encoded) -> Encoded:
    """Mark empty and whitespace-only cells as missing."""
    if column.ids.is_numeric or (is_filled := is_filled_id(column.ids)).all():
        return column
    return column.reorder_codes(np.flatnonzero(is_filled))


def keep_rows(column: Encoded, mask: BoolArray) -> Encoded:
    """Mark the cells outside `mask` as missing."""
    rows = np.flatnonzero(mask)
    return column.select(rows).scatter_rows(rows, len(column.codes))


def overlay_columns(base: Encoded, override: Encoded) -> Encoded:
    """Select each cell from `override`, or from `base` where `override` is missing."""
    codes = np.where(override.codes < 0, base.codes, override.codes + np.int32(len(base.ids)))
    return encode_labels([*base.ids.values, *override.ids.values, None]).take(codes)


def match_keywords(column: Encoded, *keywords: str) -> BoolArray:
    return column.match_rows(lambda cell: str(cell).strip().lower() in keywords)


def parse_numbers(column: Encoded) -> FloatArray:
    """Convert cells to floats, with NaN for those that are not numbers."""
    values = pd.to_numeric(column.ids.values, errors="coerce").astype(float)
    return np.append(values, np.nan)[column.codes]


def parse_timestamps(column: Encoded, time_format: str | None = None) -> FloatArray:
    """Convert ISO 8601 text, or text in a `strptime` format, to Unix seconds; otherwise NaN."""
    if isinstance(values := column.ids.data, pa.Array):
        with suppress(pa.ArrowInvalid):  # Arrow is much faster than pandas, but stricter.
            if time_format:
                values = pc.strptime(values, time_format, "s", error_is_null=True)
            else:
                values = pc.utf8_rtrim(values, "Z").cast(pa.timestamp("us"))
        values = values.to_numpy(zero_copy_only=False)
    times = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
    seconds = (times - pd.Timestamp(0, tz="UTC")).total_seconds()
    return np.append(seconds, np.nan)[column.codes]


def divide_by_page_size(seconds: FloatArray, *page_key: Encoded) -> FloatArray:
    """Divide each row's `seconds` by the number of tasks that were submitted on its page."""
    pages = encode_column(hash_rows(*(column.codes for column in page_key))).codes
    return seconds / np.where(page_key[-1].codes < 0, 1, np.bincount(pages)[pages])


def count_distinct_pairs(first: Encoded, second: Encoded) -> int:
    """Count the distinct pairs of cells in which neither is missing."""
    is_complete = (first.codes >= 0) & (second.codes >= 0)
    return len(encode_column(hash_rows(first.codes, second.codes)[is_complete]).ids)


def is_multilabel(column: Encoded) -> bool:
    return has_tuples(column) and any(len(to_option_list(v)) > 1 for v in column.ids.values)


def find_non_vote(column: Encoded) -> NonVote | None:
    labels = [] if column.ids.is_plain else column.ids.values.tolist()
    return next((label for label in labels if isinstance(label, NonVote)), None)


def resolve_empty_selections(column: Encoded, is_displayed: BoolArray | bool = False) -> Encoded:
    """Decide whether selecting no option is an answer.

    In a multi-label column it is, and a blank cell where `is_displayed` becomes the empty tuple.
    In any other column, an empty tuple becomes missing.
    """
    if is_multilabel(column):
        return column if is_displayed is False else fill_empty_selections(column, is_displayed)
    has_empty = has_tuples(column) and () in column.ids.values.tolist()
    return map_values(column, lambda label: None if label == () else label) if has_empty else column


def fill_empty_selections(column: Encoded, mask: BoolArray | bool) -> Encoded:
    """Replace the missing cells in `mask` by the empty tuple."""
    codes = np.where((column.codes < 0) & mask, np.int32(len(column.ids)), column.codes)
    return encode_labels([*column.ids.values, (), None]).take(codes)


def merge_checkboxes(checkboxes: Columns) -> Encoded:
    """Merge a column per option into tuples of the options whose cell is not blank, False or 0."""

    def get_selected(row: Any) -> tuple[str, ...]:
        states = row if isinstance(row, tuple) else [row]
        return tuple(compress(checkboxes, (state not in (None, "0", 0) for state in states)))

    return map_values(combine_columns(list(checkboxes.values())), get_selected)


def split_options(cell: Any, separator: str) -> Label:
    """Split text at `separator`, unless a part would be empty, as in "C#"."""
    options = cell.split(separator) if isinstance(cell, str) else ()
    return tuple(options) if len(options) > 1 and all(options) else cell


def split_recurring_options(column: Encoded, pattern: str, force: bool = False) -> Encoded:
    """Split at `pattern`, which may also be punctuation, if the parts recur in other answers."""
    texts = [value for value in column.ids.values.tolist() if isinstance(value, str)]
    options_by_text = {text: tuple(re.split(pattern, text)) for text in texts}
    counts = Counter(option for options in options_by_text.values() for option in set(options))
    has_recurring_options = any(
        len(options) > 1
        and all(counts[option] > 1 for option in options)
        and any(option in options_by_text for option in options)
        for options in options_by_text.values()
    )
    if not (force or has_recurring_options):
        return column
    return map_values(column, lambda value: options_by_text.get(value, value))


def sample_text_labels(column: Encoded) -> set[str]:
    """Return the casefolded non-numeric labels, from about `_SAMPLE_SIZE` values at most."""
    answers = column.ids.values[:: max(len(column.ids) // _SAMPLE_SIZE, 1)].tolist()
    labels = (label for answer in answers for label in to_option_list(answer))
    values = (parse_number(label.strip()) for label in labels if isinstance(label, str))
    return {value.casefold() for value in values if isinstance(value, str)}


def is_free_text(column: Encoded) -> bool:
    """Check whether the answers are text that rarely repeats."""
    max_categories = MAX_DISTINCT_RATIO * np.count_nonzero(column.codes >= 0)
    has_high_cardinality = len(column.ids) > max(_MIN_FREE_TEXT_VALUES, max_categories)
    return has_high_cardinality and len(sample_text_labels(column)) > _MIN_FREE_TEXT_VALUES
