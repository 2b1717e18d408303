"""DeformConv, whose taps are each moved by an offset that is an input (Dai and others, 2017).

The taps are sampled into a window for each output pixel. Those windows are then a batch for an ordinary convolution.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netbrew.ops._cpu import sum_to
from netbrew.ops._ir import Epilogue, moves
from netbrew.ops._library.conv.convolution import ConvArgs
from netbrew.ops._library.conv.sliding import Convolution
from netbrew.ops._library.conv.window import Geometry
from netbrew.ops.kit import (
    Array,
    Backward,
    Draw,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    inline,
    kernel,
    operator,
    uniform,
)
from netbrew.ops.vector.simd import LANES, Vec, load, splat, store, total, zeros


class _Grid(NamedTuple):
    """A Geometry of two axes, for the kernels. `groups` is the number of deformable groups."""

    channels: int
    groups: int
    height: int
    width: int
    rows: int
    columns: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    dilation_h: int
    dilation_w: int
    pad_t: int
    pad_l: int


@dataclass(frozen=True)
class DeformConvArgs(ConvArgs):
    """Conv's arguments, and the number of groups of channels that each have offsets of their own."""

    deformable_group: int = 1

    def output(self, X: Spec, offset: Spec, W: Spec) -> Spec:
        X.require_rank(4, 4)
        if self.order != "NCHW":
            raise OperatorError("takes only order NCHW")
        convolution, shape = self.plan(X, W)
        g, groups = convolution.geometry, self.deformable_group
        if groups < 1 or g.channels % groups:
            raise ShapeError(f"the {g.channels} channels of {X} don't make deformable_group={groups} equal groups")
        wanted = g.batch, groups * math.prod(g.kernel) * 2, *g.output
        offset.require_shape(wanted, "to move each tap of each deformable group, at each output pixel")
        return X.like(shape)

    def parts(self, X: Tensor, W: Tensor) -> tuple[_Grid, Convolution, tuple[int, int, int]]:
        """Where the taps lie, the convolution that takes each window to one pixel, and the windows' shape."""
        convolution, _ = self.plan(X, W)
        g = convolution.geometry
        sizes = *g.input, *g.output, *g.kernel, *g.stride, *g.dilation, *g.before
        pixels, taps = g.batch * math.prod(g.output), math.prod(g.kernel)
        line = Geometry(pixels, g.channels, (taps,), (1,), (taps,), (1,), (1,), (0,), (0,))
        product = Convolution(line, convolution.units, self.group, "NCHW")
        return _Grid(g.channels, self.deformable_group, *sizes), product, (pixels, taps, g.channels)


@inline
def _locate(offset: Flat, at: int, g: _Grid, image: int, pixel: int, tap: int) -> tuple[Any, ...]:
    """Where the pixel at the sample's upper left starts, the steps down and right, and how far along each it is.

    The start is -1 for a sample outside the image. Within the last row or column, a step is 0.
    """
    row, column = divmod(pixel, g.columns)
    i, j = divmod(tap, g.kernel_w)
    y = row * g.stride_h - g.pad_t + i * g.dilation_h + np.float64(offset[at])
    x = column * g.stride_w - g.pad_l + j * g.dilation_w + np.float64(offset[at + 1])
    if not (0 <= y < g.height and 0 <= x < g.width):
        return -1, 0, 0, 0.0, 0.0
    top, left = int(y), int(x)
    down = g.width * g.channels if top + 1 < g.height else 0
    right = g.channels if left + 1 < g.width else 0
    return ((image * g.height + top) * g.width + left) * g.channels, down, right, y - top, x - left


@inline
def _between(a: Vec, b: Vec, share: Vec) -> Vec:
    return a + share * (b - a)


@inline
def _add(target: Flat, at: int, value: Vec, count: int) -> None:
    store(target, at, load(target, at, count) + value, count)


@kernel(split="pixels")
def _sample(X: Flat, offset: Flat, windows: Flat, g: _Grid, pixels: int, start: int, stop: int) -> None:
    taps, width = g.kernel_h * g.kernel_w, g.channels // g.groups
    for item in range(start, stop):
        image, pixel = divmod(item, g.rows * g.columns)
        for entry in range(g.groups * taps):
            group, tap = divmod(entry, taps)
            corner, down, right, y, x = _locate(offset, 2 * (item * g.groups * taps + entry), g, image, pixel, tap)
            lower, further, end = splat(y, X), splat(x, X), (group + 1) * width
            for channel in range(group * width, end, LANES):
                at, count, value = corner + channel, end - channel, zeros(X)
                if corner >= 0:
                    above = _between(load(X, at, count), load(X, at + right, count), further)
                    below = _between(load(X, at + down, count), load(X, at + down + right, count), further)
                    value = _between(above, below, lower)
                store(windows, (item * taps + tap) * g.channels + channel, value, count)


