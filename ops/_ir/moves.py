"""Lowerings that only move data: copy, fill, and copies between strided views, of which a transpose is one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew.ops._ir.nodes import Copy, Fill
from netbrew.ops._ir.steps import Steps
from netbrew.ops._ir.tensor import Strided, Tensor
from netbrew.ops._schema import Array, hint_of, is_zero


def copy(steps: Steps, source: Tensor | Array, target: Tensor) -> None:
    """Copy the bytes of a tensor or a constant. That costs nothing when the runtime puts both in one place."""
    if not isinstance(source, Tensor):
        values = source if source.dtype == object else np.ascontiguousarray(source).reshape(-1).view(target.dtype)
        steps.add(Fill(values.reshape(hint_of(target.size)), target))
        return
    if hint_of(source.nbytes) != hint_of(target.nbytes):
        raise ValueError(f"can't copy {source.nbytes} bytes to {target}")
    if source.dtype.itemsize != target.dtype.itemsize:
        source, target = source.view(np.uint8), target.view(np.uint8)
    steps.add(Copy((target.size,), Strided(source, (1,)), Strided(target, (1,))))


def fill(steps: Steps, target: Tensor, value: Any) -> None:
    """Set every element to `value`, converted to the target's type."""
    steps.add(Fill(np.array(value).astype(target.dtype).reshape(()), target))


def transpose(steps: Steps, source: Tensor, target: Tensor, axes: Sequence[int]) -> None:
    """Axis `i` of `target` is axis `axes[i]` of `source`."""
    strides = source.strides
    permuted = Strided(source, [strides[axis] for axis in axes])
    copy_strided(steps, target.shape, permuted, Strided(target, target.strides))


def relayout(steps: Steps, source: Tensor, target: Tensor) -> None:
    """Copy between two tensors of one shape, whichever of them is channels-last."""
    transpose(steps, source, target, range(source.ndim))


def copy_strided(steps: Steps, shape: Sequence[int], source: Strided, target: Strided) -> None:
    """Copy a box of this shape. The two must not overlap, and no target element may come up twice."""
    if any(map(is_zero, shape)):
        return
    sizes = list(map(hint_of, shape))
    runs_at_hints = all(sizes) and hint_of(source.tensor.size) and hint_of(target.tensor.size)
    for view in (source, target) if runs_at_hints else ():
        reach = [(size - 1) * hint_of(stride) for size, stride in zip(sizes, view.strides, strict=True)]
        low, high = sum(min(part, 0) for part in reach), sum(max(part, 0) for part in reach)
        if hint_of(view.start) + low < 0 or hint_of(view.start) + high >= hint_of(view.tensor.size):
            raise ValueError(f"a box of {tuple(shape)} at {view[1:]} leaves {view.tensor}")
    steps.add(Copy(tuple(shape), source, target))
