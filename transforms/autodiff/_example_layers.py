"""For each kind of layer, every example's share of the gradient of its weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netbrew.proto import data_type_of
from netbrew.transforms._analysis import CONVOLUTIONS, PRODUCTS, units_are_columns
from netbrew.transforms._graph import Builder, Node, Value

INT64 = data_type_of(np.dtype(np.int64))


class Rows(NamedTuple):
    """A table's sparse gradient, with the example that each row comes from."""

    examples: Value
    ids: Value
    values: Value


class Batch:
    """Reshapes tensors by example, with the batch size of each run."""

    def __init__(self, op: Builder, data: Value) -> None:
        self.op = op
        self.size = op.Slice(op.Shape(data), starts=[0], ends=[1])

    def shaped(self, value: Value, *sizes: int | Value) -> Any:
        """The value as (examples, *sizes). A Value among the sizes is a vector of some."""
        parts = [each if isinstance(each, Value) else self.op.constant([each]) for each in sizes]
        return self.op.Reshape(value, self.op.Concat(self.size, *parts, axis=0, outputs=2)[0], outputs=2)[0]

    def total(self, value: Value, size: int | Value) -> Any:
        """The sum of each example's consecutive blocks of this size."""
        return self.op.ReduceSum(self.shaped(value, -1, size), axes=[1], keepdims=0)

    def rows(self, ids: Value, values: Value, table: Value) -> Rows:
        """The gradient of a table of which each example read as many rows as the others."""
        op, grid = self.op, self.shaped(self.op.Cast(ids, to=INT64), -1)
        counting = self.shaped(op.Range(op.Squeeze(self.size, dims=[0])), 1)
        examples = op.Add(op.ConstantFill(grid, value=0, dtype=INT64), counting)
        return Rows(op.FlattenToVec(examples), op.FlattenToVec(grid), _reshaped(op, values, -1, *table.shape[1:]))


# A rule gets the slot of a weight and the gradient of the layer's output. It returns None for a case that it can't do.
Rule = Callable[[Batch, Node, int, Value], Any]


