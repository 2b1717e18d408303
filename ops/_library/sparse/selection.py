"""Choosing and merging rows where the data says how many there will be.

The values that decide a shape are at hand when such an operator is lowered, so its row numbers are a constant.
"""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library._inline import Inline
from netbrew.ops._library.sparse._rows import take_rows
from netbrew.ops._library.sparse.lengths import checked_total, total_length
from netbrew.ops.kit import (
    ANY,
    INDICES,
    Array,
    DataError,
    OperatorError,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    integers,
    no_gradient,
    operator,
    same_shape,
    type_name,
)

_LENGTHS = np.array([2, 0, 3, 1], np.int32)


def _within(indices: Spec, limit: int, of: str) -> Array:
    """The indices' values as a vector, once they are known to be from 0 to `limit - 1`."""
    values = indices.values().ravel()
    if (wrong := np.flatnonzero((values < 0) | (values >= limit))).size:
        found = f"holds {values[wrong[0]]} at position {wrong[0]}"
        raise DataError(f"{indices} {found}, which is out of range for the {limit} {of}")
    return values


def _runs(starts: Array, lengths: Array) -> Array:
    """The numbers of the rows in these runs, one run after another."""
    lengths = lengths.astype(np.int64)
    places = np.cumsum(lengths) - lengths
    rows: Array = np.repeat(starts - places, lengths) + np.arange(lengths.sum())
    return rows


def _take(steps: Steps, data: Tensor, rows: Array, Y: Tensor) -> None:
    numbers = steps.scratch(rows.shape, np.int64)
    moves.copy(steps, rows.astype(np.int64), numbers)
    take_rows(steps, data, numbers, Y)


@operator(
    types={"data": ANY, "lengths": INDICES, "indices": INDICES},
    samples=[
        Sample((6, 19), _LENGTHS, np.array([2, 1, 0, 2])),
        Sample(np.arange(6), _LENGTHS, _LENGTHS[:0]),
        Refused((6,), _LENGTHS, np.array([4]), says="out of range"),
        Refused((5,), _LENGTHS, np.array([0]), says="adds up to 6"),
    ],
)
def LengthsGather(data: Spec, lengths: Spec, indices: Spec) -> Spec:
    """The segments `indices` of `data`, one after another. Segment `i` is the next `lengths[i]` rows."""
    data.require_rank(1)
    if (total := total_length(lengths)) != data.shape[0]:
        raise DataError(f"{lengths} adds up to {total}, but there are {data.shape[0]} rows of {data}")
    chosen = lengths.values()[_within(indices, lengths.size, "segments")]
    return data.like((checked_total(chosen, f"the choice {indices}"), *data.shape[1:]))


@LengthsGather.lowering
def _(steps: Steps, data: Tensor, lengths: Tensor, indices: Tensor, Y: Tensor) -> None:
    sizes, chosen = lengths.values(), indices.values().ravel()
    starts = np.cumsum(sizes) - sizes
    _take(steps, data, _runs(starts[chosen], sizes[chosen]), Y)


@LengthsGather.in_numpy
def _(data: Array, lengths: Array, indices: Array) -> Array:
    segments = np.split(data, np.cumsum(lengths))
    return np.concatenate([data[:0], *(segments[index] for index in indices.flat)])


@operator(
    outputs="Y lengths",
    types={"data": ANY, "ranges": INDICES},
    gradient=no_gradient,
    samples=[
        Sample((6,), np.array([[[0, 1], [2, 2]], [[4, 2], [1, 0]]], np.int32)),
        Sample(np.array([b"a", b"b"], object), np.array([[[1, 1], [0, 2]]])),
        Sample((3,), np.zeros((0, 2, 2), np.int32)),
        Refused((3,), np.array([[[2, 2]]]), says="the range of 2 from 2"),
    ],
)
def GatherRanges(data: Spec, ranges: Spec) -> list[Spec]:
    """The runs of `data` that `ranges` names, one after another, and how many elements each example has got.

    `ranges` is (examples, runs, 2), with a start and a length for each run.
    """
    data.require_rank(1, 1)
    ranges.require_rank(3, 3)
    ranges.require_shape((*ranges.shape[:2], 2), "to hold starts and lengths")
    starts, lengths = ranges.values().reshape(-1, 2).astype(np.int64).T
    outside = (lengths < 0) | ((lengths > 0) & ((starts < 0) | (starts > int(data.size) - lengths)))
    if (wrong := np.flatnonzero(outside)).size:
        raise DataError(f"{ranges} holds the range of {lengths[wrong[0]]} from {starts[wrong[0]]}, outside {data}")
    return [data.like((checked_total(lengths, str(ranges)),)), Spec(ranges.shape[:1], np.int32)]


