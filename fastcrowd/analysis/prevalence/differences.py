"""Paired differences between groups, by prediction-powered inference with clustered errors."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import stdtrit

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.analysis.groups import Groups, group_items
from fastcrowd.analysis.inputs import check_result
from fastcrowd.analysis.prevalence.sampling import Sample, Sampling
from fastcrowd.encoding import encode_column
from fastcrowd.fit.classes import check_on_scale, to_scale_values
from fastcrowd.fit.result import Result


def compare_groups(
    result: Result,
    truth: object,
    *,
    by: object,
    baseline: object,
    pair_by: object = None,
    sampling: Sampling | None = None,
) -> pd.DataFrame:
    """Estimate how much each group's class proportions or mean rating differ from a baseline's.

    Parameters
    ----------
    result : Result
        The return value of `aggregate`, for one question.
    truth : dict, series, frame or path
        The true labels of a random sample, with at least two items of each group.
    by, pair_by : str, dict, series or array
        Each item's group (the system) and optionally its pairing key (the prompt), as `by` in
        `prevalence`. Only the keys that a group shares with the baseline are used.
    baseline : object
        The group that the others are compared with.
    sampling : {"random"}, optional
        States that `truth` was drawn at random, which skips the test of that.

    Returns
    -------
    pandas.DataFrame
        The columns group, class (except for ratings), difference, and its 95% interval low, high.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes, truth = fc.simulate(2000, 30)
    >>> sample, systems = truth.sample(200, random_state=0), np.repeat(["A", "B"], 1000)
    >>> compare_groups(fc.aggregate(votes), sample, by=systems, baseline="A")["group"].tolist()
    ['B', 'B']
    """
    check_result(result)
    keys, groups = group_items(result.votes, by)
    rows = list(keys.itertuples(index=False, name=None))
    names = rows if keys.shape[1] > 1 else keys["group"].tolist()
    name_codes, name_ids = encode_column(names)
    is_baseline = (name_codes == name_ids.find_codes([baseline])[0]) & (name_codes >= 0)
    if not is_baseline.any() or len(names) < 2:
        raise ValueError(
            f"baseline={baseline!r} must be one of several groups: {format_values(names)}."
        )
    pairs = Groups(np.arange(result.votes.n_items), result.votes.n_items)
    if pair_by is not None:
        pair_keys, pairs = group_items(result.votes, pair_by)
        pairs = pairs.mask_rows(pair_keys.notna().any(axis=1).to_numpy()[pairs.codes])
    sample, classes = Sample(result, truth, groups, sampling, clusters=pairs), None
    if result.has_scores:
        values = to_scale_values(result.class_ids, sample.labels)
        check_on_scale("truth", sample.labels, values)
        scores = sample.predict_scores()  # Centering avoids cancellation.
        predicted = csr_array(scores[:, None] - scores.mean())
        known = csr_array(values[sample.codes, None] - scores.mean())
    else:
        classes, predicted, known = sample.tabulate_classes()

    tables, codes = [], sample.population.mask_rows(pairs.codes >= 0).codes
    for group in np.flatnonzero(~is_baseline & (name_codes >= 0)):
        sides = np.column_stack([codes == group, codes == is_baseline.argmax()])
        if pair_by is not None:
            sides &= (pairs.membership @ sides > 0).all(axis=1)[pairs.codes, None]
        if sides[sample.items].sum(axis=0).min() < 2:
            raise ValueError(
                f"truth requires at least 2 items of both {names[group]!r} and {baseline!r}"
                f"{'' if pair_by is None else ', among the pair_by values that they share'}."
            )
        estimates = _estimate_difference(predicted, known, sample.items, pairs, sides)
        table = pd.DataFrame(estimates, columns=["difference", "low", "high"])
        if classes is not None:
            table = table.clip(-1, 1)
            table.insert(0, "class", classes.to_pandas())
        table.insert(0, "group", [names[group]] * len(table))
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _estimate_difference(
    predicted: csr_array, known: csr_array, items: IntArray, pairs: Groups, sides: BoolArray
) -> FloatArray:
    """The sample's difference, plus a slope times the part of the predicted one that it missed.

    `known` has a row for each of `items`, and `sides` masks the two groups. The slope minimizes
    the variance. Half a pseudo-error per side covers samples in which no prediction is wrong.
    """
    rows, sizes = np.flatnonzero(sides.any(axis=1)), sides[items].sum(axis=0)
    sampled = _Contrast.from_rows(known, sides[items], [1, -1], pairs.select_rows(items))
    masks = np.hstack([sides[rows], sides[rows] & np.isin(rows, items)[:, None]])
    missed = _Contrast.from_rows(predicted[rows], masks, [1, -1, -1, 1], pairs.select_rows(rows))
    covariance, variance = sampled.compute_covariance(missed), missed.compute_covariance(missed)
    slope = np.clip(-covariance.sum() / variance.sum(), 0, 1) if variance.sum() > 0 else 0.0
    variance = sampled.compute_covariance(sampled) + 2 * slope * covariance + slope**2 * variance
    value_range = max(table.max() - table.min() for table in (predicted, known))
    variance = variance.clip(0) + 0.5 * np.square(value_range / sizes).sum()
    half_widths = stdtrit(sizes.min() - 1, 0.975) * np.sqrt(variance)
    return (sampled.value + slope * missed.value)[:, None] + np.outer(half_widths, [0, -1, 1])


class _Contrast(NamedTuple):
    """A signed sum of the means of some sets of rows, for each column of a sparse table.

    Its errors are summed by cluster, so that shared effects cancel. They are `sums - weights @
    means`, which is dense, and so is never built.
    """

    value: FloatArray
    sums: csr_array
    weights: FloatArray
    means: FloatArray

    @classmethod
    def from_rows(
        cls, table: csr_array, masks: BoolArray, signs: list, clusters: Groups
    ) -> _Contrast:
        sizes = masks.sum(axis=0)
        means, weights = masks.T @ table / sizes[:, None], masks * (signs / (sizes - 1))
        sums = (clusters.membership * weights.sum(axis=1)) @ table
        return cls(signs @ means, sums, clusters.membership @ weights, means)

    def compute_covariance(self, other: _Contrast) -> FloatArray:
        own_part = self.weights.T @ other.sums - self.weights.T @ other.weights @ other.means
        products = (self.sums * other.sums).sum(axis=0) - (self.means * own_part).sum(axis=0)
        return products - (other.means * (other.weights.T @ self.sums)).sum(axis=0)
