"""Turning the lengths of segments into ids, ranges and repeats."""

from __future__ import annotations

from functools import partial

import numpy as np

from netbrew.ops._library.sparse._pooling import offsets_of
from netbrew.ops._library.sparse._rows import take_rows
from netbrew.ops.kit import (
    ANY,
    INDICES,
    Array,
    DataError,
    Fault,
    Flat,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    kernel,
    no_gradient,
    operator,
)

_MOST = 2**31 - 1  # positions are int32
_LENGTHS = np.array([2, 0, 19, 1], np.int32)
_SAMPLES = [
    Sample(_LENGTHS),
    Sample(_LENGTHS.astype(np.int64)),
    Sample(_LENGTHS[:0]),
    Refused(np.array([2, -1], np.int32), says="-1 at position 1"),
]


def total_length(lengths: Spec) -> int:
    lengths.require_rank(1, 1)
    values = lengths.values()
    if (negative := np.flatnonzero(values < 0)).size:
        raise DataError(f"{lengths} holds the negative length {values[negative[0]]} at position {negative[0]}")
    if (total := int(values.sum(dtype=np.float64))) > _MOST:
        raise DataError(f"{lengths} adds up to {total}, but the limit is {_MOST}")
    return total


@kernel(split="segments")
def _number(offsets: Flat, segments: int, within: bool, Y: Flat, start: int, stop: int) -> None:
    for segment in range(start, stop):
        first = offsets[segment]
        for i in range(first, offsets[segment + 1]):
            Y[np.uint64(i)] = i - first if within else segment


def _enumerate(steps: Steps, lengths: Tensor, Y: Tensor, within: bool = False) -> None:
    """Give each item the number of its segment, or its number `within` the segment."""
    steps.run(_number, offsets_of(steps, lengths, Y.size, "items"), lengths.size, within, Y)


@operator(
    types=INDICES,
    lower=_enumerate,
    gradient=no_gradient,
    reference=lambda lengths: np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
    samples=_SAMPLES,
)
def LengthsToSegmentIds(lengths: Spec) -> Spec:
    """Each segment's number, `lengths[i]` times: [2, 0, 1] gives [0, 0, 2]."""
    return Spec((total_length(lengths),), np.int32)


@operator(
    types=INDICES,
    lower=partial(_enumerate, within=True),
    gradient=no_gradient,
    reference=lambda lengths: np.array([i for length in lengths for i in range(length)], np.int32),
    samples=_SAMPLES,
)
def LengthsRangeFill(lengths: Spec) -> Spec:
    """Counts from 0 within each segment: [2, 0, 3] gives [0, 1, 0, 1, 2]."""
    return Spec((total_length(lengths),), np.int32)


@kernel(fault="{lengths} holds {0} at position {1}, but lengths can't be negative or add up to 2^31")
def _ranges(lengths: Flat, Y: Rows) -> Fault:
    first = 0
    for i in range(len(lengths)):
        if not 0 <= lengths[i] <= _MOST - first:
            return int(lengths[i]), i
        Y[i, 0], Y[i, 1] = first, lengths[i]
        first += lengths[i]
    return None


@operator(types=INDICES, kernel=_ranges, gradient=no_gradient, samples=_SAMPLES)
def LengthsToRanges(lengths: Spec) -> Spec:
    """Each segment's start and length: [2, 3] gives [[0, 2], [2, 3]]."""
    lengths.require_rank(1, 1)
    return Spec((lengths.size, 2), np.int32)


@LengthsToRanges.in_numpy
def _(lengths: Array) -> Array:
    return np.stack([np.cumsum(lengths) - lengths, lengths], axis=1).astype(np.int32)


@operator(
    types={"data": ANY, "lengths": INDICES},
    gradient=lambda g, lengths, dY: g.LengthsSum(dY, lengths),
    reference=lambda data, lengths: np.repeat(data, lengths, axis=0),
    samples=[
        Sample((4, 19), np.array([2, 0, 3, 1], np.int32)),
        Sample(np.array([True, False, True, True]), _LENGTHS),
        Refused((3, 2), _LENGTHS, says="a row for each"),
    ],
)
def LengthsTile(data: Spec, lengths: Spec) -> Spec:
    """Each row of `data`, `lengths[i]` times."""
    if data.shape[:1] != lengths.shape:
        raise ShapeError(f"{data} must have a row for each of {lengths}")
    return data.like((total_length(lengths), *data.shape[1:]))


@LengthsTile.lowering
def _(steps: Steps, data: Tensor, lengths: Tensor, Y: Tensor) -> None:
    rows = steps.scratch(Y.shape[:1], np.int32)
    _enumerate(steps, lengths, rows)
    take_rows(steps, data, rows, Y)
