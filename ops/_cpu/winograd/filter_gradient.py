"""The gradient of a 3x3 filter, summed in Winograd's basis.

Threads share the patches, and each has sums of its own. Many threads share the filter too, in blocks that are each
the filter of a smaller convolution, so that their sums don't take a copy of the whole filter each.
"""

from __future__ import annotations

import numpy as np

from netbrew.ops._cpu.microkernel import PANEL, Sweep, sweep
from netbrew.ops._cpu.nests import boundary, table
from netbrew.ops._cpu.winograd import transforms as basis
from netbrew.ops._cpu.winograd.direct import correlate_uneven
from netbrew.ops._cpu.winograd.patches import (
    BLOCK,
    END_PATCH,
    FIRST_CHANNEL,
    FIRST_PATCH,
    FIRST_UNIT,
    JOB_WORDS,
    Taps,
    Tiling,
    back,
    is_even,
    patches_of_job,
    row_table,
    whole,
)
from netbrew.ops._cpu.winograd.transforms import SKEW, SPARE
from netbrew.ops._ir import Steps, Tensor
from netbrew.ops._schema import Flat, Rank4, Rows, clamp, greatest, kernel
from netbrew.ops.vector.simd import LANES, load, store, total

_MODEST = 64  # times the energy of an even patch
_MOST_PATCHES = 2**14  # in one sum, or adding them up would lose digits
_LEAST_SIDE = 32  # of a block. Each block transforms its patches anew, which would outweigh a smaller one's products.


