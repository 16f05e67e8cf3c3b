"""95% intervals for scores, coefficients and ranks, from the inverse information matrix.

Small graphs invert the matrix. Large ones estimate its diagonal from sparse solves with random
right-hand sides, so both account for how each item is connected to all the others.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng
from scipy.sparse import csr_array, hstack
from scipy.special import ndtri, stdtrit

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import Array, ByteArray, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, unsigned
from fastcrowd.ranking.bradley_terry import BradleyTerryFit
from fastcrowd.ranking.graph import OUTCOME_BITS, ComparisonGraph, DistinctRows
from fastcrowd.ranking.hessian import Hessian

type _Inputs = tuple[FloatArray, ByteArray]

_QUANTILE = 0.975
_MAX_DENSE_ITEMS = 1_000
# With 40k - 1 samples, the k-th smallest and the k-th largest bound a 95% interval.
_SAMPLES_PER_TAIL = 40
_DENSE_SAMPLE_COUNT, _SPARSE_SAMPLE_COUNT = 999, 39
_MIN_EDGES_PER_ITEM = 20  # With fewer, a batch of 8 samples would take more memory than the edges.
# Weakly connected parts of a graph hold much of the variance, but little of the residual.
_SOLVE_TOLERANCE = 1e-6


class Intervals(NamedTuple):
    """`half_widths` has an entry for each parameter, and the ranks one for each item."""

    half_widths: FloatArray
    rank_low: IntArray
    rank_high: IntArray


def compute_intervals(fit: BradleyTerryFit, clustered_rows: DistinctRows | None) -> Intervals:
    """With clusters, each interval is the wider of the model-based and cluster-robust ones."""
    hessian, n_items = replace(fit.hessian, tolerance=_SOLVE_TOLERANCE), fit.graph.n_items
    inverse = hessian.compute_inverse() if n_items <= _MAX_DENSE_ITEMS else None
    if inverse is None:
        noise_variances = np.append(hessian.diagonal, np.diag(hessian.coefficient_block))
        sample_noise = partial(_sample_noise, hessian)
        variances, errors = _sample_errors(hessian, sample_noise, noise_variances)
        model_widths = stdtrit(_SPARSE_SAMPLE_COUNT, _QUANTILE) * np.sqrt(variances)
    else:
        # A shift of each component makes the matrix positive definite, and changes no rank.
        is_connected = fit.graph.components[:, None] == fit.graph.components
        factor = np.linalg.cholesky(inverse[:n_items, :n_items] + is_connected)
        errors = default_rng(0).standard_normal((_DENSE_SAMPLE_COUNT, n_items)) @ factor.T
        errors = fit.graph.center_values(errors)
        model_widths = ndtri(_QUANTILE) * np.sqrt(np.diag(inverse))
    half_widths = model_widths
    if clustered_rows is not None:
        gradients = _sum_cluster_gradients(fit, clustered_rows)
        half_widths = np.maximum(model_widths, _compute_robust_widths(hessian, inverse, gradients))
    scales = (half_widths / model_widths)[:n_items]

    def rank_sample(sample: FloatArray) -> None:
        sample[:] = _rank_within_components(fit.graph, fit.scores + scales * sample)

    ranks = errors[:, :n_items]
    threads.run_tasks(rank_sample, list(ranks), ranks.size)
    ranks.sort(axis=0)
    tail_count = (len(ranks) + 1) // _SAMPLES_PER_TAIL
    return Intervals(half_widths, *ranks[[tail_count - 1, -tail_count]].astype(np.int64))


def _rank_within_components(graph: ComparisonGraph, scores: FloatArray) -> IntArray:
    order = np.argsort(graph.components * (np.ptp(scores) + 1) - scores)
    first_positions = np.cumsum(graph.component_sizes) - graph.component_sizes
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(1, len(order) + 1)
    return ranks - first_positions[graph.components]


def _sum_cluster_gradients(fit: BradleyTerryFit, rows: DistinctRows) -> csr_array:
    """The log-likelihood gradient of each cluster, with a column for each parameter."""
    residuals, tie_residuals = rows.counts * fit.compute_residuals(rows)
    shape = (rows.groups[-1] + 1, fit.graph.n_items)
    item_block = csr_array((residuals, (rows.groups, rows.left)), shape)
    item_block -= csr_array((residuals, (rows.groups, rows.right)), shape)
    columns = [residuals] * fit.has_side_bias + list(residuals * rows.covariates.T)
    sums = np.array([np.bincount(rows.groups, column) for column in [*columns, tie_residuals]])
    coefficient_block = csr_array(sums[: len(fit.parameters) - fit.graph.n_items].T)
    return hstack([item_block, coefficient_block], format="csr")


def _compute_robust_widths(
    hessian: Hessian, inverse: FloatArray | None, gradients: csr_array
) -> FloatArray:
    """Sandwich intervals, with degrees of freedom from each parameter's number of clusters."""

    def sample_noise(generator: Generator) -> FloatArray:
        return generator.choice([-1.0, 1.0], gradients.shape[0]) @ gradients

    if inverse is None:
        variances, _ = _sample_errors(hessian, sample_noise, gradients.power(2).sum(axis=0))
    else:
        variances = (inverse @ (gradients.T @ gradients).toarray() * inverse).sum(axis=1).clip(0)
    dof = np.maximum(gradients.count_nonzero(axis=0) - 1, 1)
    return stdtrit(dof, _QUANTILE) * np.sqrt(variances * (dof + 1) / dof)


