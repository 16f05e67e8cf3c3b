"""Comparisons as integer codes, and as a sparse graph of items."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array
lazy from scipy.sparse.csgraph import connected_components

from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd._runtime.jit import kernel
from fastcrowd.encoding import Encoded, Ids
from fastcrowd.graph.components import merge_sets
from fastcrowd.graph.csr import CSR, choose_index_dtype

OUTCOMES = ("left", "right", "tie")
LEFT, RIGHT, TIE = range(3)
OUTCOME_BITS = 2
OUTCOME_VALUES = np.array([0.5, -0.5, 0.0])


class DistinctRows(NamedTuple):
    """Sorted comparisons, in which `counts` gives the number of identical input rows."""

    groups: IntArray
    left: IntArray
    right: IntArray
    outcomes: IntArray
    covariates: FloatArray
    counts: IntArray


@dataclass(frozen=True, eq=False)
class Comparisons:
    """One entry per input row. `left` and `right` are codes into `items`."""

    items: Ids
    left: IntArray
    right: IntArray
    outcomes: IntArray
    covariates: dict[str, Encoded]
    workers: Encoded | None
    clusters: Encoded | None

    def count_distinct(self, groups: Encoded | None = None) -> DistinctRows:
        """Sort by group and content, so that no sum depends on the order of the input rows."""
        columns = [self.left, self.right, self.outcomes]
        columns += [column.codes for column in self.covariates.values()]
        group_codes: IntArray = np.empty(0, np.int32)
        if groups is None:
            columns, counts = _count_distinct_rows(columns)
        else:
            has_group = groups.codes >= 0
            columns = [column[has_group] for column in [groups.codes, *columns]]
            (group_codes, *columns), counts = _count_distinct_rows(columns)
        left, right, outcomes, *covariate_codes = columns
        covariates = np.empty((len(counts), len(covariate_codes)))
        for index, column in enumerate(self.covariates.values()):
            covariates[:, index] = column.ids.values[covariate_codes[index]]
        return DistinctRows(group_codes, left, right, outcomes, covariates, counts)


def _count_distinct_rows(columns: list[IntArray]) -> tuple[list[IntArray], IntArray]:
    """Sort rows of non-negative codes. Duplicates are merged if a row fits in one integer."""
    widths = [int(column.max(initial=0)).bit_length() for column in columns]
    if sum(widths) > 62:
        order = np.lexsort(columns[::-1])
        return [column[order] for column in columns], np.ones(len(order), np.int32)
    keys: Array = np.zeros(len(columns[0]), np.int32 if sum(widths) < 31 else np.int64)
    for column, width in zip(columns, widths, strict=True):
        keys <<= width
        keys |= column
    keys, counts = np.unique(keys, return_counts=True)
    unpacked_columns: list[IntArray] = []
    for width in reversed(widths):
        unpacked_columns.append((keys & (1 << width) - 1).astype(np.int32))
        keys >>= width
    return unpacked_columns[::-1], counts.astype(np.int32)


class ComparisonGraph:
    """A CSR row for each left item, with edges `right << OUTCOME_BITS | outcome`.

    Each edge has a multiplicity in `counts`, and `covariates`. An item's `net_wins` is half of its
    wins minus its losses. `components` are numbered from the largest to the smallest.
    """

    def __init__(self, comparisons: Comparisons) -> None:
        self.items = comparisons.items
        self.n_items = n_items = len(self.items)
        self.covariate_names = list(comparisons.covariates)
        _, left, right, outcomes, self.covariates, self.counts = rows = comparisons.count_distinct()
        edges = right.astype(choose_index_dtype(n_items << OUTCOME_BITS)) << OUTCOME_BITS
        edges |= outcomes.astype(edges.dtype)
        indptr = np.searchsorted(left, np.arange(n_items + 1, dtype=left.dtype))
        self.csr = CSR(indptr, edges, OUTCOME_BITS, n_items)

        totals = np.zeros(n_items), np.zeros(n_items), np.zeros(len(OUTCOMES))
        self.degrees, self.net_wins, self.outcome_counts = totals
        _count_and_link(rows, totals, roots := np.arange(n_items, dtype=np.int32))
        _, labels, sizes = np.unique(roots, return_inverse=True, return_counts=True)
        order = np.argsort(-sizes, kind="stable")
        self.components, self.component_sizes = np.argsort(order)[labels], sizes[order]

    @property
    def has_winners_on_both_sides(self) -> bool:
        """False for a log that always lists the winner on the same side."""
        return bool(self.outcome_counts[[LEFT, RIGHT]].all())

    def center_values(self, values: FloatArray) -> FloatArray:
        """Subtract each component's mean along the last axis, which has a value for each item."""
        if len(self.component_sizes) == 1:
            return values - values.mean(axis=-1, keepdims=True)
        membership = eye_array(len(self.component_sizes), format="csr")[self.components]
        return values - (values @ membership / self.component_sizes).take(self.components, axis=-1)

    def find_separated_items(self) -> list[object]:
        """Items that chains of wins link, in both directions, to at most half of their component.

        The maximum-likelihood scores are finite only if there are none.
        """
        left, right, outcomes = self.csr.rows, self.csr.neighbours, self.csr.labels
        winners = np.concatenate([left[outcomes != RIGHT], right[outcomes != LEFT]])
        losers = np.concatenate([right[outcomes != RIGHT], left[outcomes != LEFT]])
        wins = csr_array((np.ones(len(winners)), (winners, losers)), (self.n_items, self.n_items))
        _, labels = connected_components(wins, connection="strong")
        is_separated = 2 * np.bincount(labels)[labels] <= self.component_sizes[self.components]
        return self.items.values[is_separated].tolist()


@kernel
def _count_and_link(rows: DistinctRows, totals: tuple[FloatArray, ...], roots: IntArray) -> None:
    """Add up `totals`, and set `roots` to the first item of each item's component."""
    (_, left, right, outcomes, _, counts), (degrees, net_wins, outcome_counts) = rows, totals
    for row in range(len(counts)):
        outcome_counts[outcomes[row]] += counts[row]
        for item, sign in ((left[row], 1), (right[row], -1)):
            degrees[item] += counts[row]
            net_wins[item] += sign * counts[row] * OUTCOME_VALUES[outcomes[row]]
        if roots[left[row]] != roots[right[row]]:
            merge_sets(roots, left[row], right[row])
    for item in range(len(roots)):
        roots[item] = roots[roots[item]]
