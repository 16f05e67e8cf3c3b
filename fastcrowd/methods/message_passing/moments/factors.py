"""Loops over a row's factors 1 + s·z, on four nodes and one SIMD vector of slopes at a time.

The product of all factors is formed once at each node; leaving a factor out is then a division.
A node is a float if the lanes hold one row's slopes, and a vector if each lane is another row.
An unused lane has the slope 0, whose factor is 1.
"""

from collections.abc import Callable

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.jit import inline_function
from fastcrowd._runtime.primitives import LANES, Lanes, load_lanes, store_lanes
from fastcrowd.methods.message_passing.moments.rules import GROUP_SIZE

type Group = tuple[Lanes, Lanes, Lanes, Lanes]  # A value for each of `GROUP_SIZE` nodes.
type NodeLoader = Callable[[FloatArray, int], Lanes]

_MAX_FACTORS = 16  # Each is over 1e-16, so a common denominator of so many cannot underflow.


@inline_function
def load_group(load: NodeLoader, table: FloatArray, k: int) -> Group:
    return load(table, k), load(table, k + 1), load(table, k + 2), load(table, k + 3)


@inline_function
def multiply_factors(slopes: FloatArray, start: int, stop: int, z: Group) -> Group:
    p0 = p1 = p2 = p3 = 1.0
    for index in range(start, stop, LANES):
        s = load_lanes(slopes, index)
        p0, p1 = p0 * (1 + s * z[0]), p1 * (1 + s * z[1])
        p2, p3 = p2 * (1 + s * z[2]), p3 * (1 + s * z[3])
    return p0, p1, p2, p3


@inline_function
def _sum_quotients(s: Lanes, z: Group, wz: Group) -> tuple[Lanes, Lanes]:
    """Return Σ w·z/(1 + s·z) over four nodes, as a numerator and a denominator."""
    d0, d1, d2, d3 = 1 + s * z[0], 1 + s * z[1], 1 + s * z[2], 1 + s * z[3]
    low, high = wz[0] * d1 + wz[1] * d0, wz[2] * d3 + wz[3] * d2
    return low * (d2 * d3) + high * (d0 * d1), (d0 * d1) * (d2 * d3)


@inline_function
def write_cavity_means(
    load: NodeLoader, slopes: FloatArray, length: int, rule: tuple[FloatArray, FloatArray, int]
) -> None:
    """Replace slopes by leave-one-out means, using Σ w/(1 + s·z) = 1 − s·Σ w·z/(1 + s·z).

    `rule` has the nodes z, the products w·z for normalized weights, and their number.
    """
    z, wz, size = rule
    for index in range(0, length, LANES):
        s = load_lanes(slopes, index)
        moment, common = _sum_quotients(s, load_group(load, z, 0), load_group(load, wz, 0))
        for k in range(GROUP_SIZE, size, GROUP_SIZE):
            if not k % _MAX_FACTORS:
                moment, common = moment / common, 1.0
            group_z, group_wz = load_group(load, z, k), load_group(load, wz, k)
            numerator, denominator = _sum_quotients(s, group_z, group_wz)
            moment, common = moment * denominator + numerator * common, common * denominator
        store_lanes(slopes, index, moment / (common - s * moment))
