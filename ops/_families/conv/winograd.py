"""3x3 convolutions of stride 1 in Winograd's basis, where they are 36 small matrix products.

A thread takes a few patches at a time into that basis, multiplies and comes back, so that all of it stays in its cache.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from netbrew.ops._families.conv import winograd_transforms as basis
from netbrew.ops._families.conv.winograd_transforms import SPARE, Patch
from netbrew.ops.kit import Array, Flat, Rank4, Rows, Steps, Tensor, inline, kernel
from netbrew.ops.vector._loops import ROW_MULTIPLE
from netbrew.ops.vector._tile import PANEL, Sweep, sweep
from netbrew.ops.vector.product import Finish, cut
from netbrew.ops.vector.simd import LANES, load, store

_SKEW = 16  # elements between the 36 matrices, or they would all fall in one set of the cache
_TRANSFORM_COST = 28 * LANES  # for one channel of one patch, in multiplications


class Taps(NamedTuple):
    """Where a filter's elements lie, by the channel read, the channel written, the row and the column."""

    start: int
    channel: int
    unit: int
    row: int
    column: int


class Winograd(NamedTuple):
    """A convolution from `channels` to `units`, whose output is cut into patches of 4x4 pixels."""

    batch: int
    channels: int
    units: int
    height: int  # of the output
    width: int
    top: int  # the padding
    left: int

    @property
    def patches(self) -> int:
        return self.batch * -(-self.height // 4) * -(-self.width // 4)

    def pays(self, least_patches: int) -> bool:
        """The filter is four times as large in the basis, so with fewer patches than that its traffic sets the pace."""
        direct = self.batch * self.height * self.width * 9 * self.channels * self.units
        products = max(self.patches, least_patches) * 42 * self.channels * _whole(self.units)
        transforms = self.patches * _TRANSFORM_COST * (_whole(self.channels) + _whole(self.units))
        return min(self.channels, self.units) >= LANES and direct > 2_000_000 and products + transforms < 0.85 * direct

    def forward(self, steps: Steps, X: Tensor, W: Tensor, taps: Taps, Y: Tensor, finish: Finish) -> None:
        channels, units = _whole(self.channels), _whole(self.units)
        with steps.derived_from(W):
            U = steps.scratch((36, self.channels, units), W.dtype)
            spare = steps.scratch((steps.threads, SPARE), W.dtype)
            sizes = Winograd(0, self.channels, self.units, 0, 0, 0, 0)  # so that images of all sizes share the result
            steps.run(_transform_filter, W, taps, sizes, spare, U, units // LANES * self.channels, cost=2 * U.size)
        # Threads share the patches while each gets enough to pay for reading the filter, and then the panels.
        parts, panels = steps.parts(self._cost), -(-units // PANEL)
        by_panels = min(
            n for n in range(1, parts + 1) if parts % n == 0 and (n == parts or self.patches * n >= 24 * parts)
        )
        by_panels = min(by_panels, panels)
        by_patches = parts // by_panels
        by_patches *= max(1, min(steps.split(self._cost), self.patches // (24 * by_patches)))
        jobs = [(*a, *b) for a, b in itertools.product(cut(self.patches, by_patches), cut(panels, by_panels))]
        longest = max(job[1] - job[0] for job in jobs)
        block = min(longest, 24 if longest > 60 or self.channels <= 32 else 30)
        V, M = (steps.scratch((steps.threads, 36 * (block * size + _SKEW)), X.dtype) for size in (channels, PANEL))
        spare, rows = steps.scratch((steps.threads, SPARE), X.dtype), _row_table(block, channels, PANEL)
        arrays = X, U, Y, np.array(jobs), rows, (0,), V, M, spare
        steps.run(_convolve, *arrays, self, block, *finish.arguments, cost=self._cost)

    def to_filter(self, steps: Steps, X: Tensor, dY: Tensor, dW: Tensor, taps: Taps) -> None:
        channels, units = _whole(self.channels), _whole(self.units)
        jobs = cut(self.patches, min(steps.parts(self._cost), max(1, self.patches // 32)))
        block = 32 if channels + units <= 64 else 64
        V, Z = (steps.scratch((len(jobs), 36 * (block * size + _SKEW)), X.dtype) for size in (channels, units))
        sums = steps.scratch((len(jobs), 36 * (self.channels * units + _SKEW)), X.dtype)
        spare, rows = steps.scratch((steps.threads, SPARE), X.dtype), _row_table(self.channels, 1, units)
        steps.run(_correlate, X, dY, np.array(jobs), rows, (0,), V, Z, sums, spare, self, block, cost=self._cost)
        steps.run(_gather_filter, sums, taps, self, spare, dW, units // LANES * self.channels)

    @property
    def _cost(self) -> int:
        return self.patches * 36 * self.channels * self.units // 8


def _row_table(rows: int, a_step: int, c_step: int) -> Array:
    """The last row comes again, to fill any tile."""
    return np.outer(np.minimum(np.arange(rows + ROW_MULTIPLE), rows - 1), [a_step, c_step])


@inline
def _whole(channels: int) -> int:
    """Rounded up to whole vectors."""
    return -(-channels // LANES) * LANES


@inline
def _back(channel: int, channels: int) -> int:
    """Where a vector really starts: the last one steps back to be whole, as masks are slow."""
    return min(channel, channels - LANES)


@inline
def _patch(image: Rank4, shape: Winograd, number: int, top: int, left: int) -> Patch:
    """The pixels of the patch with this number, moved up and left by the padding."""
    _, height, width, channels = image.shape
    rest, column = divmod(number, -(-shape.width // 4))
    n, row = divmod(rest, -(-shape.height // 4))
    y, x = 4 * row - top, 4 * column - left
    at = ((n * height + y) * width + x) * channels
    return Patch(at, width * channels, channels, -y, height - y, -x, width - x)


@inline
def _from_channel(patch: Patch, channel: int) -> Patch:
    at, row_step, column_step, top, bottom, left, right = patch
    return Patch(at + channel, row_step, column_step, top, bottom, left, right)


@inline
def _inputs_to_basis(X: Rank4, shape: Winograd, first: int, count: int, spare: Flat, V: Flat) -> None:
    channels = _whole(shape.channels)
    for i in range(count):
        patch = _patch(X, shape, first + i, shape.top, shape.left)
        for next_c in range(0, channels, LANES):
            c = _back(next_c, shape.channels)
            basis.input_to_basis(X, _from_channel(patch, c), spare, V, i * channels + c, len(V) // 36)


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
    shape: Winograd,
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
    V, M, spare, finish = inputs[thread], products[thread], spares[thread], (scale, bias, addend, low, high)
    depth, units, v_step, m_step = shape.channels, _whole(shape.units), len(V) // 36, len(M) // 36
    for job in range(start, stop):
        for first in range(jobs[job, 0], jobs[job, 1], block):
            count = min(block, jobs[job, 1] - first)
            _inputs_to_basis(X, shape, first, count, spare, V)
            for column in range(jobs[job, 2] * PANEL, jobs[job, 3] * PANEL, PANEL):
                width = min(PANEL, units - column)
                for point in range(36):
                    b = (36 * column + point * width) * depth
                    ahead = b + width * depth
                    piece = Sweep(point * v_step, 1, b, width, point * m_step, width, 0, count, 0, 1, depth, ahead)
                    sweep(V, U, M, rows, runs, piece, None)
                for i in range(count):
                    patch = _patch(Y, shape, first + i, 0, 0)
                    for c in range(column, column + width, LANES):
                        at, unit = i * PANEL + c - column, _back(c, shape.units)
                        basis.output_from_basis(M, at, m_step, spare, Y, _from_channel(patch, unit), unit, finish)


@kernel(split="jobs")
def _correlate(
    X: Rank4,
    dY: Rank4,
    jobs: Rows,
    rows: Rows,
    runs: Flat,
    inputs: Rows,
    outputs: Rows,
    sums: Rows,
    spares: Rows,
    shape: Winograd,
    block: int,
    start: int,
    stop: int,
    thread: int,
) -> None:
    """Each job sums the filter's gradient, in the basis, over its patches."""
    channels, units = _whole(shape.channels), _whole(shape.units)
    for job in range(start, stop):
        V, Z, S, spare = inputs[job], outputs[job], sums[job], spares[thread]
        v_step, z_step, s_step = len(V) // 36, len(Z) // 36, len(S) // 36
        for first in range(jobs[job, 0], jobs[job, 1], block):
            count = min(block, jobs[job, 1] - first)
            _inputs_to_basis(X, shape, first, count, spare, V)
            for i in range(count):
                patch = _patch(dY, shape, first + i, 0, 0)
                for c in range(0, units, LANES):
                    moved = _from_channel(patch, _back(c, shape.units))
                    basis.output_to_basis(dY, moved, spare, Z, i * units + c, z_step)
            for point in range(36):
                for column in range(0, units, PANEL):
                    b, c, width = point * z_step + column, point * s_step + column, min(PANEL, units - column)
                    piece = Sweep(point * v_step, channels, b, units, c, width, 0, shape.channels, 0, 1, count, b)
                    sweep(V, Z, S, rows, runs, piece, (S, S, S, S[0], S[0], -1, -1, first - jobs[job, 0], False))


@kernel(split="work")
def _transform_filter(
    W: Flat, taps: Taps, shape: Winograd, spares: Rows, U: Flat, work: int, start: int, stop: int, thread: int
) -> None:
    """U has, for each panel of units, 36 matrices of the channels by the panel's width."""
    spare, depth = spares[thread], shape.channels
    for item in range(start, stop):
        vector, channel = divmod(item, depth)
        unit = vector * LANES
        for lane in range(LANES):
            at = taps.start + channel * taps.channel + (_back(unit, shape.units) + lane) * taps.unit
            for row in range(3):
                for column in range(3):
                    spare[(6 * row + column) * LANES + lane] = W[np.uint64(at + row * taps.row + column * taps.column)]
        first = unit - unit % PANEL
        width = min(PANEL, _whole(shape.units) - first)
        basis.filter_to_basis(spare, U, 36 * first * depth + channel * width + unit - first, depth * width)


@kernel(split="work")
def _gather_filter(
    sums: Rows, taps: Taps, shape: Winograd, spares: Rows, dW: Flat, work: int, start: int, stop: int, thread: int
) -> None:
    spare, size = spares[thread], sums.shape[1]
    for item in range(start, stop):
        for point in range(36):
            at = point * (size // 36) + item * LANES
            total = load(sums, at, LANES)
            for job in range(1, len(sums)):
                total += load(sums, job * size + at, LANES)
            store(spare, point * LANES, total, LANES)
        basis.filter_from_basis(spare)
        channel, unit = divmod(item * LANES, _whole(shape.units))
        for lane in range(LANES):
            at = taps.start + channel * taps.channel + (_back(unit, shape.units) + lane) * taps.unit
            for row in range(3):
                for column in range(3):
                    dW[np.uint64(at + row * taps.row + column * taps.column)] = spare[(6 * row + column) * LANES + lane]
