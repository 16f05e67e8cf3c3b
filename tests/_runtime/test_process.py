"""Resource limits, signals and global state of the calling process."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import proclimits
import pytest

from fastcrowd._runtime import atomic, errors, memory, threads


@pytest.mark.parametrize(
    ("quota", "environment", "expected"),
    [
        (None, {}, 8),
        (2.5, {}, 3),
        (0.2, {}, 1),
        (None, {"OMP_NUM_THREADS": "4,2"}, 4),
        (None, {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "6"}, 6),
        (2, {"NUMBA_NUM_THREADS": "64"}, 2),
        (None, {"OMP_NUM_THREADS": "many"}, 8),
        (None, {"OMP_NUM_THREADS": "0"}, 8),
    ],
)
def test_thread_count_respects_cpu_quota_and_environment(monkeypatch, quota, environment, expected):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: quota)
    monkeypatch.setattr(threads, "_get_cpu_quota", threads._get_cpu_quota.__wrapped__)
    assert threads.get_thread_count() == expected
    with threads.limit_threads(5):
        assert threads.get_thread_count() == 5


def test_memory_check_respects_container_limit(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=3e8))
    with pytest.raises(MemoryError, match=r"requires about 0\.4 GB of memory, and 0\.3 GB is free"):
        memory.require_bytes(4e8, "this")


INTERRUPTED_WRITE_SCRIPT = """
import os, signal, sys, time
from fastcrowd._runtime import atomic
from fastcrowd.cli import main

def write_partially():
    with atomic.open_atomic(sys.argv[1]) as stream:
        stream.write(b"half")
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
"""
CLI_ENTRY_POINT = """
atomic._open_anonymous_file = lambda _: None
main.command("write")(write_partially)
main(["write"])
"""


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize(
    "entry_point", ["write_partially()", CLI_ENTRY_POINT], ids=["library", "command"]
)
def test_sigterm_keeps_original_file_and_leaves_no_temp_file(write, entry_point):
    path = write("old")
    if entry_point != CLI_ENTRY_POINT:
        if not (probe := atomic._open_anonymous_file(path.parent)):
            pytest.skip("needs anonymous files")
        probe.close()
    process = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_WRITE_SCRIPT + entry_point, path], check=False
    )
    assert process.returncode == -signal.SIGTERM
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize("has_anonymous_files", [True, False])
def test_atomic_write_preserves_permissions(write, monkeypatch, has_anonymous_files):
    if not has_anonymous_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (path := write("old")).chmod(0o600)
    mode = path.stat().st_mode
    with atomic.open_atomic(path) as stream:
        stream.write(b"new")
    assert (path.read_text(), path.stat().st_mode) == ("new", mode)
    assert list(path.parent.iterdir()) == [path]


def test_aggregate_preserves_global_state(tmp_path):
    script = """
import csv, gc, signal, sys
import numpy as np

def get_state():
    return csv.field_size_limit(), gc.isenabled(), np.geterr(), signal.getsignal(signal.SIGTERM)

initial_state = get_state()
import fastcrowd as fc
fc.aggregate("examples/votes.csv", "harmonic").save(sys.argv[1])
assert get_state() == initial_state
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_prefix_messages_preserves_exception_subclass():
    with pytest.raises(memory.TooLargeError, match=r"^q1: sorting"), errors.prefix_messages("q1"):
        memory.require_bytes(1e18, "sorting")


def test_warning_is_prefixed_and_attributed_to_caller():
    with pytest.warns(errors.VotesWarning) as records:
        with errors.prefix_messages("question 1"):
            errors.warn("inside")
        errors.warn("outside")
    assert [str(record.message) for record in records] == ["question 1: inside", "outside"]
    assert {record.filename for record in records} == {__file__}
