"""Two forms of Adam for embedding tables, which keep one more or one less number for each row."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.optimizer._update import require_slices, stepped
from netbrew.ops._library.optimizer.counter import ITERATION
from netbrew.ops._library.sparse._rows import deal, row_width, start_of
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Fault,
    Flat,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    kernel,
    operator,
    positive,
)
from netbrew.ops.vector.simd import LANES, load, splat, sqrt, store, total, zeros

_TYPES = {"param moment_1 moment_2 grad": FLOATS, "indices": INDICES, "lr": FLOATS, "iteration last_seen": ITERATION}
_INPLACE = {"new_param": "param", "new_moment_1": "moment_1", "new_moment_2": "moment_2"}


@kernel(fault="{iteration} is {0}, but must be from 0 to 2^63 - 2")
def _check(iteration: Flat) -> Fault:
    if not 0 <= iteration[0] < 2**63 - 1:
        return int(iteration[0]), 0
    return None


def _begin(
    steps: Steps, iteration: Tensor, indices: Tensor, *tables: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor, int]:
    """Check the step before anything is written, and start each new table as the old one. The first is the param."""
    steps.run(_check, iteration)
    shares = deal(steps, indices, tables[0][0])
    for old, new in tables:
        moves.copy(steps, old, new)
    return shares


@kernel(split="ends")
def _row_wise(
    param: Rows, moment_1: Flat, moment_2: Flat, grad: Flat, step: Flat, lr: Flat, iteration: Flat,
    ends: Flat, pairs: Rows, beta1: float, beta2: float, epsilon: float, start: int, stop: int,
) -> None:  # fmt: skip
    width, t = param.shape[1], iteration[0] + 1.0
    correction = math.sqrt(1 - math.pow(beta2, t)) / (1 - math.pow(beta1, t))
    own = pairs[start_of(ends, start) : ends[stop - 1]]
    for item in range(len(own)):
        position, row = own[item, 0], own[item, 1]
        squares = zeros(param)
        for column in range(0, width, LANES):
            g = load(grad, position * width + column, width - column)
            squares += g * g
        moment_2[row] = beta2 * moment_2[row] + (1 - beta2) * total(squares) / width
        factor = splat(correction / (math.sqrt(moment_2[row]) + epsilon), param)
        for column in range(0, width, LANES):
            i, j, left = row * width + column, position * width + column, width - column
            mean = beta1 * load(moment_1, i, left) + (1 - beta1) * load(grad, j, left)
            store(moment_1, i, mean, left)
            store(param, i, load(param, i, left) + lr[0] * factor * mean, left)
            if len(step):
                store(step, j, factor * mean, left)


@operator(
    outputs="new_param new_moment_1 new_moment_2 step?",
    types=_TYPES,
    inplace=_INPLACE | {"step": "grad"},
    samples=[
        Sample((4, 19), (4, 19), positive((4,)), integers((9,), 0, 4), (9, 19), (1,), np.array([3]), outputs=4),
        Sample((4,), (4,), positive((4,)), np.array([2, 0]), (2,), (), np.array([0]), beta1=0.5, epsilon=0.1),
        Refused((4, 2), (4, 2), (4, 2), np.array([0]), (1, 2), (), np.array([0]), says="4 elements"),
        Refused((4,), (4,), (4,), np.array([0]), (1,), (), np.array([-1]), says="is -1"),
    ],
)
def RowWiseSparseAdam(
    param: Spec,
    moment_1: Spec,
    moment_2: Spec,
    indices: Spec,
    grad: Spec,
    lr: Spec,
    iteration: Spec,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
) -> list[Spec]:
    """SparseAdam with one second moment for each row, which follows the mean of the row's squared gradient."""
    require_slices(param, indices, grad)
    iteration.require_size(1)
    moment_2.require_size(param.shape[0], f"to match the rows of {param}")
    return [*[stepped(lr, param, moment_1)] * 2, moment_2.like(), grad.like()]


@RowWiseSparseAdam.lowering
def _(
    steps: Steps, param: Tensor, moment_1: Tensor, moment_2: Tensor, indices: Tensor, grad: Tensor, lr: Tensor,
    iteration: Tensor, new_param: Tensor, new_moment_1: Tensor, new_moment_2: Tensor, step: Tensor,
    beta1: float, beta2: float, epsilon: float,
) -> None:  # fmt: skip
    old, new = (param, moment_1, moment_2), (new_param, new_moment_1, new_moment_2)
    ends, pairs, cost = _begin(steps, iteration, indices, *zip(old, new, strict=True))
    if grad.size:
        tensors = *new, grad, step if step.wanted else None, lr, iteration, ends, pairs
        steps.run(_row_wise, *tensors, beta1, beta2, epsilon, cost=cost)


