"""Pairs of workers: selection of the most similar ones, and iteration over their common votes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import Array, FloatArray, IntArray
from fastcrowd._runtime.jit import get_edge_range, inline_function, signed, unsigned
from fastcrowd.graph import Graph
from fastcrowd.graph.csr import CSRArrays
from fastcrowd.graph.overlaps import Overlaps, find_overlaps

MIN_OVERLAP = 10
PAIR_SIGNIFICANCE_LEVEL = 0.01  # Of the test that a pair's dependence exceeds the baseline.
_MAX_NEIGHBORS = 32
_MAX_PAIRS = 20_000


class PairBatch(NamedTuple):
    """Kernel arguments: the CSR by worker, some rows of `pairs`, and two buffers."""

    csr: CSRArrays
    pairs: Overlaps
    rows: IntArray
    edge_by_item: IntArray  # Its last entry is the worker whose edges it indexes.
    edge_indices: IntArray


def build_batch(graph: Graph, pairs: Overlaps, rows: IntArray) -> PairBatch:
    edge_indices = np.empty((pairs.shared.max(initial=0) + 1, 2), np.uint64)
    dtype: type[np.integer] = np.int32 if graph.n_votes < 2**31 else np.int64
    edge_by_item = np.full(graph.n_items + 1, -1, dtype)
    return PairBatch(graph.by_worker.arrays, pairs, rows, edge_by_item, edge_indices)


def map_pair_batches(graph: Graph, pairs: Overlaps, step: Callable[[PairBatch], None]) -> None:
    """Call `step` on threads, with the pairs grouped by the worker who has more votes."""
    degrees, work = graph.worker_degrees, int(pairs.shared.sum())
    indexed = np.where(degrees[pairs.other] > degrees[pairs.worker], pairs.other, pairs.worker)
    tasks = np.array_split(np.argsort(indexed), threads.choose_thread_count(work) * 4 - 3)
    threads.run_tasks(lambda rows: step(build_batch(graph, pairs, rows)), tasks)


@inline_function
def find_common_votes(batch: PairBatch, pair: int) -> int:
    """Fill `batch.edge_indices` with a pair's two votes on each common item; return the count.

    The worker with more votes is indexed by item, so only the other one's votes are scanned.
    """
    (indptr, edges, shift), pairs, _, edge_by_item, edge_indices = batch
    worker, other = signed(pairs.worker[pair]), signed(pairs.other[pair])
    side = int(indptr[other + 1] - indptr[other] > indptr[worker + 1] - indptr[worker])
    indexed, scanned = (other, worker) if side else (worker, other)
    if edge_by_item[-1] != indexed:
        edge_by_item[-1] = indexed
        for edge_index in get_edge_range(indptr, indexed):
            edge_by_item[unsigned(edges[edge_index] >> shift)] = edge_index
    # Entries of earlier workers remain, and are outside this range.
    start, stop, count = signed(indptr[indexed]), signed(indptr[indexed + 1]), 0
    for edge_index in get_edge_range(indptr, scanned):
        match = signed(edge_by_item[unsigned(edges[edge_index] >> shift)])
        edge_indices[count, side], edge_indices[count, 1 - side] = max(match, 0), edge_index
        count += signed((match >= start) & (match < stop))
    return count


def tabulate_pairs(pairs: Overlaps, **columns: Array) -> pd.DataFrame:
    """Return the columns worker, other and items, and then `columns`. The lower code is first."""
    keys = {"worker": pairs.other, "other": pairs.worker, "items": pairs.shared}
    return pd.DataFrame(keys, dtype=np.int64).assign(**columns)


def decode_workers(table: pd.DataFrame, graph: Graph) -> pd.DataFrame:
    """Replace the codes in the columns worker and other with ids."""
    ids = {name: graph.workers.to_pandas(table[name].to_numpy()) for name in ("worker", "other")}
    return table.assign(**ids)


def find_nearest_pairs(graph: Graph) -> tuple[Overlaps, IntArray, int]:
    """Return the nearest pairs, the rows with a distance below 1, and the number compared.

    A pair's distance is its disagreement rate divided by the two workers' mean disagreement rate
    with all workers. The rows are sorted by increasing disagreement.
    """
    worker_rates = _compute_disagreement_rates(graph)

    def estimate_disagreement(pairs: Overlaps) -> FloatArray:
        disagreements = pairs.shared - pairs.agreed
        # Adding one standard error penalizes pairs with few common items.
        return (disagreements + np.sqrt(disagreements) + 1) / pairs.shared

    def compute_distance(pairs: Overlaps) -> FloatArray:
        rate_sums = worker_rates[pairs.worker] + worker_rates[pairs.other]
        return 2 * estimate_disagreement(pairs) / rate_sums

    def select_neighbors(batch: Overlaps) -> IntArray:
        """Keep each worker's nearest pairs, so a group of copies of any size stays connected."""
        order = np.argsort(batch.worker - 1 / (1 + compute_distance(batch)))
        is_excess = batch.worker[_MAX_NEIGHBORS:] == batch.worker[:-_MAX_NEIGHBORS]
        return np.delete(order, _MAX_NEIGHBORS + np.flatnonzero(is_excess))

    pairs, n_compared = find_overlaps(graph, MIN_OVERLAP, select=select_neighbors)
    nearest_indices = np.lexsort((pairs.other, pairs.worker, compute_distance(pairs)))[:_MAX_PAIRS]
    pairs = Overlaps(*(column[nearest_indices] for column in pairs))
    order = np.argsort(estimate_disagreement(pairs), kind="stable")
    return pairs, order[compute_distance(pairs)[order] < 1], n_compared


def _compute_disagreement_rates(graph: Graph) -> FloatArray:
    """Return the smoothed rate at which each worker differs from another vote on the same item."""
    csr = graph.by_item
    items, workers = csr.rows, csr.neighbours
    degrees, matches = csr.degrees[items], graph.build_label_table()[items, csr.labels]
    disagreements = np.bincount(workers, degrees - matches, graph.n_workers)
    return (disagreements + 1) / (np.bincount(workers, degrees - 1, graph.n_workers) + 1)


def estimate_correlation(products: FloatArray, scales: FloatArray, smoothing: float) -> float:
    """Return the correlation of errors on gold, or 0 if it is within two standard errors of 0.

    For each item, `products` is the sum of its pairwise error products, and `scales` is that sum
    at a correlation of 1. `smoothing` is added to the total of `scales`.
    """
    total = scales.sum() + smoothing
    correlation = products.sum() / total
    standard_error = np.linalg.norm(products - correlation * scales) / total
    return float(correlation) if correlation > 2 * standard_error else 0.0
