"""Fills that count."""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from netbrew.ops._library.fill.extent import Extent
from netbrew.ops._library.shape.known import carrying
from netbrew.ops._schema import as_size, greatest, is_static
from netbrew.ops.kit import (
    ANY,
    NUMBERS,
    Array,
    DataError,
    Flat,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    kernel,
    no_gradient,
    operator,
)
from netbrew.ops.vector.simd import LANES, convert, iota, store


@kernel(split="Y")
def _count(Y: Flat, first_and_step: Flat, start: int, stop: int) -> None:
    first, step = first_and_step[0], first_and_step[1]
    for i in range(start, stop, LANES):
        store(Y, i, convert(convert(iota(), np.int64) + i, Y) * step + first, stop - i)


def _limits(first: Spec, stop: Spec | None, step: Spec | None) -> Array:
    """The start, stop and step, in the inputs' type."""
    given = [spec for spec in (first, stop, step) if spec is not None]
    for spec in given:
        spec.require_size(1)
    numbers = [spec.sizes().item() for spec in given]
    limits = [0, *numbers, 1] if stop is None else [*numbers, 1][:3]
    return np.array(limits, first.dtype if is_static(*limits) else object)


def _length(limits: Array) -> int:
    first, stop, step = limits
    if limits.dtype.kind != "f" and step:
        return cast("int", greatest(0, -((as_size(first) - as_size(stop)) // int(step))))
    if limits.dtype == object:
        first, stop, step = np.array([int(first), int(stop), 0])
    with np.errstate(all="ignore"):
        count = (stop - first) / step  # in the inputs' precision, so that 0.3 / 0.1 gives 3
    if not np.isfinite([count, step]).all():
        raise DataError(f"can't count from {first} to {stop} in steps of {step}")
    return max(0, math.ceil(count))


def _lower_range(steps: Steps, Y: Tensor, first: Tensor, stop: Tensor | None, step: Tensor | None) -> None:
    first_and_step = _limits(first, stop, step)[::2]
    steps.run(_count, Y, first_and_step if Y.dtype == np.int64 else first_and_step.astype(Y.dtype))


@operator(
    types=NUMBERS,
    lower=_lower_range,
    gradient=no_gradient,
    reference=lambda first, stop, step: np.arange(
        *(given.item() for given in (first, stop, step) if given is not None), dtype=first.dtype
    ),
    samples=[
        Sample(np.array(19, np.int32)),
        Sample(np.array([2**60 + 5]), np.array([2**60]), np.array([-2])),
        Sample(np.array(0.5, np.float32), np.array(3.1, np.float32), np.array(0.25, np.float32)),
        Sample(np.array(5), np.array(2)),
        Refused(np.array(0), np.array(2), np.array(0), says="steps of 0"),
    ],
)
def Range(first: Spec, stop: Spec | None = None, step: Spec | None = None) -> Spec:
    """The numbers from `first` up to, and without, `stop`. A single input is the stop, as in Python's `range`."""
    limits = _limits(first, stop, step)
    return carrying(first.like([_length(limits)]), lambda: np.array(range(*limits), first.dtype))


@operator(
    types=ANY,
    inplace={"Y": "X"},
    gradient=no_gradient,
    samples=[Sample(shape=[3, 19]), Sample((2, 1), extra_shape=[2]), Sample(shape=[0])],
)
def RangeFill(X: Spec | None = None, *, extent: Extent) -> Spec:
    """0, 1, 2 and so on as float32, in row-major order. The shape is found as in ConstantFill."""
    return Spec(extent.of(X))


@RangeFill.lowering
def _(steps: Steps, Y: Tensor) -> None:
    steps.run(_count, Y, np.array([0, 1], np.float32))


@RangeFill.in_numpy
def _(X: Array | None, extent: Extent) -> Array:
    shape = extent.of(None if X is None else Spec.of(X))
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
