"""Krippendorff's alpha, Fleiss' kappa, and the intraclass correlations.

The last are those of Shrout and Fleiss (1979), with the names of McGraw and Wong (1996).
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import Array, BoolArray, FloatArray, IntArray
from fastcrowd.analysis.groups import Groups
from fastcrowd.graph import CSR
from fastcrowd.graph.ratings import Ratings
from fastcrowd.workers.statistics import divide_or_default

# Only the most frequent classes are resampled. The others barely affect the expected agreement.
_MAX_RESAMPLED_CLASSES = 100
_TWO_WAY_FORMS = "ICC(A,1)", "ICC(A,k)", "ICC(C,1)", "ICC(C,k)"


class ItemSums(NamedTuple):
    """Each item's sum of votes, sum of squares and vote count; all 0 if it has a single vote.

    A vote is a vector: one-hot for a class, or a single number for a rating. Alpha's distance is
    then the squared Euclidean one at every level.
    """

    sums: csr_array
    squares: Array
    degrees: Array


def sum_values(csr: CSR, values: FloatArray) -> ItemSums:
    rows, is_paired = csr.rows.astype(np.int64), csr.degrees > 1
    if len(values):  # Centering avoids cancellation.
        values = (values - values[np.argmax(is_paired[rows])]) * is_paired[rows]
    sums, squares = (np.bincount(rows, terms, csr.n_rows) for terms in (values, values**2))
    return ItemSums(csr_array(sums[:, None]), squares, csr.degrees * is_paired)


def resample_alphas(levels: list[list[ItemSums]], is_paired: BoolArray, seed: int) -> FloatArray:
    """Return resamples × levels, with the point estimate first. A level has sums by option."""
    rng, codes = np.random.default_rng(seed), np.full(len(is_paired), -1)
    units = Groups.for_bootstrap(int(is_paired.sum()), rng)
    codes[is_paired] = units.codes
    groups, weights = Groups(codes, units.n_groups), units.draw_weights(rng)
    distances = [[_resample_distances(part, groups, weights) for part in parts] for parts in levels]
    return np.transpose([1 - divide_or_default(*np.sum(parts, axis=0)) for parts in distances])


def _resample_distances(part: ItemSums, groups: Groups, weights: FloatArray) -> FloatArray:
    """Return the observed and the expected disagreement, for each row of `weights`."""
    sums, squares, degrees = part
    within = _sum_distances(degrees, squares, sums.power(2).sum(axis=1))
    columns = [groups.membership @ column for column in (within, degrees, squares)]
    observed, n_votes, total_squares = columns @ weights.T
    group_sums = groups.membership @ sums
    means = group_sums.sum(axis=0) / max(n_votes[0], 1)
    frequent, rare = np.split(np.argsort(-means), [_MAX_RESAMPLED_CLASSES])
    norms = np.square(weights @ group_sums[:, frequent].toarray()).sum(axis=1)
    norms += np.square(means[rare]).sum() * n_votes**2
    return np.array([observed, _sum_distances(n_votes, total_squares, norms)])


def _sum_distances(counts: Array, squares: Array, norms: FloatArray) -> FloatArray:
    """Sum over the pairs of votes, with Krippendorff's weights. `norms` are of the votes' sums."""
    return (counts * squares - norms) / np.maximum(counts - 1, 1)


def compute_class_columns(counts: csr_array) -> dict[str, Array]:
    """Compare each class with the rest. `counts` is items × classes, and has no single votes."""
    totals, n_votes = counts.sum(axis=0), counts.sum()
    degrees = np.repeat(counts.sum(axis=1), np.diff(counts.indptr))
    disagreements = _sum_distances(degrees, counts.data, counts.data**2)
    observed = np.bincount(counts.indices, disagreements, len(totals))
    return {
        "votes": totals.astype(np.int64),
        "share": divide_or_default(totals, n_votes),
        "agreement": 1 - divide_or_default(observed, totals),
        "alpha": 1 - divide_or_default(observed * (n_votes - 1), totals * (n_votes - totals)),
    }


def compute_midranks(totals: FloatArray, scale_values: FloatArray) -> FloatArray:
    """Return each class's midrank. Their squared differences are the ordinal distances."""
    order = np.argsort(scale_values)
    return np.cumsum(totals[order])[np.argsort(order)] - totals / 2


def compute_fleiss_kappa(parts: list[ItemSums]) -> tuple[float, float]:
    """Return raw agreement and Fleiss' kappa, for one question or pooled over its options."""
    observed, expected = [], []
    for counts, _, degrees in parts:
        if n_items := np.count_nonzero(degrees):
            within = _sum_distances(degrees, degrees, counts.power(2).sum(axis=1))
            observed.append((within / np.maximum(degrees, 1)).sum() / n_items)
            expected.append(1 - np.square(counts.sum(axis=0) / degrees.sum()).sum())
    if not observed:
        return np.nan, np.nan
    return float(1 - np.mean(observed)), float(1 - sum(observed) / (sum(expected) or np.nan))


def compute_icc(ratings: Ratings) -> dict[str, float]:
    """Return the six forms of the ICC, with NaN for those that are undefined.

    The two-way forms use the items that every worker rated, if those are at least half of the
    items with two or more ratings.
    """
    degrees = ratings.by_item.degrees
    forms = dict.fromkeys(("ICC(1,1)", "ICC(1,k)", *_TWO_WAY_FORMS), np.nan)
    is_paired = degrees > 1
    if is_paired.sum() < 2:
        return forms
    with np.errstate(divide="ignore", invalid="ignore"):
        forms |= _compute_one_way(degrees[is_paired], ratings.values[np.repeat(is_paired, degrees)])
        is_complete = degrees == np.count_nonzero(ratings.by_item.neighbour_degrees)
        if ratings.n_workers > 1 and is_complete.sum() >= max(is_paired.sum() / 2, 2):
            values = ratings.values[np.repeat(is_complete, degrees)]
            forms |= _compute_two_way(values.reshape(is_complete.sum(), -1))
    return {name: float(value) if np.isfinite(value) else np.nan for name, value in forms.items()}


def _compute_one_way(degrees: IntArray, values: FloatArray) -> dict[str, float]:
    """One-way ANOVA, in which items may have different raters and different numbers of them."""
    n_items, n_ratings = len(degrees), len(values)
    values = values - values[0]
    means = np.add.reduceat(values, np.cumsum(degrees) - degrees) / degrees
    between = (degrees * (means - values.mean()) ** 2).sum() / (n_items - 1)
    within = np.square(values - np.repeat(means, degrees)).sum() / (n_ratings - n_items)
    effective_degree = (n_ratings - np.square(degrees).sum() / n_ratings) / (n_items - 1)
    return {
        "ICC(1,1)": (between - within) / (between + (effective_degree - 1) * within),
        "ICC(1,k)": (between - within) / between,
    }


def _compute_two_way(table: FloatArray) -> dict[str, float]:
    """Two-way ANOVA of items × raters. Absolute agreement (A) counts rater bias as error."""
    n, k = table.shape
    table = table - table[0, 0]
    item_means, rater_means = table.mean(axis=1, keepdims=True), table.mean(axis=0)
    between = k * item_means.var(ddof=1)
    error = np.square(table - item_means - rater_means + table.mean()).sum() / ((n - 1) * (k - 1))
    bias = (n * rater_means.var(ddof=1) - error) / n
    consistent = np.array([between + (k - 1) * error, between])  # Of one rating, and of the mean.
    totals = np.r_[consistent + np.array([k, 1]) * bias, consistent]
    return dict(zip(_TWO_WAY_FORMS, (between - error) / totals, strict=True))
