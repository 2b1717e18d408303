"""For the operators whose outputs' sizes depend on data: Python makes the arrays, and kernels do the arithmetic."""

from __future__ import annotations

import contextlib

import numpy as np

from netbrew.ops._cpu import evaluate
from netbrew.ops._schema import Call
from netbrew.ops.kit import Array, Spec, ValuesNeeded
from netbrew.proto import caffe2_pb2, make_argument


def check_shapes(op: caffe2_pb2.OperatorDef, *inputs: Array | None) -> None:
    """Let the operator's shape rule refuse what the kernels can't take. Nothing else does so before a host step."""
    with contextlib.suppress(ValuesNeeded):
        Call(op).infer([Spec(array.shape, array.dtype) for array in inputs if array is not None])


def limited(count: int, limit: int) -> int:
    """A limit that isn't positive means none."""
    return min(count, limit) if limit > 0 else count


def best(scores: Array, limit: int) -> Array:
    """The places of the highest scores along the last axis, in falling order. Of equals, the earlier comes first."""
    if not scores.shape[-1]:
        return np.empty(scores.shape, np.int64)
    count = make_argument("k", limited(scores.shape[-1], limit))
    top = caffe2_pb2.OperatorDef(type="TopK", input=["scores"], output=["values", "places"], arg=[count])
    places: Array = evaluate(top, [scores])[1]
    return places
