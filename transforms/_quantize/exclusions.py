"""Finding the layers that the user wants left in float, before and after the net is rewritten."""

from __future__ import annotations

import fnmatch
from collections.abc import Container, Iterator

from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean
from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Node


class Exclusions:
    """The operators that are to stay in float, followed through rewrites.

    Each operator gets a name, by default its output's. Rewrites hand that on, unless they fold the operator away.
    """

    def __init__(self, graph: Graph, patterns: list[str], foldable: Container[str]) -> None:
        """`foldable` has the types of the operators that may vanish into the layer before them."""
        self._graph = graph
        labels = {node: [node.type, node.op.name, *(value.name for value in node.outputs)] for node in graph}
        for node in graph:
            if node.outputs and not node.op.name:
                node.op.name = node.output.name
        self._lineages: list[list[tuple[str, str]]] = []
        for pattern in patterns:
            found = [node for node, names in labels.items() if pattern in names or fnmatch.filter(names, pattern)]
            if not found:
                known = [name for names in labels.values() for name in names]
                raise BlobError(f'there is no layer "{pattern}" to leave in float', did_you_mean(pattern, known))
            self._lineages += ([(each.type, each.op.name) for each in _heirs(node, foldable)] for node in found)

    def nodes(self) -> set[Node]:
        """The operators that now do the work of those that were named."""
        graph, left = self._graph, set[Node]()
        by_label: dict[tuple[str, str], list[Node]] = {}
        for node in graph:
            by_label.setdefault((node.type, node.op.name), []).append(node)
        for lineage in self._lineages:
            survivors = next((by_label[label] for label in lineage if label in by_label), None)
            left.update(survivors or (node for node in graph if node.op.name == lineage[-1][1]))
        return left


def _heirs(node: Node, foldable: Container[str]) -> Iterator[Node]:
    """The operator, and then those before it that it may be folded into."""
    yield node
    while node.type in foldable and (source := next((v.producer for v in node.inputs if v.producer), None)):
        node = source
        yield node
