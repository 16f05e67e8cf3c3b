"""What all layouts share: searches for the columns of a role, and the result of reading them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.encoding import Encoded, combine_columns, encode_constant
from fastcrowd.io import names as naming
from fastcrowd.io.answers import Answers, KeptColumn, find_distinct_pairs
from fastcrowd.io.errors import AmbiguousLayoutError
from fastcrowd.io.formats.nested import find_common_separator, flatten_table
from fastcrowd.io.formats.table_reader import TableReader, is_determined_by, is_filled
from fastcrowd.io.layouts import headings, statistics
from fastcrowd.io.layouts.statistics import VoteSample, count_pairs, is_unique
from fastcrowd.io.names import exclude_names, find_best_columns, find_role_columns
from fastcrowd.io.normalize.labels import parse_number
from fastcrowd.io.options import COLUMN_LAYOUTS, Options, as_list

MAX_SCANNED_COLUMNS = 40
_PARQUET_INDEX = "__index_level_0__"
_MAX_IDS_PER_TEXT = 1.1  # A few items may have the same text, but vote ids far outnumber texts.
SHEET_COLUMN = "sheet"  # Stands for a sheet's title in `item` and `worker`.
_VOTE_ATTRIBUTE = re.compile(r"confiden|certain|duration|seconds|^(row|index)(\b|_)", re.I)


class MatrixOptions(Options):
    """The options of `from_wide`, whose first column is the item only if it has an item name."""


class Columns:
    """The columns of `table`, as seen under `options`."""

    def __init__(self, table: TableReader, options: Options) -> None:
        self.table, self.options = table, options
        self.prefers_row_ids = isinstance(options, MatrixOptions)
        assigned_names = self.select("item", "worker", "gold_column", "confidence")
        if len(set(assigned_names)) < len(assigned_names):
            raise ValueError("item=, worker=, gold_column= and confidence= must not share a column")
        keep = [selector for selector in as_list(options.keep) if selector != "*"]
        personal = naming.find_personal_columns(table.names)
        personal = exclude_names(personal, keep, as_list(options.label))
        self.kept = exclude_names(naming.select_columns(table.names, keep, "keep"), personal)
        self.unassigned = exclude_names(table.names, assigned_names, personal)
        self.eligible = exclude_names(self.unassigned, self.kept)  # These can hold votes.

    def select(self, *options: str) -> list[str]:
        """Return the columns that the named `options` select."""
        names = []
        for option in options:
            names += naming.select_columns(self.table.names, getattr(self.options, option), option)
        return names

    @cached_property
    def unused_columns(self) -> list[str]:
        """The columns that have no role, if the options are resolved."""
        roles = COLUMN_LAYOUTS if self.options.has_column_layout else ["label"]
        return exclude_names(self.unassigned, self.select(*roles))

    def filter_lists(self, names: Sequence[str]) -> list[str]:
        return [n for n in names[:MAX_SCANNED_COLUMNS] if self.table.get_shape(n) == "list"]

    def read_scalars(self, names: Sequence[str]) -> dict[str, Encoded]:
        """Encode the first `MAX_SCANNED_COLUMNS` of `names`, except lists and objects."""
        names = [n for n in names[:MAX_SCANNED_COLUMNS] if self.table.get_shape(n) == "value"]
        return dict(zip(names, self.table.encode_columns(names) if names else [], strict=True))

    def filter_unique(self, names: Sequence[str]) -> list[str]:
        return [name for name, column in self.read_scalars(names).items() if is_unique(column)]

    def find_index(self) -> list[str]:
        """Return the column, if any, that has a JSON object's keys or a frame's saved index."""
        table = self.table
        if table.key or _PARQUET_INDEX in table.names:
            return [table.key or _PARQUET_INDEX]
        is_unnamed = str(next(iter(table.headings), "")).strip() in ("", "Unnamed: 0")
        return table.names[:1] if is_unnamed else []

    def find_leading_key(self, names: list[str]) -> list[str]:
        """Return the table's first column if it has row ids, unlike the votes in `names`."""
        if len(names) < 2 or names[0] != self.table.names[0] or not self.filter_unique(names[:1]):
            return []
        ((codes, ids),) = self.table.encode_columns(names[:1])
        values = list(map(parse_number, ids.decode(codes[:100]).tolist()))
        if all(isinstance(value, int | float) for value in values):  # Votes do not ascend.
            is_key = len(values) > 3 and values == sorted(map(int, values))
        else:
            is_key = [0] in VoteSample.from_columns(self.table, names).group_workers()
        return names[:1] if is_key else []

    def find_composite_key(self) -> list[str]:
        """Return the leading columns, if they identify the rows too exactly for chance."""
        columns = self.read_scalars(self.table.names[: statistics.MAX_KEY_COLUMNS])
        codes = [column.codes for column in columns.values()]
        for size in range(1, len(codes)):
            if not count_pairs(*codes[: size + 1]):
                match_rate = count_pairs(codes[size]) / max(count_pairs(0 * codes[size]), 1)
                is_significant = match_rate * count_pairs(*codes[:size]) > 4  # Expected repeats.
                return list(columns)[: size + 1] if is_significant else []
        return []

    def find_row_item(self, names: list[str]) -> list[str]:
        """Return the item column of a table with a row for each item, or [] to use row ids."""
        index = [name for name in self.find_index() if name in names]
        first = [name for name in self.table.names[:1] if name in names] + index
        names = naming.exclude_summaries(names)
        matches = (
            naming.find_standard_columns(names, "item")
            or [name for name in names if naming.normalize_name(name) == "id"]
            or (index if self.table.key else [])
            or self.prefer_id_to_text(find_best_columns(names, "item"), names)
        )
        if not matches and self.prefers_row_ids:
            return index if names == index else []
        if len(matches) == 1 and not headings.is_generic_id(matches[0]):
            return matches
        if keys := self.filter_unique(matches or first):
            return keys[:1]
        if all(map(headings.is_generic_id, names)) and (self.prefers_row_ids or len(names) < 2):
            return self.filter_unique(names)[:1]
        codes = {name: column.codes for name, column in self.read_scalars(names).items()}
        raise AmbiguousLayoutError(
            f"found no item column among {naming.format_names(names)}; name it with item=",
            map(statistics.to_item_candidate, [*statistics.find_keys(codes, None), []]),
        )

    def find_row_worker(self, names: list[str]) -> list[str]:
        """Return the worker columns of a table with a row for each worker, or [] to use row ids."""
        (first,) = self.find_index() or self.table.names[:1]
        is_key = first in names and not headings.is_time_name(first) and "mail" not in first.lower()
        return find_best_columns(names, "worker") or self.filter_unique([first] if is_key else [])

    def find_long_items(self, names: list[str], labels: list[str]) -> list[str]:
        # A worker's record may list objects that each have an item and a label.
        siblings = find_siblings(names, self.filter_lists(labels))
        matches = find_best_columns(siblings, "item") or find_best_columns(names, "item")
        return self.prefer_id_to_text(matches, names) or [n for n in names if n == self.table.key]

    def prefer_id_to_text(self, matches: list[str], names: list[str]) -> list[str]:
        """Replace a text column in `matches` by an equivalent id column, such as post_id."""
        texts = [name for name in matches if naming.normalize_name(name) in ("text", "sentence")]
        id_names = exclude_names(matches, texts)
        id_names = id_names or list(filter(naming.is_id_name, find_role_columns(names, "item")))
        columns = self.read_scalars(texts + id_names) if len(texts) == 1 and id_names else {}
        if not columns or (text := columns.pop(texts[0], None)) is None:
            return matches
        equivalent = [
            name
            for name, column in columns.items()
            if len(column.ids) <= _MAX_IDS_PER_TEXT * len(text.ids)
            if is_filled(column).all() and is_determined_by(text, column)
        ]
        return equivalent if len(equivalent) == 1 else matches

    def find_long_workers(self, names: list[str]) -> list[str]:
        matches = naming.find_standard_columns(names, "worker") or self.find_lists(names, "worker")
        if matches := matches or find_best_columns(names, "worker"):
            return matches
        # Cells such as "ann,bob" and "cat,dog" are parallel lists too.
        workers, labels = (find_plurals(names, role)[:1] for role in ("worker", "label"))
        columns = self.read_scalars(labels + workers) if workers and labels else {}
        return workers if len(columns) == 2 and find_common_separator([*columns.values()]) else []

    def find_lists(self, names: list[str], role: str) -> list[str]:
        matches = dict.fromkeys(find_role_columns(names, role) + find_plurals(names, role))
        lists = self.filter_lists(list(matches))
        return find_best_columns(lists, role) or lists

    def find_vote_series(self, names: list[str]) -> list[list[str]]:
        """Return each series that is named like votes, as rater1, label_A or annotations.w1 is."""
        grid = headings.parse_worker_grid(names)
        questions = [key for key in grid if not key or naming.find_standard_columns([key], "label")]
        series = [[*grid[key].values()] for key in questions or headings.filter_questions([*grid])]
        other_names = exclude_names(names, *(columns.values() for columns in grid.values()))
        for stem, members in headings.group_by_stem(other_names).items():
            parent = stem.rpartition(".")[0]
            if parent and headings.is_vote_name(parent) and not headings.are_item_names(members):
                fields = [name for name in names if name.casefold().startswith(f"{parent}.")]
                series += [] if fields in series else [fields]
            elif headings.is_vote_name(stem):  # response_a and response_b may be judged texts.
                series += [] if VoteSample.from_columns(self.table, members).is_text else [members]
        return series

    def exclude_non_votes(self, names: list[str], non_votes: list[str]) -> list[str]:
        """Remove `non_votes` from `names`, except rules with a name such as short_comment."""
        with suppress(ValueError):  # Some column is nested further.
            if any(len(column.ids) <= 2 for column in self.read_scalars(non_votes).values()):
                sample = VoteSample.from_columns(self.table, names)
                rules = compress(names, sample.is_rule & sample.has_rules)
                non_votes = exclude_names(non_votes, rules)
        return exclude_names(names, non_votes)

    def exclude_summaries(self, names: list[str]) -> list[str]:
        """Remove the truth, aggregates, comments, and a final label as in ann,bob,label."""
        labels = find_best_columns(names, "label") if len(names) > 2 else []
        summaries = naming.find_summary_columns(names) + (labels if len(labels) == 1 else [])
        return self.exclude_non_votes(names, summaries)

    def find_questions(self, names: list[str], key: list[str], worker: list[str]) -> list[str]:
        """Return the columns that can hold answers: not ids, times, free text or attributes."""
        ids = find_role_columns(names, "item") + find_role_columns(names, "worker")
        metadata = filter(headings.is_respondent_metadata, names)
        names = exclude_names(headings.filter_questions(names), ids, metadata)
        self.table.preload_columns(names)
        items, workers = self.encode_groups(key), self.encode_groups(worker)
        questions = []
        for name in names:
            with suppress(ValueError):  # The column is nested further.
                column = self.read_scalars([name]).get(name) or self.table.read_lists(name).values
                is_label = find_role_columns([name], "label")
                if is_filled(column).any() and (is_label or _has_answers(column, items, workers)):
                    questions.append(name)
        return questions

    def encode_groups(self, names: list[str]) -> Encoded | None:
        """Encode the items or the workers, or return None unless some have several rows."""
        if not names or len(columns := self.read_scalars(names)) < len(names):
            return None
        return None if is_unique(groups := combine_columns(list(columns.values()))) else groups


