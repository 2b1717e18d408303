"""A net's operators as a tree of layers: by their scopes, then by repetition, and failing both by position."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from netbrew.transforms._graph import Node
from netbrew.transforms.show._flow import Flow
from netbrew.transforms.show._scopes import scope_name, stem
from netbrew.transforms.show._sequences import cut_widths, even_cuts, repeats
from netbrew.transforms.show._view import is_product

_MOST_PARTS = 64  # of one layer. More are cut into at most `_MOST_SPANS` spans.
_MOST_SPANS = 12
_SHORTEST_SPAN = 4
_LEAST_SAVED = 12  # operators, by a repeat of several parts. A query, a key and a value are better apart.
_DEEPEST_REPEATS = 4


@dataclass(eq=False)
class Layer:
    """Operators that fold into one box. A repeat's parts are its copies, and a span is named by its positions."""

    kind: Literal["scope", "span", "repeat"]
    name: str
    parts: Sequence[Part]
    nodes: list[Node]
    """All its operators, in the order in which they run."""

    @property
    def copies(self) -> list[Layer]:
        """A repeat's copies, or else the layer alone."""
        return [part for part in self.parts if isinstance(part, Layer)] if self.kind == "repeat" else [self]

    @property
    def is_named(self) -> bool:
        return self.copies[0].kind == "scope"


Part: TypeAlias = Layer | Node


def nodes_of(part: Part) -> list[Node]:
    return part.nodes if isinstance(part, Layer) else [part]


class Layers:
    """The tree of a flow's layers. `named` has what each name stands for: a scope may hold just one operator."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.named: dict[str, list[Part]] = defaultdict(list)
        self._signature = functools.cache(self._signature_of)
        self.root = Layer("scope", "", self._parts_of(flow.order, 0), list(flow.order))

    def _parts_of(self, nodes: Iterable[Node], depth: int) -> Sequence[Part]:
        scopes = self.flow.scopes
        parts: list[Part] = []
        members: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            (members[scopes[node][depth]] if len(scopes[node]) > depth else parts).append(node)
        for piece, inner in members.items():
            name = scope_name(scopes[inner[0]][: depth + 1])
            contents = self._parts_of(inner, depth + 1)
            is_phase = piece in ("backward", "update")
            parts.append(contents[0] if len(contents) == 1 and not is_phase else Layer("scope", name, contents, inner))
            self.named[name].append(parts[-1])
        parts.sort(key=lambda part: self.flow.order[nodes_of(part)[-1]])
        return self._arranged(parts)

    def _arranged(self, parts: Sequence[Part]) -> Sequence[Part]:
        for _ in range(_DEEPEST_REPEATS):
            before, parts = parts, list(self._with_repeats(parts))
            if len(parts) == len(before):
                break
        if any(isinstance(part, Layer) for part in parts):
            parts = list(self._with_spans(parts))
        return self._shortened(parts)

    def _with_repeats(self, parts: Sequence[Part]) -> Iterator[Part]:
        def is_worth(starts: range) -> bool:
            is_layer = starts.step == 1 and isinstance(parts[starts[0]], Layer)
            return is_layer or sum(len(nodes_of(part)) for part in parts[starts[1] : starts.stop]) >= _LEAST_SAVED

        done = 0
        found = repeats(list(map(self._signature, parts)), self._widths(parts), is_worth) if len(parts) > 1 else []
        for starts in found:
            yield from parts[done : starts.start]
            copies = [self._copy(parts[start : start + starts.step]) for start in starts]
            for _, alike in itertools.groupby(copies, self._signature):  # which compares their wiring too
                first, *others = alike
                if others:
                    yield self._layer("repeat", [first, *others], first.name)
                else:
                    yield first
            done = starts.stop
        yield from parts[done:]

    def _copy(self, parts: Sequence[Part]) -> Layer:
        if len(parts) == 1 and isinstance(parts[0], Layer):
            return parts[0]
        return self._layer("span", self._arranged(parts))

    def _with_spans(self, parts: Sequence[Part]) -> Iterator[Part]:
        """The parts, with each long run of bare operators as one. Among named layers, one with weights stands alone."""
        view, has_names = self.flow.view, any(isinstance(part, Layer) and part.is_named for part in parts)

        def can_join(part: Part) -> bool:
            if isinstance(part, Layer):
                return False
            return not has_names or view.parameters.intersection(part.reads) <= view.constants

        for is_bare, group in itertools.groupby(parts, can_join):
            run = list(group)
            yield from [self._layer("span", self._shortened(run))] if is_bare and len(run) >= _SHORTEST_SPAN else run

    def _shortened(self, parts: Sequence[Part]) -> Sequence[Part]:
        if len(parts) <= _MOST_PARTS:
            return parts
        cuts = even_cuts(self._widths(parts), min(_MOST_SPANS, len(parts) // _MOST_SPANS))
        return [self._layer("span", self._shortened(parts[start:stop])) for start, stop in itertools.pairwise(cuts)]

    def _layer(self, kind: Literal["span", "repeat"], parts: Sequence[Part], name: str = "") -> Layer:
        nodes = sorted((node for part in parts for node in nodes_of(part)), key=self.flow.order.__getitem__)
        layer = Layer(kind, name or f"ops:{nodes[0].index}-{nodes[-1].index}", parts, nodes)
        if kind == "span":
            self.named[layer.name].append(layer)
        return layer

    def _widths(self, parts: Sequence[Part]) -> list[int]:
        places = {node: at for at, part in enumerate(parts) for node in nodes_of(part)}
        spans = []
        for node, at in places.items():
            for value in node.writes:
                spans.append((at, max((places.get(each, at) for each in self.flow.readers[value]), default=at)))
        return cut_widths(len(parts), spans)

    def _signature_of(self, part: Part) -> Hashable:
        """What copies share: the name but for numbers, the types, the wiring and the convolutions' windows."""
        flow = self.flow
        if isinstance(part, Node):
            settings = flow.view.settings(part) if is_product(part) and "Conv" in part.type else {}
            keys = frozenset((name, setting.key) for name, setting in settings.items())
            return part.type, keys, flow.phases[part], flow.marks.get(part)
        places = {node: at for at, node in enumerate(part.nodes)}
        wiring = (tuple(places[each] for each in flow.producers(node) if each in places) for node in part.nodes)
        return stem(part.name), tuple(map(self._signature, part.nodes)), tuple(wiring)
