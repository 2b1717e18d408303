"""The gradients of convolutions and pools. Whatever depends on an image's size is worked out as the model runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.conv import TRAINING, taps_of
from netbrew.net.onnx._export.families.norm import pixel_axes
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value
from netbrew.ops._library import SAME, ConvArgs, Window


class _Placement:
    """Where the windows lie on the `wide` images. `narrow` has a pixel for each window. Both are in NCHW."""

    def __init__(
        self, g: Builder, wide: Value, narrow: Value, window: Window, kernel: Sequence[int], spreads: bool = False
    ) -> None:
        self._g, self.kernel = g, kernel
        _, self.stride, self.dilation, before, _ = window.settings(len(kernel))
        self.sizes, self.counts = wide.sizes[2:], narrow.sizes[2:]
        axes = zip(self.counts, self.stride, kernel, self.dilation, strict=True)
        self.extents = [(count - 1) * step + (taps - 1) * gap + 1 for count, step, taps, gap in axes]
        self.before: Sequence[Integer] = before
        if window.legacy_pad == SAME and not spreads:
            needed = (extent - size for extent, size in zip(self.extents, self.sizes, strict=True))
            self.before = [int(pad / 2) if isinstance(pad, int) else pad / 2 for pad in needed]  # towards zero

    def covered(self, wide: Value) -> Value:
        """The part of the padded images that the windows cover."""
        return self._g.frame(wide, 2, [-pad for pad in self.before], self.extents)

    def convolve(self, wide: Value, W: Value, group: int) -> Value:
        attributes = {"kernel_shape": self.kernel, "strides": self.stride, "dilations": self.dilation}
        return self._g.Conv(self.covered(wide), W, group=group, **attributes)

    def spread(self, narrow: Value, W: Value, group: int) -> Value:
        attributes = {"kernel_shape": self.kernel, "strides": self.stride, "dilations": self.dilation}
        return self._g.frame(self._g.ConvTranspose(narrow, W, group=group, **attributes), 2, self.before, self.sizes)

    def to_filter(self, wide: Value, narrow: Value, W: Value, group: int) -> Value:
        """A convolution in which the batch is the channels, and `narrow` the filters."""
        g = self._g
        batch = g.largest(wide.size(0), 1)  # a Conv needs some channels, so an empty batch gets an image of zeros
        images = g.frame(wide, 0, [0, 0, *(-pad for pad in self.before)], [batch, wide.size(1), *self.extents])
        if group > 1:
            groups = g.reshape(images, [batch, group, W.size(1), *self.extents])
            images = g.reshape(g.move_axis(groups, 0, 1), [group * batch, W.size(1), *self.extents])
        images, filters = (g.move_axis(each, 0, 1) for each in (images, g.frame(narrow, 0, [0], [batch])))
        dims = [W.dims[1], W.dims[0], *self.kernel]
        sums = g.Conv(images, filters, group=group, strides=self.dilation, dilations=self.stride, dims=dims)
        return g.move_axis(sums, 0, 1)

    def positions(self) -> tuple[Value, Value]:
        """For each tap and each window: the pixel's number in its image, and whether there is such a pixel."""
        g, rank = self._g, len(self.kernel)
        numbers, inside = g.constant(0, np.int64), g.constant(True)
        for axis, size in enumerate(self.sizes):
            taps = g.widen(g.count_to(self.kernel[axis]), 2 * rank - axis)
            at = taps + g.widen(g.count_to(self.counts[axis]) * self.stride[axis] - self.before[axis], rank - axis)
            numbers, inside = numbers * size + at, inside & (at >= 0) & (at < size)
        sizes = [math.prod(self.kernel), math.prod(self.counts)]
        return g.reshape(g.Where(inside, numbers, 0), sizes), g.reshape(inside, sizes)


def _convolution(g: Builder, X: Value, W: Value, dY: Value, how: ConvArgs, spreads: bool = False) -> list[Value]:
    """Conv and ConvTranspose are each other's gradient."""
    X, W, dY = (g.to_nchw(each, how.order) for each in (X, W, dY))
    wide, narrow = (dY, X) if spreads else (X, dY)
    placement = _Placement(g, wide, narrow, how.window, taps_of(W), spreads)
    dX = (placement.convolve if spreads else placement.spread)(dY, W, how.group)
    dW = placement.to_filter(wide, narrow, W, how.group)
    db = [] if how.no_bias else [g.sum(dY, pixel_axes(dY), keepdims=False)]
    return [g.from_nchw(dW, how.order), *db, g.from_nchw(g.assume(dX, X), how.order)]


rule("ConvGradient Conv1DGradient Conv2DGradient Conv3DGradient", ignores=TRAINING)(_convolution)
# The shape of dY says what `adj` was.
rule("ConvTransposeGradient", ignores=f"{TRAINING} adj adjs adj_h adj_w")(functools.partial(_convolution, spreads=True))


