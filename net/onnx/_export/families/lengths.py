"""Converting between the lengths, ids and ranges of segments, and choosing rows by them."""

from __future__ import annotations

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.sparse import counts_by_id
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value


def segment_ids(g: Builder, lengths: Value) -> Value:
    """Each row's segment, which is the number of segments that end at or before it."""
    lengths = g.cast(lengths, np.int64)
    ends = counts_by_id(g, g.CumSum(lengths, np.int64(0)), g.ReduceSum(lengths, keepdims=0) + 1)
    return g.slice(g.CumSum(ends, np.int64(0)), 0, 0, -1)


def _starts(g: Builder, lengths: Value) -> Value:
    return g.CumSum(lengths, np.int64(0), exclusive=1)


def rows_needed(g: Builder, ids: Value) -> Value:
    """How many rows the largest id needs."""
    return g.ReduceMax(g.Concat(g.cast(ids, np.int64), [-1], axis=0), keepdims=0) + 1


rule("LengthsTile")(lambda g, data, lengths: g.Gather(data, segment_ids(g, lengths)))
rule("LengthsToSegmentIds")(lambda g, lengths: g.cast(segment_ids(g, lengths), np.int32))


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
    return g.cast(counts_by_id(g, segment_ids, like.size(0) if like else rows_needed(g, segment_ids)), np.int32)


@rule("SegmentIdsToRanges")
def ids_to_ranges(g: Builder, segment_ids: Value, like: Value | None) -> Value:
    ranges = lengths_to_ranges(g, ids_to_lengths(g, segment_ids, like))
    is_reached = g.slice(ranges, 1, 0, 1) < g.cast(segment_ids.size(0), np.int32)
    return g.Where(is_reached, ranges, 0)  # the segments past the last id start at 0
