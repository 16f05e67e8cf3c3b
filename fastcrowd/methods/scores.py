"""The forms that scores take, and the rule that turns them into labels."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime import jit, threads
from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, inline_function, kernel, signed
from fastcrowd.graph import Graph

type ItemScores = FloatArray | SparseProba | Scores
type _Labels = tuple[IntArray, BoolArray]  # Each item's class, and whether it was tied.
type _Table = tuple[IntArray, IntArray, FloatArray]

# Up to this many classes, a table of items × classes is no larger than the job needs.
MAX_DENSE_CLASSES = 16
# Scores that are this close, relative to the highest, are tied.
_TIE_TOLERANCE = 1e-9


class Scores(NamedTuple):
    """Each rated item's score and 95% interval. `margin` is the half-width before clipping."""

    score: FloatArray
    low: FloatArray
    high: FloatArray
    margin: FloatArray


@dataclass(frozen=True, eq=False)
class SparseProba:
    """Class probabilities whose size follows the votes, and not items × classes.

    Attributes
    ----------
    indptr, classes, values
        A CSR table of the probabilities that are stored. It includes each item's highest.
    remainder, class_weights
        Any other class k of item i has the probability `remainder[i] * class_weights[k]`.
    has_evidence
        The items that get a label even if they have no vote.
    """

    indptr: IntArray
    classes: IntArray
    values: FloatArray
    remainder: FloatArray
    class_weights: FloatArray
    has_evidence: BoolArray | None = None

    @property
    def rows(self) -> IntArray:
        """The item of each stored value."""
        return np.repeat(np.arange(len(self.remainder)), np.diff(self.indptr))

    def get_class_proba(self, classes: IntArray) -> FloatArray:
        """For each item, the probability of one class."""
        proba, rows = self.remainder * self.class_weights[classes], self.rows
        matches = np.flatnonzero(self.classes == classes[rows])
        proba[rows[matches]] = self.values[matches]
        return proba

    def to_csr(self, graph: Graph) -> csr_array:
        """Items × classes, with gold applied. Of many classes, it holds only the stored values."""
        shape, gold_items = (graph.n_items, graph.n_classes), np.flatnonzero(graph.gold >= 0)
        if graph.n_classes <= MAX_DENSE_CLASSES:
            sparse_table = csr_array(self.to_dense())
        else:
            sparse_table = csr_array((self.values, (self.rows, self.classes)), shape)
        if not len(gold_items):
            return sparse_table
        gold = csr_array((np.ones(len(gold_items)), (gold_items, graph.gold[gold_items])), shape)
        return csr_array(sparse_table * (graph.gold < 0)[:, None]) + gold

    def to_dense(self) -> FloatArray:
        """Items × classes, without gold."""
        table = np.multiply.outer(self.remainder, self.class_weights)
        table[self.rows, self.classes] = self.values
        return table


def softmax(logits: FloatArray, axis: int = 0) -> FloatArray:
    """Convert log probabilities, known up to a constant, to probabilities."""
    weights = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return np.divide(weights, weights.sum(axis=axis, keepdims=True), out=weights)


@inline_function
def normalize_row(row: FloatArray) -> None:
    total = 0.0
    for index in get_index_range(0, len(row)):
        total += row[index]
    for index in get_index_range(0, len(row)):
        row[index] /= total


@inline_function
def softmax_row(logits: FloatArray, row: FloatArray) -> None:
    """`softmax` inside a kernel. `logits` and `row` may be the same array."""
    maximum = -np.inf
    for index in get_index_range(0, len(row)):
        maximum = max(maximum, logits[index])
    for index in get_index_range(0, len(row)):
        row[index] = np.exp(logits[index] - maximum)
    normalize_row(row)


def reorder_columns(table: FloatArray, columns: IntArray) -> FloatArray:
    """Return `table[:, columns]`, without a copy if the columns are in order."""
    is_ordered = columns.tolist() == list(range(table.shape[1]))
    return np.ascontiguousarray(table) if is_ordered else table.take(columns, axis=1)


def select_labels(
    graph: Graph,
    scores: FloatArray | SparseProba,
    columns: IntArray,
    voter_breaks_ties: bool = False,
) -> _Labels:
    """Select each item's class, or -1 without votes or gold, and report whether it was tied.

    In a dense table, class k is scored in `scores[:, columns[k]]`, and a tie goes to the first
    class. With `voter_breaks_ties`, a sparse table's tie goes to the first class in its row.
    """
    codes, tied = labels = np.empty(graph.n_items, np.int32), np.empty(graph.n_items, bool)
    is_unlabelled = graph.by_item.indptr[1:] == graph.by_item.indptr[:-1]
    if isinstance(scores, SparseProba):
        table = scores.indptr, scores.classes, scores.values
        threads.map_ranges(_select_sparse, len(codes), table, voter_breaks_ties, labels, cost=4)
        if scores.has_evidence is not None:
            is_unlabelled &= ~scores.has_evidence
    elif jit.is_small(len(scores)):
        by_class = scores.T.take(columns, axis=0)  # NumPy is slow along short rows.
        is_best = by_class >= _get_tie_threshold(by_class.max(axis=0))
        codes[:], tied[:] = is_best.argmax(axis=0), is_best.sum(axis=0, dtype=np.int32) > 1
    else:
        size, scores = jit.make_static_size(len(columns)), reorder_columns(scores, columns)
        threads.map_ranges(_select_dense, len(scores), size, scores, labels, cost=len(size))
    fixed_items = np.flatnonzero((graph.gold >= 0) | is_unlabelled)
    codes[fixed_items], tied[fixed_items] = graph.gold[fixed_items], False
    return labels


@inline_function
def _get_tie_threshold[Score: (float, FloatArray)](best: Score) -> Score:
    return best - _TIE_TOLERANCE * abs(best)


@kernel
def _select_dense(start: int, stop: int, classes: Sized, scores: FloatArray, out: _Labels) -> None:
    n_classes, (codes, tied) = len(classes), out
    for item in get_index_range(start, stop):
        best = -np.inf
        for code in get_index_range(0, n_classes):
            best = max(best, scores[item, code])
        winner, n_best = n_classes, 0
        for code in get_index_range(0, n_classes):
            is_best = scores[item, code] >= _get_tie_threshold(best)
            winner = min(winner, signed(code) if is_best else n_classes)
            n_best += is_best
        codes[item], tied[item] = winner if n_best else 0, n_best > 1


@kernel
def _select_sparse(start: int, stop: int, table: _Table, keeps_order: bool, out: _Labels) -> None:
    (indptr, classes, values), (codes, tied) = table, out
    for item in get_index_range(start, stop):
        best, winner, n_best = 0.0, -1, 0
        for index in get_edge_range(indptr, item):
            best = max(best, values[index])
        for index in get_edge_range(indptr, item):
            if values[index] >= _get_tie_threshold(best):
                if n_best == 0 or (classes[index] < winner and not keeps_order):
                    winner = classes[index]
                n_best += 1
        codes[item], tied[item] = winner, n_best > 1
