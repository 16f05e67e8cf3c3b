"""The declared arrays of a fitted state, against which a saved model is validated.

Kernels do not check indices or shapes, so no array from a file may reach one unvalidated.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastcrowd._runtime.errors import format_values

MAX_STATE_VALUE = 1e15  # Above any real count, and far below where sums and products overflow.
_ROUNDING_TOLERANCE = 1e-6


class ArraySpec(NamedTuple):
    """The shape, range and type of one array. A tuple of bounds has one for each column."""

    shape: tuple[int, ...] = ()  # In `by_worker`, the shape of one worker's row.
    minimum: float | tuple[float, ...] = -_ROUNDING_TOLERANCE
    maximum: float | tuple[float, ...] = MAX_STATE_VALUE
    dtype: type = np.float64
    # If nonzero, the array is a SciPy CSR array whose sorted columns form aligned blocks this long.
    block_length: int = 0
    is_optional: bool = False  # Older files lack this `by_worker` array.

    def check(self, name: str, array: Any, n_workers: int | None = None) -> None:
        shape = self.shape if n_workers is None else (n_workers, *self.shape)
        if array.shape != shape:
            raise ValueError(f"{name} has the shape {array.shape}, not {shape}")
        if array.dtype != self.dtype or isinstance(array, np.ndarray) == bool(self.block_length):
            raise ValueError(f"{name} is the wrong type of array")
        if self.block_length and not _has_aligned_blocks(array, self.block_length):
            raise ValueError(f"the indices of {name} are out of order")
        values = array.data if self.block_length else array
        is_valid = (values >= self.minimum) & (values <= self.maximum)  # False for NaN.
        if n_workers is not None:
            is_valid |= values == 0  # Zeros denote an unknown worker.
        if not is_valid.all():
            raise ValueError(f"{name} contains {values[~is_valid][0]}, which is out of range")


class StateLayout(NamedTuple):
    """The specification of each array of a `FittedState`, by name."""

    shared: Mapping[str, ArraySpec]
    by_worker: Mapping[str, ArraySpec]

    def check(self, shared: Mapping[str, Any], by_worker: dict[str, Any], n_workers: int) -> None:
        """Raise `ValueError` on a mismatch. Add missing optional arrays to `by_worker` as zeros."""
        for name, spec in self.by_worker.items():
            if spec.is_optional:
                by_worker.setdefault(name, np.zeros((n_workers, *spec.shape)))
        for specs, arrays, n_rows in zip(self, (shared, by_worker), (None, n_workers), strict=True):
            if names := sorted(specs.keys() ^ arrays.keys()):
                raise ValueError(f"some arrays are missing or unknown: {format_values(names)}")
            for name, array in arrays.items():
                specs[name].check(name, array, n_rows)


def _has_aligned_blocks(matrix: Any, length: int) -> bool:
    if not matrix.has_canonical_format or (matrix.indptr % length).any():
        return False
    blocks = matrix.indices.reshape(-1, length)  # Each is sorted, so its ends determine the rest.
    return bool(((blocks[:, 0] % length == 0) & (blocks[:, -1] - blocks[:, 0] == length - 1)).all())
