"""The boxes, frames and arrows of a drawing, and their colours."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from netbrew.transforms.show import _labels
from netbrew.transforms.show.graphviz import Drawing, pydot

LINE, PALE, PANEL = "#64748b", "#c3ccd9", "#f8fafc"
LOOKS = {  # the fill and the outline of a box
    "forward": ("#eef4ff", "#6b96dc"),
    "layer": ("#d3e3fd", "#3f74c9"),  # a forward operator with a matrix of weights
    "backward": ("#f1e6ff", "#9061d0"),
    "update": ("#eef1f5", "#94a3b8"),
    "added": ("#d7f9e2", "#16a34a"),
    "removed": ("#fff1f1", "#e06060"),
    "changed": ("#fef3c7", "#d97706"),
}
SIGNS = {"added": "+ ", "removed": "\N{MINUS SIGN} ", "changed": "~ "}

_FONT = "Helvetica,Arial,sans-serif"
_MOST_ARROWS = 400  # for the best layout, which would take Graphviz minutes with more
_QUICK_LAYOUT = {"nslimit": 2, "nslimit1": 2, "mclimit": 0.1}


class Canvas:
    """A drawing in the making. Any object can stand for a box."""

    def __init__(self) -> None:
        self.drawing = Drawing("net", newrank=True, nodesep=0.25, ranksep=0.14, pad=0.2, fontname=_FONT)
        self.drawing.set_node_defaults(shape="box", style="rounded,filled", height=0.3, margin="0.12,0.05")
        self.drawing.set_node_defaults(fontname=_FONT)
        self.drawing.set_edge_defaults(color=LINE, fontname=_FONT, arrowsize=0.6)
        self._ids: dict[Hashable, str] = {}
        self._frames = 0
        self._arrows = 0

    def __contains__(self, item: Hashable) -> bool:
        return item in self._ids

    def frame(self, parent: pydot.Graph, title: str, **style: Any) -> pydot.Graph:
        self._frames += 1
        style.setdefault("color", PALE)
        frame = pydot.Subgraph(f"cluster_{self._frames}", label=_labels.title(title), labeljust="l", margin=14, **style)
        parent.add_subgraph(frame)
        return frame

    def box(self, parent: pydot.Graph, item: Hashable, label: str, look: str, **style: Any) -> None:
        fill, outline = LOOKS[look]
        if look in SIGNS:
            style |= {"style": "rounded,filled,dashed"} if look == "removed" else {"penwidth": 1.6}
        parent.add_node(pydot.Node(self._id(item), label=label, fillcolor=fill, color=outline, **style))

    def terminal(self, parent: pydot.Graph, item: Hashable, label: str, **style: Any) -> None:
        style.setdefault("color", PALE)
        parent.add_node(pydot.Node(self._id(item), label=label, fillcolor="white", **style))

    def arrow(self, tail: Hashable, head: Hashable, climbs: bool, **style: Any) -> None:
        ends = self._id(tail), self._id(head)
        self.drawing.add_edge(pydot.Edge(*ends[::-1], dir="back", **style) if climbs else pydot.Edge(*ends, **style))
        self._arrows += 1
        if self._arrows > _MOST_ARROWS:
            self.drawing.get_attributes().update(_QUICK_LAYOUT)

    def _id(self, item: Hashable) -> str:
        """The item's id: never a name of the user's, which Graphviz would take for a port, a keyword or markup."""
        return self._ids.setdefault(item, f"n{len(self._ids)}")
