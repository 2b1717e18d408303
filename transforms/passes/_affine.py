"""Folding a scale and a shift of each channel into the weights of the layer before."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from netbrew.proto.limits import MAX_RANK
from netbrew.transforms import Builder, Graph, Node, Skip, UnknownShape, Value, graph_pass
from netbrew.transforms._analysis import CONVOLUTIONS, ROUNDED, is_rounded, question_about, tidy_weights

_LAYERS = (*CONVOLUTIONS, "ConvTranspose", "FC", "FCTransposed")
# The operators that are `y * factor + shift`, each with the positions of the inputs that only shift.
SHIFTS = {
    "SpatialBN": (2, 3),
    "AffineChannel": (2,),
    "Add": (0, 1),
    "Sub": (0, 1),
    "Mul": (),
    "Div": (),
    "Scale": (),
}


@graph_pass
def fold_batch_norm(graph: Graph) -> int | Skip:
    """Fold test-mode SpatialBN, AffineChannel and per-channel arithmetic into the Conv, ConvTranspose or FC before."""
    count, miss = 0, "no batch norm or arithmetic follows a Conv or an FC"
    with tidy_weights(graph):
        for node in graph.find(*SHIFTS):
            for layer in [value.producer for value in node.inputs if value.producer and value.producer.type in _LAYERS]:
                try:
                    obstacle = _obstacle(graph, layer, node) or _fold(graph, layer, node)
                except UnknownShape as error:
                    obstacle = error.cause
                if obstacle:
                    miss = f"{node} stays, since {obstacle}"
                else:
                    count += 1
    return count or Skip(miss)


def _obstacle(graph: Graph, layer: Node, node: Node) -> str | None:
    y = layer.output
    if node.type == "SpatialBN" and not node.args["is_test"]:
        return "it is in training mode"
    if layer.type.startswith("FC") and layer.args["axis"] >= MAX_RANK:
        return f"the axis of {layer} is out of range"
    if y.is_kept or y.readers != [node]:
        return f"{y} is needed too"
    if node.inputs.count(y) > 1 or (y is not node.inputs[0] and node.type not in ("Add", "Sub", "Mul")):
        return f"it isn't linear in {y}"
    if is_rounded(node.output):
        return ROUNDED
    weights = (value for value in (*layer.inputs[1:], *node.inputs) if value is not y)
    for value in weights:
        if not value.is_constant:
            return question_about(graph, value) or f"{value} isn't a constant of the init net"
    return None


def _fold(graph: Graph, layer: Node, node: Node) -> str | None:
    """Fold the operator into the layer, or say why not.

    The operator itself does the sums: it maps the old bias to the new one, and unshifted, 1 to the factor.
    """
    (x, w, *bias), y, channels = layer.inputs, layer.output, _channels(layer)
    op, name = graph.before(layer), f"{node.output.name}_folded"
    init = op.init

    old_bias = _reshaped(init, bias[0], channels.pixel) if bias else init.constant(np.zeros(channels.pixel, w.dtype))
    (shifted,) = init.like(node, [old_bias if value is y else value for value in node.inputs])
    if shifted.spec is None or shifted.shape != channels.pixel:
        op.undo()
        return "it doesn't treat all of a channel alike"

    inputs = [
        init.constant(np.zeros(value.shape, w.dtype)) if position in SHIFTS[node.type] and value is not y else value
        for position, value in enumerate(node.inputs)
    ]
    inputs[inputs.index(y)] = init.constant(np.ones(channels.pixel, w.dtype))
    (factor,) = init.like(node, inputs)
    if not all(array is None or np.isfinite(array).all() for array in (factor.array(), shifted.array())):
        op.undo()
        return "it isn't finite, and infinities of both signs would add up to NaN"
    groups, _, per_group, _ = channels.in_weights
    scaled = init.Mul(_reshaped(init, w, channels.in_weights), _reshaped(init, factor, (groups, 1, per_group, 1)))
    weights = _reshaped(init, scaled, w.shape, f"{name}_w"), _reshaped(init, shifted, (-1,), f"{name}_b")
    graph.replace(node, op.like(layer, (x, *weights), no_bias=None))
    graph.remove(layer)
    return None


class _Channels(NamedTuple):
    """Where a layer's output channels lie in its output and in its weights."""

    pixel: tuple[int, ...]  # the shape of an output with one element in each channel
    in_weights: tuple[int, int, int, int]  # a shape for the weights: groups, others, a group's channels, others


def _channels(layer: Node) -> _Channels:
    (x, w, *_), args = layer.inputs, layer.args
    if layer.type in ("FC", "FCTransposed"):
        rows, columns = math.prod(w.shape[: args["axis_w"]]), math.prod(w.shape[args["axis_w"] :])
        units = (1, 1, rows, columns) if layer.type == "FC" else (1, rows, columns, 1)
        return _Channels((*[1] * (args["axis"] + (x.ndim if args["axis"] < 0 else 0)), units[2]), units)
    is_first, groups, spatial = args["order"] == "NCHW", args["group"], [1] * (w.ndim - 2)
    if layer.type != "ConvTranspose":
        in_weights = 1, 1, w.shape[0], -1
    else:
        in_weights = (groups, w.shape[0] // groups, w.shape[1], -1) if is_first else (groups, -1, w.shape[-1], 1)
    count = in_weights[0] * in_weights[2]
    return _Channels((1, count, *spatial) if is_first else (1, *spatial, count), in_weights)


def _reshaped(op: Builder, value: Value, shape: tuple[int, ...], name: str = "") -> Value:
    reshaped: Value = op.Reshape(value, outputs=[name, ""], shape=shape)[0]
    return reshaped
