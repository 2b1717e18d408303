"""Sums of products of quantized tensors, over the same nests of loops as a Contraction has.

Where the CPU has a dot product of bytes, the microkernel multiplies them as they are, with 128 taken from the weights
if it wants those in int8. Terms for each row and each column then make up for the zero points. Elsewhere both operands
become int16, less their zero points.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu import integer_kernels as kernels
from netbrew.ops._cpu.integer_kernels import Blocking, Shifts
from netbrew.ops._cpu.integer_microkernel import BYTE_SHIFT, HEIGHT, PANEL
from netbrew.ops._cpu.nests import ROW_MULTIPLE, merge_loops, nest_table, offsets_in
from netbrew.ops._cpu.target import TARGET
from netbrew.ops._ir import Loop, Steps, Tensor, count_iterations
from netbrew.ops._schema import Array, DType, Shape, at_least, gcd
from netbrew.ops.vector.simd import LANES

_ITEM: DType = np.dtype(np.uint8 if TARGET.byte_dot else np.int16)
_CACHED = 160 * 1024  # bytes of one operand that stay in the second-level cache beside the others


class Rounding(NamedTuple):
    """How int32 sums become bytes.

    Column m's sums become `nearest_level(sum * factors[m] + offsets[m])`. Both have a vector to spare.
    """

    factors: Tensor
    offsets: Tensor
    zero_point: int
    least: int


class Operand(NamedTuple):
    """Channels-last images as the microkernel reads them: `shift` below their integers, the first pixel at `origin`."""

    tensor: Tensor
    strides: Shape
    zero_point: int
    shift: int
    origin: int

    @staticmethod
    def of(
        steps: Steps, X: Tensor, zero_point: int, before: Sequence[int], after: Sequence[int], groups: int
    ) -> Operand:
        """X with this much padding along each of its spatial axes."""
        batch, *sizes, channels = X.shape
        wider = list(map(sum, zip(before, sizes, after, strict=True)))
        if _ITEM.itemsize == 1 and wider == sizes and channels // groups % 4 == 0:
            return Operand(X, X.strides, zero_point, 0, 0)
        shift, size = 0 if _ITEM.itemsize == 1 else zero_point, batch * math.prod(wider) * channels
        room = steps.scratch((size + 4,), _ITEM)  # a run's last word may reach past the end
        A = room[:size].reshape(batch, *wider, channels)
        unit = [1] * (3 - len(sizes))
        front, top, left = [0] * len(unit) + list(before)
        source, target = X.reshape(batch, *unit, *sizes, channels), A.reshape(batch, *unit, *wider, channels)
        place = front, top, left * channels
        steps.run(kernels.stage, source, target, *place, shift, zero_point - shift, math.prod(target.shape[:3]))
        origin = sum(map(math.prod, zip(before, A.strides[1:], strict=False)))
        return Operand(room, A.strides, zero_point, shift, origin)


@dataclass(frozen=True)
class IntegerContraction:
    """A Contraction of quantized tensors, whose sums are rounded to bytes.

    The last loop of K runs over neighbours in A. Columns are neighbours in C, and so are groups of them.
    """

    A: Operand
    W: Tensor
    w_zero_point: int
    C: Tensor
    rows: Sequence[Loop]
    K: Sequence[Loop]
    columns: Loop
    groups: Loop = Loop(1)  # noqa: RUF009
    start: Loop = Loop(1)  # noqa: RUF009

    def lower(self, steps: Steps, rounding: Rounding) -> None:
        rows, together = count_iterations(self.rows), self._groups_together
        groups, columns = self.groups.size // together, self.columns.size * together
        if not rows * columns:
            return
        A, per_word = self.A.tensor, 4 // self.A.tensor.dtype.itemsize
        w_shift = BYTE_SHIFT if per_word == 4 else self.w_zero_point
        shifts = Shifts(self.A.zero_point, self.w_zero_point, self.A.shift, w_shift)
        runs, items = self._runs(together, per_word)
        B, column_terms = self._packed(steps, items, together, shifts)

        cost = rows * (B.size // (4 * per_word) + groups * max(columns, LANES)) + B.nbytes // 2
        panels = groups * -(-columns // PANEL)
        row_block = _row_block(rows, panels, len(items) * A.dtype.itemsize, B.nbytes // groups, steps.parts(cost))
        own = row_block + -row_block % (2 * ROW_MULTIPLE)  # room for `list_rows`, in whole cache lines
        words = len(items) // max(1, len(runs) * per_word)
        first = self.A.origin + self.start.a, self.start.c
        steps.run(
            kernels.multiply,
            *(A, B, self.C, nest_table(self.rows), runs, column_terms),
            steps.scratch((steps.threads, own, 2), np.int64),
            steps.scratch((steps.threads, own), np.int32),
            Blocking(rows, row_block, columns, words, *first, self.groups.a * together, shifts.w - shifts.w_zero),
            panels * -(-rows // row_block),
            *rounding,
            cost=cost,
        )

    @property
    def _groups_together(self) -> int:
        """How many narrow groups share a vector, as one group whose weights between them are zero."""
        most = min(self.groups.size, LANES // max(1, self.columns.size))
        return next((count for count in range(most, 1, -1) if self.groups.size % count == 0), 1)

    def _runs(self, together: int, per_word: int) -> tuple[Array, Array]:
        """Where each run of neighbours starts in A; and for each item of those, its offset in W and its group.

        Runs are filled up to whole words with items that belong to no group.
        """
        *taps, channels = self.K
        loops = [*taps, Loop(together, a=self.groups.a, c=1), channels]
        if not count_iterations(loops):
            return np.zeros(0, np.int64), np.zeros((0, 2), np.int64)
        *outer, run = merge_loops([Loop(loop.size, loop.a) for loop in loops])
        outer, length = (outer, run.size) if run.a == 1 else ([*outer, run], 1)
        items = np.full((count_iterations(outer), -(-length // per_word) * per_word, 2), -1, np.int64)
        items[:, :length, 0] = self.start.b + offsets_in(loops, "b").reshape(-1, length)
        items[:, :length, 1] = offsets_in(loops, "c").reshape(-1, length)
        return offsets_in(outer, "a"), items.reshape(-1, 2)

    def _packed(self, steps: Steps, items: Array, together: int, shifts: Shifts) -> tuple[Tensor, Tensor]:
        """The weights in panels, with a row for each group; and each column's term."""
        groups, vectors = self.groups.size // together, -(-self.columns.size * together // LANES)
        owners = np.repeat(np.arange(self.groups.size) % together, self.columns.size)
        columns = np.stack([offsets_in([self.groups, self.columns], "b"), owners], axis=1)
        with steps.hoist(self.W):
            B = steps.scratch((groups, vectors * LANES * len(items)), f"i{self.A.tensor.dtype.itemsize}")
            terms = steps.scratch((len(columns) + LANES,), np.int32)
            steps.run(kernels.pack, self.W, B, terms, items, columns, shifts, groups * vectors, cost=8 * B.size)
        return B, terms


def _row_block(rows: int, panels: int, row_bytes: int, b_bytes: int, parts: int) -> int:
    """The rows in one piece of work.

    If B stays in the cache, few rows at a time keep A and C nearer still. If not, many rows share each pass.
    """
    most = 8 * HEIGHT if b_bytes <= _CACHED else min(40, max(8, 4 * _CACHED // (row_bytes * HEIGHT))) * HEIGHT + HEIGHT
    blocks = -(-rows // most)
    are_few = 1 - at_least(blocks * panels, 8 * parts)  # so few pieces of work must come out even
    blocks += are_few * (-blocks % (parts // gcd(parts, panels)))
    block: int = -(-rows // (blocks * HEIGHT)) * HEIGHT
    return block
