"""Aligned memory for kernels."""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar, NoReturn

import numpy as np

from netbrew.ops._schema import Array, DType, Shape, require_fit

ALIGNMENT = 64
_BYTE = np.dtype(np.uint8)
# The C library gives a large block back to the system when it is freed, and the next one then costs a fault a page.
_LEAST_RECYCLED, _MOST_RECYCLED, _MOST_IDLE = 128 << 10, 32 << 20, 64 << 20  # bytes


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Memory:
    """Bytes that start on a cache line and never move."""

    __slots__ = ("address", "bytes")

    def __init__(self, nbytes: int) -> None:
        require_fit(nbytes, "the net")
        raw = np.empty(nbytes + ALIGNMENT, np.uint8)
        start = raw.ctypes.data
        self.address: int = aligned(start)
        self.bytes: Array = raw[self.address - start :][:nbytes]

    @classmethod
    def of(cls, array: Array) -> Memory:
        """The bytes of a contiguous array, wherever they start."""
        memory = cls.__new__(cls)
        memory.bytes = np.asarray(array).reshape(-1).view(_BYTE)
        memory.address = memory.bytes.ctypes.data
        return memory

    def __reduce__(self) -> NoReturn:
        raise TypeError("kernels know this memory by its address, so it can't be copied or pickled")

    def array(self, shape: Shape, dtype: DType) -> Array:
        return np.ndarray(shape, dtype, self.bytes)


def address_of(array: Array) -> int:
    """Several times as fast as `array.ctypes.data`, for a writable array that isn't empty."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]


def allocate(nbytes: int) -> tuple[Array, int]:
    """Memory for a short life, and an address in it that starts a cache line and has this many bytes after it."""
    if nbytes < _LEAST_RECYCLED:
        memory = np.empty(nbytes + ALIGNMENT, _BYTE)
    elif nbytes <= _MOST_RECYCLED:
        memory = _Recycled.lease(nbytes)
    else:
        require_fit(nbytes, "a tensor")
        memory = np.empty(nbytes + ALIGNMENT, _BYTE)
    return memory, address_of(memory) + (ALIGNMENT - 1) & -ALIGNMENT


class _Recycled(np.ndarray[Any, Any]):
    """A view of a block, which becomes idle when the view is freed."""

    # By id, the latest last, since that is the likeliest to be in the cache. Whoever pops a block owns it.
    _idle: ClassVar[dict[int, Array]] = {}
    _block: Array | None = None

    @classmethod
    def lease(cls, nbytes: int) -> _Recycled:
        for block in reversed(list(cls._idle.values())):
            if 0 <= len(block) - ALIGNMENT - nbytes <= nbytes // 4 and cls._idle.pop(id(block), None) is not None:
                break
        else:
            block = np.empty(nbytes + ALIGNMENT, _BYTE)
        view = block.view(cls)
        view._block = block
        return view

    def __del__(self) -> None:
        if self._block is not None:
            self._idle[id(self._block)] = self._block
            blocks = list(self._idle.values())
            excess = sum(map(len, blocks)) - _MOST_IDLE
            for block in blocks:
                if excess <= 0:
                    break
                self._idle.pop(id(block), None)
                excess -= len(block)
