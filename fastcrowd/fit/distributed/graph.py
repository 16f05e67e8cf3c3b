"""A graph whose partitions are Dask futures.

Every task is a pure function of earlier futures, so Dask can recompute a lost worker's data.
"""

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter, getitem
from typing import Any, cast

import numpy as np
from dask.sizeof import sizeof
from distributed import Future

from fastcrowd._runtime import threads
from fastcrowd._runtime.arrays import BoolArray, IntArray
from fastcrowd.encoding import Ids
from fastcrowd.graph import CSR, Graph, PartitionedGraph

# The scheduler uses these sizes to decide whether to move a task's inputs to an idle worker.
sizeof.register(CSR, lambda csr: csr.indptr.nbytes + csr.edges.nbytes)
sizeof.register(Graph, lambda graph: sizeof(graph.by_item) + graph.items.data.nbytes)


@dataclass
class RemoteValue:
    """A handle on one value per partition. `is_mutable` is determined on first use."""

    futures: list[Future]
    is_mutable: bool | None = None


@dataclass(frozen=True)
class _Task:
    """A call whose remote arguments come later. Dask does not traverse this object's arrays."""

    function: Callable[..., object]
    args: list[object]
    remote_indices: list[int]
    mutable_indices: list[int]
    thread_count: int

    def __call__(self, graph: Graph, *remote_values: object) -> object:
        args = list(self.args)
        for index, value in zip(self.remote_indices, remote_values, strict=True):
            args[index] = _copy_mutable(value) if index in self.mutable_indices else value
        with threads.limit_threads(self.thread_count):
            output = self.function(graph, *args)
        if not self.mutable_indices:
            return output
        return output, *(args[index] for index in self.mutable_indices)


@dataclass(frozen=True, eq=False)
class ClusterGraph(PartitionedGraph):
    client: Any
    parts: list[Future]
    n_classes: int
    workers: Ids
    degrees: IntArray
    thread_count: int
    _last_futures: list[Future] = field(default_factory=list, init=False)

    @property
    def worker_degrees(self) -> IntArray:
        return self.degrees

    def map_partitions[Value](self, function: Callable[..., Value], *args: Any) -> Value:
        return cast(Value, RemoteValue(self.submit_tasks(function, *args)))

    def collect_partitions[Value](self, function: Callable[..., Value], *args: Any) -> list[Value]:
        # Dask batches its messages at 10 ms intervals. The previous call's futures are released
        # only now, so that their release message does not delay this call's tasks.
        self._last_futures[:] = self.submit_tasks(function, *args)
        return self.client.gather(list(self._last_futures), direct=True)

    def map_graphs(
        self, n_classes: int, function: Callable[..., Graph], *args: Any
    ) -> ClusterGraph:
        return replace(self, parts=self.submit_tasks(function, *args), n_classes=n_classes)

    def remove_votes(self, function: Callable[..., BoolArray], *args: Any) -> ClusterGraph:
        return self.map_graphs(self.n_classes, Graph.remove_votes, function, *args).recount_votes()

    def recount_votes(self) -> ClusterGraph:
        return replace(self, degrees=self.sum_partitions(attrgetter("worker_degrees")))

    def submit_tasks(self, function: Callable[..., object], *args: Any) -> list[Future]:
        """Return a future of `function(graph, *args)` for each partition."""
        submit = partial(map_tasks, self.client)
        remote = {index: arg for index, arg in enumerate(args) if isinstance(arg, RemoteValue)}
        for value in remote.values():
            if value.is_mutable is None:
                value.is_mutable = any(self.client.gather(submit(_is_mutable, value.futures)))
        mutable_indices = [index for index, value in remote.items() if value.is_mutable]
        local_args = [None if index in remote else arg for index, arg in enumerate(args)]
        task = _Task(function, local_args, list(remote), mutable_indices, self.thread_count)
        futures = submit(task.__call__, self.parts, *(value.futures for value in remote.values()))
        for position, index in enumerate(mutable_indices, 1):
            remote[index].futures = submit(getitem, futures, [position] * len(futures))
        return submit(getitem, futures, [0] * len(futures)) if mutable_indices else futures


def map_tasks(
    client: Any, function: Callable[..., object], *columns: Sequence[Any]
) -> list[Future]:
    with warnings.catch_warnings():
        # The workers' estimates are embedded in the task, so that it can be recomputed.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.map(function, *columns, pure=False)


def _is_mutable(value: object) -> bool:
    """Return whether a call might write to `value`. A `CSR` and a read-only array are constant."""
    if isinstance(value, np.ndarray):
        return value.flags.writeable and value.size > 0
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    return not isinstance(value, CSR | int | float | None)


def _copy_mutable(value: object) -> object:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_copy_mutable, value))
    return copy(value) if _is_mutable(value) else value
