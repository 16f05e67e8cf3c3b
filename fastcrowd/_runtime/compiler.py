"""Compilation of kernels with numba.

This module, `kernel_cache` and `intrinsics` use numba's private interfaces. That is why
pyproject.toml caps numba at the tested minor version.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult, Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import lower_builtin, overload, type_callable

from fastcrowd._runtime import intrinsics
from fastcrowd._runtime.kernel_cache import KernelCache, find_callees

# These flags let sums and divisions vectorise, and keep the semantics of NaN and infinity.
_KERNEL_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": dict.fromkeys(["arcp", "contract", "nsz", "reassoc"], True),
    "no_cfunc_wrapper": True,
}
_INLINE_OPTIONS = {"forceinline": True, "_nrt": False}
_CODEGEN_CONFIG_NAMES = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE"
_CODEGEN_SOURCE = Path(__file__).read_bytes() + Path(intrinsics.__file__).read_bytes()

_lock = Lock()
_dispatchers: dict[Any, Callable[..., Any]] = {}


def get_dispatcher(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the dispatcher of `function`, which compiles or loads it once for each signature."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return np.errstate(all="ignore")(function)  # Compiled code ignores overflow too.
    with _lock:
        if function not in _dispatchers:
            for callee in find_callees(function):
                _register_callee(callee)
            dispatcher: Any = numba.njit(nogil=True, **_KERNEL_OPTIONS)(function)
            config = [getattr(numba.config, name) for name in _CODEGEN_CONFIG_NAMES]
            options = repr((_KERNEL_OPTIONS, _INLINE_OPTIONS, config))
            with suppress(RuntimeError):  # No cache directory is writable.
                dispatcher._cache = KernelCache(function, options, _CODEGEN_SOURCE)
            _dispatchers[function] = dispatcher
        return _dispatchers[function]


class _IROnlyLibrary(JITCodeLibrary):
    """A library that runs LLVM's function passes, but no module passes and no code generation."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _register_callee(callee: Any) -> None:
    """Make an inline function or a kernel callable from compiled code.

    It is compiled only to LLVM IR, which its callers link in. numba's `overload` would optimise
    it and generate machine code separately, and then again in each caller.
    """
    body = inspect.unwrap(callee)
    options: Any = _KERNEL_OPTIONS | _INLINE_OPTIONS if body is callee else _KERNEL_OPTIONS
    if body.__defaults__:  # Only `overload` supplies omitted arguments.
        overload(callee, jit_options=options, strict=False)(lambda *args, **kwargs: body)
        return

    @cache
    def compile_to_ir(arg_types: tuple[types.Type, ...]) -> CompileResult:
        flags = cpu_target.options.parse_as_flags(Flags(), options)
        flags.no_compile = flags.no_cpython_wrapper = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _IROnlyLibrary(target.codegen(), body.__qualname__)
        return compile_extra(typing, target, body, arg_types, None, flags, {}, library)

    def infer_signature(*args: types.Type, **kwargs: types.Type) -> Signature:
        arg_types = inspect.signature(body).bind(*args, **kwargs).args
        compile_result: Any = compile_to_ir(tuple(map(types.unliteral, arg_types)))
        return compile_result.signature

    def emit_call(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
        compile_result: Any = compile_to_ir(signature.args)
        context.add_linking_libs([compile_result.library])
        return context.call_internal(builder, compile_result.fndesc, signature, args)

    vars(infer_signature)["pysig"] = inspect.signature(body)
    type_callable(callee)(lambda _: infer_signature)
    lower_builtin(callee, types.VarArg(types.Any))(emit_call)
