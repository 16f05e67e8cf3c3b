"""Fit the learned parameters of `Auto`, and print figures that are cross-validated by family.

    python -m scripts.calibration.fit_calibrator DIRECTORY [--write]

DIRECTORY is as `scripts/validation/real_sets.py` describes. `--write` replaces calibrator.json.
"""

import argparse
import json
import warnings
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.sparse import csr_array

import fastcrowd as fc
from fastcrowd.methods.auto.calibration import (
    N_ITEM_FEATURES,
    Calibrator,
    PoolInput,
    calibrate_posterior,
    convert_margins,
    pool_scores,
)
from fastcrowd.methods.auto.constants import ITERATION_COUNT
from fastcrowd.methods.auto.fit import AutoFit
from scripts.calibration.simulated_jobs import sample_log_uniform, simulate_job
from scripts.validation.real_sets import iter_real_sets

MAX_RISKS = np.geomspace(2.5e-7, 8e-6, 11)
N_HIDDEN, N_NETWORKS, N_FOLDS = 8, 3, 5
N_SUBSAMPLES, N_SIMULATIONS, ITEMS_PER_JOB = 6, 700, 150
MIN_DEGREE = 3.5  # A crowd that is thinned further does not resemble a team of two or three.
SIMULATION_WEIGHT = 0.4
JOB_NOISE = 0.55  # In standard deviations. Without it, the network memorizes the sets.
WEIGHT_DECAY = 1e-4
DIFFERENCE_STEP = 1e-6
OUTPUT_MARGIN = -0.025, 0.06  # Lowers the confidence, which is too high on held-out families.


@dataclass
class Job:
    """A fitted job. `truth` is each item's class, -1 if that has no vote, or -2 if unknown."""

    fit: AutoFit
    posterior: np.ndarray
    truth: np.ndarray
    family: str | None

    @classmethod
    def from_votes(cls, votes, truth, family=None):
        fit = AutoFit(votes.graph, None)
        for _ in range(ITERATION_COUNT - 1):
            fit.step()
        fit.compute_scores()
        codes, items = np.full(votes.n_items, -2), pd.Index(votes.items).get_indexer(truth.index)
        classes = pd.Index(votes.classes.astype(str)).get_indexer(truth.astype(str))
        codes[items[items >= 0]] = classes[items >= 0]
        return cls(fit, fit.model.compute_posterior(), codes, family)

    def summarize(self, calibrator):
        self.fit.calibrator = calibrator
        return self.fit.summarize_job()

    def score(self, calibrator):
        """Compare the probabilities with the truth, with ties split."""
        graph, is_known = self.fit.graph, self.truth > -2
        arguments = self.fit.model.candidates, self.posterior, self.summarize(calibrator)
        proba = calibrate_posterior(graph, *arguments, calibrator).proba.to_dense()[is_known]
        counts = graph.build_label_table().toarray()[is_known]
        is_true = self.truth[is_known, None] == np.arange(graph.n_classes)
        correct, by_majority = (compute_correct(table, is_true) for table in (proba, counts))
        is_confident = proba.max(axis=1) >= 0.95
        return {
            "family": self.family,
            "n_items": len(proba),
            "gain": 100 * (correct - by_majority).mean(),
            "log_loss": -np.log(proba[is_true].clip(1e-6)).mean(),
            "overconfidence": 100 * (proba.max(axis=1) - correct).mean(),
            "confident": 100 * is_confident.mean(),
            "confident_correct": 100 * (is_confident * correct).mean(),
        }


def compute_correct(table, is_true):
    is_top = table >= table.max(axis=1, keepdims=True) - 1e-12
    return (is_top & is_true).sum(axis=1) / is_top.sum(axis=1)


def subsample_votes(rng, votes):
    """Keep some of the items, and some of the votes of each."""
    csr = votes.graph.by_item
    item_rate = sample_log_uniform(rng, min(150 / votes.n_items, 1), min(4_000 / votes.n_items, 1))
    vote_rate = min(sample_log_uniform(rng, min(MIN_DEGREE / csr.degrees.mean(), 1), 2), 1)
    is_kept = (rng.random(votes.n_items) < item_rate)[csr.rows]
    if rng.random() < 0.5:
        is_kept &= rng.random(votes.n_votes) < vote_rate
    else:  # As many votes on each item.
        ranks = pd.Series(rng.random(votes.n_votes)).groupby(csr.rows).rank()
        is_kept &= ranks.to_numpy() <= np.ceil(vote_rate * csr.degrees.mean())
    columns = votes.items[csr.rows], csr.neighbours, votes.classes[csr.labels]
    return fc.Votes(*(column[is_kept] for column in columns), scale="nominal")


