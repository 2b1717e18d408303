"""GroupNorm, and InstanceNorm, which has a group for each channel."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.norm import channels
from netbrew.ops._library.norm._second_order import View, with_own_statistics
from netbrew.ops._library.norm.channels import Layout, Order, along_channels, channel_count
from netbrew.ops.kit import (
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
    gradient_operator,
    operator,
)


def _outputs(X: Spec, groups: int, epsilon: float) -> list[Spec]:
    if not epsilon >= 0:
        raise OperatorError(f"epsilon must be 0 or more, not {epsilon}")
    return [X.like(), X.like((X.shape[0], groups)), X.like((X.shape[0], groups))]


def _reference(X: Array, scale: Array, bias: Array, groups: int, epsilon: float, order: Order) -> list[Array]:
    if not X.size:
        return [X, *np.zeros((2, len(X), groups), X.dtype)]
    images = X if order == "NCHW" else np.moveaxis(X, -1, 1)
    grouped = images.reshape(len(X), groups, -1)
    mean, inv_std = grouped.mean(axis=2), (grouped.var(axis=2) + epsilon) ** -0.5
    Y = ((grouped - mean[..., None]) * inv_std[..., None]).reshape(images.shape)
    Y = Y if order == "NCHW" else np.moveaxis(Y, 1, -1)
    return [Y * along_channels(scale, X, order) + along_channels(bias, X, order), mean, inv_std]


def _layout(X: Tensor, scale: Tensor, groups: int) -> Layout:
    return Layout.of(X.shape[0], X.size // (X.shape[0] * scale.size), scale.size, scale.size // groups)


def _forward(
    steps: Steps, X: Tensor, scale: Tensor, bias: Tensor, Y: Tensor, mean: Tensor, inv_std: Tensor, epsilon: float
) -> None:
    if not X.size:
        moves.fill(steps, mean, 0)
        moves.fill(steps, inv_std, 0)
        return
    layout = _layout(X, scale, groups=mean.shape[1])
    moments = channels.measure(steps, layout, X)
    channels.normalize(steps, layout, X, moments, epsilon, scale, bias, Y)
    if mean.wanted or inv_std.wanted:
        channels.save(steps, moments, epsilon, mean, inv_std)


def _backward(
    steps: Steps,
    X: Tensor,
    scale: Tensor,
    dY: Tensor,
    mean: Tensor | None,
    inv_std: Tensor | None,
    dX: Tensor,
    dscale: Tensor,
    dbias: Tensor,
    epsilon: float,
    group: int | None = None,
) -> None:
    if not X.size:
        moves.fill(steps, dscale, 0)
        moves.fill(steps, dbias, 0)
        return
    layout = _layout(X, scale, group or scale.size)
    if mean is None or inv_std is None:  # the forward operator didn't save them
        mean, inv_std = (steps.scratch((layout.samples, layout.groups), X.dtype) for _ in range(2))
        channels.save(steps, channels.measure(steps, layout, X), epsilon, mean, inv_std)
    backward = channels.Gradient(steps, layout, X, dY, mean, inv_std)
    sums = backward.sums()
    backward.of_parameters(sums, dscale, dbias)
    backward.of_input(sums, scale, dX)


@operator(
    roles={"scale": "weight", "bias": "bias"},
    outputs="Y mean? inv_std?",
    lower=_forward,
    images="X Y",
    inplace={"Y": "X"},
    constants="mean inv_std",
    reference=lambda X, scale, bias, group, epsilon, order: _reference(X, scale, bias, group, epsilon, order),
    samples=[
        Sample((2, 6, 3, 2), (6,), (6,), group=2, outputs=3),
        Sample((2, 9, 18), (18,), (18,), group=3, order="NHWC", epsilon=0.1),
        Sample((0, 4, 3), (4,), (4,), group=2, outputs=3),
        Refused((2, 6, 3), (6,), (6,), group=4, says="group=4"),
    ],
)
def GroupNorm(
    X: Spec, scale: Spec, bias: Spec, *, group: int = 32, epsilon: float = 1e-5, order: Order = "NCHW"
) -> list[Spec]:
    """Standardises each image's channels in `group` groups, then applies each channel's `scale` and `bias`.

    No gradient flows through the outputs `mean` and `inv_std`.
    """
    size = channel_count(X, order, scale, bias)
    if group < 1 or size % group:
        raise ShapeError(f"group={group} must divide the {size} channels of {X}")
    return _outputs(X, group, epsilon)


@operator(
    roles={"scale": "weight", "bias": "bias"},
    outputs="Y mean? inv_std?",
    lower=_forward,
    images="X Y",
    inplace={"Y": "X"},
    constants="mean inv_std",
    reference=lambda X, scale, bias, epsilon, order: _reference(X, scale, bias, scale.size, epsilon, order),
    samples=[
        Sample((2, 3, 4, 2), (3,), (3,), outputs=3),
        Sample((2, 5, 17), (17,), (17,), order="NHWC", epsilon=0.1),
        Sample((1, 3, 47), (3,), (3,), outputs=2),
        Sample((0, 2, 3), (2,), (2,)),
    ],
)
def InstanceNorm(X: Spec, scale: Spec, bias: Spec, *, epsilon: float = 1e-5, order: Order = "NCHW") -> list[Spec]:
    """Standardises each channel of each image, then applies the channel's `scale` and `bias`.

    No gradient flows through the outputs `mean` and `inv_std`.
    """
    return _outputs(X, channel_count(X, order, scale, bias), epsilon)


def _second_order(
    g: Backward,
    X: Ref,
    scale: Ref,
    dY: Ref,
    ddX: Ref,
    ddscale: Ref,
    ddbias: Ref,
    epsilon: float,
    order: Order,
    group: int | None = None,
) -> list[Ref]:
    view = View.of_channels(g, scale, order, group)
    of_x, of_scale, of_dy = with_own_statistics(view, X, scale, dY, (ddX, ddscale, ddbias), epsilon)
    return [of_dy, of_x, of_scale] if group else [of_x, of_scale, None, of_dy]  # as each reads them


for _forward_operator, _reads in (GroupNorm, "dY X scale bias"), (InstanceNorm, "X scale bias dY"):
    gradient_operator(
        _forward_operator,
        f"{_reads} mean? inv_std?",
        "dX dscale dbias",
        lower=_backward,
        gradient=_second_order,
        images="X dY dX",
        inplace={"dX": "dY"},
    )
