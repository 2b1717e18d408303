"""A softmax and its cross-entropy in one operator, over rows of classes or over the channels of images."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.loss.softmax_rows import (
    CEILING,
    IGNORED,
    lower_gradient,
    lower_loss,
    row_shares,
    without_ignored,
)
from netbrew.ops._library.reduce.statistics import again
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Backward,
    OperatorError,
    Ref,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    integers,
    operator,
    positive,
    same_shape,
)


def _unpack(rest: Any) -> tuple[Any, Any, Any]:
    """The gradient operators' last inputs, of which the first is optional."""
    if len(rest) not in (2, 3):
        raise OperatorError(f"takes 4 or 5 inputs (X, label, weights?, softmax, dloss), but has {len(rest) + 2}")
    return rest[0] if len(rest) == 3 else None, rest[-2], rest[-1]


def _check_scale(scale: float) -> None:
    if scale < 0:
        raise OperatorError(f"scale must not be negative, but is {scale}")


def _second_order(g: Backward, X: Ref, label: Ref, rest: list[Ref], ddX: Ref) -> list[Ref]:
    weights, softmax, dloss = _unpack(rest)
    of_softmax = g.emit(g.forward.type, X, label, weights, ddX, dloss, inherit=True, without_label=1)
    of_dloss = g.SumReduceLike(g.Mul(ddX, again(g, X, label, weights, softmax, g.filled(dloss, 1))), dloss)
    return [*[None] * len(rest), of_softmax, of_dloss]


def _in_numpy(X: Array, targets: Array, weights: Array, divisor: float, axis: int) -> tuple[Array, Array]:
    logs = X - np.log(np.exp(X).sum(axis, keepdims=True))
    return np.exp(logs), np.asarray(-((targets * logs).sum(axis) * weights).sum() / (divisor or 1), X.dtype)


@operator(
    outputs="softmax loss",
    types={"X weights": FLOATS, "label": INDICES + FLOATS},
    ignores="only_loss",
    samples=[
        Sample((3, 19), integers((3,), 0, 19)),
        Sample((2, 3, 4), integers((2, 3, 1), 0, 4, np.int64), positive((6,)), axis=2, scale=3.0),
        Sample((2, 3), np.array([[0.25, 0, 0.75], [0, 1, 0]], np.float32), label_prob=1),
        Sample((2, 3), integers((2,), 0, 3), positive((2,)), average_by_batch_size=1),
        Sample((0, 3), integers((0,), 0, 3)),
        Sample((2, 2, 3), np.array([[2, -100], [0, 1]]), axis=-1, ignore_index=-100),
        Sample((3, 4), np.array([0, 3, 1], np.int32), positive((3,)), ignore_index=0),
        Sample((2, 3), np.array([7, 7], np.int32), ignore_index=7),
        Refused((2, 3), np.array([0, -1], np.int32), ignore_index=-100, says="holds -1 at position 1"),
        Refused((2, 3), np.eye(2, 3, dtype=np.float32), label_prob=1, ignore_index=0, says="no ignore_index"),
        Refused((2, 3), np.array([0, 3], np.int32), says="holds 3 at position 1"),
        Refused((2, 3), (2,), says="astype(np.int32)"),
        Refused((2, 3), np.ones((2, 3), np.float32), label_prob=1, says="add up to 1"),
    ],
)
def SoftmaxWithLoss(
    X: Spec,
    label: Spec,
    weights: Spec | None = None,
    *,
    axis: int = 1,
    scale: float = 1.0,
    label_prob: bool = False,
    average_by_batch_size: bool = False,
    ignore_index: int | None = None,
) -> list[Spec]:
    """The softmax over the axes from `axis` on, and `scale` times its weighted mean cross-entropy against `label`.

    A label is a class's number, or with `label_prob` a row of probabilities. With `average_by_batch_size`, the weighted
    sum is divided by the number of rows, and not by the sum of the weights. A row whose label is `ignore_index` has the
    weight 0, and if no row has more, the loss is 0.
    """
    rows, classes = X.fold(X.axis(axis))
    _check_scale(scale)
    if label_prob:
        if ignore_index is not None:
            raise OperatorError("takes no ignore_index with label_prob", "Give those rows the weight 0.")
        if label.dtype != X.dtype:
            cause = f"{label} is {label.dtype}, but with label_prob it must be {X.dtype}"
            raise ShapeError(cause, "Leave label_prob out if the labels are classes' numbers.")
        if label.fold(X.axis(axis)) != (rows, classes):
            same_shape(X, label)
    else:
        if label.dtype in FLOATS:
            hint = "Feed it with .astype(np.int32), or add a Cast. For rows of probabilities, pass label_prob=1."
            raise ShapeError(f"{label} is {label.dtype}, but must be int32 or int64", hint)
        label.require_size(rows, f"to give one label for each row of {X}")
    if weights:
        weights.require_size(rows, f"to give one weight for each row of {X}")
    return [X.like(), X.like(())]


