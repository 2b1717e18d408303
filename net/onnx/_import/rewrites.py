"""Rewrites of the imported net, which turn the formulas that exporters write into operators that run fused."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from netbrew.ops import Spec
from netbrew.proto import caffe2_pb2
from netbrew.transforms import Builder, Graph, Node, Skip, Value, graph_pass, rewrite
from netbrew.transforms._analysis import is_rounded
from netbrew.transforms.passes import number_in, recognize_gelu, recognize_layer_norm, recognize_rms_norm, swish

_TINY = float(np.finfo(np.float32).tiny)
_CURVES = {"Erf", "Softmax"}  # of Gelu and of attention
_BEFORE_CURVES = {"Add", "BatchMatMul", "Reshape", "Scale", "Transpose"}


@graph_pass
def scale_before_curves(graph: Graph) -> None:
    """Make one Scale of a division by a number, or of a product's two factors, on the way into Softmax or Erf.

    It may change the last bit (41 * (1 / 41) is below 1 in float32), which those two aren't true to anyway.
    """
    for node in graph.find("Div", "BatchMatMul"):
        if not _only_feeds_a_curve(node.output):
            continue
        op, scales = graph.before(node), list(filter(None, map(_scale_behind, node.inputs)))
        factor, maker = math.prod(scale.args["scale"] for scale in scales), node.inputs[1].producer
        if node.type == "Div" and (divisor := number_in(node.inputs[1])) and _is_normal(divisor):
            graph.replace(node, op.Scale(node.inputs[0], scale=1 / divisor))
            graph.prune(*filter(None, [maker]))
        elif node.type == "BatchMatMul" and len(scales) == 2 and _is_normal(factor):  # PyTorch scales both by a root
            (product,) = op.like(node, [scale.inputs[0] for scale in scales])
            graph.replace(node, op.Scale(product, scale=factor))
            graph.prune(*scales)


def _is_normal(number: float) -> bool:
    return _TINY < abs(number) < 1 / _TINY


def _scale_behind(value: Value) -> Node | None:
    return node if (node := value.producer) and node.type == "Scale" and _only_reader(value) else None


def _only_reader(value: Value) -> Node | None:
    readers = [node for node in value.readers if node.type != "Shape"]
    return readers[0] if len(readers) == 1 and not value.is_kept else None


def _only_feeds_a_curve(value: Value) -> bool:
    while (reader := _only_reader(value)) and reader.type in _BEFORE_CURVES:
        value = reader.output
    return reader is not None and reader.type in _CURVES and not is_rounded(reader.output)


def _power_of_a_mean(op: Any, squares: Any, epsilon: Any, exponent: Any, axes: Any) -> Any:
    wide = op.Cast(op.Add(op.ReduceMean(squares, axes=axes), epsilon), to=caffe2_pb2.TensorProto.DOUBLE)
    return op.Cast(op.Pow(wide, exponent), to=caffe2_pb2.TensorProto.FLOAT)


@rewrite(_power_of_a_mean)
def rsqrt_of_a_mean(op: Builder, squares: Value, epsilon: Value, exponent: Value, axes: tuple[int, ...]) -> Any:
    """Make Rsqrt of a norm's power of -0.5, which is imported in float64 for the sake of its last bit."""
    power = exponent.array()
    if power is None or power.shape or power != -0.5 or number_in(epsilon) is None or is_rounded(exponent):
        return Skip("it isn't a float32 norm's power of -0.5, or a rounding follows")
    return op.Rsqrt(op.Add(op.ReduceMean(squares, axes=axes), epsilon))


# Each with the operators of which it needs one, so that most nets skip most of them.
_REWRITES = [
    (recognize_layer_norm, {"ReduceMean"}),
    (rsqrt_of_a_mean, {"Pow"}),
    (recognize_rms_norm, {"ReduceMean"}),
    (scale_before_curves, _CURVES),
    (recognize_gelu, {"Erf", "Tanh"}),
    (swish, {"Sigmoid"}),
]


def recognize_formulas(net: caffe2_pb2.NetDef, specs: Mapping[str, Spec]) -> None:
    types = {op.type for op in net.op}
    for transform, signs in _REWRITES:
        if types & signs:
            transform.apply(net, specs)
