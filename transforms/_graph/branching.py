"""Moving operators into an If."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._graph import sites
from netbrew.transforms._graph.errors import TransformError
from netbrew.transforms._graph.net_defs import unscoped_operator
from netbrew.transforms._graph.values import Node, Value

if TYPE_CHECKING:
    from netbrew.transforms._graph.dataflow import Dataflow


def move_into_if(graph: Dataflow, nodes: Sequence[Node], condition: Value, successor: Node) -> Node:
    """Replace the operators, which are in order, by an If that runs them just before `successor`."""
    moving = set(nodes)
    made = [value for node in nodes for value in node.writes]
    read = list(dict.fromkeys(value for node in nodes for value in node.reads if value.producer not in moving))
    graph._require_available([condition, *read], successor, "If")
    readers = {value: [node for node in value.readers if node not in moving] for value in made}
    for value, (first, *_) in ((value, nodes) for value, nodes in readers.items() if nodes):
        if first.position < successor.position:
            raise TransformError(f"{value.producer} can't move into an If after {first}, which reads {value}")
    if condition.producer in moving:
        raise TransformError(f"the condition {condition} can't be computed inside its own If")

    results = [value for value in made if readers[value] or graph.final.get(value.name) is value]
    body, captures, outer_names = _body(graph, nodes, read, results)
    finals = [value for value in results if graph.final.get(value.name) is value]
    for node in nodes:
        graph._order.remove(node)
        node.rewire((), {})

    branch = graph._add(unscoped_operator("If", [], [], then_net=body), [condition], [], successor)
    sites.nest(graph.net_def, body)
    captures = {**branch.captures, **captures}
    # Caffe2 orders operators by the blobs that they list, and the analysis of roles finds the updated ones there.
    branch.rewire((condition, *captures.values()), captures)
    branch.outputs = tuple(value for name, value in branch.effects.items() if name in captures)
    for value in results:
        for reader in readers[value]:
            reader._substitute(value, branch.effects[outer_names[value]])
    graph.final.update((value.name, branch.effects[outer_names[value]]) for value in finals)
    return branch


def _body(
    graph: Dataflow, nodes: Sequence[Node], read: Sequence[Value], results: Sequence[Value]
) -> tuple[NetDef, dict[str, Value], dict[Value, str]]:
    """The operators as a net, what it reads by name, and the name under which it leaves each result."""
    part = graph._open(NetDef(name=graph.fresh(f"{graph.net_def.name}_then")))
    captures: dict[str, Value] = {}
    twins: dict[Value, Value] = {}
    for value in read:
        name = graph.fresh(value.name) if value.name in captures else value.name  # two versions of one blob
        captures[name], twins[value] = value, part.value(name)
    for node in nodes:
        part._add_copy(node, twins)
    names: dict[Value, str] = {}
    part.final = {}
    for value in reversed(results):
        names[value] = twins[value].name = graph.fresh(value.name) if value.name in part.final else value.name
        part.final[names[value]] = twins[value]
    part.write(declare=False)
    return part.net_def, captures, names
