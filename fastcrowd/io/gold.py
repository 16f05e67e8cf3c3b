"""Known labels from a separate file or frame."""

import re
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastcrowd.encoding import Ids, combine_columns
from fastcrowd.io import names as naming
from fastcrowd.io import platforms
from fastcrowd.io.answers import Pairs, find_distinct_pairs
from fastcrowd.io.errors import DecodingError
from fastcrowd.io.formats import source
from fastcrowd.io.formats.files import find_files, open_tables
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.formats.table_reader import TableReader
from fastcrowd.io.names import exclude_names, find_best_columns, format_names, normalize_name
from fastcrowd.io.normalize.labels import compute_label_key, parse_number
from fastcrowd.io.normalize.questions import normalize_gold
from fastcrowd.io.options import Options
from fastcrowd.io.reading import is_path, reset_id_levels

# Text that a spreadsheet would run as a formula. CSV output escapes it with an apostrophe.
FORMULA = r"'*(\s*[=+\-@]|[\t\r])"
_FORMULA_ESCAPE = re.compile(f"^'(?={FORMULA})")
_TRUTH_WORDS = "truth|groundtruth|gold|true|correct|corrected|expert|adjudicated|adjudication|final"
_TRUTH_WORDS += "|reviewed|verified|resolved"
_GENERIC_SUBJECT = "(labels?|answer|class|standard)?"
_TRUTH, _QUESTION = "truth", "question"


class GoldQuery(NamedTuple):
    """Properties of the votes that locate their gold. `question` is set if there are several."""

    options: Options = Options()
    key: tuple[str, ...] = ()
    question: str | None = None
    classes: Ids | None = None
    items: Ids | None = None


def read_gold(gold: Any, query: GoldQuery) -> tuple[Pairs, str]:
    """Return the (item, known label) pairs in a path or a frame, and the label column's name."""
    if not is_path(gold):
        return _read_pairs(FrameReader(reset_id_levels(gold, query.options)), query)
    try:
        return _read_file(Path(gold).expanduser(), query)
    except DecodingError as error:  # `encoding` does not apply to gold, so do not suggest it.
        raise DecodingError(str(error).partition(", or pass")[0]) from None


def _read_file(path: Path, query: GoldQuery) -> tuple[Pairs, str]:
    tables = platforms.convert_review_exports(open_tables(find_files([path]), Options(sheet="*")))
    if len(tables) > 1 and tables[0].title:  # The other sheets may hold the votes.
        tables = [table for table in tables if naming.find_standard_columns(table.names, "truth")]
        if len(tables) != 1:
            raise ValueError(f"{path} has several sheets; save the gold in a file of its own")
    has_decimals = query.classes and query.classes.values.dtype.kind == "f"
    scale: Any = "interval" if has_decimals else query.options.scale
    label_options = Options(fold_labels=query.options.fold_labels, scale=scale)
    pairs, column = [], ""
    for table in tables:
        with source.attach_path_to_errors(table.path):
            table_pairs, column = _read_pairs(table, query)
            if table.is_text and path.suffix.lower() != ".jsonl":  # JSON output has no escapes.
                table_pairs = list(map(_unescape_formula, table_pairs))
            pairs += normalize_gold(table_pairs, label_options, table.is_text)
    return pairs, column


def _read_pairs(table: TableReader, query: GoldQuery) -> tuple[Pairs, str]:
    key, label = _find_key(table, query), query.options.label
    names = exclude_names(table.names, key)
    question = query.question or (label if isinstance(label, str) else "")
    by_name = {name.casefold(): name for name in reversed(names)} | {name: name for name in names}
    has_question_rows = bool(key and question and _QUESTION in by_name and _TRUTH in by_name)
    is_single = has_question_rows or not query.question
    labels = _find_labels(table, names, query, question, is_single)
    if not labels and query.question:
        if _find_labels(table, names, query, "", is_single=True):
            raise ValueError(
                "there are several questions, so the gold requires a column named after each, or "
                "the columns question and truth"
            )
        return [], ""
    key, column = _resolve_columns(table, key, labels, max(len(query.key), 1))
    *parts, values = table.encode_columns([*key, column])
    items = combine_columns(parts)
    if has_question_rows:
        (questions,) = table.encode_columns([by_name[_QUESTION]])
        expected = compute_label_key(question)
        rows = questions.match_rows(lambda q: compute_label_key(_unescape_formula(q)) == expected)
        if rows.any() or query.question:  # Otherwise "question" is only a kept column.
            items, values = items.select(rows), values.select(rows)
    return find_distinct_pairs(items, values), column


