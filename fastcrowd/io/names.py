"""Column lookup: by the name, pattern or index in an option, and by conventional names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import translate
from functools import lru_cache
from itertools import chain, compress, filterfalse
from typing import Any

from fastcrowd._runtime.errors import format_values
from fastcrowd.io.options import Options, as_list

ROLES = ("item", "worker", "label")
_STANDARD_NAMES = {
    "item": "item task question example instance sample subject unit object document doc hit",
    "worker": "worker annotator rater judge labeler labeller coder voter performer contributor "
    "grader assessor turker",
    "label": "label answer response vote rating judgment judgement annotation choice",
    "truth": "truth gold groundtruth goldlabel labelgold truelabel goldanswer correctanswer",
}
# These often have other meanings, so they apply only if no column has a standard name.
_FALLBACK_NAMES = {
    "item": "id image img file filename url text sentence",
    "worker": "user username participant respondent reviewer expert evaluator",
    "label": "labels class category grade score tag tags decision verdict",
}
_AUDIENCE_NAMES = "reader listener observer"  # Workers, if no column has a likelier name.
_CONTENT_NAMES = "tweet prompt utterance stimulus imageurl imagefile imagefilename imagepath"
_TOTAL_NAMES = {"total", "totals", "grandtotal", "subtotal", "sum", "count", "n", "mean", "average"}
_WORKER_NAMES = f"{_STANDARD_NAMES['worker']} {_FALLBACK_NAMES['worker']} {_AUDIENCE_NAMES} ann"
WORKER_PATTERN = "|".join(_WORKER_NAMES.split())
# Personal data that a survey tool records with each response.
PERSONAL_COLUMNS = (
    *("RecipientLastName", "RecipientFirstName", "RecipientEmail", "IPAddress"),
    *("ExternalReference", "ExternalDataReference", "LocationLatitude", "LocationLongitude"),
)
_PERSONAL_NAMES = {name.casefold() for name in PERSONAL_COLUMNS}
_LABEL_WORD = re.compile("|".join(f"{_STANDARD_NAMES['label']} {_FALLBACK_NAMES['label']}".split()))
_ID = re.compile(r"(?:(.+?)[\W_]+(?i:id|idx)|(.*[a-z])(?:ID|Id)|(?i:idx|index|[gqu]id|[gu]uid))")
_NON_ITEM = re.compile(r"assign|session|batch|submi|classif|project|job|prolific|mturk|row", re.I)
_NUMBERED = re.compile(r"(.*?\D)(?:[\W_]*\d+|[\W_]+[A-Za-z])")
_PUNCTUATION = re.compile(r"\s\(\d+\)(?=\0|$)|[^\w\0]|_")
_SUMMARY_WORD = re.compile(
    r"(?<![a-z])(gold|truth|true|correct|expected|maj|majority|consensus|final|total|mean|median"
    r"|average|avg|confidence|(note|comment|remark)s?)(?![a-z])",
    re.I,
)
# These match only a whole name, since they also occur inside the names of workers and models.
_SUMMARY_NAME = re.compile(
    r"(final|majority|consensus|adjudicated|adjudication|resolved|reconciled|agreed|aggregated"
    r"|(dis|all)?agree(ment)?|unanimous|mode|sum|match|diff(erence)?|reference|std(ev)?)"
    r"(label|answer|vote)?"
    rf"|(n|num)(vote|rating|response|label|annotation|{WORKER_PATTERN})s"
    rf"|{_STANDARD_NAMES['truth'].replace(' ', '|')}"
)
# Beside its opposite, such a name is a class and no summary.
_CLASS_PAIRS = ("true", "false"), ("correct", "incorrect"), ("agree", "disagree")
COMPARISON_NOTE = "tables that look like pairwise comparisons, which rank_items can rank"
COMPARISON_NAMES = {
    "left": ("left", "modela", "itema", "systema", "leftitem", "leftid"),
    "right": ("right", "modelb", "itemb", "systemb", "rightitem", "rightid"),
    "label": ("winner",),
    "worker": (),
}


def normalize_name(name: str) -> str:
    """Casefold `name`, and remove its spaces, punctuation and any duplicate suffix like " (2)"."""
    return _PUNCTUATION.sub("", name.casefold())


@lru_cache(16)
def _normalize_names(names: tuple[str, ...], suffix_length: int) -> list[str]:
    """Normalize all names in one regex call, keeping `suffix_length` dotted parts (0 for all)."""
    if suffix_length:
        names = tuple(".".join(name.split(".")[-suffix_length:]) for name in names)
    keys = normalize_name("\0".join(names)).split("\0")
    return keys if len(keys) == len(names) else list(map(normalize_name, names))


@lru_cache(128)
def _match_words(
    names: tuple[str, ...], words: str, role: str, suffix_length: int = 0
) -> list[str]:
    keys, accepted = _normalize_names(names, suffix_length), set(words.split())
    if role in ("item", "worker"):
        # "worker_id" takes precedence over "worker" and "worker_name".
        id_names = {f"{word}id" for word in accepted}.intersection(keys)
        bare_names = {word for word in accepted if f"{word}id" not in id_names}
        accepted = id_names | bare_names | {f"{word}name" for word in bare_names}
    return list(compress(names, map(accepted.__contains__, keys)))


def find_standard_columns(names: Sequence[str], role: str) -> list[str]:
    """Return the columns that have a standard name for `role`."""
    return list(_match_words(tuple(names), _STANDARD_NAMES[role], role))


def find_best_columns(names: Sequence[str], role: str) -> list[str]:
    """Return the columns in the highest non-empty tier of names for `role`."""
    return list(next(filter(None, _iter_tiers(tuple(names), role)), []))


def find_role_columns(names: Sequence[str], role: str) -> list[str]:
    """Return the columns in every tier of names for `role`, highest tier first."""
    return list(dict.fromkeys(chain.from_iterable(_iter_tiers(tuple(names), role))))


def _iter_tiers(names: tuple[str, ...], role: str) -> Iterator[list[str]]:
    yield _match_words(names, _STANDARD_NAMES[role], role)
    yield _match_words(names, _FALLBACK_NAMES[role], role)
    if role == "worker":
        yield _match_words(names, _AUDIENCE_NAMES, role)
    if role == "item":
        yield [name for name in names if name[-1:] in "dDxX" and _is_item_id(name)]
        yield _match_words(names, _CONTENT_NAMES, role)
    if paths := tuple(name for name in names if "." in name):
        for words in (_STANDARD_NAMES[role], _FALLBACK_NAMES[role]):
            yield _match_words(paths, words, role, 2) or _match_words(paths, words, role, 1)


def find_personal_columns(names: Sequence[str]) -> list[str]:
    """Return a survey's columns of personal data, which only an exact name can select."""
    keys = _normalize_names(tuple(names), 0)
    matches = list(compress(names, map(_PERSONAL_NAMES.__contains__, keys)))
    return matches if len(matches) > 1 or (matches and "responseid" in keys) else []


