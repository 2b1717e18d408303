"""Telling weights from inputs, which a net's files don't mark."""

from __future__ import annotations

import re
from collections.abc import Iterable

from netbrew.ops import Spec
from netbrew.proto import caffe2_pb2

# Operators whose inputs after the first are weights.
_LAYERS = re.compile(r"(Int8)?(Conv\w*|FC\w*|SpatialBN|AffineChannel|PRelu|(Instance|Group|Layer)Norm)")


def reads_weight(op_def: caffe2_pb2.OperatorDef, position: int, filled: Spec | None = None) -> bool:
    """Whether this input is a layer's weight or has a number for each channel. `filled` is from the init net."""
    arguments = {argument.name for argument in op_def.arg}
    is_per_channel = "axis" in arguments or ("broadcast" in arguments and filled is not None and filled.ndim == 1)
    is_layer = is_per_channel if op_def.type in ("Add", "Mul", "Sub") else _LAYERS.fullmatch(str(op_def.type))
    return position > 0 and bool(is_layer)


def fills_zeros(op_def: caffe2_pb2.OperatorDef) -> bool:
    """Exporters write such a fill for each input, since Caffe2's Predictor needs the blob to exist."""
    if op_def.input or not re.fullmatch(r"(Constant|GivenTensor\w*)Fill", str(op_def.type)):
        return False
    values = (argument for argument in op_def.arg if argument.name in ("value", "values"))
    return not any(each.f or each.i or each.s.strip(b"\0") or any(_items(each)) for each in values)


def _items(argument: caffe2_pb2.Argument) -> Iterable[object]:
    return argument.floats or argument.ints or argument.strings
