"""Pools of quantized images."""

from __future__ import annotations

from functools import partial

import numpy as np

from netbrew.ops._library.conv.pool import AveragePool, MaxPool
from netbrew.ops._library.conv.pool_kernels import MAX, SUM, average_weights
from netbrew.ops._library.conv.window import Window
from netbrew.ops._library.detection._rois import SAMPLE_ROIS
from netbrew.ops._library.detection.roi_align import RoIAlign, Sampling
from netbrew.ops._library.int8._levels import Levels, levels, lowering_of, quantized, real, reference_of, to
from netbrew.ops._library.int8.conversion import floats_like, to_floats, to_levels
from netbrew.ops._library.int8.pointwise import rectify
from netbrew.ops._library.shape.pixels import Order
from netbrew.ops.kit import QUANTIZED, Array, Refused, Sample, Spec, Steps, Tensor, dtypes, operator
from netbrew.proto import quantize

_SAMPLES = [
    Sample(quantized((2, 5, 4, 19)), kernel=3, stride=2, pad=1, order="NHWC", **to()),
    Sample(quantized((1, 3, 4, 5)), global_pooling=True, **to()),
    Sample(quantized((0, 4, 4, 2)), kernel=2, order="NHWC"),
    Refused(quantized((1, 3, 3, 2)), kernel=4, order="NHWC", says="doesn't fit"),
]

_pool = partial(operator, types=QUANTIZED, images="X Y")


def _define(suffix: str, relu: bool) -> None:
    def requantized(Y: Array, X: Array, out: Levels) -> Array:
        return quantize(np.maximum(Y, 0) if relu else Y, out.dtype(*levels(X)))

    def largest(steps: Steps, X: Tensor, Y: Tensor, window: Window) -> None:
        if Y.size:
            MAX.forward(steps, window.over(X), X.bits, Y.bits)
            if relu:
                rectify(steps, Y, Y)

    def average(steps: Steps, X: Tensor, Y: Tensor, window: Window, count_include_pad: bool) -> None:
        if Y.size:
            place, values, means = window.over(X), floats_like(steps, X), floats_like(steps, Y)
            to_floats(steps, X, values)
            SUM.forward(steps, place, values, means, average_weights(steps, place, count_include_pad))
            to_levels(steps, means, Y, relu)

    @_pool(
        f"Int8MaxPool{suffix}",
        "Int8MaxPool, and then Relu."
        if relu
        else "MaxPool for a quantized tensor, whose scale and zero point it keeps.",
        lower=largest,
        reference=lambda X, window, out: requantized(reference_of(MaxPool)(real(X), window), X, out),
        samples=[*_SAMPLES, Refused(quantized((1, 1, 2, 2)), kernel=2, **to(0.1), says="must be those of")],
    )
    def _(X: Spec, *, window: Window, out: Levels) -> Spec:
        return Spec(MaxPool.rule(X, window=window).shape, out.kept(X))

    @_pool(
        f"Int8AveragePool{suffix}",
        "Int8AveragePool, and then Relu." if relu else "AveragePool for a quantized tensor. By default padding counts.",
        lower=average,
        reference=lambda X, window, count_include_pad, out: requantized(
            reference_of(AveragePool)(real(X), window, count_include_pad), X, out
        ),
        samples=[*_SAMPLES, Sample(quantized((1, 2, 4, 3)), kernel=3, pad=1, count_include_pad=0, **to(0.03, 99))],
    )
    def _(X: Spec, *, window: Window, count_include_pad: bool = True, out: Levels) -> Spec:
        return Spec(MaxPool.rule(X, window=window).shape, out.dtype(*levels(X)))


_define("", relu=False)
_define("Relu", relu=True)


@_pool(
    types={"X": QUANTIZED, "RoIs": dtypes("float32")},
    samples=[
        Sample(quantized((2, 6, 7, 19)), SAMPLE_ROIS, pooled_h=2, pooled_w=3, **to(0.03, 99)),
        Sample(quantized((2, 3, 6, 7)), SAMPLE_ROIS, sampling_ratio=2, aligned=1, spatial_scale=0.5, order="NCHW"),
        Sample(quantized((2, 6, 7, 2)), SAMPLE_ROIS[:0]),
        Refused(quantized((1, 6, 7, 2)), SAMPLE_ROIS, says="out of range for the 1 images"),
    ],
)
def Int8RoIAlign(X: Spec, RoIs: Spec, *, sampling: Sampling, order: Order = "NHWC", out: Levels) -> Spec:
    """RoIAlign for a quantized tensor."""
    return Spec(sampling.pooled(X, RoIs, order).shape, out.dtype(*levels(X)))


@Int8RoIAlign.lowering
def _(steps: Steps, X: Tensor, RoIs: Tensor, Y: Tensor, sampling: Sampling) -> None:
    values, means = floats_like(steps, X), floats_like(steps, Y)
    to_floats(steps, X, values)
    lowering_of(RoIAlign)(steps, values, RoIs, means, sampling)
    to_levels(steps, means, Y)


@Int8RoIAlign.in_numpy
def _(X: Array, RoIs: Array, sampling: Sampling, order: Order, out: Levels) -> Array:
    return quantize(reference_of(RoIAlign)(real(X), RoIs, sampling, order), out.dtype(*levels(X)))
