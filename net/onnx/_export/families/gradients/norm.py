"""The gradients of normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.gradients.reduce import kept_like, spread
from netbrew.net.onnx._export.families.norm import (
    channel_sums,
    lrn_scale,
    moments,
    per_channel,
    pixel_axes,
    refuse_pooled,
)
from netbrew.net.onnx._export.families.reduce import over
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import Response, Settings


def _through_statistics(
    g: Builder, standard: Value, gradient: Value, axes: Sequence[int], centred: bool = True
) -> Value:
    """The gradient of standardised values, less what their mean and their spread over `axes` take back."""
    rest = gradient - standard * over(g, "Mean", gradient * standard, axes, keepdims=True)
    return rest - over(g, "Mean", gradient, axes, keepdims=True) if centred else rest


def _of_affine(g: Builder, standard: Value, dY: Value, scale: Value, axes: Sequence[int]) -> list[Value]:
    """The gradients of a scale and a bias."""
    return [g.like(g.sum(each, axes), scale) for each in (dY * standard, dY)]


def _of_rows(
    g: Builder, dY: Value, X: Value, gamma: Value | None, mean: Value | None, inv_std: Value, axis: int
) -> list[Value]:
    leading, trailing = range(X.axis(axis)), range(X.axis(axis), X.ndim)
    inv_std = kept_like(g, inv_std, X, trailing)
    standard = (X - kept_like(g, mean, X, trailing) if mean else X) * inv_std
    scaled = dY * g.reshape(gamma, X.sizes[axis:]) if gamma else dY
    dX = _through_statistics(g, standard, scaled, trailing, centred=mean is not None) * inv_std
    return [g.assume(dX, X), *(_of_affine(g, standard, dY, gamma, leading) if gamma else ())]


# The saved statistics include the epsilon.
@rule("LayerNormGradient", ignores="epsilon")
def layer_norm(g: Builder, dY: Value, mean: Value, std: Value, X: Value, gamma: Value | None, axis: int) -> list[Value]:
    return _of_rows(g, dY, X, gamma, mean, g.Reciprocal(std), axis)


rule("RMSNormGradient", "eps")(lambda g, dY, X, gamma, inv_rms, axis: _of_rows(g, dY, X, gamma, None, inv_rms, axis))


@rule("SpatialBNGradient", ignores="momentum epsilon")
def batch_norm(
    g: Builder, X: Value, scale: Value, dY: Value, mean: Value, spread: Value, settings: Settings
) -> list[Value]:
    refuse_pooled(settings)
    X, dY = g.to_nchw(X, settings.order), g.to_nchw(dY, settings.order)
    inv_std = g.flat(g.Reciprocal(g.Sqrt(spread + settings.epsilon)) if settings.is_test else spread)
    standard, factor = (X - per_channel(g, mean, X)) * per_channel(g, inv_std, X), g.flat(scale) * inv_std
    dscale, dbias = _of_affine(g, standard, dY, scale, pixel_axes(X))
    if settings.is_test:
        statistics = [g.like(-factor * g.flat(dbias), mean), g.like(factor * inv_std * g.flat(dscale) * -0.5, spread)]
    else:
        statistics, dY = [], _through_statistics(g, standard, dY, pixel_axes(X))
    return [g.from_nchw(g.assume(dY * per_channel(g, factor, X), X), settings.order), dscale, dbias, *statistics]


@rule("GroupNormGradient InstanceNormGradient")
def group_norm(
    g: Builder,
    X: Value,
    scale: Value,
    dY: Value,
    mean: Value | None,
    inv_std: Value | None,
    epsilon: float,
    order: str,
    group: int | None = None,
) -> list[Value]:
    X, dY, groups = g.to_nchw(X, order), g.to_nchw(dY, order), group or g.flat(scale).size(0)
    sizes = [X.size(0), groups, math.prod(X.sizes[1:]) // groups]
    x = g.reshape(X, sizes)
    if mean is None or inv_std is None:
        mean, variance = moments(g, x, [2], keepdims=False)
        inv_std = g.Reciprocal(g.Sqrt(variance + epsilon))
    standard = (x - g.widen(mean, 3)) * g.widen(inv_std, 3)
    dx = _through_statistics(g, standard, g.reshape(dY * per_channel(g, scale, X), sizes), [2]) * g.widen(inv_std, 3)
    return [g.from_nchw(g.like(dx, X), order), *_of_affine(g, g.like(standard, X), dY, scale, pixel_axes(X))]


@rule("AffineChannelGradient")
def affine_channel(g: Builder, dY: Value, others: list[Value], order: str, is_learnable: bool) -> list[Value]:
    dY, *inputs, scale = [*others, dY] if dY.ndim == 1 and len(others) == 1 else [dY, *others]  # as Detectron has it
    dY = g.to_nchw(dY, order)
    learned = _of_affine(g, g.to_nchw(inputs[0], order), dY, scale, pixel_axes(dY)) if is_learnable else []
    return [g.from_nchw(dY * per_channel(g, scale, dY), order), *learned]


@rule("MomentsGradient", ignores="keepdims")
def moments_gradient(g: Builder, dmean: Value, dvariance: Value, X: Value, mean: Value, axes: Sequence[int]) -> Value:
    axes = axes or range(X.ndim)
    deviations = X - kept_like(g, mean, X, axes)
    return spread(g, "Mean", X, dmean, axes) + spread(g, "Mean", X, dvariance * 2, axes) * deviations


@rule("LRNGradient")
def lrn(g: Builder, X: Value, Y: Value, dY: Value, response: Response) -> Value:
    X, Y, dY = (g.to_nchw(each, response.order) for each in (X, Y, dY))
    scale, size = lrn_scale(g, X, response), response.size
    through_scale = channel_sums(g, dY * Y / scale, size // 2, (size - 1) // 2) * X
    dX = dY * g.Pow(scale, -response.beta) - through_scale * (2 * response.alpha * response.beta / size)
    return g.from_nchw(dX, response.order)


@rule("NormalizeGradient")
def normalize(g: Builder, X: Value, dY: Value, axis: int) -> Value:
    length = g.ReduceL2(X, [X.axis(axis)])
    unit = g.Where(length < 1e-12, 0, X / length)
    return (dY - unit * g.sum(unit * dY, [axis])) / g.Max(length, 1e-12)


@rule("NormalizeL1Gradient")
def normalize_l1(g: Builder, X: Value, dY: Value, axis: int) -> Value:
    length = g.ReduceL1(X, [X.axis(axis)])
    return g.Where(g.Equal(length, 0), 0, (dY - g.Sign(X) * (g.sum(X * dY, [axis]) / length)) / length)
