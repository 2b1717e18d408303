"""The patches that Winograd's method cuts an image into, and the test of whether it suits one.

The basis mixes a patch's pixels, so the rounding error of a huge one, or a NaN, would reach outputs whose windows don't
hold it. So a patch whose energy, a sum of squares, is spread unevenly is left to `direct`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.nests import ROW_MULTIPLE
from netbrew.ops._schema import Array, Flat, Rank4
from netbrew.ops.vector.simd import LANES, Vec, fma, load, total

FLOOR = 2.0**-120  # under every energy, so that no sum is a slow denormal, and a blank patch is even
_UNEVEN = 2**14  # times a pixel's energy. Among pixels of one size, the transforms' samples have 300 to 800 times it.


class Tiling(NamedTuple):
    """A convolution from `channels` to `units`, whose output is cut into patches of 4x4 pixels."""

    batch: int
    channels: int
    units: int
    height: int  # of the output
    width: int
    top: int  # the padding
    left: int


class Patch(NamedTuple):
    """Some pixels of an image, from the element `at` on. Those outside the given ranges don't exist."""

    at: int
    row_step: int
    column_step: int
    top: int
    bottom: int
    left: int
    right: int


class Taps(NamedTuple):
    """Where a filter's elements lie, by the channel read, the channel written, the row and the column."""

    start: int
    channel: int
    unit: int
    row: int
    column: int


# A job of the filter's gradient is a row of a table: a range of patches, and a block of the filter with its corner.
FIRST_PATCH, END_PATCH, BLOCK, FIRST_CHANNEL, FIRST_UNIT, JOB_WORDS = range(6)


def row_table(rows: int, a_step: int, c_step: int) -> Array:
    """The rows of a product, for the microkernel. The last comes again, to fill any microkernel."""
    return np.outer(np.minimum(np.arange(rows + ROW_MULTIPLE, dtype=np.int64), rows - 1), [a_step, c_step])


@inline
def whole(channels: int) -> int:
    """Rounded up to whole vectors."""
    return -(-channels // LANES) * LANES


@inline
def back(channel: int, channels: int) -> int:
    """Where a vector really starts: the last one steps back to be whole, as masks are slow."""
    return min(channel, channels - LANES)


@inline
def patch_of(image: Rank4, shape: Tiling, number: int, top: int, left: int) -> Patch:
    """The pixels of the patch with this number, moved up and left by the padding."""
    _, height, width, channels = image.shape
    rest, column = divmod(number, -(-shape.width // 4))
    n, row = divmod(rest, -(-shape.height // 4))
    y, x = 4 * row - top, 4 * column - left
    at = ((n * height + y) * width + x) * channels
    return Patch(at, width * channels, channels, -y, height - y, -x, width - x)


@inline
def from_channel(patch: Patch, channel: int) -> Patch:
    at, row_step, column_step, top, bottom, left, right = patch
    return Patch(at + channel, row_step, column_step, top, bottom, left, right)


@inline
def patches_of_job(X: Rank4, dY: Rank4, shape: Tiling, job: Flat, number: int) -> tuple[Patch, Patch]:
    """A patch of the input and of the output's gradient, from the job's first channel and first unit on."""
    source, target = patch_of(X, shape, number, shape.top, shape.left), patch_of(dY, shape, number, 0, 0)
    return from_channel(source, job[FIRST_CHANNEL]), from_channel(target, job[FIRST_UNIT])


@inline
def exists(patch: Patch, row: int, column: int) -> bool:
    return patch.top <= row < patch.bottom and patch.left <= column < patch.right


@inline
def place(patch: Patch, row: int, column: int) -> int:
    return patch.at + row * patch.row_step + column * patch.column_step


@inline
def is_even(image: Flat, patch: Patch, channels: int, side: int, energy: Vec) -> bool:
    """Whether the energy that a transform found is finite, and in proportion to that of each of four middle pixels.

    Every output's window holds one of those. In a patch that the image's edge cuts short, they lie along that edge.
    """
    at, down, across, top, bottom, left, right = patch
    row, column = min(side // 2, bottom - 1), min(side // 2, right - 1)
    last, up, before = at + row * down + column * across, down if row > top else 0, across if column > left else 0
    a = b = c = d = FLOOR - energy * (1 / _UNEVEN)
    for channel in range(0, channels, LANES):
        here = last + back(channel, channels)
        w, x = load(image, here - up - before, LANES), load(image, here - up, LANES)
        y, z = load(image, here - before, LANES), load(image, here, LANES)
        a, b, c, d = fma(w, w, a), fma(x, x, b), fma(y, y, c), fma(z, z, d)
    return bool((total(a) > 0) & (total(b) > 0) & (total(c) > 0) & (total(d) > 0))
