"""Operators that put the same elements in another order."""

from __future__ import annotations

from typing import Literal

import numpy as np

from netbrew.ops._ir import Strided, moves
from netbrew.ops._library.shape.copies import copy
from netbrew.ops.kit import ANY, Array, Backward, Ref, Refused, Sample, ShapeError, Spec, Steps, Tensor, operator


@operator(
    types=ANY,
    lower=lambda steps, X, Y, axes: moves.transpose(steps, X, Y, axes or range(X.ndim)[::-1]),
    reference=lambda X, axes: X.transpose(axes or None),
    samples=[
        Sample((17, 19)),
        Sample((2, 3, 2, 9), axes=[0, 2, 3, 1]),
        Sample((2, 0, 3), axes=[1, 0, 2]),
        Refused((2, 3), axes=[0, 2], says="each axis"),
    ],
)
def Transpose(X: Spec, *, axes: tuple[int, ...] = ()) -> Spec:
    """X with its axes in the order `axes`, or reversed."""
    if axes and sorted(axes) != list(range(X.ndim)):
        raise ShapeError(f"axes must list each axis of {X} once, not {list(axes)}")
    return X.like([X.shape[axis] for axis in axes] or X.shape[::-1])


@Transpose.differentiate
def _(g: Backward, dY: Ref, axes: tuple[int, ...]) -> Ref:
    return g.Transpose(dY, axes=np.argsort(axes) if axes else None)


# With their NCHW side stored channels-last, these two only copy, and beside a convolution they cost nothing.


@operator(
    types=ANY,
    lower=copy,
    images="X",
    inplace={"Y": "X"},
    gradient=lambda g, dY: g.NHWC2NCHW(dY),
    reference=lambda X: np.moveaxis(X, 1, -1),
    samples=[Sample((2, 3, 4, 5)), Sample((2, 3, 4)), Refused((2, 3), says="rank")],
)
def NCHW2NHWC(X: Spec) -> Spec:
    """X with its second axis moved to the end."""
    X.require_rank(3)
    return X.like((X.shape[0], *X.shape[2:], X.shape[1]))


@operator(
    types=ANY,
    lower=copy,
    images="Y",
    inplace={"Y": "X"},
    gradient=lambda g, dY: g.NCHW2NHWC(dY),
    reference=lambda X: np.moveaxis(X, -1, 1),
    samples=[Sample((2, 3, 4, 5)), Sample((2, 3, 4)), Refused((2, 3), says="rank")],
)
def NHWC2NCHW(X: Spec) -> Spec:
    """X with its last axis moved to second place."""
    X.require_rank(3)
    return X.like((X.shape[0], X.shape[-1], *X.shape[1:-1]))


_WINDOW = "kernel kernels kernel_h kernel_w stride strides pad pads"  # Caffe2 takes these, and nothing depends on them


def _channel_axis(X: Spec, order: str) -> int:
    return 1 if order == "NCHW" else X.ndim - 1


def _grouped(X: Spec, group: int, order: str) -> Spec:
    X.require_rank(2)
    if group < 1 or X.shape[_channel_axis(X, order)] % group:
        raise ShapeError(f"group={group} must be positive and divide the channels of {X}")
    return X.like()


def _shuffle(steps: Steps, X: Tensor, Y: Tensor, group: int, order: str, undo: bool) -> None:
    """See the channels as a matrix with a row for each group, and transpose that."""
    axis = X.stored_axis(_channel_axis(X, order))
    outer, channels, inner = X.stored.fold(axis)[0], X.stored.shape[axis], X.stored.fold(axis + 1)[1]
    members = channels // group
    plain, shuffled = (channels * inner, members * inner, inner, 1), (channels * inner, inner, group * inner, 1)
    reads, writes = (shuffled, plain) if undo else (plain, shuffled)
    moves.copy_strided(steps, (outer, group, members, inner), Strided(X, reads), Strided(Y, writes))


@operator(
    types=ANY,
    lower=lambda steps, X, Y, group, order: _shuffle(steps, X, Y, group, order, undo=False),
    any_layout=True,
    gradient=lambda g, dY: g.ChannelShuffleGradient(dY, inherit=True),
    ignores=_WINDOW,
    samples=[
        Sample((2, 6, 2, 3), group=2),
        Sample((1, 2, 1, 57), group=3, order="NHWC"),
        Sample((0, 4, 2, 2), group=4),
        Refused((1, 6, 1, 1), group=4, says="divide"),
    ],
)
def ChannelShuffle(X: Spec, *, group: int = 1, order: Literal["NCHW", "NHWC"] = "NCHW") -> Spec:
    """Cuts the channels into `group` runs, and takes one channel from each run in turn."""
    return _grouped(X, group, order)


@ChannelShuffle.in_numpy
def _(X: Array, group: int, order: str) -> Array:
    axis = 1 if order == "NCHW" else -1
    return np.take(X, np.arange(X.shape[axis]).reshape(group, -1).T.ravel(), axis)


@operator(
    outputs="dX",
    types=ANY,
    lower=lambda steps, dY, dX, group, order: _shuffle(steps, dY, dX, group, order, undo=True),
    any_layout=True,
    gradient=lambda g, ddX: g.ChannelShuffle(ddX, inherit=True),
    ignores=_WINDOW,
)
def ChannelShuffleGradient(dY: Spec, *, group: int = 1, order: Literal["NCHW", "NHWC"] = "NCHW") -> Spec:
    """The gradient of ChannelShuffle."""
    return _grouped(dY, group, order)
