"""Turning the lengths of segments into ids, ranges and repeats."""

from __future__ import annotations

from functools import partial

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library._inline import Inline
from netbrew.ops._library.sparse._pooling import offsets_of
from netbrew.ops._library.sparse._rows import take_rows
from netbrew.ops.kit import (
    ANY,
    INDICES,
    Array,
    DataError,
    Fault,
    Flat,
    OperatorError,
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
    return checked_total(values, str(lengths))


def checked_total(lengths: Array, name: str) -> int:
    """The sum of some lengths, which is refused if positions up to it don't fit int32."""
    if (total := int(lengths.sum(dtype=np.float64))) > _MOST:
        raise DataError(f"{name} adds up to {total}, but the limit is {_MOST}")
    return total


@kernel(split="segments")
def _number(offsets: Flat, segments: int, within: bool, Y: Flat, start: int, stop: int) -> None:
    for segment in range(start, stop):
        first = offsets[segment]
        for i in range(first, offsets[segment + 1]):
            Y[np.uint64(i)] = i - first if within else segment


def enumerate_items(steps: Steps, lengths: Tensor, Y: Tensor, within: bool = False) -> None:
    """Give each item the number of its segment, or its number `within` the segment."""
    steps.run(_number, offsets_of(steps, lengths, Y.size, "items"), lengths.size, within, Y)


@operator(
    types=INDICES,
    lower=enumerate_items,
    gradient=no_gradient,
    reference=lambda lengths: np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
    samples=_SAMPLES,
)
def LengthsToSegmentIds(lengths: Spec) -> Spec:
    """Each segment's number, `lengths[i]` times: [2, 0, 1] gives [0, 0, 2]."""
    return Spec((total_length(lengths),), np.int32)


@operator(
    types=INDICES,
    lower=partial(enumerate_items, within=True),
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
    enumerate_items(steps, lengths, rows)
    take_rows(steps, data, rows, Y)


@operator(
    types=INDICES,
    lower=lambda steps, Y: moves.copy(steps, Y.values(), Y),
    gradient=no_gradient,
    reference=lambda lengths: np.array([len(lengths), lengths[0]]),
    samples=[
        Sample(np.array([3, 3], np.int32)),
        Refused(_LENGTHS, says="holds 2 and 0"),
        Refused(_LENGTHS[:0], says="empty"),
    ],
)
def LengthsToShape(lengths: Spec) -> Spec:
    """The shape of the matrix that segments of one length make: [3, 3] gives [2, 3]."""
    if not total_length(lengths) and not lengths.size:
        raise ShapeError(f"{lengths} is empty, so it gives no width")
    values = lengths.values()
    if (others := values[values != values[0]]).size:
        raise DataError(f"the lengths must all be equal, but {lengths} holds {values[0]} and {others[0]}")
    return Spec.of(np.array([len(values), values[0]], np.int32))


@operator(
    types=INDICES,
    gradient=no_gradient,
    reference=lambda lengths, power: np.repeat(np.maximum(lengths, 1.0) ** -power, lengths),
    samples=[*_SAMPLES, Sample(_LENGTHS, power=2)],
)
def LengthsToWeights(lengths: Spec, *, power: float = 0.5) -> Spec:
    """A float32 for each item, which is `1 / length ** power` for the length of its segment."""
    return Spec((total_length(lengths),), np.float32)


@LengthsToWeights.lowering
def _(steps: Steps, lengths: Tensor, Y: Tensor, power: float) -> None:
    op = Inline(steps)
    op.into(Y).LengthsTile(op.Pow(op.Cast(lengths, to="float"), exponent=-power), lengths)


@kernel(fault="{lengths} holds {0} at position {1}, but a length must be from 0 to 2^31 - 1")
def _share_out(lengths: Flat, Y: Rows) -> Fault:
    parts = Y.shape[1]
    for i in range(len(lengths)):
        if not 0 <= lengths[i] <= _MOST:
            return int(lengths[i]), i
        for part in range(parts):
            Y[i, part] = (lengths[i] + parts - 1 - part) // parts
    return None


def _parts(count: Spec | None, n_split: int) -> int:
    if count is not None:
        count.require_size(1)
        n_split = count.values().item()
    if n_split < 1:
        raise OperatorError(f"needs an n_split of at least 1, as an argument or as its second input, not {n_split}")
    return n_split


@operator(
    types={"lengths": INDICES, "count": INDICES},
    gradient=no_gradient,
    samples=[
        Sample(_LENGTHS, n_split=3),
        Sample(_LENGTHS, np.array([2], np.int32), n_split=5),
        Refused(_LENGTHS, says="at least 1"),
        Refused(-_LENGTHS, n_split=2, says="-2 at position 0"),
    ],
)
def LengthsSplit(lengths: Spec, count: Spec | None = None, *, n_split: int = 0) -> Spec:
    """Each length as `n_split` nearly equal ones, the longer first. The input `count` replaces the argument."""
    lengths.require_rank(1, 1)
    return Spec((lengths.size * _parts(count, n_split),), np.int32)


@LengthsSplit.lowering
def _(steps: Steps, lengths: Tensor, count: Tensor | None, Y: Tensor, n_split: int) -> None:
    steps.run(_share_out, lengths, Y.reshape(lengths.size, _parts(count, n_split)))


@LengthsSplit.in_numpy
def _(lengths: Array, count: Array | None, n_split: int) -> Array:
    each, left_over = np.divmod(lengths[:, None], parts := n_split if count is None else count.item())
    return np.ravel(each + (np.arange(parts) < left_over))
