"""Operators that move elements or describe shapes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import END, Builder
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value
from netbrew.ops import ShapeError, Spec
from netbrew.ops._library import ConcatArgs, Cut, Padding, Scales, Tiling

_COPIES = """Alias AliasWithName Copy CopyCPUToGPU CopyFromCPUInput CopyGPUToCPU CopyOnDeviceLike EnsureCPUOutput
    EnsureDense NegateGradient StopGradient"""

rule(_COPIES)(lambda g, X: X)
rule("ExpandDims")(lambda g, X, dims: g.unsqueeze(X, sorted(set(dims))))
rule("FlattenToVec")(lambda g, X: g.flat(X))
rule("HasElements")(lambda g, X, Xs: functools.reduce(g.Or, (g.Size(each) > 0 for each in (X, *Xs))))
rule("IsEmpty")(lambda g, X: g.Equal(g.Size(X), 0))
rule("MergeDim")(lambda g, X: g.reshape(X, [X.size(0) * X.size(1), *X.sizes[2:]]))
rule("NCHW2NHWC")(lambda g, X: g.from_nchw(X, "NHWC"))
rule("NHWC2NCHW")(lambda g, X: g.to_nchw(X, "NHWC"))
rule("PrependDim")(lambda g, X, dim_size: g.reshape(X, [dim_size, X.size(0) // dim_size, *X.sizes[1:]]))
rule("ResizeLike")(lambda g, X, like: g.reshape(X, like.sizes))
rule("Shape")(lambda g, X, axes: g.vector([X.size(axis) for axis in axes or range(X.ndim)]))
rule("Size")(lambda g, X: g.Size(X))
rule("Squeeze")(lambda g, X, dims: g.Squeeze(X, sorted(set(dims))) if dims else X)


@rule("Flatten")
def flatten(g: Builder, X: Value, axis: int) -> Value:
    return g.fold(X, axis)


@rule("Transpose")
def transpose(g: Builder, X: Value, axes: Sequence[int]) -> Value:
    return g.transpose(X, [X.axis(axis) for axis in axes or range(X.ndim)[::-1]])


def entries(g: Builder, vector: Value) -> list[Any]:
    """An Integer for each element of an input that describes a shape."""
    if vector.array is not None:
        return [int(number) for number in vector.array.flat]
    if not isinstance(count := math.prod(vector.sizes), int):
        raise Refusal(f'the length of "{vector.blob}" decides a rank, so it can\'t be a free axis')
    return [g.pick(g.cast(g.flat(vector), np.int64), 0, index) for index in range(count)]


@rule("Reshape")
def reshape(g: Builder, X: Value, new_shape: Value | None, shape: Sequence[int] | None) -> list[Value]:
    wanted = entries(g, new_shape) if new_shape else list(shape or ())
    old_shape = g.cast(g.vector(X.sizes), new_shape.dtype if new_shape else np.int64)
    may_be_empty = not all(isinstance(dim, int) and dim for dim in X.dims)
    if may_be_empty and any(isinstance(size, Value) or not size for size in wanted):
        return [g.reshape(X, _spelt_out(g, X, wanted)), old_shape]
    Y = g.Reshape(X, wanted, dtype=X.dtype)
    Y.shape = (None,) * len(wanted) if Y.shape is None else Y.shape
    return [Y, old_shape]


def _spelt_out(g: Builder, X: Value, wanted: list[Integer]) -> list[Integer]:
    """The sizes that 0 and -1 stand for. Unlike in ONNX, a 0 keeps a size only if X isn't empty."""

    def replaced(size: Integer, mark: int, meaning: Integer) -> Integer:
        if isinstance(size, int):
            return meaning if size == mark else size
        return g.Where(g.Equal(size, mark), meaning, size)

    total = g.Size(X)
    filled = g.Min(total, 1)
    sizes = [replaced(size, 0, X.size(axis) * filled) if axis < X.ndim else size for axis, size in enumerate(wanted)]
    rest = total // g.Max(g.Abs(g.cast(math.prod(sizes), np.int64)), 1)
    return [size if given == 0 else replaced(size, -1, rest) for given, size in zip(wanted, sizes, strict=True)]


# As in Caffe2, `order` counts only without `axis`, and `add_axis` only with it.
@rule("Concat DepthConcat", ignores="order add_axis")
def concat(g: Builder, X: Value, more: list[Value], joining: ConcatArgs) -> list[Value]:
    pieces = [g.unsqueeze(piece, [joining.position]) if joining.stacks else piece for piece in (X, *more)]
    order = "NHWC" if X.ndim == 4 and not joining.stacks and X.axis(joining.position) == 3 and X.transposes else "NCHW"
    axis = 1 if order == "NHWC" else joining.position  # transposes around it then cancel
    Y = g.Concat(*(g.to_nchw(piece, order) for piece in pieces), axis=axis, dtype=X.dtype)
    return [g.from_nchw(Y, order), g.cast(g.vector([piece.size(joining.position) for piece in pieces]), np.int32)]


@rule("Split DepthSplit", ignores="order add_axis")
def split(
    g: Builder, X: Value, sizes: Value | None, joining: ConcatArgs, split: Sequence[int], num_outputs: int
) -> list[Value]:
    axis = X.axis(joining.position)
    if joining.stacks:
        return [g.pick(X, axis, index) for index in range(num_outputs)]
    if not (sizes or split):
        return g.emit("Split", [X], num_outputs, axis=axis, num_outputs=num_outputs)
    known = list(split) if sizes is None else entries(g, sizes) if sizes.array is not None else None
    pieces = g.emit("Split", [X, known or (sizes and g.cast(sizes, np.int64))], num_outputs, axis=axis)
    for piece in pieces:
        piece.shape = piece.shape or (*X.dims[:axis], None, *X.dims[axis + 1 :])
    return pieces


