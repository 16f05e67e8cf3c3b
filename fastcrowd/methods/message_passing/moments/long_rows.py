"""Moments of long rows, in time linear in the degree.

A long row's density is log-concave and narrow, so a rule of a fixed size on the window that holds
its mass is as accurate as an exact one.
"""

import numpy as np

from fastcrowd._runtime import jit
from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import inline_function, kernel, unsigned
from fastcrowd._runtime.primitives import LANES, load_lanes, multiply_lanes, sum_lanes
from fastcrowd.methods.message_passing.moments import factors, fraction
from fastcrowd.methods.message_passing.moments.messages import Update, read_message, write_message
from fastcrowd.methods.message_passing.moments.rules import (
    GROUP_SIZE,
    LOG_RANGE,
    WINDOW_NODES,
    Rules,
    get_singular_part,
)
from fastcrowd.methods.scores import normalize_row

type _Tables = tuple[FloatArray, FloatArray, FloatArray]  # Nodes, weights and log weights.
type _Window = tuple[float, float, FloatArray, FloatArray, int]

_WINDOW_LOG_DROP = 28.0  # The window ends where the log density is this far below its peak.
_LOG_2 = np.log(2)
_MIN_NODE_WEIGHT = 1e-12
_MAX_ABS_Z = 1 - 1e-15


@inline_function
def _count_safe_factors(max_abs_z: float) -> int:
    """Return a multiple of `LANES` factors that cannot underflow where |z| ≤ `max_abs_z`."""
    return int(LOG_RANGE / -np.log(min(1 - max_abs_z, 0.5))) // LANES * LANES


@inline_function
def _load_node(table: FloatArray, k: int) -> float:
    return table[unsigned(k)]


@inline_function
def _evaluate_density(
    slopes: FloatArray, lower: float, upper: float, z: float
) -> tuple[float, float, float]:
    """Return the log density at z, its gradient, and its negated second derivative."""
    log_density = lower * np.log1p(z) + upper * np.log1p(-z)
    gradient = lower / (1 + z) - upper / (1 - z)
    curvature = lower / (1 + z) ** 2 + upper / (1 - z) ** 2
    length = _count_safe_factors(abs(z))
    for first in range(0, len(slopes), length):
        # The product and its two derivatives, since a division for each factor would be slower.
        product, derivative, half_second, last = 1.0, 0.0, 0.0, min(first + length, len(slopes))
        for index in range(first, last, LANES):
            s = load_lanes(slopes, index)
            factor = 1 + s * z
            half_second = half_second * factor + derivative * s
            product, derivative = product * factor, derivative * factor + product * s
        log_density += np.log(multiply_lanes(product))
        ratio = derivative / product
        gradient += sum_lanes(ratio)
        curvature += max(sum_lanes(ratio * ratio - 2 * half_second / product), 0.0)
    return log_density, gradient, curvature


@inline_function
def _find_window(
    slopes: FloatArray, lower: float, upper: float, drop: float
) -> tuple[float, float]:
    """Return the interval in which the log density is within `drop` of its peak."""
    left, right, mode = -_MAX_ABS_Z, _MAX_ABS_Z, 0.0
    while True:  # Newton's method, safeguarded by a bracket.
        peak, peak_gradient, curvature = _evaluate_density(slopes, lower, upper, mode)
        left, right = (mode, right) if peak_gradient > 0 else (left, mode)
        width = right - left
        abs_gradient = abs(peak_gradient)
        if not (abs_gradient * width > 0.5 and abs_gradient * abs_gradient > 0.25 * curvature):
            break
        mode += np.sign(peak_gradient) * min(abs_gradient / curvature, 0.8 * width)

    low, high = -1.0, 1.0
    for side in (-1.0, 1.0):
        # A window near an endpoint includes it, because the prior may be singular there.
        limit = 0.9 * (_MAX_ABS_Z - side * mode)
        descent = -side * peak_gradient
        root = np.sqrt(descent * descent + 2 * curvature * drop)
        distance = min(2 * drop / (descent + root + 1e-300), limit)
        for _ in range(50):
            z = mode + side * distance
            log_density, gradient, _ = _evaluate_density(slopes, lower, upper, z)
            excess = drop - (peak - log_density)
            if excess > 0 and distance == limit:
                break
            # The tangent lies above a concave curve, so this step always ends outside the window.
            distance = min(distance + excess / max(-side * gradient, 1e-300), limit)
            if abs(excess) < 6 and distance < limit:
                low, high = (mode - distance, high) if side < 0 else (low, mode + distance)
                break
    return low, high


