"""Encoding of any column type, and operations that combine encoded columns."""

from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import Array, BoolArray, IntArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.encoding.arrow import get_value_type, is_text, to_arrow, to_numpy
from fastcrowd.encoding.ids import Encoded, Ids, gather_by_code, to_object_array
from fastcrowd.encoding.integers import encode_integers, is_mostly_distinct
from fastcrowd.encoding.text import encode_text

MAX_CLASSES = 100_000


class TooManyClassesError(ValueError):
    """The label column has more distinct values than the limit."""


def check_column(name: str, column: object) -> None:
    if not isinstance(column, Sized) or isinstance(column, str | bytes | Mapping | Set):
        raise TypeError(
            f"{name} must be a sequence with one value for each vote, not {type(column).__name__}"
        )
    if getattr(column, "ndim", 1) != 1:
        raise ValueError(f"{name} must be one column, not a table or a matrix")


def check_class_count(classes: Ids, max_count: int = MAX_CLASSES, noun: str = "classes") -> None:
    if len(classes) > max_count:
        examples = format_values(classes.take(np.arange(4)).values.tolist(), 3)
        raise TooManyClassesError(
            f"the labels have {len(classes):,} different values ({examples}), and the limit is "
            f"{max_count:,} {noun}; if this column is free text or an id, name another with label="
        )


def estimate_encoding_work(columns: Iterable[Any]) -> float:
    """Estimate the cost of encoding `columns`, in the units of `threads.MIN_PARALLEL_WORK`."""
    raw_columns = (column for column in columns if not isinstance(column, Encoded))
    return sum(len(column) * (0.4 if is_integer_column(column) else 3) for column in raw_columns)


