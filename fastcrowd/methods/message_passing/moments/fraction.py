"""A row's leave-one-out mean as a continued fraction in the slope s that is left out::

    a₀ − s·b₁/(1 + s·a₁ − s²·b₂/(1 + s·a₂ − …))

The density's orthogonal polynomials have the recurrence pₖ₊₁ = (z − aₖ)·pₖ − bₖ·pₖ₋₁. For a narrow
density, a few terms are as accurate as a sum over all nodes.
"""

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.jit import inline_function, unsigned
from fastcrowd._runtime.primitives import LANES, load_lanes, store_lanes

MAX_DEPTH = 16
_TOLERANCE = 1e-11


@inline_function
def fit_terms(
    z: FloatArray, w: FloatArray, max_slope: float, terms: FloatArray, scratch: FloatArray
) -> int:
    """Write rows of (a, b), and return how many are needed, or 0 if `MAX_DEPTH` is too few."""
    previous, current = scratch[0], scratch[1]
    for k in range(len(z)):
        previous[k], current[k] = 0.0, 1.0
    norm = error = 1.0
    lower_ratio = upper_ratio = 1.0
    for level in range(MAX_DEPTH):
        previous_norm, norm, moment = norm, 0.0, 0.0
        for k in range(len(z)):
            norm += w[k] * current[k] ** 2
            moment += w[k] * current[k] ** 2 * z[k]
        a, b = moment / norm, norm / previous_norm if level else 0.0
        terms[level, 0], terms[level, 1] = a, b
        for k in range(len(z)):
            previous[k], current[k] = current[k], (z[k] - a) * current[k] - b * previous[k]

        # The ratios of successive denominators at s = ±max_slope bound the change of the fraction.
        numerator = max_slope**2 * b
        lower = 1 - max_slope * a - numerator / lower_ratio
        upper = 1 + max_slope * a - numerator / upper_ratio
        if level:
            error *= numerator / min(lower * lower_ratio, upper * upper_ratio)
        if 0 <= error <= _TOLERANCE * max_slope:
            return level + 1
        lower_ratio, upper_ratio = lower, upper
    return 0


@inline_function
def write_cavity_means(slopes: FloatArray, terms: FloatArray, depth: int) -> None:
    """Replace each slope by the value of the fraction, evaluated with a single division."""
    for index in range(0, len(slopes), LANES):
        s, numerator, denominator = load_lanes(slopes, index), 0.0, 1.0
        for level in range(depth - 1, 0, -1):
            a, b = terms[unsigned(level), 0], terms[unsigned(level), 1]
            next_denominator = denominator + s * (a * denominator - numerator)
            numerator, denominator = s * b * denominator, next_denominator
        store_lanes(slopes, index, terms[0, 0] - numerator / denominator)
