"""The table of answers that every reader returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastcrowd._runtime.arrays import BoolArray, FloatArray
from fastcrowd.encoding import Encoded, concatenate_columns, encode_constant
from fastcrowd.io.canonical import compute_text_key, select_variants
from fastcrowd.io.options import Scale

type Pairs = list[tuple[Any, Any]]  # Of an item and a label or a worker.


@dataclass
class Question:
    """One column of answers, with the metadata that the file declares for it."""

    values: Encoded  # One for each row of the table. A tuple is a multi-label answer.
    wording: str = ""
    scale: Scale | None = None
    classes: list[Any] | None = None  # In their declared order.
    gold: Pairs = field(default_factory=list)
    gold_authors: Pairs = field(default_factory=list)  # Whose answers were marked as the truth.
    gold_column: str = ""
    notes: Counter[str] = field(default_factory=Counter)


class KeptColumn(NamedTuple):
    """A column that `keep=` requests. It has its own rows, to cover items with no answer."""

    items: Encoded
    values: Encoded


@dataclass
class Answers:
    """A row for each worker's assignment to an item, with a column for each question."""

    items: Encoded  # Its ids may include items that no row has.
    workers: Encoded | None  # None if the votes are anonymous. Each row is then one vote.
    questions: dict[str, Question]
    is_text: bool  # Whether ids are text and labels need parsing, as in a CSV file.
    source: str = ""  # A short description of the columns or the platform that were read.
    key: tuple[str, ...] = ()  # The columns of a composite item key. Item ids are then tuples.
    kept: dict[str, KeptColumn] = field(default_factory=dict)
    seconds: FloatArray | None = None  # The duration of each row, or NaN.
    files: tuple[str, ...] = ()
    notes: Counter[str] = field(default_factory=Counter)
    confidence: FloatArray | None = None  # The stated probability of each row's answer, or NaN.

    @property
    def n_rows(self) -> int:
        return len(self.items.codes)

    def drop_rows(self, mask: BoolArray) -> Answers:
        """Return the table without the rows in `mask`. Their items remain among the ids."""
        if not mask.any():
            return self
        is_kept = ~mask
        return replace(
            self,
            items=self.items.take(is_kept),
            workers=None if self.workers is None else self.workers.select(is_kept),
            questions={
                name: replace(question, values=question.values.select(is_kept))
                for name, question in self.questions.items()
            },
            seconds=None if self.seconds is None else self.seconds[is_kept],
            confidence=None if self.confidence is None else self.confidence[is_kept],
        )


def concatenate_answers(tables: Sequence[Answers]) -> Answers:
    """Concatenate the rows of `tables`, matching questions and kept columns by name."""
    if len(tables) == 1:
        return tables[0]
    items = [table.items for table in tables]
    workers = [table.workers for table in tables if table.workers is not None]
    if 0 < len(workers) < len(tables):
        raise ValueError("only some files have worker ids; to ignore them, pass worker=False")
    if len({len(table.key) for table in tables}) > 1:
        raise ValueError("the files' item keys have different numbers of columns; pass item=")
    # If one file has the id 7 and another "7", ids are compared as text.
    id_types = [{type(column.ids.data) for column in role} for role in (items, workers)]
    kept = {}
    for name in dict.fromkeys(name for table in tables for name in table.kept):
        parts = [table.kept[name] for table in tables if name in table.kept]
        kept[name] = KeptColumn(*map(concatenate_columns, zip(*parts, strict=True)))
    has_seconds = any(table.seconds is not None for table in tables)
    seconds = [np.full(t.n_rows, np.nan) if t.seconds is None else t.seconds for t in tables]
    confidence = [table.confidence for table in tables if table.confidence is not None]
    return Answers(
        concatenate_columns(items),
        concatenate_columns(workers) if workers else None,
        _concatenate_questions(tables),
        max(map(len, id_types)) > 1 or any(table.is_text for table in tables),
        f"{len(tables)} files: " + "; ".join(dict.fromkeys(table.source for table in tables)),
        tables[0].key,
        kept,
        np.concatenate(seconds) if has_seconds else None,
        notes=sum((table.notes for table in tables), Counter()),
        confidence=np.concatenate(confidence) if len(confidence) == len(tables) else None,
    )


def _concatenate_questions(tables: Sequence[Answers]) -> dict[str, Question]:
    """Match names such as Tone and tone, unless some table has both."""
    names = select_variants(Counter(n for t in tables for n in t.questions), compute_text_key)
    if any(len({names[name] for name in t.questions}) < len(t.questions) for t in tables):
        names = {name: name for name in names}
    blank_parts = [Question(encode_constant(None, table.n_rows)) for table in tables]
    parts_by_name = {name: list(blank_parts) for name in names.values()}
    for index, table in enumerate(tables):
        for name, question in table.questions.items():
            parts_by_name[names[name]][index] = question
    return {name: _concatenate_question(parts) for name, parts in parts_by_name.items()}


def _concatenate_question(parts: list[Question]) -> Question:
    return Question(
        concatenate_columns([part.values for part in parts]),
        next((part.wording for part in parts if part.wording), ""),
        next((part.scale for part in parts if part.scale), None),
        list(dict.fromkeys(label for part in parts for label in part.classes or ())) or None,
        [pair for part in parts for pair in part.gold],
        [pair for part in parts for pair in part.gold_authors],
        next((part.gold_column for part in parts if part.gold_column), ""),
        sum((part.notes for part in parts), Counter()),
    )


def find_distinct_pairs(items: Encoded, labels: Encoded) -> Pairs:
    """Return each pair of an item and a label that occurs in some row."""
    is_complete = (items.codes >= 0) & (labels.codes >= 0)
    n_labels = max(len(labels.ids), 1)
    pair_codes = items.codes[is_complete].astype(np.int64) * n_labels + labels.codes[is_complete]
    item_codes, label_codes = np.divmod(np.unique(pair_codes), n_labels)
    item_ids, label_ids = items.ids.values[item_codes], labels.ids.values[label_codes]
    return list(zip(item_ids.tolist(), label_ids.tolist(), strict=True))
