"""The gradients of sums over segments, and of choosing and replacing rows."""

from __future__ import annotations

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families import sparse
from netbrew.net.onnx._export.families.dense import row_sums
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value


def _of_sums(g: Builder, dY: Value, lengths: Value, weights: Value | None = None) -> Value:
    rows = g.Gather(dY, sparse.segment_ids(g, lengths))
    return rows * g.widen(weights, rows.ndim) if weights else rows


def _with_weights(
    g: Builder, weights: Value, dY: Value, lengths: Value, data: Value, indices: Value | None
) -> list[Value]:
    rows = g.cast(g.Gather(data, indices) if indices else data, dY.dtype)
    return [_of_sums(g, dY, lengths, weights), row_sums(g, _of_sums(g, dY, lengths) * rows)]


for _name in "Lengths", "LengthsIndicesInGradient", "SparseLengths", "SparseLengthsIndicesInGradient":
    rule(f"{_name}SumGradient")(_of_sums)
    rule(f"{_name}MeanGradient")(lambda g, dY, lengths: _of_sums(g, sparse.means(g, dY, lengths), lengths))
for _name in "Lengths", "SparseLengths", "SparseLengthsIndicesInGradient":
    rule(f"{_name}WeightedSumGradient")(_of_sums)
    rule(f"{_name}WeightedSumWithMainInputGradient")(_with_weights)

rule("SortedSegmentSumGradient UnsortedSegmentSumGradient")(lambda g, dY, segment_ids: g.Gather(dY, segment_ids))


@rule("SortedSegmentMeanGradient UnsortedSegmentMeanGradient")
def segment_mean(g: Builder, dY: Value, segment_ids: Value) -> Value:
    return g.Gather(sparse.means(g, dY, sparse.counts_by_id(g, g.flat(segment_ids), dY.size(0))), segment_ids)


@rule("LengthsMaxWithMainInputAndForwardOutputGradient")
def lengths_max(g: Builder, dY: Value, lengths: Value, data: Value) -> Value:
    ids = sparse.segment_ids(g, lengths)
    marks = g.Equal(data, g.Gather(sparse.lengths_max(g, data, lengths), ids))
    ties = sparse.sums_by_id(g, ids, g.cast(marks, dY.dtype), dY.size(0))
    return g.Where(marks, g.Gather(dY / ties, ids), 0)


rule("BooleanMaskGradient")(lambda g, mask, dY: sparse.sums_by_id(g, g.positions(mask), dY, mask.size(0)))


@rule("ScatterAssignGradient")
def scatter_assign(g: Builder, indices: Value, slices: Value, dY: Value) -> list[Value]:
    rows, ids = dY.size(0), g.flat(indices)
    sums = sparse.sums_by_id(g, sparse.assigned_rows(g, rows, ids), dY, rows + ids.size(0))
    return [g.slice(sums, 0, 0, rows), g.like(g.slice(sums, 0, rows), slices)]
