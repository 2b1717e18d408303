"""Adam with decoupled weight decay, as PyTorch has it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from netbrew.ops._library.optimizer._update import (
    SETTINGS,
    Settings,
    State,
    Stepped,
    Update,
    require_slices,
    row_by_row,
    stepped,
)
from netbrew.ops._library.optimizer.counter import ITERATION
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Fault,
    Flat,
    OperatorError,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    inline,
    integers,
    kernel,
    operator,
    positive,
)
from netbrew.ops.vector.simd import Vec, sqrt


@dataclass(frozen=True)
class AdamWArgs:
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def check(self) -> None:
        for name, beta in ("beta1", self.beta1), ("beta2", self.beta2):
            if not 0 <= beta < 1:
                raise OperatorError(f"{name} must be at least 0 and below 1, not {beta:g}")
        for name, value in ("epsilon", self.epsilon), ("weight_decay", self.weight_decay):
            if not value >= 0:
                raise OperatorError(f"{name} must be 0 or more, not {value:g}")


@Update
@inline
def _adamw(param: Vec, moment_1: Vec, moment_2: Vec, grad: Vec, lr: float, settings: Settings) -> Stepped:
    beta1, beta2, epsilon, correction, weight_decay = settings
    moment_1 = beta1 * moment_1 + (1 - beta1) * grad
    moment_2 = beta2 * moment_2 + (1 - beta2) * grad * grad
    step = correction * moment_1 / (sqrt(moment_2) + epsilon) + weight_decay * param
    return param + lr * step, moment_1, moment_2, step, step


@kernel(fault="{iteration} is {0}, but the first step is number 1")
def _settle(iteration: Flat, beta1: float, beta2: float, epsilon: float, weight_decay: float, settings: Flat) -> Fault:
    """The settings of this step. Scaling epsilon by the second moment's correction saves a division per element."""
    if iteration[0] < 1:
        return int(iteration[0]), 0
    t = float(iteration[0])
    root = math.sqrt(1 - math.pow(beta2, t))
    settings[0], settings[1], settings[2] = beta1, beta2, epsilon * root
    settings[3], settings[4] = root / (1 - math.pow(beta1, t)), weight_decay
    return None


def _lower(
    steps: Steps, param: Tensor, moment_1: Tensor, moment_2: Tensor, grad: Tensor, lr: Tensor, iteration: Tensor,
    new_param: Tensor, new_moment_1: Tensor, new_moment_2: Tensor, how: AdamWArgs, indices: Tensor | None = None,
) -> None:  # fmt: skip
    settings = steps.scratch((SETTINGS,), param.dtype)
    steps.run(_settle, iteration, how.beta1, how.beta2, how.epsilon, how.weight_decay, settings)
    old, new = State(param, moment_1, moment_2), State(new_param, new_moment_1, new_moment_2)
    if indices:
        _adamw.sparse(steps, old, new, indices, grad, lr, settings)
    else:
        _adamw.dense(steps, old, new, grad, lr, settings)


def _reference(
    param: Array, moment_1: Array, moment_2: Array, grad: Array, lr: Array, iteration: Array, how: AdamWArgs,
    indices: Array | None = None,
) -> list[Array]:  # fmt: skip
    if indices is not None:
        dense = partial(_reference, lr=lr, iteration=iteration, how=how)
        return row_by_row(dense, indices, grad, param=param, moment_1=moment_1, moment_2=moment_2)[:3]
    t, grad = iteration.item(), grad.reshape(param.shape)
    moment_1 = how.beta1 * moment_1 + (1 - how.beta1) * grad
    moment_2 = how.beta2 * moment_2 + (1 - how.beta2) * grad**2
    step = moment_1 / (1 - how.beta1**t) / (np.sqrt(moment_2 / (1 - how.beta2**t)) + how.epsilon)
    return [param * (1 + lr.item() * how.weight_decay) + lr.item() * step, moment_1, moment_2]


_updating = partial(
    operator,
    outputs="new_param new_moment_1 new_moment_2",
    types={"param moment_1 moment_2 grad": FLOATS, "indices": INDICES, "lr": FLOATS, "iteration": ITERATION},
    lower=_lower,
    inplace={"new_param": "param", "new_moment_1": "moment_1", "new_moment_2": "moment_2"},
    reference=_reference,
)


@_updating(
    samples=[
        Sample((3, 19), (3, 19), positive((3, 19)), (3, 19), (1,), np.array([1]), weight_decay=0.1),
        Sample((4,), (4,), positive((4,)), (4,), (), np.array([7]), beta1=0.5, beta2=0.8, epsilon=0.1),
        Refused((4,), (4,), (4,), (4,), (), np.array([0]), says="first step is number 1"),
        Refused((4,), (4,), (4,), (4,), (), np.array([1]), beta2=1.0, says="below 1"),
    ],
)
def AdamW(
    param: Spec, moment_1: Spec, moment_2: Spec, grad: Spec, lr: Spec, iteration: Spec, *, how: AdamWArgs
) -> list[Spec]:
    """Adds `lr * (m / (sqrt(v) + epsilon) + weight_decay * param)`, where m and v are the moments corrected for bias.

    `lr` is negative for descent. Unlike Adam's, `iteration` is the number of this step, counted from 1.
    """
    how.check()
    iteration.require_size(1)
    return [stepped(lr, param, moment_1, moment_2, grad=grad)] * 3


@_updating(
    samples=[
        Sample(
            (4, 19), (4, 19), positive((4, 19)), integers((9,), 0, 4), (9, 19), (1,), np.array([3]), weight_decay=0.1
        ),
        Refused((4,), (4,), (4,), np.array([4]), (1,), (), np.array([1]), says="out of range"),
    ],
)
def SparseAdamW(
    param: Spec, moment_1: Spec, moment_2: Spec, indices: Spec, grad: Spec, lr: Spec, iteration: Spec, *, how: AdamWArgs
) -> list[Spec]:
    """AdamW on the rows `indices`. The others don't decay. A row that repeats takes one step each time."""
    how.check()
    require_slices(param, indices, grad)
    iteration.require_size(1)
    return [stepped(lr, param, moment_1, moment_2)] * 3
