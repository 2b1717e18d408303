"""Net files, in protobuf's binary and text formats."""

import io
import os
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError, Message

from netbrew.proto import _diagnosis
from netbrew.proto._former_names import update_text
from netbrew.proto._pair_files import read_net_file, write_net_file
from netbrew.proto._pool import own_message
from netbrew.proto._seals import net_seal, unsealed_net
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.proto.errors import FormatError
from netbrew.proto.limits import check_nesting, check_size, too_deep

__all__ = ["TEXT_SUFFIXES", "load_net", "net_bytes", "parse_net", "save_net"]

TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".txt")


def load_net(path: str | os.PathLike[str]) -> NetDef:
    """Read a net: as text if the suffix is .pbtxt, .prototxt or .txt, and otherwise as binary."""
    source = os.fspath(path)
    return parse_net(read_net_file(source), source)


def parse_net(data: bytes, source: str) -> NetDef:
    """Parse a file's bytes. `source` names them in errors, and its suffix picks the format as for `load_net`."""
    check_size(len(data), source)
    net = _parse_text(data, source) if _is_text(source) else _parse_binary(data, source)
    if not data or (_is_text(source) and not net.ListFields()):
        raise FormatError(f"{source} is empty")
    _check_complete(net, source)
    return net


def save_net(net_def: NetDef, path: str | os.PathLike[str]) -> None:
    """Write a net in the format that `load_net` reads from that suffix, replacing any old file atomically."""
    target, net_def = os.fspath(path), own_message(net_def)
    if not isinstance(net_def, NetDef):
        raise TypeError(f"save_net takes a NetDef, such as net.Proto(), and then a path; got {type(net_def).__name__}")
    write_net_file(target, net_bytes(net_def, target))


def net_bytes(net_def: NetDef, target: str, *, sealed: bool = False) -> bytes:
    """What `save_net` writes to a file of that name. A net that couldn't be loaded again is refused.

    A `sealed` binary net starts with its length, so that it is refused wherever it is cut.
    """
    check_nesting(net_def, f"{target}: the net")
    _check_complete(net_def, target)
    data = _format_text(net_def, target) if _is_text(target) else _format_binary(net_def, target)
    if not data:
        raise FormatError(f"{target} would be an empty file, which can't be loaded; give the net a name")
    if sealed and not _is_text(target):
        data = net_seal(len(data)) + data
    check_size(len(data), target)
    return data


def _is_text(name: str) -> bool:
    return name.lower().endswith(TEXT_SUFFIXES)


def _check_complete(net: NetDef, name: str) -> None:
    if not net.IsInitialized():
        missing = net.FindInitializationErrors()  # type: ignore[attr-defined]
        raise FormatError(f"{name}: the net lacks the required field {missing[0]}")


def _parse_binary(data: bytes, source: str) -> NetDef:
    try:
        net = NetDef.FromString(unsealed_net(data, source))  # type: ignore[arg-type]
    except (DecodeError, UnicodeDecodeError) as error:  # The second comes from protobuf's pure-Python form.
        if re.search("MaxDepth|nesting", str(error)):
            raise too_deep(source) from None
        if _diagnosis.looks_like_text_format(data):
            otherwise = "is in text format, which is read from a file with the suffix .pbtxt"
        else:
            otherwise = "is cut off or damaged, or is not a NetDef"
        raise FormatError(f"{source} {_diagnosis.other_kind_of_file(data) or otherwise}") from None
    if cause := _diagnosis.other_kind_of_message(net, data):
        raise FormatError(f"{source} {cause}")
    return net


def _parse_text(data: bytes, source: str) -> NetDef:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
        net = text_format.Parse(update_text(text), NetDef())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f", line {line}: the text is not UTF-8"
    except text_format.ParseError as error:
        problem = _diagnosis.describe_syntax_error(error, text)
    except RecursionError:
        raise too_deep(source) from None
    else:
        check_nesting(net, source)
        return net
    if cause := _diagnosis.other_kind_of_file(data):
        raise FormatError(f"{source} {cause}")
    if _diagnosis.is_binary_net(data):
        raise FormatError(f"{source} is in binary format; give it the suffix .pb")
    raise FormatError(source + problem)


def _format_binary(net: NetDef, target: str) -> bytes:
    try:
        return net.SerializeToString()
    except EncodeError:
        raise FormatError(f"{target}: the net is over protobuf's limit of 2 GB; keep the weights in a minidb") from None


def _format_text(net: NetDef, target: str) -> bytes:
    for lost in _beyond_text(net):
        raise FormatError(f"{target}: text would lose {lost}; save it as .pb")
    return text_format.MessageToString(net, as_utf8=True).encode()


def _beyond_text(message: Message) -> Iterator[str]:
    if _diagnosis.unknown_fields(message):
        yield "the net's fields that netbrew doesn't know"
    for field, value in message.ListFields():
        items: Any = [value] if isinstance(value, Message | str | bytes) else value
        if field.type == field.TYPE_MESSAGE:
            yield from (lost for item in items for lost in _beyond_text(item))
        elif field.type == field.TYPE_STRING:
            yield from (f"the name {item!r:.80}, which is not UTF-8" for item in items if isinstance(item, bytes))
