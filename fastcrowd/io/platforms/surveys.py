"""What all survey tools share: a row for each respondent, and a column for each item."""

import re
from abc import abstractmethod
from collections import ChainMap, Counter, defaultdict
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from fnmatch import translate
from typing import ClassVar

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.encoding import Encoded, concatenate_columns, encode_column, encode_constant
from fastcrowd.io.answers import Answers, KeptColumn, Question
from fastcrowd.io.errors import AmbiguousLayoutError, LayoutCandidate
from fastcrowd.io.names import format_names, select_columns
from fastcrowd.io.options import as_list
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import format_question
from fastcrowd.io.platforms.base import Platform, distribute_seconds

_DEFAULT_QUESTION = "answer"
_NUMBER = re.compile(r"\d+")
_REPEAT_SUFFIX = re.compile(r"( \(\d+\)|\.\d+)$")
_MAX_SUGGESTED_LAYOUTS = 8
_MAX_QUESTIONS_PER_ITEM = 10

type Series = dict[str, str]  # One question on several items: the column's name, by item.
type Columns = dict[str, SurveyColumn]


@dataclass
class SurveyColumn:
    values: Encoded
    wording: str
    loop: tuple[str, str] | None = None  # The question's name and the loop's iteration.
    grid: tuple[str, str] | None = None  # The grid's name and the row's text.
    is_text_entry: bool = False

    @property
    def answer_count(self) -> int:
        return int(np.count_nonzero(self.values.codes >= 0))


@dataclass
class ResponseTable:
    """The columns of a survey, with a row for each response."""

    workers: Encoded
    questions: Columns = field(default_factory=dict)
    embedded_data: dict[str, Encoded] = field(default_factory=dict)  # Such as the item shown.
    metadata: dict[str, Encoded] = field(default_factory=dict)  # Recorded by the tool.
    seconds: FloatArray | None = None
    dropped_count: int = 0


class Survey(Platform):
    option_separators: ClassVar[tuple[str, ...]]  # Regular expressions.

    @abstractmethod
    def read_responses(self) -> ResponseTable:
        """Parse the responses, without previews, tests and spam."""

    def read_answers(self) -> Answers:
        options, table = self.options, self.read_responses()
        columns = {name: column.values for name, column in table.questions.items()}
        columns |= table.embedded_data | table.metadata
        if options.worker_per_file:
            raise ValueError("worker_per_file=True does not apply: a survey's rows are workers")
        if not len(table.workers.codes):
            raise ValueError("there are no votes: the survey has no responses")
        if options.has_worker_column:
            table.workers = columns[select_columns(list(columns), options.worker, "worker")[0]]
        notes = _remove_rankings(table.questions)
        notes["preview, test and spam responses dropped"] = table.dropped_count
        if options.item is None and options.class_columns is None:
            answers = self._read_item_columns(table, columns)
        else:  # Each row names its items.
            answers = self.read_as_table(columns, table.workers)
        answers.notes += notes
        if table.seconds is not None:
            distribute_seconds(answers, table.workers, table.seconds)
        return answers

    def _read_item_columns(self, table: ResponseTable, columns: dict[str, Encoded]) -> Answers:
        options = self.options
        if options.gold_column is not None:
            raise ValueError("gold_column= does not apply: a survey's rows are workers; use gold=")
        choices = _exclude_free_text(table.questions)
        if options.item_columns is None:
            selected_names = _select_series(choices, table.embedded_data, options.label)
        else:
            names = _match_item_columns(choices, columns, as_list(options.item_columns))
            selected_names = {_DEFAULT_QUESTION: {name: name for name in names}}
        column_by_item = ChainMap(*selected_names.values())
        items = list(dict.fromkeys(item for series in selected_names.values() for item in series))
        row_count, item_ids = len(table.workers.codes), encode_column(items)
        blank_column = encode_constant(None, row_count)
        questions = {}
        for name, series in selected_names.items():
            parts = [columns[series[item]] if item in series else blank_column for item in items]
            labels = concatenate_columns(parts)
            if not options.tick_separator:
                for separator in self.option_separators:
                    labels = cells.split_recurring_options(labels, separator)
            questions[name] = Question(labels)
        used_names = [name for series in selected_names.values() for name in series.values()]
        workers = Encoded(np.tile(table.workers.codes, len(items)), table.workers.ids)
        answers = Answers(
            Encoded(np.repeat(item_ids.codes, row_count), item_ids.ids),
            None if options.worker is False else workers,
            questions,
            is_text=True,
            source=f"items from {format_values(used_names, 12)}",
        )
        answers.notes["questions not read as items"] = len(table.questions.keys() - used_names)
        wordings = {name: column.wording for name, column in table.questions.items()}
        for name in as_list(options.keep):
            if str(name).lower() not in ("wording", "text", "*"):
                raise ValueError(f"keep= must be 'wording' for a survey's items, not {name!r}")
            texts = encode_column([wordings.get(column_by_item[item]) for item in items])
            answers.kept["wording" if name == "*" else name] = KeptColumn(item_ids, texts)
        return answers.drop_rows(np.all([q.values.codes < 0 for q in questions.values()], axis=0))


