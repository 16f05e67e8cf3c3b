"""Add a compiled message-passing method from outside the package, and compare it with ours.

The method is KOS with bounded item messages: an item sends tanh of its leave-one-out sum, and a
worker sends the smoothed mean of its other votes' agreements with the messages that it received.
"""

from dataclasses import dataclass

import numba
import numpy as np

import fastcrowd as fc


@numba.njit(nogil=True)  # Without the GIL, `map_rows` runs its blocks of rows in parallel.
def update_items(start, stop, indptr, edges, to_item, to_worker, sums):
    for item in range(start, stop):
        sums[item] = 0.0
        for edge_index in range(indptr[item], indptr[item + 1]):
            sign = 2.0 * (edges[edge_index] & 1) - 1  # An edge is `worker << 1 | label`.
            sums[item] += sign * to_item[edge_index]
        for edge_index in range(indptr[item], indptr[item + 1]):
            sign = 2.0 * (edges[edge_index] & 1) - 1
            to_worker[edge_index] = np.tanh(sums[item] - sign * to_item[edge_index])


@numba.njit(nogil=True)
def update_workers(start, stop, indptr, edges, item_edge_indices, prior, to_worker, to_item):
    for worker in range(start, stop):
        total, degree = prior, indptr[worker + 1] - indptr[worker]
        for edge_index in range(indptr[worker], indptr[worker + 1]):
            sign = 2.0 * (edges[edge_index] & 1) - 1
            total += sign * to_worker[item_edge_indices[edge_index]]
        for edge_index in range(indptr[worker], indptr[worker + 1]):
            sign, index = 2.0 * (edges[edge_index] & 1) - 1, item_edge_indices[edge_index]
            to_item[index] = (total - sign * to_worker[index]) / (degree - 1 + prior)


@dataclass(frozen=True, kw_only=True)
class BoundedKOS(fc.IterativeMethod):
    name = "bounded-kos"
    two_classes_only = True

    prior: float = 1.0  # Each worker starts with this many correct votes.

    def start(self, graph, prior_state=None):
        return BoundedKOSFit(graph, float(self.prior))

    def compute_proba(self, scores):
        return None


class BoundedKOSFit(fc.Fit):
    def __init__(self, graph, prior):
        self.graph, self.prior, self.sums = graph, prior, np.empty(graph.n_items)
        self.to_item, self.to_worker = np.ones((2, graph.n_votes))  # In the order of `by_item`.

    def compute_scores(self):
        self.graph.by_item.map_rows(update_items, self.to_item, self.to_worker, self.sums)
        return np.exp(np.outer(np.tanh(self.sums), [-1, 1]))

    def step(self):
        previous = self.to_item.copy()
        self.graph.by_item.map_rows(update_items, self.to_item, self.to_worker, self.sums)
        _, item_edge_indices = self.graph.by_item.reverse_edges
        self.graph.by_worker.map_rows(
            update_workers, item_edge_indices, self.prior, self.to_worker, self.to_item
        )
        return np.abs(self.to_item - previous).max()

    def compute_messages(self):
        return {"to_item": self.to_item, "to_worker": self.to_worker}

    def get_output(self):
        return fc.FitOutput(item_columns={"item_score": self.sums})


if __name__ == "__main__":
    votes, truth = fc.simulate(5_000, 1_000, 5, graph="regular")
    methods = ["majority", BoundedKOS(iterations=10), "kos", "harmonic", "bsp", "bp"]
    table = fc.compare(votes, methods, truth)
    print(table[["method", "accuracy", "difference", "low", "high"]].round(3))
    for state in fc.iterate_fit(votes, BoundedKOS(iterations=4)):
        print(f"iteration {state.iteration}: accuracy {fc.evaluate(state, truth).accuracy:.3f}")
