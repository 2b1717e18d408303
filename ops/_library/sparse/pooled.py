"""Pooling runs of rows whose lengths are given. The sparse operators look the rows up in a table first."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from netbrew.ops._library._inline import Inline
from netbrew.ops._library.sparse import _pooling
from netbrew.ops._library.sparse.lengths import enumerate_items
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Backward,
    GradientOp,
    Ref,
    Refused,
    Sample,
    ShapeError,
    Slices,
    Spec,
    Steps,
    Tensor,
    check_indices,
    dtypes,
    integers,
    operator,
    uniform,
)

TABLES = FLOATS + dtypes("float16")
TYPES = {"data": TABLES, "weights": FLOATS, "indices": INDICES, "lengths": INDICES}
_LENGTHS = np.array([2, 0, 4, 1], np.int32)


def pooled(data: Spec, indices: Spec | None, lengths: Spec, weights: Spec | None = None) -> Spec:
    data.require_rank(1)
    for vector in filter(None, (indices, lengths)):
        vector.require_rank(1, 1)
    result = data.like((lengths.size, *data.shape[1:]), np.promote_types(data.dtype, np.float32))
    if weights:
        weights.require_shape((indices or data).shape[:1], f"to match {indices or data}")
        if weights.dtype != result.dtype:
            raise ShapeError(f"{weights} is {weights.dtype}, but must be {result.dtype} to match {data}")
    return result


def _lower(
    steps: Steps,
    data: Tensor,
    lengths: Tensor,
    Y: Tensor,
    indices: Tensor | None = None,
    weights: Tensor | None = None,
    mean: bool = False,
) -> None:
    _pooling.pool(steps, data, indices, _pooling.checked_offsets(steps, data, indices, lengths), weights, mean, Y)


def pool_in_numpy(
    data: Array,
    lengths: Array,
    indices: Array | None = None,
    weights: Array | None = None,
    reduce: Callable[..., Array] = np.sum,
) -> Array:
    rows = (data if indices is None else data[indices]).astype(np.promote_types(data.dtype, np.float32))
    rows = rows if weights is None else (rows.T * weights).T
    result = np.zeros((len(lengths), *data.shape[1:]), rows.dtype)
    for segment, end in enumerate(np.cumsum(lengths)):
        if lengths[segment]:
            result[segment] = reduce(rows[end - lengths[segment] : end], axis=0)
    return result


def _dense_rule(data: Spec, lengths: Spec) -> Spec:
    return pooled(data, None, lengths)


def _sparse_rule(data: Spec, indices: Spec, lengths: Spec) -> Spec:
    return pooled(data, indices, lengths)


_DENSE_SAMPLES = [
    Sample((7, 35), _LENGTHS),
    Sample((7,), _LENGTHS.astype(np.int64)),
    Sample((0, 2), _LENGTHS[:0]),
    Refused((6, 2), _LENGTHS, says="adds up to 7"),
    Refused((1, 2), np.array([2, -1], np.int32), says="negative"),
]
_SPARSE_SAMPLES = [
    Sample((5, 35), integers((7,), 0, 5, np.int64), _LENGTHS),
    Sample((5, 2, 3), integers((7,), 0, 5), _LENGTHS),
    Sample(uniform((5, 19), -2, 2, np.float16), integers((7,), 0, 5), _LENGTHS),
    Sample((5,), integers((0,), 0, 5), _LENGTHS[:0]),
    Refused((5, 2), np.array([5]), _LENGTHS[3:], says="out of range"),
    Refused((5, 2), np.array([0, 1]), _LENGTHS, says="adds up to 7"),
]


def _define(pooling: str, reduce: Callable[..., Array]) -> None:
    lower, reference = partial(_lower, mean=pooling == "Mean"), partial(pool_in_numpy, reduce=reduce)

    def gradient(g: Backward, indices: Ref, lengths: Ref, dY: Ref) -> Slices:
        return Slices(indices, g.emit(f"SparseLengthsIndicesInGradient{pooling}Gradient", dY, lengths, indices))

    operator(
        f"Lengths{pooling}",
        f"The {pooling.lower()} of each run of `lengths[i]` rows of `data`. An empty run gives zeros.",
        types=TYPES,
        lower=lower,
        gradient=GradientOp("dY lengths data", "ddata", f"LengthsIndicesInGradient{pooling}Gradient"),
        reference=reference,
        samples=_DENSE_SAMPLES,
    )(_dense_rule)
    operator(
        f"SparseLengths{pooling}",
        f"Lengths{pooling} of the rows `indices`, with a sparse gradient. A float16 table gives float32.",
        roles={"data": "weight"},
        types=TYPES,
        lower=lower,
        gradient=gradient,
        reference=reference,
        samples=_SPARSE_SAMPLES,
    )(_sparse_rule)


_define("Sum", np.sum)
_define("Mean", np.mean)


@operator(
    types=TYPES,
    lower=_lower,
    reference=pool_in_numpy,
    samples=[
        Sample((7, 19), (7,), _LENGTHS, grad_on_weights=1),
        Sample((7,), (7,), _LENGTHS),
        Refused((7, 2), (6,), _LENGTHS, says="shape (7,)"),
    ],
)
def LengthsWeightedSum(data: Spec, weights: Spec, lengths: Spec, *, grad_on_weights: bool = False) -> Spec:
    """LengthsSum of the rows times their weights. The weights get a gradient only with `grad_on_weights`."""
    return pooled(data, None, lengths, weights)


@LengthsWeightedSum.differentiate
def _(g: Backward, data: Ref, weights: Ref, lengths: Ref, dY: Ref, grad_on_weights: bool) -> Ref:
    if grad_on_weights:
        return g.LengthsWeightedSumWithMainInputGradient(weights, dY, lengths, data, outputs=2, inherit=True)
    return g.LengthsWeightedSumGradient(weights, dY, lengths, inherit=True)


@operator(
    roles={"data": "weight"},
    types=TYPES,
    lower=_lower,
    reference=pool_in_numpy,
    samples=[
        Sample((5, 19), (7,), integers((7,), 0, 5), _LENGTHS, grad_on_weights=1),
        Sample((5,), (7,), integers((7,), 0, 5, np.int64), _LENGTHS),
        Refused((5, 2), (1,), np.array([-1]), _LENGTHS[3:], says="out of range"),
    ],
)
def SparseLengthsWeightedSum(
    data: Spec, weights: Spec, indices: Spec, lengths: Spec, *, grad_on_weights: bool = False
) -> Spec:
    """LengthsWeightedSum of the rows `indices`, with a sparse gradient. A float16 table gives float32."""
    return pooled(data, indices, lengths, weights)


@SparseLengthsWeightedSum.differentiate
def _(g: Backward, data: Ref, weights: Ref, indices: Ref, lengths: Ref, dY: Ref, grad_on_weights: bool) -> Ref:
    name = "SparseLengthsIndicesInGradientWeightedSum"
    if not grad_on_weights:
        return Slices(indices, g.emit(f"{name}Gradient", weights, dY, lengths, indices, inherit=True))
    rows, dweights = g.emit(
        f"{name}WithMainInputGradient", weights, dY, lengths, data, indices, outputs=2, inherit=True
    )
    return Slices(indices, rows), dweights


@operator(
    types={"data": FLOATS, "lengths": INDICES},
    gradient=GradientOp("Y dY lengths data", "ddata", "LengthsMaxWithMainInputAndForwardOutputGradient"),
    reference=partial(pool_in_numpy, reduce=np.max),
    samples=_DENSE_SAMPLES,
)
def LengthsMax(data: Spec, lengths: Spec) -> Spec:
    """The largest values in each run of `lengths[i]` rows of `data`. An empty run gives zeros."""
    return pooled(data, None, lengths)


@LengthsMax.lowering
def _(steps: Steps, data: Tensor, lengths: Tensor, Y: Tensor) -> None:
    steps.run(_pooling.pool_largest, Y, data, _pooling.checked_offsets(steps, data, None, lengths))


@operator(
    roles={"data weights": "weight"},
    types=TYPES,
    samples=[
        Sample((5, 19), (6,), integers((7,), 0, 5), _LENGTHS),
        Refused((5, 2), (3,), integers((7,), 0, 5), _LENGTHS, says="holds 4 at position 2"),
    ],
)
def SparseLengthsPositionalWeightedSum(data: Spec, weights: Spec, indices: Spec, lengths: Spec) -> Spec:
    """SparseLengthsWeightedSum in which the row at position `i` of any segment has the weight `weights[i]`."""
    weights.require_rank(1, 1)
    return pooled(data, indices, lengths, Spec(indices.shape, weights.dtype, label=weights.label))


@SparseLengthsPositionalWeightedSum.lowering
def _(steps: Steps, data: Tensor, weights: Tensor, indices: Tensor, lengths: Tensor, Y: Tensor) -> None:
    check_indices(steps, lengths, weights.size + 1, f"lengths that {weights} allows")
    positions = steps.scratch(indices.shape, np.int32)
    enumerate_items(steps, lengths, positions, within=True)
    _lower(steps, data, lengths, Y, indices, Inline(steps).Gather(weights, positions))


@SparseLengthsPositionalWeightedSum.in_numpy
def _(data: Array, weights: Array, indices: Array, lengths: Array) -> Array:
    return pool_in_numpy(data, lengths, indices, np.concatenate([weights[:0], *(weights[:n] for n in lengths)]))
