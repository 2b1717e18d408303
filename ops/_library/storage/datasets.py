"""Opening a database, and reading batches of examples from it."""

from __future__ import annotations

import numpy as np
from google.protobuf.message import DecodeError

from netbrew.ops._library.storage.database import Database, DBReader, Record, Workspace
from netbrew.ops.kit import (
    OPAQUE,
    Array,
    DataError,
    OperatorError,
    Refused,
    Spec,
    ValuesNeeded,
    no_gradient,
    operator,
)
from netbrew.proto import FormatError, caffe2_pb2, tensor_to_numpy


@operator(
    outputs="reader",
    pure=False,
    host=lambda db, db_type, num_shards, shard_id: DBReader(Database(db_type, db), num_shards, shard_id),
    gradient=no_gradient,
    samples=[
        Refused(db="examples", says='not "leveldb"'),
        Refused(db="ex\0mples", db_type="minidb", says="null character"),
        Refused(db="examples", db_type="minidb", num_shards=2, shard_id=2, says="below num_shards=2"),
    ],
)
def CreateDB(*, db: str, db_type: str = "leveldb", num_shards: int = 1, shard_id: int = 0) -> Spec:
    """A reader of the "minidb" or "lmdb" at the path `db`. It takes every `num_shards`th record from `shard_id` on."""
    return Spec((), OPAQUE)


@operator(
    outputs="exists",
    pure=False,
    gradient=no_gradient,
    samples=[Refused(db_name="examples", db_type="rocksdb", says='not "rocksdb"')],
)
def DBExists(*, db_name: str, db_type: str, absolute_path: bool = False) -> Spec:
    """Whether there is a database at `db_name`, a path that is taken as Save takes `db`."""
    return Spec((), np.bool_)


@DBExists.on_host
def _(workspace: Workspace, db_name: str, db_type: str, absolute_path: bool) -> Array:
    return np.array(Database.within(workspace, db_type, db_name, absolute_path).exists())


@operator(
    outputs="Y *Ys",
    types={},
    pure=False,
    gradient=no_gradient,
    samples=[Refused((2,), batch_size=4, says="CreateDB")],
)
def TensorProtosDBInput(reader: Spec, *, batch_size: int = 0) -> list[Spec]:
    """Stacks the reader's next `batch_size` records, each a TensorProtos with one tensor for each output.

    After the last record comes the first. With `batch_size` 0 it gives one record's tensors, with no batch axis.
    """
    raise ValuesNeeded("the shapes are in the database")


@TensorProtosDBInput.on_host
def _(reader: object, batch_size: int, op: caffe2_pb2.OperatorDef) -> list[Array]:
    reader = as_reader(reader, op.input[0])
    if batch_size < 0:
        raise OperatorError(f"batch_size must not be negative, but is {batch_size}")
    records, source = reader.take(batch_size or 1), reader.database.name
    examples = [_tensors(record, source, len(op.output)) for record in records]
    for (key, _), example in zip(records, examples, strict=True):
        for name, tensor, first in zip(op.output, example, examples[0], strict=True):
            if (tensor.dtype, tensor.shape) != (first.dtype, first.shape):
                raise DataError(
                    f'{source}: "{name}" is {first.dtype} {first.shape} in record "{records[0][0]}",'
                    f' but {tensor.dtype} {tensor.shape} in record "{key}"'
                )
    return [np.stack(column) for column in zip(*examples, strict=True)] if batch_size else examples[0]


def as_reader(value: object, name: str) -> DBReader:
    if not isinstance(value, DBReader):
        raise DataError(f'"{name}" is not a database reader', "Make one with CreateDB.")
    return value


def _tensors(record: Record, source: str, count: int) -> list[Array]:
    key, data = record
    try:
        tensors = [tensor_to_numpy(tensor) for tensor in caffe2_pb2.TensorProtos.FromString(data).protos]
    except (DecodeError, FormatError) as error:
        raise DataError(f'{source}: record "{key}" is not a valid TensorProtos: {error}') from None
    if len(tensors) != count:
        raise DataError(f'{source}: record "{key}" has {len(tensors)} tensors, but there are {count} outputs')
    return tensors
