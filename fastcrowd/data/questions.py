"""Arguments, errors and tables of calls that process several questions."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sized
from typing import Any

import numpy as np
lazy import pandas as pd

from fastcrowd._runtime.errors import format_values, prefix_messages
from fastcrowd.data.gold import GoldError, is_table
from fastcrowd.data.items import Columns, ItemColumns, decode_columns


def map_questions[Value](
    function: Callable[[Any], Value], questions: Iterable[Any]
) -> dict[Any, Value]:
    """Call `function(name)` for each question, prefixing warnings and errors with the name."""
    values = {}
    for name in questions:
        with prefix_messages(f"question {name!r}"):
            values[name] = function(name)
    return values


def split_gold(gold: Any, questions: Collection[str]) -> dict[str, Any]:
    """Return each question's `gold=`: its entry in a dict by question, or the whole table."""
    if isinstance(gold, Mapping) and gold and gold.keys() <= set(questions):
        return {name: gold.get(name) for name in questions}
    is_single_column = not (gold is None or gold is False or is_table(gold))
    if is_single_column and len(questions) > 1:
        raise GoldError(
            f"with the questions {format_values(questions)}, known labels must be a dict with an "
            "entry for each question that has them, or a table with a column for each"
        )
    return dict.fromkeys(questions, gold)


def check_gold_found(gold: Any, parsed: Iterable[Sized], questions: Collection[str]) -> None:
    """Raise if `gold` is a table and the labels `parsed` from it are empty for every question."""
    if is_table(gold) and not any(map(len, parsed)):
        raise GoldError(
            f"gold has no labels for the questions {format_values(questions)}; it requires values "
            "in the column 'truth', or a column named after each question"
        )


def split_positive(positive: Any, questions: Mapping[str, Any]) -> dict[str, Any]:
    """Return each question's `positive=`. A single value applies to the binary `Votes` with it."""
    if positive is None:
        return dict.fromkeys(questions)
    if isinstance(positive, Mapping):
        if unknown_names := [name for name in positive if name not in questions]:
            raise ValueError(
                f"positive= names {format_values(unknown_names)}; "
                f"the questions are {format_values(questions)}"
            )
        return {name: positive.get(name) for name in questions}
    matching_names = [
        name
        for name, votes in questions.items()
        if len(votes.class_ids) <= 2 and votes.class_ids.find_codes([positive])[0] >= 0
    ]
    if not matching_names:
        raise ValueError(f"positive={positive!r} is not a class of any two-class question")
    return dict.fromkeys(questions) | dict.fromkeys(matching_names, positive)


def join_item_tables(parts: list[ItemColumns], questions: Mapping[Any, Columns]) -> pd.DataFrame:
    """Outer-join the questions' columns by item, prefixing each name with its question."""
    items, row_indices = ItemColumns.merge_parts(parts)
    question_names = set(map(str, questions))
    joined_columns: Columns = {}
    for (question, columns), rows in zip(questions.items(), row_indices, strict=True):
        table = pd.DataFrame(decode_columns(columns), index=rows)
        if len(table) < len(items.ids):  # Nullable dtypes keep integers from becoming floats.
            table = table.astype(table.select_dtypes(["integer", "bool"]).convert_dtypes().dtypes)
        for name, column in table.reindex(np.arange(len(items.ids))).items():
            title = str(question) if name == "label" else f"{question}_{name}"
            while title in joined_columns or (name != "label" and title in question_names):
                title += "_"  # Forms often have both "tone" and "tone_confidence" as questions.
            joined_columns[title] = column
    return pd.DataFrame(items.prepend_to(joined_columns))


def concatenate_tables(tables: Mapping[Any, pd.DataFrame], kind: str = "question") -> pd.DataFrame:
    """Concatenate the tables' rows, with a first column `kind` that holds each table's key."""
    table = pd.concat(tables.values(), ignore_index=True)
    keys = [key for key, part in tables.items() for _ in range(len(part))]
    table.insert(0, f"{kind}_" if kind in table else kind, keys)
    return table
