"""A net as text, an operator to a line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from netbrew import ops
from netbrew.transforms._analysis import Graph, Shapes
from netbrew.transforms._graph import NetLike, Node, Value
from netbrew.transforms.show._text import abridged, counted, name_text, quoted, spec_text
from netbrew.transforms.show._view import View, outputs_of

_MOST_BLOBS = 12


def listing(net: NetLike, shapes: Shapes | None = None, *, init_net: NetLike | None = None) -> str:
    """The net's inputs, operators and outputs, with the shapes that follow from `shapes` and from the init net.

    Tuning hints and arguments at their defaults are left out, and long arguments are abridged.
    """
    view = View()
    graph = view.open(net, shapes, init_net)
    outputs = outputs_of(graph)
    inputs = [value for value in graph.inputs.values() if value not in view.parameters]
    lines = [heading(graph)]
    lines += [f"inputs: {_declarations(view, inputs)}"] if inputs else []
    lines += _body(view, graph, "")
    lines += [f"outputs: {_declarations(view, outputs)}"] if outputs else []
    return "\n".join(lines)


def heading(graph: Graph) -> str:
    name = f"net {quoted(graph.net_def.name)}" if graph.net_def.name else "unnamed net"
    return f"{name}, {counted(len(graph), 'operator')}"


def declaration(view: View, value: Value) -> str:
    return name_text(value.name) + (f": {spec_text(view.specs[value])}" if value in view.specs else "")


def node_text(view: View, node: Node) -> str:
    """An operator as text, as in `y: 8x10 = FC(x, w, b, axis=2)`."""
    reads = [abridged([name_text(value.name) for value in node.inputs], _MOST_BLOBS)] if node.op.input else []
    call = f"{name_text(node.type)}({', '.join([*reads, *settings_text(view, node)])})"
    return f"{_declarations(view, node.outputs)} = {call}" if node.op.output else call


def settings_text(view: View, node: Node) -> list[str]:
    return [f"{name}={setting}" for name, setting in view.settings(node).items()]


def _body(view: View, graph: Graph, indent: str) -> Iterator[str]:
    width = len(str(len(graph) - 1)) + 2
    for node in graph:
        remark = view.problems.get(node) if ops.is_operator(node.type) else "not an operator of netbrew's"
        yield f"{indent}{node.index:{width}}  {node_text(view, node)}" + (f"  # {remark}" if remark else "")
        inner = indent + " " * (width + 4)
        for name, nested in view.nested(node).items():
            yield f"{inner}{name_text(name)}:" + ("" if len(nested) else " empty")
            yield from _body(view, nested, inner)


def _declarations(view: View, values: Iterable[Value]) -> str:
    return abridged([declaration(view, value) for value in values], _MOST_BLOBS)
