"""Label the simulated votes in this directory, and evaluate each method against their truth.

python examples/quickstart.py
"""

from pathlib import Path

import pandas as pd

import fastcrowd as fc

directory = Path(__file__).parent
votes = fc.read_votes(directory / "votes.csv")
truth = pd.read_csv(directory / "truth.csv", index_col="item")["truth"]
print(votes)

result = fc.aggregate(votes)
print(result.item_table().head())

for method in "majority", "harmonic", "bsp", "dawid-skene", "auto":
    print(f"{method:12} {fc.evaluate(fc.aggregate(votes, method), truth).accuracy:.1%} accuracy")
