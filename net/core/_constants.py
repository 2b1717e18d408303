"""Element types, and the fill operator that makes a constant of each."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netbrew.ops._library import GIVEN_FILLS
from netbrew.proto import caffe2_pb2, plain_array
from netbrew.transforms._graph import single_fill


class DataType:
    """The element types, as operators' `dtype` and `to` arguments take them."""

    UNDEFINED = caffe2_pb2.TensorProto.UNDEFINED
    FLOAT = caffe2_pb2.TensorProto.FLOAT
    INT32 = caffe2_pb2.TensorProto.INT32
    BYTE = caffe2_pb2.TensorProto.BYTE
    STRING = caffe2_pb2.TensorProto.STRING
    BOOL = caffe2_pb2.TensorProto.BOOL
    UINT8 = caffe2_pb2.TensorProto.UINT8
    INT8 = caffe2_pb2.TensorProto.INT8
    UINT16 = caffe2_pb2.TensorProto.UINT16
    INT16 = caffe2_pb2.TensorProto.INT16
    INT64 = caffe2_pb2.TensorProto.INT64
    FLOAT16 = caffe2_pb2.TensorProto.FLOAT16
    DOUBLE = caffe2_pb2.TensorProto.DOUBLE
    BFLOAT16 = caffe2_pb2.TensorProto.BFLOAT16


def constant_fill(value: ArrayLike, dtype: DTypeLike | None) -> tuple[str, dict[str, Any]]:
    """The type and arguments of an operator that outputs `value`.

    As in Caffe2, numbers that are not bool, int32 or int64 become float32, unless `dtype` asks otherwise.
    Arguments hold only float32, so a float64 constant has that precision.
    """
    array = plain_array(value, dtype)
    if array.dtype.kind in "SUO":
        return single_fill(array.astype(object))
    if array.dtype == bool and array.ndim == 0:
        return "ConstantFill", {"dtype": DataType.BOOL, "value": bool(array)}
    if dtype is None and array.dtype.name not in ("bool", "int32", "int64"):
        array = array.astype(np.float32, casting="same_kind")
    if array.dtype.name not in GIVEN_FILLS:
        kinds = ", ".join(sorted(GIVEN_FILLS.keys() - {"object"}))
        raise TypeError(f"Const cannot make {array.dtype}: use one of {kinds}, then Cast")
    return single_fill(array)
