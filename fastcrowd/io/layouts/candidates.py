"""The generator of candidate readings, for a table whose roles the options and names leave open.

It only proposes and ranks. Each candidate is then read, and `checks` decides whether it stands.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import partial
from itertools import chain, compress, filterfalse, permutations, product
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fastcrowd.encoding import Encoded
from fastcrowd.encoding.multilabel import has_tuples
from fastcrowd.io import names as naming
from fastcrowd.io.errors import LayoutCandidate
from fastcrowd.io.formats.table_reader import TableReader
from fastcrowd.io.layouts import headings, statistics
from fastcrowd.io.layouts.columns import MAX_SCANNED_COLUMNS, Columns, find_plurals
from fastcrowd.io.layouts.long import find_vote_separator
from fastcrowd.io.layouts.statistics import VoteSample, find_keys, to_item_candidate
from fastcrowd.io.layouts.wide import parse_count
from fastcrowd.io.names import exclude_names, find_best_columns, find_role_columns
from fastcrowd.io.normalize.labels import parse_number
from fastcrowd.io.options import COLUMN_LAYOUTS, Options, as_list

_MAX_TRIALS = 8  # Of column groups, and of worker columns.
_MAX_GRID_COLUMNS, _MAX_QUESTIONS = 200, 16
_SHAPE_WEIGHT = 0.15
_UNIX_TIME = 1e9  # A column of larger numbers holds timestamps.
_MAX_TEAM_SIZE = 5  # Jobs with so few workers are common, and those with so few items are not.


class Evidence(IntEnum):
    """What supports a candidate. Stronger evidence ranks first, and the score breaks ties."""

    WEAK = 1  # Listed last, and never a reason to refuse a guess.
    VALUES = 2
    NAMES = 3
    STRUCTURE = 4  # The shape of the cells fits this layout alone.


class Candidate(NamedTuple):
    """The `options` to add for one reading. `guess` has them in full, if it may be the default."""

    options: LayoutCandidate
    evidence: Evidence
    score: float = 0.0
    guess: LayoutCandidate | None = None


class _Group(NamedTuple):
    """Columns that may all hold votes."""

    names: list[str]
    question: str = ""  # The part that their two-part headings have in common.
    is_series: bool = False  # Whether they are named like votes, as label_A and label_B are.
    may_guess: bool = False
    evidence: Evidence = Evidence.VALUES


def generate_candidates(table: TableReader, options: Options) -> list[Candidate]:
    """Return the readings that `table` may have under `options`, most probable first."""
    generator = _Generator(table, options)
    candidates = list(generator.generate_lists())
    if options.label is None and options.format != "long" and not generator.select(*COLUMN_LAYOUTS):
        for group in generator.find_groups():
            with suppress(ValueError):  # Some column is nested further.
                candidates += generator.interpret_group(group)
        candidates += generator.generate_slots()
    if not options.is_wide and not any(c.guess or "worker" in c.options for c in candidates):
        candidates += generator.generate_long()
    for added_options, *_ in candidates if not table.has_header else ():  # Show "0" as the index 0.
        for option, value in added_options.items():
            numbers = list(map(parse_number, as_list(value)))
            added_options[option] = numbers if isinstance(value, list) else numbers[0]
    return sorted(candidates, key=lambda candidate: (-candidate.evidence, -candidate.score))


def _compute_score(agreement: float, item_count: int, worker_count: int) -> float:
    """Rank by the agreement on items, and by the prior that items outnumber workers."""
    return agreement + _SHAPE_WEIGHT * math.log10(max(item_count, 1) / max(worker_count, 1))


def _has_item_rows(sample: VoteSample, group: _Group) -> bool:
    """Return whether a table's shape shows that its rows are items, and the agreement fits.

    Agreement alone cannot show it, since raters on a scale often differ more than items do.
    """
    by_row, by_column, error = sample.agreement, sample.worker_agreement, sample.agreement_error
    if len(group.names) <= _MAX_TEAM_SIZE:
        is_small = group.may_guess and sample.item_count <= _MAX_TEAM_SIZE
        share_labels = len(sample.group_workers()) < len(group.names)  # Unlike height and weight.
        return is_small or not share_labels or by_column <= by_row + 0.05 + error
    is_scale = sample.is_numeric and len(sample.label_texts) > 2
    is_clear = sample.may_abstain or (not is_scale and 4 * (by_column + error) < by_row)
    return is_clear and sample.item_count >= 5 * len(group.names)


class _Generator(Columns):
    """`items`, `workers` and `labels` are the columns that the options or their names suggest."""

    def __init__(self, table: TableReader, options: Options) -> None:
        super().__init__(table, options)
        self.names = exclude_names(self.eligible, self.select(*COLUMN_LAYOUTS))
        items = find_best_columns(self.unassigned, "item")
        self.items = self.select("item") or self.prefer_id_to_text(items, self.unassigned)
        workers = find_best_columns(self.names, "worker") if options.worker is None else []
        self.workers = self.select("worker") or workers
        self.labels = find_best_columns(self.names, "label")
        if options.label is not None and not options.has_label_wildcard:
            with suppress(ValueError):  # It names a part of the headings.
                self.labels = self.select("label")
        self.numbered = [*headings.group_by_stem(self.names).values()]
        self.numbered += [[*g.values()] for g in headings.parse_worker_grid(self.names).values()]
        self.vote_columns: list[str] = []  # Columns that resemble each other, so are no ids.

    def omit_known(self, roles: LayoutCandidate) -> LayoutCandidate:
        """Remove the roles that an option already sets."""
        return {role: value for role, value in roles.items() if getattr(self.options, role) is None}

    def generate_lists(self) -> Iterator[Candidate]:
        """Propose a list of labels in each row, beside a list of workers or alone."""
        names, lists = self.names, self.filter_lists(self.names)
        if exclude_names(self.workers, lists) and not (lists and self.filter_unique(self.items)):
            return
        if self.table.key and self.filter_lists(self.items):
            yield Candidate({"worker": self.table.key}, Evidence.STRUCTURE)
            return
        counts = [name for name in lists if headings.are_count_names(name.split(".")[-1:])]
        lists, labels = exclude_names(lists, counts), self.filter_lists(self.labels)
        workers = self.filter_lists(self.workers) or list(filter(self.is_worker_list, lists))
        if self.options.label is None:
            yield from (Candidate({"class_columns": name}, Evidence.STRUCTURE) for name in counts)
            labels = self.find_questions(labels or exclude_names(lists, workers[:1]), [], [])
            labels = list(filter(self.is_vote_list, labels))
            texts = self.read_scalars(self.labels + find_plurals(names, "label"))
            labels += [name for name, column in texts.items() if find_vote_separator(column)]
        for worker, label in product([*workers[:_MAX_TRIALS], False], labels):
            evidence = Evidence.WEAK if workers and not worker else Evidence.STRUCTURE
            yield Candidate(self.omit_known({"label": label, "worker": worker}), evidence)
        for name in self.filter_lists(labels) if not workers else ():
            sizes, values = self.table.read_lists(name)
            if np.ptp(sizes) == 0 and -1 in values.ids.values.tolist():  # Rules abstain.
                yield Candidate({"worker_columns": name}, Evidence.STRUCTURE, 1.0)

    def is_worker_list(self, name: str) -> bool:
        with suppress(ValueError):  # The elements are nested.
            lists = self.table.read_lists(name)
            recurs = len(lists.values.ids) < len(lists.values.codes) > len(lists.sizes)
            return recurs and name not in self.labels and not statistics.has_duplicates(lists)
        return False

    def is_vote_list(self, name: str) -> bool:
        """Exclude probability vectors, BIO tags, nested lists, and lists of single values."""
        lists = self.table.read_lists(name)
        sample = VoteSample(lists.rows, 0 * lists.rows, values := lists.values)
        if sample.numbers is not None and (sample.numbers % 1).any():
            return not np.allclose(np.bincount(sample.items, sample.numbers), 1, atol=0.05)
        has_tags = any(text.startswith(("b-", "i-")) and text[4:] for text in sample.label_texts)
        are_ids = has_tuples(values) or (sample.has_negligible_agreement and not sample.is_numeric)
        return sample.vote_count > sample.item_count and not has_tags and not are_ids

    def generate_slots(self) -> Iterator[Candidate]:
        """Propose numbered columns of items or workers, paired with as many columns of labels."""
        for ids, labels in permutations(self.numbered[:_MAX_TRIALS], 2):
            selectors = [headings.to_selector(self.table.names, group) for group in (ids, labels)]
            are_paired = len(ids) == len(labels) and all(map(naming.is_pattern, selectors))
            if not are_paired or ids == labels or "" in headings.parse_worker_grid(labels):
                continue
            with suppress(ValueError):  # Some column is nested further.
                id_cells, votes = (VoteSample.from_columns(self.table, g) for g in (ids, labels))
                are_workers = bool(headings.parse_worker_grid(ids))
                are_ids = are_workers or len(id_cells.label_texts) > len(votes.label_texts)
                if are_ids and id_cells.has_negligible_agreement and not votes.is_text:
                    role = "worker" if are_workers and not self.workers else "item"
                    yield Candidate({role: selectors[0], "label": selectors[1]}, Evidence.STRUCTURE)

    def find_groups(self) -> list[_Group]:
        """Return the groups of columns: by question, and by name or else by value."""
        keys = self.find_index() + find_role_columns(self.names, "item")
        metadata = list(filter(headings.is_respondent_metadata, self.names[:MAX_SCANNED_COLUMNS]))
        list_fields = [name for name in self.filter_lists(self.names) if "." in name]
        has_item_rows = self.encode_groups(self.items) is None
        # With a row for each item, a column named "judge" can be one worker among others.
        workers = [] if self.items and has_item_rows else self.workers
        names = exclude_names(self.names, list_fields, workers)
        names = self.exclude_non_votes(names, keys + metadata)
        has_key = bool(keys) or self.options.item is not None or self.table.has_row_ids
        if not has_key and (has_key := bool(self.find_leading_key(names))):
            names = names[1:]
        series = self.find_vote_series(names)
        is_long = naming.find_standard_columns(names, "label") or not has_item_rows
        names = self.exclude_summaries(exclude_names(names, naming.find_total_columns(names)))
        grids = [] if self.workers else self.find_grids(names[:_MAX_GRID_COLUMNS])
        by_question = [
            _Group([*grid[question].values()], question, bool(series))
            for grid in grids
            for question in headings.filter_questions(list(grid))
            if not series or any({*grid[question].values()} >= {*group} for group in series)
        ][:_MAX_QUESTIONS]
        # A guess needs one series that is named like votes, or only a key and similar columns.
        if groups := series:
            is_id_optional = all(map(headings.is_generic_id, self.items))
            may_guess = len(series) == 1 and (has_item_rows or is_id_optional)
        else:
            key = [] if has_key and has_item_rows else self.find_composite_key()
            groups, may_guess = self.find_similar(exclude_names(names, key))
            may_guess = may_guess and has_key and not by_question and not is_long
        if may_guess and not self.workers:
            guess = _Group(groups[0], "", bool(series), may_guess=True)
            rivals = [group for group in by_question if group.names != guess.names]
            return [guess, *map(_Group, groups[1:]), *rivals]
        evidence = Evidence.WEAK if by_question else Evidence.VALUES  # A grid may be accidental.
        groups = [g for g in groups[:_MAX_TRIALS] if all(g != other.names for other in by_question)]
        return by_question + [_Group(group, "", bool(series), False, evidence) for group in groups]

    def find_grids(self, names: list[str]) -> list[headings.Grid]:
        """Return the splits of two-part headings into questions that the agreement supports."""
        grids = headings.find_grids(names)
        if not grids or headings.parse_worker_grid(names):
            return grids
        read_sample = partial(VoteSample.from_columns, self.table)
        splits = [[[*group.values()] for group in grid.values()][:_MAX_TRIALS] for grid in grids]
        scores = [fmean(read_sample(group).agreement for group in split) for split in splits]
        pooled = read_sample(list(chain(*splits[0])))
        is_named = any(headings.are_question_names(list(grid)) for grid in grids)
        is_uniform = pooled.agreement > 0.2 and np.allclose(scores, pooled.agreement, atol=0.05)
        if not is_named and (is_uniform or pooled.has_rules):
            return []  # As in gpt_4, gpt_5, llama_4 and llama_5, which answer one question.
        return list(compress(grids, (score > max(scores) - 0.1 for score in scores)))

    def find_similar(self, names: list[str]) -> tuple[list[list[str]], bool]:
        """Group `names` by stem, parent and values, and return whether all share their values."""
        fields = defaultdict(list)
        for name in names:
            parent, *path = name.split(".")
            fields[parent, path[-1] if len(path) > 1 else ""].append(name)
        groups = [group for group in [*self.numbered, *fields.values()] if group[1:]]
        if len(names) < 2:
            return groups, False
        try:
            sample = VoteSample.from_columns(self.table, names)
        except ValueError:  # Some column is nested further.
            return groups, False
        if len(indices := sample.group_workers()) == 1:
            # A column such as week or difficulty can have the values of the labels by chance.
            is_team = len(names) <= _MAX_TRIALS and not (self.numbered or sample.resembles_counts)
            may_be_attribute = is_team and sample.is_numeric
            outliers = list(compress(names, sample.is_unrelated)) if may_be_attribute else []
            return [names, exclude_names(names, outliers)] if outliers else [names], True
        by_value = [[names[index] for index in group] for group in indices if group[1:]]
        linked_names = set(chain(*by_value))
        if sample.has_rules:  # Rules for different classes have no label in common.
            linked_names.update(compress(names, sample.is_rule))
            return [[name for name in names if name in linked_names]], False
        if sample.numbers is not None:  # Columns of numbers can have no common value by chance.
            span = [i for i, name in enumerate(names) if name in (linked_names or names)]
            by_value = [names if sample.resembles_counts else names[span[0] : span[-1] + 1]]
        for group in by_value:  # A series that is most of a group is more probable alone.
            if not any(2 * len({*group} & {*other}) > len(group) for other in groups):
                groups.append(group)
        return groups, False

    def interpret_group(self, group: _Group) -> Iterator[Candidate]:
        """Propose that the columns of `group` are classes, workers or items."""
        options, names, question = self.options, group.names, group.question
        sample, selector = VoteSample.from_columns(self.table, names), self.to_selector(names)
        are_workers = bool(headings.parse_worker_grid(names))
        are_items = not group.is_series and headings.are_item_names(names)
        workers = exclude_names(self.workers, names)
        if sample.is_text and not are_workers:
            return
        if sample.numbers is None or sample.agreement > 0.1 or len(names) > 4:
            self.vote_columns += names
        if not (are_items or are_workers or question or sample.has_rules):
            yield from (classes := list(self.generate_classes(names, bool(workers))))
            if classes and headings.are_count_names(names):
                return
        is_long = naming.find_standard_columns(workers, "worker") and not are_workers
        if not (is_long or are_items or options.has_worker_column):
            yield Candidate(
                {"label": question} if question else {"worker_columns": selector},
                Evidence.NAMES if are_workers else Evidence.WEAK if workers else group.evidence,
                _compute_score(sample.agreement, sample.item_count, len(names)),
                {"worker_columns": names} if group.may_guess else None,
            )
        is_open = options.item is None and not options.is_wide and not are_workers
        if is_open and (evidence := self.assess_item_columns(group, sample, are_items)):
            score = _compute_score(sample.worker_agreement, len(names), sample.item_count)
            yield Candidate({"item_columns": selector}, evidence, score)

    def to_selector(self, names: list[str]) -> str | list[str]:
        selector = headings.to_selector(self.table.names, names)
        is_all = exclude_names(self.names, names) in ([], self.table.names[:1])
        is_long_list = isinstance(selector, list) and len(names) > 4
        return "*" if is_all and is_long_list and not self.options.keep else selector

    def assess_item_columns(
        self, group: _Group, sample: VoteSample, are_items: bool
    ) -> Evidence | None:
        """Return the evidence, if any, that the columns of `group` are items."""
        names, others = group.names, exclude_names(self.names, group.names)
        if not all(map(headings.may_name_respondent, find_role_columns(others, "item"))):
            return None
        keys = self.read_scalars(self.items[:1] or others[:1]).values()
        row_names = [str(value) for key in keys for value in key.ids.decode(key.codes[:20])]
        workers = exclude_names(self.workers, names)
        metadata = list(filter(headings.is_respondent_metadata, others))
        are_rows_workers = (workers and not self.items) or headings.are_worker_names(row_names)
        if are_items or are_rows_workers or len(metadata) > 2:
            return Evidence.NAMES
        if workers or (not self.items and not group.is_series and (self.table.key or metadata)):
            return group.evidence
        are_rows_items = headings.are_item_names(row_names) or headings.are_worker_names(names)
        return None if are_rows_items or _has_item_rows(sample, group) else group.evidence

    def generate_classes(self, names: list[str], has_workers: bool) -> Iterator[Candidate]:
        """Propose that the columns `names` hold one-hot answers or vote counts."""
        sample = VoteSample.from_columns(self.table, names)
        counts = np.array(list(map(parse_count, sample.label_texts)))[sample.labels]
        if not len(counts) or counts.min() < 0 or (has_workers and counts.max() > 1):
            return
        if counts.min() == 0 and 2 * len(counts) < sample.item_count * len(names):
            return  # If most cells are blank, a 0 is a label and not the absence of one.
        added_options = {"class_columns": self.to_selector(names)}
        is_one_hot = np.bincount(sample.items, counts).max() == 1
        are_counts = headings.are_count_names(names) or sample.resembles_counts
        are_marks = counts.max() == 1 and (is_one_hot or are_counts)
        if are_marks and not has_workers:  # The worker's column may have an unknown name.
            generator = _Generator(self.table, replace(self.options, class_columns=names))
            for roles, _, score, _ in generator.generate_long():
                yield Candidate(added_options | roles, Evidence.STRUCTURE, score)
        if are_counts or (are_marks and has_workers):
            yield Candidate(added_options, Evidence.STRUCTURE, -1.0 if are_marks else 0.0)
        elif has_workers or (counts.min() == 0 and counts.max() > 5):
            yield Candidate(added_options, Evidence.WEAK)

    def generate_long(self) -> Iterator[Candidate]:
        """Propose a worker column, an item key and a label column, with a vote in each row."""
        is_known = bool(self.workers) or self.options.worker is False
        times = list(filter(headings.is_time_name, self.names))
        non_ids = self.labels + ([] if is_known else self.vote_columns + times)
        names = exclude_names(self.names, non_ids, [] if self.table.key else self.find_index())
        ids = self.read_scalars(list(dict.fromkeys(self.items + self.workers + names)))
        ids = {name: column for name, column in ids.items() if not statistics.is_unique(column)}
        workers: list[Any] = [*self.workers] or [False]
        if not is_known:
            if self.items and not ids.keys() & self.items:
                return  # Each item has a single row.
            # Beside another item column, subject or listener_id may be the worker.
            has_rival = len(find_role_columns(self.names, "item")) > 1 and not self.options.item
            items = (
                filterfalse(headings.may_name_respondent, self.items) if has_rival else self.items
            )
            names = exclude_names(ids, items)
            names = [n for n in names if 1 < len(ids[n].ids) <= len(ids[n].codes) / 2]
            names.sort(key=lambda name: (not headings.WORKER_WORD.search(name), len(ids[name].ids)))
            workers = names[:_MAX_TRIALS] + [False] * (len(self.items) == len(self.labels) == 1)
        for worker in workers:
            is_likely = is_known or (worker and headings.WORKER_WORD.search(worker))
            evidence = Evidence.NAMES if is_likely else Evidence.VALUES if worker else Evidence.WEAK
            for key in self.find_long_keys(ids, worker):
                roles = {} if key == self.items and len(key) == 1 else to_item_candidate(key)
                roles |= {} if [worker] == self.workers else {"worker": worker}
                for label, score in self.find_labels(key, worker, is_known):
                    yield Candidate(self.omit_known(roles) | label, evidence, score)

    def find_long_keys(self, ids: dict[str, Encoded], worker: Any) -> list[list[str]]:
        """Return the item keys for `worker`, among the columns `ids` whose values recur."""
        names = exclude_names(ids, [worker])
        items = [name for name in self.items if name in names]
        if self.options.item is not None:
            return [self.items]
        if worker not in ids or not names:
            return [[name] for name in self.items or names] or [[]]
        # Sample whole items, by the column that has the most values.
        most_distinct_name = max(items or names, key=lambda name: len(ids[name].ids))
        rows = statistics.sample_groups(ids[most_distinct_name].codes)
        columns = {name: ids[name].codes[rows] for name in names}
        if not self.workers:  # Only a key that fits better than chance shows that it is a worker.
            return find_keys(columns, ids[worker].codes[rows])
        base = items if len(items) == 1 else []
        return find_keys(columns, ids[worker].codes[rows], base) or [base]

    def find_labels(
        self, key: list[str], worker: Any, is_known: bool
    ) -> list[tuple[LayoutCandidate, float]]:
        """Return the option and the score of each column that can be the label."""
        if self.options.label is not None or self.options.has_column_layout:
            return [({}, 0.0)]
        workers, items, samples = [worker] if worker else [], self.encode_groups(key), {}
        names = exclude_names(self.names if worker or is_known else self.labels, key, workers)
        questions = self.find_questions(names[:MAX_SCANNED_COLUMNS], key, workers)
        for name, column in self.read_scalars(questions).items():
            rows = np.arange(len(column.codes))
            sample = VoteSample(items.codes if items else rows, 0 * rows, column)
            if not sample.is_prose and (
                sample.numbers is None or sample.numbers.min() < _UNIX_TIME
            ):
                samples[name] = sample
        counts = {n: len(sample.label_texts) for n, sample in samples.items()}
        varying = [name for name, count in counts.items() if 1 < count < samples[name].vote_count]
        categorical = [name for name in varying if counts[name] <= statistics.MAX_CLASSES]
        names = find_best_columns([*counts], "label") or categorical or varying or [*counts]
        labels, worker_count = [], len(voters.ids) if (voters := self.encode_groups(workers)) else 1
        # Without a header, the label usually follows the columns that it is about.
        for name in names if self.table.has_header else reversed(names):
            added_options, sample = {} if [name] == self.labels else {"label": name}, samples[name]
            if is_known or not sample.has_chance_agreement:
                score = _compute_score(sample.agreement, sample.item_count, worker_count)
                labels.append((added_options, 0.0 if is_known else score))
        has_multiple_columns = len(names) > 1 and self.table.has_header and is_known
        return [*labels, ({"label": "*"}, 0.0)] if has_multiple_columns else labels
