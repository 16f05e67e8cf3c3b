"""The linear correction that gold teaches, and the padded tables of items on which it acts."""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime import jit, threads
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.graph import Graph
from fastcrowd.graph.csr import CSRArrays, build_indptr
from fastcrowd.methods.auto.constants import MAX_CANDIDATES
from fastcrowd.methods.candidates import Candidates
from fastcrowd.methods.scores import SparseProba

type _Rows = tuple[IntArray, IntArray, FloatArray, FloatArray]  # `SparseProba` by row lengths.

N_SLOPES = 3
FIRST_INTERCEPT = N_SLOPES + MAX_CANDIDATES**2
MIN_PROBABILITY = 1e-3  # Of a feature, and of a gold class, so that the votes cannot exclude it.
_BLOCK_SIZE = 2**13
_MIN_POSTERIOR, _TINY = 1e-12, 1e-300
_UNVOTED_SCORE = float(-np.log(1 - np.log(_MIN_POSTERIOR)))
_MIN_LOGIT = -500.0  # Below about -512, the exponential takes a slow path.


class ScoredItems(NamedTuple):
    """One partition's candidates, with the model's posterior and the calibrated probabilities."""

    candidates: Candidates
    posterior: FloatArray
    proba: SparseProba


class Correction(NamedTuple):
    """Terms that are added to the log probabilities.

    The coefficients are the slopes of the calibrated score, the model's score and the vote
    proportion. Then come a square map from each of `classes`' vote proportions to each of
    `classes`, an intercept for each class, and what each worker's vote adds to its label.
    """

    classes: IntArray  # Up to `MAX_CANDIDATES` with gold, which an item can take without a vote.
    coefficients: FloatArray
    # It fades out over this range, as gold on the hardest items says nothing about the easy ones.
    confidence_range: FloatArray


class ItemTable(NamedTuple):
    """Cells of columns × items: the correction's classes, any other candidates, and the rest."""

    classes: IntArray  # The last column and the padding have the class `n_classes`.
    offsets: FloatArray  # The log probabilities before the correction.
    remainder_weights: FloatArray  # The total weight of the classes in each item's last column.


class _Terms(NamedTuple):
    """The cells × coefficients matrix of features, as coordinates and values.

    If there are `coefficients`, then `values` receives only the matrix's product with them.
    """

    cells: IntArray
    indices: IntArray
    values: FloatArray
    coefficients: FloatArray


def compute_class_weights(class_weights: FloatArray, classes: IntArray) -> FloatArray:
    """Return the weights of `SparseProba` after a correction of `classes`, and a last 0."""
    weights = np.append(class_weights, 0)
    weights[classes] = weights[classes].clip(MIN_PROBABILITY)
    return weights


def build_design(
    graph: Graph, scored: ScoredItems, classes: IntArray, items: IntArray
) -> tuple[ItemTable, csr_array]:
    """Build the table of `items`, and its features as a matrix of cells × coefficients."""
    n_votes = int((graph.by_item.indptr[items + 1] - graph.by_item.indptr[items]).sum())
    terms_per_item = (2 * MAX_CANDIDATES + 1) * (N_SLOPES + 1) + len(classes) ** 2
    capacity = n_votes + len(items) * terms_per_item  # Only the part that is filled takes memory.
    cells, indices = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    terms = _Terms(cells, indices, np.empty(capacity), np.empty(0))
    table, count = _build_table(graph, scored, classes, items, terms)
    shape = table.offsets.size, FIRST_INTERCEPT + graph.n_classes + graph.n_workers
    return table, csr_array((terms.values[:count], (cells[:count], indices[:count])), shape)


def apply_correction(graph: Graph, scored: ScoredItems, correction: Correction) -> SparseProba:
    """Correct the probabilities of one partition's items."""
    if not correction.coefficients.any():
        return scored.proba
    classes, coefficients, confidence_range = correction

    def correct_block(start: int) -> _Rows:
        items = np.arange(start, min(start + _BLOCK_SIZE, graph.n_items))
        shifts = np.zeros((_count_columns(graph, classes), len(items)))
        terms = _Terms(items, items, shifts.ravel(), coefficients)
        table, _ = _build_table(graph, scored, classes, items, terms)
        lengths, remainder = np.empty(len(items), np.uint8), np.empty(len(items))
        codes, values = np.empty(shifts.size, np.int32), np.empty(shifts.size)
        outputs = lengths, codes, values, remainder
        size = _shift_proba(table, shifts, graph.n_classes, confidence_range, outputs)
        return lengths, codes[:size].copy(), values[:size].copy(), remainder

    blocks = threads.run_tasks(correct_block, range(0, max(graph.n_items, 1), _BLOCK_SIZE))
    lengths, codes, values, remainder = map(np.concatenate, zip(*blocks, strict=True))
    weights = compute_class_weights(scored.proba.class_weights, classes)[:-1]
    indptr = build_indptr(lengths)
    return SparseProba(indptr, codes, values, remainder, weights, scored.proba.has_evidence)


def _count_columns(graph: Graph, classes: IntArray) -> int:
    return min(graph.n_classes, len(classes) + MAX_CANDIDATES) + 1


