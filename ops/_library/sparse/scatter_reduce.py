"""Combining slices with the rows at their indices, by a product or an extreme."""

from __future__ import annotations

from typing import Literal

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.sparse._rows import deal, require_rows, start_of
from netbrew.ops.kit import (
    INDICES,
    NUMBERS,
    Array,
    Flat,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    kernel,
    operator,
)

_REDUCTIONS = {"mul": np.multiply, "max": np.maximum, "min": np.minimum}
_MUL, _MAX, _MIN = range(3)


@kernel(split="ends")
def _combine_rows(ends: Flat, pairs: Rows, table: Rows, slices: Flat, reduction: int, start: int, stop: int) -> None:
    width = table.shape[1]
    own = pairs[start_of(ends, start) : ends[stop - 1]]
    for item in range(len(own)):
        read, row = own[item, 0] * width, own[item, 1]
        for column in range(width):
            old, new = table[row, column], slices[read + column]
            if reduction == _MUL:
                table[row, column] = old * new
            elif new != new or (new > old if reduction == _MAX else new < old):
                table[row, column] = new


@operator(
    types={"data slices": NUMBERS, "indices": INDICES},
    inplace={"Y": "data"},
    samples=[
        Sample((4, 19), integers((7,), 0, 4), (7, 19), reduction="mul"),
        Sample(integers((5,), 0, 9), integers((2, 2), 0, 5, np.int64), integers((2, 2), 0, 19), reduction="max"),
        Sample((3, 2), integers((5,), 0, 3), (5, 2), reduction="min"),
        Sample((3, 2), integers((0,), 0, 3), (0, 2), reduction="max"),
        Refused((4, 2), np.array([4]), (1, 2), reduction="max", says="out of range"),
        Refused((4, 2), np.array([1]), (1, 3), reduction="max", says="2 elements"),
    ],
)
def ScatterReduce(data: Spec, indices: Spec, slices: Spec, *, reduction: Literal["mul", "max", "min"]) -> Spec:
    """`data` with each of the rows `indices` replaced by the product, maximum or minimum of itself and its `slices`.

    Caffe2 lacks this operator. For a sum, add the result of SparseToDense.
    """
    require_rows(data, indices, slices)
    return data.like()


@ScatterReduce.lowering
def _(steps: Steps, data: Tensor, indices: Tensor, slices: Tensor, Y: Tensor, reduction: str) -> None:
    ends, pairs, cost = deal(steps, indices, data)
    moves.copy(steps, data, Y)
    steps.run(_combine_rows, ends, pairs, Y, slices, list(_REDUCTIONS).index(reduction), cost=cost)


@ScatterReduce.in_numpy
def _(data: Array, indices: Array, slices: Array, reduction: str) -> Array:
    result = data.copy()
    _REDUCTIONS[reduction].at(result, indices, slices.reshape(indices.shape + data.shape[1:]))
    return result
