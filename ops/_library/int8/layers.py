"""Quantized layers with weights. Their sums are exact integers, which are rounded once, to the output's scale."""

from __future__ import annotations

from functools import partial

import numpy as np

from netbrew.ops._cpu import IntegerContraction, Operand, Rounding
from netbrew.ops._ir import Loop
from netbrew.ops._library.conv.convolution import ConvArgs, ConvTransposeArgs, convolve_in_numpy
from netbrew.ops._library.dense.fc import Layer
from netbrew.ops._library.int8 import _sliding
from netbrew.ops._library.int8._levels import Levels, levels, quantized, real, to
from netbrew.ops.kit import (
    QUANTIZED,
    QUANTIZED_INT32,
    Array,
    Double,
    Draw,
    Fault,
    Flat,
    Refused,
    Sample,
    Shape,
    Spec,
    Steps,
    Tensor,
    dtypes,
    kernel,
    operator,
    positive,
)
from netbrew.ops.vector.simd import LANES
from netbrew.proto import quantize, quantized_type

_TYPES = {"X W": QUANTIZED, "B": QUANTIZED_INT32}
_TYPES_WITH_SCALES = _TYPES | {"scales": dtypes("float32")}
_LIMIT = 2.0**90  # times any int32, this is still a float32


def _output(shape: Shape, units: int, B: Spec | None, scales: Spec | None, out: Levels) -> Spec:
    for vector in filter(None, (B, scales)):
        vector.require_size(units, "to match the output's channels")
    return Spec(shape, out.dtype())


def _rounding(
    steps: Steps, X: Tensor, W: Tensor, B: Tensor | None, scales: Tensor | None, Y: Tensor, relu: bool
) -> Rounding:
    (scale, zero_point, _), units = levels(Y), Y.stored.shape[-1]
    bias_scale, bias_zero = (0, 0) if B is None else levels(B)[:2]
    with steps.hoist(B, scales):
        factors, offsets = (steps.scratch((units + LANES,), np.float32) for _ in range(2))
        ratios = levels(X).scale * levels(W).scale / scale, bias_scale / scale
        steps.run(_factors, factors, offsets, B or np.zeros(units, np.int32), scales, *ratios, bias_zero)
    return Rounding(factors, offsets, zero_point, zero_point * relu)


@kernel(fault="the scales of output channel {0} aren't finite, or are over 2^90 times Y_scale")
def _factors(
    factors: Flat, offsets: Flat, B: Flat, scales: Flat, factor: Double, bias_factor: Double, bias_zero: int
) -> Fault:
    for m in range(len(factors)):
        factors[m] = offsets[m] = 0
    for m in range(len(B)):
        scale = scales[m] if len(scales) else 1.0
        if not abs(scale) * max(factor, bias_factor) < _LIMIT:
            return m, 0
        factors[m], offsets[m] = factor * scale, bias_factor * scale * (B[m] - bias_zero)
    return None


def _requantized(
    sums: Array, axis: int, B: Array | None, scales: Array | None, out: Levels, relu: bool = False
) -> Array:
    """Sums with their bias and scales, quantized, for the references. `axis` is that of the channels."""
    Y = np.moveaxis(sums, axis, -1) + (0 if B is None else real(B).ravel())
    Y = Y if scales is None else Y * scales.ravel()
    return quantize(np.moveaxis(np.maximum(Y, 0) if relu else Y, -1, axis), out.dtype())


def _bias(units: int, scale: float = 0.05**2) -> Draw:
    return lambda rng: rng.integers(-9000, 9000, units, np.int32).view(quantized_type(scale, 0, np.int32))


def _fc(
    steps: Steps, X: Tensor, W: Tensor, B: Tensor, Y: Tensor, axis: int, axis_w: int, scales: Tensor | None = None
) -> None:
    if not Y.size:
        return
    rows, features, units, *_ = Layer.of(X, W, axis, axis_w)
    A = Operand.of(steps, X.reshape(rows, features), levels(X).zero_point, (), (), groups=1)
    loops = [Loop(rows, a=features, c=units)], [Loop(features, 1, 1)], Loop(units, b=features)
    IntegerContraction(A, W, levels(W).zero_point, Y, *loops).lower(
        steps, _rounding(steps, X, W, B, scales, Y, relu=False)
    )


def _fc_in_numpy(
    X: Array, W: Array, B: Array, axis: int, axis_w: int, out: Levels, scales: Array | None = None
) -> Array:
    rows, features, units, *_, shape = Layer.of(Spec.of(X), Spec.of(W), axis, axis_w)
    sums = real(X).reshape(rows, features) @ real(W).reshape(units, features).T
    return _requantized(sums.reshape(shape), -1, B, scales, out)


@operator(
    roles={"W": "weight", "B": "bias"},
    types=_TYPES,
    lower=_fc,
    reference=_fc_in_numpy,
    samples=[
        Sample(quantized((7, 3, 5)), quantized((19, 15), zero_point=128), _bias(19), **to(1.1)),
        Sample(quantized((2, 3, 8)), quantized((2, 2, 8)), _bias(4, 0.003), axis=2, axis_w=2, **to(0.7, 3)),
        Sample(quantized((0, 4)), quantized((3, 4)), _bias(3)),
        Sample(quantized((2, 0)), quantized((3, 0)), _bias(3), **to(0.3)),
        Refused(quantized((2, 4)), quantized((3, 5)), _bias(3), says="has 4 features"),
        Refused(quantized((2, 4)), quantized((3, 4)), (3,), says="must be quantized int32"),
    ],
)
def Int8FC(X: Spec, W: Spec, B: Spec, *, axis: int = 1, axis_w: int = 1, out: Levels) -> Spec:
    """FC for quantized tensors."""
    layer = Layer.of(X, W, axis, axis_w)
    return _output(layer.output, layer.units, B, None, out)