def _sample_errors(
    hessian: Hessian, sample_noise: Callable[[Generator], FloatArray], noise_variances: FloatArray
) -> tuple[FloatArray, Array]:
    """Propagate gradient noise to the parameters. Return their variances, and the samples.

    A parameter's own noise has a known variance and is used as a control variate. On a
    well-connected graph it explains nearly all of the error, so few samples are needed.
    """
    errors = np.empty((_SPARSE_SAMPLE_COUNT, len(noise_variances)), np.float32)
    error_squares, products, noise_squares = np.zeros((3, len(noise_variances)))
    graph = hessian.graph
    batch_size = 8 if len(graph.counts) >= _MIN_EDGES_PER_ITEM * graph.n_items else 4
    for first in range(0, len(errors), batch_size):  # A full batch is faster than a partial one.
        noises = np.array([sample_noise(default_rng(first + k)) for k in range(batch_size)])
        seeds = range(first, len(errors))
        for seed, noise, error in zip(seeds, noises, hessian.solve_systems(noises), strict=False):
            errors[seed] = error
            error_squares += error**2 / _SPARSE_SAMPLE_COUNT
            products += error * noise / _SPARSE_SAMPLE_COUNT
            noise_squares += noise**2 / _SPARSE_SAMPLE_COUNT
    slopes = products / np.maximum(noise_squares, np.finfo(float).tiny)
    return (error_squares + slopes**2 * (noise_variances - noise_squares)).clip(0), errors


def _sample_noise(hessian: Hessian, generator: Generator) -> FloatArray:
    """A random vector whose covariance is the information matrix."""
    csr, n_items = hessian.graph.csr, hessian.graph.n_items
    sign_bits = generator.integers(256, size=len(csr.edges) // 8 + 1, dtype=np.uint8)
    item_noise = csr.reduce_rows(_accumulate_noise, (n_items,), (hessian.edge_weights, sign_bits))
    factor = np.linalg.cholesky(hessian.schur_complement)
    coefficient_noise = factor @ generator.choice([-1.0, 1.0], len(factor))
    coefficient_noise += np.einsum("ji,i", hessian.score_response, item_noise)
    return np.append(item_noise, coefficient_noise)


@kernel
def _accumulate_noise(
    start: int, stop: int, indptr: IntArray, edges: IntArray, inputs: _Inputs, totals: FloatArray
) -> None:
    weights, sign_bits = inputs
    for left in get_index_range(start, stop):
        left_total = 0.0
        for edge_index in get_edge_range(indptr, left):
            byte, bit = edge_index >> unsigned(3), edge_index & unsigned(7)
            sign = 2.0 * (sign_bits[byte] >> bit & unsigned(1)) - 1
            noise = sign * np.sqrt(weights[edge_index])
            left_total += noise
            totals[unsigned(edges[edge_index] >> OUTCOME_BITS)] -= noise
        totals[left] += left_total