@SoftmaxWithLoss.lowering
def _(
    steps: Steps,
    X: Tensor,
    label: Tensor,
    weights: Tensor | None,
    softmax: Tensor,
    loss: Tensor,
    axis: int,
    scale: float,
    average_by_batch_size: bool,
    ignore_index: int | None,
) -> None:
    X = X.reshape(*X.fold(axis))
    label, lowest = without_ignored(steps, X, label, ignore_index)
    shares = row_shares(steps, X, label, weights, scale, average_by_batch_size, lowest)
    lower_loss(steps, X, label, shares, softmax, loss, ceiling=np.inf)


@SoftmaxWithLoss.in_numpy
def _(X: Array, label: Array, weights: Array | None, axis: int, scale: float, **flags: Any) -> tuple[Array, Array]:
    rows, classes = Spec.of(X).fold(axis)
    weights = np.ones(rows) if weights is None else weights.ravel()
    if flags["ignore_index"] is not None:
        counts = label.ravel() != flags["ignore_index"]
        label, weights = label.ravel() * counts, weights * counts
    targets = label.reshape(rows, classes) if flags["label_prob"] else np.eye(classes)[label.ravel()]
    divisor = rows if flags["average_by_batch_size"] else weights.sum()
    softmax, loss = _in_numpy(X.reshape(rows, classes), targets, scale * weights, divisor, 1)
    return softmax.reshape(X.shape), loss


@SoftmaxWithLoss.differentiate
def _(
    g: Backward, X: Ref, label: Ref, weights: Ref, softmax: Ref, axis: int, dsoftmax: Ref = None, dloss: Ref = None
) -> Ref:
    parts = [] if dloss is None else [g.SoftmaxWithLossGradient(X, label, weights, softmax, dloss, inherit=True)]
    if dsoftmax is not None:
        parts.append(g.SoftmaxGradient(softmax, dsoftmax, axis=axis))
    return g.Sum(*parts) if len(parts) > 1 else parts[0]


@operator(
    outputs="dX", types={"X rest": FLOATS, "label": INDICES + FLOATS}, ignores="only_loss", gradient=_second_order
)
def SoftmaxWithLossGradient(
    X: Spec,
    label: Spec,
    *rest: Spec,
    axis: int = 1,
    scale: float = 1.0,
    label_prob: bool = False,
    average_by_batch_size: bool = False,
    ignore_index: int | None = None,
    without_label: bool = False,
) -> Spec:
    """The gradient of SoftmaxWithLoss's loss. `rest` is any weights, the softmax and the loss's gradient.

    `without_label` leaves only the part that is linear in the softmax, which is this operator's own gradient.
    """
    weights, softmax, dloss = _unpack(rest)
    SoftmaxWithLoss.rule(X, label, weights, axis=axis, scale=scale, label_prob=label_prob, ignore_index=ignore_index)
    dloss.require_size(1)
    return same_shape(X, softmax)


@SoftmaxWithLossGradient.lowering
def _(
    steps: Steps, X: Tensor, label: Tensor, rest: list[Tensor], dX: Tensor, axis: int, scale: float, **flags: Any
) -> None:
    weights, softmax, dloss = _unpack(rest)
    X = X.reshape(*X.fold(axis))
    label, lowest = without_ignored(steps, X, label, flags["ignore_index"])
    shares = row_shares(steps, X, label, weights, scale, flags["average_by_batch_size"], lowest)
    lower_gradient(steps, softmax.reshape(*X.shape), None if flags["without_label"] else label, shares, dloss, dX)


def _pixels(X: Tensor) -> Tensor:
    """One row of classes for each pixel."""
    return X.reshape(*X.stored.fold(-1))