def extract_examples(rng, job, calibrator):
    """Sample a job's items. Return their features, and the input of `convert_margins`."""
    graph, candidates, summary = job.fit.graph, job.fit.model.candidates, job.summarize(calibrator)
    csr, weights = graph.by_item, summary.class_weights
    margins, unvoted_weights = np.empty(len(job.posterior)), np.empty(graph.n_items)
    features = np.empty((N_ITEM_FEATURES, graph.n_items))
    proba = candidates.indptr, candidates.classes, margins, unvoted_weights, weights
    pool_scores(
        0, graph.n_items, PoolInput(csr.arrays, candidates, job.posterior, summary), proba, features
    )
    items = rng.permutation(np.flatnonzero((job.truth >= 0) & (csr.degrees > 0)))[:ITEMS_PER_JOB]
    shape = graph.n_items, graph.n_classes
    table = csr_array((margins, candidates.classes, candidates.indptr), shape)[items].tocoo()
    return {
        "features": np.c_[features.T[items], np.tile(summary.features, (len(items), 1))],
        "lengths": np.bincount(table.row, minlength=len(items)),
        "margins": table.data,
        "class_weights": weights[table.col],
        "is_true": table.col == job.truth[items][table.row],
        "unvoted_weight": unvoted_weights[items],
        "true_weight": weights[job.truth[items]],
    }


def compute_losses(examples, outputs):
    """Return each item's log loss, and its finite differences by the two outputs."""
    indptr, true_cells = np.r_[0, examples["lengths"].cumsum()], np.flatnonzero(examples["is_true"])
    classes = np.arange(indptr[-1])  # Each cell has a weight of its own job's.

    def compute_loss(step):
        values, remainder = examples["margins"].copy(), examples["unvoted_weight"].copy()
        proba = indptr, classes, values, remainder, examples["class_weights"]
        convert_margins(0, len(outputs), np.exp(outputs.clip(-30, 30) + step).T.copy(), proba)
        true_proba = remainder * examples["true_weight"]
        true_proba[examples["rows"][true_cells]] = values[true_cells]
        return -np.log(true_proba + 1e-12)

    losses, *shifted_losses = map(compute_loss, DIFFERENCE_STEP * np.eye(3, 2, -1))
    return losses, (np.array(shifted_losses) - losses).T / DIFFERENCE_STEP


def train_network(rng, job_examples, job_weights, max_risk):
    """Minimize the weighted log loss, and return a `Calibrator`."""
    examples = {
        name: np.concatenate([job[name] for job in job_examples]) for name in job_examples[0]
    }
    examples["rows"] = np.repeat(np.arange(len(examples["lengths"])), examples["lengths"])
    sizes = np.array([len(job["lengths"]) for job in job_examples])
    weights = np.repeat(job_weights / sizes.clip(1), sizes) / job_weights.sum()
    mean, scale = examples["features"].mean(axis=0), examples["features"].std(axis=0)
    inputs = (examples["features"] - mean) / scale
    inputs[:, N_ITEM_FEATURES:] += rng.normal(0, JOB_NOISE, inputs[:, N_ITEM_FEATURES:].shape)
    inputs = np.c_[inputs, np.ones(len(inputs))].astype(np.float32)
    n_first = N_HIDDEN * inputs.shape[1]

    def unpack(parameters):
        return parameters[:n_first].reshape(-1, N_HIDDEN), parameters[n_first:-2].reshape(-1, 2)

    def compute_objective(parameters):
        first, second = (matrix.astype(np.float32) for matrix in unpack(parameters))
        activations = inputs @ first
        damping = 1 / (1 + np.abs(activations))
        hidden = activations * damping
        losses, gradients = compute_losses(examples, hidden @ second + parameters[-2:])
        gradients = (gradients * weights[:, None]).astype(np.float32)
        by_first = inputs.T @ (gradients @ second.T * damping**2)
        gradient = np.r_[by_first.ravel(), (hidden.T @ gradients).ravel(), gradients.sum(axis=0)]
        decayed = np.r_[parameters[:-2], 0, 0]
        return (
            weights @ losses + WEIGHT_DECAY * decayed @ decayed,
            gradient + 2 * WEIGHT_DECAY * decayed,
        )

    start = np.r_[rng.normal(0, 0.2, n_first + 2 * N_HIDDEN), 1, -3]
    solution = minimize(
        compute_objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 150}
    )
    first, second = unpack(solution.x)
    by_feature = first[:-1].T / scale
    by_item, by_job = map(np.ascontiguousarray, np.hsplit(by_feature, [N_ITEM_FEATURES]))
    hidden_bias = first[-1] - by_feature @ mean
    return Calibrator(max_risk, by_item, by_job, hidden_bias, second.T.copy(), solution.x[-2:])


