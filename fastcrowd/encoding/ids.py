"""Encoded columns, and the mapping between codes and distinct values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pandas as pd
lazy import pyarrow.compute as pc

from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray, IntArray, ObjectArray
from fastcrowd._runtime.errors import format_values, warn
from fastcrowd._runtime.jit import is_small, kernel
from fastcrowd.encoding.arrow import from_numpy, is_text, to_arrow, to_numpy

# Above these sizes, a lookup uses Arrow instead of a cached dict of the ids.
_MAX_DICT_IDS, _MAX_DICT_KEYS = 100_000, 2_000
_MAX_SLOTS_PER_ID = 4
_FLOAT_TYPES = float, np.floating


class UnmatchedIdsError(ValueError):
    """None of the ids in a parameter occurs in the votes."""


def to_canonical_text(value: object) -> str:
    """Convert an id to text, so that 7, 7.0 and "7" compare equal."""
    if isinstance(value, tuple):
        return str(tuple(map(to_canonical_text, value)))
    if isinstance(value, _FLOAT_TYPES) and float(value).is_integer():
        return str(int(value))
    return str(value)


def to_object_array(values: Iterable[Any]) -> ObjectArray:
    """Convert `values` to a one-dimensional object array, even if they are tuples."""
    return np.fromiter(values, dtype=object)


@dataclass(frozen=True, eq=False)
class Ids:
    """Distinct values in code order. Text is converted from Arrow only on demand."""

    data: Any  # A NumPy array, or an Arrow large_string array.
    dtype: Any = None  # The input's pandas extension dtype, if it had one.

    def __len__(self) -> int:
        return len(self.data)

    @cached_property
    def values(self) -> Array:
        """The values as a read-only NumPy array."""
        values = self.data.view() if isinstance(self.data, np.ndarray) else to_numpy(self.data)
        values.flags.writeable = False
        return values

    @property
    def is_plain(self) -> bool:
        """Whether the values are all integers or all text."""
        return isinstance(self.data, pa.Array) or self.data.dtype.kind in "iu"

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.data, np.ndarray) and self.data.dtype.kind in "iuf"

    def take(self, codes: IntArray) -> Ids:
        indices = from_numpy(codes) if isinstance(self.data, pa.Array) else codes
        return Ids(self.data.take(indices), self.dtype)

    def decode(self, codes: IntArray) -> Array:
        """Return the value of each code, with None for -1."""
        if codes.min(initial=0) >= 0:
            return self.values.take(codes)
        return np.append(self.values.astype(object), to_object_array([None])).take(codes)

    def to_pandas(self, codes: IntArray | None = None) -> pd.api.extensions.ExtensionArray:
        """Return the values, or the value of each code, as a pandas array of the input's dtype."""
        is_arrow = isinstance(self.data, pa.Array)
        series = self.data.to_pandas() if is_arrow else pd.Series(self.data, copy=True)
        if self.dtype is not None:
            series = series.astype(self.dtype)
        if codes is None:
            return series.array
        if series.dtype.kind in "iub" and self.dtype is None and codes.min(initial=0) < 0:
            series = series.convert_dtypes()  # A missing value would otherwise cast to float.
        return series.array.take(codes, allow_fill=True)

    def find_codes(self, keys: Iterable[Any]) -> IntArray:
        """Return the code of each key, or -1. Keys match across types: 7 matches "7"."""
        key_array = _to_array(keys)
        if self.is_plain and (len(self) > _MAX_DICT_IDS or len(key_array) > _MAX_DICT_KEYS):
            arrow = to_arrow(key_array)
            if arrow is not None and (is_text(arrow.type) or pa.types.is_integer(arrow.type)):
                return _find_in_arrow(pa.array(self.data), arrow)
            if len(self) > _MAX_DICT_IDS:
                text = pa.array(map(to_canonical_text, key_array.tolist()), pa.large_string())
                return _find_in_arrow(pa.array(self.data), pa.chunked_array([text]))
        keys = key_array.tolist()
        codes = np.fromiter(map(self._code_by_value.get, keys, repeat(-1)), np.int64, len(keys))
        for index in np.flatnonzero(codes < 0).tolist():
            codes[index] = self._code_by_text.get(to_canonical_text(keys[index]), -1)
        return codes

    @cached_property
    def _code_by_value(self) -> dict[Any, int]:
        return dict(zip(self.values.tolist(), count()))

    @cached_property
    def _code_by_text(self) -> dict[str, int]:
        if isinstance(self.data, pa.Array):
            return self._code_by_value
        return {to_canonical_text(value): code for value, code in self._code_by_value.items()}

    def build_table(self, name: str, mapping: Any, default: Any) -> FloatArray:
        """Return one row for each id: its value in `mapping`, or else `default`.

        `mapping` is a mapping, a pandas series, None, or a tuple with a value for each id in order.
        `name` is its parameter name in messages.
        """
        rows = np.zeros((len(self), *np.shape(default)))
        if default is None or np.any(default):  # Untouched pages of zeros use no memory.
            rows[:] = default
        if isinstance(mapping, tuple):
            if len(mapping) != len(self):
                raise ValueError(f"{name} has {len(mapping):,} rows for {len(self):,} ids")
            rows[:] = np.reshape(mapping, rows.shape)
        elif mapping is not None and len(mapping):
            codes = self.find_codes(mapping.keys())
            report_unmatched(name, mapping.keys(), codes >= 0)
            values = list(mapping.values()) if isinstance(mapping, Mapping) else mapping
            rows[codes[codes >= 0]] = np.asarray(values, np.float64)[codes >= 0]
        return rows

    def compute_hashes(self) -> NDArray[np.uint64]:
        """Return a 64-bit hash of each value's canonical text, to seed random numbers by id."""
        text = to_object_array(map(to_canonical_text, self.values))
        return pd.util.hash_array(text, categorize=False)


