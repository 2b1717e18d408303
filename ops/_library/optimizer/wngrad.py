"""WNGrad (Wu, Ward and Bottou, 2018), which divides the learning rate by one number that grows with the gradients."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library._inline import Inline
from netbrew.ops._library.optimizer._update import require_slices, stepped
from netbrew.ops._library.sparse._adding import add_rows
from netbrew.ops._library.sparse._rows import deal
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Flat,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    kernel,
    operator,
    positive,
)

_TYPES = {"param b grad": FLOATS, "indices": INDICES, "lr": FLOATS}
_INPLACE = {"new_param": "param", "new_b": "b"}


@kernel
def _advance(b: Flat, squares: Flat, lr: Flat, epsilon: float, floor: float, new_b: Flat, effective_lr: Flat) -> None:
    effective_lr[0] = lr[0] / (b[0] + epsilon)
    new_b[0] = b[0] + (squares[0] / (b[0] + floor) if squares[0] else 0)


@operator(
    outputs="new_param new_b effective_lr? step?",
    types=_TYPES,
    inplace=_INPLACE,
    samples=[
        Sample((3, 19), positive((1,)), (3, 19), (1,)),
        Sample((5,), positive(()), (5,), (), outputs=4, epsilon=0.1),
        Refused((5,), (2,), (5,), (1,), says="1 element"),
    ],
)
def Wngrad(param: Spec, b: Spec, grad: Spec, lr: Spec, *, epsilon: float = 1e-5) -> list[Spec]:
    """Adds `lr * grad / (b + epsilon)`, and then grows the number `b` by `|grad| ** 2 / (b + epsilon)`."""
    b.require_size(1)
    return [stepped(lr, param, grad=grad), b.like(), b.like(), grad.like()]


@Wngrad.lowering
def _(
    steps: Steps, param: Tensor, b: Tensor, grad: Tensor, lr: Tensor,
    new_param: Tensor, new_b: Tensor, effective_lr: Tensor, step: Tensor, epsilon: float,
) -> None:  # fmt: skip
    op = Inline(steps)
    steps.run(_advance, b, op.SumSqrElements(grad), lr, epsilon, epsilon, new_b, effective_lr)
    op.into(step).Mul(grad, effective_lr.reshape())
    op.into(new_param).Add(param, step.reshape(*param.shape))


@Wngrad.in_numpy
def _(param: Array, b: Array, grad: Array, lr: Array, epsilon: float) -> list[Array]:
    effective_lr = lr.item() / (b + epsilon)
    step = effective_lr.item() * grad
    return [param + step.reshape(param.shape), b + np.sum(grad**2) / (b + epsilon), effective_lr, step]


@operator(
    outputs="new_param new_b",
    types=_TYPES,
    inplace=_INPLACE,
    samples=[
        Sample((4, 19), positive((1,)), integers((9,), 0, 4), (9, 19), (1,), epsilon=0.1),
        Refused((4, 2), (1,), np.array([4]), (1, 2), (1,), says="out of range"),
    ],
)
def SparseWngrad(param: Spec, b: Spec, indices: Spec, grad: Spec, lr: Spec, *, epsilon: float = 1e-5) -> list[Spec]:
    """Wngrad on the rows `indices`. As in Caffe2, `b` grows by `|grad| ** 2 / b`, without `epsilon`."""
    require_slices(param, indices, grad)
    b.require_size(1)
    return [stepped(lr, param), b.like()]


@SparseWngrad.lowering
def _(
    steps: Steps, param: Tensor, b: Tensor, indices: Tensor, grad: Tensor, lr: Tensor,
    new_param: Tensor, new_b: Tensor, epsilon: float,
) -> None:  # fmt: skip
    shares, effective_lr = deal(steps, indices, param), steps.scratch((1,), param.dtype)
    steps.run(_advance, b, Inline(steps).SumSqrElements(grad), lr, epsilon, 0, new_b, effective_lr)
    moves.copy(steps, param, new_param)
    add_rows(steps, shares, new_param, grad, effective_lr)


@SparseWngrad.in_numpy
def _(param: Array, b: Array, indices: Array, grad: Array, lr: Array, epsilon: float) -> list[Array]:
    new_param, rows = param.copy(), grad.reshape(indices.shape + param.shape[1:])
    np.add.at(new_param, indices, lr.item() / (b.item() + epsilon) * rows)
    return [new_param, b + np.sum(grad**2) / b]
