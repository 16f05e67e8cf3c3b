"""Up to 100 million votes, and a cluster. Opt in with FASTCROWD_BENCH_LARGE=1."""

import multiprocessing
from itertools import product
from pathlib import Path

import pandas as pd
lazy import dask.dataframe as dd
lazy from distributed import Client

import fastcrowd as fc
from fastcrowd import methods
lazy from fastcrowd.fit.distributed.partition import partition_frame

from .workloads import LARGE, replicate_votes, simulate_standard, simulate_study

CROWDS = "standard", "real-shaped"


def _write_votes(path, n_votes, n_workers, crowd):
    if crowd == "standard":
        frame, _ = simulate_standard(n_votes, n_workers)
    else:
        frame = replicate_votes(
            simulate_study()[0] if crowd in CROWDS else pd.read_csv(crowd), n_votes
        )
    frame.to_parquet(path)


def ensure_parquet_file(n_votes, directory=".", n_workers=None, crowd="standard"):
    """Write `n_votes` votes unless the file exists. `crowd` is one of `CROWDS`, or a CSV path.

    A child process generates them, so that they do not count towards the peak memory.
    """
    name = "-".join(Path(crowd).with_suffix("").parts[-2:])
    path = Path(directory, f"{name}-{n_votes}-{n_workers}.parquet").resolve()
    if not path.exists():
        process = multiprocessing.get_context("fork").Process(
            target=_write_votes, args=(path, n_votes, n_workers, crowd)
        )
        process.start()
        process.join()
    return path


def start_local_client():
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def load_partitions(client, path):
    return partition_frame(client, dd.read_parquet(path), thread_count=1)[0]


class ParquetToLabels:
    params = (["dawid-skene", "harmonic", "auto", "bsp"], [10**7, 10**8], CROWDS)
    param_names = ("method", "votes", "crowd")
    timeout, number, repeat, rounds, warmup_time = 900, 1, 1, 1, 0

    def setup_cache(self):
        cases = product([10**6, *self.params[1]], CROWDS) if LARGE else []
        return {(size, crowd): ensure_parquet_file(size, crowd=crowd) for size, crowd in cases}

    def setup(self, paths, method, n_votes, crowd):
        if not LARGE:
            raise NotImplementedError
        self.time_labels(paths, method, 10**6, crowd)

    def time_labels(self, paths, method, n_votes, crowd):
        return fc.aggregate(paths[n_votes, crowd], method).labels

    def peakmem_labels(self, paths, method, n_votes, crowd):
        return fc.aggregate(paths[n_votes, crowd], method).labels


class ClusterIteration:
    params = (["kos", "harmonic", "dawid-skene", "auto"], ["threads", "cluster"])
    param_names = ("method", "backend")
    timeout = 900

    def setup_cache(self):
        return ensure_parquet_file(2 * 10**7) if LARGE else ""

    def setup(self, path, method, backend):
        self.client = None
        if not LARGE:
            raise NotImplementedError
        if backend == "cluster":
            self.client = start_local_client()
        graph = load_partitions(self.client, path) if self.client else fc.read_votes(path).graph
        self.fit = methods.create_method(method).start(graph)
        self.fit.step()

    def teardown(self, path, method, backend):
        if self.client:
            self.client.close()

    def time_iteration(self, path, method, backend):
        self.fit.step()
