"""Running a graph on samples, one operator at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from netbrew import ops
from netbrew.ops.kit import Array
from netbrew.transforms import Graph, Node, TransformError, Value
from netbrew.transforms._execution import runs_alone
from netbrew.transforms._facts import current_op
from netbrew.transforms.passes._quantize.samples import Batch

Compute = Callable[[Node, list[Any]], Sequence[Any]]


def evaluate(node: Node, inputs: list[Any]) -> Sequence[Any]:
    return ops.evaluate(current_op(node), inputs)


class Runner:
    """It follows edits of the graph, and computes each weight only once."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._weights: dict[Value, Array] = {}

    def weight(self, value: Value) -> Array:
        """What the init net puts in an input of the net."""
        if value not in self._weights:
            initial = self._graph._facts._initial(value.name)
            if initial is None:
                hint = "Give samples for each of the net's inputs, and an init net that fills its weights."
                raise ops.BlobError(f'"{value.name}" has neither samples nor a value from the init net', hint)
            if (array := initial.array()) is None:
                cause = f'the init net draws or loads "{value.name}", so its value isn\'t known'
                raise TransformError(cause, "Save the trained net with pair.save, and quantize what that wrote.")
            self._weights[value] = array
        return self._weights[value]

    def run(self, batch: Batch, compute: Compute = evaluate) -> Iterator[tuple[Value, Any]]:
        """Each value with its contents, once its last reader has run and so has checked it. It is then let go.

        Operators that have nested nets, use files or are unknown don't run, nor does what depends on them.
        """
        graph = self._graph
        live = {
            value: batch[name] if name in batch else self.weight(value)
            for name, value in graph.inputs.items()
            if value.readers
        }
        last_reader = {value: node for node in graph for value in node.reads}
        for node in graph:
            if runs_alone(node.op) and all(value in live for value in node.inputs):
                results = compute(node, [live[value] for value in node.inputs])
                live.update(zip(node.outputs, results, strict=False))
            for value in (*node.reads, *node.outputs):
                if last_reader.get(value, node) is node and value in live:
                    yield value, live.pop(value)
