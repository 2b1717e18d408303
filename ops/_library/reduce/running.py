"""Running sums along an axis."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops.kit import NUMBERS, Array, Cube, Refused, Rows, Sample, Spec, Steps, Tensor, integers, kernel, operator


@kernel(split="Y")
def _running_sums(
    X: Cube, Y: Cube, totals: Rows, exclusive: bool, reverse: bool, start: int, stop: int, thread: int
) -> None:
    """Cumulative sums down the middle axis. `totals` has a wide type, so that only the results are rounded."""
    _, height, width = X.shape
    first, end, step = (height - 1, -1, -1) if reverse else (0, height, 1)
    running = totals[thread]
    for plane in range(start, stop):
        for column in range(width):
            running[column] = 0 if exclusive else X[plane, first, column]
            Y[plane, first, column] = running[column]
        for row in range(first + step, end, step):
            added = row - step if exclusive else row
            for column in range(width):
                running[column] += X[plane, added, column]
                Y[plane, row, column] = running[column]


@operator(
    types=NUMBERS,
    gradient=lambda g, dY, axis, exclusive, reverse: g.CumSum(dY, axis=axis, exclusive=exclusive, reverse=not reverse),
    samples=[
        Sample((3, 19)),
        Sample((2, 4, 3), axis=1, exclusive=1),
        Sample(integers((5, 2), -9, 9), axis=0, exclusive=1, reverse=1),
        Sample((2, 0), reverse=1),
        Refused((3,), axis=1, says="axis"),
    ],
)
def CumSum(X: Spec, *, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Spec:
    """The sum of the elements up to each one along `axis`, as in ONNX. Caffe2 lacks this operator.

    With `exclusive` the element itself is left out, and with `reverse` the sums run from the end.
    """
    X.axis(axis)
    return X.like()


@CumSum.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, axis: int, exclusive: bool, reverse: bool) -> None:
    if X.size:
        axis = X.axis(axis)
        shape = math.prod(X.shape[:axis]), X.shape[axis], math.prod(X.shape[axis + 1 :])
        totals = steps.scratch((steps.threads, shape[2] + 8), f"{X.dtype.kind}8")  # a cache line parts the threads
        steps.run(_running_sums, X.reshape(*shape), Y.reshape(*shape), totals, exclusive, reverse)


@CumSum.in_numpy
def _(X: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    sums = np.flip(np.flip(X, axis).cumsum(axis, X.dtype), axis) if reverse else X.cumsum(axis, X.dtype)
    return sums - X if exclusive else sums
