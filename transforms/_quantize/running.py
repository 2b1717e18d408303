"""Running a graph on samples, one operator at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from netbrew import ops
from netbrew.ops.kit import Array
from netbrew.transforms._analysis import Graph, evaluate, interpret, runs_alone
from netbrew.transforms._graph import Node, TransformError, Value
from netbrew.transforms._quantize.samples import Batch

Compute = Callable[[Node, list[Any]], Sequence[Any]]


class BatchRunner:
    """Runs a graph on batches. It follows edits of the graph, and computes each weight only once."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._weights: dict[Value, Array] = {}

    def weight(self, value: Value) -> Array:
        """What the init net puts in an input of the net."""
        if value not in self._weights:
            initial = self._graph.analysis.initial(value.name)
            if initial is None:
                hint = "Give samples for each of the net's inputs, and an init net that fills its weights."
                raise ops.BlobError(f'"{value.name}" has neither samples nor a value from the init net', hint)
            if (array := initial.array()) is None:
                cause = f'the init net draws or loads "{value.name}", so its value isn\'t known'
                raise TransformError(cause, "Save the trained net with pair.save, and quantize what that wrote.")
            self._weights[value] = array
        return self._weights[value]

    def run(self, batch: Batch, compute: Compute = evaluate) -> Iterator[tuple[Value, Any]]:
        """Each value with its contents, as `interpret` yields them.

        Operators that have nested nets, use files or are unknown don't run, nor does what depends on them.
        """
        read = (value for value in self._graph.inputs.values() if value.readers)
        given = {value: batch[value.name] if value.name in batch else self.weight(value) for value in read}
        return interpret(self._graph.nodes, given, lambda node, xs: compute(node, xs) if runs_alone(node.op) else ())
