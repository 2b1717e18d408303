"""Pictures of a large net: its layers with some of them open, all its operators, or those around one blob."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from netbrew.transforms._graph import Node, Value
from netbrew.transforms.show import _labels
from netbrew.transforms.show._canvas import LOOKS, PANEL, SIGNS, Canvas
from netbrew.transforms.show._flow import Flow
from netbrew.transforms.show._folding import Folding, within
from netbrew.transforms.show._layers import Layer, Part, nodes_of
from netbrew.transforms.show._outline import alike, scope_inside, types_text
from netbrew.transforms.show._scopes import scope_name
from netbrew.transforms.show._summary import Costs
from netbrew.transforms.show._text import abridged, counted
from netbrew.transforms.show._view import is_product
from netbrew.transforms.show.graphviz import Drawing, pydot

_FOCUS = {"color": "#d97706", "penwidth": 2.5}
_MOST_ARROWS = 120  # between layers. With more, each box keeps only those from its nearest sources.
_NEAREST_SOURCES = 3
_LONGEST_ARROW = 60  # in operators, in an unfolded net. Graphviz routes an arrow through every row that it passes.


def draw_layers(folding: Folding) -> Drawing:
    """Closed layers as boxes, and open ones as frames."""
    picture = _Picture(folding.flow, folding.boxes)
    costs = Costs(folding.flow.view, folding.flow.graph)

    def add_parts(layer: Layer, frame: pydot.Graph, scope: str, is_shaded: bool) -> None:
        for part in folding.inside(layer):
            if isinstance(part, Node):
                picture.add_operator(frame, part, scope)
                continue
            title = within(folding.shown(part).name, scope)
            copies = _labels.times(len(part.copies))
            if folding.inside(part):
                style = {"color": LOOKS["layer"][1], "penwidth": 1.6} if copies else {}
                fill = PANEL if is_shaded else "white"
                inner = picture.canvas.frame(frame, title + copies, style="rounded,filled", fillcolor=fill, **style)
                add_parts(part, inner, scope_inside(folding, part, scope), not is_shaded)
            else:
                picture.add_layer(frame, part, title + copies, scope, costs.of(part.nodes).parameters)

    add_parts(folding.root, picture.canvas.drawing, "", True)
    picture.connect(folding)
    return picture.finish(folding.flow.hidden, "of shapes and constants")


def draw_unfolded(flow: Flow) -> Drawing:
    """A box for each operator of a large net. A box lists what it reads from far away."""
    picture = _Picture(flow, {node: node for node in flow.order}, reach=_LONGEST_ARROW)
    for node in flow.order:
        picture.add_operator(picture.canvas.drawing, node, "")
    picture.connect()
    return picture.finish(flow.hidden, "of shapes and constants")


def draw_around(flow: Flow, focus: Sequence[Value], nodes: Sequence[Node], beyond: Sequence[Node]) -> Drawing:
    """These operators, with the focus marked. `beyond` has those that were within reach, but too many."""
    picture = _Picture(flow, {node: node for node in nodes}, focus)
    # A frame for the scope that most of them share keeps their names short.
    counts = Counter(flow.scopes[node][:end] for node in nodes for end in range(len(flow.scopes[node]) + 1))
    scope = max((each for each, count in counts.items() if 2 * count > len(nodes)), key=len, default=())
    page = picture.canvas.drawing
    frame = picture.canvas.frame(page, scope_name(scope), style="rounded,filled", fillcolor=PANEL) if scope else page
    for node in nodes:
        if flow.scopes[node][: len(scope)] == scope:
            picture.add_operator(frame, node, scope_name(scope))
        else:
            picture.add_operator(page, node, "")
    picture.connect()
    return picture.finish(beyond, "within this depth")


class _Picture:
    """Boxes for a flow's operators, and one arrow between any two boxes. Blobs from or to elsewhere get terminals."""

    def __init__(
        self, flow: Flow, boxes: Mapping[Node, Part], focus: Iterable[Value] = (), reach: float = math.inf
    ) -> None:
        self.canvas = Canvas()
        self._flow, self._view, self._boxes, self._focus = flow, flow.view, boxes, set(focus)
        self._reach = reach
        self._omitted_arrows = 0
        self._first_gradient = next((node for node in flow.order if flow.phases[node] == "backward"), None)
        self._places: dict[Part, tuple[pydot.Graph, str]] = {}  # the frame around each box, and its scope

    def add_operator(self, frame: pydot.Graph, node: Node, scope: str) -> None:
        flow, self._places[node] = self._flow, (frame, scope)
        listed = [value for value in flow.reads[node] if self._is_listed(value, node)]
        mark = flow.marks.get(node, "")
        label = _labels.box(self._view, node, listed, SIGNS.get(mark, ""), flow.notes.get(node, ()), scope)
        self.canvas.box(frame, node, label, mark or self._look([node]))

    def add_layer(self, frame: pydot.Graph, layer: Layer, title: str, scope: str, parameters: int) -> None:
        flow, self._places[layer] = self._flow, (frame, scope)
        size = counted(len(layer.nodes), "operator") + (f", {counted(parameters, 'parameter')}" if parameters else "")
        lines = [size, types_text(layer.nodes)]
        if (first := layer.copies[0]).kind == "span":
            names = [within(p.name, scope) for p in first.parts if isinstance(p, Layer) and p.is_named]
            lines += [abridged(names, 4)] if names else []
        marks = Counter(flow.marks[node] for node in layer.nodes if node in flow.marks)
        remarks = [", ".join(f"{count:,} {mark}" for mark, count in marks.items())]
        remarks += [f"{node}: {self._view.problems[node]}" for node in layer.nodes if node in self._view.problems][:1]
        look = "changed" if marks else self._look(layer.nodes)
        if len(marks) == 1 and marks.total() == len(layer.nodes):
            (look,) = marks
        label = _labels.layer(SIGNS.get(look, "") + title, lines, remarks)
        style = {"shape": "box3d", "margin": "0.16,0.12"} if layer.kind == "repeat" else {}
        self.canvas.box(frame, layer, label, look, style="filled", **style)

    def connect(self, folding: Folding | None = None) -> None:
        flow, boxes = self._flow, self._boxes
        arrows: dict[tuple[Part, Part], list[Value]] = defaultdict(list)
        incoming: dict[Value, dict[Part, None]] = defaultdict(dict)
        for reader in sorted(boxes, key=flow.order.__getitem__):
            for value in flow.reads[reader]:
                producer = value.producer
                if self._is_listed(value, reader):
                    continue
                if producer is None or producer not in boxes:
                    incoming[value][boxes[reader]] = None
                elif boxes[producer] is not boxes[reader] and not self._is_implied(value, producer, reader, folding):
                    arrows[boxes[producer], boxes[reader]].append(value)
        labelled: set[Value] = set()
        sources: dict[Part, list[Part]] = defaultdict(list)  # the nearest first
        for tail, head in sorted(arrows, key=lambda ends: -flow.order[nodes_of(ends[0])[-1]]):
            sources[head].append(tail)
        for (tail, head), values in arrows.items():
            if folding and len(arrows) > _MOST_ARROWS and tail not in sources[head][:_NEAREST_SOURCES]:
                self._omitted_arrows += 1
                continue
            # The arrow from the nearest source is kept straight, so that shortcuts and masks give way.
            self._arrow(tail, head, values, values[0] not in labelled, weight=20 if sources[head][0] is tail else 1)
            labelled.add(values[0])
        self._add_inputs(incoming)
        self._add_outputs()
        self._add_nested()

    def finish(self, omitted: Sequence[Node], which: str) -> Drawing:
        missing = [f"{counted(len(omitted), 'operator')} {which}"] if omitted else []
        missing += [counted(self._omitted_arrows, "long arrow")] if self._omitted_arrows else []
        if missing:
            self.canvas.drawing.set("label", _labels.caption(f"Not drawn: {', and '.join(missing)}"))
        return self.canvas.drawing

    def _is_listed(self, value: Value, reader: Node) -> bool:
        """Whether the reader's box lists the value, in place of an arrow."""
        order = self._flow.order
        if order[reader] - order[value.producer or self._flow.readers[value][0]] > self._reach:
            return True
        if value.producer or value in self._focus:
            return False
        return value in self._view.parameters or self._flow.phases[reader] != "forward"

    def _is_implied(self, value: Value, producer: Node, reader: Node, folding: Folding | None) -> bool:
        """Whether the arrow goes without saying: to the next copy, or with a forward value to its gradient."""
        flow = self._flow
        if flow.phases[producer] == "forward" != flow.phases[reader] and not self._focus:
            reads_gradient = any(flow.phases[each] != "forward" for each in flow.producers(reader))
            is_loss = reader is self._first_gradient or flow.phases[flow.readers[value][0]] != "forward"
            return reads_gradient or not is_loss
        return folding is not None and folding.is_between_copies(producer, reader)

    def _arrow(self, tail: Part, head: Part, values: list[Value], is_named: bool, **style: Any) -> None:
        value, flow = values[0], self._flow
        phases = flow.phases[nodes_of(tail)[-1]], flow.phases[nodes_of(head)[0]]
        if any(self._is_removed(part) for part in (tail, head)):
            style |= {"color": LOOKS["removed"][1], "style": "dashed"}
        elif phases[0] == "backward":
            style |= {"color": LOOKS["backward"][1]}
        if self._focus.intersection(values):
            style |= _FOCUS
        if is_named and phases != ("backward", "update"):
            style["label"] = _labels.arrow(self._view, value, named=True, scope=self._places[tail][1])
        self.canvas.arrow(tail, head, climbs=phases == ("backward", "backward") and not self._focus, **style)

    def _add_inputs(self, incoming: dict[Value, dict[Part, None]]) -> None:
        """A terminal for each set of blobs that go to the same boxes."""
        groups: dict[Hashable, list[Value]] = defaultdict(list)
        for value, heads in incoming.items():
            groups[frozenset(heads), value in self._focus, value.producer is None].append(value)
        for values in groups.values():
            heads = incoming[values[0]]
            terminal = self._terminal(values, next(iter(heads)), is_cut=values[0].producer is not None)
            for head in heads:
                self.canvas.arrow(terminal, head, climbs=False, weight=2)

    def _add_outputs(self) -> None:
        """A terminal for each box's results, and for what it hands on with no arrow."""
        flow, results = self._flow, set(self._flow.outputs())
        groups: dict[tuple[Part, bool, bool], list[Value]] = defaultdict(list)
        for node in sorted(self._boxes, key=flow.order.__getitem__):
            for value in node.writes:
                is_result = value in results
                drawn = (reader for reader in flow.readers[value] if reader in self._boxes)
                is_loose = all(self._is_listed(value, reader) for reader in drawn)
                if is_result or (is_loose and (flow.readers[value] or value in self._focus)):
                    groups[self._boxes[node], is_result, value in self._focus].append(value)
        for (tail, is_result, _), values in groups.items():
            self.canvas.arrow(tail, self._terminal(values, tail, is_cut=not is_result), climbs=False, weight=2)

    def _add_nested(self) -> None:
        """A dotted line from an operator to each net in it."""
        for node in (node for node, box in self._boxes.items() if box is node):
            for body in self._view.nested(node).values():
                if first := next((each for each in body if each in self._boxes), None):
                    self.canvas.arrow(node, self._boxes[first], climbs=False, style="dotted", arrowhead="none")

    def _terminal(self, values: list[Value], beside: Part, is_cut: bool) -> Hashable:
        """A terminal in the frame of a box, so that its arrow needn't cross other frames."""
        frame, scope = self._places[beside]
        style: dict[str, Any] = _FOCUS if values[0] in self._focus else {}
        terminal, label = object(), _labels.terminal(self._view, alike(self._view, values), scope)
        self.canvas.terminal(frame, terminal, label, style="rounded,filled" + ",dashed" * is_cut, **style)
        return terminal

    def _is_removed(self, part: Part) -> bool:
        return all(self._flow.marks.get(node) == "removed" for node in nodes_of(part))

    def _look(self, nodes: list[Node]) -> str:
        phase = self._flow.phases[nodes[0]]
        return "layer" if phase == "forward" and any(map(is_product, nodes)) else phase
