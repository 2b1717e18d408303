"""Operators that cut targets or features down to those that a loss looks at."""

from __future__ import annotations

from typing import Literal

import numpy as np

from netbrew.ops._ir import Strided, moves
from netbrew.ops._library.detection._host import check_shapes
from netbrew.ops.kit import (
    ANY,
    FLOATS,
    INDICES,
    Array,
    DataError,
    GradientOp,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    integers,
    operator,
)
from netbrew.proto.caffe2_pb2 import OperatorDef


def _copy_corner(steps: Steps, shape: Shape, source: Tensor, target: Tensor) -> None:
    moves.copy_strided(steps, shape, Strided(source, source.strides), Strided(target, target.strides))


@operator(
    outputs="C",
    types={"A": ANY, "B": ANY},
    any_layout=True,
    lower=lambda steps, A, C: _copy_corner(steps, C.shape, A, C),
    reference=lambda A, B: A[..., : B.shape[-2], : B.shape[-1]],
    samples=[
        Sample((2, 3, 5, 4), (2, 3, 3, 2)),
        Sample(integers((2, 3, 5, 4), -1, 2), (2, 3, 5, 1)),
        Sample((2, 3, 5, 4), integers((2, 2, 4), 0, 2)),
        Sample((2, 5, 4), (2, 0, 3)),
        Refused((2, 3, 5, 4), (2, 3, 2, 5), says="higher or wider"),
        Refused((2, 3, 5, 4), (2, 1, 2, 2), says="the images and channels"),
    ],
)
def SpatialNarrowAs(A: Spec, B: Spec, *, order: Literal["NCHW"] = "NCHW") -> Spec:
    """The top left corner of A, as high and as wide as B. B may lack the axis of the channels, or both may."""
    A.require_rank(3, 4)
    B.require_rank(3, A.ndim)
    plane = B.shape[-2:]
    B.require_shape((*A.shape[: B.ndim - 2], *plane), f"to match the images and channels of {A}")
    if plane[0] > A.shape[-2] or plane[1] > A.shape[-1]:
        raise ShapeError(f"{B} is higher or wider than {A}")
    return A.like((*A.shape[:-2], *plane))


def _lower_widening(steps: Steps, dC: Tensor, dA: Tensor) -> None:
    moves.fill(steps, dA, 0)
    _copy_corner(steps, dC.shape, dC, dA)


gradient_operator(
    SpatialNarrowAs,
    reads="A B dC",
    writes="dA",
    types={"A dC": FLOATS, "B": ANY},
    any_layout=True,
    lower=_lower_widening,
    gradient=lambda g, B, ddA: (None, None, g.SpatialNarrowAs(ddA, B)),
)


def _require_labels(X: Spec, labels: Spec) -> None:
    X.require_rank(1)
    labels.require_shape(X.shape[:1], f"to give a label for each row of {X}")


@operator(
    types={"X": FLOATS, "labels": INDICES},
    gradient=GradientOp(reads="X labels dY", writes="dX"),
    reference=lambda X, labels: np.delete(X, np.flatnonzero(labels <= 0), axis=0),
    samples=[
        Sample((4, 3, 2, 2), np.array([2, 0, -1, 1], np.int32)),
        Sample((2,), np.zeros(2, np.int64)),
        Refused((3, 2), np.ones(2, np.int32), says="a label for each row"),
    ],
)
def SampleAs(X: Spec, labels: Spec) -> Spec:
    """The rows of X whose label is above 0."""
    _require_labels(X, labels)
    return X.like((int(np.count_nonzero(labels.values() > 0)), *X.shape[1:]))


@SampleAs.on_host
def _(X: Array, labels: Array, op: OperatorDef) -> Array:
    check_shapes(op, X, labels)
    return np.asarray(X[labels > 0])


@operator(
    outputs="dX",
    types={"X dY": FLOATS, "labels": INDICES},
    gradient=lambda g, labels, ddX: (None, None, g.SampleAs(ddX, labels)),
)
def SampleAsGradient(X: Spec, labels: Spec, dY: Spec) -> Spec:
    """The gradient of SampleAs."""
    _require_labels(X, labels)
    dY.require_rank(1)
    dY.require_shape((dY.shape[0], *X.shape[1:]), f"to match the rows of {X}")
    return X.like()


@SampleAsGradient.on_host
def _(X: Array, labels: Array, dY: Array, op: OperatorDef) -> Array:
    check_shapes(op, X, labels, dY)
    if (count := np.count_nonzero(labels > 0)) != len(dY):
        raise DataError(f'"{op.input[2]}" has {len(dY)} rows, but "{op.input[1]}" has {count} labels above 0')
    dX = np.zeros(X.shape, X.dtype)
    dX[labels > 0] = dY
    return dX
