"""Writing an ONNX model, with its weights in a second file if protobuf can't hold them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import Message

from netbrew.proto.atomic import atomic_writes

_MOST_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_INLINE_BYTES = 1024  # shape inference must be able to read small tensors
_PAGE = 4096  # so that runtimes can map each tensor


def save_model(model: onnx.ModelProto, path: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
    """Replace the file atomically. Weights go to `<path>.data` with `external_data`, by default if they near 2 GB."""
    if external_data is None:
        external_data = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _MOST_BYTES
    paths = [path, f"{os.fspath(path)}.data"] if external_data else [path]
    with atomic_writes(*paths) as files:
        if external_data:
            model = _without_weights(model, files[1], f"{Path(path).name}.data")
        files[0].write(model.SerializeToString())


def _without_weights(model: onnx.ModelProto, file: BinaryIO, location: str) -> onnx.ModelProto:
    """A copy that refers to the file, which gets the weights. The caller's model stays whole."""
    light = onnx.ModelProto(**_fields(model, but="graph"), graph=_fields(model.graph, but="initializer"))
    for tensor in model.graph.initializer:
        if len(contents := tensor.raw_data) <= _INLINE_BYTES:
            light.graph.initializer.append(tensor)
            continue
        file.write(bytes(-file.tell() % _PAGE))
        entry = light.graph.initializer.add(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        entry.data_location = onnx.TensorProto.EXTERNAL
        for key, value in ("location", location), ("offset", file.tell()), ("length", len(contents)):
            entry.external_data.add(key=key, value=str(value))
        file.write(contents)
    return light


def _fields(message: Message, but: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != but}
