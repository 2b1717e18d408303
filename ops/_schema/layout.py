"""Channels-last: an image that is declared as (N, C, ...) may be stored as (N, ..., C)."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._schema.spec import Array, Shape
from netbrew.ops._schema.symbolic import is_static, is_zero


def stored_shape(shape: Shape) -> Shape:
    """The shape in which a channels-last tensor is stored."""
    return (shape[0], *shape[2:], shape[1])


def declared_view(stored: Array) -> Array:
    """A channels-last array, seen with its channels second."""
    return np.moveaxis(stored, -1, 1)


def layout_matters(shape: Shape) -> bool:
    """Whether channels-last may put the elements in another order."""
    if len(shape) < 3:
        return False
    pixels = math.prod(shape[2:])
    return not is_zero(shape[0]) and not any(is_static(size) and size < 2 for size in (shape[1], pixels))
