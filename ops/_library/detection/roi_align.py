"""RoIAlign: the mean of bilinear samples in each bin of each box."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.detection._rois import (
    SAMPLE_ROIS,
    Bins,
    corners_of,
    images_of,
    rois_in_numpy,
    stacked_in_numpy,
)
from netbrew.ops._library.detection._taps import blend_row
from netbrew.ops._library.shape.pixels import Order
from netbrew.ops._schema import greatest
from netbrew.ops.kit import (
    Array,
    Cube,
    Fault,
    Flat,
    OperatorError,
    Rank4,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    inline,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, load, store

_MAX_SAMPLING_RATIO = 1024
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class Grid(NamedTuple):
    """The sizes of the feature map and of a box's output, and how the bins are sampled."""

    height: int
    width: int
    pooled_h: int
    pooled_w: int
    sampling_ratio: int
    aligned: int


@dataclass(frozen=True)
class Sampling(Bins):
    sampling_ratio: int = -1
    aligned: bool = False
    allow_inverted: bool = False

    def pooled(self, X: Spec, RoIs: Spec, order: Order) -> Spec:
        if self.sampling_ratio > _MAX_SAMPLING_RATIO:
            raise OperatorError(f"sampling_ratio must be at most {_MAX_SAMPLING_RATIO}, not {self.sampling_ratio}")
        return super().pooled(X, RoIs, order)

    def geometry(self, steps: Steps, X: Tensor, RoIs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Grid]:
        """Check the boxes. Returns their images and corners, each thread's room for `find_taps`, and the grid."""
        count, height, width, _ = X.stored.shape
        images, corners = images_of(steps, RoIs, count), corners_of(steps, RoIs, self.spatial_scale)
        if self.aligned and not self.allow_inverted:
            steps.run(_require_ordered, corners, note=str(RoIs))
        table = steps.threads, self.pooled_h + self.pooled_w, greatest(height, width)
        taps = steps.scratch(table[:2], np.int64), steps.scratch(table, np.int64), steps.scratch(table, RoIs.dtype)
        grid = Grid(height, width, self.pooled_h, self.pooled_w, max(self.sampling_ratio, 0), self.aligned)
        return images, corners, *taps, grid


@kernel(fault="row {0} of {note} has a negative width or height")
def _require_ordered(corners: Rows) -> Fault:
    for box in range(len(corners)):
        if corners[box, 2] < corners[box, 0] or corners[box, 3] < corners[box, 1]:
            return box, 0
    return None


@inline
def find_taps(corners: Flat, grid: Grid, counts: Flat, pixels: Rows, weights: Rows) -> None:
    """Fill a table of taps for one box."""
    for line in range(grid.pooled_h + grid.pooled_w):
        if line < grid.pooled_h:
            low, high, size, bins, number = corners[1], corners[3], grid.height, grid.pooled_h, line
        else:
            low, high, size, bins, number = corners[0], corners[2], grid.width, grid.pooled_w, line - grid.pooled_h
        if grid.aligned:
            low, high = low - _HALF, high - _HALF
            if high < low and grid.sampling_ratio:  # the same samples as the upright box has, from the other end
                low, high, number = high, low, bins - 1 - number
        length = max(high - low, _ZERO if grid.aligned else _ONE) / np.float32(bins)
        begin = low + np.float32(number) * length
        counts[line] = _bin_taps(begin, length, size, grid.sampling_ratio, pixels[line], weights[line])


@inline
def _bin_taps(begin: Any, length: Any, size: int, sampling_ratio: int, pixels: Flat, weights: Flat) -> int:
    """The taps of one bin along one axis, and their number. A sample over a pixel away from the map counts as 0."""
    samples = np.float32(sampling_ratio) if sampling_ratio else np.ceil(length)
    step, first, tries = length / samples, _ZERO, sampling_ratio
    if not sampling_ratio and samples > 0:
        # These samples lie over half a pixel apart, so however large the box is, only so many can meet the map.
        first = max(np.floor((-_ONE - begin) / step) - _ONE, _ZERO)
        tries = int(min(max(samples - first, 0), 2 * size + 8))
    count = 0
    for sample in range(tries):
        place = begin + (first + np.float32(sample) + _HALF) * step
        if -1 <= place <= size:
            place = max(place, _ZERO)
            pixel = min(int(place), size - 1)
            share = place - np.float32(pixel) if pixel < size - 1 else _ZERO
            count = _add_tap(pixels, weights, count, pixel, (_ONE - share) / samples)
            if share:  # or an infinity would reach, as NaN, a bin that doesn't depend on it
                count = _add_tap(pixels, weights, count, pixel + 1, share / samples)
    return count


@inline
def _add_tap(pixels: Flat, weights: Flat, count: int, pixel: int, weight: Any) -> int:
    """Samples come in order, so a pixel that is already listed is one of the last two."""
    if count and pixel <= pixels[count - 1]:
        weights[count - 1 if pixel == pixels[count - 1] else max(count - 2, 0)] += weight
        return count
    pixels[count], weights[count] = pixel, weight
    return count + 1


@kernel(split="Y")
def _align(
    X: Rank4,
    Y: Rank4,
    images: Flat,
    corners: Rows,
    counts: Rows,
    pixels: Cube,
    weights: Cube,
    grid: Grid,
    start: int,
    stop: int,
    thread: int,
) -> None:
    for box in range(start, stop):
        find_taps(corners[box], grid, counts[thread], pixels[thread], weights[thread])
        for row in range(grid.pooled_h):
            blend_row(X, images[box], Y, box, row, counts[thread], pixels[thread], weights[thread])


