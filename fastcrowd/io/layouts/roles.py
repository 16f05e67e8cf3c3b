"""Assignment of columns to roles, from the options and from conventional column names."""

from dataclasses import replace
from typing import Any

from fastcrowd.io import names as naming
from fastcrowd.io.errors import AmbiguousLayoutError
from fastcrowd.io.formats.header import are_numbered
from fastcrowd.io.formats.table_reader import TableReader
from fastcrowd.io.layouts import headings
from fastcrowd.io.layouts.columns import MAX_SCANNED_COLUMNS, Columns, find_plurals, find_siblings
from fastcrowd.io.layouts.statistics import MIN_TESTED_VOTES, VoteSample
from fastcrowd.io.names import ROLES, exclude_names, find_best_columns, format_names
from fastcrowd.io.options import COLUMN_LAYOUTS, Options, as_list

_REGION_FIELDS = {"start", "end", "start_offset", "begin", "bbox", "points", "x", "span"}
_ALTERNATIVES = {
    "item": "item=False if each row is an item, or item_columns= if each item has a column",
    "worker": "worker_columns= if each worker has a column, worker_per_file=True if each has a "
    "file, or worker=False if the votes have no workers",
    "label": "worker_columns=, item_columns= or class_columns= for a table with such columns",
}


def resolve_roles(table: TableReader, options: Options) -> Options:
    """Return `options` with every role's columns, or raise `AmbiguousLayoutError`."""
    _check_header(table, options)
    columns = Columns(table, options)
    if options.has_column_layout or _selects_grid(columns):
        roles = _resolve_column_layout(columns)
    else:
        roles = _resolve_long(columns)
    kept = columns.kept
    if "*" in as_list(options.keep):
        kept = kept + exclude_names(Columns(table, replace(options, **roles)).unused_columns, kept)
    return replace(options, keep=kept, gold_column=columns.select("gold_column"), **roles)


def _require_one(role: str, matches: list[str], names: list[str]) -> list[str]:
    if len(matches) == 1:
        return matches
    raise AmbiguousLayoutError(
        f"the {role} could be any of {format_names(matches)}; choose with {role}="
        if matches
        else f"found no {role} column among {format_names(names)}; name it with {role}=, "
        f"or choose with {_ALTERNATIVES[role]}"
    )


def _check_header(table: TableReader, options: Options) -> None:
    """Refuse a first row that resembles data, unless an option uses it as a header."""
    if not table.header_may_be_data or options.header is not None:
        return
    for option in (*ROLES, "gold_column", *COLUMN_LAYOUTS):
        for selector in as_list(getattr(options, option)):
            is_name = isinstance(selector, str) and selector != "*" and not selector.isdigit()
            if is_name and naming.matches_columns(table.names, selector):
                return
    readings = [{"header": False}]
    if are_numbered(table.names) or are_numbered(table.names[1:]):
        readings.append({"header": True})
    elif "1" in table.names[:-4] and are_numbered(table.names[table.names.index("1") :]):
        readings.insert(0, {"header": True})  # Numbered workers follow some other columns.
    raise AmbiguousLayoutError(
        f"the first row ({format_names(table.headings[:6])}) looks like data; pass header=False "
        "if the table has no header, or header=True if it has one",
        readings,
    )


def _selects_grid(columns: Columns) -> bool:
    """Return whether `label` names a part of headings such as ann_ripe, and not a column."""
    options, names = columns.options, columns.unassigned
    is_long = options.format == "long" or options.worker_per_file or options.has_worker_column
    if is_long or options.label is None:
        return False
    # A pattern such as "ripe*" can match the columns of a grid and still mean their question.
    is_anonymous = options.worker is False and not options.has_label_wildcard
    is_column = naming.matches_columns(names, options.label, by_position=True)
    is_column = is_column or naming.matches_columns(names, f"{options.label}.*")
    if is_column and (is_anonymous or columns.find_long_workers(names)):
        return False
    return bool(headings.select_grid(names, options.label))