def _build_table(
    graph: Graph, scored: ScoredItems, classes: IntArray, items: IntArray, terms: _Terms
) -> tuple[ItemTable, int]:
    (candidates, posterior, proba), width = scored, _count_columns(graph, classes)
    shape, class_columns = (width, len(items)), np.full(graph.n_classes + 1, width - 1)
    class_columns[classes] = np.arange(len(classes))
    weights = compute_class_weights(proba.class_weights, classes)
    remainder_weights = np.full(len(items), weights[class_columns == width - 1].sum())
    table = ItemTable(np.full(shape, graph.n_classes, np.int32), np.empty(shape), remainder_weights)
    table.classes[: len(classes)] = classes[:, None]
    scores = posterior, proba.values, proba.remainder, weights
    arguments = graph.by_item.arrays, candidates, scores, items, class_columns, len(classes)
    return table, _fill_table(*arguments, table, terms)


@jit.inline_function
def _add_term(terms: _Terms, count: int, cell: int, index: int, value: float) -> int:
    if len(terms.coefficients):
        terms.values[unsigned(cell)] += terms.coefficients[unsigned(index)] * value
        return count
    terms.cells[count], terms.indices[count], terms.values[count] = cell, index, value
    return count + 1


@kernel
def _fill_table(
    csr: CSRArrays,
    candidates: Candidates,
    scores: tuple[FloatArray, FloatArray, FloatArray, FloatArray],
    items: IntArray,
    class_columns: IntArray,
    n_fixed: int,
    table: ItemTable,
    terms: _Terms,
) -> int:
    """Complete `table` and `terms`, and return the number of terms that are stored."""
    posterior, calibrated, remainder, class_weights = scores
    (width, n_items), mask, count = table.classes.shape, (1 << csr.shift) - 1, 0
    first_worker = FIRST_INTERCEPT + len(class_weights) - 1
    proba, model_scores = np.empty(width), np.empty(width)
    for row in range(n_items):
        item = unsigned(items[row])
        for column in get_index_range(0, width):
            proba[column] = remainder[item] * class_weights[unsigned(table.classes[column, row])]
            model_scores[column] = _UNVOTED_SCORE
        n_columns = n_fixed
        for index in get_edge_range(candidates.indptr, item):
            code, proportion = candidates.classes[index], candidates.proportions[index]
            if class_columns[code] >= n_fixed:
                class_columns[code], table.classes[n_columns, row] = n_columns, code
                table.remainder_weights[row] -= class_weights[code]
                n_columns += 1
            column = class_columns[code]
            for target in range(n_fixed if column < n_fixed else 0):
                coefficient = N_SLOPES + column * MAX_CANDIDATES + target
                count = _add_term(terms, count, target * n_items + row, coefficient, proportion)
            proba[column] = calibrated[index]
            model_scores[column] = -np.log(1 - np.log(posterior[index] + _MIN_POSTERIOR))
            count = _add_term(terms, count, column * n_items + row, 2, proportion)
        proba[-1] = remainder[item] * table.remainder_weights[row]
        table.remainder_weights[row] = max(table.remainder_weights[row], _TINY)
        for edge_index in get_edge_range(csr.indptr, item):
            edge = signed(csr.edges[edge_index])
            cell = class_columns[unsigned(edge & mask)] * n_items + row
            count = _add_term(terms, count, cell, first_worker + (edge >> csr.shift), 1.0)
        for column in range(width):
            code, cell = table.classes[column, row], column * n_items + row
            table.offsets[column, row] = _MIN_LOGIT
            if proba[column] > _TINY:
                table.offsets[column, row] = offset = np.log(proba[column])
                count = _add_term(terms, count, cell, 0, max(offset, np.log(MIN_PROBABILITY)))
                count = _add_term(terms, count, cell, 1, model_scores[column])
            if column < n_columns:
                count = _add_term(terms, count, cell, FIRST_INTERCEPT + code, 1.0)
            if column >= n_fixed:
                class_columns[code] = width - 1
    return count


@kernel
def _shift_proba(
    table: ItemTable, shifts: FloatArray, n_classes: int, confidence_range: FloatArray, rows: _Rows
) -> int:
    """Write the corrected probabilities to `rows`, and return how many are stored."""
    (lengths, classes, values, remainder), (width, n_items) = rows, shifts.shape
    low, high, size, proba = confidence_range[0], confidence_range[1], 0, np.empty(width)
    for row in get_index_range(0, n_items):
        max_offset = max_logit = -np.inf
        for column in get_index_range(0, width):
            max_offset = max(max_offset, table.offsets[column, row])
        strength = min(max((high - np.exp(max_offset)) / max(high - low, _TINY), 0.0), 1.0)
        for column in get_index_range(0, width):
            proba[column] = table.offsets[column, row] + strength * shifts[column, row]
            max_logit = max(max_logit, proba[column])
        first, total, maximum = size, 0.0, 0.0
        for column in get_index_range(0, width):
            proba[column] = np.exp(max(proba[column] - max_logit, _MIN_LOGIT))
            if table.classes[column, row] < n_classes:
                classes[size], values[size] = table.classes[column, row], proba[column]
                size, total, maximum = size + 1, total + proba[column], max(maximum, proba[column])
        # No class without a cell may be likelier than the label.
        unvoted = min(proba[-1] / table.remainder_weights[row], maximum / 2)
        total += unvoted * table.remainder_weights[row]
        for index in get_index_range(first, size):
            values[index] /= total
        lengths[row], remainder[row] = size - first, unvoted / total
    return size
