"""Counters, learning rates and updates. Their formulas are traced from the kernels' own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import END, Builder
from netbrew.net.onnx._export.families import sparse
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.tracing import trace
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import SETTINGS, UPDATE_RULES, AdamWArgs, Schedule, SubSchedule, curve_at, table_of_pieces
from netbrew.ops.kit import DType


@rule("Iter")
def count(g: Builder, iteration: Value | None = None) -> Value:
    if iteration is None:
        raise Refusal("it counts in its output; give it that blob as its input too, and fill it in the init net")
    return iteration + 1


@rule("LearningRate")
def learning_rate(
    g: Builder,
    iteration: Value,
    base_lr: float,
    schedule: Schedule,
    sub_policy_num_iters: tuple[int, ...],
    sub_policy: tuple[SubSchedule, ...],
) -> Value:
    now, values = g.scalar(iteration, np.float64), []
    pieces = table_of_pieces(schedule, base_lr, sub_policy_num_iters, sub_policy)
    for first, origin, scale, floor, curve, *shape in pieces.tolist():
        try:
            multiplier = trace(g, curve_at, curve, now - origin, *shape)
        except Refusal:
            raise Refusal(f'the policy "{schedule.policy}" can\'t be expressed in ONNX') from None
        values.append((first, (g.Max(multiplier, floor) if floor > -math.inf else multiplier) * (base_lr * scale)))
    (_, rate), *later = values
    for first, value in later:
        rate = g.Where(now >= first, value, rate)
    return g.cast(rate, np.float32)


Step = Callable[[Sequence[Value], Value], Sequence[Value]]
"""From some rows of the parameter and its state, and their gradient: the new rows, and then any other results."""


def _update(
    g: Builder,
    name: str,
    state: Sequence[Value | None],
    grad: Value,
    lr: Value,
    settings: Sequence[Any],
    indices: Value | None = None,
) -> list[Value]:
    """The new values of the `state` that is there, and then the results. It has a parameter and two moments at most."""
    tables, rate = [each for each in state if each], g.scalar(lr, grad.dtype)
    # The kernel holds its settings in the tensors' type, which counts in a difference such as 1 - beta.
    rounded = (each if isinstance(each, Value) else float(grad.dtype.type(each)) for each in settings)
    padded = (*rounded, *[0] * SETTINGS)[:SETTINGS]

    def step(rows: Sequence[Value], gradient: Value) -> list[Value]:
        given = iter(rows)
        old = [next(given) if each else 0 for each in state]
        found = trace(g, UPDATE_RULES[name], *old, gradient, rate, padded)
        return [*(new for new, each in zip(found, state, strict=False) if each), *found[len(state) :]]

    return _row_by_row(g, step, tables, indices, grad) if indices else step(tables, g.like(grad, tables[0]))


def _row_by_row(g: Builder, step: Step, tables: Sequence[Value], indices: Value, grad: Value) -> list[Value]:
    """A sparse update's new tables, and then its first result, if it has any, in the shape of `grad`.

    A row that repeats takes one step each time. So the n-th iteration of a Loop updates the rows that come up n times.
    """
    ids = g.cast(g.flat(indices), np.int64)
    total = ids.size(0)
    gradients = g.reshape(grad, [total, *tables[0].sizes[1:]])
    distinct, _, places, counts = g.emit("Unique", [ids], 4)
    # The positions in the order of their rows. TopK is ONNX's sort, and needs at least one key.
    keys = g.Concat(g.like(places, ids) * total + g.count_to(total), [END], axis=0)
    _, by_row = g.emit("TopK", [keys, [total + 1]], 2, largest=0)
    by_row.shape = (None,)
    starts = g.CumSum(counts, np.int64(0), exclusive=1)

    def body(iteration: Value, results: Value, *touched: Value) -> list[Value]:
        active = g.positions(counts > iteration)
        at = g.Gather(by_row, g.Gather(starts, active) + iteration)
        found = step([g.Gather(each, active) for each in touched], g.Gather(gradients, at))
        if len(found) > len(touched):
            results = g.ScatterND(results, g.widen(at, 2), found[len(touched)])
        return [results, *(g.ScatterND(old, g.widen(active, 2), new) for old, new in zip(touched, found, strict=False))]

    most = g.ReduceMax(g.Concat(counts, [0], axis=0), keepdims=0)
    results, *touched = g.loop(most, [gradients, *(g.Gather(table, distinct) for table in tables)], body)
    new = (g.ScatterND(table, g.widen(distinct, 2), rows) for table, rows in zip(tables, touched, strict=True))
    return [*new, g.like(results, grad)]


@rule("MomentumSGD MomentumSGDUpdate SparseMomentumSGDUpdate")
def momentum_sgd(
    g: Builder, grad: Value, moment: Value, lr: Value, momentum: float, nesterov: bool,
    param: Value | None = None, indices: Value | None = None,
) -> list[Value]:  # fmt: skip
    found = _update(g, "momentum", [param, moment, None], grad, lr, (momentum, nesterov), indices)
    return [found[2], found[1], found[0]] if param else [found[1], found[0]]


@rule("RmsProp")
def rms_prop(
    g: Builder, grad: Value, mean_square: Value, moment: Value, lr: Value, decay: float, momentum: float, epsilon: float
) -> list[Value]:
    *state, step, _ = _update(g, "rms_prop", [None, mean_square, moment], grad, lr, (decay, momentum, epsilon))
    return [step, *state]


@rule("Adagrad SparseAdagrad")
def adagrad(
    g: Builder, param: Value, moment: Value, grad: Value, lr: Value, epsilon: float, decay: float, weight_decay: float,
    indices: Value | None = None,
) -> list[Value]:  # fmt: skip
    return _update(g, "adagrad", [param, moment, None], grad, lr, (epsilon, decay, weight_decay), indices)


def _mean_squares(g: Builder, rows: Value) -> Value:
    return g.ReduceMean(g.fold(rows * rows, 1), [1], keepdims=0)


@rule("RowWiseSparseAdagrad")
def row_wise_adagrad(
    g: Builder, param: Value, moment: Value, indices: Value, grad: Value, lr: Value, epsilon: float, weight_decay: float
) -> list[Value]:
    def step(rows: Sequence[Value], gradient: Value) -> list[Value]:
        decayed = gradient + rows[0] * weight_decay
        squares = rows[1] + _mean_squares(g, decayed)
        return [rows[0] + sparse.weighted(g, decayed, g.scalar(lr, grad.dtype) / (g.Sqrt(squares) + epsilon)), squares]

    new_param, new_moment, _ = _row_by_row(g, step, [param, g.flat(moment)], indices, grad)
    return [new_param, g.like(new_moment, moment)]


@rule("Adadelta SparseAdadelta")
def adadelta(
    g: Builder, param: Value, moment: Value, moment_delta: Value, grad: Value, lr: Value, epsilon: float, decay: float,
    indices: Value | None = None,
) -> list[Value]:  # fmt: skip
    return _update(g, "adadelta", [param, moment, moment_delta], grad, lr, (epsilon, decay), indices)[:3]


@rule("Adam SparseAdam")
def adam(
    g: Builder, param: Value, moment_1: Value, moment_2: Value, grad: Value, lr: Value, iteration: Value,
    beta1: float, beta2: float, epsilon: float, indices: Value | None = None,
) -> list[Value]:  # fmt: skip
    settings = beta1, beta2, epsilon, _correction(g, iteration, beta1, beta2, param.dtype), True
    return _update(g, "adam", [param, moment_1, moment_2], grad, lr, settings, indices)[:4]


def _correction(g: Builder, iteration: Value, beta1: float, beta2: float, dtype: DType) -> Value:
    """The factor that undoes the bias of Adam's moments."""
    t = g.scalar(iteration, np.float64) + 1
    left_1, left_2 = (g.Pow(float(dtype.type(beta)), t) for beta in (beta1, beta2))
    return g.cast(g.Sqrt(1 - left_2) / (1 - left_1), dtype)


