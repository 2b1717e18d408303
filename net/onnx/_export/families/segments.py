"""Pooling rows over segments, which are given by their lengths or by an id for each row."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.elementwise import clip
from netbrew.net.onnx._export.families.lengths import ids_to_lengths, lengths_range_fill, rows_needed, segment_ids
from netbrew.net.onnx._export.families.sparse import counts_by_id, scattered, sums_by_id, weighted
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value


def pooled(g: Builder, rows: Value, lengths: Value, weights: Value | None = None) -> Value:
    return sums_by_id(g, segment_ids(g, lengths), weighted(g, rows, weights), lengths.size(0))


def means(g: Builder, sums: Value, counts: Value) -> Value:
    return sums / g.widen(g.cast(g.Max(counts, 1), sums.dtype), sums.ndim)


def _rows(g: Builder, data: Value, indices: Value) -> Value:
    return g.cast(g.Gather(data, indices), np.promote_types(data.dtype, np.float32))


rule("LengthsSum")(lambda g, data, lengths: pooled(g, data, lengths))
rule("LengthsMean")(lambda g, data, lengths: means(g, pooled(g, data, lengths), lengths))
rule("LengthsWeightedSum", "grad_on_weights")(lambda g, data, weights, lengths: pooled(g, data, lengths, weights))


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


def _as_rows(g: Builder, ids: Value, values: Value) -> tuple[Value, Value]:
    """The ids as a vector, and a row of values for each."""
    flat = g.flat(ids)
    return flat, values if ids.ndim == 1 else g.reshape(values, [flat.size(0), *values.sizes[ids.ndim :]])


@rule("SortedSegmentSum UnsortedSegmentSum SortedSegmentRangeSum")
def segment_sum(g: Builder, data: Value, segment_ids: Value, num_segments: Integer = -1) -> Value:
    ids, rows = _as_rows(g, segment_ids, data)
    return sums_by_id(g, ids, rows, rows_needed(g, ids) if num_segments == -1 else num_segments)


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
