"""Quantized operators, as float ones between DequantizeLinear and QuantizeLinear, which runtimes fuse again."""

from __future__ import annotations

import functools
import math

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families import activation, conv, dense, regions, shape
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops import ShapeError, Spec
from netbrew.ops._library import (
    PROBABILITY_SCALE,
    ConvArgs,
    ConvTransposeArgs,
    Cut,
    Enlarging,
    Int8Cut,
    Levels,
    Sampling,
    Window,
    levels,
)
from netbrew.ops._schema import is_same
from netbrew.ops.kit import DType
from netbrew.proto import Quantization, quantization_of

_KEPT = "Y_scale Y_zero_point"  # for operators whose shape rule takes only those of the input


def _levels(X: Value) -> Quantization:
    if (found := quantization_of(X.dtype)) is None:
        raise ShapeError(f'"{X.blob}" is not quantized')
    return found


def _real(g: Builder, X: Value, order: str = "NCHW", scales: Value | None = None) -> Value:
    """X dequantized.

    `scales` has a factor for each index of the first axis. A pair fuses only with no Transpose in between.
    """
    X, (scale, zero_point, storage) = g.to_nchw(X, order), _levels(X)
    if scales is None:
        return g.from_nchw(g.DequantizeLinear(X, np.float32(scale), np.array(zero_point, storage)), order)
    factors = g.known(scales, "scales").ravel() * np.float32(scale)
    return g.from_nchw(g.DequantizeLinear(X, factors, np.full(factors.shape, zero_point, storage), axis=0), order)


def _quantized(g: Builder, Y: Value, dtype: DType, relu: bool = False) -> Value:
    scale, zero_point, _ = levels(Spec((), dtype))
    Y = g.QuantizeLinear(Y, np.float32(scale), np.uint8(zero_point), dtype=dtype)
    # A Relu before would not fuse, and older runtimes have no Max of bytes.
    return g.Clip(Y, np.uint8(zero_point), dtype=dtype) if relu and zero_point else Y


def _like(X: Value, out: Levels) -> DType:
    return out.dtype(*_levels(X))


def _bias(g: Builder, X: Value, W: Value, B: Value, scales: Value | None) -> Value:
    """The bias, dequantized if it is in the units of the sums, as integer kernels need, and otherwise as floats."""
    scale, zero_point, _ = _levels(B)
    if not zero_point and math.isclose(scale, _levels(X).scale * _levels(W).scale, rel_tol=1e-6):
        return _real(g, g.flat(B), scales=scales)
    floats = (g.cast(g.flat(B), np.float32) - zero_point) * scale
    return floats * g.flat(scales) if scales else floats


def _conv(
    g: Builder, X: Value, W: Value, B: Value | None, scales: Value | None, how: ConvArgs, out: Levels, relu: bool
) -> Value:
    Y = conv.conv(g, _real(g, X, how.order), _real(g, W, how.order, scales), B and _bias(g, X, W, B, scales), how)
    return _quantized(g, Y, out.dtype(), relu)


def _add(g: Builder, A: Value, B: Value, out: Levels, relu: bool) -> Value:
    return _quantized(g, _real(g, A) + _real(g, B), out.dtype(), relu)


def _max_pool(g: Builder, X: Value, window: Window, out: Levels, relu: bool) -> Value:
    return _quantized(g, conv.max_pool(g, _real(g, X, window.order), window), _like(X, out), relu)


def _average_pool(g: Builder, X: Value, window: Window, count_include_pad: bool, out: Levels, relu: bool) -> Value:
    Y = conv.average_pool(g, _real(g, X, window.order), window, count_include_pad)
    return _quantized(g, Y, _like(X, out), relu)


for _suffix in "", "Relu":
    rule(f"Int8Conv{_suffix}", ignores=conv.TRAINING)(functools.partial(_conv, relu=bool(_suffix)))
    rule(f"Int8Add{_suffix} Int8Sum{_suffix}")(functools.partial(_add, relu=bool(_suffix)))
    rule(f"Int8MaxPool{_suffix}")(functools.partial(_max_pool, relu=bool(_suffix)))
    rule(f"Int8AveragePool{_suffix}")(functools.partial(_average_pool, relu=bool(_suffix)))

