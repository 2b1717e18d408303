"""Functions of one tensor."""

from __future__ import annotations

import functools
import math
import sys

import numpy as np

from netbrew.ops._library.elementwise.pointwise import LIBM, POLYNOMIAL, pointwise, unary
from netbrew.ops.kit import (
    NUMBERS,
    OperatorError,
    Refused,
    Sample,
    Spec,
    integers,
    positive,
    uniform,
)
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import ceil, convert, floor, maximum, minimum, sqrt, where

_INTEGERS = [Sample(integers((19,), -9, 9))]
_inside_one = functools.partial(uniform, low=-0.8, high=0.8)

# fmt: off
unary("Negative", "-X.", lambda x: -x, reference=np.negative, types=NUMBERS, samples=_INTEGERS,
      chain=lambda dy: -dy)
unary("Abs", "The absolute value of X.", lambda x: abs(x), reference=np.abs,
      grad=lambda x, dy: where(x == 0, 0, where(x > 0, dy, -dy)))
unary("Sign", "-1, 0 or 1, by the sign of X. NaN gives 0.", lambda x: convert(x > 0, x) - convert(x < 0, x),
      reference=np.sign, types=NUMBERS, samples=_INTEGERS)
unary("Floor", "X rounded down.", floor, reference=np.floor)
unary("Ceil", "X rounded up.", ceil, reference=np.ceil)

unary("Sqr", "X squared.", lambda x: x * x, reference=np.square,
      chain=lambda x, dy: 2 * dy * x)
unary("Cube", "X cubed.", lambda x: x * x * x, reference=lambda x: x**3, types=NUMBERS, samples=_INTEGERS,
      grad=lambda dy, x: 3 * dy * x * x, second_derivative=lambda x: 6 * x)
unary("Sqrt", "The square root of X.", sqrt, reference=np.sqrt, domain=positive,
      chain=lambda y, dy: 0.5 * dy / y)
unary("Rsqrt", "1 / √X.", lambda x: 1 / sqrt(x), reference=lambda x: x**-0.5, domain=positive,
      grad=lambda dy, y: -0.5 * dy * y * y * y, second_derivative=lambda y: -1.5 * y * y)
unary("Cbrt", "The cube root of X.", vmath.cbrt, reference=np.cbrt, domain=positive, cost=LIBM,
      grad=lambda dy, y: dy / (3 * y * y), second_derivative=lambda y: -2 / 3 * y**-3)
unary("Reciprocal", "1 / X.", lambda x: 1 / x, reference=np.reciprocal, domain=positive,
      grad=lambda y, dy: -dy * y * y, second_derivative=lambda y: -2 * y)

unary("Exp", "e to the power X.", vmath.exp, reference=np.exp, cost=POLYNOMIAL,
      chain=lambda y, dy: y * dy)
unary("Log", "The natural logarithm of X.", vmath.log, reference=np.log, domain=positive, cost=POLYNOMIAL,
      chain=lambda x, dy: dy / x)
unary("Log1p", "log(1 + X), accurate for small X.", vmath.log1p, reference=np.log1p, domain=positive, cost=POLYNOMIAL,
      grad=lambda x, dy: dy / (1 + x), second_derivative=lambda x: -((1 + x) ** -2))
unary("Erf", "The error function of X.", vmath.erf, reference=np.vectorize(math.erf, "d"), cost=POLYNOMIAL,
      grad=lambda x, dy: 2 / math.sqrt(math.pi) * dy * vmath.exp(-x * x),
      second_derivative=lambda x: -4 / math.sqrt(math.pi) * x * (-x * x).Exp())

unary("Sin", "The sine of X.", vmath.sin, reference=np.sin, cost=POLYNOMIAL,
      grad=lambda x, dy: dy * vmath.cos(x), second_derivative=lambda x: -x.Sin())
unary("Cos", "The cosine of X.", vmath.cos, reference=np.cos, cost=POLYNOMIAL,
      grad=lambda x, dy: -dy * vmath.sin(x), second_derivative=lambda x: -x.Cos())
