"""The plot of the worker table."""

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fastcrowd._runtime.errors import format_values
from fastcrowd._runtime.formatting import truncate_value
from fastcrowd.analysis.inputs import check_result
from fastcrowd.fit.result import Result
from fastcrowd.plot.axes import BLUE, GRAY, ORANGE, draw_message, prepare_axes

_FLAG_STYLES = {
    "": (BLUE, "o"),
    "guessing": (ORANGE, "s"),
    "always one answer": ("#805ad5", "D"),
    "mostly wrong": ("#c53030", "v"),
    "reversed": ("#c53030", "^"),
}
_CLASS_COLUMNS = ["votes", "accuracy", "accuracy_low", "accuracy_high"]
_RATING_COLUMNS = ["votes", "bias", "spread"]
_MAX_WORKERS = 1_000
_MAX_ANNOTATED = 12
_MAX_SPARSE_POINTS = 150


def workers(result: Result | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot each worker's accuracy with its 95% interval, or for ratings spread against bias.

    Parameters
    ----------
    result : Result or pandas.DataFrame
        One question's result, or rows of its worker table. At most 1,000 workers are shown.
        Without a random sample of gold, accuracy is measured as agreement with the crowd.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table, columns = _get_worker_table(result)
    metric_name = table.attrs.get("accuracy_means", "agreement with the crowd")
    table = table.dropna(subset=columns).sort_values("votes", ascending=False, kind="stable")
    title = "Workers"
    if len(table) > _MAX_WORKERS:  # The sample is densest among those with the most votes.
        title += f" ({_MAX_WORKERS:,} of {len(table):,} shown)"
        offsets = np.linspace(0, 1, _MAX_WORKERS) ** 4 * (len(table) - _MAX_WORKERS)
        table = table.iloc[np.arange(_MAX_WORKERS) + offsets.astype(int)]
    if table.empty:
        ax = prepare_axes(ax, title, "", "")
        return draw_message(ax, "No worker shares enough items with another.")
    if columns == _RATING_COLUMNS:
        ax = prepare_axes(ax, title, "bias (lower or higher than the others)", "spread")
        _draw_raters(ax, table)
    elif len(table) <= _MAX_ANNOTATED:
        _draw_worker_rows(ax := prepare_axes(ax, title, metric_name, "", percent="x"), table)
    else:
        _draw_by_votes(ax := prepare_axes(ax, title, "votes", metric_name, percent="y"), table)
    if (table["flag"] != "").any():
        ax.legend(loc="best", fontsize="small")
    return ax


def _draw_worker_rows(ax: Axes, table: pd.DataFrame) -> None:
    """Draw one row per worker, since workers with equal vote counts would overlap."""
    table = table.sort_values("accuracy", kind="stable").assign(row=np.arange(len(table)))
    colors = _draw_points(ax, table, "accuracy", "row")
    ax.hlines(table["row"], table["accuracy_low"], table["accuracy_high"], colors, alpha=0.5)
    names = [truncate_value(worker, 16) for worker in table["worker"]]
    ax.set_yticks(table["row"], names, parse_math=False)
    ax.set(xlim=(min(table["accuracy_low"].min(), 0.5) - 0.02, 1.01), ylim=(-0.7, len(table) - 0.3))


def _draw_by_votes(ax: Axes, table: pd.DataFrame) -> None:
    # Jitter separates workers with equal vote counts.
    votes, groups = table["votes"], table.groupby("votes")["votes"]
    x = votes * 1.1 ** ((groups.cumcount() + 0.5) / groups.transform("size") - 0.5)
    colors = _draw_points(ax, table.assign(x=x), "x", "accuracy")
    opacity = 0.12 if len(table) > _MAX_SPARSE_POINTS else 0.4
    ax.vlines(x, table["accuracy_low"], table["accuracy_high"], colors, linewidth=1, alpha=opacity)
    ax.set_ylim(-0.02, 1.02)
    if votes.max() > 10 * votes.min():
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.xaxis.set_minor_formatter("")
        if votes.max() < 1000 * votes.min():
            ax.locator_params(axis="x", subs=(1, 3))
    elif votes.nunique() == 1:
        ax.set_xticks([votes.max()])
    else:
        ax.locator_params(axis="x", integer=True)


def _draw_raters(ax: Axes, table: pd.DataFrame) -> None:
    ax.axvline(0, color=GRAY, linewidth=0.8, linestyle="--")
    _draw_points(ax, table, "bias", "spread")
    # The range is at least the median spread, so that a negligible bias is drawn near zero.
    limit = max(1.2 * table["bias"].abs().max(), table["spread"].median() / 2) or 1
    ax.set(xlim=(-limit, limit), ylim=(0, 1.1 * table["spread"].max() or 1))
    if len(table) <= _MAX_ANNOTATED:
        for worker, x, y in table[["worker", "bias", "spread"]].itertuples(index=False):
            name = truncate_value(worker, 16)
            text = ax.annotate(name, (x, y), (5, -3), textcoords="offset points")
            text.set(fontsize="small", parse_math=False)


def _draw_points(ax: Axes, table: pd.DataFrame, x: str, y: str) -> list[str]:
    """Draw each flag's workers, and return each row's color."""
    size = 8 if len(table) > _MAX_SPARSE_POINTS else 26
    styles = {flag: _FLAG_STYLES.get(flag, (GRAY, "X")) for flag in table["flag"]}
    for flag, rows in table.groupby("flag"):
        (color, marker), label = styles[flag], flag or "not flagged"
        ax.scatter(rows[x], rows[y], size, color, marker=marker, linewidth=0, zorder=3, label=label)
    return [styles[flag][0] for flag in table["flag"]]


def _get_worker_table(source: Result | pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the worker table, and the names of the numeric columns to plot."""
    if not isinstance(source, pd.DataFrame):
        check_result(source)
        source = source.worker_table()
    table = source if "worker" in source else source.reset_index()
    has_accuracy = "accuracy" in table and table["accuracy"].notna().any()
    columns = _RATING_COLUMNS if "bias" in table and not has_accuracy else _CLASS_COLUMNS
    missing_columns = [name for name in ("worker", "flag") if name not in table]
    missing_columns += [name for name in columns if name not in table.select_dtypes("number")]
    if missing_columns:
        raise ValueError(
            f"result is not a worker table: the columns {format_values(missing_columns, 6)} "
            "are missing or have the wrong dtype; pass a Result, or rows of its worker_table()"
        )
    return table.astype({"flag": object}).fillna({"flag": ""}), columns  # CSV reads "" as NaN.
