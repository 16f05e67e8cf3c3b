"""Validate worker intervals, flags and the effective worker count on real and simulated votes.

python -m scripts.validation.worker_verdicts DIRECTORY
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import fastcrowd as fc
from scripts.validation.real_sets import iter_real_sets

N_GOLD, MIN_ACTIVE_VOTES, MIN_GOOD_ACCURACY = 100, 100, 0.8
# Items, workers, votes an item and classes.
SHAPES = [(1500, 100, 7, 2), (1500, 50, 3, 2), (600, 100, 5, 4), (2000, 6, 6, 2), (20000, 20, 5, 3)]


def mark_correct_votes(votes, truth):
    rows = votes.to_frame()
    rows = rows[rows["item"].isin(truth.index)]
    return rows.assign(is_correct=rows["label"].astype(str) == rows["item"].map(truth.astype(str)))


def compute_kish_size(rows):
    """Return Kish's effective sample size, from the mean correlation of the true errors."""
    table = rows.pivot(index="item", columns="worker", values="is_correct").astype(float)
    size = table.shape[1]
    return size / (1 + (size - 1) * np.nanmean(table.corr().to_numpy()[np.triu_indices(size, 1)]))


def compute_wilson_width(worker):
    n_gold = int(worker["gold_votes"])
    if not n_gold:
        return 1.0
    test = binomtest(round(worker["gold_accuracy"] * n_gold), n_gold)
    return np.ptp(test.proportion_ci(method="wilson"))


def summarize_intervals(table, true_accuracy):
    low, high = table["accuracy_low"], table["accuracy_high"]
    return {
        "covered": true_accuracy.round(4).between(low, high).mean(),
        "width": (high - low).mean(),
    }


def run_real_sets(directory, draws):
    for source, votes, truth in iter_real_sets(directory):
        rows = mark_correct_votes(votes, truth)
        worker_stats = rows.groupby("worker")["is_correct"].agg(["mean", "size"])
        active_accuracy = worker_stats.loc[worker_stats["size"] >= MIN_ACTIVE_VOTES, "mean"]
        samples = [truth.sample(min(N_GOLD, len(truth)), random_state=n) for n in range(draws)]
        for gold in [False, *samples]:
            result = fc.aggregate(votes, gold=gold)
            table = result.worker_table().set_index("worker")
            flagged = table.loc[worker_stats.index, "flag"] != ""
            run = {"gold": gold is not False, "kind": source.kind, "set": source.name}
            run |= {"active": len(active_accuracy), "flagged": flagged.sum()}
            run |= {
                "good flagged": (
                    flagged
                    & (worker_stats["mean"] >= MIN_GOOD_ACCURACY)
                    & (worker_stats["size"] >= 20)
                ).sum()
            }
            if len(active_accuracy):
                run |= summarize_intervals(table.loc[active_accuracy.index], active_accuracy)
                if run["gold"]:
                    run["gold-only width"] = (
                        table.loc[active_accuracy.index].apply(compute_wilson_width, axis=1).mean()
                    )
            if source.kind == "judges":
                run |= {
                    "effective": fc.dependence(result).effective_workers,
                    "Kish": compute_kish_size(rows),
                }
                run["error against Kish"] = abs(run["effective"] / run["Kish"] - 1)
            yield run


def run_simulations(draws):
    """Simulate independent workers: 20% vote at random, and the rest are 75 to 95% accurate."""
    for n_items, n_workers, degree, n_classes in SHAPES:
        for seed in range(2 * draws):
            true_accuracy = pd.Series(np.random.default_rng(seed).uniform(0.75, 0.95, n_workers))
            true_accuracy[::5] = 1 / n_classes
            options = {"crowd": true_accuracy.to_numpy(), "n_classes": n_classes, "seed": seed}
            votes, truth = fc.simulate(n_items, n_workers, degree, graph="regular", **options)
            for gold in False, {item: truth[item] for item in range(N_GOLD)}:
                result = fc.aggregate(votes, gold=gold)
                table = result.worker_table()
                flagged = table["flag"] != ""
                yield summarize_intervals(table, true_accuracy) | {
                    "gold": bool(gold),
                    "shape": f"{n_items} items, {n_workers} workers, {degree} votes",
                    "guessers flagged": flagged[::5].mean(),
                    "others flagged": flagged[true_accuracy >= 0.75].mean(),
                    "effective fraction": fc.dependence(result).effective_workers / n_workers,
                }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "directory", type=Path, help="the data directory that real_sets.py describes"
    )
    parser.add_argument("--draws", type=int, default=5, help="samples of gold for each set")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    sets = (
        pd.DataFrame(run_real_sets(args.directory, args.draws))
        .groupby(["gold", "kind", "set"])
        .mean()
    )
    means = sets.groupby("gold").mean()
    n_covered = (sets["covered"] * sets["active"]).groupby("gold").sum()
    means["covered, by worker"] = n_covered / sets["active"].groupby("gold").sum()
    simulated = pd.DataFrame(run_simulations(args.draws)).groupby(["gold", "shape"]).mean()
    for table in sets, sets.groupby(["gold", "kind"]).mean(), means, simulated:
        print(table.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
