"""Pooling over boxes, and choosing among them."""

from __future__ import annotations

from typing import Any, Literal

from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import INT64, Value, constant


@rule()
def RoiAlign(
    op: Builder,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "output_half_pixel",
) -> Any:
    images = op.onnx.Unsqueeze(op.cast(batch_indices, rois.dtype), [1])
    is_aligned = coordinate_transformation_mode == "half_pixel" or None
    return op.RoIAlign(
        x,
        op.onnx.Concat(images, rois, axis=1),
        pooled_h=output_height,
        pooled_w=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
        aligned=is_aligned,
        allow_inverted=is_aligned,
    )


@rule()
def MaxRoiPool(op: Builder, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float) -> Any:
    height, width = pooled_shape
    return op.RoIPool(x, rois, outputs=1, pooled_h=height, pooled_w=width, spatial_scale=spatial_scale, is_test=1)[0]


@rule()
def NonMaxSuppression(
    op: Builder,
    boxes: Value,
    scores: Value,
    limit: Value | None,
    iou_threshold: Value | None,
    score_threshold: Value | None,
    *,
    center_point_box: Flag,
) -> Any:
    settings = limit or constant(0, INT64), iou_threshold or constant(0, boxes.dtype), score_threshold
    result = op.NonMaxSuppression(boxes, scores, *settings, center_point_box=center_point_box or None, dtype=INT64)
    result.dims = None, 3
    return result
