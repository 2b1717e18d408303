"""Fills whose shape or contents depend on an input. The others are evaluated, as are all operators on constants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.shape import entries
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops import Spec
from netbrew.ops._library import Extent, element_type, elements, fill_value, typed_scalar


def _sizes(g: Builder, X: Value, extent: Extent) -> list[Any]:
    return [*(entries(g, X) if extent.input_as_shape else X.sizes), *extent.extra_shape]


@rule("ConstantFill")
def constant_fill(
    g: Builder, X: Value, V: Value | None, extent: Extent, value: Any, dtype: int | None, dtype_from_input: bool
) -> Value:
    number = g.reshape(V, []) if V else g.constant(fill_value(Spec((), X.dtype), value, dtype, dtype_from_input))
    return g.expand(number, _sizes(g, X, extent))


@rule("GivenTensorFill")
def given_fill(g: Builder, X: Value, extent: Extent, values: Any, dtype: int) -> Value:
    return g.reshape(g.constant(elements(values, element_type(dtype), "values")), _sizes(g, X, extent))


@rule("RangeFill")
def range_fill(g: Builder, X: Value, extent: Extent) -> Value:
    sizes = _sizes(g, X, extent)
    return g.reshape(g.cast(g.count_to(math.prod(sizes)), np.float32), sizes)


@rule("DiagonalFill")
def diagonal_fill(g: Builder, X: Value, extent: Extent, value: float | None, dtype: int | None) -> Value:
    sizes, number = _sizes(g, X, extent), typed_scalar(value, dtype)
    step = sum(math.prod(sizes[axis:]) for axis in range(1, len(sizes) + 1))
    is_diagonal = g.Equal(g.Mod(g.count_to(math.prod(sizes)), step), 0)
    return g.reshape(g.Where(is_diagonal, number, np.zeros_like(number)), sizes)


@rule("Range")
def range_(g: Builder, first: Value, stop: Value | None, step: Value | None) -> Value:
    start, end = (g.reshape(first, []), g.reshape(stop, [])) if stop else (0, g.reshape(first, []))
    delta = g.reshape(step, []) if step else 1
    if first.dtype.kind != "f":
        return g.Range(start, end, delta, dims=[None])
    # ONNX Runtime would find the length in float64, and add the steps up one by one.
    return g.cast(g.count_to(g.Ceil((end - start) / delta)), first.dtype) * delta + start
