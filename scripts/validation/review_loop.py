"""Measure the interval coverage of `prevalence` on real data sets.

    python -m scripts.validation.review_loop DIRECTORY

real_sets.py describes DIRECTORY. Only the items that have a truth are scored. The comparison with
ppi-python is made if that is installed.
"""

import argparse
import warnings
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

import fastcrowd as fc
from scripts.validation.real_sets import iter_real_sets

SAMPLE_SIZE, MAX_RARE_PROPORTION = 100, 0.05


def sample_intervals(result, truth, draws):
    """Yield the coverage and width of each interval type, for each draw and class."""
    is_scored = np.isin(result.items, truth.index)
    truth = truth[result.items[is_scored]]
    if result.scale == "interval":
        true_values, predicted = truth.to_numpy(float)[:, None], result.score[is_scored, None]
    else:
        true_values = 1.0 * (truth.astype(str).to_numpy()[:, None] == result.classes.astype(str))
        predicted = result.proba[is_scored]
    true_means, rng = true_values.mean(axis=0), np.random.default_rng(0)
    for _ in range(draws):
        is_sampled = rng.permutation(len(truth)) < SAMPLE_SIZE
        table = fc.prevalence(result, truth[is_sampled], by=is_scored, sampling="random").query(
            "group"
        )[: len(true_means)]
        margin = 1.96 * true_values[is_sampled].std(axis=0) / np.sqrt(SAMPLE_SIZE)
        baselines = {
            "sample_only": true_values[is_sampled].mean(axis=0) + np.outer([-1, 1], margin)
        }
        if find_spec("ppi_py"):
            baselines["ppi"] = compute_ppi_intervals(
                true_values[is_sampled], predicted[is_sampled], predicted[~is_sampled]
            )
        columns = {"is_rare": (true_means < MAX_RARE_PROPORTION) & (result.scale != "interval")}
        for name, (low, high) in (
            {"ours": table[["low", "high"]].to_numpy().T} | baselines
        ).items():
            columns |= {
                name: (low <= true_means) & (true_means <= high),
                f"{name}_width": high - low,
            }
        yield pd.DataFrame(columns)[true_means != 0]


def compute_ppi_intervals(true_values, predicted, unlabelled):
    from ppi_py import ppi_mean_ci

    columns = zip(true_values.T, predicted.T, unlabelled.T, strict=True)
    return np.reshape([ppi_mean_ci(*arrays, alpha=0.05) for arrays in columns], (-1, 2)).T


def main(directory, draws):
    rows = {}
    for source, votes, truth in chain(
        iter_real_sets(directory), iter_real_sets(directory, ratings=True)
    ):
        result = fc.aggregate(votes)
        rows[source.name] = row = {"scale": result.scale}
        if draws and len(truth) > SAMPLE_SIZE:
            runs = pd.concat(sample_intervals(result, truth, draws))
            mean, rare = runs.mean(), runs[runs["is_rare"]].mean()
            row |= {"covered": mean["ours"], "rare": rare["ours"]}
            for other in sorted({"sample_only", "ppi"} & {*runs}):
                row[f"rare_{other}"] = rare[other]
                row[f"width/{other}"] = mean["ours_width"] / mean[f"{other}_width"]
    for scale, table in pd.DataFrame.from_dict(rows, orient="index").groupby("scale"):
        table = table.drop(columns="scale").astype(float)
        table = pd.concat([table, table.agg(["mean", "min", "max", "count"])])
        print(scale, table.round(3).to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--draws", type=int, default=100, help="random samples for each set")
    warnings.simplefilter("ignore")
    main(**vars(parser.parse_args()))
