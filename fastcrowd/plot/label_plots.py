"""Plots of the labels: confidence, forecast, calibration, confusion and convergence."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.special import betaincinv
lazy from matplotlib.axes import Axes

from fastcrowd._runtime.arrays import Array, BoolArray
from fastcrowd._runtime.errors import check_number
from fastcrowd._runtime.formatting import format_count, truncate_value
from fastcrowd.analysis.budget.forecast import forecast_accuracy
from fastcrowd.analysis.budget.gain import CONFIDENCE_RANGE, estimate_vote_gain
from fastcrowd.analysis.evaluation.labels import Truth
from fastcrowd.analysis.evaluation.metrics import bin_confidence
from fastcrowd.analysis.inputs import check_result
from fastcrowd.fit.result import Result
from fastcrowd.plot import axes
from fastcrowd.plot.axes import BLUE, GRAY, ORANGE, prepare_axes

_N_BINS = 40
_MAX_CLASSES = 12


def confidence(result: Result, threshold: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the confidence that `next_votes` uses, or of the scores' margins.

    Parameters
    ----------
    result : Result
        One question's result. Gold items are excluded.
    threshold : float
        The confidence below which items are highlighted; for ratings, the level of the margins.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_result(result)
    check_number("threshold", threshold, *CONFIDENCE_RANGE)
    columns, level = estimate_vote_gain(result, threshold), f"{threshold * 100:g}%"
    values = columns["confidence" if result.scale == "nominal" else "margin"]
    is_drawn = ~np.isnan(values) & ~result.is_gold
    values, is_resolved = values[is_drawn], columns["settled"][is_drawn]
    if result.scale == "nominal":
        ax = prepare_axes(ax, "Confidence in the labels", "confidence", "items", percent="x")
        first_bin = min(int(values.min(initial=1) * _N_BINS), _N_BINS // 2)
        edges, description = np.linspace(0, 1, _N_BINS + 1)[first_bin:], f"under {level}"
    else:
        xlabel = f"half the score's {level} interval"
        ax = prepare_axes(ax, "Precision of the scores", xlabel, "items")
        edges, description = np.linspace(0, values.max(initial=0) or 1, _N_BINS + 1), "unsettled"
    if not len(values):
        return axes.draw_message(ax, "There is no estimate to draw.")
    parts = [values[~is_resolved], values[is_resolved]]
    labels = [f"{len(parts[0]):,} {description}", f"{len(parts[1]):,} settled"]
    ax.hist(parts, edges.tolist(), stacked=True, color=[ORANGE, BLUE], label=labels, rwidth=0.9)
    ax.legend(loc="best", fontsize="small")
    # A log scale keeps a small number of unresolved items visible.
    return axes.format_count_axis(ax, log=len(parts[1]) > 20 * len(parts[0]) > 0)


def forecast(source: Result | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the forecast accuracy against the votes on an item, with its 95% interval.

    Parameters
    ----------
    source : Result or pandas.DataFrame
        One question's result, or its table from `forecast_accuracy`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(source, pd.DataFrame):
        check_result(source)
        source = forecast_accuracy(source)
    table = source[np.isfinite(source["vote_count"])].sort_values("vote_count")
    ax = prepare_axes(ax, "Forecast of accuracy", "votes on an item", "accuracy", percent="y")
    counts, low, high = table["vote_count"], table["low"], table["high"]
    ax.fill_between(counts, low, high, color=BLUE, alpha=0.15, linewidth=0, label="95% interval")
    ax.plot(counts, table["accuracy"], color=BLUE, marker="o", label="forecast")
    ax.locator_params(axis="x", integer=True)
    ax.legend(loc="lower right", fontsize="small")
    return ax


def calibration(result: Result, truth: object, ax: Axes | None = None) -> Axes:
    """Plot accuracy against confidence with 95% intervals, or for ratings truth against score.

    Parameters
    ----------
    result : Result
        One question's result.
    truth : dict, series, frame or path
        True labels by item id. Items that were gold in the fit are excluded.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_result(result)
    if not can_plot_calibration(result):
        raise ValueError(f"{result.method.name} has no probabilities; use a method such as 'auto'")
    is_nominal = result.scale == "nominal"
    held_out = Truth.from_source(result.votes, truth, result.has_scores, is_nominal)
    held_out = held_out.exclude_gold(result)
    title = f"Calibration on {format_count(len(held_out.items), 'held-out item')}"
    if not is_nominal and held_out.values is not None:
        scores = result.require_scores().scores.score[held_out.items]
        ax = prepare_axes(ax, title, "score", "truth")
        return axes.draw_scatter(ax, scores, held_out.values[held_out.codes])

    tables = held_out.compare_labels(result)
    points = pd.DataFrame({"x": tables["confidence"], "y": tables["accuracy"]})
    bins = points.groupby(bin_confidence(tables["confidence"]))
    (predicted, accuracy), sizes = bins.mean().to_numpy().T, bins.size().to_numpy()
    low, high = betaincinv(accuracy * sizes + 0.5, (1 - accuracy) * sizes + 0.5, [[0.025], [0.975]])
    ax = prepare_axes(ax, title, "confidence", "labels that are right", percent="xy")
    limits = [min(np.nanmin(predicted) - 0.02, 0.5), 1]
    ax.plot(limits, limits, color=GRAY, linestyle="--", linewidth=1, label="as sure as it is right")
    ax.vlines(predicted, low, high, color=BLUE, alpha=0.4)
    areas = 10 + 70 * np.sqrt(sizes / sizes.max())
    ax.scatter(predicted, accuracy, areas, color=BLUE, label=result.method.name, zorder=3)
    ax.legend(loc="best", fontsize="small")
    return ax


