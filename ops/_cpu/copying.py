"""The schedules and kernels of Copy and Fill."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._cpu.emit import I32, LANES, load_all, store_all
from netbrew.ops._cpu.jit import inline, intrinsic
from netbrew.ops._ir import Copy, Fill, Steps, merge_axes
from netbrew.ops._schema import Flat, Rows, at_least, is_same, is_static, kernel, typical
from netbrew.ops.vector.simd import load, splat, store

_Axis: TypeAlias = tuple[int, int, int]  # its size, its stride in the source, and its stride in the target
_TILE_WIDTH = 4096
# A transpose with so few rows, such as an image's colours or a shuffle's groups, weaves them together or apart.
_WOVEN_ROWS = tuple(rows for rows in (2, 3, 4, 8) if rows < LANES)
_BY_ROWS, _BY_BLOCKS, _BY_WEAVING = range(3)


def expand_fill(steps: Steps, node: Fill) -> None:
    value, target = node.value, node.target
    if value.dtype == object:
        steps.run(_write_sizes, value, target)
    elif value.ndim:
        steps.run(_copy_bytes, value.view(np.uint8), target.view(np.uint8), cost=target.nbytes // 2)
    else:
        steps.run(_fill, target.bits, value.view(f"i{value.dtype.itemsize}").item())


def expand_copy(steps: Steps, node: Copy) -> None:
    source, target = node.source, node.target
    axes = sorted(zip(node.shape, source.strides, target.strides, strict=True), key=lambda axis: -abs(typical(axis[2])))
    axes = merge_axes(axes) or [(1, 1, 1)]
    size = math.prod(node.shape)
    if len(axes) == 1 and is_same(axes[0][1], 1) and is_same(axes[0][2], 1):
        read, write = (view.tensor.part(view.start, size).view(np.uint8) for view in (source, target))
        steps.run(_copy_bytes, read, write, cost=write.size // 2)
        return
    axes = [(1, 0, 0)] * (2 - len(axes)) + axes
    method, down, along = _choose(axes)
    rows, columns, axes = axes[down], axes[along], [axis for at, axis in enumerate(axes) if at not in (down, along)]
    # Where short rows lie far apart in the source, and an outer axis fills the gaps, that one goes fastest.
    is_tall = is_same(method, _BY_ROWS) and typical(rows[0]) >= 4 * LANES
    fillers = [
        (typical(read), at) for at, (_, read, _) in enumerate(axes) if is_tall and 0 < typical(read) < typical(rows[1])
    ]
    beside = axes.pop(min(fillers)[1]) if fillers else (1, 0, 0)
    across = -(-columns[0] // _TILE_WIDTH)
    tiles = -(-rows[0] // LANES) * across
    plane = _Plane(*rows, *columns, *beside, source.start, target.start, across, tiles, method)
    work, outer = math.prod(axis[0] for axis in axes) * tiles, axes[::-1] or np.empty((0, 3), np.int64)
    steps.run(_copy_tiles, source.tensor.bits, target.tensor.bits, outer, plane, work, cost=2 * size)


def _choose(axes: list[_Axis]) -> tuple[int, int, int]:
    """How to copy, and which two axes are the rows and the columns for that. Copying by rows is right for any two."""
    written = len(axes) - 1
    read = next((at for at, axis in enumerate(axes[:-1]) if is_same(axis[1], 1)), None)
    if read is None or typical(axes[written][1]) <= 1 or not is_same(axes[written][2], 1):
        return _BY_ROWS, written - 1, written
    # The source is contiguous along another axis than the target, so elements must change places within vectors.
    short, long = sorted((read, written), key=lambda at: typical(axes[at][0]))
    few, (many, *strides) = axes[short][0], axes[long]
    if not is_static(few) or few >= LANES:
        return _BY_BLOCKS * at_least(few, LANES) * at_least(many, LANES), read, written
    weaves = few in _WOVEN_ROWS and is_static(*strides) and max(strides) == few
    return _BY_WEAVING * weaves * at_least(many, LANES), short, long


class _Plane(NamedTuple):
    """Two axes of a copy, cut into tiles of up to LANES rows and _TILE_WIDTH columns. A tile is a unit of work."""

    rows: int
    row_read: int
    row_write: int
    columns: int
    column_read: int
    column_write: int
    sheets: int  # a tile is copied this many times, further on each time
    sheet_read: int
    sheet_write: int
    read: int
    write: int
    across: int
    tiles: int
    method: int


@kernel(split="work")
def _copy_tiles(source: Flat, target: Flat, outer: Rows, plane: _Plane, work: int, start: int, stop: int) -> None:
    for item in range(start, stop):
        rest, row, column = item, 0, 0
        if plane.tiles > 1:
            rest, tile = divmod(item, plane.tiles)
            row, column = tile // plane.across * LANES, tile % plane.across * _TILE_WIDTH
        read = plane.read + row * plane.row_read + column * plane.column_read
        write = plane.write + row * plane.row_write + column * plane.column_write
        for axis in range(len(outer)):
            rest, index = (0, rest) if rest < outer[axis, 0] else divmod(rest, outer[axis, 0])
            read += index * outer[axis, 1]
            write += index * outer[axis, 2]
        rows, columns = min(LANES, plane.rows - row), min(_TILE_WIDTH, plane.columns - column)
        if plane.method == _BY_ROWS:
            for sheet in range(plane.sheets):
                here, there = read + sheet * plane.sheet_read, write + sheet * plane.sheet_write
                for _ in range(rows):
                    _copy_row(source, here, target, there, columns, plane)
                    here, there = here + plane.row_read, there + plane.row_write
        else:
            _cross(source, read, target, write, rows, columns, plane)


@inline
def _copy_row(source: Flat, read: int, target: Flat, write: int, columns: int, plane: _Plane) -> None:
    if plane.column_read == 1 and plane.column_write == 1:
        for column in range(0, columns, LANES):
            store(target, write + column, load(source, read + column, columns - column), columns - column)
    elif plane.column_read == 0 and plane.column_write == 1:
        repeated = splat(source[read], target)
        for column in range(0, columns, LANES):
            store(target, write + column, repeated, columns - column)
    else:
        for column in range(columns):
            value = source[np.uint64(read + column * plane.column_read)]
            target[np.uint64(write + column * plane.column_write)] = value


@inline
def _cross(source: Flat, read: int, target: Flat, write: int, rows: int, columns: int, plane: _Plane) -> None:
    """Transpose a tile, a block of vectors at a time.

    At the plane's edges a block steps back to be whole, and so writes some values a second time.
    """
    for next_column in range(0, columns, LANES):
        column = min(next_column, columns - LANES)
        here, there = read + column * plane.column_read, write + column * plane.column_write
        if plane.method == _BY_BLOCKS:
            back = LANES - rows
            transpose_block(
                source, here - back, plane.column_read, target, there - back * plane.row_write, plane.row_write
            )
        elif plane.column_read == 1:
            _weave(source, here, plane.row_read, target, there, LANES, rows)
        else:
            _unweave(source, here, LANES, target, there, plane.row_write, rows)


def _pointers(context: Any, builder: Any, kind: Any, place: Sequence[Any], count: int) -> list[Any]:
    array, at, step = place
    data = context.make_array(kind)(context, builder, array).data
    return [builder.gep(data, [builder.add(at, builder.mul(step, step.type(i)))]) for i in range(count)]


def _weaver(together: bool) -> Callable[..., Any]:
    """Like `transpose_block` for `rows` vectors, whose lanes alternate on one side. Every count is compiled in."""

    def define(typing: Any, source: Any, read: Any, step: Any, target: Any, write: Any, pace: Any, rows: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            for count in _WOVEN_ROWS:
                with builder.if_then(builder.icmp_signed("==", args[6], args[6].type(count))):
                    vectors = [load_all(builder, at) for at in _pointers(context, builder, source, args[:3], count)]
                    order = np.arange(count * LANES).reshape((count, LANES) if together else (LANES, count)).T
                    places = _pointers(context, builder, target, args[3:6], count)
                    for place, picks in zip(places, order.reshape(count, LANES).tolist(), strict=True):
                        store_all(builder, place, _picked(builder, vectors, picks))
            return context.get_dummy_value()

        return types.void(source, types.int64, types.int64, target, *[types.int64] * 3), emit

    return intrinsic(define)


def _picked(builder: Any, vectors: list[Any], picks: list[int]) -> Any:
    """The lanes with these numbers, counting through all the vectors."""
    result = vectors[0]
    for number, vector in enumerate(vectors):
        mask = [LANES + pick % LANES if pick // LANES == number else lane for lane, pick in enumerate(picks)]
        result = builder.shuffle_vector(result, vector, ir.VectorType(I32, LANES)(mask))
    return result


_weave, _unweave = _weaver(together=True), _weaver(together=False)


@intrinsic
def transpose_block(
    typing: Any, source: Any, read: Any, read_step: Any, target: Any, write: Any, write_step: Any
) -> Any:
    """Read LANES vectors that lie `read_step` apart, and write their transpose `write_step` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [load_all(builder, pointer) for pointer in _pointers(context, builder, source, args[:3], LANES)]
        # Each round swaps one bit of the vector's number with the same bit of the lane's.
        for bit in (1 << power for power in range(LANES.bit_length() - 1)):
            low = ir.VectorType(I32, LANES)([LANES + lane - bit if lane & bit else lane for lane in range(LANES)])
            high = ir.VectorType(I32, LANES)([LANES + lane if lane & bit else lane + bit for lane in range(LANES)])
            for i in (i for i in range(LANES) if not i & bit):
                pair = vectors[i], vectors[i + bit]
                vectors[i], vectors[i + bit] = builder.shuffle_vector(*pair, low), builder.shuffle_vector(*pair, high)
        for pointer, vector in zip(_pointers(context, builder, target, args[3:], LANES), vectors, strict=True):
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


@kernel
def _write_sizes(sizes: Flat, target: Flat) -> None:
    for i in range(len(target)):
        target[i] = sizes[i]
