"""The HTML report on a labeling job."""

import warnings
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
lazy import jinja2

from fastcrowd import __version__
from fastcrowd._runtime.arrays import IntArray
from fastcrowd._runtime.errors import ConvergenceWarning, import_extra
from fastcrowd._runtime.formatting import format_count, truncate_value
from fastcrowd.data.questions import map_questions, split_gold
from fastcrowd.encoding.ids import to_canonical_text
from fastcrowd.fit.aggregation import aggregate
from fastcrowd.fit.result import Result, Results
from fastcrowd.io.export.outputs import check_output_path, open_output
from fastcrowd.plot import leaderboard
from fastcrowd.ranking.result import Ranking
from fastcrowd.reporting.figures import draw_figures, render_data_url
from fastcrowd.reporting.spans import collect_span_variables
from fastcrowd.reporting.statistics import CONFIDENCE, QuestionStatistics, list_rows
from fastcrowd.spans.result import SpanResult

_MAX_ROWS, _MAX_ROWS_PER_QUESTION = 200, 50
_MISSING = "–"
_TEMPLATES: dict[type, str] = {Ranking: "ranking.html", SpanResult: "spans.html"}


def report(
    source: object, path: str | PathLike[str], *, truth: object = None, **options: Any
) -> None:
    """Write a self-contained HTML page with recommended actions and the statistics behind them.

    Parameters
    ----------
    source : Result, Results, Ranking, SpanResult, Votes, frame or path
        A result, or votes, which are then aggregated.
    path : path
        The file to write. An existing file with data is replaced only if it is an HTML page.
    truth : dict, series, frame or path, optional
        True labels by item id to score on, which are held out of the fit. The default is the gold.
        A random sample also gives the class proportions, and corrects the workers' accuracies.
    **options
        For votes, the options of `aggregate`, such as `method` and `gold`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     report("examples/votes.csv", page := pathlib.Path(directory, "report.html"))
    ...     "Workers to review" in page.read_text("utf-8")
    True
    """
    template = _load_template(_TEMPLATES.get(type(source), "page.html"))
    check_output_path(path, "report")
    if isinstance(source, Result | Results | SpanResult) and options:
        raise TypeError(f"source is already a result; pass {next(iter(options))}= to aggregate")
    if isinstance(source, SpanResult):
        page = template.render(collect_span_variables(source, truth))
    elif isinstance(source, Ranking):
        if options or truth is not None:
            raise TypeError("the report on a ranking takes no truth= or other options")
        page = template.render(_collect_ranking_variables(source))
    else:
        result = source if isinstance(source, Result | Results) else aggregate(source, **options)
        # The original fit has already warned, so refits need not.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            page = template.render(questions=_collect_statistics(result, truth))
    with open_output(path, "report") as stream:
        stream.write(page.encode())


def _collect_ranking_variables(ranking: Ranking) -> dict[str, object]:
    items, flagged_workers = ranking.item_table(), pd.DataFrame()
    if ranking.has_workers:
        flagged_workers = ranking.worker_table().query("flag != ''").sort_values("reliability")
    return {
        "items": list_rows(items, _MAX_ROWS),
        "flagged": list_rows(flagged_workers, _MAX_ROWS),
        "component_count": items["component"].nunique(),
        "figure_url": render_data_url(partial(leaderboard, ranking)),
    }


def _collect_statistics(result: Result | Results, truth: object) -> list[QuestionStatistics]:
    if isinstance(result, Result):
        return [QuestionStatistics(result.votes.question, result, truth, _MAX_ROWS)]
    truths = split_gold(truth, result)
    statistics = map_questions(
        lambda q: QuestionStatistics(q, result[q], truths[q], _MAX_ROWS_PER_QUESTION), result
    )
    return list(statistics.values())


def _load_template(name: str) -> jinja2.Template:
    import_extra("jinja2", "plot")
    import_extra("matplotlib", "plot")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(format_count=format_count, range=_format_range, text=_format_text)
    environment.filters.update(number=_format_number, percent=_format_percent)
    variables = {"version": __version__, "confidence": CONFIDENCE, "draw_figures": draw_figures}
    return environment.get_template(name, globals=variables)


def _format_number(value: float, digits: int = 0) -> str:
    return _MISSING if pd.isna(value) else f"{value:z,.{digits}f}"


def _format_percent(proportion: float, digits: int = 0) -> str:
    return _MISSING if pd.isna(proportion) else f"{proportion:.{digits}%}"


def _format_range(counts: IntArray) -> str:
    minimum, median, maximum = map(_format_number, np.quantile(counts, [0, 0.5, 1]))
    return minimum if minimum == maximum else f"median {median}, from {minimum} to {maximum}"


def _format_text(value: object, max_length: int = 120) -> str:
    """Format a user's id, label or text as one line. The template escapes it."""
    if isinstance(value, tuple):
        value = ", ".join(map(str, value)) or "(nothing selected)"
    if pd.isna(value) is True:
        return _MISSING
    return truncate_value(" ".join(to_canonical_text(value).split()), max_length)
