"""Pooling rows by the id of their segment, and finding distinct ids."""

from __future__ import annotations

from functools import partial

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library._inline import Inline
from netbrew.ops._library.sparse._rows import take_rows
from netbrew.ops._library.sparse.scatter import sum_by_index, sum_by_index_in_numpy, summed_by_index
from netbrew.ops.kit import (
    ANY,
    FLOATS,
    INDICES,
    Array,
    Backward,
    DataError,
    Fault,
    Flat,
    GradientOp,
    Ref,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    check_indices,
    integers,
    kernel,
    no_gradient,
    operator,
)
from netbrew.ops.vector.simd import LANES, load, store


@kernel
def _count(segment_ids: Flat, counts: Flat) -> None:
    for segment in segment_ids:
        counts[segment] += 1


@kernel(split="X")
def _divide_rows(X: Rows, counts: Flat, Y: Rows, start: int, stop: int) -> None:
    width = X.shape[1]
    for row in range(start, stop):
        count = max(counts[row], 1)
        for at in range(row * width, (row + 1) * width, LANES):
            left = (row + 1) * width - at
            store(Y, at, load(X, at, left) / count, left)


def _average(steps: Steps, segment_ids: Tensor, sums: Tensor, means: Tensor) -> None:
    """Divide each segment's sums by its size. The ids must have been checked."""
    counts = steps.scratch(sums.shape[:1], np.int32)
    moves.fill(steps, counts, 0)
    steps.run(_count, segment_ids, counts)
    steps.run(_divide_rows, sums, counts, means)


def unsorted_segments(data: Spec, segment_ids: Spec, *, num_segments: int = -1) -> Spec:
    return summed_by_index(segment_ids, data, None if num_segments == -1 else num_segments)


def sorted_segments(data: Spec, segment_ids: Spec) -> Spec:
    segment_ids.require_rank(1, 1)
    result, ids = summed_by_index(segment_ids, data, None), segment_ids.values()
    rises = np.diff(ids)
    if (wrong := np.flatnonzero(np.append(ids[:1] != 0, (rises < 0) | (rises > 1)))).size:
        found = f"holds {ids[wrong[0]]} at position {wrong[0]}"
        raise DataError(f"{segment_ids} must count up from 0 without gaps, but {found}", "See UnsortedSegmentSum.")
    return result


def _spread(dY: Spec, segment_ids: Spec) -> Spec:
    dY.require_rank(1)
    return dY.like(segment_ids.shape + dY.shape[1:])


def pool_in_numpy(data: Array, segment_ids: Array, num_segments: int = -1, mean: bool = False) -> Array:
    rows = None if num_segments == -1 else num_segments
    sums, counts = (sum_by_index_in_numpy(segment_ids, values, rows) for values in (data, np.ones_like(data)))
    return sums / np.maximum(counts, 1) if mean else sums


def _define(pooling: str) -> None:
    mean = pooling == "Mean"

    def lower(steps: Steps, data: Tensor, segment_ids: Tensor, Y: Tensor) -> None:
        sum_by_index(steps, segment_ids, data, Y)
        if mean:
            _average(steps, segment_ids, Y, Y)

    def lower_gradient(steps: Steps, dY: Tensor, segment_ids: Tensor, dX: Tensor) -> None:
        check_indices(steps, segment_ids, dY.shape[0], f"rows of {dY}")
        per_row = steps.scratch(dY.shape, dY.dtype) if mean else dY
        if mean:
            _average(steps, segment_ids, dY, per_row)
        take_rows(steps, per_row, segment_ids.reshape(segment_ids.size), dX)

    def second_order(g: Backward, dY: Ref, segment_ids: Ref, ddX: Ref) -> Ref:
        # The forward operator again, but through SparseToDense, which can take its size from `dY`.
        if mean:
            counts = g.Gather(g.SparseToDense(segment_ids, g.filled(ddX, 1), dY), segment_ids)
            ddX = g.Div(ddX, counts)
        return g.SparseToDense(segment_ids, ddX, dY)

    for order, rule, doc, samples in _ORDERS:
        name = f"{order}Segment{pooling}"
        operator(
            name,
            f"The {pooling.lower()} of the rows of `data` that share each segment id. {doc}",
            types={"data": FLOATS, "segment_ids": INDICES},
            lower=lower,
            gradient=GradientOp(reads="dY segment_ids", writes="ddata"),
            reference=partial(pool_in_numpy, mean=mean),
            samples=samples,
        )(rule)
        operator(
            f"{name}Gradient",
            f"The gradient of {name}.",
            outputs="dX",
            types={"dY": FLOATS, "segment_ids": INDICES},
            lower=lower_gradient,
            gradient=second_order,
            ignores="num_segments",
        )(_spread)


