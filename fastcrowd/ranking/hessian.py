"""The information matrix of a Bradley-Terry fit, and linear solves that never build it."""

from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed
from fastcrowd._runtime.primitives import add_slice, allocate_scratch, multiply_slice
from fastcrowd.ranking.graph import OUTCOME_BITS, ComparisonGraph

type _Inputs = tuple[Sized, FloatArray, FloatArray]

_MAX_ITERATIONS_PER_ITEM = 10


@dataclass(frozen=True, eq=False)
class Hessian:
    """The block matrix [[L, B], [Bᵀ, C]] over the item scores and then the coefficients.

    L is the graph Laplacian with `edge_weights`. It is singular, since a component's scores can
    all shift together, so solutions are centered within components. `cross_block` is Bᵀ,
    `coefficient_block` is C, and `tolerance` is the relative residual at which a solve stops.
    """

    graph: ComparisonGraph
    edge_weights: FloatArray
    diagonal: FloatArray
    cross_block: FloatArray
    coefficient_block: FloatArray
    tolerance: float

    @cached_property
    def score_response(self) -> FloatArray:
        """BᵀL⁺: how far the scores compensate for a unit change in each coefficient."""
        return self.solve_laplacian(self.cross_block)

    @cached_property
    def schur_complement(self) -> FloatArray:
        """The information on the coefficients that remains once the scores are fitted."""
        explained = np.einsum("ji,ki", self.cross_block, self.score_response)
        return self.coefficient_block - (explained + explained.T) / 2

    def solve_systems(self, targets: FloatArray) -> FloatArray:
        """Solve each row of `targets` for scores and coefficients, by block elimination."""
        item_targets, coefficient_targets = np.hsplit(targets, [self.graph.n_items])
        remainders = coefficient_targets - np.einsum("ji,ki", item_targets, self.score_response)
        coefficients = np.linalg.solve(self.schur_complement, remainders.T).T
        scores = self.solve_laplacian(item_targets)
        scores -= np.einsum("jk,ki->ji", coefficients, self.score_response)
        return np.hstack([scores, coefficients])

    def solve_laplacian(self, targets: FloatArray) -> FloatArray:
        """Solve Lx = each row by conjugate gradients, with the diagonal as preconditioner.

        The rows share each pass over the edges.
        """
        solutions, residuals = np.zeros(targets.shape), self.graph.center_values(targets)
        directions = residuals / self.diagonal
        norms = _multiply_rows(residuals, directions)
        thresholds = self.tolerance**2 * norms
        is_active = norms > thresholds
        for _ in range(_MAX_ITERATIONS_PER_ITEM * self.graph.n_items):
            if not is_active.any():
                break
            products = self._multiply_laplacian(directions)
            curvatures = _multiply_rows(directions, products)
            is_active &= curvatures > 0  # Otherwise only rounding error remains.
            steps = norms / np.where(is_active, curvatures, np.inf)
            solutions += steps * directions
            residuals -= steps * products
            preconditioned = np.divide(residuals, self.diagonal, out=products)
            previous_norms, norms = norms, _multiply_rows(residuals, preconditioned)
            directions *= norms / np.where(is_active, previous_norms, np.inf)
            directions += preconditioned
            is_active &= norms > thresholds
        return self.graph.center_values(solutions)

    def _multiply_laplacian(self, rows: FloatArray) -> FloatArray:
        inputs = (0,) * len(rows), self.edge_weights, np.ascontiguousarray(rows.T)
        return np.ascontiguousarray(self.graph.csr.reduce_rows(_add_flows, rows.T.shape, inputs).T)

    def compute_inverse(self) -> FloatArray:
        """The dense pseudo-inverse, for graphs with few items."""
        graph, n_items = self.graph, self.graph.n_items
        cells = graph.csr.rows * n_items + graph.csr.neighbours
        adjacency = np.bincount(cells, self.edge_weights, n_items**2).reshape(n_items, n_items)
        laplacian = np.diag(self.diagonal) - adjacency - adjacency.T
        blocks = [[laplacian, self.cross_block.T], [self.cross_block, self.coefficient_block]]
        matrix = np.block(blocks)
        null_projection = np.zeros_like(matrix)
        is_connected = graph.components[:, None] == graph.components
        null_projection[:n_items, :n_items] = is_connected / graph.component_sizes[graph.components]
        return np.linalg.inv(matrix + null_projection) - null_projection


def _multiply_rows(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return a column of dot products. Unlike `einsum`'s, BLAS's depend on its thread count."""
    return np.einsum("ij,ij->i", first, second)[:, None]


@kernel
def _add_flows(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _Inputs, products: FloatArray
) -> None:
    columns, weights, vectors = inputs  # With a static length, each slice is one SIMD operation.
    flow, weight = allocate_scratch(columns), allocate_scratch(columns)
    total = allocate_scratch(columns)
    for left in get_index_range(start, stop):
        for k in get_index_range(0, len(columns)):
            total[k] = 0.0
        for edge_index in get_edge_range(indptr, left):
            prefetch_item = jit.get_prefetch_edge(edges, edge_index) >> OUTCOME_BITS
            jit.prefetch(vectors, prefetch_item * len(columns))
            jit.prefetch(products, prefetch_item * len(columns))
            right_offset = signed(edges[edge_index] >> OUTCOME_BITS) * len(columns)
            for k in get_index_range(0, len(columns)):
                flow[k], weight[k] = -vectors[left, k], weights[edge_index]
            add_slice(columns, flow, 0, vectors, right_offset)
            multiply_slice(columns, flow, 0, weight, 0)
            add_slice(columns, products, right_offset, flow, 0)
            add_slice(columns, total, 0, flow, 0)
        for k in get_index_range(0, len(columns)):
            products[left, k] -= total[k]
