"""Padding and resizing. In both, each row and each column of the output is taken from one of the input's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from netbrew.ops._cpu import table
from netbrew.ops._ir import moves
from netbrew.ops.kit import (
    FLOATS,
    Array,
    Flat,
    GradientOp,
    Operator,
    OperatorError,
    Rank4,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    inline,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, convert, load, splat, store, zeros

Order: TypeAlias = Literal["NCHW", "NHWC"]
_OUTSIDE = -1  # in place of a row or a column: the constant is taken
_MODES = "constant", "reflect", "edge"
_REFLECT, _EDGE, _SCALED = 1, 2, 3


@kernel(split="work")
def _pick(X: Rank4, Y: Rank4, rows: Flat, columns: Flat, constant: float, work: int, start: int, stop: int) -> None:
    _, height, width, channels = X.shape
    for item in range(start, stop):
        image, row = item // len(rows), rows[item % len(rows)]
        for x in range(len(columns)):
            read, write = ((image * height + row) * width + columns[x]) * channels, (item * len(columns) + x) * channels
            inside = row != _OUTSIDE and columns[x] != _OUTSIDE
            for c in range(0, channels, LANES):
                store(Y, write + c, load(X, read + c, channels - c) if inside else splat(constant, Y), channels - c)


@kernel(split="work")
def _add_back(dY: Rank4, dX: Rank4, rows: Flat, columns: Flat, work: int, start: int, stop: int) -> None:
    """Sum into each pixel of dX the pixels of dY that took it. `rows` and `columns` are from `_list_takers`."""
    _, height, width, channels = dX.shape
    for item in range(start, stop):
        image, row = divmod(item, height)
        for column in range(width):
            for c in range(0, channels, LANES):
                sums = zeros(np.float64)
                for i in range(rows[row], rows[row + 1]):
                    line = (image * dY.shape[1] + rows[i]) * dY.shape[2]
                    for j in range(columns[column], columns[column + 1]):
                        sums += convert(load(dY, (line + columns[j]) * channels + c, channels - c), sums)
                store(dX, (item * width + column) * channels + c, sums, channels - c)


class _Axis(NamedTuple):
    """How the output's positions along an axis map to the input's: as by padding, or else by a scale."""

    size: int
    before: int
    mode: int
    scale: int = 0  # a float32's bits


@inline
def _source(axis: _Axis, position: int) -> int:
    at = position - axis.before
    if axis.mode == _SCALED:
        at = min(int(np.float32(at) / np.int32(axis.scale).view(np.float32)), axis.size - 1)
    elif axis.mode == _REFLECT:
        at = axis.size - 1 - abs(axis.size - 1 - at % max(2 * axis.size - 2, 1))
    elif axis.mode == _EDGE:
        at = min(max(at, 0), axis.size - 1)
    return at if (at >= 0) & (at < axis.size) else _OUTSIDE


@kernel
def _list_sources(sources: Flat, axis: _Axis) -> None:
    for position in range(len(sources)):
        sources[position] = _source(axis, position)


@kernel
def _list_takers(takers: Flat, axis: _Axis, length: int) -> None:
    """The output's positions, sorted by their sources. Source r's are `takers[takers[r] : takers[r + 1]]`."""
    takers[: axis.size + 1] = 0
    for position in range(length):
        source = _source(axis, position)
        if source != _OUTSIDE:
            takers[source] += 1
    end = axis.size + 1
    for source in range(axis.size + 1):
        takers[source] = end = end + takers[source]
    for position in range(length - 1, -1, -1):
        source = _source(axis, position)
        if source != _OUTSIDE:
            takers[source] -= 1
            takers[takers[source]] = position


def _forward(steps: Steps, X: Tensor, Y: Tensor, mapping: Padding | Scales, constant: float = 0) -> None:
    if Y.size:
        axes = zip(mapping.axes(X.stored.shape[1:3]), Y.stored.shape[1:3], strict=True)
        rows, columns = (table(steps, _list_sources, (length,), axis) for axis, length in axes)
        steps.run(_pick, X, Y, rows, columns, constant, math.prod(Y.stored.shape[:2]))


def _backward(steps: Steps, dY: Tensor, dX: Tensor, mapping: Padding | Scales) -> None:
    if not (dY.size and dX.size):
        moves.fill(steps, dX, 0)
        return
    axes = zip(mapping.axes(dX.stored.shape[1:3]), dY.stored.shape[1:3], strict=True)
    rows, columns = (table(steps, _list_takers, (axis.size + 1 + length,), axis, length) for axis, length in axes)
    steps.run(_add_back, dY, dX, rows, columns, math.prod(dX.stored.shape[:2]))


def _plane(X: Spec, order: Order) -> tuple[int, int]:
    X.require_rank(4, 4)
    return X.shape[order.index("H")], X.shape[order.index("W")]


def _with_plane(X: Spec, order: Order, height: int, width: int) -> Spec:
    sizes = dict(zip(order, X.shape, strict=True)) | {"H": height, "W": width}
    return X.like(sizes.values())


@dataclass(frozen=True)
class Padding:
    mode: Literal["constant", "reflect", "edge"] = "constant"
    pads: tuple[int, ...] = ()
    pad: int | None = None
    pad_t: int = 0
    pad_l: int = 0
    pad_b: int = 0
    pad_r: int = 0
    # Caffe2 reads these too, and allows only their defaults.
    stride: Literal[1] = 1
    legacy_pad: Literal[0] = 0

    @property
    def sides(self) -> list[tuple[int, int]]:
        """The padding before and after, for the rows and for the columns."""
        if len(self.pads) not in (0, 4):
            raise OperatorError(f"pads must have 4 numbers, not {list(self.pads)}")
        named = (self.pad_t, self.pad_l, self.pad_b, self.pad_r) if self.pad is None else (self.pad,) * 4
        top, left, bottom, right = self.pads or named
        return [(top, bottom), (left, right)]

    def padded(self, X: Spec, order: Order, sign: int = 1) -> Spec:
        """X with the padding added, or with `sign` -1 taken away."""
        given = _plane(X, order)
        found = [size + sign * sum(pair) for size, pair in zip(given, self.sides, strict=True)]
        if any(size < 0 for size in found):
            raise ShapeError(f"{X} is too small for the padding {self.sides}")
        if self.mode != "constant" and 0 in (given if sign > 0 else found):
            raise ShapeError(f'mode "{self.mode}" needs an image with pixels, which {X} doesn\'t give')
        return _with_plane(X, order, *found)

    def axes(self, plane: Shape) -> list[_Axis]:
        return [
            _Axis(size, before, _MODES.index(self.mode)) for size, (before, _) in zip(plane, self.sides, strict=True)
        ]


@operator(
    lower=lambda steps, X, Y, padding, value: _forward(steps, X, Y, padding, value),
    images="X Y",
    gradient=lambda g, dY: g.PadImageGradient(dY, inherit=True),
    ignores="kernel",
    samples=[
        Sample((2, 19, 2, 3), pads=[1, 0, 2, -1], value=1.5),
        Sample((1, 3, 3, 2), pad_t=2, pad_r=5, mode="reflect", order="NHWC"),
        Sample((1, 2, 1, 3), pad=2, mode="edge"),
        Sample((0, 2, 3, 3), pad=1),
        Refused((1, 1, 2, 2), pad=-2, says="too small"),
    ],
)
def PadImage(X: Spec, *, padding: Padding, value: float = 0.0, order: Order = "NCHW") -> Spec:
    """Images with a border of `value`, of their mirror image or of their edge's pixels. Negative padding crops.

    The widths are `pads` (top, left, bottom, right), or `pad` on all sides, or `pad_t`, `pad_l`, `pad_b` and `pad_r`.
    """
    return padding.padded(X, order)


@PadImage.in_numpy
def _(X: Array, padding: Padding, value: float, order: Order) -> Array:
    sides = [dict(zip("HW", padding.sides, strict=True)).get(letter, (0, 0)) for letter in order]
    widths = np.maximum(sides, 0)
    Y = np.pad(X, widths, constant_values=value) if padding.mode == "constant" else np.pad(X, widths, padding.mode)
    return Y[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in sides)]


@operator(
    outputs="dX",
    lower=lambda steps, dY, dX, padding: _backward(steps, dY, dX, padding),
    images="dY dX",
    gradient=lambda g, ddX: g.PadImage(ddX, inherit=True, value=None),
    ignores="kernel value",
)
def PadImageGradient(dY: Spec, *, padding: Padding, order: Order = "NCHW") -> Spec:
    """The gradient of PadImage."""
    return padding.padded(dY, order, sign=-1)


@dataclass(frozen=True)
class Scales:
    """The factors of a resize. They are applied in float32, as Caffe2 does: 10 * 0.7 is 7 there."""

    height_scale: float = 1.0
    width_scale: float = 1.0

    def unless(self, scales: Spec | None) -> Scales:
        """The input's two values, if there is that input."""
        if scales is None:
            return self
        scales.require_size(2, "for the height and the width")
        return Scales(*scales.values().ravel().tolist())

    def resized(self, X: Spec, order: Order) -> Spec:
        factors = self.height_scale, self.width_scale
        if not all(2**-64 < factor < 2**64 for factor in factors):
            raise ShapeError(f"the scales must be positive and finite, not {factors[0]:g} and {factors[1]:g}")
        return _with_plane(X, order, *map(_scaled, _plane(X, order), map(np.float32, factors)))

    def axes(self, plane: Shape) -> list[_Axis]:
        bits = np.array([self.height_scale, self.width_scale], np.float32).view(np.int32).tolist()
        return [_Axis(size, 0, _SCALED, scale) for size, scale in zip(plane, bits, strict=True)]


