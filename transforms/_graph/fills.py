"""The one way to write an array into a net: as fill operators."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from netbrew.ops import BlobError
from netbrew.ops._library import GIVEN_FILLS, fill_for
from netbrew.ops._schema import as_tensor
from netbrew.ops.kit import Array, DType
from netbrew.proto import data_type_of, quantization_of
from netbrew.proto.caffe2_pb2 import OperatorDef
from netbrew.transforms._graph.net_defs import unscoped_operator

_BYTES_FILL = "GivenTensorBytesFill"
_MAX_FILL = 2**27  # elements in one fill, as protobuf can't copy an operator of 2 GB
_PIECE = 2**24  # elements in each piece of a larger array


def fill_operators(name: str, value: object, exact: bool = True, portable: bool = True) -> list[OperatorDef]:
    """Operators that give the blob this value. Caffe2 has them too, unless the value is bfloat16.

    Unless `portable`, every narrow type is filled as bfloat16 is: by one operator, which holds just its bytes.
    Arguments hold only float32. Unless `exact`, a float64 tensor is one fill, and has only float32's digits.
    """
    if not isinstance(value, np.ndarray):
        raise BlobError(f"an init net holds only tensors, and this is a {type(value).__name__}")
    wide = f"{name}__wide"
    match "quantized" if quantization_of(value.dtype) else value.dtype.name:
        case "int8" | "int16" | "uint16" if portable:
            narrowing = unscoped_operator("Cast", [wide], [name], to=data_type_of(value.dtype))
            return [_fill(wide, value.astype(np.uint8 if value.itemsize == 1 else np.int32)), narrowing]
        case "float16" if portable:
            return [_fill(wide, value.astype(np.float32)), unscoped_operator("FloatToHalf", [wide], [name])]
        case "int16":
            return [unscoped_operator(_BYTES_FILL, [], [name], **_as_bytes(value))]
        case "float64" if exact:
            return _double_fills(name, value)
        case _:
            return [_fill(name, value)]


def piecewise_fills(name: str, array: Array) -> Iterator[OperatorDef]:
    """`fill_operators` for an array of any size. A huge one is filled in pieces, which are made one at a time."""
    if array.size <= _MAX_FILL:
        yield from fill_operators(name, array)
        return
    flat, starts = array.reshape(-1), range(0, array.size, _PIECE)
    pieces = [f"{name}__piece{number}" for number in range(len(starts))]
    for piece, start in zip(pieces, starts, strict=True):
        yield from fill_operators(piece, flat[start : start + _PIECE])
    yield unscoped_operator("Concat", pieces, [name, f"{name}__sizes"], axis=0)
    yield from (unscoped_operator("Free", [piece], [piece]) for piece in pieces)
    yield unscoped_operator("Reshape", [name], [name, f"{name}__sizes"], shape=array.shape)


def compact_fills(name: str, array: Array) -> Iterable[OperatorDef]:
    """One ConstantFill if the array repeats a float32, and otherwise `piecewise_fills`."""
    if array.dtype == np.float32 and array.size > 1 and (array == array.flat[0]).all():
        return [unscoped_operator("ConstantFill", [], [name], shape=array.shape, value=array.flat[0])]
    return piecewise_fills(name, array)


def zeros_fill(name: str, shape: Sequence[int], dtype: DType) -> OperatorDef:
    """The fill of zeros with which an init net stands in for an input."""
    return unscoped_operator("ConstantFill", [], [name], shape=shape, dtype=data_type_of(dtype))


def single_fill(array: Array) -> tuple[str, dict[str, Any]]:
    """The type and the arguments of the one operator that gives this array."""
    if quantization_of(array.dtype):
        return fill_for(array)
    if array.dtype == np.uint8:
        return "GivenTensorByteStringToUInt8Fill", {"shape": array.shape, "values": [array.tobytes()]}
    if array.dtype.name not in GIVEN_FILLS:
        return _BYTES_FILL, _as_bytes(array)
    return GIVEN_FILLS[array.dtype.name], {"shape": array.shape, "values": array}


def _as_bytes(array: Array) -> dict[str, Any]:
    return {"shape": array.shape, "values": [as_tensor(array).tobytes()], "dtype": data_type_of(array.dtype)}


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
