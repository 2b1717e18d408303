"""Data that belongs to a NetDef object, but mustn't be among its bytes."""

from __future__ import annotations

import sys
from typing import Generic, TypeVar

from netbrew.proto.caffe2_pb2 import NetDef

T = TypeVar("T")

_CHECKS_PER_CALL = 64  # on average, so that the work stays linear in the number of nets


class Attachments(Generic[T]):
    """A weak-keyed dict that goes by a NetDef's identity.

    A NetDef takes neither attributes nor weak references. So each entry holds its net, which keeps the `id` from being
    used again, and is dropped by a later `sweep` once nothing else does.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[NetDef, T]] = {}
        self._allowance = 0

    def get(self, net_def: NetDef) -> T | None:
        entry = self._entries.get(id(net_def))
        return entry[1] if entry else None

    def set(self, net_def: NetDef, value: T) -> T:
        self.sweep()
        self._entries[id(net_def)] = net_def, value
        return value

    def sweep(self) -> None:
        """Let go of the nets that nothing else holds."""
        self._allowance += _CHECKS_PER_CALL
        if self._allowance >= len(self._entries):
            self._allowance, unheld = 0, _references((NetDef(), None))
            for key, entry in self._entries.copy().items():  # the copy keeps the ids from being used again meanwhile
                if _references(entry) <= unheld:
                    self._entries.pop(key, None)


def _references(entry: tuple[NetDef, object]) -> int:
    return sys.getrefcount(entry[0])
