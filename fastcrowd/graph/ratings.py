"""The vote graph for numeric ratings."""

from dataclasses import dataclass

import numpy as np

from fastcrowd._runtime.arrays import FloatArray
from fastcrowd._runtime.jit import get_edge_range, get_index_range, kernel, signed, unsigned
from fastcrowd.encoding.ids import as_read_only
from fastcrowd.graph.bipartite import Graph
from fastcrowd.graph.build import MergedCSR
from fastcrowd.graph.csr import CSR, CSRArrays


@dataclass(frozen=True, eq=False)
class Ratings(Graph):
    """A graph whose edges are worker codes, with the rating of each edge in `values`."""

    values: FloatArray
    gold_scores: FloatArray  # Each item's known score, or NaN.

    @classmethod
    def from_graph(
        cls,
        graph: Graph,
        numbers: FloatArray,
        gold_scores: FloatArray | None = None,
        average_repeats: bool = False,
    ) -> Ratings:
        """Map label k to the rating `numbers[k]`, and drop the votes for which that is NaN.

        A worker's repeats on an item are averaged if they were merged, or if `average_repeats`.
        """
        csr = graph.by_item.unmerged if isinstance(graph.by_item, MergedCSR) else graph.by_item
        average_repeats |= csr is not graph.by_item
        out = CSRArrays(np.zeros_like(csr.indptr), np.empty(len(csr.edges), np.uint32), 0)
        values = np.empty(len(csr.edges))
        _gather_ratings(csr.arrays, np.array(numbers, float), average_repeats, out, values)
        by_item = CSR(out.indptr, out.edges[: out.indptr[-1]], 0, graph.n_workers)
        gold_scores = np.full(graph.n_items, np.nan) if gold_scores is None else gold_scores
        gold = np.where(np.isnan(gold_scores), np.int32(-1), np.int32(0))
        values = as_read_only(values[: out.indptr[-1]])
        return cls(by_item, 1, graph.items, graph.workers, gold, values, as_read_only(gold_scores))


@kernel
def _gather_ratings(
    csr: CSRArrays, numbers: FloatArray, average_repeats: bool, out: CSRArrays, values: FloatArray
) -> None:
    (indptr, edges, shift), (out_indptr, out_workers, _) = csr, out
    label_mask, index = (1 << shift) - 1, -1
    for item in get_index_range(0, len(indptr) - 1):
        previous_worker, n_repeats = -1, 0
        for edge_index in get_edge_range(indptr, item):
            edge = signed(edges[edge_index])
            worker, value = edge >> shift, numbers[unsigned(edge & label_mask)]
            if np.isnan(value):
                continue
            if average_repeats and worker == previous_worker:
                n_repeats += 1
                values[index] += (value - values[index]) / n_repeats
            else:
                index, previous_worker, n_repeats = index + 1, worker, 1
                out_workers[unsigned(index)], values[unsigned(index)] = worker, value
        out_indptr[item + unsigned(1)] = index + 1
