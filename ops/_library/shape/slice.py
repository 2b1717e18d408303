"""Slice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netbrew.ops._ir import Strided, moves
from netbrew.ops._library.shape.known import carrying, integers_of
from netbrew.ops._schema import least
from netbrew.ops.kit import (
    ANY,
    PLAIN,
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
    operator,
    type_name,
)


class Interval(NamedTuple):
    """A range whose ends may be symbolic."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Cut:
    starts: tuple[int, ...] | None = None
    ends: tuple[int, ...] | None = None

    def ranges(self, X: Spec, bounds: Sequence[Spec]) -> list[Interval]:
        """What is kept of each axis. Two inputs, if there are any, replace the arguments."""
        starts, ends = map(integers_of, bounds) if len(bounds) == 2 else (self.starts, self.ends)
        if len(bounds) not in (0, 2) or starts is None or ends is None:
            raise OperatorError("needs starts and ends, both as arguments or both as inputs")
        if not len(starts) == len(ends) <= X.ndim:
            raise ShapeError(f"starts {list(starts)} and ends {list(ends)} must be as long, at most the rank of {X}")
        kept = [Interval(0, size) for size in X.shape]
        for axis, (size, *pair) in enumerate(zip(X.shape, starts, ends, strict=False)):
            start, end = (least(index, size) if index >= 0 else size + 1 + index for index in pair)
            if not (is_valid := 0 <= start <= end) and size:
                raise ShapeError(f"axis {axis} of {X} has no range from {pair[0]} to {pair[1]}")
            kept[axis] = Interval(start, end) if is_valid else Interval(0, 0)
        return kept


def _box(whole: Tensor, ranges: list[Interval]) -> Strided:
    strides = whole.strides
    return Strided(whole, strides, sum(kept.start * stride for kept, stride in zip(ranges, strides, strict=True)))


def _take(X: Array, ranges: list[Interval]) -> Array:
    return np.array(X[tuple(slice(kept.start, kept.stop) for kept in ranges)])


@operator(
    types={"X": ANY},
    any_layout=True,
    gradient=lambda g, X, bounds, dY: g.SliceGradient(X, *bounds, dY, inherit=True),
    reference=lambda X, bounds, cut: _take(X, cut.ranges(Spec.of(X), list(map(Spec.of, bounds)))),
    samples=[
        Sample((2, 22, 2, 2), starts=[0, 2], ends=[-1, -2]),
        Sample((4, 3, 5), np.array([1, 0, -3], np.int32), np.array([3, 9, -1], np.int32)),
        Sample((3, 2), starts=[5], ends=[7]),
        Refused((3,), starts=[2], ends=[1], says="no range from 2 to 1"),
    ],
)
def Slice(X: Spec, *bounds: Spec, cut: Cut) -> Spec:
    """The part of X from `starts` up to `ends`, which may also be two more inputs. Later axes are kept whole.

    A negative index i stands for size + 1 + i, so an end of -1 keeps the last element.
    """
    ranges = cut.ranges(X, bounds)
    return carrying(X.like(kept.size for kept in ranges), lambda values: _take(values, ranges), X)


@Slice.lowering
def _(steps: Steps, X: Tensor, bounds: list[Tensor], Y: Tensor, cut: Cut) -> None:
    moves.copy_strided(steps, Y.shape, _box(X, cut.ranges(X, bounds)), Strided(Y, Y.strides))


@operator(outputs="dX", types={"X": PLAIN}, any_layout=True)
def SliceGradient(X: Spec, *rest: Spec, cut: Cut) -> Spec:
    """The gradient of Slice. It takes the inputs of Slice, and then the gradient of its output."""
    if not rest:
        raise OperatorError("needs the gradient of the slice as its last input")
    *bounds, dY = rest
    dY.require_shape((kept.size for kept in cut.ranges(X, bounds)), "to match the output of Slice")
    if dY.dtype != X.dtype:
        raise ShapeError(f"{dY} is {type_name(dY.dtype)}, but {X} is {type_name(X.dtype)}")
    return X.like()


@SliceGradient.lowering
def _(steps: Steps, rest: list[Tensor], dX: Tensor, cut: Cut) -> None:
    *bounds, dY = rest
    moves.fill(steps, dX, 0)
    moves.copy_strided(steps, dY.shape, Strided(dY, dY.strides), _box(dX, cut.ranges(dX, bounds)))


@SliceGradient.differentiate
def _(g: Backward, rest: list[Ref], ddX: Ref) -> list[Ref]:
    return [*[None] * len(rest), g.Slice(ddX, *rest[:-1], inherit=True)]
