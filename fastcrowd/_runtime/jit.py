"""The decorators for compiled code, and the inline functions that kernels share."""

import math
from collections.abc import Callable, Sized
from functools import cache, wraps
from typing import Any, cast

import numpy as np

from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd._runtime.primitives import allocate_scratch as allocate_scratch
from fastcrowd._runtime.primitives import prefetch as prefetch
lazy from fastcrowd._runtime.compiler import get_dispatcher  # This imports numba.

MAX_SMALL_ROWS = 50_000
_MAX_UNROLLED_LENGTH = 6
_PREFETCH_DISTANCE = 40
_LOG_2, _LOG2_E = math.log(2), math.log2(math.e)
_EXP_COEFFICIENTS = tuple(1 / math.factorial(n) for n in range(12, -1, -1))


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on its first call from Python. The compiled code releases the GIL."""
    get_compiled = cache(lambda: get_dispatcher(function))

    @wraps(function)
    def call_compiled(*args: P.args, **kwargs: P.kwargs) -> R:
        return get_compiled()(*args, **kwargs)

    return inline_function(call_compiled)


def inline_function[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Inline `function` into each kernel that calls it. A call from Python is not compiled.

    It must not allocate, because it is compiled without atomic reference counting.
    """
    vars(function)["is_compiled"] = True
    return function


def is_small(n_rows: int) -> bool:
    """Return whether to use NumPy, which takes about a millisecond here, and avoid compiling."""
    return n_rows <= MAX_SMALL_ROWS


# An unsigned index skips the wraparound check for negative values. Adding a signed to an unsigned
# integer gives a float, so do arithmetic on signed values.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint64)


@inline_function
def get_index_range(start: int, stop: int) -> range:
    """Return a range of unsigned indices."""
    return range(unsigned(start), unsigned(stop))


@inline_function
def get_edge_range(indptr: IntArray, row: int) -> range:
    """Return the indices of the edges of `row`."""
    return get_index_range(indptr[unsigned(row)], indptr[unsigned(row) + unsigned(1)])


def make_static_size(n_classes: int, n_states: int | None = None) -> Sized:
    """Return a kernel argument whose `len` is `n_states`, or by default `n_classes`.

    For two classes it is a tuple, whose length is part of its type. The compiler then unrolls
    the loops over classes and keeps scratch arrays in registers: up to four times as fast.
    """
    length = n_classes if n_states is None else n_states
    is_unrolled = n_classes == 2 and length <= _MAX_UNROLLED_LENGTH
    return (0,) * length if is_unrolled else np.empty(length, bool)


@inline_function
def get_broadcast_row(table: Array, node: int) -> int:
    """Return the row index of `node` in a table that has one row for each node, or one in all."""
    return unsigned(min(signed(node), len(table) - 1))


@inline_function
def exp(x: float) -> float:
    """Compute `np.exp` of `x` clipped to ±708, to a relative 1e-13, in a form that vectorises."""
    x = min(max(x, -708.0), 708.0)
    exponent = np.floor(x * _LOG2_E + 0.5)
    x -= exponent * _LOG_2
    series = 0.0
    for coefficient in _EXP_COEFFICIENTS:
        series = series * x + coefficient
    return series * np.int64((signed(exponent) + 1023) << 52).view(np.float64)


@inline_function
def get_prefetch_edge(edges: IntArray, edge_index: int) -> int:
    """Return the edge whose data to prefetch when a loop is at `edge_index`."""
    return signed(edges[unsigned(min(signed(edge_index) + _PREFETCH_DISTANCE, len(edges) - 1))])


@inline_function
def exceeds_cache(table: Array) -> bool:
    """Return whether `table` is large enough for prefetching to be faster."""
    return table.size > 1 << 17


@inline_function
def prefetch_by_edge(edges: IntArray, edge_index: int, table: Array, totals: FloatArray) -> None:
    """Prefetch from two flat arrays that are indexed by edge value, if they exceed the cache."""
    if exceeds_cache(totals):
        prefetch(table, get_prefetch_edge(edges, edge_index))
        prefetch(totals, get_prefetch_edge(edges, edge_index))


@inline_function
def prefetch_row(table: Array, row: int, width: int) -> None:
    """Prefetch the first 128 values of `row`, if `table` exceeds the cache."""
    if exceeds_cache(table):
        for column in range(0, min(width, 128), 8):
            prefetch(table, row * width + column)
        if width > 2:  # A row need not start on a cache line.
            prefetch(table, row * width + min(width, 128) - 1)
