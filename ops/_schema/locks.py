"""Locks that a forked child finds free. It has none of its parent's other threads, so nobody would release theirs."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from netbrew.proto import register_at_fork

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> threading.RLock:
    """A reentrant lock, so that one which Ctrl-C has left held doesn't hang its thread."""
    _locks.add(lock := threading.RLock())
    return lock


def _free_all() -> None:
    global_compiler_lock.release()
    for lock in list(_locks):
        if lock.acquire(blocking=False):  # it is free, or this thread's own, which will release it
            lock.release()
        else:
            lock._at_fork_reinit()
    if sys.version_info < (3, 12):  # each cached_property has a lock, for all its instances
        modules = [module for name, module in sys.modules.items() if name.startswith("netbrew.")]
        classes = {item for module in modules for item in vars(module).values() if isinstance(item, type)}
        for member in (member for each in classes for member in vars(each).values()):
            if isinstance(member, functools.cached_property):
                member.lock = threading.RLock()  # type: ignore[attr-defined]


# A fork waits for the compiler, since LLVM's state is of no use halfway through a kernel.
register_at_fork(
    before=global_compiler_lock.acquire, after_in_parent=global_compiler_lock.release, after_in_child=_free_all
)
