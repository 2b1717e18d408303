"""The scope that each operator belongs to, from its name, its weights' names, its output's and its neighbours'."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Node
from netbrew.transforms.show._phases import owners_of, readers_of, shape_arithmetic, whole_phases
from netbrew.transforms.show._sequences import cut_widths, narrowest
from netbrew.transforms.show._text import decoded
from netbrew.transforms.show._view import View

Scope: TypeAlias = tuple[str, ...]
"""A name's leading pieces, each with the separator before it: ("encoder", ".block.0", ".attention")."""

_SEPARATOR = re.compile(r"(?=[/.])|(?<=\d)(?=_)|(?<=\d[a-z])(?=_)")
_INDEX = re.compile(r"[/._]\d+")
_NUMBER = re.compile(r"\d+(?:[a-z](?![a-z\d]))?")  # as in "block.11" and "inception_4b"
_DEEPEST = 12


class Scopes:
    """Where one graph's operators belong. A gradient or an update has the scope of the operator that it works for."""

    def __init__(self, view: View, graph: Graph, keeps_constants: bool = False) -> None:
        self.phases = whole_phases(graph)
        self.hidden = set() if keeps_constants else shape_arithmetic(view, graph)
        self.owners = owners_of(graph, self.phases, self.hidden)
        forward = [node for node in graph if self.owners.get(node) is node]
        self._scopes = _named_scopes(forward)
        self._settle(forward, ())

    def __getitem__(self, node: Node) -> Scope:
        return self._scopes[self.owners[node]] if node in self.owners else ()

    def _settle(self, nodes: list[Node], scope: Scope) -> None:
        """Share a scope's operators out among the scopes in it, and so on down.

        `nodes` also has the free operators just before and after it, since its first or last layer may claim them.
        """
        scopes, depth = self._scopes, len(scope)
        pieces = {node: scopes[node][depth] for node in nodes if len(scopes[node]) > depth}
        false = {*_scattered(pieces), *_strays(pieces)}
        scopes.update((node, scope) for node, piece in pieces.items() if piece in false)
        pieces = {node: piece for node, piece in pieces.items() if piece not in false}
        scopes.update((node, (*scope, piece)) for node, piece in _adopted(nodes, pieces).items())

        def free(places: range) -> list[int]:
            return list(itertools.takewhile(lambda at: len(scopes[nodes[at]]) <= depth, places))

        members: dict[str, list[int]] = defaultdict(list)
        for at, node in enumerate(nodes):
            if len(scopes[node]) > depth:
                members[scopes[node][depth]].append(at)
        for piece, places in members.items():
            places += free(range(places[0] - 1, -1, -1)) + free(range(places[-1] + 1, len(nodes)))
            self._settle([nodes[at] for at in sorted(places)], (*scope, piece))


def scope_name(scope: Scope) -> str:
    return "".join(scope).lstrip("/")


def stem(name: str) -> str:
    """The name with "*" for each number, which is what the copies of a layer have in common."""
    return _NUMBER.sub("*", decoded(name))


def pieces_of(name: str) -> Scope:
    """The name, cut at "/" and ".", and at "_" after a number. An index stays with the piece that it follows."""
    pieces: list[str] = []
    has_index = True
    for piece in filter(None, _SEPARATOR.split("/" + decoded(name).lstrip("/"))):
        has_index = not has_index and bool(_INDEX.fullmatch(piece))
        pieces.append(pieces.pop() + piece if has_index else piece)
    return tuple(pieces[: _DEEPEST + 1])


def _named_scopes(nodes: list[Node]) -> dict[Node, Scope]:
    """The deepest scope that each operator's names give. A weight that several operators read gives none."""
    uses = Counter(value for node in nodes for value in set(node.reads) if not value.producer)
    of_weights = {}
    for node in nodes:
        scopes = [pieces_of(value.name)[:-1] for value in node.reads if uses[value] == 1]
        of_weights[node] = max(scopes, key=len, default=())
    known = {scope[:end] for scope in of_weights.values() for end in range(1, len(scope) + 1)}

    def own_scope(name: str) -> Scope:
        # Exporters make up names such as "val_12_mul", so "_" ends a scope only if some weight has that scope too.
        pieces = pieces_of(name)
        ends = [end for end, piece in enumerate(pieces) if piece[0] != "_"]
        ends += [end for end in range(len(pieces) + 1) if pieces[:end] in known]
        return pieces[: max(ends)]

    return {
        node: max([of_weights[node], *map(own_scope, [node.op.name, *node.op.output[:1]])], key=len) for node in nodes
    }


