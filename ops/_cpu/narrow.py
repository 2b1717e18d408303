"""Weights that are stored in fewer bits than they are computed in."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from netbrew.ops._cpu.jit import generic
from netbrew.ops.vector.simd import convert, from_bfloat16, from_half


@generic
def widen(bits: Any) -> Any:
    """A vector of float16, bfloat16 or int8, as kernels see those, in float32."""
    if bits.dtype == types.uint16:
        return lambda bits: from_half(bits)
    if bits.dtype == types.int16:
        return lambda bits: from_bfloat16(bits)
    return lambda bits: convert(bits, np.float32)
