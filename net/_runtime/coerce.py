"""The forms in which a caller may give a blob's name, a net or a pair of nets."""

from __future__ import annotations

import os

from netbrew.ops import BlobError
from netbrew.proto import FormatError, caffe2_pb2, own_message, parse_net
from netbrew.proto.limits import check_nesting
from netbrew.transforms._graph import free_inputs


def blob_name(name: object) -> str:
    """A blob's name, from a string, its bytes, or a BlobReference."""
    if isinstance(name, bytes):
        return name.decode()
    if isinstance(name, str) or hasattr(name, "GetUnscopedName"):
        return str(name)
    raise TypeError(f"a blob is named by a string or a BlobReference, not by a {type(name).__name__}")


def net_name(net: object) -> str:
    """A net's name, from a string, a Net, a model, a NetDef or its bytes."""
    return net if isinstance(net, str) else str(net.Name()) if hasattr(net, "Name") else as_net_def(net).name


def as_net_def(net: object, role: str = "the given net") -> caffe2_pb2.NetDef:
    """A NetDef, from one, its bytes, a Net or a model. `role` names it in errors."""
    if isinstance(net, bytes):
        return parse_net(net, role) if net else caffe2_pb2.NetDef()
    net_def = own_message(net.Proto() if hasattr(net, "Proto") else net)
    if not isinstance(net_def, caffe2_pb2.NetDef):
        hint = " Read a file with netbrew.proto.load_net." if isinstance(net, str | os.PathLike) else ""
        raise TypeError(f"expected a Net, a NetDef or its bytes, not a {type(net).__name__}.{hint}")
    return net_def


def as_pair(init_net: object, predict_net: object) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """The two checked NetDefs. An init net may be no bytes at all, as Caffe2 writes one that has nothing to fill."""
    if isinstance(predict_net, bytes) and not predict_net:
        raise FormatError("the predict net is empty")
    init, predict = as_net_def(init_net, "the init net"), as_net_def(predict_net, "the predict net")
    check_nesting(predict, "the predict net")
    refuse_swapped(init, predict)
    return init, predict


def refuse_swapped(
    init: caffe2_pb2.NetDef,
    predict: caffe2_pb2.NetDef,
    init_name: str = "the init net",
    predict_name: str = "the predict net",
) -> None:
    if (read := set(free_inputs(init.op))) and not free_inputs(predict.op):
        for name in (name for op_def in predict.op for name in op_def.output if name in read):
            raise BlobError(f'{init_name} reads "{name}", which {predict_name} fills: they are probably swapped')
