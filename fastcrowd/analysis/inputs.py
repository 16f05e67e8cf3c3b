"""The votes and results that the analyses take, and the item tables that they return."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fastcrowd._runtime.arrays import IntArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.data.sources import to_votes
from fastcrowd.data.votes import Votes
from fastcrowd.fit.result import Result, Results

type Source = Votes | Result
type Questions = Mapping[Any, Source]


def check_result(result: object) -> None:
    """Raise `TypeError` unless `result` is the in-memory result of one question."""
    if isinstance(result, Results):
        raise TypeError(f"expected one question; pass results[name] for {format_values(result)}")
    if type(result).__module__.startswith("fastcrowd.fit.distributed"):  # Importing it needs Dask.
        raise TypeError("result must be computed on one machine; aggregate frame.compute() instead")
    if not isinstance(result, Result):
        kind = type(result).__name__
        raise TypeError(f"expected a Result, not {kind}; pass fastcrowd.aggregate(votes)")


def resolve_source(source: object, **options: Any) -> Source | Questions:
    """Return a result unchanged, and anything else as `Votes` or a dict of them by question."""
    return source if isinstance(source, Result | Results) else to_votes(source, **options)


def get_votes(source: Source) -> Votes:
    return source.votes if isinstance(source, Result) else source


def tabulate_items(votes: Votes, items: IntArray, columns: dict[str, Any]) -> pd.DataFrame:
    """Return the key and kept columns of `items`, followed by `columns`, which align with those."""
    table = pd.DataFrame(votes.item_columns.prepend_to(dict.fromkeys(columns, 0)))
    return table.take(items).reset_index(drop=True).assign(**columns)
