"""Normalisations, and Dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.reduce import over
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value
from netbrew.ops._library import Response, Settings


def require_training(g: Builder) -> None:
    if not g.trains:
        raise Refusal("is_test=0 is for training; the pass to_inference changes that")


def refuse_pooled(settings: Settings) -> None:
    if settings.is_pooled:
        raise Refusal(f"num_batches={settings.num_batches} can't be expressed in ONNX")


def per_channel(g: Builder, vector: Value, X: Value) -> Value:
    """The vector, lined up with the channels of images in NCHW."""
    return g.widen(g.flat(vector), X.ndim - 1)


def pixel_axes(X: Value) -> list[int]:
    """All the axes of images in NCHW but the channels."""
    return [0, *range(2, X.ndim)]


@rule("SpatialBN", ignores="momentum num_batches")
def batch_norm(
    g: Builder, X: Value, scale: Value, bias: Value, mean: Value, var: Value, settings: Settings
) -> list[Value]:
    X = g.to_nchw(X, settings.order)
    if settings.is_test:
        Y = g.BatchNormalization(X, *map(g.flat, (scale, bias, mean, var)), epsilon=settings.epsilon)
        return [g.from_nchw(Y, settings.order)]
    # ONNX's own training mode keeps a biased variance, and doesn't give the batch's statistics.
    require_training(g)
    refuse_pooled(settings)
    centre = over(g, "Mean", X, pixel_axes(X))
    centred = X - per_channel(g, centre, X)
    spread = over(g, "Mean", centred * centred, pixel_axes(X))
    inv_std = g.Reciprocal(g.Sqrt(spread + settings.epsilon))
    Y = affine_channel(g, centred, g.flat(scale) * inv_std, bias, "NCHW")
    count, kept = g.cast(math.prod(map(X.size, pixel_axes(X))), X.dtype), settings.momentum
    unbiased = spread * (count / g.Max(count - 1, 1))
    running = [
        g.Where(count > 0, old * kept + g.like(new, old) * (1 - kept), old)
        for old, new in ((mean, centre), (var, unbiased))
    ]
    return [g.from_nchw(Y, settings.order), *running, centre, g.Where(count > 0, inv_std, 0)]


@rule("Dropout")
def dropout(g: Builder, X: Value, ratio: float, is_test: bool) -> list[Value]:
    if is_test or not ratio:
        return [X, g.fill(X.sizes, True, bool)]
    require_training(g)
    mask = g.RandomUniformLike(X) >= ratio
    return [masked(g, X, mask, ratio, is_test), mask]


@rule("DropoutGrad")
def masked(g: Builder, dY: Value, mask: Value | None, ratio: float, is_test: bool) -> Value:
    return dY if is_test else g.Where(mask, dY * (1 / (1 - ratio)), 0)


@rule("AffineChannel", ignores="is_learnable")
def affine_channel(g: Builder, X: Value, scale: Value, bias: Value, order: str) -> Value:
    X = g.to_nchw(X, order)
    return g.from_nchw(X * per_channel(g, scale, X) + per_channel(g, bias, X), order)


@rule("Moments")
def moments(g: Builder, X: Value, axes: Sequence[int], keepdims: bool = True) -> list[Value]:
    over = [X.axis(axis) for axis in axes]
    centred = X - g.ReduceMean(X, over)
    return [g.ReduceMean(each, over, keepdims=int(keepdims)) for each in (X, centred * centred)]


@rule("LayerNorm", ignores="elementwise_affine")  # the number of inputs says the same
def layer_norm(g: Builder, X: Value, gamma: Value | None, beta: Value | None, axis: int, epsilon: float) -> list[Value]:
    leading, trailing = X.sizes[:axis], X.sizes[axis:]
    scale = g.reshape(gamma, trailing) if gamma else g.fill(trailing, 1, X.dtype)
    Y = g.LayerNormalization(X, scale, beta and g.reshape(beta, trailing), axis=axis, epsilon=epsilon)
    mean, variance = moments(g, g.reshape(X, [*leading, math.prod(trailing)]), [-1])
    return [Y, mean, g.Sqrt(variance + epsilon)]


@rule("RMSNorm")
def rms_norm(g: Builder, X: Value, gamma: Value, beta: Value, axis: int, eps: float) -> list[Value]:
    inv_rms = g.Reciprocal(g.Sqrt(g.ReduceMean(X * X, list(range(X.axis(axis), X.ndim)), keepdims=0) + eps))
    gamma, beta = (g.reshape(each, X.sizes[axis:]) for each in (gamma, beta))
    return [X * g.widen(inv_rms, X.ndim) * gamma + beta, inv_rms]


@rule("GroupNorm")
def group_norm(
    g: Builder, X: Value, scale: Value, bias: Value, group: Integer, epsilon: float, order: str
) -> list[Value]:
    X = g.to_nchw(X, order)
    groups = g.reshape(X, [X.size(0), group, math.prod(X.sizes[1:]) // group])
    ones, zeros = (g.fill([group], number, X.dtype) for number in (1, 0))
    standard = g.reshape(g.InstanceNormalization(groups, ones, zeros, epsilon=epsilon), X.sizes)
    mean, variance = moments(g, groups, [2], keepdims=False)
    Y = g.from_nchw(affine_channel(g, standard, scale, bias, "NCHW"), order)
    return [Y, mean, g.Reciprocal(g.Sqrt(variance + epsilon))]


@rule("InstanceNorm")
def instance_norm(g: Builder, X: Value, scale: Value, bias: Value, epsilon: float, order: str) -> list[Value]:
    _, *statistics = group_norm(g, X, scale, bias, g.flat(scale).size(0), epsilon, order)
    Y = g.InstanceNormalization(g.widen(g.to_nchw(X, order), 3), g.flat(scale), g.flat(bias), epsilon=epsilon)
    return [g.from_nchw(Y if X.ndim > 2 else g.Squeeze(Y, [2]), order), *statistics]


@rule("LRN")
def lrn(g: Builder, X: Value, response: Response) -> list[Value]:
    X, size = g.to_nchw(X, response.order), response.size
    scale = lrn_scale(g, X, response)
    if X.ndim == 4 and size % 2 and min(response.alpha, response.beta) > 0:  # ONNX Runtime takes no other
        Y = g.LRN(X, size=size, alpha=response.alpha, beta=response.beta, bias=response.bias)
    else:
        Y = X * g.Pow(scale, -response.beta)
    return [g.from_nchw(each, response.order) for each in (Y, scale)]


def lrn_scale(g: Builder, X: Value, response: Response) -> Value:
    size = response.size
    return channel_sums(g, X * X, (size - 1) // 2, size // 2) * (response.alpha / size) + response.bias


def channel_sums(g: Builder, X: Value, below: int, above: int) -> Value:
    """The sum of each channel and so many neighbours on either side."""
    planes = g.reshape(X, [X.size(0), 1, X.size(1), math.prod(X.sizes[2:])])
    sums = g.Conv(planes, np.ones((1, 1, below + above + 1, 1), X.dtype), pads=[below, 0, above, 0])
    return g.reshape(sums, X.sizes)


rule("Normalize")(lambda g, X, axis: X / g.Max(g.ReduceL2(X, [X.axis(axis)]), 1e-12))


@rule("NormalizeL1")
def normalize_l1(g: Builder, X: Value, axis: int) -> Value:
    lengths = g.ReduceL1(X, [X.axis(axis)])
    return X / g.Where(g.Equal(lengths, 0), 1, lengths)
