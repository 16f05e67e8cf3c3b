"""The arguments of the kernels that evaluate moments, and their access to the messages."""

from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.jit import inline_function, unsigned
from fastcrowd.graph.sweep import RowGroups

_SIGNS = np.array([-1.0, 1.0])


class Update(NamedTuple):
    groups: RowGroups  # By degree. Its `rows` index `priors`, `means` and `variances`.
    priors: FloatArray
    means: FloatArray
    variances: FloatArray
    messages: FloatArray
    leave_out: bool  # If true, the mean that is sent along an edge leaves out its factor.
    sends_means: bool  # If true, each slope is replaced by the mean that is sent along its edge.


@inline_function
def read_message(messages: FloatArray, edge: int) -> float:
    """Return the message with the index `edge >> 1`, negated unless the edge's last bit is set."""
    return _SIGNS[unsigned(edge & 1)] * messages[unsigned(edge >> 1)]


@inline_function
def write_message(messages: FloatArray, edge: int, value: float) -> None:
    messages[unsigned(edge >> 1)] = _SIGNS[unsigned(edge & 1)] * value
