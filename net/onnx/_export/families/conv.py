"""Convolutions and pools."""

from __future__ import annotations

import math
from typing import Any

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value
from netbrew.ops import OperatorError, ShapeError
from netbrew.ops._library import CAFFE, SAME, ConvArgs, ConvTransposeArgs, Window

TRAINING = "no_bias no_gradient_to_input"  # these say what the gradient operator gives


@rule("Conv Conv1D Conv2D Conv3D", ignores=TRAINING)
def conv(g: Builder, X: Value, W: Value, b: Value | None, how: ConvArgs) -> Value:
    X, W = g.to_nchw(X, how.order), g.to_nchw(W, how.order)
    X, attributes = placed(g, X, how.window, taps_of(W))
    return g.from_nchw(g.Conv(X, W, b and g.flat(b), group=how.group, **attributes), how.order)


rule("ConvRelu", ignores=TRAINING)(lambda g, X, W, b, how: g.Relu(conv(g, X, W, b, how)))


@rule("ConvTranspose", ignores=TRAINING)
def conv_transpose(g: Builder, X: Value, W: Value, b: Value | None, how: ConvTransposeArgs) -> Value:
    X, W = g.to_nchw(X, how.order), g.to_nchw(W, how.order)
    X.require_rank(3, 5)
    _, stride, dilation, before, after = how.window.settings(X.ndim - 2)
    # ONNX needs its output_padding below the stride, so what can be is taken off the far pad.
    spare = [extra - pad for extra, pad in zip(how.adjustments(stride), after, strict=True)]
    if any(extra >= step for extra, step in zip(spare, stride, strict=True)):
        raise Refusal("an adj as large as the stride can't be expressed in ONNX")
    pads, extras = [*before, *(max(-extra, 0) for extra in spare)], [max(extra, 0) for extra in spare]
    attributes = {"kernel_shape": taps_of(W), "strides": stride, "dilations": dilation, "pads": pads}
    Y = g.ConvTranspose(X, W, b and g.flat(b), group=how.group, output_padding=extras, **attributes)
    return g.from_nchw(Y, how.order)


@rule("MaxPool MaxPool1D MaxPool2D MaxPool3D")
def max_pool(g: Builder, X: Value, window: Window) -> Value:
    return _pool(g, "MaxPool", X, window)


@rule("AveragePool AveragePool1D AveragePool2D AveragePool3D")
def average_pool(g: Builder, X: Value, window: Window, count_include_pad: bool = False) -> Value:
    counts_padding = count_include_pad and not window.global_pooling
    return _pool(g, "AveragePool", X, window, count_include_pad=1 if counts_padding else None)


@rule("LpPool")
def lp_pool(g: Builder, X: Value, window: Window, p: float) -> Value:
    if p % 1 == 0:  # ONNX's own takes no other
        return _pool(g, "LpPool", X, window, p=int(p))
    taps = math.prod(window.settings(X.ndim - 2).kernel or g.to_nchw(X, window.order).sizes[2:])
    means = average_pool(g, g.Pow(g.Abs(X), p), window, count_include_pad=True)
    return g.Pow(means * g.cast(taps, X.dtype), 1 / p)


def _pool(g: Builder, type: str, X: Value, window: Window, **more: Any) -> Value:
    X = g.to_nchw(X, window.order)
    X.require_rank(3, 5)
    if (kernel := window.settings(X.ndim - 2).kernel) is None:
        if not window.global_pooling:
            raise OperatorError("needs the argument kernel, kernels, or kernel_h and kernel_w")
        _ = window.kernels, window.kernel, window.kernel_h, window.kernel_w  # global_pooling overrides them
        return g.from_nchw(g.emit(f"Global{type}", [X], **more)[0], window.order)
    X, attributes = placed(g, X, window, kernel)
    return g.from_nchw(g.emit(type, [X], **attributes, **more)[0], window.order)


def taps_of(W: Value) -> tuple[int, ...]:
    taps = tuple(dim for dim in W.dims[2:] if isinstance(dim, int))
    if len(taps) < W.ndim - 2:
        raise ShapeError(f'the size of the filters "{W.blob}" is unknown')
    return taps


def window_counts(X: Value, window: Window, kernel: tuple[int, ...]) -> list[Integer]:
    """How many windows lie along each spatial axis of images in NCHW."""
    _, stride, dilation, before, after = window.settings(len(kernel))
    if window.legacy_pad == SAME:
        return [(size + (step - 1)) // step for size, step in zip(X.sizes[2:], stride, strict=True)]
    spans = _spans(kernel, dilation)
    if window.legacy_pad == CAFFE:
        after = tuple(map(_caffe_pad, before, stride, spans))
    axes = zip(X.sizes[2:], before, after, spans, stride, strict=True)
    return [(size + (near + far - span)) // step + 1 for size, near, far, span, step in axes]


def _spans(kernel: tuple[int, ...], dilation: tuple[int, ...]) -> list[int]:
    return [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]


def _caffe_pad(before: int, stride: int, span: int) -> int:
    """The far pad with which a last window counts if it starts on the input, whatever that input's size."""
    return max(before, min(before + stride, span) - 1)


def placed(g: Builder, X: Value, window: Window, kernel: tuple[int, ...]) -> tuple[Value, dict[str, Any]]:
    """The attributes that put the window where Caffe2 does, and X, cropped if Caffe2's padding is negative."""
    X.require_rank(len(kernel) + 2)
    _, stride, dilation, before, after = window.settings(len(kernel))
    spans = _spans(kernel, dilation)
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": stride}
    if max(dilation) > 1:
        attributes["dilations"] = dilation
    if window.legacy_pad == CAFFE:
        after = tuple(map(_caffe_pad, before, stride, spans))
    elif window.legacy_pad == SAME:
        sizes: list[Any] = [1 if step == 1 else dim for dim, step in zip(X.dims[2:], stride, strict=True)]
        if not all(isinstance(size, int) for size in sizes):
            if max(dilation) > 1 or any(step > span for step, span in zip(stride, spans, strict=True)):
                raise Refusal(
                    "legacy_pad=2 with a dilation, or a stride above the kernel, needs images of a fixed size"
                )
            return X, attributes | {"auto_pad": "SAME_UPPER"}
        _, before, after = zip(*map(window.place, sizes, spans, stride, before, after), strict=True)
    for axis, pad in enumerate(before, 2):
        X = g.slice(X, axis, -pad) if pad < 0 else X
    return X, attributes | {"pads": [max(pad, 0) for pad in (*before, *after)]}
