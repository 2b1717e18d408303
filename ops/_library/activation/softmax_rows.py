"""The kernels of Softmax. Threads share the rows, or the blocks of a few long ones, which gives the same bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops._library.elementwise.pointwise import POLYNOMIAL
from netbrew.ops._schema import typical
from netbrew.ops.kit import Flat, Rows, Steps, Tensor, inline, kernel
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import LANES, convert, iota, largest, load, maximum, splat, store, total, where, zeros

_BLOCK = 1024  # elements whose exponentials are added up before they join the others'


def softmax_rows(steps: Steps, X: Tensor, Y: Tensor) -> None:
    rows, width = X.shape
    cost = POLYNOMIAL * rows * (width + 2 * LANES)
    if 2 * typical(rows) > typical(steps.parts(cost)) or typical(width) < 2 * _BLOCK:
        steps.run(_softmax, X, Y, cost=cost)
        return
    blocks = rows * (1 + -(-((width - 1) // LANES) // (_BLOCK // LANES)))
    peaks, sums = steps.scratch((blocks,), X.dtype), steps.scratch((blocks, LANES), np.float64)
    steps.run(_find_peaks, X, peaks, cost=X.size)
    steps.run(_exponentiate, X, Y, peaks, sums, cost=cost)
    steps.run(_normalize, Y, sums, cost=2 * Y.size)


def softmax_gradient_rows(steps: Steps, Y: Tensor, dY: Tensor, dX: Tensor) -> None:
    steps.run(_softmax_gradient, Y, dY, dX)


@inline
def _tail_length(width: int) -> int:
    """The elements in a row's last vector, which may be its only one."""
    return min(width, (width - 1) % LANES + 1)


@inline
def softmax_row(X: Rows, Y: Rows, row: int) -> tuple[Any, Any]:
    """Write one row. Returns its largest score, and what the exponentials below that were divided by."""
    width = X.shape[1]
    count = _tail_length(width)  # that vector stays in a register
    first, last = row * width, (row + 1) * width - count
    peaks = tail = where(iota() < count, load(X, last, count), -np.inf)
    for i in range(first, last, LANES):
        peaks = maximum(peaks, load(X, i, LANES))
    peak = largest(peaks)
    tail = where(iota() < count, vmath.decay(where(iota() < count, tail - peak, 0)), 0)
    sums = convert(tail, np.float64)
    for block in range(first, last, _BLOCK):
        own = zeros(sums)
        for i in range(block, min(block + _BLOCK, last), LANES):
            grown = vmath.decay(load(X, i, LANES) - peak)
            store(Y, i, grown, LANES)
            own += convert(grown, own)
        sums += own
    divisor = total(sums)
    scale = splat(1 / divisor, Y)
    for i in range(first, last, LANES):
        store(Y, i, load(Y, i, LANES) * scale, LANES)
    store(Y, last, tail * scale, count)
    return peak, divisor


@kernel(split="X", rowwise="X -> Y")
def _softmax(X: Rows, Y: Rows, start: int, stop: int) -> None:
    for row in range(start, stop):
        softmax_row(X, Y, row)


@inline
def _block(X: Rows, blocks: int, number: int) -> tuple[int, int, int]:
    """The number of the first block in this one's row, and this one's range of elements. A row's first is its tail."""
    row, place = divmod(number, blocks // len(X))
    first, end = row * X.shape[1], (row + 1) * X.shape[1]
    last = end - _tail_length(X.shape[1])
    if place == 0:
        return number, last, end
    return number - place, first + (place - 1) * _BLOCK, min(first + place * _BLOCK, last)


@kernel(split="peaks")
def _find_peaks(X: Rows, peaks: Flat, start: int, stop: int) -> None:
    for number in range(start, stop):
        _, first, end = _block(X, len(peaks), number)
        own = splat(-np.inf, X)
        for i in range(first, end, LANES):
            own = maximum(own, where(iota() < end - i, load(X, i, end - i), -np.inf))
        peaks[number] = largest(own)


@kernel(split="peaks")
def _exponentiate(X: Rows, Y: Rows, peaks: Flat, sums: Rows, start: int, stop: int) -> None:
    peak = peaks[start]
    for number in range(start, stop):
        leader, first, end = _block(X, len(peaks), number)
        if number in (start, leader):
            peak = peaks[leader]
            for other in range(leader, leader + len(peaks) // len(X)):
                peak = max(peak, peaks[other])
        own = zeros(sums)
        for i in range(first, end, LANES):
            is_inside = iota() < end - i
            grown = where(is_inside, vmath.decay(where(is_inside, load(X, i, end - i) - peak, 0)), 0)
            store(Y, i, grown, end - i)
            own += convert(grown, own)
        store(sums, number * LANES, own, LANES)


@kernel(split="sums")
def _normalize(Y: Rows, sums: Rows, start: int, stop: int) -> None:
    scale = zeros(Y)
    for number in range(start, stop):
        leader, first, end = _block(Y, len(sums), number)
        if number in (start, leader):
            whole = zeros(sums)
            for other in range(leader, leader + len(sums) // len(Y)):
                whole += load(sums, other * LANES, LANES)
            scale = splat(1 / total(whole), Y)
        for i in range(first, end, LANES):
            store(Y, i, load(Y, i, end - i) * scale, end - i)


@kernel(split="Y", rowwise="Y dY -> dX")
def _softmax_gradient(Y: Rows, dY: Rows, dX: Rows, start: int, stop: int) -> None:
    width = Y.shape[1]
    for row in range(start, stop):
        first, end = row * width, (row + 1) * width
        sums = zeros(np.float64)
        for i in range(first, end, LANES):
            sums += convert(load(Y, i, end - i) * load(dY, i, end - i), sums)
        mean = total(sums)
        for i in range(first, end, LANES):
            store(dX, i, load(Y, i, end - i) * (load(dY, i, end - i) - mean), end - i)
