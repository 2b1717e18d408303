"""Stochastic gradient descent with momentum, and RmsProp."""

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
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    inline,
    integers,
    operator,
    positive,
)
from netbrew.ops.vector.simd import Vec, sqrt


@Update
@inline
def _momentum(param: Vec, moment: Vec, unused: Vec, grad: Vec, lr: float, settings: Settings) -> Stepped:
    momentum, nesterov = settings[:2]
    new_moment = momentum * moment + lr * grad
    step = (1 + momentum) * new_moment - momentum * moment if nesterov else new_moment
    return param - step, new_moment, unused, step, unused


def _reference(grad: Array, moment: Array, lr: Array, momentum: float, nesterov: bool) -> tuple[Array, Array]:
    grad = grad.reshape(moment.shape)
    new_moment = momentum * moment + lr.item() * grad
    return momentum * new_moment + lr.item() * grad if nesterov else new_moment, new_moment


def _update_reference(
    grad: Array, moment: Array, lr: Array, param: Array, momentum: float, nesterov: bool
) -> tuple[Array, ...]:
    step, new_moment = _reference(grad, moment, lr, momentum, nesterov)
    return step, new_moment, param - step


@operator(
    outputs="step new_moment",
    types={"grad": FLOATS, "moment": STATES, "lr": FLOATS},
    inplace={"step": "grad", "new_moment": "moment"},
    reference=_reference,
    samples=[Sample((3, 19), (3, 19), (1,), momentum=0.9), Sample((5,), (5,), (), momentum=0.5, nesterov=1)],
)
def MomentumSGD(grad: Spec, moment: Spec, lr: Spec, *, momentum: float = 0.0, nesterov: bool = False) -> list[Spec]:
    """The step to subtract, and the new moment `momentum * moment + lr * grad`. A `nesterov` step looks ahead."""
    return [stepped(lr, moment, grad=grad)] * 2


@operator(
    outputs="step new_moment new_param",
    types={"grad param": FLOATS, "moment": STATES, "lr": FLOATS},
    inplace={"step": "grad", "new_moment": "moment", "new_param": "param"},
    reference=_update_reference,
    samples=[
        Sample((3, 19), (3, 19), (1,), (3, 19), momentum=0.9),
        Sample((5,), (5,), (), (5,), momentum=0.5, nesterov=1),
        Sample((0, 2), (0, 2), (1,), (0, 2)),
        Refused((3,), (3,), (1,), (4,), says="same shape"),
    ],
)
def MomentumSGDUpdate(
    grad: Spec, moment: Spec, lr: Spec, param: Spec, *, momentum: float = 0.0, nesterov: bool = False
) -> list[Spec]:
    """MomentumSGD that also subtracts the step from `param`."""
    return [stepped(lr, moment, param, grad=grad)] * 3


@MomentumSGD.lowering
@MomentumSGDUpdate.lowering
def _(
    steps: Steps, grad: Tensor, moment: Tensor, lr: Tensor, step: Tensor, new_moment: Tensor,
    momentum: float, nesterov: bool, param: Tensor | None = None, new_param: Tensor | None = None,
) -> None:  # fmt: skip
    _momentum.dense(steps, State(param, moment), State(new_param, new_moment), grad, lr, (momentum, nesterov), step)


@operator(
    outputs="step new_moment new_param",
    types={"grad param": FLOATS, "moment": STATES, "lr": FLOATS, "indices": INDICES},
    inplace={"step": "grad", "new_moment": "moment", "new_param": "param"},
    samples=[
        Sample((9, 19), (4, 19), (1,), (4, 19), integers((9,), 0, 4), momentum=0.9),
        Sample((2, 3), (5,), (1,), (5,), integers((2, 3), 0, 5, np.int64), momentum=0.5, nesterov=1),
        Refused((1, 2), (3, 2), (1,), (3, 2), np.array([3]), says="out of range"),
    ],
)
def SparseMomentumSGDUpdate(
    grad: Spec, moment: Spec, lr: Spec, param: Spec, indices: Spec, *, momentum: float = 0.0, nesterov: bool = False
) -> list[Spec]:
    """MomentumSGDUpdate on the rows `indices`. A row that repeats takes one step each time."""
    require_slices(param, indices, grad)
    return [grad.like(), *[stepped(lr, param, moment)] * 2]


@SparseMomentumSGDUpdate.lowering
def _(
    steps: Steps, grad: Tensor, moment: Tensor, lr: Tensor, param: Tensor, indices: Tensor,
    step: Tensor, new_moment: Tensor, new_param: Tensor, momentum: float, nesterov: bool,
) -> None:  # fmt: skip
    old, new = State(param, moment), State(new_param, new_moment)
    _momentum.sparse(steps, old, new, indices, grad, lr, (momentum, nesterov), step)


@SparseMomentumSGDUpdate.in_numpy
def _(
    grad: Array, moment: Array, lr: Array, param: Array, indices: Array, momentum: float, nesterov: bool
) -> list[Array]:
    dense = partial(_update_reference, lr=lr, momentum=momentum, nesterov=nesterov)
    return row_by_row(lambda **row: dense(**row)[::-1], indices, grad, param=param, moment=moment)[::-1]


@Update
@inline
def _rms_prop(unused: Vec, mean_square: Vec, moment: Vec, grad: Vec, lr: float, settings: Settings) -> Stepped:
    decay, momentum, epsilon = settings[:3]
    mean_square = mean_square + (1 - decay) * (grad * grad - mean_square)
    moment = momentum * moment + lr * grad / sqrt(mean_square + epsilon)
    return unused, mean_square, moment, moment, unused


@operator(
    outputs="step new_mean_square new_moment",
    types={"grad": FLOATS, "mean_square moment": STATES, "lr": FLOATS},
    inplace={"step": "grad", "new_mean_square": "mean_square", "new_moment": "moment"},
    samples=[
        Sample((3, 19), positive((3, 19)), (3, 19), (1,)),
        Sample((4,), positive((4,)), (4,), (), decay=0.5, momentum=0.8, epsilon=0.1),
    ],
)
def RmsProp(
    grad: Spec,
    mean_square: Spec,
    moment: Spec,
    lr: Spec,
    *,
    decay: float = 0.9,
    momentum: float = 0.0,
    epsilon: float = 1e-5,
) -> list[Spec]:
    """A step with momentum, from the gradient divided by the root of its running mean square."""
    return [stepped(lr, mean_square, moment, grad=grad)] * 3


@RmsProp.lowering
def _(
    steps: Steps, grad: Tensor, mean_square: Tensor, moment: Tensor, lr: Tensor,
    step: Tensor, new_mean_square: Tensor, new_moment: Tensor, decay: float, momentum: float, epsilon: float,
) -> None:  # fmt: skip
    old, new = State(None, mean_square, moment), State(None, new_mean_square, new_moment)
    _rms_prop.dense(steps, old, new, grad, lr, (decay, momentum, epsilon), step)


@RmsProp.in_numpy
def _(
    grad: Array, mean_square: Array, moment: Array, lr: Array, decay: float, momentum: float, epsilon: float
) -> list[Array]:
    grad = grad.reshape(moment.shape)
    mean_square = decay * mean_square + (1 - decay) * grad**2
    moment = momentum * moment + lr.item() * grad / np.sqrt(mean_square + epsilon)
    return [moment, mean_square, moment]
