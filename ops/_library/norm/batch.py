"""Batch normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.norm import channels
from netbrew.ops._library.norm._second_order import View, with_given_statistics, with_own_statistics
from netbrew.ops._library.norm.channels import Layout, Order, along_channels, channel_count
from netbrew.ops._schema import greatest
from netbrew.ops.kit import (
    Array,
    Backward,
    Double,
    Flat,
    GradientError,
    OperatorError,
    Ref,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
    positive,
    same_shape,
    uniform,
)


@dataclass(frozen=True)
class Settings:
    """The arguments of SpatialBN and of its gradient."""

    is_test: bool = False
    epsilon: float = 1e-5
    momentum: float = 0.9
    order: Order = "NCHW"
    num_batches: int = 1

    def __post_init__(self) -> None:
        if not self.epsilon >= 0:
            raise OperatorError(f"epsilon must be 0 or more, not {self.epsilon}")
        if not 0 <= self.momentum <= 1:
            raise OperatorError(f"momentum must be from 0 to 1, not {self.momentum}")
        if self.num_batches < 1:
            raise OperatorError(f"num_batches must be at least 1, not {self.num_batches}")

    @property
    def is_pooled(self) -> bool:
        """The statistics come from sums over several batches."""
        return self.num_batches > 1 and not self.is_test


def factor_and_offset(
    steps: Steps, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Scratch tensors with which SpatialBN at test time is `x * factor + offset`. They are hoisted if they can be."""
    with steps.hoist(scale, bias, mean, var):
        factor, offset = steps.scratch((scale.size,), scale.dtype), steps.scratch((scale.size,), scale.dtype)
        steps.run(_fold, scale, bias, mean, var, epsilon, factor, offset)
    return factor, offset


def _sample(*shape: int, size: int, **arguments: bool | float | str) -> Sample:
    each = (size,)
    sums = [uniform(each, -4, 4), uniform(each, 20, 40)] if "num_batches" in arguments else []
    return Sample(
        shape, each, each, each, positive(each), *sums, outputs=1 if arguments.get("is_test") else 5, **arguments
    )


@operator(
    roles={"scale": "weight", "bias": "bias", "mean var": "state"},
    outputs=lambda settings: "Y" if settings.is_test else "Y running_mean running_var saved_mean saved_inv_std",
    images="X Y",
    inplace={"Y": "X", "running_mean": "mean", "running_var": "var", "saved_mean": "sums", "saved_inv_std": "squares"},
    constants="running_mean running_var saved_mean saved_inv_std",
    samples=[
        _sample(3, 2, 4, 3, size=2, is_test=False),
        _sample(2, 5, 19, size=19, order="NHWC", momentum=0.5, epsilon=0.1),
        _sample(50, 3, size=3),
        _sample(2, 3, 2, 2, size=3, is_test=True),
        _sample(2, 3, 2, size=3, num_batches=2),
        _sample(0, 2, 3, 3, size=2),
        Refused((2, 3, 2), (2,), (3,), (3,), (3,), outputs=1, is_test=True, says="must have 3 elements"),
    ],
)
def SpatialBN(
    X: Spec,
    scale: Spec,
    bias: Spec,
    mean: Spec,
    var: Spec,
    sums: Spec | None = None,
    squares: Spec | None = None,
    *,
    settings: Settings,
) -> list[Spec]:
    """Batch normalisation: each channel is standardised, multiplied by `scale` and shifted by `bias`.

    With `is_test` it uses `mean` and `var`. Otherwise it uses the batch's own statistics, saves them, and blends them
    (the variance unbiased) into `mean` and `var`, which keep the share `momentum`. With `num_batches` above 1, the
    statistics are those of that many batches like X, whose `sums` and sums of `squares` are given.
    """
    size = channel_count(X, settings.order, scale, bias, mean, var, sums, squares)
    if settings.is_pooled and squares is None:
        raise OperatorError(f"num_batches={settings.num_batches} needs two more inputs: the sums and sums of squares")
    return [X.like()] if settings.is_test else [X.like(), mean.like(), var.like(), X.like([size]), X.like([size])]


