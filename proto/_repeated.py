"""Long repeated fields to and from arrays, without a full list of Python numbers between them."""

from collections.abc import Collection, MutableSequence
from typing import Any, TypeVar

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from numpy.typing import NDArray

from netbrew.proto.limits import check_size

_Scalar = TypeVar("_Scalar", bound=np.generic)
_LENGTH_DELIMITED = 2
_BLOCK = 1 << 16
_FIX = "keep the tensor in a minidb, which stores it in chunks"


def extend_floats(message: Message, name: str, values: NDArray[Any]) -> None:
    """Append to a float or double field by parsing the array's memory, which is the field's packed wire form."""
    field = message.DESCRIPTOR.fields_by_name[name]
    dtype = np.dtype("<f8" if field.type == FieldDescriptor.TYPE_DOUBLE else "<f4")
    check_size(values.size * dtype.itemsize, f"{values.size:,} values", _FIX)
    with np.errstate(over="ignore"):  # Too large for a float32 is infinity, as when protobuf converts.
        packed = np.ascontiguousarray(values, dtype)
    header = _varint(field.number << 3 | _LENGTH_DELIMITED) + _varint(packed.nbytes)
    message.MergeFromString(header + packed.reshape(-1).data)


def extend_integers(field: MutableSequence[int], values: NDArray[Any]) -> None:
    """Append to an integer field, a block at a time."""
    check_size(values.size, f"{values.size:,} values", _FIX)  # Each takes at least a byte.
    flat = values.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        field.extend(flat[start : start + _BLOCK].tolist())


def to_array(values: Collection[float], dtype: type[_Scalar]) -> NDArray[_Scalar]:
    """A numeric field as a new array."""
    if hasattr(values, "__array__"):  # Recent protobuf copies the field's memory in one go.
        return np.asarray(values, dtype)
    return np.fromiter(values, dtype, len(values))


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
