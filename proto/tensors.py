"""`TensorProto` to and from NumPy."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from netbrew.proto._arrays import plain_array
from netbrew.proto._diagnosis import unknown_fields
from netbrew.proto._repeated import extend_floats, extend_integers, to_array
from netbrew.proto.caffe2_pb2 import TensorProto
from netbrew.proto.errors import FormatError
from netbrew.proto.quantized import quantization_of

__all__ = ["DTYPES", "Segment", "data_type_of", "join_segments", "numpy_to_tensor", "read_segment", "tensor_to_numpy"]

DTYPES: Mapping[int, np.dtype[Any]] = MappingProxyType(
    {
        TensorProto.FLOAT: np.dtype(np.float32),
        TensorProto.DOUBLE: np.dtype(np.float64),
        TensorProto.FLOAT16: np.dtype(np.float16),
        TensorProto.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
        TensorProto.INT8: np.dtype(np.int8),
        TensorProto.INT16: np.dtype(np.int16),
        TensorProto.INT32: np.dtype(np.int32),
        TensorProto.INT64: np.dtype(np.int64),
        TensorProto.BYTE: np.dtype(np.uint8),
        TensorProto.UINT8: np.dtype(np.uint8),
        TensorProto.UINT16: np.dtype(np.uint16),
        TensorProto.BOOL: np.dtype(np.bool_),
        TensorProto.STRING: np.dtype(object),  # Each element is a bytes.
    }
)
_DATA_TYPES = {dtype: data_type for data_type, dtype in DTYPES.items() if data_type != TensorProto.BYTE}
_MOST_AXES = 64


class Segment(NamedTuple):
    """A run of a tensor's elements, from the flat position `begin`."""

    shape: tuple[int, ...]
    begin: int
    values: NDArray[Any]


def data_type_of(dtype: DTypeLike) -> "TensorProto.DataType":
    """The `TensorProto.DataType` for a NumPy type of either byte order. Every kind of string is STRING."""
    quantization = quantization_of(dtype)
    found = quantization.storage if quantization else np.dtype(dtype)
    if found.kind in "OSUT":
        return TensorProto.STRING
    data_type = _DATA_TYPES.get(found.newbyteorder("="))
    if data_type is None:
        raise TypeError(f"Tensors can't hold {found.name}; use one of {', '.join(map(str, _DATA_TYPES))}")
    return cast("TensorProto.DataType", data_type)


def numpy_to_tensor(array: ArrayLike, name: str | None = None) -> TensorProto:
    """Store an array of any layout in the fields that Caffe2 uses for its type. Text is stored as UTF-8."""
    values = plain_array(array)
    if quantization_of(values.dtype):
        raise TypeError("A TensorProto has no place for a quantized tensor's scale and zero point")
    tensor = TensorProto(dims=values.shape, data_type=data_type_of(values.dtype), name=name or None)
    match tensor.data_type:
        case TensorProto.FLOAT:
            extend_floats(tensor, "float_data", values)
        case TensorProto.DOUBLE:
            extend_floats(tensor, "double_data", values)
        case TensorProto.INT64:
            extend_integers(tensor.int64_data, values)
        case TensorProto.FLOAT16:
            extend_integers(tensor.int32_data, values.astype(np.float16, copy=False).view(np.uint16))
        case TensorProto.BFLOAT16:
            tensor.raw_data = values.astype(DTYPES[tensor.data_type], copy=False).tobytes()
        case TensorProto.BOOL:
            extend_integers(tensor.int32_data, values.astype(np.uint8))
        case TensorProto.STRING:
            tensor.string_data.extend(map(_string_element, values.ravel().tolist()))
        case _:
            extend_integers(tensor.int32_data, values)
    return tensor


def tensor_to_numpy(tensor: TensorProto) -> NDArray[Any]:
    """A whole tensor as a new array. Raises FormatError if its dims, type and data disagree."""
    try:
        return join_segments([read_segment(tensor)])
    except FormatError as error:
        subject = f'Tensor "{tensor.name}"' if tensor.name else "Tensor"
        raise FormatError(f"{subject}: {error}") from None


