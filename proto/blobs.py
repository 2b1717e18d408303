"""Blobs to and from the database records that Caffe2's Save writes and its Load reads."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, EncodeError
from numpy.typing import NDArray

from netbrew.proto._arrays import plain_array
from netbrew.proto._repeated import extend_integers
from netbrew.proto.caffe2_pb2 import CPU, BlobProto, QTensorProto, TensorProto
from netbrew.proto.errors import FormatError
from netbrew.proto.quantized import Quantization, quantization_of, quantized_type
from netbrew.proto.tensors import Segment, data_type_of, join_segments, numpy_to_tensor, read_segment

__all__ = ["DEFAULT_CHUNK_SIZE", "Blob", "blob_name", "blob_to_records", "records_to_blobs"]

# A tensor, a string, or any other kind of blob (a counter, a database reader) as its undecoded message.
Blob = NDArray[Any] | bytes | BlobProto

DEFAULT_CHUNK_SIZE = 1_000_000
_TENSOR, _QUANTIZED, _STRING = "Tensor", "Int8TensorCPU", "std::string"
_CHUNK_MARK = "#%"
_CHUNK_SUFFIX = re.compile(rf"{_CHUNK_MARK}\d+\Z")


def blob_name(key: str) -> str:
    """The blob that a record belongs to: its key without the chunk number."""
    return _CHUNK_SUFFIX.sub("", key)


def blob_to_records(
    name: str, value: Blob, chunk_size: int = 0, *, bfloat16: bool = False
) -> Iterator[tuple[str, bytes]]:
    """Yield a blob's keys and serialized BlobProtos.

    A tensor is cut into chunks of `chunk_size` elements. As in Caffe2, 0 means the default and -1 means one chunk.
    With `bfloat16`, float32 tensors are rounded to half their size. A quantized tensor is never cut.
    """
    if not name or _CHUNK_MARK in name:
        raise ValueError(f'Blob "{name}" can\'t be saved: a name must not be empty or contain "{_CHUNK_MARK}"')
    if chunk_size < -1:
        raise ValueError(f'Blob "{name}": chunk_size must be positive, 0 or -1, got {chunk_size}')
    try:
        yield from _records(name, value, chunk_size, bfloat16)
    except (EncodeError, FormatError):
        fix = "; give a smaller chunk_size" * (isinstance(value, np.ndarray) and not value.dtype.names)
        raise FormatError(f"Blob \"{name}\" can't be saved: a record is over protobuf's limit of 2 GB{fix}") from None


def _records(name: str, value: Blob, chunk_size: int, bfloat16: bool) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, bytes):
        yield name, BlobProto(name=name, type=_STRING, content=value).SerializeToString()
    elif isinstance(value, BlobProto):
        renamed = BlobProto()
        renamed.CopyFrom(value)
        renamed.name = name
        yield name, renamed.SerializeToString()
    elif isinstance(value, np.ndarray) and (quantization := quantization_of(value.dtype)):
        whole = _to_qtensor(name, value, quantization)
        yield name, BlobProto(name=name, type=_QUANTIZED, qtensor=whole).SerializeToString()
    elif isinstance(value, np.ndarray):
        flat = plain_array(value).reshape(-1)
        extent = max(flat.size, 1)  # An empty tensor still has a chunk, for its shape and type.
        step = extent if chunk_size == -1 else chunk_size or DEFAULT_CHUNK_SIZE
        for index, begin in enumerate(range(0, extent, step)):
            chunk = _chunk(name, Segment(value.shape, begin, flat[begin : begin + step]), bfloat16)
            yield f"{name}{_CHUNK_MARK}{index}", BlobProto(name=name, type=_TENSOR, tensor=chunk).SerializeToString()
    else:
        raise TypeError(f'Blob "{name}" can\'t be saved: it holds a {type(value).__name__}')


def records_to_blobs(
    records: Iterable[tuple[str, bytes]], source: str, wanted: Callable[[str], bool] | None = None
) -> dict[str, Blob]:
    """Decode records, whose chunks may come in any order, into blobs by name.

    Blobs whose names `wanted` turns down are skipped unparsed. `source` names the database in errors.
    """
    blobs: dict[str, Blob] = {}
    chunks: dict[str, list[Segment]] = {}
    for key, data in records:
        name = blob_name(key)
        if wanted is not None and not wanted(name):
            continue
        with _naming(source, name):
            blob = _parse(data)
            if name in blobs or (name in chunks and blob.type != _TENSOR):
                raise FormatError("it is stored twice")
            if blob.type == _TENSOR:
                chunks.setdefault(name, []).append(read_segment(blob.tensor))
            elif blob.type == _QUANTIZED:
                blobs[name] = _from_qtensor(blob.qtensor)
            else:
                blobs[name] = blob.content if blob.type == _STRING else blob
    for name in list(chunks):
        with _naming(source, name):
            blobs[name] = join_segments(chunks.pop(name))  # Popped, so that only one tensor is ever held twice.
    return blobs


def _chunk(name: str, segment: Segment, bfloat16: bool) -> TensorProto:
    values = segment.values
    if bfloat16 and values.dtype.type is np.float32:
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, data_format=TensorProto.FMT_BFLOAT16)
        tensor.raw_data = _to_bfloat16(values.astype(np.float32)).tobytes()
    else:
        try:
            tensor = numpy_to_tensor(values, name)
        except TypeError as error:
            raise TypeError(f'Blob "{name}" can\'t be saved: {error}') from None
        if tensor.data_type == TensorProto.FLOAT:
            tensor.data_format = TensorProto.FMT_PROTOBUF  # Spelt out, so that files match Caffe2's byte for byte.
    tensor.dims[:] = segment.shape
    tensor.segment.begin, tensor.segment.end = segment.begin, segment.begin + values.size
    tensor.device_detail.device_type = CPU
    return tensor


def _to_qtensor(name: str, value: NDArray[Any], quantization: Quantization) -> QTensorProto:
    scale, zero_point, storage = quantization
    tensor = QTensorProto(name=name, dims=value.shape, scale=scale, bias=zero_point, precision=8, is_signed=False)
    tensor.data_type = data_type_of(storage)
    extend_integers(tensor.data, value.view(storage))
    return tensor


def _from_qtensor(tensor: QTensorProto) -> NDArray[Any]:
    raw = join_segments(
        [read_segment(TensorProto(dims=tensor.dims, data_type=tensor.data_type, int32_data=tensor.data))]
    )
    if tensor.is_multiparam or not tensor.bias.is_integer():
        raise FormatError("a quantized tensor must have one scale, and one whole number as its zero point")
    try:
        return raw.view(quantized_type(tensor.scale, int(tensor.bias), raw.dtype))
    except ValueError as error:
        raise FormatError(str(error)) from None


def _to_bfloat16(values: NDArray[np.float32]) -> NDArray[np.uint16]:
    """Round to the upper 16 bits, ties away from zero. NaNs are made plain first, or some would round to numbers."""
    bits = np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32)
    return ((bits + 0x8000) >> 16).astype("<u2")


def _parse(data: bytes) -> BlobProto:
    try:
        blob = BlobProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise FormatError("its record is damaged, or is not a saved blob") from None
    if not blob.type or (blob.type == _TENSOR and not blob.HasField("tensor")):
        raise FormatError("its record is not a saved blob; is this a dataset rather than a checkpoint?")
    return blob


@contextmanager
def _naming(source: str, name: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f'{source}: blob "{name}": {error}') from None