def _resolve_long(columns: Columns) -> dict[str, Any]:
    table, options = columns.table, columns.options
    fields = [name for name in table.names if name.startswith(f"{options.label}.")]
    if fields and options.label not in table.names:
        raise AmbiguousLayoutError(
            f"label={options.label!r} is an object; name one of its keys, such as {fields[0]!r}, "
            "or pass class_columns= if the keys are the classes",
            [{"label": None, "class_columns": f"{options.label}.*"}],
        )
    labels = [] if options.has_label_wildcard else columns.select("label")
    if not set(labels) <= set(columns.unassigned):
        raise ValueError("label= must name other columns than item=, worker= and gold_column= do")
    eligible_names, workers = exclude_names(columns.eligible, labels), columns.select("worker")
    roles: dict[str, Any] = {}
    if options.worker is None and not options.worker_per_file:
        workers = roles["worker"] = columns.find_long_workers(eligible_names)
    if options.label is None:
        labels = roles["label"] = _find_labels(columns, workers)
    is_complete = all(len(matches) == 1 for matches in roles.values())
    others = exclude_names(columns.unassigned, labels, workers)
    lists = columns.filter_lists(labels if options.worker is False else workers)
    if options.item is None and is_complete and (lists or find_plurals(workers, "worker")):
        # Each row lists its votes, so the item is outside their list.
        outer_names = exclude_names(others, find_siblings(others, workers + labels))
        roles["item"] = columns.find_row_item(outer_names) or False
    elif options.item is None:
        items = columns.find_long_items(others, labels)
        roles["item"] = _require_one("item", items, table.names)
    for role in filter(roles.__contains__, ("worker", "label")):
        _require_one(role, roles[role], table.names)
    if options.has_label_wildcard:
        key = roles.get("item") or columns.select("item")
        names = exclude_names(eligible_names, key, workers)
        lists = columns.filter_lists(names) if columns.filter_lists(workers) else names
        questions = columns.find_questions(find_siblings(lists, workers) or lists, key, workers)
        if not questions:
            raise ValueError(f"none of {format_names(names)} looks like a question; pass label=")
        table.notes["columns not read as questions"] = len(names) - len(questions)
        roles["label"] = questions
    return roles


def _find_labels(columns: Columns, workers: list[str]) -> list[str]:
    names = exclude_names(columns.eligible, workers)
    if columns.filter_lists(workers):
        siblings = columns.find_lists(find_siblings(names, workers), "label")
        labels = siblings or columns.find_lists(names, "label")
    elif find_plurals(workers, "worker"):
        labels = find_plurals(names, "label")
    else:
        labels = find_best_columns(names, "label")
    fields = {name.rpartition(".")[2] for name in find_siblings(names, labels)}
    if len(labels) == 1 and fields & _REGION_FIELDS and columns.filter_lists(labels):
        raise ValueError(
            f"{labels[0]!r} labels spans or regions, which are not votes on a whole item; "
            "name another field with label="
        )
    return labels


def _resolve_column_layout(columns: Columns) -> dict[str, Any]:
    """Resolve a table with a column for each worker, item or class."""
    table, options = columns.table, columns.options
    layouts = (name for name in COLUMN_LAYOUTS if getattr(options, name) is not None)
    layout = next(layouts, "worker_columns")
    names = _select_vote_columns(columns, layout)
    item, worker = columns.select("item"), columns.select("worker")
    others = exclude_names(columns.unassigned, names)
    is_one_hot = layout == "class_columns" and find_best_columns(others, "worker")
    needs_worker = options.worker is None and not options.worker_per_file
    if needs_worker and (is_one_hot or layout == "item_columns"):
        worker = columns.find_row_worker(others)
        others = exclude_names(others, worker and _require_one("worker", worker, []))
    if options.item is None and layout == "class_columns" and (worker or options.worker_per_file):
        item = _require_one("item", columns.find_long_items(others, []), table.names)
    elif options.item is None and layout != "item_columns":
        item = columns.find_row_item(others)
    return {layout: names, "item": item or options.item, "worker": worker or options.worker}


