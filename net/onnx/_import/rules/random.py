"""Random numbers. They have the standard's distributions, and come from netbrew's generator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import rule
from netbrew.net.onnx._import.values import FLOAT, INT64, Value
from netbrew.net.onnx._sizes import Dim
from netbrew.net.onnx._types import element_type
from netbrew.ops.kit import DType


def _drawn(op: Builder, type: str, shape: Sequence[Dim], dtype: DType, seed: float | None, **arguments: Any) -> Value:
    result: Value = op.add(type, list(shape), input_as_shape=1, dtype=FLOAT, **arguments)
    result.dims = tuple(shape)
    if seed is not None and result.step:
        result.step.op_def.device_option.random_seed = int(np.float32(seed).view(np.uint32))
    return op.cast(result, dtype)


def _type(x: Value, code: int | None) -> DType:
    return x.dtype if code is None else element_type(code)


@rule()
def RandomNormal(
    op: Builder, *, shape: list[int], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Any:
    return _drawn(op, "GaussianFill", shape, element_type(dtype), seed, mean=mean, std=scale)


@rule()
def RandomNormalLike(
    op: Builder, x: Value, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Any:
    return _drawn(op, "GaussianFill", x.shape, _type(x, dtype), seed, mean=mean, std=scale)


@rule()
def RandomUniform(
    op: Builder, *, shape: list[int], dtype: int, low: float, high: float, seed: float | None = None
) -> Any:
    return _drawn(op, "UniformFill", shape, element_type(dtype), seed, min=low, max=high)


@rule()
def RandomUniformLike(
    op: Builder, x: Value, *, low: float, high: float, dtype: int | None = None, seed: float | None = None
) -> Any:
    return _drawn(op, "UniformFill", x.shape, _type(x, dtype), seed, min=low, max=high)


@rule()
def Bernoulli(op: Builder, x: Value, *, dtype: int | None = None, seed: float | None = None) -> Any:
    """X is the probability of a 1, as the standard's text says. Its definition in other operators has the opposite."""
    return op.cast(op.onnx.Less(_drawn(op, "UniformFill", x.shape, x.dtype, seed), x), _type(x, dtype))


@rule()
def Multinomial(op: Builder, x: Value, *, dtype: int, sample_size: int, seed: float | None = None) -> Any:
    """A class is the number of cumulative probabilities that a uniform number has reached."""
    if x.ndim != 2 or sample_size < 1:
        raise Refusal("isn't valid ONNX: it needs a matrix, and a positive sample_size")
    onnx = op.onnx
    sums = onnx.CumSum(onnx.Softmax(x, axis=1), op.sizes.tensor(1))
    bounds = onnx.Div(sums, onnx.Slice(sums, [-1], [2**62], [1]))  # the last is exactly 1, which nothing reaches
    drawn = _drawn(op, "UniformFill", [x.shape[0], sample_size, 1], x.dtype, seed)
    reached = op.cast(onnx.GreaterOrEqual(drawn, onnx.Unsqueeze(bounds, [1])), INT64)
    return op.cast(onnx.ReduceSum(reached, [2], keepdims=0), element_type(dtype))
