"""Reproduce the figures on accuracy in docs/ratings.md, and fit the rating model's constants.

    python -m scripts.validation.rating_constants DIRECTORY [sets] [simulated] [families]

real_sets.py describes DIRECTORY.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fastcrowd as fc
from fastcrowd.methods.ratings import raters
from fastcrowd.simulation import Raters
from scripts.validation.real_sets import iter_real_sets

# Candidate constants are sampled log-uniformly from these ranges.
RANGES = {
    "bias_pseudocount": (0.3, 4.0),
    "precision_pseudocount": (3.0, 40.0),
    "slope_power": (0.1, 1.0),
    "slope_sd": (0.2, 1.2),
    "careless_odds": (0.005, 0.1),
}
N_CANDIDATES, N_AVERAGED = 100, 20
MAX_RATIO = 1.03  # A candidate is penalised above this RMSE ratio on any training set.
CROWDS = {
    "honest": Raters(),
    "a fifth careless": Raters(careless=0.2),
    "a fifth reversed": Raters(reversed=0.2),
    "a tenth of each": Raters(careless=0.1, reversed=0.1),
}


def compute_rmse(datasets, method=None):
    values = {
        name: fc.evaluate(fc.aggregate(votes, method), truth).rmse
        for name, (votes, truth) in datasets.items()
    }
    return pd.Series(values).rename_axis(["family", "set"]).sort_index()


def average_ratios(ratios):
    """Return the geometric mean over families of the geometric mean within each."""
    return np.exp(np.log(ratios).groupby("family").mean().mean())


def print_real_results(datasets):
    table = pd.DataFrame(
        {name: compute_rmse(datasets, name) for name in ("mean", "median", "auto")}
    )
    ratios = table[["median", "auto"]].div(table["mean"], axis=0)
    print(ratios.round(3), average_ratios(ratios).round(3), ratios.max().round(3), sep="\n")


def cross_validate_constants(datasets):
    baseline_rmse, default_constants = compute_rmse(datasets, "mean"), raters.CONSTANTS

    def compute_ratios(log_values):
        raters.CONSTANTS = raters.RatingConstants(**np.exp(log_values))
        values, raters.CONSTANTS = compute_rmse(datasets) / baseline_rmse, default_constants
        return values

    def fit_constants(rows):
        """Average the best candidates, because there are too few data sets to rank them."""
        losses = average_ratios(rows) + (rows.max() - MAX_RATIO).clip(0)
        return log_constants.loc[losses.nsmallest(N_AVERAGED).index].mean()

    rng = np.random.default_rng(0)
    log_constants = pd.DataFrame(
        {k: rng.uniform(*np.log(bounds), N_CANDIDATES) for k, bounds in RANGES.items()}
    )
    ratios = log_constants.apply(compute_ratios, axis=1).T
    families = ratios.index.unique("family")
    held_out = pd.concat(
        compute_ratios(fit_constants(ratios.drop(name)))[[name]] for name in families
    )
    print(f"each family left out: {average_ratios(held_out):.3f}, at worst {held_out.max():.3f}")
    print(
        f"all candidates: {average_ratios(ratios).min():.3f} to {average_ratios(ratios).max():.3f}"
    )
    print(f"fitted on all families:\n{np.exp(fit_constants(ratios)).round(3).to_string()}")


def print_simulated_results(datasets, n_items=1_000, n_workers=100, n_votes=5, n_seeds=10):
    rows = []
    for scale in "ordinal", "interval":
        for name, crowd in CROWDS.items():
            is_honest = crowd.kinds(n_workers) == "honest"
            for seed in range(n_seeds):
                sizes = n_items, n_workers, n_votes
                votes, truth = fc.simulate(
                    *sizes, graph="regular", crowd=crowd, scale=scale, seed=seed
                )
                model, mean = (fc.aggregate(votes, method) for method in ("bias-precision", "mean"))
                flagged = model.worker_table()["flag"] != ""
                row = {"scale": scale, "crowd": name}
                row["ratio"] = fc.evaluate(model, truth).rmse / fc.evaluate(mean, truth).rmse
                row["coverage"] = truth.between(model.score_low, model.score_high).mean()
                rows.append(
                    row
                    | {
                        "bad flagged": flagged[~is_honest].mean(),
                        "honest flagged": flagged[is_honest].mean(),
                    }
                )
    print(pd.DataFrame(rows).groupby(["scale", "crowd"], sort=False).mean().round(3))


PARTS = {
    "sets": print_real_results,
    "simulated": print_simulated_results,
    "families": cross_validate_constants,
}

if __name__ == "__main__":
    values = iter_real_sets(Path(sys.argv[1]), ratings=True)
    all_sets = {(source.family, source.name): (votes, truth) for source, votes, truth in values}
    for part in sys.argv[2:] or PARTS:
        PARTS[part](all_sets)
