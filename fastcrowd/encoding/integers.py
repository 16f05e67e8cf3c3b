"""Encoding of integer columns."""

import numpy as np
import pyarrow as pa

from fastcrowd._runtime.arrays import Array, BoolArray, IntArray
from fastcrowd._runtime.jit import is_small, kernel, signed
from fastcrowd.encoding.ids import Encoded, Ids, as_read_only, gather_by_code

# A direct-address table is faster than hashing up to `_SLOTS_PER_ROW * rows + _BASE_SLOTS` slots.
_SLOTS_PER_ROW = 2
_BASE_SLOTS = 1 << 16
_MAX_SLOTS = 2**31 - 1
_SAMPLE_SIZE = 10_000
_MAX_HASHED_DISTINCT_RATIO = 0.93  # Above this, a hash table would exceed the cache.


def encode_integers(values: IntArray, out: IntArray | None = None) -> Encoded:
    """Encode integers or booleans with no missing value. `out` is optional space for the codes."""
    codes = np.empty(len(values), np.int32) if out is None else out
    if not len(values):
        return Encoded(codes, Ids(values))
    # Widening a long 32-bit column would triple its memory.
    is_long_int32 = values.itemsize == 4 and len(values) > _BASE_SLOTS
    words = values.view(np.int32) if is_long_int32 else values.astype(np.int64, copy=False)
    if is_small(len(values)):
        minimum, maximum = int(words.min()), int(words.max())
    else:
        minimum, maximum = map(int, _copy_low_bits(as_read_only(words), codes))
    has_overflowed = minimum < 0 and values.dtype.kind == "u"
    max_slots = min(_SLOTS_PER_ROW * len(values) + _BASE_SLOTS, _MAX_SLOTS)
    if has_overflowed or maximum - minimum >= max_slots:
        del codes
        is_packable = not has_overflowed and (maximum - minimum + 1) * len(values) < 2**62
        if is_packable and is_mostly_distinct(values):
            return _encode_sorted(values, minimum)
        return _encode_hashed(values)
    is_present = np.zeros(maximum - minimum + 1, np.bool_)
    if is_small(len(values)):
        codes[:] = slots = words - minimum
        is_present[slots] = True
    else:
        _mark_present(codes, minimum, is_present)
    distinct_values = np.flatnonzero(is_present)
    if not is_present.all():  # Otherwise the offsets from `minimum` are the codes.
        ranks = np.empty(len(is_present), np.int32)
        ranks[distinct_values] = np.arange(len(distinct_values), dtype=np.int32)
        gather_by_code(ranks, codes, out=codes)
    distinct_values += minimum
    return Encoded(codes, Ids(distinct_values.astype(values.dtype, copy=False)))


def is_mostly_distinct(values: Array) -> bool:
    """Return whether a sample has so few repeats that sorting is faster than hashing."""
    sample = np.sort(values[:: 1 + len(values) // _SAMPLE_SIZE])
    n_distinct = int(np.count_nonzero(sample[1:] != sample[:-1]))
    return n_distinct > _MAX_HASHED_DISTINCT_RATIO * len(sample)


def _encode_sorted(values: IntArray, minimum: int) -> Encoded:
    """Sort the values with their row in the low bits, which is much faster than argsort."""
    shift = (len(values) - 1).bit_length()
    packed_keys = np.subtract(values, minimum, dtype=np.int64, casting="unsafe")
    packed_keys <<= shift
    packed_keys |= np.arange(len(values), dtype=np.uint32)
    packed_keys.sort()
    rows = packed_keys & ((1 << shift) - 1)
    packed_keys >>= shift
    is_first = np.append(True, packed_keys[1:] != packed_keys[:-1])
    codes = np.empty(len(values), np.int32)
    codes[rows] = np.cumsum(is_first, dtype=np.int32) - 1
    return Encoded(codes, Ids((packed_keys.compress(is_first) + minimum).astype(values.dtype)))


def _encode_hashed(values: IntArray) -> Encoded:
    dictionary_array = pa.array(values).dictionary_encode()
    distinct_values = dictionary_array.dictionary.to_numpy()
    unsorted_column = Encoded(dictionary_array.indices.to_numpy(), Ids(distinct_values))
    return unsorted_column.reorder_codes(np.argsort(distinct_values))


@kernel
def _copy_low_bits(values: IntArray, codes: IntArray) -> tuple[int, int]:
    """Copy the low 32 bits of `values` to `codes`, and return the minimum and maximum value."""
    minimum = maximum = signed(values[0])
    for row in range(len(values)):
        value = signed(values[row])
        codes[row] = np.int32(value)
        minimum, maximum = min(minimum, value), max(maximum, value)
    return minimum, maximum


@kernel
def _mark_present(codes: IntArray, minimum: int, is_present: BoolArray) -> None:
    """Subtract `minimum` from `codes` modulo 2^32, and set `is_present` for each result."""
    if minimum:
        for row in range(len(codes)):
            codes[row] = np.int32(signed(codes[row]) - minimum)
    is_present[0] = is_present[-1] = True  # A binary column has no other values.
    if len(is_present) > 2:
        for row in range(len(codes)):
            is_present[np.uint32(codes[row])] = True
