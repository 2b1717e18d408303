"""Reductions of a whole tensor to one number. Their gradients take that number's gradient in any shape."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from netbrew.ops._library.reduce.statistics import L1, MEAN, SQUARES, SUM, Statistic, again
from netbrew.ops.kit import (
    INDICES,
    Backward,
    GradientOp,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    no_gradient,
    operator,
)

_SAMPLES = (Sample((3, 23)), Sample((2, 5), average=1), Sample((0, 3)))


def reduce_all(steps: Steps, statistic: Statistic, X: Tensor, Y: Tensor) -> None:
    statistic.lower(steps, X.reshape(X.size), Y, (1,))


def spread_all(steps: Steps, statistic: Statistic, X: Tensor, dY: Tensor, dX: Tensor) -> None:
    statistic.lower_gradient(steps, X.reshape(X.size), None, dY, dX, (1,))


def through_slope(g: Backward, X: Ref, dY: Ref, ddX: Ref) -> list[Ref]:
    """The gradient of a gradient operator that reads X and dY, where the slope is piecewise constant in X."""
    return [None, g.SumReduceLike(g.Mul(ddX, again(g, X, g.filled(dY, 1))), dY)]


@operator(
    lower=lambda steps, X, Y, average: reduce_all(steps, MEAN if average else SUM, X, Y),
    gradient=GradientOp(reads="X dY", writes="dX"),
    reference=lambda X, average: X.mean() if average else X.sum(),
    samples=_SAMPLES,
)
def SumElements(X: Spec, *, average: bool = False) -> Spec:
    """The sum of all elements, or with `average` their mean, as a scalar."""
    return X.like(())


@operator(
    outputs="dX",
    lower=lambda steps, X, dY, dX, average: spread_all(steps, MEAN if average else SUM, X, dY, dX),
    gradient=through_slope,
)
def SumElementsGradient(X: Spec, dY: Spec, *, average: bool = False) -> Spec:
    """The gradient of SumElements."""
    dY.require_size(1)
    return X.like()


@operator(
    types=INDICES,
    lower=lambda steps, X, Y: reduce_all(steps, SUM, X, Y),
    gradient=no_gradient,
    reference=lambda X: X.sum(dtype=X.dtype),
    samples=[Sample(integers((3, 23), -9, 9)), Sample(integers((0,), 0, 9, np.int64))],
)
def SumElementsInt(X: Spec) -> Spec:
    """The sum of all elements of a tensor of integers, as a scalar of their type."""
    return X.like(())


def _powers(p: int, average: bool) -> Statistic:
    return replace(L1 if p == 1 else SQUARES, mean=average)


@operator(
    lower=lambda steps, X, Y, average: reduce_all(steps, _powers(2, average), X, Y),
    gradient=lambda g, X, dY: g.LpNormGradient(X, dY, p=2, inherit=True),
    reference=lambda X, average: (X * X).mean() if average else (X * X).sum(),
    samples=_SAMPLES,
)
def SumSqrElements(X: Spec, *, average: bool = False) -> Spec:
    """The sum of all elements' squares, or with `average` their mean, as a scalar."""
    return X.like(())


@operator(
    lower=lambda steps, X, Y, p, average: reduce_all(steps, _powers(p, average), X, Y),
    gradient=GradientOp(reads="X dY", writes="dX"),
    reference=lambda X, p, average: np.reshape((np.mean if average else np.sum)(abs(X) ** p), 1),
    samples=[*_SAMPLES, Sample((19,), p=1, average=1), Refused((3,), p=3, says="1 or 2")],
)
def LpNorm(X: Spec, *, p: Literal[1, 2] = 2, average: bool = False) -> Spec:
    """The sum of |x|^p over all elements, or with `average` their mean, with shape (1,). No root is taken."""
    return X.like((1,))


@operator(outputs="dX", lower=lambda steps, X, dY, dX, p, average: spread_all(steps, _powers(p, average), X, dY, dX))
def LpNormGradient(X: Spec, dY: Spec, *, p: Literal[1, 2] = 2, average: bool = False) -> Spec:
    """The gradient of LpNorm and SumSqrElements."""
    dY.require_size(1)
    return X.like()


@LpNormGradient.differentiate
def _(g: Backward, X: Ref, dY: Ref, ddX: Ref, p: int) -> list[Ref]:
    return [again(g, ddX, dY) if p == 2 else None, through_slope(g, X, dY, ddX)[1]]
