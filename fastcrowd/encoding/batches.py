"""Streaming encoding of a column that is read in batches."""

import numpy as np
import pyarrow as pa

from fastcrowd._runtime.arrays import IntArray
from fastcrowd.encoding.arrow import get_value_type, is_text
from fastcrowd.encoding.columns import encode_column, insert_missing_codes
from fastcrowd.encoding.dictionary import Dictionary, ensure_capacity
from fastcrowd.encoding.ids import Encoded, Ids, gather_by_code
from fastcrowd.encoding.integers import encode_integers
from fastcrowd.encoding.text import encode_suffixes, encode_unique_text, get_prefix, parse_suffixes

_MAX_BUFFERED_ROWS = 1 << 21  # Up to this length, encoding the whole column at once is faster.
_TEXT = pa.large_string()


class BatchEncoder:
    """Encodes batches of one Arrow type, storing an int32 for each row and each distinct value.

    The int32 is the number itself while all values are 32-bit integers, or a common prefix and a
    numeric suffix. Otherwise it is a dictionary code.
    """

    def __init__(self) -> None:
        self._batches: list[pa.Array] = []
        self._n_rows, self._prefix = 0, get_prefix("")
        self._dictionary: Dictionary | None = None
        # One array, because the allocator would not return many small ones to the system.
        self._keys: IntArray = np.empty(0, np.int32)
        self._n_keys = 0

    def add(self, batch: pa.Array | pa.ChunkedArray) -> None:
        self._batches += getattr(batch, "chunks", [batch])
        self._n_rows += len(batch)
        value_type = get_value_type(batch.type)
        self._type = _TEXT if is_text(value_type) else value_type
        is_numeric = pa.types.is_integer(value_type) or pa.types.is_floating(value_type)
        if self._n_rows > _MAX_BUFFERED_ROWS and (is_numeric or is_text(value_type)):
            for values in filter(len, self._batches):
                keys = self._compute_keys(values.cast(self._type))
                start, self._n_keys = self._n_keys, self._n_keys + len(keys)
                self._keys = ensure_capacity(self._keys, start, self._n_keys)
                self._keys[start : self._n_keys] = keys
            self._batches.clear()

    def finish_encoding(self) -> Encoded:
        if not self._n_keys:
            return encode_column(pa.chunked_array(self._batches) if self._batches else [])
        if self._dictionary is None:
            return self._encode_numbers()
        distinct_values, self._dictionary = self._dictionary.finish_encoding(), None
        has_text = distinct_values.type == _TEXT and len(distinct_values)
        ranks, ids = (
            encode_unique_text(distinct_values) if has_text else encode_column(distinct_values)
        )
        keys = self._keys[: self._n_keys]
        return Encoded(gather_by_code(np.append(ranks, np.int32(-1)), keys, out=keys), ids)

    def _compute_keys(self, values: pa.Array) -> IntArray:
        if self._dictionary is None:
            if (numbers := self._parse_int32(values)) is not None:
                return numbers
            self._dictionary = Dictionary(self._type)
            if self._n_keys:
                self._keys, ids = self._encode_numbers()
                self._dictionary.add(pa.array(ids.data))
        if not values.null_count:
            return self._dictionary.add(values)
        codes = self._dictionary.add(values.drop_null())
        return insert_missing_codes(codes, values.is_valid().to_numpy(zero_copy_only=False))

    def _parse_int32(self, values: pa.Array) -> IntArray | None:
        if values.null_count or pa.types.is_floating(self._type):
            return None
        has_text = self._type == _TEXT
        if has_text and not self._n_keys:
            self._prefix = get_prefix(values[0].as_py())
        numbers = parse_suffixes([values], self._prefix) if has_text else values.to_numpy()
        if numbers is None or int(numbers.min()) < -(2**31) or int(numbers.max()) >= 2**31:
            return None
        return numbers

    def _encode_numbers(self) -> Encoded:
        numbers = self._keys[: self._n_keys]
        del self._keys
        if self._type == _TEXT:
            return encode_suffixes(numbers, self._prefix)
        codes, ids = encode_integers(numbers)
        return Encoded(codes, Ids(ids.data.astype(self._type.to_pandas_dtype())))