def _to_array(keys: Any) -> Array | pd.Index | pd.Series:
    return keys if hasattr(keys, "tolist") else to_object_array(keys)


def _find_in_arrow(ids: pa.Array, keys: pa.ChunkedArray) -> IntArray:
    """Implement `Ids.find_codes` for integers or text."""
    if keys.type == ids.type == pa.int64() and len(ids) and not keys.null_count:
        values, key_values = ids.to_numpy(), keys.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < _MAX_SLOTS_PER_ID * len(ids):  # A direct-address table needs no hashing.
            table = np.full(high - low + 1, -1)
            table[values - low] = np.arange(len(ids))
            nearest_values = key_values.clip(low, high)
            return np.where(nearest_values == key_values, table[nearest_values - low], -1)
    if keys.type != ids.type:
        ids, keys = ids.cast(pa.large_string()), keys.cast(pa.large_string())
    if pa.chunked_array([ids]).equals(keys):
        return np.arange(len(ids))
    if len(ids) <= 4 * len(keys):
        return pc.index_in(keys, ids).fill_null(-1).to_numpy().astype(np.int64)
    # Hash only the keys, which are far fewer than the ids.
    codes = pc.indices_nonzero(pc.is_in(ids, keys)).to_numpy().astype(np.int64)
    return np.append(codes, -1)[pc.index_in(keys, ids.take(codes)).fill_null(-1).to_numpy()]


def report_unmatched(name: str, keys: Iterable[Any], is_matched: BoolArray) -> None:
    """Warn about `keys` that match no id in the votes, or raise an error if none matches."""
    if is_matched.all():
        return
    unmatched_keys = list(dict.fromkeys(compress(_to_array(keys).tolist(), ~is_matched)))
    if not is_matched.any():
        raise UnmatchedIdsError(
            f"none of the ids in {name} ({format_values(unmatched_keys)}) is in the votes; "
            "use the same ids in both"
        )
    warn(
        f"{len(unmatched_keys)} of the ids in {name} are not in the votes "
        f"({format_values(unmatched_keys)})"
    )


class Encoded(NamedTuple):
    """A column as int32 codes into its distinct values, with -1 for a missing value."""

    codes: IntArray
    ids: Ids

    @property
    def is_complete(self) -> bool:
        return bool(self.codes.min(initial=0) >= 0)

    def match_rows(self, predicate: Callable[[Any], Any]) -> BoolArray:
        """Return a mask of the rows that satisfy `predicate`, called once per distinct value."""
        return np.array([*map(predicate, self.ids.values.tolist()), False], bool)[self.codes]

    def take(self, rows: IntArray | BoolArray) -> Encoded:
        """Return `rows`, and keep all ids."""
        return Encoded(self.codes[rows], self.ids)

    def select(self, rows: IntArray | BoolArray) -> Encoded:
        """Return `rows`, and drop the ids that they do not use."""
        subset, is_used = self.take(rows), np.zeros(len(self.ids) + 1, bool)
        is_used[subset.codes] = True
        return subset.reorder_codes(np.flatnonzero(is_used[:-1]))

    def scatter_rows(self, rows: IntArray, n_rows: int) -> Encoded:
        """Return a column of `n_rows` that has these values at `rows`, and is otherwise missing."""
        codes = np.full(n_rows, -1, np.int32)
        codes[rows] = self.codes
        return Encoded(codes, self.ids)

    def reorder_codes(self, order: IntArray) -> Encoded:
        """Renumber the codes, so that the old code `order[k]` becomes k."""
        new_codes = np.full(len(self.ids) + 1, -1, np.int32)
        new_codes[order] = np.arange(len(order), dtype=np.int32)
        return Encoded(gather_by_code(new_codes, self.codes), self.ids.take(order))


def gather_by_code(table: Array, codes: IntArray, out: Array | None = None) -> Array:
    """Return `table[codes]`, without the 64-bit copy of `codes` that NumPy would make."""
    if is_small(len(codes)):
        return table.take(codes, out=out)
    out = np.empty(len(codes), table.dtype) if out is None else out
    _gather_values(table, as_read_only(codes), out)
    return out


def as_read_only(array: Array) -> Array:
    """Return a contiguous read-only view, so that a kernel compiles for only one array type."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel
def _gather_values(table: Array, codes: IntArray, out: Array) -> None:
    for row in range(len(codes)):
        out[row] = table[codes[row]]
