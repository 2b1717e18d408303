"""The operators near a blob."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from netbrew import ops
from netbrew.ops._schema import did_you_mean
from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Node, Value
from netbrew.transforms.show._flow import Flow
from netbrew.transforms.show._text import decoded, quoted
from netbrew.transforms.show._view import View

_MOST_OPERATORS = 80


def versions_of(view: View, graph: Graph, name: str) -> list[Value]:
    """All that the blob holds in the course of a run. The end of a name will do, if it is only one blob's."""
    values = dict.fromkeys(value for node in view.walk(graph) for value in (*node.reads, *node.writes))
    names = dict.fromkeys(decoded(value.name) for value in values)
    endings = tuple(separator + name for separator in "/._")
    found = [name] if name in names else [each for each in names if each.endswith(endings)]
    if len(found) != 1:
        hint = f"{len(found)} names end in that, such as {quoted(found[0])}." if found else did_you_mean(name, names)
        raise ops.BlobError(f"the net has no blob {quoted(name)}", hint)
    return [value for value in values if decoded(value.name) == found[0]]


def neighbourhood(flow: Flow, focus: list[Value], depth: int) -> tuple[list[Node], list[Node]]:
    """The operators up to `depth` steps before or after the values: the nearest ones, and those that are too many."""

    def readers(node: Node) -> Iterator[Node]:
        return (reader for value in node.writes for reader in flow.readers[value])

    distances = _distances([value.producer for value in focus if value.producer], flow.producers, depth)
    after = _distances([reader for value in focus for reader in flow.readers[value]], readers, depth)
    distances.update((node, min(steps, distances.get(node, steps))) for node, steps in after.items())
    ranked = sorted(distances, key=lambda node: (distances[node], flow.order[node]))
    return sorted(ranked[:_MOST_OPERATORS], key=flow.order.__getitem__), ranked[_MOST_OPERATORS:]


def _distances(first: list[Node], step: Callable[[Node], Iterable[Node]], depth: int) -> dict[Node, int]:
    found: dict[Node, int] = {}
    distance, border = 1, first
    while border and distance <= depth:
        found.update(dict.fromkeys(border, distance))
        border = list(dict.fromkeys(each for node in border for each in step(node) if each not in found))
        distance += 1
    return found
