"""The plot of a ranking."""

lazy from matplotlib.axes import Axes

from fastcrowd._runtime.formatting import truncate_value
from fastcrowd.plot.axes import BLUE, prepare_axes
from fastcrowd.ranking.result import Ranking

_MAX_ITEMS = 20


def leaderboard(ranking: Ranking, ax: Axes | None = None, *, component: int = 0) -> Axes:
    """Plot the scores of the 20 best items, with their 95% intervals.

    Parameters
    ----------
    ranking : Ranking
        The return value of `rank_items`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on, which are returned.
    component : int
        The connected component to show. 0 is the largest.
    """
    table = ranking.item_table()
    members = table[table["component"] == component]
    if members.empty:
        last_component = table["component"].max()
        raise ValueError(f"component must be from 0 to {last_component}, not {component!r}.")
    plotted_items = members.head(_MAX_ITEMS)
    title = "Leaderboard" if len(members) == len(table) else f"Component {component}"
    if len(plotted_items) < len(members):
        title += f" (top {len(plotted_items)} of {len(members):,})"
    ax, rows = prepare_axes(ax, title, "score (log odds)", ""), range(len(plotted_items))
    ax.hlines(rows, plotted_items["score_low"], plotted_items["score_high"], color=BLUE, alpha=0.5)
    ax.scatter(plotted_items["score"], rows, 16, color=BLUE)
    names = [truncate_value(item, 28) for item in plotted_items["item"]]
    ax.set_yticks(rows, names, parse_math=False, fontsize="small")
    ax.set_ylim(len(plotted_items) - 0.3, -0.7)
    return ax
