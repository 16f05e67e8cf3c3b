"""Read comparisons from any table that the vote readers open."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd._runtime.errors import format_values, warn
from fastcrowd._runtime.formatting import format_count
from fastcrowd.data.sources import read_votes
from fastcrowd.data.votes import Votes
from fastcrowd.encoding import Encoded, Ids, concatenate_columns, encode_constant, recode_column
from fastcrowd.encoding.ids import report_unmatched
from fastcrowd.io import Options, is_path, platforms
from fastcrowd.io.formats.files import find_files, open_tables
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.formats.source import attach_path_to_errors
from fastcrowd.io.formats.table_reader import TableReader, get_worker_names
from fastcrowd.io.names import COMPARISON_NAMES, find_best_columns, normalize_name, select_column
from fastcrowd.io.normalize.questions import normalize_ids
from fastcrowd.io.options import as_list
from fastcrowd.io.reading import reset_id_levels, to_paths
from fastcrowd.ranking.graph import LEFT, RIGHT, TIE, Comparisons

_OUTCOME_BY_LABEL = {"left": LEFT, "modela": LEFT, "right": RIGHT, "modelb": RIGHT}
_OUTCOME_BY_LABEL |= {"tie": TIE, "tiebothbad": TIE}
_INVALID = -1


class InvalidComparisonError(ValueError):
    """A row does not describe a comparison of two different items."""


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(Options):
    """The reading options, and the names of the columns that only comparisons have."""

    left: Any
    right: Any
    covariates: list[str]
    cluster_by: Any


def read_comparisons(source: Any, options: ComparisonOptions) -> Comparisons:
    tables, parts = _open_tables(source, options), []
    for table, file_worker in zip(tables, get_worker_names(tables), strict=True):
        with attach_path_to_errors(table.path):
            part = _read_table(table, options)
        if options.worker_per_file:
            part["worker"] = encode_constant(file_worker, len(part["label"].codes))
        parts.append(part)
    if len({"worker" in part for part in parts}) > 1:
        raise ValueError("Only some of the files have a worker column; pass worker=False.")
    columns = parts[0]
    if len(parts) > 1:
        columns = {key: concatenate_columns([part[key] for part in parts]) for key in columns}
    if excluded_workers := as_list(options.exclude_workers):
        if "worker" not in columns:
            raise ValueError("exclude_workers= requires a worker column.")
        excluded_codes = columns["worker"].ids.find_codes(excluded_workers)
        report_unmatched("exclude_workers", excluded_workers, excluded_codes >= 0)
        is_kept = ~np.isin(columns["worker"].codes, excluded_codes[excluded_codes >= 0])
        columns = {key: column.select(is_kept) for key, column in columns.items()}
    if not len(columns["label"].codes):
        raise ValueError("There are no comparisons to rank.")
    codes, items = concatenate_columns([columns["left"], columns["right"]])
    if not items.is_plain and any(isinstance(item, str) for item in items.values):
        codes, items = normalize_ids(Encoded(codes, items))  # 7 and "7" are one item.
    outcomes = recode_column(columns["label"], columns["label"].ids.values.astype(np.int32))
    covariates = {name: columns[f"covariate {name}"] for name in options.covariates}
    workers, clusters = columns.get("worker"), columns.get("cluster_by")
    left, right = np.split(codes, 2)
    return Comparisons(items, left, right, outcomes.astype(np.int8), covariates, workers, clusters)


def _open_tables(source: Any, options: ComparisonOptions) -> list[TableReader]:
    """Open files or a frame. A platform's export is first converted to a row for each vote."""
    is_file = is_path(source) or (isinstance(source, list | tuple) and all(map(is_path, source)))
    if not isinstance(source, Votes):
        tables: list[TableReader]
        if is_file:
            tables = open_tables(find_files(to_paths(source), options.encoding), options)
        else:
            tables = [FrameReader(reset_id_levels(source, options))]
        if not any(platforms.detect_exports(tables, options)):
            return tables
        column_names = [options.left or "left", options.right or "right", *options.covariates]
        if options.cluster_by not in (None, "worker"):
            column_names.append(options.cluster_by)
        read = read_votes if is_file else Votes.from_frame
        overrides = {"keep": column_names, "repeats": "keep", "exclude_workers": None}
        arguments = {field.name: getattr(options, field.name) for field in fields(Options)}
        source = read(source, **arguments | overrides)
    frame = source.to_frame().merge(pd.DataFrame(source.item_columns.prepend_to({})), on="item")
    aliases = {"label": options.label, "worker": options.worker}
    frame = frame.rename(columns={role: name for role, name in aliases.items() if name})
    return [FrameReader(frame)]


