"""The Gauss-Jacobi rule of each row: an exact one for a short row, or those for a window."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import inline_function

GROUP_SIZE = 4  # Every rule has a multiple of this many nodes.
MAX_EXACT_DEGREE = 77  # 8k − 3, which k groups of nodes integrate exactly.
WINDOW_NODES = 32
LOG_RANGE = 600.0  # A running product stays within e^±600.
_MIN_SMOOTH_EXPONENT = 8  # From here on, a prior needs no Jacobi weight at its endpoint.
_RULE_BATCH_SIZE = 4_096  # It bounds the memory of the Jacobi matrices.


class Rules(NamedTuple):
    """The `nodes` and `weights` of row r start at index `starts[r]`.

    A row without an exact rule needs a window. It has four consecutive rules of `WINDOW_NODES`:
    for a window that includes neither endpoint of [−1, 1], the lower, the upper, or both.
    """

    starts: IntArray
    is_exact: BoolArray
    nodes: FloatArray
    weights: FloatArray


def build_rules(degrees: IntArray, priors: FloatArray) -> Rules:
    """Return the rules for rows of these `degrees`. `priors` has one (α, β), or one a row."""
    sizes, max_size = count_exact_nodes(degrees), count_exact_nodes(MAX_EXACT_DEGREE)
    # No node is nearer than this to ±1, which bounds how many factors cannot underflow.
    min_distance = priors.min(axis=1).clip(max=1) / (max_size * (max_size + priors.sum(axis=1)))
    # A size of 0 marks a row that needs a window.
    sizes[degrees > np.minimum(LOG_RANGE / -np.log(min_distance), MAX_EXACT_DEGREE)] = 0

    starts = np.empty(len(degrees), np.int64)
    tables, n_nodes = [np.empty((2, 0))], 0
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        rows = sizes == size
        exponents = (priors[rows] if len(priors) > 1 else priors) - 1
        exponents = exponents if size else get_singular_part(exponents)
        if len(exponents) == 1:
            table, inverse = _get_cached_rules(*exponents[0].tolist(), size), np.zeros(1, int)
        else:
            distinct, inverse = np.unique(exponents @ [1, 1j], return_inverse=True)
            table = _compute_rules(distinct.real, distinct.imag, size)
        starts[rows] = n_nodes + inverse * (size or 4 * WINDOW_NODES)
        tables.append(table)
        n_nodes += table.shape[1]
    return Rules(starts, sizes > 0, *np.concatenate(tables, axis=1))


@inline_function
def count_exact_nodes[T: (int, IntArray)](degree: T) -> T:
    """n nodes are exact up to degree 2n − 1, and the variance adds two to a row's degree."""
    return (degree + 2) // (2 * GROUP_SIZE) * GROUP_SIZE + GROUP_SIZE


@inline_function
def get_singular_part[T: (float, FloatArray)](exponent: T) -> T:
    """Return the part of a prior's exponent that a window's Jacobi weight absorbs."""
    return (exponent - np.floor(np.maximum(exponent, 0.0))) * (exponent < _MIN_SMOOTH_EXPONENT)


@lru_cache(maxsize=256)
def _get_cached_rules(lower: float, upper: float, size: int) -> FloatArray:
    return _compute_rules(np.array([lower]), np.array([upper]), size)


def _compute_rules(lower: FloatArray, upper: FloatArray, size: int) -> FloatArray:
    if not size:
        size = WINDOW_NODES
        lower, upper = np.outer(lower, [0, 1, 0, 1]).ravel(), np.outer(upper, [0, 0, 1, 1]).ravel()
    tables = []
    for start in range(0, len(lower), _RULE_BATCH_SIZE):
        batch = slice(start, start + _RULE_BATCH_SIZE)
        tables.append(_compute_gauss_jacobi(lower[batch], upper[batch], size).reshape(2, -1))
    return np.concatenate(tables, axis=1)


def _compute_gauss_jacobi(lower: FloatArray, upper: FloatArray, size: int) -> FloatArray:
    """Return nodes and weights, each rules × size, for the densities (1 + z)^lower · (1 − z)^upper.

    SciPy computes one rule at a time, and overflows for strong priors. The nodes here are the
    eigenvalues of the Jacobi matrix. The weights come from the orthonormal polynomials, which
    keeps the smallest ones accurate, as is needed when the votes contradict the prior.
    """
    a, b = upper[:, None], lower[:, None]
    k = np.arange(1, size)
    order_sum = 2 * k + a + b
    diagonal = np.hstack([(b - a) / (a + b + 2), (b - a) * (b + a) / (order_sum * (order_sum + 2))])
    ratio = np.hstack([np.ones_like(a), (k[1:] + a + b) / (order_sum[:, 1:] - 1)])
    off_diagonal = np.sqrt(4 * k * (k + a) * (k + b) * ratio / (order_sum**2 * (order_sum + 1)))

    matrix = np.zeros((len(a), size, size))
    matrix[:, range(size), range(size)] = diagonal
    matrix[:, k, k - 1] = off_diagonal
    nodes = np.linalg.eigvalsh(matrix).clip(np.nextafter(-1, 0), np.nextafter(1, 0))

    previous, value, squares = np.zeros_like(nodes), np.ones_like(nodes), np.ones_like(nodes)
    for order in range(size - 1):
        step = (nodes - diagonal[:, [order]]) * value - off_diagonal[:, [order - 1]] * previous
        previous, value = value, step / off_diagonal[:, [order]]
        squares += value**2
    return np.array([nodes, 1 / squares])
