"""A disk cache for compiled kernels, which replaces Numba's.

Machine code embeds the kernels that it calls and the constants that it reads, but Numba checks only the caller's own
file. Numba also needs a writable directory at import, and numbers its files through an index that concurrent processes
overwrite. Here each compiled signature is one file, named by a digest of all of its inputs.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from paretorec.system.kernel_directory import hash_kernel_sources, prepare_kernel_directory

# Computed at import, so that it matches the loaded code even if the installation is upgraded while the process runs.
SOURCE_HASH = hash_kernel_sources(sys.implementation.cache_tag, numba.__version__, np.__version__)


class KernelCache(NullCache):
    """The cache of one kernel, with the interface that Numba's dispatcher calls."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached `CompileResult` for `signature`, or None if it is missing or corrupt."""
        target_context.refresh()
        if path := self._get_path(signature, target_context.codegen()):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return CompileResult._rebuild(target_context, *pickle.loads(path.read_bytes()))
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Write `compile_result` to the cache atomically."""
        path = self._get_path(signature, compile_result.codegen)
        if path is None or compile_result.library.has_dynamic_globals:  # addresses valid only in this process
            return
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # a full or read-only disk costs only the time to compile again
            try:
                temporary_path.write_bytes(dumps(compile_result._reduce()))
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, signature: Any, codegen: Any) -> Path | None:
        directory = prepare_kernel_directory(SOURCE_HASH)
        key = [str(signature), codegen.magic_tuple(), *_list_dependencies(self._function, set())]
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return directory / f"{self._function.__name__}-{digest}.bin" if directory else None


def _list_dependencies(function: Any, visited: set[Any]) -> Iterator[Any]:
    """Yield the bytecode of `function` and of its callees, and the constants that they read from any module."""
    visited.add(function)
    yield function.__module__, function.__qualname__, function.__defaults__
    for code in _list_code_objects(function.__code__):
        yield code.co_code, code.co_names, [value for value in code.co_consts if not isinstance(value, CodeType)]
        values = [function.__globals__.get(name) for name in code.co_names]
        modules = [value for value in values if isinstance(value, ModuleType)]
        for value in values + [vars(module).get(name) for module in modules for name in code.co_names]:
            if isinstance(value, np.ndarray | np.generic):
                yield value.dtype.str, value.shape, value.tobytes()
            elif isinstance(value, int | float | str | tuple):
                yield value
            elif numba.extending.is_jitted(value) and value.py_func not in visited:
                yield from _list_dependencies(value.py_func, visited)


def _list_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_code_objects(constant)
