"""Rows of padding before and after each of the sequences that lie one after another in a tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu import sum_to
from netbrew.ops._ir import Strided, moves
from netbrew.ops._library.sparse._pooling import offsets_of
from netbrew.ops._library.sparse._rows import deal, put_rows, row_width, take_rows
from netbrew.ops.kit import (
    ANY,
    INDICES,
    NUMBERS,
    Array,
    Backward,
    Fault,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
)

_MOST = 2**31 - 1  # lengths are int32
_LENGTHS = np.array([2, 0, 3], np.int32)


@dataclass(frozen=True)
class PaddingArgs:
    """The rows of padding before each sequence, and after it if that is another number."""

    padding_width: int = 1
    end_padding_width: int = -1

    @property
    def widths(self) -> tuple[int, int]:
        before, after = self.padding_width, self.end_padding_width
        if before < 0 or before + max(after, before) > _MOST:
            raise OperatorError(f"the widths must be 0 or more, and add up to less than 2^31, not {before} and {after}")
        return before, before if after < 0 else after

    def resized(self, data: Spec, lengths: Spec | None, sign: int) -> list[Spec]:
        """The data and the lengths with the padding added (1) or removed (-1). No lengths mean one sequence."""
        data.require_rank(1)
        if lengths:
            lengths.require_rank(1, 1)
        count = lengths.size if lengths else 1
        rows = data.shape[0] + sign * count * sum(self.widths)
        if rows < 0:
            raise ShapeError(f"{data} has too few rows for the padding of {count} sequences")
        return [data.like((rows, *data.shape[1:])), Spec((count,), np.int32)]


class _Places(NamedTuple):
    """Row numbers in the padded tensor: of the sequences' own rows, and of the padding at their starts and ends."""

    own: Tensor
    starts: Tensor
    ends: Tensor


@kernel(fault="the sequence at position {0} would get the length {1}")
def _resize(offsets: Flat, change: int, lengths: Flat) -> Fault:
    for i in range(len(lengths)):
        length = offsets[i + 1] - offsets[i] + change
        if not 0 <= length <= _MOST:
            return i, length
        lengths[i] = length
    return None


@kernel(split="starts")
def _place(offsets: Flat, is_padded: bool, own: Flat, starts: Rows, ends: Rows, start: int, stop: int) -> None:
    before, after = starts.shape[1], ends.shape[1]
    for i in range(start, stop):
        padding = i * (before + after)  # of the earlier sequences
        first = offsets[i] - padding * is_padded
        end = offsets[i + 1] - (padding + before + after) * is_padded
        for row in range(before):
            starts[i, row] = padding + first + row
        for row in range(first, end):
            own[row] = padding + before + row
        for row in range(after):
            ends[i, row] = padding + before + end + row


def _places(
    steps: Steps, data: Tensor, lengths: Tensor | None, new_lengths: Tensor, how: PaddingArgs, sign: int
) -> _Places:
    """Check the lengths, write the new ones, and find the rows. `sign` is as in `PaddingArgs.resized`."""
    if lengths is None:
        lengths = steps.scratch((1,), np.int64)
        moves.copy(steps, Spec.of_sizes(data.shape[:1]).sizes(), lengths)
    before, after = how.widths
    offsets = offsets_of(steps, lengths, data.shape[0], f"rows of {data}")
    steps.run(_resize, offsets, sign * (before + after), new_lengths)
    own_rows = data.shape[0] - (lengths.size * (before + after) if sign < 0 else 0)
    shapes = (own_rows,), (lengths.size, before), (lengths.size, after)
    places = _Places(*(steps.scratch(shape, np.int64) for shape in shapes))
    steps.run(_place, offsets, sign < 0, *places)
    return places


def _sequences(data: Array, lengths: Array | None) -> list[Array]:
    return [data] if lengths is None else np.split(data, np.cumsum(lengths))[:-1]


def _joined(sequences: list[Array], like: Array) -> list[Array]:
    return [np.concatenate([like[:0], *sequences]), np.array([len(each) for each in sequences], np.int32)]


