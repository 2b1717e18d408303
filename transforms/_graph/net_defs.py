"""Queries on a plain NetDef that need no Graph, and the protocols of Nets and models."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeAlias, cast

from netbrew.ops._schema import is_gradient_type
from netbrew.proto import require_own
from netbrew.proto.arguments import make_argument
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._graph.nested import every_name, nested_names, nested_nets


class HasProto(Protocol):
    """A Net or a model."""

    def Proto(self) -> NetDef: ...


class Model(HasProto, Protocol):
    """The part of a ModelHelper that transforms use."""

    net: Any
    params: list[Any]
    weights: list[Any]
    biases: list[Any]
    _computed_params: list[Any]
    _frozen: set[str]
    _own_state: set[str]
    _losses: list[str]
    _parameters_info: dict[Any, Any]
    init_params: bool
    param_to_grad: dict[Any, Any]
    grad_map: dict[Any, Any]

    def InitProto(self) -> NetDef: ...

    def AddParameter(self, param: str, tags: str | None = None) -> None: ...

    def _rename_parameter(self, old: str, new: str) -> None: ...


NetLike: TypeAlias = NetDef | HasProto


def as_model(net: object) -> Model | None:
    """The net itself, if it is a model."""
    return cast(Model, net) if hasattr(type(net), "InitProto") else None


def names_of(blobs: Any) -> list[str]:
    """The names of one blob or several."""
    return list(map(str, blobs)) if isinstance(blobs, Iterable) and not isinstance(blobs, str) else [str(blobs)]


def proto_of(net: object, role: str = "the net") -> NetDef:
    """The NetDef itself, or that of a Net or a model."""
    found = cast(HasProto, net).Proto() if hasattr(net, "Proto") else net
    require_own(found, role)
    if not isinstance(found, NetDef):
        raise TypeError(f"{role} must be a NetDef, a Net or a model, not a {type(net).__name__}")
    return found


def unscoped_operator(op_type: str, inputs: Iterable[str], outputs: Iterable[str], **arguments: object) -> OperatorDef:
    """An OperatorDef with these arguments. Unlike CreateOperator, this ignores the current scopes."""
    op_def = OperatorDef(type=op_type, input=inputs, output=outputs)
    for name, value in arguments.items():
        op_def.arg.add().CopyFrom(make_argument(name, value))  # `extend` would serialize a weight on the way
    return op_def


def every_operator(net_def: NetDef) -> Iterator[OperatorDef]:
    """The net's operators, and those of the nets nested in it."""
    for op_def in net_def.op:
        yield op_def
        for nested in nested_nets(op_def):
            yield from every_operator(nested)


def written_blobs(net_def: NetDef | None) -> set[str]:
    """The outputs of the net's own operators, such as the blobs that an init net fills."""
    return {name for op_def in net_def.op for name in op_def.output} if net_def else set()


def mentioned_blobs(*net_defs: NetDef) -> set[str]:
    """The inputs and outputs of these nets' operators, at any depth."""
    return {name for net_def in net_defs for op_def in net_def.op for name in every_name(op_def)}


def is_gradient(op_def: OperatorDef) -> bool:
    """Whether it is a gradient operator. Old files mark none, so the type counts too."""
    return op_def.is_gradient_op or is_gradient_type(str(op_def.type))


def is_check(op_def: OperatorDef) -> bool:
    """Whether it only watches a blob, as those of `find_nans` do, and so doesn't count as a use of it."""
    return op_def.type == "EnforceFinite"


def signature_of(op_def: OperatorDef) -> tuple[Any, ...]:
    """A key of all that decides whether an operator is valid. The names of its blobs don't."""
    arguments = [(argument.name, hash(argument.SerializeToString())) for argument in op_def.arg[:]]
    return op_def.type, len(op_def.input), len(op_def.output), *arguments


def free_inputs(operators: Iterable[OperatorDef], nested: bool = False) -> list[str]:
    """The blobs that these operators, and with `nested` their nets, read before writing them, in order of first use."""
    written: set[str] = set()
    free: dict[str, None] = {}
    for op_def in operators:
        reads, writes = nested_names(op_def) if nested and op_def.arg else ([], [])
        free.update((name, None) for name in op_def.input[:] + reads if name not in written)
        written.update(op_def.output, writes)
    return list(free)


def arguments_of(net_def: NetDef, init_net: NetDef | None) -> list[str]:
    """What a list of arrays is fed to: the net's external inputs, or else what it reads and the init net lacks."""
    if net_def.external_input:
        return list(net_def.external_input)
    filled = written_blobs(init_net)
    return [name for name in free_inputs(net_def.op, nested=True) if name not in filled]


def results_of(net_def: NetDef) -> list[str]:
    """The net's external outputs; or, if it declares none, the blobs that it writes and leaves alone."""
    return list(net_def.external_output) or unread_outputs(net_def)


def unread_outputs(net_def: NetDef) -> list[str]:
    """Each operator's first output, if it is left as it is. Others are by-products, like Dropout's mask."""
    unread: dict[str, None] = {}
    for op_def in itertools.filterfalse(is_check, net_def.op):
        reads, writes = nested_names(op_def)
        for name in (*op_def.input, *op_def.output, *reads, *writes):
            unread.pop(name, None)
        inner = [name for net in nested_nets(op_def) for name in unread_outputs(net) if name in writes]
        unread.update(dict.fromkeys(inner or op_def.output[:1]))
    return list(unread)
