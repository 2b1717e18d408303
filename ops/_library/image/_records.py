"""What a record of an image database holds: the image, its label, further tensors and a bounding box."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from netbrew.ops.kit import Array, DataError, OperatorError, require_fit
from netbrew.proto import FormatError, tensor_to_numpy
from netbrew.proto.caffe2_legacy_pb2 import CaffeDatum
from netbrew.proto.caffe2_pb2 import TensorProto, TensorProtos

_SINGLE, _SPARSE, _DENSE, _WEIGHTED_SPARSE, _WEIGHTED_SINGLE, _EMBEDDING = range(6)


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class Contents(NamedTuple):
    image: Array | bytes  # pixels, or a file
    outputs: list[Array]  # the label, and the additional outputs
    box: Box | None = None


@dataclass(frozen=True)
class RecordFormat:
    """How to read a record."""

    use_caffe_datum: bool = False
    label_type: Literal[0, 1, 2, 3, 4, 5] = 0
    num_labels: int = 0
    output_sizes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.label_type in (_SINGLE, _WEIGHTED_SINGLE):
            return
        if self.use_caffe_datum:
            raise OperatorError(f"a Caffe Datum has one label, so label_type can't be {self.label_type}")
        if self.num_labels < 1:
            raise OperatorError(f"label_type={self.label_type} needs a positive num_labels, not {self.num_labels}")
        require_fit(8 * self.num_labels, f"a row of num_labels={self.num_labels}")

    def additional_sizes(self, num_outputs: int) -> tuple[int, ...]:
        """The number of elements in each output after the image and the label."""
        count = num_outputs - 2
        if count and self.use_caffe_datum:
            raise OperatorError(f"a Caffe Datum gives two outputs, but there are {num_outputs}")
        if self.output_sizes and len(self.output_sizes) != count:
            raise OperatorError(f"output_sizes has {len(self.output_sizes)} sizes for {count} additional outputs")
        return self.output_sizes or (1,) * count

    def read(self, data: bytes, num_outputs: int) -> Contents:
        """Parse a record. The cause of a DataError speaks of the record as "it"."""
        try:
            return _read_datum(data) if self.use_caffe_datum else self._read_tensors(data, num_outputs)
        except (DecodeError, FormatError) as error:
            kind = "Caffe Datum" if self.use_caffe_datum else "TensorProtos"
            raise DataError(f"it is not a valid {kind}: {error}", self._hint()) from None

    def _hint(self) -> str:
        if self.use_caffe_datum:
            return "For a database of TensorProtos, leave use_caffe_datum out."
        return "For one of Caffe's databases, pass use_caffe_datum=1."

    def _read_tensors(self, data: bytes, num_outputs: int) -> Contents:
        tensors, sizes = TensorProtos.FromString(data).protos, self.additional_sizes(num_outputs)
        first = 3 if self.label_type in (_WEIGHTED_SPARSE, _WEIGHTED_SINGLE) else 2  # after the weights
        end = first + len(sizes)
        if len(tensors) < end:
            raise DataError(f"it has {len(tensors)} tensors, but needs {end}", "" if tensors else self._hint())
        weights = _numbers(tensors[2], "label's weights") if self.label_type == _WEIGHTED_SPARSE else None
        outputs = [self._label(_numbers(tensors[1], "label"), weights)]
        outputs += [_numbers(tensors[at], f"tensor {at}", size) for at, size in enumerate(sizes, first)]
        return Contents(_image(tensors[0]), outputs, _box(tensors[end]) if len(tensors) == end + 1 else None)

    def _label(self, numbers: Array, weights: Array | None) -> Array:
        if self.label_type in (_SINGLE, _WEIGHTED_SINGLE):
            return _counted(numbers, "label", 1).reshape(())
        if self.label_type in (_DENSE, _EMBEDDING):
            return _counted(numbers, "label", self.num_labels)
        for stray in numbers[~((numbers >= 0) & (numbers < self.num_labels))]:
            raise DataError(f"its label {stray} is out of range for num_labels={self.num_labels}")
        row = np.zeros(self.num_labels, numbers.dtype if weights is None else np.float32)
        row[numbers.astype(np.int64)] = 1 if weights is None else _counted(weights, "label's weights", len(numbers))
        return row


def _read_datum(data: bytes) -> Contents:
    datum = CaffeDatum.FromString(data)
    if not datum.data:
        raise DecodeError("it has no bytes in the field data")
    label = np.array(datum.label, np.int32)
    if datum.encoded:
        return Contents(datum.data, [label])
    _require_pixels((datum.height, datum.width, datum.channels), len(datum.data))
    planes = np.frombuffer(datum.data, np.uint8).reshape(datum.channels, datum.height, datum.width)
    return Contents(planes.transpose(1, 2, 0), [label])


def _image(tensor: TensorProto) -> Array | bytes:
    if tensor.data_type == TensorProto.STRING:
        if len(tensor.string_data) != 1:
            raise DataError(f"its image has {len(tensor.string_data)} strings, and not one")
        return tensor.string_data[0]
    if tensor.data_type not in (TensorProto.BYTE, TensorProto.UINT8):
        name = TensorProto.DataType.Name(tensor.data_type)
        raise DataError(f"its image is {name}, and not STRING, BYTE or UINT8", "TensorProtosDBInput reads any type.")
    pixels = tensor_to_numpy(tensor).view(np.uint8)
    shape = (*pixels.shape, 1) if pixels.ndim == 2 else pixels.shape
    _require_pixels(shape, pixels.size)
    return pixels.reshape(shape)


def _require_pixels(shape: tuple[int, ...], size: int) -> None:
    if len(shape) != 3 or min(shape) < 1 or shape[2] not in (1, 3):
        raise DataError(f"its image must have a height, a width and 1 or 3 channels, but is {shape}")
    if size != math.prod(shape):
        raise DataError(f"its image of {shape} has {size} bytes")


def _box(tensor: TensorProto) -> Box:
    numbers = _numbers(tensor, "bounding box", 4)
    if numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers[2:].min() < 1:
        raise DataError(f"its bounding box {numbers.tolist()} isn't a top, left, height and width in whole pixels")
    return Box(*numbers.tolist())


def _numbers(tensor: TensorProto, what: str, count: int | None = None) -> Array:
    """The tensor as a vector. Those who write such records often leave its dims out."""
    if tensor.data_type == TensorProto.STRING:
        raise DataError(f"its {what} must be numbers, and not strings")
    if not (tensor.raw_data or tensor.byte_data):
        integers = len(tensor.int32_data) + len(tensor.int64_data)
        tensor.dims[:] = [integers + len(tensor.float_data) + len(tensor.double_data)]
    numbers = tensor_to_numpy(tensor).ravel()
    return numbers if count is None else _counted(numbers, what, count)


def _counted(numbers: Array, what: str, count: int) -> Array:
    if len(numbers) != count:
        raise DataError(f"there are {len(numbers)} numbers in its {what}, and not {count}")
    return numbers
