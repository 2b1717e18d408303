"""3x3 convolutions of stride 1 in Winograd's basis, where they are 36 small matrix products.

A thread takes a few patches at a time into that basis, multiplies and comes back, so that all of it stays in its cache.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu.executor import share_out
from netbrew.ops._cpu.microkernel import PANEL, Sweep, sweep
from netbrew.ops._cpu.nests import boundary, table
from netbrew.ops._cpu.winograd import transforms as basis
from netbrew.ops._cpu.winograd.direct import redo_outputs
from netbrew.ops._cpu.winograd.filter_gradient import add_filter_gradient
from netbrew.ops._cpu.winograd.patches import (
    Taps,
    Tiling,
    back,
    from_channel,
    is_even,
    patch_of,
    row_table,
    whole,
)
from netbrew.ops._cpu.winograd.transforms import SKEW, SPARE
from netbrew.ops._ir import Epilogue, Steps, Tensor
from netbrew.ops._schema import Flat, Rank4, Rows, at_least, greatest, is_static, kernel, size_function, typical
from netbrew.ops.vector.simd import LANES

_TRANSFORM_COST = 28 * LANES  # for one channel of one patch, in multiplications


class Winograd(Tiling):
    """The lowerings of a convolution that is cut into patches. Its channels and its units must each fill a vector."""

    @property
    def patches(self) -> int:
        return self.batch * -(-self.height // 4) * -(-self.width // 4)

    def pays(self, least_patches: int) -> int:
        """The condition that it beats the direct sums.

        The filter is four times as large in the basis, so with fewer patches than the least its traffic sets the pace.
        """
        direct = self.batch * self.height * self.width * 9 * self.channels * self.units
        products = greatest(self.patches, least_patches) * 42 * self.channels * whole(self.units)
        transforms = self.patches * _TRANSFORM_COST * (whole(self.channels) + whole(self.units))
        pays: int = at_least(direct, 2_000_001) * at_least(17 * direct - 1, 20 * (products + transforms))
        return pays

    def forward(self, steps: Steps, X: Tensor, W: Tensor, taps: Taps, Y: Tensor, epilogue: Epilogue) -> None:
        channels, units = whole(self.channels), whole(self.units)
        with steps.hoist(W):
            U = steps.scratch((36, self.channels, units), W.dtype)
            spare = steps.scratch((steps.threads, SPARE), W.dtype)
            sizes = Winograd(0, self.channels, self.units, 0, 0, 0, 0)  # so that images of all sizes share the result
            steps.run(_transform_filter, W, taps, sizes, spare, U, units // LANES * self.channels, cost=2 * U.size)
        panels = -(-units // PANEL)
        by_patches, by_panels = _slices(_Work(self.patches, panels, self._cost, steps.threads, steps.part_cost))
        jobs = table(steps, _list_jobs, (by_patches * by_panels, 4), self.patches, panels, by_panels)
        longest = -(-self.patches // by_patches)
        block = 24 if typical(longest) > 60 or self.channels <= 32 else 30
        block = min(block, longest) if is_static(longest) else block
        V, M = (steps.scratch((steps.threads, 36 * (block * size + SKEW)), X.dtype) for size in (channels, PANEL))
        spare, rows = steps.scratch((steps.threads, SPARE), X.dtype), row_table(block, channels, PANEL)
        uneven = steps.scratch((self.patches,), np.uint8)
        arrays = X, U, Y, jobs, rows, (0,), V, M, spare, uneven
        steps.run(_convolve, *arrays, self, block, *epilogue.arguments, cost=self._cost)
        redo_outputs(steps, self, uneven, X, W, taps, Y, epilogue, self._cost)

    def to_filter(self, steps: Steps, X: Tensor, dY: Tensor, dW: Tensor, taps: Taps) -> None:
        add_filter_gradient(steps, self, self.patches, X, dY, dW, taps, self._cost)

    @property
    def _cost(self) -> int:
        return self.patches * 36 * self.channels * self.units // 8


class _Work(NamedTuple):
    patches: int
    panels: int
    cost: int
    threads: int
    part_cost: int


@size_function
def _slices(work: _Work) -> tuple[int, int]:
    """Threads share the patches while each gets enough to pay for reading the filter, and then the panels."""
    parts, split = share_out(work.cost, work.threads, work.part_cost)
    by_panels = 1
    while by_panels < parts and (parts % by_panels or work.patches * by_panels < 24 * parts):
        by_panels += 1
    by_panels = max(1, min(by_panels, work.panels))
    by_patches = parts // by_panels
    return by_patches * max(1, min(split, work.patches // (24 * by_patches))), by_panels


@kernel
def _list_jobs(jobs: Rows, patches: int, panels: int, by_panels: int) -> None:
    """A range of patches and a range of panels for each job."""
    for job in range(len(jobs)):
        for end in range(2):
            jobs[job, end] = boundary(patches, len(jobs) // by_panels, job // by_panels + end, 1)
            jobs[job, 2 + end] = boundary(panels, by_panels, job % by_panels + end, 1)


@kernel(split="jobs")
def _convolve(
    X: Rank4,
    U: Flat,
    Y: Rank4,
    jobs: Rows,
    rows: Rows,
    runs: Flat,
    inputs: Rows,
    products: Rows,
    spares: Rows,
    uneven: Flat,
    shape: Tiling,
    block: int,
    scale: Flat,
    bias: Flat,
    addend: Flat,
    low: float,
    high: float,
    start: int,
    stop: int,
    thread: int,
) -> None:
    V, M, spare, epilogue = inputs[thread], products[thread], spares[thread], (scale, bias, addend, low, high)
    K, units, v_step, m_step = shape.channels, whole(shape.units), len(V) // 36, len(M) // 36
    for job in range(start, stop):
        for first in range(jobs[job, 0], jobs[job, 1], block):
            count = min(block, jobs[job, 1] - first)
            for i in range(count):
                patch = patch_of(X, shape, first + i, shape.top, shape.left)
                uneven[first + i] = not is_even(X, patch, K, 6, basis.input_patch(X, patch, K, spare, V, i))
            for column in range(jobs[job, 2] * PANEL, jobs[job, 3] * PANEL, PANEL):
                width = min(PANEL, units - column)
                for point in range(36):
                    b = (36 * column + point * width) * K
                    ahead = b + width * K
                    piece = Sweep(point * v_step, 1, b, width, point * m_step, width, 0, count, 0, 1, K, ahead)
                    sweep(V, U, M, rows, runs, piece, None)
                for i in range(count):
                    patch = patch_of(Y, shape, first + i, 0, 0)
                    for c in range(column, column + width, LANES):
                        at, unit = i * PANEL + c - column, back(c, shape.units)
                        basis.output_from_basis(M, at, m_step, spare, Y, from_channel(patch, unit), unit, epilogue)


@kernel(split="work")
def _transform_filter(
    W: Flat, taps: Taps, shape: Tiling, spares: Rows, U: Flat, work: int, start: int, stop: int, thread: int
) -> None:
    """U has, for each panel of units, 36 matrices of the channels by the panel's width."""
    spare, K = spares[thread], shape.channels
    for item in range(start, stop):
        vector, channel = divmod(item, K)
        unit = vector * LANES
        for lane in range(LANES):
            at = taps.start + channel * taps.channel + (back(unit, shape.units) + lane) * taps.unit
            for row in range(3):
                for column in range(3):
                    spare[(6 * row + column) * LANES + lane] = W[np.uint64(at + row * taps.row + column * taps.column)]
        first = unit - unit % PANEL
        width = min(PANEL, whole(shape.units) - first)
        basis.filter_to_basis(spare, U, 36 * first * K + channel * width + unit - first, K * width)