def _select_vote_columns(columns: Columns, layout: str) -> list[str]:
    table, options = columns.table, columns.options
    if (selectors := as_list(getattr(options, layout))) in ([], ["*"]):
        names = _expand_wildcard(columns, layout)
    else:
        names = list(filter(set(columns.eligible).__contains__, columns.select(layout)))
        workers = find_best_columns(names, "worker") if layout != "worker_columns" else []
        names = exclude_names(names, exclude_names(workers, selectors))
    if names and not selectors and options.label is None:  # format="wide"
        names, *other_groups = columns.find_vote_series(names) or [columns.exclude_summaries(names)]
        if other_groups:
            raise AmbiguousLayoutError("several series could be the workers; pass worker_columns=")
    if not names:
        raise ValueError(f"{layout}= leaves no column of votes among {format_names(table.names)}")
    if options.label is not None:
        return _select_grid_columns(names, options)
    if selectors == ["*"] and layout != "class_columns" and table.has_header:
        _check_wildcard(columns, names, layout)
    has_pattern = layout == "worker_columns" and any(map(naming.is_pattern, selectors))
    if has_pattern and len(grid := headings.parse_worker_grid(names)) > 1:
        raise AmbiguousLayoutError(
            "worker_columns= matches several answers of each worker; choose a question with label=",
            ({"label": key} if key else {layout: [*grid[key].values()]} for key in grid),
        )
    return names


def _expand_wildcard(columns: Columns, layout: str) -> list[str]:
    """Return the columns that "*" selects: all except those that identify or describe the row."""
    table, options, names = columns.table, columns.options, columns.eligible
    outer_names = list(dict.fromkeys(names[:MAX_SCANNED_COLUMNS] + names[-MAX_SCANNED_COLUMNS:]))
    keys = columns.find_index()
    if options.item is None:
        keys += naming.find_role_columns(outer_names, "item")
    if layout == "worker_columns":
        keys += filter(headings.is_time_name, names[:1])
    else:
        keys += naming.find_role_columns(outer_names, "worker")
        keys += filter(headings.is_respondent_metadata, outer_names)
    row_option = options.worker if layout == "item_columns" else options.item
    if row_option is None and not columns.prefers_row_ids and not keys:
        has_key = getattr(options, layout) is None and table.has_header and not table.has_row_ids
        is_series = names and names[0] in naming.find_numbered_workers(outer_names)
        keys = names[:1] if has_key and not is_series else columns.find_leading_key(names)
    totals = naming.find_total_columns(outer_names if layout == "class_columns" else ())
    return columns.exclude_non_votes(names, keys + totals)


def _check_wildcard(columns: Columns, names: list[str], layout: str) -> None:
    """Refuse a "*" that includes the truth, or a full column whose words no other column has."""
    if not 2 < len(names) <= MAX_SCANNED_COLUMNS:
        return
    summaries = naming.find_summary_columns(names) if layout == "worker_columns" else []
    votes = columns.exclude_non_votes(names, summaries)
    sample = VoteSample.from_columns(table := columns.table, names)
    if sample.item_count >= MIN_TESTED_VOTES and not sample.is_numeric:
        isolated = [group[0] for group in sample.group_workers() if len(group) == 1]
        votes = exclude_names(votes, [names[i] for i in isolated if sample.is_complete[i]])
    if len(votes) > 1 and (outliers := exclude_names(names, votes)):
        raise AmbiguousLayoutError(
            f"{format_names(outliers)} may contain no votes; list the columns that do in {layout}=",
            [{layout: headings.to_selector(table.names, votes)}, {layout: names}],
        )


def _select_grid_columns(names: list[str], options: Options) -> list[str]:
    """Return the columns whose headings combine a question with a worker or an item."""
    grids = headings.find_grids(names)
    if not (selected_grid := headings.select_grid(names, options.label)):
        raise ValueError(
            f"label={options.label!r} is not a part of these headings; their questions are "
            f"{format_names([question for grid in grids for question in grid])}"
        )
    if options.has_label_wildcard and len(grids) > 1:
        raise AmbiguousLayoutError(
            "either part of these headings could be the question; list the questions in label=",
            ({"label": headings.filter_questions(list(grid))} for grid in grids),
        )
    return [name for group in selected_grid.values() for name in group.values()]
