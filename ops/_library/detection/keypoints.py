"""HeatmapMaxKeypoint: where each keypoint's heatmap peaks, to a fraction of a pixel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from netbrew.ops._library.detection._boxes import HALF
from netbrew.ops._library.detection._rois import SAMPLE_ROIS
from netbrew.ops.kit import (
    Array,
    Cube,
    Rank4,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    inline,
    kernel,
    no_gradient,
    operator,
)

LEAST_CURVATURE = 1e-4  # a fit whose curvature has a smaller determinant isn't trusted
MAX_STEP = 1.5  # pixels


@inline
def _neighbours(place: int, size: int) -> tuple[int, int]:
    """The places before and after this one. The map is mirrored at its edges."""
    return abs(place - 1), place + 1 if place + 1 < size else place - 1


@inline
def _refined(heat: Rows, row: int, column: int) -> tuple[Any, Any, Any]:
    """The step (dx, dy) to the top of a quadratic through the pixel and its neighbours, and the value there."""
    (up, down), (left, right) = _neighbours(row, heat.shape[0]), _neighbours(column, heat.shape[1])
    peak = heat[row, column]
    slope_x, slope_y = (heat[row, right] - heat[row, left]) / 2, (heat[down, column] - heat[up, column]) / 2
    xx, yy = heat[row, left] - 2 * peak + heat[row, right], heat[up, column] - 2 * peak + heat[down, column]
    xy = (heat[down, right] - heat[down, left] - heat[up, right] + heat[up, left]) / 4
    determinant = xx * yy - xy * xy
    if abs(determinant) < LEAST_CURVATURE:
        return 0.0, 0.0, np.float64(peak)
    dx, dy = (xy * slope_y - yy * slope_x) / determinant, (xy * slope_x - xx * slope_y) / determinant
    excess = max(max(abs(dx), abs(dy)) / MAX_STEP, 1)
    dx, dy = dx / excess, dy / excess
    return dx, dy, peak + slope_x * dx + slope_y * dy + (xx * dx * dx + yy * dy * dy) / 2 + xy * dx * dy


@kernel(split="heatmaps")
def _find_peaks(
    heatmaps: Rank4, boxes: Rows, keypoints: Cube, should_output_softmax: bool, start: int, stop: int
) -> None:
    _, kinds, height, width = heatmaps.shape
    for box in range(start, stop):
        x1, y1, x2, y2 = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
        for kind in range(kinds):
            heat, row, column = heatmaps[box, kind], 0, 0
            peak, total = heat[0, 0], 0.0
            for y, x in np.ndindex(height, width):
                if heat[y, x] > peak:
                    peak, row, column = heat[y, x], y, x
            for y, x in np.ndindex(height if should_output_softmax else 0, width):
                total += math.exp(heat[y, x] - peak)
            dx, dy, score = _refined(heat, row, column)
            keypoints[box, 0, kind] = x1 + (column + HALF + dx) * max(x2 - x1, 1) / width
            keypoints[box, 1, kind] = y1 + (row + HALF + dy) * max(y2 - y1, 1) / height
            keypoints[box, 2, kind] = score
            keypoints[box, 3, kind] = 1 / total if should_output_softmax else 0


@operator(
    outputs="keypoints",
    kernel=_find_peaks,
    gradient=no_gradient,
    samples=[
        Sample((4, 3, 5, 5), SAMPLE_ROIS[:, 1:], should_output_softmax=1),
        Sample((4, 2, 2, 3), SAMPLE_ROIS[:, 1:]),
        Sample(np.ones((1, 1, 3, 3), np.float32), SAMPLE_ROIS[:1, 1:]),
        Refused((4, 2, 1, 1), (4, 4), says="at least 2 by 2"),
    ],
)
def HeatmapMaxKeypoint(heatmaps: Spec, boxes: Spec, *, should_output_softmax: bool = False) -> Spec:
    """For heatmaps (R, K, H, W) that cover boxes (x1, y1, x2, y2): each peak's x, y, score and softmax, as (R, 4, K).

    The peak is that of a quadratic through the largest pixel and its neighbours. The softmax is 0 unless asked for.
    """
    heatmaps.require_rank(4, 4)
    count, kinds, height, width = heatmaps.shape
    if min(height, width) < 2:
        raise ShapeError(f"{heatmaps} must have at least 2 by 2 pixels")
    if boxes.ndim != 2 or boxes.shape[0] != count or boxes.shape[1] < 4:
        raise ShapeError(f"{boxes} must have a row of (x1, y1, x2, y2) for each of {heatmaps}")
    return heatmaps.like((count, 4, kinds))


@HeatmapMaxKeypoint.in_numpy
def _(heatmaps: Array, boxes: Array, should_output_softmax: bool) -> Array:
    keypoints = np.zeros((len(boxes), 4, heatmaps.shape[1]))
    for box, kind in np.ndindex(heatmaps.shape[:2]):
        heat = heatmaps[box, kind].astype(np.float64)
        row, column = np.unravel_index(heat.argmax(), heat.shape)
        near = np.pad(heat, 1, "reflect")[row : row + 3, column : column + 3]
        slope = np.array([near[1, 2] - near[1, 0], near[2, 1] - near[0, 1]]) / 2
        twist = np.diff(np.diff(near[::2, ::2]), axis=0).item() / 4
        curvature = np.array([[np.diff(near[1], 2).item(), twist], [twist, np.diff(near[:, 1], 2).item()]])
        step = np.linalg.solve(curvature, -slope) if abs(np.linalg.det(curvature)) >= LEAST_CURVATURE else np.zeros(2)
        step /= max(abs(step).max() / MAX_STEP, 1)
        corner, sides = boxes[box, :2], np.maximum(boxes[box, 2:4] - boxes[box, :2], 1)
        keypoints[box, :2, kind] = corner + (np.array([column, row]) + 0.5 + step) * sides / heat.shape[::-1]
        keypoints[box, 2, kind] = heat.max() + slope @ step + step @ curvature @ step / 2
        keypoints[box, 3, kind] = should_output_softmax * np.exp(heat.max()) / np.exp(heat).sum()
    return keypoints
