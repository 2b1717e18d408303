"""A digest of everything that a function's machine code depends on.

Numba's cache looks at the defining file alone, so it misses a changed callee or constant elsewhere. This follows the
names that the function uses, and hashes the code and the values as they are in memory, not as they now are on disk.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

import numpy as np

# Their code changes only with their versions, which the caller adds.
_LIBRARIES = frozenset({"llvmlite", "numba", "numpy", *sys.stdlib_module_names})


def digest(*roots: object) -> str:
    hasher = hashlib.sha256()
    seen: dict[int, object] = {}  # holds each object, so that no id is used twice
    pending = list(roots)
    while pending:
        item = pending.pop()
        if isinstance(item, FunctionType | type):
            if id(item) in seen:
                continue
            seen[id(item)] = item
        text, parts = _describe(item)
        hasher.update(f"{text}:{len(parts)};".encode())
        pending.extend(parts)
    return hasher.hexdigest()[:24]


def _describe(item: object) -> tuple[str, list[object]]:
    """Some text for the item itself, and the items that it leads to."""
    if isinstance(item, FunctionType | type) and _is_library(item.__module__):
        return f"{item.__module__}.{item.__qualname__}", []
    if isinstance(item, FunctionType):
        cells = [cell.cell_contents for cell in item.__closure__ or ()]
        parts = [item.__code__, item.__defaults__, item.__kwdefaults__, *cells, *_globals_used(item)]
        return f"function of {item.__module__}", parts  # loading it from the cache imports that module
    if isinstance(item, CodeType):
        return f"{item.co_code.hex()}{item.co_names}{item.co_varnames}", list(item.co_consts)
    if isinstance(item, type) and issubclass(item, tuple):  # compiled code sees only a NamedTuple's fields
        return f"{item.__module__}.{item.__qualname__}{getattr(item, '_fields', '')}", []
    if isinstance(item, type):
        members = [member for member in vars(item).values() if isinstance(member, FunctionType | property)]
        return item.__qualname__, list(members)
    if isinstance(item, property):
        return "property", [item.fget]
    if isinstance(item, ModuleType):
        return item.__name__, []
    if isinstance(item, np.ndarray):
        return f"{item.dtype}{item.shape}{hashlib.sha256(item.tobytes()).hexdigest()}", []
    if isinstance(item, tuple | list):
        return "sequence", [type(item), *item]
    if isinstance(item, dict):
        return "mapping", list(item.items())
    if isinstance(item, set | frozenset):
        return "set", sorted(item, key=repr)
    if wrapped := getattr(item, "__wrapped__", None):  # Numba's dispatchers and intrinsics
        return "wrapper", [wrapped, getattr(item, "targetoptions", None)]
    text = repr(item)
    return type(item).__qualname__ if " at 0x" in text else text, [type(item)]


def _globals_used(function: FunctionType) -> Iterator[object]:
    """The globals that the function loads, and what it may take from the modules among them."""
    loaded, mentioned = _names(function.__code__)
    spaces = [function.__globals__]
    for space in spaces:
        for value in (space[name] for name in (loaded if space is spaces[0] else mentioned) if name in space):
            yield value
            is_own_module = isinstance(value, ModuleType) and not _is_library(value.__name__)
            if is_own_module and not any(vars(value) is known for known in spaces):
                spaces.append(vars(value))


@functools.cache
def _names(code: CodeType) -> tuple[list[str], list[str]]:
    """The globals that the code and the functions inside it load; and all their names, attributes included."""
    loaded = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    mentioned = set(code.co_names).union(*(names for _, names in inner))
    return sorted(loaded.union(*(names for names, _ in inner))), sorted(mentioned)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES
