"""Normalize and NormalizeL1, which scale the vectors along an axis to a length of 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netbrew.ops._library.norm._second_order import Standardizing
from netbrew.ops.kit import (
    Array,
    Backward,
    Cube,
    Flat,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    inline,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, convert, load, maximum, splat, sqrt, store, total, where, zeros

Function = Callable[..., Any]

_SHORTEST = 1e-12
_SAMPLES = [Sample((3, 19)), Sample((2, 3, 18), axis=1), Sample((0, 4)), Refused((3, 4), axis=2, says="out of range")]


def _lowering(term: Function, inverse: Function, slope: Function) -> Function:
    """Y is x times `inverse` of the sum of `term(x)`. `slope(x, sum, inverse)` is the length's derivative by x."""

    @kernel(split="work")
    def to_unit_length(X: Cube, dY: Flat, result: Flat, work: int, start: int, stop: int) -> None:
        """Y, or dX if there is a dY. The lanes run along one vector if that is contiguous, and else across several."""
        _, size, inner = X.shape
        strips, step = -(-inner // LANES), inner if inner > 1 else LANES
        outer, strip = divmod(start, strips)
        for _ in range(start, stop):
            begin, end = outer * size * inner + strip * LANES, (outer + 1) * size * inner
            lanes = inner - strip * LANES if inner > 1 else LANES
            summed = dot = zeros(np.float64)
            for i in range(begin, end, step):
                x = convert(load(X, i, min(lanes, end - i)), np.float64)
                summed += term(x)
                if len(dY):
                    dot += x * convert(load(dY, i, min(lanes, end - i)), np.float64)
            if inner == 1:
                summed, dot = splat(total(summed), np.float64), splat(total(dot), np.float64)
            factor = inverse(summed)
            for i in range(begin, end, step):
                count = min(lanes, end - i)
                x = convert(load(X, i, count), np.float64)
                if len(dY):
                    x = convert(load(dY, i, count), np.float64) - dot * factor * slope(x, summed, factor)
                store(result, i, x * factor, count)
            outer, strip = (outer, strip + 1) if strip + 1 < strips else (outer + 1, 0)

    def lower(
        steps: Steps, X: Tensor, axis: int, Y: Tensor | None = None, dY: Tensor | None = None, dX: Tensor | None = None
    ) -> None:
        result = Y or dX
        if result and result.size and result.wanted:
            axis = X.axis(axis)
            outer, inner = math.prod(X.shape[:axis]), math.prod(X.shape[axis + 1 :])
            work = outer * -(-inner // LANES)
            steps.run(to_unit_length, X.reshape(outer, -1, inner), dY, result, work, cost=4 * X.size)

    return lower


_lower_l2 = _lowering(
    term=inline(lambda x: x * x),
    inverse=inline(lambda summed: 1 / maximum(sqrt(summed), _SHORTEST)),
    slope=inline(lambda x, summed, factor: where(summed < _SHORTEST**2, 0, x * factor)),
)
_lower_l1 = _lowering(
    term=inline(lambda x: abs(x)),
    inverse=inline(lambda summed: where(summed == 0, 0, 1 / summed)),
    slope=inline(lambda x, summed, factor: where(x > 0, 1, where(x < 0, -1, x))),
)


def _divided(X: Array, length: Array) -> Array:
    return np.asarray(X / np.maximum(length, _SHORTEST))


@operator(
    lower=_lower_l2,
    inplace={"Y": "X"},
    reference=lambda X, axis: _divided(X, np.linalg.norm(X, axis=axis, keepdims=True)),
    samples=_SAMPLES,
)
def Normalize(X: Spec, *, axis: int = -1) -> Spec:
    """Each vector along `axis` divided by its Euclidean length, or by 1e-12 if it is shorter than that."""
    X.axis(axis)
    return X.like()


@operator(
    lower=_lower_l1,
    inplace={"Y": "X"},
    reference=lambda X, axis: _divided(X, abs(X).sum(axis=axis, keepdims=True)),
    samples=_SAMPLES,
)
def NormalizeL1(X: Spec, *, axis: int = -1) -> Spec:
    """Each vector along `axis` divided by the sum of its magnitudes. A vector of zeros stays as it is."""
    X.axis(axis)
    return X.like()


def _second_order(g: Backward, X: Ref, dY: Ref, ddX: Ref, axis: int) -> tuple[Ref, Ref]:
    unit = Standardizing(g, X, lambda v: g.ReduceSum(v, axes=[axis]), _SHORTEST**2, centred=False)
    return unit.second_derivative(ddX, dY), g.NormalizeGradient(X, ddX, inherit=True)


gradient_operator(Normalize, "X dY", "dX", lower=_lower_l2, gradient=_second_order, inplace={"dX": "dY"})
gradient_operator(NormalizeL1, "X dY", "dX", lower=_lower_l1, inplace={"dX": "dY"})
