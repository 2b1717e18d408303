"""The mean and the variance over any set of axes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netbrew.ops._library.elementwise.arithmetic import ADD, SUBTRACT
from netbrew.ops._library.reduce.along import kept_shape, reduced
from netbrew.ops._library.reduce.statistics import MEAN, SQUARES
from netbrew.ops.kit import (
    Array,
    Backward,
    Ref,
    Refused,
    Sample,
    Shape,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    operator,
)

_MEAN_SQUARE = replace(SQUARES, mean=True)


def _reference(X: Array, axes: tuple[int, ...], keepdims: bool) -> list[Array]:
    return [np.asarray(moment(X, axis=axes or None, keepdims=keepdims)) for moment in (np.mean, np.var)]


@operator(
    outputs="mean variance",
    reference=_reference,
    samples=[
        Sample((3, 4, 5), axes=[0, 2]),
        Sample((3, 19), axes=[-1], keepdims=False),
        Sample((2, 3)),
        Sample((0, 3), axes=[1]),
        Refused((2, 3), axes=[2], says="out of range"),
    ],
)
def Moments(X: Spec, *, axes: tuple[int, ...] = (), keepdims: bool = True) -> list[Spec]:
    """The mean and the biased variance over `axes`, or over all axes. Both are 0 where there are no elements."""
    return [reduced(X, axes, keepdims)] * 2


@Moments.lowering
def _(steps: Steps, X: Tensor, mean: Tensor, variance: Tensor, axes: tuple[int, ...]) -> None:
    kept = kept_shape(X, axes)
    MEAN.lower(steps, X, mean, kept)
    if variance.wanted:
        _MEAN_SQUARE.lower(steps, _deviations(steps, X, mean, kept), variance, kept)


def _second_order(g: Backward, dvariance: Ref, X: Ref, mean: Ref, ddX: Ref) -> tuple[Ref, Ref, Ref, Ref]:
    zeros, average = g.filled(mean, 0), g.ReduceMean(ddX, inherit=True)
    deviations = g.Sub(X, g.ResizeLike(mean, g.ReduceMean(X, inherit=True, keepdims=True)))
    return (
        average,
        g.Scale(g.ReduceMean(g.Mul(ddX, deviations), inherit=True), scale=2.0),
        g.MomentsGradient(zeros, dvariance, ddX, zeros, inherit=True),
        g.Scale(g.Mul(dvariance, average), scale=-2.0),
    )


@gradient_operator(Moments, "dmean dvariance X mean", "dX", gradient=_second_order).lowering
def _(
    steps: Steps, dmean: Tensor, dvariance: Tensor, X: Tensor, mean: Tensor, dX: Tensor, axes: tuple[int, ...]
) -> None:
    if X.size and dX.wanted:
        kept, through_mean = kept_shape(X, axes), steps.scratch(X.shape, X.dtype)
        MEAN.lower_gradient(steps, X, None, dmean, through_mean, kept)
        _MEAN_SQUARE.lower_gradient(steps, _deviations(steps, X, mean, kept), None, dvariance, dX, kept)
        ADD.run(steps, dX, through_mean, dX)


def _deviations(steps: Steps, X: Tensor, mean: Tensor, kept: Shape) -> Tensor:
    deviations = steps.scratch(X.shape, X.dtype)
    SUBTRACT.run(steps, X, mean.reshape(*kept), deviations)
    return deviations
