"""Votes for the tests: awkward random graphs, and real sets where they are at hand."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("FASTCROWD_TEST_DATA", ROOT.parent / "shared" / "data"))


def generate_irregular_rows(seed, n_classes=2, n_items=40):
    """(item, worker, label) with hubs, one-vote nodes, a second component and a tree."""
    rng = np.random.default_rng(seed)
    pairs = {(item, 0) for item in range(n_items) if rng.random() < 0.9}
    pairs |= {(0, worker) for worker in range(12)}
    for item in range(n_items):
        pairs |= {(item, int(w)) for w in rng.choice(12, rng.integers(1, 5), replace=False)}
    pairs |= {(1, 20), (2, 21), (1000, 3)}
    pairs |= {(item, worker) for item in range(1010, 1014) for worker in range(30, 33)}
    pairs |= {(1020, 40), (1020, 41), (1021, 41), (1021, 42), (1022, 42), (1030, 50)}
    truth = rng.integers(n_classes, size=1100)
    accuracy = rng.uniform(0.45, 0.95, 60)
    return [
        (item, worker, int(truth[item] if rng.random() < accuracy[worker] else other))
        for (item, worker), other in zip(
            sorted(pairs), rng.integers(n_classes, size=len(pairs)), strict=True
        )
    ]


def build_votes(rows, **options):
    return fc.Votes(*map(list, zip(*rows, strict=True)), **options)


def get_real_data_path(name):
    if not (DATA / name).exists():
        pytest.skip("the real votes are not here; set FASTCROWD_TEST_DATA to their directory")
    return DATA / name


@cache
def load_real_dataset(name, repeats="merge"):
    """Votes, and the truth of the items that have one."""
    votes = fc.Votes.from_frame(
        pd.read_csv(get_real_data_path(f"{name}/votes.csv")), repeats=repeats
    )
    truth = pd.read_csv(get_real_data_path(f"{name}/truth.csv"), index_col="item")["truth"]
    return votes, truth[truth.index.isin(votes.items)]


def list_suite_datasets():
    sources = pd.read_csv(get_real_data_path("sources.csv"))
    return sources.loc[sources["in_suite"] == "yes", "name"].tolist()
