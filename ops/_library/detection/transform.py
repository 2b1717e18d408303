"""BBoxTransform: boxes refined by the deltas that a box head predicts for each class."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew.ops._library.detection._boxes import HALF, MAX_GROWTH, clipped, decoded, decoded_in_numpy, moved
from netbrew.ops._library.detection._rois import SAMPLE_ROIS, images_of, require_rois
from netbrew.ops.kit import (
    Array,
    Cube,
    Flat,
    OperatorError,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    inline,
    kernel,
    no_gradient,
    operator,
)

_INFO = np.array([[9, 12, 1], [14, 11, 1.5]], np.float32)
_TILTED = np.array([[0, 4, 5, 6, 3, 0], [1, 7, 2, 9, 4, 80], [1, 1, 9, 5, 8, -85]], np.float32)
_DEGREES = np.float32(180 / math.pi)


@dataclass(frozen=True)
class Rotation:
    rotated: bool = False
    angle_bound_on: bool = True
    angle_bound_lo: int = -90
    angle_bound_hi: int = 90
    clip_angle_thresh: float = 1.0

    @property
    def numbers(self) -> int:
        """How many numbers a box has."""
        return 5 if self.rotated else 4

    @property
    def bounds(self) -> tuple[float, float]:
        return (self.angle_bound_lo, self.angle_bound_hi) if self.angle_bound_on else (-math.inf, math.inf)


@inline
def _bounded(angle: Any, lowest: Any, highest: Any) -> Any:
    if angle < lowest:
        return angle + (highest - lowest)
    return angle - (highest - lowest) if angle > highest else angle


@inline
def _decoded_rotated(box: Any, shift: Any, growth: Any, size: Any, extra: Any, clip: bool) -> tuple[Any, Any]:
    """The new centre and length, for the old pair in `box`."""
    centre, length = moved(box[0], box[1], shift, growth)
    if not clip:
        return centre, length
    reach = HALF * (length - extra)
    low, high = clipped(centre - reach, size - extra), clipped(centre + reach, size - extra)
    return HALF * (low + high), high - low + extra


@kernel(split="rois")
def _refine(
    rois: Rows,
    deltas: Cube,
    im_info: Rows,
    boxes: Cube,
    images: Flat,
    weights: Flat,
    apply_scale: bool,
    extra: float,
    lowest: float,
    highest: float,
    upright: float,
    start: int,
    stop: int,
) -> None:
    """Move each box by its deltas, and clip it.

    A rotated box is clipped only if it is within `upright` degrees of level.
    """
    numbers = deltas.shape[2]
    for row in range(start, stop):
        roi, info = rois[row, rois.shape[1] - numbers :], im_info[images[row]]
        scale, factor = info[2], info[2] if apply_scale else np.float32(1)
        sizes = np.trunc(info[1] / scale + HALF), np.trunc(info[0] / scale + HALF)  # before the image was scaled
        for kind in range(deltas.shape[1]):
            delta, box = deltas[row, kind], boxes[row, kind]
            if numbers == 5:
                box[4] = _bounded(roi[4] + delta[4] * _DEGREES, lowest, highest)
            for axis, size in enumerate(sizes):
                old = roi[axis] / scale, roi[axis + 2] / scale
                shift, growth = delta[axis] / weights[axis], delta[axis + 2] / weights[axis + 2]
                if numbers == 5:
                    new = _decoded_rotated(old, shift, growth, size, extra, abs(box[4]) <= upright)
                else:
                    new = decoded(old[0], old[1], shift, growth, size, extra)
                box[axis], box[axis + 2] = new[0] * factor, new[1] * factor


@kernel
def _count_by_image(images: Flat, counts: Flat) -> None:
    for image in range(len(counts)):
        counts[image] = 0
    for image in images:
        counts[image] += 1


@operator(
    outputs="boxes roi_batch_splits?",
    gradient=no_gradient,
    ignores="correct_transform_coords",
    samples=[
        Sample(SAMPLE_ROIS, (4, 12), _INFO, weights=[10.0, 10.0, 5.0, 5.0], outputs=2),
        Sample(SAMPLE_ROIS[:, 1:], (4, 4), _INFO[1:], apply_scale=0, legacy_plus_one=0),
        Sample(_TILTED, (3, 10), _INFO, rotated=1, clip_angle_thresh=45.0),
        Sample((0, 5), (0, 8), _INFO, outputs=2),
        Refused(SAMPLE_ROIS, (4, 4), _INFO[:1], says="out of range for the 1 images"),
        Refused(SAMPLE_ROIS, (4, 6), _INFO, says="4 columns for each class"),
    ],
)
def BBoxTransform(
    rois: Spec,
    deltas: Spec,
    im_info: Spec,
    *,
    weights: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0),
    apply_scale: bool = True,
    legacy_plus_one: bool = True,
    rotation: Rotation,
) -> list[Spec]:
    """Each box moved by each class's (dx, dy, dw, dh) over `weights` and clipped, and each image's number of boxes.

    `rois` is as for RoIAlign, and `im_info` as for GenerateProposals. The results are for the image before it was
    scaled, unless `apply_scale`. With `rotated`, a box is (x, y, width, height, degrees), and has five deltas.
    """
    require_rois(rois, rotation.numbers)
    if deltas.ndim != 2 or deltas.shape[0] != rois.shape[0] or deltas.shape[1] % rotation.numbers:
        raise ShapeError(f"{deltas} must have a row for each of {rois}, and {rotation.numbers} columns for each class")
    if im_info.shape[1:] != (3,):
        raise ShapeError(f"{im_info} must have a row of height, width and scale for each image")
    if rois.shape[1] == rotation.numbers:
        im_info.require_shape((1, 3), f"as {rois} has no column for the image")
    if len(weights) != 4:
        raise OperatorError(f"weights must have 4 numbers, not {list(weights)}")
    period = rotation.angle_bound_hi - rotation.angle_bound_lo
    if rotation.rotated and rotation.angle_bound_on and (period <= 0 or period % 180):
        raise OperatorError(f"angle_bound_hi must lie a multiple of 180 above angle_bound_lo, not {period}")
    return [deltas.like(), deltas.like(im_info.shape[:1])]


@BBoxTransform.lowering
def _(
    steps: Steps,
    rois: Tensor,
    deltas: Tensor,
    im_info: Tensor,
    boxes: Tensor,
    roi_batch_splits: Tensor,
    weights: tuple[float, ...],
    apply_scale: bool,
    legacy_plus_one: bool,
    rotation: Rotation,
) -> None:
    images = images_of(steps, rois, im_info.shape[0], rotation.numbers)
    shape = rois.shape[0], deltas.shape[1] // rotation.numbers, rotation.numbers
    tensors = rois, deltas.reshape(*shape), im_info, boxes.reshape(*shape), images, np.array(weights, rois.dtype)
    angles = *rotation.bounds, rotation.clip_angle_thresh
    steps.run(_refine, *tensors, apply_scale, legacy_plus_one, *angles, cost=16 * boxes.size)
    if roi_batch_splits.wanted:
        steps.run(_count_by_image, images, roi_batch_splits)


@BBoxTransform.in_numpy
def _(
    rois: Array,
    deltas: Array,
    im_info: Array,
    weights: tuple[float, ...],
    apply_scale: bool,
    legacy_plus_one: bool,
    rotation: Rotation,
) -> list[Array]:
    numbers = rotation.numbers
    images = rois[:, 0].astype(int) if rois.shape[1] > numbers else np.zeros(len(rois), int)
    info, given = im_info[images, None], rois[:, None, -numbers:]
    changes = deltas.reshape(len(rois), deltas.shape[1] // numbers, numbers)
    scale, factor = info[..., 2:], info[..., 2:] if apply_scale else 1
    old, change, sizes = given[..., :4] / scale, changes[..., :4] / weights, np.trunc(info[..., 1::-1] / scale + 0.5)
    if rotation.rotated:
        angles, (lowest, highest) = given[..., 4:] + np.degrees(changes[..., 4:]), rotation.bounds
        angles += np.select([angles < lowest, angles > highest], [highest - lowest, lowest - highest])
        centres = old[..., :2] + change[..., :2] * old[..., 2:]
        lengths = old[..., 2:] * np.exp(np.minimum(change[..., 2:], MAX_GROWTH))
        most = np.maximum(sizes - legacy_plus_one, 0)
        low, high = ((centres + s * (lengths - legacy_plus_one)).clip(0, most) for s in (-0.5, 0.5))
        inside = np.concatenate([(low + high) / 2, high - low + legacy_plus_one], axis=-1)
        new = np.where(abs(angles) <= rotation.clip_angle_thresh, inside, np.concatenate([centres, lengths], axis=-1))
        boxes = np.concatenate([new * factor, angles], axis=-1)
    else:
        boxes = decoded_in_numpy(old, change, sizes, legacy_plus_one) * factor
    return [boxes.reshape(deltas.shape), np.bincount(images, minlength=len(im_info))]
