"""Reductions and rankings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import Broadcasting
from netbrew.ops._schema import is_same


def over(g: Builder, kind: str, X: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Reduce over exactly these axes, which may be none. The mean of nothing is 0, as in Caffe2."""
    chosen = sorted({X.axis(axis) for axis in axes})
    count = math.prod(X.size(axis) for axis in chosen)
    may_be_none = not (isinstance(count, int) and count)
    if kind == "Mean" and X.dtype == np.int32:  # their sum may not fit
        return g.cast(over(g, kind, g.cast(X, np.int64), chosen, keepdims), X.dtype)
    if kind == "Mean" and (may_be_none or X.dtype == np.int64):
        return over(g, "Sum", X, chosen, keepdims) / g.Max(g.cast(count, X.dtype), 1)
    if not chosen:
        return g.Abs(X) if kind in ("L1", "L2") else X
    if kind == "Sum" and X.dtype == np.int64:
        sums = functools.reduce(functools.partial(_exact_sum, g), chosen, X)
        return sums if keepdims else g.Squeeze(sums, chosen)
    Y = g.emit(f"Reduce{kind}", [X, chosen], keepdims=int(keepdims))[0]
    if kind in ("Max", "Min") and may_be_none and X.dtype.kind == "f":  # of nothing, ONNX's is infinite
        limit = np.finfo(X.dtype).min if kind == "Max" else np.finfo(X.dtype).max
        return g.Where(g.Equal(g.cast(count, np.int64), 0), limit, Y)
    return Y


def _exact_sum(g: Builder, X: Value, axis: int) -> Value:
    """The last of the running sums, as ONNX Runtime's ReduceSum goes through doubles and loses the low bits."""
    zeros = g.fill([*X.sizes[:axis], 1, *X.sizes[axis + 1 :]], 0, X.dtype)
    sums = g.CumSum(g.Concat(zeros, X, axis=axis), np.int64(axis))
    return g.Gather(sums, [-1], axis=axis)


def _whole(g: Builder, X: Value, average: bool) -> Value:
    return over(g, "Mean" if average else "Sum", X, range(X.ndim))


def _at_end(g: Builder, X: Value, lengths: Value | None, num_reduce_dim: int, kind: str, is_front: bool) -> Value:
    if lengths is None:
        return over(g, kind, X, range(num_reduce_dim) if is_front else range(X.ndim - num_reduce_dim, X.ndim))
    X = g.move_axis(X, 0, -1) if is_front else X
    lengths = g.reshape(g.cast(lengths, np.int64), X.sizes[:-1])
    is_counted = g.count_to(X.size(-1)) < g.unsqueeze(lengths, [-1])
    if kind == "Max":
        return over(g, "Max", g.Where(is_counted, X, g.slice(X, -1, 0, 1)), [-1])
    sums = over(g, "Sum", g.Where(is_counted, X, 0), [-1])
    return sums / g.cast(g.Max(lengths, 1), X.dtype) if kind == "Mean" else sums


for _kind in "Sum", "Mean", "Max", "Min", "L1", "L2":
    rule(f"Reduce{_kind}")(lambda g, X, axes, keepdims, kind=_kind: over(g, kind, X, axes or range(X.ndim), keepdims))
for _kind in "Sum", "Mean", "Max":
    for _end in "Front", "Back":
        rule(f"Reduce{_end}{_kind}")(functools.partial(_at_end, kind=_kind, is_front=_end == "Front"))
for _name in "ArgMax", "ArgMin":
    rule(_name)(lambda g, X, axis, keepdims, type=_name: g.emit(type, [X], axis=X.axis(axis), keepdims=int(keepdims)))

rule("ColwiseMax")(lambda g, X: over(g, "Max", X, [1]))
rule("RowwiseMax")(lambda g, X: over(g, "Max", X, [2]))
rule("ReduceTailSum")(lambda g, X: over(g, "Sum", X, range(1, X.ndim)))
rule("SumElements")(_whole)
rule("SumElementsInt")(lambda g, X: _whole(g, X, average=False))
rule("SumSqrElements")(lambda g, X, average: _whole(g, X * X, average))
rule("AveragedLoss")(lambda g, X: _whole(g, X, average=True))
rule("LpNorm")(lambda g, X, p, average: g.widen(_whole(g, X * X if p == 2 else g.Abs(X), average), 1))


@rule("CumSum")
def running_sums(g: Builder, X: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    return g.CumSum(X, np.int64(X.axis(axis)), exclusive=int(exclusive), reverse=int(reverse))


@rule("SumReduceLike", ignores="broadcast order")
def sum_reduce_like(g: Builder, A: Value, B: Value, rule: Broadcasting) -> Value:
    first = rule.first_axis(A.ndim - B.ndim)
    kept = {axis: dim for axis, dim in enumerate(B.dims, first) if not is_same(dim, 1)}
    if not all(isinstance(dim, int) for dim in kept.values()):
        if A.dtype == np.int64:  # its exact sum needs the axes
            raise Refusal(f'the shape of "{B.blob}" says which axes to sum, so it must be fixed')
        return g.like(g.unbroadcast(A, g.widen(B, A.ndim - first) if first >= 0 else g.reshape(B, [])), B)
    return g.reshape(over(g, "Sum", A, [axis for axis in range(A.ndim) if axis not in kept]), B.sizes)


@rule("TopK")
def top_k(g: Builder, X: Value, K: Value | None, k: int, axis: int) -> list[Value]:
    axis, wanted = X.axis(axis), g.integer(K) if K and k == -1 else k
    length = X.size(axis)
    taken = min(wanted, length) if isinstance(wanted, int) and isinstance(length, int) else g.Min(length, wanted)
    values, indices = g.emit("TopK", [X, [taken]], 2, axis=axis)
    flat = g.GatherElements(g.reshape(g.count_to(math.prod(X.sizes)), X.sizes), indices, axis=axis)
    if isinstance(taken, Value) or taken < wanted:
        dims = [*X.dims[:axis], wanted if isinstance(wanted, int) else None, *X.dims[axis + 1 :]]
        values, indices, flat = (
            g.Pad(each, [0, wanted - taken], rest, [axis], dims=dims)
            for each, rest in ((values, 0), (indices, -1), (flat, -1))
        )
    return [values, indices, g.flat(flat)]
