"""What differs between two nets, by data flow."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import NetLike, Node, Value
from netbrew.transforms.show._align import Alignment
from netbrew.transforms.show._listing import node_text
from netbrew.transforms.show._text import abridged, name_text, names_text
from netbrew.transforms.show._view import View, graph_of

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}


@dataclass(frozen=True)
class Change:
    """One line of a diff. `place` is the operator's position: in the old net if it was removed, or else in the new."""

    kind: Literal["added", "removed", "changed"]
    place: str
    text: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Diff:
    """The changes between two nets. It is true if there are any, and prints a line for each."""

    changes: tuple[Change, ...]

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __str__(self) -> str:
        width = max((len(change.place) for change in self.changes), default=0)
        return "\n".join(
            f"{_SIGNS[c.kind]} {c.place:>{width}}  {c.text}" + (f"  # {'; '.join(c.notes)}" if c.notes else "")
            for c in self.changes
        )


def diff(old: NetLike, new: NetLike) -> Diff:
    """The operators that were added, removed or changed. To compare weights, give it two init nets.

    These are no difference: the order of independent operators, the names of blobs that only pass from one operator to
    another, tuning hints, and arguments at their defaults.
    """
    return Diff(tuple(Comparison(View(), graph_of(old), graph_of(new)).changes()))


class Comparison:
    """Two graphs, with their operators paired. `shared` names the blobs that an enclosing net sees."""

    def __init__(self, view: View, old: Graph, new: Graph, shared: Iterable[str] = ()) -> None:
        self._view, self.old, self.new = view, old, new
        self.partner = Alignment(view, old, new).partner
        pairs = (zip(node.writes, self.partner[node].writes, strict=False) for node in old if node in self.partner)
        self._counterparts = dict(itertools.chain.from_iterable(pairs))
        self._shared = set(shared)
        self._declared = {graph: set(graph.net_def.external_output) for graph in (old, new)}
        # An operator that was added or removed hands on its first input: its readers aren't changed on its account.
        self._origins: dict[Value, Value] = {}
        for node in (*old.nodes, *new.nodes):
            if node not in self.partner and node.reads:
                self._origins.update(dict.fromkeys(node.writes, self._origin(node.reads[0])))

    def changes(self) -> Iterator[Change]:
        for node, kind in self.merged():
            if kind != "kept":
                readers = tuple(self._feeding(node)) if kind == "added" else ()
                yield Change(kind, str(node.index), node_text(self._view, node), readers)
                continue
            old = self.partner[node]
            if notes := tuple(self.notes(node)):
                yield Change("changed", str(node.index), node_text(self._view, node), notes)
            for name, comparison in self.nested(old, node).items():
                place = f"{node.index}.{name_text(name)}."
                yield from (replace(change, place=place + change.place) for change in comparison.changes())
        before, after = (list(graph.net_def.external_output) for graph in (self.old, self.new))
        if before != after:
            yield Change("changed", "outputs", names_text(after) or "none", (f"was {names_text(before) or 'none'}",))

    def merged(self) -> Iterator[tuple[Node, Literal["added", "removed", "kept"]]]:
        """The new net's nodes, with each removed one after the node that it used to follow."""
        removed: dict[Node | None, list[Node]] = {}
        previous = None
        for node in self.old.nodes:
            if node in self.partner:
                previous = self.partner[node]
            else:
                removed.setdefault(previous, []).append(node)
        yield from ((each, "removed") for each in removed.get(None, ()))
        for node in self.new.nodes:
            yield node, "kept" if node in self.partner else "added"
            yield from ((each, "removed") for each in removed.get(node, ()))

    def nested(self, old: Node, new: Node) -> dict[str, Comparison]:
        shared = [value.name for value in new.writes if value.readers or value.name in self._declared[self.new]]
        olds, news = map(self._view.nested, (old, new))
        return {name: Comparison(self._view, olds[name], news[name], shared) for name in news if name in olds}

    def notes(self, new: Node) -> Iterator[str]:
        """How a node of the new net differs from its partner."""
        old = self.partner[new]
        olds, news = map(self._view.settings, (old, new))
        for name in olds | news:
            before, after = olds.get(name), news.get(name)
            if before is None or after is None:
                yield f"{name}: {before or 'default'} -> {after or 'default'}"
            elif before.key != after.key:
                yield f"{name}: {before.change_to(after)}"
        if self._view.nested(old).keys() != self._view.nested(new).keys():
            yield f"nested nets were {names_text(self._view.nested(old)) or 'none'}"

        yield from self._rewiring(old, new)

    def _rewiring(self, old: Node, new: Node) -> Iterator[str]:
        has_nested = bool(self._view.nested(new))
        if len(old.op.input) != len(new.op.input) or (has_nested and old.op.input != new.op.input):
            yield f"inputs were {names_text(old.op.input) or 'none'}"
        else:
            by_name = {value.name: value for value in old.reads}  # as nested nets read them
            pairs = [*zip(old.inputs, new.inputs, strict=True)]
            pairs += [(by_name[v.name], v) for v in new.reads[len(pairs) :] if v.name in by_name]
            for before, after in pairs:
                if not self._is_same_input(before, after):
                    yield f"reads {_described(after)} in place of {_described(before)}"
        is_renamed = any(map(self._is_renamed, old.outputs, new.outputs))
        if is_renamed or len(old.op.output) != len(new.op.output) or (has_nested and old.op.output != new.op.output):
            yield f"outputs were {names_text(old.op.output) or 'none'}"

    def counterpart(self, value: Value) -> Value | None:
        """The new net's value for one of the old net's."""
        return self._counterparts.get(value) if value.producer else self.new.inputs.get(value.name)

    def _origin(self, value: Value) -> Value:
        return self._origins.get(value, value)

    def _is_same_input(self, old: Value, new: Value) -> bool:
        if old.name == new.name and (self._is_edited(old) or self._is_edited(new)):
            return True
        return self.counterpart(self._origin(old)) is self._origin(new)

    def _is_edited(self, value: Value | None) -> bool:
        return value is not None and value.producer is not None and value.producer not in self.partner

    def _is_renamed(self, old: Value, new: Value) -> bool:
        """Whether the change of a name, or of which write of it is the last, can be seen from outside."""
        for value, twin, graph, other in ((old, new, self.old, self.new), (new, old, self.new, self.old)):
            name = value.name
            is_promised = name in self._declared[graph] or name in self._shared or name in graph.inputs
            is_result = is_promised or not (self._declared[graph] or value.readers or twin.readers)
            if is_result and graph.final[name] is value:
                holder = other.final.get(name)
                if holder is not twin and not self._is_edited(holder):
                    return True
        return False

    def _feeding(self, node: Node) -> Iterator[str]:
        """The operators that stay and now read an added one's outputs."""
        readers = dict.fromkeys(reader for v in node.writes for reader in v.readers if reader in self.partner)
        if readers:
            yield "read by " + abridged([f"op {reader.index} ({name_text(reader.type)})" for reader in readers], 3)


def _described(value: Value) -> str:
    return name_text(value.name) + (f" (from {name_text(value.producer.type)})" if value.producer else "")
