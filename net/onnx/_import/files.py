"""Reading a model's file, and the data files beside it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from netbrew.proto import FormatError, parse_net
from netbrew.proto._diagnosis import stray_file
from netbrew.proto.atomic import atomic_read

_POINTER_SIZE = 1024  # a Git LFS pointer is shorter


def load_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """The model, with its external data in it."""
    return atomic_read(path, lambda: _read_model(path))


def _read_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    data = Path(path).read_bytes()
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
    inner = (tensor for function in model.functions for tensor in _tensors_in(function.node))
    for tensor in (*graph.initializer, *_tensors_in(graph.node), *inner):
        if tensor.data_location == tensor.EXTERNAL:
            tensor.raw_data = _external_data(tensor, Path(path))
            tensor.data_location = tensor.DEFAULT
    return model


def _other_kind(data: bytes) -> str | None:
    if cause := stray_file(data) if data else "is empty":
        return cause
    try:
        return "is a Caffe2 NetDef, not an ONNX model" if parse_net(data, "the file").op else None
    except FormatError:
        return None


def _tensors_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.g.initializer, *_tensors_in(attribute.g.node))


def _external_data(tensor: onnx.TensorProto, model: Path) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path, about = model.parent / location, f'{model}: the data file {location!r} of "{tensor.name}"'
    # Hugging Face's cache links both files into another folder, so the one where the model really is counts too.
    folders = model.parent.resolve(), model.resolve().parent
    is_below = not Path(location).is_absolute() and ".." not in Path(location).parts and "\0" not in location
    if not is_below or not any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders):
        raise FormatError(f"{about} is outside the model's folder")
    if not path.is_file():
        raise FormatError(f"{about} is missing")
    size = path.stat().st_size
    offset, length = entries.get("offset", "0"), entries.get("length")
    if not offset.isdecimal() or not (length or "0").isdecimal():
        raise FormatError(f"{about} is given an offset or a length that is not a number of bytes")
    with path.open("rb") as file:
        if size < _POINTER_SIZE and (cause := stray_file(file.read())) and "LFS" in cause:
            raise FormatError(f"{about} {cause}")
        if (end := int(offset) + int(length or 0)) > size:
            raise FormatError(f"{about} is cut off: it has {size} bytes, and needs {end}")
        file.seek(int(offset))
        return file.read(int(length) if length else None)
