"""MaxPool, AveragePool and LpPool."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from netbrew.ops._library.conv.max_pool_gradient import average_at_largest, spread_to_largest
from netbrew.ops._library.conv.pool_kernels import MAX, NORM, SUM, average_weights
from netbrew.ops._library.conv.window import Geometry, Window
from netbrew.ops.kit import (
    Array,
    Backward,
    GradientOp,
    OperatorError,
    Ref,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    operator,
    same_shape,
)

_SAMPLES = [
    Sample((2, 3, 5, 4), kernel=3, stride=2, pad=1),
    Sample((1, 4, 5, 18), kernel_h=2, kernel_w=4, stride_h=3, stride_w=1, order="NHWC"),
    Sample((2, 2, 8), kernels=[3], strides=[2], legacy_pad=3),
    Sample((1, 2, 3, 4, 3), kernels=[2, 3, 2], strides=[1, 2, 2], legacy_pad=2),
    Sample((2, 3, 3, 2), global_pooling=True),
    Sample((0, 2, 4, 4), kernel=2),
    Refused((1, 2, 3, 3), kernel=4, says="doesn't fit"),
    Refused((1, 2, 3, 3), kernel=2, pad=2, says="smaller than the kernel"),
]


def _pooled(X: Spec, window: Window) -> Spec:
    place = window.over(X)
    if max(place.dilation) > 1:
        raise OperatorError("takes no dilation")
    # These two keep every window from being empty.
    if 0 in place.input:
        raise ShapeError(f"{X} has no pixels to pool")
    given = window.settings(len(place.input))
    pads = given.before + given.after
    if any(pad >= size for pad, size in zip(pads, place.kernel * 2, strict=True)):
        raise ShapeError(f"each pad of {pads} must be smaller than the kernel {place.kernel}")
    return X.like(window.image(place.batch, place.channels, place.output))


def _each_window(X: Array, window: Window, reduce: Callable[[Array, Geometry], Array]) -> Array:
    """For the references: `reduce` gets a window's elements as an array of (batch, channels, elements)."""
    place = window.over(Spec.of(X))
    images = X if window.order == "NCHW" else np.moveaxis(X, -1, 1)
    Y = np.zeros((place.batch, place.channels, *place.output), X.dtype)
    for index in np.ndindex(place.output) if X.size else ():
        first = np.multiply(index, place.stride) - place.before
        box = images[tuple(map(slice, (0, 0, *np.maximum(first, 0)), (None, None, *(first + place.kernel))))]
        Y[..., *index] = reduce(box.reshape(place.batch, place.channels, -1), place)
    return Y if window.order == "NCHW" else np.moveaxis(Y, 1, -1)


@operator(
    images="X Y",
    reference=lambda X, window: _each_window(X, window, lambda box, _: box.max(axis=-1)),
    samples=_SAMPLES,
)
def MaxPool(X: Spec, *, window: Window) -> Spec:
    """The largest element of each window, over 1 to 3 spatial axes. Elements that tie share the gradient."""
    return _pooled(X, window)


@MaxPool.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, window: Window) -> None:
    if Y.size:
        MAX.forward(steps, window.over(X), X, Y)


MaxPoolGradient = gradient_operator(MaxPool, "X Y dY", "dX", images="X Y dY dX")


@MaxPoolGradient.lowering
def _(steps: Steps, X: Tensor, dY: Tensor, dX: Tensor, window: Window) -> None:
    if dX.size and dX.wanted:
        spread_to_largest(steps, window.over(X), X, dY, dX)


@MaxPoolGradient.differentiate
def _(g: Backward, X: Ref, Y: Ref, ddX: Ref) -> tuple[None, None, Ref]:
    return None, None, g.MaxPoolGradientGradient(X, Y, ddX, inherit=True)


def _tangent(X: Spec, Y: Spec, U: Spec, window: Window) -> Spec:
    same_shape(X, U)
    Y.require_shape(_pooled(X, window).shape, f"to be the result of pooling {X}")
    return Y.like()


@operator(outputs="V", images="X Y U V")
def MaxPoolGradientGradient(X: Spec, Y: Spec, U: Spec, *, window: Window) -> Spec:
    """The mean of U over the elements that are largest in each window of X: the transpose of MaxPoolGradient."""
    return _tangent(X, Y, U, window)


@MaxPoolGradientGradient.lowering
def _(steps: Steps, X: Tensor, U: Tensor, V: Tensor, window: Window) -> None:
    if V.size:
        average_at_largest(steps, window.over(X), X, U, V)


@MaxPoolGradientGradient.differentiate
def _(g: Backward, X: Ref, Y: Ref, dV: Ref) -> tuple[None, None, Ref]:
    return None, None, g.MaxPoolGradient(X, Y, dV, inherit=True)


def _average(X: Array, window: Window, count_include_pad: bool) -> Array:
    if count_include_pad:
        return _each_window(X, window, lambda box, place: box.sum(axis=-1) / math.prod(place.kernel))
    return _each_window(X, window, lambda box, _: box.mean(axis=-1))


