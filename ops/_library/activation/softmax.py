"""Softmax over the rows of a tensor that is seen as a matrix."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.activation.softmax_rows import softmax_gradient_rows, softmax_rows
from netbrew.ops._library.elementwise.formula import Term, terms
from netbrew.ops.kit import (
    Array,
    Backward,
    GradientOp,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    operator,
    same_shape,
)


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


@Softmax.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, axis: int) -> None:
    if X.size:
        softmax_rows(steps, *(tensor.reshape(*X.fold(X.axis(axis))) for tensor in (X, Y)))


@operator(outputs="dX", inplace={"dX": "Y dY"})
def SoftmaxGradient(Y: Spec, dY: Spec, *, axis: int = 1) -> Spec:
    """The gradient of Softmax."""
    Y.axis(axis)
    return same_shape(Y, dY)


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
