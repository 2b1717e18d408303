"""Sums over a window's taps, channel by channel: depthwise convolutions, and the adding up of spread windows.

Each axis lists the taps that exist at each of its positions, so borders need no padding and strides no phases.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from netbrew.ops._cpu import apply_epilogue, table
from netbrew.ops._ir import Epilogue
from netbrew.ops._schema import is_zero
from netbrew.ops.kit import Cube, Flat, Kernel, Rows, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, fma, load, store, zeros


class Axis(NamedTuple):
    """Tap `k` of position `p` reads the source at `(p * stride + k * gap + shift) / divisor`, if that exists."""

    positions: int
    taps: int
    stride: int
    gap: int
    shift: int
    divisor: int
    sources: int
    source_step: int  # the strides of the source's positions and taps, and of the weights' taps
    tap_step: int
    weight_step: int


_POINT = Axis(1, 1, 0, 0, 0, 1, 1, 0, 0, 0)


def sum_taps(
    steps: Steps, source: Tensor, weights: Tensor | None, target: Tensor, axes: Sequence[Axis], epilogue: Epilogue
) -> None:
    """Set each target pixel to the weighted sum of its taps' pixels in the source.

    `source` and `target` start with the batch, and `target` ends with the channels. No weights count as ones.
    """
    if is_zero(target.size):
        return
    depths, rows, columns = [_POINT] * (3 - len(axes)) + list(axes)
    lists = [
        table(steps, _list_taps, (outer.positions * inner.positions, 1 + outer.taps * inner.taps, 2), outer, inner)
        for outer, inner in ((depths, rows), (_POINT, columns))
    ]
    batch, channels = target.shape[0], target.shape[-1]
    image = target.reshape(batch * depths.positions * rows.positions, columns.positions, channels)
    taps = max(1, math.prod(axis.taps for axis in axes) // math.prod(axis.divisor for axis in axes))
    steps.run(
        _plain if weights is None else _weighted,
        *(source.reshape(batch, math.prod(source.shape[1:])), weights, image, *lists, *epilogue.arguments),
        cost=math.prod(image.shape[:2]) * max(channels, LANES) * (taps + 2) // 2,
    )


@inline
def _read(axis: Axis, position: int, tap: int) -> int:
    """The offset in the source, or -1."""
    at, missed = divmod(position * axis.stride + tap * axis.gap + axis.shift, axis.divisor)
    exists = (missed == 0) & (at >= 0) & (at < axis.sources)
    return at * axis.source_step + tap * axis.tap_step if exists else -1


@kernel
def _list_taps(lists: Cube, outer: Axis, inner: Axis) -> None:
    """For each position along two axes: the number of its taps, and then their offsets in the source and weights."""
    for position in range(len(lists)):
        count = 0
        for i in range(outer.taps):
            above = _read(outer, position // inner.positions, i)
            for j in range(inner.taps):
                beside = _read(inner, position % inner.positions, j)
                if min(above, beside) >= 0:
                    count += 1
                    lists[position, count, 0] = above + beside
                    lists[position, count, 1] = i * outer.weight_step + j * inner.weight_step
        lists[position, 0, 0] = count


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
        line_taps: Cube,
        column_taps: Cube,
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
            n, y = divmod(line, len(line_taps))
            above = line_taps[y, 1 : 1 + line_taps[y, 0, 0]]
            for x in range(width):
                beside = column_taps[x, 1 : 1 + column_taps[x, 0, 0]]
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
