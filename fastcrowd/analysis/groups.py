"""Items grouped by a key, or at random for the bootstrap, and the sums within each group."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array

from fastcrowd._runtime.arrays import BoolArray, FloatArray, IntArray
from fastcrowd._runtime.errors import format_values
from fastcrowd.data.gold import Gold
from fastcrowd.data.votes import Votes
from fastcrowd.encoding.ids import report_unmatched
from fastcrowd.fit.labels import encode_one_hot
from fastcrowd.io.options import as_list

_N_RESAMPLES = 2_000
# With more items, random groups of items are resampled, which bounds the cost. The interval's
# expected width is unchanged, and its noise rises by about 2%.
_MAX_RESAMPLED_GROUPS = 2_000


class Groups:
    """Each row's group. A row with the code −1 is in no group."""

    def __init__(self, codes: IntArray, n_groups: int) -> None:
        self.codes, self.n_groups = codes, n_groups
        self.sizes = np.bincount(codes[codes >= 0], minlength=n_groups)[:, None]

    @classmethod
    def from_size(cls, n_rows: int) -> Groups:
        """Assign all rows to one group."""
        return cls(np.zeros(n_rows, np.int64), 1)

    @classmethod
    def for_bootstrap(cls, n_rows: int, rng: np.random.Generator) -> Groups:
        """Assign the rows to the units that `draw_weights` resamples."""
        if n_rows <= _MAX_RESAMPLED_GROUPS:
            return cls(np.arange(n_rows), max(n_rows, 1))
        return cls(rng.permutation(n_rows) % _MAX_RESAMPLED_GROUPS, _MAX_RESAMPLED_GROUPS)

    @cached_property
    def membership(self) -> csc_array:
        """Groups × rows. Its product with a dense or sparse table gives the sums by group."""
        return encode_one_hot(self.codes, self.n_groups).T

    def select_rows(self, rows: IntArray | BoolArray) -> Groups:
        return Groups(self.codes[rows], self.n_groups)

    def mask_rows(self, is_member: BoolArray) -> Groups:
        return Groups(np.where(is_member, self.codes, -1), self.n_groups)

    def compute_sums(self, table: csr_array) -> FloatArray:
        return (self.membership @ table).toarray()

    def compute_means(self, table: csr_array) -> FloatArray:
        """The mean of an empty group is 0."""
        return self.compute_sums(table) / np.maximum(self.sizes, 1)

    def compute_covariances(self, x: csr_array, y: csr_array) -> FloatArray:
        return self.compute_means(x * y) - self.compute_means(x) * self.compute_means(y)

    def draw_weights(self, rng: np.random.Generator) -> FloatArray:
        """Return resamples × groups of draw counts. Row 0 has ones, for the point estimate."""
        weights = np.ones((1 + _N_RESAMPLES, self.n_groups))
        for batch in np.array_split(weights[1:], 20):  # A batch's draws fit in the cache.
            draws = rng.integers(self.n_groups, size=batch.shape)
            draws += self.n_groups * np.arange(len(batch))[:, None]
            batch[:] = np.bincount(draws.ravel(), minlength=batch.size).reshape(batch.shape)
        return weights


def group_items(votes: Votes, by: Any) -> tuple[pd.DataFrame, Groups]:
    """Return each group's key as a row, and the groups. Items with no key form the last group."""
    if by is None:
        return pd.DataFrame(index=[0]), Groups.from_size(votes.n_items)
    item_columns = votes.item_columns.prepend_to({})
    are_strings = isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)
    are_names = are_strings and (len(by) != votes.n_items or set(by) <= item_columns.keys())
    if isinstance(by, str) or are_names:
        canonical = {name.casefold(): name for name in item_columns}  # As `keep=` matches them.
        names = [n if n in item_columns else canonical.get(n.casefold(), n) for n in as_list(by)]
        if missing_names := [name for name in names if name not in item_columns]:
            raise ValueError(
                f"there is no column {format_values(missing_names)} to group by among "
                f"{format_values(item_columns, 20)}; read it with the votes by listing it in keep="
            )
        columns = {"group" if len(names) == 1 else name: item_columns[name] for name in names}
    elif isinstance(by, Mapping | pd.Series):
        assignment = Gold.from_source(by, "by")
        codes, is_matched = assignment.match_items(votes.item_ids)
        if not is_matched.any():  # `by` may also cover items that have no votes.
            report_unmatched("by", assignment.items, is_matched)
        columns = {"group": pd.Series(assignment.labels).array.take(codes, allow_fill=True)}
    elif np.shape(by) == (votes.n_items,):
        columns = {"group": np.asarray(by)}
    else:
        raise TypeError(
            "by must be a kept column's name, a dict or Series by item id, "
            f"or an array of length {votes.n_items:,} in the order of result.items"
        )
    row_groups = pd.DataFrame(columns).groupby(list(columns), dropna=False, observed=True)
    keys = row_groups.size().index.to_frame(index=False)
    return keys, Groups(row_groups.ngroup().to_numpy(), len(keys))


def compute_percentile_interval(resampled: FloatArray) -> FloatArray:
    """Return each column's 95% bounds, from a row for each row of weights. NaN is ignored."""
    return pd.DataFrame(resampled[1:]).quantile([0.025, 0.975]).to_numpy()
