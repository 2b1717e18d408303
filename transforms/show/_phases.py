"""What each operator is there for: the forward pass, the gradients, the updates, or only shapes and constants."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Node
from netbrew.transforms.show._text import decoded
from netbrew.transforms.show._view import View, is_backward

Phase: TypeAlias = Literal["forward", "backward", "update"]


def phases_of(nodes: Iterable[Node]) -> dict[Node, Phase]:
    """Each operator's phase. Once the gradients have begun, it is an update unless it reads only forward values."""
    phases: dict[Node, Phase] = {}
    has_begun = False
    for node in nodes:
        sources = {phases[value.producer] for value in node.reads if value.producer}
        if is_backward(node):
            phases[node], has_begun = "backward", True
        else:
            phases[node] = "update" if has_begun and sources != {"forward"} else "forward"
    return phases


def whole_phases(graph: Graph) -> dict[Node, Phase]:
    """The phases, with all that leads to a gradient in the backward pass. Old files don't mark the sums there."""
    phases = phases_of(graph)
    for node in reversed(graph):
        if phases[node] == "update" and any(phases[reader] == "backward" for reader in readers_of(node)):
            phases[node] = "backward"
    return phases


def shape_arithmetic(view: View, graph: Graph) -> set[Node]:
    """The operators whose results follow from shapes and constants alone, and only serve other operators."""
    found: set[Node] = set()
    results = set(graph.net_def.external_output)
    for node in graph:
        is_fixed = all(value.producer in found or value in view.constants for value in node.reads)
        if (is_fixed or node.type in ("Shape", "Size")) and node.is_pure and readers_of(node):
            found.update([node] if results.isdisjoint(node.op.output) else [])
    return found


def owners_of(graph: Graph, phases: dict[Node, Phase], hidden: set[Node]) -> dict[Node, Node]:
    """The forward operator that each operator works for. Some have none, such as a learning rate's."""
    owners = {node: node for node in graph if phases[node] == "forward" and node not in hidden}
    writers = {decoded(value.name): node for node in owners for value in node.writes}
    users = {value.name: node for node in reversed(owners) for value in node.reads if not value.producer}
    latest = None
    for node in (node for node in graph if node not in hidden and node not in owners):
        weights = [users[value.name] for value in (*node.writes, *node.reads) if value.name in users]
        if phases[node] == "backward":
            # A gradient operator reads "y_grad" for its forward operator's "y".
            names = (decoded(value.name).rpartition("_grad")[0] for value in node.reads)
            owner = latest = next((writers[name] for name in names if name in writers), latest)
        else:
            sources = (value.producer for value in node.reads if value.producer)
            owner = weights[0] if weights else next((owners[each] for each in sources if each in owners), None)
        if owner:
            owners[node] = owner
    for node in (node for node in reversed(graph) if node in hidden):
        if owner := next((owners[reader] for reader in readers_of(node) if reader in owners), None):
            owners[node] = owner
    return owners


def readers_of(node: Node) -> list[Node]:
    return [reader for value in node.writes for reader in value.readers]
