"""Reading Caffe 1's files."""

import io
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from netbrew.proto import caffe_pb2
from netbrew.proto._diagnosis import describe_syntax_error, stray_file
from netbrew.proto._repeated import to_array
from netbrew.proto.errors import FormatError
from netbrew.proto.nets import TEXT_SUFFIXES


def load_caffe_net(path: str | os.PathLike[str], *, is_text: bool | None = None) -> caffe_pb2.NetParameter:
    """Read a .prototxt or a .caffemodel. Unless `is_text` says, the suffix picks the format as for `load_net`."""
    source, data, net = os.fspath(path), Path(path).read_bytes(), caffe_pb2.NetParameter()
    if cause := stray_file(data) if data else "is empty":
        raise FormatError(f"{source} {cause}")
    if source.lower().endswith(TEXT_SUFFIXES) if is_text is None else is_text:
        _parse_text(data, source, net)
    else:
        try:
            net.ParseFromString(data)
        except (DecodeError, UnicodeDecodeError):
            raise FormatError(f"{source} is cut off or damaged, or is not a .caffemodel") from None
    if not (net.layer or net.layers):
        raise FormatError(f"{source} has no layers, so it is not a Caffe net")
    return net


def _parse_text(data: bytes, source: str, net: caffe_pb2.NetParameter) -> None:
    if b"\0" in data:
        raise FormatError(f"{source} is in binary format, and not a .prototxt")
    # Comments come in any encoding, and end at any kind of line end.
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace").read()
    try:
        text_format.Merge(text, net)
    except text_format.ParseError as error:
        raise FormatError(source + describe_syntax_error(error, text)) from None


def caffe_blob_to_numpy(blob: Any) -> NDArray[np.float32]:
    """The values of a BlobProto, from any copy of Caffe's schema, as float32. One of the old kind has four axes."""
    is_old = blob.num != 0
    shape = (blob.num, blob.channels, blob.height, blob.width) if is_old else tuple(blob.shape.dim)
    values = to_array(blob.data or getattr(blob, "double_data", ()), np.float32)
    if min(shape, default=0) < 0 or math.prod(shape) != values.size:
        raise FormatError(f"a Caffe blob of shape {shape} holds {values.size} values")
    return values.reshape(shape)
