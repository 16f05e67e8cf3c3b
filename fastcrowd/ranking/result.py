"""`rank_items`, and the `Ranking` that it returns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fastcrowd._runtime.arrays import IntArray
from fastcrowd._runtime.errors import check_count, check_flag, check_number, warn
from fastcrowd._runtime.formatting import format_count
from fastcrowd._runtime.threads import limit_threads
from fastcrowd.encoding import Encoded, Ids, recode_column
from fastcrowd.io.formats.frames import FrameReader
from fastcrowd.io.options import as_list
from fastcrowd.ranking import reading
from fastcrowd.ranking.bradley_terry import BradleyTerryFit, fit_bradley_terry
from fastcrowd.ranking.graph import OUTCOMES, TIE, ComparisonGraph, Comparisons
from fastcrowd.ranking.intervals import Intervals, compute_intervals
from fastcrowd.ranking.selection import select_pairs
from fastcrowd.ranking.workers import WorkerEstimates, estimate_workers

_READING_OPTIONS = {"abstain", "exclude_workers", "worker_per_file"}
_READING_OPTIONS |= {"format", "header", "sheet", "encoding"}
_RANK_DECIMALS = 7


def rank_items(
    comparisons: Any,
    *,
    left: Any = None,
    right: Any = None,
    label: Any = None,
    worker: Any = None,
    covariates: str | Sequence[str] | None = None,
    cluster_by: Any = None,
    side_bias: bool | None = None,
    regularization: float = 1.0,
    threads: int | None = None,
    **options: Any,
) -> Ranking:
    """Score and rank items from pairwise comparisons, with the Bradley-Terry model.

    Parameters
    ----------
    comparisons : frame, path, list of paths or Votes
        A row for each comparison, in any format that `aggregate` reads.
    left, right, label, worker : str, optional
        Column names, which are detected if they are standard. A label is "left", "right", "tie",
        the winner's name, "model_a", "model_b" or "tie (bothbad)". `worker=False` ignores workers.
    covariates : list of str, optional
        Numeric columns whose effect is removed from the scores, each a difference between the
        left and the right item, such as in response length.
    cluster_by : str, optional
        A column, such as the prompt or the worker, within whose values comparisons are correlated.
        It only affects the intervals.
    side_bias : bool, optional
        Whether to estimate an advantage of the left side. By default it is estimated if
        `regularization` is positive and the items appear on both sides.
    regularization : float
        The number of drawn pseudo-comparisons per item. 0 gives maximum-likelihood scores.
    threads : int, optional
        The maximum number of threads. Results do not depend on it.
    **options
        `format`, `header`, `sheet`, `encoding`, `abstain`, `exclude_workers` and
        `worker_per_file`, as in `read_votes`.

    Returns
    -------
    Ranking

    Examples
    --------
    >>> log = {"left": ["a", "b", "c"], "right": ["b", "c", "a"], "label": ["a", "b", "a"]}
    >>> rank_items(log).item_table()["item"].tolist()
    ['a', 'b', 'c']
    """
    if unknown_options := sorted(options.keys() - _READING_OPTIONS):
        raise TypeError(f"rank_items() got an unexpected keyword argument {unknown_options[0]!r}")
    check_number("regularization", regularization, 0)
    check_flag("side_bias", side_bias or False)
    columns = {"left": left, "right": right, "label": label, "worker": worker}
    selection = reading.ComparisonOptions(
        **columns, **options, covariates=as_list(covariates), cluster_by=cluster_by
    )
    with limit_threads(threads):
        rows = reading.read_comparisons(comparisons, selection)
        fit = fit_bradley_terry(ComparisonGraph(rows), regularization, side_bias)
    if (component_count := len(fit.graph.component_sizes)) > 1:
        warn(
            f"The items form {component_count:,} components that were never compared with each "
            "other. Scores and ranks are relative to an item's own component."
        )
    return Ranking(rows, fit, columns, threads)


class Ranking:
    """The result of `rank_items`. Intervals and worker estimates are computed on first use.

    Examples
    --------
    >>> rank_items({"left": ["a"], "right": ["b"], "label": ["tie"]}).scores.to_dict()
    {'a': 0.0, 'b': 0.0}
    """

    def __init__(
        self, rows: Comparisons, fit: BradleyTerryFit, columns: dict[str, Any], threads: int | None
    ) -> None:
        self._comparisons, self._fit, self._graph = rows, fit, fit.graph
        self._selectors, self._threads = columns, threads

    def __repr__(self) -> str:
        comparisons = format_count(len(self._comparisons.left), "comparison")
        return f"<Ranking of {format_count(self._graph.n_items, 'item')} from {comparisons}>"

    @property
    def scores(self) -> pd.Series:
        """Each item's score in log odds, with a mean of zero in each component."""
        index = pd.Index(self._graph.items.to_pandas(), name="item")
        return pd.Series(self._fit.scores, index, name="score", copy=True)

    @property
    def has_workers(self) -> bool:
        """Whether the comparisons name their workers."""
        return self._comparisons.workers is not None

    def item_table(self) -> pd.DataFrame:
        """Return the scores and ranks with 95% intervals, sorted by component and rank."""
        scores, graph, intervals = self._fit.scores, self._graph, self._intervals
        half_widths = intervals.half_widths[: graph.n_items]
        by_component = pd.Series(scores.round(_RANK_DECIMALS)).groupby(graph.components)
        ranks = by_component.rank(method="min", ascending=False).to_numpy(np.int64)
        columns = {
            "item": graph.items.to_pandas(),
            "score": scores,
            "score_low": scores - half_widths,
            "score_high": scores + half_widths,
            "rank": ranks,
            "rank_low": np.minimum(intervals.rank_low, ranks),
            "rank_high": np.maximum(intervals.rank_high, ranks),
            "comparison_count": graph.degrees.astype(np.int64),
            "component": graph.components,
        }
        return pd.DataFrame(columns).sort_values(["component", "rank"], ignore_index=True)

    def coefficient_table(self) -> pd.DataFrame:
        """Return the side bias and each covariate's effect in log odds, with 95% intervals."""
        values = self._fit.coefficients
        half_widths = self._intervals.half_widths[self._graph.n_items :][: len(values)]
        columns = {"coefficient": values, "low": values - half_widths, "high": values + half_widths}
        return pd.DataFrame({"feature": self._fit.feature_names} | columns)

    def worker_table(self) -> pd.DataFrame:
        """Return each worker's comparison_count, reliability, side_bias and flag.

        Reliability is about 1 for an average worker and 0 for one who guesses. A positive side
        bias favors the left. The flag is "guessing", "always one side", "mostly wrong" or empty.
        """
        codes, ids = self._require_workers()
        columns = {"worker": ids.to_pandas(), "comparison_count": np.bincount(codes[codes >= 0])}
        return pd.DataFrame(columns | self._workers._asdict())

    def predict_proba(self, pairs: Any) -> pd.DataFrame:
        """Return the probabilities of left, right and tie for each row of the frame `pairs`.

        `pairs` has the columns of the comparisons. Workers and covariates are used if present.
        A row is NaN if an item is unknown or its two items are in different components.
        """
        table, fit, graph = FrameReader(pairs), self._fit, self._graph
        columns = reading.encode_roles(table, self._find_pair_columns(table.names))
        left, right = (_find_codes(graph.items, columns[role]) for role in ("left", "right"))
        covariates = np.zeros((len(left), len(graph.covariate_names)))
        for index, name in enumerate(graph.covariate_names):
            if column := columns.get(f"covariate {name}"):
                covariates[:, index] = np.append(column.ids.values, np.nan)[column.codes]

        margins = fit.compute_margins(left, right, covariates)
        proba = fit.compute_proba(margins)
        if "worker" in columns:
            codes = _find_codes(self._require_workers().ids, columns["worker"])
            reliability, side_bias, _ = self._workers
            log_odds = reliability[codes] * (margins - fit.side_bias) + side_bias[codes]
            log_odds = np.where(codes >= 0, log_odds, margins)
            proba[:TIE] = expit([log_odds, -log_odds]) * (1 - proba[TIE])
        is_unknown = (left < 0) | (right < 0) | (graph.components[left] != graph.components[right])
        if is_unknown.any():
            warn(
                f"The probabilities of {format_count(is_unknown.sum(), 'pair')} are NaN: an item "
                "is unknown, or the two items are in different components."
            )
            proba[:, is_unknown] = np.nan
        return pd.DataFrame(proba.T, table.get_row_ids(len(left)), OUTCOMES)

    def select_pairs(self, budget: int) -> pd.DataFrame:
        """Return the `budget` most useful next comparisons, as left, right and gain."""
        check_count("budget", budget)
        left, right, gains = select_pairs(self._fit, budget)
        to_ids = self._graph.items.to_pandas
        return pd.DataFrame({"left": to_ids(left), "right": to_ids(right), "gain": gains})

    def _find_pair_columns(self, names: list[str]) -> dict[str, str]:
        selectors = {role: n if n in names else None for role, n in self._selectors.items()}
        columns = {f"covariate {n}": n for n in self._graph.covariate_names if n in names}
        for side in "left", "right":
            columns[side] = reading.require_column(names, side, selectors[side])
        if self.has_workers and (name := reading.find_column(names, "worker", selectors["worker"])):
            columns["worker"] = name
        return columns

    def _require_workers(self) -> Encoded:
        if self._comparisons.workers is None:
            raise ValueError("The comparisons have no worker column; pass worker= to rank_items.")
        return self._comparisons.workers

    @cached_property
    def _intervals(self) -> Intervals:
        clusters = self._comparisons.clusters
        rows = None if clusters is None else self._comparisons.count_distinct(clusters)
        with limit_threads(self._threads):
            return compute_intervals(self._fit, rows)

    @cached_property
    def _workers(self) -> WorkerEstimates:
        workers = self._require_workers()
        rows = self._comparisons.count_distinct(workers)
        with limit_threads(self._threads):
            return estimate_workers(self._fit, rows, len(workers.ids))


def _find_codes(ids: Ids, column: Encoded) -> IntArray:
    return recode_column(column, ids.find_codes(column.ids.values).astype(np.int32))
