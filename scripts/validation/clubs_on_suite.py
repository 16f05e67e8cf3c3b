"""CLUBS against a majority vote on the real sets, with 20 and with 100 random gold items.

python -m scripts.validation.clubs_on_suite DATA
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd

import fastcrowd as fc

METHODS = {
    "majority": "majority",
    "clubs": "clubs",
    "clubs, log_clarity_sd=0.75": fc.CLUBS(log_clarity_sd=0.75),
    "dawid-skene": "dawid-skene",
}


def evaluate_methods(directory):
    votes = fc.read_votes(directory / "votes.csv")
    truth = pd.read_csv(directory / "truth.csv", dtype={"item": str}).set_index("item")["truth"]
    truth = truth[truth.index.isin(votes.items)]
    for n_gold in 20, 100:
        gold = truth.sample(min(n_gold, len(truth) // 2), random_state=0)
        for name, method in METHODS.items():
            result = fc.aggregate(votes, method, gold=gold)
            yield (
                n_gold,
                name,
                directory.name,
                fc.evaluate(result, truth).accuracy,
                result.converged,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory with sources.csv and the data sets")
    data = parser.parse_args().data
    warnings.simplefilter("ignore", fc.ConvergenceWarning)  # They are counted instead.
    names = pd.read_csv(data / "sources.csv").query("in_suite == 'yes'")["name"]
    table = pd.DataFrame(
        [row for name in names for row in evaluate_methods(data / name)],
        columns=["gold", "method", "set", "accuracy", "converged"],
    )
    table["gain"] = table["accuracy"] - table.groupby(["gold", "set"])["accuracy"].transform(
        "first"
    )
    summary = table.groupby(["gold", "method"], sort=False).agg(
        accuracy=("accuracy", "mean"), worst_gain=("gain", "min"), converged=("converged", "sum")
    )
    print(summary.round(4).to_string())


if __name__ == "__main__":
    main()
