"""Quantized depthwise convolutions of images, with one channel to a lane.

Each thread keeps the few input rows that it is working on as float32, padded and less the zero point. So each byte is
converted once, and the sums are whole numbers that float32 holds exactly.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu import Rounding, nearest_level, stage_line
from netbrew.ops._library.conv.window import Geometry
from netbrew.ops._library.int8._levels import levels
from netbrew.ops.kit import Flat, Rank4, Rows, Steps, Tensor, kernel
from netbrew.ops.vector.simd import LANES, fma, load, store, zeros

_MOST_TAPS = 2**24 // 255**2
_PIXELS = 4  # that share each load of a weight


class _Axis(NamedTuple):
    taps: int
    stride: int
    gap: int
    before: int


def suits(g: Geometry) -> bool:
    """Under a long stride most of a kept row would go unread."""
    is_plain = len(g.kernel) == 2 and g.stride[1] <= 4 and g.before[1] >= 0
    return is_plain and g.channels >= LANES and math.prod(g.kernel) <= _MOST_TAPS


def convolve(steps: Steps, g: Geometry, X: Tensor, W: Tensor, Y: Tensor, rounding: Rounding) -> None:
    taps, (down, across) = math.prod(g.kernel), map(_Axis, g.kernel, g.stride, g.dilation, g.before)
    with steps.hoist(W):
        weights = steps.scratch((taps, g.channels), np.float32)
        steps.run(_by_tap, W, weights, levels(W).zero_point)
    reach = (g.output[1] + _PIXELS - 2) * across.stride + (across.taps - 1) * across.gap + 1
    pitch = -(-max(reach, across.before + g.input[1]) * g.channels // 16) * 16
    kept = steps.scratch((steps.threads * down.taps, pitch), np.float32)
    notes = (steps.scratch((steps.threads, count + 8), np.int64) for count in (down.taps, taps))
    sizes = down, across, levels(X).zero_point, g.batch * g.output[0]
    steps.run(_convolve, X, weights, Y, kept, *notes, *sizes, *rounding, cost=X.size + Y.size * (taps + 4) // 3)


@kernel
def _by_tap(W: Rows, weights: Rows, zero_point: int) -> None:
    for tap in range(len(weights)):
        for channel in range(len(W)):
            weights[tap, channel] = np.int64(W[channel, tap]) - zero_point


@kernel(split="lines")
def _convolve(
    X: Rank4, weights: Rows, Y: Rank4, kept: Rows, held: Rows, places: Rows,
    down: _Axis, across: _Axis, x_zero: int, lines: int,
    factors: Flat, offsets: Flat, zero_point: int, least: int, start: int, stop: int, thread: int,
) -> None:  # fmt: skip
    """A quantized depthwise convolution, line by line.

    `held` says which input row each of the `kept` rows is, and `places` where each tap starts in them.
    """
    (_, height, _, channels), width, pitch = X.shape, Y.shape[2], kept.shape[1]
    length, step = X.shape[2] * channels, across.stride * channels
    for slot in range(down.taps):
        held[thread, slot] = -2
    for line in range(start, stop):
        for i in range(down.taps):
            y = line % Y.shape[1] * down.stride + i * down.gap - down.before
            slot, row = y // down.gap % down.taps, line // Y.shape[1] * height + y if 0 <= y < height else -1
            at = (thread * down.taps + slot) * pitch
            if held[thread, slot] != row:
                held[thread, slot] = row
                stage_line(X, row * length, length * (row >= 0), kept, at, across.before * channels, pitch, x_zero, 0)
            for j in range(across.taps):
                places[thread, i * across.taps + j] = at + j * across.gap * channels
        for x in range(0, width, _PIXELS):
            for next_c in range(0, channels, LANES):
                c = min(next_c, channels - LANES)  # the last vector steps back to be whole
                s0 = s1 = s2 = s3 = zeros(kept)
                for tap in range(len(weights)):
                    at, w = places[thread, tap] + x * step + c, load(weights, tap * channels + c, LANES)
                    s0 = fma(load(kept, at, LANES), w, s0)
                    s1 = fma(load(kept, at + step, LANES), w, s1)
                    s2 = fma(load(kept, at + 2 * step, LANES), w, s2)
                    s3 = fma(load(kept, at + 3 * step, LANES), w, s3)
                sums, factor, offset = (s0, s1, s2, s3), load(factors, c, LANES), load(offsets, c, LANES)
                for k in range(_PIXELS):
                    if x + k < width:
                        level = nearest_level(fma(sums[k], factor, offset), zero_point, least)
                        store(Y, (line * width + x + k) * channels + c, level, LANES)
