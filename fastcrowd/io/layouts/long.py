"""Long tables: each row has one vote, or several in numbered slots or parallel lists."""

import re
from itertools import chain

import numpy as np

from fastcrowd._runtime.arrays import IntArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.encoding import Encoded, Ids, combine_columns, concatenate_columns, encode_column
from fastcrowd.io.answers import Answers, KeptColumn, Question
from fastcrowd.io.formats.nested import find_common_separator, split_cells
from fastcrowd.io.formats.table_reader import Lists, TableReader, is_filled
from fastcrowd.io.layouts.columns import LayoutResult, add_attributes, format_source
from fastcrowd.io.layouts.statistics import has_duplicates, is_unique
from fastcrowd.io.names import exclude_names, is_pattern, select_column, select_columns
from fastcrowd.io.options import Options, as_list
from fastcrowd.io.probabilities import read_probabilities

type Slots = dict[str, list[str]]  # For each field, its column in each slot of a row.


class _VoteColumns:
    """Columns aligned by vote, from a table whose rows may have several votes."""

    def __init__(self, table: TableReader, names: list[str]) -> None:
        self.by_row = dict(zip(names, table.encode_columns(names), strict=True))
        self.by_vote: dict[str, Encoded] = {}  # The expanded slots or lists.
        self.rows: IntArray | None = None  # The table row of each vote; None if each row is one.
        self.row_count = len(self.by_row[names[0]].codes) if names else 0

    def get_column(self, name: str) -> Encoded:
        return self.by_vote.get(name) or self.broadcast_rows(self.by_row[name])

    def broadcast_rows(self, column: Encoded) -> Encoded:
        return column if self.rows is None else column.take(self.rows)

    def combine_key(self, key: list[str]) -> Encoded:
        return combine_columns([self.by_row[name] for name in key])

    def expand_slots(self, slots: Slots) -> None:
        for field, names in slots.items():
            self.by_vote[field] = concatenate_columns([self.by_row[name] for name in names])
            self.rows = np.tile(np.arange(self.row_count), len(names))

    def expand_lists(self, lists: dict[str, Lists]) -> None:
        (first_name, first), *other_lists = lists.items()
        for name, other in other_lists:
            if len(rows := np.flatnonzero(other.sizes != first.sizes)):
                raise ValueError(
                    f"in row {rows[0] + 1}, {first_name!r} lists {first.sizes[rows[0]]} values and "
                    f"{name!r} lists {other.sizes[rows[0]]}; the lists must have equal lengths"
                )
        self.by_vote = {name: column.values for name, column in lists.items()}
        self.row_count, self.rows = len(first.sizes), first.rows


def read_long(table: TableReader, options: Options) -> LayoutResult:
    """Read a long table with resolved `options`."""
    roles = item_slots, worker_slots, label_slots = _group_slots(table, options)
    key, worker, labels = map(list, roles)
    fields, attributes = item_slots | worker_slots | label_slots, options.attribute_columns
    if slots := {field: names for field, names in fields.items() if len(names) > 1}:
        columns = _VoteColumns(table, list(dict.fromkeys(chain(*fields.values(), attributes))))
        columns.expand_slots(slots)
    else:
        columns = _read_list_columns(table, key, worker, labels, options)
    if table.is_text and columns.rows is None and len(key) == len(worker) == 1:
        _forward_fill(table, columns.by_row, *key, *worker)
    if columns.by_vote.keys().isdisjoint(key):
        row_ids = None if key else encode_column(table.get_row_ids(columns.row_count))
        items = columns.broadcast_rows(row_items := row_ids or columns.combine_key(key))
    else:
        row_items, items = None, combine_columns(list(map(columns.get_column, key)))
    questions = {_get_question_name(n, options): Question(columns.get_column(n)) for n in labels}
    item_names, worker_names, label_names = (list(chain(*role.values())) for role in roles)
    source = format_source(item=item_names, worker=worker_names or None, label=label_names)
    workers = columns.get_column(*worker) if worker else None
    answers = Answers(items, workers, questions, table.is_text, source)
    answers.key = tuple(key) if len(key) > 1 else ()
    if options.confidence is not None and columns.rows is None:
        name = select_column(table.names, options.confidence, "confidence")
        answers.confidence = read_probabilities(table, name, "confidence")
    by_item = {
        name: KeptColumn(items, columns.get_column(name))
        if row_items is None or name in columns.by_vote
        else KeptColumn(row_items, columns.by_row[name])
        for name in attributes
    }
    add_attributes(answers, by_item, options)
    if slots and columns.rows is not None:  # Drop the empty slots.
        is_used = np.any([is_filled(q.values) for q in questions.values()], axis=0)
        answers, columns.rows = answers.drop_rows(~is_used), columns.rows[is_used]
    return LayoutResult(table, options, answers, columns.rows)


def find_vote_separator(column: Encoded) -> str | None:
    """Return the separator in cells such as "cat;cat;dog", whose repeats show several votes."""
    separator = find_common_separator([column])
    return separator if separator and has_duplicates(split_cells(column, separator)) else None


def _forward_fill(table: TableReader, columns: dict[str, Encoded], item: str, worker: str) -> None:
    """Fill in an item or a worker that is written only on the first of its consecutive rows."""
    for name, other_name in (item, worker), (worker, item):
        column = columns[name]
        # Empty text sorts first, so this test does not scan the ids.
        if column.is_complete and "" not in Ids(column.ids.data[:1]).values.tolist():
            continue
        has_value, is_vote = is_filled(column), is_filled(columns[other_name])
        source_rows = np.maximum.accumulate(np.where(has_value, np.arange(len(has_value)), 0))
        filled = Encoded(np.where(is_vote, column.codes[source_rows], column.codes), column.ids)
        blank_count = int((is_vote & ~has_value).sum())
        has_runs = has_value[0] and is_unique(column) and 3 * blank_count >= is_vote.sum()
        if has_runs and is_unique(combine_columns([filled, columns[other_name]]).select(is_vote)):
            columns[name], table.notes["blank ids taken from the row above"] = filled, blank_count


def _get_question_name(column: str, options: Options) -> str:
    """Name a question by its pattern, since workers' files may spell the heading differently."""
    for pattern in filter(is_pattern, as_list(options.label)) if options.worker_per_file else ():
        stem = pattern.strip("*? _")
        if pattern != column and stem and column.casefold().startswith(stem.casefold()):
            return stem
    return column


def _group_slots(table: TableReader, options: Options) -> tuple[Slots, Slots, Slots]:
    """Return the columns of the item key, of the worker and of each question."""
    key, labels = (
        {str(s): select_columns(table.names, s, role) for s in as_list(selectors) if s is not False}
        for role, selectors in [("item", options.item), ("label", options.label)]
    )
    workers = select_columns(table.names, options.worker, "worker")
    worker = {workers[0]: _sort_by_number(workers)} if workers else {}
    id_slot_counts = set(map(len, (key | worker).values())) - {1}
    are_paired = len(id_slot_counts) == 1 and id_slot_counts == set(map(len, labels.values()))
    if are_paired and all(re.search(r"\d", name) for name in chain(*labels.values())):
        return _name_slots(key), worker, _name_slots(labels)
    if len(workers) > 1:
        raise ValueError(
            f"worker= names {format_values(workers)}; name one column, use a pattern that matches "
            "as many columns as label=, or pass worker_columns= if these columns contain the votes"
        )
    key, labels = ({name: [name] for name in chain(*role.values())} for role in (key, labels))
    return key, worker, labels


def _name_slots(groups: Slots) -> Slots:
    """Name each group by its stem, such as "image" for image1 and image2."""
    slots = {}
    for pattern, names in groups.items():
        field = names[0] if len(names) == 1 else re.sub(r"[\W_]*\d+", "", names[0])
        slots[field or pattern] = _sort_by_number(names)
    return slots


def _sort_by_number(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: list(map(int, re.findall(r"\d+", name))))


def _read_list_columns(
    table: TableReader, key: list[str], worker: list[str], labels: list[str], options: Options
) -> _VoteColumns:
    """Read the columns, with a vote for each element if a row lists several workers or items."""
    names = list(dict.fromkeys([*key, *worker, *labels, *options.attribute_columns]))
    is_anonymous = options.worker is False
    list_names = [name for name in worker if table.get_shape(name) == "list"]
    item_lists = [name for name in key if table.get_shape(name) == "list"]
    if list_names or item_lists or is_anonymous:
        if all(table.get_shape(name) == "list" for name in labels):
            list_names += item_lists + labels
        elif list_names:
            raise ValueError(
                f"{list_names[0]!r} lists several workers in a row, so {format_values(labels)} "
                "must list their labels; name other columns with worker= or label="
            )
    # Fields of the same list of objects are expanded together.
    parents = {name.rpartition(".")[0] for name in list_names} - {""}
    list_names += [n for n in options.attribute_columns if n.rpartition(".")[0] in parents]
    table.preload_columns(names)
    columns = _VoteColumns(table, exclude_names(names, list_names))
    lists = {name: table.read_lists(name) for name in list_names}
    if not lists and (worker or is_anonymous):  # Cells such as "ann,bob" and "cat,cat".
        cells = {name: columns.by_row[name] for name in labels + worker}
        if worker:
            separator = find_common_separator(list(cells.values()))
        else:
            separator = options.tick_separator or find_vote_separator(cells[labels[0]])
        if separator and (not worker or not key or is_unique(columns.combine_key(key))):
            lists = {name: split_cells(column, separator) for name, column in cells.items()}
    if lists and lists.keys().isdisjoint(worker) and _are_single_votes(lists, columns, key):
        return _VoteColumns(table, names)
    if lists:
        columns.expand_lists(lists)
    return columns


def _are_single_votes(lists: dict[str, Lists], columns: _VoteColumns, key: list[str]) -> bool:
    """Return whether the lists are composite ids or multi-label answers, not several votes."""
    if not lists.keys().isdisjoint(key):
        sizes, *other_sizes = (column.sizes for column in lists.values())
        are_parallel = all(np.array_equal(sizes, other) for other in other_sizes)
        return len(np.unique(sizes)) == 1 and not are_parallel
    has_repeated_items = bool(key) and not is_unique(columns.combine_key(key))
    return has_repeated_items and not any(map(has_duplicates, lists.values()))