class _Windows:
    """A pool's windows, laid out as (batch, channels, taps, windows). `inside` marks the taps that aren't padding."""

    def __init__(self, g: Builder, X: Value, Y: Value, window: Window) -> None:
        self._g, self._order, self._X, self._Y = g, window.order, *(g.to_nchw(each, window.order) for each in (X, Y))
        self._leading, self._pixels = self._X.sizes[:2], math.prod(self._X.sizes[2:])
        self._numbers: Value | None = None
        if (kernel := window.settings(X.ndim - 2).kernel) is None:
            _ = window.kernels, window.kernel, window.kernel_h, window.kernel_w, window.legacy_pad  # it overrides them
            self.inside = g.fill([self._pixels, 1], True, bool)
        else:
            self._numbers, self.inside = _Placement(g, self._X, self._Y, window, kernel).positions()

    def of_input(self, X: Value) -> Value:
        """The elements of each window. Those that aren't `inside` are arbitrary."""
        g = self._g
        pixels = g.reshape(g.to_nchw(X, self._order), [*self._leading, self._pixels])
        return g.Gather(pixels, self._numbers, axis=2) if self._numbers else g.unsqueeze(pixels, [3])

    def of_output(self, Y: Value) -> Value:
        return self._g.reshape(self._g.to_nchw(Y, self._order), [*self._leading, 1, math.prod(self._Y.sizes[2:])])

    def spread(self, slopes: Value, dY: Value) -> Value:
        """The input's gradient. `slopes` are the derivatives of each result by the elements of its window."""
        g = self._g
        shares = g.Where(g.Equal(slopes, 0), 0, slopes * self.of_output(dY))
        if self._numbers:
            sizes = [*self._leading, math.prod(self._numbers.sizes)]
            zeros, numbers = g.fill([*self._leading, self._pixels], 0, dY.dtype), g.expand(g.flat(self._numbers), sizes)
            shares = g.ScatterElements(zeros, numbers, g.reshape(shares, sizes), axis=2, reduction="add")
        return g.from_nchw(g.like(shares, self._X), self._order)

    def tangent(self, slopes: Value, U: Value) -> Value:
        """The transpose of `spread`."""
        g = self._g
        sums = g.sum(g.Where(g.Equal(slopes, 0), 0, slopes * self.of_input(U)), [2])
        return g.from_nchw(g.like(sums, self._Y), self._order)


def _max_slopes(g: Builder, windows: _Windows, X: Value) -> Value:
    elements = g.Where(windows.inside, windows.of_input(X), -np.inf)
    marks = g.cast(g.Equal(elements, g.ReduceMax(elements, [2])) & windows.inside, X.dtype)
    return marks / g.sum(marks, [2])


def _norm_slopes(g: Builder, windows: _Windows, X: Value, Y: Value, p: float) -> Value:
    x, y = g.Where(windows.inside, windows.of_input(X), 0), windows.of_output(Y)
    return g.Where(g.Equal(x, 0) | g.Equal(y, 0), 0, g.Sign(x) * g.Pow(g.Abs(x) / y, p - 1))


@rule("MaxPoolGradient MaxPool1DGradient MaxPool2DGradient MaxPool3DGradient")
def max_pool(g: Builder, X: Value, dY: Value, window: Window) -> Value:
    windows = _Windows(g, X, dY, window)
    return windows.spread(_max_slopes(g, windows, X), dY)


@rule("MaxPoolGradientGradient")
def max_pool_tangent(g: Builder, X: Value, Y: Value, U: Value, window: Window) -> Value:
    windows = _Windows(g, X, Y, window)
    return windows.tangent(_max_slopes(g, windows, X), U)


@rule("AveragePoolGradient AveragePool1DGradient AveragePool2DGradient AveragePool3DGradient")
def average_pool(g: Builder, X: Value, dY: Value, window: Window, count_include_pad: bool) -> Value:
    windows = _Windows(g, X, dY, window)
    marks = g.cast(windows.inside, X.dtype)
    return windows.spread(marks / (g.cast(marks.size(0), X.dtype) if count_include_pad else g.sum(marks, [0])), dY)


@rule("LpPoolGradient")
def lp_pool(g: Builder, X: Value, Y: Value, dY: Value, window: Window, p: float) -> Value:
    windows = _Windows(g, X, Y, window)
    return windows.spread(_norm_slopes(g, windows, X, Y, p), dY)


@rule("LpPoolGradientGradient")
def lp_pool_tangent(g: Builder, X: Value, Y: Value, U: Value, window: Window, p: float) -> Value:
    windows = _Windows(g, X, Y, window)
    return windows.tangent(_norm_slopes(g, windows, X, Y, p), U)
