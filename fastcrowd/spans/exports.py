"""Spans in the exports of labelling platforms.

The vote readers resolve each export's items, workers, gold and rejected assignments. This module
adds each assignment's spans, with offsets in code points.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcrowd.encoding import combine_columns, encode_column, encode_constant
from fastcrowd.io.formats.table_reader import Record, get_worker_names
from fastcrowd.io.names import select_columns
from fastcrowd.io.platforms.argilla import NestedRecords
from fastcrowd.io.platforms.assignments import AssignmentTable
from fastcrowd.io.platforms.base import Platform
from fastcrowd.io.platforms.cells import decode_json, match_keywords
from fastcrowd.io.platforms.doccano import Doccano
from fastcrowd.io.platforms.label_studio import FullJson, LabelStudio
from fastcrowd.io.platforms.prodigy import Prodigy
from fastcrowd.spans.tags import Annotation, InvalidSpanError, RawSpan

type Form = dict[str, list[Record]]  # One assignment's span objects, by question.


def iter_export(platform: Platform, text: Any, gold: list[Annotation]) -> Iterator[Annotation]:
    """Yield the workers' annotations, and append to `gold` those that are marked as correct."""
    is_utf16 = isinstance(platform, Doccano | NestedRecords)
    if not isinstance(platform, LabelStudio | Prodigy | Doccano | NestedRecords):
        raise ValueError(f"{platform.title} spans are not supported; for rows, pass format='long'.")
    table, options, export = platform.read_assignments(), platform.options, platform.export
    if text is None:  # The only field of the task data, or else the usual one.
        names = list(platform.read_fields("*", "text")) if platform.data_fields else []
        text = names[0] if len(names) == 1 and "text" not in export.names else "text"
    no_texts = encode_constant(None, len(table.items.codes))
    columns = {"item": table.items, "worker": table.workers, "text": no_texts}
    if options.worker_per_file:
        file_workers = encode_column(get_worker_names(export.readers)).take(export.files.codes)
        columns["worker"] = table.expand_records(file_workers)
    for role, selector in ("text", text), ("item", options.item), ("worker", options.worker):
        if selector:
            fields = list(platform.read_fields(selector, role).values())
            columns[role] = table.expand_records(combine_columns(fields))
    items, workers, texts = (ids.decode(codes).tolist() for codes, ids in columns.values())
    locations = [
        f"{location} of {reader.path or 'the frame'}"
        for reader in export.readers
        for location, _ in reader.iter_records()
    ]
    record_indices = range(len(items)) if table.record_indices is None else table.record_indices
    forms = _read_forms(platform, table, [export.records[index] for index in record_indices])
    names = sorted({name for form in forms for name in form})
    if options.label is None and len(names) > 1:
        raise ValueError(f"The export has spans in {names}; select with label=, or label='*'.")
    names, is_vote = select_columns(names, options.label, "label") or names, table.is_vote
    for row, form in enumerate(forms):
        location, text = locations[record_indices[row]], texts[row] and str(texts[row])
        yield Annotation(location, items[row], None, [], text)
        if any(is_dropped[row] for is_dropped in table.dropped.values()):
            continue
        values = [value for name in names for value in form.get(name, ())]
        spans = [span for value in values for span in _parse_span(value, text, is_utf16, location)]
        if table.is_gold[row]:
            gold.append(Annotation(location, items[row], None, spans))
        if is_vote[row]:
            yield Annotation(location, items[row], workers[row], spans)


def _read_forms(platform: Platform, table: AssignmentTable, records: list[Record]) -> list[Form]:
    """Return a form for each row of `table`, given the export's record for each row."""
    match platform:
        case FullJson():
            entries = platform.flatten_records(lambda record: platform.get_task(record)[1])[0]
            return list(map(_parse_results, entries))
        case Prodigy():
            records = platform.add_reviewed_votes()[0]
            answers = encode_column([record["answer"] for record in records])
            table.dropped["rejected"] = match_keywords(answers, "reject")
            return [_find_spans({"spans": record.get("spans")}) for record in records]
        case NestedRecords():
            users = table.workers.ids.decode(table.workers.codes)
            return list(map(_find_user_spans, records, users, strict=True))
    forms = list(map(_find_spans, records))
    if isinstance(platform, Doccano):
        # Every member's file lists every example, so only the annotated range counts as seen.
        table.is_placeholder = np.ones(len(forms), bool)
        for code in range(len(table.workers.ids)):
            if rows := [row for row in np.flatnonzero(table.workers.codes == code) if forms[row]]:
                table.is_placeholder[rows[0] : rows[-1] + 1] = False
    return forms


def _parse_results(annotation: Record) -> Form:
    form = defaultdict(list)
    for result in annotation.get("result") or ():
        if "labels" in (value := result.get("value", {})) and "start" in value:
            form[result["from_name"]].append(value)
    return form


def _find_user_spans(record: Record, user: object) -> Form:
    """Read one user's responses from an Argilla record, which is nested or flat."""
    values = {}
    for name, responses in (record.get("responses") or {}).items():
        values[name] = {part["user_id"]: part.get("value") for part in responses or ()}.get(user)
    for key in record:
        if key.endswith(".responses.users") and user in (users := decode_json(record[key]) or ()):
            responses = decode_json(record[key.removesuffix(".users")])
            values[key.removesuffix(".responses.users")] = responses[users.index(user)]
    return _find_spans(values)


def _find_spans(record: Record) -> Form:
    """Return the fields that hold a list of spans, each as an object with `start` and `end`."""
    form = defaultdict(list)
    for name, cell in record.items():
        for value in values if isinstance(values := decode_json(cell), list) else ():
            match value:
                case {"start": _}:
                    form[name].append(value)
                case {"start_offset": start}:
                    form[name].append({**value, "start": start, "end": value.get("end_offset")})
                case [start, end, label]:
                    form[name].append({"start": start, "end": end, "label": label})
    return form


def _parse_span(value: Record, text: str, is_utf16: bool, location: str) -> list[RawSpan]:
    """Return a span for each label of `value`."""
    start, end, quoted_text = value["start"], value.get("end"), value.get("text")
    if "startOffset" in value or type(start) is not int or type(end) is not int:
        raise InvalidSpanError(f"Invalid span in {location}: expected offsets into plain text.")
    if text and not text.isascii() and 0 <= start < end:
        units = text.encode("utf-16-le", "surrogatepass")
        # Old versions of Label Studio count UTF-16 units, which the quoted text reveals.
        covered_text = units[2 * start : 2 * end].decode("utf-16-le", "replace")
        if (is_utf16 or text[start:end] != quoted_text == covered_text) and 2 * end <= len(units):
            start, end = (len(units[: 2 * n].decode("utf-16-le", "replace")) for n in (start, end))
    return [(start, end, label) for label in value.get("labels") or [value.get("label", "span")]]
