"""Constant folding: nodes on constants or on sizes are worked out now, by ONNX's own NumPy code."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import ARITHMETIC, is_size, modulo
from netbrew.net.onnx._import.nodes import Node
from netbrew.net.onnx._import.sizes import Sizes
from netbrew.net.onnx._import.values import Value, constant
from netbrew.net.onnx._sizes import MAX_ITEMS, Dim
from netbrew.net.onnx._types import Inferred, element_type
from netbrew.ops._schema import equal, is_static
from netbrew.ops.kit import INDICES, Array

MAX_MADE = 2**22  # elements; a larger result isn't stored unless an input is as large

# Operators that only pick or move elements, and the inputs that hold those.
_MOVES = {
    **dict.fromkeys(["Expand", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"], slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}
# After these a weight is still a weight. Any other operator on one stays in the net, where training can reach it.
_REARRANGING = {
    "Cast",
    "Concat",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_COMPUTING = """Abs Add And Ceil Clip ConstantOfShape Cos CumSum Div Equal Exp EyeLike Floor GatherElements GatherND
    Greater GreaterOrEqual Less LessOrEqual Log Max Min Mod Mul Neg NonZero Not OneHot Or Pow Reciprocal
    ReduceMax ReduceMin ReduceProd ReduceSum Round ScatterND Sign Sin Sqrt Sub Tile Xor"""
FOLDED = {*_MOVES, *_REARRANGING, *_COMPUTING.split()}


def fold(sizes: Sizes, node: Node, types: Sequence[Inferred | None]) -> list[Value] | None:
    """The node's outputs, or None if they take operators."""
    inputs = list(node.named.values())
    if node.type not in FOLDED or any(value.array is None and value.items is None for value in inputs):
        return None
    if any(value.array is not None and (value.array < 0).any() for value in _not_negative(node)):
        return None
    if all(value.array is not None for value in inputs):
        return _on_constants(node, inputs, types)
    results = [np.array(each, object) for each in _on_sizes(node) or ()]
    if not results or any(each.ndim > 1 or each.size > MAX_ITEMS for each in results):
        return None
    return [sizes.tensor(result, known[0]) for result, known in zip(results, types, strict=True) if known]


def _not_negative(node: Node) -> list[Value]:
    """Inputs whose negative elements NumPy takes otherwise than ONNX: steps, and the exponents of integers."""
    is_integer_power = node.type == "Pow" and all(value.dtype.kind != "f" for value in node.named.values())
    return list(filter(None, node.inputs[4:] if node.type == "Slice" else node.inputs[1:] if is_integer_power else ()))


def _on_constants(node: Node, inputs: list[Value], types: Sequence[Inferred | None]) -> list[Value] | None:
    weights = [value for value in inputs if value.is_weight]
    # A shared weight stays one. But PyTorch writes weights that merely start out equal as one and its Identity.
    is_shared = any(value.is_overridable if node.type == "Identity" else value.readers > 1 for value in weights)
    is_idle = node.type in ("Cast", "Reshape") and types[0] == (inputs[0].dtype, inputs[0].dims)
    if weights and (node.type not in _REARRANGING or is_shared or is_idle):
        return None
    arrays = {name: value.array for name, value in node.named.items() if value.array is not None}
    limit = max(MAX_MADE, sum(array.size for array in arrays.values()))
    if any(known and math.prod(dim for dim in known[1] or () if isinstance(dim, int)) > limit for known in types):
        return None
    results = [constant(array, known and known[0]) for array, known in zip(_evaluate(node, arrays), types, strict=True)]
    for result in results:
        result.is_weight = bool(weights) and result.dtype.kind == "f"
        result.is_stored = node.type in _REARRANGING and inputs[0].is_stored
        result.is_folded = node.type != "Identity"
        if result.is_weight and result.is_folded:
            result.name, result.is_numbered = weights[0].name, weights[0].is_numbered
    if weights and node.type == "Transpose" and node.attributes.get("perm", [1, 0]) == [1, 0] and inputs[0].ndim == 2:
        results[0].transposes = inputs[0]
    return results


def _on_sizes(node: Node) -> list[Any] | None:
    items = {name: _items(value) for name, value in node.named.items()}
    if node.type in _MOVES:
        return _moved(node, items)
    operands = list(items.values())
    if node.type in ARITHMETIC:
        return [functools.reduce(np.frompyfunc(ARITHMETIC[node.type], 2, 1), operands)]
    if node.type == "Cast" and element_type(node.attributes["to"]) in INDICES:
        return operands
    if node.type == "Neg":
        return [-operands[0]]
    if node.type == "Mod" and not node.attributes["fmod"] and all(map(is_size, operands[1].flat)):
        return [np.frompyfunc(modulo, 2, 1)(*operands)]
    if node.type == "Equal":
        verdicts = np.array(np.frompyfunc(_equal, 2, 1)(*operands), object)
        return None if None in verdicts.flat else [verdicts]
    return None


def _moved(node: Node, items: dict[str, Array]) -> list[Any] | None:
    """Fold a node that only moves sizes: number the elements, move the numbers, and look the elements up again."""
    carriers = list(items)[_MOVES[node.type]]
    arrays = {name: value.array for name, value in node.named.items() if value.array is not None}
    if items.keys() - arrays.keys() - {*carriers} or node.named[carriers[0]].dtype not in INDICES:
        return None
    elements: list[Dim] = []
    for name in carriers:
        arrays[name] = (np.arange(items[name].size) + len(elements)).reshape(items[name].shape)
        elements += items[name].flat
    return [np.array(elements, object)[numbers] for numbers in _evaluate(node, arrays)]


def _items(value: Value) -> Array:
    return np.asarray(value.array if value.items is None else value.items).astype(object)


def _equal(a: Dim, b: Dim) -> bool | None:
    return bool(verdict) if is_static(verdict := equal(a, b)) else None


def _evaluate(node: Node, arrays: dict[str, Array]) -> list[Any]:
    graph = onnx.GraphProto(node=[node.proto])  # a bare node would be taken to be of the newest opset
    try:
        with np.errstate(all="ignore"):
            return list(ReferenceEvaluator(graph, opsets={"": node.opset}).run(list(node.proto.output), arrays))
    except (ValueError, TypeError, IndexError, RuntimeError, ArithmeticError, MemoryError) as error:
        raise Refusal(f"fails on its constant inputs: {' '.join(str(error.__cause__ or error).split())}") from None
