"""Relu and its kin. Their gradients are taken from the output, so that they can run in place."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.elementwise.pointwise import POLYNOMIAL, pointwise, unary
from netbrew.ops.kit import Backward, GradientError, OperatorError, Ref, Refused, Sample, Spec
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import maximum, minimum, where

unary(
    "Relu",
    "max(X, 0).",
    lambda x: maximum(x, 0),
    grad=lambda y, dy: where(y > 0, dy, 0),
    reference=lambda x: np.maximum(x, 0),
    samples=[Sample(()), Refused(np.arange(3), says="float32")],
)


@pointwise(
    lambda x, n: minimum(maximum(x, 0), n),
    grad=lambda y, dy, n: where((y > 0) & (y < n), dy, 0),
    reference=lambda x, n: np.clip(x, 0, n),
    samples=[Sample((19,), n=1.0), Refused((3,), n=0.0, says="positive")],
)
def ReluN(X: Spec, *, n: float = 6.0) -> Spec:
    """X, held between 0 and `n`."""
    if not n > 0:
        raise OperatorError(f"n must be positive, not {n}")
    return X.like()


@pointwise(
    lambda x, alpha: where(x > alpha, x, 0),
    grad=lambda y, dy, alpha: where(y != 0, dy, 0),
    reference=lambda x, alpha: np.where(x > alpha, x, 0),
    samples=[Sample((20,), alpha=-0.5)],
)
def ThresholdedRelu(X: Spec, *, alpha: float = 1.0) -> Spec:
    """X where it is above `alpha`, and 0 elsewhere."""
    return X.like()


@pointwise(
    lambda x, alpha, beta: minimum(maximum(alpha * x + beta, 0), 1),
    grad=lambda y, dy, alpha, beta: where((y > 0) & (y < 1), alpha * dy, 0),
    reference=lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    samples=[Sample((20,), alpha=0.5, beta=0.25)],
)
def HardSigmoid(X: Spec, *, alpha: float = 0.2, beta: float = 0.5) -> Spec:
    """`alpha` X + `beta`, held between 0 and 1."""
    return X.like()


@pointwise(
    lambda x, alpha: where(x < 0, alpha * x, x),
    grad=lambda y, dy, alpha: where(y >= 0, dy, alpha * dy),
    reference=lambda x, alpha: np.where(x < 0, alpha * x, x),
    samples=[Sample((19,), alpha=0.2), Sample((5,), alpha=0), Sample((5,), alpha=-1.5)],
)
def LeakyRelu(X: Spec, *, alpha: float = 0.01) -> Spec:
    """`alpha` X where X is negative, and X elsewhere."""
    return X.like()


@LeakyRelu.differentiate
def _(g: Backward, X: Ref, Y: Ref, dY: Ref, alpha: float) -> Ref:
    return g.LeakyReluGradient(Y if alpha > 0 else X, dY, inherit=True)  # all that it needs is X's sign


@pointwise(
    lambda x, alpha: where(x < 0, alpha * vmath.expm1(x), x),
    grad=lambda y, dy, alpha: where(y < 0, dy * (y + alpha), dy),
    second_derivative=lambda y: (-y).step(),
    reference=lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    samples=[Sample((19,), alpha=0.5), Sample((5,), alpha=0)],
    cost=POLYNOMIAL,
)
def Elu(X: Spec, *, alpha: float = 1.0) -> Spec:
    """`alpha` (exp(X) - 1) where X is negative, and X elsewhere."""
    return X.like()


@pointwise(
    lambda x, alpha, scale: scale * where(x < 0, alpha * vmath.expm1(x), x),
    grad=lambda y, dy, alpha, scale: where(y > 0, dy * scale, dy * (y + alpha * scale)),
    second_derivative=lambda y: (-y).step(),
    reference=lambda x, alpha, scale: scale * np.where(x < 0, alpha * np.expm1(x), x),
    samples=[Sample((19,), alpha=0.5, scale=2.0), Refused((3,), scale=-1.0, says="positive")],
    cost=POLYNOMIAL,
)
def Selu(X: Spec, *, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Spec:
    """`scale` times Elu. The defaults keep a mean of 0 and a variance of 1 from layer to layer."""
    if not scale > 0:
        raise OperatorError(f"scale must be positive, not {scale}")
    return X.like()


@Elu.differentiate
@Selu.differentiate
def _(g: Backward, Y: Ref, dY: Ref, alpha: float) -> Ref:
    if alpha < 0:
        raise GradientError(f"has no gradient for alpha={alpha}, since the output doesn't tell the input's sign")
    dX = g.emit(f"{g.forward.type}Gradient", Y, dY, inherit=True)
    return dX if alpha else g.ReluGradient(Y, dX)