unary("Tan", "The tangent of X.", vmath.tan, reference=np.tan, domain=_inside_one, cost=LIBM,
      grad=lambda x, dy: dy / (vmath.cos(x) * vmath.cos(x)), second_derivative=lambda x: 2 * x.Sin() * x.Cos() ** -3)
unary("Asin", "The arcsine of X.", vmath.asin, reference=np.arcsin, domain=_inside_one, cost=LIBM,
      grad=lambda x, dy: dy / sqrt((1 - x) * (1 + x)), second_derivative=lambda x: x * (1 - x * x) ** -1.5)
unary("Acos", "The arccosine of X.", vmath.acos, reference=np.arccos, domain=_inside_one, cost=LIBM,
      grad=lambda x, dy: -dy / sqrt((1 - x) * (1 + x)), second_derivative=lambda x: -x * (1 - x * x) ** -1.5)
unary("Atan", "The arctangent of X.", vmath.atan, reference=np.arctan, cost=LIBM,
      grad=lambda x, dy: dy / (1 + x * x), second_derivative=lambda x: -2 * x * (1 + x * x) ** -2)
unary("Sinh", "The hyperbolic sine of X.", vmath.sinh, reference=np.sinh, cost=LIBM,
      grad=lambda dy, x: dy * vmath.cosh(x), second_derivative=lambda x: x.Sinh())
unary("Cosh", "The hyperbolic cosine of X.", vmath.cosh, reference=np.cosh, cost=LIBM,
      grad=lambda dy, x: dy * vmath.sinh(x), second_derivative=lambda x: x.Cosh())
# fmt: on


@pointwise(
    lambda x, scale: x * scale,
    chain=lambda dy, scale: dy * scale,
    reference=np.multiply,
    samples=[Sample((19,), scale=-1.5), Sample((), scale=2)],
)
def Scale(X: Spec, *, scale: float = 1.0) -> Spec:
    """X times `scale`."""
    return X.like()


@pointwise(
    lambda x, min, max: minimum(maximum(x, min), max),
    grad=lambda y, dy, min, max: where((y > min) & (y < max), dy, 0),
    reference=lambda x, min, max: np.clip(x.astype(np.float64), min, max).astype(x.dtype),
    samples=[Sample((19,), min=-0.5, max=1.0), Sample((4,), min=0)],
)
def Clip(X: Spec, *, min: float = -sys.float_info.max, max: float = sys.float_info.max) -> Spec:
    """X, held between `min` and `max`. These default to the largest finite numbers of its type."""
    return X.like()


@pointwise(
    lambda x, eps: vmath.log(minimum(maximum(x, eps), 1 - eps) / (1 - minimum(maximum(x, eps), 1 - eps))),
    grad=lambda x, dy, eps: where((x < eps) | (x > 1 - eps), 0, dy / (x * (1 - x))),
    second_derivative=lambda x, eps: (2 * x - 1) * x.LogitGradient(1, eps=eps) ** 2,
    reference=lambda x, eps: -np.log(1 / np.clip(x, eps, 1 - eps) - 1),
    domain=functools.partial(uniform, low=0.1, high=0.9),
    samples=[Sample(np.array([-1, 0.1, 0.3, 0.6, 0.9], np.float32), eps=0.25), Refused((3,), eps=0.5, says="eps")],
    cost=POLYNOMIAL,
)
def Logit(X: Spec, *, eps: float = 1e-6) -> Spec:
    """log(p / (1 - p)), where p is X held between `eps` and `1 - eps`."""
    if not 0 < eps < 0.5:
        raise OperatorError(f"eps must be above 0 and below 0.5, not {eps}")
    return X.like()


@pointwise(
    lambda x, value: where(x == x, x, value),
    chain=lambda x, dy: x.EQ(x).Where(dy, dy.filled(0)),
    reference=lambda x, value: np.where(np.isnan(x), value, x),
    samples=[Sample(np.array([1, np.nan, -2], np.float32), value=3.0)],
)
def ReplaceNaN(X: Spec, *, value: float = 0.0) -> Spec:
    """X, with `value` in place of each NaN."""
    return X.like()
