"""The passes over the items: their posteriors, and what they add to the workers' counts.

The posterior and the weights have a *cell* for each candidate. In the dense layout, they have one
for each class instead, and the weight of a class that is no candidate is 0.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime import jit, threads
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd._runtime.primitives import add_slice, multiply_slice
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.graph import Graph
from fastcrowd.methods.auto.constants import ERROR_CONCENTRATION
from fastcrowd.methods.auto.entries import ItemLayout, get_first_pair, get_pair_row, pad_classes
from fastcrowd.methods.scores import softmax_row

type _Scratch = tuple[FloatArray, FloatArray, FloatArray]

_TINY = 1e-300
_SCALE = 1e100  # Factors stay within this of 1, so that a product of three is finite.
_URN_CACHE_SIZE = 4_096
_URN_KEY_STRIDE = _URN_CACHE_SIZE + 37  # The offset spreads the keys over the cache.
_UNROLLED_EDGES = 8
_CHUNK_SIZE = 16  # So many counts have a finite product. The logs of further chunks are added.


class Likelihood(NamedTuple):
    """A vote has the probability `(table[entry, 0] - q) / (table[entry, 1] - q)`.

    q is its own item's posterior, which is thereby left out of the worker's counts. Only items
    with `min_degree` votes or more add to those counts.
    """

    table: FloatArray
    class_prior: FloatArray
    min_degree: int


def update_posterior(
    graph: Graph,
    layout: ItemLayout,
    weights: FloatArray,
    likelihood: Likelihood,
    posterior: FloatArray,
    n_totals: int,
) -> FloatArray:
    """Update `posterior` in place, unless the likelihood's table is empty.

    Return its sums by entry and then by padded class, unless `n_totals`, their number, is 0.
    """
    likelihood = likelihood._replace(class_prior=pad_classes(likelihood.class_prior, layout.shift))
    arguments = as_read_only(weights), likelihood, posterior
    if not layout.is_dense:
        return graph.by_item.reduce_rows(_update_sparse, (n_totals,), layout, *arguments, cost=4)
    # A tuple's length is static, so the kernel keeps an item's cells in SIMD registers.
    sizes = (0,) * (1 << layout.shift), (0,) * (2 << layout.shift)
    return graph.by_item.reduce_rows(_update_dense, (n_totals,), *sizes, *arguments, cost=2)


def compute_posterior(
    graph: Graph,
    layout: ItemLayout,
    weights: FloatArray,
    likelihood: Likelihood,
    counted: FloatArray,
) -> FloatArray:
    """Compute each cell's next posterior. `likelihood` includes the `counted` one."""
    update_posterior(graph, layout, weights, likelihood, cells := counted.copy(), 0)
    return cells


def from_cells(graph: Graph, layout: ItemLayout, cells: FloatArray) -> FloatArray:
    """Convert values by cell to values by candidate."""
    if not layout.is_dense:
        return as_read_only(cells)
    values = np.empty(len(layout.candidates.classes))
    threads.map_ranges(_copy_cells, graph.n_items, layout, values, cells, False)
    return as_read_only(values)


def to_cells(graph: Graph, layout: ItemLayout, values: FloatArray) -> FloatArray:
    """Convert values by candidate to values by cell."""
    if not layout.is_dense:
        return values
    cells = np.zeros(graph.n_items << layout.shift)
    threads.map_ranges(_copy_cells, graph.n_items, layout, values, cells, True)
    return cells


def compute_weights(
    graph: Graph, layout: ItemLayout, assignment_evidence: FloatArray, label_proportions: FloatArray
) -> FloatArray:
    """Compute the factor of each cell's posterior that is the same in every iteration."""
    weights = np.zeros(len(layout.candidates.classes))
    arguments = layout, assignment_evidence, label_proportions, weights
    graph.by_item.map_rows(_weigh_candidates, *arguments, cost=4)
    return as_read_only(to_cells(graph, layout, weights))


@jit.inline_function
def get_row_length(indptr: IntArray, row: int) -> int:
    return signed(indptr[unsigned(row) + unsigned(1)]) - signed(indptr[unsigned(row)])


@kernel
def _copy_cells(
    start: int, stop: int, layout: ItemLayout, values: FloatArray, cells: FloatArray, is_store: bool
) -> None:
    for item in get_index_range(start, stop):
        for index in get_edge_range(layout.candidates.indptr, item):
            cell = unsigned(signed(item) << layout.shift | layout.candidates.classes[index])
            if is_store:
                cells[cell] = values[index]
            else:
                values[index] = cells[cell]