def _scaled(size: int, factor: np.float32) -> int:
    """A product that float32 holds exactly may stay symbolic."""
    above, below = factor.as_integer_ratio()
    return size * above // below if above < 2**10 and size * above < 2**24 else int(np.float32(int(size)) * factor)


@operator(
    types={"X": FLOATS, "scales": FLOATS},
    lower=lambda steps, X, scales, Y, factors: _forward(steps, X, Y, factors.unless(scales)),
    images="X Y",
    samples=[
        Sample((2, 19, 2, 3), height_scale=2.0, width_scale=2.0),
        Sample((1, 5, 3, 2), np.array([0.7, 2.3], np.float32), order="NHWC"),
        Sample((1, 2, 2, 2), width_scale=0.1),
        Refused((1, 1, 2, 2), width_scale=0.0, says="positive"),
    ],
)
def ResizeNearest(X: Spec, scales: Spec | None = None, *, factors: Scales, order: Order = "NCHW") -> Spec:
    """Images resized by repeating or skipping pixels. The input `scales` (height, width) replaces the arguments."""
    return factors.unless(scales).resized(X, order)


@ResizeNearest.in_numpy
def _(X: Array, scales: Array | None, factors: Scales, order: Order) -> Array:
    for letter, scale in zip(
        "HW", (factors.height_scale, factors.width_scale) if scales is None else scales, strict=True
    ):
        axis = order.index(letter)
        X = X.take([int(i / scale) for i in range(int(X.shape[axis] * scale))], axis)
    return X


