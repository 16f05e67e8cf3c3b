"""A sample of true labels, and the test of how it was drawn."""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from fastcrowd import methods
from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd._runtime.errors import check_choice, warn
from fastcrowd._runtime.formatting import format_count
from fastcrowd.analysis.budget.gain import compute_uncertainty
from fastcrowd.analysis.evaluation.labels import encode_indicators, match_truth
from fastcrowd.analysis.evaluation.metrics import map_classes
from fastcrowd.analysis.groups import Groups
from fastcrowd.encoding import Ids
from fastcrowd.fit.classes import find_classes
from fastcrowd.fit.labels import encode_one_hot
from fastcrowd.fit.result import Result

type Sampling = Literal["random", "by_class"]
type SampleKind = Literal["random", "by_class", "disputed", "skewed"]

_MAX_STRATIFIED_CLASSES = 50
_MAX_RANDOM_Z = 3.5  # A random sample exceeds it with a probability of about 0.001.
_MAX_RANDOM_Z_WITH_QUOTAS = 2.0
_QUOTA_STEP, _MIN_QUOTA = 10, 5
_PROBLEMS = {
    "disputed": "consists of the most disputed items",
    "skewed": "has other predicted labels than a random sample would",
    "by_class": "is drawn by class, which only prevalence accepts, for single labels of up to "
    f"{_MAX_STRATIFIED_CLASSES} classes with at least 2 items of each class in each group",
}


class NonRandomSampleError(ValueError):
    """`truth` is not a random sample of the items."""


class Sample:
    """The `items` with a true label, and their `codes` into the distinct `labels`.

    They were drawn from `population`, and belong to `groups`. `predictions` is a fit without gold.
    A comparison of groups has `clusters`, which may be drawn whole, and requires a random sample.
    """

    def __init__(
        self,
        result: Result,
        truth: object,
        population: Groups,
        sampling: Sampling | None,
        clusters: Groups | None = None,
    ) -> None:
        check_choice("sampling", sampling, [None, "random", "by_class"])
        self.items, self.codes, self.labels = match_truth(result.votes, truth)
        self.population, self.groups = population, population.select_rows(self.items)
        self.predictions, self._classes, self.is_by_class = result, result.class_ids, False
        if not self.labels:
            warn(
                "the estimates are uncorrected and have no interval; "
                "pass truth= with the true labels of about 100 items drawn at random"
            )
            return
        if n_unsampled := np.count_nonzero(self.groups.sizes == 0):
            warn(
                f"truth has no item of {format_count(n_unsampled, 'group')}, whose estimates are "
                "uncorrected and have no interval; add a random sample of each group to truth"
            )
        has_votes = result.graph.by_item.degrees > 0
        if has_votes[self.items].all():  # The question may not have been asked on the other items.
            self.population = population.mask_rows(has_votes)
        if result.is_gold.any() or result.votes.gold_authors:
            method = methods.DEFAULT if result.method.needs_gold else None
            self.predictions = result.refit(method, votes=result.votes.drop_gold(), gold=False)
        self.is_by_class = self._is_drawn_by_class(sampling, clusters)

    def predict_scores(self) -> FloatArray:
        """Return each item's score. An item with no vote gets the mean."""
        scores = self.predictions.require_scores().scores.score
        return np.nan_to_num(scores, nan=np.nanmean(scores))

    def tabulate_classes(self) -> tuple[Ids, csr_array, csr_array]:
        """Return the classes, all items' probabilities, and the sample's true indicators."""
        classes, indicators = encode_indicators(self.predictions.votes, self._classes, self.labels)
        class_map = map_classes(self.predictions.class_ids, classes)
        return classes, self.predictions.sparse_proba() @ class_map, indicators[self.codes]

    def _is_drawn_by_class(self, sampling: Sampling | None, clusters: Groups | None) -> bool:
        """Raise `NonRandomSampleError` if neither estimate is valid for the sample."""
        sizes = clusters.select_rows(self.items).sizes if clusters else np.ones(1)
        design_effect = max(np.square(sizes).sum() / max(sizes.sum(), 1), 1)
        test = self.predictions, self.items, self.population, np.bincount(self.codes), design_effect
        kind, is_significant = (sampling, True) if sampling else classify_sample(*test)
        if kind == "by_class" and clusters is None and self._has_every_class():
            if sampling is None:
                warn(
                    "truth appears to be drawn by class, so it gave only the error rates of each "
                    "class; if its items were drawn at random, pass sampling='random'"
                )
            return True
        if kind == "random" or not is_significant:
            return False
        hint = "sample the items at random, as review does with random=True"
        if sampling is None:
            hint += ", or state how they were drawn with sampling='random' or sampling='by_class'"
        raise NonRandomSampleError(f"truth {_PROBLEMS[kind]}; {hint}")

    def _has_every_class(self) -> bool:
        """Whether the sample measures the error rates of each predicted class in each group."""
        result = self.predictions
        if result.scale == "interval" or result.votes.is_multilabel:
            return False
        codes = find_classes(result.class_ids, self.labels)[self.codes]
        if len(result.classes) > _MAX_STRATIFIED_CLASSES or (codes < 0).any():
            return False
        counts = self.groups.compute_sums(encode_one_hot(codes, len(result.classes)))
        return bool((counts[:, result.count_labels() > 0] >= 2).all())


