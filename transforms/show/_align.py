"""Pairing the operators of two nets for a diff, in time that is linear in the nets' sizes.

Any pairing gives a true diff, since each pair is compared afterwards. A good pairing gives a short one.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Node, Value
from netbrew.transforms.show._view import View

Key = Callable[[Node], Hashable]
Neighbours = Callable[[Node], Iterable[Node]]

# How many unpaired operators in a row the search steps over, and how many it looks at in all.
_REACH = 4
_MOST_CANDIDATES = 32


class Alignment:
    """A pairing of two graphs' operators. `partner` maps those of each to those of the other."""

    def __init__(self, view: View, old: Graph, new: Graph) -> None:
        self.partner: dict[Node, Node] = {}
        self._unexplored: deque[Node] = deque()
        self._signature = functools.cache(functools.partial(_signature, view))
        past = self._pasts(old) | self._pasts(new)
        future = self._futures(old) | self._futures(new)
        both = old.nodes, new.nodes

        # An edit changes an operator's past or its future but never both, so names are needed only to tell twins apart.
        self._pair(*both, lambda node: (past[node], future[node], _written(node)))
        self._pair(*both, lambda node: (past[node], future[node]))
        self._pair(*both, future.__getitem__, only_unique=True)
        self._pair(*both, lambda node: (past[node], _written(node)))
        self._pair(*both, past.__getitem__, only_unique=True)
        self._spread()
        # Between edits, from the surest clue to the weakest.
        clues: list[Key] = [
            lambda node: (self._signature(node), _read(node), _written(node)),
            lambda node: (node.type, _parameters(node) or node),
            lambda node: (node.type, _written(node)),
        ]
        for clue in clues:
            self._pair(*both, clue, only_unique=True)
            self._spread()
        for clue in (past.__getitem__, future.__getitem__, clues[0]):
            self._pair(*both, clue)
            self._spread()

    def _pasts(self, graph: Graph) -> dict[Node, int]:
        """A hash of each operator with all that it depends on."""
        found: dict[Node, int] = {}
        origins: dict[Value, Hashable] = {}
        for node in graph:
            found[node] = hash((self._signature(node), *(origins.get(value, value.name) for value in node.reads)))
            origins.update((value, (found[node], position)) for position, value in enumerate(node.writes))
        return found

    def _futures(self, graph: Graph) -> dict[Node, int]:
        """A hash of each operator with all that depends on it."""
        found: dict[Node, int] = {}
        uses: dict[Value, int] = defaultdict(int)
        for node in reversed(graph):
            found[node] = hash((self._signature(node), _parameters(node), *(uses[value] for value in node.writes)))
            for position, value in enumerate(node.reads):
                uses[value] += hash((found[node], position))
        return found

    def _pair(self, olds: Iterable[Node], news: Iterable[Node], key: Key, only_unique: bool = False) -> None:
        groups: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, nodes in enumerate((olds, news)):
            for node in self._unpaired(nodes):
                groups[key(node)][side].append(node)
        for old_group, new_group in groups.values():
            if not only_unique or len(old_group) == len(new_group) == 1:
                for old, new in zip(old_group, new_group, strict=False):
                    self.partner[old], self.partner[new] = new, old
                    self._unexplored.append(old)

    def _spread(self) -> None:
        """Pair the neighbours of pairs, and then theirs."""
        while self._unexplored:
            pair = (old := self._unexplored.popleft()), self.partner[old]
            for neighbours in (_readers, _producers):
                olds, news = (self._unpaired(neighbours(node)) for node in pair)
                if olds and news:
                    self._pair(olds, news, lambda node: (self._signature(node), _parameters(node)))
                    self._pair(olds, news, lambda node: (node.type, _parameters(node) or node))
                    self._pair(olds, news, self._signature)
                    self._pair(self._beyond(olds, neighbours), self._beyond(news, neighbours), self._signature, True)
                    self._pair(olds, self._beyond(news, neighbours), self._signature)
                    self._pair(self._beyond(olds, neighbours), news, self._signature)
                    self._pair(olds, news, lambda node: node.type)

    def _beyond(self, nodes: list[Node], neighbours: Neighbours) -> list[Node]:
        """The unpaired nodes within reach of these, nearest first."""
        found = layer = self._unpaired(nodes)[:_MOST_CANDIDATES]
        for _ in range(_REACH):
            nearby = (each for node in layer for each in islice(neighbours(node), _MOST_CANDIDATES))
            layer = self._unpaired(nearby)[:_MOST_CANDIDATES]
            found = found + layer
        return found

    def _unpaired(self, nodes: Iterable[Node]) -> list[Node]:
        return [node for node in dict.fromkeys(nodes) if node not in self.partner]


def _signature(view: View, node: Node) -> Hashable:
    settings = frozenset((name, setting.key) for name, setting in view.settings(node).items())
    return node.type, settings, len(node.reads), len(node.writes)


def _read(node: Node) -> Hashable:
    return tuple(value.name for value in node.reads)


def _written(node: Node) -> Hashable:
    return tuple(value.name for value in node.writes)


def _parameters(node: Node) -> Hashable:
    return tuple(value.name for value in node.reads[1:] if value.producer is None)


def _readers(node: Node) -> Iterator[Node]:
    return (reader for value in node.writes for reader in value.readers)


def _producers(node: Node) -> Iterator[Node]:
    return (value.producer for value in node.reads if value.producer)
