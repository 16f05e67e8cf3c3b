"""Canonical labels: variants, number formats, abstentions and multi-label answers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from fastcrowd._runtime.arrays import BoolArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.encoding import Encoded, Ids, encode_column, recode_column
from fastcrowd.encoding.columns import check_class_count, insert_missing_codes
from fastcrowd.encoding.ids import to_canonical_text, to_object_array
from fastcrowd.encoding.multilabel import has_tuples, to_option_list
from fastcrowd.io.canonical import compute_text_key, normalize_text, select_variants
from fastcrowd.io.formats.nested import split_options
from fastcrowd.io.formats.table_reader import expand_values
from fastcrowd.io.options import Options, as_list

# Leading zeros mark a code such as 007, and more than 18 digits would be rounded.
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
# A formatted number for each decimal mark. Digits are grouped in threes, or as in 1,00,000.
_FORMATTED_NUMBERS = {
    ".": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(,\d\d)*([\s'’,]\d{3})+)(\.\d+)?"),
    ",": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([\s'’.]\d{3})+)(,\d+)?"),
}
_GROUP_SEPARATOR = re.compile(r"(?<=\d)[\s'’,](?=\d)|\.\d{3}\.")
_MAX_NUMBERED_OPTIONS = 20
_MAX_PYTHON_VALUES = 1_000
_MAX_REPEATING_PROPORTION = 0.1  # Of multi-label answers that list an option twice.

type LabelMap = dict[Any, Any]  # From a raw label to its canonical label.


class NormalizedLabels(NamedTuple):
    labels: Encoded
    excluded_mask: BoolArray | None  # The rows that abstain or hold none of the classes.
    notes: Counter[str]


def parse_number[T](label: T) -> T | int | float:
    """Return the number that `label` represents, or else `label`."""
    value: Any = label
    if isinstance(label, str) and _NUMBER.fullmatch(label):
        value = int(label) if label.lstrip("+-").isdigit() else float(label)
    is_integer = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_integer else value


def remove_number_format(text: str, decimal_mark: str) -> str | None:
    """Convert a number such as "1.234,5" to "1234.5". Return None for any other text."""
    if not _FORMATTED_NUMBERS[decimal_mark].fullmatch(text.strip()):
        return None
    return re.sub(rf"[^-\d{decimal_mark}]", "", text).replace(",", ".")


def compute_label_key(label: object) -> str:
    """Return the key that all variants of one label share."""
    if isinstance(label, str):
        label = parse_number(compute_text_key(label))
    return to_canonical_text(label).casefold()


def is_vote_label(labels: Encoded, abstentions: Iterable[object]) -> BoolArray:
    """Return a mask of the rows whose label is neither blank nor one of `abstentions`."""
    non_votes = {"", *map(compute_label_key, abstentions)}
    return labels.match_rows(lambda label: compute_label_key(label) not in non_votes)


def count_values(column: Encoded) -> list[int]:
    return np.bincount(column.codes + 1, minlength=len(column.ids) + 1)[1:].tolist()


def normalize_labels(
    column: Encoded, options: Options, is_text: bool, counts: list[int] | None = None
) -> NormalizedLabels:
    """Assign each class one canonical label, working on the distinct values and not on the rows.

    `counts` is the number of rows with each distinct value, if the rows are stored elsewhere.
    """
    abstain_keys = set(map(compute_label_key, options.abstentions)) - {""}
    if options.classes is None:
        if numbers := _normalize_numbers(column, options, is_text, abstain_keys):
            return numbers
        if not counts and (plain_numbers := _remove_number_formats(column, options, abstain_keys)):
            return normalize_labels(plain_numbers, options, is_text)
        if not has_tuples(column):
            check_class_count(column.ids)  # Before any slow work on free text.
    answers = column.ids.values.tolist()
    get_counts = cache(lambda: counts or count_values(column))
    if is_text or options.tick_separator:
        answers = [split_options(answer, options.tick_separator) for answer in answers]
    is_multilabel = any(isinstance(answer, tuple) for answer in answers)
    if is_multilabel and options.classes is None and not options.tick_separator:
        check_are_selections(answers, get_counts())
    keys = {label: compute_label_key(label) for label in _list_labels(answers)}
    label_map = {
        label: normalize_text(label) if is_text and isinstance(label, str) else label
        for label, key in keys.items()
        if key and key not in abstain_keys
    }
    notes: Counter[str] = Counter()
    if options.classes is not None:
        matches = _match_classes(label_map, as_list(options.classes), options.fold_labels)
        if unmatched_labels := label_map.keys() - matches.keys():
            label_counts = _count_labels(answers, get_counts(), unmatched_labels)
            notes["labels not among the classes"] = label_counts.total()
        label_map = matches
    else:
        if options.fold_labels and len({keys[label] for label in label_map}) < len(label_map):
            label_counts = _count_labels(answers, get_counts(), label_map)
            for label, variant in select_variants(label_counts, keys.__getitem__).items():
                if label_map[label] != label_map[variant]:
                    label_map[label] = label_map[variant]
                    notes["labels folded into another spelling"] += label_counts[label]
        label_map = unify_label_types(label_map) if is_text else label_map

    canonical_answers = [_map_answer(answer, label_map) for answer in answers]
    if is_multilabel and all(len(a) == 1 for a in canonical_answers if isinstance(a, tuple)):
        canonical_answers = [to_option_list(answer)[0] for answer in canonical_answers]
    keeps_dtype = not is_text and not is_multilabel
    if keeps_dtype and canonical_answers == answers:
        ids = _restore_dtype(column.ids, column.ids, abstain_keys)
        return NormalizedLabels(Encoded(column.codes, ids), None, Counter())
    codes, ids = encode_column(to_object_array(canonical_answers))
    if keeps_dtype and options.classes is None:
        ids = _restore_dtype(ids, column.ids, abstain_keys)
    is_identity = np.array_equal(codes, np.arange(len(codes)))
    normalized_column = Encoded(column.codes if is_identity else recode_column(column, codes), ids)
    if all(label in label_map for label, key in keys.items() if key):
        return NormalizedLabels(normalized_column, None, +notes)

    answer_keys = [{keys.get(label, "") for label in to_option_list(a)} - {""} for a in answers]
    is_excluded = (codes < 0) & list(map(bool, answer_keys))
    abstains = is_excluded & [not abstain_keys.isdisjoint(keys) for keys in answer_keys]
    notes = Counter(abstentions=int(np.dot(abstains, get_counts()))) + notes
    return NormalizedLabels(normalized_column, np.append(is_excluded, False)[column.codes], notes)


def _remove_number_formats(
    column: Encoded, options: Options, abstain_keys: set[str]
) -> Encoded | None:
    """Convert labels such as 4,5 or 1,200.5 to plain numbers, if they have only one reading."""
    if options.tick_separator or column.ids.is_numeric:
        return None
    labels, texts = column.ids.values.tolist(), []
    for text in map(str, labels):
        if (key := compute_label_key(text)) and key not in abstain_keys:
            if not any(pattern.fullmatch(text.strip()) for pattern in _FORMATTED_NUMBERS.values()):
                return None
            texts.append(text)
    if not any(map(_GROUP_SEPARATOR.search, texts)):
        return None
    readings = [[remove_number_format(text, mark) for text in texts] for mark in ".,"]
    readings = [reading for reading in readings if None not in reading]
    if not readings or readings[0] != readings[-1] or _may_be_options(texts, options):
        return None
    replacements = dict(zip(texts, readings[0], strict=True))
    return expand_values(column, encode_column([replacements.get(str(x), x) for x in labels]))


def _may_be_options(numbers: list[str], options: Options) -> bool:
    """Whether labels such as 1,2 may select several numbered options."""
    if options.scale is not None:
        return options.scale == "nominal"
    if not all(re.fullmatch(r"[-+]?\d+(,\d+)*", number.strip()) for number in numbers):
        return False
    lists = [number.strip().split(",") for number in numbers if "," in number]
    has_repeats = any(len(set(parts)) < len(parts) for parts in lists)
    return not has_repeats and len({parts[0] for parts in lists}) <= _MAX_NUMBERED_OPTIONS


def check_are_selections(answers: list[Any], counts: list[int]) -> None:
    """Reject lists whose positions carry meaning, which a set of options would discard."""
    lists = [answer for answer in answers if isinstance(answer, tuple)]
    has_repeats = [len(set(options)) < len(options) for options in map(to_option_list, answers)]
    is_sequence = np.dot(has_repeats, counts) > _MAX_REPEATING_PROPORTION * sum(counts)
    fractions = (value % 1 for value in chain(*lists) if isinstance(value, float | np.floating))
    lengths = set(map(len, lists)) - {0}
    is_vector = len(lengths) == 1 and lengths != {1} and any(fractions)
    is_ranking = len(set(lists)) > 2 and len(set(map(frozenset, lists))) == 1
    is_one_hot = set(lists) == {(0, 1), (1, 0)}
    if is_sequence or is_vector or is_ranking or is_one_hot:
        raise ValueError(
            f"labels such as {list(next(filter(None, lists)))!r:.80} are sequences or vectors, "
            "not options; use one item for each position, reduce each vector to one label, or "
            "if they are options, list them in classes="
        )


def _restore_dtype(classes: Ids, raw: Ids, abstain_keys: set[str]) -> Ids:
    """Cast `classes` to the dtype of `raw`, without abstentions and folded categories."""
    if not getattr(raw.dtype, "ordered", False):
        return classes if classes is raw else Ids(classes.data, raw.dtype)
    removed_labels = set(raw.values.tolist()) - set(classes.values.tolist())
    names = raw.dtype.categories
    removed_labels.update(name for name in names if compute_label_key(name) in abstain_keys)
    return Ids(classes.data, type(raw.dtype)(names[~names.isin(removed_labels)], ordered=True))


def _normalize_numbers(
    column: Encoded, options: Options, is_text: bool, abstain_keys: set[str]
) -> NormalizedLabels | None:
    """Vectorize `normalize_labels` for many labels, if all are numbers, blanks or abstentions."""
    if len(column.ids) <= _MAX_PYTHON_VALUES:
        return None
    if column.ids.is_numeric:
        numbers, word_indices = column.ids.data, []
    elif is_text and options.fold_labels and isinstance(column.ids.data, pa.Array):
        texts = pc.utf8_trim_whitespace(column.ids.data)
        texts = pc.if_else(pc.match_substring_regex(texts, f"^({_NUMBER.pattern})$"), texts, None)
        numbers = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
        word_indices = np.flatnonzero(np.isnan(numbers)).tolist()
    else:
        return None
    abstain_numbers = [key for key in map(parse_number, abstain_keys) if not isinstance(key, str)]
    abstains = np.isin(numbers, abstain_numbers)
    for index in word_indices:
        if (key := compute_label_key(column.ids.data[index].as_py())) and key not in abstain_keys:
            return None
        abstains[index] = bool(key)
    if not is_text and not abstains.any():
        return NormalizedLabels(column, None, Counter())
    is_vote = ~abstains & ~np.isnan(numbers)
    numbers = numbers[is_vote]
    if is_text and (abs(numbers) >= 2**53).any():  # Long codes, which floats would round.
        return None
    are_integers = is_text and not (numbers % 1).any()
    codes, ids = encode_column(numbers.astype(np.int64) if are_integers else numbers)
    labels = Encoded(recode_column(column, insert_missing_codes(codes, is_vote)), ids)
    excluded_mask = np.append(abstains, False)[column.codes]
    return NormalizedLabels(labels, excluded_mask, +Counter(abstentions=int(excluded_mask.sum())))


def _match_classes(label_map: LabelMap, classes: list[Any], fold_labels: bool) -> LabelMap:
    """Map each label that matches one of `classes` to that class."""
    by_text = {to_canonical_text(name): name for name in classes}
    if len(by_text) < len(classes):
        raise ValueError(f"classes= names a class twice: {format_values(classes, 20)}")
    keys = list(map(compute_label_key, classes)) if fold_labels else []
    key_counts = Counter(keys)
    by_key = {key: name for key, name in zip(keys, classes, strict=False) if key_counts[key] == 1}
    matches = {
        label: by_text.get(to_canonical_text(name), by_key.get(compute_label_key(name)))
        for label, name in label_map.items()
    }
    if matches and all(name is None for name in matches.values()):
        raise ValueError(
            f"none of the labels ({format_values(matches)}) is in classes= "
            f"({format_values(classes)}); spell them as the votes do"
        )
    return {label: name for label, name in matches.items() if name is not None}


def extend_classes(classes: list[Any], labels: Encoded) -> list[Any]:
    """Return `classes` in the form that `labels` uses, followed by the labels that they lack."""
    used_labels = _list_labels(labels.ids.values.tolist())
    by_key = {compute_label_key(label): label for label in used_labels}
    declared_classes = [by_key.get(compute_label_key(name), name) for name in classes]
    return list(dict.fromkeys([*declared_classes, *used_labels]))


def _list_labels(answers: list[Any]) -> list[Any]:
    """Return the distinct labels and options in `answers`, without None and NaN."""
    labels = dict.fromkeys(chain.from_iterable(map(to_option_list, answers)))
    return [label for label in labels if label is not None and label == label]


def _count_labels(answers: list[Any], counts: list[int], labels: Container[Any]) -> Counter[Any]:
    """Count the rows that select each of `labels`, given the `counts` of rows with each answer."""
    label_counts: Counter[Any] = Counter()
    for answer, count in zip(answers, counts, strict=True):
        label_counts.update({label: count for label in to_option_list(answer) if label in labels})
    return label_counts


def unify_label_types(label_map: LabelMap) -> LabelMap:
    """Convert the values to booleans or numbers if all of them are, and otherwise to text."""
    converted_labels = {
        label: parse_number(unicodedata.normalize("NFKC", name) if isinstance(name, str) else name)
        for label, name in label_map.items()
    }
    types = set(map(type, converted_labels.values()))
    remain_distinct = len(set(converted_labels.values())) == len(set(label_map.values()))
    if remain_distinct and (types <= {int, float} or types == {bool}):
        return converted_labels
    return {label: to_canonical_text(name) for label, name in label_map.items()}


def _map_answer(answer: object, label_map: LabelMap) -> object:
    if not isinstance(answer, tuple):
        return label_map.get(answer)
    selected_options = dict.fromkeys(label_map[label] for label in answer if label in label_map)
    return tuple(selected_options) if selected_options or not answer else None
