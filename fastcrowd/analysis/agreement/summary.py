"""The agreement statistics of a question, and the function that computes them."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_choice, check_count, format_values
from fastcrowd.analysis.agreement import coefficients
from fastcrowd.analysis.agreement.coefficients import ItemSums
from fastcrowd.analysis.agreement.kappa import build_pair_table
from fastcrowd.analysis.groups import compute_percentile_interval
from fastcrowd.analysis.inputs import Questions, Source, get_votes, resolve_source
from fastcrowd.data import scales
from fastcrowd.data.questions import concatenate_tables, map_questions
from fastcrowd.data.votes import MultiQuestionSelector, Votes
from fastcrowd.encoding import Ids
from fastcrowd.fit.result import Result
from fastcrowd.graph import Graph, merge_repeats
from fastcrowd.graph.ratings import Ratings
from fastcrowd.io.options import SCALES, Scale
from fastcrowd.spans.metrics import SpanAgreement, compute_agreement
from fastcrowd.spans.result import SpanResult

# Krippendorff's thresholds for tentative conclusions and for reliable ones.
_ALPHA_THRESHOLDS, _VERDICTS = (0.667, 0.8), ("poor", "fair", "good")


class Agreement:
    """The agreement statistics of one question.

    Attributes
    ----------
    raw : float
        The proportion of an item's pairs of votes that agree, averaged over the items.
    alphas, alpha_intervals : dict
        Krippendorff's alpha and its 95% bootstrap interval, by level. Numbers that may be ratings
        or class codes have two levels. `alpha` and `alpha_interval` are the values at `level`.
    icc : dict
        For ratings, the intraclass correlations "ICC(1,1)", "ICC(A,1)" and "ICC(C,1)" of one
        rating, and "ICC(1,k)", "ICC(A,k)" and "ICC(C,k)" of an item's mean.
    n_items : int
        The number of items with at least two votes. Other items are ignored.
    undefined : dict
        The reason for each statistic that is NaN, such as `fleiss_kappa`, by name.
    """

    def __init__(
        self, source: Source, level: Scale | None, order: Sequence[object] | None, seed: int
    ) -> None:
        self._votes = votes = get_votes(source)
        level = level or (None if order is None else "ordinal")
        levels = [level] if level else _infer_levels(source)
        self.level, values = levels[0], _get_scale_values(votes, levels[-1], order)
        graphs = [part.graph for part in votes.get_parts()]
        self._graphs = list(map(merge_repeats, graphs)) if votes.has_workers else graphs
        self._counts = counts = list(map(_count_votes, self._graphs))
        degrees = np.array([table.sum(axis=1) for table in counts])
        sums_by_level = {"nominal": list(map(ItemSums, counts, degrees, degrees, strict=True))}
        self.icc: dict[str, float] = {}
        if len(values):
            ratings = Ratings.from_graph(votes.graph, values, None, votes.has_workers)
            self.icc = coefficients.compute_icc(ratings)
        if levels[-1] == "ordinal":
            ranks = coefficients.compute_midranks(counts[0].sum(axis=0), values)
            csr = self._graphs[0].by_item
            sums_by_level["ordinal"] = [coefficients.sum_values(csr, ranks[csr.labels])]
            values = _rank_grades(votes.class_ids, values) if order is None else values
        elif levels[-1] == "interval":  # `merge_repeats` drops ties, which ratings average.
            sums_by_level["interval"] = [coefficients.sum_values(ratings.by_item, ratings.values)]
            degrees = sums_by_level["interval"][0].degrees[None]
        self._kappa_values = values  # Of each class, for the weighted kappas.

        is_paired = degrees.max(axis=0) > 0
        alphas = coefficients.resample_alphas([sums_by_level[k] for k in levels], is_paired, seed)
        self.n_items = int(is_paired.sum())
        self.undefined = _explain_undefined(degrees[degrees > 0], self.n_items, alphas[0, 0])
        self.alphas = dict(zip(levels, alphas[0].tolist(), strict=True))
        bounds = compute_percentile_interval(alphas).T
        if "alpha_interval" in self.undefined:
            bounds = np.full_like(bounds, np.nan)
        self.alpha_intervals = dict(zip(levels, map(tuple, bounds.tolist()), strict=True))
        self.alpha: float = self.alphas[self.level]
        self.alpha_interval: tuple[float, float] = self.alpha_intervals[self.level]
        self.raw, kappa = coefficients.compute_fleiss_kappa(sums_by_level["nominal"])
        self.fleiss_kappa = np.nan if "fleiss_kappa" in self.undefined else kappa

    @property
    def verdict(self) -> str:
        """Alpha as "good" (from 0.8), "fair" or "poor" (under 0.667); empty if it is undefined."""
        if "alpha" in self.undefined:
            return ""
        verdicts = [_VERDICTS[bisect(_ALPHA_THRESHOLDS, alpha)] for alpha in self.alphas.values()]
        if len(set(verdicts)) == 1:
            return verdicts[0]
        return "{} as classes, but {} as ratings".format(*verdicts)

    def table(self) -> pd.DataFrame:
        """Return the statistics as a frame with one row."""
        low, high = self.alpha_interval
        row = {"items": self.n_items, "level": self.level, "alpha": self.alpha}
        row |= {"alpha_low": low, "alpha_high": high}
        row |= {f"{level}_alpha": self.alphas[level] for level in self.alphas.keys() - {self.level}}
        return pd.DataFrame([row | {"raw": self.raw, "fleiss_kappa": self.fleiss_kappa} | self.icc])

    def by_class(self) -> pd.DataFrame:
        """Compute the agreement on each class or option against the rest.

        Returns
        -------
        pandas.DataFrame
            The columns class, votes, share, agreement and alpha. `agreement` is the probability
            that another vote on the same item matches a vote for this class.
        """
        if self._votes.infer_scale() == "interval" and self.level == "interval":
            raise ValueError("the interval scale has no classes; for codes, pass scale='nominal'")
        parts = list(map(coefficients.compute_class_columns, self._counts))
        columns = {name: self._votes.join_parts([p[name] for p in parts]) for name in parts[0]}
        return pd.DataFrame({"class": self._votes.class_ids.to_pandas()} | columns)

    def pairs(self, min_items: int = 10) -> pd.DataFrame:
        """Compute Cohen's kappa for each pair of workers with at least `min_items` common items.

        Returns
        -------
        pandas.DataFrame
            The columns worker, other, items, agreement, cohen_kappa and undefined (the reason for
            a NaN), and for ratings linear_kappa and quadratic_kappa. The limit is 5,000,000 rows.
        """
        check_count("min_items", min_items)
        self._votes.require_workers("agreement between pairs")
        return build_pair_table(self._graphs, min_items, self._kappa_values)

    def __repr__(self) -> str:
        def format_line(title: str, name: str, text: str) -> str:
            reason = self.undefined.get(name)
            return f"{title}: undefined, as {reason}" if reason else f"{title}: {text}"

        lines = [format_line("raw agreement", "raw", f"{self.raw:.1%}")]
        for level, alpha in self.alphas.items():
            lines += [format_line(f"Krippendorff's alpha ({level})", "alpha", f"{alpha:.3f}")]
            if level == self.level:
                bounds = "{:.3f} to {:.3f}".format(*self.alpha_interval)
                lines += [format_line("its 95% interval", "alpha_interval", bounds)]
        if self.level == "nominal":
            lines += [format_line("Fleiss' kappa", "fleiss_kappa", f"{self.fleiss_kappa:.3f}")]
        for form, title in ("1", "ICC (one-way)"), ("A", "ICC (absolute agreement)"):
            if self.level != "nominal" and not np.isnan(single := self.icc[f"ICC({form},1)"]):
                mean = self.icc[f"ICC({form},k)"]
                lines += [f"{title}: {single:.3f} for one rating, {mean:.3f} for an item's mean"]
        verdict = f" is {self.verdict}" if self.verdict else ""
        return "\n  ".join([f"agreement on {self.n_items:,} items{verdict}", *lines])


class Agreements(dict[Any, Agreement]):
    """An `Agreement` for each question. Its tables start with the column `question`."""

    def table(self) -> pd.DataFrame:
        return concatenate_tables({name: part.table() for name, part in self.items()})

    def by_class(self) -> pd.DataFrame:
        names = [name for name, part in self.items() if part.level != "interval"] or list(self)
        return concatenate_tables({name: self[name].by_class() for name in names})

    def pairs(self, min_items: int = 10) -> pd.DataFrame:
        return concatenate_tables({name: part.pairs(min_items) for name, part in self.items()})

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {part!r}" for name, part in self.items())


@overload
def agreement(votes: SpanResult) -> SpanAgreement: ...  # type: ignore[overload-overlap]
@overload
def agreement(votes: Questions, level: Scale | None = None, **options: Any) -> Agreements: ...
@overload
def agreement(
    votes: object, level: Scale | None = None, *, label: MultiQuestionSelector, **options: Any
) -> Agreements: ...
@overload
def agreement(votes: object, level: Scale | None = None, **options: Any) -> Agreement: ...
def agreement(
    votes: object,
    level: Scale | None = None,
    *,
    order: Sequence[object] | None = None,
    seed: int = 0,
    **options: Any,
) -> Agreement | Agreements | SpanAgreement:
    """Compute raw agreement, Krippendorff's alpha, the kappas, and for ratings the ICC.

    Parameters
    ----------
    votes : Votes, Result, Results, SpanResult, frame or path
        For spans, it returns the exact and overlap F1 between workers.
        For multi-label answers, the observed and expected disagreements are summed over options.
    level : {"nominal", "ordinal", "interval"}, optional
        The distance metric of alpha. The default is the scale of the votes.
    order : sequence, optional
        The classes from lowest to highest, if they are strings with no declared order.
    seed : int
        The seed of the bootstrap.
    **options
        For a frame or a path, the options of `read_votes`.

    Returns
    -------
    Agreement or Agreements
        For several questions, a dict of `Agreement` by question that has the same methods.

    Examples
    --------
    >>> votes = Votes([1, 1, 2, 2, 3, 3, 4, 4], list("abababab"), [1, 1, 2, 2, 3, 3, 3, 2])
    >>> agreement(votes).raw, round(agreement(votes, "interval").alpha, 3)
    (0.75, 0.821)
    """
    check_choice("level", level, (None, *SCALES))
    check_count("seed", seed, 0)
    if isinstance(votes, SpanResult):
        return compute_agreement(votes.job)
    source = resolve_source(votes, **options)
    if not isinstance(source, Mapping):
        return Agreement(source, level, order, seed)
    return Agreements(map_questions(lambda q: Agreement(source[q], level, order, seed), source))


def _count_votes(graph: Graph) -> csr_array:
    """Return items × classes, without the items that have a single vote."""
    degrees = graph.by_item.degrees
    return graph.build_label_table(np.repeat(degrees > 1, degrees))


def _infer_levels(source: Source) -> list[Scale]:
    """Return the level of the scale, or two levels if the labels may be codes or grades."""
    votes = get_votes(source)
    scale = votes.scale
    if isinstance(source, Result) and source.scale != "nominal":
        scale = scale or (source.scale if scales.to_numbers(votes.class_ids) is not None else None)
    if scale := scale or votes.infer_scale():
        return [scale]
    return ["nominal", "ordinal"] if votes.may_be_grades else ["nominal"]


def _get_scale_values(votes: Votes, level: Scale, order: Sequence[object] | None) -> FloatArray:
    """Return each class's value on the scale, or no values at the nominal level."""
    classes = votes.class_ids
    if level == "nominal":
        if order is not None:
            raise ValueError("nominal classes have no order; omit order= or level='nominal'")
        return np.empty(0)
    if votes.is_multilabel:
        raise ValueError(f"multi-label answers require level='nominal', not {level!r}")
    names = format_values(classes.values[:11].tolist(), 10)
    if order is None:
        if not votes.is_ordered and scales.to_numbers(classes) is None:
            raise ValueError(f"{names} are not numeric; list them from lowest to highest in order=")
        return scales.get_scale_values(classes)
    codes = classes.find_codes(order)
    if sorted(codes[codes >= 0]) != list(range(len(classes))):
        raise ValueError(f"order must list each class once: {names}")
    return np.flatnonzero(codes >= 0)[np.argsort(codes[codes >= 0])].astype(float)


def _rank_grades(classes: Ids, values: FloatArray) -> FloatArray:
    """Return each class's rank among all declared grades, including those without votes."""
    if getattr(classes.dtype, "ordered", False):
        return classes.dtype.categories.get_indexer(classes.values).astype(float)
    return np.argsort(np.argsort(values)).astype(float)


def _explain_undefined(degrees: IntArray, n_items: int, alpha: float) -> dict[str, str]:
    names = ["raw", "alpha", "alpha_interval", "fleiss_kappa"]
    if not n_items:
        return dict.fromkeys(names, "no item has votes from two workers")
    if np.isnan(alpha):
        return dict.fromkeys(names[1:], "all votes are the same, so chance explains them")
    reasons = {}
    if n_items == 1:
        reasons["alpha_interval"] = "there is only one item to resample"
    if degrees.min() < degrees.max():
        reasons["fleiss_kappa"] = (
            f"it requires the same number of votes on each item, not {degrees.min():,.0f} "
            f"to {degrees.max():,.0f}; alpha does not"
        )
    return reasons
