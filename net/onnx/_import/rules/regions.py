"""Pooling over boxes."""

from __future__ import annotations

from typing import Any, Literal

from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import rule
from netbrew.net.onnx._import.values import Value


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
