"""The thread pool on which kernels run. Work is measured in votes processed."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

lazy import proclimits

from fastcrowd._runtime.errors import check_count

MIN_PARALLEL_WORK = 250_000  # Below this, the overhead of a thread exceeds its gain.
_MAX_THREADS = 256

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, "fastcrowd")  # Threads start on demand.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


@cache
def _get_cpu_quota() -> float:
    return proclimits.get_cpu_limit() or math.inf


def get_thread_limit() -> int | None:
    """Return the count that `limit_threads` set, if any."""
    return _thread_limit.get()


def get_thread_count() -> int:
    """Return the number of threads that the current call may use."""
    if limit := _thread_limit.get():
        return limit
    cpu_count = math.ceil(min(os.process_cpu_count() or 1, _get_cpu_quota()))
    for variable in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        # OpenMP allows a list.
        requested_count = os.environ.get(variable, "").partition(",")[0].strip()
        if requested_count.isdecimal() and int(requested_count):
            return min(int(requested_count), cpu_count)
    return cpu_count


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Use `threads` threads inside the block. None keeps the current count."""
    if threads is not None:
        check_count("threads", threads)
    with _thread_limit.set(threads or _thread_limit.get()):
        yield


def run_tasks[T, R](
    function: Callable[[T], R], tasks: Sequence[T], work: float = MIN_PARALLEL_WORK
) -> list[R]:
    """Return `function(task)` for each task, in order, using threads if `work` is large enough.

    The calling thread runs tasks too, and never waits for a future that has not started. Nested
    and concurrent calls therefore cannot deadlock, as they could with `Executor.map`.
    """
    if len(tasks) < 2 or work < MIN_PARALLEL_WORK or get_thread_count() == 1:
        return [function(task) for task in tasks]

    results: list[Any] = [None] * len(tasks)
    queue = deque(enumerate(tasks))

    def drain_queue() -> None:
        try:
            while True:
                try:
                    index, task = queue.popleft()
                except IndexError:
                    return
                results[index] = function(task)
        finally:
            queue.clear()  # After an exception or Ctrl-C, the other threads stop too.

    futures = []
    with suppress(RuntimeError):  # The interpreter is shutting down, or cannot start a thread.
        for _ in range(min(get_thread_count(), len(tasks)) - 1):
            futures.append(_get_pool().submit(copy_context().run, drain_queue))
    drain_queue()
    for future in futures:
        if not future.cancel():
            future.result()
    return results


def choose_thread_count(work: float, min_work_per_thread: float = 0) -> int:
    """Return the largest thread count at which each thread still has enough `work`."""
    max_thread_count = int(work // max(min_work_per_thread, MIN_PARALLEL_WORK))
    return min(get_thread_count(), max_thread_count) if max_thread_count > 1 else 1


def split_range(length: int, count: int) -> list[slice]:
    """Split `range(length)` into `count` slices of near-equal length."""
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]


def map_ranges[R](function: Callable[..., R], length: int, *args: Any, cost: float = 1) -> list[R]:
    """Run `function(start, stop, *args)` over `range(length)`, with one range for each thread.

    The ranges depend on the thread count, so `function` must not sum floats across indices.
    """
    if length * cost < MIN_PARALLEL_WORK:
        return [function(0, length, *args)]
    ranges = split_range(length, get_thread_count())
    return run_tasks(lambda rows: function(rows.start, rows.stop, *args), ranges)
