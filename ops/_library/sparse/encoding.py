"""From numbers to categories, and from categories to vectors."""

from __future__ import annotations

import itertools
import math

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops.kit import (
    INDICES,
    NUMBERS,
    Array,
    DataError,
    Flat,
    OperatorError,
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
)


@kernel(split="indices")
def _mark(indices: Flat, Y: Rows, start: int, stop: int) -> None:
    for row in range(start, stop):
        Y[row, indices[row]] = 1


@operator(
    types={"indices": INDICES, "size": INDICES},
    gradient=no_gradient,
    reference=lambda indices, size: np.eye(size.item(), dtype=np.float32)[indices],
    samples=[
        Sample(integers((5,), 0, 19, np.int64), np.array(19)),
        Sample(integers((0,), 0, 3), np.array([3])),
        Refused(np.array([3]), np.array(3), says="out of range"),
        Refused(np.array([0]), np.array(-1), says="negative"),
    ],
)
def OneHot(indices: Spec, size: Spec) -> Spec:
    """A float32 row of `size` zeros for each index, with a one at that index."""
    indices.require_rank(1, 1)
    size.require_size(1)
    if (width := size.values().item()) < 0:
        raise DataError(f"{size} is {width}, but can't be negative")
    return Spec((indices.size, width), np.float32)


@OneHot.lowering
def _(steps: Steps, indices: Tensor, Y: Tensor) -> None:
    check_indices(steps, indices, Y.shape[1], "classes")
    moves.fill(steps, Y, 0)
    steps.run(_mark, indices, Y)


@kernel(split="Y")
def _find_buckets(X: Flat, boundaries: Flat, lowest: int, Y: Flat, start: int, stop: int) -> None:
    for i in range(start, stop):
        # A binary search whose only branch is the same for every element.
        below, size = 0, len(boundaries)
        while size:
            half = (size + 1) >> 1
            below += half * (boundaries[below + half - 1] < X[i])
            size -= half
        Y[i] = lowest + below


@operator(
    types=NUMBERS,
    gradient=no_gradient,
    samples=[
        Sample((3, 19), boundaries=[-1.0, 0.0, 0.0, 0.5, 1.5]),
        Sample(np.array([0, 1, 2, np.nan, np.inf, -np.inf], np.float32), boundaries=[0.0, 1.0]),
        Sample((3,)),
        Refused((3,), boundaries=[1.0, 0.0], says="ascending"),
    ],
)
def Bucketize(X: Spec, *, boundaries: tuple[int, ...] | tuple[float, ...] = ()) -> Spec:
    """For each element, how many of the ascending `boundaries` are below it."""
    if not all(low <= high for low, high in itertools.pairwise(boundaries)):
        raise OperatorError("boundaries must be in ascending order")
    return X.like(dtype=np.int32)


@Bucketize.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, boundaries: tuple[float, ...]) -> None:
    if X.dtype.kind == "f":
        edges, lowest = np.array(boundaries, np.float32), 0
    else:  # an integer is above a boundary if it is above its floor, and that comparison is exact
        lowest = sum(edge < -(2**63) for edge in boundaries)
        edges = np.array([math.floor(edge) for edge in boundaries[lowest:] if edge < 2**63], np.int64)
    steps.run(_find_buckets, X, edges, lowest, Y, cost=16 * X.size)


@Bucketize.in_numpy
def _(X: Array, boundaries: tuple[float, ...]) -> Array:
    edges = np.array(boundaries, np.float32 if X.dtype.kind == "f" else object)
    return np.asarray(np.sum(X[..., None] > edges, axis=-1), np.int32)
