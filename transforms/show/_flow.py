"""A net as one sequence of operators: with those of its nested nets and, for a diff, those that were removed."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable

from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Node, Value
from netbrew.transforms.show._diff import Comparison
from netbrew.transforms.show._phases import Phase
from netbrew.transforms.show._scopes import Scope, Scopes
from netbrew.transforms.show._text import decoded
from netbrew.transforms.show._view import View, outputs_of

_DEEPEST = 40


class Flow:
    """The operators that a folded view shows, with what each reads and where it belongs.

    Shape arithmetic and constants are left out, unless `keeps_constants` is set or a diff has changed them.
    """

    def __init__(
        self, view: View, graph: Graph, comparison: Comparison | None = None, keeps_constants: bool = False
    ) -> None:
        self.view, self.graph, self._keeps_constants = view, graph, keeps_constants
        self.order: dict[Node, int] = {}
        self.hidden: list[Node] = []
        self.reads: dict[Node, list[Value]] = {}
        """What each reads from the others, or from outside the net."""
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        self.scopes: dict[Node, Scope] = {}
        self.phases: dict[Node, Phase] = {}
        self.owners: dict[Node, Node] = {}
        self.marks: dict[Node, str] = {}
        """Which were "added", "removed" or "changed"."""
        self.notes: dict[Node, list[str]] = {}
        self._changed_constants: set[Node] = set()  # they are shown, but their arrows would cross the page
        self._add_graph(graph, comparison, None, ChainMap())

    def outputs(self) -> list[Value]:
        """The net's outputs, but for what its updates leave."""
        return [v for v in outputs_of(self.graph) if not v.producer or self.phases.get(v.producer) != "update"]

    def producers(self, node: Node) -> list[Node]:
        return [value.producer for value in self.reads[node] if value.producer]

    def _add_graph(
        self, graph: Graph, comparison: Comparison | None, holder: Node | None, outer: ChainMap[str, Value]
    ) -> None:
        """Add a graph. A nested net has its operator as `holder`, and `outer` has the values around it."""
        graphs = [graph, comparison.old] if comparison else [graph]
        scopes = {each: Scopes(self.view, each, self._keeps_constants) for each in graphs}
        self.owners |= scopes[graph].owners
        base = self.scopes[holder] if holder else ()
        outer = outer.new_child()
        for node, kind in comparison.merged() if comparison else ((node, "kept") for node in graph):
            found = scopes[graphs[-1] if kind == "removed" else graph]
            old = comparison.partner.get(node) if comparison else None
            if comparison and old and (notes := list(comparison.notes(node))):
                self.marks[node], self.notes[node] = "changed", notes
            elif kind != "kept":
                self.marks[node] = kind
            if node in found.hidden and node not in self.marks:
                self.hidden.append(node)
                continue

            phase = found.phases[node]
            self.phases[node] = self.phases[holder] if holder and phase == "forward" else phase
            # With no separator before it, a phase is never taken for a user's scope of that name.
            heading = [] if phase == "forward" else [f"/{phase}" if base else phase]
            scope = (*base, *heading, *found[node])[:_DEEPEST]
            reads = _reads_in_diff(node, comparison) if comparison else node.reads
            self._changed_constants.update([node] if node in found.hidden else [])
            self._add(node, [value if value.producer else outer.get(value.name, value) for value in reads])
            if bodies := {} if kind == "removed" else self.view.nested(node):
                scope += (f"/{decoded(node.type)}:{node.index}",)
            inner = comparison.nested(old, node) if comparison and old else {}
            for name, body in bodies.items():
                self.scopes[node] = (*scope, f"/{name}")
                self._add_graph(body, inner.get(name), node, outer.new_child(_inputs_of(node, outer)))
            self.scopes[node] = scope

    def _add(self, node: Node, reads: Iterable[Value]) -> None:
        self.order[node] = len(self.order)
        shown = (value for value in dict.fromkeys(reads) if not value.producer or value.producer in self.order)
        self.reads[node] = [value for value in shown if value.producer not in self._changed_constants]
        for value in self.reads[node]:
            self.readers[value].append(node)


def _inputs_of(node: Node, outer: ChainMap[str, Value]) -> dict[str, Value]:
    return {value.name: value for value in node.reads if value.producer or value.name not in outer}


def _reads_in_diff(node: Node, comparison: Comparison) -> list[Value]:
    """What it reads in the new net, and what it used to read from operators that are gone."""
    if node.graph is comparison.old:
        return [comparison.counterpart(value) or value for value in node.reads]
    before = comparison.partner[node].reads if node in comparison.partner else ()
    return [*node.reads, *(v for v in before if v.producer and v.producer not in comparison.partner)]
