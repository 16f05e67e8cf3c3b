"""Simulate buying expert labels and votes on real data sets, by revealing part of each set.

    python -m scripts.validation.purchases DIRECTORY {review,assign,forecast}

real_sets.py describes DIRECTORY. Figures are percentages, averaged first within each family.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fastcrowd as fc
from scripts.validation.real_sets import iter_real_sets

MIN_ITEMS, MAX_VOTES = 300, 130_000


def fit_rows(rows, method=None, gold=None):
    return fc.aggregate(rows[["item", "worker", "label"]], method, gold=gold, scale="nominal")


def compute_accuracy(result, truth):
    labels = pd.Series(result.labels, result.items)
    return 100 * np.mean(labels[truth.index] == truth)


def measure_review(rows, truth):
    """Return the gain over the majority vote after three rounds of 10 labels, and of 33."""
    baseline, figures = compute_accuracy(fit_rows(rows, "majority"), truth), {}
    first = fit_rows(rows)
    for size in 10, 33:
        result, items = first, []
        for _ in range(3):
            items.extend(fc.review(result, size=size)["item"])
            result = first.refit(gold=truth[items])
        figures[f"gain_{3 * size}"] = compute_accuracy(result, truth) - baseline
    return figures | {"gain_0": compute_accuracy(first, truth) - baseline}


def measure_assignment(rows, truth):
    """Start from two votes an item, and assign one more on average in four batches."""
    bought = rows.query("position < 2")
    for _ in range(4):
        plan = fc.assign_votes(fit_rows(bought), len(truth) // 4, candidates=rows)
        bought = pd.concat([bought, rows.merge(plan[["item", "worker"]])])
    tables = {f"random_{count}": rows[rows["position"] < count] for count in (3, 5, 7)}
    tables["assigned_3"] = bought
    return {name: compute_accuracy(fit_rows(table), truth) for name, table in tables.items()}


def measure_forecast(rows, truth):
    """Forecast seven votes an item from three, with 50 gold labels and with none."""
    figures = {}
    for gold_count in 50, 0:
        gold = truth.sample(gold_count, random_state=0)
        fits = [fit_rows(rows[rows["position"] < count], gold=gold) for count in (3, 7)]
        before, after = (compute_accuracy(fit, truth.drop(gold.index)) for fit in fits)
        table = 100 * fc.forecast_accuracy(fits[0], [3, 7])
        figures |= {
            f"gain_{gold_count}": after - before,
            f"error_{gold_count}": abs(np.ptp(table["accuracy"]) - (after - before)),
            f"covered_{gold_count}": 100.0 * (table["low"][1] <= after <= table["high"][1]),
            f"width_{gold_count}": table["high"][1] - table["low"][1],
        }
    return figures


# Each task's function, and the votes that it needs on an item.
TASKS = {
    "review": (measure_review, 1),
    "assign": (measure_assignment, 7),
    "forecast": (measure_forecast, 7),
}


def main(directory, task):
    (measure_task, min_vote_count), records = TASKS[task], []
    for source, votes, truth in iter_real_sets(directory):
        rows = votes.to_frame().sample(frac=1, random_state=0)
        truth = truth[truth.isin(votes.classes)]
        vote_counts = rows["item"].value_counts()
        truth = truth[vote_counts.reindex(truth.index) >= min_vote_count]
        rows = rows[rows["item"].isin(truth.index)]
        if len(truth) >= MIN_ITEMS and len(rows) <= MAX_VOTES:
            rows = rows.assign(position=rows.groupby("item").cumcount())
            records.append({"family": source.family} | measure_task(rows, truth))
    table = pd.DataFrame(records).set_index("family")
    summary = {"mean": table.groupby("family").mean().mean(), "min": table.min()}
    print(f"{len(table)} sets", pd.DataFrame(summary).round(1), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("task", choices=TASKS)
    warnings.simplefilter("ignore")
    main(**vars(parser.parse_args()))
