"""The gradients of convolutions and pools. Whatever depends on an image's size is worked out as the model runs."""

from __future__ import annotations

import functools

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.conv import TRAINING, taps_of
from netbrew.net.onnx._export.families.norm import pixel_axes
from netbrew.net.onnx._export.families.windows import Placement, Windows
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import ConvArgs, Window


def _convolution(g: Builder, X: Value, W: Value, dY: Value, how: ConvArgs, spreads: bool = False) -> list[Value]:
    """Conv and ConvTranspose are each other's gradient."""
    X, W, dY = (g.to_nchw(each, how.order) for each in (X, W, dY))
    wide, narrow = (dY, X) if spreads else (X, dY)
    placement = Placement(g, wide, narrow.sizes[2:], how.window, taps_of(W), spreads)
    dX = (placement.convolve if spreads else placement.spread)(dY, W, how.group)
    dW = placement.to_filter(wide, narrow, W, how.group)
    db = [] if how.no_bias else [g.sum(dY, pixel_axes(dY), keepdims=False)]
    return [g.from_nchw(dW, how.order), *db, g.from_nchw(g.assume(dX, X), how.order)]


rule("ConvGradient Conv1DGradient Conv2DGradient Conv3DGradient", ignores=TRAINING)(_convolution)
# The shape of dY says what `adj` was.
rule("ConvTransposeGradient", ignores=f"{TRAINING} adj adjs adj_h adj_w")(functools.partial(_convolution, spreads=True))


def _max_slopes(g: Builder, windows: Windows, X: Value) -> Value:
    elements = g.Where(windows.inside, windows.of_input(X), -np.inf)
    marks = g.cast(g.Equal(elements, g.ReduceMax(elements, [2])) & windows.inside, X.dtype)
    return marks / g.sum(marks, [2])


def _norm_slopes(g: Builder, windows: Windows, X: Value, Y: Value, p: float) -> Value:
    x, y = g.Where(windows.inside, windows.of_input(X), 0), windows.of_output(Y)
    return g.Where(g.Equal(x, 0) | g.Equal(y, 0), 0, g.Sign(x) * g.Pow(g.Abs(x) / y, p - 1))


@rule("MaxPoolGradient MaxPool1DGradient MaxPool2DGradient MaxPool3DGradient")
def max_pool(g: Builder, X: Value, dY: Value, window: Window) -> Value:
    windows = Windows(g, X, dY, window)
    return windows.spread(_max_slopes(g, windows, X), dY)


@rule("MaxPoolGradientGradient")
def max_pool_tangent(g: Builder, X: Value, Y: Value, U: Value, window: Window) -> Value:
    windows = Windows(g, X, Y, window)
    return windows.tangent(_max_slopes(g, windows, X), U)


@rule("AveragePoolGradient AveragePool1DGradient AveragePool2DGradient AveragePool3DGradient")
def average_pool(g: Builder, X: Value, dY: Value, window: Window, count_include_pad: bool) -> Value:
    windows = Windows(g, X, dY, window)
    marks = g.cast(windows.inside, X.dtype)
    return windows.spread(marks / (g.cast(marks.size(0), X.dtype) if count_include_pad else g.sum(marks, [0])), dY)


@rule("LpPoolGradient")
def lp_pool(g: Builder, X: Value, Y: Value, dY: Value, window: Window, p: float) -> Value:
    windows = Windows(g, X, Y, window)
    return windows.spread(_norm_slopes(g, windows, X, Y, p), dY)


@rule("LpPoolGradientGradient")
def lp_pool_tangent(g: Builder, X: Value, Y: Value, U: Value, window: Window, p: float) -> Value:
    windows = Windows(g, X, Y, window)
    return windows.tangent(_norm_slopes(g, windows, X, Y, p), U)
