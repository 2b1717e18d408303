"""Compiled kernels on disk, one file to a name.

Numba's own cache would run a damaged entry, never mends one that it can't load, and passes over a read-only folder.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import warnings
from pathlib import Path
from typing import Any

import numba
from numba.core import compiler, serialize

from netbrew.proto import atomic_write, cache_folder

_CHECKSUM_BYTES = 32
_problems: list[OSError] = []


class Entry:
    """What Numba asks of a function's cache. The name must change with all that shapes the machine code."""

    def __init__(self, name: str) -> None:
        self._paths = [folder / f"{name}.kernel" for folder in _folders()]

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would refresh the context here. Only compiling needs that, and it takes half a second.
        for path in self._paths:
            # Loading imports the modules of a kernel's helpers, and a user's may be gone.
            with contextlib.suppress(OSError, ImportError):
                stored = path.read_bytes()
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if checksum == hashlib.sha256(payload).digest():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses of this process
            return
        payload = serialize.dumps(result._reduce())
        for path in self._paths:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as file:
                    file.write(hashlib.sha256(payload).digest() + payload)
                return
            except OSError as error:
                problem = error
        _problems.append(problem)
        if len(_problems) == 1:
            advice = "Set NUMBA_CACHE_DIR to a folder that you can write to"
            warnings.warn(f"netbrew can't store its kernels ({problem}). {advice}.", RuntimeWarning, stacklevel=2)


def _folders() -> list[Path]:
    """The cache's folders. All are read, and the first that takes a file is written."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "netbrew")]
    folders = [Path(__file__).with_name("__pycache__")]
    with contextlib.suppress(RuntimeError):  # the user has no home
        folders.append(cache_folder())
    return folders