def restore_heading(name: str, names: Container[str]) -> str:
    """Remove the suffix that a table reader or pandas adds to a repeated heading."""
    heading = _REPEAT_SUFFIX.sub("", name)
    return heading if heading in names else name


def _select_series(columns: Columns, data: cells.Columns, label: object) -> dict[str, Series]:
    """Select the questions that `label` names, or else the only columns that can be the items."""
    all_series = _find_series(columns)
    series_columns = [name for series in all_series.values() for name in series.values()]
    if label == "*" and all_series and len(set(series_columns)) == len(series_columns):
        return all_series
    if label not in (None, "*"):
        try:
            names = select_columns(list(all_series), label, "label")
            return {name: all_series[name] for name in names}
        except ValueError:
            raise ValueError(
                f"label={label!r} matches no question that is asked on several items "
                f"({_format_series(columns, all_series) or 'there is none'}); name the items' "
                "columns with item_columns=, or the column that contains each row's item with item="
            ) from None
    groups = _group_by_shared_labels(columns, all_series)
    layouts: list[LayoutCandidate] = [] if label else [{"label": name} for name in all_series]
    series_sets = [set(series.values()) for series in all_series.values()]
    layouts += [{"item_columns": group} for group in groups if set(group) not in series_sets]
    if len(groups) == 1 and len(all_series) <= 1:
        (group,) = groups
        candidates = data | {name: columns[name].values for name in columns.keys() - group}
        keys = [name for name in sorted(candidates) if _may_identify_items(candidates[name], group)]
        # Shared numbers are weak evidence: the codes for a gender and for a rating overlap.
        has_text_labels = bool(cells.sample_text_labels(columns[group[0]].values))
        is_one_question = set(group) == set(series_columns) if all_series else has_text_labels
        if is_one_question and not keys:
            return {_DEFAULT_QUESTION: {name: name for name in group}}
        layouts += [{"item": key, "label": group} for key in keys]
    message = (
        f"name the items' columns with item_columns=, among {format_names(list(columns))}; "
        "or, if each response is about one item, name the column that identifies it with item="
    )
    if all_series:
        message += f". label= selects among the questions {_format_series(columns, all_series)}"
    raise AmbiguousLayoutError(message, layouts[:_MAX_SUGGESTED_LAYOUTS])


def _exclude_free_text(columns: Columns) -> Columns:
    """Remove the columns that hold free text or have no answers."""
    texts = {name: cells.sample_text_labels(column.values) for name, column in columns.items()}
    column_counts = Counter(text for column_texts in texts.values() for text in column_texts)
    is_in_text_series: dict[str, bool] = {}
    for series in _find_series(columns).values():
        answers = concatenate_columns([columns[name].values for name in series.values()])
        is_in_text_series |= dict.fromkeys(series.values(), cells.is_free_text(answers))

    def is_free_text(name: str, column: SurveyColumn) -> bool:
        is_shared = any(column_counts[text] > 1 for text in texts[name])
        if name in is_in_text_series:
            return is_in_text_series[name] or (column.is_text_entry and not is_shared)
        is_unique = len(texts[name]) == column.answer_count > 2
        return column.is_text_entry or (is_unique and not is_shared)

    return {
        name: column
        for name, column in columns.items()
        if column.answer_count and not (texts[name] and is_free_text(name, column))
    }


