"""Contents that never change, in the form in which kernels read them. Operators that run at once pass these around."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from netbrew.ops._cpu.memory import address_of, allocate
from netbrew.ops._ir import TensorType
from netbrew.ops._schema import OPAQUE, STRING, BoundedCache, declared_view, stored_shape

_CACHED_DERIVATIONS = 4  # for each tensor


class Storage:
    """A tensor's bytes at `address`, which `memory` keeps alive. For strings and objects, `memory` is the contents."""

    __slots__ = ("__weakref__", "address", "derived", "memory", "type")

    def __init__(self, type: TensorType, memory: Any, address: int) -> None:
        self.type = type
        self.memory = memory
        self.address = address
        self.derived: BoundedCache[Hashable, Any] | None = None  # its packed form, or itself in the other layout

    @staticmethod
    def copy_of(contents: object, constant: bool = False) -> Storage:
        """Arrays are copied, and any other object is held as it is."""
        if not isinstance(contents, np.ndarray):
            return Storage(TensorType.of((), OPAQUE), contents, 0)
        type = TensorType.of(contents.shape, contents.dtype, constant=constant)
        if contents.dtype == STRING:
            return Storage(type, contents.copy(), 0)
        memory, address = allocate(type.nbytes)
        np.ndarray(type.shape, type.dtype, memory, address - address_of(memory))[...] = contents
        return Storage(type, memory, address)

    def keep(self, key: Hashable, derived: Any) -> Any:
        """Remember something that was computed from the contents."""
        self.derived = self.derived or BoundedCache(_CACHED_DERIVATIONS)
        return self.derived.add(key, derived)

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage.copy_of, (self.peek(),)  # a copy of the slots would have this one's address

    def settle(self) -> None:
        """Say that it will be read many times."""
        self.type = self.type.but(constant=True)

    def peek(self) -> Any:
        """The contents, with numbers in a view that can't be made writable. The view keeps this object alive."""
        type = self.type
        if not self.address:
            return self.memory.copy() if type.dtype == STRING else self.memory
        raw = np.asarray(self).view(type.dtype)
        return declared_view(raw.reshape(stored_shape(type.shape))) if type.channels_last else raw.reshape(type.shape)

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {"version": 3, "typestr": "|u1", "shape": (self.type.nbytes,), "data": (self.address, True)}
