"""Finding the operators through which one example's gradient would depend on the others."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from netbrew.transforms._analysis import CONVOLUTIONS
from netbrew.transforms._graph import Node, Value

_ALONG_AN_AXIS = ("CumSum", "LayerNorm", "LogSoftmax", "Normalize", "NormalizeL1", "RMSNorm", "Softmax", "Tile", "TopK")
_OVER_AXES = ("Moments", "ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_OVER_ALL = ("LpNorm", "SumElements", "SumSqrElements")


def find_mixing(
    nodes: Iterable[Node], data: Collection[Value], learning: Collection[Value], losses: Collection[Value]
) -> Node | None:
    """The first operator that mixes the examples or moves them off the first axis, if any.

    `data` has the values that depend on the examples, and `learning` those between a parameter and a loss.
    """
    pooled: dict[Value, Node | None] = {}  # the values of the whole batch, with the reduction if it has a gradient
    for node in nodes:
        if not (operands := [value for value in node.inputs if value in data]) or not node.outputs:
            continue
        is_learning = any(value in learning for value in node.outputs)
        reduction = next(filter(None, map(pooled.get, operands)), None)
        if all(value in pooled for value in operands):
            pooled.update(dict.fromkeys(node.outputs, reduction))
        elif reduction and is_learning and node.output not in losses:
            return reduction  # its result goes back into each example
        elif _reduces_examples(node):
            pooled.update(dict.fromkeys(node.outputs, node if is_learning else None))
        elif "Loss" in node.type:
            pooled[node.outputs[-1]] = None
        elif is_learning and _mixes_examples(node, data):
            return node
    return None


def moves_examples(node: Node) -> bool:
    """Whether the first axis of its output doesn't count the same examples as that of its input."""
    if node.type == "Transpose":
        return not node.args["axes"] or not _is_first(node, node.args["axes"][0])
    return node.type in ("Concat", "Split") and _is_first(node, node.args["axis"])


def _reduces_examples(node: Node) -> bool:
    if node.type in _OVER_AXES:
        return any(_is_first(node, axis) for axis in node.args["axes"] or (0,))
    return node.type in _OVER_ALL or node.type.startswith("ReduceFront")


def _mixes_examples(node: Node, data: Collection[Value]) -> bool:
    first, args = node.inputs[0], node.args
    if node.type == "SpatialBN":
        return not args["is_test"]
    if node.type in ("FC", "FCTransposed", "MatMul", *CONVOLUTIONS):
        return node.inputs[1] in data
    if node.type == "BatchMatMul":
        second = node.inputs[1]
        return second in data and second.spec is not None and second.ndim < 3
    if node.type == "Gather":
        return first in data and _is_first(node, args["axis"])
    if node.type == "Slice":
        return len(node.inputs) == 1 and (*args["starts"][:1], *args["ends"][:1]) != (0, -1)
    if node.type == "Tile" and len(node.inputs) > 1:  # its axis may be an input
        return False
    return node.type in _ALONG_AN_AXIS and _is_first(node, args["axis"])


def _is_first(node: Node, axis: int | None) -> bool:
    """Whether this is the first axis of the operator's input. For a negative one, that takes the input's shape."""
    x = node.inputs[0]
    return axis == 0 or (x.spec is not None and axis == -x.ndim)
