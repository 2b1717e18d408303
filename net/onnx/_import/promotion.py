"""Element types that have no arithmetic: a rule gets float16 as float32, and small integers as int32."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.values import FLOAT, Value, constant
from netbrew.net.onnx._types import Inferred

_HALF = np.dtype(np.float16)
# Their results depend on the inputs' types, or their graphs declare those.
_AS_THEY_ARE = {"CastLike", "DequantizeLinear", "Identity", "If", "Loop", "QuantizeLinear", "Scan", "Shape", "Size"}
_INTEGER_ARITHMETIC = """Abs Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Mod Mul Neg Sign Sub"""


def promote(op: Builder, type: str, inputs: Sequence[Value | None]) -> list[Value | None]:
    """A node's inputs in the types that its rule computes in."""
    if type in _AS_THEY_ARE:
        return list(inputs)
    if type in _INTEGER_ARITHMETIC.split():
        inputs = [x and op.widened(x) for x in inputs]
    return [_as_float(op, x) if x and x.dtype == _HALF else x for x in inputs]


def _as_float(op: Builder, x: Value) -> Value:
    """The one float32 form of a float16 value, so that a shared weight stays one."""
    if x.wide is None and x.array is not None:
        x.wide = constant(x.array, FLOAT, x.name)
        x.wide.is_stored, x.wide.is_weight, x.wide.is_folded = x.is_stored, x.is_weight, True
        x.wide.is_numbered = x.is_numbered
    wide = x.wide or op.cast(x, FLOAT)  # a Cast isn't kept, since it may lie in a nested net
    wide.readers = max(wide.readers, x.readers)
    return wide


def demote(op: Builder, result: Value, known: Inferred | None) -> Value:
    """A rule's result in the type that ONNX gives it. The next rule reads a float as it was before this rounding."""
    if known is None or known[0] == result.dtype:
        return result
    if (known[0], result.dtype) == (_HALF, FLOAT):
        if result.array is None:
            narrow = op.cast(result, _HALF)
        else:
            with np.errstate(over="ignore"):
                narrow = constant(result.array, _HALF)
        narrow.wide = result
        return narrow
    return op.cast(result, known[0]) if known[0].kind in "iu" and result.dtype == np.int32 else result
