"""Small integer tensors that describe shapes. While their values are known ahead, their readers stay native."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from netbrew.ops.kit import INDICES, Array, ShapeError, Spec, type_name

_SMALL = 64


def carrying(spec: Spec, contents: Callable[..., Array], *inputs: Spec) -> Spec:
    """The spec with its value, if it could be a shape and the inputs' values, which `contents` gets, are known."""
    values = [each.value for each in inputs]
    if spec.dtype in INDICES and spec.ndim <= 1 and spec.size <= _SMALL and all(v is not None for v in values):
        with np.errstate(all="ignore"):  # a division by zero is the kernel's to report
            return Spec.of(np.asarray(contents(*values)).reshape(spec.shape))
    return spec


def integers_of(spec: Spec) -> tuple[int, ...]:
    """The values of an input that lists sizes or positions."""
    if spec.dtype not in INDICES:
        raise ShapeError(f"{spec} is {type_name(spec.dtype)}, but must be int32 or int64")
    spec.require_rank(0, 1)
    return tuple(spec.values().ravel().tolist())
