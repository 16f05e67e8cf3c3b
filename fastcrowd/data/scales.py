"""Infer whether labels are classes, grades, measurements or free text. See docs/ratings.md."""

from collections.abc import Sized
from decimal import Decimal
from itertools import takewhile
from math import isnan
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.encoding import Ids
from fastcrowd.encoding.ids import to_object_array
from fastcrowd.graph import Graph, PartitionedGraph
from fastcrowd.io.normalize.input_checks import MISSING_MARKER
from fastcrowd.io.normalize.labels import parse_number, remove_number_format
from fastcrowd.io.options import Scale

RATED_SCALES = "ordinal", "interval"
# This many distinct numbers may be either ratings or class codes.
MIN_GRADES, MAX_GRADES = 3, 20
_MAX_GRADES_ON_FINE_SCALE = 12
# Labels are classes if their exact agreement exceeds this kappa, or this multiple of the
# agreement that disagreements of one step would explain.
_MIN_CLASS_KAPPA, _MIN_CLASS_LIFT = 0.5, 2.5
_MAX_DISTANCE_RATIO = 0.97  # Of measurements that disagree, relative to chance.
_MIN_TESTED_ITEMS = 10  # With fewer items, pairs from any items resemble pairs from one item.
_SAMPLE_VOTES = 20_000
_MIN_ID_VOTES = 1_000
_NUMBER_TYPES = float, int, Real, Decimal, np.bool_  # The first two are fast to test.

_MAX_UNCHECKED_CLASSES = 2_000
_MAX_PRIVATE_PROPORTION = 0.9
# Votes show both agreement and disagreement. Free text lacks the first, and item ids the second.
_MIN_AGREEMENT, _MIN_DISAGREEMENT = 0.25, 0.01
_SAMPLE_LABELS = 100


def to_number(label: Any) -> float:
    """Return the number that `label` is or represents, or else NaN."""
    label = parse_number(label) if isinstance(label, str) else label
    return float(label) if isinstance(label, _NUMBER_TYPES) else np.nan


def to_numbers(classes: Ids) -> FloatArray | None:
    """Return the classes as floats, or None unless all are numbers."""
    if classes.is_numeric:
        return np.asarray(classes.values, np.float64)
    numbers = list(takewhile(lambda x: not isnan(x), map(to_number, classes.values.tolist())))
    return np.array(numbers) if len(numbers) == len(classes) else None


def get_scale_values(classes: Ids) -> FloatArray:
    """Return each class's value on its scale: a number itself, and words 1, 2, 3 and so on."""
    numbers = to_numbers(classes)
    if numbers is None:
        return get_declared_grades(classes).find_codes(classes.values).astype(np.float64) + 1
    if not np.isfinite(numbers).all():
        raise ValueError("a rating is infinite; list it in abstain= to exclude it")
    return numbers


def check_ordered(classes: Ids, is_declared: bool, operation: str) -> None:
    """Reject words whose order is not declared."""
    if not is_declared and to_numbers(classes) is None:
        words = [label for label in classes.values.tolist() if np.isnan(to_number(label))]
        raise ValueError(
            f"{operation} requires numbers, or words in a known order, not {format_values(words)}; "
            "list the words from lowest to highest in classes=, or exclude them with abstain="
        )


def get_declared_grades(classes: Ids) -> Ids:
    """Return `classes`, with any unused words of their ordered categorical."""
    dtype = classes.dtype
    has_unused = getattr(dtype, "ordered", False) and len(dtype.categories) > len(classes)
    if not has_unused or to_numbers(classes) is not None:
        return classes
    return Ids(to_object_array(dtype.categories), dtype)


def get_categorical_scale(categories: Sized) -> Scale | None:
    """Return an ordered categorical's scale. The order of two only selects the positive class."""
    return "ordinal" if len(categories) >= MIN_GRADES else None


def may_be_grades(classes: Ids) -> bool:
    """Whether `classes` are few enough numbers to be ratings as well as codes."""
    numbers = to_numbers(classes) if MIN_GRADES <= len(classes) <= MAX_GRADES else None
    return numbers is not None and bool(np.isfinite(numbers).all())


def infer_scale(graph: PartitionedGraph, classes: Ids) -> Scale | None:
    """Return "interval" if the labels are measurements, and otherwise None."""
    numbers = to_numbers(classes) if len(classes) > MIN_GRADES + 1 else None
    return "interval" if numbers is not None and are_measurements(graph, numbers) else None