@jit.inline_function
def _multiply_edges(
    edges: IntArray, first: int, stop: int, table: FloatArray, terms: Sized, scratch: _Scratch
) -> None:
    """Write each class's likelihood of one chunk of votes to the even `products`."""
    own, factors, products = scratch
    for term in range(len(terms)):
        products[term] = 1.0
    for offset in range(_CHUNK_SIZE):  # A constant bound is unrolled, and has no setup cost.
        if first + offset >= stop:
            break
        for term in range(len(terms)):
            factors[term] = -own[term // 2]
        add_slice(terms, factors, 0, table, signed(edges[unsigned(first + offset)]) * len(terms))
        multiply_slice(terms, products, 0, factors, 0)
    for term in range(0, len(terms), 2):
        products[term] = max(products[term] / products[term + 1], 1 / _SCALE)


@kernel
def _update_dense(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    classes: Sized,
    terms: Sized,  # A numerator and a denominator for each class.
    weights: FloatArray,
    likelihood: Likelihood,
    posterior: FloatArray,
    totals: FloatArray,
) -> None:
    (table, class_prior, min_degree), width = likelihood, len(classes)
    proba, class_totals = jit.allocate_scratch(classes), jit.allocate_scratch(classes)
    own, products = jit.allocate_scratch(classes), jit.allocate_scratch(terms)
    scratch = own, jit.allocate_scratch(terms), products
    for item in get_index_range(start, stop if len(table) else start):
        first_edge, stop_edge = signed(indptr[item]), signed(indptr[item + unsigned(1)])
        first_cell = signed(item) * width
        if jit.exceeds_cache(table):
            for edge_index in get_edge_range(indptr, item):
                jit.prefetch(table, jit.get_prefetch_edge(edges, edge_index) * len(terms))
        for code in range(width):
            own[code] = posterior[unsigned(first_cell + code)]
        _multiply_edges(edges, first_edge, stop_edge, table, terms, scratch)
        for code in range(width):
            proba[code] = products[2 * code] * weights[unsigned(first_cell + code)]
            proba[code] *= class_prior[code]
        if stop_edge - first_edge > _CHUNK_SIZE:
            for code in range(width):
                proba[code] = np.log(proba[code])
            for first in range(first_edge + _CHUNK_SIZE, stop_edge, _CHUNK_SIZE):
                _multiply_edges(edges, first, stop_edge, table, terms, scratch)
                for code in range(width):
                    proba[code] += np.log(products[2 * code])
            softmax_row(proba, proba)
        for code in range(width):
            posterior[unsigned(first_cell + code)] = proba[code]

    # In two short loops, the processor overlaps more items than in one.
    for code in range(width):
        class_totals[code] = 0.0
    for item in get_index_range(start, stop):
        n_votes, first_cell, total = get_row_length(indptr, item), signed(item) * width, _TINY
        for code in range(width):
            total += posterior[unsigned(first_cell + code)]
        for code in range(width):
            proba[code] = posterior[unsigned(first_cell + code)] / total
            posterior[unsigned(first_cell + code)] = proba[code]
        add_slice(classes, class_totals, 0, proba, 0)
        if len(totals) and n_votes >= min_degree:
            first_edge = signed(indptr[item])
            for offset in range(_UNROLLED_EDGES):
                if offset >= n_votes:
                    break
                edge = signed(edges[unsigned(first_edge + offset)])
                add_slice(classes, totals, edge * width, proba, 0)
            for edge_index in get_index_range(first_edge + _UNROLLED_EDGES, first_edge + n_votes):
                add_slice(classes, totals, signed(edges[edge_index]) * width, proba, 0)
    if len(totals):
        add_slice(classes, totals, len(totals) - width, class_totals, 0)


@jit.inline_function
def _multiply_pairs(
    entries: IntArray, first: int, stop: int, table: FloatArray, own: float
) -> float:
    """Return one candidate's likelihood of one chunk of votes."""
    numerator = denominator = 1.0
    for offset in range(_CHUNK_SIZE):
        if first + offset >= stop:
            break
        jit.prefetch_row(table, jit.get_prefetch_edge(entries, first + offset), 2)
        entry = entries[unsigned(first + offset)]
        numerator *= table[entry, 0] - own
        denominator *= table[entry, 1] - own
    return max(numerator / denominator, 1 / _SCALE)


@kernel
def _update_sparse(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    layout: ItemLayout,
    weights: FloatArray,
    likelihood: Likelihood,
    posterior: FloatArray,
    totals: FloatArray,
) -> None:
    (table, class_prior, min_degree), entries = likelihood, layout.pair_entries
    cell_indptr, classes, _ = layout.candidates
    for item in get_index_range(start, stop):
        cells, n_votes = get_edge_range(cell_indptr, item), get_row_length(indptr, item)
        stop_pair, total = signed(layout.pair_indptr[item]), 1.0
        if len(table) and get_row_length(cell_indptr, item) > 1:
            total = 0.0
            for cell in cells:
                first_pair, stop_pair, own = stop_pair, stop_pair + n_votes, posterior[cell]
                value = weights[cell] * class_prior[unsigned(classes[cell])]
                value *= _multiply_pairs(entries, first_pair, stop_pair, table, own)
                if n_votes > _CHUNK_SIZE:
                    value = np.log(value)
                    for first in range(first_pair + _CHUNK_SIZE, stop_pair, _CHUNK_SIZE):
                        value += np.log(_multiply_pairs(entries, first, stop_pair, table, own))
                posterior[cell], total = value, total + value
            if n_votes > _CHUNK_SIZE:
                logits, total = posterior[cells.start : cells.stop], 1.0
                softmax_row(logits, logits)
        first_pair = signed(layout.pair_indptr[item])
        for cell in cells:
            posterior[cell] = probability = posterior[cell] / total
            if len(totals):
                totals[classes[cell] - len(class_prior)] += probability
            if len(totals) and n_votes >= min_degree:
                for pair_index in get_index_range(first_pair, first_pair + n_votes):
                    jit.prefetch_row(totals, jit.get_prefetch_edge(entries, pair_index), 1)
                    totals[entries[pair_index]] += probability
            first_pair += n_votes


@jit.inline_function
def _compute_log_urn(count: int, n_votes: int, proportion: float) -> float:
    # The concentration grows with the votes, or a large majority would count for nothing.
    step, product, n_scalings = 1 / ((ERROR_CONCENTRATION + n_votes) * proportion + 1), 1.0, 0
    for earlier_count in range(count):
        product *= 1 + earlier_count * step
        if product > _SCALE:
            product, n_scalings = product / _SCALE, n_scalings + 1
    return np.log(product) + n_scalings * np.log(_SCALE)


@kernel
def _weigh_candidates(
    start: int,
    stop: int,
    indptr: IntArray,
    edges: IntArray,
    layout: ItemLayout,
    assignment_evidence: FloatArray,
    label_proportions: FloatArray,
    weights: FloatArray,
) -> None:
    """Combine who voted with a Pólya urn's correction for wrong labels that repeat."""
    candidates, mask = layout.candidates, (1 << layout.shift) - 1
    urn_keys, log_urns = np.empty(_URN_CACHE_SIZE, np.int64), np.empty(_URN_CACHE_SIZE)
    urn_keys[:] = -1
    for item in get_index_range(start, stop):
        if get_row_length(candidates.indptr, item) < 2:
            continue
        n_votes, pair_index = get_row_length(indptr, item), get_first_pair(layout, item)
        maximum = -np.inf
        for index in get_edge_range(candidates.indptr, item):
            candidate = candidates.classes[index]
            summed, averaged, specialization, n_for = 0.0, 0.0, 1.0, 0
            for edge_index in get_edge_range(indptr, item):
                edge = signed(edges[edge_index])
                row = get_pair_row(layout, pair_index, edge, candidate)
                summed += assignment_evidence[row, 0]
                averaged += assignment_evidence[row, 1]
                specialization = min(specialization, assignment_evidence[row, 2])
                n_for += edge & mask == candidate
                pair_index += 1
            # The urn depends on three small integers, so it is cached.
            key = (n_votes << layout.shift | candidate) * _URN_KEY_STRIDE + n_for
            slot = unsigned(key & _URN_CACHE_SIZE - 1)
            if urn_keys[slot] != key or n_votes >= _URN_KEY_STRIDE:
                proportion = label_proportions[unsigned(candidate)]
                log_urns[slot] = _compute_log_urn(n_for, n_votes, proportion)
                log_urns[slot] += _compute_log_urn(n_votes - n_for, n_votes, 1 - proportion)
                urn_keys[slot] = key
            weights[index] = summed + specialization * averaged / n_votes - log_urns[slot]
            maximum = max(maximum, weights[index])
        for index in get_edge_range(candidates.indptr, item):
            weights[index] -= maximum
    for index in get_index_range(candidates.indptr[start], candidates.indptr[stop]):
        weights[index] = max(jit.exp(weights[index]), 1 / _SCALE)