@operator(
    images="X Y",
    reference=_average,
    samples=[*_SAMPLES, Sample((2, 2, 4, 3), kernel=3, pads=[1, 0, 2, 1], count_include_pad=True)],
)
def AveragePool(X: Spec, *, window: Window, count_include_pad: bool = False) -> Spec:
    """The mean of each window, over 1 to 3 spatial axes. With `count_include_pad`, the padding counts as zeros."""
    return _pooled(X, window)


@AveragePool.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, window: Window, count_include_pad: bool) -> None:
    if Y.size:
        place = window.over(X)
        SUM.forward(steps, place, X, Y, average_weights(steps, place, count_include_pad))


AveragePoolGradient = gradient_operator(AveragePool, "X Y dY", "dX", images="X Y dY dX")


@AveragePoolGradient.lowering
def _(steps: Steps, X: Tensor, dY: Tensor, dX: Tensor, window: Window, count_include_pad: bool) -> None:
    if dX.size and dX.wanted:
        place = window.over(X)
        SUM.backward(steps, place, X, None, dY, dX, average_weights(steps, place, count_include_pad))


@AveragePoolGradient.differentiate
def _(g: Backward, ddX: Ref) -> tuple[None, None, Ref]:
    return None, None, g.AveragePool(ddX, inherit=True)


# As in Caffe2, a name with a rank in it takes any rank.
for _pool, _gradient in (MaxPool, MaxPoolGradient), (AveragePool, AveragePoolGradient):
    for _rank, _sample in ("1D", _SAMPLES[2]), ("2D", _SAMPLES[0]), ("3D", _SAMPLES[3]):
        _pool.alias(f"{_pool.name}{_rank}", gradient=GradientOp("X Y dY", "dX"), samples=[_sample])
        _gradient.alias(f"{_pool.name}{_rank}Gradient")


def _check_power(p: float) -> None:
    if not 0 < p < math.inf:
        raise OperatorError(f"p must be positive and finite, not {p}")


@operator(
    images="X Y",
    reference=lambda X, window, p: _each_window(X, window, lambda box, _: (abs(box) ** p).sum(axis=-1) ** (1 / p)),
    samples=[
        *_SAMPLES,
        Sample((2, 2, 4, 3), kernel=2, p=3.0),
        Sample((1, 2, 4, 3), kernel=2, p=1.0),
        Refused((1, 2, 4, 3), kernel=2, p=0.0, says="positive"),
    ],
)
def LpPool(X: Spec, *, window: Window, p: float = 2.0) -> Spec:
    """The `p`-norm of each window, over 1 to 3 spatial axes."""
    _check_power(p)
    return _pooled(X, window)


@LpPool.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, window: Window, p: float) -> None:
    if Y.size:
        NORM.forward(steps, window.over(X), X, Y, p=p)


LpPoolGradient = gradient_operator(LpPool, "X Y dY", "dX", images="X Y dY dX")


@LpPoolGradient.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, dY: Tensor, dX: Tensor, window: Window, p: float) -> None:
    if dX.size and dX.wanted:
        NORM.backward(steps, window.over(X), X, Y, dY, dX, p=p)


@LpPoolGradient.differentiate
def _(g: Backward, X: Ref, Y: Ref, dY: Ref, ddX: Ref, p: float) -> tuple[Ref, Ref, Ref]:
    tangent = g.LpPoolGradientGradient(X, Y, ddX, inherit=True)
    return *_curvature(g, X, Y, ddX, dY, tangent, p), tangent


@operator(outputs="V", images="X Y U V")
def LpPoolGradientGradient(X: Spec, Y: Spec, U: Spec, *, window: Window, p: float = 2.0) -> Spec:
    """The rate at which LpPool's result Y changes as X moves along U: the transpose of LpPoolGradient."""
    _check_power(p)
    return _tangent(X, Y, U, window)


@LpPoolGradientGradient.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, U: Tensor, V: Tensor, window: Window, p: float) -> None:
    if V.size:
        NORM.tangent(steps, window.over(X), X, Y, U, V, p)


@LpPoolGradientGradient.differentiate
def _(g: Backward, X: Ref, Y: Ref, U: Ref, V: Ref, dV: Ref, p: float) -> tuple[Ref, Ref, Ref]:
    return *_curvature(g, X, Y, U, dV, V, p), g.LpPoolGradient(X, Y, dV, inherit=True)


def _curvature(g: Backward, X: Ref, Y: Ref, U: Ref, V: Ref, tangent: Ref, p: float) -> tuple[Ref, Ref]:
    """The gradients by X and Y of the sum of u v sign(x) |x / y|^(p - 1), over each window and its elements."""
    if p == 1:
        return None, None
    gathered = g.LpPoolGradient(g.filled(X, 1), Y, V, inherit=True)
    dX = g.Mul(g.Mul(U, gathered), g.Pow(g.Abs(X), exponent=p - 2))
    dY = g.Div(g.Mul(V, tangent), g.Clip(Y, min=1e-30))  # where Y is 0, so is the tangent
    return g.Scale(dX, scale=p - 1), g.Scale(dY, scale=1 - p)
