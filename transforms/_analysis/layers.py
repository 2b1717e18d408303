"""Dense layers and convolutions, whichever operator spells them."""

from __future__ import annotations

from typing import NamedTuple

from netbrew.transforms._graph import Node, Value

PRODUCTS = ("FC", "FCTransposed", "MatMul", "BatchMatMul")
CONVOLUTIONS = ("Conv", "Conv1D", "Conv2D", "Conv3D")
_OF_A_WEIGHT = ("Transpose", "Mul", "Decompress", "FakeQuantize")  # each gives a form of its first input


class Layer(NamedTuple):
    """A product of its first input with a weight, which is its second."""

    node: Node
    source: Value  # the stored weight, before any transposing, masking or decompressing
    by_columns: bool  # its units are the weight's columns, and not its rows
    axis: int | None  # where the input's features start; None for a convolution

    @property
    def units(self) -> int:
        return self.node.inputs[1].shape[-1 if self.by_columns else 0]

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """The shape of one unit's weights."""
        shape = self.node.inputs[1].shape
        return shape[:-1] if self.by_columns else shape[1:]


def layer_of(node: Node | None) -> Layer | None:
    """The operator as a layer, if it is one."""
    if node is None or node.is_gradient or node.type not in (*PRODUCTS, *CONVOLUTIONS, "CompressedFC"):
        return None
    source = node.inputs[1]
    while source.producer and source.producer.type in _OF_A_WEIGHT:
        source = source.producer.inputs[0]
    if source.role in (None, "input"):
        return None
    if node.type in CONVOLUTIONS:
        return Layer(node, source, False, None)
    by_columns = False if node.type == "CompressedFC" else units_are_columns(node, node.inputs[1])
    return None if by_columns is None else Layer(node, source, by_columns, features_axis(node))


def units_are_columns(node: Node, weight: Value) -> bool | None:
    """Whether a product's units are its weight's columns, and not its rows. None if it isn't a plain dense layer."""
    args = node.args
    if node.type == "FC" and args["axis_w"] == 1:
        return False
    if node.type not in PRODUCTS or weight.spec is None or weight.ndim != 2:
        return None
    if node.type.startswith("FC"):
        return node.type == "FCTransposed" if args["axis_w"] in (1, -1) else None
    is_plain = node.type == "BatchMatMul" or (len(node.inputs) == 2 and args["axis_a"] == args["axis_b"] == 1)
    return not args["trans_b"] if is_plain and not args["trans_a"] else None


def features_axis(node: Node) -> int:
    """The axis at which a dense layer folds its input into a matrix."""
    return -1 if node.type == "BatchMatMul" else int(node.args["axis_a" if node.type == "MatMul" else "axis"])
