"""Operators that pick, replace or add elements by their positions."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import is_size, product
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.rules.fill import count_to
from netbrew.net.onnx._import.rules.shape import reshape
from netbrew.net.onnx._import.table import rule
from netbrew.net.onnx._import.values import Value, constant, zeros
from netbrew.net.onnx._sizes import Dim, are_same
from netbrew.net.onnx._types import element_code
from netbrew.ops._schema import clamp, greatest, is_same, is_static, is_zero, least

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
_Pairs = dict[int, tuple[Dim, Dim]]  # by axis
_FAR = 2**31 - 1  # exporters write this, or more, for "to the end"


@rule()
def Gather(op: Builder, data: Value, indices: Value, *, axis: int) -> Any:
    at = data.axis(axis)
    if at:
        return op.Gather(data, indices, axis=at, wrap_indices=1)
    return op.Gather(data, indices, dense_gradient=1 if data.step else None)  # a sparse one is for tables


@rule()
def GatherElements(op: Builder, data: Value, indices: Value, *, axis: int) -> Any:
    at, last = data.axis(axis), data.ndim - 1
    if not last:
        return Gather(op, data, indices, axis=0)
    others = [each for each in range(data.ndim) if each != at]
    data = op.onnx.Slice(data, [0] * last, [indices.shape[each] for each in others], others)
    swapped = [{at: last, last: at}.get(each, each) for each in range(data.ndim)]
    pair = (op.onnx.Transpose(each, perm=swapped) for each in (data, indices))
    picked = op.Gather(*pair, axis=last, match_outer=1, wrap_indices=1)
    return picked if at == last else op.Transpose(picked, axes=swapped)


def _as_rows(op: Builder, data: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Value]:
    """`data` with the indexed axes as one, and each tuple of indices as a position along that.

    Each index is looked up in a list of its axis's positions, which checks it and turns a negative one round.
    """
    depth = batch_dims + indices.size(-1)
    if not batch_dims < depth <= data.ndim:
        raise Refusal(f"tuples of {indices.size(-1)} indices aren't supported for data of rank {data.ndim}")
    count = product(data.shape[:depth])
    rows: Any = 0
    for place, axis in enumerate(range(batch_dims, depth)):
        positions = count_to(op, data.shape[axis])
        index = op.onnx.Gather(positions, op.onnx.Gather(indices, op.sizes.tensor(place), axis=-1))
        rows = op.onnx.Add(op.onnx.Mul(rows, op.sizes.tensor(data.shape[axis])), index) if place else index
    if batch_dims:
        stride = op.sizes.tensor(product(data.shape[batch_dims:depth]))
        starts = op.onnx.Range(op.sizes.tensor(0), op.sizes.tensor(count), stride)
        rows = op.onnx.Add(rows, reshape(op, starts, [*data.shape[:batch_dims], *[1] * (rows.ndim - batch_dims)]))
    return reshape(op, data, [count, *data.shape[depth:]]), rows


@rule()
def GatherND(op: Builder, data: Value, indices: Value, *, batch_dims: int = 0) -> Any:
    return Gather(op, *_as_rows(op, data, indices, batch_dims), axis=0)


def _scattered(op: Builder, table: Value, rows: Value, slices: Value, reduction: Reduction) -> Any:
    """The table with the slices put into these rows, or combined with them."""
    if reduction == "none":
        return op.ScatterAssign(table, rows, slices)
    if table.dtype == np.bool_:
        raise Refusal(f"the attribute reduction={reduction!r} isn't supported for bool")
    wide, slices = op.widened(table), op.widened(slices)
    if reduction not in ("add", "mean"):
        return op.cast(op.ScatterReduce(wide, rows, slices, reduction=reduction), table.dtype)
    if reduction == "mean":  # the sum mustn't overflow
        wide, slices = (op.cast(each, np.dtype(f"{wide.dtype.kind}8")) for each in (wide, slices))
    total = op.Add(wide, op.SparseToDense(rows, slices, wide, dtype=wide.dtype))
    if reduction == "mean":
        ones = op.filled(slices.shape, constant(1, wide.dtype))
        counts = op.Add(op.SparseToDense(rows, ones, wide, dtype=wide.dtype), 1)
        if wide.dtype.kind == "i":  # it rounds down
            total.dims = counts.dims = wide.dims
            total = op.Sub(total, op.onnx.Mod(total, counts))
        total = op.Div(total, counts)
    return op.cast(total, table.dtype)


@rule()
def ScatterND(op: Builder, data: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Any:
    table, rows = _as_rows(op, data, indices)
    slices = reshape(op, updates, [product(rows.shape), *table.shape[1:]])
    return op.ResizeLike(_scattered(op, table, op.FlattenToVec(rows), slices, reduction), data)


@rule("Scatter")
@rule()
def ScatterElements(
    op: Builder, data: Value, indices: Value, updates: Value, *, axis: int, reduction: Reduction = "none"
) -> Any:
    if not data.ndim == indices.ndim == updates.ndim:
        raise Refusal("isn't valid ONNX: its inputs differ in rank")
    places: Any = None
    for each, size in enumerate(data.shape):
        own = indices
        if each != data.axis(axis):
            own = reshape(op, count_to(op, indices.shape[each]), [indices.shape[each], *[1] * (data.ndim - 1 - each)])
        index = op.onnx.Gather(count_to(op, size), own)  # it checks the index, and turns a negative one round
        places = op.onnx.Add(op.onnx.Mul(places, op.sizes.tensor(size)), index) if each else index
    table, slices = (reshape(op, each, [product(each.shape)]) for each in (data, updates))
    return op.ResizeLike(_scattered(op, table, op.FlattenToVec(places), slices, reduction), data)


@rule()
def Compress(op: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Any:
    chosen = op.onnx.Squeeze(op.onnx.NonZero(condition), [0])
    return op.onnx.Gather(reshape(op, x, [product(x.shape)]) if axis is None else x, chosen, axis=axis or 0)


@rule(constants="axes steps")
def Slice(op: Builder, x: Value, starts: Value, ends: Value, axes: Value | None, steps: Value | None) -> Any:
    firsts, lasts = op.sizes.elements(starts), op.sizes.elements(ends)
    chosen = list(map(x.axis, axes.tolist() if axes else range(len(firsts))))
    strides = steps.tolist() if steps else [1] * len(firsts)
    if len({len(firsts), len(lasts), len(set(chosen)), len(strides)}) > 1 or 0 in strides:
        raise Refusal("it needs a start, an end and a step that isn't 0 for each of its axes")
    ranges = {}
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        size = x.shape[axis]
        if step == 1:
            ranges[axis] = _from_front(start, size, 0), _from_front(end, size, 0)
        else:
            x = op.onnx.Gather(x, _stepping(op, size, start, end, step), axis=axis)
    return _cut(op, x, ranges)


def _from_front(index: Dim, size: Dim, lowest: int) -> Any:
    """An index that may count from the end, as one that doesn't. It may lie beyond the end."""
    if is_size(index):
        return size if isinstance(index, int) and index >= _FAR else index
    if isinstance(index, int):
        return lowest if index <= -_FAR else greatest(size + index, lowest)
    is_negative = -clamp(index, -1, 0)
    return greatest(index + is_negative * size, lowest)


