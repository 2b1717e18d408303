"""Choosing layers and finding their weights, for the passes that work on those."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from netbrew.transforms import Graph, Layer, Node, TransformError, Value, layer_of
from netbrew.transforms._graph import names_of
from netbrew.transforms.passes._training import parameters_named


def chosen_layers(graph: Graph, names: Iterable[Any] | None, asker: str) -> list[Layer]:
    """The layers with these names or globs, or all that aren't fixed. A name for another kind of layer is refused."""
    layers = list(filter(None, map(layer_of, graph)))
    if names is None:
        layers = [layer for layer in layers if not is_fixed(layer.source)]
    else:
        weights = {name for name, value in graph.inputs.items() if value.role != "input"}
        chosen = parameters_named(graph, names_of(names), weights, asker)
        layers = [layer for layer in layers if layer.source.name in chosen]
        operands = [value for layer in layers for value in layer.node.inputs[1:]]
        covered = {*operands, *(value for node in graph.upstream(*operands) for value in node.inputs)}
        for value in (value for name, value in graph.inputs.items() if name in chosen and value not in covered):
            others = [node for node in value.readers if node.type != "Add" or not layers]  # that is a product's bias
            if others and (value.role == "parameter" or not layers):
                raise refusal(asker, others[0], f"{value} isn't the weight of a dense layer or a convolution")
    if not layers:
        cause = f'{asker} finds no dense layer or convolution with a weight in net "{graph.net_def.name}"'
        raise TransformError(cause, "A layer whose weight is a constant of the model has to be in names.")
    return layers


def is_fixed(weight: Value) -> bool:
    """Whether it is a model's float constant, as a teacher's weight is. Passes for training leave it unless named."""
    graph = cast(Graph, weight.graph)
    is_float = weight.spec is None or weight.dtype in (np.float32, np.float64)  # compressed weights are constants too
    return bool(graph.parameters or graph.frozen) and weight.role == "constant" and is_float


def untransposed(value: Value) -> tuple[Value, bool]:
    """The value before any transposing, as of an embedding for a tied output layer, and whether there is one."""
    node = value.producer
    if node and node.type == "Transpose" and tuple(node.args["axes"]) in ((), (1, 0)):
        source = node.inputs[0]
        if source.spec and source.ndim == 2:
            return source, True
    return value, False


def refusal(asker: str, node: Node, reason: str) -> TransformError:
    """The error for a layer that a pass can't treat."""
    name = node.op.name or next((value.name for value in node.writes), "")
    return TransformError(f'{asker} can\'t treat "{name}", {node}: {reason}', "Leave it out of names.")
