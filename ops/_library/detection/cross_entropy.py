"""SigmoidCrossEntropyLoss, which trains objectness scores and masks."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.detection._losses import Divisor, add_up, term_gradient
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Flat,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    check_indices,
    gradient_operator,
    integers,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, convert, load, store, where
from netbrew.ops.vector.vmath import sigmoid, softplus


@kernel
def _count_used(targets: Flat, count: Flat) -> None:
    used = 0
    for target in targets:
        used += target >= 0
    count[0] = used


@kernel(split="X")
def _terms(X: Flat, targets: Flat, terms: Flat, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        x = load(X, i, stop - i)
        target = convert(load(targets, i, stop - i), x)
        store(terms, i, where(target < 0, 0, softplus(where(target > 0, -x, x))), stop - i)


@kernel(split="X")
def _slopes(X: Flat, targets: Flat, dterm: Flat, dX: Flat, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        x = load(X, i, stop - i)
        target = convert(load(targets, i, stop - i), x)
        miss = sigmoid(where(target > 0, -x, x)) * dterm[0]
        store(dX, i, where(target < 0, 0, where(target > 0, -miss, miss)), stop - i)


def _checked_divisor(steps: Steps, targets: Tensor, normalize: bool) -> Divisor:
    check_indices(steps, targets.reshape(-1), 2, "classes, or -1 to ignore it", low=-1)
    if not normalize:
        return (1,)
    count = steps.scratch((1,), np.int64)
    steps.run(_count_used, targets, count)
    return count


@operator(
    outputs="loss",
    types={"X dloss": FLOATS, "targets": INDICES},
    samples=[
        Sample((2, 3, 4, 3), integers((2, 3, 4, 3), -1, 2), scale=0.5),
        Sample((2, 2, 3, 3), integers((2, 18), -1, 2), normalize=0),
        Sample((3,), np.full(3, -1, np.int32)),
        Sample((0, 3), np.empty((0, 3), np.int32)),
        Refused((2,), np.array([0, 2], np.int32), says="holds 2 at position 1"),
        Refused((2,), np.zeros(3, np.int32), says="a target for each"),
    ],
)
def SigmoidCrossEntropyLoss(X: Spec, targets: Spec, *, scale: float = 1.0, normalize: bool = True) -> Spec:
    """`scale` times the mean cross-entropy of sigmoid(X) against `targets`, or with `normalize=0` the sum.

    A target is 0 or 1, or -1 to leave its element out. `targets` may have any shape with as many elements as X.
    """
    targets.require_size(X.size, f"to give a target for each element of {X}")
    return X.like(())


@SigmoidCrossEntropyLoss.lowering
def _(steps: Steps, X: Tensor, targets: Tensor, loss: Tensor, scale: float, normalize: bool) -> None:
    divisor, terms = _checked_divisor(steps, targets, normalize), steps.scratch((X.size,), X.dtype)
    steps.run(_terms, X.reshape(-1), targets, terms, cost=16 * X.size)
    add_up(steps, terms, divisor, scale, loss)


@SigmoidCrossEntropyLoss.in_numpy
def _(X: Array, targets: Array, scale: float, normalize: bool) -> Array:
    x, targets = X.ravel(), targets.ravel()
    terms = np.concatenate([np.logaddexp(0, -x[targets == 1]), np.logaddexp(0, x[targets == 0])])
    return np.asarray(terms.sum() / (max(len(terms), 1) if normalize else 1) * scale)


def _lower_gradient(
    steps: Steps, X: Tensor, targets: Tensor, dloss: Tensor, dX: Tensor, scale: float, normalize: bool
) -> None:
    dterm = term_gradient(steps, dloss, _checked_divisor(steps, targets, normalize), scale)
    steps.run(_slopes, X.reshape(-1), targets, dterm, dX, cost=8 * X.size)


gradient_operator(SigmoidCrossEntropyLoss, reads="X targets dloss", writes="dX", lower=_lower_gradient)