def find_plurals(names: Sequence[str], role: str) -> list[str]:
    plurals = {name[:-1]: name for name in names if name.endswith(("s", "S"))}
    return [plurals[name] for name in find_role_columns(list(plurals), role)]


def find_siblings(names: Sequence[str], fields: Sequence[str]) -> list[str]:
    """Return those of `names` that are in the same top-level object or list as one of `fields`."""
    prefixes = tuple(field.partition(".")[0] + "." for field in fields if "." in field)
    return [name for name in names if name.startswith(prefixes)] if prefixes else []


def _has_answers(column: Encoded, items: Encoded | None, workers: Encoded | None) -> bool:
    values, value_count = column.ids.values[: statistics.MAX_CLASSES].tolist(), len(column.ids)
    is_numeric = not any(isinstance(parse_number(value), str) and value.strip() for value in values)
    is_categorical = value_count == len(values) and all(len(str(value)) <= 30 for value in values)
    if not is_categorical and not is_numeric and 2 * value_count > is_filled(column).sum():
        return False
    if workers and is_determined_by(column, workers) and value_count > 1:
        return len(workers.codes) < 3 * len(workers.ids)  # With so few votes, it may be chance.
    if items and is_determined_by(column, items):  # Workers can be unanimous on a few items.
        return is_categorical and value_count < len(items.ids) < statistics.MAX_CLASSES
    return True