def _match_item_columns(columns: Columns, all_names: Container[str], selectors: list) -> list[str]:
    """Resolve each selector as one of `all_names`, or as a pattern of a name or wording."""
    selected_names = []
    for selector in map(str, selectors):
        is_match = re.compile(translate(selector), re.IGNORECASE).match
        matches = [name for name in columns if is_match(name) or is_match(columns[name].wording)]
        matches = [selector] if selector in all_names else matches
        selected_names += matches or select_columns(list(columns), selector, "item_columns")
    return list(dict.fromkeys(selected_names))


def _may_identify_items(column: Encoded, questions: list[str]) -> bool:
    """Check whether each row may answer `questions` about the item that `column` names."""
    has_repeats = 1 < len(column.ids) < np.count_nonzero(column.codes >= 0)
    return bool(has_repeats and len(questions) <= max(_MAX_QUESTIONS_PER_ITEM, len(column.ids)))


def _find_series(columns: Columns) -> dict[str, Series]:
    """Find the questions that are repeated in a loop, in a grid, or with only numbers changed."""
    all_series: dict[str, Series] = defaultdict(dict)
    for name, column in columns.items():
        if column.loop:
            keys = [column.loop]
        elif column.grid:  # The items may be a grid's rows, or each item may have a grid.
            keys = [column.grid, column.grid[::-1]]
        else:
            keys = [(_NUMBER.sub("#", column.wording), " ".join(_NUMBER.findall(column.wording)))]
        for question, item in keys:
            series = all_series[question]
            is_new_item = item and item not in series
            series[item if is_new_item else f"{item} {len(series) + 1}".strip()] = name
    return {question: series for question, series in all_series.items() if len(series) > 1}


def _format_series(columns: Columns, all_series: dict[str, Series]) -> str:
    descriptions = []
    for question, series in all_series.items():
        members = [columns[name] for name in series.values()]
        answer_count = sum(column.answer_count for column in members)
        descriptions.append(format_question(question, members[0].wording, answer_count))
    return ", ".join(descriptions)


def _group_by_shared_labels(columns: Columns, all_series: dict[str, Series]) -> list[list[str]]:
    """Group columns that share a label or a series, transitively. All numbers are one label."""
    groups: list[tuple[set[Hashable], set[str]]] = []
    series_columns = {(question,): {*series.values()} for question, series in all_series.items()}
    for name, column in columns.items():
        features: set[Hashable] = {*cells.sample_text_labels(column.values)} or {0}
        features.update(key for key, members in series_columns.items() if name in members)
        names = {name}
        for group in [group for group in groups if not group[0].isdisjoint(features)]:
            groups.remove(group)
            features, names = features | group[0], names | group[1]
        groups.append((features, names))
    return [[name for name in columns if name in names] for _, names in groups if len(names) > 1]


def _remove_rankings(columns: Columns) -> Counter[str]:
    """Remove each grid in which every response is a permutation of 1 to n. Return the notes."""
    names_by_grid = defaultdict(list)
    for name, column in columns.items():
        if column.grid:
            iteration = column.loop[1] if column.loop else ""
            names_by_grid[column.grid[0], iteration].append(name)
    notes: Counter[str] = Counter()
    for (grid, _), names in names_by_grid.items():
        ranks = np.sort([cells.parse_numbers(columns[name].values) for name in names], axis=0)
        ranks = ranks[:, ~np.isnan(ranks[0])]
        if min(ranks.shape) > 2 and (np.arange(1, len(names) + 1) == ranks.T).all():
            notes[f"rankings in {grid!r} not read as votes"] += ranks.shape[1]
            for name in names:
                del columns[name]
    return notes
