"""Operators that put saved values, and stand-ins for inputs, into an init net."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from netbrew.ops import BlobError
from netbrew.ops._library import GIVEN_FILLS, fill_for
from netbrew.ops.kit import Array
from netbrew.proto import caffe2_pb2, data_type_of, make_argument, quantization_of
from netbrew.proto.limits import check_size

WAY_ROUND = "use predictor_exporter.save_to_db"


def init_net(
    name: str, saved: Iterable[str], inputs: Iterable[str], fetch: Callable[[str], object]
) -> caffe2_pb2.NetDef:
    """A net that restores the `saved` blobs. It also makes the `inputs`, which Caffe2's Predictor needs to exist."""
    net, least = caffe2_pb2.NetDef(name=name), 0
    for blob in saved:
        try:
            if isinstance(value := fetch(blob), np.ndarray):
                least += value.size * (5 if value.dtype.kind == "f" else 1)  # a float has a tag of its own
                check_size(least, f'Cannot save the weights up to "{blob}"', WAY_ROUND)
            net.op.extend(fills(blob, value))
        except BlobError as error:
            raise error.at(f'Cannot save "{blob}"') from None
    # Empty, so that an input which is never fed can't pass for zeros.
    net.op.extend(_given("GivenTensorFill", blob, np.empty(0, np.float32)) for blob in inputs)
    return net


def fills(name: str, value: object) -> list[caffe2_pb2.OperatorDef]:
    """Operators, all of which Caffe2 has too, that give the blob exactly this value."""
    if not isinstance(value, np.ndarray):
        raise BlobError(f"an init net holds only tensors, and this is a {type(value).__name__}")
    if quantization_of(value.dtype):
        fill, arguments = fill_for(value)
        return [unscoped_operator(fill, [], [name], **arguments)]
    wide = f"{name}__wide"
    match value.dtype.name:
        case "uint8":
            return [_given("GivenTensorByteStringToUInt8Fill", name, value, [value.tobytes()])]
        case "int8" | "int16" | "uint16":
            narrowing = unscoped_operator("Cast", [wide], [name], to=data_type_of(value.dtype))
            return [*fills(wide, value.astype(np.int32)), narrowing]
        case "float16":
            return [*fills(wide, value.astype(np.float32)), unscoped_operator("FloatToHalf", [wide], [name])]
        case "float64":
            return _double_fills(name, value)
        case kind:
            return [_given(GIVEN_FILLS[kind], name, value)]


def _double_fills(name: str, value: Array) -> list[caffe2_pb2.OperatorDef]:
    """Arguments hold only float32, so a float64 tensor is stored as a sum of up to three."""
    part_name, rest = f"{name}__part", value
    operators: list[caffe2_pb2.OperatorDef] = []
    for _ in range(3):
        with np.errstate(over="ignore", invalid="ignore"):
            part = rest.astype(np.float32)
            rest = np.where(np.isfinite(value), rest - part, 0)
        operators.append(_given("GivenTensorDoubleFill", part_name if operators else name, part))
        if len(operators) > 1:
            operators.append(unscoped_operator("Add", [name, part_name], [name]))
        if not rest.any():
            return operators
    cause = f"an init net can't hold the float64 value {value[rest != 0][0]} exactly"
    raise BlobError(cause, "Convert the blob to float32, or use predictor_exporter.save_to_db.")


def _given(fill: str, name: str, tensor: Array, values: object = None) -> caffe2_pb2.OperatorDef:
    return unscoped_operator(fill, [], [name], shape=tensor.shape, values=tensor if values is None else values)


def unscoped_operator(
    op_type: str, inputs: Iterable[str], outputs: Iterable[str], **arguments: object
) -> caffe2_pb2.OperatorDef:
    """Unlike CreateOperator, this ignores the current scopes."""
    op = caffe2_pb2.OperatorDef(type=op_type, input=inputs, output=outputs)
    op.arg.extend(make_argument(name, value) for name, value in arguments.items())
    return op
