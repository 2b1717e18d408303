"""The only caller of Numba's compilers: one set of options, and a cache that can't go stale."""

from __future__ import annotations

import functools
import gc
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba import extending
from numba.core import ccallback
from numba.core.compiler_lock import global_compiler_lock

from netbrew.ops._cpu import cache
from netbrew.ops._cpu.digest import digest
from netbrew.ops._cpu.target import TARGET

F = TypeVar("F", bound=Callable[..., Any])

# "contract" allows fused multiply-adds and keeps NaN and infinity. With no NRT, kernels can't allocate.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_INLINED = {**_OPTIONS, "forceinline": True, "no_cfunc_wrapper": True}

_implicit: list[object] = []
_compiled: list[str] = []


def inline(function: F) -> F:
    """Let kernels call a plain function. It is compiled into each caller, for whatever types it gets there."""
    # Inlining also keeps the symbols of two cached kernels' helpers from being taken for each other.
    extending.register_jitable(**_INLINED)(function)
    return function


def generic(choose: Callable[..., Any]) -> Callable[..., Any]:
    """Like `inline`, for a function that gets its arguments' Numba types and returns the implementation for them."""
    extending.overload(choose, jit_options=_INLINED, strict=False)(choose)
    return choose


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, typed: `define` returns a signature and a function that emits LLVM instructions."""
    return cast("Callable[..., Any]", extending.intrinsic(define))


def implicit(function: F) -> F:
    """Count a function towards every digest, because kernels reach it through an operator and not by name."""
    _implicit.append(function)
    return function


def renamed(function: Callable[..., Any], name: str, **bound: object) -> FunctionType:
    """A copy of the function with another name and some more globals. Unlike closure cells, those aren't pickled."""
    source = cast("FunctionType", function)
    space = {**source.__globals__, **bound} if bound else source.__globals__
    copy = FunctionType(source.__code__, space, name, source.__defaults__, source.__closure__)
    copy.__qualname__ = name
    return copy


def unique_name(name: str, *sources: object) -> str:
    """A name that changes with all that shapes the machine code. Cache files and symbols go by it."""
    readable = "".join(letter for letter in name if letter.isascii() and (letter.isalnum() or letter == "_"))
    return f"{readable[:40]}_{digest(_setting(), *sources)}"


def compile_native(function: FunctionType, words: int) -> Any:
    """A C function from `words` int64 values to one, out of the cache if it is there. Name it with `unique_name`."""
    native: Any = ccallback.CFunc(function, ((numba.int64,) * words, numba.int64), {}, _OPTIONS)
    native._cache = cache.Entry(function.__name__)
    with _without_collections(), _jit_enabled():
        native.compile()
    if not native.cache_hits:
        if not _compiled:
            logging.getLogger("netbrew").warning("netbrew is compiling kernels for this CPU; later runs reuse them.")
        _compiled.append(function.__name__)
    return native


@contextmanager
def _without_collections() -> Iterator[None]:
    """Put off garbage collection. The compiler makes so many objects that it would take a tenth of its time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside. It is for the user's own functions: kernels can't run as Python."""
    with global_compiler_lock:
        numba.config.reload_config()  # or the compiler would, and might bring the setting back
        was_disabled = numba.config.DISABLE_JIT
        try:
            numba.config.DISABLE_JIT = False
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled


@functools.cache
def native(function: Callable[..., int]) -> Any:
    """A function of words, compiled. Calling its `ctypes` releases the GIL."""
    return compile_native(renamed(function, unique_name(function.__name__, function)), function.__code__.co_argcount)


def compiled_kernels() -> list[str]:
    """The kernels that this process had to compile, because the cache lacked them."""
    return list(_compiled)


@functools.cache
def _setting() -> str:
    config = numba.config
    versions = sys.version_info[:2], numba.__version__, llvmlite.__version__, np.__version__
    return digest(_OPTIONS, _implicit, TARGET, config.BOUNDSCHECK, int(config.OPT), versions)
