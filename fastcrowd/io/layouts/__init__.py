"""Plain tables: which of their rows and columns hold the votes.

`roles` assigns columns from the options and the column names, and `long` or `wide` reads them.
If a role stays open, `candidates` proposes readings. Every result passes the same `checks`. A
candidate is the default only if it is the single one that passes; an error lists the others.
"""

from dataclasses import replace
from itertools import chain

from fastcrowd._runtime.errors import format_values, warn
from fastcrowd.io import names as naming
from fastcrowd.io.answers import Answers
from fastcrowd.io.errors import AmbiguousLayoutError, LayoutCandidate
from fastcrowd.io.formats import source
from fastcrowd.io.formats.nested import flatten_table
from fastcrowd.io.formats.table_reader import TableReader
from fastcrowd.io.layouts import multiple
from fastcrowd.io.layouts.candidates import Evidence, generate_candidates
from fastcrowd.io.layouts.checks import check_results
from fastcrowd.io.layouts.columns import Columns, LayoutResult
from fastcrowd.io.layouts.long import read_long
from fastcrowd.io.layouts.roles import resolve_roles
from fastcrowd.io.layouts.wide import read_class_columns, read_wide
from fastcrowd.io.names import find_best_columns
from fastcrowd.io.options import Options, as_list


def read_layouts(tables: list[TableReader], options: Options, requested: Options) -> list[Answers]:
    """Read each table of one job. `options` is the caller's `requested`, plus any candidate."""
    results = []
    try:
        for table in tables:
            with source.attach_path_to_errors(table.path):
                table = _flatten_table(multiple.add_sheet_column(table, options), options)
                results.append(_select_result(table, options, requested))
        multiple.align_results(results, options)
        is_guess = any(_is_guess(result, options) for result in results)
        with source.attach_path_to_errors(table.path if len(tables) == 1 else None):
            messages = check_results(results, requested, is_guess)
    except AmbiguousLayoutError as error:
        if naming.is_comparison_log(table.names):
            error.args = (f"{error}. To rank pairwise comparisons, use rank_items",)
        if not error.readings:
            job = flatten_table(table), options
            job = multiple.stack_worker_tables(tables, options) if options.worker_per_file else job
            error.readings = [candidate.options for candidate in generate_candidates(*job)]
        has_workers = options.worker is not None or options.worker_per_file or options.is_wide
        if tables[1:] and not (has_workers or find_best_columns(table.names, "worker")):
            error.readings.insert(0, {"worker_per_file": True})
        raise
    for message in messages:
        warn(message)
    return [result.answers for result in results]


def _select_result(table: TableReader, options: Options, requested: Options) -> LayoutResult:
    """Read `table` by its column names, or else by the single candidate that passes the checks."""
    try:
        return _read_table(table, options, is_candidate=options is not requested)
    except AmbiguousLayoutError as error:
        if error.readings or options.worker_per_file:
            raise
        cause = str(error)

    def is_alternative(added: LayoutCandidate) -> bool:
        try:
            check_results([_read_table(table, replace(options, **added))], requested, True)
        except ValueError as error:  # A candidate that only lacks another option still counts.
            return isinstance(error, AmbiguousLayoutError) and bool(error.readings)
        return True

    candidates = generate_candidates(table, options)
    readings = [candidate.options for candidate in candidates]
    if guess := next((candidate.guess for candidate in candidates if candidate.guess), None):
        rivals = (c.options for c in candidates if not c.guess and c.evidence > Evidence.WEAK)
        if not any(map(is_alternative, rivals)):
            return _read_table(table, replace(options, **guess))
        cause = f"{format_values(guess['worker_columns'])} may not be workers; choose with "
        cause += "worker_columns=, item_columns= or class_columns="
    item_columns = [reading["item_columns"] for reading in readings if "item_columns" in reading]
    if any(reading.get("worker_columns") in item_columns for reading in readings):
        cause += ". No column name tells whether the rows are items or workers"
    first_column = Columns(table, options).read_scalars(table.names[:1])
    if any(len(column.codes) == 0 for column in first_column.values()):
        raise ValueError("there are no votes: the table has a header but no rows")
    if not readings and table.path is None and any("." in name for name in table.names):
        cause += ". The table is nested; if it is a platform's export, pass the path of its file"
    raise AmbiguousLayoutError(cause, readings)


def _read_table(table: TableReader, options: Options, is_candidate: bool = True) -> LayoutResult:
    options = resolve_roles(table, options)
    read = read_wide if options.has_column_layout else read_long
    result = (read_class_columns if options.class_columns else read)(table, options)
    result.is_candidate = is_candidate
    return result


def _is_guess(result: LayoutResult, options: Options) -> bool:
    """Return whether some role is set by neither an option nor an unrivaled standard name."""
    if result.is_candidate or result.options.has_column_layout:
        return result.is_candidate
    for role in naming.ROLES:
        names = getattr(result.options, role) if getattr(options, role) is None else None
        if names and names != [result.table.key] and not naming.find_standard_columns(names, role):
            return True
    return options.worker is None and len(naming.find_numbered_workers(result.unused_columns)) > 1


def _flatten_table(table: TableReader, options: Options) -> TableReader:
    """Expand objects into columns, unless all of a long table's roles are at the top level."""
    names, attributes = table.names, options.attribute_columns + as_list(options.confidence)
    is_long = not options.has_column_layout and naming.has_every_role(names, options)
    if not is_long or not naming.matches_columns(names, attributes):
        return flatten_table(table)
    columns = (
        naming.select_columns(names, getattr(options, role), role) or find_best_columns(names, role)
        for role in naming.ROLES
    )
    return flatten_table(table) if "object" in map(table.get_shape, chain(*columns)) else table
