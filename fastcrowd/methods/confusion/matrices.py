"""Estimation of workers' confusion matrices from their expected counts."""

from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from fastcrowd._runtime import jit, threads
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import (
    get_edge_range,
    get_index_range,
    inline_function,
    kernel,
    unsigned,
)
from fastcrowd.methods.confusion.cells import Cells
from fastcrowd.methods.confusion.pooling import Pools
from fastcrowd.methods.confusion.posteriors import MIN_LIKELIHOOD

Estimate = Literal["mean", "mode", "variational"]
ESTIMATES = get_args(Estimate)


class _Inputs(NamedTuple):
    shift: int
    n_classes: int
    states: Sized
    priors: FloatArray
    variational: bool | None  # None, as a distinct type, compiles the digamma series out.
    min_likelihood: float
    counts: FloatArray
    likelihoods: FloatArray


class Estimator(NamedTuple):
    """`priors` holds the Dirichlet shapes for the correct label and for each incorrect one.

    It has a row for each worker, or one for all. With `one_coin`, they are the shapes of a Beta.
    """

    priors: FloatArray
    one_coin: bool
    estimate: Estimate

    def scale_to_pools(self, pools: Pools) -> Self:
        """Multiply the prior's pseudocounts by the number of workers in each pool."""
        mode_offset = self.estimate == "mode"
        return self._replace(
            priors=pools.sizes[:, None] * (self.priors - mode_offset) + mode_offset
        )

    def update_likelihoods(
        self, cells: Cells, counts: FloatArray, likelihoods: FloatArray
    ) -> FloatArray:
        """Write P(the cell's label | state), and return each state's change summed over votes.

        A full matrix may have several states for each class, in adjacent columns.
        """
        # A Dirichlet's mode is the mean of one whose shapes are all smaller by 1. The minimum
        # likelihood makes the matrix uniform for an unsmoothed worker without counts.
        priors = self.priors - (self.estimate == "mode") + MIN_LIKELIHOOD
        csr, n_states = cells.by_worker, counts.shape[1]
        states = jit.make_static_size(cells.n_classes, n_states)
        variational = self.estimate == "variational" or None
        rule = priors, variational, MIN_LIKELIHOOD
        inputs = _Inputs(csr.shift, cells.n_classes, states, *rule, counts, likelihoods)
        estimate = _estimate_coins if self.one_coin else _estimate_matrices
        cost = n_states * (4 if variational else 1)
        return csr.reduce_rows(estimate, (n_states,), inputs, cost=cost)


@dataclass(frozen=True, eq=False)
class Confusions:
    """A lazy array of workers × true classes × labels.

    Index it by a worker's position in `result.workers`, or by several, or pass it to `np.asarray`.
    """

    fitted: tuple[Cells, FloatArray]
    estimator: Estimator
    pools: Pools | None = None

    @cached_property
    def by_cell(self) -> tuple[Cells, FloatArray]:
        """The individual workers' cells and counts."""
        return self.fitted if self.pools is None else self.pools.expand_counts(*self.fitted)

    def __len__(self) -> int:
        return len(self.pools.worker_pools) if self.pools else self.fitted[0].by_worker.n_rows

    def __getitem__(self, index: Any) -> FloatArray:
        fitted_cells, counts = self.by_cell
        selected_rows, size = np.arange(len(self))[index], fitted_cells.n_classes
        workers = np.atleast_1d(selected_rows)
        keys = np.arange(len(workers))[:, None] << fitted_cells.by_worker.shift | np.arange(size)
        cells = Cells.from_keys(keys.ravel(), len(workers), size)
        counts = fitted_cells.to_sparse(counts)[workers].toarray().reshape(cells.shape)
        likelihoods = np.zeros(cells.shape)
        priors = self.estimator.priors.take(workers, 0, mode="clip")
        self.estimator._replace(priors=priors).update_likelihoods(cells, counts, likelihoods)
        return likelihoods.reshape(*np.shape(selected_rows), size, size).swapaxes(-1, -2)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        size = self.fitted[0].n_classes
        return f"<confusion matrices: {len(self):,} workers × {size} true classes × {size} labels>"


