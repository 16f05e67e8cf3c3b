"""Array types for annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.integer[Any]]  # Indices and codes, whose width follows the job's size.
type BoolArray = NDArray[np.bool_]
type ByteArray = NDArray[np.uint8]
type ObjectArray = NDArray[np.object_]
type Array = NDArray[Any]  # Only where the dtype varies, as that of users' ids does.
