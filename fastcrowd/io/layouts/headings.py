"""Evidence from column names alone: numbered series, two-part headings and naming conventions."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import filterfalse
from typing import Any

from fastcrowd.encoding.text import find_common_prefix
from fastcrowd.io import names as naming
from fastcrowd.io.names import WORKER_PATTERN, exclude_names, get_stem, is_id_name, normalize_name
from fastcrowd.io.options import as_list

type Grid = dict[str, dict[str, str]]  # question -> worker or item -> column

_MAX_TESTED_NAMES = 50
_NUMBERED_WORKER = re.compile(
    rf"(?<![a-z])(?:{WORKER_PATTERN})(?:[\W_]*\d+|[\W_]+[a-z](?![a-z\d]))", re.I
)
_SEPARATOR = re.compile(r"[\W_]+|(?<=[^\W\d_])(?=\d+$)")
_OUTER_PUNCTUATION = re.compile(r"^[\W_]+|[\s_.:)\]-]+$")
_ITEM_HEADING = re.compile(
    r"\?|^(\S+\s+){4}|\.(jpe?g|png|gif|wav|mp[34]|txt|pdf)$|(^|\.)(q|stim\w*|trial|pic\w*)[\W_]*\d",
    re.I,
)
_COUNT_HEADING = re.compile(
    r"(?<![a-z])(count(s|er)?|votes|tally|dist(ribution)?)(?![a-z])(?![\W_]*\d)|^(n|num)_", re.I
)
_PREDICATE = re.compile(r"(is|has|was|contains)[ _][a-z]+$", re.I)
_CRITERION = re.compile(
    r"[a-z]{3}(ness|ity|[ae]nc[ey]|[ru]acy|ety)(?![a-z])"
    r"|(?<![a-z])(overall|grammar|sentiment|tone)(?![a-z])",
    re.I,
)
_TIME = re.compile(r"(?<![a-z])(time|timestamp|date|seconds|duration)(?![a-z])|[\W_]at$", re.I)
_RESPONDENT = re.compile(
    r"(full |first |your )?name|e-?mail.*|pid|response[\W_]?id|prolific.*", re.I
)
_WORKER_STEM = re.compile(r"[wrj][\W_]*\d+$|(lf|rule|model)(?![a-z])", re.I)
WORKER_WORD = re.compile(
    rf"(?<![a-z])({WORKER_PATTERN}|human|person|who|llm|gpt|claude|gemini|llama)(?![a-z])", re.I
)


def group_by_stem(names: Sequence[str]) -> dict[str, list[str]]:
    """Return, by stem, each series of two or more names that differ only in a final number."""
    series = defaultdict(list)
    for name in names:
        series[get_stem(name).casefold()].append(name)
    return {stem: members for stem, members in series.items() if stem and len(members) > 1}


def is_vote_name(name: str) -> bool:
    """Match a name such as "rater", "label" or "annotations"."""
    forms = [name, re.sub(r"[sS]$", "", name)]
    workers = naming.find_role_columns(forms, "worker")
    return bool(workers or naming.find_standard_columns(forms, "label"))


def is_time_name(name: str) -> bool:
    return len(name) < 24 and bool(_TIME.search(name))


def is_respondent_metadata(name: str) -> bool:
    return is_time_name(name) or bool(_RESPONDENT.fullmatch(name))


def is_generic_id(name: str) -> bool:
    """Match a name such as template_id, in which only the suffix suggests an item."""
    return is_id_name(name) and not naming.find_best_columns([normalize_name(name)], "item")


def may_name_respondent(name: str) -> bool:
    """Match an item column's name that a survey could also use for its respondents."""
    return normalize_name(name) in ("id", "subject", "subjectid") or is_generic_id(name)


def _match_most(names: Sequence[str], predicate: Callable[[str], Any]) -> bool:
    names = names[:_MAX_TESTED_NAMES]
    return 2 * len(list(filter(predicate, names))) > len(names)


def are_item_names(names: Sequence[str]) -> bool:
    """Return whether most names are sentences, or resemble Q1, image2 or cat.jpg."""
    return _match_most(
        names, lambda n: _ITEM_HEADING.search(n) or naming.find_best_columns([get_stem(n)], "item")
    )


def are_worker_names(names: Sequence[str]) -> bool:
    """Return whether most names resemble rater_ann, gpt-4 or w1."""
    return _match_most(names, lambda name: WORKER_WORD.search(name) or _WORKER_STEM.match(name))


def are_question_names(names: Sequence[str]) -> bool:
    """Return whether most names are criteria, such as fluency or is_ripe, and not workers."""
    cores = strip_affixes(names := names[:_MAX_TESTED_NAMES])
    are_criteria = _match_most(cores, lambda n: _CRITERION.search(n) and not WORKER_WORD.search(n))
    return (are_criteria or _match_most(names, _PREDICATE.match)) and not group_by_stem(names)


def are_count_names(names: Sequence[str]) -> bool:
    """Return whether all names resemble n_cat or dog_votes."""
    is_count = (_COUNT_HEADING.search(name.removeprefix("votes.")) for name in names)
    return names != ["votes"] and all(is_count)