@SpatialBN.in_numpy
def _(
    X: Array, scale: Array, bias: Array, mean: Array, var: Array, sums: Array, squares: Array, settings: Settings
) -> list[Array]:
    shapes = mean.shape, var.shape
    scale, mean, var = scale.ravel(), mean.ravel(), var.ravel()
    if not X.size:
        return [X, *map(np.reshape, (mean, var), shapes), 0 * mean, 0 * var]
    pixels = (np.moveaxis(X, 1, -1) if settings.order == "NCHW" else X).reshape(-1, scale.size)
    count = len(pixels) * settings.num_batches
    centre, spread = (mean, var) if settings.is_test else (pixels.mean(axis=0), pixels.var(axis=0))
    if settings.is_pooled:
        centre = sums.ravel() / count
        spread = np.maximum(squares.ravel() / count - centre**2, 0)
    inv_std, kept = (spread + settings.epsilon) ** -0.5, settings.momentum
    shift, factor, offset = (along_channels(each, X, settings.order) for each in (centre, scale * inv_std, bias))
    running = kept * mean + (1 - kept) * centre, kept * var + (1 - kept) * spread * count / max(count - 1, 1)
    Y = (X - shift) * factor + offset
    return [Y] if settings.is_test else [Y, *map(np.reshape, running, shapes), centre, inv_std]


@SpatialBN.lowering
def _(
    steps: Steps,
    X: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    sums: Tensor,
    squares: Tensor,
    Y: Tensor,
    settings: Settings,
    **outputs: Tensor,
) -> None:
    if settings.is_test:
        if X.size:
            factor, offset = factor_and_offset(steps, scale, bias, mean, var, settings.epsilon)
            channels.affine(steps, Layout.of_batch(X, scale.size), X, factor, offset, Y)
        return
    running = outputs["running_mean"], outputs["running_var"]
    saved = outputs["saved_mean"], outputs["saved_inv_std"]
    if not X.size:
        for before, after, nothing in zip((mean, var), running, saved, strict=True):
            moves.copy(steps, before, after)
            moves.fill(steps, nothing, 0)
        return
    layout = Layout.of_batch(X, scale.size)
    count = layout.pixels * settings.num_batches
    if settings.is_pooled:
        moments = steps.scratch((1, layout.channels, 2), np.float64)
        steps.run(_moments_of_sums, sums, squares, count, moments[0])
    else:
        moments = channels.measure(steps, layout, X)
    channels.normalize(steps, layout, X, moments, settings.epsilon, scale, bias, Y)
    steps.run(_blend, moments[0], count / greatest(count - 1, 1), settings.momentum, mean, var, *running)
    channels.save(steps, moments, settings.epsilon, *saved)


@SpatialBN.differentiate
def _(
    g: Backward,
    X: Ref,
    scale: Ref,
    mean: Ref,
    var: Ref,
    dY: Ref,
    settings: Settings,
    saved_mean: Ref = None,
    saved_inv_std: Ref = None,
) -> list[Ref]:
    if settings.is_test:
        return list(g.SpatialBNGradient(X, scale, dY, mean, var, outputs=5, inherit=True))
    outputs = 5 if settings.is_pooled else 3
    found = g.SpatialBNGradient(X, scale, dY, saved_mean, saved_inv_std, outputs=outputs, inherit=True)
    return [*found[:3], None, None, *found[3:]]


@operator(
    outputs="dX dscale dbias dfirst? dsecond?",
    images="X dY dX",
    inplace={"dX": "dY", "dscale": "dscale_total", "dbias": "dbias_total"},
)
def SpatialBNGradient(
    X: Spec,
    scale: Spec,
    dY: Spec,
    mean: Spec,
    spread: Spec,
    dscale_total: Spec | None = None,
    dbias_total: Spec | None = None,
    *,
    settings: Settings,
) -> list[Spec]:
    """The gradient of SpatialBN. `spread` is the variance with `is_test`, and the saved `inv_std` otherwise.

    Where the statistics were inputs (mean and variance, or the two sums), the last two outputs are their gradients.
    With `num_batches`, the parameters' gradients over all the batches may be given instead, and are averaged.
    """
    channel_count(X, settings.order, scale, mean, spread, dscale_total, dbias_total)
    if (dscale_total is None) != (dbias_total is None):
        raise OperatorError("takes the total gradients of both the scale and the bias, or of neither")
    statistics = [mean.like(), spread.like()] if _holds_statistics_fixed(settings, dbias_total) else []
    return [same_shape(X, dY), scale.like(), scale.like(), *statistics]


def _holds_statistics_fixed(settings: Settings, dbias_total: Spec | None) -> bool:
    return settings.is_test or (settings.is_pooled and dbias_total is None)