rule("Int8Quantize")(lambda g, X, out: _quantized(g, X, out.dtype()))
rule("Int8Dequantize")(lambda g, X: _real(g, X))
rule("Int8Relu")(lambda g, X, out: _quantized(g, _real(g, X), _like(X, out), relu=True))
rule("Int8LeakyRelu")(lambda g, X, alpha, out: _quantized(g, g.LeakyRelu(_real(g, X), alpha=alpha), _like(X, out)))
rule("Int8Sigmoid")(lambda g, X, out: _quantized(g, g.Sigmoid(_real(g, X)), out.dtype(PROBABILITY_SCALE)))

rule("Int8ChannelShuffle", ignores=_KEPT)(shape.channel_shuffle)
rule("Int8Concat", ignores=f"{_KEPT} order add_axis")(shape.concat)
rule("Int8Flatten", ignores=_KEPT)(shape.flatten)
rule("Int8Reshape", ignores=_KEPT)(shape.reshape)
rule("Int8Transpose", ignores=_KEPT)(shape.transpose)


def round_trip(g: Builder, X: Value, dtype: DType) -> Value:
    """Floats rounded to the levels of a quantized type."""
    return _real(g, _quantized(g, X, dtype))


@rule("Int8FC Int8FCPerChannel")
def fc(
    g: Builder, X: Value, W: Value, B: Value, axis: int, axis_w: int, out: Levels, scales: Value | None = None
) -> Value:
    if any(is_same(dim, 0) for dim in W.dims):  # ONNX Runtime's integer product then leaves its output unset
        raise Refusal(f'the weights "{W.blob}" are empty')
    rows, weights = _real(g, g.fold(X, axis)), _real(g, g.fold(W, axis_w), scales=scales)
    Y = _quantized(g, dense.fc(g, rows, weights, _bias(g, X, W, B, scales), 1, 1), out.dtype())
    return g.reshape(Y, [*X.sizes[:axis], Y.size(1)])


@rule("Int8ConvTranspose", ignores=conv.TRAINING)
def conv_transpose(g: Builder, X: Value, W: Value, B: Value | None, how: ConvTransposeArgs, out: Levels) -> Value:
    Y = conv.conv_transpose(g, _real(g, X, how.order), _real(g, W, how.order), B and _bias(g, X, W, B, None), how)
    return _quantized(g, Y, out.dtype())


@rule("Int8Softmax")
def softmax(g: Builder, X: Value, axis: int, out: Levels) -> Value:
    return _quantized(g, activation.softmax(g, _real(g, X), axis), out.dtype(PROBABILITY_SCALE))


@rule("Int8RoIAlign", ignores="allow_inverted")
def roi_align(g: Builder, X: Value, RoIs: Value, sampling: Sampling, order: str, out: Levels) -> Value:
    return _quantized(g, regions.roi_align(g, _real(g, X, order), RoIs, sampling, order), _like(X, out))


@rule("Int8Slice", ignores=_KEPT)
def slice_(g: Builder, X: Value, bounds: list[Value], cut: Int8Cut) -> Value:
    if cut.dim is None:
        return shape.slice_(g, X, bounds, cut)
    before = X.axis(cut.dim)
    return shape.slice_(g, X, bounds, Cut((*[0] * before, cut.start_idx), (*[-1] * before, cut.end_idx)))


@rule("Int8ResizeNearest", ignores=_KEPT)
def resize_nearest(g: Builder, X: Value, factors: Enlarging, order: str) -> Value:
    if not factors.output_size:
        return shape.resize_nearest(g, X, None, factors, order)
    multiples = g.constant(factors.output_size, np.int64) // g.vector(X.sizes[1:3])
    return shape.resize_nearest(g, X, multiples, factors, order)
