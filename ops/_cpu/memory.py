"""Aligned memory for kernels."""

from __future__ import annotations

import os
from typing import NoReturn

import numpy as np

from netbrew.ops._schema.errors import ShapeError
from netbrew.ops._schema.spec import Array, DType, Shape

ALIGNMENT = 64
PHYSICAL_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def require_fit(nbytes: int, what: object) -> None:
    """Refuse at once what would otherwise end with the system killing the process."""
    if nbytes > PHYSICAL_BYTES:
        have = PHYSICAL_BYTES / 2**30
        raise ShapeError(f"{what} needs {nbytes / 2**30:,.0f} GiB, but this machine has {have:,.0f} GiB of memory")


class Memory:
    """Bytes that start on a cache line and never move."""

    __slots__ = ("address", "bytes")

    def __init__(self, nbytes: int) -> None:
        require_fit(nbytes, "the net")
        raw = np.empty(nbytes + ALIGNMENT, np.uint8)
        start = raw.ctypes.data
        self.address: int = aligned(start)
        self.bytes: Array = raw[self.address - start :][:nbytes]

    def __reduce__(self) -> NoReturn:
        raise TypeError("kernels know this memory by its address, so it can't be copied or pickled")

    def array(self, shape: Shape, dtype: DType) -> Array:
        return np.ndarray(shape, dtype, self.bytes)
