"""Check the CLUBS sampler against NUTS on the same model: the posterior, and the speed.

This needs nutpie and PyMC, which fastcrowd does not depend on. In a separate environment:

    pip install . nutpie pymc
    python -m scripts.validation.clubs_against_nuts [--large]

Both samplers run 4 chains of 1,000 draws after their own default warm-up. Time is processor time,
without compiling; ours includes the summaries and the labels, and that of NUTS does not.
"""

import argparse
import time

import arviz
import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import fastcrowd as fc

DRAWS = 1_000
# name: (arguments of simulate, its keyword arguments, number of gold items)
CASES = {
    "set A, 20 gold": ((5_000, 4, 4), {"graph": "regular", "crowd": "clubs-a"}, 20),
    "set B, 500 gold": ((5_000, 4, 4), {"graph": "regular", "crowd": "clubs-b"}, 500),
    "3 classes, 200 gold": ((2_000, 60, 5), {"graph": "regular", "n_classes": 3}, 200),
}
LARGE = {"standard workload, 1% gold": ((), {}, 2_000)}


def run_nuts(votes, gold):
    """Return each parameter's NUTS draws and its index in fastcrowd's summary, and the seconds."""
    rows = votes.to_frame().query("item in @gold.index")
    items, item_ids = pd.factorize(rows["item"], sort=True)
    cells, pairs = pd.factorize(pd.MultiIndex.from_frame(rows[["worker", "label"]]))
    cell_workers, cell_classes = (pairs.get_level_values(k).to_numpy() for k in (0, 1))
    cell_worker_codes, worker_ids = pd.factorize(cell_workers)
    degrees = np.bincount(items)
    log_clarity_sd = 0.75 / np.sqrt((degrees**2).sum() / degrees.sum())

    with pm.Model() as model:
        worker_sd = pm.LogNormal("worker_sd", np.log(0.75), 0.6)
        class_sd = pm.LogNormal("class_sd", np.log(0.5), 0.6)
        difficulty_sd = pm.LogNormal("difficulty_sd", 0, 0.6)
        gamma = pm.Normal("gamma", pm.Normal("level", 1, 2), 0.3, shape=len(votes.classes))
        pi = worker_sd * pm.Normal("skill", shape=len(worker_ids))[cell_worker_codes]
        pi += class_sd * pm.Normal("class_ability", shape=len(pairs))
        beta = difficulty_sd * pm.Normal("difficulty_z", shape=len(item_ids))
        log_delta = pm.Normal("log_delta", 0, log_clarity_sd, shape=len(item_ids))
        margin = (gamma[cell_classes] + pi)[cells] - beta[items]
        is_correct = rows["label"].to_numpy() == gold[rows["item"]].to_numpy()
        pm.Bernoulli(
            "is_correct", logit_p=pm.math.exp(log_delta)[items] * margin, observed=is_correct
        )

    compiled = nutpie.compile_pymc_model(model)
    start = time.process_time()
    trace = nutpie.sample(
        compiled, draws=DRAWS, chains=4, seed=0, progress_bar=False, save_warmup=False
    )
    seconds = time.process_time() - start

    posterior = {name: np.atleast_3d(values.to_numpy()) for name, values in trace.posterior.items()}
    ability = (
        posterior["worker_sd"] * posterior["skill"][..., cell_worker_codes]
        + posterior["class_sd"] * posterior["class_ability"]
    )
    draws = {
        "prevalence": (posterior["gamma"], ...),
        "ability": (ability, (np.searchsorted(votes.workers, cell_workers), cell_classes)),
        "difficulty": (posterior["difficulty_sd"] * posterior["difficulty_z"], item_ids),
        "clarity": (np.exp(posterior["log_delta"]), item_ids),
    }
    scale_names = "worker_sd", "class_sd", "difficulty_sd"
    return draws | {name: (posterior[name], ...) for name in scale_names}, seconds


def compare_posteriors(name, draws, summary):
    """Return each parameter's difference in means, in posterior SDs and in Monte Carlo errors."""
    is_positive = name == "clarity" or name.endswith("_sd")
    dataset = arviz.convert_to_dataset(np.log(draws) if is_positive else draws)
    ess = arviz.ess(dataset, method="mean")["x"].to_numpy()
    sd = draws.std(axis=(0, 1))
    low, high = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    mean_difference = (summary.mean - draws.mean(axis=(0, 1))) / sd
    return pd.DataFrame(
        {
            "mean_difference": mean_difference,
            "z": mean_difference / np.sqrt(1 / ess + 1 / summary.ess),
            "width": (summary.high - summary.low) / (high - low),
            "ours": summary.ess,
            "nuts": ess,
        }
    )


def compare_samplers(votes, gold):
    fc.aggregate(votes, "clubs", gold=gold[:20])  # Compile.
    start = time.process_time()
    parameters = fc.aggregate(votes, fc.CLUBS(draws=DRAWS), gold=gold).parameters
    seconds = time.process_time() - start
    nuts, nuts_seconds = run_nuts(votes, gold)
    table = pd.concat(
        compare_posteriors(
            name, draws, parameters[name]._make(part[index] for part in parameters[name])
        )
        for name, (draws, index) in nuts.items()
    )
    rates = table[["ours", "nuts"]] / [seconds, nuts_seconds]
    return {
        "parameters": len(table),
        "max mean difference": table["mean_difference"].abs().max(),
        "rms z (1 if equal)": np.sqrt((table["z"] ** 2).mean()),
        "interval width ratio": table["width"].mean(),
        "min ESS/s ratio": rates["ours"].min() / rates["nuts"].min(),
        "median ESS/s ratio": rates["ours"].median() / rates["nuts"].median(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--large", action="store_true", help="check the standard workload instead")
    for name, (sizes, options, n_gold) in (LARGE if parser.parse_args().large else CASES).items():
        votes, truth = fc.simulate(*sizes, **options)
        print(name)
        for metric, value in compare_samplers(votes, truth[:n_gold]).items():
            print(f"    {metric:24}{value:,.5g}", flush=True)


if __name__ == "__main__":
    main()
