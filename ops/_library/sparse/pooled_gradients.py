"""The gradient operators of pooling by lengths. For a lookup they give one row for each index."""

from __future__ import annotations

from functools import partial

import numpy as np

from netbrew.ops._library.sparse import _pooling
from netbrew.ops._library.sparse.lengths import total_length
from netbrew.ops._library.sparse.pooled import TABLES, pooled
from netbrew.ops.kit import (
    ANY,
    FLOATS,
    INDICES,
    Array,
    Backward,
    Ref,
    Refused,
    Sample,
    ShapeError,
    Slices,
    Spec,
    Steps,
    Tensor,
    operator,
    same_shape,
)

_TYPES = {"weights dY": FLOATS, "data": TABLES, "indices": INDICES, "lengths": INDICES, "like": ANY}
_LENGTHS = np.array([2, 0, 1], np.int32)


def _rows(dY: Spec, lengths: Spec, like: Spec | None = None) -> Spec:
    """A row of `dY` for each row of `like`, or else for each that the lengths count."""
    lengths.require_rank(1, 1)
    if dY.shape[:1] != lengths.shape:
        raise ShapeError(f"{dY} must have a row for each of {lengths}")
    if like:
        like.require_rank(1)
    return dY.like((like.shape[0] if like else total_length(lengths), *dY.shape[1:]))


def _lower(
    steps: Steps, dY: Tensor, lengths: Tensor, dX: Tensor, weights: Tensor | None = None, mean: bool = False
) -> None:
    offsets = _pooling.offsets_of(steps, lengths, dX.shape[0], "rows to give a gradient to")
    steps.run(_pooling.spread, dY, offsets, weights, mean, dX)


def _reference(dY: Array, lengths: Array, weights: Array | None = None, mean: bool = False) -> Array:
    rows = np.repeat(dY.T / np.maximum(lengths, 1) if mean else dY.T, lengths, axis=-1)
    return np.transpose(rows if weights is None else rows * weights)


def _define(pooling: str) -> None:
    def second_order(g: Backward, lengths: Ref, ddX: Ref) -> Ref:
        return g.emit(f"Lengths{pooling}", ddX, lengths)

    for forward in "Lengths", "SparseLengths":
        for infix in "IndicesInGradient", "":  # nets from older versions of Caffe2 have the second, with no `like`
            operator(
                f"{forward}{infix}{pooling}Gradient",
                f"The gradient of {forward}{pooling}.",
                outputs="dX",
                types=_TYPES,
                lower=partial(_lower, mean=pooling == "Mean"),
                gradient=second_order,
                reference=partial(_reference, mean=pooling == "Mean"),
                samples=[Sample((3, 2), _LENGTHS), Refused((3, 2), _LENGTHS, (4,), says="adds up to 3")],
            )(_rows)


_define("Sum")
_define("Mean")


def _weighted_second_order(g: Backward, weights: Ref, dY: Ref, lengths: Ref, ddX: Ref) -> list[Ref]:
    _, dweights = g.LengthsWeightedSumWithMainInputGradient(weights, dY, lengths, ddX, outputs=2)
    return [dweights, g.LengthsWeightedSum(ddX, weights, lengths, grad_on_weights=1)]


@operator(
    outputs="dX",
    types=_TYPES,
    lower=_lower,
    gradient=_weighted_second_order,
    ignores="grad_on_weights",
    reference=_reference,
    samples=[Sample((3,), (3, 2), _LENGTHS), Refused((3,), (2, 2), _LENGTHS, says="a row for each")],
)
def LengthsWeightedSumGradient(weights: Spec, dY: Spec, lengths: Spec, indices: Spec | None = None) -> Spec:
    """The gradient of a weighted sum by lengths, for the rows alone."""
    weights.require_rank(1, 1)
    if indices:
        same_shape(weights, indices)
    return _rows(dY, lengths, weights)


@operator(
    outputs="dX dweights",
    types=_TYPES,
    ignores="grad_on_weights",
    reference=lambda weights, dY, lengths, data, indices: (
        _reference(dY, lengths, weights),
        np.sum(_reference(dY, lengths) * (data if indices is None else data[indices]), tuple(range(1, data.ndim))),
    ),
    samples=[Sample((3,), (3, 2), _LENGTHS, (4, 2), np.array([3, 0, 3], np.int32))],
)
def LengthsWeightedSumWithMainInputGradient(
    weights: Spec, dY: Spec, lengths: Spec, data: Spec, indices: Spec | None = None
) -> list[Spec]:
    """The gradient of a weighted sum by lengths, for the rows and the weights."""
    dY.require_shape(pooled(data, indices, lengths, weights).shape, f"to match {lengths} and {data}")
    return [_rows(dY, lengths, weights), weights.like()]


@LengthsWeightedSumWithMainInputGradient.lowering
def _(
    steps: Steps,
    weights: Tensor,
    dY: Tensor,
    lengths: Tensor,
    data: Tensor,
    indices: Tensor | None,
    dX: Tensor,
    dweights: Tensor,
) -> None:
    offsets = _pooling.checked_offsets(steps, data, indices, lengths)
    if dX.wanted:
        steps.run(_pooling.spread, dY, offsets, weights, False, dX)
    if dweights.wanted:
        _pooling.pool_weight_gradient(steps, dY, data, indices, offsets, dweights)


@LengthsWeightedSumWithMainInputGradient.differentiate
def _(
    g: Backward, weights: Ref, dY: Ref, lengths: Ref, data: Ref, indices: Ref | None, ddX: Ref, ddweights: Ref
) -> list[Ref]:
    dweights, through_rows = _weighted_second_order(g, weights, dY, lengths, ddX)
    forward = "LengthsWeightedSum" if indices is None else "SparseLengthsWeightedSum"
    through_weights = g.emit(forward, data, ddweights, indices, lengths, grad_on_weights=1)
    rows = g.LengthsWeightedSumGradient(ddweights, dY, lengths)
    return [dweights, g.Sum(through_rows, through_weights), None, rows if indices is None else Slices(indices, rows)]


for _forward in "SparseLengthsIndicesInGradientWeightedSum", "SparseLengthsWeightedSum":
    LengthsWeightedSumGradient.alias(f"{_forward}Gradient")
    LengthsWeightedSumWithMainInputGradient.alias(f"{_forward}WithMainInputGradient")


@operator(outputs="dX", types={"Y dY data": FLOATS, "lengths": INDICES})
def LengthsMaxWithMainInputAndForwardOutputGradient(Y: Spec, dY: Spec, lengths: Spec, data: Spec) -> Spec:
    """The gradient of LengthsMax. The rows that hold the largest value share it."""
    Y.require_shape(pooled(data, None, lengths).shape, f"to match {lengths} and {data}")
    same_shape(Y, dY)
    return data.like()


@LengthsMaxWithMainInputAndForwardOutputGradient.lowering
def _(steps: Steps, dY: Tensor, lengths: Tensor, data: Tensor, dX: Tensor) -> None:
    steps.run(_pooling.spread_to_largest, dY, data, _pooling.checked_offsets(steps, data, None, lengths), dX)
