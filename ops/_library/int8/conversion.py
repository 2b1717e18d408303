"""Where quantized tensors come from and go to: floats, and the arguments of an init net."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops._cpu import nearest_level
from netbrew.ops._ir import moves
from netbrew.ops._library.fill.extent import elements
from netbrew.ops._library.int8._levels import Levels, levels, quantized, to
from netbrew.ops.kit import (
    QUANTIZED,
    Array,
    Flat,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    dtypes,
    kernel,
    no_gradient,
    operator,
)
from netbrew.ops.vector.simd import LANES, convert, load, store
from netbrew.proto import dequantize, quantize


@kernel(split="Y")
def _quantize(X: Flat, Y: Flat, scale: float, zero_point: int, least: int, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(Y, i, nearest_level(load(X, i, stop - i) / scale, zero_point, least), stop - i)


@kernel(split="Y")
def _dequantize(X: Flat, Y: Flat, scale: float, zero_point: int, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(Y, i, convert(convert(load(X, i, stop - i), np.int32) - zero_point, Y) * scale, stop - i)


def to_levels(steps: Steps, X: Tensor, Y: Tensor, relu: bool = False) -> None:
    scale, zero_point, _ = levels(Y)
    steps.run(_quantize, X, Y, scale, zero_point, zero_point * relu)


def to_floats(steps: Steps, X: Tensor, Y: Tensor) -> None:
    steps.run(_dequantize, X, Y, *levels(X)[:2])


def floats_like(steps: Steps, X: Tensor) -> Tensor:
    """Room for float32 values in the shape and layout of X."""
    room = steps.scratch(X.shape, np.float32)
    return Tensor(Spec(X.shape, np.float32, label=X.label), room.buffer, channels_last=X.channels_last)


@operator(
    types=dtypes("float32"),
    lower=to_levels,
    any_layout=True,
    reference=lambda X, out: quantize(X, out.dtype()),
    samples=[
        Sample((2, 3, 4, 5), **to(0.01, 100)),
        Sample(np.array([0.5, 1.5, -1, 300, np.inf, -np.inf, np.nan], np.float32)),
        Refused((3,), **to(0.0), says="positive"),
        Refused((3,), **to(1.0, 256), says="from 0 to 255"),
    ],
)
def Int8Quantize(X: Spec, *, out: Levels) -> Spec:
    """X / Y_scale + Y_zero_point as a quantized tensor: rounded, with ties to even, and clipped to 0..255."""
    return X.like(dtype=out.dtype())


@operator(
    types=QUANTIZED,
    lower=to_floats,
    any_layout=True,
    ignores="Y_scale Y_zero_point",
    reference=lambda X: dequantize(X),
    samples=[Sample(quantized((2, 3, 4, 5))), Sample(quantized(())), Refused((3,), says="Int8Quantize")],
)
def Int8Dequantize(X: Spec) -> Spec:
    """The float32 values that a quantized tensor stands for."""
    return X.like(dtype=np.float32)


def _holding(count: int, Y: Spec) -> Spec:
    if count != Y.size:
        raise ShapeError(f"the shape {Y.shape} needs {Y.size} values, but there are {count}")
    return Y


def _bytes(values: tuple[bytes, ...]) -> Array:
    return np.frombuffer(b"".join(values), np.uint8)


@operator(
    lower=lambda steps, Y, values: moves.copy(steps, _bytes(values), Y),
    gradient=no_gradient,
    reference=lambda shape, values, out: _bytes(values).reshape(shape).view(out.dtype()),
    samples=[Sample(shape=[2, 2], values=b"\x00\xffab", **to()), Refused(shape=[2], values=b"a", says="needs 2")],
)
def Int8GivenTensorFill(*, shape: tuple[int, ...] = (), values: tuple[bytes, ...] = (), out: Levels) -> Spec:
    """A quantized uint8 tensor, with the bytes of one string as its integers."""
    return _holding(sum(map(len, values)), Spec(shape, out.dtype()))


@operator(
    gradient=no_gradient,
    reference=lambda shape, values, out: np.array(values, np.int32).reshape(shape).view(out.dtype(storage=np.int32)),
    samples=[Sample(shape=[1, 2], values=[-(2**31), 70000], **to(1e-4, 0)), Refused(values=[2**31], says="int32")],
)
def Int8GivenIntTensorFill(*, shape: tuple[int, ...] = (), values: tuple[int, ...] = (), out: Levels) -> Spec:
    """A quantized int32 tensor, which is what a bias is, with `values` as its integers."""
    return _holding(elements(values, np.dtype(np.int32), "values").size, Spec(shape, out.dtype(storage=np.int32)))


@Int8GivenIntTensorFill.lowering
def _(steps: Steps, Y: Tensor, values: tuple[int, ...]) -> None:
    moves.copy(steps, np.array(values, np.int32), Y)


def fill_for(array: Array) -> tuple[str, dict[str, Any]]:
    """The type and the arguments of the operator that gives this quantized tensor."""
    scale, zero_point, storage = levels(array)
    raw, is_bytes = array.view(storage).ravel(), storage == np.uint8
    arguments = {"shape": array.shape, "values": raw.tobytes() if is_bytes else raw, **to(scale, zero_point)}
    return (Int8GivenTensorFill if is_bytes else Int8GivenIntTensorFill).name, arguments
