"""Caffe2's simplest database: a file of records, each two little-endian int32 lengths, a key and a value.

Keys are text here. Bytes of a key that are not UTF-8 travel as surrogate escapes, as they do in file names.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from netbrew.proto._diagnosis import stray_file_at
from netbrew.proto.atomic import atomic_write
from netbrew.proto.errors import FormatError
from netbrew.proto.limits import MAX_BYTES

__all__ = ["minidb_writer", "read_minidb", "write_minidb"]

_LENGTHS = struct.Struct("<ii")


def read_minidb(path: str | os.PathLike[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each key and value in the order written, with one record in memory at a time."""
    with open(path, "rb") as file:
        offset = size = 0
        while header := file.read(_LENGTHS.size):
            if len(header) < _LENGTHS.size:
                raise _bad_record(file, offset, "is cut off")
            key_length, value_length = _LENGTHS.unpack(header)
            if key_length <= 0 or value_length <= 0:
                raise _bad_record(file, offset, f"has the lengths {key_length} and {value_length}")
            end = offset + _LENGTHS.size + key_length + value_length
            if end > size and end > (size := os.fstat(file.fileno()).st_size):  # Records may have been added.
                raise _bad_record(file, offset, f"is cut off: it needs {end - offset} bytes and has {size - offset}")
            key, value = file.read(key_length), file.read(value_length)
            if len(value) < value_length:  # The file shrank after it was opened.
                raise _bad_record(file, offset, "is cut off")
            yield key.decode(errors="surrogateescape"), value
            offset = end


@contextmanager
def minidb_writer(path: str | os.PathLike[str]) -> Iterator[Callable[[str | bytes, bytes], None]]:
    """Give a function `put(key, value)`. The file is replaced when the block ends without an error."""
    with atomic_write(path) as file:

        def put(key: str | bytes, value: bytes) -> None:
            encoded = key.encode(errors="surrogateescape") if isinstance(key, str) else key
            if not isinstance(encoded, bytes) or not isinstance(value, bytes):
                found = f"{type(key).__name__} and {type(value).__name__}"
                raise TypeError(f"{path}: a record takes a str or bytes key and a bytes value, got {found}")
            # Caffe2 writes empty keys and values, but then can't read the file.
            if not (0 < len(encoded) <= MAX_BYTES and 0 < len(value) <= MAX_BYTES):
                raise ValueError(f"{path}: record {key!r} needs a key and a value of between 1 byte and 2 GB")
            file.write(_LENGTHS.pack(len(encoded), len(value)) + encoded)
            file.write(value)

        yield put


def write_minidb(path: str | os.PathLike[str], records: Iterable[tuple[str | bytes, bytes]]) -> None:
    """Replace the file atomically with these keys and values."""
    with minidb_writer(path) as put:
        for key, value in records:
            put(key, value)


def _bad_record(file: BinaryIO, offset: int, problem: str) -> FormatError:
    if offset > 0:
        return FormatError(f"{file.name} is damaged: the record at byte {offset} {problem}")
    cause = stray_file_at(file.name) or f"is damaged, or is not a minidb: its first record {problem}"
    return FormatError(f"{file.name} {cause}")
