"""Compilation on first use, with a cache on disk that is never stale and never required."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

from noisefit.errors import NoisefitError
from noisefit.numerics import exact

try:
    import numba
    import numba.extending
except (ImportError, MemoryError, OSError) as error:
    raise NoisefitError(
        f"Data of this size needs numba, which cannot be loaded: {error!r}. If the process has a limit on "
        "its memory (ulimit -v), raise it; otherwise install numba again."
    ) from error

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function of numbers and arrays, free of the GIL. Division by zero is as in NumPy."""
    if numba.config.DISABLE_JIT:
        return cast(Function, _refuse_to_interpret)
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(_stamped(function))
    with suppress(AttributeError):
        dispatcher._cache = _Cache(function, dispatcher._cache)
    return cast(Function, dispatcher)


def _refuse_to_interpret(*arguments: Any) -> None:
    raise NoisefitError(
        "Data of this size needs compiled code, which NUMBA_DISABLE_JIT turns off. Unset that environment "
        "variable."
    )


def callee(function: Function) -> Function:
    """A function for kernels alone. It compiles faster, having no entry from Python."""
    return cast(Function, numba.extending.register_jitable(error_model="numpy")(_stamped(function)))


def _stamped(function: Any) -> Any:
    """Note the source now: by the first call, the file may have changed."""
    function.source_digest = _digest(function.__code__.co_filename)
    return function


class _Cache:
    """numba's cache, stamped with the sources of the callees as well as the kernel's own.

    numba has no public way to do this. Wherever its private parts have changed, the kernel is compiled anew.
    """

    def __init__(self, function: Any, no_cache: Any) -> None:
        self.function = function
        self._no_cache = no_cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._no_cache, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # Without a writable folder, or with a damaged file, it is compiled.
            from numba.core.runtime import rtsys

            # numba's own method first imports all of the compiler, and SciPy, which loading has no use for.
            rtsys.initialize(context)
            return self._open()._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            disk = self._open()
            try:
                disk.save_overload(signature, compiled)
            except Exception:
                disk.flush()  # a damaged index would stay so for ever
                disk.save_overload(signature, compiled)

    def _open(self) -> Any:
        from numba.core.caching import FunctionCache

        disk = FunctionCache(self.function)
        del disk._cache_file._source_stamp  # This fails if the stamp has moved, where a cache could go stale.
        disk._cache_file._source_stamp = (_SHARED_SOURCES, sorted(set(_ingredients(self.function, set()))))
        return disk


def _ingredients(function: Any, seen: set[Any]) -> Iterator[str]:
    """The source of a function, the constants that it names, and the same for all that it calls."""
    seen.add(function)
    yield getattr(function, "source_digest", None) or _digest(function.__code__.co_filename)
    codes, names = [function.__code__], set()
    for code in codes:
        names.update(code.co_names)
        codes += [inner for inner in code.co_consts if hasattr(inner, "co_names")]
    scopes = [function.__globals__]
    scopes += [vars(value) for value in map(scopes[0].get, names) if isinstance(value, ModuleType)]
    for name, value in ((name, scope[name]) for scope in scopes for name in names & scope.keys()):
        value = getattr(value, "py_func", value)
        if isinstance(value, int | float | str | tuple):
            yield f"{name}={value!r}"
        elif isinstance(value, FunctionType) and value not in seen and not _is_library(value):
            yield from _ingredients(value, seen)


def _is_library(function: FunctionType) -> bool:
    return function.__module__.partition(".")[0] in ("numba", "numpy")


def _digest(path: str | Path) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return ""


# Intrinsics and overloads reach a kernel without being named by it.
_SHARED_SOURCES = [
    _digest(path) for path in (Path(exact.__file__), *sorted(Path(__file__).parent.glob("*.py")))
]
