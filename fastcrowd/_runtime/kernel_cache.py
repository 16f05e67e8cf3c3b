"""A disk cache for kernels.

Unlike numba's own, it tracks callees and constants in other modules, and detects corrupt files.
"""

import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from inspect import unwrap
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.caching import FunctionCache, NullCache, _cache_log
from numba.core.compiler import CompileResult
from numba.core.runtime._nrt_python import c_helpers
from numba.core.serialize import dumps

_VERSIONS = numba.__version__, sys.implementation.cache_tag, getattr(sys, "abiflags", "")
_CHECKSUM_BYTES = 32


class KernelCache(NullCache):
    """One file for each kernel, signature and set of compiler `options`, with no shared index.

    A file starts with a checksum of its payload, the kernel's code and `codegen_source`. A stale,
    truncated or corrupt file fails that check, and is a cache miss.
    """

    def __init__(self, function: Any, options: str, codegen_source: bytes) -> None:
        numba_cache = FunctionCache(function)
        self._directory, self._serializer = Path(numba_cache.cache_path), numba_cache._impl
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__.strip('<>')}"
        self._options = options
        self._code_hash = _hash_code(function, codegen_source)

    def load_overload(self, arg_types: Any, context: Any) -> CompileResult | None:
        path, content = self._get_path(arg_types, context.codegen()), b""
        with suppress(OSError):
            content = path.read_bytes()
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != self._compute_checksum(payload):
            return None
        _cache_log("[cache] data loaded from %r", str(path))
        _register_runtime_symbols()
        return self._serializer.rebuild(context, pickle.loads(payload))

    def save_overload(self, arg_types: Any, compiled: Any) -> None:
        if not self._serializer.check_cachable(compiled):
            return
        path = self._get_path(arg_types, compiled.codegen)
        (name, kind, (object_code, _)), *metadata = self._serializer.reduce(compiled)
        # No caller links to a kernel's bitcode, which is slow to parse. numba reads it only to
        # check that the entry point is defined.
        stub = llvm.parse_assembly(f'@"{compiled.fndesc.llvm_cpython_wrapper_name}" = global i8 0')
        payload = dumps(((name, kind, (object_code, stub.as_bitcode())), *metadata))
        try:
            path.write_bytes(self._compute_checksum(payload) + payload)
            _cache_log("[cache] data saved to %r", str(path))
        except OSError:  # The disk may be full, so remove the partial file.
            with suppress(OSError):
                path.unlink()

    def _compute_checksum(self, payload: bytes) -> bytes:
        return sha256(self._code_hash + payload).digest()

    def _get_path(self, arg_types: Any, codegen: Any) -> Path:
        type_names = [_format_type(arg_type) for arg_type in arg_types]
        key = repr((_VERSIONS, self._options, codegen.magic_tuple(), type_names))
        return self._directory / f"{self._name}-{sha256(key.encode()).hexdigest()[:16]}.nbc"


@cache
def _register_runtime_symbols() -> None:
    """Let loaded kernels call numba's allocator. `rtsys.initialize` would also compile code."""
    for name, address in c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def _format_type(numba_type: Any) -> str:
    """Return the name of a type, with the field order of any named tuple in it."""
    members = [_format_type(member) for member in getattr(numba_type, "types", ())]
    return f"{numba_type} {getattr(numba_type, 'fields', None)} {members}"


def find_callees(function: Any) -> list[FunctionType]:
    """Return the inline functions and kernels that `function` calls, directly or indirectly."""
    functions = [function]
    for caller in functions:  # Breadth-first search: the list grows during the loop.
        for value in _iter_referenced_values(caller):
            if _is_compiled(value) and value not in functions:
                functions.append(value)
    return functions[1:]


def _is_compiled(value: object) -> bool:
    return isinstance(value, FunctionType) and hasattr(value, "is_compiled")


def _hash_code(kernel: Any, codegen_source: bytes) -> bytes:
    """Hash the bytecode and constants of `kernel` and its callees, ignoring line numbers."""
    digest = sha256(codegen_source)
    for function in map(unwrap, [kernel, *find_callees(kernel)]):
        for code in _iter_code_objects(function.__code__):
            literals = [value for value in code.co_consts if not isinstance(value, CodeType)]
            digest.update(code.co_code + repr((code.co_names, literals)).encode())
        for value in (function.__defaults__, *_iter_referenced_values(function)):
            identity = value.__qualname__ if _is_compiled(value) else value
            digest.update(pickle.dumps((identity, getattr(value, "_fields", None))))
    return digest.digest()


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


def _iter_referenced_values(function: Any) -> Iterator[Any]:
    """Yield the closure variables, globals and module attributes that `function` reads."""
    function = unwrap(function)
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = [name for code in _iter_code_objects(function.__code__) for name in code.co_names]
    scopes = [function.__globals__]
    for scope in scopes:  # The list grows during the loop.
        for name in filter(scope.__contains__, names):
            if isinstance(scope[name], LazyImportType):  # numba cannot resolve these itself.
                scope[name] = scope[name].resolve()
            if not isinstance(value := scope[name], ModuleType):
                yield value
            elif all(vars(value) is not visited_scope for visited_scope in scopes):
                scopes.append(vars(value))
