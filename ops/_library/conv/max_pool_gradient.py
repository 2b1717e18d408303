"""The kernels of MaxPool's gradient and of its transpose, on channels-last volumes. They read X, and never Y."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from netbrew.ops._cpu import attains, larger
from netbrew.ops._library.conv.pool_kernels import Axis, Function, advance, axes_of, clear, locate, taps_of
from netbrew.ops._library.conv.window import Geometry
from netbrew.ops._schema import is_same, is_static
from netbrew.ops.kit import Flat, Kernel, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, convert, iota, load, store, where, zeros

_UNROLLED = {(1, 2, 2): 2, (1, 3, 3): 3}  # the usual windows, and their sides


def spread_to_largest(steps: Steps, place: Geometry, X: Tensor, dY: Tensor, dX: Tensor) -> None:
    """Share each window's dY among its largest elements."""
    D, H, W = axes_of(place)
    overlaps = any(not is_same(axis.output, 1) and axis.stride < axis.kernel for axis in (D, H, W))
    window = D.kernel, H.kernel, W.kernel
    spread = _spreader(_UNROLLED.get(window, 0) if is_static(*window) else 0, overlaps)
    lines, cost = place.batch * D.input * H.input, X.size + 2 * dY.size * math.prod(place.kernel)
    steps.run(spread, X, dY, dX, D, H, W, place.channels, lines, cost=cost)


def average_at_largest(steps: Steps, place: Geometry, X: Tensor, U: Tensor, V: Tensor) -> None:
    """The transpose of `spread_to_largest`: the mean of U over each window's largest elements."""
    D, H, W = axes_of(place)
    lines, cost = place.batch * D.output * H.output, 2 * V.size * math.prod(place.kernel)
    steps.run(_average, X, U, V, D, H, W, place.channels, lines, cost=cost)


class _Box(NamedTuple):
    """A window, for some `channels` from the element `first` on: its sizes, and the steps between its elements."""

    first: int
    channels: int
    planes: int
    rows: int
    columns: int
    plane_step: int
    row_step: int
    column_step: int


def _folding(visit: Function, side: int) -> Function:
    """A function that passes a state through `visit(state, at, count, *given)` for each element of a box.

    With a `side`, the box is a square of that size, and the calls are written out, since LLVM leaves loops rolled.
    """

    @inline
    def fold(state: Vec, box: _Box, given: Any) -> Vec:
        for d in range(box.planes):
            for h in range(box.rows):
                for w in range(box.columns):
                    at = box.first + d * box.plane_step + h * box.row_step + w * box.column_step
                    state = visit(state, at, box.channels, *given)
        return state

    @inline
    def fold_row(state: Vec, at: int, step: int, given: Any) -> Vec:
        state = visit(visit(state, at, LANES, *given), at + step, LANES, *given)
        return visit(state, at + 2 * step, LANES, *given) if side > 2 else state

    @inline
    def fold_square(state: Vec, box: _Box, given: Any) -> Vec:
        at, down, step = box.first, box.row_step, box.column_step
        state = fold_row(fold_row(state, at, step, given), at + down, step, given)
        return fold_row(state, at + 2 * down, step, given) if side > 2 else state

    return fold_square if side else fold


@inline
def _raise_peak(peak: Vec, at: int, count: int, X: Flat) -> Vec:
    return larger(peak, load(X, at, count))


@inline
def _count_tie(ties: Vec, at: int, count: int, X: Flat, peak: Vec) -> Vec:
    return ties + convert(attains(load(X, at, count), peak), ties)


def _tie_finder(side: int) -> Function:
    find_peak, count_ties = _folding(_raise_peak, side), _folding(_count_tie, side)

    @inline
    def find_ties(X: Flat, box: _Box) -> tuple[Vec, Vec]:
        """The window's largest element, and how many tie with it."""
        peak = find_peak(load(X, box.first, box.channels), box, (X,))
        return peak, convert(count_ties(zeros(np.int32), box, (X, peak)), X)

    return find_ties


def _sharer(side: int, adds: bool) -> Function:
    @inline
    def give(share: Vec, at: int, count: int, X: Flat, peak: Vec, dX: Flat, begin: int, end: int) -> Vec:
        if side or begin <= at < end:
            value = where(attains(load(X, at, count), peak), share, 0)
            store(dX, at, value + load(dX, at, count) if adds else value, count)
        return share

    find_ties, give_all = _tie_finder(side), _folding(give, side)

    @inline
    def share_out(X: Flat, dX: Flat, box: _Box, dy: Vec, begin: int, end: int) -> None:
        """Only the elements from `begin` to `end` are written. An unrolled window must lie among them."""
        peak, ties = find_ties(X, box)
        give_all(dy / ties, box, (X, peak, dX, begin, end))

    return share_out