class LayoutResult(Columns):
    """The answers in one table, read under `options` that have every role's columns.

    `rows` has the table row of each answer, or is None if each row is one answer.
    """

    is_candidate = False  # Whether the options come from the generator of candidates.

    def __init__(
        self, table: TableReader, options: Options, answers: Answers, rows: IntArray | None
    ) -> None:
        super().__init__(table, options)
        self.answers, self.rows = answers, rows

    @property
    def starts_row(self) -> BoolArray:
        """Whether each answer is the first of its table row."""
        indices = np.arange(self.answers.n_rows)
        return np.isin(indices, indices if self.rows is None else np.unique_all(self.rows).indices)

    def read_item_attributes(self) -> dict[str, Encoded]:
        """Return the unused columns that may describe an item, with a value for each answer."""
        columns = Columns(table := flatten_table(self.table), self.options)
        used_names = exclude_names(self.table.names, self.unused_columns)
        names = exclude_names(columns.unassigned, used_names, columns.find_index())
        names = naming.exclude_summaries(names) if self.options.has_column_layout else names
        names = exclude_names(names, filter(_VOTE_ATTRIBUTE.search, names))
        rows = np.arange(self.answers.n_rows) if self.rows is None else self.rows
        labels = naming.find_standard_columns(names, "label")
        attributes = {SHEET_COLUMN: encode_constant(table.title, len(rows))} if table.title else {}
        for name, column in columns.read_scalars(names).items():
            # A response with many values is the text that was judged, and not another answer.
            if name not in labels or len(column.ids) > statistics.MAX_CLASSES:
                attributes[name] = column.take(rows)
        for name in columns.filter_lists(names if self.answers.workers else []):
            with suppress(ValueError):  # The elements are nested.
                if np.array_equal((lists := table.read_lists(name)).rows, rows):
                    attributes[name] = lists.values
        return attributes


def add_attributes(answers: Answers, columns: Mapping[str, KeptColumn], options: Options) -> None:
    """Store the kept columns and the gold in `answers`."""
    answers.kept = {name: columns[name] for name in options.keep or ()}
    gold_columns = options.gold_column or []
    if gold_columns and len(gold_columns) != len(answers.questions):
        raise ValueError(
            f"gold_column= must name a column for each of {format_values(list(answers.questions))}"
            f", in that order, but matches {format_values(gold_columns)}"
        )
    for name, question in zip(gold_columns, answers.questions.values(), strict=False):
        question.gold, question.gold_column = find_distinct_pairs(*columns[name]), name


def format_source(**roles: Sequence[str] | None) -> str:
    """Describe each role's columns, as in "item from 'id', workers from 'ann', 'bob'"."""
    texts = {role: format_values(names, 12) for role, names in roles.items() if names is not None}
    return ", ".join(f"{role} from {text or 'the rows'}" for role, text in texts.items())
