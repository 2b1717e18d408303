"""Scaling each row by a number of its own."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library._inline import Inline
from netbrew.ops.kit import (
    FLOATS,
    NUMBERS,
    Backward,
    Fault,
    Flat,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
)


def _scaled(X: Spec, factors: Spec) -> Spec:
    X.require_rank(1)
    factors.require_size(X.shape[0], f"to match the rows of {X}")
    return X.like()


def _multiply(steps: Steps, X: Tensor, weights: Tensor, Y: Tensor) -> None:
    Inline(steps).into(Y).Mul(X.reshape(*X.fold(1)), weights.reshape(weights.size, 1))


@operator(
    lower=_multiply,
    inplace={"Y": "X"},
    reference=lambda X, weights: (X.T * weights).T,
    samples=[Sample((3, 2, 19), (3,)), Sample((4,), (4,)), Sample((0, 2), (0,)), Refused((3, 2), (2,), says="rows")],
)
def RowMul(X: Spec, weights: Spec) -> Spec:
    """Each row of X times its weight."""
    weights.require_rank(1, 1)
    return _scaled(X, weights)


@RowMul.differentiate
def _(g: Backward, X: Ref, weights: Ref, dY: Ref) -> list[Ref]:
    return [g.RowMul(dY, weights), g.ReduceTailSum(g.Mul(dY, X))]


@kernel(fault="{scale} must hold numbers of 0 or more, but doesn't at position {0}")
def _inverse_roots(scale: Flat, factors: Flat) -> Fault:
    for i in range(len(scale)):
        if not scale[i] >= 0:
            return i, 0
        factors[i] = 1 / np.sqrt(np.float64(scale[i])) if scale[i] else 1.0
    return None


@operator(
    types={"X": FLOATS, "scale": NUMBERS},
    inplace={"Y": "X"},
    gradient=lambda g, scale, dY: g.SquareRootDivide(dY, scale),
    reference=lambda X, scale: (X.T / np.sqrt(np.where(scale == 0, 1, scale))).T,
    samples=[
        Sample((3, 19), np.array([4, 0, 3], np.int32)),
        Sample((2,), np.array([0.25, 3], np.float32)),
        Refused((2, 2), np.array([1, -1]), says="position 1"),
    ],
)
def SquareRootDivide(X: Spec, scale: Spec) -> Spec:
    """Each row of X over the square root of its `scale`, or as it is where that is 0. `scale` gets no gradient."""
    return _scaled(X, scale)


@SquareRootDivide.lowering
def _(steps: Steps, X: Tensor, scale: Tensor, Y: Tensor) -> None:
    factors = steps.scratch((scale.size,), X.dtype)
    steps.run(_inverse_roots, scale, factors)
    _multiply(steps, X, factors, Y)
