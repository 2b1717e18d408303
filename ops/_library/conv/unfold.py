"""Im2Col and Col2Im, each of which is the other's gradient."""

from __future__ import annotations

import itertools
import math

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.conv.sliding import Convolution
from netbrew.ops._library.conv.window import Geometry, Window
from netbrew.ops.kit import Array, Refused, Sample, Spec, Steps, Tensor, operator


def _unfolded(X: Spec, window: Window) -> Spec:
    g = window.over(X)
    return X.like(window.image(g.batch, g.channels * math.prod(g.kernel), g.output))


def _by_tap(g: Geometry) -> tuple[int, int, int]:
    """The windows as the convolution has them: pixels, taps and channels. Order NCHW swaps the last two."""
    return g.batch * math.prod(g.output), math.prod(g.kernel), g.channels


def _taps(g: Geometry) -> list[tuple[slice, ...]]:
    """For each tap, what it reads of the spatial axes of the padded image."""
    starts = (np.multiply(tap, g.dilation) for tap in itertools.product(*map(range, g.kernel)))
    spans = np.multiply(g.output, g.stride)
    return [tuple(map(slice, start, start + spans, g.stride)) for start in starts]


@operator(
    images="X Y",
    gradient=lambda g, X, dY: g.Col2Im(dY, X, inherit=True),
    samples=[
        Sample((2, 3, 5, 4), kernel=3, pad=1, stride=2),
        Sample((1, 5, 6, 19), order="NHWC", kernel_h=2, kernel_w=3, dilation=2),
        Sample((0, 2, 3), kernels=[2]),
        Refused((1, 2, 2, 2), kernel=3, says="doesn't fit"),
    ],
)
def Im2Col(X: Spec, *, window: Window) -> Spec:
    """Each window that a Conv would see, laid out along the channels: by channel and tap, or in NHWC by tap first."""
    return _unfolded(X, window)


@Im2Col.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, window: Window) -> None:
    g = window.over(X)
    windows = Y.reshape(*_by_tap(g)) if window.order == "NHWC" else steps.scratch(_by_tap(g), X.dtype)
    Convolution(g, 0, 1, window.order).unfold(steps, X, windows)
    if window.order == "NCHW":
        pixels, taps, channels = windows.shape
        moves.transpose(steps, windows, Y.reshape(pixels, channels, taps), (0, 2, 1))


@Im2Col.in_numpy
def _(X: Array, window: Window) -> Array:
    g, first = window.over(Spec.of(X)), window.order == "NCHW"
    padded = np.pad(X if first else np.moveaxis(X, -1, 1), [(0, 0), (0, 0), *zip(g.before, g.after, strict=True)])
    windows = np.stack([padded[:, :, *tap] for tap in _taps(g)], axis=2 if first else 1)
    Y = windows.reshape(g.batch, math.prod(windows.shape[1:3]), *g.output)
    return Y if first else np.moveaxis(Y, 1, -1)


@operator(
    images="X like Y",
    gradient=lambda g, dY: g.Im2Col(dY, inherit=True),
    samples=[
        Sample((2, 27, 3, 2), (2, 3, 5, 4), kernel=3, pad=1, stride=2),
        Sample((1, 3, 2, 114), (1, 5, 6, 19), order="NHWC", kernel_h=2, kernel_w=3, dilation=2),
        Refused((1, 4, 2, 2), (1, 2, 3, 3), kernel=2, says="(1, 8, 2, 2)"),
    ],
)
def Col2Im(X: Spec, like: Spec, *, window: Window) -> Spec:
    """Adds the windows that Im2Col would give back into an image with the shape of `like`."""
    X.require_shape(_unfolded(like, window).shape, f"to hold the windows of {like}")
    return like.like()


@Col2Im.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, window: Window) -> None:
    g = window.over(Y)
    pixels, taps, channels = _by_tap(g)
    windows = X.reshape(*_by_tap(g)) if window.order == "NHWC" else steps.scratch(_by_tap(g), X.dtype)
    if window.order == "NCHW":
        moves.transpose(steps, X.reshape(pixels, channels, taps), windows, (0, 2, 1))
    Convolution(g, 0, 1, window.order).fold(steps, windows, Y)


@Col2Im.in_numpy
def _(X: Array, like: Array, window: Window) -> Array:
    g, first = window.over(Spec.of(like)), window.order == "NCHW"
    padded = np.zeros((g.batch, g.channels, *np.add(g.before, g.after) + g.input))
    for number, tap in enumerate(_taps(g)):
        by_tap = X[:, number :: math.prod(g.kernel)] if first else X[..., number * g.channels :][..., : g.channels]
        padded[:, :, *tap] += by_tap if first else np.moveaxis(by_tap, -1, 1)
    Y = padded[:, :, *map(slice, g.before, np.add(g.before, g.input))]
    return Y if first else np.moveaxis(Y, 1, -1)