@operator(
    outputs="softmax loss",
    types={"X weights": FLOATS, "label": INDICES},
    images="X softmax",
    samples=[
        Sample((2, 19, 1, 2), integers((2, 1, 2), 0, 19)),
        Sample((2, 3, 2, 3), integers((2, 2, 3), -1, 3, np.int64), positive((2, 2, 3)), scale=2.5),
        Sample((0, 3, 2, 2), integers((0, 2, 2), 0, 3)),
        Refused((1, 2, 1, 1), np.full((1, 1, 1), -2, np.int32), says="holds -2"),
        Refused((1, 2, 2, 3), integers((1, 3, 2), 0, 2), says="must have shape (1, 2, 3)"),
    ],
)
def SpatialSoftmaxWithLoss(
    X: Spec, label: Spec, weights: Spec | None = None, *, scale: float = 1.0, order: Literal["NCHW"] = "NCHW"
) -> list[Spec]:
    """The softmax over the channels of each pixel, and `scale` times its weighted mean cross-entropy against `label`.

    Pixels with the label -1 don't count.
    """
    X.require_rank(4, 4)
    _check_scale(scale)
    label.require_shape((X.shape[0], *X.shape[2:]), f"to give one label for each pixel of {X}")
    if weights:
        weights.require_size(label.size, f"to give one weight for each pixel of {X}")
    return [X.like(), X.like(())]


@SpatialSoftmaxWithLoss.lowering
def _(
    steps: Steps, X: Tensor, label: Tensor, weights: Tensor | None, softmax: Tensor, loss: Tensor, scale: float
) -> None:
    shares = row_shares(steps, _pixels(X), label, weights, scale, by_count=False, lowest=IGNORED)
    lower_loss(steps, _pixels(X), label, shares, softmax, loss, CEILING)


@SpatialSoftmaxWithLoss.in_numpy
def _(X: Array, label: Array, weights: Array | None, scale: float) -> tuple[Array, Array]:
    label = label.reshape(len(X), *X.shape[2:])
    counted = (label != IGNORED) * (1 if weights is None else weights.reshape(label.shape))
    return _in_numpy(X, np.moveaxis(np.eye(X.shape[1])[label], -1, 1), scale * counted, counted.sum(), 1)


@SpatialSoftmaxWithLoss.differentiate
def _(g: Backward, X: Ref, label: Ref, weights: Ref, softmax: Ref, dsoftmax: Ref = None, dloss: Ref = None) -> Ref:
    parts = [] if dloss is None else [g.SpatialSoftmaxWithLossGradient(X, label, weights, softmax, dloss, inherit=True)]
    if dsoftmax is not None:
        parts.append(g.Mul(softmax, g.Sub(dsoftmax, g.ReduceSum(g.Mul(softmax, dsoftmax), axes=[1]))))
    return g.Sum(*parts) if len(parts) > 1 else parts[0]


@operator(outputs="dX", types={"X rest": FLOATS, "label": INDICES}, images="X rest dX", gradient=_second_order)
def SpatialSoftmaxWithLossGradient(
    X: Spec, label: Spec, *rest: Spec, scale: float = 1.0, order: Literal["NCHW"] = "NCHW", without_label: bool = False
) -> Spec:
    """The gradient of SpatialSoftmaxWithLoss's loss. All else is as in SoftmaxWithLossGradient."""
    weights, softmax, dloss = _unpack(rest)
    SpatialSoftmaxWithLoss.rule(X, label, weights, scale=scale)
    dloss.require_size(1)
    return same_shape(X, softmax)


@SpatialSoftmaxWithLossGradient.lowering
def _(
    steps: Steps, X: Tensor, label: Tensor, rest: list[Tensor], dX: Tensor, scale: float, without_label: bool
) -> None:
    weights, softmax, dloss = _unpack(rest)
    if weights and weights.channels_last:  # `images` can't tell them from the softmax
        turned, weights = weights, steps.scratch(weights.shape, weights.dtype)
        moves.relayout(steps, turned, weights)
    shares = row_shares(steps, _pixels(X), label, weights, scale, by_count=False, lowest=IGNORED)
    lower_gradient(steps, _pixels(softmax), None if without_label else label, shares, dloss, dX)
