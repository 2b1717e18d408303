"""PRelu: a leaky Relu whose slopes are learned."""

from __future__ import annotations

from typing import Literal

import numpy as np

from netbrew.ops._library.elementwise.arithmetic import MULTIPLY
from netbrew.ops._library.elementwise.broadcast import Pairwise, lined_up
from netbrew.ops._library.elementwise.formula import terms
from netbrew.ops.kit import (
    Array,
    Backward,
    Ref,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    operator,
)
from netbrew.ops.vector.simd import where

_RECTIFY = Pairwise("PRelu", lambda x, slope: where(x > 0, x, slope * x))
_SLOPES = Pairwise("PReluGradient", lambda x, slope: where(x > 0, 1, slope))
_BY_SLOPE = Pairwise("PReluGradient", lambda dy, x: where(x > 0, 0, dy * x))


def _slope_shape(X: Spec, slope: Spec, order: str) -> Shape:
    shape = [1] * X.ndim
    if slope.size != 1:
        X.require_rank(2 if order == "NCHW" else 1)
        channels = 1 if order == "NCHW" else -1
        slope.require_size(X.shape[channels], f"for the channels of {X}, or one for them all")
        if slope.size not in slope.shape:
            raise ShapeError(f"{slope} must be a vector")
        shape[channels] = slope.size
    return tuple(shape)


@operator(
    roles={"slope": "weight"},
    inplace={"Y": "X"},
    any_layout=True,
    samples=[
        Sample((2, 3, 2, 3), (3,)),
        Sample((2, 2, 17), (17,), order="NHWC"),
        Sample((4, 5), (1,)),
        Sample((0, 3), (3,)),
        Refused((2, 3, 4), (4,), says="channels"),
    ],
)
def PRelu(X: Spec, slope: Spec, *, order: Literal["NCHW", "NHWC"] = "NCHW") -> Spec:
    """X where it is positive, and `slope` X elsewhere. There is one slope for each channel, or one for them all."""
    _slope_shape(X, slope, order)
    return X.like()


@PRelu.in_numpy
def _(X: Array, slope: Array, order: str) -> Array:
    return np.where(X > 0, X, X * slope.reshape(_slope_shape(Spec.of(X), Spec.of(slope), order)))


def _per_channel(steps: Steps, slope: Tensor, X: Tensor, order: str) -> Tensor:
    return lined_up(steps, slope.reshape(-1), _slope_shape(X, slope, order), X)


@PRelu.lowering
def _(steps: Steps, X: Tensor, slope: Tensor, Y: Tensor, order: str) -> None:
    _RECTIFY.run(steps, X.stored, _per_channel(steps, slope, X, order), Y)


PReluGradient = gradient_operator(PRelu, "Y dY X slope", "dX dslope", inplace={"dX": "dY"}, any_layout=True)


@PReluGradient.lowering
def _(steps: Steps, dY: Tensor, X: Tensor, slope: Tensor, dX: Tensor, dslope: Tensor, order: str) -> None:
    if dslope.wanted:
        _BY_SLOPE.summed(steps, dY, X.stored, _per_channel(steps, dslope, X, order))
    if dX.wanted:
        slopes = steps.scratch(X.stored.shape, X.dtype)
        _SLOPES.run(steps, X.stored, _per_channel(steps, slope, X, order), slopes)
        MULTIPLY.run(steps, dY.stored, slopes, dX)


@PReluGradient.differentiate
def _(g: Backward, Y: Ref, dY: Ref, X: Ref, slope: Ref, ddX: Ref, ddslope: Ref) -> list[Ref | None]:
    x, dy, ddx = terms(g, X, dY, ddX)
    through_dX, _ = g.PReluGradient(Y, ddX, X, slope, outputs=2, inherit=True)
    through_dslope = g.PRelu((x - x.Relu()).ref, ddslope, inherit=True)
    # At an input of -1, the operator scales by the slopes, and gives the negated sums over each channel.
    leaking, below = dy - x.ReluGradient(dy), g.filled(X, -1)
    by_X, _ = g.PReluGradient(Y, leaking.ref, below, ddslope, outputs=2, inherit=True)
    _, by_slope = g.PReluGradient(Y, (-leaking * ddx).ref, below, slope, outputs=2, inherit=True)
    return [None, g.Sum(through_dX, through_dslope), by_X, by_slope]
