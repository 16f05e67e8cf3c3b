"""Simulated span annotations whose true spans are known."""

import numpy as np
import pandas as pd

from fastcrowd._runtime.errors import check_count, check_number

_SLOT_LENGTH, _MAX_SPAN_LENGTH = 10, 6


def simulate_spans(
    n_items: int = 1_000,
    n_workers: int = 20,
    workers_per_item: int = 5,
    *,
    spans_per_item: int = 3,
    n_labels: int = 3,
    error_rate: float = 0.15,
    guesser_proportion: float = 0.0,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate workers who independently miss, invent, mislabel and extend spans.

    Parameters
    ----------
    n_items, n_workers, workers_per_item, n_labels : int
        Items, workers and labels are numbered from 0.
    spans_per_item : int
        The mean number of true spans. An item has 20 tokens for each, and a span has 1 to 6.
    error_rate : float
        The mean probability of each kind of error. A worker's is uniform from 0 to twice this.
    guesser_proportion : float
        The proportion of workers who mark random spans. They have the lowest ids.
    seed : int

    Returns
    -------
    spans, truth : DataFrame
        The columns item, worker, start, end and label; `truth` has no worker.

    Examples
    --------
    >>> spans, truth = simulate_spans(100)
    >>> spans["worker"].nunique(), truth["item"].nunique()
    (20, 100)
    """
    counts = {"n_items": n_items, "workers_per_item": workers_per_item, "n_labels": n_labels}
    for name, count in (counts | {"spans_per_item": spans_per_item}).items():
        check_count(name, count)
    check_count("n_workers", n_workers, workers_per_item)
    check_number("error_rate", error_rate, 0, 0.5)
    check_number("guesser_proportion", guesser_proportion, 0, 1)
    rng = np.random.default_rng(seed)

    def sample_spans(worker_count: int) -> pd.DataFrame:
        """Sample a span in each slot of each annotation, and use half of them."""
        shape = n_items, worker_count, 2 * spans_per_item
        items, _, slots = np.indices(shape).reshape(3, -1)
        starts = slots * _SLOT_LENGTH + rng.integers(1, 4, len(items))
        ends = starts + rng.integers(1, _MAX_SPAN_LENGTH + 1, len(items))
        labels, is_used = rng.integers(n_labels, size=len(items)), rng.random(len(items)) < 0.5
        columns = {"item": items, "start": starts, "end": ends, "label": labels}
        return pd.DataFrame(columns | {"is_used": is_used})

    truth, noise = sample_spans(1), sample_spans(workers_per_item)
    true_rows = np.arange(len(truth)).reshape(n_items, 1, -1).repeat(workers_per_item, axis=1)
    spans = truth.take(true_rows.ravel()).reset_index(drop=True)
    teams = [rng.choice(n_workers, workers_per_item, replace=False) for _ in range(n_items)]
    workers = np.repeat(teams, 2 * spans_per_item)
    error_rates = rng.uniform(0, 2 * error_rate, n_workers)[workers]
    is_flipped, is_mislabeled, is_extended = rng.random((3, len(spans))) < error_rates
    is_random = ~spans["is_used"] | (workers < round(guesser_proportion * n_workers))
    spans["is_used"] ^= is_flipped
    spans["label"] = spans["label"].mask(is_mislabeled, noise["label"])
    extends_start = rng.random(len(spans)) < 0.5
    spans["start"] -= is_extended & extends_start
    spans["end"] += is_extended & ~extends_start
    spans.loc[is_random, ["start", "end", "label"]] = noise[["start", "end", "label"]]
    spans.insert(1, "worker", workers)
    return _drop_unused(spans, ["item", "worker"]), _drop_unused(truth, ["item"])


def _drop_unused(spans: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Keep the used spans, and one row with no span for each empty annotation."""
    used = spans[spans.pop("is_used")].astype(dict.fromkeys(["start", "end", "label"], "Int64"))
    return spans[keys].drop_duplicates().merge(used, how="left")
