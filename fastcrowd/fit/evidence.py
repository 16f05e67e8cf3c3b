"""Validation of `item_proba=` and `confidence=`, and their alignment with the vote graph."""

from itertools import compress
from typing import Any

import numpy as np
lazy import pandas as pd

from fastcrowd import io, methods
from fastcrowd._runtime.arrays import Array, FloatArray
from fastcrowd._runtime.errors import format_values
from fastcrowd._runtime.jit import kernel, signed
from fastcrowd.data.items import recode_to_ids
from fastcrowd.data.votes import ItemProba, Votes
from fastcrowd.encoding import Ids, combine_columns, encode_column, recode_column
from fastcrowd.encoding.ids import report_unmatched
from fastcrowd.fit.classes import find_classes
from fastcrowd.graph.csr import CSRArrays
from fastcrowd.io.formats.files import find_files, open_tables
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.names import exclude_names, find_best_columns, select_columns
from fastcrowd.io.normalize.questions import has_decimal_points, normalize_items
from fastcrowd.io.probabilities import read_probabilities
from fastcrowd.io.reading import to_paths
from fastcrowd.methods.base import Method
from fastcrowd.model.state import ModelData
lazy from fastcrowd.methods.auto.evidence import Evidence

_SUM_TOLERANCE = 0.02  # Admits probabilities that were rounded to two decimal places.


def attach_evidence(
    votes: object, method: Method | None, prior: ModelData | None, option: str, item_proba: Any
) -> Votes:
    """Check that the fit supports `option`, and return `votes` with any `item_proba`."""
    if not isinstance(votes, Votes) or votes.is_multilabel:
        raise ValueError(f"{option}= requires one question with one label in each vote")
    method = method or (prior.method if prior else None)
    if method and method.name != methods.DEFAULT:
        raise ValueError(f"{option}= requires the method {methods.DEFAULT}, not {method.name}")
    if item_proba is None:
        return votes
    return votes.attach_item_proba(_read_item_proba(item_proba, votes))


def _read_item_proba(source: Any, votes: Votes) -> ItemProba:
    """Read a frame or a file with a row for each item and a column for each class."""
    if io.is_path(source):
        table, *other_tables = open_tables(find_files(to_paths(source)), io.Options(header=True))
        if other_tables:
            raise ValueError(f"item_proba= must be one table, but {source} has several")
    elif hasattr(source, "columns") or isinstance(source, np.ndarray):
        table = FrameReader(pd.DataFrame(source) if isinstance(source, np.ndarray) else source)
    else:
        raise TypeError(f"item_proba= must be a frame or a path, not {type(source).__name__}")
    labels = [name.removeprefix("proba_") for name in table.names]
    extra_names = list(compress(table.names, find_classes(votes.class_ids, labels) < 0))
    if key := votes.item_columns.key:
        key_names = select_columns(table.names, key, "item") if extra_names else []
    else:
        key_names = find_best_columns(extra_names, "item")[:1]
    if extra_names and not (key_names or table.has_row_ids):  # Ids are integers or text.
        key_names = extra_names[:1] if table.encode_columns(extra_names[:1])[0].ids.is_plain else []
    names = exclude_names(table.names, key_names)
    names = [name for name in names if name.startswith("proba_")] or names
    if not names:
        raise ValueError("item_proba= must have a column for each class, but has only item ids")
    proba = np.array([read_probabilities(table, name, "item_proba") for name in names])
    if key_names:
        items = combine_columns(table.encode_columns(key_names))
    else:
        items = encode_column(table.get_row_ids(proba.shape[1]))
    if table.is_text and not votes.item_ids.is_numeric:
        items = normalize_items(items, key, fold=not has_decimal_points(votes.item_ids))
    is_filled, totals = ~np.isnan(proba).all(axis=0), proba.sum(axis=0)
    if not is_filled.any():
        raise ValueError("item_proba= has no row of probabilities")
    if (is_filled & (items.codes < 0)).any():
        raise ValueError("item_proba= has a row with no item id")
    for row in np.flatnonzero(is_filled & ~(abs(totals - 1) <= _SUM_TOLERANCE))[:1]:
        raise ValueError(
            f"each row of item_proba= must sum to 1, but the row of the item "
            f"{items.ids.values.tolist()[items.codes[row]]!r} sums to {totals[row]:.4g}"
        )
    items = items.select(is_filled)
    if len(repeated_items := np.flatnonzero(np.bincount(items.codes) > 1)):
        examples = format_values(items.ids.take(repeated_items).values.tolist())
        raise ValueError(f"item_proba= has several rows for the items {examples}")
    is_matched = votes.item_ids.find_codes(items.ids.values) >= 0
    if not is_matched.any():
        report_unmatched("item_proba", items.ids.values, is_matched)
    if not (key_names or table.has_row_ids or is_matched.sum() == votes.n_items):
        raise ValueError("the row numbers of item_proba= are not the item ids; add a column item")
    labels = [name.removeprefix("proba_") for name in names]
    return ItemProba(items, labels, proba.compress(is_filled, axis=1))


