"""Moving boxes by predicted deltas, one axis at a time.

`extra` is 1 under `legacy_plus_one`, where a box includes its last pixel, and otherwise 0.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from netbrew.ops.kit import Array, inline

MAX_GROWTH = np.float32(math.log(1000 / 16))  # of a delta for the width or height, which is a logarithm
HALF = np.float32(0.5)


@inline
def moved(centre: Any, length: Any, shift: Any, growth: Any) -> tuple[Any, Any]:
    """The new centre and length."""
    return centre + shift * length, length * math.exp(MAX_GROWTH if growth > MAX_GROWTH else growth)


@inline
def clipped(place: Any, last: Any) -> Any:
    """NaN stays."""
    place = last if place > last else place
    return np.float32(0) if place < 0 else place


@inline
def decoded(low: Any, high: Any, shift: Any, growth: Any, size: Any, extra: Any) -> tuple[Any, Any]:
    """The new ends, inside an image of this size."""
    length = high - low + extra
    centre, length = moved(low + HALF * length, length, shift, growth)
    return clipped(centre - HALF * length, size - extra), clipped(centre + HALF * length - extra, size - extra)


def decoded_in_numpy(boxes: Array, deltas: Array, sizes: Array, extra: int) -> Array:
    """The boxes moved by their deltas and clipped, for the references.

    The last axes hold (x1, y1, x2, y2), (dx, dy, dw, dh) and (width, height).
    """
    lengths = boxes[..., 2:] - boxes[..., :2] + extra
    centres = boxes[..., :2] + lengths * (0.5 + deltas[..., :2])
    halves = lengths * np.exp(np.minimum(deltas[..., 2:], MAX_GROWTH)) / 2
    ends = centres - halves, centres + halves - extra
    return np.concatenate([np.maximum(np.minimum(end, sizes - extra), 0) for end in ends], axis=-1)