@kernel(split="planes")
def _sample_backward(
    X: Flat, offset: Flat, dwindows: Flat, dX: Flat, doffset: Flat, g: _Grid, planes: int, start: int, stop: int
) -> None:
    """A plane is one deformable group of one image, so no two threads add to the same element of dX."""
    taps, width, pixels = g.kernel_h * g.kernel_w, g.channels // g.groups, g.rows * g.columns
    for plane in range(start, stop):
        image, group = divmod(plane, g.groups)
        for entry in range(pixels * taps):
            pixel, tap = divmod(entry, taps)
            item, end = image * pixels + pixel, (group + 1) * width
            place = 2 * ((item * g.groups + group) * taps + tap)
            corner, down, right, y, x = _locate(offset, place, g, image, pixel, tap)
            lower, further, by_y, by_x = splat(y, X), splat(x, X), zeros(X), zeros(X)
            for channel in range(group * width, end if corner >= 0 else 0, LANES):
                at, count = corner + channel, end - channel
                dvalue = load(dwindows, (item * taps + tap) * g.channels + channel, count)
                a, b = load(X, at, count), load(X, at + right, count)
                c, d = load(X, at + down, count), load(X, at + down + right, count)
                by_y += dvalue * _between(c - a, d - b, further)
                by_x += dvalue * _between(b - a, d - c, lower)
                dbelow = dvalue * lower
                dabove = dvalue - dbelow
                _add(dX, at, dabove - dabove * further, count)
                _add(dX, at + right, dabove * further, count)
                _add(dX, at + down, dbelow - dbelow * further, count)
                _add(dX, at + down + right, dbelow * further, count)
            doffset[place], doffset[place + 1] = total(by_y), total(by_x)


def _windows(steps: Steps, X: Tensor, offset: Tensor, grid: _Grid, shape: tuple[int, int, int]) -> Tensor:
    windows = steps.scratch(shape, X.dtype)
    steps.run(_sample, X, offset, windows, grid, shape[0], cost=5 * windows.size)
    return windows


def _flat_filter(W: Tensor) -> Tensor:
    return W.reshape(*W.shape[:2], math.prod(W.shape[2:]))


def _pixels(image: Tensor) -> Tensor:
    """Each pixel as an image of its own, with one spatial axis."""
    *rest, channels = image.stored.shape
    return image.reshape(math.prod(rest), 1, channels)


