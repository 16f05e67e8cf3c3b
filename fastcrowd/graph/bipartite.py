"""The vote graph, either in memory or partitioned over a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from fastcrowd._runtime.arrays import Array, BoolArray, IntArray
from fastcrowd.encoding import Ids
from fastcrowd.graph.csr import CSR


class PartitionedGraph(ABC):
    """Votes in one or more partitions. Each is a `Graph` of some items and all workers.

    A method that accesses items only through this interface runs unchanged on a cluster. Each
    `function` must be module-level, and is called as `function(graph, *args)` on every partition.
    """

    n_classes: int
    workers: Ids

    @property
    def n_workers(self) -> int:
        return len(self.workers)

    @property
    @abstractmethod
    def worker_degrees(self) -> IntArray:
        """The number of votes by each worker."""

    @abstractmethod
    def map_partitions[R](self, function: Callable[..., R], *args: Any) -> R:
        """Store each result with its partition, and return a handle to the results.

        In the `args` of a later call, the handle resolves to that partition's mutable result.
        """

    @abstractmethod
    def collect_partitions[R](self, function: Callable[..., R], *args: Any) -> list[R]:
        """Return each partition's result, whose size should not depend on the item count."""

    @abstractmethod
    def remove_votes(self, function: Callable[..., BoolArray], *args: Any) -> PartitionedGraph:
        """Return the graph without the edges of `by_item` for which `function` returns True."""

    def sum_partitions(self, function: Callable[..., Array], *args: Any) -> Array:
        """Return the sum of the partitions' results."""
        return reduce(add, self.collect_partitions(function, *args))

    def map_graphs(self, n_classes: int, function: Callable[..., Graph], *args: Any) -> Any:
        """Return the graph whose partitions are the results of `function`."""
        return self.map_partitions(function, *args)

    def recount_votes(self) -> PartitionedGraph:
        """Return the graph with `worker_degrees` updated, after `map_graphs` changed its votes."""
        return self


@dataclass(frozen=True, eq=False)
class Graph(PartitionedGraph):
    """Votes in memory. `gold` is each item's known class, or -1."""

    by_item: CSR
    n_classes: int
    items: Ids
    workers: Ids
    gold: IntArray

    @classmethod
    def from_csr(cls, by_item: CSR, n_classes: int, items: Ids, workers: Ids) -> Graph:
        return cls(by_item, n_classes, items, workers, np.full(len(items), -1, np.int32))

    @property
    def by_worker(self) -> CSR:
        return self.by_item.transposed

    @property
    def shift(self) -> int:
        return self.by_item.shift

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def n_votes(self) -> int:
        return len(self.by_item.edges)

    @property
    def worker_degrees(self) -> IntArray:
        return self.by_item.neighbour_degrees

    def map_partitions[R](self, function: Callable[..., R], *args: Any) -> R:
        return function(self, *args)

    def collect_partitions[R](self, function: Callable[..., R], *args: Any) -> list[R]:
        return [function(self, *args)]

    def remove_votes(self, function: Callable[..., BoolArray], *args: Any) -> Graph:
        return replace(self, by_item=self.by_item.select(~function(self, *args)))

    def has_gold(self) -> bool:
        return bool(self.gold.max(initial=-1) >= 0)

    def count_class_votes(self) -> IntArray:
        """Count the votes for each class."""
        return np.bincount(self.by_item.labels, minlength=self.n_classes)

    def build_label_table(self, weights: Array | None = None) -> csr_array:
        """Return a sparse items × classes table of vote counts, or of sums of vote `weights`."""
        csr, weights = self.by_item, np.ones(self.n_votes) if weights is None else weights
        # SciPy sorts these in place, so each must be a copy.
        entries = weights.astype(float), csr.labels.astype(np.int64), csr.indptr.astype(np.int64)
        table = csr_array(entries, (self.n_items, self.n_classes))
        table.sum_duplicates()
        return table

    def is_cast_by(self, pairs: Sequence[tuple[Any, Any]]) -> BoolArray:
        """Return a mask of the edges of `by_item` that match an (item id, worker id) pair."""
        items = self.items.find_codes(item for item, _ in pairs)
        workers = self.workers.find_codes(worker for _, worker in pairs)
        pair_keys = (items * self.n_workers + workers)[(items >= 0) & (workers >= 0)]
        edge_keys = self.by_item.rows.astype(np.int64) * self.n_workers + self.by_item.neighbours
        return np.isin(edge_keys, pair_keys)

    def map_labels(self, new_labels: IntArray, n_classes: int) -> Graph:
        """Return the graph with class k replaced by `new_labels[k]`, in both votes and gold."""
        if n_classes == self.n_classes and (new_labels == np.arange(n_classes)).all():
            return self
        csr = self.by_item.renumber_edges(
            np.arange(self.n_workers), self.n_workers, new_labels, n_classes
        )
        gold = np.append(new_labels, -1).astype(np.int32)[self.gold]
        return replace(self, by_item=csr, n_classes=n_classes, gold=gold)
