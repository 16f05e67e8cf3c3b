"""From paths to table readers: expand directories and archives, and detect each file's format."""

import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from tokenize import TokenError

import numpy as np

from fastcrowd._runtime.arrays import Array
from fastcrowd.io.errors import CorruptFileError
from fastcrowd.io.formats.delimited import DelimitedReader
from fastcrowd.io.formats.frames import open_matrix
from fastcrowd.io.formats.json_text import open_json
from fastcrowd.io.formats.source import Source, attach_path_to_errors, check_expansion
from fastcrowd.io.formats.table_reader import TableReader
from fastcrowd.io.formats.workbook import open_workbook
from fastcrowd.io.options import Options
lazy from fastcrowd.io.formats.parquet import ParquetReader

FILE_FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "xlsx", "npy")
_ZIP = b"PK\x03\x04"
_SIGNATURES = {b"PAR1": "parquet", b"\x93NUM": "npy", _ZIP: "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "content.xml"}
_SUFFIXES = "|".join([*FILE_FORMATS, "ndjson", "txt", "qrels", "xls", "ods"])
_TABLE_NAME = re.compile(rf"(?!readme|licen[cs]e).*\.({_SUFFIXES})(\.gz)?|\d+", re.IGNORECASE)
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_JSON_START = re.compile(r'\s*(\[\s*[{\[\]]|\{\s*["}])')
_CODE_FENCE = re.compile(r'([^"\n]*\n)*?```\w*\n')  # After a quote, it may be inside a cell.

type File = Source | TableReader  # A directory of Parquet files is one table.


def find_files(paths: Iterable[Path], encoding: str | None = None) -> list[File]:
    """Return the files at `paths`, with each directory and zip archive replaced by its tables."""
    files: list[File] = []
    for path in paths:
        with attach_path_to_errors(path):
            files += (_list_directory if path.is_dir() else _list_file)(path, encoding)
    return files


def open_tables(files: Iterable[File], options: Options) -> list[TableReader]:
    tables = []
    for file in files:
        with attach_path_to_errors(file.path):
            for table in _open_source(file, options) if isinstance(file, Source) else [file]:
                table.path = file.path
                tables.append(table)
    return tables


def _list_directory(directory: Path, encoding: str | None) -> list[File]:
    paths = sorted(directory.rglob("*"), key=lambda path: path.parts)  # Faster than by path.
    outer_logs = [parent / name for parent in directory.parents for name in _TRANSACTION_LOGS]
    _reject_transaction_logs(path.name for path in [*paths, *filter(Path.is_dir, outer_logs)])
    depth = len(directory.parts)
    paths = [path for path in paths if not _is_hidden(path.parts[depth:]) and path.is_file()]
    tables = [path for path in paths if _TABLE_NAME.fullmatch(path.name)]
    if not (parquet_paths := list(filter(_is_parquet, paths))):
        return _drop_empty_files([Source(path, encoding) for path in tables], "directory")
    if names := [path.name for path in tables if path.name[0] != "_" and not _is_parquet(path)]:
        raise ValueError(f"the directory mixes Parquet files and {names[0]}; name the files")
    return [ParquetReader(parquet_paths, directory)]


def _list_file(path: Path, encoding: str | None) -> list[File]:
    """Return the tables in a zip archive, or else the file itself, which may be a workbook."""
    if (source := Source(path, encoding)).read_prefix(4) != _ZIP:
        return [source]
    data = source.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_expansion(len(data), sum(member.file_size for member in archive.infolist()))
            if any(member.header_offset < 0 for member in archive.infolist()):
                raise zipfile.BadZipFile("bytes are missing")
            if _WORKBOOK_MEMBERS & set(archive.namelist()):
                return [source]
            members = {name: PurePath(name.lstrip("/")) for name in sorted(archive.namelist())}
            _reject_transaction_logs(part for member in members.values() for part in member.parts)
            sources = [
                Source(path / member, encoding, archive.read(name))
                for name, member in members.items()
                if _TABLE_NAME.fullmatch(member.name) and not _is_hidden(member.parts)
            ]
    except RuntimeError as error:  # It is encrypted, or its compression method is unsupported.
        raise ValueError(f"the archive cannot be opened ({error}); extract it first") from None
    return _drop_empty_files(sources, "archive")


def _reject_transaction_logs(names: Iterable[str]) -> None:
    if logs := _TRANSACTION_LOGS.keys() & names:
        raise ValueError(
            f"this is a {_TRANSACTION_LOGS[min(logs)]} table, whose files retain deleted rows; "
            "pass it as a frame, such as deltalake.DeltaTable(path).to_pyarrow_table()"
        )


def _drop_empty_files(sources: list[Source], container: str) -> list[File]:
    """A worker with no answers may have left an empty file."""
    if not sources:
        raise ValueError(f"there are no votes: the {container} contains no table")
    return [source for source in sources if source.read_prefix(8).strip()] or list(sources)


def _is_parquet(path: Path) -> bool:
    if path.name.startswith("_"):  # Such as _metadata, which has no rows.
        return False
    if path.suffix:
        return path.suffix.lower() in (".parquet", ".parq", ".pq")
    with path.open("rb") as stream:
        return _SIGNATURES.get(stream.read(4)) == "parquet"


def _is_hidden(parts: Sequence[str]) -> bool:
    """Whether a relative path is like .DS_Store, ~$votes.xlsx or __MACOSX/votes.csv."""
    prefixed_parts = [part for part in parts if part.startswith((".", "~$"))]
    prefixed_parts += [part for part in parts[:-1] if part.startswith("_")]
    return any("=" not in part for part in prefixed_parts)


def _open_source(file: Source, options: Options) -> Iterable[TableReader]:
    match _detect_format(file, options):
        case "parquet":
            content = file.path if file.is_plain_file else io.BytesIO(file.read_bytes())
            return [ParquetReader([content], file.path)]
        case "xlsx":
            return open_workbook(file, options)
        case "npy":
            return [open_matrix(_read_array(file))]
        case "json" | "jsonl":
            return [open_json(file)]
    return [DelimitedReader(file, options)]


def _detect_format(source: Source, options: Options) -> str:
    """Use the file's first bytes, since extensions are often wrong and a pipe has none."""
    if options.format in FILE_FORMATS:
        return options.format
    if file_format := _SIGNATURES.get(source.read_prefix(4)):
        return file_format
    with source.open_text() as text:
        prefix, suffix = text.read(1024), source.path.suffix.lower()
    if _CODE_FENCE.match(prefix):
        raise ValueError("the text is in a Markdown code fence; remove its lines with ```")
    if suffix == ".xml" or prefix.startswith("<?xml"):
        raise ValueError("XML is not supported; export the votes as CSV or JSON")
    return "json" if suffix in (".json", ".jsonl") or _JSON_START.match(prefix) else "csv"


def _read_array(source: Source) -> Array:
    try:
        array = np.lib.format.read_array(io.BytesIO(source.read_bytes()), allow_pickle=False)
    except (ValueError, SyntaxError, TokenError, TypeError) as error:
        message = f"this is not a complete array of numbers or text ({error}); save it again"
        raise CorruptFileError(message) from None
    return array[:, None] if array.ndim == 1 and not array.dtype.names else array
