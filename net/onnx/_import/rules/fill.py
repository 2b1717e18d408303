"""Constants, and tensors that are made from a shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import INT64, Value, constant, is_size, zeros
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
    result = op.Range(start, limit, delta)
    if start.scalar == 0 and delta.scalar == 1 and limit.items is not None and is_size(limit.items.item()):
        result.dims = (limit.items.item(),)
    return result


@rule()
def Trilu(op: Builder, x: Value, k: Value | None, *, upper: Flag) -> Any:
    rows, columns = (op.onnx.Range(op.sizes.tensor(0), op.sizes.tensor(size), 1) for size in x.shape[-2:])
    diagonal = op.onnx.Add(op.onnx.Unsqueeze(rows, [1]), k or 0)
    is_kept = op.onnx.GreaterOrEqual(columns, diagonal) if upper else op.onnx.LessOrEqual(columns, diagonal)
    return op.onnx.Where(is_kept, x, zeros((), x))
