"""What all task platforms share: parsing records, selecting questions and applying options."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from fastcrowd._runtime.arrays import IntArray
from fastcrowd.encoding import Encoded, combine_columns, encode_column
from fastcrowd.io.answers import Answers, KeptColumn
from fastcrowd.io.errors import CorruptFileError
from fastcrowd.io.formats import table_reader
from fastcrowd.io.formats.table_reader import Record, expand_values, is_determined_by
from fastcrowd.io.names import format_names, is_pattern, select_columns
from fastcrowd.io.options import as_list
from fastcrowd.io.platforms import cells
from fastcrowd.io.platforms.assignments import AssignmentTable, Form, encode_forms
from fastcrowd.io.platforms.base import Platform, distribute_seconds

_ITEM_COLUMN = "(item)"
_STRUCTURE_ERRORS = KeyError, IndexError, TypeError, AttributeError, json.JSONDecodeError


class TaskPlatform(Platform):
    """A platform that distributes tasks, and records which worker answered which."""

    data_prefix: ClassVar[str] = ""  # Of the columns that hold task data.
    data_fields: ClassVar[tuple[str, ...]] = ()  # The JSON objects that hold task data.

    @abstractmethod
    def read_assignments(self) -> AssignmentTable:
        """Parse every assignment and question in the export."""

    def shorten_name(self, question: str) -> str:
        """Remove the platform's prefix and suffix from a question's name."""
        return question

    def build_ambiguity_error(self, table: AssignmentTable, message: str) -> ValueError:
        """Build the error for several questions without `label=`, with any further advice."""
        return ValueError(message)

    def read_task_data(self, field: str) -> list[Any]:
        """Return each record's object in `field`, which is one of `data_fields`."""
        return [cells.decode_json(record.get(field)) for record in self.export.records]

    def read_fields(self, selector: Any, option: str) -> dict[str, Encoded]:
        """Read the fields that `selector` names, by record. Task data needs no prefix."""
        names, prefix = self.export.names, self.data_prefix
        # A field's source is a column's name, and a key if that column holds JSON objects.
        column_sources = {name: (name, "") for name in names if name not in self.data_fields}
        prefixed_names = [name for name in names if prefix and name.startswith(prefix)]
        data_sources = {name.removeprefix(prefix): (name, "") for name in prefixed_names}
        objects = {}
        for field in (field for field in reversed(self.data_fields) if field in names):
            task_data = self.read_task_data(field)
            objects[field] = [data if isinstance(data, dict) else {} for data in task_data]
            keys = dict.fromkeys(chain.from_iterable(objects[field]))
            data_sources |= {key: (field, key) for key in keys}
            column_sources |= {f"{field}.{key}": (field, key) for key in keys}
        sources = data_sources | column_sources | data_sources  # Task data is first, and wins.
        if as_list(selector) == ["*"] and data_sources:
            sources = data_sources
        sources = {name: sources[name] for name in select_columns(list(sources), selector, option)}
        flat_names = [field for field, _ in sources.values() if field not in objects]
        columns = self.export.read_columns(flat_names) if flat_names else {}
        return {
            name: columns.get(field) or cells.encode_as_json(row.get(key) for row in objects[field])
            for name, (field, key) in sources.items()
        }

    def parse_records[T](
        self, parse: Callable[[Any], T], values: Iterable[Any], row_indices: IntArray | None = None
    ) -> list[T]:
        """Apply `parse` to `values`, and report the location of a malformed one.

        `row_indices` maps each export row to its index in `values`, if they are not one per row.
        """
        results: list[T] = []
        try:
            for value in values:
                results.append(parse(value))
        except _STRUCTURE_ERRORS as error:
            index = len(results)
            row = index if row_indices is None else int(np.argmax(row_indices == index))
            raise self._build_malformed_error(self.export.format_location(row), error) from None
        return results

    def flatten_records[T](self, parse: Callable[[Record], list[T]]) -> tuple[list[T], IntArray]:
        """Concatenate the list that `parse` gives for each record; also return record indices."""
        lists = self.parse_records(parse, self.export.records)
        record_indices = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        return list(chain.from_iterable(lists)), record_indices

    def unpack_forms(self, column: Encoded, parse: Callable[[Any], Form]) -> dict[str, Encoded]:
        """Return a column for each question, from a column whose cells are forms in JSON."""

        def parse_cell(cell: object) -> Form:
            return parse(json.loads(cell) if isinstance(cell, str) else cell)

        codes, ids = column = cells.clear_blanks(column)
        columns = encode_forms(self.parse_records(parse_cell, ids.values.tolist(), codes))
        return {name: expand_values(column, labels) for name, labels in columns.items()}

    def _build_malformed_error(self, location: str, error: Exception) -> CorruptFileError:
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        return CorruptFileError(f"invalid {self.title} data in {location} ({cause}); export again")

    def read_answers(self) -> Answers:
        options = self.options
        if options.item is False:
            raise ValueError(f"item=False does not apply: {self.title} exports have item ids")
        try:
            table = self.read_assignments()
        except _STRUCTURE_ERRORS as error:
            raise self._build_malformed_error("the export", error) from None
        if options.worker_per_file:
            file_workers = encode_column(table_reader.get_worker_names(self.export.readers))
            table.workers = table.expand_records(file_workers.select(self.export.files.codes))
        elif options.has_worker_column:
            table.workers = self._read_single_field(table, "worker")
        is_vote = table.is_vote
        if table.questions and not is_vote.any():
            raise ValueError("there are no votes: every assignment was rejected or cancelled")
        has_worker = cells.clear_blanks(table.workers).codes >= 0
        if table.questions and options.worker is not False and not has_worker[is_vote].any():
            raise ValueError(
                "no assignment has a worker id; name its field with worker=, or pass "
                "worker_per_file=True if each worker has a file"
            )
        has_slots = _has_pattern(options.item) and _has_pattern(options.label)
        has_layout = options.item_columns is not None or options.class_columns is not None
        if has_layout or (has_slots and options.label != "*"):
            answers = self._read_layout(table)
        else:
            answers = self._read_questions(table)
        for reason, mask in table.dropped.items():
            answers.notes[f"{reason} answers dropped"] += int(mask.sum())
        for (non_vote, name), count in table.non_vote_counts.items():
            answers.notes[f"{non_vote.value} in {name!r} not read as votes"] = count
        return answers

    def _read_option_fields(self, table: AssignmentTable, option: str) -> dict[str, Encoded]:
        selector = getattr(self.options, option)
        columns = {} if selector is None else self.read_fields(selector, option)
        return {name: table.expand_records(column) for name, column in columns.items()}

    def _read_single_field(self, table: AssignmentTable, option: str) -> Encoded:
        columns = self._read_option_fields(table, option)
        if len(columns) != 1:
            raise ValueError(f"{option}= must name one field, not {format_names(list(columns))}")
        return columns.popitem()[1]

    def _read_questions(self, table: AssignmentTable) -> Answers:
        """Read a table in which each row is about one item."""
        if self.options.fold_labels:
            table.merge_question_variants()
        options, names = self.options, self._select_questions(table)
        if key_columns := self._read_option_fields(table, "item"):
            table.items = combine_columns(list(map(cells.clear_blanks, key_columns.values())))
        if options.gold_column is not None:
            if len(names) > 1:
                raise ValueError("gold_column= applies to one question; select it with label=")
            table.gold_columns = {names[0]: self._read_single_field(table, "gold_column")}
            table.questions[names[0]].gold_column = str(options.gold_column)
        kept_columns = self._read_option_fields(table, "keep")
        if as_list(options.keep) == ["*"]:
            kept_columns = {
                name: column
                for name, column in kept_columns.items()
                if name not in (*names, *key_columns, *self.required_fields)
                and is_determined_by(column, table.items)
            }
        answers = Answers(
            table.items,
            None if options.worker is False else table.workers,
            {name: table.attach_gold(name) for name in names},
            is_text=True,
            source=f"{'questions' if len(names) > 1 else 'question'} {format_names(names)}",
            key=tuple(key_columns) if len(key_columns) > 1 else (),
            kept={name: KeptColumn(table.items, column) for name, column in kept_columns.items()},
            seconds=table.seconds,
        )
        return answers.drop_rows(~table.is_vote)

    def _read_layout(self, table: AssignmentTable) -> Answers:
        """Read a table whose questions represent items, classes or numbered slots."""
        options, is_vote = self.options, table.is_vote
        overrides: dict[str, Any] = {}
        columns: dict[str, Encoded] = {}
        for option in "item", "keep", "gold_column":
            columns |= self._read_option_fields(table, option)
        for option in "item_columns", "class_columns":
            if getattr(options, option) is not None:
                overrides[option] = self._match_questions(table, option)
                columns |= {name: table.questions[name].values for name in overrides[option]}
        if options.label is not None:  # The layout reader pairs slots by their patterns.
            for name in self._match_questions(table, "label"):
                columns[self.shorten_name(name)] = table.questions[name].values
            patterns = [self.shorten_name(name) for name in as_list(options.label)]
            overrides["label"] = patterns if options.is_multi_question else patterns[0]
        if options.item is None and options.item_columns is None:
            columns[_ITEM_COLUMN], overrides["item"] = table.items, _ITEM_COLUMN
        columns = {name: column.select(is_vote) for name, column in columns.items()}
        answers = self.read_as_table(columns, workers := table.workers.select(is_vote), **overrides)
        if table.seconds is not None:
            distribute_seconds(answers, workers, table.seconds[is_vote])
        return answers

    def _select_questions(self, table: AssignmentTable) -> list[str]:
        """Return the questions that `label=` names, or by default the only question."""
        label = self.options.label
        if table.questions and label not in (None, "*"):
            names = self._match_questions(table, "label")
            if len(names) > 1 and not self.options.is_multi_question and not _has_pattern(label):
                raise ValueError(f"label={label!r} is ambiguous: {table.format_questions(names)}")
            return names
        visible_names = [name for name in table.questions if name not in table.hidden_questions]
        names = table.exclude_task_data(visible_names)
        if not names and not table.non_vote_counts and len(visible_names) > 1:
            names = visible_names  # Every task has data, so a lone column holds no answers.
        if not names:
            hint = f"; label= can select one of the task data columns {format_names(visible_names)}"
            hint = hint if visible_names else ""
            if any(kind is cells.NonVote.SPANS for kind, _ in table.non_vote_counts):
                hint += "; to merge spans, use aggregate_spans or `fastcrowd spans`"
            raise ValueError(
                f"there are no votes: this {self.title} export contains no choices or ratings"
                f"{table.format_non_votes(', only ')}{hint}"
            )
        free_text = [name for name in names if cells.is_free_text(table.questions[name].values)]
        if len(free_text) < len(names):
            for name in free_text:
                table.non_vote_counts[cells.NonVote.TEXTS, name] = table.count_answers(name)
                names.remove(name)
        if len(names) > 1 and label is None:
            advice = "read all with label='*', or choose one with label="
            message = f"the questions are {table.format_questions(names)}; {advice}"
            raise self.build_ambiguity_error(table, message)
        return names

    def _match_questions(self, table: AssignmentTable, option: str) -> list[str]:
        """Resolve an option's values by full name, then short name or wording, then pattern."""
        short_names = {name: self.shorten_name(name).casefold() for name in table.questions}
        wordings = {name: question.wording.casefold() for name, question in table.questions.items()}
        visible_names = [name for name in table.questions if name not in table.hidden_questions]
        selected_names = []
        for selector in map(str, as_list(getattr(self.options, option))):
            pattern = self.shorten_name(*self.normalize_names([selector])).casefold()
            matches = [selector] if selector in table.questions else []
            matches = matches or [n for n in wordings if pattern in (short_names[n], wordings[n])]
            matches = matches or [n for n in visible_names if fnmatchcase(short_names[n], pattern)]
            if not matches:
                raise ValueError(
                    f"{option}={selector!r} matches no question; the questions are "
                    + table.format_questions(list(table.questions))
                    + table.format_non_votes(". These are not votes: ")
                )
            selected_names += matches
        return list(dict.fromkeys(selected_names))


def _has_pattern(selector: object) -> bool:
    return any(map(is_pattern, as_list(selector)))
