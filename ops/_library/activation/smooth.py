"""Smooth activations: the sigmoids, and X times one of them."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._library.elementwise.formula import Term
from netbrew.ops._library.elementwise.pointwise import POLYNOMIAL, pointwise, unary
from netbrew.ops.kit import Array, Sample, Spec, inline
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import Vec, minimum

# fmt: off
unary("Sigmoid", "1 / (1 + exp(-X)).", vmath.sigmoid, reference=lambda x: 1 / (1 + np.exp(-x)), cost=POLYNOMIAL,
      grad=lambda y, dy: dy * y * (1 - y), second_derivative=lambda y: 1 - 2 * y)
unary("Tanh", "The hyperbolic tangent of X.", vmath.tanh, reference=np.tanh, cost=POLYNOMIAL,
      grad=lambda y, dy: dy * (1 - y * y), second_derivative=lambda y: -2 * y)
unary("Softplus", "log(1 + exp(X)).", vmath.softplus, reference=lambda x: np.logaddexp(0, x), cost=POLYNOMIAL,
      grad=lambda y, dy: -dy * vmath.expm1(-y), second_derivative=lambda y: (-y).Exp())
unary("Softsign", "X / (1 + |X|).", lambda x: x / (1 + abs(x)), reference=lambda x: x / (1 + abs(x)),
      grad=lambda x, dy: dy / ((1 + abs(x)) * (1 + abs(x))),
      second_derivative=lambda x: -2 * x.Sign() * (1 + x.Abs()) ** -3)
# fmt: on


def _swish_gradient(x: Vec, y: Vec, dy: Vec) -> Vec:
    gate = vmath.sigmoid(x)
    return dy * gate * (1 + x * (1 - gate))


def _swish_second_derivative(x: Term) -> Term:
    gate = x.Sigmoid()
    return gate * (1 - gate) * (2 + x * (1 - 2 * gate))


unary(
    "Swish",
    "X sigmoid(X).",
    lambda x: x * vmath.sigmoid(x),
    grad=_swish_gradient,
    second_derivative=_swish_second_derivative,
    reference=lambda x: x / (1 + np.exp(-x)),
    cost=POLYNOMIAL,
)


@inline
def _mish_gate(x: Vec) -> tuple[Vec, Vec]:
    """tanh(softplus(x)), and x times its derivative, out of one exponential."""
    x = minimum(x, 20)  # from there on the gate is 1
    grown = vmath.exp(x)
    above = grown * (grown + 2)
    return above / (above + 2), 4 * x * grown * (grown + 1) / ((above + 2) * (above + 2))


def _mish_gradient(x: Vec, y: Vec, dy: Vec) -> Vec:
    gate, change = _mish_gate(x)
    return dy * (gate + change)


def _mish_second_derivative(x: Term) -> Term:
    gate, sigmoid = x.Softplus().Tanh(), x.Sigmoid()
    return (1 - gate * gate) * sigmoid * (2 + x * (1 - sigmoid * (1 + 2 * gate)))


unary(
    "Mish",
    "X tanh(softplus(X)).",
    lambda x: x * _mish_gate(x)[0],
    grad=_mish_gradient,
    second_derivative=_mish_second_derivative,
    reference=lambda x: x * np.tanh(np.logaddexp(0, x)),
    cost=POLYNOMIAL,
)

# The fast Gelu's gate is sigmoid(_LINEAR x + _CUBIC x³).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@inline
def _gelu_gate(x: Vec, fast_gelu: float) -> Vec:
    """The gate and its derivative."""
    if not fast_gelu:
        return vmath.normal(x)
    gate = vmath.sigmoid(x * (_LINEAR + _CUBIC * x * x))
    return gate, gate * (1 - gate) * (_LINEAR + 3 * _CUBIC * x * x)


def _gelu_gradient(dy: Vec, x: Vec, fast_gelu: float) -> Vec:
    gate, slope = _gelu_gate(x, fast_gelu)
    return dy * (gate + x * slope)


def _gelu_second_derivative(x: Term, fast_gelu: bool) -> Term:
    square = x * x
    if not fast_gelu:
        return 1 / math.sqrt(2 * math.pi) * (-0.5 * square).Exp() * (2 - square)
    gate, rate = (x * (_LINEAR + _CUBIC * square)).Sigmoid(), _LINEAR + 3 * _CUBIC * square
    return gate * (1 - gate) * (2 * rate + 6 * _CUBIC * square + x * rate * rate * (1 - 2 * gate))


def _gelu_in_numpy(x: Array, fast_gelu: bool) -> Array:
    if fast_gelu:
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * (1 + np.vectorize(math.erf, "d")(x / math.sqrt(2))), x.dtype)


@pointwise(
    lambda x, fast_gelu: x * _gelu_gate(x, fast_gelu)[0],
    grad=_gelu_gradient,
    second_derivative=_gelu_second_derivative,
    reference=_gelu_in_numpy,
    samples=[Sample((19,), fast_gelu=1)],
    cost=POLYNOMIAL,
)
def Gelu(X: Spec, *, fast_gelu: bool = False) -> Spec:
    """X times the normal distribution function of X. With `fast_gelu`, a tanh approximates that function."""
    return X.like()
