"""What a regularizer does to a table's rows after they have been updated."""

from __future__ import annotations

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families import sparse
from netbrew.net.onnx._export.families.dense import row_sums
from netbrew.net.onnx._export.families.elementwise import clip
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import NORM_FLOOR


@rule("EnsureClipped")
def ensure_clipped(g: Builder, param: Value, indices: Value | None, min: float, max: float) -> Value:
    if indices is None:
        return clip(g, param, min, max)
    return sparse.scatter_assign(g, param, indices, clip(g, g.Gather(param, indices), min, max))


@rule("SparseNormalize")
def normalize(g: Builder, param: Value, indices: Value, norm: float, use_max_norm: bool) -> Value:
    """A row that repeats has the length already, so once is enough."""
    rows = g.Gather(param, g.flat(indices))
    lengths = g.Sqrt(row_sums(g, rows * rows))
    factors = norm / (lengths + NORM_FLOOR)
    factors = g.Where(lengths <= norm, 1, factors) if use_max_norm else factors
    return sparse.scatter_assign(g, param, indices, sparse.weighted(g, rows, factors))


@rule("SparseLpRegularizer")
def shrink(g: Builder, param: Value, indices: Value, p: int, reg_lambda: float) -> Value:
    times = g.widen(g.cast(sparse.counts_by_id(g, g.flat(indices), param.size(0)), param.dtype), param.ndim)
    if p == 2:
        return param * g.Pow(1 - reg_lambda, times)
    return g.Sign(param) * g.Max(g.Abs(param) - times * reg_lambda, 0)