@rule("SplitByLengths", ignores="order")
def split_by_lengths(
    g: Builder, X: Value, lengths: Value, joining: ConcatArgs, use_scaling_lengths: bool, num_outputs: int
) -> list[Value]:
    groups = g.reshape(g.cast(lengths, np.int64), [num_outputs, math.prod(lengths.sizes) // num_outputs])
    sizes = g.sum(groups, [1], keepdims=False)
    if use_scaling_lengths:
        sizes = sizes * (X.size(joining.position) // g.Max(g.sum(sizes, [0]), 1))
    return split(g, X, sizes, joining, (), num_outputs)


@rule("Slice")
def slice_(g: Builder, X: Value, bounds: list[Value], cut: Cut) -> Value:
    def index(given: Integer) -> Integer:
        """Caffe2's -1 is the end, where ONNX's is the last element."""
        if isinstance(given, Value):
            return g.Where(g.Equal(given, -1), END, g.Where(given < 0, given + 1, given))
        return END if given == -1 else given + (given < 0)

    starts, ends = list(cut.starts or ()), list(cut.ends or ())
    if bounds:
        starts, ends = (entries(g, each) for each in bounds)
    if len(starts) != len(ends):
        raise ShapeError(f"has {len(starts)} starts, but {len(ends)} ends")
    for axis, (start, end) in enumerate(zip(starts, ends, strict=True)):
        X = X if (start, end) == (0, -1) else g.slice(X, axis, index(start), index(end))
    return X


@rule("Tile", ignores="tiles axis")  # inputs may replace them
def tile(g: Builder, X: Value, count: Value | None, along: Value | None, tiling: Tiling) -> Value:
    tiles, axis = tiles_and_axis(g, X, count, along, tiling)
    repeats: list[Integer] = [1] * X.ndim
    repeats[axis] = tiles
    dims = list(X.dims)
    dims[axis] = length if isinstance(length := X.size(axis) * repeats[axis], int) else None
    return g.Tile(X, repeats, dims=dims)


def tiles_and_axis(
    g: Builder, X: Value, count: Value | None, along: Value | None, tiling: Tiling
) -> tuple[Integer, int]:
    stand_in = Spec.of(np.ones(1, count.dtype)) if count else None  # its type has a say in the axis
    tiles, axis = tiling.of(Spec([1] * X.ndim), stand_in, Spec.of(g.known(along, "along")) if along else None)
    return g.integer(count) if count else tiles, axis


rule("NumpyTile")(lambda g, X, repeats: g.Tile(X, entries(g, repeats), dims=[None] * X.ndim) if X.ndim else X)


@rule("Expand")
def expand(g: Builder, X: Value, shape: Value) -> Value:
    sizes = [max(size, 1) if isinstance(size, int) else g.Max(size, 1) for size in entries(g, shape)]
    Y = g.Expand(X, sizes)
    Y.shape = (None,) * max(X.ndim, len(sizes)) if Y.shape is None else Y.shape
    return Y


@rule("PadImage", ignores="pad pad_t pad_l pad_b pad_r")  # `sides` reads the spelling that counts
def pad_image(g: Builder, X: Value, padding: Padding, value: float, order: str) -> Value:
    X.require_rank(4)
    X = g.to_nchw(X, order)
    (top, bottom), (left, right) = padding.sides
    pads = [0, 0, top, left, 0, 0, bottom, right]
    fits = all(isinstance(dim, int) and max(pads) < dim for dim in X.dims[2:])
    if min(pads) >= 0 and (padding.mode != "reflect" or fits):
        return g.from_nchw(g.Pad(X, pads, value if padding.mode == "constant" else None, mode=padding.mode), order)
    # Caffe2 crops only after it has padded, and reflects again and again where ONNX Runtime does it once.
    for axis, (before, after) in enumerate(padding.sides, 2):
        last, index = X.size(axis) - 1, g.count_to(X.size(axis) + before + after) - before
        if padding.mode == "reflect":
            index = last - g.Abs(last - g.Mod(index, g.Max(g.cast(2 * last, np.int64), 1)))
        X = g.Gather(X, g.Clip(index, 0, last), axis=axis)
        if padding.mode == "constant":
            X = g.Where(g.widen((index >= 0) & (index <= last), 4 - axis), X, value)
    return g.from_nchw(X, order)


@rule("ResizeNearest")
def resize_nearest(g: Builder, X: Value, scales: Value | None, factors: Scales, order: str) -> Value:
    X.require_rank(4)
    Y = g.Resize(
        g.to_nchw(X, order),
        None,
        image_scales(g, scales, factors),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
        dtype=X.dtype,
    )
    Y.shape = Y.shape or (None,) * 4
    return g.from_nchw(Y, order)


rule("UpsampleNearest")(lambda g, X, scale, order: resize_nearest(g, X, None, Scales(scale, scale), order))


def image_scales(g: Builder, scales: Value | None, factors: Scales, leading: Sequence[int] = (1, 1)) -> Value:
    """The factors for the height and the width, after those for the leading axes."""
    given = factors.height_scale, factors.width_scale
    if scales and scales.array is None:
        return g.Concat(np.array(leading, np.float32), g.cast(g.flat(scales), np.float32), axis=0)
    return g.constant([*leading, *(g.known(scales, "scales").flat if scales else given)], np.float32)


@rule("ChannelShuffle")
def channel_shuffle(g: Builder, X: Value, group: Integer, order: str) -> Value:
    X = g.to_nchw(X, order)
    batch, channels, *rest = X.sizes
    groups = g.reshape(X, [batch, group, channels // group, *rest])
    return g.from_nchw(g.reshape(g.move_axis(groups, 1, 2), X.sizes), order)
