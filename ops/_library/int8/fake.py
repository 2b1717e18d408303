"""FakeQuantize, which rounds floats as the Int8 operators will, so that a net can be trained with that rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops.kit import (
    Array,
    Backward,
    Double,
    DType,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    dtypes,
    inline,
    kernel,
    operator,
    same_shape,
)
from netbrew.ops.vector.simd import LANES, largest, load, maximum, minimum, rint, smallest, store, where, zeros
from netbrew.proto import dequantize, quantize, quantized_type

STEPS = 255  # between an activation's least and greatest level
WEIGHT_REACH = 127  # the steps of a weight on each side of zero
_NARROWEST = 1e-12  # products of scales must stay normal float32 numbers
_CHUNK = 1 << 14  # elements that one thread measures at a time


def type_of_range(low: float, high: float) -> DType | None:
    """The quantized type whose levels span a range that holds zero. None if the range is all but empty, or endless."""
    if not _NARROWEST <= high - low < math.inf:
        return None
    scale = (high - low) / STEPS
    return quantized_type(scale, round(-low / scale))


def span(*arrays: Array) -> tuple[float, float]:
    """The least range that holds zero and all the finite numbers of these arrays."""
    finite = np.concatenate([[0.0], *(array[np.isfinite(array)] for array in arrays)])
    return float(finite.min()), float(finite.max())


@dataclass(frozen=True)
class Rounding:
    """The arguments of FakeQuantize."""

    is_test: bool = False
    momentum: float = 0.9
    symmetric: bool = False
    per_channel: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.momentum <= 1:
            raise OperatorError(f"momentum must be from 0 to 1, not {self.momentum}")
        if self.per_channel and not self.symmetric:
            raise OperatorError("per_channel is for weights, and needs symmetric=1")

    @property
    def is_learning(self) -> bool:
        """Whether a run updates the range."""
        return not (self.is_test or self.symmetric)


def _check_ranges(ranges: tuple[Spec, ...]) -> None:
    for each in ranges:
        each.require_size(2, "for a range's least and greatest number")


_RANGE, _OTHER = np.array([-1, 1.25], np.float32), np.array([-0.25, 1.5], np.float32)


@operator(
    types=dtypes("float32"),
    roles={"ranges": "state"},
    outputs=lambda rounding: "Y running_range used_range" if rounding.is_learning else "Y",
    inplace={"Y": "X", "running_range": "ranges[0]"},
    any_layout=True,
    constants="running_range used_range",
    samples=[
        Sample((2, 3, 2, 4), _RANGE, outputs=3, momentum=0.75),
        Sample((19,), np.zeros(2, np.float32), _OTHER, outputs=3),
        Sample((0, 3), _RANGE, outputs=3),
        Sample((2, 3, 2, 4), _RANGE, _OTHER, outputs=1, is_test=True),
        Sample((5,), np.zeros(2, np.float32), outputs=1, is_test=True),
        Sample((3, 19), outputs=1, symmetric=True),
        Sample((3, 2, 2, 5), outputs=1, symmetric=True, per_channel=True),
        Refused((3,), (3,), outputs=3, says="must have 2 elements"),
        Refused((3,), outputs=3, says="needs a range"),
        Refused((3,), _RANGE, outputs=1, symmetric=True, says="takes no range"),
    ],
)
def FakeQuantize(X: Spec, *ranges: Spec, rounding: Rounding) -> list[Spec]:
    """X rounded to 8-bit levels, as floats. The gradient passes straight through, but not where X was clipped.

    Each range is a least and a greatest number. The 256 levels span them all and zero; while that is no span, X passes
    unchanged. Unless `is_test`, the first range first moves to X's finite numbers, and keeps the share `momentum`, or
    none if it was empty. With `symmetric`, as for weights, there is no range: 127 levels on each side reach the largest
    finite number of X, or with `per_channel` that of each slice of its first axis. NaN stays NaN.
    """
    if bool(ranges) == rounding.symmetric:
        raise OperatorError("takes no range if symmetric=1" if ranges else "needs a range, unless symmetric=1")
    if rounding.per_channel:
        X.axis(0)
    _check_ranges(ranges)
    return [X.like(), ranges[0].like(), X.like([2])] if rounding.is_learning else [X.like()]


@FakeQuantize.in_numpy
def _(X: Array, ranges: list[Array], rounding: Rounding) -> list[Array]:
    if rounding.symmetric:
        axes = tuple(range(rounding.per_channel, X.ndim))
        scale = np.abs(X).max(axes, keepdims=True, initial=0, where=np.isfinite(X)) / WEIGHT_REACH
        return [np.where(scale > 0, np.rint(X / scale) * scale, X)]
    running, seen = ranges[0], np.reshape(span(X), ranges[0].shape)
    if rounding.is_learning and seen.any():
        kept = rounding.momentum if type_of_range(*span(running)) else 0
        running = (kept * np.reshape(span(running), seen.shape) + (1 - kept) * seen).astype(np.float32)
    used = span(running, *ranges[1:])
    dtype = type_of_range(*used)
    Y = X if dtype is None else np.where(np.isnan(X), X, dequantize(quantize(X, dtype)))
    return [Y, running, np.array(used)] if rounding.is_learning else [Y]


@FakeQuantize.lowering
def _(steps: Steps, X: Tensor, ranges: list[Tensor], Y: Tensor, rounding: Rounding, **outputs: Tensor) -> None:
    if rounding.per_channel:  # the first axis is the outermost in either layout
        rows, width = X.fold(1)
        steps.run(_round_symmetric, X, width, _spans(steps, X, rows, width), Y)
        return
    if not rounding.is_test or rounding.symmetric:
        chunks = _spans(steps, X, -(-X.size // _CHUNK), _CHUNK)
        seen = _spans(steps, chunks, 1, chunks.size)
        if rounding.symmetric:
            steps.run(_round_symmetric, X, X.size, seen, Y)
            return
        steps.run(_blend, _joint_span(steps, ranges[:1]), seen, rounding.momentum, ranges[0], outputs["running_range"])
        ranges = [outputs["running_range"], *ranges[1:]]
    used = _joint_span(steps, ranges)
    steps.run(_round, X, used, Y)
    if rounding.is_learning:
        moves.copy(steps, used, outputs["used_range"])


@FakeQuantize.differentiate
def _(g: Backward, X: Ref, ranges: list[Ref], dY: Ref, rounding: Rounding, used_range: Ref = None) -> list[Ref]:
    if rounding.symmetric:  # nothing is clipped
        return [dY]
    return [g.FakeQuantizeGradient(dY, X, *([used_range] if rounding.is_learning else ranges)), *[None] * len(ranges)]


@operator(types=dtypes("float32"), outputs="dX", inplace={"dX": "dY"}, any_layout=True)
def FakeQuantizeGradient(dY: Spec, X: Spec, *ranges: Spec) -> Spec:
    """The gradient of FakeQuantize: dY where X rounds to a level of these ranges without being clipped, and else 0."""
    _check_ranges(ranges)
    return same_shape(X, dY)


@FakeQuantizeGradient.lowering
def _(steps: Steps, dY: Tensor, X: Tensor, ranges: list[Tensor], dX: Tensor) -> None:
    steps.run(_pass_within, X, dY, _joint_span(steps, ranges), dX)


@FakeQuantizeGradient.differentiate
def _(g: Backward, X: Ref, ranges: list[Ref], ddX: Ref) -> list[Ref]:
    return [g.FakeQuantizeGradient(ddX, X, *ranges), None, *[None] * len(ranges)]


def _spans(steps: Steps, X: Tensor, count: int, width: int) -> Tensor:
    """The `span` of each of `count` pieces of X."""
    found = steps.scratch((count, 2), np.float32)
    steps.run(_measure, X, width, found)
    return found


def _joint_span(steps: Steps, ranges: list[Tensor]) -> Tensor:
    listed = steps.scratch((len(ranges), 2), np.float32)
    for row, each in enumerate(ranges):
        moves.copy(steps, each, listed[row])
    return _spans(steps, listed, 1, listed.size)


@kernel(split="found")
def _measure(X: Flat, width: int, found: Rows, start: int, stop: int) -> None:
    for piece in range(start, stop):
        low = high = zeros(X)
        end = min((piece + 1) * width, len(X))
        for i in range(piece * width, end, LANES):
            x = load(X, i, end - i)
            x = where(abs(x) < math.inf, x, 0)
            low, high = minimum(low, x), maximum(high, x)
        found[piece, 0], found[piece, 1] = smallest(low), largest(high)


@inline
def levels_of_range(ends: Flat) -> tuple[float, float]:
    """The scale and zero point of `type_of_range`. The scale is 0 where that has no type."""
    width = np.float64(ends[1]) - np.float64(ends[0])
    if width < _NARROWEST:
        return 0.0, 0.0
    return width / STEPS, np.rint(-np.float64(ends[0]) / (width / STEPS))


@kernel
def _blend(old: Flat, seen: Flat, momentum: Double, given: Flat, running: Flat) -> None:
    kept = momentum if levels_of_range(old)[0] else 0.0
    has_news = seen[0] < seen[1]
    for end in range(2):
        running[end] = kept * old[end] + (1 - kept) * seen[end] if has_news else given[end]


@kernel(split="X")
def _round(X: Flat, ends: Flat, Y: Flat, start: int, stop: int) -> None:
    scale, zero_point = levels_of_range(ends)
    for i in range(start, stop, LANES):
        x = load(X, i, stop - i)
        if scale:
            x = minimum(maximum(rint(x / scale), -zero_point), STEPS - zero_point) * scale
        store(Y, i, x, stop - i)


@kernel(split="X")
def _pass_within(X: Flat, dY: Flat, ends: Flat, dX: Flat, start: int, stop: int) -> None:
    scale, zero_point = levels_of_range(ends)
    for i in range(start, stop, LANES):
        dy = load(dY, i, stop - i)
        if scale:
            x = load(X, i, stop - i)
            level = rint(x / scale) + zero_point
            # Rounding the zero point shifts the levels, so an end of the range may lie on a tie beyond the last one.
            dy = where(((level >= 0) & (level <= STEPS)) | ((x >= ends[0]) & (x <= ends[1])), dy, 0)
        store(dX, i, dy, stop - i)


@kernel(split="spans")
def _round_symmetric(X: Flat, width: int, spans: Rows, Y: Flat, start: int, stop: int) -> None:
    for piece in range(start, stop):
        scale, end = np.float32(max(-spans[piece, 0], spans[piece, 1]) / WEIGHT_REACH), (piece + 1) * width
        for i in range(piece * width, end, LANES):
            x = load(X, i, end - i)
            store(Y, i, rint(x / scale) * scale if scale else x, end - i)
