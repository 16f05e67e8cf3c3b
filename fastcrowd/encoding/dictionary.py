"""An incremental hash table that assigns codes in order of first occurrence.

Arrow's dictionary encoder discards its table after each call, so it cannot stream batches.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastcrowd._runtime.arrays import Array, ByteArray, IntArray
from fastcrowd._runtime.jit import get_index_range, inline_function, kernel, signed, unsigned
from fastcrowd._runtime.primitives import load_word, prefetch
from fastcrowd.encoding.ids import as_read_only

_ROWS_PER_RESERVE = 1 << 15
_PREFETCH_ROWS = 256  # Rows whose cache misses overlap.
_MAX_CACHED_VALUES = 1 << 14  # A table of this size fits in the CPU cache.
_MAX_PREFETCH_BYTES = 256
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64  # 2^64 over the golden ratio, as a signed integer.
_LOW_BITS = 2**32 - 1


class ByteStrings(NamedTuple):
    """Variable-length values: value k is `data[offsets[k] : offsets[k + 1]]`."""

    offsets: IntArray
    data: ByteArray


def get_text_buffers(text: pa.Array) -> ByteStrings:
    """Return views of the buffers of a large_string array."""
    _, offsets, data = text.buffers()
    return ByteStrings(
        as_read_only(np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)),
        as_read_only(np.frombuffer(data or b"", np.uint8)),
    )


class Dictionary:
    """An open-addressing table of large_string or numeric values, stored as bytes.

    A slot is `hash << 32 | code + 1`, or 0 if it is empty.
    """

    def __init__(self, data_type: pa.DataType) -> None:
        self._type, self._size = data_type, 0
        self._slots = np.zeros(0, np.int64)
        self._offsets, self._data = np.zeros(1, np.int64), np.empty(0, np.uint8)

    def add(self, values: pa.Array | pa.ChunkedArray) -> IntArray:
        """Insert `values`, which must have no nulls, and return their codes."""
        codes, row = np.empty(len(values), np.int32), 0
        for chunk in getattr(values, "chunks", [values]):
            for start in range(0, len(chunk), _ROWS_PER_RESERVE):
                batch = chunk.slice(start, _ROWS_PER_RESERVE)
                keys, batch_codes = self._get_buffers(batch), codes[row : row + len(batch)]
                self._reserve_capacity(len(batch), keys.offsets[-1] - keys.offsets[0])
                stored = ByteStrings(self._offsets, self._data)
                self._size = _insert_keys(keys, self._slots, stored, self._size, batch_codes)
                row += len(batch)
        return codes

    def finish_encoding(self) -> pa.Array:
        """Free the table, and return the distinct values in code order."""
        del self._slots
        offsets, data = self._offsets[: self._size + 1], self._data[: self._offsets[self._size]]
        buffers = [offsets, data] if self._type == pa.large_string() else [data]
        return pa.Array.from_buffers(self._type, self._size, [None, *map(pa.py_buffer, buffers)])

    def _get_buffers(self, batch: pa.Array) -> ByteStrings:
        if self._type == pa.large_string():
            return get_text_buffers(batch)
        offsets = np.arange(len(batch) + 1) * self._type.byte_width
        return ByteStrings(as_read_only(offsets), as_read_only(batch.to_numpy().view(np.uint8)))

    def _reserve_capacity(self, n_values: int, n_bytes: int) -> None:
        max_size, used_bytes = self._size + n_values, self._offsets[self._size]
        if max_size >= 2**31:
            raise ValueError("a column has 2**31 or more distinct ids; pass a Dask frame instead")
        self._offsets = ensure_capacity(self._offsets, self._size + 1, max_size + 1)
        self._data = ensure_capacity(self._data, used_bytes, used_bytes + n_bytes)
        if 2 * max_size > len(self._slots):
            slots = np.zeros(1 << (2 * max_size).bit_length(), np.int64)
            _rehash_slots(self._slots, slots)
            self._slots = slots


def ensure_capacity(array: Array, n_used: int, capacity: int) -> Array:
    """Return `array` if it has `capacity`, or else a larger one with its first `n_used` values."""
    if capacity <= len(array):
        return array
    resized_array = np.empty(2 * capacity, array.dtype)  # Untouched pages use no memory.
    resized_array[:n_used] = array[:n_used]
    return resized_array


@inline_function
def _load_tail(data: ByteArray, start: int, stop: int) -> int:
    """Load the last eight bytes of `data[start:stop]`, or all if it has fewer."""
    if stop >= 8 and start < stop:
        return signed(unsigned(load_word(data, stop - 8)) >> unsigned(8 * max(start + 8 - stop, 0)))
    word = 0
    for index in range(start, stop):  # A whole word would start before the buffer.
        word |= signed(data[index]) << (8 * (index - start))
    return word


@inline_function
def _mix_word(state: int, word: int) -> int:
    state = (state ^ word) * _HASH_MULTIPLIER
    return state ^ ((state >> 32) & _LOW_BITS)


@inline_function
def _hash_value(values: ByteStrings, index: int) -> int:
    start, stop = values.offsets[unsigned(index)], values.offsets[unsigned(index + 1)]
    state = _mix_word(stop - start, _load_tail(values.data, start, stop))
    while start < stop - 8:
        state, start = _mix_word(state, load_word(values.data, start)), start + 8
    return ((state * _HASH_MULTIPLIER) >> 32) & _LOW_BITS


@inline_function
def _is_equal(keys: ByteStrings, row: int, stored: ByteStrings, code: int) -> bool:
    start, stop = keys.offsets[unsigned(row)], keys.offsets[unsigned(row + 1)]
    stored_start, stored_stop = stored.offsets[unsigned(code)], stored.offsets[unsigned(code + 1)]
    if stop - start != stored_stop - stored_start:
        return False
    if _load_tail(keys.data, start, stop) != _load_tail(stored.data, stored_start, stored_stop):
        return False
    while start < stop - 8 and load_word(keys.data, start) == load_word(stored.data, stored_start):
        start, stored_start = start + 8, stored_start + 8
    return start >= stop - 8


@inline_function
def _find_slot(slots: IntArray, slot: int, key_hash: int) -> int:
    """Probe linearly from `slot` to the first slot that is empty or has `key_hash`."""
    slot &= len(slots) - 1
    while slots[unsigned(slot)] and (slots[unsigned(slot)] >> 32) & _LOW_BITS != key_hash:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _rehash_slots(old_slots: IntArray, new_slots: IntArray) -> None:
    for entry in old_slots:
        if entry:
            new_slots[unsigned(_find_slot(new_slots, entry >> 32, -1))] = entry


@kernel
def _insert_keys(
    keys: ByteStrings, slots: IntArray, stored: ByteStrings, size: int, codes: IntArray
) -> int:
    """Write the code of each key, append new keys to `stored`, and return the new `size`."""
    one, hashes = unsigned(1), np.empty(_PREFETCH_ROWS, np.int64)
    for first_row in range(0, len(codes), _PREFETCH_ROWS):
        rows = get_index_range(first_row, min(first_row + _PREFETCH_ROWS, len(codes)))
        for row in rows:
            hashes[row - unsigned(first_row)] = key_hash = _hash_value(keys, signed(row))
            prefetch(slots, key_hash & (len(slots) - 1))
        if size > _MAX_CACHED_VALUES:  # Prefetch the stored value that each key's hash matches.
            for row in rows:
                key_hash = hashes[row - unsigned(first_row)]
                codes[row] = slots[unsigned(_find_slot(slots, key_hash, key_hash))] & _LOW_BITS
                prefetch(stored.offsets, codes[row] - 1)
            for row in rows:
                start = stored.offsets[unsigned(max(codes[row] - 1, 0))]
                length = min(keys.offsets[row + one] - keys.offsets[row], _MAX_PREFETCH_BYTES)
                for offset in range(start, start + length - 1, 64):
                    prefetch(stored.data, offset)
                prefetch(stored.data, start + length - 1)
        for row in rows:
            key_hash = hashes[row - unsigned(first_row)]
            slot = key_hash - 1
            while True:
                slot = _find_slot(slots, slot + 1, key_hash)
                code = (slots[unsigned(slot)] & _LOW_BITS) - 1
                if code < 0 or _is_equal(keys, signed(row), stored, code):
                    break
            if code < 0:
                code, size = size, size + 1
                slots[unsigned(slot)] = (key_hash << 32) | size
                source, target = keys.offsets[row], stored.offsets[unsigned(code)]
                length = keys.offsets[row + one] - source
                stored.offsets[unsigned(size)] = target + length
                for offset in get_index_range(0, length):
                    stored.data[unsigned(target) + offset] = keys.data[unsigned(source) + offset]
            codes[row] = code
    return size
