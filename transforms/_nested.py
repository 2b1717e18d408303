"""Blobs that an operator doesn't list: above all, those of the nets in its arguments, such as an If's branches."""

from __future__ import annotations

from netbrew import ops
from netbrew.ops._slots import parameters
from netbrew.proto import caffe2_pb2


def nested_nets(op_def: caffe2_pb2.OperatorDef) -> list[caffe2_pb2.NetDef]:
    # Step nets see only their operator's inputs, and must stay as their ready-made gradient expects them.
    if op_def.type in ("RecurrentNetwork", "RecurrentNetworkGradient"):
        return []
    return [net for argument in op_def.arg[:] for net in ([argument.n] if argument.HasField("n") else argument.nets[:])]


def nested_names(op_def: caffe2_pb2.OperatorDef) -> tuple[list[str], list[str]]:
    """The outer blobs that the operator's nets read before writing them, and those that they write."""
    reads: dict[str, None] = {}
    writes: dict[str, None] = {}
    for net in _sharing_blobs(op_def):
        own: dict[str, None] = {}
        for inner in net.op:
            inner_reads, inner_writes = nested_names(inner)
            reads.update((name, None) for name in (*inner.input, *inner_reads) if name not in own)
            own.update(dict.fromkeys((*inner.output, *inner_writes)))
        writes.update(own)
    return list(reads), list(writes)


def uses_workspace(type: str) -> bool:
    """Whether such operators may read and write blobs that they name nowhere, as Load does."""
    host = ops.find_operator(type).host if ops.is_operator(type) else None
    return host is not None and "workspace" in parameters(host)


def rename_nested(op_def: caffe2_pb2.OperatorDef, old: str, new: str) -> None:
    for net in _sharing_blobs(op_def):
        lists = [names for inner in net.op for names in (inner.input, inner.output)]
        for names in (net.external_input, net.external_output, *lists):
            names[:] = [new if name == old else name for name in names]
        for inner in net.op:
            rename_nested(inner, old, new)


def _sharing_blobs(op_def: caffe2_pb2.OperatorDef) -> list[caffe2_pb2.NetDef]:
    nets = nested_nets(op_def)
    return [] if nets and op_def.type == "Do" else nets  # Do's net has a workspace of its own
