"""Reading a model's file, and the data files beside it."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.nodes import array_of
from netbrew.net.onnx._types import element_code
from netbrew.ops.kit import PLAIN, Array
from netbrew.proto import FormatError, open_to_read, parse_net, read_file, stray_file
from netbrew.proto.atomic import atomic_read

_POINTER_SIZE = 1024  # a Git LFS pointer is shorter


class _Extent(NamedTuple):
    """Where a tensor's external data lies."""

    path: Path
    offset: int
    length: int

    def read(self) -> Array:
        with open_to_read(self.path) as file:
            return np.fromfile(file, np.uint8, self.length, offset=self.offset)

    def read_as(self, tensor: onnx.TensorProto) -> Array | None:
        """The data as the tensor's array, or None unless the bytes are simply its elements."""
        for dtype in PLAIN:
            fits = min(tensor.dims, default=0) >= 0 and math.prod(tensor.dims) * dtype.itemsize == self.length
            if fits and element_code(dtype) == tensor.data_type:
                return self.read().view(dtype).reshape(tuple(tensor.dims))
        return None


def load_model(path: str | os.PathLike[str]) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model with its external data, but for the initializers' contents, which come as arrays to save a copy."""
    return atomic_read(path, lambda: _read_model(Path(path)))


def _read_model(path: Path) -> tuple[onnx.ModelProto, dict[str, Array]]:
    model, arrays = parse_model(path), {}
    for tensor in model.graph.initializer:
        if tensor.data_location == tensor.EXTERNAL and (array := _locate(tensor, path).read_as(tensor)) is not None:
            arrays[tensor.name], tensor.data_location = array, tensor.DEFAULT
        elif tensor.HasField("raw_data") and tensor.data_location != tensor.EXTERNAL:
            with contextlib.suppress(Refusal):  # the walk reports it
                arrays[tensor.name] = array_of(tensor)
                tensor.ClearField("raw_data")
    model = onnx.ModelProto.FromString(model.SerializeToString())  # a message keeps the memory of a cleared field
    for tensor, extent in external_data(model, path):
        tensor.raw_data, tensor.data_location = extent.read().tobytes(), tensor.DEFAULT
    return model, arrays


def parse_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """Read a model's own file, without its external data."""
    data = read_file(path)
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    graph = model.graph
    if not graph.output or not model.opset_import:  # the opsets come last in the file
        raise FormatError(f"{path} {_other_kind(data) or 'is cut off, or is not an ONNX model'}")
    names = [name for node in graph.node for name in (node.op_type, *node.input, *node.output)]
    names += [graph.name, *(each.name for part in (graph.input, graph.output, graph.initializer) for each in part)]
    if any(isinstance(name, bytes) for name in names):
        raise FormatError(f"{path} is damaged: it has a name that is not UTF-8")
    return model


def external_data(model: onnx.ModelProto, path: str | os.PathLike[str]) -> list[tuple[onnx.TensorProto, _Extent]]:
    """Where each external tensor's data is. It raises a FormatError unless all is there, in the model's folder."""
    return [(tensor, _locate(tensor, Path(path))) for tensor in external_tensors(model)]


def external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """The tensors with external data, wherever they are in the message."""
    if not isinstance(message, onnx.TensorProto):
        for field, value in message.ListFields():
            if field.message_type and field.message_type.name != "ValueInfoProto":
                for inner in [value] if isinstance(value, Message) else value:
                    yield from external_tensors(inner)
    elif message.data_location == message.EXTERNAL:
        yield message


def _other_kind(data: bytes) -> str | None:
    if cause := stray_file(data) if data else "is empty":
        return cause
    try:
        return "is a Caffe2 NetDef, not an ONNX model" if parse_net(data, "the file").op else None
    except FormatError:
        return None


def _locate(tensor: onnx.TensorProto, model: Path) -> _Extent:
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    path, about = model.parent / location, f'{model}: the data file {location!r} of "{tensor.name}"'
    if not _is_inside(location, model):
        raise FormatError(f"{about} is outside the model's folder")
    if not path.is_file():
        raise FormatError(f"{about} is missing")
    size = path.stat().st_size
    offset, length = entries.get("offset", "0"), entries.get("length")
    if not offset.isdecimal() or not (length or "0").isdecimal():
        raise FormatError(f"{about} is given an offset or a length that is not a number of bytes")
    if size < _POINTER_SIZE and (cause := stray_file(read_file(path))) and "LFS" in cause:
        raise FormatError(f"{about} {cause}")
    if (end := int(offset) + int(length or 0)) > size:
        raise FormatError(f"{about} is cut off: it has {size} bytes, and needs {end}")
    return _Extent(path, int(offset), int(length) if length else size - int(offset))


def _is_inside(location: str, model: Path) -> bool:
    """Whether a data file lies in the model's folder.

    Hugging Face's cache links both files into one other folder, so the real model's neighbours count too.
    """
    if Path(location).anchor or ".." in Path(location).parts or "\0" in location:
        return False
    real = Path(os.path.realpath(model.parent / location))
    return real.is_relative_to(model.parent.resolve()) or real.parent == model.resolve().parent
