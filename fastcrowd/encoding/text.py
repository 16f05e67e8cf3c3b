"""Encoding of text columns, directly from Arrow's buffers."""

from collections.abc import Sequence
from string import digits

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from fastcrowd._runtime.arrays import ByteArray, IntArray
from fastcrowd._runtime.jit import is_small, kernel, signed, unsigned
from fastcrowd.encoding.arrow import to_numpy
from fastcrowd.encoding.dictionary import Dictionary, get_text_buffers
from fastcrowd.encoding.ids import Encoded, Ids, as_read_only, gather_by_code
from fastcrowd.encoding.integers import encode_integers

_MAX_DIGITS = 18  # The capacity of an int64.
_ASCII_ZERO = ord("0")


def encode_text(column: pa.ChunkedArray) -> Encoded:
    """Encode text that has no nulls.

    Ids with a common prefix and a numeric suffix, such as "7" or "img12", are sorted by suffix
    and need no hashing. Other text is sorted bytewise.
    """
    column = column.cast(pa.large_string())
    if is_small(len(column)):
        return _encode_with_arrow(column)
    return _encode_numbered(column) or _encode_hashed(column)


def encode_unique_text(text: pa.Array) -> Encoded:
    """Encode a large_string array that has no duplicates, in the order of `encode_text`."""
    return _encode_numbered(pa.chunked_array([text])) or _rank_bytewise(text)


def get_prefix(text: str) -> ByteArray:
    """Return the UTF-8 bytes of `text` without its trailing digits."""
    return as_read_only(np.frombuffer(text.rstrip(digits).encode(), np.uint8))


def parse_suffixes(chunks: list[pa.Array], prefix: ByteArray) -> IntArray | None:
    """Parse the digits after `prefix` in each id, or return None if any id has another form."""
    numbers, row = np.empty(sum(map(len, chunks)), np.int64), 0
    for chunk in filter(len, chunks):
        if not _parse_digits(*get_text_buffers(chunk), prefix, numbers[row : row + len(chunk)]):
            return None
        row += len(chunk)
    return numbers


def encode_suffixes(numbers: IntArray, prefix: ByteArray) -> Encoded:
    """Encode the ids from which `parse_suffixes` returned `numbers`."""
    codes, distinct_ids = encode_integers(numbers)
    sorted_numbers = as_read_only(distinct_ids.values.astype(np.int64, copy=False))
    max_length = len(prefix) + len(str(sorted_numbers[-1]))
    offsets = np.zeros(len(distinct_ids) + 1, np.int64)
    data = np.empty(len(distinct_ids) * max_length, np.uint8)
    _format_digits(sorted_numbers, prefix, offsets, data)
    buffers = pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]])
    return Encoded(codes, Ids(pa.LargeStringArray.from_buffers(len(distinct_ids), *buffers)))


def find_common_prefix[Text: (str, bytes)](values: Sequence[Text]) -> Text:
    """Return the longest common prefix of `values`, which must not be empty."""
    first, last = min(values), max(values)
    mismatches = (index for index in range(len(first)) if first[index] != last[index])
    return first[: next(mismatches, len(first))]


def _encode_with_arrow(column: pa.ChunkedArray) -> Encoded:
    """Compute the codes of `encode_text` without compiling a kernel."""
    dictionary_array = column.combine_chunks().dictionary_encode()
    text, prefix = dictionary_array.dictionary, get_prefix(column[0].as_py())
    order, lengths = to_numpy(pc.sort_indices(text)), np.diff(get_text_buffers(text).offsets)
    has_one_prefix = len(pc.ascii_rtrim(text, digits).unique()) == 1
    if has_one_prefix and lengths.max() <= len(prefix) + _MAX_DIGITS:
        order = order[np.argsort(lengths[order], kind="stable")]  # Fewer digits sort first.
    unsorted_column = Encoded(to_numpy(dictionary_array.indices), Ids(text))
    return unsorted_column.reorder_codes(order.view(np.int64))


def _encode_numbered(column: pa.ChunkedArray) -> Encoded | None:
    prefix = get_prefix(column[0].as_py())
    numbers = parse_suffixes(column.chunks, prefix)
    return None if numbers is None else encode_suffixes(numbers, prefix)


def _encode_hashed(column: pa.ChunkedArray) -> Encoded:
    dictionary = Dictionary(column.type)
    codes = dictionary.add(column)
    ranks, ids = _rank_bytewise(dictionary.finish_encoding())
    return Encoded(gather_by_code(ranks, codes), ids)


def _rank_bytewise(text: pa.Array) -> Encoded:
    """Sort unique `text` by the eight bytes after its common prefix, and break ties in full."""
    extremes = [bound.as_py().encode() for bound in pc.min_max(text).values()]
    sort_keys = np.empty(len(text), np.uint64)
    _load_sort_keys(*get_text_buffers(text), len(find_common_prefix(extremes)), sort_keys)
    order = np.argsort(sort_keys)
    equals_next = np.diff(sort_keys[order]) == 0
    if equals_next.any():
        tie_indices = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
        tied_rows = order[tie_indices]
        order[tie_indices] = tied_rows[pc.sort_indices(text.take(tied_rows)).to_numpy()]
    return Encoded(np.arange(len(text), dtype=np.int32), Ids(text)).reorder_codes(order)


@kernel
def _parse_digits(offsets: IntArray, data: ByteArray, prefix: ByteArray, numbers: IntArray) -> bool:
    """Parse each suffix in bijective base 10 (digits 1 to 10), so that 007 differs from 7."""
    for row in range(len(numbers)):
        start, stop = offsets[row], offsets[row + 1]
        if not 0 <= stop - start - len(prefix) <= _MAX_DIGITS:
            return False
        for index in range(len(prefix)):
            if data[unsigned(start + index)] != prefix[index]:
                return False
        number = 0
        for index in range(start + len(prefix), stop):
            digit = signed(data[unsigned(index)]) - _ASCII_ZERO
            if not 0 <= digit <= 9:
                return False
            number = 10 * number + digit + 1
        numbers[row] = number
    return True


@kernel
def _format_digits(
    numbers: IntArray, prefix: ByteArray, offsets: IntArray, data: ByteArray
) -> None:
    """Invert `_parse_digits`. `numbers` must be in ascending order."""
    n_digits, next_threshold = 0, 1
    for row in range(len(numbers)):
        number = numbers[row]
        while n_digits < _MAX_DIGITS and number >= next_threshold:
            n_digits, next_threshold = n_digits + 1, 10 * next_threshold + 1
        start = offsets[row]
        offsets[row + 1] = stop = start + len(prefix) + n_digits
        for index in range(len(prefix)):
            data[start + index] = prefix[index]
        for index in range(n_digits):
            data[stop - 1 - index] = _ASCII_ZERO + (number - 1) % 10
            number = (number - 1) // 10


@kernel
def _load_sort_keys(offsets: IntArray, data: ByteArray, n_skipped: int, keys: IntArray) -> None:
    for row in range(len(keys)):
        word = 0
        for index in range(offsets[row] + n_skipped, offsets[row] + n_skipped + 8):
            word = (word << 8) | (signed(data[index]) if index < offsets[row + 1] else 0)
        keys[row] = word