def is_total(name: Any) -> bool:
    return isinstance(name, str) and normalize_name(name) in _TOTAL_NAMES


def find_total_columns(names: Sequence[str]) -> list[str]:
    """Return the columns named like a total. Beside other single letters, N is a class."""
    has_letters = sum(len(name) == 1 for name in names) > 1
    return [name for name in names if is_total(name) and not (has_letters and len(name) == 1)]


def is_id_name(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def _is_item_id(name: str) -> bool:
    """Match an id such as case_id or pairID, but not that of a worker, a vote or a batch."""
    if "." in name or not (match := _ID.fullmatch(name)) or _NON_ITEM.search(name):
        return False
    entity = re.split(r"[\W_]+", match[1] or match[2] or "")[-1:]
    has_other_role = find_best_columns(entity, "worker") or find_best_columns(entity, "label")
    return not has_other_role and not find_numbered_workers(entity)


def get_stem(name: str) -> str:
    """Return the "rater" of rater1 or rater_A, or "" if `name` has no such suffix."""
    return match[1] if (match := _NUMBERED.fullmatch(name)) else ""


def find_numbered_workers(names: Sequence[str]) -> list[str]:
    stems = list(map(get_stem, names))
    worker_stems = set(find_role_columns(list(set(stems) - {""}), "worker"))
    return list(compress(names, map(worker_stems.__contains__, stems)))


def find_summary_columns(names: Sequence[str]) -> list[str]:
    """Return the columns named like the truth, an aggregate of the votes, or comments."""
    keys = _normalize_names(tuple(names), 0)
    classes = set().union(*filter(set(keys).issuperset, _CLASS_PAIRS))
    pairs = ((name, key) for name, key in zip(names, keys, strict=True) if key not in classes)
    return [n for n, key in pairs if _SUMMARY_NAME.fullmatch(key) or _SUMMARY_WORD.search(n)]


def exclude_summaries(names: Sequence[str]) -> list[str]:
    """Return the columns that may describe an item, as comment_id does but not comment."""
    return exclude_names(names, filterfalse(is_id_name, find_summary_columns(names)))


def select_columns(names: Sequence[str], selectors: Any, option: str) -> list[str]:
    """Return the columns that `selectors` match: a name, a pattern, an index, or a list of these.

    >>> select_columns(["id", "Rater 1", "Rater 2", "lead"], ["rater*", 3], "worker_columns")
    ['Rater 1', 'Rater 2', 'lead']
    """
    if selectors is None or selectors is False:
        return []
    selected_names, name_set = [], set(names)
    for selector in as_list(selectors):
        matches = [str(selector)] if str(selector) in name_set else match_selector(names, selector)
        if not matches:
            kind = "sheet" if option == "sheet" else "column"
            raise ValueError(
                f"{option}={selector!r} names no {kind}; the {kind}s are {format_names(names)}"
            )
        selected_names += matches
    return list(dict.fromkeys(selected_names))


def matches_columns(names: Sequence[str], selectors: Any, by_position: bool = False) -> bool:
    """Return whether each of `selectors` matches a column; indices count if `by_position`."""
    return all(match_selector(names, selector, by_position) for selector in as_list(selectors))


def match_selector(names: Sequence[str], selector: Any, by_position: bool = True) -> list[str]:
    """Return the columns that one name, pattern or index matches."""
    text = (".".join(map(str, selector)) if isinstance(selector, tuple) else str(selector)).strip()
    if text in names or text == "*":
        return list(names) if text == "*" else [text]
    if len(matches := [name for name in names if name.casefold() == text.casefold()]) == 1:
        return matches
    if by_position and re.fullmatch(r"-?[0-9]+", text):
        return [names[int(text)]] if -len(names) <= int(text) < len(names) else []
    # Forms put brackets in their headings, so "[" is also tried as a literal.
    for pattern in (text, text.replace("[", "[[]")) if is_pattern(text) else ():
        for flags in (re.NOFLAG, re.IGNORECASE):
            if matches := list(filter(re.compile(translate(pattern), flags).match, names)):
                return matches
    return []


def is_pattern(selector: Any) -> bool:
    return isinstance(selector, str) and any(wildcard in selector for wildcard in "*?[")


def select_column(names: Sequence[str], selector: Any, option: str) -> str:
    """Return the single column that `selector` matches."""
    if len(matches := select_columns(names, selector, option)) != 1:
        raise ValueError(f"{option}= must name one column, but matches {format_names(matches)}")
    return matches[0]


def exclude_names(names: Iterable[str], *excluded: Iterable[str]) -> list[str]:
    return list(filterfalse(set(chain(*excluded)).__contains__, names))


def format_names(names: Sequence[str]) -> str:
    return format_values(names, 40) or "none"


def has_every_role(row: Sequence[str], options: Options) -> bool:
    """Return whether `row` is the header of a long table: it has an item, a worker and a label."""
    text = "".join(cell for cell in row if not cell.startswith(("{", "[")))
    if options.label is None and not _LABEL_WORD.search(text.casefold()):
        return False  # Fast path for data rows.
    names = list(map(str.strip, row))
    selectors = {role: getattr(options, role) for role in reversed(ROLES)}
    return all(
        find_best_columns(names, role) if selector is None else matches_columns(names, selector)
        for role, selector in selectors.items()
        if selector is not False and not (role == "worker" and options.worker_per_file)
    )


def is_comparison_log(names: Sequence[str]) -> bool:
    normalized_names = set(map(normalize_name, names))
    return all(normalized_names.intersection(COMPARISON_NAMES[side]) for side in ("left", "right"))
