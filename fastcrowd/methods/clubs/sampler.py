"""Hamiltonian Monte Carlo on the CLUBS posterior.

Hamiltonian steps mix slowly along the directions in which the likelihood is constant, so each is
followed by Gibbs and Metropolis moves along those directions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastcrowd._runtime import memory, threads
from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, inline_function, kernel

type _Tuning = tuple[FloatArray, float, float, float]
type _Outputs = tuple[Array, FloatArray]
type _Move = tuple[int, int, int, IntArray, float]

_MAX_LEAPFROG_STEPS = 100
_TARGET_ACCEPTANCE = 0.8
_ROUND_SIZE = 25  # Chains synchronize after this many draws, to pool scales and to allow Ctrl-C.
_INITIAL_STEP_SIZE = 0.1
_MAX_PATH_LENGTH = 6.0  # In conditional standard deviations of each parameter.
_INFORMATION_PER_VOTE = 0.2  # Approximately what one vote adds to the curvature of a log odds.
_WORK_PER_VOTE = 8  # The cost of a gradient, relative to a pass over the votes.
_BYTES_PER_VALUE = 16  # A float32, and the copies that its summary makes.


class Target(NamedTuple):
    """The posterior, over the vector that `model.py` lays out. Votes are grouped by item."""

    bounds: IntArray
    prior_mean: FloatArray
    prior_precision: FloatArray
    log_clarity_sd: float
    indptr: IntArray
    cells: IntArray
    signs: FloatArray  # 1 for a correct vote, and -1 for an incorrect one.
    cell_workers: IntArray
    cell_classes: IntArray


class Samples(NamedTuple):
    draws: Array  # Chains × draws × parameters, as float32.
    scales: FloatArray  # Each parameter's conditional standard deviation.


def run_chains(target: Target, rngs: Sequence[Generator], warmup: int, n_draws: int) -> Samples:
    """Run a chain for each generator."""
    n_values = len(rngs) * n_draws * len(target.prior_mean)
    memory.require_bytes(_BYTES_PER_VALUE * n_values, f"clubs with {n_values:,} sampled values")
    chains = _Chains(target, rngs)
    warmup_draws = np.empty((len(rngs), _ROUND_SIZE, len(target.prior_mean)), np.float32)
    for start in range(0, warmup, _ROUND_SIZE):
        # The path grows gradually, because a long one from a distant start overshoots.
        path = _MAX_PATH_LENGTH * min(1, 0.1 + start / (2 * _ROUND_SIZE))
        chains.advance_chains(warmup_draws[:, : warmup - start], path, 10 / (start + _ROUND_SIZE))
        # Early gradients reflect only the start. The last rounds adapt only the step size.
        if start < warmup / 4:
            chains.reset_gradients()
        elif start < warmup * 2 / 3:
            chains.scales = chains.estimate_scales()
    draws = np.empty((len(rngs), n_draws, len(target.prior_mean)), np.float32)
    for start in range(0, n_draws, _ROUND_SIZE):
        chains.advance_chains(draws[:, start : start + _ROUND_SIZE], _MAX_PATH_LENGTH)
    return Samples(draws, chains.estimate_scales())


class _Chains:
    def __init__(self, target: Target, rngs: Sequence[Generator]) -> None:
        self.target, self.rngs, self.steps = target, rngs, [_INITIAL_STEP_SIZE] * len(rngs)
        # Dispersed starts let R-hat detect chains that have not mixed.
        sd = np.minimum(target.prior_precision**-0.5, 1)
        self.points = [target.prior_mean + sd * rng.uniform(-1, 1, len(sd)) for rng in rngs]
        information = _INFORMATION_PER_VOTE * _count_dependent_votes(target)
        self.scales = (target.prior_precision + information) ** -0.5
        self.reset_gradients()

    def advance_chains(self, draws: Array, path: float, learning_rate: float = 0.0) -> None:
        def run_chain(chain: int) -> float:
            tuning = self.scales, self.steps[chain], path, learning_rate
            outputs = draws[chain], self.squares[chain]
            return _draw_samples(self.target, self.rngs[chain], tuning, self.points[chain], outputs)

        work = _WORK_PER_VOTE * draws.shape[1] * len(self.target.cells) / min(self.steps)
        self.steps = threads.run_tasks(run_chain, range(len(self.rngs)), work)
        self.n_gradients += draws.shape[1]

    def reset_gradients(self) -> None:
        self.squares, self.n_gradients = np.zeros((len(self.rngs), len(self.scales))), 0

    def estimate_scales(self) -> FloatArray:
        """Estimate the curvature, which at equilibrium is the mean squared gradient."""
        curvature = self.squares.mean(axis=0) / self.n_gradients
        return np.maximum(curvature, self.target.prior_precision) ** -0.5


def _count_dependent_votes(target: Target) -> FloatArray:
    """Return the number of votes whose likelihood depends on each parameter."""
    by_cell, by_item = np.bincount(target.cells), np.diff(target.indptr)
    _, _, n_shared, end_of_classes = target.bounds[:4]
    by_class = np.bincount(target.cell_classes, by_cell, end_of_classes - n_shared)
    by_worker = np.bincount(target.cell_workers, by_cell)
    shared = np.full(n_shared, len(target.cells))
    return np.concatenate([shared, by_class, by_worker, by_cell, by_item, by_item])


@kernel
def _draw_samples(
    target: Target, rng: Generator, tuning: _Tuning, point: FloatArray, outputs: _Outputs
) -> float:
    """Move `point` once for each row of `draws`, and return the adapted step size."""
    (scales, step, path, learning_rate), (draws, squared_gradient) = tuning, outputs
    proposal, momentum, gradient = np.empty_like(point), np.empty_like(point), np.empty_like(point)
    scratch = np.empty((2, len(target.cell_workers)))
    for draw in range(len(draws)):
        # Jitter avoids periodic trajectories, and lets a chain leave regions of high curvature.
        size = step * (0.6 + 0.6 * rng.random())
        length = path * (0.3 + 0.7 * rng.random())
        n_steps = min(int(length / step) + 1, _MAX_LEAPFROG_STEPS)
        log_ratio = 0.0
        for k in get_index_range(0, len(point)):
            proposal[k], momentum[k] = point[k], rng.standard_normal()
            log_ratio += momentum[k] ** 2 / 2
        for step_index in range(n_steps + 1):
            is_end = step_index == 0 or step_index == n_steps
            density = _compute_density(target, proposal, is_end, scratch, gradient)
            if step_index == 0:
                log_ratio -= density
                for k in get_index_range(0, len(point)):
                    squared_gradient[k] += gradient[k] ** 2
            kick, drift = size / 2 if is_end else size, size if step_index < n_steps else 0.0
            for k in get_index_range(0, len(point)):
                momentum[k] += kick * scales[k] * gradient[k]
                proposal[k] += drift * scales[k] * momentum[k]
        log_ratio += density
        for k in get_index_range(0, len(point)):
            log_ratio -= momentum[k] ** 2 / 2

        acceptance = np.exp(min(log_ratio, 0.0)) if np.isfinite(log_ratio) else 0.0
        if rng.random() < acceptance:
            for k in get_index_range(0, len(point)):
                point[k] = proposal[k]
        step *= np.exp(learning_rate * (acceptance - _TARGET_ACCEPTANCE))
        _move_invariants(target, rng, point)
        for k in get_index_range(0, len(point)):
            draws[draw, k] = point[k]
    return step


@inline_function
def _split_blocks(target: Target, vector: FloatArray) -> tuple[FloatArray, ...]:
    """Return the blocks from `offset` on. Entries 0 to 3 are the log SDs and the level."""
    _, _, a, b, c, d, e, f = target.bounds
    return vector[a:b], vector[b:c], vector[c:d], vector[d:e], vector[e:f]


@inline_function
def _compute_density(
    target: Target, point: FloatArray, exact: bool, scratch: FloatArray, gradient: FloatArray
) -> float:
    """Write the gradient. The returned log density, which costs more, is valid only if `exact`."""
    density = 0.0
    for k in get_index_range(0, len(point)):
        deviation = point[k] - target.prior_mean[k]
        gradient[k] = -deviation * target.prior_precision[k]
        density += deviation * gradient[k] / 2

    worker_sd, class_sd = np.exp(point[0]), np.exp(point[1])
    difficulty_sd, log_clarity_sd = np.exp(point[2]), target.log_clarity_sd
    offset, skill, class_ability, difficulty_z, clarity_z = _split_blocks(target, point)
    d_blocks = _split_blocks(target, gradient)
    d_offset, d_skill, d_class_ability, d_difficulty_z, d_clarity_z = d_blocks
    logits, d_logits = scratch[0], scratch[1]  # γ + π, by cell.
    for cell in get_index_range(0, len(class_ability)):
        ability = worker_sd * skill[target.cell_workers[cell]] + class_sd * class_ability[cell]
        logits[cell] = point[3] + offset[target.cell_classes[cell]] + ability
        d_logits[cell] = 0.0

    for item in get_index_range(0, len(difficulty_z)):
        difficulty = difficulty_sd * difficulty_z[item]
        clarity = np.exp(log_clarity_sd * clarity_z[item])
        d_difficulty = d_log_clarity = 0.0
        for vote in get_edge_range(target.indptr, item):
            cell, signed_clarity = target.cells[vote], target.signs[vote] * clarity
            margin = logits[cell] - difficulty
            odds = np.exp(min(signed_clarity * margin, 700.0))
            if exact:
                density -= np.log(1 + 1 / odds)
            d_margin = signed_clarity / (1 + odds)
            d_logits[cell] += d_margin
            d_difficulty -= d_margin
            d_log_clarity += d_margin * margin
        d_difficulty_z[item] += d_difficulty * difficulty_sd
        d_clarity_z[item] += d_log_clarity * log_clarity_sd
        gradient[2] += d_difficulty * difficulty

    d_worker_sd = d_class_sd = d_level = 0.0
    for cell in get_index_range(0, len(class_ability)):
        worker, d_cell = target.cell_workers[cell], d_logits[cell]
        d_offset[target.cell_classes[cell]] += d_cell
        d_skill[worker] += d_cell * worker_sd
        d_class_ability[cell] += d_cell * class_sd
        d_worker_sd += d_cell * skill[worker]
        d_class_sd += d_cell * class_ability[cell]
        d_level += d_cell
    gradient[0] += d_worker_sd * worker_sd
    gradient[1] += d_class_sd * class_sd
    gradient[3] += d_level
    return density


@kernel
def _move_invariants(target: Target, rng: Generator, point: FloatArray) -> None:
    """Make the moves that leave every γ + π − β, and every δ, unchanged."""
    _, level, offset, skill, class_ability, difficulty_z, _, _ = target.bounds
    worker_sd, class_sd, difficulty_sd = np.exp(point[0]), np.exp(point[1]), np.exp(point[2])
    zeros = np.zeros(len(point), np.uint32)
    for move in (
        (level, 1, offset, zeros[offset:skill], -1.0),
        (level, 1, skill, zeros[skill:class_ability], -1 / worker_sd),
        (level, 1, difficulty_z, zeros[: len(target.indptr) - 1], 1 / difficulty_sd),
        (offset, skill - offset, class_ability, target.cell_classes, -1 / class_sd),
        (skill, class_ability - skill, class_ability, target.cell_workers, -worker_sd / class_sd),
    ):
        _shift_block(target, rng, point, move)
    for index in range(3):
        _scale_block(target, rng, point, index, target.bounds[index + 3], target.bounds[index + 4])


@kernel
def _shift_block(target: Target, rng: Generator, point: FloatArray, move: _Move) -> None:
    """Shift each parent by t and its children by `ratio`·t, with t drawn from its conditional."""
    parents, n_parents, children, parent_indices, ratio = move
    mean, precision = target.prior_mean, target.prior_precision
    precisions, shifts = np.empty(n_parents), np.empty(n_parents)
    for parent in range(n_parents):
        k = parents + parent
        precisions[parent], shifts[parent] = precision[k], precision[k] * (mean[k] - point[k])
    for child in range(len(parent_indices)):
        k = children + child
        precisions[parent_indices[child]] += precision[k] * ratio**2
        shifts[parent_indices[child]] += precision[k] * ratio * (mean[k] - point[k])
    for parent in range(n_parents):
        noise = np.sqrt(precisions[parent]) * rng.standard_normal()
        shifts[parent] = (shifts[parent] + noise) / precisions[parent]
        point[parents + parent] += shifts[parent]
    for child in range(len(parent_indices)):
        point[children + child] += ratio * shifts[parent_indices[child]]


@inline_function
def _scale_block(
    target: Target, rng: Generator, point: FloatArray, sd_index: int, start: int, stop: int
) -> None:
    """Propose to scale a standard deviation, and inversely the block that it multiplies."""
    mean, precision = target.prior_mean, target.prior_precision
    change = 1.5 * rng.standard_normal() / np.sqrt(stop - start + precision[sd_index])
    factor = np.exp(-change)
    log_ratio = -change * (stop - start)  # The Jacobian.
    log_ratio -= precision[sd_index] * change * (point[sd_index] - mean[sd_index] + change / 2)
    for k in get_index_range(start, stop):
        old, new = point[k] - mean[k], factor * point[k] - mean[k]
        log_ratio += precision[k] * (old**2 - new**2) / 2
    if np.log(rng.random()) < log_ratio:
        point[sd_index] += change
        for k in get_index_range(start, stop):
            point[k] *= factor
