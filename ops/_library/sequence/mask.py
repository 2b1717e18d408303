"""Masking each row of a matrix outside a range of its columns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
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
    operator,
)
from netbrew.ops.vector.simd import LANES, iota, load, store, where

_FAR = 2**50  # past any column
_MARKS = np.array([2, 0, 18], np.int32)


class _Band(NamedTuple):
    """A row keeps the columns from its mark plus `low` up to its mark plus `high`. A column is `repeat` elements."""

    rows: int
    columns: int
    repeat: int
    low: int
    high: int


@dataclass(frozen=True)
class Masking:
    mode: Literal["sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"]
    axis: int = 1
    batch: int | None = None
    repeat_from_axis: int | None = None
    radius: int = 10
    fill_val: float = -math.inf
    grad: bool = False

    @property
    def fill(self) -> float:
        return 0.0 if self.grad else self.fill_val

    def band(self, X: Spec) -> _Band:
        axis = X.axis(self.axis)
        first = 0 if self.batch is None else X.axis(self.batch, "batch") + 1
        end = X.ndim if self.repeat_from_axis is None else X.axis(self.repeat_from_axis, "repeat_from_axis")
        if not first <= axis <= end:
            raise OperatorError(f"axis={self.axis} must come after batch, and not after repeat_from_axis")
        if self.repeat_from_axis is not None and self.mode != "sequence":
            raise OperatorError('repeat_from_axis needs mode="sequence"')
        radius = max(-1, min(self.radius, _FAR))
        low, high = {
            "sequence": (-_FAR, 0),
            "window": (-radius, radius + 1),
            "upper": (-_FAR, 1),
            "upperdiag": (-_FAR, 0),
            "lower": (0, _FAR),
            "lowerdiag": (1, _FAR),
        }[self.mode]
        return _Band(math.prod(X.shape[first:axis]), math.prod(X.shape[axis:end]), math.prod(X.shape[end:]), low, high)


@kernel(split="Y")
def _mask(X: Rows, marks: Flat, Y: Rows, band: _Band, fill: float, start: int, stop: int) -> None:
    width = Y.shape[1]
    for row in range(start, stop):
        mark = max(-_FAR, min(marks[row % band.rows], _FAR)) if len(marks) else row % band.rows
        low = max(0, min(mark + band.low, band.columns)) * band.repeat
        high = max(0, min(mark + band.high, band.columns)) * band.repeat
        for i in range(0, width, LANES):
            kept = (iota() >= max(0, min(low - i, LANES))) & (iota() < max(0, min(high - i, LANES)))
            store(Y, row * width + i, where(kept, load(X, row * width + i, width - i), fill), width - i)


@operator(
    types={"X": FLOATS, "marks": INDICES},
    inplace={"Y": "X"},
    gradient=lambda g, marks, dY: g.SequenceMask(dY, marks, grad=True, inherit=True),
    samples=[
        Sample((3, 19), _MARKS, mode="sequence", fill_val=-1.0),
        Sample((3, 4, 2), _MARKS, mode="sequence", repeat_from_axis=2, fill_val=0.0),
        Sample((2, 3, 19), _MARKS, mode="window", radius=1, batch=0, axis=2, fill_val=3.0),
        *(Sample((3, 4), mode=mode, fill_val=0.5) for mode in ("upper", "lower", "upperdiag", "lowerdiag")),
        Sample((0, 4), mode="upper"),
        Refused((4, 4), _MARKS, mode="window", says="for each of the 4 rows"),
        Refused((4, 4), mode="sequence", says="second input"),
    ],
)
def SequenceMask(X: Spec, marks: Spec | None = None, *, masking: Masking) -> Spec:
    """X, folded into a matrix at `axis`, with `fill_val` in a part of each row i.

    The `mode` says in which columns j: "sequence" from `marks[i]` on, "window" farther than `radius` from `marks[i]`,
    "upper" for j > i, "lower" for j < i, and "upperdiag" and "lowerdiag" on the diagonal too. The same mask serves all
    along the axes up to `batch`, and those from `repeat_from_axis` on. `grad` fills with 0.
    """
    rows = masking.band(X).rows
    if masking.mode in ("sequence", "window"):
        if marks is None:
            raise OperatorError(f'mode="{masking.mode}" needs a second input')
        if marks.size < rows:
            raise ShapeError(f"{marks} must have an element for each of the {rows} rows of {X}")
    return X.like()


@SequenceMask.lowering
def _(steps: Steps, X: Tensor, marks: Tensor, Y: Tensor, masking: Masking) -> None:
    band = masking.band(X)
    given = marks if masking.mode in ("sequence", "window") else _MARKS[:0]
    width = band.columns * band.repeat
    steps.run(_mask, X.reshape(-1, width), given, Y.reshape(-1, width), band, masking.fill)


@SequenceMask.in_numpy
def _(X: Array, marks: Array, masking: Masking) -> Array:
    rows, columns, repeat, *_ = masking.band(Spec.of(X))
    i, j = np.indices((rows, columns))
    if masking.mode in ("sequence", "window"):
        masked = j >= marks.flat[i] if masking.mode == "sequence" else abs(j - marks.flat[i]) > masking.radius
    else:
        masked = {"upper": j > i, "lower": j < i, "upperdiag": j >= i, "lowerdiag": j <= i}[masking.mode]
    return np.where(np.resize(masked.repeat(repeat), X.shape), masking.fill, X)
