"""The direct sums that stand in for Winograd's in uneven patches, where each result sees only its own pixels."""

from __future__ import annotations

import numpy as np

from netbrew.ops._cpu.epilogue import apply_epilogue
from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.microkernel import PANEL, Sweep, sweep
from netbrew.ops._cpu.winograd.patches import (
    BLOCK,
    END_PATCH,
    FIRST_PATCH,
    Patch,
    Taps,
    Tiling,
    back,
    exists,
    patch_of,
    patches_of_job,
    place,
    row_table,
    whole,
)
from netbrew.ops._ir import Epilogue, Steps, Tensor
from netbrew.ops._schema import Array, Flat, Rank4, Rows, kernel
from netbrew.ops.vector.simd import LANES, convert, load, store, total, zeros

_OUTPUTS = 16  # of a patch
_OUTWEIGHS = 256  # a patch with this many times a window's energy costs that window 3 bits more than usual
_GREATEST = 1e38  # energy of a patch that the basis takes without overflowing
_PIXELS = 64  # that are added to the filter's gradient at a time


def redo_outputs(
    steps: Steps,
    shape: Tiling,
    uneven: Tensor,
    X: Tensor,
    W: Tensor,
    taps: Taps,
    Y: Tensor,
    epilogue: Epilogue,
    cost: int,
) -> None:
    """Write again those outputs of the patches marked as `uneven` that other pixels may have spoilt."""
    windows, sums = (steps.scratch((steps.threads, n * _OUTPUTS), X.dtype) for n in (9 * shape.channels, shape.units))
    energies = steps.scratch((steps.threads, 36), np.float64)
    places = steps.scratch((steps.threads, _OUTPUTS), np.int64)
    rows = row_table(shape.units, taps.unit, _OUTPUTS)
    runs = [taps.start + row * taps.row + column * taps.column for row, column in np.ndindex(3, 3)]
    arrays = X, W, Y, uneven, rows, runs, windows, sums, energies, places
    steps.run(_redo, *arrays, shape, taps.channel, *epilogue.arguments, cost=cost)


def correlate_uneven(
    steps: Steps, shape: Tiling, uneven: Tensor, X: Tensor, dY: Tensor, jobs: Tensor | Array, cost: int
) -> tuple[Tensor, Tensor]:
    """Each job's sums for the filter's gradient, by tap, channel and unit; and how many pixels went into them."""
    window_size, units = 9 * shape.channels, whole(shape.units)
    windows, pixels = (steps.scratch((steps.threads, (_PIXELS + _OUTPUTS) * n), X.dtype) for n in (window_size, units))
    sums, counts = steps.scratch((jobs.shape[0], window_size * units), X.dtype), steps.scratch(jobs.shape[:1], np.int64)
    arrays = uneven, X, dY, jobs, row_table(window_size, 1, units), (0,), windows, pixels, sums, counts
    steps.run(_correlate, *arrays, shape, cost=cost)
    return sums, counts