@functools.cache
def _spreader(side: int, adds: bool) -> Kernel:
    """The kernel that spreads dY to each window's maxima.

    `side` is that of an unrolled window, or 0. `adds` is for windows that overlap.
    """
    share_square, share_any = _sharer(side, adds), _sharer(0, adds)

    @inline
    def share_squares(
        X: Flat, dY: Flat, dX: Flat, line: int, windows: int, W: Axis, channels: int, columns: tuple[int, int]
    ) -> None:
        """Masks are slow, so the last vector steps back to be whole. If it is the only one, its zeros overhang."""
        width, last = W.input * channels, max(0, channels - LANES)
        for column in range(*columns):
            first, window = line * width + (column * W.stride - W.before) * channels, (windows + column) * channels
            for next_c in range(0, channels, LANES):
                c = min(next_c, last)
                dy, box = load(dY, window + c, channels), _Box(first + c, LANES, 1, side, side, 0, width, channels)
                share_square(X, dX, box, where(iota() < next_c - c, 0, dy) if adds else dy, 0, 0)

    @kernel(split="lines")
    def max_pool_gradient(
        X: Flat, dY: Flat, dX: Flat, D: Axis, H: Axis, W: Axis, channels: int, lines: int, start: int, stop: int
    ) -> None:
        """A thread visits all the windows that touch its own lines of dX."""
        width, per_image, cleared = W.input * channels, D.input * H.input, start
        # The columns whose windows lie inside a line, overhang included.
        reach = side + (LANES - 1) // channels
        inner = -(-W.before // W.stride), min(W.output, (W.input + W.before - reach) // W.stride + 1)
        image, depth, row = start // per_image, 0, 0
        while image * per_image < stop:
            (front, back), (top, bottom) = taps_of(D, depth), taps_of(H, row)
            begin, end = image * per_image + front * H.input + top, image * per_image + (back - 1) * H.input + bottom
            clear(dX, cleared * width, min(end, stop) * width)  # only now, so that it is still in the cache below
            cleared, windows = max(cleared, end), ((image * D.output + depth) * H.output + row) * W.output
            done = inner if start <= begin and end <= stop and bottom - top == side else (0, 0)
            if side:
                share_squares(X, dY, dX, begin, windows, W, channels, done)
            column = done[1] if done[0] == 0 < done[1] else 0
            while column < W.output and start < end and begin < stop:
                left, right = taps_of(W, column)
                shape = back - front, bottom - top, right - left, H.input * width, width, channels
                for c in range(0, channels, LANES):
                    box = _Box(begin * width + left * channels + c, channels - c, *shape)
                    dy = load(dY, (windows + column) * channels + c, box.channels)
                    share_any(X, dX, box, dy, start * width, stop * width)
                column = done[1] if done[0] == column + 1 < done[1] else column + 1
            image, depth, row = advance(image, depth, row, D.output, H.output)
        clear(dX, cleared * width, stop * width)

    return max_pool_gradient


@inline
def _add_tied(sums: Vec, at: int, count: int, X: Flat, peak: Vec, U: Flat) -> Vec:
    return sums + convert(where(attains(load(X, at, count), peak), load(U, at, count), 0), sums)


_find_ties, _sum_tied = _tie_finder(0), _folding(_add_tied, 0)


@kernel(split="lines")
def _average(
    X: Flat, U: Flat, V: Flat, D: Axis, H: Axis, W: Axis, channels: int, lines: int, start: int, stop: int
) -> None:
    width = W.input * channels
    for line in range(start, stop):
        image, depth, row = locate(line, D.output, H.output)
        (front, back), (top, bottom) = taps_of(D, depth), taps_of(H, row)
        for column in range(W.output):
            left, right = taps_of(W, column)
            first = ((image * D.input + front) * H.input + top) * width + left * channels
            sizes = back - front, bottom - top, right - left
            for c in range(0, channels, LANES):
                box = _Box(first + c, channels - c, *sizes, H.input * width, width, channels)
                peak, ties = _find_ties(X, box)
                sums = _sum_tied(zeros(np.float64), box, (X, peak, U))
                store(V, (line * W.output + column) * channels + c, convert(sums, V) / ties, channels - c)
