"""Reproduce the speed figures in docs/ratings.md.

    python -m scripts.performance.rating_speed [pandas] [analyses] [sureal] [--cpu]

Each time is the best of several runs. `--cpu` counts processor time on one thread, for a busy
machine. The last part needs `pip install sureal`.
"""

import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace

import numpy as np

import fastcrowd as fc
from asv_bench.benchmarks.ratings import ANALYSES, KINDS, simulate_ratings
from fastcrowd._runtime import threads
from fastcrowd.simulation import simulate_rows

CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter


def time_call(function, *args, runs=5, **options):
    """Return the minimum seconds of `function` over `runs` calls, and its result."""
    seconds = []
    for _ in range(runs):
        start = CLOCK()
        result = function(*args, **options)
        seconds.append(CLOCK() - start)
    return min(seconds), result


def compute_scores(frame, **options):
    return fc.aggregate(frame, **options).score


def compare_with_pandas():
    cases = [*KINDS.items(), ("likert", {"scale": "ordinal"})]
    for kind, options in cases:
        frame, _ = simulate_ratings(kind)
        our_time, _ = time_call(compute_scores, frame, **options)
        peer_time, _ = time_call(lambda rows: rows.groupby("item")["label"].mean(), frame)
        ratio = our_time / peer_time
        print(f"{kind} {options}: {our_time:.3f} s, {ratio:.1f} times pandas' {peer_time:.3f} s")


def time_analyses():
    for kind, options in KINDS.items():
        frame, truth = simulate_ratings(kind)
        for name, analysis in ANALYSES.items():
            results = [fc.aggregate(frame, **options) for _ in range(2)]
            seconds = min(time_call(analysis, result, truth, runs=1)[0] for result in results)
            print(f"{kind}, {name}: {seconds:.2f} s")


def compare_with_sureal():
    for sizes in (1_000, 50, 50), (2_000, 100, 20):
        compare_on_matrix(*sizes)


def compare_on_matrix(n_items, n_workers, n_votes):
    from sureal import subjective_model
    from sureal.dataset_reader import RawDatasetReader

    frame, truth = simulate_rows(n_items, n_workers, n_votes, graph="regular", scale="interval")
    matrix = frame.pivot(index="item", columns="worker", values="label").to_numpy()
    rows = [
        {"asset_id": item, "content_id": 0, "os": row.tolist(), "path": ""}
        for item, row in enumerate(matrix)
    ]
    source = {"content_id": 0, "content_name": "", "path": ""}
    dataset = SimpleNamespace(ref_videos=[source], dis_videos=rows)

    def compute_rmse(estimates):
        return np.sqrt(np.mean((np.asarray(estimates) - truth) ** 2))

    our_time, estimates = time_call(compute_scores, frame)
    size = f"{n_items} items, each by {n_votes} of {n_workers} workers"
    print(f"{size}: {our_time:.4f} s, RMSE {compute_rmse(estimates):.4f}")
    for name in (
        "MaximumLikelihoodEstimationModelContentOblivious",
        "SubjectMLEModelProjectionSolver",
    ):
        with redirect_stdout(StringIO()):
            model = getattr(subjective_model, name)(RawDatasetReader(dataset))
            peer_time, fit = time_call(model.run_modeling, runs=1)
        error = compute_rmse(fit["quality_scores"])
        print(
            f"  {name}: {peer_time:.2f} s, {peer_time / our_time:.0f} times ours, RMSE {error:.4f}"
        )


PARTS = {"pandas": compare_with_pandas, "analyses": time_analyses, "sureal": compare_with_sureal}

if __name__ == "__main__":
    with threads.limit_threads(1 if "--cpu" in sys.argv else None):
        for part in [name for name in sys.argv[1:] if name != "--cpu"] or PARTS:
            PARTS[part]()
