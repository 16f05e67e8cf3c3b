"""The intermediate table that every task platform is parsed into."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.formatting import format_count, truncate_value
from fastcrowd.encoding import Encoded
from fastcrowd.io.answers import Question, find_distinct_pairs
from fastcrowd.io.canonical import compute_text_key, select_variants
from fastcrowd.io.formats.table_reader import is_determined_by
from fastcrowd.io.names import find_standard_columns
from fastcrowd.io.platforms import cells

type Form = dict[str, cells.Label]  # One worker's labels for one item, by question.

_MAX_LISTED_QUESTIONS = 40
_MAX_WORDING_LENGTH = 80
# A column that is constant within items over this many repeated assignments is task data.
_MIN_REPEATS_FOR_DATA = 100


@dataclass
class AssignmentTable:
    """A row for each assignment, which is one worker's submission for one item."""

    items: Encoded
    workers: Encoded
    record_indices: IntArray | None = None  # None if the rows are the export's records.
    questions: dict[str, Question] = field(default_factory=dict)
    dropped: dict[str, BoolArray] = field(default_factory=dict)  # By reason, such as "rejected".
    gold_columns: dict[str, Encoded] = field(default_factory=dict)  # By question.
    seconds: FloatArray | None = None
    hidden_questions: set[str] = field(default_factory=set)  # Read only if named in full.
    known_questions: set[str] | None = None  # If set, the other questions may be task data.
    non_vote_counts: Counter[tuple[cells.NonVote, str]] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.is_placeholder = np.zeros(len(self.items.codes), bool)  # Declares an item; no vote.
        self.is_gold = np.zeros(len(self.items.codes), bool)  # Its answers are marked as correct.

    def add_question(self, name: str, labels: Encoded, **attributes: Any) -> None:
        """Add a question, unless it has no answers or some are spans, regions or rankings."""
        if non_vote := cells.find_non_vote(labels):
            answer_count = int(labels.match_rows(lambda label: label != ()).sum())
            self.non_vote_counts[non_vote, name] += answer_count
        elif (labels.codes >= 0).any():
            self.questions[name] = Question(labels, **attributes)

    def merge_question_variants(self) -> None:
        """Merge questions such as Tone and tone, unless some assignment answers both."""
        if len(set(map(compute_text_key, self.questions))) == len(self.questions):
            return
        is_answered = {n: q.values.match_rows(lambda a: a != ()) for n, q in self.questions.items()}
        counts = {name: int(mask.sum()) for name, mask in is_answered.items()}
        for name, main_name in select_variants(counts, compute_text_key).items():
            if name != main_name and not (is_answered[name] & is_answered[main_name]).any():
                labels = cells.keep_rows(self.questions.pop(name).values, is_answered[name])
                question = self.questions[main_name]
                question.values = cells.overlay_columns(question.values, labels)
                question.notes[f"answers to {name!r} merged"] = counts[name]

    @property
    def is_vote(self) -> BoolArray:
        return ~np.any([self.is_placeholder, *self.dropped.values()], axis=0)

    def expand_records(self, column: Encoded) -> Encoded:
        """Convert a column with a value per record to one with a value per row."""
        return column if self.record_indices is None else column.take(self.record_indices)

    def count_answers(self, name: str) -> int:
        return int((self.questions[name].values.codes[self.is_vote] >= 0).sum())

    def attach_gold(self, name: str) -> Question:
        """Return the question `name` with the gold labels from its gold column and gold rows."""
        question = self.questions[name]
        if name in self.gold_columns:
            truths = cells.clear_blanks(self.gold_columns[name])
            question.gold = find_distinct_pairs(self.items, truths)
        if self.is_gold.any():
            is_excluded = np.any([question.values.codes < 0, *self.dropped.values()], axis=0)
            items = cells.keep_rows(self.items, self.is_gold & ~is_excluded)
            voters = cells.keep_rows(self.workers, self.is_vote)
            question.gold += find_distinct_pairs(items, question.values)
            question.gold_authors = find_distinct_pairs(items, voters)
        return question

    def exclude_task_data(self, names: list[str]) -> list[str]:
        """Select the columns that may hold answers, if the header does not mark task data.

        Task data is constant within an item, but so is a unanimous answer. A constant column
        whose values recur across items therefore remains a candidate, unless overlap is high.
        """
        if self.known_questions is None:
            return names
        rows = np.flatnonzero(self.is_vote & (cells.clear_blanks(self.items).codes >= 0))
        item_count = len((items := self.items.select(rows)).ids)
        varying_names, recurring_names, has_clear_question = set(), set(), False
        for name in names:
            column = self.questions[name].values
            answers = column.select(rows)
            is_task_data = (column.codes[self.is_placeholder] >= 0).any()
            if not is_determined_by(answers, items):
                varying_names.add(name)
                if np.mean(answers.codes >= 0) > 0.5 and not cells.is_free_text(column):
                    has_clear_question = True
            elif 0 < len(answers.ids) <= cells.MAX_DISTINCT_RATIO * item_count and not is_task_data:
                recurring_names.add(name)
        has_high_overlap = len(rows) - item_count >= _MIN_REPEATS_FOR_DATA
        has_only_non_votes = self.non_vote_counts and not varying_names
        if (has_clear_question and has_high_overlap) or has_only_non_votes:
            recurring_names.clear()
        questions = self.known_questions | varying_names | recurring_names
        selected_names = [name for name in names if name in questions]
        return selected_names or find_standard_columns(names, "label")

    def format_questions(self, names: list[str]) -> str:
        return ", ".join(
            format_question(name, self.questions[name].wording, self.count_answers(name))
            for name in names[:_MAX_LISTED_QUESTIONS]
        ) + (", ..." if len(names) > _MAX_LISTED_QUESTIONS else "")

    def format_non_votes(self, prefix: str = "") -> str:
        """Return text such as "spans in 'name'" after `prefix`, or "" if all answers are votes."""
        phrases = [f"{non_vote.value} in {name!r}" for non_vote, name in self.non_vote_counts]
        return prefix + ", ".join(phrases[:_MAX_LISTED_QUESTIONS]) if phrases else ""


def format_question(name: str, wording: str, answer_count: int) -> str:
    wording = truncate_value(" ".join(wording.split()), _MAX_WORDING_LENGTH)
    quotation = "" if wording in ("", name) else f'"{wording}", '
    return f"{name!r} ({quotation}{format_count(answer_count, 'answer')})"


def encode_forms(forms: Sequence[Form]) -> dict[str, Encoded]:
    """Return a column for each question, with a row for each of `forms`."""
    rows_by_question = defaultdict(list)
    for row, form in enumerate(forms):
        for name in form:
            rows_by_question[name].append(row)
    columns = {}
    for name, rows in rows_by_question.items():
        labels = cells.encode_labels([forms[row][name] for row in rows])
        columns[name] = labels.scatter_rows(np.array(rows), len(forms))
    return columns
