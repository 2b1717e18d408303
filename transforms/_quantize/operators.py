"""Which float operators have a quantized form. The limits are those of Caffe2's operators, so that it runs the net."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netbrew.transforms._analysis import CONVOLUTIONS
from netbrew.transforms._graph import Node, Value

LAYOUT_CHANGES = "NCHW2NHWC", "NHWC2NCHW"
_SAME = 2  # a legacy_pad


class Category(enum.Enum):
    """What an operator does to a quantized region."""

    LAYER = "has weights, and starts a quantized region"
    ARITHMETIC = "rounds its result to a scale of its own"
    MOVER = "keeps the scale of its inputs"
    LOOKUP = "reads rows of a table, and gives floats"


class Int8Operator(NamedTuple):
    """The quantized counterpart of a float operator."""

    type: str
    category: Category
    obstacle: Callable[[Node], str | None] = lambda node: None
    """Why this one has to stay in float, however the net is prepared. It may raise UnknownShape."""
    is_joining: bool = False
    """Whether all its inputs are quantized, and not just the first."""
    is_for_images: bool = False

    def operands(self, node: Node) -> tuple[Value, ...]:
        """The inputs that it takes quantized, other than weights."""
        return () if self.category is Category.LOOKUP else node.inputs if self.is_joining else node.inputs[:1]

    def unpreparedness(self, node: Node) -> str | None:
        """Why this one isn't in the form that the Int8 operator takes: with constant weights, and NHWC."""
        is_layer = self.category is Category.LAYER
        if is_layer and (obstacle := _weights(*node.inputs[1:])):
            return obstacle
        if self.is_for_images and (node.args["order"] != "NHWC" or node.inputs[1 if is_layer else 0].ndim != 4):
            return "the Int8 operator is for NHWC images with two spatial axes"
        return None


def operands(node: Node) -> tuple[Value, ...]:
    return INT8_OPERATORS[node.type].operands(node)


def limits_of(node: Node) -> tuple[float, float] | None:
    """The lower and upper limit of an activation that only clips, if zero lies between them."""
    if node.type == "Relu":
        return 0, math.inf
    if node.type == "ReluN":
        return 0, node.args["n"]
    if node.type == "Clip" and node.args["min"] <= 0 <= node.args["max"]:
        return node.args["min"], node.args["max"]
    return None


def _weights(*values: Value) -> str | None:
    for value in values:
        if not value.is_constant:
            return f'"{value.name}" isn\'t a constant of the init net'
        if value.dtype != np.float32 or 0 in value.shape:
            return f'"{value.name}" is empty, or isn\'t float32'
    return None


def _cropping(node: Node, kernel: ArrayLike) -> str | None:
    may_crop = node.args["legacy_pad"] == _SAME and np.less(kernel, node.args["stride"]).any()
    return "its SAME padding may be negative, which Caffe2's Int8 operator refuses" if may_crop else None


def _convolution(node: Node) -> str | None:
    w = node.inputs[1]
    return _cropping(node, w.shape[1:3] if node.args["order"] == "NHWC" else w.shape[2:])


def _transposed(node: Node) -> str | None:
    if node.args["group"] != 1 or node.args["dilation"] != 1:
        return "Int8ConvTranspose has neither groups nor dilation in Caffe2"
    return _convolution(node)


def _pool(node: Node) -> str | None:
    if node.args["kernel"] == 1 and not node.args["global_pooling"]:
        return "Caffe2's Int8 pools refuse a window of one pixel"
    return "Caffe2's Int8 pools have no dilation" if node.args["dilation"] != 1 else None


def _max_pool(node: Node) -> str | None:
    if node.args["global_pooling"]:
        return "Caffe2's Int8MaxPool fixes a global window at its first run"
    return _pool(node) or _cropping(node, node.args["kernel"])


def _average_pool(node: Node) -> str | None:
    may_pad = not node.args["global_pooling"] and (node.args["pad"] or node.args["legacy_pad"] > 1)
    if may_pad and (node.args["legacy_pad"] or not node.args["count_include_pad"]):
        return "Int8AveragePool would count the padding"
    return _pool(node)


def _add(node: Node) -> str | None:
    return None if node.inputs[0].shape == node.inputs[1].shape else "Int8Add doesn't broadcast"


def _sum(node: Node) -> str | None:
    return None if node.inputs[1:] else "it has one input"


def _concat(node: Node) -> str | None:
    if node.args["add_axis"] or any(value.readers or value.name in node.graph.outputs for value in node.outputs[1:]):
        return "Caffe2's Int8Concat neither adds an axis nor gives the sizes"
    return None if node.inputs[0].ndim else "it joins scalars"


def _leaky(node: Node) -> str | None:
    return None if 0 < node.args["alpha"] < 1 else "Int8LeakyRelu needs an alpha between 0 and 1 in Caffe2"


def _resize(node: Node) -> str | None:
    return "Int8ResizeNearest takes its scales only as arguments" if node.inputs[1:] else None


def _shuffle(node: Node) -> str | None:
    return "it has one group" if node.args["group"] < 2 else None


def _table(node: Node) -> str | None:
    table = node.inputs[0]
    if obstacle := _weights(table):
        return obstacle
    if table.ndim != 2 or (node.type == "Gather" and node.args.effective().keys() - {"dense_gradient", "wrap_indices"}):
        return "it doesn't read rows of a matrix"
    return "its rows are too short to gain from a scale and a bias each" if table.shape[1] < 4 else None


_of_images = functools.partial(Int8Operator, is_for_images=True)

INT8_OPERATORS = {
    **dict.fromkeys(CONVOLUTIONS, _of_images("Int8Conv", Category.LAYER, _convolution)),
    "ConvTranspose": _of_images("Int8ConvTranspose", Category.LAYER, _transposed),
    "FC": Int8Operator("Int8FC", Category.LAYER),
    "Add": Int8Operator("Int8Add", Category.ARITHMETIC, _add, is_joining=True),
    "Sum": Int8Operator("Int8Sum", Category.ARITHMETIC, _sum, is_joining=True),
    **dict.fromkeys(
        ("AveragePool", "AveragePool2D"), _of_images("Int8AveragePool", Category.ARITHMETIC, _average_pool)
    ),
    "LeakyRelu": Int8Operator("Int8LeakyRelu", Category.ARITHMETIC, _leaky),
    **dict.fromkeys(("MaxPool", "MaxPool2D"), _of_images("Int8MaxPool", Category.MOVER, _max_pool)),
    "ChannelShuffle": _of_images("Int8ChannelShuffle", Category.MOVER, _shuffle),
    "Concat": Int8Operator("Int8Concat", Category.MOVER, _concat, is_joining=True),
    "ResizeNearest": _of_images("Int8ResizeNearest", Category.MOVER, _resize),
    **{name: Int8Operator(f"Int8{name}", Category.MOVER) for name in ("Flatten", "Relu", "Reshape", "Transpose")},
    "Gather": Int8Operator("GatherFused8BitRowwise", Category.LOOKUP, _table),
    **{
        name: Int8Operator(f"{name}Fused8BitRowwise", Category.LOOKUP, _table)
        for name in ("SparseLengthsMean", "SparseLengthsSum", "SparseLengthsWeightedSum")
    },
}
