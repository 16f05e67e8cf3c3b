"""A compiled loop over rows that are grouped by degree.

On a short row, setting up a loop and mispredicting its end cost more than its work. So rows of
one degree are stored together, and visited by a copy of the loop that is unrolled for that degree.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import IntArray
from fastcrowd._runtime.jit import (
    get_edge_range,
    get_index_range,
    inline_function,
    kernel,
    signed,
    unsigned,
)

type RowUpdate[T] = Callable[[int, range, T], float]

MAX_UNROLLED_DEGREE = 10


class RowGroups(NamedTuple):
    """The original index of each grouped row, and the first grouped row of each key."""

    rows: IntArray
    starts: IntArray


@inline_function
def sweep_rows[T](
    update: RowUpdate[T], start: int, stop: int, indptr: IntArray, groups: RowGroups, state: T
) -> float:
    """Sum `update(row, edge_range, state)` over a block of `CSR.grouped`, except for empty rows.

    `row` is the index in the original CSR, and `edge_range` indexes the grouped edges.
    """
    block = start, stop, indptr, groups
    total = _sweep_group(update, block, state, 1)
    total += _sweep_group(update, block, state, 2)
    total += _sweep_group(update, block, state, 3)
    total += _sweep_group(update, block, state, 4)
    total += _sweep_group(update, block, state, 5)
    total += _sweep_group(update, block, state, 6)
    total += _sweep_group(update, block, state, 7)
    total += _sweep_group(update, block, state, 8)
    total += _sweep_group(update, block, state, 9)
    total += _sweep_group(update, block, state, MAX_UNROLLED_DEGREE)
    for index in get_index_range(max(start, groups.starts[-1]), stop):
        total += update(unsigned(groups.rows[index]), get_edge_range(indptr, index), state)
    return total


@inline_function
def _sweep_group[T](
    update: RowUpdate[T], block: tuple[int, int, IntArray, RowGroups], state: T, degree: int
) -> float:
    start, stop, indptr, (rows, starts) = block
    start, stop = max(start, starts[degree]), min(stop, starts[degree + 1])
    first_edge, total = signed(indptr[start]), 0.0
    for index in get_index_range(start, stop):
        edge_range = get_index_range(first_edge, first_edge + degree)
        total += update(unsigned(rows[index]), edge_range, state)
        first_edge += degree
    return total


@kernel
def copy_groups(
    keys: IntArray,
    source: tuple[IntArray, IntArray],
    groups: RowGroups,
    out: tuple[IntArray, IntArray],
) -> None:
    """Write `groups` and the grouped (indptr, edges), by a stable counting sort of the rows."""
    (indptr, edges), (rows, starts), (out_indptr, out_edges) = source, groups, out
    cursors = np.zeros((len(starts) + 1, 2), np.int64)  # Each group's next row and next edge.
    for row in get_index_range(0, len(rows)):
        cursors[keys[row] + 1, 0] += 1
        cursors[keys[row] + 1, 1] += len(get_edge_range(indptr, row))
    for key in range(len(starts)):
        starts[key] = cursors[key, 0]
        cursors[key + 1, 0] += cursors[key, 0]
        cursors[key + 1, 1] += cursors[key, 1]
    for row in get_index_range(0, len(rows)):
        key = unsigned(keys[row])
        index, edge_index = unsigned(cursors[key, 0]), unsigned(cursors[key, 1])
        rows[index], out_indptr[index] = row, edge_index
        for source_index in get_edge_range(indptr, row):
            out_edges[edge_index] = edges[source_index]
            edge_index += unsigned(1)
        cursors[key, 0], cursors[key, 1] = index + unsigned(1), edge_index
    out_indptr[-1] = len(edges)