def average_by_family(table):
    return table.groupby("family").mean().mean()


def summarize_scores(table):
    mean = average_by_family(table.assign(shortfall=(-table["gain"]).clip(lower=0)))
    mean["worst_gain"] = table["gain"][table["n_items"] >= 100].min()
    mean["confident_correct"] *= 100 / mean["confident"]
    return mean.drop("n_items")


def choose_max_risk(gains, held_out):
    """Choose without the families in `held_out`. `gains` has a column for each of `MAX_RISKS`."""
    gains = gains[~gains.index.isin(held_out)]
    objective = (
        (gains + 2 * gains.clip(upper=0)).groupby(level=0).mean().mean()
    )  # A loss counts threefold.
    return float(objective.rolling(3, center=True).mean().idxmax())


def fit_parameters(rng, gains, subsamples, simulations, template, held_out=()):
    max_risk = choose_max_risk(gains, held_out)
    real = [job for job in subsamples if job.family not in held_out]
    families = pd.Series([job.family for job in real])
    real_weights = 1 / families.map(families.value_counts()) / families.nunique()
    simulated_weights = np.full(len(simulations), SIMULATION_WEIGHT / len(simulations))
    weights = np.r_[(1 - SIMULATION_WEIGHT) * real_weights, simulated_weights]
    calibrator = template._replace(max_risk=max_risk)
    examples = [extract_examples(rng, job, calibrator) for job in real + simulations]
    networks = [train_network(rng, examples, weights, max_risk) for _ in range(N_NETWORKS)]
    # The mean of several networks, which varies less than one, is itself a wider network.
    _, *hidden_layers, output_weights, output_bias = zip(*networks, strict=True)
    output_layer = (
        np.hstack(output_weights) / N_NETWORKS,
        np.mean(output_bias, axis=0) + OUTPUT_MARGIN,
    )
    return Calibrator(max_risk, *map(np.concatenate, hidden_layers), *output_layer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", fc.VotesWarning)

    jobs, subsamples, kinds = [], [], []
    for source, votes, truth in iter_real_sets(arguments.directory):
        jobs.append(Job.from_votes(votes, truth, source.family))
        kinds.append(source.kind)
        samples = [subsample_votes(rng, votes) for _ in range(N_SUBSAMPLES)]
        subsamples += [
            jobs[-1],
            jobs[-1],
            *(Job.from_votes(sample, truth, source.family) for sample in samples),
        ]
    simulations = [
        Job.from_votes(fc.Votes.from_frame(frame, scale="nominal"), truth)
        for frame, truth in (simulate_job(rng) for _ in range(N_SIMULATIONS))
    ]

    template, families = jobs[0].fit.calibrator, [job.family for job in jobs]
    gains = [
        [job.score(template._replace(max_risk=risk))["gain"] for risk in MAX_RISKS] for job in jobs
    ]
    data = pd.DataFrame(gains, families, MAX_RISKS), subsamples, simulations, template
    calibrator = fit_parameters(rng, *data)
    if arguments.write:
        parameters = {
            name: np.round(value, 8).tolist() for name, value in calibrator._asdict().items()
        }
        lines = (f'  "{name}": {json.dumps(value)}' for name, value in parameters.items())
        path = Path(str(files("fastcrowd.methods.auto"))) / "calibrator.json"
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    held_out_calibrators = {}
    for fold in np.array_split(rng.permutation(sorted(set(families))), N_FOLDS):
        network = fit_parameters(rng, *data, fold)
        for family in fold:
            max_risk = choose_max_risk(data[0], [family])
            held_out_calibrators[family] = network._replace(max_risk=max_risk)
    table = pd.DataFrame([job.score(held_out_calibrators[job.family]) for job in jobs])
    rows = {kind: summarize_scores(part) for kind, part in table.groupby(np.array(kinds))}
    rows["all, cross-validated"] = summarize_scores(table)
    rows["all, as fitted"] = summarize_scores(pd.DataFrame([job.score(calibrator) for job in jobs]))
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
