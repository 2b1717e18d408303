"""Where the windows of a convolution or a pool lie on images whose size may be known only as the model runs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.conv import window_counts
from netbrew.net.onnx._export.values import Integer, Value
from netbrew.ops._library import SAME, Window


class Placement:
    """Where the windows lie on `wide` images in NCHW, `counts` to an axis. A `narrow` has a pixel for each."""

    def __init__(
        self, g: Builder, wide: Value, counts: Sequence[Integer], window: Window, kernel: Sequence[int],
        spreads: bool = False,
    ) -> None:  # fmt: skip
        self._g, self.kernel = g, kernel
        _, self.stride, self.dilation, before, _ = window.settings(len(kernel))
        self.sizes, self.counts = wide.sizes[2:], counts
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

    def places(self, axis: int) -> Value:
        """Where each tap of each window is along a spatial axis. It broadcasts to (*kernel, *counts)."""
        g, rank = self._g, len(self.kernel)
        taps = g.widen(g.count_to(self.kernel[axis]) * self.dilation[axis], 2 * rank - axis)
        return taps + g.widen(g.count_to(self.counts[axis]) * self.stride[axis] - self.before[axis], rank - axis)

    def positions(self) -> tuple[Value, Value]:
        """For each tap and each window: the pixel's number in its image, and whether there is such a pixel."""
        g = self._g
        numbers, inside = g.constant(0, np.int64), g.constant(True)
        for axis, size in enumerate(self.sizes):
            at = self.places(axis)
            numbers, inside = numbers * size + at, inside & (at >= 0) & (at < size)
        sizes = [math.prod(self.kernel), math.prod(self.counts)]
        return g.reshape(g.Where(inside, numbers, 0), sizes), g.reshape(inside, sizes)


class Windows:
    """The windows of X, laid out as (batch, channels, taps, windows). `inside` marks the taps that aren't padding.

    Y has a pixel for each window. Without it, their `counts` are worked out.
    """

    def __init__(self, g: Builder, X: Value, Y: Value | None, window: Window) -> None:
        self._g, self._order, self._X = g, window.order, g.to_nchw(X, window.order)
        self._leading, self._pixels = self._X.sizes[:2], math.prod(self._X.sizes[2:])
        self._numbers: Value | None = None
        if (kernel := window.settings(X.ndim - 2).kernel) is None:
            _ = window.kernels, window.kernel, window.kernel_h, window.kernel_w, window.legacy_pad  # it overrides them
            self.counts: Sequence[Integer] = [1] * (X.ndim - 2)
            self.inside = g.fill([self._pixels, 1], True, bool)
        else:
            self.counts = g.to_nchw(Y, window.order).sizes[2:] if Y else window_counts(self._X, window, kernel)
            self._numbers, self.inside = Placement(g, self._X, self.counts, window, kernel).positions()

    def of_input(self, X: Value) -> Value:
        """The elements of each window. Those that aren't `inside` are arbitrary."""
        g = self._g
        pixels = g.reshape(g.to_nchw(X, self._order), [*self._leading, self._pixels])
        return g.Gather(pixels, self._numbers, axis=2) if self._numbers else g.unsqueeze(pixels, [3])

    def of_output(self, Y: Value) -> Value:
        return self._g.reshape(self._g.to_nchw(Y, self._order), [*self._leading, 1, math.prod(self.counts)])

    def as_output(self, values: Value) -> Value:
        """An image with a pixel for each window. The values' other axes after the batch become its channels."""
        sizes = [values.size(0), math.prod(values.sizes[1:-1]), *self.counts]
        return self._g.from_nchw(self._g.reshape(values, sizes), self._order)

    def spread(self, slopes: Value, dY: Value) -> Value:
        """The input's gradient. `slopes` are the derivatives of each result by the elements of its window."""
        g = self._g
        return self.as_input(g.Where(g.Equal(slopes, 0), 0, slopes * self.of_output(dY)))

    def as_input(self, shares: Value) -> Value:
        """Each pixel's sum of the shares that lie on it. Those that aren't `inside` must be 0."""
        g = self._g
        if self._numbers:
            sizes = [*self._leading, math.prod(self._numbers.sizes)]
            zeros = g.fill([*self._leading, self._pixels], 0, shares.dtype)
            numbers = g.expand(g.flat(self._numbers), sizes)
            shares = g.ScatterElements(zeros, numbers, g.reshape(shares, sizes), axis=2, reduction="add")
        return g.from_nchw(g.like(shares, self._X), self._order)

    def tangent(self, slopes: Value, U: Value) -> Value:
        """The transpose of `spread`."""
        g = self._g
        shares = g.Where(g.Equal(slopes, 0), 0, slopes * self.of_input(U))
        return self.as_output(g.sum(shares, [2]))