@rule("RowWiseSparseAdam")
def row_wise_adam(
    g: Builder, param: Value, moment_1: Value, moment_2: Value, indices: Value, grad: Value, lr: Value,
    iteration: Value, beta1: float, beta2: float, epsilon: float,
) -> list[Value]:  # fmt: skip
    rate, correction = g.scalar(lr, grad.dtype), _correction(g, iteration, beta1, beta2, param.dtype)
    beta1, beta2 = (float(param.dtype.type(beta)) for beta in (beta1, beta2))

    def step(rows: Sequence[Value], gradient: Value) -> list[Value]:
        mean = rows[1] * beta1 + gradient * (1 - beta1)
        squares = rows[2] * beta2 + _mean_squares(g, gradient) * (1 - beta2)
        change = sparse.weighted(g, mean, correction / (g.Sqrt(squares) + epsilon))
        return [rows[0] + change * rate, mean, squares, change]

    *new, squares, change = _row_by_row(g, step, [param, g.like(moment_1, param), g.flat(moment_2)], indices, grad)
    return [*new, g.like(squares, moment_2), change]


@rule("AdamW SparseAdamW")
def adamw(
    g: Builder, param: Value, moment_1: Value, moment_2: Value, grad: Value, lr: Value, iteration: Value,
    how: AdamWArgs, indices: Value | None = None,
) -> list[Value]:  # fmt: skip
    t = g.scalar(iteration, np.float64)
    left_1, left_2 = (g.Pow(float(np.float32(beta)), t) for beta in (how.beta1, how.beta2))
    root = g.Sqrt(1 - left_2)
    epsilon, correction = (g.cast(each, param.dtype) for each in (root * how.epsilon, root / (1 - left_1)))
    held = how.beta1, how.beta2, epsilon, correction, how.weight_decay
    return _update(g, "adamw", [param, moment_1, moment_2], grad, lr, held, indices)[:3]


@rule("Wngrad SparseWngrad")
def wngrad(
    g: Builder, param: Value, b: Value, grad: Value, lr: Value, epsilon: float, indices: Value | None = None
) -> list[Value]:
    rate, squares = g.scalar(lr, b.dtype) / (b + epsilon), g.sum(grad * grad, range(grad.ndim), keepdims=False)
    new_b = b + g.Where(g.Equal(squares, 0), 0, squares / (b if indices else b + epsilon))
    if indices:
        return [sparse.scatter_weighted_sum(g, param, g.constant(1), indices, grad, rate, []), new_b]
    step = grad * g.reshape(rate, [])
    return [param + g.like(step, param), new_b, rate, step]


@rule("Lars")
def lars(
    g: Builder, param: Value, grad: Value, wd: Value, trust: Value, lr_max: Value, offset: float, lr_min: float
) -> Value:
    param_norm, grad_norm = (g.ReduceL2(g.flat(each)) for each in (param, grad))
    wd, trust, lr_max = (g.scalar(each, param.dtype) for each in (wd, trust, lr_max))
    ratio = g.Where(param_norm > 0, trust / (grad_norm / param_norm + wd + offset), 1)
    return g.Max(g.Min(ratio, lr_max), lr_min)


@rule("ClipTensorByScaling")
def clip_by_scaling(g: Builder, X: Value, norm: Value, factor: Value | None, threshold: float) -> Value:
    norm, limit = g.scalar(norm, X.dtype), g.scalar(factor, X.dtype) * threshold if factor else threshold
    return X * g.Where(norm > limit, limit / norm, 1)
