"""Review a simulated job: flag workers, select items for an expert, and write a report.

Run `python examples/review_a_job.py [OUTPUT_DIRECTORY]`. It needs the 'plot' extra.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fastcrowd as fc

TOPICS = np.array(["billing", "bug", "delivery"])
TEXTS = [
    ["I was charged twice for order {}.", "The invoice for order {} has the wrong tax."],
    ["The app closes when I open order {}.", "The page for order {} stays blank."],
    ["Order {} has still not arrived.", "Order {} went to my old address."],
]


def simulate_faulty_job():
    """Simulate three random workers, an adversarial one, a constant one and a duplicate account."""
    accuracy = np.random.default_rng(1).uniform(0.72, 0.95, 40)
    accuracy[[2, 7, 12]], accuracy[16], accuracy[9] = 1 / 3, 0.08, 0.62
    votes, truth = fc.simulate(1500, 40, crowd=accuracy, n_classes=3, class_shares=[5, 3, 2])
    rows = votes.to_frame()
    rows.loc[rows["worker"] == 5, "label"] = 1
    rows = pd.concat([rows, rows[rows["worker"] == 9].assign(worker=40)])

    texts = {item: TEXTS[topic][item % 2].format(7000 + item) for item, topic in truth.items()}
    rows["text"], rows["worker"] = rows["item"].map(texts), rows["worker"].map("w{:02}".format)
    return rows.assign(label=TOPICS[rows["label"]]), truth.map(TOPICS.item)


def main(output_directory="."):
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    rows, truth = simulate_faulty_job()
    rows.to_csv(path := Path(output_directory, "simulated_tickets.csv"), index=False)
    sample = truth.sample(200, random_state=0)
    result = fc.aggregate(path, keep="text", gold=sample)
    print(result, fc.agreement(result), fc.dependence(result), sep="\n\n")

    workers = result.worker_table()
    tables = {
        "Workers to review": workers[workers["flag"] != ""][
            ["worker", "votes", "accuracy", "flag"]
        ],
        "Items for an expert to check first": fc.review(result, size=5).drop(columns="truth"),
        "The topics' shares": fc.prevalence(result, truth=sample),
    }
    for title, table in tables.items():
        print(f"\n{title}:\n{table.round(2).to_string(index=False)}")
    fc.report(result, report_path := Path(output_directory, "report.html"))
    print(f"\nWrote {report_path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
