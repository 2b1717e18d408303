"""Caffe2's drawing functions. `netbrew.transforms.show.draw` adds shapes, and keeps parameters out of the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._net_defs import NetLike, proto_of
from netbrew.transforms.show._flow import Flow, Step, Version
from netbrew.transforms.show._text import decoded, printable

if TYPE_CHECKING:
    from netbrew.transforms.show._graphviz import Drawing

__all__ = [
    "BLOB_STYLE",
    "OP_STYLE",
    "GetBlobNodeProducer",
    "GetOpNodeProducer",
    "GetPydotGraph",
    "GetPydotGraphMinimal",
]

Operators: TypeAlias = NetLike | Iterable[OperatorDef]
OpNodeProducer: TypeAlias = Callable[[OperatorDef, int], Any]
BlobNodeProducer: TypeAlias = Callable[..., Any]

OP_STYLE = {"shape": "box", "style": "rounded,filled", "color": "#3f74c9", "fillcolor": "#d3e3fd"}
BLOB_STYLE = {"shape": "octagon", "color": "#94a3b8"}


def GetOpNodeProducer(append_output: bool, **kwargs: Any) -> OpNodeProducer:
    """A function from an operator and its position to a `pydot.Node` with these attributes."""

    def produce(op: OperatorDef, op_id: int) -> Any:
        from netbrew.transforms.show._graphviz import pydot

        title = "/".join(decoded(part) for part in (op.name, op.type) if part) + f" (op#{op_id})"
        return pydot.Node(_quoted(title, *(op.output if append_output else ())), **kwargs)

    return produce


def GetBlobNodeProducer(**kwargs: Any) -> BlobNodeProducer:
    """A function from a node's name and label, both quoted already, to a `pydot.Node` with these attributes."""

    def produce(node_name: str, label: str) -> Any:
        from netbrew.transforms.show._graphviz import pydot

        return pydot.Node(node_name, label=label, **kwargs)

    return produce


def GetPydotGraph(
    operators_or_net: Operators,
    name: str | None = None,
    rankdir: str = "LR",
    op_node_producer: OpNodeProducer | None = None,
    blob_node_producer: BlobNodeProducer | None = None,
) -> Drawing:
    """A `pydot.Dot` with a node for each operator and for each version of each blob."""
    flow, graph, nodes = _operators(operators_or_net, name, rankdir, op_node_producer)
    from netbrew.transforms.show._graphviz import pydot

    produce = blob_node_producer or GetBlobNodeProducer(**BLOB_STYLE)
    blobs: dict[Version, Any] = {}
    for step in flow.steps:
        for version in (*step.inputs, *step.outputs):
            if version not in blobs:
                blobs[version] = produce(_quoted(f"blob {len(blobs)}"), label=_quoted(version.name))
                graph.add_node(blobs[version])
        for version in step.inputs:
            graph.add_edge(pydot.Edge(blobs[version], nodes[step]))
        for version in step.outputs:
            graph.add_edge(pydot.Edge(nodes[step], blobs[version]))
    return graph


def GetPydotGraphMinimal(
    operators_or_net: Operators,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
    op_node_producer: OpNodeProducer | None = None,
) -> Drawing:
    """A `pydot.Dot` of the operators alone. `minimal_dependency` leaves out each arrow that a longer path implies."""
    flow, graph, nodes = _operators(operators_or_net, name, rankdir, op_node_producer)
    from netbrew.transforms.show._graphviz import pydot

    ancestors: dict[Step, int] = {}  # a bit for each position
    for step in flow.steps:
        writers = dict.fromkeys(version.writer for version in step.inputs if version.writer)
        implied = 0
        for writer in writers:
            implied |= ancestors[writer]
        ancestors[step] = implied | sum(1 << writer.index for writer in writers)
        for writer in writers:
            if not (minimal_dependency and implied >> writer.index & 1):
                graph.add_edge(pydot.Edge(nodes[writer], nodes[step]))
    return graph


def _operators(
    source: Operators, name: str | None, rankdir: str, producer: OpNodeProducer | None
) -> tuple[Flow, Drawing, dict[Step, Any]]:
    from netbrew.transforms.show._graphviz import Drawing

    flow = Flow(NetDef(op=source) if isinstance(source, Iterable) else proto_of(source))
    graph = Drawing(_quoted(name or flow.net_def.name or "unnamed"), rankdir=rankdir)
    produce = producer or GetOpNodeProducer(False, **OP_STYLE)
    nodes = {step: produce(step.op, step.index) for step in flow.steps}
    for node in nodes.values():
        graph.add_node(node)
    return flow, graph, nodes


def _quoted(*lines: str) -> str:
    """A string of the DOT language, in which Graphviz would expand both backslashes and entities."""
    escapes = str.maketrans({"\\": "\\\\", '"': "&quot;", "&": "&amp;", "<": "&lt;", ">": "&gt;", ":": "&#58;"})
    return '"' + "\\n".join(printable(decoded(line))[:2000].translate(escapes) for line in lines) + '"'
