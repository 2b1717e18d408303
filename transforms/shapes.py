"""Shapes and element types for a whole net, without running it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from netbrew.ops import NetError, Spec
from netbrew.ops._machine import Call
from netbrew.ops.kit import FLOATS, DType, ValuesNeeded
from netbrew.proto import caffe2_pb2
from netbrew.transforms import sites

__all__ = ["infer_shapes"]


def infer_shapes(net_def: caffe2_pb2.NetDef, known: Mapping[str, Spec | Iterable[int]]) -> dict[str, Spec]:
    """What each blob holds after a run. Blobs that depend on unknown inputs, or on data, are left out.

    An input that is given as a bare shape is float32, unless its first reader needs another type, as for labels.
    """
    specs = {name: given if isinstance(given, Spec) else Spec(given) for name, given in known.items()}
    untyped = {name for name, given in known.items() if not isinstance(given, Spec)}
    for index, op_def in enumerate(net_def.op):
        try:
            call = Call(op_def)
            for name in untyped.intersection(call.inputs):
                specs[name] = specs[name].like(dtype=natural_type(call, call.inputs.index(name)))
            results = call.infer([specs[name] for name in call.inputs]) if specs.keys() >= {*call.inputs} else []
        except ValuesNeeded:
            results = []
        except NetError as error:
            raise sites.explain(error, net_def, index) from None
        untyped.difference_update(op_def.input, op_def.output)
        for name in op_def.output:
            specs.pop(name, None)
        for name, spec in zip(op_def.output, results, strict=False):
            specs[name] = Spec(spec.shape, spec.dtype, spec.value)
    return specs


def natural_type(call: Call, index: int) -> DType:
    """The type for an input that has only a shape: float32, unless the operator wants another or takes class labels."""
    allowed = next((types for members, types in call.type_groups if index in members), FLOATS)
    is_label = call.operator.inputs.label(index).startswith("label") and not call.arguments.get("label_prob")
    usual = np.dtype(np.int32 if is_label else np.float32)
    return usual if usual in allowed else allowed[0]
