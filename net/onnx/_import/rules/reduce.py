"""Reductions and rankings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import product
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import INT64, Value, constant, zeros
from netbrew.net.onnx._sizes import Dim
from netbrew.ops._schema import greatest, is_same, least

Reduce: TypeAlias = Callable[[str, Value], Value]


def _reduction(type: str, compute: Callable[[Builder, Value, Reduce], Any]) -> None:
    """Register a reduction's rule.

    `compute` gets a function that applies one of Caffe2's reductions over the node's axes.
    """

    @rule(type, constants="axes")
    def _(op: Builder, x: Value, axes: Value | None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0) -> Any:
        given = axes.tolist() if axes and axes.static_shape != (0,) else []
        # Counted from the back, a rewrite can tell the last axes without knowing the rank.
        chosen = sorted({x.axis(axis) - x.ndim for axis in given}) or list(range(-x.ndim, 0))
        if not chosen or (noop_with_empty_axes and not given):
            return compute(op, op.onnx.Unsqueeze(x, [0]), lambda ours, y: op.add(ours, y, axes=[0], keepdims=0))
        return compute(op, x, lambda ours, y: op.add(ours, y, axes=chosen, keepdims=None if keepdims else 0))


def _in_floats(type: str, compute: Callable[[Builder, Value, Reduce], Any]) -> None:
    """Register a reduction whose integers go through float64, and are then rounded towards zero."""
    _reduction(type, lambda op, x, reduce: op.cast(compute(op, _as_floats(op, x), reduce), x.dtype))


def _as_floats(op: Builder, x: Value) -> Value:
    return x if x.dtype.kind == "f" else op.cast(x, np.dtype(np.float64))


def _magnitudes(op: Builder, x: Value, reduce: Reduce) -> Any:
    return reduce("ReduceL1", x) if x.dtype.kind == "f" else reduce("ReduceSum", op.onnx.Abs(x))


def _extreme(type: str, of_nothing: float) -> None:
    def compute(op: Builder, x: Value, reduce: Reduce) -> Any:
        if x.dtype == np.bool_:  # this is how exporters write `any` and `all`
            return op.GT(reduce(type, op.cast(x, INT64)), 0, dtype=x.dtype)
        result = op.cast(reduce(type, op.widened(x)), x.dtype)
        if x.dtype.kind != "f" or (x.static_shape is not None and 0 not in x.static_shape):
            return result
        # Of no elements, Caffe2's gives the last finite number. Where X is empty, all of the result is of none.
        is_empty = op.onnx.Equal(op.sizes.tensor(product(x.shape)), 0)
        return op.Add(result, op.onnx.Where(is_empty, constant(of_nothing, x.dtype), zeros((), x)))

    _reduction(type, compute)


_reduction("ReduceSum", lambda op, x, reduce: reduce("ReduceSum", x))
_reduction("ReduceMean", lambda op, x, reduce: reduce("ReduceMean", x))
_reduction("ReduceL1", _magnitudes)
_extreme("ReduceMax", -np.inf)
_extreme("ReduceMin", np.inf)
_reduction("ReduceSumSquare", lambda op, x, reduce: reduce("ReduceSum", op.Mul(x, x)))
_in_floats("ReduceL2", lambda op, x, reduce: reduce("ReduceL2", x))
_in_floats("ReduceLogSum", lambda op, x, reduce: op.Log(reduce("ReduceSum", x)))


@rule(constants="axes")
def ReduceLogSumExp(
    op: Builder, x: Value, axes: Value | None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0
) -> Any:
    """With integers, each step rounds towards zero, as in ONNX Runtime. So only the largest elements count."""
    axes, over = axes if axes and axes.static_shape != (0,) else None, {"noop_with_empty_axes": noop_with_empty_axes}
    top = op.StopGradient(op.onnx.ReduceMax(x, axes, **over))
    if x.dtype.kind == "f":
        top = op.Clip(top)  # an infinite shift would give NaN
        terms = op.onnx.Exp(op.onnx.Sub(x, top))
    else:
        terms = op.cast(op.onnx.Equal(x, top), x.dtype)
    total = op.onnx.ReduceLogSum(terms, axes, keepdims=keepdims, **over)
    return op.Add(total, op.ResizeLike(top, total))


@rule(constants="axes")
def ReduceProd(op: Builder, x: Value, axes: Value | None, *, keepdims: Flag) -> Any:
    """One multiplication for each element of an axis, which suits what exporters use it for: a product of sizes."""
    if x.items is not None and x.ndim == 1:
        total = product(x.items)
        return op.sizes.tensor([total] if keepdims else total, x.dtype)
    chosen = sorted({x.axis(axis) for axis in (axes.tolist() if axes else [])} or range(x.ndim))
    for axis in chosen:
        if not 0 < x.size(axis) <= 64:
            raise Refusal("only axes of 1 to 64 elements are supported")
        x = functools.reduce(op.onnx.Mul, (op.onnx.Slice(x, [i], [i + 1], [axis]) for i in range(x.size(axis))))
    return x if keepdims or not chosen else op.onnx.Squeeze(x, chosen)


def _ranking(type: str) -> None:
    @rule(type)
    def _(op: Builder, x: Value, *, axis: int, keepdims: Flag, select_last_index: Flag = 0) -> Any:
        ordered = op.onnx.Slice(x, [-1], [-(2**62)], [axis], [-1]) if select_last_index else x
        index = op.add(type, op.widened(ordered), axis=x.axis(axis), keepdims=keepdims, dtype=INT64)
        return op.Sub(op.sizes.tensor(x.shape[axis] - 1), index) if select_last_index else index


_ranking("ArgMax")
_ranking("ArgMin")


@rule(ignores="sorted")  # without it any order will do
def TopK(op: Builder, x: Value, k: Value, *, axis: int, largest: Flag = 1) -> Any:
    at, (count,) = x.axis(axis), op.sizes.elements(k)
    if largest:
        return _largest(op, x, at, count)
    # NaN counts as the largest number, and the lowest integer has no negative.
    turned = op.ReplaceNaN(op.Negative(x), value=-np.inf) if x.dtype.kind == "f" else op.Sub(-1, x)
    _, indices = _largest(op, turned, at, count)
    return op.onnx.GatherElements(x, indices, axis=at), indices


def _largest(op: Builder, x: Value, axis: int, count: Dim) -> list[Value]:
    """The largest elements and their indices.

    Caffe2's TopK takes no count of 0, and pads a short axis. A Split gives the first, and refuses the second.
    """
    if isinstance(count, int) and count < 0:
        raise Refusal(f"it asks for {count} elements")
    found = least(count, x.shape[axis])
    taken = greatest(found, 1)
    given = {"k": taken} if isinstance(taken, int) else {}
    results: list[Value] = op.TopK(x, None if given else taken, outputs=2, axis=axis, **given)
    results[1].dtype = INT64
    if not is_same(count, taken):
        results = [op.Split(each, [count, taken - found], outputs=2, axis=axis)[0] for each in results]
    for each in results:
        each.dims = *x.shape[:axis], count, *x.shape[axis + 1 :]
    return results


@rule(constants="axis")
def CumSum(op: Builder, x: Value, axis: Value, *, exclusive: Flag, reverse: Flag) -> Any:
    return op.CumSum(x, axis=x.axis(axis.item()), exclusive=exclusive or None, reverse=reverse or None)
