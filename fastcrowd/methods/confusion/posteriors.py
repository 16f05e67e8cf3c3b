"""The E-step, from likelihoods by cell to posteriors by item, and the counts for the M-step.

Every confusion model uses these loops. `csr` is always the result of `index_votes_by_cell`. A
state is a class or one of its subtypes, which are in adjacent columns.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import (
    get_edge_range,
    get_index_range,
    inline_function,
    kernel,
    signed,
    unsigned,
)
from fastcrowd._runtime.primitives import add_slice, multiply_slice
from fastcrowd.graph import CSR, Graph
from fastcrowd.graph.sweep import RowGroups, sweep_rows
from fastcrowd.methods.confusion.cells import CellVotes
from fastcrowd.methods.scores import MAX_DENSE_CLASSES, normalize_row, softmax_row
from fastcrowd.methods.voting.majority import apply_gold

type _OddsInputs = tuple[RowGroups, IntArray, FloatArray, float]
type _OddsState = tuple[IntArray, _OddsInputs, FloatArray]
type _Posteriors = tuple[Sized, FloatArray]

MIN_LIKELIHOOD = 1e-100
# With a smaller safe length, a likelihood is under 1e-7, and subtracting counts loses precision.
_MIN_SAFE_LENGTH = 30
_MIN_UNROLLED_VOTES = 250_000  # From here on, each number of states is compiled separately.


class _Model(NamedTuple):
    states: Sized
    likelihoods: FloatArray  # Cells × states, from `MIN_LIKELIHOOD` to 1.
    prior: FloatArray
    safe_length: int  # This many likelihoods can be multiplied without underflow.
    gold: IntArray


def infer_posteriors(
    graph: Graph, csr: CSR, likelihoods: FloatArray, prior: FloatArray
) -> FloatArray:
    """Return items × states: the normalized product of the prior and the votes' likelihoods."""
    model = _build_model(graph, likelihoods, prior)
    posteriors = np.empty((graph.n_items, len(prior)))
    csr.map_rows(_write_posteriors, model, posteriors, cost=len(prior) / 2)
    return posteriors


def count_by_cell(graph: Graph, csr: CSR, posteriors: FloatArray) -> FloatArray:
    """Add each item's posteriors to the cells of its votes, and once to an extra last row."""
    width, posteriors = posteriors.shape[1], np.ascontiguousarray(posteriors)
    shape, states = (csr.n_neighbours + 1, width), jit.make_static_size(graph.n_classes, width)
    if not _has_more_cells(csr):
        return csr.reduce_rows(_scatter_posteriors, shape, (states, posteriors), cost=width / 2)
    counts = np.empty(shape)
    csr.transposed.map_rows(_gather_posteriors, (states, posteriors), counts, cost=width / 2)
    counts[-1] = np.einsum("i,ik->k", np.sign(csr.degrees, dtype=float), posteriors)
    return counts


def compute_expected_counts(
    graph: Graph, csr: CellVotes, likelihoods: FloatArray, prior: FloatArray
) -> FloatArray:
    """Return `count_by_cell` of the `infer_posteriors`, with gold items fixed to their class."""
    if _has_more_cells(csr):
        posteriors = infer_posteriors(graph, csr, likelihoods, prior)
        return count_by_cell(graph, csr, apply_gold(posteriors, graph.gold))
    shape, model = (csr.n_neighbours + 1, len(prior)), _build_model(graph, likelihoods, prior)
    if len(prior) == 2 and model.safe_length >= max(csr.max_degree, _MIN_SAFE_LENGTH):
        return _count_binary(graph, csr, likelihoods, prior)
    votes, gold = csr.by_majority if jit.exceeds_cache(likelihoods) else (csr, graph.gold)
    model = model._replace(gold=gold)
    return votes.reduce_rows(_add_expected_counts, shape, model, cost=len(prior) / 2)


def _count_binary(graph: Graph, csr: CSR, likelihoods: FloatArray, prior: FloatArray) -> FloatArray:
    """Return `compute_expected_counts` for two classes, finding those of class 0 by subtraction."""
    grouped_csr, groups = csr.grouped
    inputs = groups, graph.gold, likelihoods[:, 1] / likelihoods[:, 0], prior[1] / prior[0]
    positive = grouped_csr.reduce_rows(_add_positive_counts, (csr.n_neighbours + 1,), inputs)
    negative = np.append(csr.neighbour_degrees, float(csr.n_filled_rows)) - positive
    return np.column_stack([negative.clip(0, out=negative), positive])


def _has_more_cells(csr: CSR) -> bool:
    """If true, cells gather their posteriors, so that no thread needs its own table of counts."""
    return csr.n_neighbours > csr.n_rows


def _build_model(graph: Graph, likelihoods: FloatArray, prior: FloatArray) -> _Model:
    safe_length = int(-470 / np.log(likelihoods.min(initial=0.5)))
    is_unrolled = graph.n_votes >= _MIN_UNROLLED_VOTES and len(prior) <= MAX_DENSE_CLASSES
    states = (0,) * len(prior) if is_unrolled else jit.make_static_size(len(prior))
    likelihoods = np.ascontiguousarray(likelihoods)
    return _Model(states, likelihoods, prior, safe_length, graph.gold)


