"""Merging the layers that read one input, such as attention's query, key and value, into one wider layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from netbrew.transforms import Graph, Layer, Skip, graph_pass, layer_of
from netbrew.transforms._analysis import question_about


@graph_pass
def merge_parallel_layers(graph: Graph) -> int | Skip:
    """Make one layer and a Split of the dense layers, or the convolutions, that treat one input alike."""
    groups: defaultdict[Hashable, list[Layer]] = defaultdict(list)
    for layer in filter(None, map(layer_of, graph)):
        weights = layer.node.inputs[1:]
        if all(value.is_constant and value.spec for value in weights) and layer.node.args.get("group", 1) == 1:
            groups[_kind(layer)].append(layer)
    merged = [layers for layers in groups.values() if len(layers) > 1]
    for layers in merged:
        first, op = layers[0], graph.before(layers[0].node)
        weights = tuple(
            op.init.Concat(*parts, axis=-1 if first.by_columns else 0, outputs=[f"{parts[0].name}_merged", ""])[0]
            for parts in zip(*(layer.node.inputs[1:] for layer in layers), strict=True)
        )
        (wide,) = op.like(first.node, [first.node.inputs[0], *weights], [f"{first.node.output.name}_merged"])
        axis = 1 if first.axis is None and first.node.args["order"] == "NCHW" else -1
        pieces = op.Split(wide, axis=axis, split=[layer.units for layer in layers], outputs=len(layers))
        for layer, piece in zip(layers, pieces, strict=True):
            graph.replace(layer.node, piece)
    questions = filter(None, (question_about(graph, value) for value in graph.inputs.values()))
    return len(merged) or Skip(next(questions, "no two layers with constant weights treat one input alike"))


def _kind(layer: Layer) -> Hashable:
    """What two layers must have in common to be merged."""
    (x, weight, *others), node = layer.node.inputs, layer.node
    parts = tuple((value.dtype, value.shape[1:]) for value in others)  # a bias, and the scales of int8
    arguments = repr(sorted(node.args.effective().items()))
    return x, node.type, arguments, node.op.device_option.SerializeToString(), weight.dtype, layer.unit_shape, parts
