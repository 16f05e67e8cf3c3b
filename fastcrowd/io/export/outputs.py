"""Output files, which never replace a user's data.

An existing file is replaced only if it holds no data, or if it is an earlier output of the same
kind with no answers filled in. The check reads the file's content, so it also protects votes and
gold that were loaded through another library, or that belong to another job.
"""

import json
import zipfile
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Literal

from fastcrowd._runtime.atomic import open_atomic
from fastcrowd.io.formats.files import find_files, open_tables
from fastcrowd.io.formats.table_reader import TableReader
from fastcrowd.io.names import ROLES, find_standard_columns
from fastcrowd.io.options import Options

type OutputKind = Literal["model", "report", "review sheet", "result table", "prediction file"]

_PREFIX_BYTES = 256
# Every table that a command writes has all the columns of one of these sets.
_RESULT_COLUMNS = (
    {"label", "votes"},
    {"worker", "votes"},
    {"worker", "gain"},
    {"share", "low"},
    {"mean", "low"},
    {"method", "low"},
    {"start", "end", "label", "confidence"},
    {"worker", "item_count", "f1"},
    {"bio_tags"},
    {"alpha"},
    {"cohen_kappa"},
)


class ProtectedFileError(FileExistsError, ValueError):
    """An output would replace a file that may hold votes, gold or an expert's answers."""


def open_output(path: str | PathLike[str], kind: OutputKind) -> AbstractContextManager[BinaryIO]:
    """Open a binary stream that atomically replaces `path`, if `check_output_path` allows it."""
    return open_atomic(check_output_path(path, kind))


def check_output_path(path: str | PathLike[str], kind: OutputKind) -> Path:
    """Return the expanded `path`, or raise `ProtectedFileError` if `kind` must not replace it."""
    if not isinstance(path, str | PathLike):
        raise TypeError(f"path must name the {kind} file to write, not {path!r}")
    path = Path(path).expanduser()
    if path.is_file() and not _is_replaceable(path, kind):
        raise ProtectedFileError(
            f"{path} contains answers or other data and is not an unedited {kind}, so it was not "
            "overwritten; name another file, or delete this one"
        )
    return path


def _is_replaceable(path: Path, kind: OutputKind) -> bool:
    try:
        if path.stat().st_size < _PREFIX_BYTES and not path.read_bytes().strip():
            return True
        if (file_kind := _detect_document_kind(path)) is not None:
            return file_kind == kind
        (table,) = open_tables(find_files([path]), Options())
        is_empty = next(table.iter_records(), None) is None
        return is_empty or _detect_table_kind(table) == kind
    except ValueError, zipfile.BadZipFile:  # Anything but one readable table is kept.
        return False


def _detect_document_kind(path: Path) -> OutputKind | None:
    """Recognize the outputs that are not tables."""
    with path.open("rb") as stream:
        prefix = stream.read(_PREFIX_BYTES).lstrip().lower()
    if prefix.startswith(b"<!doctype html"):
        return "report"
    if prefix.startswith(b"pk\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            return "model" if "header.npy" in archive.namelist() else None
    if prefix.startswith(b"["):
        kinds = set(map(_detect_task_kind, json.loads(path.read_bytes()))) or {"review sheet"}
        return kinds.pop() if len(kinds) == 1 else None
    return None


def _detect_task_kind(task: object) -> OutputKind | None:
    """Recognize a Label Studio task to import. An export has annotations beside `data`."""
    match task:
        case {"data": {"votes": _, "label": _, "choices": _} as data, **other_fields}:
            return None if other_fields or "truth" in data else "review sheet"
        case {"data": _, "predictions": [{"model_version": "fastcrowd"}], **other_fields}:
            return None if other_fields else "prediction file"
    return None


def _detect_table_kind(table: TableReader) -> OutputKind | None:
    names = set(table.names)
    # In a result, `gold` only marks the items that had a known label.
    truth_names = [name for name in find_standard_columns(table.names, "truth") if name != "gold"]
    if truth_names and len(table.read_filled_cells(truth_names).rows):
        return None
    if {"votes", "label", "truth"} <= names:
        return "review sheet" if table.names[-1] == "truth" else None
    has_vote_lists = "votes" in names and table.get_shape("votes") != "value"
    if has_vote_lists or all(find_standard_columns(table.names, role) for role in ROLES):
        return None
    is_multi_question = any(f"{name}_votes" in names for name in names)
    is_result = is_multi_question or any(columns <= names for columns in _RESULT_COLUMNS)
    return "result table" if is_result else None