def _lengths_after(g: Backward, data: Ref, lengths: Ref, new_lengths: Ref) -> Ref:
    """The forward operator's second output, though it may not have been named, or None for a single sequence."""
    if lengths is None or new_lengths is not None:
        return None if lengths is None else new_lengths
    return g.emit(g.forward.type, data, lengths, outputs=2, inherit=True)[1]


@operator(
    outputs="Y new_lengths?",
    types={"data start_padding end_padding": ANY, "lengths": INDICES},
    constants="new_lengths",
    samples=[
        Sample((5, 19), _LENGTHS, (19,), (19,), outputs=2, padding_width=2, end_padding_width=1),
        Sample((5, 2), _LENGTHS, (2,)),
        Sample((3,), outputs=2, padding_width=0, end_padding_width=2),
        Sample(np.arange(5), _LENGTHS, np.array(7)),
        Sample((0, 2), _LENGTHS[:0]),
        Refused((4, 2), _LENGTHS, says="adds up to 5"),
        Refused((5, 2), _LENGTHS, (3,), says="2 elements"),
    ],
)
def AddPadding(
    data: Spec,
    lengths: Spec | None = None,
    start_padding: Spec | None = None,
    end_padding: Spec | None = None,
    *,
    how: PaddingArgs,
) -> list[Spec]:
    """Puts `padding_width` rows before each sequence, and `end_padding_width` rows, or as many, after it.

    They are copies of `start_padding` and `end_padding`, of the first if only that is given, or else zeros.
    """
    results = how.resized(data, lengths, 1)
    for row in filter(None, (start_padding, end_padding)):
        row.require_size(row_width(data), f"to be a row of {data}")
    return results


@AddPadding.lowering
def _(
    steps: Steps, data: Tensor, lengths: Tensor | None, start_padding: Tensor | None, end_padding: Tensor | None,
    Y: Tensor, new_lengths: Tensor, how: PaddingArgs,
) -> None:  # fmt: skip
    places = _places(steps, data, lengths, new_lengths, how, 1)
    if start_padding is None:
        moves.fill(steps, Y, 0)
    else:
        for rows, row in (places.starts, start_padding), (places.ends, end_padding or start_padding):
            copies = steps.scratch((rows.size, row.size), row.dtype)
            moves.copy_strided(steps, copies.shape, Strided(row, (0, 1)), Strided(copies, copies.strides))
            put_rows(steps, deal(steps, rows, Y), Y, copies)
    put_rows(steps, deal(steps, places.own, Y), Y, data)


@AddPadding.differentiate
def _(g: Backward, data: Ref, lengths: Ref, start_padding: Ref, end_padding: Ref, new_lengths: Ref, dY: Ref) -> Ref:
    padded = _lengths_after(g, data, lengths, new_lengths)
    ddata = g.RemovePadding(dY, padded, inherit=True)
    if start_padding is None:
        return ddata
    given = [row for row in (start_padding, end_padding) if row is not None]
    sums = g.GatherPadding(dY, padded, outputs=len(given), inherit=True)
    return [ddata, None, *map(g.ResizeLike, sums if given[1:] else [sums], given)]


@AddPadding.in_numpy
def _(
    data: Array, lengths: Array | None, start_padding: Array | None, end_padding: Array | None, how: PaddingArgs
) -> list[Array]:
    start = np.zeros(data.shape[1:], data.dtype) if start_padding is None else start_padding
    rows = start, start if end_padding is None else end_padding
    head, tail = (np.resize(row, (width, *data.shape[1:])) for row, width in zip(rows, how.widths, strict=True))
    return _joined([np.concatenate([head, each, tail]) for each in _sequences(data, lengths)], data)


