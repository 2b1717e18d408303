"""Embedding tables with a byte for each value. Each row ends with its own scale and bias, as two float32."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from netbrew.ops._cpu import nearest_level
from netbrew.ops._library.sparse._pooling import checked_offsets, indexed_row
from netbrew.ops._library.sparse._rows import AHEAD, ROW_COST
from netbrew.ops._library.sparse._spans import (
    SPAN,
    Span,
    added,
    converted,
    in_blocks,
    load_span,
    scaled,
    store_span,
    zero_span,
)
from netbrew.ops._library.sparse.pooled import pool_in_numpy, pooled
from netbrew.ops.kit import (
    INDICES,
    Array,
    Draw,
    Fault,
    Flat,
    Refused,
    Rows,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    check_indices,
    dtypes,
    inline,
    integers,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import (
    LANES,
    convert,
    iota,
    largest,
    load,
    maximum,
    minimum,
    prefetch,
    smallest,
    splat,
    store,
    total,
    where,
    zeros,
)

_TRAILER = 8  # bytes
_EPSILON = np.float32(1e-8)  # keeps a constant row from dividing by zero
_BYTES, _FLOAT32 = dtypes("uint8"), dtypes("float32")
_TYPES = {"data": _BYTES, "weights": _FLOAT32, "indices": INDICES, "lengths": INDICES}
_LENGTHS = np.array([2, 0, 4, 1], np.int32)


def _as_rows(X: Tensor) -> Tensor:
    return X.reshape(*X.fold(X.ndim - 1))


def _unfused(data: Spec, most_rank: int | None = None) -> Spec:
    """The floats that a table stands for."""
    data.require_rank(most_rank or 1, most_rank)
    if data.shape[-1] < _TRAILER:
        raise ShapeError(f"each row of {data} must end with {_TRAILER} bytes for its scale and bias")
    return Spec((*data.shape[:-1], data.shape[-1] - _TRAILER), np.float32, label=data.label)


@inline
def _trailer(data: Rows, row: int) -> tuple[Any, Any]:
    """A row's scale and bias."""
    return _float_at(data, row, data.shape[1] - _TRAILER), _float_at(data, row, data.shape[1] - _TRAILER // 2)


@inline
def _float_at(data: Rows, row: int, column: int) -> Any:
    bits = 0
    for byte in range(4):
        bits |= int(data[np.uint64(row), np.uint64(column + byte)]) << 8 * byte
    return np.uint32(bits).view(np.float32)


@inline
def _extent(X: Rows, row: int) -> tuple[Any, Any]:
    """A row's least and greatest value. If it has a NaN or an infinity, the second is NaN."""
    width = X.shape[1]
    lows = highs = splat(X[row, 0] if width else 0.0, X)
    spoilt = zeros(X)
    for column in range(0, width, LANES):
        x = where(iota() < min(width - column, LANES), load(X, row * width + column, width - column), lows)
        lows, highs, spoilt = minimum(lows, x), maximum(highs, x), spoilt + (x - x)
    return smallest(lows), largest(highs) + total(spoilt)


@kernel(split="X", fault="row {0} of {X} has no finite range, so it can't be quantized")
def _fuse(X: Rows, Y: Rows, start: int, stop: int) -> Fault:
    width = X.shape[1]
    for row in range(start, stop):
        low, high = _extent(X, row)
        if not np.isfinite(high - low):
            return row, 0
        inverse = np.float32(255) / (high - low + _EPSILON)
        for column in range(0, width, LANES):
            steps = (load(X, row * width + column, width - column) - low) * inverse
            store(Y, row * Y.shape[1] + column, nearest_level(steps, 0, 0), width - column)
        trailer = np.float32((high - low) / np.float32(255)).view(np.uint32), np.float32(low).view(np.uint32)
        for byte in range(_TRAILER):
            Y[row, np.uint64(width + byte)] = trailer[byte // 4] >> byte % 4 * 8
    return None


def _fused_in_numpy(X: Array) -> Array:
    low = X.min(-1, keepdims=True)
    extent = X.max(-1, keepdims=True) - low
    values = np.rint((X - low) * (255 / (extent + _EPSILON))).astype(np.uint8)
    return np.concatenate([values, (extent / 255).view(np.uint8), low.view(np.uint8)], -1)


def _floats_in_numpy(data: Array) -> Array:
    trailer = data[..., -_TRAILER:].copy().view(np.float32)
    return np.asarray(data[..., :-_TRAILER] * trailer[..., :1] + trailer[..., 1:])


def _table(shape: Shape) -> Draw:
    return lambda rng: _fused_in_numpy(rng.standard_normal(shape, np.float32))


@operator(
    types=_FLOAT32,
    lower=lambda steps, X, Y: steps.run(_fuse, _as_rows(X), _as_rows(Y), cost=8 * X.size),
    reference=_fused_in_numpy,
    samples=[
        Sample((2, 3, 19)),
        Sample(np.ones(3, np.float32)),
        Sample((0, 2)),
        Refused(np.array([[0, 1], [2, np.nan]], np.float32), says="row 1"),
    ],
)
def FloatToFused8BitRowwiseQuantized(X: Spec) -> Spec:
    """Each row along the last axis as bytes that span its range, followed by their float32 scale and bias."""
    X.require_rank(1)
    return Spec((*X.shape[:-1], X.shape[-1] + _TRAILER), np.uint8)


@kernel(split="Y")
def _unfuse(data: Rows, indices: Flat, Y: Rows, start: int, stop: int) -> None:
    width = Y.shape[1]
    for i in range(start, stop):
        row = indexed_row(indices, i)
        scale, bias = _trailer(data, row)
        for column in range(0, width, LANES):
            values = convert(load(data, row * data.shape[1] + column, data.shape[1] - column), Y)
            store(Y, i * width + column, values * scale + bias, width - column)


@operator(
    types=_BYTES,
    lower=lambda steps, data, Y: steps.run(_unfuse, _as_rows(data), (), _as_rows(Y)),
    reference=_floats_in_numpy,
    samples=[Sample(_table((2, 3, 19))), Sample(_table((3,))), Refused(np.zeros((2, 7), np.uint8), says="8 bytes")],
)
def Fused8BitRowwiseQuantizedToFloat(data: Spec) -> Spec:
    """The floats that the result of FloatToFused8BitRowwiseQuantized stands for."""
    return _unfused(data)


@operator(
    roles={"data": "weight"},
    types={"data": _BYTES, "indices": INDICES},
    reference=lambda data, indices: _floats_in_numpy(data)[indices],
    samples=[Sample(_table((5, 19)), integers((2, 3), 0, 5)), Refused(_table((5, 2)), np.array([5]), says="range")],
)
def GatherFused8BitRowwise(data: Spec, indices: Spec) -> Spec:
    """The rows `indices` of a table from FloatToFused8BitRowwiseQuantized, as floats."""
    return Spec((*indices.shape, _unfused(data, 2).shape[1]), np.float32)


@GatherFused8BitRowwise.lowering
def _(steps: Steps, data: Tensor, indices: Tensor, Y: Tensor) -> None:
    check_indices(steps, indices, data.shape[0], f"rows of {data}")
    steps.run(_unfuse, data, indices, _as_rows(Y), cost=Y.size + indices.size * ROW_COST)


@inline
def _sum_rows(
    Y: Rows, first: int, last: int, data: Rows, indices: Flat, weights: Flat, column: int, count: int
) -> Span:
    """The weighted sum of some rows, for a span that has `count` bytes to read."""
    pitch, sums, biases = data.shape[1], zero_span(Y), np.float32(0)
    for i in range(first, last):
        if column == 0 and i + AHEAD < len(indices):
            for place in 0, min(pitch, 256) // 2, min(pitch, 256) - 1:
                prefetch(data, indexed_row(indices, i + AHEAD) * pitch + place)
        scale, bias = _trailer(data, indexed_row(indices, i))
        if len(weights):
            scale, bias = scale * weights[np.uint64(i)], bias * weights[np.uint64(i)]
        values = converted(load_span(data, indexed_row(indices, i) * pitch + column, count), Y)
        sums, biases = added(sums, scaled(values, scale)), biases + bias
    return sums[0] + biases, sums[1] + biases, sums[2] + biases, sums[3] + biases


_sum_segment = in_blocks(_sum_rows)


@kernel(split="Y")
def _pool(Y: Rows, data: Rows, indices: Flat, offsets: Flat, weights: Flat, mean: bool, start: int, stop: int) -> None:
    width = Y.shape[1]
    for segment in range(start, stop):
        first, last = offsets[segment], offsets[segment + 1]
        for column in range(0, width, SPAN):
            # Reading on into the trailer spares masks, and a constant count takes the tests out of the loop.
            if width + _TRAILER - column >= SPAN:
                sums = _sum_segment(Y, first, last, (data, indices, weights, column, SPAN))
            else:
                sums = _sum_segment(Y, first, last, (data, indices, weights, column, (width - column + 7) // 8 * 8))
            share = 1 / max(last - first, 1) if mean else 1.0
            store_span(Y, segment * width + column, scaled(sums, share), width - column)


def _lower(
    steps: Steps,
    data: Tensor,
    indices: Tensor,
    lengths: Tensor,
    Y: Tensor,
    weights: Tensor | None = None,
    mean: bool = False,
) -> None:
    offsets, cost = checked_offsets(steps, data, indices, lengths), indices.size * (data.shape[1] + ROW_COST) + Y.size
    steps.run(_pool, Y, data, indices, offsets, weights, mean, cost=cost)


def _pooled(data: Spec, indices: Spec, lengths: Spec) -> Spec:
    return pooled(_unfused(data, 2), indices, lengths)


for _pooling, _reduce in ("Sum", np.sum), ("Mean", np.mean):
    operator(
        f"SparseLengths{_pooling}Fused8BitRowwise",
        f"SparseLengths{_pooling} over a table from FloatToFused8BitRowwiseQuantized.",
        roles={"data": "weight"},
        types=_TYPES,
        lower=partial(_lower, mean=_pooling == "Mean"),
        reference=lambda data, indices, lengths, reduce=_reduce: pool_in_numpy(
            _floats_in_numpy(data), lengths, indices, reduce=reduce
        ),
        samples=[
            Sample(_table((5, 75)), integers((7,), 0, 5, np.int64), _LENGTHS),
            Sample(_table((5, 3)), integers((0,), 0, 5), _LENGTHS[:0]),
            Refused(_table((5, 2)), np.array([5]), _LENGTHS[3:], says="out of range"),
            Refused(_table((5, 2)), np.array([0, 1]), _LENGTHS, says="adds up to 7"),
        ],
    )(_pooled)


@operator(
    roles={"data": "weight"},
    types=_TYPES,
    lower=_lower,
    reference=lambda data, weights, indices, lengths: pool_in_numpy(_floats_in_numpy(data), lengths, indices, weights),
    samples=[
        Sample(_table((5, 19)), (7,), integers((7,), 0, 5), _LENGTHS),
        Refused(_table((5, 2)), (6,), integers((7,), 0, 5), _LENGTHS, says="shape (7,)"),
    ],
)
def SparseLengthsWeightedSumFused8BitRowwise(data: Spec, weights: Spec, indices: Spec, lengths: Spec) -> Spec:
    """SparseLengthsWeightedSum over a table from FloatToFused8BitRowwiseQuantized."""
    return pooled(_unfused(data, 2), indices, lengths, weights)