def filter_questions(names: list[str]) -> list[str]:
    """Remove the names of comments, summaries, times and ids, unless no other name remains."""
    ids = [name for name in names if is_id_name(name) or normalize_name(name) in ("", "id", "name")]
    summaries = naming.find_summary_columns(list(filterfalse(_ITEM_HEADING.search, names)))
    return exclude_names(names, ids, filter(is_time_name, names), summaries) or names


def parse_worker_grid(names: Sequence[str]) -> Grid:
    """Parse headings such as annotator1_ripe. A bare annotator1 has the question ""."""
    grid: Grid = defaultdict(dict)
    for name in names:
        if match := _NUMBERED_WORKER.search(name):
            parts = name[: match.start()], name[match.end() :]
            question = "_".join(filter(None, (_OUTER_PUNCTUATION.sub("", part) for part in parts)))
            grid[question][match[0]] = name
    return {question: columns for question, columns in grid.items() if len(columns) > 1}


def find_grids(names: Sequence[str]) -> list[Grid]:
    """Return the ways to split two-part headings, such as ann_ripe, into worker and question."""
    if len(worker_grid := parse_worker_grid(names)) > 1:
        # An unnumbered worker, as in ripe_bot, has a column for the same questions.
        for grid in _split_headings(exclude_names(names, naming.find_summary_columns(names))):
            complete = _find_complete_grid({key: grid[key] for key in worker_grid if key in grid})
            if complete.keys() == worker_grid.keys() and all(
                {*complete[key].values()} > {*worker_grid[key].values()} for key in worker_grid
            ):
                return [complete]
        return [worker_grid]
    grids = list(filter(None, map(_find_complete_grid, _split_headings(names))))
    # In ripe_1 and ripe_2, or r1_ripe and r2_ripe, the numbered part is not the question.
    grids = [grid for grid in grids if not all(key[-1].isdigit() for key in grid)] or grids
    return list(filterfalse(_is_transposed, grids)) or grids


def _is_transposed(grid: Grid) -> bool:
    """Return whether the questions are named like workers, or the workers like questions."""
    return all(map(WORKER_WORD.search, grid)) or are_question_names([*next(iter(grid.values()))])


def _split_headings(names: Sequence[str]) -> tuple[Grid, Grid]:
    """Split each name at every separator, and index the results by suffix and by prefix."""
    by_prefix: Grid = defaultdict(dict)
    by_suffix: Grid = defaultdict(dict)
    for name in names:
        for separator in _SEPARATOR.finditer(name):
            prefix = name[: separator.start()]
            suffix = _OUTER_PUNCTUATION.sub("", name[separator.end() :])
            if prefix and suffix:
                by_prefix[prefix][suffix] = by_suffix[suffix][prefix] = name
    return by_suffix, by_prefix


def _find_complete_grid(grid: Grid) -> Grid:
    """Return the largest subgrid in which several questions have the same several workers."""
    by_workers: dict[frozenset[str], Grid] = defaultdict(dict)
    for question, columns in grid.items():
        if len(columns) > 1:
            by_workers[frozenset(columns)][question] = columns
    subgrids = (subgrid for subgrid in by_workers.values() if len(subgrid) > 1)
    return max(subgrids, key=lambda subgrid: sum(map(len, subgrid.values())), default={})


def select_grid(names: Sequence[str], label: Any) -> Grid:
    """Return a grid over `names` that has every question in `label`, or {}."""
    for grid in [*find_grids(names), parse_worker_grid(names)]:
        if grid and naming.matches_columns(list(grid), label):
            return grid
    for grid in _split_headings(names):  # A single question, or questions with different workers.
        selected = {str(question): grid.get(str(question), {}) for question in as_list(label)}
        if min(map(len, selected.values())) > 1:
            return selected
    return {}


def find_common_affixes(names: Sequence[str]) -> tuple[str, str]:
    """Return the whole words, with their separators, that start and that end every name."""
    prefix = re.sub(r"[^\W_]*$", "", find_common_prefix(names))
    reversed_suffix = re.sub(r"[^\W_]*$", "", find_common_prefix([name[::-1] for name in names]))
    return prefix, reversed_suffix[::-1]


def strip_affixes(names: Sequence[str]) -> list[str]:
    """Turn names such as count_cat and count_dog into cat and dog."""
    prefix, suffix = find_common_affixes(names) if len(names) > 1 else ("", "")
    cores = [name[len(prefix) : len(name) - len(suffix)] for name in names]
    return cores if all(cores) else list(names)


def to_selector(names: Sequence[str], selected: Sequence[str]) -> str | list[str]:
    """Return the shortest option value that selects exactly `selected` among `names`."""
    if len(selected) == 1:
        return selected[0]
    prefix = find_common_prefix(selected)
    suffix = find_common_prefix([name[len(prefix) :][::-1] for name in selected])[::-1]
    suffix = suffix if prefix else find_common_affixes(selected)[1]  # "*d" would be obscure.
    first_word = re.sub(r"\s.*", "", prefix, flags=re.DOTALL)
    for pattern in (f"{first_word}*", f"{prefix}*", f"{prefix}*{suffix}", f"{prefix}?{suffix}"):
        if pattern != "?" and naming.match_selector(names, pattern) == list(selected):
            return pattern
    return list(selected)
