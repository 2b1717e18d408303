"""The kernels of the pools, on channels-last volumes. Images and sequences are volumes with leading axes of 1.

A line is all the columns and channels at one depth and row. Each piece of work writes one line.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._families.conv.window import Geometry
from netbrew.ops.kit import Array, Double, Flat, Kernel, Rows, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, convert, load, maximum, splat, store, where, zeros
from netbrew.ops.vector.vmath import copysign, power

Function = Callable[..., Any]


class _Axis(NamedTuple):
    input: int
    output: int
    kernel: int
    stride: int
    before: int


class Pooling:
    """A window's result is `finish(r, weights, window, p)`, where `r` is the `combine` of each element's `term(x, p)`.

    `share(x, y, v, weights, window, p)` is `v` times the derivative of a result `y` by an element `x`.
    `running` is the type in which terms are combined, if it isn't the input's.
    """

    def __init__(
        self, term: Function, combine: Function, finish: Function, share: Function, running: DTypeLike | None = None
    ) -> None:
        self._forward = _forward_kernel(term, combine, finish)
        self._backward = _backward_kernel(share)
        self._tangent = _tangent_kernel(share)
        self._running = running

    def forward(self, steps: Steps, place: Geometry, X: Tensor, Y: Tensor, weights: Array | None, p: float) -> None:
        axes = _axes(place)
        lines, width = place.batch * axes[0].output * axes[1].output, axes[2].input * place.channels
        # Room for a vector to overhang, and no cache line that two threads write.
        columns = steps.scratch((steps.threads, (width // 16 + 3) * 16), self._running or X.dtype)
        cost = X.size + Y.size * sum(place.kernel)
        steps.run(self._forward, X, Y, columns, weights, p, *axes, place.channels, lines, cost=cost)

    def backward(
        self,
        steps: Steps,
        place: Geometry,
        X: Tensor,
        Y: Tensor,
        dY: Tensor,
        dX: Tensor,
        weights: Array | None,
        p: float,
    ) -> None:
        axes = _axes(place)
        lines, cost = place.batch * axes[0].input * axes[1].input, X.size + 2 * Y.size * math.prod(place.kernel)
        covers = np.concatenate([_covering_windows(axis) for axis in axes])
        steps.run(self._backward, X, Y, dY, dX, weights, p, covers, *axes, place.channels, lines, cost=cost)

    def tangent(self, steps: Steps, place: Geometry, X: Tensor, Y: Tensor, U: Tensor, V: Tensor, p: float) -> None:
        """The transpose of `backward`: V is the rate at which Y changes as X moves along U."""
        axes = _axes(place)
        lines, cost = place.batch * axes[0].output * axes[1].output, 2 * Y.size * math.prod(place.kernel)
        steps.run(self._tangent, X, Y, U, V, None, p, *axes, place.channels, lines, cost=cost)


def average_weights(place: Geometry, count_include_pad: bool) -> Array:
    """One over the number of elements, for each window of an image."""
    if count_include_pad:
        return np.full(math.prod(place.output), 1 / math.prod(place.kernel))
    counts = np.ones(1)
    for axis in _axes(place):
        first = np.arange(axis.output) * axis.stride - axis.before
        counts = np.outer(counts, np.minimum(first + axis.kernel, axis.input) - np.maximum(first, 0))
    return 1 / counts.ravel()


def _axes(place: Geometry) -> list[_Axis]:
    axes = list(map(_Axis, place.input, place.output, place.kernel, place.stride, place.before))
    return [_Axis(1, 1, 1, 1, 0)] * (3 - len(axes)) + axes


def _covering_windows(axis: _Axis) -> Array:
    """For each input position, the range of the windows that hold it."""
    padded = np.arange(axis.before, axis.before + axis.input)[:, None]
    windows: Array = ((padded - (axis.kernel, 0)) // axis.stride + 1).clip(0, axis.output)
    return windows


@inline
def _taps(axis: _Axis, window: int) -> tuple[int, int]:
    """The range of input positions in a window. No window is empty."""
    first = window * axis.stride - axis.before
    return max(first, 0), min(first + axis.kernel, axis.input)


@inline
def _locate(line: int, depths: int, rows: int) -> tuple[int, int, int]:
    """A line's image, depth and row."""
    return line // (depths * rows), line // rows % depths, line % rows


@inline
def _advance(image: int, depth: int, row: int, depths: int, rows: int) -> tuple[int, int, int]:
    """`_locate` for the next line, without dividing."""
    if row + 1 < rows:
        return image, depth, row + 1
    return (image, depth + 1, 0) if depth + 1 < depths else (image + 1, 0, 0)


