"""Normalisations."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.rules.shape import expand, reshape
from netbrew.net.onnx._import.table import rule
from netbrew.net.onnx._import.values import Value, constant, zeros
from netbrew.ops._schema import is_same


def _affine(op: Builder, scale: Value, bias: Value) -> tuple[Value, Value]:
    return op.parameter(scale, "weight"), op.parameter(bias, "bias")


@rule(ignores="momentum")  # it is for training_mode, which is refused
def BatchNormalization(
    op: Builder, x: Value, scale: Value, bias: Value, mean: Value, var: Value, *, epsilon: float, outputs: int
) -> Any:
    if outputs > 1:  # before opset 14, only they say so
        raise Refusal("its further outputs put it in training mode; export the model for inference")
    statistics = op.parameter(mean, "running_mean"), op.parameter(var, "running_var")
    return op.SpatialBN(x, *_affine(op, scale, bias), *statistics, epsilon=epsilon, is_test=1)


@rule()
def InstanceNormalization(op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Any:
    # PyTorch's GroupNorm comes as this, with Constant nodes of ones and zeros that were never parameters.
    return op.InstanceNorm(x, scale, bias, epsilon=epsilon)


@rule()
def GroupNormalization(op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int) -> Any:
    if isinstance(x.shape[1], int) and scale.static_shape and scale.static_shape != x.shape[1:2]:
        raise Refusal("only a scale for each channel is supported, as from opset 21 on")
    result = op.GroupNorm(x, *_affine(op, scale, bias), group=num_groups, epsilon=epsilon)
    result.dims = x.dims
    return result


def _per_column(op: Builder, x: Value, axis: int, scale: Value, bias: Value | None) -> list[Value]:
    """The scale and the bias in the shape of the normalised axes."""
    shape = x.shape[x.axis(axis) :]
    if not all(is_same(size, 1) for each in (scale, bias) if each for size in each.shape[: -len(shape)]):
        raise Refusal("a scale or a bias that differs from row to row isn't supported")
    pair = op.parameter(scale, "weight"), op.parameter(bias, "bias") if bias else zeros((), x)
    return [expand(op, op.cast(each, x.dtype), shape) for each in pair]


@rule()
def LayerNormalization(op: Builder, x: Value, scale: Value, bias: Value | None, *, axis: int, epsilon: float) -> Any:
    affine = _per_column(op, x, axis, scale, bias)
    y, mean, std = op.LayerNorm(x, *affine, outputs=3, axis=x.axis(axis), epsilon=epsilon, elementwise_affine=1)
    shape = [size if each < x.axis(axis) else 1 for each, size in enumerate(x.shape)]
    mean.dims = std.dims = (*x.shape[: x.axis(axis)], 1)
    statistics = reshape(op, mean, shape), op.Reciprocal(reshape(op, std, shape))
    return y, *(op.cast(each, np.dtype(np.float32)) for each in statistics)


@rule()
def RMSNormalization(op: Builder, x: Value, scale: Value, *, axis: int, epsilon: float) -> Any:
    result = op.RMSNorm(x, *_per_column(op, x, axis, scale, None), axis=x.axis(axis), eps=epsilon)
    result.dims = x.dims
    return op.cast(result, scale.dtype)


@rule()
def LRN(op: Builder, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Any:
    return op.LRN(x, size=size, alpha=alpha, beta=beta, bias=bias)


@rule()
def LpNormalization(op: Builder, x: Value, *, axis: int, p: Literal[1, 2]) -> Any:
    """Caffe2's Normalize leaves a vector short if it is shorter than 1e-12."""
    length = getattr(op.onnx, f"ReduceL{p}")(x, [axis])
    return op.Div(x, op.onnx.Where(op.onnx.Equal(length, 0), constant(np.inf, x.dtype), length))
