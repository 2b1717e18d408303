"""Fills with random numbers."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._cpu import COUNTERS, below, blocks, first_element, normals, unit, words
from netbrew.ops._library.fill.extent import Extent
from netbrew.ops.kit import (
    ANY,
    Flat,
    Kernel,
    OperatorError,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    dtypes,
    kernel,
    no_gradient,
    operator,
)
from netbrew.ops.vector.simd import LANES, minimum, store

_random_fill = partial(operator, inplace={"Y": "X"}, gradient=no_gradient, pure=False)


@kernel(split="work")
def _uniform(Y: Flat, low: float, high: float, seed: int, rng_counter: Flat, work: int, start: int, stop: int) -> None:
    for counter in range(start * COUNTERS, stop * COUNTERS, LANES):
        at = first_element(counter)
        for bits in words(seed, rng_counter[0], counter):
            store(Y, at, minimum(low + unit(bits) * (high - low), high), len(Y) - at)
            at += COUNTERS


@kernel(split="work")
def _integers(Y: Flat, low: int, high: int, seed: int, rng_counter: Flat, work: int, start: int, stop: int) -> None:
    for counter in range(start * COUNTERS, stop * COUNTERS, LANES):
        at = first_element(counter)
        upper, lower = words(seed, rng_counter[0], counter), words(seed, rng_counter[0], counter + 2**62)
        for word in range(4):
            store(Y, at, below(high - low + 1, upper[word], lower[word]) + low, len(Y) - at)
            at += COUNTERS


@kernel(split="work")
def _gaussian(Y: Flat, mean: float, std: float, seed: int, rng_counter: Flat, work: int, start: int, stop: int) -> None:
    for counter in range(start * COUNTERS, stop * COUNTERS, LANES):
        at = first_element(counter)
        bits = words(seed, rng_counter[0], counter)
        for word in range(0, 4, 2):
            for normal in normals(bits[word], bits[word + 1]):
                store(Y, at, mean + std * normal, len(Y) - at)
                at += COUNTERS


def _draw(steps: Steps, distribution: Kernel, Y: Tensor, *parameters: float) -> None:
    steps.run(distribution, Y, *parameters, steps.seed, steps.rng_counter(), blocks(Y.size), cost=3 * Y.size)


def _bounds(low: Spec | None, high: Spec | None, least: float, most: float) -> tuple[Any, Any]:
    """The range, from the two inputs if they are given and from the arguments if not."""
    if low is None:
        if not least <= most:
            raise OperatorError(f"min={least:g} must not be above max={most:g}")
        return least, most
    if high is None:
        raise OperatorError("takes both bounds as inputs, or neither")
    for bound in low, high:
        bound.require_size(1)
    return low.values().item(), high.values().item()


def _between(shape: Shape, least: float, most: float, dtype: DTypeLike) -> Spec:
    if least > most and not shape:
        raise ShapeError(f"there is no number from {least:g} to {most:g}")
    return Spec((0, *shape[1:]) if least > most else shape, dtype)


@_random_fill(
    types={"X": ANY, "low high": dtypes("float32")},
    lower=lambda steps, Y, low, high, min, max: _draw(steps, _uniform, Y, *_bounds(low, high, min, max)),
    samples=[
        Sample(shape=[3, 70], min=-1.0, max=2.0),
        Sample((2, 3), np.array(1, np.float32), np.array(3, np.float32)),
        Refused(shape=[2], min=2.0, says="above max"),
        Refused(shape=[2], max=np.inf, says="too wide"),
    ],
)
def UniformFill(
    X: Spec | None = None,
    low: Spec | None = None,
    high: Spec | None = None,
    *,
    extent: Extent,
    min: float = 0.0,
    max: float = 1.0,
) -> Spec:
    """float32 drawn evenly from `min` to `max`. The shape is found as in ConstantFill.

    The inputs `low` and `high` replace the arguments. If `low` is above `high`, the output's first size is 0.
    """
    least, most = _bounds(low, high, min, max)
    if not most - least <= float(np.finfo(np.float32).max):
        raise OperatorError(f"the range from {least:g} to {most:g} is too wide for float32")
    return _between(extent.of(X), least, most, np.float32)


@_random_fill(
    types={"X": ANY, "low high": dtypes("int32")},
    lower=lambda steps, Y, low, high, min, max: _draw(steps, _integers, Y, *_bounds(low, high, min, max)),
    samples=[
        Sample(shape=[3, 70], min=-3, max=4),
        Sample((2, 3), np.array(5, np.int32), np.array(3, np.int32)),
        Refused(shape=[2], max=2**31, says="int32"),
    ],
)
def UniformIntFill(
    X: Spec | None = None,
    low: Spec | None = None,
    high: Spec | None = None,
    *,
    extent: Extent,
    min: int = 0,
    max: int = 1,
) -> Spec:
    """UniformFill for int32. Both bounds are included."""
    least, most = _bounds(low, high, min, max)
    if least < -(2**31) or most >= 2**31:
        raise OperatorError(f"the range from {least} to {most} is too wide for int32")
    return _between(extent.of(X), least, most, np.int32)


@_random_fill(
    types=ANY,
    lower=lambda steps, Y, mean, std: _draw(steps, _gaussian, Y, mean, std),
    samples=[Sample(shape=[3, 70], mean=1.0, std=0.1), Sample((0, 2)), Refused(shape=[2], std=-1.0, says="negative")],
)
def GaussianFill(X: Spec | None = None, *, extent: Extent, mean: float = 0.0, std: float = 1.0) -> Spec:
    """float32 drawn from a normal distribution. The shape is found as in ConstantFill."""
    if not std >= 0:
        raise OperatorError(f"std must not be negative, but is {std:g}")
    return Spec(extent.of(X))


def _weights(shape: Shape, least_rank: int) -> Spec:
    Y = Spec(shape, label="the shape")
    Y.require_rank(least_rank)
    return Y


def _fan(Y: Tensor, without_axis: int) -> int:
    return Y.size // Y.shape[without_axis] if Y.size else 1


@_random_fill(
    types=ANY,
    samples=[Sample(shape=[4, 3, 3, 3]), Sample(shape=[0, 3]), Refused(says="rank")],
)
def XavierFill(X: Spec | None = None, *, extent: Extent) -> Spec:
    """Weights drawn evenly with mean 0 and variance 1 / fan-in, which is the product of all sizes but the first."""
    return _weights(extent.of(X), 1)


@XavierFill.lowering
def _(steps: Steps, Y: Tensor) -> None:
    bound = math.sqrt(3 / _fan(Y, 0))
    _draw(steps, _uniform, Y, -bound, bound)


@_random_fill(
    types=ANY,
    lower=lambda steps, Y: _draw(steps, _gaussian, Y, 0, math.sqrt(2 / _fan(Y, 1))),
    samples=[Sample(shape=[4, 3, 3, 3]), Sample(shape=[3, 0]), Refused(shape=[3], says="rank")],
)
def MSRAFill(X: Spec | None = None, *, extent: Extent) -> Spec:
    """Normal weights with mean 0 and variance 2 / fan-out, which is the product of all sizes but the second."""
    return _weights(extent.of(X), 2)
