"""The mean and the variance over any set of axes."""

from __future__ import annotations

import numpy as np

from netbrew.ops._families.reduce.axes import SUM_OF_SQUARES, reduce_to, sum_to
from netbrew.ops.kit import (
    Array,
    Flat,
    Refused,
    Sample,
    Shape,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    kernel,
    operator,
)
from netbrew.ops.vector import moves
from netbrew.ops.vector.simd import LANES, load, store


def _chosen(X: Spec, axes: tuple[int, ...]) -> set[int]:
    return {X.axis(axis, "axes") for axis in axes} or set(range(X.ndim))


def _kept(X: Spec, axes: tuple[int, ...]) -> Shape:
    chosen = _chosen(X, axes)
    return tuple(1 if axis in chosen else size for axis, size in enumerate(X.shape))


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
    chosen = _chosen(X, axes)
    shape = _kept(X, axes) if keepdims else [size for axis, size in enumerate(X.shape) if axis not in chosen]
    return [X.like(shape), X.like(shape)]


@Moments.lowering
def _(steps: Steps, X: Tensor, mean: Tensor, variance: Tensor, axes: tuple[int, ...]) -> None:
    kept, weight = _kept(X, axes), mean.size / max(X.size, 1)
    sum_to(steps, X, mean, kept)
    steps.run(_scale, mean, weight)
    if variance.wanted:
        reduce_to(steps, SUM_OF_SQUARES, _deviations(steps, X, mean, kept), variance, kept)
        steps.run(_scale, variance, weight)


MomentsGradient = gradient_operator(Moments, "dmean dvariance X mean", "dX")


@MomentsGradient.lowering
def _(
    steps: Steps, dmean: Tensor, dvariance: Tensor, X: Tensor, mean: Tensor, dX: Tensor, axes: tuple[int, ...]
) -> None:
    if X.size and dX.wanted:
        kept = _kept(X, axes)
        gradients = _expanded(steps, dmean, kept, X), _expanded(steps, dvariance, kept, X)
        steps.run(_gradient, _deviations(steps, X, mean, kept), *gradients, mean.size / X.size, dX)


def _expanded(steps: Steps, source: Tensor, kept: Shape, like: Tensor) -> Tensor:
    target = steps.scratch(like.shape, like.dtype)
    strides = [stride * (size > 1) for stride, size in zip(source.reshape(*kept).strides, kept, strict=True)]
    moves.copy_strided(steps, like.shape, moves.Strided(source, strides), moves.Strided(target, target.strides))
    return target


def _deviations(steps: Steps, X: Tensor, mean: Tensor, kept: Shape) -> Tensor:
    deviations = _expanded(steps, mean, kept, X)
    steps.run(_subtract_from, X, deviations)
    return deviations


@kernel(split="Y")
def _scale(Y: Flat, factor: float, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(Y, i, load(Y, i, stop - i) * factor, stop - i)


@kernel(split="Y")
def _subtract_from(X: Flat, Y: Flat, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(Y, i, load(X, i, stop - i) - load(Y, i, stop - i), stop - i)


@kernel(split="dX")
def _gradient(deviations: Flat, dmean: Flat, dvariance: Flat, weight: float, dX: Flat, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        through_variance = 2 * load(deviations, i, stop - i) * load(dvariance, i, stop - i)
        store(dX, i, (load(dmean, i, stop - i) + through_variance) * weight, stop - i)
