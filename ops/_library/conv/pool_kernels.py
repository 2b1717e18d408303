"""The kernels of the pools, on channels-last volumes. Images and sequences are volumes with leading axes of 1.

A line is all the columns and channels at one depth and row. Each piece of work writes one line. Short vectors
are rare, because storing part of a vector is very slow on some CPUs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._cpu import larger, table
from netbrew.ops._library.conv.window import Geometry
from netbrew.ops._schema import least
from netbrew.ops.kit import Array, Double, Flat, Kernel, Rows, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, convert, load, splat, store, where, zeros
from netbrew.ops.vector.vmath import copysign, power

Function = Callable[..., Any]
Weights = Tensor | Array | None


class Axis(NamedTuple):
    """The sizes of the input, the output and the window along one axis."""

    input: int
    output: int
    kernel: int
    stride: int
    before: int


class Pooling:
    """A way to reduce each window to one value, with its kernel.

    A window's result is `finish(r, p)`, where `r` is the `combine` of each element's `term(x, p)`.

    `running` is the type in which terms are combined, if it isn't the input's. `weights`, where given, has a factor for
    each window of an image.
    """

    def __init__(self, term: Function, combine: Function, finish: Function, running: DTypeLike | None = None) -> None:
        self._forward = _forward_kernel(term, combine, finish)
        self._running = running

    def forward(
        self, steps: Steps, place: Geometry, X: Tensor, Y: Tensor, weights: Weights = None, p: float = 0
    ) -> None:
        D, H, W = axes_of(place)
        columns = _lines(steps, place, 1, self._running or X.dtype)
        lines, cost = place.batch * D.output * H.output, X.size + Y.size * sum(place.kernel)
        steps.run(self._forward, X, Y, columns, weights, p, D, H, W, place.channels, lines, cost=cost)


class SummedPooling(Pooling):
    """A pooling that adds its terms up. `share(x, y, v, p)` is `v` times the derivative of a result by an element."""

    def __init__(self, term: Function, finish: Function, share: Function) -> None:
        super().__init__(term, _add, finish, running=np.float64)
        self._backward = _backward_kernel(share)
        self._tangent = _tangent_kernel(share)

    def backward(
        self,
        steps: Steps,
        place: Geometry,
        X: Tensor,
        Y: Tensor | None,
        dY: Tensor,
        dX: Tensor,
        weights: Weights = None,
        p: float = 0,
    ) -> None:
        """Y can be left out if `share` has no use for it."""
        D, H, W = axes_of(place)
        covers, widened = table(steps, _list_covers, (W.input, 2), W), _lines(steps, place, 2, X.dtype)
        layers = least(-(-W.kernel // W.stride), W.output)
        lines, cost = place.batch * D.input * H.input, X.size + 2 * dY.size * math.prod(place.kernel)
        sizes = covers, layers, D, H, W, place.channels, lines
        steps.run(self._backward, X, Y, dY, dX, widened, weights, p, *sizes, cost=cost)

    def tangent(self, steps: Steps, place: Geometry, X: Tensor, Y: Tensor, U: Tensor, V: Tensor, p: float = 0) -> None:
        """The transpose of `backward`: V is the rate at which Y changes as X moves along U."""
        D, H, W = axes_of(place)
        lines, cost = place.batch * D.output * H.output, 2 * Y.size * math.prod(place.kernel)
        steps.run(self._tangent, X, Y, U, V, p, D, H, W, place.channels, lines, cost=cost)


def average_weights(steps: Steps, place: Geometry, count_include_pad: bool) -> Weights:
    """One over the number of elements, for each window of an image."""
    return table(steps, _list_weights, (math.prod(place.output),), *axes_of(place), count_include_pad, dtype=np.float64)


def axes_of(place: Geometry) -> list[Axis]:
    axes = list(map(Axis, place.input, place.output, place.kernel, place.stride, place.before))
    return [Axis(1, 1, 1, 1, 0)] * (3 - len(axes)) + axes


def _lines(steps: Steps, place: Geometry, count: int, dtype: DTypeLike) -> Tensor:
    """Some lines of X's width for each thread, with room for a vector to overhang and a cache line to spare."""
    return steps.scratch((steps.threads * count, (place.input[-1] * place.channels // 16 + 3) * 16), dtype)


@kernel
def _list_covers(covers: Rows, axis: Axis) -> None:
    """For each input position, the range of the windows that hold it."""
    for at in range(len(covers)):
        covers[at, 0] = min(max((axis.before + at - axis.kernel) // axis.stride + 1, 0), axis.output)
        covers[at, 1] = min(max((axis.before + at) // axis.stride + 1, 0), axis.output)


@kernel
def _list_weights(weights: Flat, D: Axis, H: Axis, W: Axis, count_include_pad: bool) -> None:
    for window in range(len(weights)):
        depth, row, column = locate(window, H.output, W.output)
        (front, back), (top, bottom), (left, right) = taps_of(D, depth), taps_of(H, row), taps_of(W, column)
        inside = float(back - front) * (bottom - top) * (right - left)
        weights[window] = 1 / (float(D.kernel) * H.kernel * W.kernel if count_include_pad else inside)


@inline
def taps_of(axis: Axis, window: int) -> tuple[int, int]:
    """The range of input positions in a window. No window is empty."""
    first = window * axis.stride - axis.before
    return max(first, 0), min(first + axis.kernel, axis.input)


@inline
def _weight(weights: Flat, window: int) -> float:
    return weights[window] if len(weights) else 1.0


@inline
def locate(line: int, depths: int, rows: int) -> tuple[int, int, int]:
    """A line's image, depth and row."""
    return line // (depths * rows), line // rows % depths, line % rows


@inline
def advance(image: int, depth: int, row: int, depths: int, rows: int) -> tuple[int, int, int]:
    """`locate` for the next line, without dividing."""
    if row + 1 < rows:
        return image, depth, row + 1
    return (image, depth + 1, 0) if depth + 1 < depths else (image + 1, 0, 0)


def _forward_kernel(term: Function, combine: Function, finish: Function) -> Kernel:
    """The pooling kernel for these functions.

    The windows' rows are combined first, as whole lines, which fills the vectors however few the channels are.
    """

    def combining(read: Function) -> Function:
        @inline
        def combined(source: Flat, at: int, step: int, taps: int, count: int, like: Rows, p: float) -> Vec:
            result = convert(read(load(source, at, count), p), like)
            if taps > 1:  # most windows are too narrow to repay setting up a loop
                result = combine(result, convert(read(load(source, at + step, count), p), like))
                if taps > 2:
                    result = combine(result, convert(read(load(source, at + 2 * step, count), p), like))
                    for tap in range(3, taps):
                        result = combine(result, convert(read(load(source, at + tap * step, count), p), like))
            return result

        return combined

    down, across = combining(term), combining(_itself)

    @kernel(split="lines")
    def pool(
        X: Flat,
        Y: Flat,
        columns: Rows,
        weights: Flat,
        p: Double,
        D: Axis,
        H: Axis,
        W: Axis,
        channels: int,
        lines: int,
        start: int,
        stop: int,
        thread: int,
    ) -> None:
        width, own, end = W.input * channels, thread * columns.shape[1], stop * W.output * channels
        image, depth, row = locate(start, D.output, H.output)
        for line in range(start, stop):
            (front, back), (top, bottom) = taps_of(D, depth), taps_of(H, row)
            for d in range(front, back):
                source = ((image * D.input + d) * H.input + top) * width
                for i in range(0, width, LANES):
                    result = down(X, source + i, width, bottom - top, width - i, columns, p)
                    if d > front:
                        result = combine(result, load(columns, own + i, LANES))
                    store(columns, own + i, result, LANES)
            for column in range(W.output):
                (left, right), target = taps_of(W, column), (line * W.output + column) * channels
                weight = _weight(weights, (depth * H.output + row) * W.output + column)
                for c in range(0, channels, LANES):
                    result = across(columns, own + left * channels + c, channels, right - left, LANES, columns, p)
                    # Lanes past the last channel land on later pixels of this thread's, which are yet to be written.
                    store(Y, target + c, finish(convert(result * weight, Y), p), end - target - c)
            image, depth, row = advance(image, depth, row, D.output, H.output)

    return pool


@inline
def _broadcast_line(
    source: Flat, at: int, weights: Flat, first: int, covers: Rows, layer: int, channels: int, line: Rows, own: int
) -> None:
    """Give each input column the pixel of the `layer`th window that holds it, or zeros. The windows start at `at`."""
    for column in range(len(covers)):
        window, target = covers[column, 0] + layer, own + column * channels
        if window < covers[column, 1]:
            pixel, weight = at + window * channels, _weight(weights, first + window)
            for c in range(0, channels, LANES):
                store(line, target + c, load(source, pixel + c, len(source) - pixel - c) * weight, LANES)
        else:
            for c in range(0, channels, LANES):
                store(line, target + c, zeros(line), LANES)


@inline
def clear(dX: Flat, begin: int, end: int) -> None:
    for i in range(begin, end, LANES):
        store(dX, i, zeros(dX), end - i)


def _backward_kernel(share: Function) -> Kernel:
    """The gradient's kernel.

    A line of Y and of dY is broadcast to X's width, and then meets whole lines of X.

    Where windows overlap, that takes several layers. A thread visits all the windows that touch its own lines of dX.
    """

    @kernel(split="lines")
    def pool_gradient(
        X: Flat,
        Y: Flat,
        dY: Flat,
        dX: Flat,
        widened: Rows,
        weights: Flat,
        p: Double,
        covers: Rows,
        layers: int,
        D: Axis,
        H: Axis,
        W: Axis,
        channels: int,
        lines: int,
        start: int,
        stop: int,
        thread: int,
    ) -> None:
        width, per_image, cleared = W.input * channels, D.input * H.input, start
        ys, dys = 2 * thread * widened.shape[1], (2 * thread + 1) * widened.shape[1]
        image, depth, row = start // per_image, 0, 0
        while image * per_image < stop:
            (front, back), (top, bottom) = taps_of(D, depth), taps_of(H, row)
            begin = max(image * per_image + front * H.input + top, start)
            end = min(image * per_image + (back - 1) * H.input + bottom, stop)
            clear(dX, cleared * width, end * width)  # only now, so that the lines are still in the cache below
            cleared, first = max(cleared, end), (depth * H.output + row) * W.output
            windows = (image * D.output * H.output * W.output + first) * channels
            for layer in range(layers if begin < end else 0):
                if len(Y):
                    _broadcast_line(Y, windows, weights, first, covers, layer, channels, widened, ys)
                _broadcast_line(dY, windows, weights, first, covers, layer, channels, widened, dys)
                for d in range(front, back):
                    plane = image * per_image + d * H.input
                    for line in range(max(plane + top, start), min(plane + bottom, stop)):
                        for i in range(0, width, LANES):
                            at, count = line * width + i, width - i
                            y, dy = load(widened, ys + i, LANES), load(widened, dys + i, LANES)
                            store(dX, at, load(dX, at, count) + share(load(X, at, count), y, dy, p), count)
            image, depth, row = advance(image, depth, row, D.output, H.output)
        clear(dX, cleared * width, stop * width)

    return pool_gradient


def _tangent_kernel(share: Function) -> Kernel:
    @kernel(split="lines")
    def pool_tangent(
        X: Flat,
        Y: Flat,
        U: Flat,
        V: Flat,
        p: Double,
        D: Axis,
        H: Axis,
        W: Axis,
        channels: int,
        lines: int,
        start: int,
        stop: int,
    ) -> None:
        for line in range(start, stop):
            image, depth, row = locate(line, D.output, H.output)
            (front, back), (top, bottom) = taps_of(D, depth), taps_of(H, row)
            for column in range(W.output):
                left, right = taps_of(W, column)
                for c in range(0, channels, LANES):
                    there, count = (line * W.output + column) * channels + c, channels - c
                    y, result = load(Y, there, count), zeros(V)
                    for d in range(front, back):
                        for h in range(top, bottom):
                            for w in range(left, right):
                                at = (((image * D.input + d) * H.input + h) * W.input + w) * channels + c
                                result += share(load(X, at, count), y, load(U, at, count), p)
                    store(V, there, result, count)

    return pool_tangent


@inline
def _raised(x: Vec, exponent: float) -> Vec:
    if exponent == 1:
        return x
    return x * x if exponent == 2 else power(x, splat(exponent, x))


@inline
def _norm_share(x: Vec, y: Vec, v: Vec, p: float) -> Vec:
    return where((x == 0) | (y == 0), 0, v * copysign(_raised(abs(x) / y, p - 1), x))


_itself = inline(lambda x, p: x)
_add = inline(lambda a, b: a + b)

MAX = Pooling(_itself, larger, finish=_itself)
SUM = SummedPooling(_itself, finish=_itself, share=inline(lambda x, y, v, p: v))
NORM = SummedPooling(
    inline(lambda x, p: _raised(abs(x), p)), finish=inline(lambda result, p: _raised(result, 1 / p)), share=_norm_share
)
