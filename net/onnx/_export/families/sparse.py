"""Lookups, and sums over segments."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.elementwise import clip
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value
from netbrew.ops._library import elements
from netbrew.ops.kit import STRING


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


@rule("RowMul")
def weighted(g: Builder, X: Value, weights: Value | None) -> Value:
    return X * g.widen(weights, X.ndim) if weights else X


@rule("SquareRootDivide")
def square_root_divide(g: Builder, X: Value, scale: Value) -> Value:
    scale = g.cast(g.flat(scale), X.dtype)
    return weighted(g, X, g.Where(g.Equal(scale, 0), 1, 1 / g.Sqrt(scale)))


def pooled(g: Builder, rows: Value, lengths: Value, weights: Value | None = None) -> Value:
    return sums_by_id(g, segment_ids(g, lengths), weighted(g, rows, weights), lengths.size(0))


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


@rule("SparseLengthsPositionalWeightedSum")
def positional_sum(g: Builder, data: Value, weights: Value, indices: Value, lengths: Value) -> Value:
    return sparse_sum(g, data, indices, lengths, g.Gather(weights, lengths_range_fill(g, lengths)))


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
    return g.cast(_runs(g, 0, lengths), np.int32)


def _runs(g: Builder, starts: Integer, lengths: Value) -> Value:
    """The numbers of the rows in these runs, one run after another."""
    shifts = g.Gather(_starts(g, g.cast(lengths, np.int64)) - starts, segment_ids(g, lengths))
    return g.count_to(shifts.size(0)) - shifts


@rule("LengthsGather")
def lengths_gather(g: Builder, data: Value, lengths: Value, indices: Value) -> Value:
    lengths, chosen = g.cast(lengths, np.int64), g.flat(indices)
    return g.Gather(data, _runs(g, g.Gather(_starts(g, lengths), chosen), g.Gather(lengths, chosen)))


@rule("GatherRanges")
def gather_ranges(g: Builder, data: Value, ranges: Value) -> list[Value]:
    starts, lengths = (g.pick(g.cast(ranges, np.int64), 2, column) for column in (0, 1))
    rows = _runs(g, g.flat(starts), g.flat(lengths))
    return [g.Gather(data, rows), g.cast(g.sum(lengths, [1], keepdims=False), np.int32)]


@rule("LengthsToShape")
def lengths_to_shape(g: Builder, lengths: Value) -> Value:
    return g.cast(g.vector([lengths.size(0), g.integer(g.pick(lengths, 0, 0))]), np.int32)


@rule("LengthsToWeights")
def lengths_to_weights(g: Builder, lengths: Value, power: float) -> Value:
    return g.Gather(g.Pow(g.cast(lengths, np.float32), -power), segment_ids(g, lengths))


@rule("LengthsSplit")
def lengths_split(g: Builder, lengths: Value, count: Value | None, n_split: int) -> Value:
    parts = g.integer(count) if count else n_split
    shares = (g.widen(g.cast(lengths, np.int64), 2) + (parts - 1) - g.count_to(parts)) // parts
    return g.cast(g.flat(shares), np.int32)


@rule("SegmentIdsToLengths")
def ids_to_lengths(g: Builder, segment_ids: Value, like: Value | None) -> Value:
    return g.cast(counts_by_id(g, segment_ids, like.size(0) if like else _enough(g, segment_ids)), np.int32)


@rule("SegmentIdsToRanges")
def ids_to_ranges(g: Builder, segment_ids: Value, like: Value | None) -> Value:
    ranges = lengths_to_ranges(g, ids_to_lengths(g, segment_ids, like))
    is_reached = g.slice(ranges, 1, 0, 1) < g.cast(segment_ids.size(0), np.int32)
    return g.Where(is_reached, ranges, 0)  # the segments past the last id start at 0


def _as_rows(g: Builder, ids: Value, values: Value) -> tuple[Value, Value]:
    """The ids as a vector, and a row of values for each."""
    flat = g.flat(ids)
    return flat, values if ids.ndim == 1 else g.reshape(values, [flat.size(0), *values.sizes[ids.ndim :]])


@rule("SortedSegmentSum UnsortedSegmentSum SortedSegmentRangeSum")
def segment_sum(g: Builder, data: Value, segment_ids: Value, num_segments: Integer = -1) -> Value:
    ids, rows = _as_rows(g, segment_ids, data)
    return sums_by_id(g, ids, rows, _enough(g, ids) if num_segments == -1 else num_segments)


@rule("SortedSegmentMean UnsortedSegmentMean SortedSegmentRangeMean")
def segment_mean(g: Builder, data: Value, segment_ids: Value, num_segments: int = -1) -> Value:
    sums = segment_sum(g, data, segment_ids, num_segments)
    return means(g, sums, counts_by_id(g, g.flat(segment_ids), sums.size(0)))


def _looked_up(
    g: Builder, data: Value, segment_ids: Value, pool: Callable[..., Value],
    indices: Value | None = None, weights: Value | None = None, num_segments: int = -1,
) -> Value:  # fmt: skip
    return pool(g, weighted(g, g.Gather(data, indices) if indices else data, weights), segment_ids, num_segments)


for _name in "SortedSegment", "UnsortedSegment":
    _sums = f"Sparse{_name}Sum {_name}WeightedSum Sparse{_name}WeightedSum"
    rule(_sums, ignores="grad_on_weights")(functools.partial(_looked_up, pool=segment_sum))
    rule(f"Sparse{_name}Mean")(functools.partial(_looked_up, pool=segment_mean))


@rule("SortedSegmentRangeMax")
def segment_max(g: Builder, data: Value, segment_ids: Value) -> Value:
    return lengths_max(g, data, ids_to_lengths(g, segment_ids, None))


def _logarithmic(g: Builder, data: Value, segment_ids: Value, pool: Callable[..., Value]) -> Value:
    top = clip(g, segment_max(g, data, segment_ids), -sys.float_info.max, sys.float_info.max)
    return g.Log(pool(g, g.Exp(data - g.Gather(top, segment_ids)), segment_ids)) + top


rule("SortedSegmentRangeLogSumExp")(functools.partial(_logarithmic, pool=segment_sum))
rule("SortedSegmentRangeLogMeanExp")(functools.partial(_logarithmic, pool=segment_mean))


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


@rule("Find")
def find(g: Builder, index: Value, query: Value, missing_value: int) -> Value:
    keys = g.flat(index)
    distinct, places = unique(g, g.Concat(keys, g.flat(query), axis=0))
    count, nowhere = keys.size(0), g.fill(distinct.sizes, -1, np.int64)
    last = scattered(g, nowhere, g.slice(places, 0, 0, count), g.count_to(count), "max")
    found = g.like(g.Gather(last, g.slice(places, 0, count)), query)
    missing = elements([missing_value], query.dtype, "missing_value").reshape(())
    return g.Where(found < 0, missing, g.cast(found, query.dtype))


@rule("IsMemberOf", ignores="dtype")  # it only repeats the type of X
def is_member_of(g: Builder, X: Value, value: Sequence[int] | Sequence[bytes]) -> Value:
    X = X if X.dtype == STRING else g.cast(X, np.int64)
    matches = g.Equal(g.unsqueeze(X, [-1]), elements(value, X.dtype, "value"))
    return g.sum(g.cast(matches, np.int32), [-1], keepdims=False) > 0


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
