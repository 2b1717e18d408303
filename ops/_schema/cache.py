"""The one kind of cache that has a limit."""

from __future__ import annotations

from typing import TypeVar

from netbrew.ops._schema.locks import new_lock

K = TypeVar("K")
V = TypeVar("V")

_lock = new_lock()


class BoundedCache(dict[K, V]):
    """A dict that any thread may read with no lock, and `add` to. The oldest entry makes room."""

    __slots__ = ("limit",)

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def add(self, key: K, value: V) -> V:
        with _lock:
            evicted = self.pop(next(iter(self))) if len(self) >= self.limit else None
            self[key] = value
        del evicted  # only now, since freeing it may run any code
        return value
