"""Every kernel gives the same output interpreted and compiled.

Run as a script with NUMBA_DISABLE_JIT=1, this saves each workload's output. CI measures the
kernels' coverage on that run, so a new kernel needs a workload here that calls it.
"""

import os
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd._runtime import jit
from fastcrowd.simulation import simulate_comparisons, simulate_rows, simulate_spans
from tests.methods.test_contract import VARIANTS
from tests.support.data import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")

SIMULATIONS = {
    "two classes": {"n_items": 90, "n_workers": 8, "votes_per_item": 3},
    "a team": {"n_items": 30, "n_workers": 3, "votes_per_item": 3, "n_classes": 3},
    "four classes": {"n_items": 30, "n_workers": 12, "n_classes": 4, "graph": "regular"},
    "high-degree items": {
        "n_items": 3,
        "n_workers": 400,
        "votes_per_item": 300,
        "graph": "regular",
    },
    "singleton workers": {"n_items": 20, "n_workers": 20_000, "n_classes": 3, "graph": "random"},
}
METHODS = {
    name: methods.create_method(base, **parameters) for name, (base, parameters) in VARIANTS.items()
} | {
    "bsp-expansion": fc.BSP(evaluator="expansion"),
    "clubs": fc.CLUBS(chains=1, warmup=4, draws=4),
    "ebcc": fc.EBCC(subtypes=2),
}


def run_method(method):
    """Return the confidence on each simulation that the method supports, most with gold."""
    confidences = []
    if method.name != "auto" and hasattr(method, "iterations"):
        method = replace(method, iterations=3)
    for name, options in SIMULATIONS.items():
        is_quadratic = (
            getattr(method, "evaluator", "") == "expansion" and name == "high-degree items"
        )
        if not is_quadratic and not (method.two_classes_only and "n_classes" in options):
            votes, truth = fc.simulate(**options)
            has_gold = name != "high-degree items" or method.needs_gold
            result = fc.aggregate(votes, method, gold=truth[:2] if has_gold else False)
            confidences.append(result.confidence)
    return confidences


def run_many_classes():
    votes, truth = fc.simulate(300, 12, 3, n_classes=400)
    sparse_methods = fc.MACE(iterations=2), fc.GLAD(iterations=2), fc.BWA(iterations=2)
    return [fc.aggregate(votes, method, gold=truth[:2]).confidence for method in sparse_methods]


def run_analyses(n_classes):
    frame, truth = simulate_rows(60, 8, 4, graph="regular", n_classes=n_classes)
    copies = frame[frame["worker"] == 0].assign(worker=8)
    result = fc.aggregate(pd.concat([frame, copies]), gold=truth[:15])
    kappas = [fc.agreement(frame, scale=scale).pairs() for scale in ("nominal", "ordinal")]
    return result.worker_table(), fc.dependence(result).pairs, fc.next_votes(result), *kappas


def run_rating_method(name):
    frame, _ = simulate_rows(30, 24, 20, graph="regular", scale="interval")
    votes = pd.concat([frame, frame[frame["worker"] == 0].assign(worker=24)])
    with mock.patch.object(jit, "MAX_SMALL_ROWS", 0):
        result = fc.aggregate(votes, name)
    return result.item_table(), result.worker_table(), fc.dependence(result).pairs


def run_large_input_path(name, n_classes):
    """Run the kernels that are used only for many votes or many classes."""
    votes, truth = fc.simulate(80, 10, 4, graph="regular", n_classes=n_classes)
    with mock.patch.object(jit, "MAX_SMALL_ROWS", 0):
        return [fc.aggregate(votes, name, gold=truth[:5]).confidence]


def run_crowdkit_adapter():
    frame = simulate_rows(30, 6, 3)[0].rename(columns={"item": "task"})
    return [fc.crowdkit.DawidSkene(n_iter=3).fit(frame).loss_history_]


def run_large_encoding(id_format, repeats):
    """Run the encoding and sorting kernels that are used only for many votes."""
    frame, _ = simulate_rows(40, 6, 4, n_classes=3)
    items = 3 * frame["item"] + 7
    with mock.patch.object(jit, "MAX_SMALL_ROWS", 0):
        frame["item"] = items.map(id_format.format) if id_format else items
        votes = fc.Votes.from_frame(frame, repeats=repeats)
        return votes.to_frame(), *votes.graph.by_item.reverse_edges


def run_ranking():
    comparisons = simulate_comparisons(8, 300)[0].assign(prompt=np.arange(300) // 5)
    ranking = fc.rank_items(comparisons, cluster_by="prompt")
    return ranking.item_table(), ranking.worker_table()


def run_spans():
    result = fc.aggregate_spans(simulate_spans(15)[0])
    return result.span_table(), result.worker_table()


def run_budget():
    frame, truth = simulate_rows(40, 8, 3, graph="regular", n_classes=3)
    rng = np.random.default_rng(0)
    item_proba = pd.DataFrame(0.7 * np.eye(3)[truth] + 0.3 * rng.dirichlet([1] * 3, 40))
    frame["stated"] = rng.uniform(0.5, 1, len(frame))
    result = fc.aggregate(frame, item_proba=item_proba, confidence="stated", scale="nominal")
    return result.confidence, fc.assign_votes(result, budget=10)["gain"]


WORKLOADS = {
    **{name: partial(run_method, method) for name, method in METHODS.items()},
    **{
        name: partial(run_rating_method, name)
        for name in methods.NAMES
        if name not in methods.CLASS_NAMES
    },
    **{f"analyses of {n} classes": partial(run_analyses, n) for n in (2, 3)},
    **{
        f"{name} on a large job of {n_classes} classes": partial(
            run_large_input_path, name, n_classes
        )
        for name in ("auto", "majority")
        for n_classes in (2, 30)
    },
    "many classes": run_many_classes,
    "ranking": run_ranking,
    "spans": run_spans,
    "budget": run_budget,
    "adapter": run_crowdkit_adapter,
    "integer ids": partial(run_large_encoding, "", "merge"),
    "numbered ids": partial(run_large_encoding, "item {}", "keep"),
    "other ids": partial(run_large_encoding, "{}/a/long/path.png", "first"),
}


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    if saved_path := os.environ.get("FASTCROWD_INTERPRETED_OUTPUTS"):  # From CI's coverage run.
        return pickle.loads(Path(saved_path).read_bytes())
    path = tmp_path_factory.mktemp("interpreted") / "outputs.pickle"
    command = [sys.executable, "-m", "tests.integration.test_without_jit", path]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, cwd=ROOT, check=True)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("name", WORKLOADS)
def test_interpreted_kernels_match_compiled(name, interpreted):
    for compiled, expected in zip(WORKLOADS[name](), interpreted[name], strict=True):
        if isinstance(compiled, pd.DataFrame):
            pd.testing.assert_frame_equal(compiled, expected, rtol=1e-6)
        else:
            np.testing.assert_allclose(compiled, expected, rtol=1e-6)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(sys.argv[1]).write_bytes(
        pickle.dumps({name: workload() for name, workload in WORKLOADS.items()})
    )
