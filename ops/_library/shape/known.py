"""Small integer tensors that describe shapes. While their values are known ahead, their readers stay native."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from netbrew.ops._schema import is_static
from netbrew.ops.kit import INDICES, ShapeError, Spec, type_name

_SMALL = 64


def carrying(
    spec: Spec, contents: Callable[..., Any], *inputs: Spec, on_sizes: Callable[..., Any] | None = None
) -> Spec:
    """The spec with its value, if it could be a shape and the inputs' values, which `contents` gets, are known.

    Where some are symbolic, `contents` gets arrays of objects, or `on_sizes` gets their elements one by one.
    """
    is_small = spec.ndim <= 1 and is_static(spec.size) and spec.size <= _SMALL
    if spec.dtype not in INDICES or not is_small or any(each.value is None for each in inputs):
        return spec
    values = [each.sizes() for each in inputs]
    if any(each.dtype == object for each in values):
        compute = np.frompyfunc(on_sizes, len(values), 1) if on_sizes else contents
        return Spec.of_sizes(
            np.array(compute(*(each.astype(object) for each in values)), object).reshape(spec.shape), spec.dtype
        )
    with np.errstate(all="ignore"):
        return Spec.of(np.asarray(contents(*values)).reshape(spec.shape))


def integers_of(spec: Spec) -> tuple[int, ...]:
    """The values of an input that lists sizes or positions. Some may be symbolic."""
    if spec.dtype not in INDICES:
        raise ShapeError(f"{spec} is {type_name(spec.dtype)}, but must be int32 or int64")
    spec.require_rank(0, 1)
    return tuple(spec.sizes().ravel().tolist())
