"""Depthwise convolutions of images, with a small window and a stride of 1 or 2.

A strip of neighbouring outputs stays in registers, so each input is loaded once for all the outputs that it reaches.
Channels are the inner loop, which goes through memory in order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from netbrew.ops._cpu import load_all, multiply_add, rolled_loop
from netbrew.ops._ir import Epilogue
from netbrew.ops._library.conv.window import Geometry
from netbrew.ops._schema import at_least, greatest
from netbrew.ops.kit import Flat, Kernel, Rank4, Rows, Steps, Tensor, intrinsic, kernel
from netbrew.ops.vector.simd import LANES, load, maximum, minimum, prefetch, splat, store, zeros

_STRIP = 7  # with the widest window's weights, it fills 16 registers


def suits(g: Geometry) -> int:
    """The condition that `convolve` can do it."""
    if len(g.kernel) != 2 or g.kernel[1] not in (3, 5, 7) or g.stride[1] > 2 or g.dilation != (1, 1):
        return 0
    overhang = (g.output[1] - 1) * g.stride[1] + g.kernel[1] - g.before[1] - g.input[1]
    edge = g.kernel[1] // 2
    suits: int = at_least(g.output[1], _STRIP) * at_least(edge, greatest(g.before[1], overhang))
    return suits * (g.channels >= LANES)


def convolve(steps: Steps, g: Geometry, X: Tensor, weights: Tensor, Y: Tensor, epilogue: Epilogue) -> None:
    """Add a depthwise convolution. `weights` has a row for each tap."""
    lines, cost = g.batch * g.output[0], Y.size * (2 + weights.shape[0] // 4)
    steps.run(
        _convolver(g.kernel[1], g.stride[1]),
        X,
        weights,
        Y,
        g.stride[0],
        *g.before,
        lines,
        *epilogue.arguments,
        cost=cost,
    )


class _Strip(NamedTuple):
    """The windows of a strip, for one vector of channels. Positions count elements."""

    x: int  # where their first row starts, in the image and in the weights
    w: int
    rows: int
    pitch: int
    step: int  # from pixel to pixel, and from tap to tap
    first: int  # only the columns from here to `end` exist
    end: int


def _strip_summer(taps: int, stride: int) -> Callable[..., Any]:
    """An intrinsic that gives the sums of a _Strip. `zero` is a vector of zeros."""
    span, edge = (_STRIP - 1) * stride + taps, taps // 2

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        X, W = (context.make_array(signature.args[i])(context, b, args[i]).data for i in (0, 1))
        strip: Any = _Strip(*cgutils.unpack_tuple(b, args[3]))
        zero, number = args[2], strip.step.type
        padding = b.bitcast(cgutils.alloca_once_value(b, zero), X.type)
        sums = [cgutils.alloca_once_value(b, zero) for _ in range(_STRIP)]

        def along(array: Any, start: Any, count: int) -> list[Any]:
            return [b.gep(array, [b.add(start, b.mul(strip.step, number(i)))]) for i in range(count)]

        with rolled_loop(b, strip.rows) as row:
            first_tap = b.add(strip.w, b.mul(row, b.mul(strip.step, number(taps))))
            weights = [load_all(b, tap) for tap in along(W, first_tap, taps)]
            for column, pixel in enumerate(along(X, b.add(strip.x, b.mul(row, strip.pitch)), span)):
                here = number(column)
                exists = b.and_(b.icmp_signed(">=", here, strip.first), b.icmp_signed("<", here, strip.end))
                x = load_all(b, pixel if edge <= column < span - edge else b.select(exists, pixel, padding))
                for output, total in enumerate(sums):
                    if 0 <= (tap := column - output * stride) < taps:
                        b.store(multiply_add(b, x, weights[tap], b.load(total)), total)
        return context.make_tuple(b, signature.return_type, list(map(b.load, sums)))

    return intrinsic(lambda typing, X, W, zero, strip: (types.UniTuple(zero, _STRIP)(X, W, zero, strip), emit))


@functools.cache
def _convolver(taps: int, stride: int) -> Kernel:
    sum_strip, ahead = _strip_summer(taps, stride), _STRIP * stride // 2 + 1

    @kernel(split="lines")
    def convolve_depthwise(
        X: Rank4, weights: Rows, Y: Rank4, row_stride: int, top: int, left: int, lines: int,
        scale: Flat, bias: Flat, addend: Flat, low: float, high: float, start: int, stop: int,
    ) -> None:  # fmt: skip
        (_, height, width, channels), outputs, rows = X.shape, Y.shape[2], len(weights) // taps
        pitch, zero = width * channels, zeros(X)
        for line in range(start, stop):
            n, y = line // Y.shape[1], line % Y.shape[1] * row_stride - top
            skipped = max(0, -y)
            inside = min(rows, height - y) - skipped
            for next_first in range(0, outputs, _STRIP):
                first = min(next_first, outputs - _STRIP)  # the last strip steps back to be whole
                x = first * stride - left
                read, write = (n * height + y) * pitch + x * channels, (line * outputs + first) * channels
                for next_c in range(0, channels, LANES):
                    c = min(next_c, channels - LANES)  # and so does the last vector
                    at, tap = read + skipped * pitch + c, skipped * taps * channels + c
                    sums = sum_strip(X, weights, zero, _Strip(at, tap, inside, pitch, channels, -x, width - x))
                    for i in range(ahead):  # some of the row that the next line adds
                        prefetch(X, read + (rows + row_stride - 1) * pitch + 2 * (c * ahead + i * LANES))
                    factor = load(scale, c, LANES) if len(scale) else splat(1, X)
                    offset = load(bias, c, LANES) if len(bias) else zero
                    for i in range(_STRIP):
                        at, total = write + i * channels + c, sums[i] * factor + offset
                        total = total + load(addend, at, LANES) if len(addend) else total
                        store(Y, at, minimum(maximum(total, low), high), LANES)

    return convolve_depthwise
