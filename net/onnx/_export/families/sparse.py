"""Choosing, scaling and replacing rows."""

from __future__ import annotations

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value


@rule("Gather", ignores="dense_gradient wrap_indices")  # without wrapping, a negative index is only an error
def gather(g: Builder, data: Value, indices: Value, axis: int, match_outer: bool) -> Value:
    axis = data.axis(axis)
    if not match_outer:
        return g.Gather(data, indices, axis=axis)
    return g.GatherND(data, g.unsqueeze(g.cast(indices, np.int64), [-1]), batch_dims=axis)


rule("BatchGather")(lambda g, data, indices, match_outer: gather(g, data, indices, 1, match_outer))
rule("WrapIndices")(
    lambda g, data, indices: g.Where(indices < 0, indices + g.cast(data.size(0), indices.dtype), indices)
)


def scattered(g: Builder, target: Value, ids: Value, rows: Value, reduction: str) -> Value:
    """Scatter rows by id. ScatterND would be shorter, but ONNX Runtime's threads race there when an id repeats."""
    return g.ScatterElements(target, g.expand(g.widen(ids, rows.ndim), rows.sizes), rows, axis=0, reduction=reduction)


def sums_by_id(g: Builder, ids: Value, rows: Value, count: Integer) -> Value:
    return scattered(g, g.fill([count, *rows.sizes[1:]], 0, rows.dtype), ids, rows, "add")


def counts_by_id(g: Builder, ids: Value, count: Integer) -> Value:
    return sums_by_id(g, ids, g.fill(ids.sizes, 1, np.int64), count)


@rule("RowMul")
def weighted(g: Builder, X: Value, weights: Value | None) -> Value:
    return X * g.widen(weights, X.ndim) if weights else X


@rule("SquareRootDivide")
def square_root_divide(g: Builder, X: Value, scale: Value) -> Value:
    scale = g.cast(g.flat(scale), X.dtype)
    return weighted(g, X, g.Where(g.Equal(scale, 0), 1, 1 / g.Sqrt(scale)))


@rule("ScatterAssign")
def scatter_assign(g: Builder, data: Value, indices: Value, slices: Value) -> Value:
    ids = g.flat(indices)
    rows = g.reshape(slices, [ids.size(0), *data.sizes[1:]])
    return g.Gather(g.Concat(data, rows, axis=0), assigned_rows(g, data.size(0), ids))


def assigned_rows(g: Builder, rows: Integer, ids: Value) -> Value:
    """Where each row of the result is among the old rows and the slices after them.

    ONNX doesn't say which slice stays where a row repeats, so the last one is looked up.
    """
    return scattered(g, g.count_to(rows), ids, g.count_to(ids.size(0)) + rows, "max")


@rule("ScatterWeightedSum")
def scatter_weighted_sum(
    g: Builder, data: Value, keep: Value, indices: Value, slices: Value, weight: Value, more: list[Value]
) -> Value:
    ids = g.flat(indices)
    sizes = [ids.size(0), *data.sizes[1:]]
    if keep.array is None or keep.array.item() != 1:
        data = scattered(g, data, ids, g.expand(g.scalar(keep, data.dtype), sizes), "mul")
    for values, factor in zip((slices, *more[::2]), (weight, *more[1::2]), strict=True):
        data = scattered(g, data, ids, g.reshape(values, sizes) * g.scalar(factor, data.dtype), "add")
    return data


@rule("ScatterReduce")
def scatter_reduce(g: Builder, data: Value, indices: Value, slices: Value, reduction: str) -> Value:
    ids = g.flat(indices)
    return scattered(g, data, ids, g.reshape(slices, [ids.size(0), *data.sizes[1:]]), reduction)


@rule("BooleanMask")
def boolean_mask(g: Builder, data: Value, mask: Value) -> list[Value]:
    positions = g.positions(mask)
    return [g.Gather(data, positions), positions]


@rule("BooleanUnmask")
def boolean_unmask(g: Builder, mask: Value, values: Value, more: list[Value]) -> Value:
    # The positions that each mask is the first to claim, mask by mask, are in the order of the values.
    claims = g.Concat(*(g.unsqueeze(g.cast(each, np.int32), [0]) for each in (mask, *more[::2])), axis=0)
    is_first = g.Equal(g.CumSum(claims, np.int64(0)) * claims, 1)
    targets = g.pick(g.NonZero(is_first), 0, 1)
    sources = sums_by_id(g, targets, g.count_to(targets.size(0)), mask.size(0))
    return g.Gather(g.Concat(values, *more[1::2], axis=0), sources)


@rule("RemoveDataBlocks")
def remove_rows(g: Builder, data: Value, indices: Value) -> Value:
    return g.Gather(data, g.positions(g.Equal(counts_by_id(g, indices, data.size(0)), 0)))
