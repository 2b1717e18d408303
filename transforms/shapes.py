"""Shapes and element types for a whole net, without running it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from netbrew.ops import NetError, Spec
from netbrew.ops._machine import Call
from netbrew.ops.kit import ValuesNeeded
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
            for members, allowed in call.type_groups:
                for name in untyped.intersection(call.inputs[member] for member in members):
                    specs[name] = specs[name] if np.float32 in allowed else specs[name].like(dtype=allowed[0])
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
