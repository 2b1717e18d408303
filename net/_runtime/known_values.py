"""Small integer blobs whose contents a segment's plans take for granted, such as a shape that the init net filled."""

from __future__ import annotations

import math
from collections.abc import Callable

from netbrew.net._runtime.blob import Blob
from netbrew.ops import NetError
from netbrew.ops._ir import TensorType
from netbrew.ops.kit import INDICES

_MOST_ELEMENTS = 64


def may_be_known(type: TensorType) -> bool:
    """Whether a plan may rely on the contents of a blob of this type: a constant of a few integers."""
    return type.constant and type.is_static and type.dtype in INDICES and math.prod(type.shape) <= _MOST_ELEMENTS


class KnownValues:
    """The blobs whose contents a segment's plans rely on. One that is then written joins `varying`, for good."""

    def __init__(self, read: Callable[[str], Blob], varying: set[str]) -> None:
        self.are_wanted = False  # until an operator needs values, so that most plans never rely on any
        self._read = read
        self._varying = varying
        self._taken: dict[str, tuple[Blob, int]] = {}

    def with_value(self, name: str, type: TensorType) -> TensorType:
        """The blob's type, with its value if it can count as a constant."""
        if not self.are_wanted or name in self._varying or not may_be_known(type):
            return type
        blob = self._read(name)
        blob.watched = True
        self._taken.setdefault(name, (blob, blob.version))
        return type.but(value=blob.fetch())

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def drop_changed(self) -> bool:
        """Forget the blobs that have changed, and return whether there were any, which makes the plans so far wrong."""
        changed = [name for name, taken in self._taken.items() if self._state_of(name) != taken]
        for name in changed:
            self._varying.add(name)
            del self._taken[name]
        return bool(changed)

    def _state_of(self, name: str) -> tuple[Blob, int] | None:
        try:
            blob = self._read(name)
        except NetError:  # planning meets the same fault, and knows the operator to blame
            return None
        return blob, blob.version
