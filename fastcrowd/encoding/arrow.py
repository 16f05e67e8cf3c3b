"""Conversion of columns to and from Arrow.

pyarrow's own conversions, such as `pa.array` and `to_numpy`, import pandas, which takes a quarter
of a command's time on a small file. These functions convert the common types without it.
"""

import sys
from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from fastcrowd._runtime.arrays import Array, BoolArray
from fastcrowd._runtime.jit import is_small

_MAX_PYTHON_VALUES = 20


def to_arrow(column: Any) -> pa.ChunkedArray | None:
    """Convert `column` to Arrow, or return None if its values have no common Arrow type."""
    if hasattr(column, "to_arrow"):  # A polars series.
        column = column.to_arrow()
    elif not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = _convert_values(column)
        except pa.ArrowException, OverflowError, TypeError, UnicodeError:
            return None
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _should_avoid_pandas(length: int) -> bool:
    """Whether a conversion in Python is cheaper than pyarrow's, including any import of pandas."""
    return length <= _MAX_PYTHON_VALUES or (is_small(length) and "pandas" not in sys.modules)


def _convert_values(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, np.ndarray) and not column.dtype.isnative:
        column = column.astype(column.dtype.newbyteorder("="))
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "iufb":
        return from_numpy(column, np.isnan(column) if column.dtype.kind == "f" else None)
    if isinstance(column, list | np.ndarray) and _should_avoid_pandas(len(column)):
        types = set(map(type, column))
        if types - {NoneType} == {str}:
            return from_strings(column)
        if types == {int}:
            return from_numpy(np.array(column, np.int64))
    return pa.array(column, from_pandas=True)


def from_numpy(values: Array, is_null: BoolArray | None = None) -> pa.Array:
    """Convert numbers or booleans to Arrow."""
    data = _pack_bits(values) if values.dtype == bool else pa.py_buffer(values.ravel())
    buffers = [None if is_null is None else _pack_bits(~is_null), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_strings(strings: Sequence[str | None] | Array) -> pa.Array:
    """Convert text to a large_string array."""
    parts = [(string or "").encode() for string in strings]
    offsets = pa.py_buffer(np.cumsum([0, *map(len, parts)]))
    validity = _pack_bits(np.array([string is not None for string in strings], bool))
    buffers = [validity, offsets, pa.py_buffer(b"".join(parts))]
    return pa.Array.from_buffers(pa.large_string(), len(parts), buffers)


def _pack_bits(flags: BoolArray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def to_numpy(array: pa.Array | pa.ChunkedArray) -> Array:
    """Convert an array that has no nulls. The result may be a read-only view."""
    if _should_avoid_pandas(len(array)):
        if is_text(array.type):
            return np.array(array.to_pylist(), object)
        if pa.types.is_boolean(array.type):
            return to_numpy(array.cast(pa.uint8())).view(bool)
        is_chunked = isinstance(array, pa.ChunkedArray)
        if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
            return np.from_dlpack(array.combine_chunks() if is_chunked else array)
    return array.to_numpy(zero_copy_only=False)


def get_value_type(data_type: pa.DataType) -> pa.DataType:
    """Return the value type of a dictionary type, and any other type unchanged."""
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())
