"""Workloads and timing utilities, shared by the benchmarks and the scripts."""

import os
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
lazy from scipy.sparse import csr_array

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd._runtime import jit
from fastcrowd.simulation import simulate_rows

warnings.filterwarnings("ignore", "KOS is made for")

# Runs of 10 million votes and more take minutes each, so they are opt-in.
LARGE = bool(os.environ.get("FASTCROWD_BENCH_LARGE"))

VARIANTS = {
    "kos": fc.KOS,
    "kos self-influence": partial(fc.KOS, self_influence=True),
    "kos regularised": partial(fc.KOS, regularised=True),
    "harmonic": fc.Harmonic,
    "harmonic leave-one-out": partial(fc.Harmonic, self_influence=False),
    "bsp": fc.BSP,
    "bsp self-influence": partial(fc.BSP, self_influence=True),
    "bsp two-coin": partial(fc.BSP, two_coin=True),
    "bp": fc.BP,
    "dawid-skene": fc.DawidSkene,
}


def simulate_standard(n_votes=1_000_000, n_workers=None, **options):
    """Simulate five votes per item and one worker per 100 votes, with Zipf-distributed activity."""
    return simulate_rows(n_votes // 5, n_workers or max(n_votes // 100, 10), 5, **options)


def simulate_study(n_classes=2, n_items=800, n_workers=160, votes_per_item=10):
    """Simulate a data set with the correlated errors of real ones.

    Difficult items have a distractor label, and careless workers have a default label. Classes
    are imbalanced, and worker activity is heavy-tailed.
    """
    rng = np.random.default_rng(0)
    activity = np.log(rng.pareto(1.0, n_workers) + 0.2) + rng.gumbel(size=(n_items, n_workers))
    workers = np.argsort(-activity)[:, :votes_per_item].ravel()
    items = np.repeat(np.arange(n_items), votes_per_item)
    truth = rng.choice(n_classes, n_items, p=rng.dirichlet(np.full(n_classes, 8)))
    distractors = (truth + rng.integers(1, n_classes, n_items)) % n_classes
    is_distracted = rng.random(len(items)) < rng.beta(0.5, 2.5, n_items)[items]
    is_careless = rng.random(len(items)) < rng.beta(0.7, 2.5, n_workers)[workers]
    labels = np.where(is_distracted, distractors[items], truth[items])
    labels = np.where(is_careless, rng.integers(n_classes, size=n_workers)[workers], labels)
    return pd.DataFrame({"item": items, "worker": workers, "label": labels}), pd.Series(truth)


def replicate_votes(frame, n_votes):
    """Replicate `frame` to about `n_votes` shuffled rows, with disjoint ids in each copy."""
    n_copies = max(round(n_votes / len(frame)), 1)
    order = np.random.default_rng(0).permutation(n_copies * len(frame))
    copies, rows = np.divmod(order, len(frame), out=(order, np.empty(len(order), np.int32)))
    columns = {}
    for name in "item", "worker", "label":
        codes, distinct = pd.factorize(frame[name], sort=True)
        columns[name] = codes[rows] if name == "label" else codes[rows] + copies * len(distinct)
    return pd.DataFrame(columns, copy=False)


def simulate_real_shaped(n_votes=1_000_000, n_classes=2):
    frame, truth = simulate_study(n_classes, min(800, n_votes // 10))
    frame = replicate_votes(frame, n_votes)
    return frame, pd.Series(np.resize(truth, frame["item"].max() + 1))


def get_warm_up_size(n_votes):
    """Return a small vote count that compiles the same kernels as `n_votes`."""
    return 1_000 if jit.is_small(n_votes) else jit.MAX_SMALL_ROWS * 6 // 5


def to_text_ids(frame, item="item_{}", worker="worker_{}"):
    return frame.assign(
        item=frame["item"].map(item.format), worker=frame["worker"].map(worker.format)
    )


def to_hashed_ids(frame, item="{:016x}", worker="A{:X}"):
    """Replace ids by hashes, which have no numeric suffix to parse."""
    hashes = {name: pd.util.hash_array(frame[name].to_numpy()) for name in ("item", "worker")}
    return to_text_ids(frame.assign(**hashes), item, worker)


def _simulate_one_vote_workers(n_votes):
    frame, truth = simulate_standard(n_votes)
    return frame.assign(worker=np.arange(len(frame))), truth


def _simulate_components(n_votes):
    """Simulate disconnected components of five workers and twenty items."""
    frame, truth = simulate_rows(n_votes // 5, 5, 5, graph="regular")
    return frame.assign(worker=frame["worker"] + frame["item"] // 20 * 5), truth


def _simulate_high_degree_items(n_votes):
    degree = min(5_000, n_votes // 2)
    return simulate_rows(n_votes // degree, 2 * degree, degree, graph="regular")


def _simulate_long_ids(n_votes):
    frame, truth = simulate_standard(n_votes)
    return to_hashed_ids(frame, "s3://bucket/project/batch/{0:016x}/{0:o}.jpg"), truth


SHAPES = {
    "standard": simulate_standard,
    "real-shaped": simulate_real_shaped,
    "5 workers": lambda n_votes: simulate_rows(n_votes // 5, 5, 5, graph="regular"),
    "one-vote workers": _simulate_one_vote_workers,
    "5,000 votes an item": _simulate_high_degree_items,
    "100 classes": partial(simulate_standard, n_classes=100),
    "components": _simulate_components,
    "long ids": _simulate_long_ids,
}


def make_gold(frame, method):
    """Return gold for 1% of the items for CLUBS, and for all items if another method needs gold.

    crowd-kit's GoldMajorityVote fails unless every worker has a vote on a gold item.
    """
    if not methods.resolve_method(method).needs_gold:
        return None
    labels = frame.drop_duplicates("item").set_index("item")["label"]
    return labels.iloc[: max(len(labels) // 100, 2)] if method == "clubs" else labels


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_seconds(function, repeats=15, max_seconds=3.0):
    """Return the median seconds of `function`, after one warm-up call."""
    function()
    times = []
    while len(times) < repeats and sum(times) < max_seconds:
        times.append(measure_seconds(function))
    return float(np.median(times))


def measure_peak_bytes(function):
    """Return the peak bytes that NumPy and numba allocate during a warm call."""
    function()
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def make_scipy_pair(graph):
    """Return a function that runs two sparse products: SciPy's lower bound for an iteration."""
    csr = graph.by_item
    arrays = 2.0 * csr.labels - 1, csr.neighbours.astype(np.int32), csr.indptr.astype(np.int32)
    votes = csr_array(arrays, shape=(graph.n_items, graph.n_workers))
    transposed, reliability = votes.T.tocsr(), np.ones(graph.n_workers)
    return lambda: transposed @ (votes @ reliability)
