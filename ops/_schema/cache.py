"""The one kind of cache that has a limit."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(OrderedDict[K, V]):
    """A dict that any thread may read and `add` to. The oldest entry makes room.

    It has no lock, which Ctrl-C could leave held against the other threads.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def add(self, key: K, value: V) -> V:
        self[key] = value
        with contextlib.suppress(KeyError):  # another thread has cleared it
            while len(self) > self.limit:
                self.popitem(last=False)
        return value
