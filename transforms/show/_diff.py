"""What differs between two nets, by data flow."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import NetLike, Node, Value
from netbrew.transforms.show._align import Alignment
from netbrew.transforms.show._listing import node_text, settings_text
from netbrew.transforms.show._scopes import Scopes, scope_name, stem
from netbrew.transforms.show._text import abridged, counted, name_text, names_text, printable
from netbrew.transforms.show._view import View, graph_of

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_MOST_LISTED = 12  # changes. More are summed up and grouped.
_MOST_GROUPS = 30
_MOST_TYPES = 8
_WEIGHTS_DIFFER = re.compile(r"[\d,]+ of [\d,]+ differ, .*")


@dataclass(frozen=True)
class Change:
    """One line of a diff. `place` is the operator's position: in the old net if it was removed, or else in the new."""

    kind: Literal["added", "removed", "changed"]
    place: str
    text: str
    notes: tuple[str, ...] = ()
    type: str = field(default="", compare=False)
    layer: str = field(default="", compare=False)
    """The operator's scope, if the net's names give it one."""
    likeness: Hashable = field(default=None, compare=False, repr=False)
    """What it shares with the same change in another copy of a layer."""


@dataclass(frozen=True)
class Diff:
    """The changes between two nets. It is true if there are any, and prints a line for each, or for many a summary."""

    changes: tuple[Change, ...]

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __str__(self) -> str:
        if len(self.changes) <= _MOST_LISTED:
            return self.listing()
        groups: dict[Hashable, list[Change]] = defaultdict(list)
        for change in self.changes:
            groups[change.likeness or change].append(change)
        # If some must be left out, they are the rarest.
        largest = set(sorted(groups, key=lambda key: -len(groups[key]))[:_MOST_GROUPS])
        shown = [group for key, group in groups.items() if key in largest]
        lines = [*self._summary(), ""]
        for line, (first, *others) in zip(_lines([group[0] for group in shown]), shown, strict=True):
            lines.append(line)
            if others:
                is_one_layer = all(other.layer == first.layer for other in others)
                layer = printable(first.layer if is_one_layer else stem(first.layer))
                lines.append(f"      and {len(others):,} more like it" + (f", in {layer}" if layer else ""))
        if rest := len(self.changes) - sum(map(len, shown)):
            lines.append(f"... and {counted(rest, 'other change')}")
        return "\n".join(lines)

    def listing(self) -> str:
        """A line for each change, however many there are."""
        return "\n".join(_lines(self.changes))

    def _summary(self) -> Iterator[str]:
        yield counted(len(self.changes), "change")
        for kind in _SIGNS:
            if types := Counter(change.type or change.place for change in self.changes if change.kind == kind):
                texts = [f"{count:,} {type}" for type, count in types.most_common()]
                yield f"  {kind}: {abridged(texts, _MOST_TYPES)}"


def _lines(changes: Sequence[Change]) -> Iterator[str]:
    width = max((len(change.place) for change in changes), default=0)
    for change in changes:
        notes = f"  # {'; '.join(change.notes)}" if change.notes else ""
        yield f"{_SIGNS[change.kind]} {change.place:>{width}}  {change.text}{notes}"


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
        self._scopes = functools.cache(lambda graph: Scopes(view, graph))
        self._declared = {graph: set(graph.net_def.external_output) for graph in (old, new)}
        # An operator that was added or removed hands on its first input: its readers aren't changed on its account.
        self._origins: dict[Value, Value] = {}
        for node in (*old.nodes, *new.nodes):
            if node not in self.partner and node.reads:
                self._origins.update(dict.fromkeys(node.writes, self._origin(node.reads[0])))

    def changes(self) -> Iterator[Change]:
        for node, kind in self.merged():
            if kind != "kept":
                yield self._change(kind, node, [], list(self._feeding(node)) if kind == "added" else [])
                continue
            old = self.partner[node]
            settings, wiring = list(self._resetting(old, node)), list(self._rewiring(old, node))
            if settings or wiring:
                yield self._change("changed", node, settings, wiring)
            for name, comparison in self.nested(old, node).items():
                place = f"{node.index}.{name_text(name)}."
                yield from (replace(change, place=place + change.place) for change in comparison.changes())
        before, after = (list(graph.net_def.external_output) for graph in (self.old, self.new))
        if before != after:
            yield Change("changed", "outputs", names_text(after) or "none", (f"was {names_text(before) or 'none'}",))

    def _change(
        self, kind: Literal["added", "removed", "changed"], node: Node, settings: list[str], wiring: list[str]
    ) -> Change:
        """A change with these notes. Numbers in names and positions differ between copies, but settings mustn't."""
        view, layer = self._view, scope_name(self._scopes(node.graph)[node])
        exact = [*settings_text(view, node), *(_WEIGHTS_DIFFER.sub("", note) for note in settings)]
        likeness = kind, node.type, stem(layer), *exact, *map(stem, wiring)
        text = node_text(view, node)
        return Change(kind, str(node.index), text, (*settings, *wiring), name_text(node.type), layer, likeness)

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
        yield from self._resetting(old, new)
        yield from self._rewiring(old, new)

    def _resetting(self, old: Node, new: Node) -> Iterator[str]:
        olds, news = map(self._view.settings, (old, new))
        for name in olds | news:
            before, after = olds.get(name), news.get(name)
            if before is None or after is None:
                yield f"{name}: {before or 'default'} -> {after or 'default'}"
            elif before.key != after.key:
                yield f"{name}: {before.change_to(after)}"
        if self._view.nested(old).keys() != self._view.nested(new).keys():
            yield f"nested nets were {names_text(self._view.nested(old)) or 'none'}"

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
