"""Which boxes and arrows stand for a net, and how they are placed and coloured."""

from __future__ import annotations

from collections import ChainMap
from typing import Any, Literal, TypeAlias

from netbrew.transforms.show import _labels
from netbrew.transforms.show._diff import Comparison
from netbrew.transforms.show._flow import Flow, Step, Version
from netbrew.transforms.show._graphviz import Drawing, pydot

Phase: TypeAlias = Literal["forward", "backward", "update"]
Item: TypeAlias = Step | Version

_FONT = "Helvetica,Arial,sans-serif"
_LINE, _PALE, _PANEL = "#64748b", "#c3ccd9", "#f8fafc"
_LOOKS = {  # the fill and the outline of a box
    "forward": ("#eef4ff", "#6b96dc"),
    "layer": ("#d3e3fd", "#3f74c9"),  # a forward operator with a matrix of weights
    "backward": ("#f1e6ff", "#9061d0"),
    "update": ("#eef1f5", "#94a3b8"),
    "added": ("#d7f9e2", "#16a34a"),
    "removed": ("#fff1f1", "#e06060"),
    "changed": ("#fef3c7", "#d97706"),
}
_SIGNS = {"added": "+ ", "removed": "\N{MINUS SIGN} ", "changed": "~ "}
_MOST_ARROWS = 3  # from a value that only the optimizer makes, such as a learning rate


