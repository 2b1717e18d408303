"""Reading an exported predictor's database as a model. For any other database, the error says what it holds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from netbrew.net._runtime import Workspace
from netbrew.net.predictor import predictor_py_utils as entries
from netbrew.net.predictor_constants import predictor_constants as keys
from netbrew.ops import BlobError, Spec
from netbrew.ops._library import Database, DBReader
from netbrew.proto import FormatError, declarations, tensor_to_numpy
from netbrew.proto.atomic import atomic_read
from netbrew.proto.blobs import records_to_blobs
from netbrew.proto.caffe2_pb2 import BlobProto, NetDef, OperatorDef, TensorProtos
from netbrew.proto.limits import check_nesting
from netbrew.proto.metanet_pb2 import MetaNetDef
from netbrew.transforms._analysis import STORED
from netbrew.transforms._graph import fill_operators, free_inputs, written_blobs
from netbrew.transforms.show import counted, names_text, spec_text


def read_predictor(database: Database) -> tuple[NetDef, NetDef]:
    """An init net that holds the stored values, and the predict net. Of the file's operators, only Load is run."""
    return atomic_read(database.file, lambda: _nets(database))


def _nets(database: Database) -> tuple[NetDef, NetDef]:
    meta = _meta_net_def(database)
    found = [entry.key for entry in meta.nets if str(entry.key).startswith(keys.PREDICT_NET_TYPE)]
    if len(found) != 1:
        cause = f"{database.name} holds {counted(len(found), 'predictor')}"
        raise FormatError(f"{cause} ({names_text(found)}); pick one with load_from_db and GetNet" if found else cause)
    net, suffix = entries.GetNet(meta, found[0]), found[0].removeprefix(keys.PREDICT_NET_TYPE)
    check_nesting(net, database.name)
    inputs = list(entries.GetBlobs(meta, keys.INPUTS_BLOB_TYPE + suffix))
    outputs = list(entries.GetBlobs(meta, keys.OUTPUTS_BLOB_TYPE + suffix))
    net.external_input[:] = dict.fromkeys([*inputs, *net.external_input])
    net.external_output[:] = outputs or net.external_output[:]

    loading, filling = (
        entries.GetNet(meta, kind + suffix) or NetDef()
        for kind in (keys.GLOBAL_INIT_NET_TYPE, keys.PREDICT_INIT_NET_TYPE)
    )
    init_net = NetDef(name=f"{net.name or 'predict'}_init")
    for op in loading.op:
        is_of_this_file = op.type == "Load" and op.input == [keys.PREDICTOR_DBREADER]
        init_net.op.extend(_stored_values(op, database) if is_of_this_file else [op])
    # Exporters fill the outputs with zeros too, where they would pass for weights.
    read = {*free_inputs(net.op), *(name for op in filling.op for name in op.input)}
    unread = written_blobs(net).intersection(outputs) - read
    init_net.op.extend(op for op in filling.op if op.type != "ConstantFill" or not unread.issuperset(op.output))
    stored = dict.fromkeys((name for op in loading.op for name in op.output if name in read), STORED)
    declarations.record_roles(net, stored | dict.fromkeys(inputs, "input") | declarations.roles(net))
    return init_net, net


def _stored_values(load: OperatorDef, database: Database) -> Iterator[OperatorDef]:
    scratch = Workspace()
    scratch.create_blob(keys.PREDICTOR_DBREADER).set(DBReader(database))
    scratch.run(load)
    for name in list(scratch.blobs):
        if name not in (keys.PREDICTOR_DBREADER, keys.META_NET_DEF):
            try:
                yield from fill_operators(name, scratch.fetch_blob(name))
            except BlobError as error:
                raise error.at(f'{database.name}: the parameter "{name}"') from None
            scratch.remove_blob(name)


def _meta_net_def(database: Database) -> MetaNetDef:
    if not (first := next(database.read(), None)):
        raise FormatError(f"{database.name} is empty")
    if not _is_saved_blob(first[1]):  # A data set may be huge, so its first record must do.
        raise FormatError(f"{database.name} is {_described(*first)}, and holds no net")

    names: dict[str, None] = {}

    def is_meta(name: str) -> bool:
        names[name] = None
        return name == keys.META_NET_DEF

    stored = records_to_blobs(database.read(), database.name, is_meta).get(keys.META_NET_DEF)
    if stored is None:
        blobs = f"{counted(len(names), 'blob')} ({names_text(list(names), 4)})"
        raise FormatError(f"{database.name} is a checkpoint of {blobs}, and holds no net; the operator Load reads it")
    with contextlib.suppress(DecodeError, UnicodeDecodeError):
        if isinstance(stored, bytes):
            return MetaNetDef.FromString(stored)
    raise FormatError(f'{database.name} is an exported predictor, but its "{keys.META_NET_DEF}" is damaged')


def _is_saved_blob(value: bytes) -> bool:
    try:
        return bool(BlobProto.FromString(value).type)
    except (DecodeError, UnicodeDecodeError):
        return False


def _described(key: str, value: bytes) -> str:
    with contextlib.suppress(DecodeError, UnicodeDecodeError, FormatError):
        if tensors := [tensor_to_numpy(tensor) for tensor in TensorProtos.FromString(value).protos]:
            specs = ", ".join(spec_text(Spec(tensor.shape, tensor.dtype)) for tensor in tensors)
            return f"a data set, whose first example has {counted(len(tensors), 'tensor')} ({specs})"
    size = counted(len(value), "byte")
    return f"a database of neither blobs nor examples, whose first record, {key!r:.60}, has {size}"
