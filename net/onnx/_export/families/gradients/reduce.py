"""The gradients of reductions and rankings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.elementwise import lined_up
from netbrew.net.onnx._export.families.reduce import over
from netbrew.net.onnx._export.families.shape import entries
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import Broadcasting


def kept_like(g: Builder, result: Value, X: Value, axes: Sequence[int]) -> Value:
    """A reduction's result, with an axis of size 1 for each of the `axes` of X."""
    chosen = set(map(X.axis, axes))
    return g.reshape(result, [1 if axis in chosen else X.size(axis) for axis in range(X.ndim)])


def spread(g: Builder, kind: str, X: Value, dY: Value, axes: Sequence[int], inside: Value | None = None) -> Value:
    """The gradient of a Sum, Mean, Max or Min over `axes`, of the elements that are `inside` or of all."""
    dy = kept_like(g, dY, X, axes)
    if kind in ("Max", "Min"):
        counted = g.Where(inside, X, -np.inf) if inside else X
        ties = g.Equal(X, over(g, kind, counted, axes, keepdims=True))
        inside = ties & inside if inside else ties
    if inside is None:
        count = math.prod(map(X.size, set(map(X.axis, axes))))
        return g.expand(dy / g.cast(count, dY.dtype) if kind == "Mean" else dy, X.sizes)
    shares = dy if kind == "Sum" else dy / g.sum(g.cast(inside, dY.dtype), axes)
    return g.assume(g.Where(inside, shares, 0), X)


def _along(g: Builder, dY: Value, X: Value, Y: Value, axes: Sequence[int], kind: str) -> Value:
    axes = axes or range(X.ndim)
    if kind == "L1":
        return g.Sign(X) * kept_like(g, dY, X, axes)
    if kind == "L2":
        length = kept_like(g, Y, X, axes)
        return g.Where(g.Equal(length, 0), 0, X / length * kept_like(g, dY, X, axes))
    return spread(g, kind, X, dY, axes)


def _at_end(
    g: Builder,
    dY: Value,
    X: Value,
    lengths: Value | None,
    num_reduce_dim: int,
    kind: str,
    is_front: bool,
    zero_for_integers: bool = False,
) -> Value:
    if X.dtype == np.int64 and X.ndim == 1 and not zero_for_integers:  # older nets pass the shape of X
        X = g.fill(entries(g, X), 0, dY.dtype)
    axes = range(num_reduce_dim) if is_front else range(X.ndim - num_reduce_dim, X.ndim)
    if lengths is None:
        return spread(g, kind, X, dY, axes)
    places = g.widen(g.count_to(X.size(axes[0])), X.ndim - axes[0])
    return spread(g, kind, X, dY, axes, places < kept_like(g, g.cast(lengths, np.int64), X, axes))


@rule("SumElementsGradient")
def whole(g: Builder, X: Value, dY: Value, average: bool) -> Value:
    return spread(g, "Mean" if average else "Sum", X, dY, range(X.ndim))


for _kind in "Sum", "Mean", "Max", "Min", "L1", "L2":
    rule(f"Reduce{_kind}Gradient", ignores="keepdims")(functools.partial(_along, kind=_kind))
for _kind in "Sum", "Mean", "Max":
    for _end in "Front", "Back":
        rule(f"Reduce{_end}{_kind}Gradient")(functools.partial(_at_end, kind=_kind, is_front=_end == "Front"))

rule("AveragedLossGradient")(lambda g, X, dY: whole(g, X, dY, average=True))
rule("ColwiseMaxGradient")(lambda g, X, dY: spread(g, "Max", X, dY, [1]))
rule("RowwiseMaxGradient")(lambda g, X, dY: spread(g, "Max", X, dY, [2]))
rule("LpNormGradient")(lambda g, X, dY, p, average: whole(g, X, dY, average) * (X * 2 if p == 2 else g.Sign(X)))


@rule("SumReduceLikeGradient", ignores="order")
def sum_reduce_like(g: Builder, dY: Value, A: Value, rule: Broadcasting) -> Value:
    return g.expand(lined_up(g, A, dY, rule), A.sizes)


# An index of -1 marks a place that the axis was too short to fill.
@rule("TopKGradient")
def top_k(g: Builder, dvalues: Value, indices: Value, X: Value, axis: int) -> Value:
    zeros = g.fill(X.sizes, 0, X.dtype)
    return g.ScatterElements(zeros, indices, g.Where(indices < 0, 0, dvalues), axis=axis, reduction="add")


@rule("TopKGradientGradient")
def top_k_tangent(g: Builder, full: Value, indices: Value, axis: int) -> Value:
    return g.Where(indices < 0, 0, g.GatherElements(full, indices, axis=axis))
