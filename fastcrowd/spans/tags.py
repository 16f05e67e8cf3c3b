"""Spans from sequences of BIO tags: in lists, in a table's cells or in CoNLL files."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from fastcrowd.io.formats.source import Source, attach_path_to_errors
from fastcrowd.spans.job import Text

_CONLL_SUFFIXES = ".conll", ".bio", ".iob"
_FIELD = re.compile(r"[^ \t\n]+")  # A token may be another kind of space.
_TAG = re.compile(r"O|([BIESLU])(?:[-_](.+))?")
_DETECTION_LINES = 3

type RawSpan = tuple[Any, Any, Any]  # The start, end and label, not yet validated.


class InvalidSpanError(ValueError):
    """A row, a tag or a record does not describe a valid span of its item."""


class Annotation(NamedTuple):
    """One worker's spans on one item. With no worker and no span, it only declares the item."""

    location: str  # For error messages, such as "line 7".
    item: Hashable
    worker: Hashable
    spans: Sequence[RawSpan]
    text: Text | None = None
    length: int | None = None


def parse_tags(location: str, item: Hashable, worker: Hashable, tags: Any, text: Any) -> Annotation:
    """Parse BIO, IOB1, BIOES or BILOU tags. An I tag that continues no span starts one."""
    tags = tags.split() if isinstance(tags, str) else tags
    tokens = text.split() if isinstance(text, str) and len(text) != len(tags) else text
    if tokens is not None and len(tokens) != len(tags):
        raise InvalidSpanError(f"{location} has {len(tags)} tags for {len(tokens)} tokens.")
    spans: list[RawSpan] = []
    open_label = None
    for index, tag in enumerate(tags):
        if tag == "O":
            open_label = None
            continue
        if not (match := _TAG.fullmatch(str(tag))):
            raise InvalidSpanError(f"Invalid tag {tag!r} in {location}: expected O, B-X or I-X.")
        prefix, label = match.groups("span")
        start = spans.pop()[0] if prefix in "IEL" and label == open_label else index
        spans.append((start, index + 1, label))
        open_label = label if prefix in "BI" else None
    text = tokens if tokens is None or isinstance(tokens, str) else tuple(map(str, tokens))
    return Annotation(location, item, worker, spans, text, len(tags))


def is_tag_mapping(source: object) -> bool:
    """Whether `source` maps each worker to tag sequences, and is not a dict of columns."""
    return isinstance(source, Mapping) and all(
        isinstance(value, Mapping) or all(isinstance(tags, list | tuple | None) for tags in value)
        for value in source.values()
    )


def iter_tag_mapping(source: Mapping[Hashable, Any]) -> Iterator[Annotation]:
    for worker, sequences in source.items():
        for item, tags in sequences.items() if hasattr(sequences, "keys") else enumerate(sequences):
            if tags is not None:
                yield parse_tags(f"item {item!r} of worker {worker!r}", item, worker, tags, None)


def list_conll_files(directory: Path) -> list[Path]:
    return sorted(path for suffix in _CONLL_SUFFIXES for path in directory.glob(f"*{suffix}"))


def is_conll(source: Source) -> bool:
    """Whether the file has a CoNLL suffix, or its first lines each end with a tag."""
    lines = source.read_prefix(4096).decode(errors="replace").splitlines()
    rows = [line.split() for line in lines if line.strip()][:_DETECTION_LINES]
    has_tags = bool(rows) and all(len(row) > 1 and _TAG.fullmatch(row[-1]) for row in rows)
    return has_tags or source.path.suffix.lower() in _CONLL_SUFFIXES


def read_conll_files(sources: list[Source]) -> list[Annotation]:
    """Read a token and a tag from the first and last fields. Sentences are numbered from 0."""
    annotations, stems = [], [source.path.stem for source in sources]
    for source, stem in zip(sources, stems, strict=True):
        worker = stem if stems.count(stem) == 1 else str(source.path)
        with attach_path_to_errors(source.path), source.open_text() as stream:
            rows = [(number, _FIELD.findall(line)) for number, line in enumerate(stream, 1)]
        groups = groupby(rows, lambda row: bool(row[1]) and row[1][0] != "-DOCSTART-")
        for item, sentence in enumerate(list(group) for is_token, group in groups if is_token):
            tokens, tags = zip(*((fields[0], fields[-1]) for _, fields in sentence), strict=True)
            location = f"the sentence at line {sentence[0][0]} of {source.path}"
            annotations.append(parse_tags(location, item, worker, tags, tokens))
    return annotations
