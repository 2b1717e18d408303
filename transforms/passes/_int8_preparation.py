"""Bringing a float net into the form that the Int8 operators have, with the same results."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable

import numpy as np

from netbrew.transforms import Builder, Graph, Node, UnknownShape, Value
from netbrew.transforms._analysis import tidy_weights
from netbrew.transforms._graph import UNREAD
from netbrew.transforms._quantize import with_last_axis
from netbrew.transforms.passes._affine import fold_batch_norm
from netbrew.transforms.passes._layout import to_nhwc
from netbrew.transforms.passes._simplify import fold_constants

BYPASSED = "Alias", "Copy", "Dropout", "StopGradient"


def prepare(graph: Graph) -> None:
    """Fold and lay out the net for int8. What stands for an operator afterwards has that operator's name."""
    _settle_outputs(graph)
    fold_constants.function(graph)
    _rewrite(graph, _BEFORE_FOLDING)
    fold_batch_norm.function(graph)
    to_nhwc.function(graph)
    _rewrite(graph, {"FC": _to_plain_fc})


def split_operators(graph: Graph) -> None:
    """The part of `prepare` that adds tensors which get a range, and that a net can be trained with."""
    _rewrite(graph, {type: _BEFORE_FOLDING[type] for type in ("ConvRelu", "Sum")})


def _settle_outputs(graph: Graph) -> None:
    """Declare the net's outputs, and release the by-products that nothing reads, such as Dropout's mask."""
    unread = [value for node in graph for value in node.outputs if value.is_kept and not value.readers]
    by_products = [value for value in unread if value.producer and value is not value.producer.output]
    graph.release(*(value for value in by_products if graph.kept[value.name] == UNREAD))
    if not graph.net_def.external_output and not any(node.effects for node in graph):  # nested nets may make some too
        graph.net_def.external_output.extend(value.name for value in unread if value not in by_products)


def _rewrite(graph: Graph, rewrites: dict[str, Callable[[Builder, Node], Value | None]]) -> None:
    with tidy_weights(graph):
        for node in graph.find(*rewrites):
            op, sources, result = graph.before(node), node.inputs, None
            if not any(value.is_used for value in node.outputs[1:]):
                with contextlib.suppress(UnknownShape):
                    result = rewrites[node.type](op, node)
            if result is None:
                op.undo()
                continue
            for new in op.added:
                if new.graph is graph:
                    new.op.name = node.op.name
            graph.replace(node, result)
            graph.prune(*(value.producer for value in sources if value.producer))


def _bypass(op: Builder, node: Node) -> Value | None:
    return None if node.output.is_kept else node.inputs[0]


def _unfuse(op: Builder, node: Node) -> Value:
    result: Value = op.Relu(op.Conv(*node.inputs, **node.args.effective()))
    return result


def _to_pairs(op: Builder, node: Node) -> Value | None:
    return functools.reduce(op.Sum, node.inputs) if len(node.inputs) > 2 else None


def _to_pool(op: Builder, node: Node) -> Value | None:
    (x,) = node.inputs
    planes = {(2, 3): "NCHW", (1, 2): "NHWC"}
    axes = tuple(sorted(axis % x.ndim for axis in node.args["axes"] or ()))
    if x.ndim != 4 or x.dtype != np.float32 or axes not in planes:
        return None
    pooled: Value = op.AveragePool(x, global_pooling=True, order=planes[axes])
    return pooled if node.args["keepdims"] else op.Flatten(pooled)


def _to_fc(op: Builder, node: Node) -> Value | None:
    x, w, *others = node.inputs
    if others or not w.is_constant or w.dtype != np.float32 or node.args.effective().keys() - {"broadcast", "trans_b"}:
        return None
    most = 2 if node.type == "MatMul" else x.ndim  # MatMul would flatten the other axes
    if not 2 <= w.ndim <= x.ndim <= most or math.prod(w.shape[:-2]) != 1 or 0 in w.shape:
        return None
    w = op.hoisted.Reshape(w, shape=w.shape[-2:], outputs=2)[0] if w.ndim > 2 else w
    w = w if node.args["trans_b"] else op.hoisted.Transpose(w)
    along = {"axis": x.ndim - 1} if x.ndim > 2 else {}
    result: Value = op.FC(x, w, op.constant(np.zeros(w.shape[0], np.float32)), **along)
    return result


def _untranspose(op: Builder, node: Node) -> Value | None:
    x, w, b = node.inputs
    if not w.is_constant or w.ndim != 2 or node.args["axis_w"] != 1:
        return None
    result: Value = op.FC(x, op.hoisted.Transpose(w), b, axis=node.args["axis"])
    return result


def _to_plain_fc(op: Builder, node: Node) -> Value | None:
    """Rewrite an FC as a product of two matrices.

    Caffe2's Int8FC has neither `axis` nor `axis_w`. And an FC can read images in any order, if its weights match.
    """
    x, w, b = node.inputs
    if not (w.is_constant and b.is_constant and w.spec and w.spec.size):
        return None
    axis, units = node.args["axis"], math.prod(w.shape[: node.args["axis_w"]])
    axis += x.ndim if axis < 0 else 0
    if axis == 1 and (images := _images_behind(x)):
        by_channel = op.hoisted.Reshape(w, shape=(units, images.shape[-1], -1), outputs=2)[0]
        x, w = images, op.hoisted.Transpose(by_channel, axes=(0, 2, 1))
    if w.ndim != 2 or w.shape[0] != units:
        w = op.hoisted.Reshape(w, shape=(units, -1), outputs=[f"{node.inputs[1].name}_matrix", ""])[0]
    if axis == 1:
        return op.FC(x, w, b) if w is not node.inputs[1] or node.args["axis"] != 1 else None
    rows, old_shape = op.Reshape(x, shape=(-1, w.shape[1]), outputs=2)
    return with_last_axis(op, op.FC(rows, w, b), op.Slice(old_shape, starts=[0], ends=[axis]), units)


def _images_behind(x: Value) -> Value | None:
    """The channels-last images of which x is the channels-first form, flattened or not."""
    source = x
    while source.spec and source.producer and source.producer.type in ("Flatten", "Reshape", "Squeeze"):
        if source is not source.producer.output:
            return None
        source = source.producer.inputs[0]
    if source.spec and source.producer and source.producer.type == "NHWC2NCHW" and source.shape[0] == x.shape[0]:
        return source.producer.inputs[0]
    return None


_BEFORE_FOLDING: dict[str, Callable[[Builder, Node], Value | None]] = {
    "FCTransposed": _untranspose,
    **dict.fromkeys(BYPASSED, _bypass),
    "ConvRelu": _unfuse,
    **dict.fromkeys(("BatchMatMul", "MatMul"), _to_fc),
    "ReduceMean": _to_pool,
    "Sum": _to_pairs,
}
