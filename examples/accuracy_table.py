"""Print how accurate each method is on real votes.

python examples/accuracy_table.py                  # downloads the public sets once
python examples/accuracy_table.py --folder PATH    # has NAME/votes.csv and NAME/truth.csv
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd

import fastcrowd as fc
from fastcrowd import datasets, methods

GOLD_ONLY_METHODS = {"clubs"}


def evaluate_methods(sets, names):
    """Return the metrics of each method on each data set whose class count it supports."""
    rows = []
    for set_name, (votes, truth, _) in sets:
        for name in names:
            if len(votes.classes) <= 2 or not methods.create_method(name).two_classes_only:
                metrics = fc.evaluate(fc.aggregate(votes, name), truth)
                rows.append({"set": set_name, "method": name, **vars(metrics)})
    return pd.DataFrame(rows)


def summarize_scores(scores):
    """Return the mean metrics, and the minimum accuracy gain over the majority vote."""
    majority = scores[scores["method"] == "majority"].set_index("set")["accuracy"]
    scores = scores.assign(gain=scores["accuracy"] - scores["set"].map(majority))
    by_method = scores.groupby("method", sort=False)
    columns = {
        "sets": by_method.size(),
        "accuracy %": (100 * by_method["accuracy"].mean()).round(1),
        "mean gain": (100 * by_method["gain"].mean()).round(1),
        "worst gain": (100 * by_method["gain"].min()).round(1),
        "log loss": by_method["log_loss"].mean().round(2),
        "calibration error": by_method["calibration_error"].mean().round(3),
    }
    return pd.DataFrame(columns).sort_values(["sets", "accuracy %"], ascending=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, help="read the sets here, and download nothing")
    parser.add_argument("--sets", nargs="+", help="only these sets")
    parser.add_argument(
        "--methods", nargs="+", choices=methods.CLASS_NAMES, help="only these methods"
    )
    parser.add_argument("--repeats", default="keep", choices=["keep", "merge"])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "KOS is made for")

    if directory := options.folder:
        dataset_names = options.sets or sorted(
            path.parent.name for path in directory.glob("*/truth.csv")
        )
        if not dataset_names:
            parser.error(f"{directory} has no NAME/truth.csv")
        sets = (
            (name, datasets.load(directory / name, repeats=options.repeats))
            for name in dataset_names
        )
    else:
        dataset_names = options.sets or datasets.names()
        sets = ((name, datasets.fetch(name, repeats=options.repeats)) for name in dataset_names)
    names = options.methods or [
        name for name in methods.CLASS_NAMES if name not in GOLD_ONLY_METHODS
    ]
    try:
        scores = evaluate_methods(sets, dict.fromkeys(["majority", *names]))
    except ValueError as error:
        parser.error(str(error))

    accuracy = 100 * scores.pivot(index="set", columns="method", values="accuracy")
    summary = summarize_scores(scores)
    print(accuracy[summary.index].round(1).to_string(na_rep=""), end="\n\n")
    print(summary.to_string(na_rep=""))


if __name__ == "__main__":
    main()
