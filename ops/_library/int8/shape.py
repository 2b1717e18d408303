"""Operators that move a quantized tensor's integers as their namesakes do, and keep its scale and zero point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from netbrew.ops._library.int8._levels import Levels, lowering_of, quantized, reference_of, to
from netbrew.ops._library.shape.concat import Concat, ConcatArgs
from netbrew.ops._library.shape.pixels import ResizeNearest, Scales
from netbrew.ops._library.shape.reshape import Flatten, Reshape
from netbrew.ops._library.shape.slice import Cut, Interval, Slice
from netbrew.ops._library.shape.transpose import ChannelShuffle, Transpose
from netbrew.ops.kit import (
    INDICES,
    QUANTIZED,
    Operator,
    OperatorError,
    Options,
    Refused,
    Sample,
    ShapeError,
    Spec,
    operator,
    type_name,
)

_IMAGE = quantized((2, 3, 2, 6))


def _like(plain: Operator, **changes: Unpack[Options]) -> Callable[[Callable[..., Any]], Operator]:
    """`operator`, with the definition of the one for plain tensors as its defaults."""
    shared: Options = {
        "types": {"X": QUANTIZED},
        "outputs": plain.outputs,
        "lower": plain.lower,
        "inplace": plain.inplace,
        "any_layout": plain.any_layout,
        "ignores": plain.ignores,
        "reference": plain.reference,
    }
    return operator(**shared | changes)


@_like(
    Reshape,
    types={"X": QUANTIZED, "new_shape": INDICES},
    samples=[Sample(_IMAGE, shape=[0, -1], outputs=2, **to()), Refused(_IMAGE, shape=[-1], **to(1), says="those of")],
)
def Int8Reshape(X: Spec, new_shape: Spec | None = None, *, shape: tuple[int, ...] | None = None, out: Levels) -> Any:
    """Reshape for a quantized tensor."""
    out.kept(X)
    return Reshape.rule(X, new_shape, shape=shape)


@_like(Flatten, samples=[Sample(_IMAGE), Sample(_IMAGE, axis=3, **to())])
def Int8Flatten(X: Spec, *, axis: int = 1, out: Levels) -> Spec:
    """Flatten for a quantized tensor."""
    return Spec(Flatten.rule(X, axis=axis).shape, out.kept(X))


@_like(Transpose, samples=[Sample(_IMAGE, axes=[0, 3, 1, 2], **to())])
def Int8Transpose(X: Spec, *, axes: tuple[int, ...] = (), out: Levels) -> Spec:
    """Transpose for a quantized tensor."""
    return Spec(Transpose.rule(X, axes=axes).shape, out.kept(X))


@dataclass(frozen=True)
class Int8Cut(Cut):
    dim: int | None = None
    start_idx: int = 0
    end_idx: int = -1

    def ranges(self, X: Spec, bounds: Sequence[Spec]) -> list[Interval]:
        if self.dim is None:
            return super().ranges(X, bounds)
        before = X.axis(self.dim, "dim")
        return Cut((*[0] * before, self.start_idx), (*[-1] * before, self.end_idx)).ranges(X, bounds)


@_like(
    Slice,
    samples=[Sample(_IMAGE, starts=[0, 1, 0, 2], ends=[-1, 2, -1, -2], **to()), Sample(_IMAGE, dim=3, start_idx=2)],
)
def Int8Slice(X: Spec, *bounds: Spec, cut: Int8Cut, out: Levels) -> Spec:
    """Slice for a quantized tensor. `start_idx` and `end_idx` cut the axis `dim` alone."""
    return Spec(Slice.rule(X, *bounds, cut=cut).shape, out.kept(X))


@_like(ChannelShuffle, samples=[Sample(_IMAGE, group=2, order="NHWC", kernel=1, **to()), Sample(_IMAGE, group=3)])
def Int8ChannelShuffle(X: Spec, *, group: int = 1, order: Literal["NCHW", "NHWC"] = "NCHW", out: Levels) -> Spec:
    """ChannelShuffle for a quantized tensor."""
    return Spec(ChannelShuffle.rule(X, group=group, order=order).shape, out.kept(X))


@dataclass(frozen=True)
class _Int8ConcatArgs(ConcatArgs):
    order: Literal["", "NCHW", "NHWC"] = ""  # type: ignore[assignment]

    @property
    def position(self) -> int:
        return 0 if self.axis is None and not self.order else super().position


@_like(
    Concat,
    types=QUANTIZED,
    samples=[
        Sample(_IMAGE, quantized((2, 3, 2, 19)), order="NHWC", outputs=2, **to()),
        Sample(_IMAGE, _IMAGE),
        Refused(_IMAGE, quantized((2, 3, 2, 6), 0.1), says="scale=0.1"),
    ],
)
def Int8Concat(X: Spec, *more: Spec, joining: _Int8ConcatArgs, out: Levels) -> Any:
    """Concat for quantized tensors of one scale and zero point. With neither `axis` nor `order`, the axis is 0."""
    for other in more:
        if other.dtype != X.dtype:
            raise ShapeError(f"{X} is {type_name(X.dtype)}, but {other} is {type_name(other.dtype)}")
    out.kept(X)
    return Concat.rule(X, *more, joining=joining)


@dataclass(frozen=True)
class Enlarging(Scales):
    output_size: tuple[int, ...] = ()

    def on(self, X: Spec) -> Scales:
        X.require_rank(4, 4)
        if not self.output_size:
            return self
        if len(self.output_size) != 2 or min(self.output_size) < 1:
            raise OperatorError(f"output_size must be a height and a width, not {list(self.output_size)}")
        sizes = zip(self.output_size, X.shape[1:3], strict=True)
        return Scales(*(wanted // max(size, 1) or 2**-63 for wanted, size in sizes))  # that last gives no pixels


@operator(
    types=QUANTIZED,
    lower=lambda steps, X, Y, factors: lowering_of(ResizeNearest)(steps, X, None, Y, factors.on(X)),
    reference=lambda X, factors: reference_of(ResizeNearest)(X, None, factors.on(Spec.of(X)), "NHWC"),
    samples=[
        Sample(_IMAGE, height_scale=1.5, width_scale=2.0, **to()),
        Sample(_IMAGE, output_size=[7, 6], order="NHWC"),
        Refused(_IMAGE, output_size=[4], says="a height and a width"),
    ],
)
def Int8ResizeNearest(X: Spec, *, factors: Enlarging, order: Literal["NHWC"] = "NHWC", out: Levels) -> Spec:
    """ResizeNearest for a quantized tensor. As in Caffe2, `output_size` is rounded down to multiples of X's size."""
    return Spec(factors.on(X).resized(X, order).shape, out.kept(X))
