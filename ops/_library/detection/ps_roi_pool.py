"""PSRoIPool, R-FCN's position-sensitive pooling: each bin of a box is the mean of a channel of its own."""

from __future__ import annotations

from typing import Literal

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.detection._rois import SAMPLE_ROIS, Bins, corners_of, images_of, rois_in_numpy, rounded
from netbrew.ops.kit import (
    FLOATS,
    Array,
    Backward,
    Flat,
    OperatorError,
    Rank4,
    Ref,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    dtypes,
    gradient_operator,
    inline,
    kernel,
    operator,
)

_LEAST_SIDE = np.float32(0.1)


@kernel
def _cut_bins(corners: Rows, spans: Rank4, scale: float, height: int, width: int) -> None:
    """For each box, axis (x, then y) and bin: its first pixel, and the one after its last."""
    bins = spans.shape[2]
    for box, axis, number in np.ndindex(spans.shape[:3]):
        low = np.float32(rounded(corners[box, axis]) * scale)
        high = np.float32((rounded(corners[box, axis + 2]) + 1) * scale)
        step = np.float64(max(high - low, _LEAST_SIDE) / np.float32(bins))
        # Rounded to float32 once, as on a GPU, whether or not this CPU fuses the multiplication and the addition.
        edges = np.floor(np.float32(low + number * step)), np.ceil(np.float32(low + (number + 1) * step))
        for end in range(2):
            spans[box, axis, number, end] = min(edges[end], height if axis else width) if edges[end] > 0 else 0


@inline
def _window(spans: Rank4, box: int, channel: int) -> tuple[int, int, int, int]:
    """The top, bottom, left and right of the bin that reads this channel."""
    bins = spans.shape[2]
    row, column = channel // bins % bins, channel % bins
    return spans[box, 1, row, 0], spans[box, 1, row, 1], spans[box, 0, column, 0], spans[box, 0, column, 1]


@kernel(split="channels")
def _pool(X: Rank4, Y: Rows, sources: Rows, images: Flat, spans: Rank4, channels: int, start: int, stop: int) -> None:
    for channel in range(start, stop):
        for box in range(len(Y)):
            top, bottom, left, right = _window(spans, box, channel)
            total = 0.0
            for y in range(top, bottom):
                for x in range(left, right):
                    total += X[images[box], channel, y, x]
            Y[box, channel] = total / max((bottom - top) * (right - left), 1)
            sources[box, channel] = channel


@kernel(split="channels")
def _spread(dY: Rows, dX: Rank4, images: Flat, spans: Rank4, channels: int, start: int, stop: int) -> None:
    for channel in range(start, stop):
        for box in range(len(dY)):
            top, bottom, left, right = _window(spans, box, channel)
            share = dY[box, channel] / max((bottom - top) * (right - left), 1)
            for y in range(top, bottom):
                for x in range(left, right):
                    dX[images[box], channel, y, x] += share


def _bins_of(steps: Steps, X: Tensor, RoIs: Tensor, spatial_scale: float, group_size: int) -> tuple[Tensor, Tensor]:
    """Each box's image, and the spans of its bins."""
    images, spans = images_of(steps, RoIs, X.shape[0]), steps.scratch((RoIs.shape[0], 2, group_size, 2), np.int64)
    steps.run(_cut_bins, corners_of(steps, RoIs, 1.0), spans, spatial_scale, *X.shape[2:])
    return images, spans


