"""What the operators that read regions of interest share: their shapes, and the checks of the data in them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew.ops._library.shape.pixels import Order
from netbrew.ops.kit import Array, Fault, Flat, OperatorError, Rows, ShapeError, Spec, Steps, Tensor, inline, kernel

_FAR = 2.0**60  # corners stop here, so that a box's size is finite in float32


@dataclass(frozen=True)
class Bins:
    """Each box is scaled by `spatial_scale`, and cut into `pooled_h` by `pooled_w` bins."""

    spatial_scale: float = 1.0
    pooled_h: int = 1
    pooled_w: int = 1

    def pooled(self, X: Spec, RoIs: Spec, order: Order) -> Spec:
        """The spec of one image of bins for each box."""
        X.require_rank(4, 4)
        require_rois(RoIs)
        if min(self.pooled_h, self.pooled_w) < 1:
            raise OperatorError(f"pooled_h and pooled_w must be positive, not {self.pooled_h} and {self.pooled_w}")
        if not 0 < self.spatial_scale < math.inf:
            raise OperatorError(f"spatial_scale must be positive and finite, not {self.spatial_scale}")
        sizes = dict(zip(order, X.shape, strict=True))
        if not sizes["H"] * sizes["W"]:
            raise ShapeError(f"{X} has no pixels")
        if RoIs.shape[1] == 4 and sizes["N"] != 1:
            raise ShapeError(f"{RoIs} has no column that says in which image of {X} a box lies")
        return X.like((sizes | {"N": RoIs.shape[0], "H": self.pooled_h, "W": self.pooled_w}).values())


def require_rois(RoIs: Spec, numbers: int = 4) -> None:
    """Raise unless each row is a box of that many numbers, perhaps after its image's index."""
    RoIs.require_rank(2, 2)
    if RoIs.shape[1] not in (numbers, numbers + 1):
        hint = "Rotated boxes aren't supported here." if RoIs.shape[1] == 6 else ""
        raise ShapeError(f"{RoIs} must have {numbers} columns, or {numbers + 1} with the image's index first", hint)


def images_of(steps: Steps, RoIs: Tensor, count: int, numbers: int = 4) -> Tensor:
    """Each box's image, as int64. The run fails unless that is one of the `count` images."""
    images = steps.scratch(RoIs.shape[:1], np.int64)
    steps.run(_read_images, RoIs, images, count, RoIs.shape[1] > numbers)
    return images


def corners_of(steps: Steps, RoIs: Tensor, scale: float) -> Tensor:
    """Each box's x1, y1, x2 and y2 on the feature map. The run fails unless they are finite."""
    corners = steps.scratch((RoIs.shape[0], 4), RoIs.dtype)
    steps.run(_scale_corners, RoIs, corners, scale)
    return corners


@inline
def rounded(value: Any) -> Any:
    """The nearest whole number. Halves go away from zero."""
    return np.copysign(np.floor(abs(np.float64(value)) + 0.5), value)


@kernel(fault="row {0} of {RoIs} has an image index that is out of range for the {count} images")
def _read_images(RoIs: Rows, images: Flat, count: int, indexed: bool) -> Fault:
    for box in range(len(RoIs)):
        image = RoIs[box, 0] if indexed else 0
        if not 0 <= image < count:
            return box, 0
        images[box] = image
    return None


@kernel(fault="row {0} of {RoIs} holds NaN or an infinity")
def _scale_corners(RoIs: Rows, corners: Rows, scale: float) -> Fault:
    for box in range(len(RoIs)):
        for side in range(4):
            corner = RoIs[box, RoIs.shape[1] - 4 + side]
            if not math.isfinite(corner):
                return box, 0
            corners[box, side] = min(max(corner * scale, -_FAR), _FAR)
    return None


def rois_in_numpy(X: Array, RoIs: Array, bins: Bins, order: Order) -> list[tuple[Array, Array]]:
    """For the references: each box's image as (C, H, W), and its corners as [[y1, y2], [x1, x2]]."""
    images = X if order == "NCHW" else np.moveaxis(X, -1, 1)
    return [
        (images[int(row[0]) if len(row) == 5 else 0], row[-4:].reshape(2, 2).T[::-1] * bins.spatial_scale)
        for row in RoIs
    ]


def stacked_in_numpy(pooled: list[Array], X: Array, bins: Bins, order: Order) -> Array:
    """For the references: the boxes' (C, h, w) results as one tensor in the given order."""
    Y = np.reshape(pooled, (len(pooled), X.shape[order.index("C")], bins.pooled_h, bins.pooled_w))
    return Y if order == "NCHW" else np.moveaxis(Y, 1, -1)


# For the samples: boxes inside, across the edge of and outside two images of about 6 by 7.
SAMPLE_ROIS = np.array(
    [[1, 0.6, 1.2, 5.3, 4.7], [0, -2.4, -1.7, 9.1, 3.2], [1, 2.2, 2.3, 2.4, 2.9], [0, 30, 30, 41, 37]], np.float32
)
