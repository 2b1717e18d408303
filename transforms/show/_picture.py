"""Which boxes and arrows stand for a net, and how they are placed, when every operator has its own box."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from typing import Any, TypeAlias

from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Node, Value
from netbrew.transforms.show import _labels
from netbrew.transforms.show._canvas import LOOKS, PALE, PANEL, SIGNS, Canvas
from netbrew.transforms.show._diff import Comparison
from netbrew.transforms.show._phases import Phase, phases_of
from netbrew.transforms.show._text import decoded
from netbrew.transforms.show._view import View, is_backward, is_product, outputs_of
from netbrew.transforms.show.graphviz import pydot

Item: TypeAlias = Node | Value

_MOST_ARROWS = 3  # from a value that only the optimizer makes, such as a learning rate


class Picture:
    """Lays a graph out as a drawing.

    The forward pass runs down the page. The backward pass climbs beside it, and the updates stand beside that.
    Parameters get no arrows: each reader's box lists them.
    """

    def __init__(self, view: View, graph: Graph, comparison: Comparison | None = None) -> None:
        self._view = view
        self._canvas = Canvas()
        self.drawing = self._canvas.drawing
        self._labelled: set[Value] = set()
        self._saved: set[tuple[Item, Node]] = set()
        self._phases = phases_of(view.walk(graph)) | (phases_of(view.walk(comparison.old)) if comparison else {})
        self._spines = _spines(view.walk(graph), self._phases)
        self._columns: dict[Phase, pydot.Graph] = {}
        self._is_training = any(is_backward(node) for node in graph)

        self._add_graph(None, graph, comparison, ChainMap())
        for value in outputs_of(graph):
            if value.producer and self._phases[value.producer] != "update":
                self._arrow(value.producer, self._terminal(value), weight=4)

    def _add_graph(
        self, frame: pydot.Graph | None, graph: Graph, comparison: Comparison | None, scope: ChainMap[str, Value]
    ) -> None:
        """Draw a graph.

        A nested net has a `frame`, and its `scope` holds what the nets around it have written so far.
        """
        scope = scope.new_child({name: value for name, value in graph.inputs.items() if name not in scope})
        for node in graph:
            parent = frame or self._column(self._phases[node])
            inputs = dict.fromkeys(v if v.producer else scope[v.name] for v in node.inputs)
            listed = [value for value in inputs if self._is_listed(value, node)]
            old = comparison.partner.get(node) if comparison else None
            notes = list(comparison.notes(node)) if comparison and old else []
            mark = "changed" if notes else "added" if comparison and not old else ""
            self._box(parent, node, [v for v in inputs if v in listed or self._is_handed_over(v, node)], mark, notes)
            for value in inputs:
                if value not in listed:
                    self._connect(value, node)
            for value in node.outputs:
                if self._is_shared(value):
                    self._arrow(node, self._terminal(value))

            inner = comparison.nested(old, node) if comparison and old else {}
            for name, nested in self._view.nested(node).items():
                if len(nested):
                    inside = self._canvas.frame(parent, name, style="rounded,dashed")
                    self._add_graph(inside, nested, inner.get(name), scope)
                    self._arrow(node, nested.nodes[0], style="dotted", arrowhead="none")
            scope.update((value.name, value) for value in node.writes)
        if comparison:
            self._add_removed(frame, comparison)

    def _add_removed(self, frame: pydot.Graph | None, comparison: Comparison) -> None:
        """The old net's operators that are gone, with the arrows that they had."""
        partner = comparison.partner
        for node in comparison.old.nodes:
            if node not in partner:
                self._box(frame or self._column(self._phases[node]), node, [], "removed", [])
            for value in dict.fromkeys(node.inputs):
                producer = value.producer
                if (node in partner and (not producer or producer in partner)) or self._is_listed(value, node):
                    continue
                if self._phases[node] == "backward" and self._phase(value) != "backward":
                    continue
                if producer:
                    tail: Item = partner.get(producer, producer)
                else:
                    tail = self._terminal(comparison.counterpart(value) or value)
                self._arrow(tail, partner.get(node, node), color=LOOKS["removed"][1], style="dashed")

    def _is_listed(self, value: Value, reader: Node) -> bool:
        """Whether the reader's box lists the value, in place of an arrow that would cross the page."""
        if value.producer is None:
            return value in self._view.parameters or self._phases[reader] != "forward"
        return self._is_shared(value) or (is_backward(reader) and decoded(value.producer.type).endswith("Input"))

    def _is_handed_over(self, value: Value, reader: Node) -> bool:
        """Whether it is a gradient on its way to an update. The box names it, since Graphviz would pile labels up."""
        return self._phase(value) == "backward" and self._phases[reader] == "update"

    def _is_shared(self, value: Value) -> bool:
        return self._phase(value) == "update" and len(value.readers) > _MOST_ARROWS

    def _connect(self, value: Value, reader: Node) -> None:
        producer = value.producer
        source = producer or self._terminal(value)
        if self._phases[reader] == "backward" and self._phase(value) == "forward":  # saved for the gradient
            if (source, reader) not in self._saved:
                self._saved.add((source, reader))
                self._arrow(source, reader, color=PALE, style="dashed", weight=0, minlen=0)
            return
        style: dict[str, Any] = {"color": LOOKS["backward"][1]} if self._phase(value) == "backward" else {}
        if not reader.writes:  # it only watches
            style["color"] = PALE
        if producer and value not in self._labelled and not self._is_handed_over(value, reader):
            self._labelled.add(value)
            if label := _labels.arrow(self._view, value, named=value.name not in producer.op.input):
                style["label"] = label
        self._arrow(source, reader, weight=20 if (producer, reader) in self._spines or not producer else 1, **style)

    def _column(self, phase: Phase) -> pydot.Graph:
        if self._is_training and phase not in self._columns:
            self._columns[phase] = self._canvas.frame(self.drawing, phase, style="rounded,filled", fillcolor=PANEL)
        return self._columns.get(phase, self.drawing)

    def _box(self, frame: pydot.Graph, node: Node, listed: list[Value], mark: str, notes: list[str]) -> None:
        phase = self._phases[node]
        look = mark or ("layer" if phase == "forward" and is_product(node) else phase)
        self._canvas.box(frame, node, _labels.box(self._view, node, listed, SIGNS.get(mark, ""), notes), look)

    def _terminal(self, value: Value) -> Value:
        if value not in self._canvas:
            self._canvas.terminal(self._column(self._phase(value)), value, _labels.terminal(self._view, [[value]]))
        return value

    def _arrow(self, tail: Item, head: Item, **style: Any) -> None:
        self._canvas.arrow(tail, head, self._phase(tail) == self._phase(head) == "backward", **style)

    def _phase(self, item: Item) -> Phase:
        node = item if isinstance(item, Node) else item.producer
        return self._phases[node] if node else "forward"


def _spines(nodes: Iterable[Node], phases: dict[Node, Phase]) -> set[tuple[Node | None, Node]]:
    """The arrows to keep straight: those of the longest chains, so that shortcuts and side branches give way."""
    depth: dict[Node, int] = {}
    deepest: dict[Node, Node] = {}
    for node in nodes:
        if producers := [v.producer for v in node.reads if v.producer and phases[v.producer] == phases[node]]:
            deepest[node] = max(producers, key=depth.__getitem__)
        depth[node] = depth[deepest[node]] + 1 if producers else 0
    successor: dict[Node, Node] = {}
    for node in sorted(depth, key=depth.__getitem__, reverse=True):
        while node in deepest and successor.setdefault(deepest[node], node) is node and node in depth:
            del depth[node]
            node = deepest[node]
    return set(successor.items())