def compute_exp_digamma(values: FloatArray) -> FloatArray:
    """Return exp(digamma) of a vector of positive numbers."""
    weights = np.empty(len(values))
    threads.map_ranges(_write_exp_digamma, len(values), values, weights, cost=2)
    return weights


@kernel
def _write_exp_digamma(start: int, stop: int, values: FloatArray, weights: FloatArray) -> None:
    for index in get_index_range(start, stop):
        weights[index] = _evaluate_series(values[index])


@inline_function
def _evaluate_series(x: float) -> float:
    """Return exp(ψ(x)) from ψ(x) = ψ(x + 10) − Σ 1 / (x + j), with the sum as one fraction."""
    u = x * (x + 9)
    a, b = (u + 8) * (u + 14), (u + 18) * (u + 20)
    terms = (2 * x + 9) * (a * b + u * ((2 * u + 22) * b + (2 * u + 38) * a)) / (u * a * b)
    x += 9.5
    r = 1 / (x * x)
    series = 1 + r * (1 / 24 + r * (-37 / 5760 + r * (10313 / 2903040 - r * 5509121 / 1393459200)))
    return x * series * jit.exp(-terms)


@inline_function
def _transform_count(count: float, variational: bool | None) -> float:
    return count if variational is None else _evaluate_series(count)


@inline_function
def _get_shapes(priors: FloatArray, worker: int) -> tuple[float, float]:
    row = jit.get_broadcast_row(priors, worker)
    return priors[row, 0], priors[row, 1]


@inline_function
def _store_likelihood(
    likelihoods: FloatArray, cell: int, k: int, value: float, minimum: float
) -> float:
    """Store `value`, but at least `minimum`, and return the absolute change."""
    old_value, new_value = likelihoods[cell, k], value if value > minimum else minimum
    likelihoods[cell, k] = new_value
    return abs(new_value - old_value)


@kernel
def _estimate_coins(
    start: int, stop: int, indptr: IntArray, keys: IntArray, inputs: _Inputs, changes: FloatArray
) -> None:
    shift, n_classes, states, priors, variational, minimum, counts, likelihoods = inputs
    width, mask = len(states), (1 << shift) - 1
    for worker in get_index_range(start, stop):
        correct, incorrect = _get_shapes(priors, worker)
        for cell in get_edge_range(indptr, worker):
            label = unsigned(keys[cell] & mask)
            for k in get_index_range(0, width):
                correct += counts[cell, k] * (k == label)
                incorrect += counts[cell, k] * (k != label)
        scale = 1 / _transform_count(correct + incorrect, variational)
        correct = _transform_count(correct, variational) * scale
        incorrect = _transform_count(incorrect, variational) * scale / max(n_classes - 1, 1)
        for cell in get_edge_range(indptr, worker):
            label = unsigned(keys[cell] & mask)
            for k in get_index_range(0, width):
                value = correct if k == label else incorrect
                change = _store_likelihood(likelihoods, cell, k, value, minimum)
                changes[k] += counts[cell, k] * change


@kernel
def _estimate_matrices(
    start: int, stop: int, indptr: IntArray, keys: IntArray, inputs: _Inputs, changes: FloatArray
) -> None:
    shift, n_classes, states, priors, variational, minimum, counts, likelihoods = inputs
    width, mask = len(states), (1 << shift) - 1
    scales, subtypes = jit.allocate_scratch(states), unsigned(width // n_classes)
    for worker in get_index_range(start, stop):
        correct, incorrect = _get_shapes(priors, worker)
        for k in get_index_range(0, width):
            scales[k] = correct + (n_classes - 1) * incorrect
        for cell in get_edge_range(indptr, worker):
            for k in get_index_range(0, width):
                scales[k] += counts[cell, k]
        for k in get_index_range(0, width):
            scales[k] = 1 / _transform_count(scales[k], variational)
        for cell in get_edge_range(indptr, worker):
            first = unsigned(keys[cell] & mask) * subtypes
            for k in get_index_range(0, width):
                shape = (correct if k - first < subtypes else incorrect) + counts[cell, k]
                value = _transform_count(shape, variational) * scales[k]
                change = _store_likelihood(likelihoods, cell, k, value, minimum)
                changes[k] += counts[cell, k] * change
