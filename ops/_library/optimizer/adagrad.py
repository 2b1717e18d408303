"""Adagrad, which scales each step by the size of past gradients."""

from __future__ import annotations

from functools import partial

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.elementwise.cast import cast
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
from netbrew.ops._library.sparse._rows import AHEAD, deal, prefetch_row, start_of
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Flat,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    dtypes,
    inline,
    integers,
    kernel,
    operator,
    positive,
)
from netbrew.ops.vector.simd import LANES, Vec, load, prefetch, sqrt, store, total, zeros


@Update
@inline
def _adagrad(param: Vec, moment: Vec, unused: Vec, grad: Vec, lr: float, settings: Settings) -> Stepped:
    epsilon, decay, weight_decay = settings[:3]
    grad = grad + weight_decay * param
    moment = decay * moment + grad * grad
    effective_lr = lr / (sqrt(moment) + epsilon)
    return param + effective_lr * grad, moment, unused, effective_lr, effective_lr * grad


def _adagrad_reference(
    param: Array, moment: Array, grad: Array, lr: Array, epsilon: float, decay: float, weight_decay: float
) -> list[Array]:
    grad = grad.reshape(param.shape) + weight_decay * param
    moment = decay * moment + grad**2
    effective_lr = lr.item() / (np.sqrt(moment) + epsilon)
    return [param + effective_lr * grad, moment, effective_lr, effective_lr * grad]