def read_segment(tensor: TensorProto) -> Segment:
    """Decode the elements that one message holds. Memory follows the data present, never the dims claimed."""
    if len(tensor.dims) > _MOST_AXES:
        raise FormatError(f"NumPy can't hold {len(tensor.dims):,} axes")
    shape = tuple(tensor.dims)
    if any(dim < 0 for dim in shape):
        raise FormatError(f"dims {list(shape)} are negative")
    size = math.prod(shape)
    begin, end = (tensor.segment.begin, tensor.segment.end) if tensor.HasField("segment") else (0, size)
    if not 0 <= begin <= end <= size:
        raise FormatError(f"the segment from {begin} to {end} lies outside dims {list(shape)}")
    # Caffe2 saves an empty tensor that was never written with no type.
    values = np.empty(0, np.float32) if size == 0 and tensor.data_type == TensorProto.UNDEFINED else _values(tensor)
    if values.size != end - begin:
        raise FormatError(f"expected {end - begin} {values.dtype} values for dims {list(shape)}, found {values.size}")
    return Segment(shape, begin, values)


def join_segments(segments: Sequence[Segment]) -> NDArray[Any]:
    """Put a tensor together from one or more segments, in any order, that cover it exactly once."""
    ordered = sorted(segments, key=lambda segment: segment.begin)
    shape, dtype = ordered[0].shape, ordered[0].values.dtype
    size, covered = math.prod(shape), 0
    if size == 0 and len(ordered) > 1:
        raise FormatError("it is stored twice")
    for segment in ordered:
        if segment.shape != shape or segment.values.dtype != dtype:
            raise FormatError(f"its chunks disagree: {dtype} {shape} and {segment.values.dtype} {segment.shape}")
        if segment.begin < covered:
            raise FormatError(f"the chunk at element {segment.begin} is stored twice, or overlaps another")
        if segment.begin > covered:
            break
        covered += segment.values.size
    if covered < size:
        raise FormatError(f"the chunk at element {covered} of {size} is missing")
    flat = ordered[0].values if len(ordered) == 1 else np.concatenate([segment.values for segment in ordered])
    try:
        return flat.reshape(shape)
    except ValueError as error:  # Too many axes, or an empty tensor with absurd ones.
        raise FormatError(f"NumPy can't hold dims {list(shape)}: {error}") from None


def _string_element(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    raise TypeError(f"An object array must hold bytes or str, but this one has {type(value).__name__}")


def _values(tensor: TensorProto) -> NDArray[Any]:
    """The flat elements, from whichever field holds them."""
    # Protobuf sets an enum's unknown number aside, and gives the default in its place.
    for field in () if tensor.HasField("data_type") else unknown_fields(tensor):
        if field.field_number == TensorProto.DATA_TYPE_FIELD_NUMBER:
            raise FormatError(f"the element type {field.data!r:.20} is not supported")
    dtype = DTYPES.get(tensor.data_type)
    if dtype is None:
        raise FormatError(f"the element type {TensorProto.DataType.Name(tensor.data_type)} is not supported")
    if tensor.data_format == TensorProto.FMT_BFLOAT16 and dtype == np.float32:
        return (_from_bytes(tensor.raw_data, np.dtype(np.uint16)).astype(np.uint32) << 16).view(np.float32)
    if tensor.data_format != TensorProto.FMT_PROTOBUF:
        raise FormatError(f"data_format {tensor.data_format} is not supported for {dtype}")
    if tensor.data_type == TensorProto.STRING:
        return np.fromiter(tensor.string_data, object, len(tensor.string_data))
    if data := tensor.raw_data or tensor.byte_data:
        return _from_bytes(data, dtype)
    match tensor.data_type:
        case TensorProto.FLOAT:
            return to_array(tensor.float_data, np.float32)
        case TensorProto.DOUBLE:
            return to_array(tensor.double_data, np.float64)
        case TensorProto.INT64:
            return to_array(tensor.int64_data, np.int64)
        case TensorProto.BOOL:
            return to_array(tensor.int32_data, np.int32).astype(np.bool_)
        case TensorProto.FLOAT16 | TensorProto.BFLOAT16:
            return _narrow(to_array(tensor.int32_data, np.int32), np.dtype(np.uint16)).view(dtype)
        case _:
            return _narrow(to_array(tensor.int32_data, np.int32), dtype)


def _from_bytes(data: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    if len(data) % dtype.itemsize:
        raise FormatError(f"{len(data)} bytes are not a whole number of {dtype.itemsize}-byte values")
    stored = np.dtype(np.uint8) if dtype == np.bool_ else dtype.newbyteorder("<")
    return np.frombuffer(data, stored).astype(dtype)


def _narrow(values: NDArray[np.int32], dtype: np.dtype[Any]) -> NDArray[Any]:
    narrowed = values.astype(dtype, copy=False)
    if (changed := narrowed != values).any():
        raise FormatError(f"the value {values[changed.argmax()]} doesn't fit in {dtype}")
    return narrowed
