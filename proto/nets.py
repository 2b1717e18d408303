"""Net files, in protobuf's binary and text formats."""

import io
import os
import re

from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError

from netbrew.proto import _diagnosis
from netbrew.proto._former_names import update_text
from netbrew.proto.atomic import atomic_write
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.proto.errors import FormatError

__all__ = ["TEXT_SUFFIXES", "load_net", "parse_net", "save_net"]

TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".txt")
_MAX_SIZE = 2**31 - 1
_MAX_DETAIL = 200


def load_net(path: str | os.PathLike[str]) -> NetDef:
    """Read a net: as text if the suffix is .pbtxt, .prototxt or .txt, and otherwise as binary."""
    source = os.fspath(path)
    with open(source, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size, source)
        return parse_net(file.read(), source)


def parse_net(data: bytes, source: str) -> NetDef:
    """Parse a file's bytes. `source` names them in errors, and its suffix picks the format as for `load_net`."""
    _check_size(len(data), source)
    net = _parse_text(data, source) if _is_text(source) else _parse_binary(data, source)
    if not data or (_is_text(source) and not net.ListFields()):
        raise FormatError(f"{source} is empty")
    _check_complete(net, source)
    return net


def save_net(net_def: NetDef, path: str | os.PathLike[str]) -> None:
    """Write a net in the format that `load_net` reads from that suffix, replacing any old file atomically."""
    target = os.fspath(path)
    if not isinstance(net_def, NetDef):
        raise TypeError(f"save_net takes a NetDef, such as net.Proto(), and then a path; got {type(net_def).__name__}")
    _check_complete(net_def, target)
    data = _format_text(net_def, target) if _is_text(target) else _format_binary(net_def, target)
    if not data:
        raise FormatError(f"{target} would be an empty file, which can't be loaded; give the net a name")
    _check_size(len(data), target)
    with atomic_write(target) as file:
        file.write(data)


def _is_text(name: str) -> bool:
    return name.lower().endswith(TEXT_SUFFIXES)


def _check_size(size: int, name: str) -> None:
    if size > _MAX_SIZE:
        raise FormatError(f"{name}: {size:,} bytes is over protobuf's limit of 2 GB; keep the weights in a minidb")


def _check_complete(net: NetDef, name: str) -> None:
    if not net.IsInitialized():
        missing = net.FindInitializationErrors()  # type: ignore[attr-defined]
        raise FormatError(f"{name}: the net lacks the required field {missing[0]}")


def _parse_binary(data: bytes, source: str) -> NetDef:
    try:
        net = NetDef.FromString(data)
    except DecodeError:
        if _diagnosis.looks_like_text_format(data):
            otherwise = "is in text format; give it the suffix .pbtxt"
        else:
            otherwise = "is cut off or damaged, or is not a NetDef"
        raise FormatError(f"{source} {_diagnosis.other_kind_of_file(data) or otherwise}") from None
    if cause := _diagnosis.other_kind_of_message(net, data):
        raise FormatError(f"{source} {cause}")
    return net


def _parse_text(data: bytes, source: str) -> NetDef:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
        return text_format.Parse(update_text(text), NetDef())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f", line {line}: the text is not UTF-8"
    except text_format.ParseError as error:
        problem = _describe_syntax_error(error, text)
    except RecursionError:
        problem = " nests its messages too deeply"
    if cause := _diagnosis.other_kind_of_file(data):
        raise FormatError(f"{source} {cause}")
    if _diagnosis.is_binary_net(data):
        raise FormatError(f"{source} is in binary format; give it the suffix .pb")
    raise FormatError(source + problem)


def _describe_syntax_error(error: text_format.ParseError, text: str) -> str:
    # Protobuf's message starts with the position, and may quote the whole line, which can be megabytes of weights.
    detail = re.sub(r"^\d+:\d+ : ('.*?': )?", "", str(error), flags=re.DOTALL)
    detail = " ".join(detail.split())[:_MAX_DETAIL]
    last_line = text.rstrip().count("\n") + 1
    line = min(error.GetLine() or last_line, last_line)
    hint = " (is the file cut off?)" if line == last_line else ""
    return f", line {line}: {detail}{hint}"


def _format_binary(net: NetDef, target: str) -> bytes:
    try:
        return net.SerializeToString()
    except EncodeError:
        raise FormatError(f"{target}: the net is over protobuf's limit of 2 GB, or nests too deeply") from None


def _format_text(net: NetDef, target: str) -> bytes:
    known = NetDef()
    known.CopyFrom(net)
    known.DiscardUnknownFields()
    if known.ByteSize() != net.ByteSize():
        raise FormatError(f"{target}: text would lose the net's fields that netbrew doesn't know; save it as .pb")
    return text_format.MessageToString(net, as_utf8=True).encode()
