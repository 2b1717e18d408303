"""What a NetDef tells as it stands, with no Graph built over it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Protocol, TypeAlias, cast

from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._nested import nested_names, nested_nets


class HasProto(Protocol):
    def Proto(self) -> NetDef: ...


NetLike: TypeAlias = NetDef | HasProto


def proto_of(net: object, role: str = "the net") -> NetDef:
    """The NetDef itself, or that of a Net or a model."""
    found = cast(HasProto, net).Proto() if hasattr(net, "Proto") else net
    if not isinstance(found, NetDef):
        raise TypeError(f"{role} must be a NetDef, a Net or a model, not a {type(net).__name__}")
    return found


def every_operator(net_def: NetDef) -> Iterator[OperatorDef]:
    """Those of nested nets too."""
    for op_def in net_def.op:
        yield op_def
        for nested in nested_nets(op_def):
            yield from every_operator(nested)


def is_gradient(op_def: OperatorDef) -> bool:
    """Old files mark no gradient operator, so the type counts too."""
    return op_def.is_gradient_op or (str(op_def.type).endswith("Gradient") and op_def.type != "StopGradient")


def free_inputs(operators: Iterable[OperatorDef]) -> list[str]:
    """The blobs that these operators read before writing them, in order of first use."""
    written: set[str] = set()
    free: dict[str, None] = {}
    for op_def in operators:
        free.update((name, None) for name in op_def.input if name not in written)
        written.update(op_def.output)
    return list(free)


def results_of(net_def: NetDef) -> list[str]:
    """The net's external outputs; or, if it declares none, the blobs that it writes and leaves alone."""
    return list(net_def.external_output) or _unread(net_def)


def _unread(net_def: NetDef) -> list[str]:
    """Each operator's first output, if it is left as it is. Others are by-products, like Dropout's mask."""
    unread: dict[str, None] = {}
    for op_def in net_def.op:
        reads, writes = nested_names(op_def)
        for name in (*op_def.input, *op_def.output, *reads, *writes):
            unread.pop(name, None)
        inner = [name for net in nested_nets(op_def) for name in _unread(net) if name in writes]
        unread.update(dict.fromkeys(inner or op_def.output[:1]))
    return list(unread)
