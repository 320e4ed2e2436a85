"""The decorators that compile functions with numba, and the cache of their machine code.

Compiled code allocates nothing and holds no reference counts, so threads share arrays without contention.
"""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from platformdirs import user_cache_path

from pairnet.backend.subroutines import Function, KernelCompiler, register_subroutine

_SOURCE_ROOT = Path(__file__).parents[2]
# numba's own key omits the bounds checks, and lets machines that share a cache overwrite each other's files.
_TARGET = f"{cpu_target.target_context.codegen().magic_tuple()} {bool(numba.config.BOUNDSCHECK)}"
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "arcp", "nsz", "reassoc"},  # NaN and infinity keep their meaning
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


@cache
def _hash_source(module: str) -> str:
    """Of a module and all that it imports, since numba's cache misses edits to callees in other files."""
    source = (_SOURCE_ROOT / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from (pairnet\.\S+) import", source, re.MULTILINE)
    return hashlib.sha256((_TARGET + source + "".join(map(_hash_source, imported))).encode()).hexdigest()[:16]


def _define_subroutine[F: Function](function: F, is_inlined: bool) -> F:
    get_entry_point = cache(lambda: numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function))

    @wraps(function)
    def call_from_python(*arguments: Any) -> Any:
        return get_entry_point()(*arguments)

    register_subroutine(call_from_python, lambda *_: function, _OPTIONS | {"forceinline": is_inlined})
    return cast(F, call_from_python)


def inline_function[F: Function](function: F) -> F:
    """Compile a small function that is inlined into its callers."""
    return _define_subroutine(function, is_inlined=True)


def compiled_function[F: Function](function: F) -> F:
    """Compile a larger function that other compiled code calls."""
    return _define_subroutine(function, is_inlined=False)


def view_function[F: Function](function: F) -> F:
    """Substitute a function that returns a slice into compiled callers. Numba allows no such return otherwise."""
    return cast(F, numba.njit(inline="always")(function))


class _RecoveringCache(FunctionCache):
    """A damaged file means recompiling, and a full disk means not caching."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        if any(isinstance(argument, numba.types.NumPyRandomGeneratorType) for argument in signature):
            rtsys.initialize(target_context)  # unboxing a generator calls numba's runtime
        try:
            # The public method would first load all of numba's compiler and its extensions.
            return self._load_overload(signature, target_context)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, data)


def kernel[F: Function](function: F) -> F:
    """Compile a function that Python calls, and cache its machine code between runs."""
    compiled, config = numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function), numba.config
    compiled._compilation_chain_init_hook = lambda: None  # compiling loads numba's extensions too, and holds a lock
    configured = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR = str(Path(config.CACHE_DIR or user_cache_path()) / "pairnet" / _hash_source(function.__module__))
    config.CACHE_LOCATOR_CLASSES = "UserProvidedCacheLocator"  # numba's fallback, __pycache__, would keep stale code
    try:
        compiled._cache = _RecoveringCache(function)
    except RuntimeError:  # the directory is not writable, so compile on every run
        pass
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = configured
    return cast(F, compiled)


@cache
def _get_implementations(interface: Function) -> dict[type, Function]:
    implementations: dict[type, Function] = {}
    register_subroutine(
        interface, lambda first, *_: implementations[first.instance_class], _OPTIONS | {"forceinline": True}
    )
    return implementations


def implement_interface[F: Function](interface: Function, tuple_class: type) -> Callable[[F], F]:
    """Compile a function as `interface`, for calls whose first argument is a `tuple_class`: static single dispatch."""

    def register_implementation(function: F) -> F:
        _get_implementations(interface)[tuple_class] = function
        return function

    return register_implementation
