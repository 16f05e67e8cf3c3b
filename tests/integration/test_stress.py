"""Correctness under threads, processes, interrupts and a failing file system."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import fastcrowd as fc
from fastcrowd._runtime import threads
from fastcrowd.simulation import simulate_rows

METHOD_NAMES = ["harmonic", "bsp", "dawid-skene", "auto"]


@cache
def get_large_frame():
    """Return enough votes to use the thread pool."""
    return simulate_rows(threads.MIN_PARALLEL_WORK // 4, 500)[0]


def fit_large_frame(name):
    return fc.aggregate(get_large_frame(), name, threads=2)


def assert_match_serial_fits(names, results):
    expected = {name: fit_large_frame(name).proba for name in set(names)}
    for name, result in zip(names, results, strict=True):
        np.testing.assert_array_equal(result.proba, expected[name])


def test_concurrent_threads_share_votes():
    votes = fc.Votes.from_frame(get_large_frame())
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda name: fc.aggregate(votes, name), METHOD_NAMES * 4))
    assert_match_serial_fits(METHOD_NAMES * 4, results)


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")
@pytest.mark.parametrize(
    "start", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_process_pools_give_same_result(start):
    fit_large_frame("bsp")  # The parent's pool is running when it forks.
    with multiprocessing.get_context(start).Pool(2) as pool:
        assert_match_serial_fits(
            METHOD_NAMES, pool.map_async(fit_large_frame, METHOD_NAMES).get(timeout=300)
        )


def test_repeated_calls_do_not_leak_memory():
    frame = get_large_frame()[:200].astype({"item": str})

    def measure_retained_bytes(n_calls):
        for call in range(n_calls):
            fc.aggregate(frame, METHOD_NAMES[call % 2])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_retained_bytes(3)
    tracemalloc.start()
    try:
        before, after = measure_retained_bytes(30), measure_retained_bytes(1000)
    finally:
        tracemalloc.stop()
    assert after - before < 100_000  # Leaking one array per call would exceed this.


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_sigint_interrupts_fit_and_pool_stays_usable():
    before = fit_large_frame("bsp")
    interrupt = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    # A shell starts background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        interrupt.start()
        fc.aggregate(get_large_frame(), fc.BSP(iterations=100_000), threads=2)
    signal.signal(signal.SIGINT, handler)
    assert_match_serial_fits(["bsp"], [before])


def start_python(prelude, **environment):
    script = (
        "import fastcrowd as fc; print(fc.aggregate(fc.Votes([1], [1], [7]), 'harmonic').labels)"
    )
    command = [sys.executable, "-c", f"{prelude}\n{script}"]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


def test_concurrent_processes_share_kernel_cache(tmp_path):
    processes = [start_python("", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(4)]
    assert [process.communicate()[0] for process in processes] == ["[7]\n"] * 4
    log = start_python("", NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1").communicate()[0]
    assert "data loaded" in log
    assert "data saved" not in log


@pytest.mark.skipif(os.name == "nt", reason="needs resource limits")
def test_unwritable_cache_directory_or_full_disk_is_tolerated(tmp_path):
    # Root ignores permissions, so the call that creates numba's cache directory is patched.
    read_only = (
        "import os\ndef deny_access(*_, **__): raise PermissionError\nos.makedirs = deny_access"
    )
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    processes = [
        start_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for code in (read_only, full_disk)
    ]
    assert [process.communicate()[0] for process in processes] == ["[7]\n"] * 2
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.slow
def test_concurrent_readers_exit_with_status_zero():
    """Arrow's threads race with interpreter shutdown, so a failure needs many runs."""
    command = [sys.executable, "-c", "import fastcrowd as fc; fc.read_votes('examples/votes.csv')"]
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(subprocess.call, [command] * 90)) == {0}