def _read_table(table: TableReader, options: ComparisonOptions) -> dict[str, Encoded]:
    """Return the validated columns by role, with outcome codes as the labels."""
    selectors = {"left": options.left, "right": options.right, "label": options.label}
    names = {role: require_column(table.names, role, value) for role, value in selectors.items()}
    if worker_name := find_column(table.names, "worker", options.worker):
        names["worker"] = worker_name
    if options.cluster_by is not None:
        is_worker = options.cluster_by == "worker" and worker_name
        selector = worker_name if is_worker else options.cluster_by
        names["cluster_by"] = select_column(table.names, selector, "cluster_by")
    for name in options.covariates:
        names[f"covariate {name}"] = select_column(table.names, name, "covariates")
    columns = encode_roles(table, names)

    labels = columns["label"]
    is_abstention = np.zeros(len(labels.ids) + 1, bool)
    is_abstention[[-1, *labels.ids.find_codes(as_list(options.abstain))]] = True
    is_labeled = ~is_abstention[labels.codes]
    for role, column in columns.items():
        if role != "worker" and not column.is_complete:
            problem = f"{names[role]!r} is missing" + " or not a number" * ("covariate" in role)
            _reject_rows(is_labeled & (column.codes < 0), problem, column)
    columns["label"] = Encoded(_parse_outcomes(columns, is_labeled), Ids(np.arange(3)))
    if is_labeled.all():
        return columns
    if skipped_count := np.count_nonzero(~is_labeled & (columns["left"].codes >= 0)):
        warn(f"Skipped {format_count(skipped_count, 'comparison')} with no label.")
    return {role: column.select(is_labeled) for role, column in columns.items()}


def encode_roles(table: TableReader, names: dict[str, str]) -> dict[str, Encoded]:
    """Encode the column of each role. A covariate that is not a finite number becomes missing."""
    distinct_names = list(dict.fromkeys(names.values()))
    encoded_columns = dict(zip(distinct_names, table.encode_columns(distinct_names), strict=True))
    columns = {}
    for role, name in names.items():
        column = encoded_columns[name]
        if role.startswith("covariate"):
            values = pd.to_numeric(column.ids.values, errors="coerce").astype(np.float64)
            finite_codes = np.flatnonzero(np.isfinite(values))
            column = Encoded(column.codes, Ids(values)).reorder_codes(finite_codes)
        elif table.is_text:
            column = normalize_ids(column, role)
        columns[role] = column
    return columns


def _parse_outcomes(columns: dict[str, Encoded], is_labeled: BoolArray) -> IntArray:
    """Convert labels, which are keywords or the names of the winners, to outcome codes."""
    left, right, labels = columns["left"], columns["right"], columns["label"]
    left_as_right = recode_column(left, right.ids.find_codes(left.ids.data).astype(np.int32))
    is_same_item = is_labeled & (left_as_right == right.codes)
    _reject_rows(is_same_item, "an item is compared with itself", left)

    normalized_labels = (normalize_name(str(label)) for label in labels.ids.values)
    keywords = [_OUTCOME_BY_LABEL.get(label, _INVALID) for label in normalized_labels]
    outcomes = recode_column(labels, np.array(keywords, np.int32))
    name_codes = [side.ids.find_codes(labels.ids.values).astype(np.int32) for side in (left, right)]
    if np.max(name_codes, initial=-1) >= 0:
        is_left = is_labeled & (recode_column(labels, name_codes[0]) == left.codes)
        is_right = is_labeled & (recode_column(labels, name_codes[1]) == right.codes)
        by_name = np.select([is_left, is_right], [LEFT, RIGHT], outcomes)
        is_conflict = (outcomes != _INVALID) & (by_name != outcomes)
        # If items are called "left" or "model_a", use the interpretation that fits every row.
        are_names = (is_left | is_right | (outcomes == TIE))[is_labeled].all()
        are_keywords = (outcomes != _INVALID)[is_labeled].all()
        if are_names == are_keywords:
            _reject_rows(is_conflict, "the label names both an item and another outcome", labels)
        outcomes = outcomes if are_keywords else by_name.astype(np.int32)
    problem = "the label must be 'left', 'right', 'tie' or the name of one of the two items"
    _reject_rows(is_labeled & (outcomes == _INVALID), problem, labels)
    return outcomes


def _reject_rows(is_invalid: BoolArray, problem: str, column: Encoded) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        values = column.ids.decode(column.codes[[row]]).tolist()
        example = "" if values == [None] else f" (found {format_values(values)})"
        raise InvalidComparisonError(
            f"Invalid comparison in data row {row + 1}: {problem}{example}. "
            f"This affects {format_count(is_invalid.sum(), 'row')}."
        )


def find_column(names: Sequence[str], role: str, selector: Any = None) -> str | None:
    """Return the column that `selector` names or, by default, the one with a standard name."""
    if selector is not None:
        return None if selector is False else select_column(names, selector, role)
    matches = [n for n in names if normalize_name(n.rpartition(".")[2]) in COMPARISON_NAMES[role]]
    if not matches and role in ("label", "worker"):
        matches = find_best_columns(names, role)
    if len(matches) > 1:
        raise ValueError(f"The {role} could be any of {format_values(matches)}; pass {role}=.")
    return matches[0] if matches else None


def require_column(names: Sequence[str], role: str, selector: Any = None) -> str:
    if (name := find_column(names, role, selector)) is None:
        raise ValueError(f"No {role} column among {format_values(names, 20)}; pass {role}=.")
    return name
