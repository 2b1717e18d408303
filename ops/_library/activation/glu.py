"""The gated linear unit."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.elementwise.formula import terms
from netbrew.ops._library.elementwise.pointwise import POLYNOMIAL
from netbrew.ops.kit import (
    Array,
    Backward,
    Flat,
    Ref,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
)
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import LANES, load, store


@operator(
    any_layout=True,
    samples=[Sample((2, 38)), Sample((2, 4, 2, 3), dim=1), Sample((0, 2)), Refused((2, 3), says="even")],
)
def Glu(X: Spec, *, dim: int = -1) -> Spec:
    """The first half of X along the axis `dim`, times the sigmoid of the second half."""
    axis = X.axis(dim, "dim")
    if X.shape[axis] % 2:
        raise ShapeError(f"{X} must have an even size along axis {axis}")
    return X.like((*X.shape[:axis], X.shape[axis] // 2, *X.shape[axis + 1 :]))


@Glu.in_numpy
def _(X: Array, dim: int) -> Array:
    values, gates = np.split(X, 2, dim)
    return np.asarray(values / (1 + np.exp(-gates)))


@kernel(split="Y")
def _gate(X: Flat, Y: Flat, width: int, start: int, stop: int) -> None:
    for row in range(start // width, -(-stop // width)):
        end = min(stop, (row + 1) * width)
        for i in range(max(start, row * width), end, LANES):
            at, count = i + row * width, end - i
            store(Y, i, load(X, at, count) * vmath.sigmoid(load(X, at + width, count)), count)


@Glu.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, dim: int) -> None:
    _, width = Y.stored.fold(Y.stored_axis(Y.axis(dim)))
    steps.run(_gate, X, Y, width, cost=POLYNOMIAL * X.size)


@Glu.differentiate
def _(g: Backward, X: Ref, dY: Ref, dim: int) -> Ref:
    values, gates, dy = terms(g, *g.Split(X, outputs=2, axis=dim), dY)
    gate = gates.Sigmoid()
    dX, _ = g.Concat((dy * gate).ref, gate.SigmoidGradient(dy * values).ref, outputs=2, axis=dim)
    return dX