def resize_gradient(resize: Operator, lower: Callable[..., None]) -> None:
    """Define the gradient of an operator that has ResizeNearest's inputs and arguments, and is linear."""
    resize.gradient = GradientOp(reads="dY X scales", writes="dX")

    @operator(
        f"{resize.name}Gradient",
        f"The gradient of {resize.name}.",
        outputs="dX",
        types={"dY X": FLOATS, "scales": FLOATS},
        lower=lower,
        images="dY X dX",
        gradient=lambda g, scales, ddX: g.emit(resize.name, ddX, scales, inherit=True),
    )
    def rule(dY: Spec, X: Spec, scales: Spec | None = None, *, factors: Scales, order: Order = "NCHW") -> Spec:
        dY.require_shape(factors.unless(scales).resized(X, order).shape, f"to match the output of {resize.name}")
        return X.like()


resize_gradient(ResizeNearest, lambda steps, dY, scales, dX, factors: _backward(steps, dY, dX, factors.unless(scales)))


@operator(
    lower=lambda steps, X, Y, scale: _forward(steps, X, Y, Scales(scale, scale)),
    images="X Y",
    reference=lambda X, scale, order: X.repeat(scale, order.index("H")).repeat(scale, order.index("W")),
    samples=[Sample((2, 19, 2, 3)), Sample((1, 2, 3, 2), scale=3, order="NHWC"), Refused((2, 2), says="rank 4")],
)
def UpsampleNearest(X: Spec, *, scale: int = 2, order: Order = "NCHW") -> Spec:
    """Images with each pixel repeated `scale` times each way. Detectron's FPN nets have it for ResizeNearest."""
    return Scales(scale, scale).resized(X, order)


gradient_operator(
    UpsampleNearest,
    reads="X dY",
    writes="dX",
    lower=lambda steps, dY, dX, scale: _backward(steps, dY, dX, Scales(scale, scale)),
    images="X dY dX",
    gradient=lambda g, ddX: (None, g.UpsampleNearest(ddX, inherit=True)),
)
