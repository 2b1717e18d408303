"""Softmax over the rows of a tensor that is seen as a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops._library.elementwise.formula import Term, terms
from netbrew.ops._library.elementwise.pointwise import POLYNOMIAL
from netbrew.ops.kit import (
    Array,
    Backward,
    GradientOp,
    Ref,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    inline,
    kernel,
    operator,
    same_shape,
)
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import LANES, convert, iota, largest, load, maximum, splat, store, total, where, zeros


@operator(
    inplace={"Y": "X"},
    gradient=GradientOp("Y dY", "dX"),
    samples=[
        Sample((3, 5)),
        Sample((2, 35)),
        Sample((2, 2, 8)),
        Sample((2, 3, 2), axis=-1),
        Sample((0, 3)),
        Sample((3, 0)),
        Refused((3,), says="axis=1"),
    ],
)
def Softmax(X: Spec, *, axis: int = 1) -> Spec:
    """exp(X), scaled so that it adds up to 1 over all the axes from `axis` on."""
    X.axis(axis)
    return X.like()


@Softmax.in_numpy
def _(X: Array, axis: int) -> Array:
    return np.asarray(np.exp(X) / np.exp(X).sum(tuple(range(axis % X.ndim, X.ndim)), keepdims=True))


@inline
def softmax_row(X: Rows, Y: Rows, row: int) -> tuple[Any, Any]:
    """Write one row. Returns its largest score, and what the exponentials below that were divided by."""
    width = X.shape[1]
    count = min(width, (width - 1) % LANES + 1)  # the last vector stays in a register; it may be the only one
    first, last = row * width, (row + 1) * width - count
    peaks = tail = where(iota() < count, load(X, last, count), -np.inf)
    for i in range(first, last, LANES):
        peaks = maximum(peaks, load(X, i, LANES))
    peak = largest(peaks)
    tail = where(iota() < count, vmath.decay(where(iota() < count, tail - peak, 0)), 0)
    sums = convert(tail, np.float64)
    for i in range(first, last, LANES):
        grown = vmath.decay(load(X, i, LANES) - peak)
        store(Y, i, grown, LANES)
        sums += convert(grown, sums)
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


def softmax_rows(steps: Steps, X: Tensor, Y: Tensor) -> None:
    steps.run(_softmax, X, Y, cost=POLYNOMIAL * X.shape[0] * (X.shape[1] + 2 * LANES))


@Softmax.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, axis: int) -> None:
    if X.size:
        softmax_rows(steps, *(tensor.reshape(*X.fold(X.axis(axis))) for tensor in (X, Y)))


@operator(outputs="dX", inplace={"dX": "Y dY"})
def SoftmaxGradient(Y: Spec, dY: Spec, *, axis: int = 1) -> Spec:
    """The gradient of Softmax."""
    Y.axis(axis)
    return same_shape(Y, dY)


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


def softmax_gradient_rows(steps: Steps, Y: Tensor, dY: Tensor, dX: Tensor) -> None:
    steps.run(_softmax_gradient, Y, dY, dX)


@SoftmaxGradient.lowering
def _(steps: Steps, Y: Tensor, dY: Tensor, dX: Tensor, axis: int) -> None:
    if Y.size:
        softmax_gradient_rows(steps, *(tensor.reshape(*Y.fold(Y.axis(axis))) for tensor in (Y, dY, dX)))


@SoftmaxGradient.differentiate
def _(g: Backward, Y: Ref, dY: Ref, ddX: Ref) -> list[Ref]:
    y, dy, ddx = terms(g, Y, dY, ddX)
    ones = y.filled(1)

    def mean(values: Term) -> Term:
        """Along each row, weighted by Y. For a Y of ones, SoftmaxGradient subtracts the row's sum."""
        weighted = y * values
        return weighted - ones.SoftmaxGradient(weighted, inherit=True)

    return [(ddx * (dy - mean(dy)) - dy * mean(ddx)).ref, g.SoftmaxGradient(Y, ddX, inherit=True)]
