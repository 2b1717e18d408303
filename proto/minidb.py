"""Caffe2's simplest database: a file of records, each two little-endian int32 lengths, a key and a value.

Keys are text here. Bytes of a key that are not UTF-8 travel as surrogate escapes, as they do in file names.

An append first writes a trailer beyond the place of its records, which says where the old ones end. Readers stop there.
Cutting the trailer off commits the new records, all at once.
"""

import contextlib
import errno
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from io import FileIO

from netbrew.proto._diagnosis import stray_file_at
from netbrew.proto._drafts import naming, require_writable
from netbrew.proto._locks import locked
from netbrew.proto._seals import MORE_FOLLOWS
from netbrew.proto._system import open_descriptor, read_at
from netbrew.proto.atomic import atomic_write
from netbrew.proto.errors import FormatError
from netbrew.proto.limits import MAX_BYTES

__all__ = ["append_minidb", "minidb_writer", "read_minidb", "write_minidb"]

_LENGTHS = struct.Struct("<ii")
_TRAILER = struct.Struct("<16sQQ")  # the mark, the end of the committed records, and its own offset
_TRAILER_MARK = b"\0netbrew append\0"
_BLOCK_BYTES = 1 << 14

# By path, an offset up to which this process has found whole records. It is a hint, since the file may have changed.
_checked: dict[str, int] = {}


