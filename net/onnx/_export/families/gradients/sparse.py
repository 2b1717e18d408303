"""The gradients of sums over segments, and of choosing and replacing rows."""

from __future__ import annotations

import functools

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families import segments, sparse
from netbrew.net.onnx._export.families.dense import row_sums
from netbrew.net.onnx._export.families.lengths import ids_to_lengths, segment_ids
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value


def _of_sums(g: Builder, dY: Value, lengths: Value, weights: Value | None = None) -> Value:
    return segment_sum(g, dY, segment_ids(g, lengths), weights)


def _with_weights(
    g: Builder, weights: Value, dY: Value, lengths: Value, data: Value, indices: Value | None
) -> list[Value]:
    rows = g.cast(g.Gather(data, indices) if indices else data, dY.dtype)
    return [_of_sums(g, dY, lengths, weights), row_sums(g, _of_sums(g, dY, lengths) * rows)]


for _name in "Lengths", "LengthsIndicesInGradient", "SparseLengths", "SparseLengthsIndicesInGradient":
    rule(f"{_name}SumGradient")(_of_sums)
    rule(f"{_name}MeanGradient")(lambda g, dY, lengths: _of_sums(g, segments.means(g, dY, lengths), lengths))
for _name in "Lengths", "SparseLengths", "SparseLengthsIndicesInGradient":
    rule(f"{_name}WeightedSumGradient")(_of_sums)
    rule(f"{_name}WeightedSumWithMainInputGradient")(_with_weights)


@rule("SortedSegmentSumGradient UnsortedSegmentSumGradient")
@rule("SortedSegmentWeightedSumGradient UnsortedSegmentWeightedSumGradient")
def segment_sum(g: Builder, dY: Value, segment_ids: Value, weights: Value | None = None) -> Value:
    return sparse.weighted(g, g.Gather(dY, segment_ids), weights)


@rule("SortedSegmentMeanGradient UnsortedSegmentMeanGradient")
def segment_mean(g: Builder, dY: Value, segment_ids: Value) -> Value:
    return g.Gather(segments.means(g, dY, sparse.counts_by_id(g, g.flat(segment_ids), dY.size(0))), segment_ids)


@rule("LengthsMaxWithMainInputAndForwardOutputGradient")
def lengths_max(g: Builder, dY: Value, lengths: Value, data: Value) -> Value:
    ids = segment_ids(g, lengths)
    marks = g.Equal(data, g.Gather(segments.lengths_max(g, data, lengths), ids))
    ties = sparse.sums_by_id(g, ids, g.cast(marks, dY.dtype), dY.size(0))
    return g.Where(marks, g.Gather(dY / ties, ids), 0)


def _of_ranges(g: Builder, data: Value, Y: Value, dY: Value, segment_ids: Value, kind: str) -> Value:
    lengths = ids_to_lengths(g, segment_ids, None)
    Y, dY = (g.reshape(each, [lengths.size(0), *data.sizes[1:]]) for each in (Y, dY))
    if kind == "Max":
        return lengths_max(g, dY, lengths, data)
    shares = (segment_mean if "Mean" in kind else segment_sum)(g, dY, segment_ids)
    return shares * g.Exp(data - g.Gather(Y, segment_ids)) if kind.startswith("Log") else shares


for _kind in "Sum", "Mean", "Max", "LogSumExp", "LogMeanExp":
    rule(f"SortedSegmentRange{_kind}Gradient")(functools.partial(_of_ranges, kind=_kind))

rule("BooleanMaskGradient")(lambda g, mask, dY: sparse.sums_by_id(g, g.positions(mask), dY, mask.size(0)))


@rule("ScatterAssignGradient")
def scatter_assign(g: Builder, indices: Value, slices: Value, dY: Value) -> list[Value]:
    rows, ids = dY.size(0), g.flat(indices)
    sums = sparse.sums_by_id(g, sparse.assigned_rows(g, rows, ids), dY, rows + ids.size(0))
    return [g.slice(sums, 0, 0, rows), g.like(g.slice(sums, 0, rows), slices)]
