"""The operators that take a convolution's windows apart: Im2Col, Col2Im and DeformConv."""

from __future__ import annotations

import math

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.conv import TRAINING, placed, taps_of
from netbrew.net.onnx._export.families.windows import Placement, Windows
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import DeformConvArgs, Window


@rule("Im2Col")
def im2col(g: Builder, X: Value, window: Window) -> Value:
    windows = Windows(g, X, None, window)
    elements = g.Where(windows.inside, windows.of_input(X), 0)
    return windows.as_output(elements if window.order == "NCHW" else g.move_axis(elements, 1, 2))


@rule("Col2Im")
def col2im(g: Builder, X: Value, like: Value, window: Window) -> Value:
    windows = Windows(g, like, X, window)
    (batch, channels, *_), (taps, count) = g.to_nchw(like, window.order).sizes, windows.inside.sizes
    if window.order == "NCHW":
        elements = g.reshape(X, [batch, channels, taps, count])
    else:
        elements = g.transpose(g.reshape(X, [batch, count, taps, channels]), [0, 3, 2, 1])
    return windows.as_input(g.Where(windows.inside, elements, 0))


@rule("DeformConv", ignores=TRAINING)
def deform_conv(g: Builder, X: Value, offset: Value, W: Value, b: Value | None, how: DeformConvArgs) -> Value:
    """ONNX's taps fade out around the image. Caffe2's read 0 outside it, and its edge up to one pixel past that."""
    kernel, (batch, _, *counts), groups = taps_of(W), offset.sizes, how.deformable_group
    cropped, attributes = placed(g, X, how.window, kernel)
    if "auto_pad" in attributes or cropped is not X:
        raise Refusal("legacy_pad=2 with a stride needs images of a fixed size, and a stride within the kernel")
    placement = Placement(g, X, counts, how.window, kernel)
    moves = g.reshape(offset, [batch, groups, *kernel, 2, *counts])
    offsets, inside = [], g.constant(True)
    for axis, size in enumerate(placement.sizes):
        move, regular = g.pick(moves, 4, axis), placement.places(axis)
        first, end = (g.cast(each, X.dtype) for each in (-regular, size - regular))
        inside = inside & (move >= first) & (move < end)
        offsets.append(g.unsqueeze(g.Where(move >= first, g.Min(move, end - 1), first), [4]))
    mask = g.reshape(g.cast(inside, X.dtype), [batch, groups * math.prod(kernel), *counts])
    offset = g.like(g.Concat(*offsets, axis=4), offset)
    return g.DeformConv(X, W, offset, b and g.flat(b), mask, group=how.group, offset_group=groups, **attributes)
