"""Which layers a view opens, and which box then stands for each operator."""

from __future__ import annotations

import fnmatch
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from netbrew.ops._schema import did_you_mean
from netbrew.transforms._graph import NetLike, Node
from netbrew.transforms.show._flow import Flow
from netbrew.transforms.show._layers import Layer, Layers, Part, nodes_of
from netbrew.transforms.show._text import names_text, quoted
from netbrew.transforms.show._view import View, graph_of

_MOST_UNFOLDED = 100  # operators of a net that is shown whole
_MOST_BOXES = 32  # that opening layers unasked may lead to
# The share of the forward pass that a layer needs to be opened unasked: if it holds layers, or else, as a span or
# bare operators.
_LEAST_SHARE, _LEAST_BARE_SHARE = 0.1, 0.35


class Folding:
    """A flow's layers, with those open that are asked for, and the largest of the others while there is room.

    An open repeat shows one copy, whose boxes stand for the other copies' operators too. With `only_layers`, a layer
    of bare operators stays closed.
    """

    def __init__(self, flow: Flow, asked: str | Iterable[str] = (), only_layers: bool = False) -> None:
        self.flow = flow
        layers = Layers(flow)
        self.root = layers.root
        self._asked = _leading_to(layers, [asked] if isinstance(asked, str) else asked)
        self.opened = self._asked | self._largest(only_layers)
        self.boxes: dict[Node, Part] = {}
        self._copy_numbers: dict[Node, dict[Layer, int]] = defaultdict(dict)
        self._place(self.root, {node: [node] for node in flow.order})

    def shown(self, layer: Layer) -> Layer:
        """The copy that stands for a repeat, or else the layer itself."""
        return next((copy for copy in layer.copies if copy in self._asked), layer.copies[0])

    def inside(self, part: Part) -> Sequence[Part]:
        """What an open layer shows. For any other part, nothing."""
        return self.shown(part).parts if isinstance(part, Layer) and part in self.opened else ()

    def is_between_copies(self, one: Node, other: Node) -> bool:
        """Whether they are in two copies of an open repeat, so that an arrow between their boxes would mislead."""
        numbers = self._copy_numbers[other]
        return any(numbers.get(repeat, number) != number for repeat, number in self._copy_numbers[one].items())

    def _largest(self, only_layers: bool) -> set[Layer]:
        """The layers to open unasked. In a diff, only the changes count for a layer's size."""
        flow = self.flow
        counted = flow.marks.keys() or {node for node, phase in flow.phases.items() if phase == "forward"}
        opened: set[Layer] = set()
        waiting, boxes = {self.root: len(counted)}, 1
        while waiting:
            layer = max(waiting, key=waiting.__getitem__)
            size, parts = waiting.pop(layer), self.shown(layer).parts
            inner = [part for part in parts if isinstance(part, Layer)]
            least = _LEAST_SHARE if (inner and layer.kind != "span") or flow.marks else _LEAST_BARE_SHARE
            is_wanted = size >= least * len(counted) and (inner or not only_layers)
            if layer is self.root or (is_wanted and boxes + len(parts) - 1 <= _MOST_BOXES):
                opened.add(layer)
                boxes += len(parts) - 1
                scale = size // max(1, sum(node in counted for node in self.shown(layer).nodes))
                waiting.update((each, scale * sum(node in counted for node in each.nodes)) for each in inner)
        return opened

    def _place(self, part: Part, members: dict[Node, list[Node]]) -> None:
        """Give boxes to a part's operators. `members` has the operators that each stands for."""
        if isinstance(part, Node) or part not in self.opened:
            self.boxes.update((member, part) for node in nodes_of(part) for member in members[node])
            return
        if part.kind == "repeat":
            merged: dict[Node, list[Node]] = defaultdict(list)
            for number, copy in enumerate(part.copies):
                for node, twin in zip(copy.nodes, self.shown(part).nodes, strict=True):
                    merged[twin] += members[node]
                    for member in members[node]:
                        self._copy_numbers[member][part] = number
            members = merged
        for inner in self.inside(part):
            self._place(inner, members)


def is_large(net: NetLike) -> bool:
    """Whether the net, with those nested in it, has too many operators to be shown whole."""
    return any(itertools.islice(View().walk(graph_of(net)), _MOST_UNFOLDED, None))


def within(name: str, scope: str) -> str:
    """The name without the scope that it is shown in."""
    rest = name.removeprefix(scope)
    return rest[1:] if scope and rest != name and rest[1:] and rest[0] in "/._" else name


def _leading_to(layers: Layers, patterns: Iterable[str]) -> set[Layer]:
    """The layers that the patterns name, and those around them."""
    parents = dict(_parents(layers.root))
    found = set()
    for pattern in patterns:
        names = [pattern] if pattern in layers.named else [name for name in layers.named if _matches(name, pattern)]
        if not names:
            outermost = [part.name for part in layers.root.parts if isinstance(part, Layer)]
            hint = did_you_mean(pattern, layers.named) or (f"It has {names_text(outermost)}." if outermost else "")
            raise ValueError(f"the net has no layer {quoted(pattern)} to open. {hint}".strip())
        for part in (part for name in names for part in layers.named[name]):
            layer = part if isinstance(part, Layer) else parents[part]
            while layer is not layers.root:
                found.add(layer)
                layer = parents[layer]
    return found


def _matches(name: str, pattern: str) -> bool:
    """Whether the pattern is the name's end, as a box shows it, or matches that with wildcards."""
    ends = [name, *(name[at + 1 :] for at, character in enumerate(name) if character in "/._")]
    return pattern in ends or any(fnmatch.fnmatchcase(end, pattern) for end in ends)


def _parents(layer: Layer) -> Iterator[tuple[Part, Layer]]:
    for part in layer.parts:
        yield part, layer
        if isinstance(part, Layer):
            yield from _parents(part)
