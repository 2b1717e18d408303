"""Per-example gradients: each example's share of every parameter's gradient, from one backward pass."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

from netbrew.transforms._analysis import Graph, known_gradients
from netbrew.transforms._graph import (
    GradientSlice,
    Node,
    TransformError,
    UnknownShape,
    Value,
    parts_of,
    split_replica,
)
from netbrew.transforms.autodiff._example_layers import INT64, LAYERS, Batch, Rows
from netbrew.transforms.autodiff._example_mixing import find_mixing, moves_examples
from netbrew.transforms.autodiff._recognition import BackwardMap

_RESHAPES = ("Copy", "ExpandDims", "Flatten", "FlattenToVec", "Reshape", "ResizeLike", "Squeeze")
_OF_SHAPES = ("Shape", "Size", "ConstantFill")  # they read a tensor, and not its data
_MIXES = "it mixes the examples, or moves them off the first axis"


class ExampleGradients:
    """Adds the operators for each example's share of the parameters' gradients, after the backward pass.

    The first axis of the data counts the examples. Under Parallelize, make one for each of `replicas(graph)`.
    """

    def __init__(self, graph: Graph, replica: str = "") -> None:
        self._graph, self._backward = graph, BackwardMap(graph)
        known = {name: each for name, each in known_gradients(graph).items() if split_replica(name)[0] == replica}
        parameters = [graph.inputs[name] for name in known if graph.inputs[name].role != "input"]
        if not parameters:
            raise TransformError(f'net "{graph.net_def.name}" has no gradients', "Use the second hook.")
        for parameter in parameters:
            if self._backward.gradient_of(parameter) != known[parameter.name]:
                cause = f"the gradient of {parameter} isn't as the backward pass left it, so it can't be taken apart"
                raise TransformError(cause, "Do this first in the second hook, in a net with no control flow.")
        self.op = graph.after(*(part for gradient in known.values() for part in parts_of(gradient)))
        """A builder that goes on after the new operators."""
        self._trained, self._data = set(parameters), set[Value]()
        layers = self._find_layers()
        self._batch = Batch(self.op, _batch_of(next(node for node in layers if node.output in self._data)))
        self.batch_size: Value = self._batch.size
        """The number of examples, as one int64."""
        self._parts: defaultdict[Value, list[Any]] = defaultdict(list)
        for node in reversed(layers):
            self._differentiate(node)
        self.gradients = {parameter.name: self._total(parameter) for parameter in parameters}
        """For each parameter, a Value of shape (examples, *its shape), which add up to its gradient.

        A table may have a GradientSlice instead, whose ids count the rows of all the examples' tables in turn.
        """

    @staticmethod
    def replicas(graph: Graph) -> list[str]:
        """The scopes that have parameters, such as "cpu_0/"; without Parallelize, just ""."""
        return list(dict.fromkeys(split_replica(name)[0] for name in known_gradients(graph))) or [""]

    def _find_layers(self) -> list[Node]:
        """The operators that read a parameter, or what is made of parameters without data."""
        layers, learning = [], set(self._trained)
        self._data.update(value for value in self._graph.inputs.values() if value.role == "input")
        for node in self._backward.forward:
            reads_data = not self._data.isdisjoint(node.reads) or (
                node.type.endswith(("Input", "Blobs")) and not node.is_pure
            )
            self._data.update(node.writes if reads_data and node.type not in _OF_SHAPES else ())
            if not any(value in self._backward.totals for value in node.writes) or node.type in _OF_SHAPES:
                continue
            if not self._trained.isdisjoint(node.reads):
                layers.append(node)
                self._trained.update(() if reads_data else node.writes)
            if not learning.isdisjoint(node.reads):
                learning.update(node.writes)
            if reads_data and moves_examples(node):
                raise _refusal(node, _MIXES)
        if mixing := find_mixing(self._backward.forward, self._data, learning, self._backward.seeds):
            raise _refusal(mixing, _MIXES)
        return layers

    def _differentiate(self, node: Node) -> None:
        for slot, value in enumerate(node.inputs):
            if value not in self._trained:
                continue
            try:
                found = self._of_layer(node, slot) if node.output in self._data else self._of_weights(node, slot)
            except UnknownShape as error:
                raise _refusal(node, error.cause) from None
            if found is None:
                raise _refusal(node, f"there is no rule for each example's gradient of {value} in it")
            self._parts[value].append(found)

    def _of_layer(self, node: Node, slot: int) -> Any:
        if node.type not in LAYERS or (total := self._backward.gradient_of(node.output)) is None:
            return None
        if isinstance(total, GradientSlice):
            total = self.op.SparseToDense(*total, node.output, wrap_indices=1)
        return LAYERS[node.type](self._batch, node, slot, total)

    def _of_weights(self, node: Node, slot: int) -> Any:
        """Go back through an operator that works on weights alone, as a mask, a tie or a table of positions does."""
        if node.output not in self._parts:
            return None
        op, batch, value, found = self.op, self._batch, node.inputs[slot], self._dense(node.output)
        if node.type in _RESHAPES:
            return found
        if node.type == "Scale":
            return op.like(node, [found])[0]
        if node.type == "Transpose":
            axes = list(node.args["axes"] or reversed(range(value.ndim)))
            back = [1 + axes.index(axis) for axis in range(value.ndim)]
            return op.Transpose(batch.shaped(found, *node.output.shape), axes=[0, *back])
        if node.type == "Mul" and node.inputs[1 - slot].shape == value.shape:
            return op.Mul(batch.shaped(found, *value.shape), node.inputs[1 - slot])
        if node.type == "Gather" and not slot and not node.args["axis"]:
            everyone = op.ConstantFill(
                op.Concat(batch.size, op.constant([1]), axis=0, outputs=2)[0], input_as_shape=1, dtype=INT64
            )
            return batch.rows(op.Add(everyone, op.FlattenToVec(op.Cast(node.inputs[1], to=INT64))), found, value)
        return None

    def _total(self, parameter: Value) -> Value | GradientSlice:
        parts = self._parts[parameter]
        if all(isinstance(part, Rows) for part in parts):
            columns = zip(*(self._slices(part, parameter) for part in parts), strict=True)
            return GradientSlice(*(self.op.Concat(*column, axis=0, outputs=2)[0] for column in columns))
        return self._batch.shaped(self._dense(parameter), *parameter.shape)  # type: ignore[no-any-return]

    def _dense(self, value: Value) -> Any:
        """The sum of the value's parts, with a row for each example."""
        op, batch, flat = self.op, self._batch, []
        for part in self._parts[value]:
            if isinstance(part, Rows):
                rows = op.Mul(batch.size, op.constant([value.shape[0]]))
                shape = op.Concat(rows, op.constant([math.prod(value.shape[1:])]), axis=0, outputs=2)[0]
                ids, values = self._slices(part, value)
                part = op.SparseToDense(ids, op.Flatten(values), op.ConstantFill(shape, input_as_shape=1))
            flat.append(batch.shaped(part, -1))
        return op.Sum(*flat) if flat[1:] else flat[0]

    def _slices(self, rows: Rows, table: Value) -> GradientSlice:
        op, count = self.op, table.shape[0]
        ids = op.Mod(rows.ids, divisor=count, sign_follow_divisor=1)  # Gather takes negative ones
        return GradientSlice(op.Add(op.Mul(rows.examples, op.constant([count])), ids), rows.values)


def _batch_of(layer: Node) -> Value:
    """The data that a layer's input stems from, whose first axis counts the examples."""
    value = layer.output
    while (node := value.producer) and (node is layer or (node.is_pure and node.inputs) or node.type == "Dropout"):
        data = [each for each in node.inputs if each.role in (None, "input")]
        value = node.inputs[-1] if node.type == "Gather" or "Lengths" in node.type else (data or node.inputs)[0]
    return value


def _refusal(node: Node, reason: str) -> TransformError:
    name = node.op.name or node.output.name
    return TransformError(f'per-example gradients can\'t pass "{name}", {node}: {reason}', "Freeze it, or replace it.")