def _forward_kernel(term: Function, combine: Function, finish: Function) -> Kernel:
    """The windows' rows are combined first, as whole lines, which fills the vectors however few the channels are."""

    @inline
    def across(columns: Rows, at: int, taps: int, channels: int) -> Vec:
        result = load(columns, at, LANES)
        if taps > 1:  # most windows are too narrow to repay setting up a loop
            result = combine(result, load(columns, at + channels, LANES))
            if taps > 2:
                result = combine(result, load(columns, at + 2 * channels, LANES))
                for tap in range(3, taps):
                    result = combine(result, load(columns, at + tap * channels, LANES))
        return result

    @kernel(split="lines")
    def pool(
        X: Flat,
        Y: Flat,
        columns: Rows,
        weights: Flat,
        p: Double,
        D: _Axis,
        H: _Axis,
        W: _Axis,
        channels: int,
        lines: int,
        start: int,
        stop: int,
        part: int,
    ) -> None:
        width, own, end = W.input * channels, part * columns.shape[1], stop * W.output * channels
        image, depth, row = _locate(start, D.output, H.output)
        for line in range(start, stop):
            (front, back), (top, bottom) = _taps(D, depth), _taps(H, row)
            for d in range(front, back):
                for h in range(top, bottom):
                    source, is_first = ((image * D.input + d) * H.input + h) * width, (d == front) & (h == top)
                    for i in range(0, width, LANES):
                        x = convert(term(load(X, source + i, len(X) - source - i), p), columns)
                        store(columns, own + i, x if is_first else combine(load(columns, own + i, LANES), x), LANES)
            for column in range(W.output):
                left, right = _taps(W, column)
                target, window = (line * W.output + column) * channels, (depth * H.output + row) * W.output + column
                for c in range(0, channels, LANES):
                    result = convert(across(columns, own + left * channels + c, right - left, channels), Y)
                    # Lanes past the last channel land on later pixels of this thread's, which are yet to be written.
                    store(Y, target + c, finish(result, weights, window, p), end - target - c)
            image, depth, row = _advance(image, depth, row, D.output, H.output)

    return pool


def _backward_kernel(share: Function) -> Kernel:
    """Each element gathers from the windows that hold it, so threads never meet where windows overlap."""

    @kernel(split="lines")
    def pool_gradient(
        X: Flat,
        Y: Flat,
        dY: Flat,
        dX: Flat,
        weights: Flat,
        p: Double,
        covers: Rows,
        D: _Axis,
        H: _Axis,
        W: _Axis,
        channels: int,
        lines: int,
        start: int,
        stop: int,
    ) -> None:
        width, by_row, by_column = W.input * channels, covers[D.input :], covers[D.input + H.input :]
        image, depth, row = _locate(start, D.input, H.input)
        for line in range(start, stop):
            base, is_first = image * D.output * H.output * W.output, True
            for d in range(covers[depth, 0], covers[depth, 1]):
                for h in range(by_row[row, 0], by_row[row, 1]):
                    windows = (d * H.output + h) * W.output
                    for column in range(W.input):
                        first, last = windows + by_column[column, 0], windows + by_column[column, 1]
                        for c in range(0, channels, LANES):
                            at, count = line * width + column * channels + c, channels - c
                            x, result = load(X, at, count), zeros(dX) if is_first else load(dX, at, count)
                            for window in range(first, last):
                                there = (base + window) * channels + c
                                result += share(x, load(Y, there, count), load(dY, there, count), weights, window, p)
                            store(dX, at, result, count)
                    is_first = False
            if is_first:  # no window holds this line
                for i in range(0, width, LANES):
                    store(dX, line * width + i, zeros(dX), width - i)
            image, depth, row = _advance(image, depth, row, D.input, H.input)

    return pool_gradient


def _tangent_kernel(share: Function) -> Kernel:
    @kernel(split="lines")
    def pool_tangent(
        X: Flat,
        Y: Flat,
        U: Flat,
        V: Flat,
        weights: Flat,
        p: Double,
        D: _Axis,
        H: _Axis,
        W: _Axis,
        channels: int,
        lines: int,
        start: int,
        stop: int,
    ) -> None:
        for line in range(start, stop):
            image, depth, row = _locate(line, D.output, H.output)
            (front, back), (top, bottom) = _taps(D, depth), _taps(H, row)
            for column in range(W.output):
                left, right = _taps(W, column)
                window = (depth * H.output + row) * W.output + column
                for c in range(0, channels, LANES):
                    there, count = (line * W.output + column) * channels + c, channels - c
                    y, result = load(Y, there, count), zeros(V)
                    for d in range(front, back):
                        for h in range(top, bottom):
                            for w in range(left, right):
                                at = (((image * D.input + d) * H.input + h) * W.input + w) * channels + c
                                result += share(load(X, at, count), y, load(U, at, count), weights, window, p)
                    store(V, there, result, count)

    return pool_tangent


@inline
def _raised(x: Vec, exponent: float) -> Vec:
    if exponent == 1:
        return x
    return x * x if exponent == 2 else power(x, splat(exponent, x))


@inline
def _norm_share(x: Vec, y: Vec, v: Vec, weights: Flat, window: int, p: float) -> Vec:
    return where((x == 0) | (y == 0), 0, v * copysign(_raised(abs(x) / y, p - 1), x))


_itself = inline(lambda x, p: x)
_add = inline(lambda a, b: a + b)

MAX = Pooling(
    _itself,
    combine=inline(lambda a, b: where(b != b, b, maximum(a, b))),
    finish=inline(lambda result, weights, window, p: result),
    share=inline(lambda x, y, v, weights, window, p: where(x == y, v, 0)),
)
AVERAGE = Pooling(
    _itself,
    _add,
    finish=inline(lambda result, weights, window, p: result * weights[window]),
    share=inline(lambda x, y, v, weights, window, p: v * weights[window]),
    running=np.float64,
)
NORM = Pooling(
    inline(lambda x, p: _raised(abs(x), p)),
    _add,
    finish=inline(lambda result, weights, window, p: _raised(result, 1 / p)),
    share=_norm_share,
    running=np.float64,
)