def is_integer_column(column: object) -> bool:
    """Return whether `column` has a NumPy integer or boolean dtype, and no missing values."""
    dtype = getattr(column, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "iub" and not np.ma.isMaskedArray(column)


def encode_column(column: Any, arrow: pa.ChunkedArray | None = None) -> Encoded:
    """Encode a sequence, an array or a series. `arrow` is `to_arrow(column)`, if known."""
    if isinstance(column, Encoded):
        return column
    if is_integer_column(column):
        return encode_integers(_to_native_byte_order(column))
    dtype = getattr(column, "dtype", None)
    is_arrow = isinstance(column, pa.Array | pa.ChunkedArray)
    is_typed = is_arrow or str(dtype) not in ("None", "object")
    arrow = to_arrow(column) if arrow is None else arrow
    is_lossless = arrow is not None and _is_lossless(arrow.type, is_typed)
    codes, ids = _encode_arrow(arrow) if is_lossless else _encode_objects(column)
    is_pandas_dtype = type(dtype).__module__.startswith("pandas")
    return Encoded(codes, Ids(ids.data, dtype if is_pandas_dtype else None))


def encode_integer_columns(columns: list[Any]) -> list[Encoded]:
    """Encode columns of equal length that all satisfy `is_integer_column`.

    Their codes share one allocation. glibc retains freed memory in proportion to the largest
    allocation so far, so the next call has fewer page faults.
    """
    codes = np.empty((len(columns), len(columns[0])), np.int32)
    tasks = list(zip(map(_to_native_byte_order, columns), codes, strict=True))
    work = estimate_encoding_work(columns)
    return threads.run_tasks(lambda task: encode_integers(*task), tasks, work)


def encode_labels(column: Any, arrow: pa.ChunkedArray | None = None) -> Encoded:
    """Encode labels, with the classes in sorted order, or in an ordered categorical's order."""
    labels = encode_column(column, arrow)
    is_ordered_categorical = getattr(labels.ids.dtype, "ordered", False)
    if labels.ids.is_numeric and not is_ordered_categorical:
        return labels  # Numbers are already sorted, and measurements have no class limit.
    check_class_count(labels.ids)
    classes = labels.ids.values.tolist()
    order: IntArray
    if is_ordered_categorical:
        order = np.argsort(labels.ids.dtype.categories.get_indexer(classes))
    else:
        order = _argsort_objects(classes)
    return labels if (np.diff(order) > 0).all() else labels.reorder_codes(order)


def encode_constant(value: object, n_rows: int) -> Encoded:
    """Encode `n_rows` copies of `value`. None encodes as missing."""
    (code,), ids = encode_column([value])
    return Encoded(np.full(n_rows, code, np.int32), ids)


def insert_missing_codes(present_codes: IntArray, is_present: BoolArray) -> IntArray:
    codes = np.full(len(is_present), -1, np.int32)
    codes[is_present] = present_codes
    return codes


def recode_column(column: Encoded, new_codes: IntArray) -> IntArray:
    """Return the codes of `column`, with each code k replaced by `new_codes[k]`."""
    return gather_by_code(np.append(new_codes, np.int32(-1)), column.codes)


def concatenate_columns(columns: Sequence[Encoded]) -> Encoded:
    """Concatenate `columns`. Only their distinct values are encoded again."""
    distinct_values = [column.ids.data for column in columns if len(column.ids)]
    data_types = {
        data.type if isinstance(data, pa.Array) else data.dtype for data in distinct_values
    }
    if len(data_types) != 1:
        values = (value for column in columns for value in column.ids.values.tolist())
        merged_column = encode_column(to_object_array(values))
    elif isinstance(distinct_values[0], pa.Array):
        merged_column = encode_column(pa.chunked_array(distinct_values))
    else:
        merged_column = encode_column(np.concatenate(distinct_values))
    offsets = np.cumsum([len(column.ids) for column in columns[:-1]])
    new_codes = np.split(merged_column.codes, offsets)
    codes = list(map(recode_column, columns, new_codes, strict=True))
    return Encoded(np.concatenate(codes), merged_column.ids)


def combine_columns(columns: Sequence[Encoded]) -> Encoded:
    """Combine `columns` into one column of tuples, with codes in lexicographic order.

    A missing value is None in its tuple. A row is missing if all of its values are.

    >>> combine_columns([encode_column(["b", "a"]), encode_column([1, 2])]).ids.values.tolist()
    [('a', 2), ('b', 1)]
    """
    if len(columns) == 1:
        return columns[0]
    is_present = np.any([column.codes >= 0 for column in columns], axis=0)
    rows = np.flatnonzero(is_present)
    codes: IntArray = np.zeros(len(rows), np.int32)
    for column in columns:
        pairs = codes.astype(np.int64) * (len(column.ids) + 1) + column.codes[rows]
        codes, distinct_values = encode_integers(pairs)
    row_by_code = np.empty(len(distinct_values), np.int64)
    row_by_code[codes] = rows
    fields = (column.ids.decode(column.codes[row_by_code]).tolist() for column in columns)
    keys = to_object_array(zip(*fields, strict=True))
    return Encoded(insert_missing_codes(codes, is_present), Ids(keys))


def split_key(ids: Ids, n_parts: int) -> list[Encoded]:
    """Invert `combine_columns`: return `n_parts` columns, with one row for each of `ids`."""
    return [encode_column([key[part] for key in ids.values]) for part in range(n_parts)]


def _to_native_byte_order(column: Any) -> Array:
    return np.asarray(column, column.dtype.newbyteorder("="))


def _is_lossless(data_type: pa.DataType, is_typed: bool) -> bool:
    """Return whether values round-trip through `data_type`, which is inferred unless `is_typed`."""
    if getattr(get_value_type(data_type), "extension_name", "").startswith("pandas."):
        return False  # Only pandas restores intervals and periods.
    return is_typed or is_text(data_type) or data_type in (pa.int64(), pa.float64(), pa.bool_())


def _encode_arrow(column: pa.ChunkedArray) -> Encoded:
    if column.null_count == len(column):
        return Encoded(np.full(len(column), -1, np.int32), Ids(to_object_array([])))
    if pa.types.is_dictionary(column.type):
        return _encode_dictionary(column.combine_chunks())
    if column.type == pa.string_view():
        return _encode_arrow(column.cast(pa.large_string()))
    if column.null_count:
        codes, ids = _encode_arrow(column.drop_null())
        return Encoded(insert_missing_codes(codes, to_numpy(column.is_valid())), ids)
    if is_text(column.type):
        return encode_text(column)
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return encode_integers(to_numpy(column))
    if pa.types.is_floating(column.type):
        return _encode_floats(to_numpy(column))
    return _encode_objects(column.to_pylist())


def _encode_dictionary(column: pa.DictionaryArray) -> Encoded:
    indices = _encode_arrow(pa.chunked_array([column.indices]))
    codes, ids = _encode_arrow(pa.chunked_array([column.dictionary]).take(indices.ids.data))
    return Encoded(recode_column(indices, codes), ids)


def _encode_floats(values: Array) -> Encoded:
    is_present = ~np.isnan(values)
    present_values = values[is_present]
    present_values += 0  # This converts -0.0 to 0.0.
    if is_mostly_distinct(present_values):
        distinct_values, inverse = np.unique(present_values, return_inverse=True)
        return Encoded(insert_missing_codes(inverse, is_present), Ids(distinct_values))
    codes, bit_patterns = encode_integers(present_values.astype(np.float64).view(np.int64))
    distinct_values = bit_patterns.values.view(np.float64).astype(values.dtype)
    unsorted_column = Encoded(insert_missing_codes(codes, is_present), Ids(distinct_values))
    return unsorted_column.reorder_codes(np.argsort(distinct_values))


def _encode_objects(column: Any) -> Encoded:
    try:
        codes, distinct_values = pd.factorize(to_object_array(column))
    except TypeError as error:
        raise TypeError(f"ids and labels must be single values such as text: {error}") from None
    order = _argsort_objects(list(distinct_values))
    return Encoded(codes.astype(np.int32), Ids(distinct_values)).reorder_codes(order)


def _argsort_objects(values: list[Any]) -> IntArray:
    """Argsort `values`. Mixed types sort as numbers, then text, then the others by `repr`."""

    def get_mixed_key(index: int) -> tuple[int, Any]:
        value = values[index]
        if isinstance(value, Real):
            return 0, value
        return (1, value) if isinstance(value, str) else (2, repr(value))

    try:
        order = sorted(range(len(values)), key=values.__getitem__)
    except TypeError:
        order = sorted(range(len(values)), key=get_mixed_key)
    return np.array(order, np.int64)
