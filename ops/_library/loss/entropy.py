"""Cross-entropies of probabilities that a Softmax has already made."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.reduce.statistics import again
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Backward,
    Flat,
    Ref,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    check_indices,
    gradient_operator,
    inline,
    integers,
    kernel,
    operator,
    positive,
)
from netbrew.ops.vector.simd import LANES, convert, load, maximum, store, total, zeros
from netbrew.ops.vector.vmath import log

TINY = 1e-20  # smaller probabilities count as this one


def _row_count(X: Spec) -> int:
    """The number of rows of probabilities. A vector is one row."""
    X.require_rank(1)
    return X.shape[0] if X.ndim > 1 else 1


def _rows(X: Tensor) -> Tensor:
    return X.reshape(*X.fold(1 if X.ndim > 1 else 0))


def _matrix(X: Array) -> Array:
    return X.reshape(Spec.of(X).fold(1 if X.ndim > 1 else 0))


def _second_order(g: Backward, X: Ref, label: Ref, dY: Ref, dX: Ref, ddX: Ref) -> list[Ref]:
    of_x = g.Negative(g.Div(g.Mul(ddX, dX), g.Clip(X, min=TINY)))
    return [of_x, None, g.SumReduceLike(g.DotProduct(ddX, again(g, X, label, g.filled(dY, 1))), dY)]


@inline
def _floored(probability: float) -> float:
    return TINY if probability < TINY else probability


@kernel(split="X")
def _label_entropy(X: Rows, label: Flat, Y: Flat, start: int, stop: int) -> None:
    for row in range(start, stop):
        Y[row] = -math.log(_floored(X[row, label[row]]))


@kernel(split="X")
def _label_entropy_gradient(X: Rows, label: Flat, dY: Flat, dX: Rows, start: int, stop: int) -> None:
    for row in range(start, stop):
        dX[row, label[row]] = -dY[row] / _floored(X[row, label[row]])


@operator(
    types={"X": FLOATS, "label": INDICES},
    reference=lambda X, label: -np.log(_matrix(X)[np.arange(label.size), label.ravel()].clip(TINY)),
    samples=[
        Sample(positive((3, 19)), integers((3,), 0, 19)),
        Sample(positive((4,)), integers((1, 1), 0, 4, np.int64)),
        Sample((0, 3), integers((0,), 0, 3)),
        Refused((2, 3), np.array([0, -1], np.int32), says="holds -1 at position 1"),
        Refused((2, 3), (2,), says="astype(np.int32)"),
    ],
)
def LabelCrossEntropy(X: Spec, label: Spec) -> Spec:
    """Minus the logarithm of the probability that each row of X gives to its label, which counts as at least 1e-20."""
    label.require_size(_row_count(X), f"to give one label for each row of {X}")
    return X.like((label.size,))


@LabelCrossEntropy.lowering
def _(steps: Steps, X: Tensor, label: Tensor, Y: Tensor) -> None:
    check_indices(steps, label, _rows(X).shape[1], f"classes of {X}")
    steps.run(_label_entropy, _rows(X), label, Y, cost=64 * Y.size)


@gradient_operator(LabelCrossEntropy, "X label dY", "dX", gradient=_second_order).lowering
def _(steps: Steps, X: Tensor, label: Tensor, dY: Tensor, dX: Tensor) -> None:
    check_indices(steps, label, _rows(X).shape[1], f"classes of {X}")
    moves.fill(steps, dX, 0)
    steps.run(_label_entropy_gradient, _rows(X), label, dY, _rows(dX), cost=16 * dY.size)


@kernel(split="X")
def _entropy(X: Rows, label: Flat, Y: Flat, start: int, stop: int) -> None:
    for row in range(start, stop):
        sums, end = zeros(np.float64), (row + 1) * X.shape[1]
        for i in range(row * X.shape[1], end, LANES):
            sums -= convert(load(label, i, end - i) * log(maximum(load(X, i, end - i), TINY)), sums)
        Y[row] = total(sums)


@kernel(split="X")
def _entropy_gradient(X: Rows, label: Flat, dY: Flat, dX: Flat, start: int, stop: int) -> None:
    for row in range(start, stop):
        end = (row + 1) * X.shape[1]
        for i in range(row * X.shape[1], end, LANES):
            store(dX, i, -dY[row] * load(label, i, end - i) / maximum(load(X, i, end - i), TINY), end - i)


@operator(
    lower=lambda steps, X, label, Y: steps.run(_entropy, _rows(X), label, Y, cost=8 * X.size),
    reference=lambda X, label: -(_matrix(label) * np.log(_matrix(X).clip(TINY))).sum(1),
    samples=[
        Sample(positive((3, 19)), positive((3, 19))),
        Sample(positive((4,)), positive((1, 4))),
        Sample((0, 3), (0, 3)),
        Refused((2, 3), (2,), says="LabelCrossEntropy"),
    ],
)
def CrossEntropy(X: Spec, label: Spec) -> Spec:
    """Minus the sum of label * log(X) over each row, where X counts as at least 1e-20."""
    rows = _row_count(X)
    if label.shape != X.shape and (label.shape[:1], label.size) != ((rows,), X.size):
        raise ShapeError(f"{label} must have the shape of {X}", "For classes' numbers, use LabelCrossEntropy.")
    return X.like((rows,))


@gradient_operator(CrossEntropy, "X label dY", "dX", gradient=_second_order).lowering
def _(steps: Steps, X: Tensor, label: Tensor, dY: Tensor, dX: Tensor) -> None:
    steps.run(_entropy_gradient, _rows(X), label, dY, dX)


@kernel(split="X")
def _two_classes(X: Flat, Y: Flat, start: int, stop: int) -> None:
    for i in range(start, stop):
        Y[2 * i], Y[2 * i + 1] = 1 - X[i], X[i]


@kernel(split="dX")
def _two_classes_gradient(dY: Flat, dX: Flat, start: int, stop: int) -> None:
    for i in range(start, stop):
        dX[i] = dY[2 * i + 1] - dY[2 * i]


@operator(
    kernel=_two_classes,
    gradient=lambda g, dY: g.MakeTwoClassGradient(dY),
    reference=lambda X: np.stack([1 - X, X], -1),
    samples=[Sample((3, 7)), Sample(()), Sample((0, 3))],
)
def MakeTwoClass(X: Spec) -> Spec:
    """Turns each probability p into the pair (1 - p, p), along a new last axis."""
    return X.like((*X.shape, 2))


@operator(
    outputs="dX",
    kernel=_two_classes_gradient,
    gradient=lambda g, ddX: g.Concat(g.Negative(ddX), ddX, axis=-1, add_axis=1, outputs=2)[0],
)
def MakeTwoClassGradient(dY: Spec) -> Spec:
    """The gradient of MakeTwoClass."""
    dY.require_shape((*dY.shape[:-1], 2))
    return dY.like(dY.shape[:-1])