def add_filter_gradient(
    steps: Steps, shape: Tiling, patches: int, X: Tensor, dY: Tensor, dW: Tensor, taps: Taps, cost: int
) -> None:
    block = _block_of(shape, steps.threads)
    channels, units = whole(block.channels), whole(block.units)
    across = -(-shape.units // block.units)
    blocks = -(-shape.channels // block.channels) * across
    parts = clamp(patches // 16, 1, greatest(steps.parts(cost) // blocks, 1))
    slices = parts * -(-patches // (parts * _MOST_PATCHES))
    count, sides = blocks * slices, (shape.channels, block.channels, shape.units, block.units)
    jobs = table(steps, _list_jobs, (count, JOB_WORDS), patches, slices, *sides)
    at_once = 48 if channels + units <= 64 or blocks > 1 else 64
    V, Z = (steps.scratch((count, 36 * (at_once * size + SKEW)), X.dtype) for size in (channels, units))
    sums = steps.scratch((count, 36 * (block.channels * units + SKEW)), X.dtype)
    spare, rows = steps.scratch((steps.threads, SPARE), X.dtype), row_table(block.channels, 1, units)
    uneven = steps.scratch((blocks, patches), np.uint8)
    steps.run(_correlate, X, dY, jobs, rows, (0,), V, Z, sums, spare, uneven, block, at_once, cost=cost)
    direct = correlate_uneven(steps, block, uneven, X, dY, jobs, cost)
    work = blocks * block.channels * units // LANES
    steps.run(_gather, sums, *direct, jobs, slices, across, taps, block, spare, dW, work, cost=sums.size + dW.size)


def _block_of(shape: Tiling, threads: int) -> Tiling:
    """The convolution of one block. The filter's longer side is halved for as long as each block gets four threads."""
    channels, units, blocks = shape.channels, shape.units, 2
    while 4 * blocks <= threads and max(channels, units) >= 2 * _LEAST_SIDE:
        halved = whole(-(-max(channels, units) // 2))
        channels, units, blocks = (halved, units, 2 * blocks) if channels > units else (channels, halved, 2 * blocks)
    return Tiling(shape.batch, channels, units, *shape[3:])


@kernel
def _list_jobs(jobs: Rows, patches: int, slices: int, channels: int, height: int, units: int, width: int) -> None:
    """List each job's patches and its block of `height` channels by `width` units. The last blocks may overlap."""
    for job in range(len(jobs)):
        block, part = divmod(job, slices)
        down, across = divmod(block, -(-units // width))
        jobs[job, FIRST_PATCH], jobs[job, END_PATCH] = (
            boundary(patches, slices, part, 1),
            boundary(patches, slices, part + 1, 1),
        )
        jobs[job, BLOCK] = block
        jobs[job, FIRST_CHANNEL], jobs[job, FIRST_UNIT] = (
            min(down * height, channels - height),
            min(across * width, units - width),
        )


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
    uneven: Rows,
    shape: Tiling,
    at_once: int,
    start: int,
    stop: int,
    thread: int,
) -> None:
    """Each job sums its block of the filter's gradient, in the basis, over its patches, but for the uneven ones.

    A patch with little more energy than an even one before it needs no test, as every tap has terms of its size.
    """
    channels, units = whole(shape.channels), whole(shape.units)
    for job in range(start, stop):
        V, Z, S, spare = inputs[job], outputs[job], sums[job], spares[thread]
        v_step, z_step, s_step = len(V) // 36, len(Z) // 36, len(S) // 36
        number, end, adds = jobs[job, FIRST_PATCH], jobs[job, END_PATCH], 0
        most_of_x = most_of_dy = 0.0
        while number < end:
            count = 0
            while count < at_once and number < end:
                source, target = patches_of_job(X, dY, shape, jobs[job], number)
                of_x = basis.input_patch(X, source, shape.channels, spare, V, count)
                of_dy = basis.output_patch(dY, target, shape.units, spare, Z, count)
                is_fit = total(of_x) < most_of_x and total(of_dy) < most_of_dy
                # A single row or column may miss a tap altogether, however even it is.
                if not is_fit and min(target.bottom, target.right) > 1:
                    is_fit = is_even(X, source, shape.channels, 6, of_x) and is_even(dY, target, shape.units, 4, of_dy)
                    if is_fit:
                        most_of_x = max(most_of_x, _MODEST * total(of_x))
                        most_of_dy = max(most_of_dy, _MODEST * total(of_dy))
                uneven[jobs[job, BLOCK], number] = not is_fit
                number, count = number + 1, count + is_fit
            for point in range(36):
                for column in range(0, units, PANEL):
                    b, c, width = point * z_step + column, point * s_step + column, min(PANEL, units - column)
                    piece = Sweep(point * v_step, channels, b, units, c, width, 0, shape.channels, 0, 1, count, b)
                    sweep(V, Z, S, rows, runs, piece, (S, S, S, S[0], S[0], -1, -1, adds, False))
            adds = 1


@kernel(split="work")
def _gather(
    sums: Rows, direct: Rows, counts: Flat, jobs: Rows, slices: int, across: int, taps: Taps, shape: Tiling,
    spares: Rows, dW: Flat, work: int, start: int, stop: int, thread: int,
) -> None:  # fmt: skip
    """Add each block's jobs up: their sums in the basis, and those of their uneven patches."""
    spare, size, vectors = spares[thread], sums.shape[1], shape.channels * whole(shape.units) // LANES
    for number in range(start, stop):
        block, item = divmod(number, vectors)
        first = block * slices
        for point in range(36):
            at = point * (size // 36) + item * LANES
            summed = load(sums, first * size + at, LANES)
            for job in range(first + 1, first + slices):
                summed += load(sums, job * size + at, LANES)
            store(spare, point * LANES, summed, LANES)
        basis.filter_from_basis(spare)
        for job in range(first, first + slices):
            for tap in range(9 if counts[job] else 0):
                at, read = (tap // 3 * 6 + tap % 3) * LANES, ((9 * job + tap) * vectors + item) * LANES
                store(spare, at, load(spare, at, LANES) + load(direct, read, LANES), LANES)
        channel, unit = divmod(item * LANES, whole(shape.units))
        channel, unit = jobs[first, FIRST_CHANNEL] + channel, jobs[first, FIRST_UNIT] + back(unit, shape.units)
        # Where a block has stepped back, the one before it writes. Their last bits may differ.
        for lane in range(LANES if channel >= block // across * shape.channels else 0):
            at = taps.start + channel * taps.channel + (unit + lane) * taps.unit
            for row in range(3 if unit + lane >= block % across * shape.units else 0):
                for column in range(3):
                    dW[np.uint64(at + row * taps.row + column * taps.column)] = spare[(6 * row + column) * LANES + lane]
