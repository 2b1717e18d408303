"""The nets nested in an operator's arguments, such as an If's branches, and the blobs that they use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from netbrew import ops
from netbrew.ops._schema import Nesting, parameters
from netbrew.proto import caffe2_pb2


class FixedPointCache:
    """The names that a search to a fixed point has found for one loop. Index it by operator, then by net, and so on.

    Each round of an outer loop's search repeats the inner ones. If those began afresh, the work would double with
    every level.
    """

    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        self._inner: defaultdict[int | None, FixedPointCache] = defaultdict(FixedPointCache)

    def __getitem__(self, position: int | None) -> FixedPointCache:
        return self._inner[position]


def nested_nets(op_def: caffe2_pb2.OperatorDef) -> list[caffe2_pb2.NetDef]:
    """The nets in the operator's arguments."""
    # Step nets see only their operator's inputs, and must stay as their ready-made gradient expects them.
    if op_def.type in ("RecurrentNetwork", "RecurrentNetworkGradient"):
        return []
    return [net for argument in op_def.arg[:] for net in ([argument.n] if argument.HasField("n") else argument.nets[:])]


def nested_names(op_def: caffe2_pb2.OperatorDef) -> tuple[list[str], list[str]]:
    """The outer blobs that the operator's nets read before writing them, and those that they write."""
    # The blobs that control flow lists are known to its nets by name too, and it may leave its outputs as they were.
    reads = dict.fromkeys(op_def.input if op_def.type == "Do" else ())
    writes = dict.fromkeys(op_def.output if op_def.type in ("If", "While", "Do") else ())
    for net in _sharing_blobs(op_def):
        own: dict[str, None] = {}
        for inner in net.op:
            inner_reads, inner_writes = nested_names(inner)
            reads.update((name, None) for name in (*inner.input, *inner_reads) if name not in own)
            own.update(dict.fromkeys((*inner.output, *inner_writes)))
        writes.update(own)
    return list(reads), list(writes)


def every_name(op_def: caffe2_pb2.OperatorDef) -> Iterator[str]:
    """All the blobs that the operator and its nets mention, shared or not."""
    yield from (*op_def.input, *op_def.output)
    for net in nested_nets(op_def):
        for inner in net.op:
            yield from every_name(inner)


def nesting_of(op_def: caffe2_pb2.OperatorDef) -> Nesting | None:
    """How a control-flow operator runs its nets."""
    describe = ops.find_operator(op_def.type).nesting
    return describe(op_def) if describe else None


def uses_workspace(type: str) -> bool:
    """Whether such operators may read and write blobs that they name nowhere, as Load does."""
    host = ops.find_operator(type).host if ops.is_operator(type) else None
    return host is not None and "workspace" in parameters(host)


def rename_nested(op_def: caffe2_pb2.OperatorDef, renames: Mapping[str, str]) -> None:
    """Rename blobs in those of the operator's nets that share the outer net's blobs."""
    for net in _sharing_blobs(op_def):
        lists = [names for inner in net.op for names in (inner.input, inner.output)]
        for names in (net.external_input, net.external_output, *lists):
            names[:] = [renames.get(name, name) for name in names]
        for inner in net.op:
            rename_nested(inner, renames)


def _sharing_blobs(op_def: caffe2_pb2.OperatorDef) -> list[caffe2_pb2.NetDef]:
    nets = nested_nets(op_def)
    return [] if nets and op_def.type in ("Do", "ControlFlowGradient") else nets  # those have blobs of their own
