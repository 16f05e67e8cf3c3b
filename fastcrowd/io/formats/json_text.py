"""JSON and JSON Lines as records, in whichever orientation the top-level value holds them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any

from fastcrowd.io.errors import CorruptFileError
from fastcrowd.io.formats.frames import open_matrix
from fastcrowd.io.formats.source import Source
from fastcrowd.io.formats.table_reader import RecordReader, TableReader
from fastcrowd.io.names import ROLES, find_best_columns

_MAX_FIELDS = 100
_WHITESPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
# An escaped backslash, a surrogate pair, or as group 1 an unpaired surrogate.
_ESCAPE = re.compile(r"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w))")
# An object with one of these fields is one record of a platform's export.
_RECORD_FIELDS = ("annotations", "answers", "result")


def open_json(source: Source) -> TableReader:
    values = _parse_values(_read_text(source))
    is_json_lines = ".jsonl" in source.path.suffixes and values and isinstance(values[0], dict)
    if len(values) == 1 and isinstance(values[0], dict | list) and not is_json_lines:
        return _open_document(values[0])
    get_lines = cache(lambda: [line for line, _ in _iter_values(_read_text(source))])
    return RecordReader(values, (), lambda index: f"line {get_lines()[index]}")


def _read_text(source: Source) -> str:
    """Keep the escape of an unpaired surrogate as literal text, since UTF-8 cannot encode it."""
    with source.open_text(in_memory=True) as stream:
        text = stream.read()
    if "\\" not in text or not re.search(r"\\u[dD]", text):
        return text
    return _ESCAPE.sub(lambda match: f"\\{match[0]}" if match[1] else match[0], text)


def _parse_values(text: str) -> list[Any]:
    values = (value for _, value in _iter_values(text))
    if len(first_values := list(islice(values, 2))) == 2:
        lines = list(filter(str.strip, text.split("\n")))
        with suppress(ValueError):  # One call for all the lines is twice as fast as one for each.
            if len(records := json.loads(f"[{','.join(lines)}]")) == len(lines):
                return records
    return [*first_values, *values]


def _iter_values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value, with the line on which it starts."""
    line, start, end = 1, 0, 0
    while (space := _WHITESPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # The decoder reports a truncated line at the start of the next one.
            line += text[start : error.pos + 1].rstrip("{").rstrip().count("\n")
            raise CorruptFileError(f"line {line} is not valid JSON ({error.msg}); fix it") from None
        yield line, value


def _open_document(root: dict[str, Any] | list[Any]) -> TableReader:
    if isinstance(root, list):
        is_matrix = root and all(isinstance(row, list) for row in root)
        return open_matrix(root) if is_matrix else RecordReader(root)
    if (records := _unwrap_records(root)) is not None:
        return RecordReader(records)
    values = list(root.values())
    types = {type(value) if isinstance(value, dict | list) else None for value in values}
    may_be_columns = len(root) > 2 and types == {list}  # A column may be named "result".
    if any(name in root for name in _RECORD_FIELDS) and not may_be_columns:
        return RecordReader([root])
    is_split = root.keys() - {"index"} == {"columns", "data"}  # pandas' orient="split"
    if is_split and types == {list} and all(isinstance(row, list) for row in root["data"]):
        names = list(map(str, root["columns"]))
        return RecordReader([dict(zip(names, row, strict=False)) for row in root["data"]])
    has_roles = bool(_find_roles(tuple(islice(root, _MAX_FIELDS))))
    has_equal_lists = types == {list} and len(set(map(len, values))) == 1
    if has_equal_lists and (has_roles or not any(isinstance(cell, dict) for cell in values[0])):
        rows = zip(*values, strict=True)
        return RecordReader([dict(zip(root, row, strict=True)) for row in rows])
    if types == {dict} and has_roles and all(value.keys() == values[0].keys() for value in values):
        return RecordReader([{name: root[name][row] for name in root} for row in values[0]])
    is_wrapper = types == {dict} and len(values) == 1  # As in {"votes": {"p1": {...}, ...}}.
    if is_wrapper and set(map(type, values[0].values())) in ({dict}, {list}):
        return _open_document(values[0])
    return RecordReader([root]) if has_roles or len(types) > 1 else _open_keyed_object(root)


def _unwrap_records(root: dict[str, Any]) -> list[Any] | None:
    """Return the records in {"votes": [...]}, unless `root` is itself the record of one item."""
    if not root or len(root) > _MAX_FIELDS:
        return None if root else []
    lists = {name: value for name, value in root.items() if isinstance(value, list)}
    if len(lists) != 1 and len(lists.get("annotations", ())) > len(lists):
        lists = {"annotations": lists["annotations"]}  # Beside lists of images or licenses.
    if len(lists) != 1:
        return None
    ((name, records),) = lists.items()
    if not all(isinstance(record, dict) for record in records):
        return None
    record_roles = _find_roles(tuple(records[0])) if records else set()
    is_one_item = "item" in _find_roles(tuple(root))
    if name in _RECORD_FIELDS:
        return records if "item" in record_roles and not is_one_item else None
    contains_votes = "item" not in record_roles and "label" in record_roles
    return None if is_one_item and contains_votes else records


@lru_cache(16)
def _find_roles(names: tuple[str, ...]) -> set[str]:
    return {role for role in ROLES if find_best_columns(names, role)}


def _open_keyed_object(root: dict[str, Any]) -> TableReader:
    """Make a record for each key, which may be an item or a worker."""
    records = [value if type(value) is dict else {"value": value} for value in root.values()]
    key_column, names = "key", dict.fromkeys(chain.from_iterable(records))
    while key_column in names:
        key_column = f"_{key_column}"
    for key, record in zip(root, records, strict=True):
        record[key_column] = key
    table = RecordReader(records, [key_column, *names])
    table.key = key_column
    return table
