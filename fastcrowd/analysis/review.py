"""Selection of items for an expert to check, and the sheet that lists them."""

import math
from itertools import islice, pairwise
from numbers import Integral
from os import PathLike

import numpy as np
import pandas as pd

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.errors import check_count, check_flag, check_number
from fastcrowd.analysis.budget.gain import compute_uncertainty
from fastcrowd.analysis.inputs import check_result, tabulate_items
from fastcrowd.encoding.ids import to_canonical_text
from fastcrowd.fit.result import Result, Results
from fastcrowd.io.export.review_sheets import Choices, write_sheet

_MIN_DEFAULT_SIZE, _DEFAULT_SAMPLE_SIZE = 50, 100
_MAX_LISTED_CLASSES = 20
_UNCERTAINTY_EXPONENT = 8
_BALANCE_EXPONENT = 0.5
_UNIFORM_PROPORTION = 0.2
_N_EVEN_DRAWS = 1_000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # Its multiples modulo 1 have a low discrepancy.


def review(
    result: Result | Results,
    path: str | PathLike[str] | None = None,
    *,
    size: float | None = None,
    random: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """List the items whose true labels would most improve all the labels.

    An expert fills in the sheet, which is then passed as `gold=`. Items are sampled with weights
    that rise with their error probability, so the first rows alone are also a useful sample.

    Parameters
    ----------
    result : Result or Results
        The return value of `aggregate`. Several questions add the column `question`.
    path : path, optional
        A .csv, .tsv, .xlsx or Label Studio .json file to write. A filled sheet is never replaced.
    size : int or float, optional
        The number of items, or if below 1 their proportion. The default is 10%, and at least 50.
    random : bool
        Draw a random sample for `prevalence` instead, by default of 100 items.
    seed : int
        The seed of the sample.

    Returns
    -------
    pandas.DataFrame
        The item's key and kept columns, votes, label, confidence (low and high on an interval
        scale), and an empty column truth. Gold items are excluded unless `random` is true.

    Examples
    --------
    >>> import fastcrowd as fc
    >>> votes = fc.Votes([1, 1, 1, 2, 2, 2], list("abcabc"), ["cat"] * 4 + ["dog"] * 2)
    >>> review(fc.aggregate(votes))[["item", "votes", "label", "truth"]]
       item             votes label truth
    0     2  dog (2), cat (1)   dog  None
    1     1           cat (3)   cat  None
    """
    results = result if isinstance(result, Results) else {None: result}
    check_flag("random", random)
    check_count("seed", seed, 0)
    tables, choices = [], []
    for question, part in results.items():
        check_result(part)
        uncertainty = compute_uncertainty(part)
        if random:
            ranking: IntArray = np.random.default_rng(seed).permutation(len(uncertainty))
        else:
            ranking = _sample_by_uncertainty(part, uncertainty, seed)
        if len(results) > 1:  # A form often asks a question about only some items.
            ranking = ranking[part.graph.by_item.degrees[ranking] > 0]
        items = ranking[: _resolve_size(size, len(uncertainty), random)]
        tables.append(_build_rows(part, items, uncertainty, question))
        choices += [Choices(part.classes.tolist(), part.votes.is_multilabel)] * len(items)
    sheet = pd.concat(tables, ignore_index=True)
    sheet["truth"] = sheet.pop("truth")  # Last, though questions may differ in their columns.
    if path is not None:
        write_sheet(sheet, choices, path)
    return sheet


def _sample_by_uncertainty(result: Result, uncertainty: FloatArray, seed: int) -> IntArray:
    """Order the items without gold as a weighted sample without replacement.

    The least confident items alone are mostly ties. They cannot reveal a confident majority that
    is wrong, and a correction that is fitted to them alone can harm the other labels.
    """
    items = np.flatnonzero(~result.is_gold)
    has_label = result.has_label[items]
    values = np.nan_to_num(uncertainty[items], posinf=0) * has_label
    values = values / (values.max(initial=0) or 1) + 1e-9
    weights = values**_UNCERTAINTY_EXPONENT
    if result.scale == "interval":
        strata = np.nan_to_num(result.labels[items])
    else:  # One class with many uncertain items must not fill the sheet.
        strata = result.get_parts()[0].codes[items] + 1
        weights /= np.bincount(strata, weights)[strata] ** _BALANCE_EXPONENT
    # Gold corrects only items about as confident as itself, so some draws are uniform.
    weights *= (1 - _UNIFORM_PROPORTION) * len(items) / (weights.sum() or 1)
    weights += _UNIFORM_PROPORTION
    # Each round has more gold, and so new random numbers.
    rng = np.random.default_rng([seed, len(items)])
    keys = rng.exponential(size=len(items)) / weights  # Sorted, they are a weighted sample.

    # The first draws are spread evenly over the labels and uncertainties, to lower the variance.
    order = np.lexsort((keys, values, strata))
    totals = np.cumsum(weights[order])
    points = (rng.random() + _GOLDEN_RATIO * np.arange(min(_N_EVEN_DRAWS, len(items)))) % 1
    drawn = pd.unique(order[np.searchsorted(totals, points * totals.max(initial=0))])
    keys[drawn] = np.arange(-len(drawn), 0)
    return items[np.argsort(np.where(has_label, keys, -np.inf), kind="stable")]


def choose_decimals(scores: FloatArray) -> int:
    """Return the number of decimals that resolves 1% of the scores' standard deviation."""
    deviation = pd.Series(scores).std()
    return max(round(2 - math.log10(deviation)), 0) if deviation > 0 else 2


def _resolve_size(size: float | None, n_items: int, random: bool) -> int:
    if size is None:
        return _DEFAULT_SAMPLE_SIZE if random else max(math.ceil(n_items / 10), _MIN_DEFAULT_SIZE)
    check_number("size", size, 0)
    if size == 0 or (size > 1 and size % 1):
        raise ValueError(f"size must be a number of items, or a proportion below 1, not {size}")
    is_proportion = size <= 1 and not isinstance(size, Integral)
    return math.ceil(round(size * n_items, 6)) if is_proportion else int(size)


def _build_rows(
    result: Result, items: IntArray, uncertainty: FloatArray, question: object
) -> pd.DataFrame:
    columns: dict[str, object] = {} if question is None else {"question": question}
    columns["votes"] = format_votes(result, items)
    if result.scale == "interval":
        scores = result.require_scores().scores
        estimates = {"label": scores.score, "low": scores.low, "high": scores.high}
        digits = choose_decimals(scores.score)
        columns |= {name: values[items].round(digits) for name, values in estimates.items()}
    else:
        columns["label"] = result.item_table()["label"].array[items]
        columns["confidence"] = (1 - uncertainty[items]).round(3)
    return tabulate_items(result.votes, items, columns | {"truth": None})


def format_votes(result: Result, items: IntArray) -> list[str]:
    """Summarize each item's votes, as in "cat (3), dog (1)", "red (3 of 4)" or "48, 52 (2)"."""
    votes = result.votes
    counts = votes.join_parts([part.graph.build_label_table()[items] for part in votes.get_parts()])
    rows, degrees = counts.tocoo().row, votes.answers.by_item.degrees[items]
    order = np.lexsort((counts.indices if result.has_scores else -counts.data, rows))
    names = map(to_canonical_text, votes.classes[counts.indices[order]].tolist())
    entries = list(zip(names, counts.data[order].astype(int).tolist(), strict=True))
    min_count = 2 if result.scale == "interval" else 1  # A lower count is not displayed.

    def format_item(bounds: tuple[int, int], degree: int) -> str:
        listed = entries[slice(*bounds)]
        if not listed:
            return f"nothing ({degree} of {degree})" if degree else "no vote"
        suffix, n_omitted = f" of {degree}" * votes.is_multilabel, len(listed) - _MAX_LISTED_CLASSES
        parts = (f"{name} ({n}{suffix})" if n >= min_count else name for name, n in listed)
        text = ", ".join(islice(parts, _MAX_LISTED_CLASSES))
        return f"{text} and {n_omitted} more" if n_omitted > 0 else text

    return list(map(format_item, pairwise(counts.indptr.tolist()), degrees.tolist(), strict=True))