def read_minidb(path: str | os.PathLike[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each key and value in the order written, with one record in memory at a time."""
    with naming(path), FileIO(path, opener=open_descriptor) as file:
        start = 0
        while (end := _committed_end(file)) > start:  # Records may have been added.
            span = _Span(file, end)
            for offset, key_length, value_length in span.headers(start):
                key = span.read(offset + _LENGTHS.size, key_length)
                if len(value := span.read(offset + _LENGTHS.size + key_length, value_length)) < value_length:
                    raise _bad_record(file, offset, "is cut off")  # The file shrank after it was opened.
                yield key.decode(errors="surrogateescape"), value.removeprefix(MORE_FOLLOWS)
            start = end


@contextlib.contextmanager
def minidb_writer(path: str | os.PathLike[str]) -> Iterator[Callable[[Iterable[tuple[str | bytes, bytes]]], None]]:
    """Give a function that adds records. The file is replaced when the block ends without an error."""
    size = 0
    with atomic_write(path) as file:

        def add(records: Iterable[tuple[str | bytes, bytes]]) -> None:
            nonlocal size
            size += sum(map(file.write, _encoded(records, path)))
            file.flush()  # A child that is forked between two calls would write the buffer again.

        yield add
    _checked[os.path.realpath(path)] = size


def write_minidb(path: str | os.PathLike[str], records: Iterable[tuple[str | bytes, bytes]]) -> None:
    """Replace the file atomically with these keys and values."""
    with minidb_writer(path) as add:
        add(records)


def append_minidb(path: str | os.PathLike[str], records: Iterable[tuple[str | bytes, bytes]]) -> None:
    """Add all of the records or none, even if the process is killed. Writers take turns. A missing file is created."""
    parts, name, target = list(_encoded(records, path)), os.fspath(path), os.path.realpath(path)
    require_writable(name)
    with naming(name), locked(target, name) as file:
        kept = start = _committed_end(file)
        _require_whole(file, start)
        end = start + sum(map(len, parts))
        place = end + -end % _TRAILER.size  # within one page, so that a kill can't tear it
        try:
            file.truncate(start)  # what a killed writer left
            file.seek(place)
            if file.write(_TRAILER.pack(_TRAILER_MARK, start, place)) != _TRAILER.size:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            with open(file.fileno(), "wb", closefd=False) as buffered:
                buffered.seek(start)
                buffered.writelines(parts)
            os.fsync(file.fileno())
            kept = end
        finally:
            file.truncate(kept)
        _checked[target] = end


def _encoded(records: Iterable[tuple[str | bytes, bytes]], path: str | os.PathLike[str]) -> Iterator[bytes]:
    for key, value in records:
        encoded = key.encode(errors="surrogateescape") if isinstance(key, str) else key
        if not isinstance(encoded, bytes) or not isinstance(value, bytes):
            found = f"{type(key).__name__} and {type(value).__name__}"
            raise TypeError(f"{path}: a record takes a str or bytes key and a bytes value, got {found}")
        # Caffe2 writes empty keys and values, but then can't read the file.
        if not (0 < len(encoded) <= MAX_BYTES and 0 < len(value) <= MAX_BYTES):
            raise ValueError(f"{path}: record {key!r} needs a key and a value of between 1 byte and 2 GB")
        yield _LENGTHS.pack(len(encoded), len(value)) + encoded
        yield value


def _committed_end(file: FileIO) -> int:
    while True:
        before = os.fstat(file.fileno())
        place = max(before.st_size - _TRAILER.size, 0)
        if len(tail := _read_fully(file, place, _TRAILER.size)) == _TRAILER.size:
            mark, end, own_place = _TRAILER.unpack(tail)
            if (mark, own_place) == (_TRAILER_MARK, place):
                return int(end)
        if _version(os.fstat(file.fileno())) == _version(before):  # No commit came between.
            return before.st_size


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_ctime_ns, status.st_mtime_ns  # On Windows, ctime is the time of creation.


def _require_whole(file: FileIO, end: int) -> None:
    """Refuse a file whose last record is cut off, since it would swallow the new ones."""
    if 0 < (start := _checked.get(str(file.name), 0)) <= end:
        with contextlib.suppress(FormatError):
            for _ in _Span(file, end).headers(start):
                pass
            return
    for _ in _Span(file, end).headers(0):
        pass


class _Span:
    """A file up to the end of its committed records. Reading ahead stops there, as what follows may yet change."""

    def __init__(self, file: FileIO, end: int) -> None:
        self._file, self._end = file, end
        self._block, self._start = b"", 0

    def read(self, offset: int, count: int) -> bytes:
        if not 0 <= offset - self._start <= len(self._block) - count:
            self._start = offset
            self._block = _read_fully(self._file, offset, min(max(count, _BLOCK_BYTES), self._end - offset))
        return self._block[offset - self._start : offset - self._start + count]

    def headers(self, offset: int) -> Iterator[tuple[int, int, int]]:
        """The offset and the two lengths of each record from this offset on."""
        file, end, value_length = self._file, self._end, 0
        while offset < end:
            if len(header := self.read(offset, _LENGTHS.size)) < _LENGTHS.size:
                raise _bad_record(file, offset, "is cut off")
            key_length, value_length = _LENGTHS.unpack(header)
            if key_length <= 0 or value_length <= 0:
                raise _bad_record(file, offset, f"has the lengths {key_length} and {value_length}")
            if (size := _LENGTHS.size + key_length + value_length) > end - offset:
                raise _bad_record(file, offset, f"is cut off: it needs {size} bytes and has {end - offset}")
            yield offset, key_length, value_length
            offset += size
        if self.read(end - value_length, min(value_length, len(MORE_FOLLOWS))) == MORE_FOLLOWS:
            raise FormatError(f"{file.name} is cut off: the records after byte {end} are missing")


def _read_fully(file: FileIO, offset: int, count: int) -> bytes:
    """Read without the file's position, which a forked child shares."""
    data = read_at(file.fileno(), count, offset)
    while len(data) < count and (more := read_at(file.fileno(), count - len(data), offset + len(data))):
        data += more  # One call reads less than 2 GB.
    return data


def _bad_record(file: FileIO, offset: int, problem: str) -> FormatError:
    if offset > 0:
        return FormatError(f"{file.name} is damaged: the record at byte {offset} {problem}")
    cause = stray_file_at(str(file.name)) or f"is damaged, or is not a minidb: its first record {problem}"
    return FormatError(f"{file.name} {cause}")
