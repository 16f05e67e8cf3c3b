"""Detection of workers with correlated errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fastcrowd._runtime.errors import format_values
from fastcrowd.analysis import worker_pairs
from fastcrowd.analysis.dependence import classes, ratings
from fastcrowd.analysis.inputs import Questions, Source, get_votes, resolve_source
from fastcrowd.fit.aggregation import aggregate
from fastcrowd.fit.result import Result
from fastcrowd.graph import Graph
from fastcrowd.workers.accuracy import is_random_sample
from fastcrowd.workers.reference_model import ReferenceModel
from fastcrowd.workers.statistics import select_discoveries


@dataclass(frozen=True, eq=False, repr=False)
class Dependence:
    """The dependence between the workers of one question.

    Attributes
    ----------
    pairs : pandas.DataFrame
        A row for each pair of workers with significantly correlated errors, the strongest first.
    groups : list of list
        The connected components of those pairs, the largest first.
    n_workers : int
        The number of workers who voted.
    effective_workers : float
        The equivalent number of independent workers.
    is_upper_bound : bool
        True without a random sample of gold, since errors common to all workers are then hidden.
    error_correlation : float
        The error correlation between all workers that `pairs` does not explain.
    n_compared : int
        The number of pairs with enough common items to be tested.
    """

    pairs: pd.DataFrame
    groups: list[list[Any]]
    n_workers: int
    effective_workers: float
    is_upper_bound: bool
    error_correlation: float
    n_compared: int

    def __repr__(self) -> str:
        subject = "1 worker is" if self.n_workers == 1 else f"{self.n_workers:,} workers are"
        qualifier = "at most " if self.is_upper_bound else ""
        lines = [f"{subject} worth {qualifier}{self.effective_workers:,.1f} independent ones"]
        if self.is_upper_bound:
            lines += ["this is an upper bound: only random gold shows errors common to all workers"]
        if round(self.error_correlation, 2):
            lines += [f"correlation of the errors that all share: {self.error_correlation:.2f}"]
        if n_compared := self.n_compared:
            lines += [f"pairs who share errors: {len(self.pairs):,} of {n_compared:,} compared"]
        else:
            lines += ["no two workers share enough items to be compared"]
        lines += [f"group: {format_values(group, 10)}" for group in self.groups[:5]]
        return "\n  ".join(lines)


@overload
def dependence(source: Questions) -> dict[Any, Dependence]: ...  # type: ignore[overload-overlap]
@overload
def dependence(source: object) -> Dependence: ...
def dependence(source: object) -> Dependence | dict[Any, Dependence]:
    """Find workers with correlated errors, and estimate the effective number of workers.

    Copies form a majority and so appear accurate. The true classes are therefore re-estimated
    with similar workers deduplicated. Raters are compared with the other ratings of their items.

    Parameters
    ----------
    source : Result, Results, Votes, frame or path
        The votes. A result also supplies its gold.

    Returns
    -------
    Dependence or dict
        For several questions, a dict of `Dependence` by question.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> is_correct = np.random.default_rng(0).random((500, 5)) < 0.8
    >>> is_correct[:, 4] = is_correct[:, 3]
    >>> items, workers = np.indices(is_correct.shape).reshape(2, -1)
    >>> dependence(fc.Votes(items, workers, (items + is_correct.ravel()) % 2)).groups
    [[3, 4]]
    """
    source = resolve_source(source)
    if isinstance(source, Mapping):
        return {question: _compute_dependence(part) for question, part in source.items()}
    return _compute_dependence(source)


def _compute_dependence(source: Source) -> Dependence:
    votes = get_votes(source)
    votes.require_workers("dependence")
    are_ratings = votes.infer_scale() in ("ordinal", "interval")
    if isinstance(source, Result) and (source.has_scores or not are_ratings):
        result = source
    else:
        gold = source.input.gold if isinstance(source, Result) else None
        result = aggregate(votes, "mean" if are_ratings else "majority", gold=gold)

    graph: Graph
    if result.scale == "nominal":
        models = [ReferenceModel.from_graph(part.graph) for part in result.get_parts()]
        tables, counts = zip(*map(classes.find_candidate_pairs, models), strict=True)
        # For multi-label answers, keep each pair's option with the lowest p-value.
        pairs = pd.concat(tables).sort_values("p_value", kind="stable")
        pairs, n_tests = pairs.drop_duplicates(["worker", "other"]), sum(counts)
        graph, column, n_compared = models[0].graph, "error_kappa", max(counts)
        has_gold, authors = is_random_sample(models), votes.gold_authors
        estimates = [classes.estimate_error_correlation(m, has_gold, authors) for m in models]
        correlation = float(np.mean(estimates))
    else:
        pairs, n_tests = ratings.find_candidate_pairs(result)
        graph, column, n_compared = result.require_scores().ratings, "error_correlation", n_tests
        estimate = ratings.estimate_error_correlation(result)
        has_gold, correlation = estimate is not None, estimate or 0.0

    pairs = pairs[select_discoveries(pairs["p_value"].to_numpy(), n_tests)]
    pairs = pairs.sort_values(column, ascending=False, kind="stable", ignore_index=True)
    effective_workers, residual = _compute_effective_size(graph, pairs, pairs[column], correlation)
    return Dependence(
        pairs=worker_pairs.decode_workers(pairs, graph),
        groups=_find_groups(pairs, graph),
        n_workers=int((graph.worker_degrees > 0).sum()),
        effective_workers=effective_workers,
        is_upper_bound=not has_gold,
        error_correlation=residual,
        n_compared=n_compared,
    )


def _compute_effective_size(
    graph: Graph, pairs: pd.DataFrame, pair_correlations: pd.Series, mean_correlation: float
) -> tuple[float, float]:
    """Return Kish's effective size, and the mean correlation that `pairs` does not explain.

    A worker's weight is 1 / (1 + the sum of its correlations with the other votes on an item).
    """
    csr, size, degrees = graph.by_item, graph.n_workers, graph.worker_degrees
    members = np.concatenate([pairs["worker"], pairs["other"]])
    explained_sums = np.bincount(members, np.tile(pair_correlations * pairs["items"], 2), size)
    overlaps = np.bincount(csr.neighbours, np.repeat(csr.degrees - 1, csr.degrees), size)
    unexplained_sum = max(mean_correlation * overlaps.sum() - explained_sums.sum(), 0)
    residual = unexplained_sum / max(overlaps.sum() - explained_sums.sum(), 1)
    sums = (explained_sums + residual * (overlaps - explained_sums)) / np.maximum(degrees, 1)
    return float(((degrees > 0) / (1 + sums)).sum()), float(residual)


def _find_groups(pairs: pd.DataFrame, graph: Graph) -> list[list[Any]]:
    edges, size = (pairs["worker"], pairs["other"]), graph.n_workers
    adjacency = coo_array((np.ones(len(pairs)), edges), (size, size))
    members = pd.Series(np.union1d(*edges))
    groups = members.groupby(connected_components(adjacency, directed=False)[1][members])
    return sorted((graph.workers.values[g].tolist() for _, g in groups), key=len, reverse=True)