def classify_sample(
    result: Result,
    items: IntArray,
    groups: Groups,
    class_counts: IntArray,
    design_effect: float = 1,
) -> tuple[SampleKind, bool]:
    """Test whether `items` have the middle rank in their groups, by uncertainty and by label.

    Return the kind of sample, and False if only its equal class counts suggest that kind.
    `result` must not have had `items` as gold, and `class_counts` counts their true labels. The
    null hypothesis is a random sample, whereas `is_random_sample`, for gold of unknown origin,
    returns False when the evidence is weak.
    """
    if len(items) >= groups.sizes.sum():
        return "random", False
    strata = groups.codes
    if result.scale == "interval":
        features: list[Array] = [np.nan_to_num(result.require_scores().scores.score)]
    else:
        part = result.get_parts()[0]
        # Quotas raise the proportion of rare classes, and with it their uncertainty.
        features = [part.codes, (part.sparse_proba() @ part.count_labels()).round(6)]
        strata = strata * (len(part.classes) + 1) + part.codes
    uncertainty_z = _compute_rank_z(compute_uncertainty(result).round(9), strata, items)
    label_z = max(abs(_compute_rank_z(values, groups.codes, items)) for values in features)
    # The ranks of a cluster's items are correlated, which multiplies the variance by up to this.
    uncertainty_z, label_z = np.array([uncertainty_z, label_z]) / np.sqrt(design_effect)
    if uncertainty_z > _MAX_RANDOM_Z:
        return "disputed", True
    if len(class_counts) > 1 and class_counts.min() >= _MIN_QUOTA:
        is_significant = label_z > _MAX_RANDOM_Z_WITH_QUOTAS
        is_round = not (class_counts % _QUOTA_STEP).any()
        if np.ptp(class_counts) == 0 or (is_round and is_significant):
            return "by_class", is_significant
    is_skewed = max(label_z, -uncertainty_z) > _MAX_RANDOM_Z
    return "skewed" if is_skewed else "random", is_skewed


def _compute_rank_z(values: Array, strata: IntArray, items: IntArray) -> float:
    """Return van Elteren's stratified rank statistic, with ties and a continuity correction."""
    value_codes = np.unique(values, return_inverse=True)[1]
    keys = (strata - strata.min()) * np.int64(len(values)) + value_codes
    distinct_keys, counts = np.unique(keys, return_counts=True)
    key_strata, sampled = distinct_keys // len(values), np.searchsorted(distinct_keys, keys[items])
    sizes = np.bincount(key_strata, counts)
    centers = np.cumsum(sizes) - sizes / 2
    ranks = (np.cumsum(counts) - counts / 2 - centers[key_strata]) / sizes[key_strata]
    variances = np.bincount(key_strata, counts * ranks**2) / sizes.clip(1)
    total, variance = ranks[sampled].sum(), variances[key_strata[sampled]].sum()
    return float(np.sign(total) * max(abs(total) - 0.5, 0) / np.sqrt(variance + 1e-12))
