"""The commonest depthwise convolution: 3x3, with a stride of 1 or 2.

For one vector of channels the nine weights stay in registers, and each column of inputs is loaded once and added to
all the outputs that it reaches.
"""

from __future__ import annotations

from typing import Any

from netbrew.ops._families.conv.window import Geometry
from netbrew.ops.kit import Flat, Rank4, Rows, Steps, Tensor, inline, kernel
from netbrew.ops.vector.product import Finish
from netbrew.ops.vector.simd import LANES, Vec, fma, load, maximum, minimum, prefetch, splat, store, zeros

_STRIP = 28  # pixels whose inputs stay in the first-level cache while all their channels are done

Three = tuple[Vec, Vec, Vec]


def suits(g: Geometry) -> bool:
    is_plain = g.kernel == (3, 3) and g.dilation == (1, 1) and g.stride in ((1, 1), (2, 2))
    return is_plain and g.channels >= LANES and min(g.input) > 0 and max(*g.before, *g.after) <= 2


def convolve(steps: Steps, g: Geometry, X: Tensor, weights: Tensor, Y: Tensor, finish: Finish) -> None:
    """`weights` has a row for each tap."""
    lines = g.batch * g.output[0]
    steps.run(_convolve, X, weights, Y, g.stride[0], *g.before, lines, *finish.arguments, cost=4 * Y.size)


@inline
def _dot(weights: Three, column: Three, total: Vec) -> Vec:
    return fma(weights[2], column[2], fma(weights[1], column[1], fma(weights[0], column[0], total)))


@inline
def _column(X: Rank4, rows: tuple[int, int, int], x: int, c: int) -> Three:
    if 0 <= x < X.shape[2]:
        at = x * X.shape[3] + c
        prefetch(X, 2 * rows[2] - rows[1] + at)
        return load(X, rows[0] + at, LANES), load(X, rows[1] + at, LANES), load(X, rows[2] + at, LANES)
    return zeros(X), zeros(X), zeros(X)


@inline
def _taps(weights: Rows, column: int, c: int, factors: Three) -> Three:
    at, step = column * weights.shape[1] + c, 3 * weights.shape[1]
    top, middle, bottom = load(weights, at, LANES), load(weights, at + step, LANES), load(weights, at + 2 * step, LANES)
    return top * factors[0], middle * factors[1], bottom * factors[2]


@inline
def _emit(Y: Rank4, at: int, total: Vec, ending: tuple[Any, ...]) -> None:
    addend, low, high = ending
    store(Y, at, minimum(maximum(total + load(addend, at, LANES) if len(addend) else total, low), high), LANES)


@kernel(split="lines")
def _convolve(
    X: Rank4, weights: Rows, Y: Rank4, stride: int, top: int, left: int, lines: int,
    scale: Flat, bias: Flat, addend: Flat, low: float, high: float, start: int, stop: int,
) -> None:  # fmt: skip
    (_, height, _, channels), width, pitch, ending = X.shape, Y.shape[2], X.shape[2] * X.shape[3], (addend, low, high)
    for line in range(start, stop):
        n, y = line // Y.shape[1], line % Y.shape[1] * stride - top
        # A row of the padding is stood in for by the nearest real one, with weights of zero.
        nearest = min(max(y, 0), height - 1), min(max(y + 1, 0), height - 1), min(max(y + 2, 0), height - 1)
        rows = (n * height + nearest[0]) * pitch, (n * height + nearest[1]) * pitch, (n * height + nearest[2]) * pitch
        for first in range(0, width, _STRIP):
            count = min(_STRIP, width - first)
            for next_c in range(0, channels, LANES):
                c = min(next_c, channels - LANES)  # the last vector steps back to be whole
                factor = load(scale, c, LANES) if len(scale) else splat(1, X)
                offset = load(bias, c, LANES) if len(bias) else zeros(X)
                factors = factor * (nearest[0] == y), factor * (nearest[1] == y + 1), factor * (nearest[2] == y + 2)
                w0, w1, w2 = _taps(weights, 0, c, factors), _taps(weights, 1, c, factors), _taps(weights, 2, c, factors)
                x, at = first * stride - left, (line * width + first) * channels + c
                pending = _dot(w0, _column(X, rows, x, c), offset)
                if stride == 1:
                    column = _column(X, rows, x + 1, c)
                    pending, later = _dot(w1, column, pending), _dot(w0, column, offset)
                    for i in range(count):
                        column = _column(X, rows, x + i + 2, c)
                        _emit(Y, at + i * channels, _dot(w2, column, pending), ending)
                        pending, later = _dot(w1, column, later), _dot(w0, column, offset)
                else:
                    for i in range(count):
                        pending = _dot(w1, _column(X, rows, x + 2 * i + 1, c), pending)
                        column = _column(X, rows, x + 2 * i + 2, c)
                        _emit(Y, at + i * channels, _dot(w2, column, pending), ending)
                        pending = _dot(w0, column, offset)
