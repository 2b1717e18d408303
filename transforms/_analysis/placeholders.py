"""The fills with which exporters stand in for a net's inputs, since Caffe2's Predictor needs those blobs to exist."""

from __future__ import annotations

import itertools
import re
from typing import Any

import numpy as np

from netbrew.ops._library import weight_files
from netbrew.ops.kit import Array
from netbrew.proto import declarations
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._graph import written_blobs

STORED = "stored"  # declared to be no input, with the rest left to the operators that read it


def fills_zeros(op_def: OperatorDef) -> bool:
    """Whether it is a fill of zeros, or of nothing."""
    if tensor := weight_files.loaded_weight(op_def):
        data = np.asarray(tensor.read()).reshape(-1).view(np.uint8)
        return not data[:256].any() and not data.any()
    if op_def.input or not re.fullmatch(r"(Constant|GivenTensor\w*)Fill", str(op_def.type)):
        return False
    values = (argument for argument in op_def.arg if argument.name in ("value", "values"))
    return not any(a.f or a.i or a.s.strip(b"\0") or any(a.floats or a.ints or a.strings) for a in values)


def fills_nothing(op_def: OperatorDef) -> bool:
    """Whether it makes a tensor with no elements, as netbrew does for an input."""
    return 0 in filled_shape(op_def) and fills_zeros(op_def)


def fills_mask(op_def: OperatorDef) -> bool:
    """Whether it gives floats that nobody would train."""
    values: Any = next((argument.floats for argument in op_def.arg if argument.name == "values"), ())
    if (tensor := weight_files.loaded_weight(op_def)) and tensor.dtype.kind == "f":
        values = np.asarray(tensor.read()).reshape(-1)
    return len(set(values[:64])) <= 2 <= len(values) and is_plainly_fixed(np.asarray(values))


def is_plainly_fixed(array: Array) -> bool:
    """Whether nobody would train it: it is one number, or a mask of 0 and one other value."""
    others = array[array != 0]
    return array.size <= 1 or (0 < others.size < array.size and bool((others == others[0]).all()))


def roles_in_file(net_def: NetDef, init_net: NetDef | None) -> dict[str, str]:
    """The roles that the net's file declares. Writers that record none still mark the inputs, each in its own way."""
    recorded = declarations.roles(net_def)
    if init_net is None or recorded.keys() >= set(net_def.external_input):
        return recorded
    inputs = _marked_by_caffe2(net_def, init_net) or _marked_by_version_1(net_def, init_net)
    filled = written_blobs(init_net) if inputs else ()
    return {n: "input" if n in inputs else STORED for n in net_def.external_input if n in filled} | recorded


def _marked_by_caffe2(net_def: NetDef, init_net: NetDef) -> list[str]:
    """The inputs of a net from Caffe2's mobile exporter, which lists them first and fills each with a 1 x 1 zero."""
    singles = (op for op in init_net.op if op.type == "GivenTensorFill" and filled_shape(op) == [1, 1])
    marked = {name for op_def in singles if fills_zeros(op_def) for name in op_def.output}
    return list(itertools.takewhile(marked.__contains__, net_def.external_input))


def _marked_by_version_1(net_def: NetDef, init_net: NetDef) -> list[str]:
    """The inputs of a net in netbrew's first format.

    Format version 1 lists the inputs first, fills them with nothing, and then lists the weights as it fills them.
    """
    marked = {name for op_def in init_net.op if fills_nothing(op_def) for name in op_def.output}
    inputs = list(itertools.takewhile(marked.__contains__, net_def.external_input))
    weights = dict.fromkeys(net_def.external_input[len(inputs) :])
    filled = dict.fromkeys(name for op_def in init_net.op for name in op_def.output if name in weights)
    return inputs if init_net.name == f"{net_def.name}_init" and list(filled) == list(weights) else []


def filled_shape(op_def: OperatorDef) -> list[int]:
    """The shape in a fill's arguments, or that of a pair's loaded weight."""
    if tensor := weight_files.loaded_weight(op_def):
        return list(tensor.shape)
    return [size for argument in op_def.arg if argument.name == "shape" for size in argument.ints]
