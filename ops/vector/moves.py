"""Lowerings that only move data: copy, fill, and copies between strided views, of which a transpose is one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._native.jit import inline, intrinsic
from netbrew.ops._native.kernel import Flat, Rows, kernel
from netbrew.ops._spec import Array
from netbrew.ops._steps import Steps
from netbrew.ops._tensor import Tensor
from netbrew.ops.vector._emit import I32, LANES, load_all, store_all
from netbrew.ops.vector.simd import load, splat, store

__all__ = ["Strided", "copy", "copy_strided", "fill", "relayout", "transpose"]


class Strided(NamedTuple):
    """Elements of a tensor: those at `start` plus multiples of `strides`. A stride may be 0 or negative."""

    tensor: Tensor
    strides: Sequence[int]
    start: int = 0


def copy(steps: Steps, source: Tensor | Array, target: Tensor) -> None:
    """Copy the bytes of a tensor or a constant. That costs nothing when the runtime puts both in one place."""
    if source.nbytes != target.nbytes:
        raise ValueError(f"can't copy {source.nbytes} bytes to {target}")
    raw = (
        source.view(np.uint8) if isinstance(source, Tensor) else np.ascontiguousarray(source).reshape(-1).view(np.uint8)
    )
    steps.run(_copy_bytes, raw, target.view(np.uint8), cost=target.nbytes // 2)


def fill(steps: Steps, target: Tensor, value: Any) -> None:
    bits = np.array(value).astype(target.dtype).view(f"i{target.dtype.itemsize}").item()
    steps.run(_fill, target.bits, bits)


def transpose(steps: Steps, source: Tensor, target: Tensor, axes: Sequence[int]) -> None:
    """Axis `i` of `target` is axis `axes[i]` of `source`."""
    strides = source.strides
    copy_strided(
        steps, target.shape, Strided(source, [strides[axis] for axis in axes]), Strided(target, target.strides)
    )


def relayout(steps: Steps, source: Tensor, target: Tensor) -> None:
    """Copy between two tensors of one shape, whichever of them is channels-last."""
    transpose(steps, source, target, range(source.ndim))


def copy_strided(steps: Steps, shape: Sequence[int], source: Strided, target: Strided) -> None:
    """Copy a box of this shape. The two must not overlap, and no target element may come up twice."""
    if 0 in shape:
        return
    for view in source, target:
        reach = [(size - 1) * stride for size, stride in zip(shape, view.strides, strict=True)]
        low, high = sum(min(part, 0) for part in reach), sum(max(part, 0) for part in reach)
        if view.start + low < 0 or view.start + high >= view.tensor.size:
            raise ValueError(f"a box of {tuple(shape)} at {view[1:]} leaves {view.tensor}")
    axes = _merged(sorted(zip(shape, source.strides, target.strides, strict=True), key=lambda axis: -abs(axis[2])))
    columns = axes.pop()
    # If the source is contiguous along another axis than the target, square blocks serve both.
    crossing = [axis for axis in axes if axis[1] == 1 and columns[1] > 1 and columns[2] == 1]
    rows = (crossing or axes)[-1]
    axes.remove(rows)
    plane = _Plane(*rows, *columns, source.start, target.start, -(-rows[0] // LANES))
    work = math.prod(axis[0] for axis in axes) * plane.bands
    outer = np.array(axes[::-1], np.int64).reshape(-1, 3)
    steps.run(_copy_planes, source.tensor.bits, target.tensor.bits, outer, plane, work, cost=2 * math.prod(shape))


def _merged(axes: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Axes as (size, source stride, target stride), joined wherever both sides allow it. At least two are left."""
    merged: list[tuple[int, int, int]] = []
    for size, read, write in (axis for axis in axes if axis[0] > 1):
        if merged and merged[-1][1:] == (size * read, size * write):
            size *= merged.pop()[0]
        merged.append((size, read, write))
    return [(1, 0, 0)] * (2 - len(merged)) + merged


