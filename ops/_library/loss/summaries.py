"""One number for a whole batch: its mean loss, its accuracy and its perplexity."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.reduce.statistics import MEAN
from netbrew.ops._library.reduce.whole import reduce_all, spread_all, through_slope
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Flat,
    GradientOp,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    check_indices,
    integers,
    kernel,
    no_gradient,
    operator,
    uniform,
)
from netbrew.ops.vector.simd import LANES, convert, iota, load, total, where, zeros
from netbrew.ops.vector.vmath import log


@operator(
    lower=lambda steps, X, Y: reduce_all(steps, MEAN, X, Y),
    gradient=GradientOp(reads="X dY", writes="dX"),
    reference=lambda X: X.sum() / max(X.size, 1),
    samples=[Sample((3, 19)), Sample(()), Sample((0,))],
)
def AveragedLoss(X: Spec) -> Spec:
    """The mean of all elements as a scalar, or 0 if there are none."""
    return X.like(())


@operator(outputs="dX", lower=lambda steps, X, dY, dX: spread_all(steps, MEAN, X, dY, dX), gradient=through_slope)
def AveragedLossGradient(X: Spec, dY: Spec) -> Spec:
    """The gradient of AveragedLoss."""
    dY.require_size(1)
    return X.like()


@kernel(split="X")
def _hits(X: Rows, label: Flat, hits: Flat, top_k: int, start: int, stop: int) -> None:
    classes = X.shape[1]
    for row in range(start, stop):
        score, ahead = X[row, label[row]], zeros(np.int32)
        for column in range(0, classes, LANES):
            x = load(X, row * classes + column, classes - column)
            beats = (x > score) | ((x == score) & (iota() < label[row] - column))
            ahead += convert(beats & (iota() < classes - column), ahead)
        hits[row] = total(ahead) < top_k and not math.isnan(score)


@operator(
    types={"X": FLOATS, "label": INDICES},
    gradient=no_gradient,
    samples=[
        Sample((9, 19), integers((9,), 0, 19), top_k=7),
        Sample(np.ones((4, 2), np.float32), np.array([[0], [1], [0], [0]], np.int64)),
        Refused((2, 3), np.array([0, 3], np.int32), says="holds 3 at position 1"),
        Refused((2, 3), (2,), says="astype(np.int32)"),
    ],
)
def Accuracy(X: Spec, label: Spec, *, top_k: int = 1) -> Spec:
    """The fraction of X's rows whose label is among their `top_k` highest scores. A tie goes to the earlier class."""
    X.require_rank(2, 2)
    label.require_size(X.shape[0], f"to give one label for each row of {X}")
    return X.like(())


@Accuracy.lowering
def _(steps: Steps, X: Tensor, label: Tensor, Y: Tensor, top_k: int) -> None:
    if not label.size:
        moves.fill(steps, Y, np.nan)
        return
    check_indices(steps, label, X.shape[1], f"classes of {X}")
    hits = steps.scratch((label.size,), X.dtype)
    steps.run(_hits, X, label, hits, top_k)
    reduce_all(steps, MEAN, hits, Y)


@Accuracy.in_numpy
def _(X: Array, label: Array, top_k: int) -> Array:
    return np.asarray((np.argsort(-X, kind="stable")[:, : max(top_k, 0)] == label.reshape(-1, 1)).any(1).mean())


@kernel
def _perplexity(X: Flat, Y: Flat) -> None:
    logs = zeros(np.float64)
    for i in range(0, len(X), LANES):
        logs += convert(log(where(iota() < min(len(X) - i, LANES), load(X, i, len(X) - i), 1)), logs)
    Y[0] = math.exp(-total(logs) / max(len(X), 1))


@operator(
    kernel=_perplexity,
    gradient=lambda g, X, Y, dY: g.Div(g.AveragedLossGradient(X, g.Negative(g.Mul(dY, Y))), X),
    reference=lambda X: np.prod(X ** (-1 / max(X.size, 1))),
    samples=[Sample(uniform((19,), 0.1, 1)), Sample((0,)), Refused((2, 3), says="one probability")],
)
def Perplexity(X: Spec) -> Spec:
    """One over the geometric mean of X, which holds the probability given to each example's true label."""
    X.require_size(X.fold(1)[0], "to give one probability for each example")
    return X.like(())
