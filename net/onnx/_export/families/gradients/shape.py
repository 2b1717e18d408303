"""The gradients of operators that move, repeat or look up elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families import shape, sparse
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value
from netbrew.ops._library import Cut, Padding, Scales, Tiling


def _moved_back(g: Builder, dY: Value, sizes: Sequence[Integer], move: Callable[[Value], Value]) -> Value:
    """The gradient of any rule that copies elements from an input of these sizes, and fills the rest with 0.

    On the elements' numbers, counted from 1, the rule tells where each of its results is from.
    """
    total = math.prod(sizes)
    sources = move(g.reshape(g.count_to(total) + 1, sizes))
    sums = sparse.sums_by_id(g, g.flat(sources), g.flat(dY), total + 1)
    return g.reshape(g.slice(sums, 0, 1), sizes)


@rule("BatchGatherGradient", ignores="wrap_indices")
def gather(g: Builder, data: Value, indices: Value, dY: Value, axis: int, match_outer: bool) -> Value:
    return _moved_back(g, dY, data.sizes, lambda numbers: sparse.gather(g, numbers, indices, axis, match_outer))


@rule("PadImageGradient", ignores="pad pad_t pad_l pad_b pad_r")
def pad_image(g: Builder, dY: Value, padding: Padding, order: str) -> Value:
    widths = dict(zip("HW", map(sum, padding.sides), strict=True))
    sizes = [size - widths.get(letter, 0) for letter, size in zip(order, dY.sizes, strict=True)]
    return _moved_back(g, dY, sizes, lambda numbers: shape.pad_image(g, numbers, padding, 0, order))


@rule("ResizeNearestGradient")
def resize_nearest(g: Builder, dY: Value, X: Value, scales: Value | None, factors: Scales, order: str) -> Value:
    def resize(numbers: Value) -> Value:  # ONNX Runtime resizes no int64
        return shape.resize_nearest(g, g.cast(numbers, np.int32), scales, factors, order)

    return _moved_back(g, dY, X.sizes, resize)


@rule("UpsampleNearestGradient")
def upsample_nearest(g: Builder, X: Value, dY: Value, scale: int, order: str) -> Value:
    return resize_nearest(g, dY, X, None, Scales(scale, scale), order)


@rule("SliceGradient")
def slice_(g: Builder, X: Value, rest: list[Value], cut: Cut) -> Value:
    def offset(axis: int, start: Integer) -> Integer:
        """Of X, as seen from the slice."""
        from_end = start + X.size(axis) + 1
        return -(g.Where(start < 0, from_end, start) if isinstance(start, Value) else from_end if start < 0 else start)

    *bounds, dY = rest
    starts, _ = cut.starts or (), cut.ends  # the shape of dY says where it ends
    offsets = [offset(axis, start) for axis, start in enumerate(shape.entries(g, bounds[0]) if bounds else starts)]
    return g.assume(g.frame(dY, 0, offsets, X.sizes[: len(offsets)]), X) if offsets else dY


@rule("TileGradient", ignores="tiles axis")
def tile(g: Builder, dY: Value, count: Value | None, along: Value | None, tiling: Tiling) -> Value:
    tiles, axis = shape.tiles_and_axis(g, dY, count, along, tiling)
    copies = g.reshape(dY, [*dY.sizes[:axis], tiles, dY.size(axis) // tiles, *dY.sizes[axis + 1 :]])
    return g.sum(copies, [axis], keepdims=False)


@rule("NumpyTileGradient")
def numpy_tile(g: Builder, X: Value, repeats: Value, dY: Value) -> Value:
    sizes = [size for pair in zip(shape.entries(g, repeats), X.sizes, strict=True) for size in pair]
    return g.sum(g.reshape(dY, sizes), range(0, len(sizes), 2), keepdims=False)


rule("ExpandGradient")(lambda g, dY, X: g.unbroadcast(dY, X))


@rule("ChannelShuffleGradient")
def channel_shuffle(g: Builder, dY: Value, group: int, order: str) -> Value:
    return shape.channel_shuffle(g, dY, dY.size(1 if order == "NCHW" else -1) // group, order)
