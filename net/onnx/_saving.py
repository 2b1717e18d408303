"""Writing an ONNX model, with its weights in a second file if protobuf can't hold them."""

from __future__ import annotations

import contextlib
import glob
import os
import secrets
from collections.abc import Iterator
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import Message

from netbrew.proto import drafting, read_file
from netbrew.proto.atomic import atomic_write, atomic_writes

_MOST_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_INLINE_BYTES = 1024  # shape inference must be able to read small tensors
_PAGE = 4096  # so that runtimes can map each tensor
_SPARE = "{}.netbrew-{}.data"  # of a bridge


def save_model(model: onnx.ModelProto, path: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
    """Replace the model atomically. Weights go to `<path>.data` with `external_data`, by default if they near 2 GB."""
    if external_data is None:
        external_data = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _MOST_BYTES
    path = os.fspath(path)
    data_path = f"{path}.data"

    @contextlib.contextmanager
    def bridge() -> Iterator[None]:
        try:
            if external_data and os.path.isfile(path) and os.path.isfile(data_path):
                _write_bridge(model, path, data_path)
            yield
        finally:
            _remove_spares(path)

    with atomic_writes(path, *([data_path] if external_data else []), bridge=bridge) as files:
        light = _without_weights(model, files[1], os.path.basename(data_path)) if external_data else model
        files[0].write(light.SerializeToString())


def _write_bridge(model: onnx.ModelProto, path: str, data_path: str) -> None:
    """Save the model with a spare data file, so that every runtime can load it while `data_path` is replaced.

    The spare is a copy, since the onnx package refuses a data file that is a link of either kind.
    """
    spare = _SPARE.format(path, secrets.token_hex(8))
    with atomic_write(path) as file, drafting(spare, like=data_path) as draft:
        file.write(_without_weights(model, draft.file, os.path.basename(spare)).SerializeToString())
        draft.sync()
        draft.publish()


def _remove_spares(path: str) -> None:
    """Remove the spare data files that the model at `path` doesn't name."""
    for spare in glob.glob(_SPARE.format(glob.escape(path), "[0-9a-f]" * 16)):
        with contextlib.suppress(OSError):
            if os.fsencode(os.path.basename(spare)) not in read_file(path):
                os.unlink(spare)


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
