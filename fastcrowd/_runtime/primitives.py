"""Python implementations of operations that numba lacks. `intrinsics` has their compiled forms."""

from collections.abc import Sized
from typing import Any

import numpy as np

from fastcrowd._runtime.arrays import Array, ByteArray, FloatArray

# A SIMD vector of `LANES` floats, with +, -, * and /. numba vectorises long loops itself, but
# leaves the remainder iterations scalar, and so the whole of a short loop.
type Lanes = Any
LANES = 8


def allocate_scratch(length: Sized) -> FloatArray:
    """Allocate uninitialised floats for a `make_static_size` length. Never return them."""
    return np.empty(len(length))


def add_slice(length: Sized, out: FloatArray, start: int, values: FloatArray, offset: int) -> None:
    """Add `len(length)` floats to `out`, at flat indices. A static length is one SIMD operation."""
    out.reshape(-1)[start:][: len(length)] += values.reshape(-1)[offset:][: len(length)]


def multiply_slice(
    length: Sized, out: FloatArray, start: int, values: FloatArray, offset: int
) -> None:
    """Like `add_slice`, but multiply."""
    out.reshape(-1)[start:][: len(length)] *= values.reshape(-1)[offset:][: len(length)]


def load_word(data: ByteArray, offset: int) -> int:
    """Read `data[offset : offset + 8]` as an int64."""
    return data[offset : offset + 8].view(np.int64)[0]


def prefetch(array: Array, offset: int) -> None:
    """Prefetch `array.flat[offset]` into the CPU cache. An invalid `offset` is harmless."""


def load_lanes(values: FloatArray, start: int) -> Lanes:
    return values[start : start + LANES].copy()


def store_lanes(values: FloatArray, start: int, lanes: Lanes) -> None:
    values[start : start + LANES] = lanes


def sum_lanes(lanes: Lanes) -> float:
    return np.sum(lanes)


def multiply_lanes(lanes: Lanes) -> float:
    return np.multiply.reduce(lanes)
