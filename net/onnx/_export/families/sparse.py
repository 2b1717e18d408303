"""Lookups, and sums over segments."""

from __future__ import annotations

from collections.abc import Sequence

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


def segment_ids(g: Builder, lengths: Value) -> Value:
    """Each row's segment, which is the number of segments that end at or before it."""
    lengths = g.cast(lengths, np.int64)
    ends = counts_by_id(g, g.CumSum(lengths, np.int64(0)), g.ReduceSum(lengths, keepdims=0) + 1)
    return g.slice(g.CumSum(ends, np.int64(0)), 0, 0, -1)


def pooled(g: Builder, rows: Value, lengths: Value, weights: Value | None = None) -> Value:
    rows = rows * g.widen(weights, rows.ndim) if weights else rows
    return sums_by_id(g, segment_ids(g, lengths), rows, lengths.size(0))


def means(g: Builder, sums: Value, counts: Value) -> Value:
    return sums / g.widen(g.cast(g.Max(counts, 1), sums.dtype), sums.ndim)


def _rows(g: Builder, data: Value, indices: Value) -> Value:
    return g.cast(g.Gather(data, indices), np.promote_types(data.dtype, np.float32))


def _starts(g: Builder, lengths: Value) -> Value:
    return g.CumSum(lengths, np.int64(0), exclusive=1)


def _enough(g: Builder, ids: Value) -> Value:
    """How many rows the largest id needs."""
    return g.ReduceMax(g.Concat(g.cast(ids, np.int64), [-1], axis=0), keepdims=0) + 1


rule("LengthsSum")(lambda g, data, lengths: pooled(g, data, lengths))
rule("LengthsMean")(lambda g, data, lengths: means(g, pooled(g, data, lengths), lengths))
rule("LengthsWeightedSum", "grad_on_weights")(lambda g, data, weights, lengths: pooled(g, data, lengths, weights))
rule("LengthsTile")(lambda g, data, lengths: g.Gather(data, segment_ids(g, lengths)))
rule("LengthsToSegmentIds")(lambda g, lengths: g.cast(segment_ids(g, lengths), np.int32))


@rule("SparseLengthsSum SparseLengthsWeightedSum", ignores="grad_on_weights")
def sparse_sum(g: Builder, data: Value, indices: Value, lengths: Value, weights: Value | None = None) -> Value:
    return pooled(g, _rows(g, data, indices), lengths, weights)


rule("SparseLengthsMean")(lambda g, data, indices, lengths: means(g, sparse_sum(g, data, indices, lengths), lengths))


@rule("LengthsMax")
def lengths_max(g: Builder, data: Value, lengths: Value) -> Value:
    lowest = -np.inf if data.dtype.kind == "f" else np.iinfo(data.dtype).min
    start = g.fill([lengths.size(0), *data.sizes[1:]], lowest, data.dtype)
    return g.Where(g.widen(lengths > 0, data.ndim), scattered(g, start, segment_ids(g, lengths), data, "max"), 0)


@rule("LengthsToRanges")
def lengths_to_ranges(g: Builder, lengths: Value) -> Value:
    return g.cast(g.Concat(g.widen(_starts(g, lengths), 2), g.widen(lengths, 2), axis=1), np.int32)


@rule("LengthsRangeFill")
def lengths_range_fill(g: Builder, lengths: Value) -> Value:
    starts = g.Gather(_starts(g, g.cast(lengths, np.int64)), segment_ids(g, lengths))
    return g.cast(g.count_to(starts.size(0)) - starts, np.int32)


@rule("SegmentIdsToLengths")
def ids_to_lengths(g: Builder, segment_ids: Value, like: Value | None) -> Value:
    return g.cast(counts_by_id(g, segment_ids, like.size(0) if like else _enough(g, segment_ids)), np.int32)


def _as_rows(g: Builder, ids: Value, values: Value) -> tuple[Value, Value]:
    """The ids as a vector, and a row of values for each."""
    flat = g.flat(ids)
    return flat, values if ids.ndim == 1 else g.reshape(values, [flat.size(0), *values.sizes[ids.ndim :]])


@rule("SortedSegmentSum UnsortedSegmentSum")
def segment_sum(g: Builder, data: Value, segment_ids: Value, num_segments: Integer = -1) -> Value:
    ids, rows = _as_rows(g, segment_ids, data)
    return sums_by_id(g, ids, rows, _enough(g, ids) if num_segments == -1 else num_segments)


@rule("SortedSegmentMean UnsortedSegmentMean")
def segment_mean(g: Builder, data: Value, segment_ids: Value, num_segments: int = -1) -> Value:
    sums = segment_sum(g, data, segment_ids, num_segments)
    return means(g, sums, counts_by_id(g, g.flat(segment_ids), sums.size(0)))


@rule("SparseToDense", ignores="wrap_indices")
def sparse_to_dense(g: Builder, indices: Value, values: Value, like: Value | None, output_first_dim: int) -> Value:
    return segment_sum(g, values, indices, like.size(0) if like else output_first_dim if output_first_dim > 0 else -1)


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


@rule("Bucketize")
def bucketize(g: Builder, X: Value, boundaries: Sequence[float]) -> Value:
    is_above = g.unsqueeze(X, [-1]) > np.array(boundaries, np.float32).astype(X.dtype)
    return g.ReduceSum(g.cast(is_above, np.int32), [X.ndim], keepdims=0)


@rule("OneHot")
def one_hot(g: Builder, indices: Value, size: Value) -> Value:
    return g.cast(g.Equal(g.widen(g.cast(indices, np.int64), 2), g.count_to(g.integer(size))), np.float32)


@rule("Unique")
def unique(g: Builder, indices: Value) -> list[Value]:
    distinct, _, places = g.emit("Unique", [g.cast(indices, np.int64)], 3)
    return [g.cast(distinct, indices.dtype), g.cast(g.reshape(places, indices.sizes), np.int32)]