@inline
def _measure(X: Rank4, patch: Patch, energies: Flat) -> float:
    """The energy of each pixel, and of them all."""
    channels, overall = X.shape[3], 0.0
    for pixel in range(36):
        squares = zeros(energies)
        for c in range(0, channels if exists(patch, pixel // 6, pixel % 6) else 0, LANES):
            x = convert(load(X, place(patch, pixel // 6, pixel % 6) + c, channels - c), squares)
            squares += x * x
        energies[pixel] = total(squares)
        overall += energies[pixel]
    return overall


@inline
def _gather_column(X: Rank4, patch: Patch, row: int, column: int, windows: Flat, slot: int) -> None:
    """An output's window, as one column of a matrix."""
    channels = patch.column_step
    for tap in range(9):
        y, x = row + tap // 3, column + tap % 3
        read, is_inside = place(patch, y, x), exists(patch, y, x)
        for c in range(channels):
            windows[np.uint64((tap * channels + c) * _OUTPUTS + slot)] = X.flat[read + c] if is_inside else 0


@kernel(split="uneven")
def _redo(
    X: Rank4, W: Flat, Y: Rank4, uneven: Flat, rows: Rows, runs: Flat,
    all_windows: Rows, all_sums: Rows, all_energies: Rows, all_places: Rows, shape: Tiling, channel_step: int,
    scale: Flat, bias: Flat, addend: Flat, low: float, high: float, start: int, stop: int, thread: int,
) -> None:  # fmt: skip
    """Sum the uneven patches' outputs directly.

    The outputs are the product's columns, so that the filter can be read as it lies.
    """
    windows, sums, energies, places = all_windows[thread], all_sums[thread], all_energies[thread], all_places[thread]
    units, epilogue = shape.units, (scale, bias, addend, low, high)
    for number in range(start, stop):
        if not uneven[number]:
            continue
        source, target = patch_of(X, shape, number, shape.top, shape.left), patch_of(Y, shape, number, 0, 0)
        overall, count = _measure(X, source, energies), 0
        for row in range(min(4, target.bottom)):
            for column in range(min(4, target.right)):
                own, at = 0.0, place(target, row, column)
                for tap in range(9):
                    own += energies[6 * (row + tap // 3) + column + tap % 3]
                if own == 0:  # a blank background is common, and needs no sums
                    for c in range(0, units, LANES):
                        store(Y, at + c, apply_epilogue(zeros(Y), epilogue, c, at + c, units - c), units - c)
                elif not overall < min(_OUTWEIGHS * own, _GREATEST):
                    _gather_column(X, source, row, column, windows, count)
                    places[count] = at
                    count += 1
        if count:
            piece = Sweep(0, channel_step, 0, _OUTPUTS, 0, count, 0, units, 0, 9, shape.channels, 0)
            sweep(W, windows, sums, rows, runs, piece, None)
        for slot in range(count):
            at = places[slot]
            for unit in range(units):
                Y.flat[at + unit] = sums[unit * _OUTPUTS + slot]
            for c in range(0, units, LANES):
                store(Y, at + c, apply_epilogue(load(Y, at + c, units - c), epilogue, c, at + c, units - c), units - c)


@inline
def _gather_row(X: Rank4, patch: Patch, channels: int, row: int, column: int, windows: Flat, slot: int) -> None:
    """An output's window, as one row of a matrix."""
    for tap in range(9):
        y, x = row + tap // 3, column + tap % 3
        read, is_inside = place(patch, y, x), exists(patch, y, x)
        for next_c in range(0, channels, LANES):
            c = back(next_c, channels)
            store(windows, (9 * slot + tap) * channels + c, load(X, read + c, LANES) if is_inside else zeros(X), LANES)


@kernel(split="jobs")
def _correlate(
    uneven: Rows, X: Rank4, dY: Rank4, jobs: Rows, rows: Rows, runs: Flat,
    all_windows: Rows, all_pixels: Rows, sums: Rows, counts: Flat, shape: Tiling, start: int, stop: int, thread: int,
) -> None:  # fmt: skip
    windows, pixels = all_windows[thread], all_pixels[thread]
    window_size, units = 9 * shape.channels, whole(shape.units)
    for job in range(start, stop):
        S, count, counts[job] = sums[job], 0, 0
        for number in range(jobs[job, FIRST_PATCH], jobs[job, END_PATCH]):
            if uneven[jobs[job, BLOCK], number]:
                source, target = patches_of_job(X, dY, shape, jobs[job], number)
                for row in range(min(4, target.bottom)):
                    for column in range(min(4, target.right)):
                        _gather_row(X, source, shape.channels, row, column, windows, count)
                        for c in range(0, units, LANES):
                            dy = load(dY, place(target, row, column) + back(c, shape.units), LANES)
                            store(pixels, count * units + c, dy, LANES)
                        count += 1
            if count >= _PIXELS or (count and number + 1 == jobs[job, END_PATCH]):
                for c in range(0, units, PANEL):
                    piece = Sweep(0, window_size, c, units, c, min(PANEL, units - c), 0, window_size, 0, 1, count, c)
                    sweep(windows, pixels, S, rows, runs, piece, (S, S, S, S[0], S[0], -1, -1, counts[job], False))
                counts[job], count = counts[job] + count, 0
