"""Choosing layers by name, for the passes that work on their weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from netbrew.transforms import Graph, Layer, Node, TransformError, layer_of
from netbrew.transforms._graph import names_of
from netbrew.transforms.passes._training import parameters_named


def chosen_layers(graph: Graph, names: Iterable[Any] | None, asker: str) -> list[Layer]:
    """The layers with these names or globs, or all if None. A name for any other kind of layer is refused."""
    layers = list(filter(None, map(layer_of, graph)))
    if names is not None:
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
        raise TransformError(f'{asker} finds no dense layer or convolution with a weight in net "{graph.net_def.name}"')
    return layers


def refusal(asker: str, node: Node, reason: str) -> TransformError:
    """The error for a layer that a pass can't treat."""
    name = node.op.name or next((value.name for value in node.writes), "")
    return TransformError(f'{asker} can\'t treat "{name}", {node}: {reason}', "Leave it out of names.")