@operator(
    outputs="Y new_lengths?",
    types={"data": ANY, "lengths": INDICES},
    constants="new_lengths",
    samples=[
        Sample((14, 19), _LENGTHS + 3, outputs=2, padding_width=2, end_padding_width=1),
        Sample((11,), _LENGTHS + 2),
        Sample(np.arange(5), outputs=2),
        Refused((8, 2), _LENGTHS + 1, says="position 1 would get the length -1"),
        Refused((1, 2), says="too few rows"),
    ],
)
def RemovePadding(data: Spec, lengths: Spec | None = None, *, how: PaddingArgs) -> list[Spec]:
    """The reverse of AddPadding: each sequence without its first and last rows, and the new lengths."""
    return how.resized(data, lengths, -1)


@RemovePadding.lowering
def _(steps: Steps, data: Tensor, lengths: Tensor | None, Y: Tensor, new_lengths: Tensor, how: PaddingArgs) -> None:
    take_rows(steps, data, _places(steps, data, lengths, new_lengths, how, -1).own, Y)


@RemovePadding.differentiate
def _(g: Backward, data: Ref, lengths: Ref, new_lengths: Ref, dY: Ref) -> Ref:
    return g.AddPadding(dY, _lengths_after(g, data, lengths, new_lengths), inherit=True)


@RemovePadding.in_numpy
def _(data: Array, lengths: Array | None, how: PaddingArgs) -> list[Array]:
    before, after = how.widths
    return _joined([each[before : len(each) - after] for each in _sequences(data, lengths)], data)


@operator(
    outputs="start_sum *end_sum",  # not optional, since leaving it out changes the first
    types={"data": NUMBERS, "lengths": INDICES},
    samples=[
        Sample((14, 19), _LENGTHS + 3, outputs=2, padding_width=2, end_padding_width=1),
        Sample((11,), _LENGTHS + 2),
        Sample((4, 2), outputs=2, padding_width=0, end_padding_width=1),
        Refused((4, 2), outputs=3, says="1 or 2 outputs"),
    ],
)
def GatherPadding(data: Spec, lengths: Spec | None = None, *, how: PaddingArgs, num_outputs: int) -> list[Spec]:
    """The sum of the rows of padding at the sequences' starts, and that of those at their ends. One output has both."""
    if num_outputs > 2:
        raise OperatorError(f"takes 1 or 2 outputs, but has {num_outputs}")
    how.resized(data, lengths, -1)
    return [data.like(data.shape[1:])] * num_outputs


@GatherPadding.lowering
def _(
    steps: Steps, data: Tensor, lengths: Tensor | None, start_sum: Tensor, end_sum: list[Tensor], how: PaddingArgs
) -> None:
    new_lengths = steps.scratch((lengths.size if lengths else 1,), np.int32)
    _, starts, ends = _places(steps, data, lengths, new_lengths, how, -1)
    rows = steps.scratch((starts.size + ends.size, start_sum.size), data.dtype)
    head, tail = rows[: starts.size], rows[starts.size :]
    take_rows(steps, data, starts.reshape(starts.size), head)
    take_rows(steps, data, ends.reshape(ends.size), tail)
    for part, total in [(head, start_sum), (tail, end_sum[0])] if end_sum else [(rows, start_sum)]:
        sum_to(steps, part, total, (1, total.size))


@GatherPadding.differentiate
def _(g: Backward, data: Ref, lengths: Ref, dstart_sum: Ref, dend_sum: list[Ref]) -> Ref:
    if lengths is None:  # AddPadding takes its rows only after lengths
        lengths = g.Shape(data, axes=[0])
    inner, inner_lengths = g.RemovePadding(g.filled(data, 0), lengths, outputs=2, inherit=True)
    return g.AddPadding(inner, inner_lengths, dstart_sum, *dend_sum, inherit=True)


@GatherPadding.in_numpy
def _(data: Array, lengths: Array | None, how: PaddingArgs, num_outputs: int) -> list[Array]:
    (before, after), sequences = how.widths, _sequences(data, lengths)
    start = _joined([each[:before] for each in sequences], data)[0].sum(axis=0)
    end = _joined([each[len(each) - after :] for each in sequences], data)[0].sum(axis=0)
    return [start + end] if num_outputs == 1 else [start, end]