@operator(
    roles={"W": "weight", "B": "bias", "scales": "constant"},
    types=_TYPES_WITH_SCALES,
    lower=_fc,
    reference=_fc_in_numpy,
    samples=[
        Sample(quantized((3, 12)), quantized((21, 12)), _bias(21), positive((21,)), **to(1.1)),
        Refused(quantized((2, 4)), quantized((3, 4)), _bias(3), (2,), says="3 elements"),
        Refused(quantized((2, 4)), quantized((1, 4)), _bias(1), np.array([np.nan], np.float32), says="finite"),
    ],
)
def Int8FCPerChannel(X: Spec, W: Spec, B: Spec, scales: Spec, *, axis: int = 1, axis_w: int = 1, out: Levels) -> Spec:
    """Int8FC, with the scales of W and B multiplied by `scales[m]` for output channel m. Caffe2 lacks it."""
    layer = Layer.of(X, W, axis, axis_w)
    return _output(layer.output, layer.units, B, scales, out)


def _convolved(
    X: Spec, W: Spec, B: Spec | None = None, scales: Spec | None = None, *, how: ConvArgs, out: Levels
) -> Spec:
    shape = how.plan(X, W)[1]
    return _output(shape, how.window.split(shape)[1], B, scales, out)


def _convolve(
    steps: Steps,
    X: Tensor,
    W: Tensor,
    B: Tensor | None,
    Y: Tensor,
    how: ConvArgs,
    scales: Tensor | None = None,
    relu: bool = False,
) -> None:
    if Y.size:
        lower = _sliding.spread if isinstance(how, ConvTransposeArgs) else _sliding.convolve
        lower(steps, how.plan(X, W)[0], X, W, Y, _rounding(steps, X, W, B, scales, Y, relu))


def _conv_in_numpy(
    X: Array, W: Array, B: Array | None, how: ConvArgs, out: Levels, scales: Array | None = None, relu: bool = False
) -> Array:
    sums = convolve_in_numpy(real(X), real(W), None, how)
    return _requantized(sums, 1 if how.order == "NCHW" else -1, B, scales, out, relu)


_NHWC = {"order": "NHWC", **to(1.3)}
_CONV_SAMPLES = [
    Sample(quantized((2, 6, 5, 3)), quantized((19, 3, 3, 3)), _bias(19), kernel=3, pad=1, stride=2, **_NHWC),
    Sample(quantized((1, 5, 6, 18)), quantized((18, 3, 3, 1)), _bias(18), positive((18,)), group=18, pad=1, **_NHWC),
    Sample(quantized((1, 6, 7)), quantized((4, 3, 2)), group=2, dilations=[2], **to(0.9)),
    Sample(quantized((0, 3, 3, 2)), quantized((3, 1, 1, 2)), _bias(3), **_NHWC),
    Refused(quantized((1, 5, 5, 3)), quantized((2, 3, 3, 4)), says="has 3 channels", **_NHWC),
    Refused((1, 5, 5, 3), quantized((2, 3, 3, 3)), says="Add an Int8Quantize", **_NHWC),
]
_CONV_DOC = """Conv for quantized tensors.

`scales`, which Caffe2 lacks, multiplies the scales of W and B by `scales[m]` for output channel m."""

for _name, _doc, _relu in ("Int8Conv", _CONV_DOC, False), ("Int8ConvRelu", "Int8Conv, and then Relu.", True):
    operator(
        _name,
        _doc,
        roles={"W": "weight", "B": "bias", "scales": "constant"},
        types=_TYPES_WITH_SCALES,
        images="X Y",
        lower=partial(_convolve, relu=_relu),
        reference=partial(_conv_in_numpy, relu=_relu),
        samples=_CONV_SAMPLES,
    )(_convolved)


@operator(
    roles={"W": "weight", "B": "bias"},
    types=_TYPES,
    images="X Y",
    lower=_convolve,
    reference=_conv_in_numpy,
    samples=[
        Sample(quantized((2, 3, 4, 3)), quantized((3, 3, 3, 17)), _bias(17), stride=2, pad=1, adj=1, **_NHWC),
        Sample(quantized((1, 4, 3, 2)), quantized((4, 3, 2, 1)), _bias(6), group=2, stride=3, **to(0.4)),
        Sample(quantized((1, 2, 3, 2)), quantized((2, 3, 1, 1)), _bias(3), strides=[40, 2000], **to(0.4)),
        Refused(quantized((1, 4, 4, 3)), quantized((2, 2, 2, 3)), says="has 3 channels", **_NHWC),
    ],
)
def Int8ConvTranspose(X: Spec, W: Spec, B: Spec | None = None, *, how: ConvTransposeArgs, out: Levels) -> Spec:
    """ConvTranspose for quantized tensors."""
    return _convolved(X, W, B, how=how, out=out)