@kernel(split="strips")
def _spread(
    dY: Rank4,
    dX: Rank4,
    images: Flat,
    corners: Rows,
    counts: Rows,
    pixels: Cube,
    weights: Cube,
    grid: Grid,
    strips: int,
    start: int,
    stop: int,
    thread: int,
) -> None:
    """Boxes overlap, so the threads share the channels, and each adds the boxes up in their order."""
    channels, count, pixel, weight = dX.shape[3], counts[thread], pixels[thread], weights[thread]
    for box in range(len(dY)):
        find_taps(corners[box], grid, count, pixel, weight)
        for cell in range(grid.pooled_h * grid.pooled_w):
            row, line = cell // grid.pooled_w, grid.pooled_h + cell % grid.pooled_w
            read = (box * grid.pooled_h * grid.pooled_w + cell) * channels
            for i in range(count[row]):
                for j in range(count[line]):
                    write = ((images[box] * grid.height + pixel[row, i]) * grid.width + pixel[line, j]) * channels
                    share = weight[row, i] * weight[line, j]
                    for c in range(start * LANES, stop * LANES, LANES):
                        left = channels - c
                        store(dX, write + c, load(dX, write + c, left) + share * load(dY, read + c, left), left)


@operator(
    images="X Y",
    samples=[
        Sample((2, 67, 6, 7), SAMPLE_ROIS, pooled_h=2, pooled_w=3),
        Sample((2, 6, 7, 3), SAMPLE_ROIS, pooled_w=2, sampling_ratio=2, aligned=1, spatial_scale=0.5, order="NHWC"),
        Sample((1, 2, 6, 7), SAMPLE_ROIS[:, 1:], pooled_h=3, aligned=1),
        Sample((2, 2, 6, 7), SAMPLE_ROIS[:0]),
        Sample(
            (2, 2, 6, 7), SAMPLE_ROIS[:, [0, 3, 2, 1, 4]], pooled_w=3, sampling_ratio=2, aligned=1, allow_inverted=1
        ),
        Refused((1, 2, 6, 7), SAMPLE_ROIS, says="out of range for the 1 images"),
        Refused((1, 2, 6, 7), np.array([[0, 0, np.nan, 1]], np.float32), says="NaN"),
        Refused((1, 2, 6, 7), np.array([[3, 0, 1, 1]], np.float32), aligned=1, says="negative width"),
        Refused((1, 2, 6, 7), (3, 6), says="Rotated"),
    ],
)
def RoIAlign(X: Spec, RoIs: Spec, *, sampling: Sampling, order: Order = "NCHW") -> Spec:
    """Each box, scaled by `spatial_scale`, as `pooled_h` by `pooled_w` means of bilinear samples of X.

    A row of RoIs is (image, x1, y1, x2, y2); with one image, the first column may be left out. A bin has
    `sampling_ratio` samples each way, or about one for each pixel if that isn't positive. `aligned` puts the pixels'
    centres at half coordinates, and lets a box be smaller than a pixel. It is then an error for a box to end before it
    starts, unless `allow_inverted` is set: it is mirrored, as in ONNX, or gives zeros if it has no `sampling_ratio`.
    """
    return sampling.pooled(X, RoIs, order)


@RoIAlign.lowering
def _(steps: Steps, X: Tensor, RoIs: Tensor, Y: Tensor, sampling: Sampling) -> None:
    geometry = sampling.geometry(steps, X, RoIs)
    if Y.size:
        steps.run(_align, X, Y, *geometry, cost=4 * Y.size)


@RoIAlign.in_numpy
def _(X: Array, RoIs: Array, sampling: Sampling, order: Order) -> Array:
    def matrix(low: float, high: float, bins: int, size: int) -> Array:
        length = (high - low if sampling.aligned else max(high - low, 1)) / bins
        samples = sampling.sampling_ratio if sampling.sampling_ratio > 0 else math.ceil(length)
        if samples <= 0:
            return np.zeros((bins, size))
        places = low - sampling.aligned / 2 + (np.arange(bins * samples)[:, None] + 0.5) * length / samples
        tents = np.maximum(1 - abs(places.clip(0, size - 1) - np.arange(size)), 0) * (places >= -1) * (places <= size)
        return np.asarray(tents.reshape(bins, samples, size).mean(axis=1))

    pooled = [
        matrix(y1, y2, sampling.pooled_h, image.shape[1]) @ image @ matrix(x1, x2, sampling.pooled_w, image.shape[2]).T
        for image, ((y1, y2), (x1, x2)) in rois_in_numpy(X, RoIs, sampling, order)
    ]
    return stacked_in_numpy(pooled, X, sampling, order)


RoIAlignGradient = gradient_operator(
    RoIAlign,
    reads="X RoIs dY",
    writes="dX",
    images="X dY dX",
    gradient=lambda g, RoIs, ddX: (None, None, g.RoIAlign(ddX, RoIs, inherit=True)),
)


@RoIAlignGradient.lowering
def _(steps: Steps, RoIs: Tensor, dY: Tensor, dX: Tensor, sampling: Sampling) -> None:
    geometry = sampling.geometry(steps, dX, RoIs)
    moves.fill(steps, dX, 0)
    if dY.size:
        steps.run(_spread, dY, dX, *geometry, -(-dX.stored.shape[3] // LANES), cost=4 * dY.size)