def are_measurements(graph: PartitionedGraph, values: FloatArray) -> bool:
    """Test the labels' `values`, in which NaN marks a label to ignore."""
    numbers, ranks = values, None
    if not (values[1:] > values[:-1]).all():  # Otherwise the label codes are ranks already.
        is_number = ~np.isnan(values)
        numbers, ranks = values[is_number], np.where(is_number, values.argsort().argsort(), -1)
    if not _has_many_values(numbers, n_votes := int(graph.worker_degrees.sum())):
        return False
    pairs = _PairStatistics(*graph.sum_partitions(_compare_pairs, ranks))
    are_integers = not (numbers[:_SAMPLE_VOTES] % 1).any()
    if not pairs.n_pairs:
        return not are_integers
    is_row_number = _MIN_ID_VOTES <= n_votes <= len(numbers) and np.ptp(numbers) < 2 * n_votes
    excess_agreement = pairs.equal - pairs.expected_equal
    if excess_agreement > _MIN_CLASS_KAPPA * (pairs.n_pairs - pairs.expected_equal):
        return False
    adjacent_lift = pairs.adjacent / max(pairs.expected_adjacent, 1)
    explained_count = pairs.expected_equal * max(adjacent_lift, 1)
    min_equal = pairs.equal - 2 * np.sqrt(pairs.equal)
    if are_integers and (is_row_number or min_equal > _MIN_CLASS_LIFT * explained_count):
        return False
    # Fractions that agree no more than by chance cannot be classes, however noisy they are.
    if pairs.n_items < _MIN_TESTED_ITEMS or not (are_integers or min_equal > pairs.expected_equal):
        return True
    max_distance = pairs.distance + 2 * np.sqrt(pairs.distance_variance)
    return bool(max_distance < _MAX_DISTANCE_RATIO * pairs.expected_distance)


def _has_many_values(numbers: FloatArray, n_votes: int) -> bool:
    if len(numbers) > MAX_GRADES:
        return True
    max_grades = max(MIN_GRADES + 1, min(_MAX_GRADES_ON_FINE_SCALE, n_votes / 2))
    if len(numbers) <= max_grades or not np.isfinite(numbers).all():
        return False
    return bool(np.ptp(numbers) > MAX_GRADES * np.diff(np.sort(numbers)).min())


class _PairStatistics(NamedTuple):
    """Sums over sampled pairs of votes on one item, and their expected values by chance."""

    n_pairs: float
    n_items: float
    equal: float
    adjacent: float
    distance: float  # In ranks.
    distance_variance: float
    expected_equal: float
    expected_adjacent: float
    expected_distance: float