@operator(
    outputs="Y mapping_channel",
    constants="mapping_channel",
    samples=[
        Sample((2, 18, 6, 7), SAMPLE_ROIS, group_size=3, output_dim=2),
        Sample((2, 4, 6, 7), SAMPLE_ROIS, group_size=2, spatial_scale=0.5),
        Sample((1, 3, 6, 7), SAMPLE_ROIS[:0], output_dim=3),
        Refused((2, 8, 6, 7), SAMPLE_ROIS, group_size=2, says="must have 4 channels"),
        Refused((2, 4, 6, 7), SAMPLE_ROIS, group_size=-2, says="group_size and output_dim must be positive"),
        Refused((1, 1, 6, 7), SAMPLE_ROIS, says="out of range for the 1 images"),
    ],
)
def PSRoIPool(
    X: Spec,
    RoIs: Spec,
    *,
    spatial_scale: float = 1.0,
    group_size: int = 1,
    output_dim: int = 1,
    order: Literal["NCHW"] = "NCHW",
) -> list[Spec]:
    """Each box as `output_dim` planes of `group_size` by `group_size` bins, each the mean of its own channel of X.

    RoIs is as for RoIAlign. A box is rounded to pixels, and then scaled by `spatial_scale`. An empty bin gives 0.
    `mapping_channel` has each bin's channel, which is its position within the box's output.
    """
    if min(group_size, output_dim) < 1:
        raise OperatorError(f"group_size and output_dim must be positive, not {group_size} and {output_dim}")
    boxes, channels, *grid = Bins(spatial_scale, group_size, group_size).pooled(X, RoIs, order).shape
    if channels != (needed := output_dim * group_size**2):
        raise ShapeError(f"{X} must have {needed} channels, for output_dim={output_dim} and group_size={group_size}")
    Y = X.like((boxes, output_dim, *grid))
    return [Y, Y.like(dtype=np.int32)]


@PSRoIPool.lowering
def _(
    steps: Steps, X: Tensor, RoIs: Tensor, Y: Tensor, mapping_channel: Tensor, spatial_scale: float, group_size: int
) -> None:
    images, spans = _bins_of(steps, X, RoIs, spatial_scale, group_size)
    steps.run(_pool, X, Y, mapping_channel, images, spans, X.shape[1], cost=32 * Y.size)


@PSRoIPool.in_numpy
def _(X: Array, RoIs: Array, spatial_scale: float, group_size: int, output_dim: int) -> list[Array]:
    def shares(corners: Array, size: int) -> Array:
        """Each pixel's weight in each bin, along one axis."""
        whole = np.trunc(corners + np.copysign(0.5, corners, dtype=np.float64)) + np.arange(2)
        low, high = (whole * np.float32(spatial_scale)).astype(np.float32)
        step = max(high - low, _LEAST_SIDE) / np.float32(group_size)
        edges = (low + np.arange(group_size + 1.0)[:, None] * step).astype(np.float32)
        inside = (np.arange(size) + 1 > edges[:-1]) & (np.arange(size) < edges[1:])
        return np.asarray(inside / inside.sum(axis=1, keepdims=True).clip(min=1))

    Y = np.zeros((len(RoIs), output_dim, group_size, group_size), X.dtype)
    for box, (image, (ys, xs)) in enumerate(rois_in_numpy(X, RoIs, Bins(), "NCHW")):
        planes = image.reshape(*Y.shape[1:], *image.shape[1:])
        Y[box] = np.einsum("dijyx,iy,jx->dij", planes, shares(ys, X.shape[2]), shares(xs, X.shape[3]))
    return [Y, np.broadcast_to(np.arange(X.shape[1]).reshape(Y.shape[1:]), Y.shape)]


def _lower_gradient(steps: Steps, RoIs: Tensor, dY: Tensor, dX: Tensor, spatial_scale: float, group_size: int) -> None:
    images, spans = _bins_of(steps, dX, RoIs, spatial_scale, group_size)
    moves.fill(steps, dX, 0)
    steps.run(_spread, dY, dX, images, spans, dX.shape[1], cost=32 * dY.size)


def _second_order(g: Backward, RoIs: Ref, ddX: Ref) -> list[Ref]:
    pooled, _ = g.PSRoIPool(ddX, RoIs, outputs=2, inherit=True)
    return [None, None, None, pooled]


gradient_operator(
    PSRoIPool,
    reads="X RoIs mapping_channel dY",
    writes="dX",
    types={"X RoIs dY": FLOATS, "mapping_channel": dtypes("int32")},
    lower=_lower_gradient,
    gradient=_second_order,
)
