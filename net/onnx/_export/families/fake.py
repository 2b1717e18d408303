"""FakeQuantize and its gradient. With constant ranges it is a pair that runtimes fuse, and otherwise arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.int8 import round_trip
from netbrew.net.onnx._export.families.norm import require_training
from netbrew.net.onnx._export.families.reduce import over
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.tracing import trace
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import STEPS, WEIGHT_REACH, Rounding, levels_of_range, span, type_of_range


@rule("FakeQuantize", ignores="momentum is_test")
def fake_quantize(g: Builder, X: Value, ranges: list[Value], rounding: Rounding) -> list[Value]:
    if rounding.symmetric:
        reach = over(g, "Max", g.Abs(_finite(g, X)), range(rounding.per_channel, X.ndim), keepdims=True)
        scale = reach / WEIGHT_REACH
        return [g.Where(scale > 0, g.Round(X / scale) * scale, X)]
    if rounding.is_learning:
        require_training(g)
        running = _moved(g, ranges[0], X, rounding.momentum)
        ends = _span(g, [running, *ranges[1:]])
        return [_rounded(g, X, ends), running, ends]
    if any(each.array is None for each in ranges):
        return [_rounded(g, X, _span(g, ranges))]
    dtype = type_of_range(*span(*(g.known(each, "range") for each in ranges)))
    return [X if dtype is None else round_trip(g, X, dtype)]


@rule("FakeQuantizeGradient")
def pass_within(g: Builder, dY: Value, X: Value, ranges: list[Value]) -> Value:
    ends = _span(g, ranges)
    scale, zero_point = _levels(g, ends)
    level = g.Round(X / scale) + zero_point
    is_within = ((level >= 0) & (level <= STEPS)) | ((g.pick(ends, 0, 0) <= X) & (g.pick(ends, 0, 1) >= X))
    return g.Where(is_within | g.Equal(scale, 0), dY, 0)


def _finite(g: Builder, X: Value) -> Value:
    return g.Where(g.Abs(X) < np.inf, X, 0)


def _span(g: Builder, tensors: Sequence[Value]) -> Value:
    """The ends of the least range that holds zero and all the finite numbers of these tensors."""
    numbers = _finite(g, g.Concat(np.zeros(1, np.float32), *map(g.flat, tensors), axis=0))
    return g.Concat(g.ReduceMin(numbers), g.ReduceMax(numbers), axis=0)


def _levels(g: Builder, ends: Value) -> list[Value]:
    """The scale, which is 0 for an empty range, and the zero point."""
    return [g.cast(each, np.float32) for each in trace(g, levels_of_range, (g.pick(ends, 0, 0), g.pick(ends, 0, 1)))]


def _rounded(g: Builder, X: Value, ends: Value) -> Value:
    scale, zero_point = _levels(g, ends)
    return g.Where(scale > 0, g.Clip(g.Round(X / scale), -zero_point, STEPS - zero_point) * scale, X)


def _moved(g: Builder, given: Value, X: Value, momentum: float) -> Value:
    """The range after it has seen X."""
    old, seen = _span(g, [given]), _span(g, [X])
    kept = g.Where(_levels(g, old)[0] > 0, np.float64(momentum), np.float64(0))
    blend = kept * g.cast(old, np.float64) + (1 - kept) * g.cast(seen, np.float64)
    return g.Where(g.pick(seen, 0, 0) < g.pick(seen, 0, 1), g.like(g.cast(blend, np.float32), given), given)
