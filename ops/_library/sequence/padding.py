"""Sequences of different lengths: one after another, or side by side and padded."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.fill.extent import elements
from netbrew.ops.kit import (
    ANY,
    FLOATS,
    INDICES,
    NUMBERS,
    Array,
    Backward,
    Cube,
    DataError,
    Fault,
    Flat,
    GradientOp,
    OperatorError,
    Ref,
    Refused,
    Rows,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    check_indices,
    inline,
    is_float,
    kernel,
    no_gradient,
    operator,
)
from netbrew.ops.vector.simd import LANES, load, store
from netbrew.proto.caffe2_pb2 import TensorProto

_LENGTHS = np.array([2, 0, 3], np.int32)
_UNLIMITED = 2**48


@inline
def _copy(source: Flat, read: int, target: Flat, write: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, write + i, load(source, read + i, count - i), count - i)


@kernel(fault="{lengths} must hold no negative length and add up to the {rows} {note}")
def _find_starts(lengths: Flat, limit: int, rows: int, starts: Flat) -> Fault:
    starts[0] = 0
    for i in range(len(lengths)):
        starts[i + 1] = starts[i] + min(lengths[i], limit)
        if not starts[i] <= starts[i + 1] <= rows:
            return 0, 0
    return None if starts[len(lengths)] == rows else (0, 0)


@kernel(split="padded")
def _exchange(starts: Flat, joined: Rows, padded: Cube, packing: bool, start: int, stop: int) -> None:
    _, width, inner = padded.shape
    for i in range(start, stop):
        count = min(starts[i + 1] - starts[i], width) * inner
        if packing:
            _copy(joined, starts[i] * inner, padded, i * width * inner, count)
        else:
            _copy(padded, i * width * inner, joined, starts[i] * inner, count)


@kernel(split="present")
def _mark_present(lengths: Flat, present: Rows, start: int, stop: int) -> None:
    for i in range(start, stop):
        for j in range(present.shape[1]):
            present[i, j] = j < lengths[i]


def _move(
    steps: Steps, lengths: Tensor, joined: Tensor, padded: Tensor, packing: bool, limit: int, padding: float = 0
) -> None:
    """Copy each sequence into `padded`, or out of it. In `joined`, a sequence has at most `limit` rows."""
    starts = steps.scratch((lengths.size + 1,), np.int64)
    steps.run(_find_starts, lengths, limit, joined.shape[0], starts, note=f"rows of {joined}")
    moves.fill(steps, padded if packing else joined, padding)
    steps.run(_exchange, starts, joined.bits, padded.bits, packing)


def _known(lengths: Spec) -> Array:
    if (values := lengths.values()).min(initial=0) < 0:
        raise DataError(f"{lengths} holds the negative length {values.min()}")
    return values


def _check_pair(lengths: Spec, joined: Spec, padded: Spec) -> None:
    lengths.require_rank(1, 1)
    joined.require_rank(1)
    padded.require_rank(2)
    padded.require_shape((lengths.size, padded.shape[1], *joined.shape[1:]), f"to match {lengths} and {joined}")


@operator(
    outputs="Y present?",
    types={"lengths": INDICES, "data": ANY},
    gradient=GradientOp(reads="lengths data dY", writes="ddata"),
    constants="present",
    samples=[
        Sample(_LENGTHS, (5, 19), return_presence_mask=True, outputs=2),
        Sample(_LENGTHS, (5,), max_length=2),
        Sample(_LENGTHS, np.arange(5, dtype=np.int32), max_length=4),
        Sample(_LENGTHS[:0], (0, 2), pad_minf=True),
        Refused(_LENGTHS, (4, 2), says="add up to the 4 rows"),
        Refused(-_LENGTHS, (4, 2), says="negative"),
    ],
)
def PackSegments(
    lengths: Spec, data: Spec, *, max_length: int = -1, pad_minf: bool = False, return_presence_mask: bool = False
) -> list[Spec]:
    """Cut the rows of `data` into sequences of these lengths, and pad or cut each to `max_length` or the longest.

    The padding is 0, or minus infinity with `pad_minf`. `present` is true where there is no padding.
    """
    lengths.require_rank(1, 1)
    data.require_rank(1)
    if pad_minf and not is_float(data.dtype):
        raise ShapeError(f"pad_minf needs floats, which {data} doesn't hold")
    width = max_length if max_length >= 0 else int(_known(lengths).max(initial=0))
    return [data.like((lengths.size, width, *data.shape[1:])), Spec((lengths.size, width), bool)]


@PackSegments.lowering
def _(steps: Steps, lengths: Tensor, data: Tensor, Y: Tensor, present: Tensor, pad_minf: bool) -> None:
    _move(steps, lengths, data, Y, True, _UNLIMITED, -math.inf if pad_minf else 0)
    if present.wanted:
        steps.run(_mark_present, lengths, present.bits)


@PackSegments.in_numpy
def _(lengths: Array, data: Array, max_length: int, pad_minf: bool) -> list[Array]:
    present = np.arange(max_length if max_length >= 0 else lengths.max(initial=0)) < lengths[:, None]
    Y = np.full(present.shape + data.shape[1:], -np.inf if pad_minf else 0, data.dtype)
    sequences, times = np.nonzero(present)
    Y[present] = data[(np.cumsum(lengths) - lengths)[sequences] + times]
    return [Y, present]


@operator(
    outputs="ddata",
    types={"lengths": INDICES, "data dY": FLOATS},
    gradient=lambda g, lengths, dddata: (None, None, g.PackSegments(lengths, dddata, inherit=True, pad_minf=None)),
)
def PackSegmentsGradient(lengths: Spec, data: Spec, dY: Spec) -> Spec:
    """The gradient of PackSegments. It is 0 for rows that were cut off."""
    _check_pair(lengths, data, dY)
    return data.like()


@PackSegmentsGradient.lowering
def _(steps: Steps, lengths: Tensor, dY: Tensor, ddata: Tensor) -> None:
    _move(steps, lengths, ddata, dY, False, _UNLIMITED)


@operator(
    types={"lengths": INDICES, "data": ANY},
    gradient=GradientOp(reads="lengths data dY", writes="ddata"),
    reference=lambda lengths, data: data[np.arange(data.shape[1]) < lengths[:, None]],
    samples=[
        Sample(_LENGTHS, (3, 4, 19)),
        Sample(_LENGTHS, (3, 2), max_length=2),
        Refused(_LENGTHS, (3, 2), says="holds the length 3"),
        Refused(_LENGTHS, (2, 3), says="to match"),
    ],
)
def UnpackSegments(lengths: Spec, data: Spec, *, max_length: int = -1) -> Spec:
    """Join padded sequences, without their padding. With `max_length`, which is their width, longer ones are cut."""
    _check_pair(lengths, data.like((0, *data.shape[2:])), data)
    width, values = data.shape[1], _known(lengths)
    if max_length >= 0 and max_length != width:
        raise OperatorError(f"max_length={max_length} must be the size of the second axis of {data}")
    if max_length < 0 and values.max(initial=0) > width:
        raise DataError(f"{lengths} holds the length {values.max()}, but {data} has room for {width}")
    return data.like((np.minimum(values.astype(np.int64), width).sum(), *data.shape[2:]))


@UnpackSegments.lowering
def _(steps: Steps, lengths: Tensor, data: Tensor, Y: Tensor) -> None:
    _move(steps, lengths, Y, data, False, data.shape[1])


@operator(
    outputs="ddata",
    types={"lengths": INDICES, "data dY": FLOATS},
    gradient=lambda g, lengths, dddata: (None, None, g.UnpackSegments(lengths, dddata, inherit=True)),
)
def UnpackSegmentsGradient(lengths: Spec, data: Spec, dY: Spec) -> Spec:
    """The gradient of UnpackSegments. It is 0 for the padding."""
    _check_pair(lengths, dY, data)
    return data.like()


@UnpackSegmentsGradient.lowering
def _(steps: Steps, lengths: Tensor, dY: Tensor, ddata: Tensor) -> None:
    _move(steps, lengths, dY, ddata, True, ddata.shape[1])


@operator(
    types={"data": NUMBERS, "lengths": INDICES},
    gradient=no_gradient,
    samples=[
        Sample((5, 19), _LENGTHS, target_length=4, padding_value=0.5),
        Sample(np.arange(5), _LENGTHS, target_length=3),
        Refused((5,), _LENGTHS, target_length=2, says="holds 3 at position 2"),
        Refused((5,), _LENGTHS, target_length=0, says="at least 1"),
    ],
)
def LengthsPad(data: Spec, lengths: Spec, *, target_length: int, padding_value: float = -1.0) -> Spec:
    """The sequences in the rows of `data`, each padded to `target_length` rows, and still one after another."""
    lengths.require_rank(1, 1)
    data.require_rank(1)
    if target_length < 1:
        raise OperatorError(f"target_length must be at least 1, not {target_length}")
    elements([padding_value], data.dtype, "padding_value")
    return data.like((lengths.size * target_length, *data.shape[1:]))


@LengthsPad.lowering
def _(steps: Steps, data: Tensor, lengths: Tensor, Y: Tensor, target_length: int, padding_value: float) -> None:
    check_indices(steps, lengths, target_length + 1, "lengths that target_length allows")
    _move(steps, lengths, data, Y.reshape(lengths.size, target_length, *Y.shape[1:]), True, _UNLIMITED, padding_value)


@LengthsPad.in_numpy
def _(data: Array, lengths: Array, target_length: int, padding_value: float) -> Array:
    Y = np.full((len(lengths) * target_length, *data.shape[1:]), padding_value, data.dtype)
    Y[np.ravel(np.arange(target_length) < lengths[:, None])] = data
    return Y


def _swapped(shape: Shape) -> Shape:
    """The shape with its first two axes exchanged. For `range(rank)`, that is the transposition's order."""
    return shape[1], shape[0], *shape[2:]