def _reference(X: Array, offset: Array, W: Array, b: Array | None, how: DeformConvArgs) -> Array:
    """Each tap weighs all the pixels, by a tent around where it lies."""
    g = how.plan(Spec.of(X), Spec.of(W))[0].geometry
    moved = offset.reshape(g.batch, how.deformable_group, *g.kernel, 2, *g.output)
    planes = X.reshape(g.batch, how.deformable_group, g.channels // how.deformable_group, *g.input)
    Y = np.zeros((g.batch, how.group, len(W) // how.group, *g.output))
    for i, j in np.ndindex(g.kernel):
        tents = []
        for axis, size in enumerate(g.input):
            regular = np.indices(g.output)[axis] * g.stride[axis] - g.before[axis] + (i, j)[axis] * g.dilation[axis]
            place = (regular + moved[:, :, i, j, axis].astype(np.float64))[..., None]
            tent = np.maximum(1 - np.abs(np.minimum(place, size - 1) - np.arange(size)), 0)
            tents.append(tent * ((place >= 0) & (place < size)))
        seen = np.einsum("ndchw,ndyxh,ndyxw->ndcyx", planes, *tents).reshape(*Y.shape[:2], W.shape[1], *g.output)
        Y += np.einsum("ngcyx,guc->nguyx", seen, W[:, :, i, j].reshape(*Y.shape[1:3], -1))
    return Y.reshape(g.batch, len(W), *g.output) + (0 if b is None else b.reshape(-1, 1, 1))


def _shifts(*shape: int) -> Draw:
    """A sample's offsets, which keep clear of the whole numbers, where the gradient jumps."""
    return lambda rng: rng.integers(-2, 2, shape).astype(np.float32) + uniform(shape, 0.2, 0.8)(rng)


@operator(
    roles={"W": "weight", "b": "bias"},
    images="X offset Y",
    reference=_reference,
    samples=[
        Sample((2, 19, 4, 5), _shifts(2, 18, 4, 5), (3, 19, 3, 3), (3,), kernel=3, pad=1),
        Sample((1, 6, 4, 4), _shifts(1, 12, 3, 4), (4, 3, 2, 1), group=2, deformable_group=3),
        Sample((1, 2, 7, 6), _shifts(1, 4, 3, 3), (3, 2, 2, 1), strides=[2, 3], dilations=[3, 1], pads=[1, 0, 0, 2]),
        Sample((1, 2, 3, 3), _shifts(1, 8, 2, 2), (2, 1, 2, 2), (2,), group=2, no_gradient_to_input=1),
        Sample((0, 2, 3, 3), (0, 2, 3, 3), (3, 2, 1, 1), kernel=1),
        Refused((1, 2, 3, 3), (1, 4, 2, 2), (3, 2, 2, 2), says="(1, 8, 2, 2)"),
        Refused((1, 3, 3, 3), (1, 16, 2, 2), (3, 3, 2, 2), deformable_group=2, says="deformable_group=2"),
        Refused((1, 3, 3, 2), (1, 8, 2, 2), (3, 2, 2, 2), order="NHWC", says="only order NCHW"),
    ],
)
def DeformConv(X: Spec, offset: Spec, W: Spec, b: Spec | None = None, *, how: DeformConvArgs) -> Spec:
    """Conv over two axes, in which each tap reads X by bilinear interpolation, `offset` away from its usual place.

    The channels of `offset` go by deformable group, then by tap, and then down and right. A tap reads 0 outside the
    image, and the last row or column up to one pixel past it.
    """
    Y = how.output(X, offset, W)
    if b is not None:
        b.require_size(Y.shape[1], "to match the output's channels")
    return Y


@DeformConv.lowering
def _(steps: Steps, X: Tensor, offset: Tensor, W: Tensor, b: Tensor | None, Y: Tensor, how: DeformConvArgs) -> None:
    grid, product, shape = how.parts(X, W)
    product.forward(steps, _windows(steps, X, offset, grid, shape), _flat_filter(W), _pixels(Y), Epilogue(bias=b))


@DeformConv.differentiate
def _(g: Backward, X: Ref, offset: Ref, W: Ref, b: Ref, dY: Ref, how: DeformConvArgs) -> list[Ref]:
    has_bias, to_input = b is not None, not how.no_gradient_to_input
    count, no_bias = 2 + has_bias + to_input, None if has_bias and not how.no_bias else not has_bias
    results = g.DeformConvGradient(X, offset, W, dY, outputs=count, inherit=True, no_bias=no_bias)
    return [results[-1] if to_input else None, *results[: 2 + has_bias]]


@operator(outputs=lambda how: "doffset dW dX?" if how.no_bias else "doffset dW db dX?", images="X offset dY doffset dX")
def DeformConvGradient(X: Spec, offset: Spec, W: Spec, dY: Spec, *, how: DeformConvArgs) -> list[Spec]:
    """The gradient of DeformConv."""
    dY.require_shape(how.output(X, offset, W).shape, "to match the forward output")
    return [offset.like(), W.like(), *[W.like(W.shape[:1])] * (not how.no_bias), X.like()]


@DeformConvGradient.lowering
def _(
    steps: Steps, X: Tensor, offset: Tensor, W: Tensor, dY: Tensor, doffset: Tensor, dW: Tensor, dX: Tensor,
    how: DeformConvArgs, db: Tensor | None = None,
) -> None:  # fmt: skip
    grid, product, shape = how.parts(X, W)
    if dW.wanted:
        product.to_filter(steps, _windows(steps, X, offset, grid, shape), _pixels(dY), _flat_filter(dW))
    if db is not None and db.wanted:
        sum_to(steps, dY.reshape(shape[0], db.size), db, (1, db.size))
    if dX.wanted or doffset.wanted:
        dwindows = steps.scratch(shape, X.dtype)
        product.to_input(steps, _pixels(dY), _flat_filter(W), dwindows, Epilogue())
        moves.fill(steps, dX, 0)
        planes = X.shape[0] * grid.groups
        steps.run(_sample_backward, X, offset, dwindows, dX, doffset, grid, planes, cost=13 * dwindows.size)
