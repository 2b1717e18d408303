"""Reductions of runs of rows that share a segment id, of which some need to see a whole run at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from netbrew.ops._library._inline import Inline
from netbrew.ops._library.sparse.pooled import pool_in_numpy
from netbrew.ops._library.sparse.segments import sorted_segments
from netbrew.ops.kit import FLOATS, INDICES, Array, GradientOp, Refused, Sample, Spec, Steps, Tensor, operator

_TYPES = {"data Y dY": FLOATS, "segment_ids": INDICES}
_IDS = np.array([0, 0, 1, 2, 2, 2], np.int32)
_SAMPLES = [
    Sample((6, 19), _IDS),
    Sample((6,), _IDS.astype(np.int64)),
    Sample((0, 2), _IDS[:0]),
    Refused((2,), np.array([0, 2]), says="without gaps"),
    Refused((2, 3), _IDS, says="must start with"),
]


def _gradient(data: Spec, Y: Spec, dY: Spec, segment_ids: Spec) -> Spec:
    """The gradients' shape rule. Y and dY need only the right size, as a recurrent net adds an axis for time."""
    result = sorted_segments(data, segment_ids)
    for given in Y, dY:
        given.require_size(result.size, f"to match the segments of {data}")
    return data.like()


def _define(name: str, what: str, in_numpy: Callable[..., Array]) -> None:
    pooling = name.removeprefix("Log").removesuffix("Exp")
    is_logarithmic = pooling != name

    def lower(steps: Steps, data: Tensor, segment_ids: Tensor, Y: Tensor) -> None:
        op = Inline(steps)
        lengths = op.SegmentIdsToLengths(segment_ids, Y)
        if not is_logarithmic:
            op.into(Y).emit(f"Lengths{pooling}", data, lengths)
            return
        top = op.Clip(op.LengthsMax(data, lengths))  # finite, so that an infinity isn't taken from itself
        powers = op.Exp(op.Sub(data, op.Gather(top, segment_ids)))
        op.into(Y).Add(op.Log(op.emit(f"Lengths{pooling}", powers, lengths)), top)

    def lower_gradient(steps: Steps, data: Tensor, Y: Tensor, dY: Tensor, segment_ids: Tensor, ddata: Tensor) -> None:
        op, shape = Inline(steps), sorted_segments(data, segment_ids).shape
        Y, dY = Y.reshape(*shape), dY.reshape(*shape)
        lengths = op.SegmentIdsToLengths(segment_ids, Y)
        if name == "Max":
            op.into(ddata).LengthsMaxWithMainInputAndForwardOutputGradient(Y, dY, lengths, data)
        elif is_logarithmic:
            shares = op.emit(f"Lengths{pooling}Gradient", dY, lengths, data)
            op.into(ddata).Mul(shares, op.Exp(op.Sub(data, op.Gather(Y, segment_ids))))
        else:
            op.into(ddata).emit(f"Lengths{pooling}Gradient", dY, lengths, data)

    operator(
        f"SortedSegmentRange{name}",
        f"{what} of the rows of `data` that share each segment id. The ids count up from 0 without gaps.",
        types=_TYPES,
        lower=lower,
        reference=lambda data, segment_ids: pool_in_numpy(data, np.bincount(segment_ids), reduce=in_numpy),
        gradient=GradientOp(reads="data Y dY segment_ids", writes="ddata"),
        samples=_SAMPLES,
    )(sorted_segments)
    operator(
        f"SortedSegmentRange{name}Gradient",
        f"The gradient of SortedSegmentRange{name}.",
        outputs="ddata",
        types=_TYPES,
        lower=lower_gradient,
    )(_gradient)


_define("Sum", "The sum", np.sum)
_define("Mean", "The mean", np.mean)
_define("Max", "The largest values", np.max)
_define("LogSumExp", "The logarithm of the summed exponentials", np.logaddexp.reduce)
_define("LogMeanExp", "The logarithm of the mean exponential", lambda rows, axis: np.log(np.exp(rows).mean(axis)))
