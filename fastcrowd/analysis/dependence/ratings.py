"""Dependence between raters, measured against the other ratings of their common items."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtr

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import kernel
from fastcrowd.analysis import worker_pairs
from fastcrowd.analysis.worker_pairs import MIN_OVERLAP, PairBatch, find_common_votes
from fastcrowd.fit.result import Result
from fastcrowd.graph import CSR, Graph
from fastcrowd.graph.csr import choose_index_dtype
from fastcrowd.graph.overlaps import Overlaps
from fastcrowd.methods.ratings.bias_precision import RaterFit

# Rounding to a grade correlates raters' errors, so a correlation must significantly exceed this.
_BASELINE_CORRELATION = 0.4
# With a single other rating, the assumed ratio of its standard deviation to the pair's.
_SINGLE_RATER_ERROR_RATIO = 5.0
_BIN_BITS = 3  # The nearest pairs are found on residuals that are quantized to 2³ bins.


def find_candidate_pairs(result: Result) -> tuple[pd.DataFrame, int]:
    """Return the pairs whose error correlation exceeds the baseline, and the number compared."""
    csr, values = _remove_bias(result)
    rows, degrees, n_bins = csr.rows, csr.degrees, 2**_BIN_BITS
    if not len(values):
        return _test_pairs(Overlaps(*np.empty((4, 0), np.int64)), np.empty((0, 6))), 0
    residuals = values - (np.bincount(rows, values, csr.n_rows) / np.maximum(degrees, 1))[rows]
    squares = np.bincount(rows, residuals**2, csr.n_rows)
    bounds = np.quantile(residuals[:: 1 + len(rows) // 50_000], np.arange(1, n_bins) / n_bins)
    dtype = choose_index_dtype(csr.n_neighbours << _BIN_BITS)
    edges = csr.edges.astype(dtype) << _BIN_BITS | np.searchsorted(bounds, residuals).astype(dtype)
    binned_csr = replace(csr, edges=edges, shift=_BIN_BITS)
    graph = Graph.from_csr(binned_csr, n_bins, result.votes.item_ids, result.votes.worker_ids)
    pairs, _, n_compared = worker_pairs.find_nearest_pairs(graph)

    residuals, moments = residuals[binned_csr.reverse_edges[1]], np.zeros((len(pairs.worker), 6))
    min_degree = 4 if np.median(degrees[rows]) > 3 else 3

    def process_batch(batch: PairBatch) -> None:
        _sum_moments(batch, residuals, degrees, squares, min_degree, moments)

    worker_pairs.map_pair_batches(graph, pairs, process_batch)
    return _test_pairs(pairs, moments), n_compared


def _remove_bias(result: Result) -> tuple[CSR, FloatArray]:
    """Return the standardized, debiased ratings of unflagged raters, on items with at least 3."""
    estimates = result.require_scores()
    csr, fit = estimates.ratings.by_item, RaterFit(estimates.ratings, estimates.state)
    rows, is_kept = csr.rows, (estimates.worker_columns["flag"] == "")[csr.edges]
    is_kept &= (np.bincount(rows[is_kept], minlength=csr.n_rows) > 2)[rows]
    is_kept[1:] &= (csr.edges[1:] != csr.edges[:-1]) | (rows[1:] != rows[:-1])  # Drop repeats.
    values = fit.standard.values - fit.raters.bias[csr.edges]
    return csr.select(is_kept), values[is_kept]


def _test_pairs(pairs: Overlaps, moments: FloatArray) -> pd.DataFrame:
    is_tested = moments[:, 0] >= MIN_OVERLAP
    count, shared, unique, shared_squares, products, unique_squares = moments[is_tested].T

    def compute_p_value(correlation: float) -> FloatArray:
        """Return the one-sided t-test's p-value for the shared variance, given `correlation`."""
        odds = correlation / (1 - correlation)
        mean = (shared - odds * unique) / count
        square = (shared_squares - 2 * odds * products + odds**2 * unique_squares) / count
        return stdtr(count - 1, -mean / np.sqrt(np.maximum(square - mean**2, 1e-18) / (count - 1)))

    table = worker_pairs.tabulate_pairs(pairs)[is_tested]
    table["error_correlation"] = shared / np.maximum(abs(shared) + unique, 1e-12)
    table["p_value"] = compute_p_value(0)
    return table[compute_p_value(_BASELINE_CORRELATION) < worker_pairs.PAIR_SIGNIFICANCE_LEVEL]


def estimate_error_correlation(result: Result) -> float | None:
    """Estimate the error correlation of two ratings of a gold item; None with too few items."""
    ratings, csr = result.require_scores().ratings, result.require_scores().ratings.by_item
    on_gold = np.flatnonzero(np.repeat(result.is_gold & (csr.degrees > 1), csr.degrees))
    items, workers = csr.rows[on_gold], csr.edges[on_gold]
    if len(np.unique(items)) < MIN_OVERLAP:
        return None
    truths, biases = ratings.gold_scores[items], result.require_scores().worker_columns["bias"]
    errors = ratings.values[on_gold] - truths - np.nan_to_num(biases)[workers]
    # Regress out the truth: near a bound of the scale, all raters' errors have the same sign.
    design = np.column_stack([np.ones(len(items)), truths - truths.mean()])
    errors -= design @ np.linalg.lstsq(design, errors, rcond=None)[0]
    squares = np.bincount(items, errors**2)
    products, scales = np.bincount(items, errors) ** 2 - squares, squares * (np.bincount(items) - 1)
    return worker_pairs.estimate_correlation(products, scales, 1e-300)


@kernel
def _sum_moments(
    batch: PairBatch,
    residuals: FloatArray,
    degrees: IntArray,
    squares: FloatArray,
    min_degree: int,
    moments: FloatArray,
) -> None:
    """For each pair, sum the moments of per-item estimates of its shared and unique variance.

    The first is the product of its deviations from the others' mean, less that mean's variance.
    """
    edges, edge_indices = batch.csr.edges, batch.edge_indices
    for pair in batch.rows:
        for index in range(find_common_votes(batch, pair)):
            x, y = residuals[edge_indices[index, 0]], residuals[edge_indices[index, 1]]
            item = edges[edge_indices[index, 0]] >> _BIN_BITS
            if degrees[item] < min_degree:
                continue
            n_others, unique = degrees[item] - 2, (x - y) ** 2 / 2
            mean, variance = -(x + y) / n_others, _SINGLE_RATER_ERROR_RATIO**2 * unique
            if n_others > 1:
                variance = ((squares[item] - x**2 - y**2) / n_others - mean**2) / (n_others - 1)
            shared = (x - mean) * (y - mean) - variance
            moments[pair, 0] += 1
            moments[pair, 1] += shared
            moments[pair, 2] += unique
            moments[pair, 3] += shared * shared
            moments[pair, 4] += shared * unique
            moments[pair, 5] += unique * unique
