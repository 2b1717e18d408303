"""Constants, and tensors that are made from a shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import is_size
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.folding import MAX_MADE
from netbrew.net.onnx._import.rules.shape import reshape
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import INT64, Value, constant, zeros
from netbrew.net.onnx._sizes import Dim
from netbrew.net.onnx._types import element_code
from netbrew.ops.kit import Array


@rule()
def Constant(
    op: Builder,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Any:
    forms = (value, None), (value_float, "f"), (value_floats, "f"), (value_int, INT64), (value_ints, INT64)
    result = constant(next(np.asarray(given, dtype) for given, dtype in forms if given is not None))
    result.is_stored = True
    return result


@rule()
def ConstantOfShape(op: Builder, shape: Value, *, value: Array | None = None) -> Any:
    element = constant(np.float32(0) if value is None else value)
    return op.filled(tuple(op.sizes.elements(shape)), element)


@rule()
def Range(op: Builder, start: Value, limit: Value, delta: Value) -> Any:
    if start.dtype.kind == "f":
        return _float_range(op, start, limit, delta)
    if start.scalar is not None and limit.scalar is not None and delta.scalar:
        numbers = range(start.item(), limit.item(), delta.item())  # NumPy would count them in floats
        if not numbers[MAX_MADE:]:
            return constant(numbers, start.dtype)
    result = op.cast(op.Range(*map(op.widened, (start, limit, delta))), start.dtype)
    if start.scalar == 0 and delta.scalar == 1 and limit.items is not None and is_size(limit.items.item()):
        result.dims = (limit.items.item(),)
    return result


def _float_range(op: Builder, start: Value, limit: Value, delta: Value) -> Any:
    """A Range of floats. ONNX Runtime works the length out in float64, where Caffe2 keeps to the inputs' type."""
    onnx = op.onnx
    first, last, step = (onnx.Cast(each, to=element_code(np.dtype(np.float64))) for each in (start, limit, delta))
    counts = onnx.Ceil(onnx.Div(onnx.Sub(last, first), step))
    if counts.scalar is None or not abs(counts.scalar) <= MAX_MADE:
        positions = op.Range(counts)  # it refuses a length that isn't finite
        positions.dims = positions.dims or (op.sizes.measure(positions, 0),)
    else:
        positions = constant(np.arange(counts.scalar))
    return onnx.Cast(onnx.Add(first, onnx.Mul(positions, step)), to=element_code(start.dtype))


def count_to(op: Builder, size: Dim) -> Any:
    return op.onnx.Range(op.sizes.tensor(0), op.sizes.tensor(size), 1)


@rule()
def NonZero(op: Builder, x: Value) -> Any:
    if not x.ndim:
        raise Refusal("a scalar isn't supported, as the standard and ONNX Runtime disagree on the result's shape")
    source = x.step.inputs[0] if x.step and x.step.op_def.type == "Cast" and x.dtype == np.bool_ else x
    if x.ndim == 1 and (step := source.step) and step.op_def.type == "ConstantFill" and step.inputs[1].scalar:
        return op.onnx.Unsqueeze(count_to(op, x.shape[0]), [0])  # before Range came, exporters counted this way
    mask = op.FlattenToVec(op.cast(x, np.dtype(np.bool_)))
    _, rest = op.BooleanMask(mask, mask, outputs=2)
    rest.dtype, rest.dims = INT64, None
    rest.dims = (op.sizes.measure(rest, 0),)
    rows = []
    for size in map(op.sizes.tensor, x.shape[:0:-1]):
        outer = op.Div(rest, op.onnx.Max(size, 1))
        rows.append(op.Sub(rest, op.Mul(outer, size)))
        rest = outer
    return op.onnx.Concat(*(op.onnx.Unsqueeze(row, [0]) for row in (rest, *rows[::-1])), axis=0)


@rule()
def EyeLike(op: Builder, x: Value, *, k: int, dtype: int | None = None) -> Any:
    is_one = op.onnx.Equal(_diagonals(op, x), k)
    return op.onnx.Cast(is_one, to=element_code(x.dtype) if dtype is None else dtype)


def _diagonals(op: Builder, x: Value) -> Any:
    """For each place in the last two axes, how far it is above the main diagonal."""
    rows, columns = (count_to(op, size) for size in x.shape[-2:])
    return op.onnx.Sub(columns, op.onnx.Unsqueeze(rows, [1]))


@rule()
def OneHot(op: Builder, indices: Value, depth: Value, values: Value, *, axis: int, opset: int) -> Any:
    at = axis % (indices.ndim + 1)
    (size,) = op.sizes.elements(op.onnx.Cast(depth, to=element_code(INT64)))
    classes = reshape(op, count_to(op, size), [size, *[1] * (indices.ndim - at)])
    chosen = op.onnx.Unsqueeze(op.cast(indices, INT64), [at])
    is_hot = op.onnx.Equal(chosen, classes)
    if opset >= 11:  # negative indices count from the end
        is_hot = op.onnx.Or(is_hot, op.onnx.Equal(op.onnx.Add(chosen, op.sizes.tensor(size)), classes))
    return op.onnx.Where(is_hot, *(op.onnx.Gather(values, op.sizes.tensor(index)) for index in (1, 0)))


@rule()
def Trilu(op: Builder, x: Value, k: Value | None, *, upper: Flag) -> Any:
    diagonals = _diagonals(op, x)  # `k` stays out of it, since it may be any int64
    is_kept = (op.onnx.GreaterOrEqual if upper else op.onnx.LessOrEqual)(diagonals, k or 0)
    return op.onnx.Where(is_kept, x, zeros((), x))
