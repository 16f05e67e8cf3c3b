"""Colors and axes setup that the plots share."""

import numpy as np
lazy from matplotlib.axes import Axes

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.errors import import_extra

BLUE, ORANGE, GRAY = "#2b6cb0", "#dd8a1e", "#718096"
_MAX_POINTS = 1_500


def prepare_axes(ax: Axes | None, title: str, xlabel: str, ylabel: str, percent: str = "") -> Axes:
    """`percent` lists the axes that show proportions: "x", "y" or "xy"."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(figsize=(6, 4), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes or None, not {type(ax).__name__}")
    ax.set_title(title, loc="left", fontweight="bold", fontsize="medium", parse_math=False)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in percent:
        getattr(ax, f"{axis}axis").set_major_formatter(lambda value, _: f"{value * 100:g}%")
    return ax


def format_count_axis(ax: Axes, log: bool) -> Axes:
    if log:
        ax.set_yscale("symlog", linthresh=1, linscale=0.5)
        ax.set_ylabel(f"{ax.get_ylabel()} (log scale)")
    else:
        ax.locator_params(axis="y", integer=True)
    ax.set_ylim(0, max(ax.dataLim.ymax, 1) * 1.1)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    return ax


def draw_scatter(ax: Axes, x: FloatArray, y: FloatArray) -> Axes:
    """Draw the points, or a sample of them, and the line y = x."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(x + y)))[:_MAX_POINTS]
    if not len(rows):
        return draw_message(ax, "There is nothing to draw.")
    opacity = 0.25 if len(rows) > 200 else 0.7
    ax.scatter(x[rows], y[rows], 14, color=BLUE, alpha=opacity, linewidth=0)
    limits = [x[rows].min(), x[rows].max()]
    ax.plot(limits, limits, color=ORANGE, linestyle="--", linewidth=1.2)
    return ax


def draw_message(ax: Axes, text: str) -> Axes:
    ax.text(0.5, 0.5, text, color=GRAY, ha="center", transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
    return ax
