"""Moments of short rows by exact quadrature, with one row in each SIMD lane."""

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import inline_function, kernel, signed
from fastcrowd._runtime.primitives import LANES, Lanes, load_lanes, store_lanes
from fastcrowd.methods.message_passing.moments import factors
from fastcrowd.methods.message_passing.moments.messages import Update, read_message, write_message
from fastcrowd.methods.message_passing.moments.rules import (
    GROUP_SIZE,
    MAX_EXACT_DEGREE,
    Rules,
    count_exact_nodes,
)

type _Tables = tuple[FloatArray, FloatArray, FloatArray]  # Nodes, prior weights and scratch space.

_PREFETCH_GAP = 64  # In edges, between a batch and those whose messages it prefetches.


@inline_function
def _load_node(table: FloatArray, k: int) -> Lanes:
    return load_lanes(table, k * LANES)


@inline_function
def _store_node(table: FloatArray, k: int, lanes: Lanes) -> None:
    store_lanes(table, k * LANES, lanes)


@inline_function
def _compute_moments(
    batch: FloatArray, degree: int, size: int, tables: _Tables
) -> tuple[Lanes, Lanes]:
    """Return the means and variances, and write w·z for the normalized posterior weights w."""
    z, prior_weights, w = tables
    mass = mean = variance = 0.0
    for k in range(0, size, GROUP_SIZE):
        group_z = factors.load_group(_load_node, z, k)
        products = factors.multiply_factors(batch, 0, degree * LANES, group_z)
        for offset in range(GROUP_SIZE):
            weight = _load_node(prior_weights, k + offset) * products[offset]
            _store_node(w, k + offset, weight)
            mass, mean = mass + weight, mean + weight * group_z[offset]
    scale = 1 / mass
    mean = mean * scale
    for k in range(size):
        node, weight = _load_node(z, k), _load_node(w, k) * scale
        variance = variance + weight * (node - mean) * (node - mean)
        _store_node(w, k, weight * node)
    return mean, variance


@inline_function
def _load_rules(rules: Rules, rows: IntArray, size: int, loaded: IntArray, tables: _Tables) -> None:
    """Copy each row's nodes and weights to its lane, unless they are there already."""
    z, prior_weights, _ = tables
    for lane in range(len(rows)):
        rule = rules.starts[rows[lane]]
        if rule != loaded[lane]:
            loaded[lane] = rule
            for k in range(size):
                z[k * LANES + lane] = rules.nodes[rule + k]
                prior_weights[k * LANES + lane] = rules.weights[rule + k]


@kernel
def evaluate(
    start: int, stop: int, indptr: IntArray, edges: IntArray, rules: Rules, update: Update
) -> None:
    """Evaluate batches of rows of one degree. Unused lanes compute values that nothing reads."""
    (rows, group_starts), _, means, variances, messages, leave_out, sends_means = update
    length = MAX_EXACT_DEGREE * LANES
    batch, tables = np.zeros(length), (np.zeros(length), np.ones(length), np.empty(length))
    positions, moments, loaded = (
        np.empty(length, np.uint32),
        np.empty(2 * LANES),
        np.full(LANES, -1),
    )
    for degree in range(MAX_EXACT_DEGREE + 1):
        size, group_stop = count_exact_nodes(degree), min(stop, group_starts[degree + 1])
        group_start = max(start, group_starts[degree])
        for index in range(degree * LANES if group_start < group_stop else 0):
            positions[index] = index % degree * LANES + index // degree
        for first in range(group_start, group_stop, LANES):
            last = min(first + LANES, group_stop)
            batch_rows, batch_edges = rows[first:last], edges[indptr[first] : indptr[last]]
            for edge in edges[signed(indptr[last]) + _PREFETCH_GAP :][: len(batch_edges)]:
                jit.prefetch(messages, edge >> 1)
            for index in range(len(batch_edges)):
                batch[positions[index]] = read_message(messages, batch_edges[index])
            _load_rules(rules, batch_rows, size, loaded, tables)

            mean, variance = _compute_moments(batch, degree, size, tables)
            _store_node(moments, 0, mean)
            _store_node(moments, 1, variance)
            for lane in range(len(batch_rows)):
                means[batch_rows[lane]] = moments[lane]
                variances[batch_rows[lane]] = moments[LANES + lane]
            if not sends_means:
                continue
            if leave_out:
                rule = tables[0], tables[2], size
                factors.write_cavity_means(_load_node, batch, degree * LANES, rule)
            else:
                for k in range(degree):
                    _store_node(batch, k, mean)
            for index in range(len(batch_edges)):
                write_message(messages, batch_edges[index], batch[positions[index]])