@RowWiseSparseAdam.in_numpy
def _(
    param: Array, moment_1: Array, moment_2: Array, indices: Array, grad: Array, lr: Array, iteration: Array,
    beta1: float, beta2: float, epsilon: float,
) -> list[Array]:  # fmt: skip
    param, moment_1, moment_2, t = param.copy(), moment_1.copy(), moment_2.copy(), iteration.item() + 1
    rows = grad.reshape(indices.size, *param.shape[1:]).copy()
    for position, row in enumerate(indices.flat):
        moment_1[row] = beta1 * moment_1[row] + (1 - beta1) * rows[position]
        moment_2.flat[row] = beta2 * moment_2.flat[row] + (1 - beta2) * np.mean(rows[position] ** 2)
        rows[position] = np.sqrt(1 - beta2**t) / (1 - beta1**t) * moment_1[row] / (moment_2.flat[row] ** 0.5 + epsilon)
        param[row] += lr.item() * rows[position]
    return [param, moment_1, moment_2, rows.reshape(grad.shape)]


@kernel(split="ends")
def _catch_up(
    param: Flat, moment_1: Flat, moment_2: Flat, last_seen: Flat, grad: Flat, lr: Flat, iteration: Flat,
    ends: Flat, pairs: Rows, width: int, beta1: float, beta2: float, epsilon: float, start: int, stop: int,
) -> None:  # fmt: skip
    own = pairs[start_of(ends, start) : ends[stop - 1]]
    for item in range(len(own)):
        position, row = own[item, 0], own[item, 1]
        gap = np.float64(iteration[0] + 1 - last_seen[row])
        last_seen[row] = iteration[0] + 1
        kept_1, kept_2 = splat(math.pow(beta1, gap), param), splat(math.pow(beta2, gap), param)
        series = gap - 1 if beta1 == 1 else (beta1 - math.pow(beta1, gap)) / (1 - beta1)
        missed = splat(series if gap > 1 else 0.0, param)  # beta1 + beta1² + ..., a term for each missed step
        for column in range(0, width, LANES):
            i, left = row * width + column, width - column
            g, before = load(grad, position * width + column, left), load(moment_1, i, left)
            mean = kept_1 * before + (1 - beta1) * g
            mean_square = kept_2 * load(moment_2, i, left) + (1 - beta2) * g * g
            change = lr[0] * (mean + missed * before) / (sqrt(mean_square) + epsilon)
            store(moment_1, i, mean, left)
            store(moment_2, i, mean_square, left)
            store(param, i, load(param, i, left) + change, left)


@operator(
    outputs="new_param new_moment_1 new_moment_2 new_last_seen",
    types=_TYPES,
    inplace=_INPLACE | {"new_last_seen": "last_seen"},
    samples=[
        Sample((4, 19), (4, 19), positive((4, 19)), np.arange(4), integers((9,), 0, 4), (9, 19), (1,), np.array([3])),
        Sample((2,), (2,), positive((2,)), np.arange(2), np.array([1, 0]), (2,), (), np.array([9]), beta1=0.5),
        Refused((4,), (4,), (4,), np.arange(3), np.array([0]), (1,), (), np.array([0]), says="4 elements"),
    ],
)
def SmartDecaySparseAdam(
    param: Spec,
    moment_1: Spec,
    moment_2: Spec,
    last_seen: Spec,
    indices: Spec,
    grad: Spec,
    lr: Spec,
    iteration: Spec,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
) -> list[Spec]:
    """SparseAdam in which a row makes up for the steps since `last_seen`, as if its gradient had been 0 in them.

    The moments aren't corrected for bias.
    """
    require_slices(param, indices, grad)
    iteration.require_size(1)
    last_seen.require_size(param.shape[0], f"to match the rows of {param}")
    return [*[stepped(lr, param, moment_1, moment_2)] * 3, last_seen.like()]


@SmartDecaySparseAdam.lowering
def _(
    steps: Steps, param: Tensor, moment_1: Tensor, moment_2: Tensor, last_seen: Tensor, indices: Tensor, grad: Tensor,
    lr: Tensor, iteration: Tensor, new_param: Tensor, new_moment_1: Tensor, new_moment_2: Tensor,
    new_last_seen: Tensor, beta1: float, beta2: float, epsilon: float,
) -> None:  # fmt: skip
    old, new = (param, moment_1, moment_2, last_seen), (new_param, new_moment_1, new_moment_2, new_last_seen)
    ends, pairs, cost = _begin(steps, iteration, indices, *zip(old, new, strict=True))
    steps.run(_catch_up, *new, grad, lr, iteration, ends, pairs, row_width(param), beta1, beta2, epsilon, cost=cost)


@SmartDecaySparseAdam.in_numpy
def _(
    param: Array, moment_1: Array, moment_2: Array, last_seen: Array, indices: Array, grad: Array, lr: Array,
    iteration: Array, beta1: float, beta2: float, epsilon: float,
) -> list[Array]:  # fmt: skip
    param, moment_1, moment_2, last_seen = (each.copy() for each in (param, moment_1, moment_2, last_seen))
    for row, values in zip(indices.flat, grad.reshape(indices.size, *param.shape[1:]), strict=True):
        gap = iteration.item() + 1 - last_seen.flat[row]
        missed = np.sum(beta1 ** np.arange(1, min(gap, 100_000))) * moment_1[row]
        moment_1[row] = beta1**gap * moment_1[row] + (1 - beta1) * values
        moment_2[row] = beta2**gap * moment_2[row] + (1 - beta2) * values**2
        param[row] += lr.item() * (moment_1[row] + missed) / (np.sqrt(moment_2[row]) + epsilon)
        last_seen.flat[row] += gap
    return [param, moment_1, moment_2, last_seen]
