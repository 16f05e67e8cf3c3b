"""Checks of votes that can be read, but perhaps not as their author intended."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd._runtime.errors import format_values, warn
from fastcrowd.encoding import Encoded, encode_column
from fastcrowd.encoding.dictionary import get_text_buffers
from fastcrowd.encoding.multilabel import has_tuples
from fastcrowd.io.answers import Answers
from fastcrowd.io.canonical import compute_text_key
from fastcrowd.io.errors import AmbiguousLayoutError
from fastcrowd.io.formats.nested import split_options
from fastcrowd.io.formats.table_reader import expand_values, is_determined_by, is_filled
from fastcrowd.io.names import is_total
from fastcrowd.io.normalize.labels import compute_label_key, count_values, parse_number
from fastcrowd.io.options import Options

# What spreadsheets, R, pandas and people write in place of a number.
MISSING_MARKER = re.compile(r"n[/.]?a\.?|nan|null|-?inf|[-–—?.]+|#[a-z/0]+[!?]|#n/a", re.I)
_MAX_TOTAL_ROWS = 4
_STATISTIC = re.compile("median|sd|std|stdev", re.I)  # Only beside a total: SD may be initials.
_MAX_CHECKED_VALUES = 1_000
_PLAIN_IDS = re.compile(rb"[a-z\d_-]*+|[A-Z\d_-]*+")  # They can have no variants.
_MAX_TYPED_IDS, _MAX_TYPED_WORKERS, _MAX_CHECKED_VARIANTS = 10_000, 1_000, 20
_RULE_MARKERS = "-1", "abstain"  # What a labelling rule gives when it does not fire.
_MIN_VOTES_PER_WORKER = 5
_MIN_NEUTRAL_KAPPA = 0.2  # Workers agree on a neutral class, but not on where they abstain.


def check_id_variants(column: Encoded, partners: Encoded | None, role: str) -> None:
    """Reject ids such as Ann and ann, if the votes suggest that they are one item or worker.

    They are never merged, since generated ids and texts may differ only in this way. `partners`
    are the items of workers, or the workers of items: two ids with a common partner are distinct.
    """
    if len(data := column.ids.data) > _MAX_TYPED_IDS:
        return
    if isinstance(data, pa.Array) and _PLAIN_IDS.fullmatch(get_text_buffers(data)[1].data):
        return
    ids = data.tolist()
    texts = ["\0".join(map(str, key)) for key in ids] if has_tuples(column) else ids
    keys = re.sub(r"\.0+(?=\0|$)", "", compute_text_key("\0\0".join(texts))).split("\0\0")
    if len(keys) != len(ids) or len(set(keys)) == len(ids):
        return
    key_codes, counts = encode_column(keys).codes, np.array(count_values(column))
    is_variant = (np.bincount(key_codes, counts > 0)[key_codes] > 1) & (counts > 0)
    min_count = counts[~is_variant & (counts > 0)].min(initial=len(column.codes))
    is_team = role == "worker" and len(ids) <= _MAX_TYPED_WORKERS
    partner_codes = np.arange(len(column.codes)) if partners is None else partners.codes
    messages = []
    for code in sorted(np.flatnonzero(is_variant), key=counts.item)[:_MAX_CHECKED_VARIANTS]:
        other = max({*np.flatnonzero(key_codes == key_codes[code])} - {code}, key=counts.item)
        is_distinct = np.isin(*(partner_codes[column.codes == c] for c in (code, other))).any()
        pair = f"{ids[other]!r} and {ids[code]!r}"
        if not is_distinct and (is_team or counts[code] < min_count):
            raise ValueError(
                f"{pair} may be one {role}; use one id, or if they differ, pass fold_labels=False"
            )
        if is_team or not is_distinct:
            messages.append(f"{pair} are two {role}s; if they are one, use one id")
    if messages:
        warn(messages[0])


def drop_total_rows(table: Answers) -> Answers:
    """Drop the items or workers at the end of one table that are totals, such as Total or Mean."""
    for role in ("items", "workers") if table.workers else ("items",):
        column: Encoded = getattr(table, role)
        codes = np.unique(column.codes[-_MAX_TOTAL_ROWS:])
        names = column.ids.take(codes := codes[codes >= 0]).values.tolist()
        if not any(is_total(name) and len(name) > 1 for name in names):
            continue
        pairs = zip(names, codes, strict=True)
        totals = {n: code for n, code in pairs if is_total(n) or _STATISTIC.fullmatch(str(n))}
        mask = np.isin(column.codes, list(totals.values()))
        is_sum_of_counts = not table.workers and 2 * mask.sum() == len(mask)
        # A lowercase word such as "mean" may be an item, with measurements that no other has.
        if is_sum_of_counts or not (min(totals)[0].islower() or _are_valid_votes(table, mask)):
            others = column.reorder_codes(np.delete(np.arange(len(column.ids)), [*totals.values()]))
            # Encode the ids again: "p2" sorts before "p10" only if all of them are numbered.
            changes: dict[str, Any] = {role: expand_values(others, encode_column(others.ids.data))}
            table = replace(table, **changes).drop_rows(mask)
            table.notes["rows of totals"] += len(totals)
        elif table.is_text:
            warn(f"the {role} {format_values(totals)} may be totals; if so, remove their rows")
    return table


def _are_valid_votes(table: Answers, mask: BoolArray) -> bool:
    """Whether the rows in `mask` have workers, and labels that the other rows use too."""
    labels = next(iter(table.questions.values())).values
    is_vote = mask & is_filled(labels) & is_filled(table.workers or labels)
    return bool(is_vote.any() and np.isin(labels.codes[is_vote], labels.codes[~mask]).all())


def check_decimal_points(labels: Encoded) -> None:
    """Reject raw text such as 950 beside 1.200, where every point may separate thousands."""
    sample = labels.ids.data[:: 1 + len(labels.ids) // _MAX_CHECKED_VALUES].tolist()
    texts = [label.strip() for label in sample if isinstance(label, str) and label.strip()]
    if not all(re.fullmatch(r"-?(0|[1-9]\d{0,2}(\.\d{3})?)", text) for text in texts):
        return
    dotted_texts = [text for text in texts if "." in text]
    if dotted_texts and any(abs(int(text)) >= 100 for text in texts if "." not in text):
        raise ValueError(
            f"the point in numbers such as {dotted_texts[0]!r} may separate thousands; "
            "if so, remove it, and if it is a decimal point, pass scale='interval'"
        )


def check_labels(labels: Encoded, options: Options, is_text: bool) -> None:
    if has_tuples(labels) or labels.ids.is_numeric or options.classes is not None:
        return
    classes = labels.ids.values.tolist()
    texts = [label for label in classes if isinstance(label, str)]
    words = [text for text in texts if isinstance(parse_number(text), str)]
    missing_markers = list(filter(MISSING_MARKER.fullmatch, words))
    if words == missing_markers and 0 < 2 * len(words) < len(classes):
        return  # `check_are_classes` rejects these, unless the scale is declared.
    if missing_markers and (
        words == missing_markers or classes[np.argmax(count_values(labels))] in missing_markers
    ):
        warn(
            f"{missing_markers[0]!r} is read as a class; if it is no vote, "
            f"pass abstain={missing_markers[0]!r}"
        )
    elif is_text and words and all(re.fullmatch(r"[-+]?\d+,\d+", word) for word in words):
        warn(
            f"labels such as {format_values(words[:2])} are read as separate classes; pass "
            "scale='interval' if they are decimals, or tick_separator=',' if they select several "
            "options, and write thousands with no comma"
        )
        return
    elif is_text and 0 < 2 * len(words) < len(texts):
        warn(
            f"most labels are numbers, but not {format_values(words)}, so all are read as text; "
            "write decimals with a point, and list the labels that are no vote in abstain="
        )
    if not options.tick_separator:
        check_combinations(texts)


def check_abstention(answers: Answers, options: Options) -> None:
    """Reject a label such as -1 or 0 that may mean "no vote", unless an option declares it."""
    items, workers = answers.items, answers.workers
    declarations = options.abstain, options.classes, options.scale
    if workers is None or any(option is not None for option in declarations):
        return
    for codes, ids in (question.values for question in answers.questions.values()):
        if len(ids) > len(workers.ids) + 2:
            continue
        keys = list(map(compute_label_key, ids.values.tolist()))
        classes = sorted(set(keys) - {""})
        if len(classes) < 3 or not (markers := [key for key in _RULE_MARKERS if key in classes]):
            continue
        labels = np.array([*(classes.index(key) if key else -1 for key in keys), -1])[codes]
        is_vote = (labels >= 0) & (workers.codes >= 0) & (items.codes >= 0)
        is_class = is_vote & (labels != classes.index(markers[0]))
        is_large = answers.n_rows >= _MIN_VOTES_PER_WORKER * len(workers.ids)
        is_full = is_vote.sum() == len(items.ids) * len(workers.ids) > len(items.ids)
        is_signed_matrix = is_full and classes == ["-1", "0", "1"]
        if is_large and is_determined_by(Encoded(labels[is_class], ids), workers.take(is_class)):
            marker = parse_number(markers[0])
            cause = f"each worker gives only {marker!r} and one other label, as rules do"
        elif is_signed_matrix and _may_be_padding(labels[is_vote] - 1, items.codes[is_vote]):
            marker, cause = 0, "every cell is -1, 0 or 1, as in a matrix with 0 for no vote"
        else:
            continue
        raise AmbiguousLayoutError(
            f"{cause}; pass abstain={marker!r} if it is no vote, and otherwise list it in classes=",
            [{"abstain": marker}, {"classes": list(map(parse_number, classes))}],
        )


def _may_be_padding(signs: IntArray, items: IntArray) -> bool:
    """Whether zeros fill most of a full matrix, or depend on the item less than votes would."""
    counts = np.bincount(items)
    kappas = []
    for mask in signs == 0, signs == 1:
        item_counts = np.bincount(items, mask)
        agreement = (item_counts @ (item_counts - 1)) / max(item_counts @ (counts - 1), 1)
        kappas.append((agreement - mask.mean()) / (1 - mask.mean()))
    return bool((signs == 0).mean() > 0.5 or (kappas[0] < _MIN_NEUTRAL_KAPPA and kappas[1] > 0))


def find_list_literals(texts: list[str]) -> list[str]:
    return [text for text in texts if isinstance(split_options(text, None), tuple)]


def check_combinations(texts: list[str]) -> None:
    """Warn of labels that look like several options in one cell."""
    literals = find_list_literals(texts)
    for separator in "|\n;,":
        parts = {text: [part.strip() for part in text.split(separator)] for text in texts}
        counts = Counter(part for split in parts.values() for part in split)
        # A comma is also punctuation, so every part must then occur in another label.
        quantifier = all if separator == "," else any
        joined_texts = [text for text in texts if separator in text]
        recurring_texts = [t for t in joined_texts if quantifier(counts[p] > 1 for p in parts[t])]
        if combinations := literals or recurring_texts:
            warn(
                f"labels such as {format_values(combinations[:2])} are read as separate classes; "
                f"if they select several options, pass tick_separator={separator!r}"
            )
            return
