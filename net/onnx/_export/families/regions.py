"""The detection operators that read images: pooling over boxes, upsampling, and keypoints."""

from __future__ import annotations

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.shape import image_scales
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import LEAST_CURVATURE, MAX_STEP, Bins, Sampling, Scales
from netbrew.ops._schema import is_same

rule("BatchPermutation")(lambda g, X, indices: g.Gather(X, indices))


def split_rois(g: Builder, rois: Value) -> tuple[Value, Value]:
    """Each box's image and its corners. Without a column for it, the image is the first."""
    rois.require_rank(2)
    if is_same(rois.dims[1], 5):
        return g.cast(g.pick(rois, 1, 0), np.int64), g.slice(rois, 1, 1)
    images = g.pick(g.Pad(rois, [5 - rois.size(1), 0], None, [1], dims=[rois.dims[0], 5]), 1, 0)
    return g.cast(images, np.int64), g.reshape(g.slice(rois, 1, -4), [rois.size(0), 4])


@rule("RoIAlign", ignores="allow_inverted")  # without it, such a box is only an error
def roi_align(g: Builder, X: Value, RoIs: Value, sampling: Sampling, order: str) -> Value:
    images, corners = split_rois(g, RoIs)
    Y = g.RoiAlign(
        g.to_nchw(X, order),
        corners,
        images,
        output_height=sampling.pooled_h,
        output_width=sampling.pooled_w,
        sampling_ratio=max(sampling.sampling_ratio, 0),
        spatial_scale=sampling.spatial_scale,
        coordinate_transformation_mode="half_pixel" if sampling.aligned else "output_half_pixel",
    )
    return g.from_nchw(Y, order)


@rule("RoIPool RoIPoolF")
def roi_pool(g: Builder, X: Value, RoIs: Value, bins: Bins, order: str) -> Value:
    images, corners = split_rois(g, RoIs)
    rois = g.Concat(g.widen(g.cast(images, RoIs.dtype), 2), corners, axis=1)
    Y = g.MaxRoiPool(
        g.to_nchw(X, order), rois, pooled_shape=[bins.pooled_h, bins.pooled_w], spatial_scale=bins.spatial_scale
    )
    return g.from_nchw(Y, order)


@rule("UpsampleBilinear")
def upsample_bilinear(g: Builder, X: Value, scales: Value | None, factors: Scales, order: str) -> Value:
    """It is given the sizes, as from scales ONNX would align the corners of the unrounded size."""
    X = g.to_nchw(X, order)
    sizes = g.cast(g.cast(g.vector(X.sizes[2:]), np.float32) * image_scales(g, scales, factors, []), np.int64)
    how = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    Y = g.Resize(X, None, None, g.Concat(X.sizes[:2], sizes, axis=0), dims=[*X.dims[:2], None, None], **how)
    return g.from_nchw(Y, order)


@rule("HeatmapMaxKeypoint")
def heatmap_max_keypoint(g: Builder, heatmaps: Value, boxes: Value, should_output_softmax: bool) -> Value:
    """One Newton step from each map's largest pixel, on the parabola through its neighbours."""
    heatmaps.require_rank(4)
    count, keypoints, height, width = heatmaps.sizes
    maps = g.reshape(heatmaps, [count, keypoints, height * width])
    best = g.ArgMax(maps, axis=2)
    row, column = best // width, g.Mod(best, width)

    def near(down: int, right: int) -> Value:
        """Beyond the edge lies the mirror image."""
        y, x = (last - g.Abs(last - g.Abs(at)) for at, last in ((row + down, height - 1), (column + right, width - 1)))
        return g.GatherElements(maps, y * width + x, axis=2)

    peak, left, right, up, down = near(0, 0), near(0, -1), near(0, 1), near(-1, 0), near(1, 0)
    slope_x, slope_y = (right - left) / 2, (down - up) / 2
    dxx, dyy = right + left - 2 * peak, down + up - 2 * peak
    dxy = (near(1, 1) - near(1, -1) - near(-1, 1) + near(-1, -1)) / 4
    determinant = dxx * dyy - dxy * dxy
    dx, dy = (
        g.Where(g.Abs(determinant) >= float(LEAST_CURVATURE), each / determinant, 0)
        for each in (dxy * slope_y - dyy * slope_x, dxy * slope_x - dxx * slope_y)
    )
    excess = g.Max(g.Max(g.Abs(dx), g.Abs(dy)) / float(MAX_STEP), 1)
    dx, dy = dx / excess, dy / excess

    places = []
    for axis, (pixel, step, size) in enumerate([(column, dx, width), (row, dy, height)]):
        low, high = (g.widen(g.pick(boxes, 1, side), 3) for side in (axis, axis + 2))
        places.append(low + (g.cast(pixel, maps.dtype) + 0.5 + step) * g.Max(high - low, 1) / g.cast(size, maps.dtype))
    score = peak + slope_x * dx + slope_y * dy + (dxx * dx * dx + dyy * dy * dy) / 2 + dxy * dx * dy
    share = 1 / g.ReduceSum(g.Exp(maps - peak), [2]) if should_output_softmax else g.fill(peak.sizes, 0, maps.dtype)
    return g.transpose(g.Concat(*places, score, share, axis=2), [0, 2, 1])