@inline_function
def _multiply_likelihoods(
    edges: IntArray, start: int, stop: int, model: _Model, product: FloatArray
) -> None:
    states, likelihoods = model.states, model.likelihoods
    for index in get_index_range(start, stop):
        jit.prefetch_row(likelihoods, jit.get_prefetch_edge(edges, index), len(states))
        multiply_slice(states, product, 0, likelihoods, signed(edges[index]) * len(states))


@inline_function
def _infer_state(
    edges: IntArray, start: int, stop: int, model: _Model, posterior: FloatArray, logs: FloatArray
) -> None:
    """Write an item's posterior. Products need no exp, so only a long row uses `logs`."""
    prior, safe_length = model.prior, model.safe_length
    for k in get_index_range(0, len(posterior)):
        posterior[k] = prior[k]
    if stop - start <= safe_length:
        _multiply_likelihoods(edges, start, stop, model, posterior)
        normalize_row(posterior)
        return
    for k in get_index_range(0, len(posterior)):
        logs[k] = 0.0
    for first in range(start, stop, safe_length):
        _multiply_likelihoods(edges, first, min(first + safe_length, stop), model, posterior)
        for k in get_index_range(0, len(posterior)):
            logs[k], posterior[k] = logs[k] + np.log(posterior[k]), 1.0
    softmax_row(logs, posterior)


@inline_function
def _add_to_cells(
    edges: IntArray, start: int, stop: int, states: Sized, posterior: FloatArray, totals: FloatArray
) -> None:
    """Add an item's posterior to the cell of each of its votes, and once to the last row."""
    for index in get_index_range(start, stop):
        jit.prefetch_row(totals, jit.get_prefetch_edge(edges, index), len(posterior))
        add_slice(states, totals, signed(edges[index]) * len(states), posterior, 0)
    if start < stop:
        add_slice(states, totals, totals.size - len(states), posterior, 0)


@kernel
def _write_posteriors(
    start: int, stop: int, indptr: IntArray, edges: IntArray, model: _Model, posteriors: FloatArray
) -> None:
    posterior, logs = jit.allocate_scratch(model.states), jit.allocate_scratch(model.states)
    for item in get_index_range(start, stop):
        first, last = signed(indptr[item]), signed(indptr[item + unsigned(1)])
        _infer_state(edges, first, last, model, posterior, logs)
        for k in get_index_range(0, len(posterior)):
            posteriors[item, k] = posterior[k]


@kernel
def _add_expected_counts(
    start: int, stop: int, indptr: IntArray, edges: IntArray, model: _Model, totals: FloatArray
) -> None:
    states, gold = model.states, model.gold
    posterior, logs = jit.allocate_scratch(states), jit.allocate_scratch(states)
    for item in get_index_range(start, stop):
        first, last = signed(indptr[item]), signed(indptr[item + unsigned(1)])
        if gold[item] < 0:
            _infer_state(edges, first, last, model, posterior, logs)
        else:
            for k in range(len(posterior)):
                posterior[k] = k == gold[item]
        _add_to_cells(edges, first, last, states, posterior, totals)


@inline_function
def _add_positive_count(item: int, edge_range: range, state: _OddsState) -> float:
    edges, (_, gold, ratios, odds), totals = state
    for index in edge_range:
        odds *= ratios[edges[index]]
    posterior = odds / (1 + odds) if gold[item] < 0 else float(gold[item])
    for index in edge_range:
        totals[edges[index]] += posterior
    return posterior


@kernel
def _add_positive_counts(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _OddsInputs, out: FloatArray
) -> None:
    out[-1] = sweep_rows(_add_positive_count, start, stop, indptr, inputs[0], (edges, inputs, out))


@kernel
def _scatter_posteriors(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _Posteriors, out: FloatArray
) -> None:
    states, posteriors = inputs
    posterior = jit.allocate_scratch(states)
    for item in get_index_range(start, stop):
        for k in get_index_range(0, len(posterior)):
            posterior[k] = posteriors[item, k]
        _add_to_cells(edges, indptr[item], indptr[item + unsigned(1)], states, posterior, out)


@kernel
def _gather_posteriors(
    start: int, stop: int, indptr: IntArray, items: IntArray, inputs: _Posteriors, out: FloatArray
) -> None:
    states, posteriors = inputs
    count = jit.allocate_scratch(states)
    for cell in get_index_range(start, stop):
        for k in get_index_range(0, len(count)):
            count[k] = 0.0
        for index in get_edge_range(indptr, cell):
            jit.prefetch_row(posteriors, jit.get_prefetch_edge(items, index), len(count))
            add_slice(states, count, 0, posteriors, signed(items[index]) * len(states))
        for k in get_index_range(0, len(count)):
            out[cell, k] = count[k]
