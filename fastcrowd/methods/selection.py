"""Order statistics inside a kernel, in linear time."""

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.jit import get_index_range, inline_function, signed, unsigned

_MAX_INSERTION_SORT_LENGTH = 8


@inline_function
def _partition_values(
    values: FloatArray, first: int, last: int, pivot: float, inclusive: bool
) -> int:
    """Move the values below `pivot` to the front without branching, and return their end index."""
    split = first
    for index in get_index_range(first, last + 1):
        value = values[index]
        values[index], values[unsigned(split)] = values[unsigned(split)], value
        split += signed((value < pivot) | (inclusive & (value <= pivot)))
    return split


@inline_function
def select_rank(values: FloatArray, first: int, last: int, rank: int) -> None:
    """Partition `values[first : last + 1]` in place about index `rank`, by quickselect."""
    while last - first >= _MAX_INSERTION_SORT_LENGTH:
        # A pseudorandom pivot keeps the time linear on patterned input.
        pivot = values[first + (rank * 7919 + last * 104729) % (last - first + 1)]
        split = _partition_values(values, first, last, pivot, False)
        if split == first:  # The pivot is the minimum, so split off the values equal to it.
            split = _partition_values(values, first, last, pivot, True)
            if rank < split or split == first:  # The second holds only for a NaN pivot.
                return
        first, last = (first, split - 1) if rank < split else (split, last)
    for index in get_index_range(first + 1, last + 1):  # A branchless insertion sort.
        value = values[index]
        for earlier_index in get_index_range(first, signed(index)):
            earlier = values[earlier_index]
            values[earlier_index], value = min(value, earlier), max(value, earlier)
        values[index] = value