def can_plot_calibration(result: Result) -> bool:
    return result.scale != "nominal" or not np.isnan(result.confidence[~result.is_gold]).all()


def confusion(result: Result, worker: object = None, ax: Axes | None = None) -> Axes:
    """Plot votes against the estimated true classes, or on an interval scale against the scores.

    Parameters
    ----------
    result : Result
        One question's result. At most the 12 most frequent classes are shown.
    worker : worker id, optional
        The worker whose votes are plotted. The default is all workers.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    _check_single_label(result)
    title = "All answers" if worker is None else f"Answers of worker {truncate_value(worker, 24)}"
    mask = _select_votes(result, worker)
    if result.scale == "interval":
        ax = prepare_axes(ax, title, "the item's score", "rating")
        estimates = result.require_scores()
        scores = estimates.scores.score[estimates.ratings.by_item.rows[mask]]
        return axes.draw_scatter(ax, scores, estimates.ratings.values[mask])

    classes = np.sort(np.argsort(-result.count_labels(), kind="stable")[:_MAX_CLASSES])
    if len(classes) < len(result.classes):
        title += f" ({len(classes)} of {len(result.classes):,} classes)"
    counts = (result.sparse_proba()[:, classes].T @ result.graph.build_label_table(mask)).toarray()
    totals = counts.sum(axis=1, keepdims=True)
    proportions = counts[:, classes] / np.where(totals >= 0.5, totals, np.nan)
    ax = prepare_axes(ax, title, "answer", "estimated true class")
    ax.imshow(proportions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    names = [truncate_value(label, 16) for label in result.classes[classes]]
    rotation, alignment = (40, "right") if len(names) * max(map(len, names)) > 40 else (0, "center")
    ax.set_xticks(range(len(names)), names, parse_math=False, rotation=rotation, ha=alignment)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for (row, column), proportion in np.ndenumerate(proportions):
        if proportion >= 0.005:
            text = ax.text(column, row, f"{proportion:.0%}", ha="center", va="center")
            text.set_color("white" if proportion > 0.6 else "black")
            text.set_fontsize("medium" if len(names) < 7 else "x-small")
    return ax


def _check_single_label(result: Result) -> None:
    check_result(result)
    if result.votes.is_multilabel:
        raise ValueError("this plot does not take multi-label answers; pass result.options[name]")


def _select_votes(result: Result, worker: object) -> BoolArray:
    if worker is None:
        return np.ones(result.graph.n_votes, bool)
    result.votes.require_workers("worker=")
    if not isinstance(worker, Hashable):
        raise TypeError(f"worker must be one of result.workers, not a {type(worker).__name__}")
    (code,) = result.votes.worker_ids.find_codes([worker])
    if code < 0:
        raise ValueError(f"there is no worker {worker!r} in result.workers")
    return result.graph.by_item.neighbours == code


def convergence(result: Result, ax: Axes | None = None) -> Axes:
    """Plot the number of labels that each iteration changed, or the mean change in the scores.

    Parameters
    ----------
    result : Result
        One question's result, which is refitted to record the iterations.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    _check_single_label(result)
    are_scores = result.scale == "interval"
    changes: dict[int, float] = {}
    previous_labels: Array | None = None

    def record_change(iteration: int, labels: Array) -> None:
        nonlocal previous_labels
        if previous_labels is not None and are_scores:
            changes[iteration] = np.nanmean(abs(labels - previous_labels))
        elif previous_labels is not None:
            changes[iteration] = np.sum(labels != previous_labels)
        previous_labels = labels.copy()

    result.refit(callback=record_change)
    ylabel = "mean change in the scores" if are_scores else "labels changed"
    ax = prepare_axes(ax, f"Convergence of {result.method.name}", "iteration", ylabel)
    if not changes:
        return axes.draw_message(ax, "It took one pass.")
    ax.plot(list(changes), list(changes.values()), "o-", color=BLUE, markersize=3, clip_on=False)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return ax if are_scores else axes.format_count_axis(ax, log=max(changes.values()) > 200)
