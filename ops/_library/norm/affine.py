"""AffineChannel, which is what SpatialBN comes to at test time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library._bilinear import second_order
from netbrew.ops._library.norm import channels
from netbrew.ops._library.norm.channels import Layout, Order, along_channels, channel_count
from netbrew.ops.kit import (
    Backward,
    OperatorError,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    operator,
    same_shape,
)

S = TypeVar("S", bound=Spec)


@operator(
    roles={"scale": "weight", "bias": "bias"},
    images="X Y",
    inplace={"Y": "X"},
    reference=lambda X, scale, bias, order: X * along_channels(scale, X, order) + along_channels(bias, X, order),
    samples=[
        Sample((2, 3, 4, 2), (3,), (3,), is_learnable=True),
        Sample((2, 3, 19), (19,), (19,), order="NHWC", is_learnable=True),
        Sample((0, 3, 2), (3,), (3,), is_learnable=True),
        Refused((2, 3, 4), (4,), (4,), says="must have 3 elements"),
    ],
)
def AffineChannel(X: Spec, scale: Spec, bias: Spec, *, order: Order = "NCHW", is_learnable: bool = False) -> Spec:
    """Each channel multiplied by its `scale` and shifted by its `bias`. Those get gradients only if `is_learnable`."""
    channel_count(X, order, scale, bias)
    return X.like()


@AffineChannel.lowering
def _(steps: Steps, X: Tensor, scale: Tensor, bias: Tensor, Y: Tensor) -> None:
    if X.size:
        channels.affine(steps, Layout.of_batch(X, scale.size), X, scale, bias, Y)


@AffineChannel.differentiate
def _(g: Backward, X: Ref, scale: Ref, dY: Ref, is_learnable: bool) -> Ref:
    if is_learnable:
        return g.AffineChannelGradient(dY, X, scale, outputs=3, inherit=True)
    return g.AffineChannelGradient(dY, scale, inherit=True)


def _require_count(others: Sequence[object], is_learnable: bool) -> None:
    if len(others) != 1 + is_learnable:
        raise OperatorError("takes dY, X and the scale if is_learnable, and else dY and the scale")


def _in_order(first: S, others: Sequence[S]) -> list[S]:
    """The gradient's inputs with dY first. Only a scale can be a vector."""
    return [*others, first] if first.ndim == 1 and len(others) == 1 else [first, *others]


@operator(
    outputs=lambda is_learnable: "dX dscale dbias" if is_learnable else "dX",
    images="dY others dX",
    inplace={"dX": "dY"},
)
def AffineChannelGradient(dY: Spec, *others: Spec, order: Order = "NCHW", is_learnable: bool = False) -> list[Spec]:
    """The gradient of AffineChannel. The other inputs are X, only if `is_learnable`, and the scale.

    Detectron's nets give the scale first, and then dY.
    """
    _require_count(others, is_learnable)
    dY, *X, scale = _in_order(dY, others)
    scale.require_rank(0, 2)  # or it would be stored as an image
    channel_count(dY, order, scale)
    return [same_shape(dY, *X), *[scale.like()] * (2 * is_learnable)]


@AffineChannelGradient.lowering
def _(
    steps: Steps,
    dY: Tensor,
    others: list[Tensor],
    dX: Tensor,
    dscale: Tensor | None = None,
    dbias: Tensor | None = None,
) -> None:
    dY, *others = _in_order(dY, others)
    if not dY.size:
        for gradient in filter(None, (dscale, dbias)):
            moves.fill(steps, gradient, 0)
        return
    scale = others[-1]
    layout = Layout.of_batch(dY, scale.size)
    if dscale and dbias:
        ones = np.ones(scale.size, scale.dtype)
        backward = channels.Gradient(steps, layout, others[0], dY, mean=0 * ones, inv_std=ones)
        backward.of_parameters(backward.sums(), dscale, dbias)
    if dX.wanted:
        channels.affine(steps, layout, dY, scale, None, dX)


@AffineChannelGradient.differentiate
def _(
    g: Backward,
    dY: Ref,
    others: list[Ref],
    is_learnable: bool,
    ddX: Ref = None,
    ddscale: Ref = None,
    ddbias: Ref = None,
) -> list[Ref]:
    _require_count(others, is_learnable)
    if not is_learnable:
        return [g.AffineChannelGradient(ddX, *others, inherit=True)]
    X, scale = others

    def forward(x: Ref, w: Ref, b: Ref) -> Ref:
        return g.AffineChannel(x, w, g.filled(scale, 0) if b is None else b, inherit=True)

    def backward(x: Ref, w: Ref) -> tuple[Ref, Ref]:
        dx, dw, _ = g.AffineChannelGradient(dY, x, w, outputs=3, inherit=True)
        return dx, dw

    of_x, of_scale, of_dy = second_order(g, forward, backward, (X, scale), (ddX, ddscale, ddbias))
    return [of_dy, of_x, of_scale]
