"""Read votes from frames, matrices and files, or list the readings of an ambiguous input."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from fastcrowd._runtime.errors import check_choice, format_values, warn
from fastcrowd._runtime.formatting import format_count
from fastcrowd.encoding import Encoded
from fastcrowd.io import names as naming
from fastcrowd.io import platforms
from fastcrowd.io.answers import Answers, concatenate_answers
from fastcrowd.io.errors import AmbiguousLayoutError, LayoutCandidate
from fastcrowd.io.formats.files import FILE_FORMATS, find_files, open_tables
from fastcrowd.io.formats.frames import FrameReader, open_matrix, read_sparse
from fastcrowd.io.formats.table_reader import TableReader, is_filled, is_filled_id
from fastcrowd.io.layouts import read_layouts
from fastcrowd.io.layouts.columns import MatrixOptions
from fastcrowd.io.layouts.statistics import hash_rows
from fastcrowd.io.normalize.input_checks import check_abstention, drop_total_rows
from fastcrowd.io.normalize.labels import is_vote_label
from fastcrowd.io.normalize.questions import normalize_answers
from fastcrowd.io.options import Options, as_list

LAYOUTS = ("long", "wide", *platforms.PLATFORMS)
_MAX_SUGGESTIONS, _MAX_TRIALS = 12, 30


def is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def read(paths: Any, options: Options) -> Answers:
    """Read the answers in one path or several."""
    check_choice("format", options.format, (None, *LAYOUTS, *FILE_FORMATS))
    files = platforms.select_answer_files(find_files(to_paths(paths), options.encoding))
    return _read_source(lambda attempt: open_tables(files, attempt), options)


def from_frame(frame: Any, options: Options) -> Answers:
    """Read the answers in a frame of any layout."""
    check_choice("format", options.format, (None, *LAYOUTS))
    table = FrameReader(reset_id_levels(frame, options))
    return _read_source(lambda _: [table], options)


def from_wide(table: Any, options: Options) -> Answers:
    """Read the answers in a frame or a matrix that has a column for each worker."""
    if hasattr(table, "tocoo"):  # A SciPy sparse matrix.
        return normalize_answers(read_sparse(table, options), options)
    if isinstance(table, dict) and all(hasattr(column, "iloc") for column in table.values()):
        table = pd.DataFrame(table)  # Align series by their index, not by position.
    is_matrix = isinstance(table, np.ndarray | list | tuple)
    reader = open_matrix(table) if is_matrix else FrameReader(table)
    return _read_source(lambda _: [reader], MatrixOptions(**vars(replace(options, format="wide"))))


def reset_id_levels(frame: Any, options: Options) -> Any:
    """Move the index levels of a pandas frame that hold items or workers into its columns."""
    if not (hasattr(getattr(frame, "index", None), "names") and hasattr(frame, "columns")):
        return frame
    columns = list(map(str, frame.columns))
    names = [name for name in frame.index.names if isinstance(name, str) and name not in columns]
    levels = [name for name in names if name in [*as_list(options.item), options.worker]]
    for role in ("item", "worker") if names else ():
        if getattr(options, role) is None and not naming.find_standard_columns(columns, role):
            levels += naming.exclude_names(naming.find_standard_columns(names, role), levels)
    return frame.reset_index(levels) if levels else frame


def _read_tables(tables: list[TableReader], options: Options, user_options: Options) -> Answers:
    exports = list(platforms.detect_exports(tables, options))
    parts = list(map(platforms.read_export, exports))
    export_tables = {table for platform in exports for table in platform.export.readers}
    if generic_tables := [table for table in tables if table not in export_tables]:
        parts += read_layouts(generic_tables, options, user_options)
    if not options.is_multi_question and all(len(part.questions) == 1 for part in parts):
        _unify_question_names(parts)
    answers = concatenate_answers(list(map(drop_total_rows, parts)))
    answers.files = tuple(str(table.path) for table in tables if table.path)
    answers.notes = sum((table.notes for table in tables), Counter()) + answers.notes
    log_count = sum(naming.is_comparison_log(table.names) for table in generic_tables)
    answers.notes += Counter({naming.COMPARISON_NOTE: log_count})
    if len(tables) > 1 and answers.workers is not None and len(answers.workers.ids) == 1:
        warn("all files name the same worker; if each file is a worker, pass worker_per_file=True")
    check_abstention(answers, options)
    return answers


def _unify_question_names(parts: list[Answers]) -> None:
    """Treat files with one question each as answers to the same question."""
    names = list(dict.fromkeys(name for part in parts for name in part.questions))
    if len(specific := sorted(n for n in names if not naming.find_best_columns([n], "label"))) > 1:
        warn(f"the questions {format_values(specific)} are joined; if they differ, read each file")
    for part in parts:
        part.questions = dict(zip(names[:1], part.questions.values(), strict=True))


def to_paths(source: Any) -> list[Path]:
    is_single = is_path(source) or hasattr(source, "read") or hasattr(type(source), "columns")
    paths = list(source) if hasattr(source, "__iter__") and not is_single else [source]
    if not paths:
        raise ValueError("there are no votes: the list of files is empty")
    if not all(map(is_path, paths)):
        raise TypeError("read_votes takes a path or several; for a frame, use Votes.from_frame")
    return [Path(path).expanduser() for path in paths]


def _read_source(get_tables: Callable[[Options], list[TableReader]], options: Options) -> Answers:
    """Return the answers, or raise an error that lists the candidates that pass the checks."""
    try:
        return normalize_answers(_read_tables(get_tables(options), options, options), options)
    except AmbiguousLayoutError as error:
        message, queue = str(error), error.readings
    visited: list[LayoutCandidate] = []
    readings: dict[str, LayoutCandidate] = {}  # By their text in the message.
    while queue and len(visited) < _MAX_TRIALS and len(readings) < _MAX_SUGGESTIONS:
        if (candidate := queue.pop(0)) in visited:
            continue
        visited.append(candidate)
        try:
            with warnings.catch_warnings(action="ignore"):
                trial = replace(options, **candidate)
                summary = _summarize_answers(_read_tables(get_tables(trial), trial, options), trial)
            arguments = ", ".join(f"{name}={value!r}" for name, value in candidate.items())
            readings[f"  {arguments}\n      {summary}"] = candidate
        except AmbiguousLayoutError as error:  # The candidate leaves another choice open.
            refinements = [candidate | added_options for added_options in error.readings]
            split = 1 if "label" in candidate else len(refinements)  # List every question first.
            queue = refinements[:split] + queue + refinements[split:]
        except ValueError:
            continue
    if readings:
        message += ". These readings fit:" if len(readings) > 1 else ". This reading fits:"
    ellipsis = ["  ..."] if readings and queue else []
    raise AmbiguousLayoutError("\n".join([message, *readings, *ellipsis]), readings.values())


def _summarize_answers(answers: Answers, options: Options) -> str:
    """Describe the votes, items, workers and labels, or raise `ValueError` if they are no job."""
    is_vote = [is_vote_label(q.values, options.abstentions) for q in answers.questions.values()]
    items, workers = answers.items, answers.workers
    has_ids = is_filled(items) & (is_filled(workers) if workers else True)
    # A worker's repeated votes on an item count once.
    vote_ids = hash_rows(items.codes, workers.codes) if workers else np.arange(answers.n_rows)
    vote_count = sum(len(np.unique(vote_ids[mask & has_ids])) for mask in is_vote)
    rows = np.any(is_vote, axis=0) & has_ids
    has_one_column = options.worker_columns and workers and len(workers.select(rows).ids) == 1
    if 2 * vote_count <= np.sum(is_vote) or has_one_column:
        raise ValueError("most votes would be lost, or a single column has votes")
    parts = [
        format_count(vote_count, "vote"),
        _describe_column(items.select(rows), "item", int(is_filled_id(items.ids).sum())),
        _describe_column(workers.select(rows), "worker") if workers else "no workers",
    ]
    if len(answers.questions) > 1:
        return ", ".join([*parts, format_count(len(answers.questions), "question")])
    (question,) = answers.questions.values()
    summary = ", ".join([*parts, _describe_column(question.values.select(rows), "label")])
    return f"{question.wording[:100]!r}: {summary}" if question.wording else summary


def _describe_column(column: Encoded, noun: str, count: int = 0) -> str:
    count = count or len(column.ids)
    first = repr(column.ids.take(column.codes[:1]).values.tolist()[0])
    first = first if len(first) <= 24 else f"{first[:20]}...{first[-1]}"
    return f"{format_count(count, noun)} ({first}{', ...' if count > 1 else ''})"
