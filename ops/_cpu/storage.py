"""Contents that never change, in the form in which kernels read them. Operators that run at once pass these around."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from netbrew.ops._cpu.memory import ALIGNMENT, require_fit
from netbrew.ops._schema.spec import FLOATS, OPAQUE, STRING, Array, DType, Shape, Spec
from netbrew.ops._ir.tensor import declared_view, layout_matters, stored_shape
from netbrew.proto import quantization_of

_address_of, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer  # several times as fast as `array.ctypes`
_BYTE = np.dtype(np.uint8)
_LARGE = 128 << 10  # bytes, from which glibc at first maps each block anew


@functools.cache
def _have_large_blocks_reused() -> None:
    """glibc keeps freed memory only up to twice the largest block that it has seen freed, to a limit of 32 MiB.

    An untouched block teaches it that limit. A small convnet otherwise spends a third of its time in page faults.
    """
    np.empty(31 << 20, _BYTE)


class Kind:
    """All that a lowering depends on. Equal kinds are mostly one object, and are compared by identity, for speed."""

    __slots__ = ("channels_last", "dtype", "is_float", "is_quantized", "nbytes", "shape", "steady")

    def __init__(self, shape: Shape, dtype: DType, channels_last: bool, steady: bool) -> None:
        self.shape = shape
        self.dtype = dtype
        self.channels_last = channels_last
        self.steady = steady  # it will probably be read again, so what is derived from it is worth keeping
        self.nbytes = Spec(shape, dtype).nbytes
        require_fit(self.nbytes, f"a tensor of shape {shape}")
        if self.nbytes >= _LARGE:
            _have_large_blocks_reused()
        self.is_float = dtype.kind == "f"
        self.is_quantized = dtype not in FLOATS and quantization_of(dtype) is not None

    @staticmethod
    def of(shape: Shape, dtype: DType, channels_last: bool = False, steady: bool = False) -> Kind:
        return _shared_kind(shape, dtype, channels_last and layout_matters(shape), steady)

    @property
    def is_native(self) -> bool:
        return self.dtype not in (STRING, OPAQUE)


_shared_kind = functools.lru_cache(8192)(Kind)


def allocate(nbytes: int) -> tuple[Array, int]:
    """Memory, and an address in it that starts a cache line and has this many bytes after it."""
    memory = np.empty(nbytes + ALIGNMENT, _BYTE)
    return memory, _address_of(_first_byte(memory)) + (ALIGNMENT - 1) & -ALIGNMENT  # type: ignore[arg-type]


class Storage:
    """A tensor's bytes at `address`, which `memory` keeps alive. For strings and objects, `memory` is the contents."""

    __slots__ = ("__weakref__", "address", "derived", "kind", "memory")

    def __init__(self, kind: Kind, memory: Any, address: int) -> None:
        self.kind = kind
        self.memory = memory
        self.address = address
        self.derived: dict[Hashable, Any] | None = None  # such as its packed form, or itself in the other layout

    @staticmethod
    def copy_of(contents: object, steady: bool = False) -> Storage:
        """Arrays are copied, and any other object is held as it is."""
        if not isinstance(contents, np.ndarray):
            return Storage(Kind.of((), OPAQUE), contents, 0)
        kind = Kind.of(contents.shape, contents.dtype, False, steady)
        if contents.dtype == STRING:
            return Storage(kind, contents.copy(), 0)
        memory, address = allocate(kind.nbytes)
        np.ndarray(kind.shape, kind.dtype, memory, address - _address_of(_first_byte(memory)))[...] = contents  # type: ignore[arg-type]
        return Storage(kind, memory, address)

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage.copy_of, (self.peek(),)  # a copy of the slots would have this one's address

    def settle(self) -> None:
        """Say that it will be read many times."""
        self.kind = Kind.of(self.kind.shape, self.kind.dtype, self.kind.channels_last, True)

    def peek(self) -> Any:
        """The contents, with numbers in a view that can't be made writable. The view keeps this object alive."""
        kind = self.kind
        if not self.address:
            return self.memory.copy() if kind.dtype == STRING else self.memory
        raw = np.asarray(self).view(kind.dtype)
        return declared_view(raw.reshape(stored_shape(kind.shape))) if kind.channels_last else raw.reshape(kind.shape)

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {"version": 3, "typestr": "|u1", "shape": (self.kind.nbytes,), "data": (self.address, True)}
