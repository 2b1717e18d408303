"""Quantized sums and activations. Each works on the real values, and rounds once."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from netbrew.ops._cpu import nearest_level
from netbrew.ops._library.activation.softmax import Softmax
from netbrew.ops._library.int8._levels import Levels, levels, lowering_of, quantized, real, to
from netbrew.ops._library.int8.conversion import floats_like, to_floats, to_levels
from netbrew.ops.kit import (
    QUANTIZED,
    Array,
    Flat,
    OperatorError,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    inline,
    kernel,
    operator,
    same_shape,
)
from netbrew.ops.vector.simd import LANES, Vec, convert, load, store, where
from netbrew.proto import quantize

PROBABILITY_SCALE = 1 / 256  # the scale of one, unless Y_scale says otherwise
_SHAPE = (2, 3, 4, 5)

_pointwise = partial(operator, types=QUANTIZED, any_layout=True, inplace={"Y": "X"})


@inline
def _centred(X: Flat, at: int, count: int, zero_point: int) -> Vec:
    return convert(convert(load(X, at, count), np.int32) - zero_point, np.float32)


def _ratio(X: Tensor, Y: Tensor) -> float:
    """Y's steps in one of X's."""
    ratio = levels(X).scale / levels(Y).scale
    if ratio > 2**100:
        raise OperatorError(f"the scale of {X} is over 2^100 times Y_scale")
    return ratio


@kernel(split="Y")
def _add(
    A: Flat, B: Flat, Y: Flat, a_ratio: float, a_zero: int, b_ratio: float, b_zero: int,
    zero_point: int, least: int, start: int, stop: int,
) -> None:  # fmt: skip
    for i in range(start, stop, LANES):
        steps = _centred(A, i, stop - i, a_zero) * a_ratio + _centred(B, i, stop - i, b_zero) * b_ratio
        store(Y, i, nearest_level(steps, zero_point, least), stop - i)


def _define_sum(name: str, doc: str, relu: bool) -> None:
    def lower(steps: Steps, A: Tensor, B: Tensor, Y: Tensor) -> None:
        terms = _ratio(A, Y), levels(A).zero_point, _ratio(B, Y), levels(B).zero_point
        steps.run(_add, A, B, Y, *terms, levels(Y).zero_point, levels(Y).zero_point * relu)

    @_pointwise(
        name,
        doc,
        lower=lower,
        inplace={"Y": "A B"},
        reference=lambda A, B, out: quantize(np.maximum(real(A) + real(B), 0 if relu else -np.inf), out.dtype()),
        samples=[
            Sample(quantized(_SHAPE), quantized(_SHAPE, 0.03, 7), **to(0.07, 90)),
            Sample(quantized((3,)), quantized((3,)), **to()),
            Refused(quantized((3,)), quantized((2, 3)), says="same shape"),
        ],
    )
    def _(A: Spec, B: Spec, *, out: Levels) -> Spec:
        return same_shape(A, B).like(dtype=out.dtype())


for _name in "Int8Add", "Int8Sum":
    _define_sum(_name, "The sum of two quantized tensors of one shape.", relu=False)
    _define_sum(f"{_name}Relu", f"{_name}, and then Relu.", relu=True)


@kernel(split="Y")
def _rectify(X: Flat, Y: Flat, above: float, below: float, x_zero: int, zero_point: int, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        x = _centred(X, i, stop - i, x_zero)
        store(Y, i, nearest_level(where(x > 0, x * above, x * below), zero_point, 0), stop - i)


def rectify(steps: Steps, X: Tensor, Y: Tensor, alpha: float = 0) -> None:
    steps.run(_rectify, X, Y, _ratio(X, Y), _ratio(X, Y) * alpha, levels(X).zero_point, levels(Y).zero_point)


def _rectified(X: Array, out: Levels, alpha: float = 0) -> Array:
    return quantize(np.where(real(X) > 0, 1, alpha) * real(X), out.dtype(*levels(X)))


@_pointwise(
    lower=rectify, reference=_rectified, samples=[Sample(quantized(_SHAPE)), Sample(quantized((9,)), **to(0.03, 0))]
)
def Int8Relu(X: Spec, *, out: Levels) -> Spec:
    """Relu for a quantized tensor. By default Y has the scale and zero point of X."""
    return X.like(dtype=out.dtype(*levels(X)))


@_pointwise(
    lower=rectify,
    reference=_rectified,
    samples=[
        Sample(quantized(_SHAPE), alpha=0.2, **to(0.03, 50)),
        Refused(quantized((2,)), alpha=np.inf, says="finite"),
    ],
)
def Int8LeakyRelu(X: Spec, *, alpha: float = 0.01, out: Levels) -> Spec:
    """LeakyRelu for a quantized tensor. By default Y has the scale and zero point of X."""
    if not math.isfinite(alpha):
        raise OperatorError(f"alpha must be finite, not {alpha}")
    return X.like(dtype=out.dtype(*levels(X)))


@kernel(split="Y")
def _look_up(X: Flat, table: Flat, Y: Flat, start: int, stop: int) -> None:
    for i in range(start, stop):
        Y[i] = table[X[i]]


@_pointwise(
    reference=lambda X, out: quantize(1 / (1 + np.exp(-real(X))), out.dtype(PROBABILITY_SCALE)),
    samples=[Sample(quantized(_SHAPE)), Sample(quantized((9,), 20.0), **to(0.01, 5))],
)
def Int8Sigmoid(X: Spec, *, out: Levels) -> Spec:
    """Sigmoid for a quantized tensor. By default Y has the scale 1/256 and the zero point 0."""
    return X.like(dtype=out.dtype(PROBABILITY_SCALE))


@Int8Sigmoid.lowering
def _(steps: Steps, X: Tensor, Y: Tensor) -> None:
    every_value = real(np.arange(256, dtype=np.uint8).view(X.dtype))
    table = quantize((1 + np.tanh(every_value / 2)) / 2, Y.dtype)
    steps.run(_look_up, X, table.view(np.uint8), Y, cost=4 * Y.size)


@operator(
    types=QUANTIZED,
    inplace={"Y": "X"},
    samples=[Sample(quantized((3, 2, 9))), Sample(quantized((2, 3, 4)), axis=2), Sample(quantized((0, 3)))],
)
def Int8Softmax(X: Spec, *, axis: int = 1, out: Levels) -> Spec:
    """Softmax for a quantized tensor. By default Y has the scale 1/256 and the zero point 0."""
    X.axis(axis)
    return X.like(dtype=out.dtype(PROBABILITY_SCALE))


@Int8Softmax.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, axis: int) -> None:
    values = floats_like(steps, X)
    to_floats(steps, X, values)
    lowering_of(Softmax)(steps, values, values, axis)
    to_levels(steps, values, Y)


@Int8Softmax.in_numpy
def _(X: Array, axis: int, out: Levels) -> Array:
    grown = np.exp(real(X))
    return quantize(grown / grown.sum(tuple(range(axis, X.ndim)), keepdims=True), out.dtype(PROBABILITY_SCALE))
