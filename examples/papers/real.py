"""Figures 13 to 16 and Table 1 of de Alfaro et al. (2015): real votes."""

import pandas as pd
from study import (
    FIXED_POINT,
    build_methods,
    compute_mean_scores,
    plot_figure,
    print_table,
    score_by_iteration,
)

import fastcrowd as fc

DELTA = 3


def read_dataset(directory):
    """Return the votes with their repeats kept, and the truth of the voted items that have one."""
    votes = fc.Votes.from_frame(pd.read_csv(directory / "votes.csv"), repeats="keep")
    truth = pd.read_csv(directory / "truth.csv", index_col="item")["truth"]
    return votes, truth[truth.index.isin(votes.items)]


def score_by_vote_count(votes, truth, n_runs):
    """Return the error after 5 iterations, on random subsets of each item's votes."""
    frame = votes.to_frame()
    shuffles = [frame.sample(frac=1, random_state=seed).groupby("item") for seed in range(n_runs)]

    def sample_runs(count):
        return [(fc.Votes.from_frame(rows.head(count), repeats="keep"), truth) for rows in shuffles]

    return {
        count: compute_mean_scores(sample_runs(count), build_methods(DELTA, 5, "KOS"))
        for count in range(2, 11)
    }


def build_table_1(votes, truth, n_samples):
    methods = build_methods(DELTA, FIXED_POINT, "KOS")
    table = fc.compare(votes, methods, truth, metric="average_recall", samples=n_samples)
    return table.set_index("method").loc[:, :"z"]


def run_experiments(sets, n_runs, output_directory):
    for number, name in {13: "wikipedia", 14: "rte", 15: "temp", 16: "duchenne"}.items():
        if name in sets and number in (14, 15):
            plot_figure(
                output_directory,
                number,
                name,
                score_by_vote_count(*sets[name], n_runs),
                "votes per item",
            )
        elif name in sets:
            plot_figure(
                output_directory,
                number,
                name,
                score_by_iteration([sets[name]], DELTA, "KOS"),
                "iterations",
            )
    for name, (votes, truth) in sets.items():
        print_table(f"Table 1, {name}, against majority", build_table_1(votes, truth, n_runs))
