"""Saying what a file is, when it is not what was asked for."""

import os
import re
from typing import Any

from google.protobuf import text_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from netbrew.proto._system import open_to_read
from netbrew.proto.caffe2_pb2 import NetDef

BRIDGE_MARK = b"\x07netbrew 2, both nets\n"  # No field of a message starts with that byte.

_HEAD_SIZE = 1 << 16
_VARINT, _LENGTH_DELIMITED = 0, 2
_MAX_DETAIL = 200
_CAFFE_1 = "is a Caffe 1 model, not a Caffe2 NetDef; `python -m netbrew.net.caffe_translator` converts it"
_ONNX = "is an ONNX model, not a Caffe2 NetDef"

_SIGNATURES = {
    rb"version https://git-lfs": "is a Git LFS pointer; run `git lfs pull` to get the file itself",
    rb"(?i)\s*<(!doctype|!--|html|head|body|\?xml)": "is an HTML page; download the raw file instead",
    rb"\xff\xfe|\xfe\xff|([\t-~]\0){8}|(\0[\t-~]){8}": "is UTF-16 text; save it as UTF-8",
    rb"PK\x03\x04": "is a zip archive",
    rb"\x1f\x8b\x08": "is compressed with gzip; unpack it first",
    rb"(?s).{257}ustar(\x0000|  \0)": "is a tar archive; unpack it first",
}
# The two lengths of a record with a short key. No message or text has such null bytes.
_MINIDB = re.compile(rb"(?s)(?!\0\0)..\0\0(?!\0{4})...[\0-\x7f]")
_TEXT_FORMAT = re.compile(rb"(\s|#.*)*+\w+\s*[:{<]")
_CAFFE_1_TEXT = re.compile(rb'(^|" )[ \t]*+(layers?\s*+:?\s*+\{|base_lr:)', re.MULTILINE)
_ONNX_TEXT = re.compile(rb"^[ \t]*ir_version\s*:", re.MULTILINE)


def stray_file(data: bytes) -> str | None:
    """Recognise, by its first bytes, what a failed download or an editor leaves in place of a file."""
    head = _head(data)
    return next((cause for signature, cause in _SIGNATURES.items() if re.match(signature, head)), None)


def stray_file_at(path: str | os.PathLike[str]) -> str | None:
    """`stray_file` for a file that hasn't been read, and may be empty."""
    with open_to_read(path) as file:
        return stray_file(head) if (head := file.read(_HEAD_SIZE)) else "is empty"


def other_kind_of_file(data: bytes) -> str | None:
    """Recognise data that failed to parse as something other than a NetDef."""
    if cause := stray_file(data):
        return cause
    if data.startswith(BRIDGE_MARK):
        return "is from a pair whose save has not finished; pair.load reads its folder"
    if _MINIDB.match(data):
        return "is a minidb, not a NetDef"
    if not looks_like_text_format(data):
        return _other_framework(data)
    if _CAFFE_1_TEXT.search(_head(data)):
        return _CAFFE_1
    return _ONNX if _ONNX_TEXT.search(_head(data)) else None


def other_kind_of_message(net: NetDef, data: bytes) -> str | None:
    """Recognise data that did parse. Most messages do, with whatever doesn't fit kept as unknown fields."""
    misfits = any(_has_misfit(message) for message in [net, *net.op[:1]])
    if misfits or (not net.op and unknown_fields(net)):
        return _other_framework(data) or ("is a protobuf message, but not a NetDef" if misfits else None)
    return None


def is_minidb_at(path: str) -> bool:
    """Whether the file starts as a minidb does."""
    if not os.path.isfile(path):  # What is read from a pipe is gone.
        return False
    with open_to_read(path) as file:
        return _MINIDB.match(head := file.read(_HEAD_SIZE)) is not None and not stray_file(head)


def looks_like_text_format(data: bytes) -> bool:
    return _TEXT_FORMAT.match(_head(data)) is not None


def is_binary_net(data: bytes) -> bool:
    try:
        return NetDef.FromString(data).ListFields() != []
    except (DecodeError, UnicodeDecodeError):
        return False


def _head(data: bytes) -> bytes:
    return data[:_HEAD_SIZE].removeprefix(b"\xef\xbb\xbf")


def _has_misfit(message: Message) -> bool:
    """Whether a field has a number that the schema uses, but another wire type."""
    return any(field.field_number in message.DESCRIPTOR.fields_by_number for field in unknown_fields(message))


def _other_framework(data: bytes) -> str | None:
    fields = _fields(data)
    if (1, _VARINT) in fields and (7, _LENGTH_DELIMITED) in fields and (2, _VARINT) not in fields:
        return _ONNX  # An ir_version and a graph. A TensorProto has those numbers too, and a data_type.
    if (1, _LENGTH_DELIMITED) in _fields(fields.get((100, _LENGTH_DELIMITED), b"")):
        return _CAFFE_1  # A named layer.
    if (5, _VARINT) in _fields(fields.get((2, _LENGTH_DELIMITED), b"")):
        return _CAFFE_1  # A layer of the older kind, whose type is an enum.
    return None


def _fields(data: bytes) -> dict[tuple[int, int], bytes]:
    """The fields of any message, by number and wire type."""
    try:
        message = Empty.FromString(data)
    except DecodeError:
        return {}
    return {(field.field_number, field.wire_type): field.data for field in unknown_fields(message)}


def unknown_fields(message: Message) -> list[Any]:
    fields = UnknownFieldSet(message)
    return [fields[index] for index in range(len(fields))]


def describe_syntax_error(error: text_format.ParseError, text: str) -> str:
    """What follows a file's name in the error: the line, and what is wrong there."""
    # Protobuf's message starts with the position, and may quote the whole line, which can be megabytes of weights.
    detail = re.sub(r"^\d+:\d+ : ('.*?': )?", "", str(error), flags=re.DOTALL)
    detail = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in detail[:_MAX_DETAIL])
    last_line = text.rstrip().count("\n") + 1
    line = min(error.GetLine() or last_line, last_line)
    hint = " (is the file cut off?)" if line == last_line and not text.rstrip().endswith("}") else ""
    return f", line {line}: {detail}{hint}"
