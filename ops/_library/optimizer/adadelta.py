"""Adadelta, which scales each step by the sizes of recent steps and recent gradients."""

from __future__ import annotations

from functools import partial

import numpy as np

from netbrew.ops._library.optimizer._update import (
    STATES,
    Settings,
    State,
    Stepped,
    Update,
    require_slices,
    row_by_row,
    stepped,
)
from netbrew.ops.kit import FLOATS, INDICES, Array, Sample, Spec, Steps, Tensor, inline, integers, operator, positive
from netbrew.ops.vector.simd import Vec, sqrt

_OUTPUTS = "new_param new_moment new_moment_delta"
_TYPES = {"param grad": FLOATS, "moment moment_delta": STATES, "indices": INDICES, "lr": FLOATS}
_INPLACE = {"new_param": "param", "new_moment": "moment", "new_moment_delta": "moment_delta"}


@Update
@inline
def _adadelta(param: Vec, moment: Vec, moment_delta: Vec, grad: Vec, lr: float, settings: Settings) -> Stepped:
    epsilon, decay = settings[:2]
    moment = decay * moment + (1 - decay) * grad * grad
    step = sqrt((moment_delta + epsilon) / (moment + epsilon)) * grad
    return param + lr * step, moment, decay * moment_delta + (1 - decay) * step * step, step, step


def _lower(
    steps: Steps, param: Tensor, moment: Tensor, moment_delta: Tensor, grad: Tensor, lr: Tensor, new_param: Tensor,
    new_moment: Tensor, new_moment_delta: Tensor, epsilon: float, decay: float, indices: Tensor | None = None,
) -> None:  # fmt: skip
    old, new = State(param, moment, moment_delta), State(new_param, new_moment, new_moment_delta)
    if indices:
        _adadelta.sparse(steps, old, new, indices, grad, lr, (epsilon, decay))
    else:
        _adadelta.dense(steps, old, new, grad, lr, (epsilon, decay))


def _reference(
    param: Array, moment: Array, moment_delta: Array, grad: Array, lr: Array, epsilon: float, decay: float,
    indices: Array | None = None,
) -> list[Array]:  # fmt: skip
    if indices is not None:
        dense = partial(_reference, lr=lr, epsilon=epsilon, decay=decay)
        return row_by_row(dense, indices, grad, param=param, moment=moment, moment_delta=moment_delta)
    grad = grad.reshape(param.shape)
    moment = decay * moment + (1 - decay) * grad**2
    step = np.sqrt(moment_delta + epsilon) / np.sqrt(moment + epsilon) * grad
    return [param + lr.item() * step, moment, decay * moment_delta + (1 - decay) * step**2]


@operator(
    outputs=_OUTPUTS,
    types=_TYPES,
    lower=_lower,
    inplace=_INPLACE,
    reference=_reference,
    samples=[
        Sample((3, 19), positive((3, 19)), positive((3, 19)), (3, 19), (1,)),
        Sample((4,), positive((4,)), positive((4,)), (4,), (), epsilon=0.1, decay=0.5),
    ],
)
def Adadelta(
    param: Spec, moment: Spec, moment_delta: Spec, grad: Spec, lr: Spec, *, epsilon: float = 1e-5, decay: float = 0.95
) -> list[Spec]:
    """Adds `lr * grad * sqrt((moment_delta + epsilon) / (new_moment + epsilon))`. `lr` is negative for descent.

    `moment` is the running mean square of the gradients, and `moment_delta` that of the steps before `lr`.
    """
    return [stepped(lr, param, moment, moment_delta, grad=grad)] * 3


@operator(
    outputs=_OUTPUTS,
    types=_TYPES,
    lower=_lower,
    inplace=_INPLACE,
    reference=_reference,
    samples=[Sample((4, 19), positive((4, 19)), positive((4, 19)), integers((9,), 0, 4), (9, 19), (1,), decay=0.5)],
)
def SparseAdadelta(
    param: Spec,
    moment: Spec,
    moment_delta: Spec,
    indices: Spec,
    grad: Spec,
    lr: Spec,
    *,
    epsilon: float = 1e-5,
    decay: float = 0.95,
) -> list[Spec]:
    """Adadelta on the rows `indices`. A row that repeats takes one step each time."""
    require_slices(param, indices, grad)
    return [stepped(lr, param, moment, moment_delta)] * 3
