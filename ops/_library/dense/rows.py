"""Operators that work row by row: products and distances of matching rows, and a scale and bias for each column."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netbrew.ops._cpu import ROW_CHUNK, sum_to
from netbrew.ops.kit import (
    Array,
    Backward,
    Flat,
    GradientOp,
    Kernel,
    Ref,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    inline,
    kernel,
    operator,
    same_shape,
)
from netbrew.ops.vector.simd import LANES, Vec, load, splat, store, total, where, zeros

Function = Callable[..., Any]

_FLOOR = 1e-12  # under a squared norm that a cosine is divided by


def _row_sum(term: Function) -> Function:
    """A function that sums `term(x, y)` over one row, as float64. The term of two zeros must be zero."""

    @inline
    def row_sum(X: Rows, Y: Rows, row: int) -> float:
        result, row_end = 0.0, (row + 1) * X.shape[1]
        for first in range(row * X.shape[1], row_end, ROW_CHUNK):
            even, odd, end = zeros(X), zeros(X), min(first + ROW_CHUNK, row_end)
            for i in range(first, end, LANES):  # taking turns, the sums don't wait for each other
                even, odd = odd, even + term(load(X, i, end - i), load(Y, i, end - i))
            result += total(even + odd)
        return result

    return row_sum


_dot = _row_sum(inline(lambda x, y: x * y))


def _kernels(row_sum: Function, slopes: Function) -> tuple[Kernel, Kernel]:
    """The kernels of a sum over each row and of its gradient.

    `slopes(x, y)` are one term's derivatives by x and by y.
    """

    @kernel(split="Z")
    def measure(X: Rows, Y: Rows, Z: Flat, start: int, stop: int) -> None:
        for row in range(start, stop):
            Z[row] = row_sum(X, Y, row)

    @kernel(split="dZ")
    def measure_gradient(X: Rows, Y: Rows, dZ: Flat, dX: Rows, dY: Rows, start: int, stop: int) -> None:
        for row in range(start, stop):
            end = (row + 1) * X.shape[1]
            for i in range(row * X.shape[1], end, LANES):
                by_x, by_y = slopes(load(X, i, end - i), load(Y, i, end - i))
                store(dX, i, by_x * dZ[row], end - i)
                store(dY, i, by_y * dZ[row], end - i)

    return measure, measure_gradient


@inline
def _signs(x: Vec, y: Vec) -> tuple[Vec, Vec]:
    sign = where(x > y, 1, where(x < y, -1, zeros(x)))
    return sign, -sign


@inline
def _squared_norm(X: Rows, row: int) -> Any:
    squares = _dot(X, X, row)
    return _FLOOR if squares < _FLOOR else squares


@kernel(split="Z")
def _cosine(X: Rows, Y: Rows, Z: Flat, start: int, stop: int) -> None:
    for row in range(start, stop):
        Z[row] = _dot(X, Y, row) / math.sqrt(_squared_norm(X, row) * _squared_norm(Y, row))


@kernel(split="dZ")
def _cosine_gradient(X: Rows, Y: Rows, dZ: Flat, dX: Rows, dY: Rows, start: int, stop: int) -> None:
    for row in range(start, stop):
        xy, xx, yy = _dot(X, Y, row), _squared_norm(X, row), _squared_norm(Y, row)
        scale, end = splat(dZ[row] / math.sqrt(xx * yy), X), (row + 1) * X.shape[1]
        for i in range(row * X.shape[1], end, LANES):
            x, y = load(X, i, end - i), load(Y, i, end - i)
            store(dX, i, (y - x * (xy / xx)) * scale, end - i)
            store(dY, i, (x - y * (xy / yy)) * scale, end - i)


def _cosine_curvature(g: Backward, X: Ref, Y: Ref, dZ: Ref, ddX: Ref, ddY: Ref) -> list[Ref]:
    """The cosine's Hessian times (ddX, ddY), times dZ."""

    def scaled(rows: Ref, *factors: Ref) -> Ref:
        return g.DotProductGradient(rows, rows, functools.reduce(g.Mul, factors, dZ), outputs=2)[0]

    cosine, slopes = g.CosineSimilarity(X, Y), g.CosineSimilarityGradient(X, Y, g.filled(dZ, 1), outputs=2)
    p, q = (g.Reciprocal(g.Clip(g.DotProduct(rows, rows), min=_FLOOR)) for rows in (X, Y))
    # How fast the cosine's numerator and the logarithms of the two norms grow along (ddX, ddY).
    inverse_norms = g.Sqrt(g.Mul(p, q))
    overlap = g.Mul(inverse_norms, g.Add(g.DotProduct(ddX, Y), g.DotProduct(ddY, X)))
    u, v = g.Mul(p, g.DotProduct(ddX, X)), g.Mul(q, g.DotProduct(ddY, Y))
    return [
        g.Sub(
            g.Add(scaled(other, inverse_norms), scaled(rows, g.Sub(g.Mul(cosine, g.Add(own, own)), overlap), inverse)),
            g.Add(scaled(along, cosine, inverse), scaled(slope, g.Add(u, v))),
        )
        for rows, along, other, slope, inverse, own in ((X, ddX, ddY, slopes[0], p, u), (Y, ddY, ddX, slopes[1], q, v))
    ]


def _bilinear_curvature(g: Backward, X: Ref, Y: Ref, dZ: Ref, ddX: Ref, ddY: Ref) -> Any:
    """Where the gradient is a symmetric linear map of (X, Y), it is its own curvature."""
    return g.emit(g.forward.type, ddX, ddY, dZ, outputs=2)


