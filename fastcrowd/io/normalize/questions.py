"""Normalize the ids, labels and gold of a table of answers."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastcrowd._runtime.arrays import ObjectArray
from fastcrowd._runtime.errors import format_values, warn
from fastcrowd.encoding import Encoded, Ids, combine_columns, encode_column, split_key
from fastcrowd.encoding.dictionary import get_text_buffers
from fastcrowd.encoding.ids import to_canonical_text, to_object_array
from fastcrowd.encoding.multilabel import encode_cells, has_tuples, to_option_list
from fastcrowd.io.answers import Answers, KeptColumn, Pairs, Question
from fastcrowd.io.canonical import normalize_text
from fastcrowd.io.formats.table_reader import expand_values, is_filled
from fastcrowd.io.normalize import input_checks
from fastcrowd.io.normalize.labels import normalize_labels
from fastcrowd.io.options import Options, as_list

# An integer as pandas or a spreadsheet may rewrite it. A longer exponent has lost digits.
_INTEGER = re.compile(r"(-?\d+)(\.0+)?|\d(\.\d+)?E\+0\d")


def normalize_answers(answers: Answers, options: Options) -> Answers:
    """Normalize the ids, and drop the empty rows and the excluded workers."""
    if answers.is_text:
        normalize = partial(normalize_items, key=answers.key, fold=options.fold_labels)
        items = normalize(answers.items)
        kept = {}
        for name, (ids, values) in answers.kept.items():
            kept[name] = KeptColumn(items if ids is answers.items else normalize(ids), values)
        workers = answers.workers and normalize_ids(answers.workers, "worker")
        workers = _restore_integers(workers) if workers and options.fold_labels else workers
        answers = replace(answers, items=items, workers=workers, kept=kept)
        if options.fold_labels:
            input_checks.check_id_variants(items, workers, "item")
            if workers:
                input_checks.check_id_variants(workers, items, "worker")
        if not items.is_complete:  # Empty rows need no note.
            labels = (question.values for question in answers.questions.values())
            is_blank = [column.codes < 0 for column in (items, workers or items, *labels)]
            answers = answers.drop_rows(np.all(is_blank, axis=0))
    if excluded := as_list(options.exclude_workers):
        answers = _exclude_workers(answers, excluded)
    return answers


def normalize_question(answers: Answers, name: str, options: Options) -> Answers:
    """Return the table of the question `name`, with canonical labels and no abstentions."""
    question = answers.questions[name]
    if answers.is_text and not answers.items.is_complete:
        question = replace(question, values=_mask_unused_labels(question.values, answers.items))
    if answers.is_text and options.scale is None and options.classes is None:
        input_checks.check_decimal_points(question.values)
    labels, excluded_mask, notes = normalize_labels(question.values, options, answers.is_text)
    question = replace(question, values=labels, notes=question.notes + notes)
    if answers.is_text and answers.workers and question.gold_authors:
        items, workers = zip(*map(normalize_id, question.gold_authors), strict=True)
        ids = match_ids(items, answers.items.ids), match_ids(workers, answers.workers.ids)
        question.gold_authors = list(zip(*ids, strict=True))
    if question.gold:
        _resolve_gold(question, options, answers)
    answers = replace(answers, questions={name: question})
    if excluded_mask is not None:
        answers = answers.drop_rows(excluded_mask)
    input_checks.check_labels(answers.questions[name].values, options, answers.is_text)
    return answers


def _mask_unused_labels(labels: Encoded, items: Encoded) -> Encoded:
    """Copy a valid label to rows with no item, so that a row of units leaves numbers numeric."""
    has_label = is_filled(labels)
    is_unused = has_label & (items.codes < 0)
    valid_row = np.argmax(has_label & ~is_unused)
    return labels.select(np.where(is_unused, valid_row, np.arange(len(is_unused))))


def normalize_id(value: object) -> str | tuple[object, ...]:
    """Convert an id, or each part of a composite key, to canonical text."""
    if isinstance(value, tuple):
        return tuple(None if part is None else normalize_id(part) or None for part in value)
    return normalize_text(to_canonical_text(value))


def has_decimal_points(ids: Ids) -> bool:
    """Return whether some text id contains ".0", as an integer that was saved as a float does."""
    return isinstance(ids.data, pa.Array) and b".0" in get_text_buffers(ids.data).data.tobytes()


def match_ids(values: Iterable[Any], ids: Ids) -> ObjectArray:
    """Replace each of `values` such as "12.0" by "12", if `ids` has only the latter."""
    matches = to_object_array(values)
    indices = np.flatnonzero(ids.find_codes(matches) < 0)
    texts = to_object_array(map(_format_integers, matches[indices]))
    matches[indices] = np.where(ids.find_codes(texts) < 0, matches[indices], texts)
    return matches


def normalize_items(column: Encoded, key: tuple[str, ...], fold: bool = True) -> Encoded:
    """Normalize item ids. With `fold`, the variants of an integer become one id."""
    if not key:
        column = normalize_ids(column, "item")
        return _restore_integers(column) if fold else column
    parts = [normalize_ids(part) for part in split_key(column.ids, len(key))]
    parts = list(map(_restore_integers, parts)) if fold else parts
    return expand_values(column, combine_columns(parts))


def _restore_integers(column: Encoded) -> Encoded:
    """Convert text ids such as 12.0 to 12 if all are integers, and so not versions such as 1.1."""
    texts = column.ids.data
    if not len(texts) or not _INTEGER.fullmatch(str(texts[0])):
        return column
    is_plain = get_text_buffers(texts)[1].tobytes().isdigit()
    if is_plain or not all(map(_INTEGER.fullmatch, texts := texts.tolist())):
        return column
    return expand_values(column, encode_column(list(map(_format_integers, texts))))


def _format_integers(value: Any) -> object:
    """Write an id, or each part of a composite key, in plain digits if it is an integer."""
    if isinstance(value, tuple):
        return tuple(map(_format_integers, value))
    if not (match := _INTEGER.fullmatch(str(value))):
        return value
    return unicodedata.normalize("NFKC", match[1]) if match[1] else to_canonical_text(float(value))


def normalize_ids(column: Encoded, role: str | None = None) -> Encoded:
    """Convert ids to stripped text, with a blank as missing. The ids of a `role` are scalars."""
    if role and has_tuples(column):
        raise ValueError(f"each {role} must be one value, not a list; name another with {role}=")
    data = column.ids.data
    if isinstance(data, pa.Array) and _is_stripped_ascii(data):
        return column
    if isinstance(data, np.ndarray) and data.dtype.kind in "iu":
        return expand_values(column, encode_column(pa.array(data).cast(pa.large_string())))
    return expand_values(column, encode_column([normalize_id(v) or None for v in data.tolist()]))


def _is_stripped_ascii(texts: pa.Array) -> bool:
    """Whether all `texts` are non-empty ASCII, with no whitespace at either end."""
    offsets, data = get_text_buffers(texts.cast(pa.large_string()))
    signed_bytes = data[: offsets[-1]].view(np.int8)  # Bytes beyond ASCII are negative.
    if not np.diff(offsets).all() or signed_bytes.min(initial=0) < 0:
        return False
    return all((signed_bytes[indices] > 32).all() for indices in (offsets[:-1], offsets[1:] - 1))


def _exclude_workers(answers: Answers, excluded: list[Any]) -> Answers:
    if answers.workers is None:
        raise ValueError("exclude_workers= requires worker ids, but the votes have none")
    codes = answers.workers.ids.find_codes(match_ids(excluded, answers.workers.ids))
    if absent := [worker for worker, code in zip(excluded, codes, strict=True) if code < 0]:
        warn(f"exclude_workers= names workers who are not in the votes: {format_values(absent)}")
    mask = np.isin(answers.workers.codes, codes[codes >= 0])
    if mask.all():
        raise ValueError("there are no votes: exclude_workers= excludes every worker")
    questions = {}
    for name, question in answers.questions.items():
        vote_count = int((question.values.codes[mask] >= 0).sum())
        notes = question.notes + Counter({"votes of excluded workers": vote_count})
        questions[name] = replace(question, notes=notes)
    return replace(answers, questions=questions).drop_rows(mask)


def normalize_gold(pairs: Pairs, options: Options, is_text: bool) -> Pairs:
    """Normalize pairs of an item and a label like votes, and drop the incomplete ones."""
    codes, ids = normalize_labels(encode_cells([label for _, label in pairs]), options, is_text)[0]
    items = (normalize_id(item) if is_text else item for item, _ in pairs)
    normalized_pairs = zip(items, ids.decode(codes).tolist(), strict=True)
    return [(item, label) for item, label in normalized_pairs if label is not None and item != ""]


def _resolve_gold(question: Question, options: Options, answers: Answers) -> None:
    """Normalize `question.gold`, and drop the items that have more than one truth."""
    pairs = normalize_gold(question.gold, replace(options, classes=None), answers.is_text)
    items = match_ids([item for item, _ in pairs], answers.items.ids)
    is_multilabel = has_tuples(question.values)
    truths: dict[Any, dict[Any, Any]] = defaultdict(dict)  # Of each item, by an unordered key.
    for item, (_, label) in zip(items, pairs, strict=True):
        labels = to_option_list(label)
        truths[item] |= {frozenset(labels): label} if is_multilabel else {x: x for x in labels}
    if conflicts := [item for item, labels in truths.items() if len(labels) != 1]:
        question.notes["gold items left out for having several truths"] = len(conflicts)
        warn(f"the gold has several truths for the items {format_values(conflicts)}; none is used")
    question.gold = [(item, *truths[item].values()) for item in truths if len(truths[item]) == 1]
