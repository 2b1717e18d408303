"""Putting the rows of a batch in another order, as FPN does after pooling each level's boxes apart."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.sparse._adding import add_rows
from netbrew.ops._library.sparse._rows import deal, take_rows
from netbrew.ops.kit import (
    ANY,
    FLOATS,
    INDICES,
    GradientOp,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    check_indices,
    operator,
)


def _permuted(X: Spec, indices: Spec) -> Spec:
    X.require_rank(1)
    indices.require_shape(X.shape[:1], f"to give one index for each row of {X}")
    return X.like()


@operator(
    types={"X": ANY, "indices": INDICES},
    any_layout=True,
    gradient=GradientOp(reads="indices dY", writes="dX"),
    reference=lambda X, indices: X[indices],
    samples=[
        Sample((3, 19, 2, 2), np.array([2, 0, 1], np.int32)),
        Sample((3,), np.array([2, 0, 2], np.int64)),
        Sample((0, 3), np.empty(0, np.int32)),
        Refused((2, 3), np.array([0, 2], np.int32), says="out of range"),
    ],
)
def BatchPermutation(X: Spec, indices: Spec) -> Spec:
    """The rows of X in the order of `indices`, which has as many."""
    return _permuted(X, indices)


@BatchPermutation.lowering
def _(steps: Steps, X: Tensor, indices: Tensor, Y: Tensor) -> None:
    check_indices(steps, indices, X.shape[0], f"rows of {X}")
    take_rows(steps, X, indices, Y)


@operator(
    outputs="dX",
    types={"indices": INDICES, "dY": FLOATS},
    any_layout=True,
    gradient=lambda g, indices, ddX: (None, g.BatchPermutation(ddX, indices)),
)
def BatchPermutationGradient(indices: Spec, dY: Spec) -> Spec:
    """The gradient of BatchPermutation. It adds up where an index repeats."""
    return _permuted(dY, indices)


@BatchPermutationGradient.lowering
def _(steps: Steps, indices: Tensor, dY: Tensor, dX: Tensor) -> None:
    shares = deal(steps, indices, dX)
    moves.fill(steps, dX, 0)
    add_rows(steps, shares, dX, dY)
