"""What differs between Linux, macOS and Windows."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

YIELD_FUNCTION = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
"""The C function that lets another thread have the caller's core."""


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that can fork."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def usable_cpus() -> set[int]:
    """The logical CPUs that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """How many threads this process can keep busy."""
    return len(usable_cpus())


def memory_limit() -> int:
    """The most bytes of memory that this process can have."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
