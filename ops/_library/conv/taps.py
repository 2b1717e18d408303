"""Sums over a window's taps, channel by channel: depthwise convolutions, and the adding up of spread windows.

Each axis lists the taps that exist at each of its positions, so borders need no padding and strides no phases.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from netbrew.ops._cpu import apply_epilogue
from netbrew.ops._ir import Epilogue
from netbrew.ops.kit import Array, Cube, Flat, Kernel, Rows, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, fma, load, store, zeros

# For each position and tap of an axis: whether the tap exists, and its offsets in the source and in the weights.
Axis: TypeAlias = tuple[Array, Array, Array]


def sum_taps(
    steps: Steps, source: Tensor, weights: Tensor | None, target: Tensor, axes: Sequence[Axis], epilogue: Epilogue
) -> None:
    """`source` and `target` start with the batch, and `target` ends with the channels. No weights count as ones."""
    if not target.size:
        return
    *outer, columns = axes
    lines = (np.ones((1, 1), bool), np.zeros((1, 1), np.int64), np.zeros((1, 1), np.int64))
    for axis in outer:
        lines = _joined(lines, axis)
    batch, channels = target.shape[0], target.shape[-1]
    image = target.reshape(batch * len(lines[0]), len(columns[0]), channels)
    taps = max(1, int(lines[0].sum()) * int(columns[0].sum()) // (len(lines[0]) * len(columns[0])))
    steps.run(
        _plain if weights is None else _weighted,
        *(source.reshape(batch, -1), weights, image, *_listed(lines), *_listed(columns), *epilogue.arguments),
        cost=image.size // channels * max(channels, LANES) * (taps + 2) // 2,
    )


def _joined(outer: Axis, inner: Axis) -> Axis:
    shape = len(outer[0]) * len(inner[0]), -1
    exists, reads, weights = (
        combine(a[:, None, :, None], b[None, :, None, :]).reshape(shape)
        for combine, a, b in zip((np.logical_and, np.add, np.add), outer, inner, strict=True)
    )
    return exists, reads, weights


def _listed(axis: Axis) -> tuple[Array, Array]:
    """Where each position's taps start in a list, and that list."""
    exists, reads, weights = axis
    return np.array([0, *itertools.accumulate(exists.sum(1).tolist())]), np.stack([reads[exists], weights[exists]], 1)


def _summer(weighted: bool) -> Kernel:
    @inline
    def add(total: Vec, source: Rows, at: int, weights: Flat, tap: int, count: int) -> Vec:
        value = load(source, at, count)
        return fma(value, load(weights, tap, count), total) if weighted else total + value

    @kernel(split="target")
    def sum_taps(
        source: Rows,
        weights: Flat,
        target: Cube,
        line_starts: Flat,
        line_taps: Rows,
        column_starts: Flat,
        column_taps: Rows,
        scale: Flat,
        bias: Flat,
        addend: Flat,
        low: float,
        high: float,
        start: int,
        stop: int,
    ) -> None:
        (_, width, channels), epilogue = target.shape, (scale, bias, addend, low, high)
        blocked = channels - channels % (4 * LANES)  # four sums at once hide each other's latency
        for line in range(start, stop):
            n, y = divmod(line, len(line_starts) - 1)
            above = line_taps[line_starts[y] : line_starts[y + 1]]
            for x in range(width):
                beside = column_taps[column_starts[x] : column_starts[x + 1]]
                image, pixel = n * source.shape[1], (line * width + x) * channels
                for c in range(0, blocked, 4 * LANES):
                    s0 = s1 = s2 = s3 = zeros(source)
                    for i in range(len(above)):
                        for j in range(len(beside)):
                            at, tap = image + c + above[i, 0] + beside[j, 0], c + above[i, 1] + beside[j, 1]
                            s0 = add(s0, source, at, weights, tap, LANES)
                            s1 = add(s1, source, at + LANES, weights, tap + LANES, LANES)
                            s2 = add(s2, source, at + 2 * LANES, weights, tap + 2 * LANES, LANES)
                            s3 = add(s3, source, at + 3 * LANES, weights, tap + 3 * LANES, LANES)
                    sums = s0, s1, s2, s3
                    for k in range(4):
                        at = pixel + c + k * LANES
                        store(target, at, apply_epilogue(sums[k], epilogue, c + k * LANES, at, LANES), LANES)
                for next_c in range(blocked, channels, LANES):
                    # The last vector steps back to be whole, as masks are slow.
                    c, count, total = max(0, min(next_c, channels - LANES)), channels, zeros(source)
                    for i in range(len(above)):
                        for j in range(len(beside)):
                            at, tap = image + c + above[i, 0] + beside[j, 0], c + above[i, 1] + beside[j, 1]
                            total = add(total, source, at, weights, tap, count)
                    store(target, pixel + c, apply_epilogue(total, epilogue, c, pixel + c, count), count)

    return sum_taps


_plain, _weighted = _summer(weighted=False), _summer(weighted=True)
