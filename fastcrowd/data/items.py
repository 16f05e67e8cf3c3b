"""The user's item-level columns: those of a compound key, and those named in `keep=`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcrowd._runtime.arrays import IntArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.encoding import Encoded, Ids, concatenate_columns, recode_column, split_key
from fastcrowd.io.answers import Answers, KeptColumn

type Columns = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ItemColumns:
    """`key` names the components of tuple ids. Each column in `kept` has a row per item."""

    ids: Ids
    key: tuple[str, ...] = ()
    kept: dict[str, Encoded] = field(default_factory=dict)

    @classmethod
    def from_answers(cls, answers: Answers) -> ItemColumns:
        ids = answers.items.ids
        kept = {name: _reduce_by_item(ids, name, column) for name, column in answers.kept.items()}
        return cls(ids, answers.key, kept)

    @classmethod
    def merge_parts(cls, parts: Sequence[ItemColumns]) -> tuple[ItemColumns, list[IntArray]]:
        """Return the union of the parts' items, and the indices of each part's items in it."""
        first = parts[0]
        if all(part is first for part in parts):
            return first, [np.arange(len(first.ids))] * len(parts)
        codes, ids = concatenate_columns(
            [Encoded(np.arange(len(part.ids), dtype=np.int32), part.ids) for part in parts]
        )
        indices = np.split(codes, np.cumsum([len(part.ids) for part in parts[:-1]]))
        kept = {}
        for name in dict.fromkeys(name for part in parts for name in part.kept):
            sources = [index for index, part in enumerate(parts) if name in part.kept]
            items = Encoded(np.concatenate([indices[source] for source in sources]), ids)
            values = concatenate_columns([parts[source].kept[name] for source in sources])
            kept[name] = _reduce_by_item(ids, name, KeptColumn(items, values))
        return cls(ids, first.key, kept), indices

    def prepend_encoded(self, columns: Columns) -> Columns:
        """Return the key and kept columns, then `columns`. A name collision adds "_input"."""
        table: Columns = {} if self.key else {"item": self.ids}
        key_columns = zip(self.key, split_key(self.ids, len(self.key)), strict=True)
        for name, column in [*key_columns, *self.kept.items()]:
            while name in columns or name in table:
                name += "_input"
            table[name] = column
        return table | columns

    def prepend_to(self, columns: Columns) -> Columns:
        """Return `prepend_encoded(columns)` in a form that `pd.DataFrame` accepts."""
        return decode_columns(self.prepend_encoded(columns))


def decode_columns(columns: Columns) -> Columns:
    """Convert each column that is `Ids` or `Encoded` to a pandas array."""

    def decode_column(column: object) -> object:
        if isinstance(column, Encoded):
            return column.ids.to_pandas(column.codes)
        return column.to_pandas() if isinstance(column, Ids) else column

    return {name: decode_column(column) for name, column in columns.items()}


def recode_to_ids(column: Encoded, ids: Ids) -> IntArray:
    """Return the code in `ids` of each row of `column`, or -1."""
    if column.ids is ids:
        return column.codes
    return recode_column(column, ids.find_codes(column.ids.values))


def _reduce_by_item(ids: Ids, name: str, column: KeptColumn) -> Encoded:
    """Return each item's single value. Blanks are ignored: exports often fill only one row."""
    items, values = column
    indices = recode_to_ids(items, ids)
    is_filled = np.ones(len(values.ids) + 1, bool)
    is_filled[[-1, *values.ids.find_codes([""])]] = False
    rows = (indices >= 0) & is_filled[values.codes]
    indices, row_codes = indices[rows], values.codes[rows]
    codes = np.full(len(ids), -1, np.int32)
    codes[indices] = row_codes
    if len(conflicts := np.flatnonzero(codes[indices] != row_codes)):
        index, code = indices[conflicts[0]], row_codes[conflicts[0]]
        (item,) = ids.take(np.array([index])).values.tolist()
        examples = format_values(values.ids.take(np.array([code, codes[index]])).values.tolist())
        raise ValueError(
            f"the kept column {name!r} differs within the item {item!r} ({examples}); "
            "remove it from keep=, or add it to item= if these are different items"
        )
    return Encoded(codes, values.ids)
