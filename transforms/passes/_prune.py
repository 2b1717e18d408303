"""Pruning by magnitude."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from netbrew.transforms import Graph, graph_pass
from netbrew.transforms.passes._layers import chosen_layers, refusal


@graph_pass(preserves=False)
def prune(graph: Graph, sparsity: float = 0.5, names: Iterable[Any] | None = None) -> int:
    """Zero this share of each layer's weights, the smallest first. A mask keeps them at zero through training."""
    if not 0 <= sparsity <= 1:
        raise ValueError(f"prune takes a sparsity from 0 to 1, not {sparsity!r}")
    layers = {layer.source: layer.node for layer in chosen_layers(graph, names, "prune")}
    for weight, node in layers.items():
        if weight.spec and weight.dtype not in (np.float32, np.float64):
            raise refusal("prune", node, f"{weight} is compressed to {weight.dtype}")
        if any(reader.is_gradient for reader in weight.readers):
            raise refusal("prune", node, "it has its gradient already, so prune in the first hook")
        op, name = graph.after(weight), f"{weight.name}_mask"
        if graph.finds_weight(name):  # a test model, whose training model has pruned the weight
            mask = np.ones(weight.shape, weight.dtype)
        else:
            array = weight.current_array()
            mask = np.ones(array.shape, array.dtype)
            mask.flat[np.argsort(np.abs(array), axis=None, kind="stable")[: round(sparsity * array.size)]] = 0
            graph.initialize(weight, np.where(mask, array, 0))
        graph.replace(weight, op.Mul(weight, op.state(name, mask, shared=True)))
    return len(layers)
