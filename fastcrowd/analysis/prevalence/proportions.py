"""Class proportions and mean ratings, corrected with a random sample of true labels."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import BoolArray, FloatArray
from fastcrowd.analysis.evaluation.metrics import map_classes
from fastcrowd.analysis.groups import Groups, compute_percentile_interval, group_items
from fastcrowd.analysis.inputs import check_result
from fastcrowd.analysis.prevalence import estimators
from fastcrowd.analysis.prevalence.estimators import Estimates
from fastcrowd.analysis.prevalence.sampling import Sample, Sampling
from fastcrowd.data.questions import concatenate_tables, map_questions, split_gold
from fastcrowd.encoding import Ids
from fastcrowd.fit.classes import check_on_scale, find_classes, to_scale_values
from fastcrowd.fit.result import Result, Results


def prevalence(
    result: Result | Results,
    truth: object = None,
    by: object = None,
    *,
    sampling: Sampling | None = None,
) -> pd.DataFrame:
    """Estimate each class's proportion of the items, or the mean rating.

    Parameters
    ----------
    result : Result or Results
        The return value of `aggregate`. Several questions add the column `question`.
    truth : dict, series, frame or path, optional
        The true labels of a random sample of the items, which correct the workers' errors and
        give a 95% interval. Without them, the estimated labels are counted.
    by : str, list of str, dict, series or array, optional
        Each item's group: the name of a kept or key column, a mapping from item id, or an array
        in the order of `result.items`. It adds the column `group`, or a column for each name.
    sampling : {"random", "by_class"}, optional
        Whether `truth` was drawn from all items, or with a quota for each true class, such as 50
        passes and 50 fails. By default it is inferred from the class counts and the predictions.

    Returns
    -------
    pandas.DataFrame
        The columns class, share, low and high, and for grades also mean, mean_low and mean_high.
        On an interval scale, or with true values between the grades, only mean, low and high.

    Raises
    ------
    NonRandomSampleError
        If `truth` is neither kind of sample, as a review sheet is. It is a `ValueError`.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes, truth = fc.simulate(2000, 30, class_shares=[9, 1])
    >>> table = prevalence(fc.aggregate(votes), truth.sample(100, random_state=0))
    >>> bool(table["low"][1] < (truth == 1).mean() < table["high"][1])
    True
    """
    if isinstance(result, Results):
        truths = split_gold(truth, result)
        return concatenate_tables(
            map_questions(lambda q: prevalence(result[q], truths[q], by, sampling=sampling), result)
        )
    check_result(result)
    keys, groups = group_items(result.votes, by)
    sample, means = Sample(result, truth, groups, sampling), None
    if result.has_scores:
        values = to_scale_values(result.class_ids, sample.labels)
        if result.scale != "nominal":
            check_on_scale("truth", sample.labels, values)
        if not np.isnan(values).any():
            means = _estimate_means(result, groups, sample, values)
            is_unmatched = find_classes(result.class_ids, sample.labels) < 0
            if result.scale == "interval" or (values[is_unmatched] % 1).any():
                return _join_keys(keys, _name_columns(means, "mean", "low", "high"))

    classes, proportions = _estimate_proportions(result, groups, sample)
    rows, codes = np.divmod(np.arange(len(keys) * len(classes)), len(classes))
    columns = {"class": classes.to_pandas(codes)}
    columns |= _name_columns(proportions, "share", "low", "high")
    if means is not None:
        columns |= _name_columns(means[:, rows], "mean", "mean_low", "mean_high")
    return _join_keys(keys.take(rows), columns)


def _name_columns(estimates: Estimates, *names: str) -> dict[str, Any]:
    return dict(zip(names, estimates.reshape(3, -1), strict=True))


def _join_keys(keys: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    keys = keys.rename(columns={name: f"{name}_input" for name in columns})
    return keys.reset_index(drop=True).assign(**columns)


def _estimate_means(
    result: Result, groups: Groups, sample: Sample, values: FloatArray
) -> Estimates:
    if sample.is_by_class:
        grades = to_scale_values(result.class_ids, result.classes.tolist())
        return _estimate_by_class(sample, grades[:, None])
    scores = result.require_scores().scores.score
    means = _average_rows(csr_array(np.nan_to_num(scores)[:, None]), ~np.isnan(scores), groups)
    if not sample.labels:
        return means
    corrected_means = estimators.estimate_mean(
        sample.predict_scores(), sample.population, sample.items, values[sample.codes]
    )
    return np.where(sample.groups.sizes > 0, corrected_means, means)


def _estimate_proportions(result: Result, groups: Groups, sample: Sample) -> tuple[Ids, Estimates]:
    if sample.is_by_class:
        return result.class_ids, _estimate_by_class(sample, np.eye(len(result.classes)))
    classes, predicted, truth = sample.tabulate_classes()
    labels = result.sparse_labels() @ map_classes(result.class_ids, classes)
    proportions = _average_rows(labels, result.has_label, groups)
    if not sample.labels:
        return classes, proportions
    corrected_proportions = estimators.estimate_proportions(
        predicted, sample.population, sample.items, truth, exclusive=not result.votes.is_multilabel
    )
    return classes, np.where(sample.groups.sizes > 0, corrected_proportions, proportions)


def _average_rows(table: csr_array, has_label: BoolArray, groups: Groups) -> Estimates:
    """Return each group's mean over its labeled items, with no interval."""
    labeled_groups = groups.mask_rows(has_label)
    means = np.where(labeled_groups.sizes > 0, labeled_groups.compute_means(table), np.nan)
    return np.array([means, means * np.nan, means * np.nan])


def _estimate_by_class(sample: Sample, projection: FloatArray) -> Estimates:
    """Estimate each group's class proportions, multiplied by the matrix `projection`."""
    _, predicted, truth = sample.tabulate_classes()
    tables, codes = [], truth.indices
    for group in range(sample.groups.n_groups):
        is_sampled = sample.groups.codes == group
        all_rows = predicted[sample.population.codes == group].toarray()
        sampled_rows = predicted[sample.items[is_sampled]].toarray()
        draws = estimators.draw_proportions(all_rows, sampled_rows, codes[is_sampled]) @ projection
        low, high = compute_percentile_interval(draws)
        tables.append([draws[0], np.minimum(low, draws[0]), np.maximum(high, draws[0])])
    return np.stack(tables, axis=1)