def _find_key(table: TableReader, query: GoldQuery) -> list[str]:
    names, selector = table.names, query.options.item
    if query.key:  # Output tables add "_input" to a key column whose name collides.
        key = [f"{name}_input" if f"{name}_input" in names else name for name in query.key]
        return naming.select_columns(names, key, "item")
    is_output_table = {"item", "votes", "label"} <= {*names}
    is_named = not is_output_table and naming.matches_columns(names, selector)
    if is_named and len(key := naming.select_columns(names, selector, "item")) == 1:
        return key
    if key := [name for name in names if name in ("item", table.key)]:
        return key[:1]
    matches = [n for n in naming.find_role_columns(names, "item") if table.get_shape(n) == "value"]
    if query.items is not None and len(matches) > 1:
        # Prefer the columns that have the votes' ids. A row number can match slightly more of
        # them by chance, so names decide among the best.
        columns = table.encode_columns(matches)
        counts = np.array([(query.items.find_codes(ids.values) >= 0).sum() for _, ids in columns])
        key = find_best_columns(list(compress(matches, 2 * counts > counts.max())), "item")
    return key or find_best_columns(names, "item")


def _find_labels(
    table: TableReader, names: list[str], query: GoldQuery, question: str, is_single: bool
) -> list[str]:
    """Return the truth or label columns. Unless `is_single`, their names include `question`."""
    if is_single and _TRUTH in names:
        return [_TRUTH]
    stem = normalize_name(question)
    truths: list[str] = []
    subjects = [re.escape(stem), _GENERIC_SUBJECT] if question else [_GENERIC_SUBJECT]
    for subject in subjects if is_single else subjects[:1]:
        pattern = re.compile(f"({_TRUTH_WORDS}){subject}|{subject}({_TRUTH_WORDS})")
        truths = truths or [name for name in names if pattern.fullmatch(normalize_name(name))]
    if explicit := [name for name in truths if _TRUTH in normalize_name(name)]:
        return explicit
    labels = [name for name in names if question and normalize_name(name) == stem]
    if is_single and not labels:
        labels = find_best_columns(exclude_names(names, truths), "label")
    return [n for n in truths if not labels or _has_labels(table, n, labels[0], query)] or labels


def _has_labels(table: TableReader, name: str, label: str, query: GoldQuery) -> bool:
    """Return whether `name` has labels, and not experts' names or an output's `gold` flag."""
    columns = table.encode_columns([name, label])
    values, labels = (set(map(compute_label_key, ids.values.tolist())) - {""} for _, ids in columns)
    is_output_table = name.endswith("gold") and name.removesuffix("gold") + "tied" in table.names
    if values and values <= {"true", "false"} and is_output_table:
        return False
    are_numbers = not any(isinstance(parse_number(text), str) for text in values | labels)
    if not values or are_numbers or not values.isdisjoint(labels):
        return True
    return bool(query.classes and values & {*map(compute_label_key, query.classes.values.tolist())})


def _resolve_columns(
    table: TableReader, key: list[str], labels: list[str], key_size: int
) -> tuple[list[str], str]:
    """Return the key and the label. In a table of two columns, either one identifies both."""
    names = table.names
    if len(labels) > 1:
        raise ValueError(f"the known label could be any of {format_names(labels)}; name it 'truth'")
    if labels and len(key) == key_size:
        return key, labels[0]
    if len(names) == 2 and (key or labels or table.path is None):
        first, second = names[::-1] if labels == names[:1] or key == names[1:] else names
        return [first], second
    raise ValueError(
        f"found no item and known label among {format_names(names)}; "
        "gold requires two columns, with the header item,truth"
    )


def _unescape_formula(cell: Any) -> Any:
    if isinstance(cell, tuple):
        return tuple(map(_unescape_formula, cell))
    return _FORMULA_ESCAPE.sub("", cell) if isinstance(cell, str) else cell
