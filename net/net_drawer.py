"""Caffe2's drawing functions. `netbrew.transforms.show.draw` adds shapes, and keeps parameters out of the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms import Graph, Node, Value
from netbrew.transforms._graph import NetLike, proto_of
from netbrew.transforms.show import decoded, printable

if TYPE_CHECKING:
    from netbrew.transforms.show.graphviz import Drawing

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
        from netbrew.transforms.show.graphviz import pydot

        title = "/".join(decoded(part) for part in (op.name, op.type) if part) + f" (op#{op_id})"
        return pydot.Node(_quoted(title, *(op.output if append_output else ())), **kwargs)

    return produce


def GetBlobNodeProducer(**kwargs: Any) -> BlobNodeProducer:
    """A function from a node's name and label, both quoted already, to a `pydot.Node` with these attributes."""

    def produce(node_name: str, label: str) -> Any:
        from netbrew.transforms.show.graphviz import pydot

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
    graph, drawing, boxes = _operators(operators_or_net, name, rankdir, op_node_producer)
    from netbrew.transforms.show.graphviz import pydot

    produce = blob_node_producer or GetBlobNodeProducer(**BLOB_STYLE)
    blobs: dict[Value, Any] = {}
    for node in graph:
        for value in (*node.reads, *node.writes):
            if value not in blobs:
                blobs[value] = produce(_quoted(f"blob {len(blobs)}"), label=_quoted(value.name))
                drawing.add_node(blobs[value])
        for value in node.reads:
            drawing.add_edge(pydot.Edge(blobs[value], boxes[node]))
        for value in node.writes:
            drawing.add_edge(pydot.Edge(boxes[node], blobs[value]))
    return drawing


def GetPydotGraphMinimal(
    operators_or_net: Operators,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
    op_node_producer: OpNodeProducer | None = None,
) -> Drawing:
    """A `pydot.Dot` of the operators alone. `minimal_dependency` leaves out each arrow that a longer path implies."""
    graph, drawing, boxes = _operators(operators_or_net, name, rankdir, op_node_producer)
    from netbrew.transforms.show.graphviz import pydot

    bits = {node: 1 << index for index, node in enumerate(graph)}
    ancestors: dict[Node, int] = {}  # a bit for each position
    for node in graph:
        producers = dict.fromkeys(value.producer for value in node.reads if value.producer)
        implied = 0
        for producer in producers:
            implied |= ancestors[producer]
        ancestors[node] = implied | sum(bits[producer] for producer in producers)
        for producer in producers:
            if not (minimal_dependency and implied & bits[producer]):
                drawing.add_edge(pydot.Edge(boxes[producer], boxes[node]))
    return drawing


def _operators(
    source: Operators, name: str | None, rankdir: str, producer: OpNodeProducer | None
) -> tuple[Graph, Drawing, dict[Node, Any]]:
    from netbrew.transforms.show.graphviz import Drawing

    graph = Graph(NetDef(op=source) if isinstance(source, Iterable) else proto_of(source), check=False)
    drawing = Drawing(_quoted(name or graph.net_def.name or "unnamed"), rankdir=rankdir)
    produce = producer or GetOpNodeProducer(False, **OP_STYLE)
    boxes = {node: produce(node.op, index) for index, node in enumerate(graph)}
    for box in boxes.values():
        drawing.add_node(box)
    return graph, drawing, boxes


def _quoted(*lines: str) -> str:
    """A string of the DOT language, in which Graphviz would expand both backslashes and entities."""
    escapes = str.maketrans({"\\": "\\\\", '"': "&quot;", "&": "&amp;", "<": "&lt;", ">": "&gt;", ":": "&#58;"})
    return '"' + "\\n".join(printable(decoded(line))[:2000].translate(escapes) for line in lines) + '"'