@operator(
    types={"data": ANY, "lengths": INDICES},
    gradient=lambda g, lengths, dY: g.UnpackRNNSequence(dY, lengths),
    samples=[
        Sample((5, 19), _LENGTHS),
        Sample((0, 2), _LENGTHS[:0]),
        Refused((4, 2), _LENGTHS, says="add up to the 4 rows"),
    ],
)
def PackRNNSequence(data: Spec, lengths: Spec) -> Spec:
    """PackSegments with time as the first axis and the sequences as the second, as a recurrent net takes them."""
    return data.like(_swapped(PackSegments.rule(lengths, data)[0].shape))


@PackRNNSequence.lowering
def _(steps: Steps, data: Tensor, lengths: Tensor, Y: Tensor) -> None:
    padded = steps.scratch(_swapped(Y.shape), Y.dtype)
    _move(steps, lengths, data, padded, True, _UNLIMITED)
    moves.transpose(steps, padded, Y, _swapped(tuple(range(Y.ndim))))


@PackRNNSequence.in_numpy
def _(data: Array, lengths: Array) -> Array:
    Y = np.zeros((lengths.max(initial=0), len(lengths), *data.shape[1:]), data.dtype)
    Y.swapaxes(0, 1)[np.arange(len(Y)) < lengths[:, None]] = data
    return Y


