"""Cohen's kappa for each pair of workers, unweighted and weighted."""

import numpy as np
import pandas as pd

from fastcrowd._runtime.arrays import FloatArray, IntArray
from fastcrowd._runtime.jit import kernel
from fastcrowd.analysis import worker_pairs
from fastcrowd.analysis.worker_pairs import PairBatch, find_common_votes
from fastcrowd.graph import Graph
from fastcrowd.graph.overlaps import find_overlaps
from fastcrowd.workers.statistics import divide_or_default

MAX_PAIRS = 5_000_000
_MAX_LINEAR_VALUES = 1_000  # The linear kappa costs one step per scale value and pair.


def build_pair_table(graphs: list[Graph], min_items: int, values: FloatArray) -> pd.DataFrame:
    """`graphs` holds one question or its options, and `values` any scale values of the classes."""
    parts = [_count_pair_agreements(graph, min_items, values) for graph in graphs]
    table = parts[0]
    if len(parts) > 1:
        reducers = {"items": "max", "answers": "sum", "observed": "sum", "expected": "sum"}
        table = pd.concat(parts).groupby(["worker", "other"], as_index=False).agg(reducers)
    table = table.sort_values("worker", kind="stable", ignore_index=True)
    answers, observed, expected = (table.pop(k).values for k in ("answers", "observed", "expected"))
    table.insert(3, "agreement", observed / answers)
    table.insert(4, "cohen_kappa", divide_or_default(observed - expected, answers - expected))
    reasons = pd.Index(["", "both gave one and the same answer throughout"])
    table["undefined"] = reasons.take((answers <= expected).astype(int))
    return worker_pairs.decode_workers(table, graphs[0])


def _count_pair_agreements(graph: Graph, min_items: int, values: FloatArray) -> pd.DataFrame:
    pairs, n_pairs = find_overlaps(graph, min_items, max_pairs=MAX_PAIRS)
    if n_pairs > MAX_PAIRS:
        raise ValueError(
            f"over {MAX_PAIRS:,} pairs of workers have at least {min_items:,} common items, "
            "which exceeds the table's limit; raise min_items"
        )
    # A read-only `values` would compile the kernel again.
    values, order, products = values.copy(), np.argsort(values), np.zeros(n_pairs)
    distances = np.zeros((n_pairs if len(values) else 0, 4))

    def process_batch(batch: PairBatch) -> None:
        _sum_pair_terms(batch, values, order, np.zeros((graph.n_classes, 2)), products, distances)

    worker_pairs.map_pair_batches(graph, pairs, process_batch)
    columns = {"answers": pairs.shared, "observed": pairs.agreed}
    table = worker_pairs.tabulate_pairs(pairs, **columns, expected=products / pairs.shared)
    linear, quadratic = 1 - divide_or_default(distances[:, :2], distances[:, 2:]).T
    if 0 < len(values) <= _MAX_LINEAR_VALUES:
        table["linear_kappa"] = linear
    return table.assign(quadratic_kappa=quadratic) if len(values) else table


@kernel
def _sum_pair_terms(
    batch: PairBatch,
    values: FloatArray,
    order: IntArray,
    margins: FloatArray,
    products: FloatArray,
    distances: FloatArray,
) -> None:
    """For each pair, write the dot product of the two workers' label counts.

    With `values`, also sum the absolute and the squared distances: observed, and then expected.
    """
    edges, mask, edge_indices = batch.csr.edges, (1 << batch.csr.shift) - 1, batch.edge_indices
    for pair in batch.rows:
        count = find_common_votes(batch, pair)
        origin = values[edges[edge_indices[0, 0]] & mask] if len(values) else 0.0
        product = absolute = squared = sum_x = sum_y = squares = 0.0
        for index in range(count):
            left, right = edges[edge_indices[index, 0]] & mask, edges[edge_indices[index, 1]] & mask
            margins[left, 0] += 1
            product += margins[left, 1] + margins[right, 0]
            margins[right, 1] += 1
            if len(values):
                x, y = values[left] - origin, values[right] - origin
                absolute, squared = absolute + abs(x - y), squared + (x - y) ** 2
                sum_x, sum_y, squares = sum_x + x, sum_y + y, squares + x * x + y * y
        products[pair] = product
        if len(values):
            distances[pair, 0], distances[pair, 1] = absolute, squared
            distances[pair, 3] = squares - 2 * sum_x * sum_y / count
        below_x = below_y = 0.0
        for rank in range(1, len(values) if len(values) <= _MAX_LINEAR_VALUES else 0):
            # Count the pairs of ratings on opposite sides of this step of the scale.
            lower, upper = order[rank - 1], order[rank]
            below_x, below_y = below_x + margins[lower, 0], below_y + margins[lower, 1]
            crossings = below_x * (count - below_y) + below_y * (count - below_x)
            distances[pair, 2] += (values[upper] - values[lower]) * crossings / count
        for index in range(count):
            margins[edges[edge_indices[index, 0]] & mask, 0] = 0
            margins[edges[edge_indices[index, 1]] & mask, 1] = 0
