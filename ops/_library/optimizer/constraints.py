"""What a regularizer does to a table's rows after they have been updated."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library._inline import Inline
from netbrew.ops._library.optimizer._update import require_slices
from netbrew.ops._library.sparse._rows import deal, start_of
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Double,
    Flat,
    OperatorError,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    inline,
    integers,
    kernel,
    operator,
)

NORM_FLOOR = 1e-12
_ROWS = integers((7,), 0, 5)
_constraint = partial(operator, types={"param": FLOATS, "grad": FLOATS, "indices": INDICES}, inplace={"Y": "param"})


class _RowRule:
    """A function that changes one row where it lies, by two settings. A row that repeats is changed each time."""

    def __init__(self, change: Callable[[Flat, float, float], None]) -> None:
        change = inline(change)

        @kernel(split="ends")
        def change_rows(table: Rows, ends: Flat, pairs: Rows, a: Double, b: Double, start: int, stop: int) -> None:
            own = pairs[start_of(ends, start) : ends[stop - 1]]
            for item in range(len(own)):
                change(table[own[item, 1]], a, b)

        self._kernel = change_rows

    def lower(self, steps: Steps, param: Tensor, indices: Tensor, Y: Tensor, a: float, b: float) -> None:
        ends, pairs, cost = deal(steps, indices, param)
        moves.copy(steps, param, Y)
        steps.run(self._kernel, Y, ends, pairs, a, b, cost=cost)


def _changed(param: Spec, indices: Spec, grad: Spec | None) -> Spec:
    param.require_rank(1)
    if grad:
        require_slices(param, indices, grad)
    return param.like()


def _in_numpy(param: Array, indices: Array, change: Callable[[Array], Array]) -> Array:
    Y = param.copy()
    for row in indices.flat:
        Y[row] = change(Y[row])
    return Y


@_RowRule
def _rescale(row: Flat, norm: float, only_down: float) -> None:
    squares = 0.0
    for value in row:
        squares += np.float64(value) * value
    if not (only_down and math.sqrt(squares) <= norm):
        for i in range(len(row)):
            row[i] *= norm / (math.sqrt(squares) + NORM_FLOOR)


@_constraint(
    lower=lambda steps, param, indices, Y, norm, use_max_norm: _rescale.lower(
        steps, param, indices, Y, norm, use_max_norm
    ),
    samples=[
        Sample((5, 3), _ROWS, (7, 3), norm=2),
        Sample((5, 19), _ROWS, use_max_norm=0, norm=9),
        Refused((5, 3), _ROWS, norm=-1, says="negative"),
        Refused((2, 3), np.array([2]), says="out of range"),
    ],
)
def SparseNormalize(
    param: Spec, indices: Spec, grad: Spec | None = None, *, norm: float = 1.0, use_max_norm: bool = True
) -> Spec:
    """Scales the rows `indices` to the length `norm`: with `use_max_norm`, only longer ones. `grad` isn't read."""
    if not norm >= 0:
        raise OperatorError(f"norm must not be negative, but is {norm}")
    return _changed(param, indices, grad)


@SparseNormalize.in_numpy
def _(param: Array, indices: Array, norm: float, use_max_norm: bool) -> Array:
    shortest = norm if use_max_norm else 0
    return _in_numpy(param, indices, lambda row: row * norm / (max(np.linalg.norm(row), shortest) + NORM_FLOOR))


@_RowRule
def _shrink(row: Flat, p: float, amount: float) -> None:
    for i in range(len(row)):
        if p == 2:
            row[i] *= 1 - amount
        else:
            row[i] = 0.0 if abs(row[i]) <= amount else row[i] - math.copysign(amount, row[i])


@_constraint(
    lower=lambda steps, param, indices, Y, p, reg_lambda: _shrink.lower(steps, param, indices, Y, p, reg_lambda),
    samples=[
        Sample((5, 19), _ROWS, (7, 19), reg_lambda=0.1),
        Sample((5, 3), _ROWS, p=1.0, reg_lambda=0.5),
        Refused((5, 3), _ROWS, p=3.0, says="1 or 2"),
        Refused((5, 3), _ROWS, reg_lambda=2.0, says="from 0 to 1"),
    ],
)
def SparseLpRegularizer(
    param: Spec, indices: Spec, grad: Spec | None = None, *, p: Literal[1, 2] = 2, reg_lambda: float = 1e-5
) -> Spec:
    """Moves the rows `indices` towards 0: by `reg_lambda` if `p` is 1, and by that share if 2. `grad` isn't read."""
    if not 0 <= reg_lambda <= 1:
        raise OperatorError(f"reg_lambda must be from 0 to 1, not {reg_lambda}")
    return _changed(param, indices, grad)


@SparseLpRegularizer.in_numpy
def _(param: Array, indices: Array, p: int, reg_lambda: float) -> Array:
    if p == 2:
        return _in_numpy(param, indices, lambda row: row * (1 - reg_lambda))
    return _in_numpy(param, indices, lambda row: row - np.clip(row, -reg_lambda, reg_lambda))


@_constraint(
    samples=[
        Sample((5, 19), min=-0.5, max=1.0),
        Sample((5, 3), _ROWS, (7, 3), min=0.0),
        Refused((2, 3), np.array([2]), says="out of range"),
    ]
)
def EnsureClipped(
    param: Spec,
    indices: Spec | None = None,
    grad: Spec | None = None,
    *,
    min: float = -sys.float_info.max,
    max: float = sys.float_info.max,
) -> Spec:
    """Clip, of the rows `indices` alone if they are given. `grad` isn't read."""
    return _changed(param, indices, grad) if indices else param.like()


@EnsureClipped.lowering
def _(steps: Steps, param: Tensor, indices: Tensor | None, Y: Tensor, min: float, max: float) -> None:
    op, most = Inline(steps), sys.float_info.max
    bounds = {"min": None if min == -most else min, "max": None if max == most else max}  # an argument is a float32
    if indices:
        op.into(Y).ScatterAssign(param, indices, op.Clip(op.Gather(param, indices), **bounds))
    else:
        op.into(Y).Clip(param, **bounds)


@EnsureClipped.in_numpy
def _(param: Array, indices: Array | None, min: float, max: float) -> Array:
    Y, rows = param.copy(), ... if indices is None else indices
    Y[rows] = np.clip(param[rows].astype(np.float64), min, max)
    return Y
