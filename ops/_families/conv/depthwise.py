"""Depthwise convolutions of images, with a small window and a stride of 1 or 2.

A strip of neighbouring outputs stays in registers, so each input is loaded once for all the outputs that it reaches.
Channels are the inner loop, which goes through memory in order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from netbrew.ops._families.conv.window import Geometry
from netbrew.ops.kit import Flat, Kernel, Rank4, Rows, Steps, Tensor, intrinsic, kernel
from netbrew.ops.vector._emit import call, load_all, spread
from netbrew.ops.vector.product import Finish
from netbrew.ops.vector.simd import LANES, load, maximum, minimum, prefetch, splat, store, zeros

_STRIP = 7  # with the widest window's weights, it fills 16 registers


def suits(g: Geometry) -> bool:
    if len(g.kernel) != 2 or g.kernel[1] not in (3, 5, 7) or g.stride[1] > 2 or g.dilation != (1, 1):
        return False
    overhang = (g.output[1] - 1) * g.stride[1] + g.kernel[1] - g.before[1] - g.input[1]
    return g.channels >= LANES and g.output[1] >= _STRIP and max(g.before[1], overhang) <= g.kernel[1] // 2


def convolve(steps: Steps, g: Geometry, X: Tensor, weights: Tensor, Y: Tensor, finish: Finish) -> None:
    """`weights` has a row for each tap."""
    lines, cost = g.batch * g.output[0], Y.size * (2 + weights.shape[0] // 4)
    steps.run(
        _convolver(g.kernel[1], g.stride[1]), X, weights, Y, g.stride[0], *g.before, lines, *finish.arguments, cost=cost
    )


def _row_adder(taps: int, stride: int) -> Callable[..., Any]:
    """An intrinsic that adds one row of the window to a strip's sums. Only the columns `first` to `end` exist."""
    span, edge = (_STRIP - 1) * stride + taps, taps // 2

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        sums, (step, first, end) = cgutils.unpack_tuple(b, args[0]), args[5:]
        pixels, weights = (
            b.gep(context.make_array(signature.args[i])(context, b, args[i]).data, [args[i + 1]]) for i in (1, 3)
        )
        vector, number = sums[0].type, step.type
        fma = f"llvm.fmuladd.v{LANES}{vector.element.intrinsic_name}"

        def read(start: Any, column: Any) -> Any:
            return load_all(b, b.gep(start, [b.mul(step, column)]))

        row = [read(weights, number(tap)) for tap in range(taps)]
        for column in range(span):
            if edge <= column < span - edge:
                x = read(pixels, number(column))
            else:
                exists = b.and_(b.icmp_signed(">=", number(column), first), b.icmp_signed("<", number(column), end))
                x = b.select(
                    spread(b, exists), read(pixels, b.select(exists, number(column), number(edge))), vector(None)
                )
            for output in range(_STRIP):
                if 0 <= (tap := column - output * stride) < taps:
                    sums[output] = call(b, fma, vector, x, row[tap], sums[output])
        return context.make_tuple(b, signature.return_type, sums)

    def define(typing: Any, sums: Any, X: Any, at: Any, W: Any, w_at: Any, step: Any, first: Any, end: Any) -> Any:
        return sums(sums, X, types.int64, W, *[types.int64] * 4), emit

    return intrinsic(define)


@functools.cache
def _convolver(taps: int, stride: int) -> Kernel:
    add_row, ahead = _row_adder(taps, stride), _STRIP * stride // 2 + 1

    @kernel(split="lines")
    def convolve_depthwise(
        X: Rank4, weights: Rows, Y: Rank4, row_stride: int, top: int, left: int, lines: int,
        scale: Flat, bias: Flat, addend: Flat, low: float, high: float, start: int, stop: int,
    ) -> None:  # fmt: skip
        (_, height, width, channels), outputs, rows = X.shape, Y.shape[2], len(weights) // taps
        pitch, zero = width * channels, zeros(X)
        for line in range(start, stop):
            n, y = line // Y.shape[1], line % Y.shape[1] * row_stride - top
            for next_first in range(0, outputs, _STRIP):
                first = min(next_first, outputs - _STRIP)  # the last strip steps back to be whole
                x = first * stride - left
                read, write = (n * height + y) * pitch + x * channels, (line * outputs + first) * channels
                for next_c in range(0, channels, LANES):
                    c = min(next_c, channels - LANES)  # and so does the last vector
                    sums = zero, zero, zero, zero, zero, zero, zero
                    for row in range(max(0, -y), min(rows, height - y)):
                        at, tap = read + row * pitch + c, row * taps * channels + c
                        sums = add_row(sums, X, at, weights, tap, channels, -x, width - x)
                    for i in range(ahead):  # some of the row that the next line adds
                        prefetch(X, read + (rows + row_stride - 1) * pitch + 2 * (c * ahead + i * LANES))
                    factor = load(scale, c, LANES) if len(scale) else splat(1, X)
                    offset = load(bias, c, LANES) if len(bias) else zero
                    for i in range(_STRIP):
                        at, total = write + i * channels + c, sums[i] * factor + offset
                        total = total + load(addend, at, LANES) if len(addend) else total
                        store(Y, at, minimum(maximum(total, low), high), LANES)

    return convolve_depthwise