@SpatialBNGradient.lowering
def _(
    steps: Steps,
    X: Tensor,
    scale: Tensor,
    dY: Tensor,
    mean: Tensor,
    spread: Tensor,
    dscale_total: Tensor | None,
    dbias_total: Tensor | None,
    dX: Tensor,
    dscale: Tensor,
    dbias: Tensor,
    dfirst: Tensor | None,
    dsecond: Tensor | None,
    settings: Settings,
) -> None:
    if not X.size:
        for gradient in filter(None, (dscale, dbias, dfirst, dsecond)):
            moves.fill(steps, gradient, 0)
        return
    layout, inv_std = Layout.of_batch(X, scale.size), spread
    if settings.is_test:
        inv_std = steps.scratch(spread.shape, spread.dtype)
        steps.run(_inverse_root, spread, settings.epsilon, inv_std)
    backward = channels.Gradient(steps, layout, X, dY, mean, inv_std)
    if settings.is_pooled and dbias_total:
        sums = steps.scratch((1, layout.channels, 2), np.float64)
        steps.run(_sums_of_totals, dscale_total, dbias_total, inv_std, settings.num_batches, sums[0])
    else:
        sums = backward.sums()
    backward.of_parameters(sums, dscale, dbias)
    if not _holds_statistics_fixed(settings, dbias_total):
        backward.of_input(sums, scale, dX)
        return
    factor = steps.scratch(scale.shape, scale.dtype)
    count = 0 if settings.is_test else layout.pixels * settings.num_batches
    steps.run(_statistics_gradients, sums[0], scale, mean, inv_std, count, factor, dfirst, dsecond)
    if dX.wanted:
        channels.affine(steps, layout, dY, factor, None, dX)


@SpatialBNGradient.differentiate
def _(
    g: Backward,
    X: Ref,
    scale: Ref,
    dY: Ref,
    mean: Ref,
    spread: Ref,
    settings: Settings,
    ddX: Ref,
    ddscale: Ref = None,
    ddbias: Ref = None,
    ddfirst: Ref = None,
    ddsecond: Ref = None,
) -> Sequence[Ref]:
    if settings.is_pooled:
        raise GradientError("SpatialBN has first-order gradients only when num_batches is above 1")
    view, given = View.of_channels(g, scale, settings.order, batch=True), (ddX, ddscale, ddbias)
    if settings.is_test:
        return with_given_statistics(view, (X, scale, dY, mean, spread), (*given, ddfirst, ddsecond), settings.epsilon)
    return with_own_statistics(view, X, scale, dY, given, settings.epsilon)


@kernel
def _fold(scale: Flat, bias: Flat, mean: Flat, var: Flat, epsilon: Double, factor: Flat, offset: Flat) -> None:
    for c in range(len(scale)):
        exact = scale[c] / math.sqrt(var[c] + epsilon)
        factor[c], offset[c] = exact, bias[c] - mean[c] * exact


@kernel
def _inverse_root(var: Flat, epsilon: Double, inv_std: Flat) -> None:
    for c in range(len(var)):
        inv_std[c] = 1 / math.sqrt(var[c] + epsilon)


@kernel
def _moments_of_sums(sums: Flat, squares: Flat, count: Double, moments: Rows) -> None:
    for c in range(len(sums)):
        mean = sums[c] / count
        variance = squares[c] / count - mean * mean
        moments[c, 0], moments[c, 1] = mean, 0 if variance < 0 else variance


@kernel
def _blend(
    moments: Rows, unbias: Double, momentum: Double, mean: Flat, var: Flat, running_mean: Flat, running_var: Flat
) -> None:
    for c in range(len(mean)):
        running_mean[c], running_var[c] = (
            momentum * mean[c] + (1 - momentum) * moments[c, 0],
            momentum * var[c] + (1 - momentum) * moments[c, 1] * unbias,
        )


@kernel
def _sums_of_totals(dscale: Flat, dbias: Flat, inv_std: Flat, batches: Double, sums: Rows) -> None:
    for c in range(len(sums)):
        sums[c, 0], sums[c, 1] = dbias[c] / batches, dscale[c] / batches / inv_std[c]


@kernel
def _statistics_gradients(
    sums: Rows, scale: Flat, mean: Flat, inv_std: Flat, count: Double, factor: Flat, dfirst: Flat, dsecond: Flat
) -> None:
    """The gradients of the mean and the variance; or, with a `count`, of the two sums that they came from."""
    for c in range(len(sums)):
        factor[c] = scale[c] * inv_std[c]
        dmean, dvar = -factor[c] * sums[c, 0], -0.5 * factor[c] * sums[c, 1] * inv_std[c] * inv_std[c]
        dfirst[c], dsecond[c] = ((dmean - 2 * dvar * mean[c]) / count, dvar / count) if count else (dmean, dvar)