def _scattered(pieces: dict[Node, str]) -> Iterator[str]:
    """The scopes that are no layers, since their operators neither run together nor read each other's results."""
    runs = Counter(piece for piece, _ in itertools.groupby(pieces.values()))
    links = Counter(piece for node, piece in pieces.items() if piece in map(pieces.get, _producers(node)))
    return (piece for piece, count in runs.items() if count > 3 + 2 * links[piece])


def _strays(pieces: dict[Node, str]) -> Iterator[str]:
    """The scopes that lie in the midst of a much larger one, as "past.0.key" does in an attention layer."""
    sizes, ends = Counter(pieces.values()), {piece: at for at, piece in enumerate(pieces.values())}
    host = None
    for piece in sizes:
        if host is None or ends[piece] > ends[host]:
            host = piece
        elif 3 * sizes[piece] <= sizes[host]:
            yield piece


def _adopted(nodes: list[Node], pieces: dict[Node, str]) -> dict[Node, str]:
    """Scopes for operators that have none, from the named operators that run before and after them."""
    places = {node: at for at, node in enumerate(nodes)}
    spans = (
        (at, max((places.get(r, at) for r in v.readers), default=at)) for n, at in places.items() for v in n.writes
    )
    widths = cut_widths(len(nodes), spans)
    named = [-1, *(places[node] for node in pieces), len(nodes)]
    found: dict[Node, str] = {}
    habits: dict[str, tuple[list[str], list[str]]] = {}  # by stem: the types that end a layer, and that begin one
    borders = []
    for left, right in itertools.pairwise(named):
        gap = nodes[left + 1 : right]
        before, after = (pieces[nodes[at]] if 0 <= at < len(nodes) else "" for at in (left, right))
        if before and before == after:
            found.update(dict.fromkeys(gap, before))
        elif before and stem(before) == stem(after):
            cut = narrowest(widths, range(left + 1, right + 1)) - left - 1
            found.update(dict.fromkeys(gap[:cut], before) | dict.fromkeys(gap[cut:], after))
            habits[stem(before)] = _types(gap[:cut]), _types(gap[cut:])
        else:
            borders.append((before, gap, after, nodes[right : right + 1]))

    # The first and the last of a series take what the others have taken.
    for before, gap, after, following in borders:
        ending, beginning = habits.get(stem(before), ([], []))[0], habits.get(stem(after), ([], []))[1]
        if _types(gap[: len(ending)]) == ending:
            found.update(dict.fromkeys(gap[: len(ending)], before))
            gap = gap[len(ending) :]
        if beginning and _types(gap[-len(beginning) :]) == beginning:
            found.update(dict.fromkeys(gap[-len(beginning) :], after))
        elif _types(following) == ["Mul"]:  # a norm that is spelt out has its weight in the last operator
            found.update(dict.fromkeys(_feeding_only(gap, following[0]), after))

    # What several layers share, such as a mask, is worked out where the first needs it, but is no part of that one.
    everyone = pieces | found
    for node in (node for node in nodes if node in found):
        is_shared = any(everyone.get(reader, found[node]) != found[node] for reader in readers_of(node))
        if is_shared and found[node] not in map(everyone.get, _producers(node)):
            del everyone[node]
    return {node: piece for node, piece in found.items() if node in everyone}


def _feeding_only(nodes: Sequence[Node], last: Node) -> set[Node]:
    """Those of the operators whose results go nowhere in the forward pass but to the last one."""
    found = {last}
    for node in reversed(nodes):
        readers = {reader for reader in readers_of(node) if not reader.is_gradient}
        if readers and readers <= found:
            found.add(node)
    return found - {last}


def _producers(node: Node) -> list[Node]:
    return [value.producer for value in node.reads if value.producer]


def _types(nodes: Iterable[Node]) -> list[str]:
    return [node.type for node in nodes]
