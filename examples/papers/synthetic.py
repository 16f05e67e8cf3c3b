"""Figures 4 to 12 of de Alfaro et al. (2015): simulated crowds."""

from study import (
    FIXED_POINT,
    build_methods,
    compute_mean_scores,
    plot_figure,
    print_table,
    score_by_iteration,
)

import fastcrowd as fc
from fastcrowd.simulation import Uniform

DELTA = 0.001
CROWDS = {
    "spammer-hammer": "spammer-hammer",
    "uniform accuracies": Uniform(0.5, 1.0),
    "Beta accuracies": "beta",
    "limited sources": "limited-sources",
}
# figure: (items and workers, graph, crowd)
BY_ITERATION = {
    4: (100, "regular", "spammer-hammer"),
    5: (100, "regular", "uniform accuracies"),
    6: (100, "regular", "Beta accuracies"),
    7: (100, "regular", "limited sources"),
    8: (100, "pareto", "limited sources"),
    9: (1000, "regular", "Beta accuracies"),
    10: (1000, "pareto", "limited sources"),
}


def simulate_runs(n_runs, size=100, votes_per_item=5, graph="regular", crowd="beta", **options):
    return [
        fc.simulate(size, size, votes_per_item, graph=graph, crowd=crowd, seed=seed, **options)
        for seed in range(n_runs)
    ]


def run_experiments(n_runs, output_directory):
    for number, (size, graph, crowd) in BY_ITERATION.items():
        runs = simulate_runs(n_runs, size, graph=graph, crowd=CROWDS[crowd])
        excluded = "Reg. KOS" if graph == "regular" else None  # There it is the same as KOS.
        title = f"{size} × {size} {graph} graph, {crowd}"
        plot_figure(
            output_directory, number, title, score_by_iteration(runs, DELTA, excluded), "iterations"
        )

        methods = build_methods(DELTA, FIXED_POINT, excluded)
        table = fc.compare(runs, {"BSP": methods["BSP"]} | methods, metric="error")
        print_table("At the last iteration, against BSP", table.set_index("method").loc[:, :"z"])

    methods = build_methods(DELTA, FIXED_POINT, "Reg. KOS")
    points = {
        count: compute_mean_scores(simulate_runs(n_runs, votes_per_item=count), methods)
        for count in range(3, 16, 2)
    }
    plot_figure(
        output_directory, 11, "100 × 100 regular graph, Beta accuracies", points, "votes per item"
    )

    points = {
        proportion: compute_mean_scores(
            simulate_runs(n_runs, class_shares=(1 - proportion, proportion)), methods, "f1"
        )
        for proportion in (0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9)
    }
    plot_figure(
        output_directory,
        12,
        "100 × 100 regular graph, Beta accuracies",
        points,
        "share of positives",
        "F1",
    )
