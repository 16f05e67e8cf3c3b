"""Evidence from cell values: dependencies between columns, item keys and statistics of votes."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.io.errors import LayoutCandidate
from fastcrowd.io.formats.table_reader import Lists, TableReader, is_filled
from fastcrowd.io.names import normalize_name
from fastcrowd.io.normalize.labels import compute_label_key, is_vote_label, parse_number

MAX_CLASSES = 20  # A column with more values is seldom categorical.
MAX_KEY_COLUMNS = 4
MIN_TESTED_VOTES = 8
_SAMPLE_VOTES = 5_000
_MIN_SAMPLE_ITEMS = 20
_MIN_AGREEMENT_ITEMS = 30
_MIN_USEFUL_KAPPA = 0.2
_FORMATTED_NUMBER = re.compile(r"[-+]?\d[\d.,\s'’]*")
_MARKUP = re.compile(r"<\w+[^>]*>|\{\s*[\"'].*:")  # HTML or JSON.
_MAX_COMBINED_COLUMNS = 8
_MAX_KEYS = 3
_MAX_REMAINING_REPEATS = 0.2  # A file may also have a few real repeats.
_MIN_SHARED_VOTES = 0.75
_MIN_COUNTS_ALPHA = 0.05
_ABSTENTIONS = ("-1", "abstain")  # As labelling rules write them.
_MAX_CHANCE_PROBABILITY = 0.01


def is_unique(column: Encoded) -> bool:
    """Return whether no non-blank value occurs twice."""
    is_distinct = len(column.ids) == len(column.codes)
    return is_distinct or bool(np.bincount(column.codes[is_filled(column)]).max(initial=0) <= 1)


def has_duplicates(lists: Lists) -> bool:
    """Return whether some list repeats a value, as votes can but workers and options cannot."""
    return count_pairs(lists.rows, lists.values.codes) > 0


def hash_rows(*columns: IntArray) -> IntArray:
    """Combine columns of codes into one 64-bit key for each row."""
    keys = columns[0].astype(np.int64)
    for codes in columns[1:]:
        keys = keys * 0x1E3779B97F4A7C15 + codes
    return keys


def count_pairs(*columns: IntArray) -> int:
    """Count the pairs of rows that are equal in all `columns`."""
    _, sizes = np.unique(hash_rows(*columns), return_counts=True)
    return int(sizes @ (sizes - 1)) // 2


def count_equal(*columns: IntArray) -> IntArray:
    """For each row, count the rows that equal it in all `columns`, itself included."""
    _, _, groups, sizes = np.unique_all(hash_rows(*columns))
    return sizes[groups]


def sample_groups(codes: IntArray) -> BoolArray:
    """Return a mask of about `_SAMPLE_VOTES` rows that keeps or drops each code's rows together."""
    stride = min(len(codes) // _SAMPLE_VOTES, (int(codes.max(initial=0)) + 1) // _MIN_SAMPLE_ITEMS)
    return codes & ((1 << max(stride.bit_length() - 1, 0)) - 1) == 0  # A power of 2 is faster.


class VoteSample:
    """The non-blank votes on a sample of the items, with one code for each canonical label."""

    def __init__(
        self, items: IntArray, workers: IntArray, labels: Encoded, abstentions: Sequence[Any] = ()
    ) -> None:
        rows = np.flatnonzero(sample_groups(items))
        is_vote = is_vote_label(labels.select(rows), abstentions)
        rows = rows[is_vote & (items[rows] >= 0) & (workers[rows] >= 0)]
        codes, ids = labels.select(rows)
        canonical = encode_column(list(map(compute_label_key, ids.values.tolist())))
        distinct_items, self.items = np.unique(items[rows], return_inverse=True)
        self.item_count, self.vote_count = len(distinct_items), len(rows)
        self.workers = workers[rows].astype(np.int64)
        self.labels = canonical.codes[codes].astype(np.int64)
        self.label_texts: list[str] = canonical.ids.values.tolist()
        self.is_abstention = canonical.match_rows(_ABSTENTIONS.__contains__)[codes]

    @classmethod
    def from_columns(cls, table: TableReader, names: Sequence[str]) -> Self:
        """Sample the cells of `names`, with rows as items and columns as workers."""
        cells = table.read_filled_cells(names)
        return cls(cells.rows, cells.columns, cells.values)

    @cached_property
    def numbers(self) -> FloatArray | None:
        """Each vote's numeric value, or None unless all labels are numbers."""
        values = list(map(parse_number, self.label_texts))
        is_numeric = values and not any(isinstance(value, str) for value in values)
        return np.array(values, float)[self.labels] if is_numeric else None

    @cached_property
    def ranks(self) -> IntArray:
        """Each vote's index among the sorted labels."""
        return self.labels if self.numbers is None else np.unique_inverse(self.numbers)[1]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the votes are numbers in any format, apart from a few cells such as n/a."""
        is_number = np.array([bool(_FORMATTED_NUMBER.fullmatch(t)) for t in self.label_texts], bool)
        return self.numbers is not None or is_number[self.labels].sum() > 0.9 * self.vote_count

    @cached_property
    def is_prose(self) -> bool:
        """Whether the labels are markup, or sentences too varied to be class names."""
        texts = self.label_texts
        if 2 * sum(bool(_MARKUP.search(text[:200])) for text in texts) > len(texts):
            return True
        sentences = [text for text in texts if text.count(" ") > 4 and text[0] not in "[("]
        has_high_cardinality = len(texts) > min(MAX_CLASSES, self.vote_count // 2)
        return 2 * len(sentences) > len(texts) and has_high_cardinality and self.match_rate < 0.2

    @property
    def is_text(self) -> bool:
        """Whether the labels are prose, or text that almost never recurs, such as ids."""
        is_distinct = self.vote_count >= 10 and len(self.label_texts) > 0.8 * self.vote_count
        return not self.is_numeric and (is_distinct or self.is_prose)

    @cached_property
    def match_rate(self) -> float:
        """The proportion of pairs of votes on one item that have the same label."""
        return count_pairs(self.items, self.labels) / max(count_pairs(self.items), 1)

    @property
    def has_negligible_agreement(self) -> bool:
        return self.match_rate < 0.05 and self.vote_count > self.item_count and not self.has_rules

    @cached_property
    def agreement(self) -> float:
        return self.compute_agreement(self.items)

    @property
    def worker_agreement(self) -> float:
        """The agreement of each worker's votes with one another."""
        return 0.0 if self.may_abstain else self.compute_agreement(self.workers)

    def compute_agreement(self, groups: IntArray) -> float:
        """Return the agreement of votes within `groups`: 0 by chance, and 1 if it is perfect."""
        if not count_pairs(groups) or len(self.label_texts) < 2:
            return 0.0
        return 1 - self._compute_distance(groups) / self._compute_distance(0 * groups)

    def _compute_distance(self, groups: IntArray) -> float:
        """Average over pairs in a group: squared rank difference for numbers, else mismatch."""
        if self.numbers is None or not self.ranks.any():
            return 1 - count_pairs(groups, self.labels) / count_pairs(groups)
        sums, squares = np.bincount(groups, self.ranks), np.bincount(groups, self.ranks**2)
        return float((np.bincount(groups) * squares - sums**2).sum()) / count_pairs(groups)

    @property
    def agreement_error(self) -> float:
        """The approximate standard error of `compute_agreement` on unrelated votes."""
        pair_count = min(count_pairs(self.items), count_pairs(self.workers), 2 * self.vote_count)
        return max(pair_count, 1) ** -0.5

    @property
    def has_chance_agreement(self) -> bool:
        """Whether there are enough items to show that the workers agree only by chance."""
        # If almost all labels are the same, agreement is uninformative.
        is_uniform = count_pairs(self.labels) > 0.9 * count_pairs(0 * self.labels)
        if self.item_count < _MIN_AGREEMENT_ITEMS or is_uniform or self.may_abstain:
            return False
        error = self.agreement_error
        return self.agreement < min(1.5 * error, _MIN_USEFUL_KAPPA - error)

    def is_split(self, may_be_key: bool) -> bool:
        """Return whether an item's votes agree far more within each value of `workers`.

        So would they for a second question. Unless `may_be_key`, the values must therefore split
        the items into equally large parts, as the conditions of an experiment do.
        """
        _, _, parts, sizes = np.unique_all(hash_rows(self.items, self.workers))
        if not (split_pairs := count_pairs(self.items) - count_pairs(parts)):
            return False
        split_rate = split_pairs / count_pairs(self.items)
        is_even = np.mean(sizes > 1) > 0.95 and 4 * sizes.var() < sizes.mean() and split_rate > 0.25
        is_design = np.mean(sizes[parts] > 1) > 0.5 if may_be_key else is_even
        gain = (self.compute_agreement(parts) - self.agreement) / split_rate
        return bool(is_design and gain > 0.1 + 2 * min(split_pairs, self.vote_count) ** -0.5)

    def group_workers(self, min_shared: float = 0.5) -> list[list[int]]:
        """Partition the workers into groups that are connected by common labels.

        A worker is alone unless others use the proportion `min_shared` of its distinct labels.
        """
        label_count, worker_count = len(self.label_texts), self.workers.max(initial=-1) + 1
        pairs = np.unique(self.workers * label_count + self.labels)
        workers, labels = np.divmod(pairs, label_count)
        shared_counts = np.bincount(workers, np.bincount(labels)[labels] > 1)
        is_linked = (shared_counts >= min_shared * np.bincount(workers))[workers]
        roots, previous_roots = np.arange(worker_count), None
        while previous_roots is None or (roots != previous_roots).any():
            previous_roots, label_roots = roots.copy(), np.full(label_count, worker_count)
            np.minimum.at(label_roots, labels[is_linked], roots[workers[is_linked]])
            np.minimum.at(roots, workers[is_linked], label_roots[labels[is_linked]])
        voters = np.unique(workers)
        return [voters[roots[voters] == root].tolist() for root in np.unique(roots[voters])]

    @cached_property
    def is_complete(self) -> BoolArray:
        """Whether each worker has a label on every item."""
        return np.bincount(self.workers, ~self.is_abstention, minlength=1) == self.item_count

    @cached_property
    def is_rule(self) -> BoolArray:
        """Whether each worker gives one label or abstains, as a labelling rule does."""
        weights = ~self.is_abstention / count_equal(self.workers, self.labels)  # 1 for each label.
        return (np.bincount(self.workers, weights, minlength=1) < 1.5) & ~self.is_complete

    @property
    def has_rules(self) -> bool:
        """Whether most workers are rules, and these do not all give the same label."""
        label_count = len(set(self.label_texts).difference(_ABSTENTIONS))
        return label_count > 1 and 2 * int(self.is_rule.sum()) > len(self.is_rule) > 2

    @property
    def may_abstain(self) -> bool:
        """Whether the workers may be rules, whose agreement with each other is uninformative."""
        return self.has_rules or bool(self.is_abstention.any())

    @property
    def is_unrelated(self) -> BoolArray:
        """Whether each worker is complete but correlates with no other, although most do."""
        means = np.bincount(self.workers, self.ranks) / np.bincount(self.workers).clip(1)
        deviations = np.zeros((len(means), self.item_count))
        deviations[self.workers, self.items] = self.ranks - means[self.workers]
        deviations /= np.linalg.norm(deviations, axis=1, keepdims=True).clip(1e-9)
        correlations = (deviations @ deviations.T - np.eye(len(means))).max(axis=1)
        is_significant = (median := np.median(correlations)) > 4 * self.item_count**-0.5
        return is_significant & (3 * correlations < median) & self.is_complete

    @cached_property
    def resembles_counts(self) -> bool:
        """Whether the cells make sense as vote counts, with a column for each class."""
        counts = self.numbers
        if counts is None or (counts < 0).any() or (counts % 1).any() or self.item_count < 4:
            return False
        totals, class_totals = np.bincount(self.items, counts), np.bincount(self.workers, counts)
        is_full = self.vote_count > 0.95 * totals.size * class_totals.size
        if not (is_full or counts.min() == 1) or np.median(totals) == 0:
            return False  # Counts have either zeros or blanks, and most rows have votes.
        # Similar totals make the columns correlate negatively, which ratings do not.
        variance = (counts @ counts - class_totals @ class_totals / totals.size) / totals.size
        is_large = totals.size >= (_MIN_SAMPLE_ITEMS if counts.max() < 2 else MIN_TESTED_VOTES)
        if variance > 0 and totals.var() <= 0.5 * is_large * variance:
            return is_large or not is_full or bool(counts.min() == 0)
        # With any totals, the counted votes agree. This is their Krippendorff's alpha.
        observed = np.sum(counts * (counts - 1) / (totals[self.items] - 1).clip(1))
        observed /= max(totals[totals > 1].sum(), 1)
        expected = class_totals @ class_totals / totals.sum() ** 2
        # It is about 0 if items hardly differ. One class is then often far more frequent.
        is_skewed = is_full and class_totals.max() > 3 * class_totals.min() and counts.max() > 10
        min_alpha = -_MIN_COUNTS_ALPHA if is_skewed else _MIN_COUNTS_ALPHA
        return bool(observed - expected > min_alpha * (1 - expected))


def find_keys(
    columns: Mapping[str, IntArray], workers: IntArray | None, base: Sequence[str] = ()
) -> list[list[str]]:
    """Return the smallest keys that refine `base` and remove the repeated votes, best first.

    `columns` has each column's code for each vote. Different workers must share the key's values,
    which excludes times and vote ids. With `workers=None`, the key must identify each row.
    """
    if len(columns) == len(base):
        return []
    zeros = np.zeros(len(next(iter(columns.values()))), np.int64)
    items = hash_rows(zeros, *(columns[name] for name in base))
    voters = zeros if workers is None else workers
    max_remaining = _MAX_REMAINING_REPEATS * (repeat_count := _count_repeats(items, voters))
    shared = {
        name: 1.0 if workers is None else _is_shared(hash_rows(items, codes), workers).mean()
        for name, codes in columns.items()
        if _count_repeats(items, voters, codes) < repeat_count
    }
    names = sorted(filter(shared.__getitem__, shared), key=lambda name: -shared[name])
    if not names or _count_repeats(items, voters, *map(columns.__getitem__, names)) > max_remaining:
        return []
    ranks = {}
    for size in range(1, MAX_KEY_COLUMNS + 1):
        for added in combinations(names if size == 1 else names[:_MAX_COMBINED_COLUMNS], size):
            refined = hash_rows(items, *map(columns.__getitem__, added))
            remaining = _count_repeats(refined, voters)
            is_key = remaining <= max_remaining
            if is_key and (workers is None or _are_items(refined, items, workers)):
                id_count = sum(normalize_name(name).endswith("id") for name in added)
                ranks[added] = remaining > 0, size, remaining, len(np.unique(refined)), -id_count
        if not all(is_partial for is_partial, *_ in ranks.values()):
            break
    keys = sorted(ranks, key=ranks.__getitem__)[:_MAX_KEYS]
    best_keys = (added for added in keys if ranks[added][:3] == ranks[keys[0]][:3])
    return [_remove_redundant(columns, base, added) for added in best_keys]


def to_item_candidate(key: Sequence[str]) -> LayoutCandidate:
    """Return the `item` option for `key`. An empty key denotes the row ids."""
    return {"item": list(key) if len(key) > 1 else key[0] if key else False}


def _count_repeats(*columns: IntArray) -> int:
    return len(columns[0]) - len(np.unique(hash_rows(*columns)))


def _is_shared(items: IntArray, workers: IntArray) -> BoolArray:
    """For each vote, return whether another worker voted on its item."""
    return count_equal(items) > count_equal(items, workers)


def _are_items(refined: IntArray, items: IntArray, workers: IntArray) -> bool:
    """Return whether the columns that split `items` into `refined` describe items and not votes."""
    repeat_pairs, remaining_pairs = count_pairs(items, workers), count_pairs(refined, workers)
    # How often two workers on one item have the same value. A column that describes the vote
    # would have the same value that often in one worker's repeats too.
    match_rate = (count_pairs(refined) - remaining_pairs) / (count_pairs(items) - repeat_pairs)
    is_shared = _is_shared(refined, workers)
    # Both votes of a repeat must be shared about as often as others, unlike an attempt number.
    shared_pairs = count_pairs(items[is_shared], workers[is_shared])
    is_counter = 2 * shared_pairs <= is_shared.mean() ** 2 * repeat_pairs
    is_counter &= repeat_pairs >= MIN_TESTED_VOTES  # A few may be items with a single vote.
    if is_counter or 2 * remaining_pairs > match_rate * repeat_pairs:
        return False
    is_significant = (1 - match_rate) ** repeat_pairs < _MAX_CHANCE_PROBABILITY
    min_shared = _MIN_SHARED_VOTES * _is_shared(items, workers).sum()
    return bool(is_significant or is_shared.sum() >= min_shared)


def _remove_redundant(
    columns: Mapping[str, IntArray], base: Sequence[str], added: Sequence[str]
) -> list[str]:
    """Return the key in column order, without `base` if the `added` columns determine it."""
    codes = [columns[name] for name in [*added, *base]]
    is_redundant = count_pairs(*codes[: len(added)]) == count_pairs(*codes) > 0
    is_redundant = is_redundant and any(len(np.unique(columns[name])) > 1 for name in base)
    return [name for name in columns if name in added or (name in base and not is_redundant)]
