"""A branch or a loop's body, as a rule gets it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.values import Value

Changing: TypeAlias = set[tuple[int, int | None]]  # a carried value's position, and an axis or None for its rank


class Blocked(Exception):
    """Raised where a node's own graph has problems, which the walk has noted already."""


@dataclass
class Visit:
    """What the walk remembers of one graph attribute at one place."""

    is_judged: bool = False  # its problems are noted, or it never runs
    # An outer loop may import this graph again. If each time began afresh, the work would double with every level.
    changing: Changing = field(default_factory=set)


@dataclass
class Subgraph:
    """A graph attribute. Calling it adds its operators to the current net, and gives its outputs."""

    graph: onnx.GraphProto
    visit: Visit
    convert: Callable[[dict[str, Value]], list[Value | None]]

    def __call__(self, *inputs: Value) -> list[Value]:
        names = [each.name for each in self.graph.input]
        if len(names) != len(inputs):
            raise Refusal(f"isn't valid ONNX: its graph takes {len(names)} inputs, and is given {len(inputs)}")
        self.visit.is_judged = True
        results = self.convert(dict(zip(names, inputs, strict=True)))
        if None in results:
            raise Blocked
        return list(filter(None, results))