class _Plane(NamedTuple):
    """The two innermost axes of a copy. A band is LANES of its rows."""

    rows: int
    row_read: int
    row_write: int
    columns: int
    column_read: int
    column_write: int
    read: int
    write: int
    bands: int


@kernel(split="work")
def _copy_planes(source: Flat, target: Flat, outer: Rows, plane: _Plane, work: int, start: int, stop: int) -> None:
    for item in range(start, stop):
        rest, first = item // plane.bands, item % plane.bands * LANES
        read, write = plane.read + first * plane.row_read, plane.write + first * plane.row_write
        for axis in range(len(outer)):
            rest, index = divmod(rest, outer[axis, 0])
            read += index * outer[axis, 1]
            write += index * outer[axis, 2]
        _copy_band(source, read, target, write, min(LANES, plane.rows - first), plane)


@inline
def _copy_band(source: Flat, read: int, target: Flat, write: int, rows: int, plane: _Plane) -> None:
    columns, done = plane.columns, 0
    if plane.column_read == 1 and plane.column_write == 1:
        for row in range(rows):
            here, there = read + row * plane.row_read, write + row * plane.row_write
            for column in range(0, columns, LANES):
                store(target, there + column, load(source, here + column, columns - column), columns - column)
        return
    if plane.row_read == 1 and plane.column_write == 1 and rows == LANES:
        done = columns - columns % LANES
        for column in range(0, done, LANES):
            here = read + column * plane.column_read
            transpose_block(source, here, plane.column_read, target, write + column, plane.row_write)
    for row in range(rows):
        here, there = read + row * plane.row_read, write + row * plane.row_write
        for column in range(done, columns):
            target[np.uint64(there + column * plane.column_write)] = source[
                np.uint64(here + column * plane.column_read)
            ]


@intrinsic
def transpose_block(
    typing: Any, source: Any, read: Any, read_step: Any, target: Any, write: Any, write_step: Any
) -> Any:
    """Read LANES vectors that lie `read_step` apart, and write their transpose `write_step` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointers(kind: Any, array: Any, at: Any, step: Any) -> list[Any]:
            data = context.make_array(kind)(context, builder, array).data
            return [builder.gep(data, [builder.add(at, builder.mul(step, step.type(i)))]) for i in range(LANES)]

        vectors = [load_all(builder, pointer) for pointer in pointers(source, *args[:3])]
        # Each round swaps one bit of the vector's number with the same bit of the lane's.
        for bit in (1 << power for power in range(LANES.bit_length() - 1)):
            low = ir.VectorType(I32, LANES)([LANES + lane - bit if lane & bit else lane for lane in range(LANES)])
            high = ir.VectorType(I32, LANES)([LANES + lane if lane & bit else lane + bit for lane in range(LANES)])
            for i in (i for i in range(LANES) if not i & bit):
                pair = vectors[i], vectors[i + bit]
                vectors[i], vectors[i + bit] = builder.shuffle_vector(*pair, low), builder.shuffle_vector(*pair, high)
        for pointer, vector in zip(pointers(target, *args[3:]), vectors, strict=True):
            store_all(builder, pointer, vector)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), emit


@intrinsic
def _move_bytes(typing: Any, source: Any, target: Any, start: Any, stop: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        read, write = (builder.gep(context.make_array(source)(context, builder, a).data, [args[2]]) for a in args[:2])
        with builder.if_then(builder.icmp_unsigned("!=", read, write)):
            cgutils.raw_memcpy(builder, write, read, builder.sub(args[3], args[2]), 1)
        return context.get_dummy_value()

    return types.void(source, target, types.int64, types.int64), emit


@kernel(split="target")
def _copy_bytes(source: Flat, target: Flat, start: int, stop: int) -> None:
    _move_bytes(source, target, start, stop)


@kernel(split="target")
def _fill(target: Flat, bits: int, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(target, i, splat(bits, target), stop - i)