class Picture:
    """The forward pass runs down the page. The backward pass climbs beside it, and the updates stand beside that.

    Parameters get no arrows: each reader's box lists them.
    """

    def __init__(self, flow: Flow, comparison: Comparison | None = None) -> None:
        self.drawing = Drawing("net", newrank=True, nodesep=0.25, ranksep=0.14, pad=0.2, fontname=_FONT)
        self.drawing.set_node_defaults(shape="box", style="rounded,filled", height=0.3, margin="0.12,0.05")
        self.drawing.set_node_defaults(fontname=_FONT)
        self.drawing.set_edge_defaults(color=_LINE, fontname=_FONT, arrowsize=0.6)
        self._ids: dict[Item, str] = {}
        self._labelled: set[Version] = set()
        self._saved: set[tuple[Item, Step]] = set()
        self._phases = _phases(flow) | (_phases(comparison.old) if comparison else {})
        self._spines = _spines(flow, self._phases)
        self._columns: dict[Phase, pydot.Graph] = {}
        self._is_training = any(step.is_gradient for step in flow.steps)

        self._add_flow(None, flow, comparison, ChainMap())
        for version in flow.outputs:
            if version.writer and self._phases[version.writer] != "update":
                self._arrow(version.writer, self._terminal(version), weight=4)

    def _add_flow(
        self, frame: pydot.Graph | None, flow: Flow, comparison: Comparison | None, scope: ChainMap[str, Version]
    ) -> None:
        """A nested net has a `frame`, and its `scope` holds what the nets around it have written so far."""
        scope = scope.new_child({name: version for name, version in flow.inputs.items() if name not in scope})
        for step in flow.steps:
            graph = frame or self._column(self._phases[step])
            inputs = dict.fromkeys(v if v.writer else scope[v.name] for v in step.named_inputs)
            listed = [version for version in inputs if self._is_listed(version, step)]
            old = comparison.partner.get(step) if comparison else None
            notes = list(comparison.notes(step)) if comparison and old else []
            mark = "changed" if notes else "added" if comparison and not old else ""
            self._box(graph, step, [v for v in inputs if v in listed or self._is_handed_over(v, step)], mark, notes)
            for version in inputs:
                if version not in listed:
                    self._connect(version, step)
            for version in step.named_outputs:
                if self._is_shared(version):
                    self._arrow(step, self._terminal(version))

            inner = comparison.nested(old, step) if comparison and old else {}
            for name, nested in step.nested.items():
                if nested.steps:
                    self._add_flow(self._frame(graph, name, style="rounded,dashed"), nested, inner.get(name), scope)
                    self._arrow(step, nested.steps[0], style="dotted", arrowhead="none")
            scope.update((version.name, version) for version in step.outputs)
        if comparison:
            self._add_removed(frame, comparison)

    def _add_removed(self, frame: pydot.Graph | None, comparison: Comparison) -> None:
        """The old net's operators that are gone, with the arrows that they had."""
        partner = comparison.partner
        for step in comparison.old.steps:
            if step not in partner:
                self._box(frame or self._column(self._phases[step]), step, [], "removed", [])
            for version in dict.fromkeys(step.named_inputs):
                writer = version.writer
                if (step in partner and (not writer or writer in partner)) or self._is_listed(version, step):
                    continue
                if self._phases[step] == "backward" and self._phase(version) != "backward":
                    continue
                tail = (
                    partner.get(writer, writer)
                    if writer
                    else self._terminal(comparison.counterpart(version) or version)
                )
                self._arrow(tail, partner.get(step, step), color=_LOOKS["removed"][1], style="dashed")

    def _is_listed(self, version: Version, reader: Step) -> bool:
        """The data gets an arrow only into the forward pass: one to the gradients would cross the whole page."""
        if version.writer is None:
            return version.is_parameter or self._phases[reader] != "forward"
        return self._is_shared(version) or (reader.is_gradient and version.writer.type.endswith("Input"))

    def _is_handed_over(self, version: Version, reader: Step) -> bool:
        """A gradient on its way to an update is named in the box, since Graphviz would pile the arrows' labels up."""
        return self._phase(version) == "backward" and self._phases[reader] == "update"

    def _is_shared(self, version: Version) -> bool:
        return self._phase(version) == "update" and len(version.readers) > _MOST_ARROWS

    def _connect(self, version: Version, reader: Step) -> None:
        writer = version.writer
        source = writer or self._terminal(version)
        if self._phases[reader] == "backward" and self._phase(version) == "forward":  # saved for the gradient
            if (source, reader) not in self._saved:
                self._saved.add((source, reader))
                self._arrow(source, reader, color=_PALE, style="dashed", weight=0, minlen=0)
            return
        style: dict[str, Any] = {"color": _LOOKS["backward"][1]} if self._phase(version) == "backward" else {}
        if not reader.outputs:  # it only watches
            style["color"] = _PALE
        if writer and version not in self._labelled and not self._is_handed_over(version, reader):
            self._labelled.add(version)
            if label := _labels.arrow(version, named=version.name not in writer.op.input):
                style["label"] = label
        self._arrow(source, reader, weight=20 if (writer, reader) in self._spines or not writer else 1, **style)

    def _column(self, phase: Phase) -> pydot.Graph:
        if self._is_training and phase not in self._columns:
            self._columns[phase] = self._frame(self.drawing, phase, style="rounded,filled", fillcolor=_PANEL)
        return self._columns.get(phase, self.drawing)

    def _frame(self, graph: pydot.Graph, title: str, **style: Any) -> pydot.Graph:
        label = _labels.title(title)
        frame = pydot.Subgraph(f"cluster_{len(self._ids)}", label=label, labeljust="l", color=_PALE, margin=14, **style)
        graph.add_subgraph(frame)
        return frame

    def _box(self, graph: pydot.Graph, step: Step, listed: list[Version], mark: str, notes: list[str]) -> None:
        phase = self._phases[step]
        fill, outline = _LOOKS[mark or ("layer" if phase == "forward" and step.is_product else phase)]
        label = _labels.box(step, listed, _SIGNS.get(mark, ""), notes)
        style: dict[str, Any] = (
            {"style": "rounded,filled,dashed"} if mark == "removed" else {"penwidth": 1.6} if mark else {}
        )
        graph.add_node(pydot.Node(self._id(step), label=label, fillcolor=fill, color=outline, **style))

    def _terminal(self, version: Version) -> Version:
        if version not in self._ids:
            graph = self._column(self._phase(version))
            graph.add_node(
                pydot.Node(self._id(version), label=_labels.terminal(version), fillcolor="white", color=_PALE)
            )
        return version

    def _arrow(self, tail: Item, head: Item, **style: Any) -> None:
        ends = self._id(tail), self._id(head)
        climbs = self._phase(tail) == self._phase(head) == "backward"
        self.drawing.add_edge(pydot.Edge(*ends[::-1], dir="back", **style) if climbs else pydot.Edge(*ends, **style))

    def _phase(self, item: Item) -> Phase:
        step = item if isinstance(item, Step) else item.writer
        return self._phases[step] if step else "forward"

    def _id(self, item: Item) -> str:
        """Never a name of the user's, which Graphviz would take for a port, a keyword or markup."""
        return self._ids.setdefault(item, f"n{len(self._ids)}")


def _phases(flow: Flow) -> dict[Step, Phase]:
    """Once the gradients have begun, an operator is an update unless it reads only from the forward pass."""
    phases: dict[Step, Phase] = {}
    has_begun = False
    for step in flow.walk():
        sources = {phases[version.writer] for version in step.inputs if version.writer}
        has_begun |= step.is_gradient
        phases[step] = (
            "backward" if step.is_gradient else "update" if has_begun and sources != {"forward"} else "forward"
        )
    return phases


def _spines(flow: Flow, phases: dict[Step, Phase]) -> set[tuple[Step | None, Step]]:
    """The arrows to keep straight: those of the longest chains, so that shortcuts and side branches give way."""
    depth: dict[Step, int] = {}
    deepest: dict[Step, Step] = {}
    for step in flow.walk():
        if writers := [v.writer for v in step.inputs if v.writer and phases[v.writer] == phases[step]]:
            deepest[step] = max(writers, key=depth.__getitem__)
        depth[step] = depth[deepest[step]] + 1 if writers else 0
    successor: dict[Step, Step] = {}
    for step in sorted(depth, key=depth.__getitem__, reverse=True):
        while step in deepest and successor.setdefault(deepest[step], step) is step and step in depth:
            del depth[step]
            step = deepest[step]
    return set(successor.items())