def _dense(batch: Batch, node: Node, slot: int, dy: Value) -> Any:
    (x, *_), weight = node.inputs, node.inputs[slot]
    if slot == 2 and node.type != "MatMul":
        return batch.total(dy, math.prod(weight.shape))
    if slot != 1 or (by_columns := units_are_columns(node, weight)) is None:
        return None
    units = weight.shape[-1 if by_columns else 0]
    pair = batch.shaped(dy, -1, units), batch.shaped(x, -1, math.prod(weight.shape) // units)
    return batch.op.BatchMatMul(*(pair[::-1] if by_columns else pair), trans_a=1)


def _convolution(batch: Batch, node: Node, slot: int, dy: Value) -> Any:
    op, (x, weight, *_), args = batch.op, node.inputs, node.args
    if slot != 1:
        return _by_channel(batch, node, dy, node.inputs[slot]) if slot else None
    is_last, rank, groups = args["order"] == "NHWC", weight.ndim, args["group"]
    if is_last:
        x, dy = (op.Transpose(each, axes=[0, rank - 1, *range(1, rank - 1)]) for each in (x, dy))
    image, pixels = (dy, x) if node.type == "ConvTranspose" else (x, dy)
    units, depth, *window = (weight.shape[0], weight.shape[-1], *weight.shape[1:-1]) if is_last else weight.shape

    # A convolution whose filters each pick one place of the window lays the windows out as columns.
    area = math.prod(window)
    pickers = np.tile(np.eye(area, dtype=weight.dtype), (groups * depth, 1)).reshape(-1, 1, *window)
    placing = {name: args[name] for name in ("stride", "pad", "dilation", "legacy_pad") if name in args}
    columns = op.Conv(image, op.constant(pickers, trainable=False), kernel=window, group=groups * depth, **placing)
    columns, pixels = (
        _reshaped(op, columns, 0, groups, depth * area, -1),
        _reshaped(op, pixels, 0, groups, units // groups, -1),
    )
    found = op.BatchMatMul(pixels, columns, trans_b=1)
    if is_last:
        found = op.Transpose(_reshaped(op, found, 0, units, depth, area), axes=[0, 1, 3, 2])
    return batch.total(found, units * depth * area)


def _normalization(batch: Batch, node: Node, slot: int, dy: Value) -> Any:
    op, (x, scale, bias, *statistics) = batch.op, node.inputs
    if slot == 1:
        ones, zeros = (
            op.ConstantFill(each, value=value, dtype_from_input=1) for each, value in ((scale, 1.0), (bias, 0.0))
        )
        dy = op.Mul(dy, op.like(node, [x, ones, zeros, *statistics])[0])
    return _by_channel(batch, node, dy, node.inputs[slot]) if slot in (1, 2) else None


def _prelu(batch: Batch, node: Node, slot: int, dy: Value) -> Any:
    x, slope = node.inputs
    return _by_channel(batch, node, batch.op.Mul(dy, batch.op.Clip(x, max=0.0)), slope) if slot else None


def _by_channel(batch: Batch, node: Node, terms: Value, weight: Value) -> Any:
    """Each example's sums of the terms, one for each element of a layer's vector."""
    size = math.prod(weight.shape)
    if node.args.matters("order") and node.args["order"] == "NCHW" and size > 1:
        terms = batch.op.ReduceSum(_reshaped(batch.op, terms, 0, size, -1), axes=[2])
    return batch.total(terms, size)


def _broadcast(batch: Batch, node: Node, slot: int, dy: Value) -> Any:
    op, weight = batch.op, node.inputs[slot]
    terms = op.Negative(dy) if node.type == "Sub" and slot else dy
    if node.type == "Mul":
        terms = op.Mul(terms, node.inputs[1 - slot])
    if weight.spec is None:  # as the rows of a table of positions are
        return batch.total(terms, op.FlattenToVec(op.Size(weight)))
    shape = weight.shape[next((axis for axis, size in enumerate(weight.shape) if size != 1), weight.ndim) :]
    args = node.args
    axis = args["order"].find(args["axis_str"]) if args["axis_str"] else args["axis"]
    if args["broadcast"] and slot and axis >= 0 and shape:
        axis += weight.ndim - len(shape)
        terms = op.ReduceSum(_reshaped(op, terms, *[0] * axis, math.prod(shape), -1), axes=[axis + 1])
    elif ones := [axis - len(shape) for axis, size in enumerate(shape) if size == 1]:
        terms = op.ReduceSum(terms, axes=ones)
    return batch.total(terms, math.prod(shape))


def _lookup(batch: Batch, node: Node, slot: int, dy: Value) -> Any:
    op, (table, ids) = batch.op, node.inputs
    if slot or node.args["axis"]:
        return None
    # This fails unless the ids' first axis is the batch, where `rows` would take any that it divides.
    return batch.rows(batch.shaped(ids, op.Slice(op.Shape(ids), starts=[1], ends=[-1])), dy, table)


def _bags(batch: Batch, node: Node, slot: int, dy: Value) -> Any:
    op, (table, *factors, ids, lengths) = batch.op, node.inputs
    if slot:
        return None
    bags = op.LengthsToSegmentIds(lengths)
    rows = op.Gather(dy, bags)
    if node.type == "SparseLengthsMean":
        factors = [op.Reciprocal(op.Cast(op.Gather(lengths, bags), to=data_type_of(table.dtype)))]
    rows = op.Mul(rows, factors[0], broadcast=1, axis=0) if factors else rows
    return Rows(op.Gather(batch.rows(lengths, dy, table).examples, bags), op.Cast(ids, to=INT64), rows)


def _reshaped(op: Builder, value: Value, *shape: int) -> Any:
    return op.Reshape(value, shape=shape, outputs=2)[0]


LAYERS: dict[str, Rule] = {
    **dict.fromkeys((*PRODUCTS, "CompressedFC"), _dense),
    **dict.fromkeys((*CONVOLUTIONS, "ConvTranspose"), _convolution),
    **dict.fromkeys(
        ("AffineChannel", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm", "SpatialBN"), _normalization
    ),
    **dict.fromkeys(("Add", "Sub", "Mul"), _broadcast),
    **dict.fromkeys(("SparseLengthsSum", "SparseLengthsMean", "SparseLengthsWeightedSum"), _bags),
    "ElementwiseLinear": _normalization,
    "Gather": _lookup,
    "PRelu": _prelu,
}