def _compare_pairs(graph: Graph, ranks: IntArray | None) -> FloatArray:
    csr, rng = graph.by_item, np.random.default_rng(0)
    edges = np.arange(0, graph.n_votes, 1 + graph.n_votes // _SAMPLE_VOTES)
    items = np.searchsorted(csr.indptr, edges.astype(csr.indptr.dtype), "right") - 1
    starts, stops = csr.indptr[[items, items + 1]].astype(np.int64)
    edges, starts, sizes = (array[stops - starts > 1] for array in (edges, starts, stops - starts))
    paired_edges = starts + (edges - starts + rng.integers(1, sizes)) % sizes
    pairs = csr.edges[[edges, paired_edges]].astype(np.int64) & ((1 << csr.shift) - 1)
    if ranks is not None:
        pairs = ranks[pairs[:, (ranks[pairs] >= 0).all(axis=0)]]
    distances = abs(pairs[0] - pairs[1])
    labels, counts = np.unique(pairs[0], return_counts=True)
    n_comparisons = max(len(distances) - 1, 1)
    nonzero_distances = distances[distances > 0]
    n_unequal = len(nonzero_distances)
    adjacent_counts = (counts[1:] * counts[:-1])[np.diff(labels) == 1]
    statistics = _PairStatistics(
        n_pairs=len(distances),
        n_items=(np.diff(starts, prepend=-1) > 0).sum(),
        equal=len(distances) - n_unequal,
        adjacent=(distances == 1).sum(),
        distance=nonzero_distances.sum(),
        distance_variance=n_unequal * nonzero_distances.var() if n_unequal else 0,
        expected_equal=(counts * (counts - 1)).sum() / n_comparisons,
        expected_adjacent=2 * adjacent_counts.sum() / n_comparisons,
        expected_distance=n_unequal * _estimate_chance_distance(pairs[:, distances > 0]),
    )
    return np.array(statistics, float)


def _estimate_chance_distance(pairs: IntArray) -> float:
    """Return the mean distance of unequal `pairs` if their labels were quasi-independent."""
    labels, counts = np.unique(pairs, return_counts=True)
    if len(labels) < 2:
        return 0.0
    # A frequent label often meets itself, so its weight exceeds its proportion of unequal pairs.
    weights = counts / counts.sum()
    for _ in range(20):
        previous_weights, weights = weights, counts / (1 - weights)
        weights /= weights.sum()
        if abs(weights - previous_weights).max() < 1e-4:
            break
    cumulative = np.cumsum(weights)[:-1]
    return 2 * (np.diff(labels) * cumulative * (1 - cumulative)).sum() / (1 - (weights**2).sum())


class _LabelUsage(NamedTuple):
    """Counts by label in one partition. Partitions share workers, but no items."""

    n_votes: IntArray
    n_agreeing_votes: IntArray  # The votes of a label that is on one item, if it has several.
    n_items: IntArray  # 0, 1, or 2 for more.
    min_worker: IntArray
    max_worker: IntArray
    n_disputed_items: IntArray


def check_are_classes(graph: PartitionedGraph, labels: Ids) -> None:
    """Reject undeclared `labels` that behave like measurements, free text or ids."""
    if not labels.is_numeric:
        _reject_text_measurements(graph, labels)
    if len(labels) <= _MAX_UNCHECKED_CLASSES:
        return
    usage = _LabelUsage(*map(np.array, zip(*graph.collect_partitions(_count_usage), strict=True)))
    has_one_item = usage.n_items.sum(axis=0) <= 1  # Or none, if a worker's repeats cancelled it.
    has_one_worker = usage.min_worker.min(axis=0) == usage.max_worker.max(axis=0)
    is_private = has_one_item | (has_one_worker & (graph.n_workers > 1))
    n_private_votes = usage.n_votes.sum(axis=0)[is_private].sum()
    has_agreement = usage.n_agreeing_votes.sum() >= _MIN_AGREEMENT * n_private_votes
    has_disagreement = usage.n_disputed_items.sum() >= _MIN_DISAGREEMENT * len(labels)
    if is_private.mean() > _MAX_PRIVATE_PROPORTION and not (has_agreement and has_disagreement):
        examples = format_values(labels.take(np.arange(4)).values.tolist(), 3)
        raise ValueError(
            f"the labels contain {len(labels):,} different values ({examples}), nearly all on one "
            "item or from one worker, as free text and ids are; name another column with label=, "
            "or if they are classes, pass scale='nominal'"
        )


def _reject_text_measurements(graph: PartitionedGraph, labels: Ids) -> None:
    """A cell such as n/a, or an ambiguous 1,200, would turn every number into a text class."""
    sample = labels.data[:: 1 + len(labels) // _SAMPLE_LABELS].tolist()
    if 2 * np.isnan(list(map(_to_number_in_any_format, sample))).sum() >= len(sample):
        return
    is_text = np.isnan(list(map(to_number, labels.values.tolist())))
    values = np.array(list(map(_to_number_in_any_format, labels.values.tolist())))
    words = labels.values[np.isnan(values)].tolist()
    has_only_markers = words and all(MISSING_MARKER.fullmatch(str(word)) for word in words)
    if not (has_only_markers or (is_text.any() and are_measurements(graph, values))):
        return
    problem = f"some are not numbers; if those are no vote, pass abstain=[{format_values(words)}]"
    if not words:
        example = labels.values[is_text][0]
        problem = f"the number format of {example!r} is ambiguous; remove thousands separators"
    raise ValueError(
        f"the labels are ratings or measurements, but {problem}. For classes, pass scale='nominal'"
    )


def _to_number_in_any_format(label: object) -> float:
    text = str(label)
    return to_number(remove_number_format(text, ".") or remove_number_format(text, ",") or label)


def _count_usage(graph: Graph) -> _LabelUsage:
    csr, n_labels = graph.by_item, graph.n_classes
    labels, items = csr.labels, csr.rows
    n_votes = np.bincount(labels, minlength=n_labels)
    min_item, max_item = _compute_ranges(labels, items, n_labels)
    n_items = np.where(n_votes > 0, 1 + (min_item < max_item), 0)
    disagrees = (labels[1:] != labels[:-1]) & (items[1:] == items[:-1])
    return _LabelUsage(
        n_votes,
        n_votes * ((n_items == 1) & (n_votes > 1)),
        n_items,
        *_compute_ranges(labels, csr.neighbours, n_labels),
        np.array(len(np.unique(items[1:][disagrees]))),
    )


def _compute_ranges(labels: IntArray, codes: IntArray, n_labels: int) -> tuple[IntArray, IntArray]:
    """Return the minimum and the maximum of the `codes` that occur with each label."""
    minima = np.full(n_labels, np.iinfo(codes.dtype).max, codes.dtype)
    maxima = np.zeros(n_labels, codes.dtype)
    np.minimum.at(minima, labels, codes)
    np.maximum.at(maxima, labels, codes)
    return minima, maxima
