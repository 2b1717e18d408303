"""Keeping the rows that a mask selects."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.sparse._rows import deal, put_rows, take_rows
from netbrew.ops.kit import (
    ANY,
    BOOLS,
    FLOATS,
    Fault,
    Flat,
    GradientOp,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
)

_MASK = np.array([True, False, False, True, True])


@kernel(fault="{mask} selects {0} rows, but there are {1} {note}")
def _find_selected(mask: Flat, positions: Flat) -> Fault:
    count = 0
    for i in range(len(mask)):
        if count < len(positions):
            positions[count] = i
        count += mask[i] != 0
    if count != len(positions):
        return count, len(positions)
    return None


@operator(
    outputs="Y positions?",
    types={"data": ANY, "mask": BOOLS},
    gradient=GradientOp(reads="mask dY", writes="ddata"),
    constants="positions",
    reference=lambda data, mask: (data[mask], np.flatnonzero(mask)),
    samples=[
        Sample((5, 19), _MASK, outputs=2),
        Sample(np.arange(5), _MASK),
        Sample((2,), _MASK[1:3]),
        Refused((4,), _MASK, says="a row for each"),
    ],
)
def BooleanMask(data: Spec, mask: Spec) -> list[Spec]:
    """The rows of `data` where `mask` is true, and their positions."""
    mask.require_rank(1, 1)
    if data.shape[:1] != mask.shape:
        raise ShapeError(f"{data} must have a row for each of {mask}")
    count = int(np.count_nonzero(mask.values()))
    return [data.like((count, *data.shape[1:])), Spec((count,), np.int64)]


@BooleanMask.lowering
def _(steps: Steps, data: Tensor, mask: Tensor, Y: Tensor, positions: Tensor) -> None:
    steps.run(_find_selected, mask.bits, positions, note="in the output")
    take_rows(steps, data, positions, Y)


@operator(
    outputs="dX", types={"mask": BOOLS, "dY": FLOATS}, gradient=lambda g, mask, ddX: (None, g.BooleanMask(ddX, mask))
)
def BooleanMaskGradient(mask: Spec, dY: Spec) -> Spec:
    """The gradient of BooleanMask: the rows of `dY` where `mask` is true, and zeros elsewhere."""
    mask.require_rank(1, 1)
    dY.require_rank(1)
    return dY.like((mask.size, *dY.shape[1:]))


@BooleanMaskGradient.lowering
def _(steps: Steps, mask: Tensor, dY: Tensor, dX: Tensor) -> None:
    positions = steps.scratch(dY.shape[:1], np.int64)
    steps.run(_find_selected, mask.bits, positions, note=f"in {dY}")
    moves.fill(steps, dX, 0)
    put_rows(steps, deal(steps, positions, dX), dX, dY)
