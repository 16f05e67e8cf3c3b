"""Fixtures that several test files use."""

import pytest

from fastcrowd._runtime import jit, threads


@pytest.fixture
def write(tmp_path):
    """Return a function that writes text or bytes to a temporary file, and returns its path."""

    def write_file(content, name="votes.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture(scope="module", params=[jit.MAX_SMALL_ROWS, 0], ids=["numpy", "kernels"])
def either_path(request):
    """Run each test with the NumPy code path for small jobs, and again with the kernels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "MAX_SMALL_ROWS", request.param)
        yield


@pytest.fixture
def eager_threads(monkeypatch):
    """Lower the thresholds, so that small jobs use the threads and the kernels."""
    monkeypatch.setattr(threads, "MIN_PARALLEL_WORK", 1_000)
    monkeypatch.setattr(jit, "MAX_SMALL_ROWS", 1_000)
