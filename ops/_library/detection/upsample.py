"""Bilinear resizing."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.detection._taps import blend_row
from netbrew.ops._library.shape.pixels import Order, Scales, resize_gradient
from netbrew.ops.kit import (
    FLOATS,
    Array,
    Flat,
    Rank4,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
    require_fit,
)


@kernel(split="work")
def _resample(X: Rank4, Y: Rank4, counts: Flat, pixels: Rows, weights: Rows, work: int, start: int, stop: int) -> None:
    for item in range(start, stop):
        image, row = divmod(item, Y.shape[1])
        blend_row(X, image, Y, image, row, counts, pixels, weights)


def _links(size: int, resized: int) -> tuple[Array, Array, Array]:
    """Along one axis, up to two entries for each output pixel: its number, an input pixel's, and that one's weight."""
    places = np.arange(resized, dtype=np.float32) * np.float32((size - 1) / max(resized - 1, 1))
    low = places.astype(np.int64).clip(max=size - 1)
    share = places - low
    neighbours = np.stack([low, (low + 1).clip(max=size - 1)], axis=1)
    weights = np.stack([1 - share, share], axis=1)
    used = weights != 0  # or an infinity would reach, as NaN, outputs that don't depend on it
    return used.nonzero()[0], neighbours[used], weights[used]


def _lower_resample(steps: Steps, source: Tensor, target: Tensor, backward: bool) -> None:
    """The gradient follows the same links from their other end."""
    if not (source.size and target.size):
        moves.fill(steps, target, 0)
        return
    (_, *plane, _), (images, height, width, _) = source.stored.shape, target.stored.shape
    require_fit(64 * (sum(plane) + height + width), "the table of weights")
    axes = []
    for size, length, first_line in zip(plane, (height, width), (0, height), strict=True):
        outputs, inputs, weights = _links(length, size) if backward else _links(size, length)
        axes.append((inputs + first_line, outputs, weights) if backward else (outputs + first_line, inputs, weights))
    lines, pixels, weights = map(np.concatenate, zip(*axes, strict=True))

    counts = np.bincount(lines, minlength=height + width)
    used, by_line = np.arange(counts.max()) < counts[:, None], np.argsort(lines, kind="stable")
    pixel_table, weight_table = np.zeros(used.shape, np.int64), np.zeros(used.shape, source.dtype)
    pixel_table[used], weight_table[used] = pixels[by_line], weights[by_line]
    steps.run(_resample, source, target, counts, pixel_table, weight_table, images * height)


@operator(
    types={"X": FLOATS, "scales": FLOATS},
    lower=lambda steps, X, Y: _lower_resample(steps, X, Y, backward=False),
    images="X Y",
    samples=[
        Sample((2, 67, 2, 3), height_scale=2.0, width_scale=1.5),
        Sample((1, 5, 1, 2), np.array([0.7, 2.3], np.float32), order="NHWC"),
        Sample((1, 2, 3, 2), height_scale=0.4),
        Sample((1, 2, 2, 2), width_scale=0.1),
        Refused((1, 1, 2, 2), width_scale=0.0, says="positive"),
    ],
)
def UpsampleBilinear(X: Spec, scales: Spec | None = None, *, factors: Scales, order: Order = "NCHW") -> Spec:
    """Images resized bilinearly, corner pixel to corner pixel. The input `scales` is as for ResizeNearest."""
    return factors.unless(scales).resized(X, order)


@UpsampleBilinear.in_numpy
def _(X: Array, scales: Array | None, factors: Scales, order: Order) -> Array:
    both = (factors.height_scale, factors.width_scale) if scales is None else scales
    for axis, scale in zip(map(order.index, "HW"), both, strict=True):
        size = X.shape[axis]
        tents = np.maximum(1 - abs(np.linspace(0, size - 1, int(size * scale))[:, None] - np.arange(size)), 0)
        X = np.moveaxis(np.tensordot(tents, X, (1, axis)), 0, axis)
    return X


resize_gradient(UpsampleBilinear, lambda steps, dY, dX: _lower_resample(steps, dY, dX, backward=True))
