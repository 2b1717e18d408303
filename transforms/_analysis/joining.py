"""Putting a whole model into another net, under a prefix, as a teacher for distillation is."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._analysis.file_access import refuse_writes
from netbrew.transforms._analysis.roles import Roles
from netbrew.transforms._graph import (
    Builder,
    NetLike,
    NewWeight,
    NoInitialValue,
    TransformError,
    Value,
    is_gradient,
    mentioned_blobs,
    proto_of,
    rename_nested,
    results_of,
    sites,
    split_replica,
)

if TYPE_CHECKING:
    from netbrew.transforms._analysis.graph import Graph


def join(
    op: Builder, nets: tuple[NetLike, NetLike], prefix: str, inputs: Mapping[str, Value], *, train: bool = False
) -> list[Value]:
    """Add a pair, an init net and a net, with `prefix` before all its names, and return its outputs.

    `inputs` gives a value for each of its inputs. Its weights stay as they are, unless `train`.
    """
    graph, (init_net, net_def) = cast("Graph", op.graph), map(proto_of, nets)
    roles, prefix = Roles(net_def, init_net, inputs), prefix if split_replica(prefix)[0] else op.replica + prefix
    renames = {name: prefix + name for name in sorted({*mentioned_blobs(net_def, init_net), *roles})}
    _check(graph, net_def, init_net, roles, inputs, renames)
    if (init := graph.init_graph) is None:
        raise NoInitialValue(f'there is no init net to put the weights of net "{net_def.name}" in', "Pass init_net=.")

    weights = [name for name in roles if name not in inputs]
    made = init.at_end().include(_renamed(init_net, renames), {})
    for name in (name for name in weights if renames[name] in made):
        init.keep(made[renames[name]])
        if name in roles.uses.written or (train and roles[name] == "parameter"):
            graph.adopt(renames[name], NewWeight("state" if name in roles.uses.written else "parameter", True))
        else:
            graph.analysis.declared[renames[name]] = "constant"
    given = {renames[name]: op.Copy(value, outputs=renames[name]) for name, value in inputs.items()}
    held = op.include(_renamed(net_def, renames), given)
    for name in roles.uses.written.intersection(weights):
        graph.keep(held[renames[name]])

    outputs = [held.get(renames[name]) or graph.value(renames[name]) for name in results_of(net_def)]
    sources = (*inputs.values(), *(value for node in graph.upstream(*inputs.values()) for value in node.reads))
    if train or any(value.role == "parameter" for value in sources):
        return outputs
    return [op.StopGradient(value, outputs=f"{value.name}_fixed") for value in outputs]


def _check(
    graph: Graph, net_def: NetDef, init_net: NetDef, roles: Roles, inputs: Mapping[str, Value], renames: dict[str, str]
) -> None:
    for each, title in (init_net, "init net"), (net_def, "net"):
        refuse_writes(each, title, "Remove them before joining it.")
    if any(map(is_gradient, net_def.op)):
        raise TransformError(f'net "{net_def.name}" is a training net', "Join the pair that pair.save makes of it.")
    for name in (name for name in inputs if name not in roles):
        raise BlobError(f'net "{net_def.name}" has no input "{name}"', did_you_mean(name, roles.inputs))
    for name in (name for name in roles.inputs if name not in inputs):
        raise BlobError(f'net "{net_def.name}" needs a value for its input "{name}"', "Give one in inputs.")
    for name in (name for name in renames.values() if name in graph.names):
        raise TransformError(
            f'net "{net_def.name}" can\'t be joined, since "{name}" is in use', "Choose another prefix."
        )


def _renamed(net_def: NetDef, renames: Mapping[str, str]) -> NetDef:
    new = copy.deepcopy(net_def)
    for old, op_def in zip(net_def.op, new.op, strict=True):
        if op_def.type == "Load" and not any(argument.name == "source_blob_names" for argument in op_def.arg):
            op_def.arg.add(name="source_blob_names", strings=[name.encode() for name in old.output])
        op_def.input[:], op_def.output[:] = ([renames[name] for name in names] for names in (old.input, old.output))
        rename_nested(op_def, renames)
        if site := sites.find(net_def, old):
            sites.assign(new, op_def, site)
    return new
