"""Quantize/dequantize pairs. The layers between them run in floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import rule
from netbrew.net.onnx._import.values import ELEMENT_TYPES, Value
from netbrew.net.onnx._types import element_code, element_type


def _along(op: Builder, numbers: Value, x: Value, axis: int) -> Any:
    """One float for all of X, or one for each position along the axis."""
    shape = [] if numbers.static_shape in ((), (1,)) else [-1, *[1] * (x.ndim - 1 - x.axis(axis))]
    return op.onnx.Cast(op.onnx.Reshape(numbers, shape), to=element_code(np.dtype(np.float32)))


def _require_float32(*values: Value) -> None:
    if other := next((value for value in values if value.dtype != np.float32), None):
        raise Refusal(f'only float32 is supported, and "{other.name}" is {other.dtype}')


@rule(ignores="saturate")  # it is for float8, which is refused
def QuantizeLinear(
    op: Builder, x: Value, scale: Value, zero_point: Value | None, *, axis: int = 1, output_dtype: int = 0
) -> Any:
    _require_float32(x, scale)
    dtype = zero_point.dtype if zero_point else element_type(output_dtype) if output_dtype else np.dtype(np.uint8)
    if dtype not in ELEMENT_TYPES:
        raise Refusal(f"netbrew has no element type {dtype}")
    levels = op.onnx.Round(op.onnx.Div(x, _along(op, scale, x, axis)))
    levels = op.onnx.Add(levels, _along(op, zero_point, x, axis)) if zero_point else levels
    return op.cast(op.onnx.Clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@rule()
def DequantizeLinear(op: Builder, x: Value, scale: Value, zero_point: Value | None, *, axis: int = 1) -> Any:
    _require_float32(scale)
    scale.is_weight = False  # so that stored weights are worked out now
    levels = op.onnx.Cast(x, to=element_code(scale.dtype))
    levels = op.onnx.Sub(levels, _along(op, zero_point, x, axis)) if zero_point else levels
    result = op.onnx.Mul(levels, _along(op, scale, x, axis))
    result.is_stored = x.is_stored
    return result