@operator(
    types={"data": ANY, "lengths": INDICES},
    reference=lambda data, lengths: data.swapaxes(0, 1)[np.arange(len(data)) < lengths[:, None]],
    samples=[
        Sample((3, 3, 19), _LENGTHS),
        Sample((5, 3, 2), _LENGTHS),
        Refused((2, 3, 1), _LENGTHS, says="holds the length 3"),
    ],
)
def UnpackRNNSequence(data: Spec, lengths: Spec) -> Spec:
    """The reverse of PackRNNSequence: the sequences one after another, without their padding."""
    data.require_rank(2)
    lengths.require_shape(data.shape[1:2], f"to match {data}")
    Y: Spec = UnpackSegments.rule(lengths, Spec(_swapped(data.shape), data.dtype, label=f"{data}, by sequence"))
    return Y


@UnpackRNNSequence.lowering
def _(steps: Steps, data: Tensor, lengths: Tensor, Y: Tensor) -> None:
    padded = steps.scratch(_swapped(data.shape), data.dtype)
    moves.transpose(steps, data, padded, _swapped(tuple(range(data.ndim))))
    _move(steps, lengths, Y, padded, False, data.shape[0])


@UnpackRNNSequence.differentiate
def _(g: Backward, data: Ref, lengths: Ref, dY: Ref) -> Ref:
    packed = g.PackRNNSequence(dY, lengths)  # which ends with the longest sequence, though `data` may go on
    times = g.LengthsRangeFill(g.Cast(g.Shape(packed, axes=[0]), to=TensorProto.INT32))
    return g.SparseToDense(times, packed, data)


@kernel(split="Y")
def _reverse(data: Cube, lengths: Flat, Y: Cube, start: int, stop: int) -> None:
    _, batch, inner = data.shape
    for time in range(start, stop):
        for i in range(batch):
            mirrored = lengths[i] - 1 - time if time < lengths[i] else time
            _copy(data, (mirrored * batch + i) * inner, Y, (time * batch + i) * inner, inner)


@operator(
    types={"data": ANY, "lengths": INDICES},
    gradient=lambda g, lengths, dY: g.ReversePackedSegs(dY, lengths),
    samples=[
        Sample((4, 3, 19), _LENGTHS),
        Sample((0, 1, 2), _LENGTHS[1:2]),
        Refused((2, 3, 1), _LENGTHS, says="holds 3 at position 2"),
    ],
)
def ReversePackedSegs(data: Spec, lengths: Spec) -> Spec:
    """Reverse each sequence of `data`, which is (time, batch, ...), within its length. The padding stays."""
    data.require_rank(2)
    lengths.require_shape(data.shape[1:2], f"to match {data}")
    return data.like()


@ReversePackedSegs.lowering
def _(steps: Steps, data: Tensor, lengths: Tensor, Y: Tensor) -> None:
    check_indices(steps, lengths, data.shape[0] + 1, f"possible lengths in {data}")
    if Y.size:
        steps.run(_reverse, data.bits, lengths, Y.bits)


@ReversePackedSegs.in_numpy
def _(data: Array, lengths: Array) -> Array:
    Y = data.copy()
    for i, length in enumerate(lengths):
        Y[:length, i] = data[:length, i][::-1]
    return Y
