"""Moments by expanding the product of a row's m factors, in O(m²).

This is the method of de Alfaro et al. (2015, section 7.3) in the basis y^k (1 − y)^(m − k), where
no coefficient is negative, and in logs. With q = (1 + s)/2, a factor is q·y + (1 − q)(1 − y).

A prefix pass multiplies factors into coefficients. A suffix pass folds them into the integrals of
the basis, which start as Beta functions. Combining the two leaves one factor out. Only every √m-th
step of the prefix pass is stored as a checkpoint, and the rest are recomputed.
"""

import math

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import inline_function, kernel
from fastcrowd.methods.message_passing.moments.messages import Update, read_message, write_message


@inline_function
def _add_logs(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + np.log1p(np.exp(low - high)) if low > high - 40 else high


@inline_function
def _multiply_factor(
    coefficients: FloatArray, degree: int, slope: float, product: FloatArray
) -> None:
    """Multiply a polynomial of this degree by one factor. `product` may be `coefficients`."""
    plus, minus = np.log1p(slope), np.log1p(-slope)
    product[degree + 1] = coefficients[degree] + plus
    for k in range(degree, 0, -1):
        product[k] = _add_logs(coefficients[k - 1] + plus, coefficients[k] + minus)
    product[0] = coefficients[0] + minus


@inline_function
def _fold_factor(integrals: FloatArray, degree: int, slope: float) -> None:
    """Fold one factor into the integrals, which then apply to a polynomial of this degree."""
    plus, minus = np.log1p(slope), np.log1p(-slope)
    for k in range(degree + 1):
        integrals[k] = _add_logs(integrals[k + 1] + plus, integrals[k] + minus)


@inline_function
def _compute_cavity_mean(coefficients: FloatArray, degree: int, integrals: FloatArray) -> float:
    """Return the mean of z, with y and 1 − y substituted for the factor that is left out."""
    max_log = -np.inf
    for k in range(degree + 1):
        max_log = max(max_log, coefficients[k] + max(integrals[k], integrals[k + 1]))
    plus = minus = 0.0
    for k in range(degree + 1):
        plus += np.exp(coefficients[k] + integrals[k + 1] - max_log)
        minus += np.exp(coefficients[k] + integrals[k] - max_log)
    return (plus - minus) / (plus + minus)


@inline_function
def _compute_moments(
    coefficients: FloatArray, integrals: FloatArray, alpha: float, beta: float
) -> tuple[float, float]:
    """Return the mean and variance of z under the mixture of Beta(α + k, β + m − k)."""
    degree = len(integrals) - 1
    total = alpha + beta + degree
    max_log = -np.inf
    for k in range(degree + 1):
        max_log = max(max_log, coefficients[k] + integrals[k])
    mass = mean_k = variance = 0.0
    for k in range(degree + 1):
        weight = np.exp(coefficients[k] + integrals[k] - max_log)
        mass += weight
        mean_k += weight * k
    mean_k /= mass
    for k in range(degree + 1):
        within = (alpha + k) * (beta + degree - k) / (total + 1)
        variance += np.exp(coefficients[k] + integrals[k] - max_log) * (within + (k - mean_k) ** 2)
    return (alpha - beta + 2 * mean_k - degree) / total, 4 * variance / (mass * total * total)


@kernel
def evaluate(start: int, stop: int, indptr: IntArray, edges: IntArray, update: Update) -> None:
    (rows, _), priors, means, variances, messages, leave_out, sends_means = update
    for row_index in range(start, stop):
        row, row_edges = rows[row_index], edges[indptr[row_index] : indptr[row_index + 1]]
        degree, prior = len(row_edges), min(row, len(priors) - 1)
        alpha, beta = priors[prior, 0], priors[prior, 1]
        stride = int(math.sqrt(degree)) + 1
        checkpoints, prefixes = np.empty((stride, degree + 1)), np.empty((stride, degree + 1))
        coefficients, integrals = np.empty(degree + 1), np.empty(degree + 1)
        slopes = np.empty(degree)

        # log B(α + k, β + m − k) up to a constant, from ratios, which are exact for large priors.
        coefficients[0] = integrals[0] = 0.0
        for k in range(degree):
            integrals[k + 1] = integrals[k] + np.log((alpha + k) / (beta + (degree - k - 1)))
        for index in range(degree):
            if index % stride == 0:
                for k in range(index + 1):
                    checkpoints[index // stride, k] = coefficients[k]
            slopes[index] = read_message(messages, row_edges[index])
            _multiply_factor(coefficients, index, slopes[index], coefficients)
        means[row], variances[row] = _compute_moments(coefficients, integrals, alpha, beta)
        if not leave_out:
            for index in range(degree if sends_means else 0):
                write_message(messages, row_edges[index], means[row])
            continue

        for first in range((degree - 1) // stride * stride, -1, -stride):
            count = min(stride, degree - first)
            for k in range(first + 1):
                prefixes[0, k] = checkpoints[first // stride, k]
            for step in range(count - 1):
                index = first + step
                _multiply_factor(prefixes[step], index, slopes[index], prefixes[step + 1])
            for step in range(count - 1, -1, -1):
                index = first + step
                mean = _compute_cavity_mean(prefixes[step], index, integrals)
                write_message(messages, row_edges[index], mean)
                _fold_factor(integrals, index, slopes[index])
