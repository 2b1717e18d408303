"""Where the largest and smallest elements lie along an axis: ArgMax, ArgMin and TopK."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    NUMBERS,
    Array,
    Cube,
    Flat,
    GradientOp,
    OperatorError,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    check_indices,
    inline,
    integers,
    kernel,
    no_gradient,
    operator,
    same_shape,
)
from netbrew.ops.vector.simd import LANES, convert, iota, largest, load, smallest, splat, store, where, zeros


def _around(tensor: Tensor, axis: int) -> Tensor:
    """The tensor with three axes, of which `axis` is the middle one."""
    axis = tensor.axis(axis)
    return tensor.reshape(math.prod(tensor.shape[:axis]), tensor.shape[axis], math.prod(tensor.shape[axis + 1 :]))


@kernel(split="X")
def _best_in_rows(X: Rows, Y: Flat, highest: bool, start: int, stop: int) -> None:
    width = X.shape[1]
    for row in range(start, stop):
        best, place = splat(X[row, 0], X), zeros(Y)
        for column in range(0, width, LANES):
            count = min(width - column, LANES)
            x = load(X, row * width + column, count)
            better = (x > best if highest else x < best) & (iota() < count)
            best, place = where(better, x, best), where(better, convert(iota(), Y) + column, place)
        beaten = best < largest(best) if highest else best > smallest(best)
        Y[row] = smallest(where(beaten, width, place))


@kernel(split="work")
def _best_in_columns(X: Cube, Y: Flat, highest: bool, work: int, start: int, stop: int) -> None:
    _, height, width = X.shape
    for item in range(start, stop):
        plane, strip = divmod(item, -(-width // LANES))
        at, count = plane * height * width + strip * LANES, width - strip * LANES
        best, place = load(X, at, count), zeros(Y)
        for row in range(1, height):
            x = load(X, at + row * width, count)
            better = x > best if highest else x < best
            best, place = where(better, x, best), where(better, row, place)
        store(Y, plane * width + strip * LANES, place, count)


def _arg(name: str, in_numpy: Callable[..., Array], highest: bool) -> None:
    @operator(
        name,
        f"The int64 index of the first {'largest' if highest else 'smallest'} element along `axis`. "
        "With `keepdims`, the axis remains with size 1.",
        types=NUMBERS,
        gradient=no_gradient,
        reference=lambda X, axis, keepdims: in_numpy(X, axis, keepdims=keepdims),
        samples=[
            Sample((3, 37)),
            Sample((2, 3, 19), axis=1, keepdims=0),
            Sample(integers((3, 37), -2, 2)),
            Sample((0, 3)),
            Refused((3, 0), says="no elements"),
        ],
    )
    def forward(X: Spec, *, axis: int = -1, keepdims: bool = True) -> Spec:
        axis = X.axis(axis)
        Y = X.like((*X.shape[:axis], *[1] * keepdims, *X.shape[axis + 1 :]), np.int64)
        if Y.size and not X.size:
            raise ShapeError(f"{X} has no elements along axis {axis}")
        return Y

    @forward.lowering
    def _(steps: Steps, X: Tensor, Y: Tensor, axis: int) -> None:
        X = _around(X, axis)
        planes, _, width = X.shape
        if width == 1:
            steps.run(_best_in_rows, X, Y, highest)
        else:
            steps.run(_best_in_columns, X, Y, highest, planes * -(-width // LANES))


_arg("ArgMax", np.argmax, highest=True)
_arg("ArgMin", np.argmin, highest=False)


@inline
def _outranks(a: Any, a_index: int, b: Any, b_index: int) -> Any:
    """NaN ranks highest, and the earlier of two equals comes first."""
    tied = (a == b) | ((a != a) & (b != b))
    return (tied & (a_index < b_index)) | (a > b) | ((a != a) & (b == b))


@inline
def _sift(values: Flat, indices: Flat, size: int, hole: int, value: Any, index: int) -> None:
    """Put an entry into the heap at `hole` or below. The heap has its lowest-ranking entry on top."""
    while 2 * hole + 1 < size:
        left, right = 2 * hole + 1, min(2 * hole + 2, size - 1)
        child = right if _outranks(values[left], indices[left], values[right], indices[right]) else left
        if _outranks(values[child], indices[child], value, index):
            break
        values[hole], indices[hole] = values[child], indices[child]
        hole = child
    values[hole], indices[hole] = value, index


@kernel(split="lines")
def _top(X: Cube, values: Cube, indices: Cube, lines: int, start: int, stop: int) -> None:
    _, length, width = X.shape
    found = min(values.shape[1], length)
    for line in range(start, stop):
        plane, column = divmod(line, width)
        x, heap, places = X[plane, :, column], values[plane, :, column], indices[plane, :, column]
        for i in range(found - 1, -1, -1):
            _sift(heap, places, found, i, x[i], i)
        for first in range(found, length, LANES):
            if width == 1 and first + LANES <= length:  # most vectors hold nothing that belongs in the heap
                outside = load(X, plane * length + first, LANES) <= heap[0]
                if smallest(convert(outside, np.int32)):
                    continue
            for i in range(first, min(first + LANES, length)):
                if not x[i] <= heap[0] and heap[0] == heap[0]:
                    _sift(heap, places, found, 0, x[i], i)
        for size in range(found - 1, 0, -1):
            value, index = heap[size], places[size]
            heap[size], places[size] = heap[0], places[0]
            _sift(heap, places, size, 0, value, index)
        for i in range(found, len(heap)):
            heap[i], places[i] = 0, -1


@kernel(split="indices")
def _flatten(indices: Cube, flat: Cube, length: int, start: int, stop: int) -> None:
    _, k, width = indices.shape
    for plane in range(start, stop):
        for rank in range(k):
            for column in range(width):
                index = indices[plane, rank, column]
                flat[plane, rank, column] = (plane * length + index) * width + column if index >= 0 else -1


@operator(
    outputs="values indices flat_indices?",
    types={"X": NUMBERS, "K": INDICES},
    constants="indices flat_indices",
    gradient=GradientOp(reads="dvalues indices X", writes="dX"),
    samples=[
        Sample((3, 19), k=4),
        Sample((2, 5, 3), np.array([2], np.int64), axis=1, outputs=3),
        Sample((2, 3), k=4, outputs=3),
        Sample((0, 3), k=2),
        Refused((2, 3), says="at least 1"),
    ],
)
def TopK(X: Spec, K: Spec | None = None, *, k: int = -1, axis: int = -1) -> list[Spec]:
    """The `k` largest elements along `axis` in falling order, their indices there, and their indices in the flat X.

    The input K stands in for a missing `k`. If the axis is shorter than that, the rest are 0 with the index -1.
    """
    axis = X.axis(axis)
    if k == -1 and K:
        K.require_size(1)
        k = K.values().item()
    if k < 1:
        raise OperatorError(f"needs an argument k or an input K of at least 1, not {k}")
    values = X.like((*X.shape[:axis], k, *X.shape[axis + 1 :]))
    return [values, values.like(dtype=np.int64), Spec((values.size,), np.int64)]


@TopK.lowering
def _(steps: Steps, X: Tensor, values: Tensor, indices: Tensor, flat_indices: Tensor, axis: int) -> None:
    X, indices = _around(X, axis), _around(indices, axis)
    planes, length, width = X.shape
    steps.run(_top, X, _around(values, axis), indices, planes * width, cost=4 * X.size + 64 * values.size)
    if flat_indices.wanted:
        steps.run(_flatten, indices, flat_indices.reshape(*indices.shape), length)


@TopK.in_numpy
def _(X: Array, K: Array | None, k: int, axis: int, num_outputs: int) -> list[Array]:
    k = K.item() if k == -1 and K is not None else k
    order = np.argsort(-X, axis, kind="stable").take(np.arange(min(k, X.shape[axis])), axis)
    values, flat = (np.take_along_axis(each, order, axis) for each in (X, np.arange(X.size).reshape(X.shape)))
    rest = [(0, k - order.shape[axis] if each == axis % X.ndim else 0) for each in range(X.ndim)]
    order, flat = (np.pad(each, rest, constant_values=-1) for each in (order, flat))
    return [np.pad(values, rest), order, flat.ravel()][:num_outputs]


@kernel(split="full")
def _exchange(full: Cube, indices: Cube, picked: Cube, scatter: bool, start: int, stop: int) -> None:
    """Add `picked` to the elements of `full` at `indices`, or read it from there."""
    for plane in range(start, stop):
        for rank in range(indices.shape[1]):
            for column in range(indices.shape[2]):
                index = indices[plane, rank, column]
                if not scatter:
                    picked[plane, rank, column] = full[plane, index, column] if index >= 0 else 0
                elif index >= 0:
                    full[plane, index, column] += picked[plane, rank, column]


def _require_aligned(full: Spec, indices: Spec, axis: int) -> None:
    axis = full.axis(axis)
    indices.require_rank(full.ndim, full.ndim)
    indices.require_shape((*full.shape[:axis], indices.shape[axis], *full.shape[axis + 1 :]), f"to match {full}")


def _lower_exchange(steps: Steps, full: Tensor, indices: Tensor, picked: Tensor, axis: int, scatter: bool) -> None:
    check_indices(steps, indices, full.shape[axis], f"elements along axis {axis} of {full}", low=-1)
    if scatter:
        moves.fill(steps, full, 0)
    steps.run(_exchange, *(_around(each, axis) for each in (full, indices, picked)), scatter, cost=8 * picked.size)


@operator(
    outputs="dX",
    types={"dvalues X": FLOATS, "indices": INDICES},
    ignores="k",
    lower=lambda steps, dvalues, indices, dX, axis: _lower_exchange(steps, dX, indices, dvalues, axis, scatter=True),
    gradient=GradientOp(reads="ddX indices", writes="ddvalues"),
)
def TopKGradient(dvalues: Spec, indices: Spec, X: Spec, *, axis: int = -1) -> Spec:
    """The gradient of TopK."""
    same_shape(dvalues, indices)
    _require_aligned(X, indices, axis)
    return X.like()


@operator(
    outputs="picked",
    types={"full": FLOATS, "indices": INDICES},
    ignores="k",
    lower=lambda steps, full, indices, picked, axis: _lower_exchange(steps, full, indices, picked, axis, scatter=False),
    gradient=GradientOp(reads="dpicked indices full", writes="dfull", type="TopKGradient"),
)
def TopKGradientGradient(full: Spec, indices: Spec, *, axis: int = -1) -> Spec:
    """The gradient of TopKGradient: the elements at `indices` along `axis`."""
    _require_aligned(full, indices, axis)
    return full.like(indices.shape)
