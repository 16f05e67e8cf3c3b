"""The methods of de Alfaro et al. (2015), and the printing and plotting of their results."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

import fastcrowd as fc

FIXED_POINT = 30
ITERATIONS = 1, 2, 3, 4, 6, 10, 15, FIXED_POINT

# A colour-blind-safe palette, with markers for greyscale printing.
STYLES = {
    "Majority": ("#000000", ""),
    "KOS": ("#D55E00", "v"),
    "Reg. KOS": ("#E69F00", "^"),
    "EM": ("#CC79A7", "x"),
    "EM-AMF": ("#56B4E9", "+"),
    "Harmonic": ("#009E73", "s"),
    "BSP": ("#0072B2", "o"),
}


def build_methods(delta, iterations, excluded):
    """Return the paper's methods by name, except the one named in `excluded`."""
    iterative = {
        "KOS": fc.KOS(seed=0),
        "Reg. KOS": fc.KOS(regularised=True, seed=0),
        "EM": fc.DawidSkene(one_coin=True, estimate="mode", worker_prior=(1 + delta, 1)),
        "EM-AMF": fc.DawidSkene(one_coin=True, estimate="mean", worker_prior=(1 + delta, 1)),
        "Harmonic": fc.Harmonic(delta=delta),
        "BSP": fc.BSP(delta=delta),
    }
    return {"Majority": fc.Majority()} | {
        name: replace(method, iterations=iterations)
        for name, method in iterative.items()
        if name != excluded
    }


def compute_mean_scores(runs, methods, metric="error"):
    """Return each method's metric, averaged over pairs of votes and truth."""
    return pd.DataFrame(
        {
            name: getattr(fc.evaluate(fc.aggregate(votes, method), truth), metric)
            for name, method in methods.items()
        }
        for votes, truth in runs
    ).mean()


def score_by_iteration(runs, delta, excluded):
    return {
        count: compute_mean_scores(runs, build_methods(delta, count, excluded))
        for count in ITERATIONS
    }


def print_table(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


def plot_figure(output_directory, number, title, points, x_label, y_label="error"):
    """Print and plot a figure. `points` holds the methods' scores at each x."""
    table = pd.DataFrame(points).T.rename_axis(x_label)
    print_table(f"Figure {number}, {y_label}: {title}", table)
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, scores in table.items():
        colour, marker = STYLES[name]
        line = "-" if marker else "--"
        axes.plot(scores, line, color=colour, marker=marker, fillstyle="none", label=name)
    axes.set(xlabel=x_label, ylabel=y_label)
    if x_label == "iterations":
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(table.index, table.index)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Figure {number}: {title}", fontsize="medium")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(output_directory / f"figure-{number}.png", dpi=100)
