"""How blobs that aren't tensors or strings are saved: under Caffe2's type names, so that it can load them."""

from __future__ import annotations

import re
import threading
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netbrew.ops._library.storage.database import Database, DBReader
from netbrew.ops._library.storage.index import KEYS, Index
from netbrew.proto import FormatError, numpy_to_tensor, tensor_to_numpy
from netbrew.proto.caffe2_pb2 import BlobProto, DBReaderProto

_READER, _MUTEX = "DBReader", "std::unique_ptr<std::mutex>"
_INDEX = "std::unique_ptr<caffe2::IndexBase>"
_LOCK_TYPE = type(threading.Lock())


def to_saved(name: str, value: object) -> Any:
    """A message for a mutex, an index or a reader. Anything else stays as it is."""
    if isinstance(value, _LOCK_TYPE):
        return BlobProto(type=_MUTEX, content=b"")
    if isinstance(value, Index):
        settings = b"%d %d" % (value.max_elements, value.is_frozen)
        return BlobProto(type=_INDEX, content=settings, tensor=numpy_to_tensor(value.keys()))
    if not isinstance(value, DBReader):
        return value
    database, (position, key) = value.database, value.upcoming()
    reader = DBReaderProto(name=name, source=database.name, db_type=database.db_type)
    # Caffe2 refuses a key for a minidb. It ignores the tensor, which holds what its message has no field for.
    if database.db_type == "lmdb" and key is not None and key.isascii():
        reader.key = key
    place = numpy_to_tensor(np.array([value.num_shards, value.shard_id, position], np.int64))
    return BlobProto(type=_READER, content=reader.SerializeToString(), tensor=place)


def from_saved(value: object) -> object:
    """The reverse. An unknown kind of blob stays a message, and so can be saved again."""
    if not isinstance(value, BlobProto):
        return value
    if value.type == _MUTEX:
        return threading.Lock()
    if value.type == _INDEX:
        return _index(value)
    return _reader(value) if value.type == _READER else value


def _index(saved: BlobProto) -> Index:
    settings = re.fullmatch(rb"([1-9]\d{0,18}) ([01])", saved.content)
    keys = tensor_to_numpy(saved.tensor) if saved.HasField("tensor") else None
    if settings is None or keys is None or keys.dtype not in KEYS:
        raise FormatError(f'the index "{saved.name}" is damaged')
    index = Index(keys.dtype, int(settings[1]))
    index.replace(keys, saved.name)
    index.is_frozen = settings[2] == b"1"
    return index


def _reader(saved: BlobProto) -> DBReader:
    try:
        reader = DBReaderProto.FromString(saved.content)
    except DecodeError:
        reader = None
    if reader is None or not all(isinstance(text, str) for text in (reader.db_type, reader.source, reader.key)):
        raise FormatError(f'the reader "{saved.name}" is damaged')
    database = Database(reader.db_type, reader.source)
    if saved.HasField("tensor"):
        place = tensor_to_numpy(saved.tensor)
        if place.shape != (3,) or place.dtype != np.int64 or place.min() < 0:
            raise FormatError(f'the position of the reader "{saved.name}" is damaged')
        return DBReader(database, *place.tolist())
    position = next((at for at, (key, _) in enumerate(database.read()) if key >= reader.key), 0)
    return DBReader(database, position=position)