def _stepping(op: Builder, size: Dim, start: Dim, end: Dim, step: int) -> Any:
    most = size if step > 0 else size - 1
    first = least(_from_front(start, size, 0), most)
    stop = least(_from_front(end, size, 0 if step > 0 else -1), most)
    return op.onnx.Range(op.sizes.tensor(first), op.sizes.tensor(stop), step)


def _cut(op: Builder, x: Value, ranges: _Pairs) -> Value:
    """Caffe2's Slice. It holds bounds to the size by itself, but refuses an end before the start."""
    dims = list(x.shape)
    starts: list[Dim] = [0] * x.ndim
    ends: list[Dim] = [-1] * x.ndim
    for axis, (start, end) in ranges.items():
        size = x.shape[axis]
        if not is_same(end, size):
            ends[axis] = end = greatest(end, start)
        starts[axis], dims[axis] = start, greatest(least(end, size) - least(start, size), 0)
    if are_same(dims, x.shape):
        return x
    if is_static(*starts, *ends):
        result: Value = op.Slice(x, starts=starts, ends=ends)
    else:
        result = op.Slice(x, starts, ends)
    result.dims = tuple(dims)
    return result


@rule(constants="axes")
def Pad(
    op: Builder,
    x: Value,
    pads: Value,
    value: Value | None,
    axes: Value | None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Any:
    widths = op.sizes.elements(pads)
    chosen = list(map(x.axis, axes.tolist() if axes else range(x.ndim)))
    if len(widths) != 2 * len(chosen):
        raise Refusal(f"it has {len(widths)} pads for {len(chosen)} axes")
    pairs = {axis: (widths[i], widths[len(chosen) + i]) for i, axis in enumerate(chosen)}
    filler = op.onnx.Cast(value, to=element_code(x.dtype)) if value else zeros((), x)
    if mode == "constant":  # a negative pad may cut into the other end's padding
        return _cropped(op, _padded(op, x, pairs, mode, filler), pairs)
    return _padded(op, _cropped(op, x, pairs), pairs, mode, filler)


def _cropped(op: Builder, x: Value, pads: _Pairs) -> Value:
    ranges = {
        axis: (greatest(-before, 0), greatest(x.shape[axis] + least(after, 0), 0))
        for axis, (before, after) in pads.items()
    }
    return _cut(op, x, ranges)


def _padded(op: Builder, x: Value, pads: _Pairs, mode: str, filler: Value) -> Value:
    widths = {axis: (greatest(before, 0), greatest(after, 0)) for axis, (before, after) in pads.items()}
    pairs = {axis: pair for axis, pair in widths.items() if not all(map(is_zero, pair))}
    if pairs and (padded := _padded_image(op, x, pairs, mode, filler)):
        return padded
    for axis, pair in pairs.items():
        if mode == "constant":
            before, after = (op.filled((*x.shape[:axis], width, *x.shape[axis + 1 :]), filler) for width in pair)
            x = op.onnx.Concat(before, x, after, axis=axis)
        else:
            x = op.onnx.Gather(x, _sources(op, x.shape[axis], *pair, mode), axis=axis)
    return x


def _padded_image(op: Builder, x: Value, pairs: _Pairs, mode: str, filler: Value) -> Value | None:
    """PadImage, where that will do, since it keeps an image's layout."""
    (top, bottom), (left, right) = pairs.get(2, (0, 0)), pairs.get(3, (0, 0))
    pads = [width for width in (top, left, bottom, right) if isinstance(width, int)]
    if x.ndim != 4 or x.dtype != np.float32 or pairs.keys() - {2, 3} or len(pads) < 4:
        return None
    is_wide = any(isinstance(size, int) and size <= max(pads) for size in x.shape[2:])
    if mode == "wrap" or filler.scalar is None or (mode == "reflect" and is_wide):
        return None
    result: Value = op.PadImage(x, pads=pads, mode=mode, value=filler.scalar or None)
    grown = (size + pads[i] + pads[i + 2] for i, size in enumerate(x.shape[2:]))
    result.dims = *x.shape[:2], *grown
    return result


def _sources(op: Builder, size: Dim, before: Dim, after: Dim, mode: str) -> Any:
    """For each position along a padded axis, the one that it is copied from."""
    onnx, sizes = op.onnx, op.sizes
    positions = onnx.Range(sizes.tensor(-before), sizes.tensor(size + after), 1)
    last = sizes.tensor(size - 1)
    if mode == "edge":
        return onnx.Min(onnx.Max(positions, 0), last)
    if mode == "wrap":
        return onnx.Mod(positions, sizes.tensor(size))
    return onnx.Sub(last, onnx.Abs(onnx.Sub(onnx.Mod(positions, onnx.Max(onnx.Mul(last, 2), 1)), last)))