def align_evidence(votes: Votes, classes: Ids) -> Evidence:
    """Index the evidence of `votes` by `classes` and by the edges of its graph."""
    proba = _align_proba(votes.item_proba, votes.item_ids, classes) if votes.item_proba else None
    if (table := votes.confidence_table) is None or table.confidence is None:
        return Evidence(proba, None)
    graph, answers = votes.graph, table.questions[votes.question].values
    labels = recode_column(answers, find_classes(votes.class_ids, answers.ids.values.tolist()))
    items = recode_to_ids(table.items, graph.items)
    workers = (
        recode_to_ids(table.workers, graph.workers) if table.workers else np.zeros_like(labels)
    )
    # Sums of a few single-precision values are exact, and so independent of the row order.
    values, totals = table.confidence.astype("f4"), np.zeros((2, graph.n_votes))
    _sum_by_edge(items, workers, labels, values, graph.by_item.arrays, totals)
    with np.errstate(invalid="ignore"):  # A vote with no stated confidence gets NaN.
        return Evidence(proba, totals[0] / totals[1])


def _align_proba(item_proba: ItemProba, items: Ids, classes: Ids) -> FloatArray:
    """Return classes × items, with NaN for an item that `item_proba` lacks."""
    codes, labels = find_classes(classes, item_proba.labels), item_proba.labels
    if unknown_labels := list(compress(labels, codes < 0)):
        raise ValueError(
            f"item_proba= has the columns {format_values(unknown_labels)}, which are not among "
            f"the classes {format_values(classes.values.tolist())}; rename them, or pass classes="
        )
    if len(set(codes)) < len(codes):
        raise ValueError(f"item_proba= has two columns for one class: {format_values(labels)}")
    proba = np.full((len(classes), len(items)), np.nan)
    columns = recode_to_ids(item_proba.items, items)
    proba[:, columns] = 0
    proba[codes[:, None], columns] = item_proba.values
    return proba


@kernel
def _sum_by_edge(
    items: Array, workers: Array, labels: Array, values: Array, csr: CSRArrays, totals: Array
) -> None:
    """Add each row's value to the edges that have its item, worker and label, if any do."""
    indptr, edges, shift = csr
    sums, counts = totals[0], totals[1]
    for row in range(len(items)):
        if min(items[row], workers[row], labels[row]) < 0 or np.isnan(values[row]):
            continue
        edge, end = signed(workers[row]) << shift | labels[row], signed(indptr[items[row] + 1])
        low, high = signed(indptr[items[row]]), end
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if edges[middle] < edge else (low, middle)
        if low < end and edges[low] == edge:
            sums[low] += values[row]
            counts[low] += 1
    for item in range(len(indptr) - 1):  # Equal edges, as of anonymous votes, share their mean.
        for index in range(signed(indptr[item]) + 1, signed(indptr[item + 1])):
            if edges[index] == edges[index - 1]:
                sums[index], counts[index] = sums[index - 1], counts[index - 1]
