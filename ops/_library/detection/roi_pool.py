"""RoIPool: the largest pixel in each bin of each box."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.detection._rois import (
    SAMPLE_ROIS,
    Bins,
    corners_of,
    images_of,
    rois_in_numpy,
    rounded,
    stacked_in_numpy,
)
from netbrew.ops._library.shape.pixels import Order
from netbrew.ops.kit import (
    FLOATS,
    Array,
    Backward,
    Flat,
    Rank4,
    Ref,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    check_indices,
    dtypes,
    gradient_operator,
    inline,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, load, splat, store, where

_NOWHERE = -1  # the argmax of an empty bin
_INT32 = dtypes("int32")


@inline
def _span(low: Any, high: Any, number: int, bins: int, size: int) -> tuple[int, int]:
    """The pixels of one bin along one axis. Its edges are worked out in float32, as in Caffe2."""
    first = rounded(low)
    length = np.float32(max(rounded(high) - first + 1, 1)) / np.float32(bins)
    begin, end = first + np.floor(np.float32(number) * length), first + np.ceil(np.float32(number + 1) * length)
    return int(min(max(begin, 0), size)), int(min(max(end, 0), size))


@kernel(split="Y")
def _pool(X: Rank4, Y: Rank4, argmaxes: Flat, images: Flat, corners: Rows, start: int, stop: int) -> None:
    (_, height, width, channels), (_, pooled_h, pooled_w, _) = X.shape, Y.shape
    for cell in range(start * pooled_h * pooled_w, stop * pooled_h * pooled_w):
        box = cell // (pooled_h * pooled_w)
        top, bottom = _span(corners[box, 1], corners[box, 3], cell // pooled_w % pooled_h, pooled_h, height)
        first, last = _span(corners[box, 0], corners[box, 2], cell % pooled_w, pooled_w, width)
        empty = top >= bottom or first >= last
        for channel in range(0, channels, LANES):
            left = channels - channel
            best = splat(0 if empty else -np.inf, X)
            place = splat(_NOWHERE if empty else top * width + first, np.int32)
            for row in range(top, bottom):
                for pixel in range(row * width + first, row * width + last):
                    x = load(X, (images[box] * height * width + pixel) * channels + channel, left)
                    better = (x > best) | (x != x)
                    best, place = where(better, x, best), where(better, pixel, place)
            store(Y, cell * channels + channel, best, left)
            if len(argmaxes):
                store(argmaxes, cell * channels + channel, place, left)


@operator(
    outputs="Y argmaxes?",
    images="X Y argmaxes",
    constants="argmaxes",
    samples=[
        Sample((2, 19, 6, 7), SAMPLE_ROIS, pooled_h=2, pooled_w=3, outputs=2),
        Sample((2, 6, 7, 3), SAMPLE_ROIS, pooled_w=2, spatial_scale=0.5, order="NHWC", is_test=1),
        Sample((2, 2, 6, 7), SAMPLE_ROIS[:0], outputs=2),
        Refused((1, 2, 6, 7), SAMPLE_ROIS, says="out of range for the 1 images"),
    ],
)
def RoIPool(X: Spec, RoIs: Spec, *, bins: Bins, order: Order = "NCHW") -> list[Spec]:
    """Each box, scaled by `spatial_scale` and rounded to pixels, as `pooled_h` by `pooled_w` maxima of X.

    RoIs is as for RoIAlign. `argmaxes` has each maximum's `row * width + column`. An empty bin gives 0 and -1.
    """
    Y = bins.pooled(X, RoIs, order)
    return [Y, Y.like(dtype=np.int32)]


@RoIPool.lowering
def _(steps: Steps, X: Tensor, RoIs: Tensor, Y: Tensor, argmaxes: Tensor, bins: Bins) -> None:
    images, corners = images_of(steps, RoIs, X.shape[0]), corners_of(steps, RoIs, bins.spatial_scale)
    if Y.size:
        steps.run(_pool, X, Y, argmaxes if argmaxes.wanted else np.empty(0, np.int32), images, corners, cost=8 * Y.size)


@RoIPool.in_numpy
def _(X: Array, RoIs: Array, bins: Bins, order: Order) -> list[Array]:
    def members(low: float, high: float, count: int, size: int) -> Array:
        """Which pixels lie in each bin."""
        first, last = (np.trunc(corner + np.copysign(0.5, corner)) for corner in (low, high))
        edges = np.arange(count + 1, dtype=np.float32)[:, None] * (np.float32(max(last - first + 1, 1)) / count)
        return np.asarray((np.arange(size) - first >= np.floor(edges[:-1])) & (np.arange(size) - first < edges[1:]))

    maxima, places = [], []
    for image, ((y1, y2), (x1, x2)) in rois_in_numpy(X, RoIs, bins, order):
        rows, columns = members(y1, y2, bins.pooled_h, image.shape[1]), members(x1, x2, bins.pooled_w, image.shape[2])
        inside = np.kron(rows, columns)  # by bin and pixel
        seen = np.where(inside, image.reshape(len(image), 1, -1), -np.inf)
        maxima.append(np.where(inside.any(axis=1), seen.max(axis=2), 0))
        places.append(np.where(inside.any(axis=1), seen.argmax(axis=2), _NOWHERE))
    return [stacked_in_numpy(each, X, bins, order) for each in (maxima, places)]


@kernel(split="strips")
def _exchange(
    full: Rank4, pooled: Rank4, argmaxes: Rank4, images: Flat, scatter: bool, strips: int, start: int, stop: int
) -> None:
    """Add `pooled` to `full` at the argmaxes, or read it from there. Boxes overlap, so threads share the channels."""
    width, channels = full.shape[2:]
    for box, row, column in np.ndindex(pooled.shape[:3]):
        for channel in range(start * LANES, min(stop * LANES, channels)):
            pixel = argmaxes[box, row, column, channel]
            place = images[box], pixel // width, pixel % width, channel
            if not scatter:
                pooled[box, row, column, channel] = 0 if pixel == _NOWHERE else full[place]
            elif pixel != _NOWHERE:
                full[place] += pooled[box, row, column, channel]


def _lower_exchange(steps: Steps, full: Tensor, RoIs: Tensor, argmaxes: Tensor, pooled: Tensor, scatter: bool) -> None:
    count, height, width, channels = full.stored.shape
    images = images_of(steps, RoIs, count)
    check_indices(steps, argmaxes.reshape(-1), height * width, f"pixels of {full}", low=_NOWHERE)
    if scatter:
        moves.fill(steps, full, 0)
    steps.run(_exchange, full, pooled, argmaxes, images, scatter, -(-channels // LANES), cost=8 * pooled.size)


RoIPoolGradient = gradient_operator(
    RoIPool,
    reads="X RoIs argmaxes dY",
    writes="dX",
    types={"X RoIs dY": FLOATS, "argmaxes": _INT32},
    images="X argmaxes dY dX",
    lower=lambda steps, RoIs, argmaxes, dY, dX: _lower_exchange(steps, dX, RoIs, argmaxes, dY, scatter=True),
    gradient=lambda g, RoIs, argmaxes, ddX: (*[None] * 3, g.RoIPoolGradientGradient(ddX, RoIs, argmaxes, inherit=True)),
)


@RoIPool.differentiate
def _(g: Backward, X: Ref, RoIs: Ref, argmaxes: Ref, dY: Ref) -> Ref:
    if argmaxes is None:  # as in a net that was saved for inference
        _, argmaxes = g.RoIPool(X, RoIs, outputs=2, inherit=True, is_test=0)
    return g.emit(f"{g.forward.type}Gradient", X, RoIs, argmaxes, dY, inherit=True)


# Detectron's name for it. Its builder gives it RoIAlign's arguments.
RoIPool.alias("RoIPoolF", ignores="sampling_ratio")
RoIPoolGradient.alias("RoIPoolFGradient", ignores="sampling_ratio")


@operator(
    types={"X RoIs": FLOATS, "argmaxes": _INT32},
    images="X argmaxes Y",
    lower=lambda steps, X, RoIs, argmaxes, Y: _lower_exchange(steps, X, RoIs, argmaxes, Y, scatter=False),
    gradient=lambda g, X, RoIs, argmaxes, dY: g.RoIPoolGradient(X, RoIs, argmaxes, dY, inherit=True),
)
def RoIPoolGradientGradient(X: Spec, RoIs: Spec, argmaxes: Spec, *, bins: Bins, order: Order = "NCHW") -> Spec:
    """The gradient of RoIPoolGradient: the pixels of X at `argmaxes`."""
    Y = bins.pooled(X, RoIs, order)
    argmaxes.require_shape(Y.shape, "to match the output of RoIPool")
    return Y
