"""Kernel compilation, inlining and caching, and the numerical primitives."""

import importlib
import re
import sys

import numba
import numpy as np
import pytest
from numba.core.codegen import CPUCodeLibrary
from scipy.special import digamma

from fastcrowd._runtime import compiler, jit
from fastcrowd._runtime.primitives import (
    load_lanes,
    load_word,
    multiply_lanes,
    store_lanes,
    sum_lanes,
)
from fastcrowd.methods.confusion.matrices import compute_exp_digamma

requires_jit = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="NUMBA_DISABLE_JIT is set")

CALLEE_SOURCE = """
from fastcrowd._runtime.jit import inline_function
OFFSET = {offset}
@inline_function
def scale_value(x):
    return x * {factor}
@inline_function
def transform_value(x):
    return scale_value(x=x) + OFFSET
"""
KERNEL_SOURCE = """
from fastcrowd._runtime.jit import kernel
lazy from sample import callees
@kernel
def compute_value(x):
    return callees.transform_value(x)
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run_sample(tmp_path, monkeypatch):
    """Reimport a sample package. Return its kernel's result, and whether it was a cache hit."""
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample/kernels.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run_kernel(offset=1, factor=2, preamble=""):
        source = preamble + CALLEE_SOURCE.format(offset=offset, factor=factor)
        (tmp_path / "sample/callees.py").write_text(source)
        kernel = importlib.import_module("sample.kernels").compute_value
        result = kernel(10)
        for name in "sample", "sample.kernels", "sample.callees":
            del sys.modules[name]
        return result, bool(compiler.get_dispatcher(kernel.__wrapped__).stats.cache_hits)

    return run_kernel


@requires_jit
def test_cache_tracks_callees_and_constants_of_other_modules(run_sample):
    assert run_sample() == (21, False)
    assert run_sample(preamble="# A comment, and unrelated code.\nUNUSED = 1\n") == (21, True)
    assert run_sample(offset=5) == (25, False)
    assert run_sample(offset=5, factor=3) == (35, False)


@requires_jit
@pytest.mark.parametrize(
    ("options", "name", "value"),
    [
        (compiler._KERNEL_OPTIONS, "error_model", "python"),
        (compiler._INLINE_OPTIONS, "forceinline", False),
        (vars(numba.config), "BOUNDSCHECK", 1),
    ],
    ids=["kernel", "inline", "environment"],
)
def test_cache_key_includes_compiler_options(run_sample, monkeypatch, options, name, value):
    run_sample()
    with monkeypatch.context() as patch:
        patch.setitem(options, name, value)
        assert run_sample() == (21, False)
    assert run_sample() == (21, True)


@requires_jit
def test_corrupt_cache_file_is_a_miss_and_is_rewritten(run_sample, cache_directory):
    run_sample()
    (path,) = cache_directory.rglob("*.nbc")
    content = path.read_bytes()
    for corrupt in b"", content[: len(content) // 2], content[:500] + bytes(100) + content[600:]:
        path.write_bytes(corrupt)
        assert run_sample() == (21, False)
    assert run_sample() == (21, True)


@requires_jit
def test_inline_functions_are_not_optimised_separately(run_sample, monkeypatch):
    library_names = []
    optimize_module = CPUCodeLibrary._optimize_final_module

    def record_library(library):
        library_names.append(library.name)
        optimize_module(library)

    monkeypatch.setattr(CPUCodeLibrary, "_optimize_final_module", record_library)
    run_sample()
    assert [name for name in library_names if name.endswith("_value")] == ["compute_value"]


@requires_jit
def test_large_inline_function_leaves_no_call_in_kernel():
    @jit.inline_function
    def sum_powers(values):
        total = 0.0
        for x in values:
            for power in (1, 2, 3, 4, 5, 6, 7, 8):  # Unrolled, this exceeds LLVM's size threshold.
                total += np.sin(x) ** power + np.cosh(x / power) ** x + np.log(x + power) ** x
        return total

    @jit.kernel
    def call_twice(first, second):
        return sum_powers(first) + sum_powers(second)

    values = np.array([1.25, 1.5])
    assert call_twice(values, values) == pytest.approx(2 * sum_powers(values))
    (llvm_ir,) = compiler.get_dispatcher(call_twice.__wrapped__).inspect_llvm().values()
    assert "call_twice" in llvm_ir
    assert re.findall(r"call [^\n]*@\S*sum_powers", llvm_ir) == []


@jit.inline_function
def _add_offset(x, offset=3):
    return x + offset


def test_inline_function_accepts_default_arguments():
    assert jit.kernel(lambda x: _add_offset(x) * _add_offset(x, 1))(1) == 8


@jit.kernel
def _use_primitives(data, length):
    scratch = jit.allocate_scratch(length)
    for index in range(len(scratch)):
        jit.prefetch(data, index)
        scratch[index] = load_word(data, index) >> 40
    return scratch[0], scratch[len(scratch) - 1]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_compiled_primitives_match_python(n_classes):
    args = np.arange(240, 256, dtype=np.uint8), jit.make_static_size(n_classes)
    assert _use_primitives(*args) == _use_primitives.__wrapped__(*args)


@jit.kernel
def _use_lanes(values, start, out):
    lanes = (2 * load_lanes(values, start) - 1) / 4 + 1.5
    store_lanes(out, start, lanes)
    return sum_lanes(lanes), multiply_lanes(lanes)


def test_compiled_lanes_match_python():
    values, outputs = np.arange(12.0), np.zeros((2, 12))
    assert _use_lanes(values, 1, outputs[0]) == _use_lanes.__wrapped__(values, 1, outputs[1])
    np.testing.assert_array_equal(*outputs)
    assert np.flatnonzero(outputs[0]).tolist() == list(range(1, 9))


@jit.kernel
def _compute_exp(x):
    return jit.exp(x)


def test_exp_is_accurate_and_never_overflows():
    exp = np.vectorize(_compute_exp)
    values = np.linspace(-708, 708, 10_001)
    np.testing.assert_allclose(exp(values), np.exp(values), rtol=1e-13)
    np.testing.assert_array_equal(exp([-np.inf, -1e9, 1e9]), exp([-708.0, -708.0, 708.0]))


def test_exp_digamma_is_accurate_over_valid_shapes():
    shapes = np.geomspace(2e-3, 1e12, 10_001)
    np.testing.assert_allclose(compute_exp_digamma(shapes), np.exp(digamma(shapes)), rtol=1e-11)
