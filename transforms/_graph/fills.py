"""The one way to write an array into a net: as fill operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops import BlobError
from netbrew.ops._library import GIVEN_FILLS, fill_for
from netbrew.ops.kit import Array
from netbrew.proto import data_type_of, quantization_of
from netbrew.proto.caffe2_pb2 import OperatorDef
from netbrew.transforms._graph.net_defs import unscoped_operator


def fill_operators(name: str, value: object, exact: bool = True) -> list[OperatorDef]:
    """Operators, all of which Caffe2 has too, that give the blob this value.

    Arguments hold only float32. Unless `exact`, a float64 tensor is one fill, and has only float32's digits.
    """
    if not isinstance(value, np.ndarray):
        raise BlobError(f"an init net holds only tensors, and this is a {type(value).__name__}")
    wide = f"{name}__wide"
    match "quantized" if quantization_of(value.dtype) else value.dtype.name:
        case "int8" | "int16" | "uint16":
            narrowing = unscoped_operator("Cast", [wide], [name], to=data_type_of(value.dtype))
            return [_fill(wide, value.astype(np.int32)), narrowing]
        case "float16":
            return [_fill(wide, value.astype(np.float32)), unscoped_operator("FloatToHalf", [wide], [name])]
        case "float64" if exact:
            return _double_fills(name, value)
        case _:
            return [_fill(name, value)]


def single_fill(array: Array) -> tuple[str, dict[str, Any]]:
    """The type and the arguments of the one operator that gives this array. Not every element type has one."""
    if quantization_of(array.dtype):
        return fill_for(array)
    if array.dtype == np.uint8:
        return "GivenTensorByteStringToUInt8Fill", {"shape": array.shape, "values": [array.tobytes()]}
    if array.dtype.name not in GIVEN_FILLS:
        raise TypeError(f"no fill operator makes {array.dtype}")
    return GIVEN_FILLS[array.dtype.name], {"shape": array.shape, "values": array}


def _fill(name: str, array: Array) -> OperatorDef:
    type, arguments = single_fill(array)
    return unscoped_operator(type, [], [name], **arguments)


def _double_fills(name: str, value: Array) -> list[OperatorDef]:
    """A float64 tensor as a sum of up to three that have float32's digits."""
    part_name, rest = f"{name}__part", value
    operators: list[OperatorDef] = []
    for _ in range(3):
        with np.errstate(over="ignore", invalid="ignore"):
            part = np.asarray(rest.astype(np.float32), np.float64)
            rest = np.where(np.isfinite(value), rest - part, 0)
        operators.append(_fill(part_name if operators else name, part))
        if len(operators) > 1:
            operators.append(unscoped_operator("Add", [name, part_name], [name]))
        if not rest.any():
            return operators
    cause = f"an init net can't hold the float64 value {value[rest != 0][0]} exactly"
    raise BlobError(cause, "Convert the blob to float32, or use predictor_exporter.save_to_db.")