def _measure(name: str, doc: str, kernels: tuple[Kernel, Kernel], curvature: Function, in_numpy: Function) -> None:
    def reference(X: Array, Y: Array) -> Any:
        return in_numpy(*(each.reshape(Spec.of(each).fold(1)) for each in (X, Y)))

    @operator(
        name,
        f"{doc} A row is all that lies at one index of the first axis.",
        outputs="Z",
        kernel=kernels[0],
        reference=reference,
        samples=[
            Sample((3, 2, 19), (3, 2, 19)),
            Sample((3,), (3,)),
            Sample((), ()),
            Sample((0, 4), (0, 4)),
            Refused((3, 4), (3, 5), says="same shape"),
        ],
    )
    def forward(X: Spec, Y: Spec) -> Spec:
        return same_shape(X, Y).like(X.shape[:1] or (1,))

    def second_order(g: Backward, X: Ref, Y: Ref, dZ: Ref, ddX: Ref, ddY: Ref) -> list[Ref]:
        by_x, by_y = g.emit(g.forward.type, X, Y, g.filled(dZ, 1), outputs=2)
        return [*curvature(g, X, Y, dZ, ddX, ddY), g.Add(g.DotProduct(ddX, by_x), g.DotProduct(ddY, by_y))]

    gradient_operator(forward, "X Y dZ", "dX dY", kernel=kernels[1], gradient=second_order)


_measure(
    "DotProduct",
    "The dot product of matching rows of X and Y.",
    _kernels(_dot, inline(lambda x, y: (y, x))),
    _bilinear_curvature,
    lambda X, Y: (X * Y).sum(1),
)
_measure(
    "SquaredL2Distance",
    "Half the squared distance between matching rows of X and Y.",
    _kernels(_row_sum(inline(lambda x, y: 0.5 * (x - y) * (x - y))), inline(lambda x, y: (x - y, y - x))),
    _bilinear_curvature,
    lambda X, Y: ((X - Y) ** 2).sum(1) / 2,
)
_measure(
    "L1Distance",
    "The sum of |x - y| over matching rows of X and Y.",
    _kernels(_row_sum(inline(lambda x, y: abs(x - y))), _signs),
    lambda *_: (None, None),
    lambda X, Y: abs(X - Y).sum(1),
)
_measure(
    "CosineSimilarity",
    "The cosine of the angle between matching rows of X and Y, whose norms count as at least 1e-6.",
    (_cosine, _cosine_gradient),
    _cosine_curvature,
    lambda X, Y: (X * Y).sum(1) / np.linalg.norm(X, axis=1) / np.linalg.norm(Y, axis=1),
)


@kernel(split="X")
def _linear(X: Rows, w: Flat, b: Flat, Y: Flat, start: int, stop: int) -> None:
    width = X.shape[1]
    for row in range(start, stop):
        for column in range(0, width, LANES):
            at, count = row * width + column, width - column
            store(Y, at, load(X, at, count) * load(w, column, count) + load(b, column, count), count)


@kernel(split="X")
def _linear_gradient(X: Rows, w: Flat, dY: Flat, dX: Flat, products: Flat, start: int, stop: int) -> None:
    width = X.shape[1]
    for row in range(start, stop):
        for column in range(0, width, LANES):
            at, count = row * width + column, width - column
            dy = load(dY, at, count)
            store(products, at, dy * load(X, at, count), count)
            store(dX, at, dy * load(w, column, count), count)


@operator(
    roles={"w": "weight", "b": "bias"},
    lower=lambda steps, X, w, b, Y, axis: steps.run(_linear, X.reshape(*X.fold(axis)), w, b, Y),
    inplace={"Y": "X"},
    gradient=GradientOp(reads="dY X w", writes="dX dw db"),
    reference=lambda X, w, b, axis: X * w.reshape(X.shape[axis:]) + b.reshape(X.shape[axis:]),
    samples=[
        Sample((3, 19), (19,), (19,)),
        Sample((2, 2, 3, 2), (6,), (6,), axis=-2),
        Sample((0, 3), (3,), (3,)),
        Refused((2, 3), (3,), (2,), says="must have shape (3,)"),
    ],
)
def ElementwiseLinear(X: Spec, w: Spec, b: Spec, *, axis: int = 1) -> Spec:
    """X * w + b, where the vectors w and b have one element for each position in X's axes from `axis` on."""
    for vector in w, b:
        vector.require_shape(X.fold(X.axis(axis))[1:], f"to match {X} from axis {axis} on")
    return X.like()


@operator(outputs="dX dw db")
def ElementwiseLinearGradient(dY: Spec, X: Spec, w: Spec, *, axis: int = 1) -> list[Spec]:
    """The gradient of ElementwiseLinear."""
    return [same_shape(dY, ElementwiseLinear.rule(X, w, w, axis=axis)), w.like(), w.like()]


@ElementwiseLinearGradient.lowering
def _(steps: Steps, dY: Tensor, X: Tensor, w: Tensor, dX: Tensor, dw: Tensor, db: Tensor, axis: int) -> None:
    products = steps.scratch(X.fold(axis), X.dtype)
    steps.run(_linear_gradient, X.reshape(*products.shape), w, dY, dX, products)
    sum_to(steps, products, dw, (1, w.size))
    sum_to(steps, dY.reshape(*products.shape), db, (1, w.size))


@ElementwiseLinearGradient.differentiate
def _(g: Backward, dY: Ref, X: Ref, w: Ref, ddX: Ref, ddw: Ref, ddb: Ref) -> list[Ref]:
    through_x = g.ElementwiseLinear(ddX, w, ddb, inherit=True)
    through_w = g.ElementwiseLinear(X, ddw, g.filled(w, 0), inherit=True)
    return [g.Add(through_x, through_w), *g.ElementwiseLinearGradient(dY, ddX, ddw, outputs=3, inherit=True)[:2]]
