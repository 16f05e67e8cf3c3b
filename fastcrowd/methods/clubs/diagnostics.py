"""Posterior summaries and convergence diagnostics of MCMC draws (Gelman et al. 2013, 11.4)."""

from typing import NamedTuple

import numpy as np

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import FloatArray, IntArray

_BATCH_SIZE = 256  # Parameters at a time, which bounds the copies that sorting makes.


class Diagnostics(NamedTuple):
    """Posterior means, 95% intervals, split R-hats and effective sample sizes, of one shape.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(5, 1, size=(1, 4, 1000))
    >>> summary = summarize_draws(draws)
    >>> summary.low.round().tolist(), summary.rhat.round(2).tolist()
    ([3.0], [1.0])
    """

    mean: FloatArray
    low: FloatArray
    high: FloatArray
    rhat: FloatArray
    ess: FloatArray

    def take(self, index: IntArray | int) -> Diagnostics:
        """Select parameters by index, with NaN for -1."""
        return Diagnostics(*(np.append(values, np.nan)[index] for values in self))

    def to_columns(self, name: str) -> dict[str, FloatArray]:
        return {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}


def summarize_draws(draws: FloatArray, is_log: bool = False) -> Diagnostics:
    """Summarize parameters × chains × draws. With `is_log`, means and intervals are of exp."""

    def summarize_batch(start: int) -> FloatArray:
        batch = np.ascontiguousarray(draws[start : start + _BATCH_SIZE], np.float32)
        half = batch.shape[2] // 2
        halves = batch[:, :, : 2 * half].reshape(len(batch), -1, half).astype(np.float64)
        values = np.sort(batch.reshape(len(batch), -1)).astype(np.float64)
        values = np.exp(values) if is_log else values
        tail = round(0.025 * (values.shape[1] - 1))
        low, high = values[:, tail], values[:, -1 - tail]
        return np.array([values.mean(axis=1), low, high, *_diagnose_chains(halves)])

    batches = threads.run_tasks(summarize_batch, range(0, len(draws), _BATCH_SIZE))
    return Diagnostics(*np.hstack(batches))


@np.errstate(divide="ignore", invalid="ignore")
def _diagnose_chains(draws: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return R-hat and ESS. Autocorrelations are summed in pairs while positive (Geyer 1992)."""
    length, size, means = draws.shape[2], draws[0].size, draws.mean(axis=2, keepdims=True)
    power = (np.abs(np.fft.rfft(draws - means, 2 * length)) ** 2).sum(axis=1)
    autocovariances = np.fft.irfft(power).T[: length - length % 2] / size
    within = autocovariances[0] * length / (length - 1)
    variance = autocovariances[0] + means.var(axis=(1, 2), ddof=1)
    pairs = 2 - (2 * within - autocovariances[::2] - autocovariances[1::2]) / variance
    time = 2 * np.minimum.accumulate(pairs).clip(0).sum(axis=0) - 1
    rhat, ess = np.sqrt(variance / within), size / np.maximum(time, 1 / np.log10(size))
    return np.where(within > 0, rhat, np.inf), np.where(within > 0, ess, 1.0)