@GatherRanges.lowering
def _(steps: Steps, data: Tensor, ranges: Tensor, Y: Tensor, lengths: Tensor) -> None:
    starts, sizes = np.moveaxis(ranges.values(), -1, 0)
    _take(steps, data, _runs(starts.ravel(), sizes.ravel()), Y)
    moves.copy(steps, sizes.sum(axis=1, dtype=np.int32), lengths)


@GatherRanges.in_numpy
def _(data: Array, ranges: Array) -> list[Array]:
    runs = [data[start : start + length] for start, length in ranges.reshape(-1, 2)]
    return [np.concatenate([data[:0], *runs]), ranges[..., 1].sum(axis=1)]


def _removed(data: Spec, indices: Spec) -> Array:
    data.require_rank(1)
    indices.require_rank(1, 1)
    return np.unique(_within(indices, data.shape[0], f"rows of {data}"))


def _remove_rows(steps: Steps, data: Tensor, indices: Tensor, Y: Tensor) -> None:
    if Y.size:  # an empty tensor may have more rows than could be listed
        _take(steps, data, np.delete(np.arange(int(data.shape[0])), _removed(data, indices)), Y)


@operator(
    types={"data": ANY, "indices": INDICES},
    lower=_remove_rows,
    reference=lambda data, indices: np.delete(data, indices, axis=0),
    samples=[
        Sample((5, 19), np.array([3, 0, 3])),
        Sample(integers((4,), 0, 9), _LENGTHS[:0]),
        Refused((2, 3), np.array([2]), says="out of range"),
    ],
)
def RemoveDataBlocks(data: Spec, indices: Spec) -> Spec:
    """`data` without the rows `indices`, which may repeat."""
    return data.like((data.shape[0] - len(_removed(data, indices)), *data.shape[1:]))


def _sources(masks: list[Spec], values: list[Spec]) -> Array:
    """For each position, the number of its element among all the values, laid end to end."""
    truths = np.stack([mask.values() for mask in masks])
    if (unclaimed := np.flatnonzero(~truths.any(axis=0))).size:
        raise DataError(f"no mask is true at position {unclaimed[0]}")
    owners = truths.argmax(axis=0)
    for mask, given, count in zip(masks, values, np.bincount(owners, minlength=len(masks)), strict=True):
        given.require_shape((int(count),), f"to fill the positions where {mask} is the first true mask")
    return np.argsort(np.argsort(owners, kind="stable"))


@operator(
    types={"mask": ANY, "values": ANY},
    gradient=no_gradient,
    samples=[
        Sample(np.array([True, False, True]), (2,), np.array([False, True, True]), (1,)),
        Sample(np.array([True]), np.array([b"ale"], object)),
        Refused(np.array([True, False]), (1,), says="position 1"),
        Refused(np.array([True]), (2,), says="shape (1,)"),
        Refused(np.array([True]), (1,), np.array([True]), says="followed by"),
    ],
)
def BooleanUnmask(mask: Spec, values: Spec, *more: Spec) -> Spec:
    """The reverse of BooleanMask: each position gets the next of the values whose mask is the first to be true there.

    `more` has further masks and their values.
    """
    if len(more) % 2:
        raise OperatorError(f"{more[-1]} must be followed by its values")
    masks, lists = [mask, *more[::2]], [values, *more[1::2]]
    mask.require_rank(1, 1)
    same_shape(*masks)
    for specs, dtype in (masks, np.dtype(bool)), (lists, values.dtype):
        for spec in (spec for spec in specs if spec.dtype != dtype):
            raise ShapeError(f"{spec} is {type_name(spec.dtype)}, but must be {type_name(dtype)}")
    return values.like(_sources(masks, lists).shape)


@BooleanUnmask.lowering
def _(steps: Steps, mask: Tensor, values: Tensor, more: list[Tensor], Y: Tensor) -> None:
    lists = [values, *more[1::2]]
    _take(steps, Inline(steps).Concat(*lists, axis=0), _sources([mask, *more[::2]], [*lists]), Y)


@BooleanUnmask.in_numpy
def _(mask: Array, values: Array, more: list[Array]) -> Array:
    Y, is_open = np.empty(mask.shape, values.dtype), np.ones_like(mask)
    for truth, given in zip([mask, *more[::2]], [values, *more[1::2]], strict=True):
        Y[truth & is_open] = given
        is_open &= ~truth
    return Y
