"""safetensors files: a JSON header, and then the tensors' bytes with no gaps. They are mapped, and written as a stream.

The `safetensors` package copies each tensor that it reads, and holds all those that it writes.
"""

from __future__ import annotations

import functools
import json
import math
import os
import stat
import struct
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from netbrew.proto._diagnosis import stray_file
from netbrew.proto._mapped import MappedFile, Pages
from netbrew.proto._system import NO_WAITING, open_descriptor, read_at
from netbrew.proto.errors import FormatError
from netbrew.proto.limits import MAX_RANK
from netbrew.proto.quantized import quantization_of

METADATA = "__metadata__"
_QUANTIZED = "netbrew.quantized."  # before a tensor's name, the key of its scale and zero point in the metadata
_LENGTH = struct.Struct("<Q")
_MAX_HEADER = 100_000_000  # bytes, as in other readers
_ALIGNMENT = 64
_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "I64": np.int64,
    "I32": np.int32,
    "I16": np.int16,
    "I8": np.int8,
    "U16": np.uint16,
    "U8": np.uint8,
    "BOOL": np.bool_,
}
_CODES = {np.dtype(type): code for code, type in _TYPES.items()}


class LazyTensor(NamedTuple):
    """A tensor whose contents are fetched only when they are needed."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], NDArray[Any]]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _Entry(NamedTuple):
    start: int  # from the end of the header
    end: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | str  # the file's code, for a type that tensors can't have


def fits_safetensors(dtype: np.dtype[Any]) -> bool:
    """Whether such a file can hold this element type."""
    return dtype in _CODES or quantization_of(dtype) is not None


def safetensors_chunks(tensors: Mapping[str, LazyTensor], **metadata: str) -> Iterator[bytes | memoryview]:
    """The bytes of a file of these tensors. Each is read as its turn comes, so drop a chunk before asking for the next.

    The format allows no padding. So the tensors whose sizes keep the alignment best come first.
    """
    order = sorted(tensors, key=lambda name: -math.gcd(tensors[name].nbytes, _ALIGNMENT))
    header: dict[str, Any] = {}
    end = 0
    for name in order:
        shape, dtype, _ = tensors[name]
        if name == METADATA or not fits_safetensors(dtype) or len(shape) > MAX_RANK:
            raise FormatError(f'a safetensors file can\'t hold "{name}", which is {dtype} of shape {shape}')
        if dtype.names:
            metadata[_QUANTIZED + name], dtype = dtype.names[0], dtype[0]
        start, end = end, end + tensors[name].nbytes
        header[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(({METADATA: metadata} if metadata else {}) | header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH.size + len(text)) % _ALIGNMENT)
    yield _LENGTH.pack(len(text)) + text
    for name in order:
        yield _bytes_of(name, tensors[name])


def _bytes_of(name: str, tensor: LazyTensor) -> memoryview:
    array = tensor.read()
    if (array.shape, array.dtype) != tensor[:2]:
        raise FormatError(f'"{name}" changed its shape or type while it was being saved')
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class SafetensorsFile(Mapping[str, LazyTensor]):
    """An open file's tensors by name. They stay readable if the file is removed or replaced."""

    def __init__(self, path: str) -> None:
        self.name = path
        self._descriptor = open_descriptor(path, os.O_RDONLY | NO_WAITING)
        weakref.finalize(self, os.close, self._descriptor)
        self._status = os.fstat(self._descriptor)
        self._mappings: list[weakref.ref[_Mapping]] = []
        try:
            self._start, self._entries = self._read_header()
        except FormatError as error:
            raise FormatError(f"{path} {error}") from None

    @staticmethod
    def open(path: str | os.PathLike[str]) -> SafetensorsFile:
        """The file that is now at the path. Those who open it meanwhile share its header and its mappings."""
        found = _open_files.get(path := os.fspath(path))
        if found is None or _version(found._status) != _version(os.stat(path)):
            found = _open_files[path] = SafetensorsFile(path)
        return found

    def is_intact(self) -> bool:
        """Whether nobody has written into the file since it was opened."""
        now = os.fstat(self._descriptor)  # On Windows, the numbers that identify a file can change when it is renamed.
        return (now.st_size, now.st_mtime_ns) == (self._status.st_size, self._status.st_mtime_ns)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> LazyTensor:
        """A tensor that reads as a new array each time. That is mapped, and writing to it changes nothing else."""
        start, _, shape, dtype = self._entries[name]
        if isinstance(dtype, str):
            raise FormatError(f'{self.name}: "{name}" has the element type {dtype!s:.20}, which netbrew lacks')
        return LazyTensor(shape, dtype, functools.partial(self._array, self._start + start, shape, dtype))

    def _array(self, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        if 0 in shape:
            return np.empty(shape, dtype)
        mapping = self._mapping_for(start)
        array = mapping.array(start, shape, dtype)
        weakref.finalize(array, mapping.let_go, array.pages)
        if dtype == np.bool_:  # any byte but 0 is true
            return np.asarray(np.asarray(array).view(np.uint8) != 0)
        return np.array(array) if start % dtype.itemsize else array

    def _mapping_for(self, start: int) -> _Mapping:
        """A mapping that hasn't yet given out the tensor at this byte. Each costs a file descriptor."""
        alive = [mapping for reference in self._mappings if (mapping := reference())]
        for mapping in alive:
            if mapping.reserve(start):
                return mapping
        with open(self._descriptor, "rb", buffering=0, closefd=False) as file:
            mapping = _Mapping(file, self)
        mapping.reserve(start)
        self._mappings = list(map(weakref.ref, [*alive, mapping]))
        return mapping

    def _read_header(self) -> tuple[int, dict[str, _Entry]]:
        if not stat.S_ISREG(self._status.st_mode):
            raise FormatError("is not a regular file")
        size, head = self._status.st_size, read_at(self._descriptor, 1024, 0)
        if size <= _LENGTH.size:
            raise FormatError("is cut off" if size else "is empty")
        if head[_LENGTH.size] != ord("{"):
            raise FormatError(stray_file(head) or "is not a safetensors file")
        [length] = _LENGTH.unpack_from(head)
        if length > _MAX_HEADER:
            raise FormatError(f"claims a header of {length:,} bytes, and the limit is {_MAX_HEADER:,}")
        if (start := _LENGTH.size + length) > size:
            raise FormatError(f"is cut off: it has {size:,} bytes, and its header alone has {start:,}")
        entries, data_size = _parse(read_at(self._descriptor, length, _LENGTH.size))
        if size < start + data_size:
            raise FormatError(f"is cut off: it has {size:,} of its {start + data_size:,} bytes")
        if size > start + data_size:
            raise FormatError(f"has {size - start - data_size:,} bytes after its last tensor")
        return start, entries


class _Mapping(MappedFile):
    """A mapping that gives out each tensor once. It keeps the file open for as long as any of those is in use."""

    def __init__(self, file: Any, owner: SafetensorsFile) -> None:
        super().__init__(file)
        self._owner = owner
        self._reserved: dict[int, object] = {}

    def reserve(self, start: int) -> bool:
        """Whether this is the first request, on any thread, for the tensor at this byte."""
        request = object()
        return self._reserved.setdefault(start, request) is request

    def let_go(self, pages: Pages | None) -> None:
        """Free the memory of an array that is gone."""
        if pages:
            pages.release()


_open_files: weakref.WeakValueDictionary[str, SafetensorsFile] = weakref.WeakValueDictionary()


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@functools.lru_cache(1)  # a net opens its file for each weight
def _parse(text: bytes) -> tuple[dict[str, _Entry], int]:
    """The header's entries, and the bytes of data that they cover."""
    try:
        header = json.loads(text.decode(), object_pairs_hook=_without_repeats)
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(f"has a damaged header: {error!s:.200}") from None
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise FormatError(f"has a damaged header: {METADATA} must hold strings by name")
    entries = {name: _entry(name, fields, metadata.get(_QUANTIZED + name)) for name, fields in header.items()}
    covered = 0
    for name in sorted(entries, key=lambda name: entries[name][:2]):
        if entries[name].start != covered:
            raise _damaged(name, "overlaps another tensor" if entries[name].start < covered else "follows a gap")
        covered = entries[name].end
    return entries, covered


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise _damaged(name, "is listed twice")
        found[name] = value
    return found


def _entry(name: str, fields: object, quantization: str | None) -> _Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, end]}:
            if len(shape) > MAX_RANK:
                raise _damaged(name, f"has {len(shape):,} axes, and the limit is {MAX_RANK}")
        case _:
            raise _damaged(name, "needs a dtype, a shape and two data_offsets")
    if not all(type(number) is int and 0 <= number < 2**63 for number in (*shape, start, end)) or start > end:
        raise _damaged(name, "has impossible sizes or offsets")
    if math.prod(size or 1 for size in shape) >= 2**56:  # NumPy bounds an empty array's other axes too
        raise _damaged(name, f"has the impossible shape {tuple(shape)}")
    if code not in _TYPES:
        return _Entry(start, end, tuple(shape), code)
    dtype = np.dtype(_TYPES[code])
    if (needed := math.prod(shape) * dtype.itemsize) != end - start:
        raise _damaged(name, f"has {end - start:,} bytes, but {dtype} of shape {tuple(shape)} takes {needed:,}")
    if quantization is not None and not quantization_of(dtype := np.dtype([(quantization, dtype)])):
        raise _damaged(name, "has no valid scale and zero point")
    return _Entry(start, end, tuple(shape), dtype)


def _damaged(name: str, problem: str) -> FormatError:
    return FormatError(f"has a damaged header: {json.dumps(name[:200])} {problem}")