_ORDERS = (
    (
        "Unsorted",
        unsorted_segments,
        "There are `num_segments` segments, or just enough for the largest id, and an empty one gives zeros.",
        [
            Sample((9, 19), integers((9,), 0, 4), num_segments=6),
            Sample((7,), integers((7,), 0, 4, np.int64)),
            Sample((0, 2), integers((0,), 0, 4)),
            Refused((2, 2), np.array([0, 2]), num_segments=2, says="out of range"),
        ],
    ),
    (
        "Sorted",
        sorted_segments,
        "The ids count up from 0 without gaps.",
        [
            Sample((5, 19), np.array([0, 0, 1, 2, 2], np.int32)),
            Sample((0,), integers((0,), 0, 4)),
            Refused((2,), np.array([0, 2]), says="without gaps"),
            Refused((2,), np.array([1, 1]), says="from 0"),
        ],
    ),
)
_define("Sum")
_define("Mean")


@kernel(fault="{segment_ids} must be sorted, but holds {0} at position {1}")
def _in_order(segment_ids: Flat) -> Fault:
    for i in range(1, len(segment_ids)):
        if segment_ids[i] < segment_ids[i - 1]:
            return int(segment_ids[i]), i
    return None


@operator(
    outputs="lengths",
    types={"segment_ids": INDICES, "like": ANY},
    gradient=no_gradient,
    reference=lambda segment_ids, like: np.bincount(segment_ids, minlength=0 if like is None else len(like)).astype(
        np.int32
    ),
    samples=[
        Sample(np.array([1, 1, 3])),
        Sample(np.array([0, 0, 2], np.int32), (5, 2)),
        Refused(np.array([1, 0]), says="sorted"),
        Refused(np.array([0, 2]), (2,), says="out of range"),
    ],
)
def SegmentIdsToLengths(segment_ids: Spec, like: Spec | None = None) -> Spec:
    """How often each of the sorted ids comes up. There are as many segments as `like` has rows, if it is given."""
    segment_ids.require_rank(1, 1)
    if like:
        like.require_rank(1)
    return summed_by_index(segment_ids, segment_ids, like.shape[0] if like else None).like(dtype=np.int32)


@SegmentIdsToLengths.lowering
def _(steps: Steps, segment_ids: Tensor, lengths: Tensor) -> None:
    check_indices(steps, segment_ids, lengths.size, "segments")
    steps.run(_in_order, segment_ids)
    moves.fill(steps, lengths, 0)
    steps.run(_count, segment_ids, lengths)


@kernel
def _clear_tail(ranges: Rows) -> None:
    """Start the segments past the last id at 0, as Caffe2 does."""
    for segment in range(len(ranges) - 1, -1, -1):
        if ranges[segment, 1]:
            return
        ranges[segment, 0] = 0


def _to_ranges(steps: Steps, segment_ids: Tensor, like: Tensor | None, ranges: Tensor) -> None:
    op = Inline(steps)
    op.into(ranges).LengthsToRanges(op.SegmentIdsToLengths(segment_ids, like))
    steps.run(_clear_tail, ranges)


@operator(
    outputs="ranges",
    types=SegmentIdsToLengths.types,
    lower=_to_ranges,
    gradient=no_gradient,
    samples=SegmentIdsToLengths.samples,
)
def SegmentIdsToRanges(segment_ids: Spec, like: Spec | None = None) -> Spec:
    """SegmentIdsToLengths, with each segment's start before its length: [0, 0, 1] gives [[0, 2], [2, 1]]."""
    return Spec((SegmentIdsToLengths.rule(segment_ids, like).size, 2), np.int32)


@SegmentIdsToRanges.in_numpy
def _(segment_ids: Array, like: Array | None) -> Array:
    segments = np.arange(segment_ids.max(initial=-1) + 1 if like is None else len(like))
    starts, ends = (np.searchsorted(segment_ids, segments + step) for step in (0, 1))
    return np.stack([starts * (starts < len(segment_ids)), ends - starts], axis=1)


@operator(
    outputs="unique remapping?",
    types=INDICES,
    gradient=no_gradient,
    reference=lambda indices: (
        np.array(distinct := sorted(set(indices.flat)), indices.dtype),
        np.searchsorted(distinct, indices).astype(np.int32),
    ),
    samples=[Sample(integers((19,), -3, 9), outputs=2), Sample(integers((0,), 0, 9, np.int64))],
)
def Unique(indices: Spec) -> list[Spec]:
    """The distinct indices in ascending order, and where each of the given ones is among them."""
    return [indices.like(np.unique(indices.values()).shape), indices.like(dtype=np.int32)]


@Unique.on_host
def _(indices: Array, num_outputs: int) -> list[Array]:
    unique, remapping = np.unique(indices, return_inverse=True)
    return [unique, remapping.astype(np.int32).reshape(indices.shape)][:num_outputs]
