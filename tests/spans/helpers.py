"""Conversions between span tables and plain tuples."""

import pandas as pd

COLUMNS = ["item", "worker", "start", "end", "label"]


def build_frame(rows):
    """Build a table of spans. A row of only an item and a worker is an empty annotation."""
    return pd.DataFrame([dict(zip(COLUMNS, row, strict=False)) for row in rows], columns=COLUMNS)


def to_tuples(table, columns=("item", "start", "end", "label")):
    return list(table.dropna(subset="start")[list(columns)].itertuples(index=False, name=None))


def get_spans(result):
    return to_tuples(result.span_table())
