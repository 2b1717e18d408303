"""Adam, and its rectified variant."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from netbrew.ops._library.optimizer._update import (
    SETTINGS,
    STATES,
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

_OUTPUTS = "new_param new_moment_1 new_moment_2 step?"
_TYPES = {"param grad": FLOATS, "moment_1 moment_2": STATES, "indices": INDICES, "lr": FLOATS, "iteration": ITERATION}
_INPLACE = {"new_param": "param", "new_moment_1": "moment_1", "new_moment_2": "moment_2", "step": "grad"}


@Update
@inline
def _adam(param: Vec, moment_1: Vec, moment_2: Vec, grad: Vec, lr: float, settings: Settings) -> Stepped:
    beta1, beta2, epsilon, correction, adaptive = settings
    moment_1 = beta1 * moment_1 + (1 - beta1) * grad
    moment_2 = beta2 * moment_2 + (1 - beta2) * grad * grad
    step = correction * moment_1 / (sqrt(moment_2) + epsilon) if adaptive else correction * moment_1
    return param + lr * step, moment_1, moment_2, step, step


@kernel(fault="{iteration} is {0}, but can't be negative")
def _settle(iteration: Flat, beta1: float, beta2: float, epsilon: float, rectified: bool, settings: Flat) -> Fault:
    """The settings of this step, with the correction for moments that started at zero."""
    if iteration[0] < 0:
        return int(iteration[0]), 0
    t = iteration[0] + 1.0
    left = math.pow(beta2, t)
    correction, adaptive = math.sqrt(1 - left), True
    if rectified:  # `span` is how many gradients the second moment is in effect a mean of
        longest = 2 / (1 - beta2) - 1
        span = longest - 2 * t * left / (1 - left)
        adaptive = span >= 5
        trust = (span - 4) * (span - 2) * longest / ((longest - 4) * (longest - 2) * span)
        correction = correction * math.sqrt(trust) if adaptive else 1.0
    settings[0], settings[1], settings[2] = beta1, beta2, epsilon
    settings[3], settings[4] = correction / (1 - math.pow(beta1, t)), adaptive
    return None


def _lower(
    steps: Steps, param: Tensor, moment_1: Tensor, moment_2: Tensor, grad: Tensor, lr: Tensor, iteration: Tensor,
    new_param: Tensor, new_moment_1: Tensor, new_moment_2: Tensor, step: Tensor,
    beta1: float, beta2: float, epsilon: float, enableRAdam: bool = False, indices: Tensor | None = None,
) -> None:  # fmt: skip
    settings = steps.scratch((SETTINGS,), param.dtype)
    steps.run(_settle, iteration, beta1, beta2, epsilon, enableRAdam, settings)
    old, new = State(param, moment_1, moment_2), State(new_param, new_moment_1, new_moment_2)
    if indices:
        _adam.sparse(steps, old, new, indices, grad, lr, settings, step)
    else:
        _adam.dense(steps, old, new, grad, lr, settings, step)


def _reference(
    param: Array, moment_1: Array, moment_2: Array, grad: Array, lr: Array, iteration: Array,
    beta1: float, beta2: float, epsilon: float, enableRAdam: bool = False, indices: Array | None = None,
) -> list[Array]:  # fmt: skip
    if indices is not None:
        fixed = partial(_reference, lr=lr, iteration=iteration, beta1=beta1, beta2=beta2, epsilon=epsilon)
        dense = partial(fixed, enableRAdam=enableRAdam)
        return row_by_row(dense, indices, grad, param=param, moment_1=moment_1, moment_2=moment_2)
    t, grad = iteration.item() + 1, grad.reshape(param.shape)
    moment_1, moment_2 = beta1 * moment_1 + (1 - beta1) * grad, beta2 * moment_2 + (1 - beta2) * grad**2
    step = math.sqrt(1 - beta2**t) / (1 - beta1**t) * moment_1 / (np.sqrt(moment_2) + epsilon)
    if enableRAdam:
        longest = 2 / (1 - beta2) - 1
        span = longest - 2 * t * beta2**t / (1 - beta2**t)
        trust = (span - 4) * (span - 2) * longest / ((longest - 4) * (longest - 2) * span)
        step = step * math.sqrt(trust) if span >= 5 else moment_1 / (1 - beta1**t)
    return [param + lr.item() * step, moment_1, moment_2, step]


@operator(
    outputs=_OUTPUTS,
    types=_TYPES,
    lower=_lower,
    inplace=_INPLACE,
    reference=_reference,
    samples=[
        Sample((3, 19), (3, 19), positive((3, 19)), (3, 19), (1,), np.array([0])),
        Sample((4,), (4,), positive((4,)), (4,), (), np.array([7]), outputs=4, beta1=0.5, beta2=0.8, epsilon=0.1),
        Refused((4,), (4,), (4,), (4,), (), np.array([-1]), says="negative"),
    ],
)
def Adam(
    param: Spec,
    moment_1: Spec,
    moment_2: Spec,
    grad: Spec,
    lr: Spec,
    iteration: Spec,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
) -> list[Spec]:
    """Adds `lr * step`: the gradient's running mean over the root of its running mean square, corrected for bias.

    `lr` is negative for descent, and `iteration` counts the steps before this one.
    """
    iteration.require_size(1)
    return [stepped(lr, param, moment_1, moment_2, grad=grad)] * 4


@operator(
    outputs=_OUTPUTS,
    types=_TYPES,
    lower=_lower,
    inplace=_INPLACE,
    reference=_reference,
    samples=[
        Sample((4, 19), (4, 19), positive((4, 19)), integers((9,), 0, 4), (9, 19), (1,), np.array([3]), outputs=4),
        *(
            Sample((4,), (4,), positive((4,)), np.array([2, 0]), (2,), (), np.array([t]), beta2=0.9, enableRAdam=1)
            for t in (2, 30)
        ),
        Refused((4,), (4,), (4,), np.array([4]), (1,), (), np.array([0]), says="out of range"),
    ],
)
def SparseAdam(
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
    enableRAdam: bool = False,
) -> list[Spec]:
    """Adam on the rows `indices`, or rectified Adam with `enableRAdam`. A row that repeats takes one step each time."""
    require_slices(param, indices, grad)
    iteration.require_size(1)
    return [*[stepped(lr, param, moment_1, moment_2)] * 3, grad.like()]
