"""ChannelStats, which lets SpatialBN normalise by the batches of all devices."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.norm import channels
from netbrew.ops._library.norm.channels import Layout, Order, channel_count
from netbrew.ops.kit import (
    Array,
    Backward,
    Cube,
    Double,
    Flat,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
    same_shape,
)


def _reference(X: Array, Xs: list[Array], order: Order) -> list[Array]:
    whole = np.concatenate([X, *Xs])
    whole = np.moveaxis(whole, 1, -1) if order == "NCHW" else whole
    return [(whole**power).sum(axis=tuple(range(whole.ndim - 1))) for power in (1, 2)]


@operator(
    outputs="sums squares",
    images="X Xs",
    reference=_reference,
    samples=[
        Sample((3, 2, 4, 3)),
        Sample((2, 3, 19), (2, 3, 19), order="NHWC"),
        Sample((0, 3)),
        Refused((2, 3), (1, 3), says="same shape"),
    ],
)
def ChannelStats(X: Spec, *Xs: Spec, order: Order = "NCHW") -> list[Spec]:
    """Each channel's sum and sum of squares, over one batch or several of the same shape."""
    return [X.like([channel_count(same_shape(X, *Xs), order)])] * 2


@ChannelStats.lowering
def _(steps: Steps, X: Tensor, Xs: list[Tensor], sums: Tensor, squares: Tensor) -> None:
    moves.fill(steps, sums, 0)
    moves.fill(steps, squares, 0)
    for batch in (X, *Xs) if X.size else ():
        layout = Layout.of_batch(batch, sums.size)
        steps.run(_add_moments, channels.measure(steps, layout, batch), layout.pixels, sums, squares)


@ChannelStats.differentiate
def _(g: Backward, X: Ref, Xs: list[Ref], dsums: Ref, dsquares: Ref, order: Order) -> list[Ref]:
    slope = g.Sum(dsquares, dsquares)
    return [g.AffineChannel(batch, slope, dsums, order=order, is_learnable=True) for batch in (X, *Xs)]


@kernel
def _add_moments(moments: Cube, count: Double, sums: Flat, squares: Flat) -> None:
    for c in range(len(sums)):
        mean, variance = moments[0, c, 0], moments[0, c, 1]
        sums[c] += count * mean
        squares[c] += count * (variance + mean * mean)