@inline_function
def _build_window(slopes: FloatArray, rule: _Window, outputs: _Tables) -> None:
    """Write the window's nodes and weights, and the log prior at each node."""
    (alpha, beta, nodes, weights, offset), (z, w, logs) = rule, outputs
    lower = alpha - 1 - get_singular_part(alpha - 1)
    upper = beta - 1 - get_singular_part(beta - 1)
    drop = _WINDOW_LOG_DROP - np.log(min(alpha, beta, 1.0))  # A shape below 1 is singular.
    low, high = _find_window(slopes, lower, upper, drop)
    offset += WINDOW_NODES * ((low == -1) + 2 * (high == 1))
    lower, upper = lower if low == -1 else alpha - 1, upper if high == 1 else beta - 1
    for k in range(WINDOW_NODES):
        node = (low + high + (high - low) * nodes[offset + k]) / 2
        z[k] = min(max(node, -_MAX_ABS_Z), _MAX_ABS_Z)
        w[k] = weights[offset + k]
        logs[k] = lower * np.log1p(z[k]) if lower else 0.0
        logs[k] += upper * np.log1p(-z[k]) if upper else 0.0


@inline_function
def _scale_weight(w: FloatArray, logs: FloatArray, k: int, factor: float) -> None:
    """Multiply a weight by a factor, and move its power of two into its log."""
    bits = np.float64(w[k] * factor).view(np.int64)
    power = (bits >> 52) - 1023
    w[k] = np.int64(bits - (power << 52)).view(np.float64)
    logs[k] += power * _LOG_2


@inline_function
def _apply_factors(slopes: FloatArray, tables: _Tables) -> None:
    """Multiply the weights by the factors and the prior, and normalize them."""
    z, w, logs = tables
    length = _count_safe_factors(max(-z[0], z[-1]))
    # Work in logs, because a weight that one chunk of votes underflows may recover later.
    for k in range(WINDOW_NODES):
        _scale_weight(w, logs, k, 1.0)
    for first in range(0, len(slopes), length):
        last = min(first + length, len(slopes))
        for k in range(0, WINDOW_NODES, GROUP_SIZE):
            group_z = factors.load_group(_load_node, z, k)
            products = factors.multiply_factors(slopes, first, last, group_z)
            for offset in range(GROUP_SIZE):
                _scale_weight(w, logs, k + offset, multiply_lanes(products[offset]))
    peak = -np.inf
    for k in range(WINDOW_NODES):
        peak = max(peak, logs[k])
    for k in range(len(w)):
        w[k] *= jit.exp(logs[k] - peak)
    normalize_row(w)


@inline_function
def _compact_nodes(z: FloatArray, w: FloatArray) -> int:
    """Move the significant nodes to the front, as z and w·z, and return their number."""
    count = 0
    for k in range(WINDOW_NODES):
        if w[k] > _MIN_NODE_WEIGHT * (1 - abs(z[k])):
            z[unsigned(count)], w[unsigned(count)] = z[k], w[k] * z[k]
            count += 1
    for k in range(count, WINDOW_NODES):
        z[k] = w[k] = 0.0
    return count


@kernel
def evaluate(
    start: int, stop: int, indptr: IntArray, edges: IntArray, rules: Rules, update: Update
) -> None:
    (rows, _), priors, means, variances, messages, leave_out, sends_means = update
    z, w, logs = np.empty(WINDOW_NODES), np.empty(WINDOW_NODES), np.empty(WINDOW_NODES)
    terms, polynomials = np.empty((fraction.MAX_DEPTH, 2)), np.empty((2, WINDOW_NODES))
    for index in range(start, stop):
        row, row_edges = rows[index], edges[indptr[index] : indptr[index + 1]]
        slopes = np.empty(-(-len(row_edges) // LANES) * LANES)
        slopes[-LANES:] = 0.0
        max_slope = 0.0
        for k in range(len(row_edges)):
            slopes[k] = read_message(messages, row_edges[k])
            max_slope = max(max_slope, abs(slopes[k]))
        prior = jit.get_broadcast_row(priors, row)
        rule = priors[prior, 0], priors[prior, 1], rules.nodes, rules.weights, rules.starts[row]
        _build_window(slopes, rule, (z, w, logs))
        _apply_factors(slopes, (z, w, logs))

        mean = variance = 0.0
        for k in range(WINDOW_NODES):
            mean += w[k] * z[k]
        for k in range(WINDOW_NODES):
            variance += w[k] * (z[k] - mean) ** 2
        means[row], variances[row] = mean, variance
        if not sends_means:
            continue
        depth = fraction.fit_terms(z, w, max_slope, terms, polynomials) if leave_out else 0
        if not leave_out:
            slopes[:] = mean
        elif depth > 0:
            fraction.write_cavity_means(slopes, terms, depth)
        else:  # The density has mass near the root of a factor.
            factors.write_cavity_means(
                _load_node, slopes, len(slopes), (z, w, _compact_nodes(z, w))
            )
        for k in range(len(row_edges)):
            write_message(messages, row_edges[k], slopes[k])