@operator(
    outputs="new_param new_moment effective_lr? step?",
    types={"param grad": FLOATS, "moment": STATES, "lr": FLOATS},
    inplace={"new_param": "param", "new_moment": "moment"},
    reference=_adagrad_reference,
    samples=[
        Sample((3, 19), positive((3, 19)), (3, 19), (1,)),
        Sample((5,), positive((5,)), (5,), (), outputs=4, epsilon=0.1, decay=0.9, weight_decay=0.2),
        Refused((5,), (5,), (5,), (2,), says="1 element"),
    ],
)
def Adagrad(
    param: Spec,
    moment: Spec,
    grad: Spec,
    lr: Spec,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> list[Spec]:
    """Adds `lr * grad / (sqrt(new_moment) + epsilon)`, where `new_moment` is `decay * moment + grad ** 2`.

    `lr` is negative for descent. `weight_decay * param` is added to the gradient first.
    """
    return [stepped(lr, param, moment, grad=grad)] * 4


@Adagrad.lowering
def _(
    steps: Steps, param: Tensor, moment: Tensor, grad: Tensor, lr: Tensor, new_param: Tensor, new_moment: Tensor,
    effective_lr: Tensor, step: Tensor, epsilon: float, decay: float, weight_decay: float,
) -> None:  # fmt: skip
    old, new = State(param, moment), State(new_param, new_moment)
    _adagrad.dense(steps, old, new, grad, lr, (epsilon, decay, weight_decay), effective_lr, step)


@operator(
    outputs="new_param new_moment",
    types={"param grad": FLOATS, "moment": STATES, "indices": INDICES, "lr": FLOATS},
    inplace={"new_param": "param", "new_moment": "moment"},
    samples=[
        Sample((4, 19), positive((4, 19)), integers((9,), 0, 4), (9, 19), (1,)),
        Sample((5,), positive((5,)), integers((2, 3), 0, 5, np.int64), (2, 3), (), decay=0.9, weight_decay=0.2),
        Sample((4, 2), (4, 2), integers((0,), 0, 4), (0, 2), (1,)),
        Refused((4, 2), (4, 2), np.array([0, 1, 2]), (2, 3), (1,), says="must start with"),
    ],
)
def SparseAdagrad(
    param: Spec,
    moment: Spec,
    indices: Spec,
    grad: Spec,
    lr: Spec,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> list[Spec]:
    """Adagrad on the rows `indices`. A row that repeats takes one step each time."""
    require_slices(param, indices, grad)
    return [stepped(lr, param, moment)] * 2


@SparseAdagrad.lowering
def _(
    steps: Steps, param: Tensor, moment: Tensor, indices: Tensor, grad: Tensor, lr: Tensor,
    new_param: Tensor, new_moment: Tensor, epsilon: float, decay: float, weight_decay: float,
) -> None:  # fmt: skip
    old, new = State(param, moment), State(new_param, new_moment)
    _adagrad.sparse(steps, old, new, indices, grad, lr, (epsilon, decay, weight_decay))


@SparseAdagrad.in_numpy
def _(
    param: Array,
    moment: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    epsilon: float,
    decay: float,
    weight_decay: float,
) -> list[Array]:
    dense = partial(_adagrad_reference, lr=lr, epsilon=epsilon, decay=decay, weight_decay=weight_decay)
    return row_by_row(dense, indices, grad, param=param, moment=moment)


@kernel(split="ends")
def _row_wise(
    param: Rows, moment: Flat, grad: Flat, lr: Flat, counter: Flat, ends: Flat, pairs: Rows,
    epsilon: float, weight_decay: float, halflife: float, start: int, stop: int,
) -> None:  # fmt: skip
    width = param.shape[1]
    own = pairs[start_of(ends, start) : ends[stop - 1]]
    for item in range(len(own)):
        if item + AHEAD < len(own):
            prefetch_row(param, own[item + AHEAD, 1] * width, width)
            prefetch(moment, own[item + AHEAD, 1])
        position, row = own[item, 0], own[item, 1]
        shrink = weight_decay * halflife / counter[row] if len(counter) and counter[row] > 0 else weight_decay
        squares = zeros(param)
        for column in range(0, width, LANES):
            left = width - column
            g = load(grad, position * width + column, left) + shrink * load(param, row * width + column, left)
            squares += g * g
        moment[row] += total(squares) / width
        rate = lr[0] / (np.sqrt(moment[row]) + epsilon)
        for column in range(0, width, LANES):
            left = width - column
            p = load(param, row * width + column, left)
            g = load(grad, position * width + column, left) + shrink * p
            store(param, row * width + column, p + rate * g, left)


@operator(
    outputs="new_param new_moment",
    types={"param grad": FLOATS, "moment": STATES, "indices": INDICES, "lr": FLOATS, "counter": dtypes("float64")},
    inplace={"new_param": "param", "new_moment": "moment"},
    samples=[
        Sample((4, 19), positive((4,)), integers((9,), 0, 4), (9, 19), (1,), epsilon=0.1),
        Sample(
            (3, 2), positive((3,)), np.array([2, 0]), (2, 2), (), np.arange(3.0), weight_decay=0.2, counter_halflife=5
        ),
        Refused((4, 2), (4, 2), np.array([0]), (1, 2), (1,), says="4 elements"),
    ],
)
def RowWiseSparseAdagrad(
    param: Spec,
    moment: Spec,
    indices: Spec,
    grad: Spec,
    lr: Spec,
    counter: Spec | None = None,
    *,
    epsilon: float = 1e-5,
    weight_decay: float = 0.0,
    counter_halflife: int = -1,
) -> list[Spec]:
    """SparseAdagrad with one moment for each row, which grows by the mean of the row's squared gradient.

    With a positive `counter_halflife`, a row's weight decay is scaled by that over the row's entry in `counter`.
    """
    require_slices(param, indices, grad)
    lr.require_size(1)
    for per_row in filter(None, (moment, counter if counter_halflife > 0 else None)):
        per_row.require_size(param.shape[0], f"to match the rows of {param}")
    return [param.like(), moment.like(dtype=param.dtype)]


@RowWiseSparseAdagrad.lowering
def _(
    steps: Steps, param: Tensor, moment: Tensor, indices: Tensor, grad: Tensor, lr: Tensor, counter: Tensor | None,
    new_param: Tensor, new_moment: Tensor, epsilon: float, weight_decay: float, counter_halflife: int,
) -> None:  # fmt: skip
    ends, pairs, cost = deal(steps, indices, param)
    moves.copy(steps, param, new_param)
    cast(steps, moment, new_moment)
    if grad.size:
        tensors = new_param, new_moment, grad, lr, counter if counter_halflife > 0 else None, ends, pairs
        steps.run(_row_wise, *tensors, epsilon, weight_decay, counter_halflife, cost=cost)


@RowWiseSparseAdagrad.in_numpy
def _(
    param: Array, moment: Array, indices: Array, grad: Array, lr: Array, counter: Array | None,
    epsilon: float, weight_decay: float, counter_halflife: int,
) -> list[Array]:  # fmt: skip
    param, moment = param.copy(), moment.astype(param.dtype)
    counts = counter.ravel() if counter is not None and counter_halflife > 0 else np.zeros(len(param))
    for row, values in zip(indices.flat, grad.reshape(indices.size, *param.shape[1:]), strict=True):
        frequency = counter_halflife / counts[row] if counts[row] > 0 else 1
        decayed = values + weight_decay * frequency * param[row]
        moment.flat[row] += np.mean(decayed**2)
        param[row] += lr.item() * decayed / (np.sqrt(moment.flat[row]) + epsilon)
    return [param, moment]
