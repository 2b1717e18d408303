"""Storing weights in fewer bits. The arithmetic stays in float32."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from netbrew.ops.kit import BFLOAT16, Array
from netbrew.transforms import Builder, Graph, Node, Skip, TransformError, Value, graph_pass
from netbrew.transforms._analysis import (
    CONVOLUTIONS,
    PRODUCTS,
    features_axis,
    question_about,
    tidy_weights,
    units_are_columns,
)
from netbrew.transforms._graph import NewWeight, names_of
from netbrew.transforms.passes._layers import untransposed
from netbrew.transforms.passes._training import parameters_named

_DTYPES = {"bfloat16": BFLOAT16, "float16": np.dtype(np.float16), "int8": np.dtype(np.int8)}
_CONVOLUTIONS = (*CONVOLUTIONS, "ConvRelu", "ConvTranspose")


@graph_pass(preserves=False)
def compress_weights(
    graph: Graph,
    dtype: Literal["bfloat16", "float16", "int8"] = "bfloat16",
    group_size: int | None = None,
    leave: Iterable[Any] = (),
) -> int | Skip:
    """Store the weights of dense layers, embeddings and convolutions as bfloat16, float16 or int8.

    int8 has a scale for each row, or for each group of at most `group_size` weights in a row. A row that only much
    smaller groups would divide stays whole. `leave` names the layers or weights that stay in float32, as in `freeze`.
    """
    if dtype not in _DTYPES:
        raise TransformError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    if group_size is not None and (dtype != "int8" or not isinstance(group_size, int) or group_size < 1):
        raise TransformError(f"group_size is a positive number, for int8 only; got {group_size!r} with {dtype}")
    weights, count, miss = _Weights(dtype, group_size), 0, "no layer has a constant or frozen float32 weight"
    stored = {name for name, value in graph.inputs.items() if value.role != "input"}
    left = parameters_named(graph, names_of(leave), stored, "compress_weights")
    with tidy_weights(graph):
        for node in graph.find("Gather", *PRODUCTS, *_CONVOLUTIONS):
            weight, is_transposed = untransposed(node.inputs[_weight_slot(node)])
            if not (weight.is_constant or (weight.name in graph.frozen and weight.producer is None)):
                miss = question_about(graph, weight) or miss
            elif any(reader.is_gradient for reader in weight.readers):
                miss = f"{weight} has its gradient operators already, so compress it in the first hook"
            elif _is_weight(weight) and weight.name not in left and not _gathers_scales(node):
                feeders = [value.producer for value in node.inputs if value.producer]
                graph.replace(node, _compressed(graph.before(node), node, weights, weight, is_transposed))
                graph.prune(*feeders)
                count += 1
    return count or Skip(miss)


def _weight_slot(node: Node) -> int:
    return 0 if node.type == "Gather" else 1


def _is_weight(value: Value) -> bool:
    return value.spec is not None and value.dtype == np.float32 and value.ndim > 1 and value.spec.size > 0


def _gathers_scales(node: Node) -> bool:
    """Whether it looks up the scales of a table that is compressed already."""
    return node.type == "Gather" and any(reader.type == "Decompress" for reader in node.output.readers)


def _compressed(op: Builder, node: Node, weights: _Weights, weight: Value, is_transposed: bool) -> Value:
    """What takes the place of a node's output."""
    x, args = node.inputs[0], node.args
    if node.type == "Gather" and args["axis"] == 0:
        rows = (op.like(node, (part, node.inputs[1]))[0] for part in weights.get(op, weight, is_transposed))
        return op.Decompress(*rows)  # type: ignore[no-any-return]
    if (by_columns := units_are_columns(node, weight)) is not None and weight.ndim == 2:
        w, *scales = weights.get(op, weight, is_transposed != by_columns)
        bias = node.inputs[2] if node.type.startswith("FC") else weights.zeros(op, w.shape[0])
        return op.CompressedFC(x, w, bias, *scales, axis=features_axis(node))  # type: ignore[no-any-return]
    inputs = list(node.inputs)
    inputs[_weight_slot(node)] = op.Decompress(*weights.get(op, weight, is_transposed))
    return op.like(node, inputs)[0]


class _Weights:
    """The narrow weights, each made once however many layers read it."""

    def __init__(self, dtype: str, group_size: int | None) -> None:
        self._dtype, self._group_size = dtype, group_size
        self._made: dict[tuple[Value, bool], list[Value]] = {}
        self._zeros: dict[int, Value] = {}

    def get(self, op: Builder, weight: Value, is_transposed: bool) -> list[Value]:
        """The narrow tensor, and its scales if it has any."""
        if (weight, is_transposed) not in self._made:
            stem = weight.name + "_transposed" * is_transposed
            names = f"{stem}_{self._dtype}", f"{stem}_scales"
            # A test model reads what its training model made, which has dropped the float weight.
            is_found = not weight.is_constant and op.graph.finds_weight(names[0])
            array = np.zeros(weight.shape, np.float32) if is_found else weight.current_array()
            parts = _narrowed(array.T if is_transposed else array, self._dtype, self._group_size, weight.name)
            self._made[weight, is_transposed] = [
                op.state(name, part, shared=True) if is_found else self._add(op, part, name, weight.is_constant)
                for part, name in zip(parts, names, strict=False)
            ]
        return self._made[weight, is_transposed]

    def zeros(self, op: Builder, count: int) -> Value:
        if count not in self._zeros:
            self._zeros[count] = self._add(op, np.zeros(count, np.float32), "no_bias")
        return self._zeros[count]

    def _add(self, op: Builder, array: Array, name: str, is_constant: bool = True) -> Value:
        value = op.constant(array, name, portable=False, trainable=False)
        if is_constant:
            return value
        # A model's frozen weight is in its checkpoints, and is the same in all replicas.
        return op.graph.adopt(value.name, NewWeight("state", is_shared=True))


def _narrowed(array: Array, dtype: str, group_size: int | None, name: str) -> list[Array]:
    if dtype != "int8":
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = array.astype(_DTYPES[dtype], order="C")
            if (np.isinf(narrow) & np.isfinite(array)).any():
                raise TransformError(f'"{name}" has values that are too large for {dtype}')
        return [narrow]
    width = math.prod(array.shape[1:])
    sizes = range(group_size, group_size // 4, -1) if group_size else ()  # smaller ones would cost too many scales
    length = next((size for size in sizes if width % size == 0), width)
    groups = array.reshape(len(array), -1, length)
    scales = np.maximum(groups.max(axis=2), -groups.min(axis=2)) / 127
    if not np.isfinite(scales).all():
        raise TransformError(f"\"{name}\" has values that aren't finite, which int8 can't hold")
    levels = groups / np.where(scales, scales, 1)[..., None]
    return [np.rint(levels, out=levels).clip(-127, 127, out=levels).astype(np.int8).reshape(array.shape), scales]
