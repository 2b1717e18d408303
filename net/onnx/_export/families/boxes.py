"""The detection operators that move, rank and suppress boxes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.regions import split_rois
from netbrew.net.onnx._export.families.sparse import counts_by_id
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Integer, Value
from netbrew.ops._library import (
    LEVEL_SLACK,
    MAX_GROWTH,
    Collecting,
    Distributing,
    ProposalArgs,
    Rotation,
    Selecting,
    Suppression,
)
from netbrew.ops._schema import is_same

_GONE = -np.inf  # the score of a box that is out of the running


def _halves(g: Builder, boxes: Value) -> tuple[Value, Value]:
    return g.slice(boxes, -1, 0, 2), g.slice(boxes, -1, 2, 4)


def _decoded(g: Builder, boxes: Value, deltas: Value, sizes: Value, extra: int) -> Value:
    """Boxes (x1, y1, x2, y2), moved by deltas (dx, dy, dw, dh) and clipped to the image's (width, height)."""
    (low, high), (shift, growth) = _halves(g, boxes), _halves(g, deltas)
    lengths = high - low + extra
    centres = low + 0.5 * lengths + shift * lengths
    halves = 0.5 * (lengths * g.Exp(g.Min(growth, float(MAX_GROWTH))))
    ends = centres - halves, centres + halves - extra
    return g.Concat(*(g.Max(g.Min(end, sizes - extra), 0) for end in ends), axis=-1)


def _frames(g: Builder, im_info: Value) -> tuple[Value, Value]:
    """Each row's (width, height) and its scale, with an axis for boxes in between."""
    info = g.unsqueeze(im_info, [1])
    return g.Gather(info, [1, 0], axis=2), g.Gather(info, [2], axis=2)


def _at_most(g: Builder, count: Integer, limit: int) -> Integer:
    """The count, held to the limit. A limit below 1 is none."""
    return count if limit < 1 else min(count, limit) if isinstance(count, int) else g.Min(count, limit)


def _best(g: Builder, scores: Value, limit: int) -> list[Value]:
    """The highest scores along the last axis, in falling order, and their indices."""
    count = _at_most(g, scores.size(-1), limit)
    if count == 0:  # TopK takes that only if it can't see it
        return [scores, g.fill(scores.sizes, 0, np.int64)]
    best = g.emit("TopK", [scores, [count]], 2, axis=-1)
    for each in best:
        each.shape = (*scores.dims[:-1], count if isinstance(count, int) else None)
    return best


def _suppressed(g: Builder, boxes: Value, scores: Value, how: Suppression) -> tuple[Value, Value]:
    """For each group's boxes and scores: the (group, column) of those kept, and their scores, best first by group."""
    low, high = _halves(g, boxes)
    high = high + int(how.extra)
    if how.method != "hard":
        return _softly_suppressed(g, low, high, scores, how)
    if how.threshold < 0:
        raise Refusal(f"an NMS threshold of {how.threshold:g} can't be expressed in ONNX")
    boxes = g.Concat(low, high, axis=2)
    if not how.extra:  # boxes with no area suppress each other in Caffe2, so they all become one box, far away
        boxes = g.Where(g.ReduceMin(high - low, [2]) > 0, boxes, np.array([-1e6, -1e6, 1 - 1e6, 1 - 1e6], boxes.dtype))
    thresholds = (np.array([each], np.float32) for each in (min(how.threshold, 1), np.finfo(np.float32).min))
    kept = g.NonMaxSuppression(boxes, g.unsqueeze(scores, [1]), [_at_most(g, scores.size(1), how.limit)], *thresholds)
    places = g.Gather(kept, [0, 2], axis=1)
    return places, g.GatherND(scores, places)


def _softly_suppressed(g: Builder, low: Value, high: Value, scores: Value, how: Suppression) -> tuple[Value, Value]:
    """Soft NMS, which ONNX lacks. Each iteration keeps every group's best box, and lowers the others' scores."""

    def area(sides: Value) -> Value:
        return g.pick(sides, 2, 0) * g.pick(sides, 2, 1)

    def body(_: Value, pending: Value, columns: Value, kept: Value) -> list[Value]:
        top = g.ArgMax(pending, axis=1)
        own_low, own_high = (g.GatherND(each, g.widen(top, 3), batch_dims=1) for each in (low, high))
        shared = area(g.Relu(g.Min(high, own_high) - g.Max(low, own_low)))
        overlaps = shared / (area(own_high - own_low) + areas - shared)
        if how.method == "linear":
            lowered = g.Where(overlaps > how.threshold, pending * (1 - overlaps), pending)
        else:
            lowered = pending * g.Exp(overlaps * overlaps / -how.sigma)
        stays = (lowered >= how.min_score) & g.Not(g.Equal(numbers, top))
        best = g.GatherElements(pending, top, axis=1)
        return [g.Where(stays, lowered, _GONE), g.Concat(columns, top, axis=1), g.Concat(kept, best, axis=1)]

    areas, numbers = area(high - low), g.count_to(scores.size(1))
    candidates = g.ReduceSum(g.cast(scores > _GONE, np.int64), [1], keepdims=0)
    iterations = _at_most(g, g.ReduceMax(g.Concat(candidates, [0], axis=0), keepdims=0), how.limit)
    nothing = (g.fill([scores.size(0), 0], 0, dtype) for dtype in (np.int64, scores.dtype))
    _, columns, kept = g.loop(iterations, [scores, *nothing], body)
    used = g.transpose(g.NonZero(kept > _GONE), [1, 0])
    return g.Concat(g.slice(used, 1, 0, 1), g.widen(g.GatherND(columns, used), 2), axis=1), g.GatherND(kept, used)


@rule("NonMaxSuppression")
def non_max_suppression(
    g: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value | None, center_point_box: bool
) -> Value:
    inputs = [boxes, scores, limit, overlap, least]
    return g.emit("NonMaxSuppression", inputs, center_point_box=int(center_point_box))[0]


@rule("GenerateProposals GenerateProposalsCPP")
def generate_proposals(
    g: Builder, scores: Value, bbox_deltas: Value, im_info: Value, anchors: Value, how: ProposalArgs
) -> list[Value]:
    scores.require_rank(4)
    images, per_pixel, height, width = scores.sizes
    count, extra = height * width * per_pixel, int(how.legacy_plus_one)
    best, chosen = _best(g, g.reshape(g.move_axis(scores, 1, -1), [images, count]), how.pre_nms_topN)
    deltas = g.GatherND(
        g.reshape(g.move_axis(bbox_deltas, 1, -1), [images, count, 4]), g.widen(chosen, 3), batch_dims=1
    )

    pixels = g.widen(chosen // per_pixel, 3)
    x, y = g.Mod(pixels, width), pixels // width
    shifts = g.cast(g.Concat(x, y, x, y, axis=2), scores.dtype) * (1 / how.spatial_scale)
    sizes, scales = _frames(g, im_info)
    boxes = _decoded(g, g.Gather(anchors, g.Mod(chosen, per_pixel)) + shifts, deltas, g.Floor(sizes), extra)

    low, high = _halves(g, boxes)
    sides = high - low + extra
    fits = (sides >= scales * how.min_size) & (low + 0.5 * sides < sizes)
    best = g.Where(g.pick(fits, 2, 0) & g.pick(fits, 2, 1), best, _GONE)
    places, kept = _suppressed(g, boxes, best, how.suppression)
    return [g.Concat(g.cast(g.slice(places, 1, 0, 1), scores.dtype), g.GatherND(boxes, places), axis=1), kept]


@rule("BBoxTransform", ignores="angle_bound_on angle_bound_lo angle_bound_hi clip_angle_thresh")
def bbox_transform(
    g: Builder,
    rois: Value,
    deltas: Value,
    im_info: Value,
    weights: Sequence[float],
    apply_scale: bool,
    legacy_plus_one: bool,
    rotation: Rotation,
) -> list[Value]:
    if rotation.rotated:
        raise Refusal("there is no rule for rotated boxes (rotated=1)")
    images, corners = split_rois(g, rois)
    sizes, scales = _frames(g, g.Gather(im_info, images))
    changes = g.reshape(deltas, [deltas.size(0), deltas.size(1) // 4, 4]) / np.array(weights, deltas.dtype)
    old = g.unsqueeze(corners, [1]) / scales
    boxes = _decoded(g, old, changes, g.Floor(sizes / scales + 0.5), int(legacy_plus_one))
    counts = g.cast(counts_by_id(g, images, im_info.size(0)), deltas.dtype)
    return [g.reshape(boxes * scales if apply_scale else boxes, deltas.sizes), counts]


@rule("BoxWithNMSLimit", ignores="cls_agnostic_bbox_reg")  # the number of boxes in a row says the same
def box_with_nms_limit(
    g: Builder, scores: Value, boxes: Value, batch_splits: Value | None, selecting: Selecting
) -> list[Value]:
    scores, boxes = g.fold(scores, 1), g.reshape(boxes, [boxes.size(0), boxes.size(1) // 4, 4])
    if batch_splits is None:
        return _detections(g, scores, boxes, selecting)

    def body(image: Value, *found: Value) -> list[Value]:
        start, stop = (g.Gather(each, image) for each in (ends - counts, ends))
        more = _detections(g, g.slice(scores, 0, start, stop), g.slice(boxes, 0, start, stop), selecting)
        return [g.Concat(*pair, axis=0) for pair in zip(found, more, strict=True)]

    counts = g.cast(batch_splits, np.int64)
    ends = g.CumSum(counts, np.int64(0))
    shapes: list[list[Integer]] = [[0], [0, 4], [0], [0], [0], [0, scores.size(1)]]
    types = [scores.dtype] * 4 + [np.dtype(np.int32)] * 2
    found = g.loop(counts.size(0), [g.fill(shape, 0, dtype) for shape, dtype in zip(shapes, types, strict=True)], body)
    found[1].shape = None, 4
    return found


def _detections(g: Builder, scores: Value, boxes: Value, selecting: Selecting) -> list[Value]:
    """The outputs for one image's scores (row, class) and boxes (row, class, 4)."""
    rows, classes = scores.sizes
    labels = g.count_to(classes - 1) + int(selecting.input_boxes_include_bg_cls)
    scores = g.Gather(g.transpose(scores, [1, 0]), labels)
    boxes = g.Gather(g.transpose(boxes, [1, 0, 2]), g.Min(labels, boxes.size(1) - 1))
    places, kept = _suppressed(g, boxes, g.Where(scores > selecting.score_thresh, scores, _GONE), selecting.suppression)
    if selecting.detections_per_im > 0:
        chosen = g.positions(counts_by_id(g, _best(g, kept, selecting.detections_per_im)[1], kept.size(0)) > 0)
        places, kept = g.Gather(places, chosen), g.Gather(kept, chosen)
    labels, rows = g.pick(places, 1, 0), g.pick(places, 1, 1)
    return [
        kept,
        g.GatherND(boxes, places),
        g.cast(labels + int(selecting.output_classes_include_bg_cls), scores.dtype),
        g.cast(g.Shape(kept), scores.dtype),
        g.cast(rows, np.int32),
        g.cast(g.unsqueeze(counts_by_id(g, labels + 1, classes), [0]), np.int32),
    ]


def _indexed(g: Builder, rois: Value) -> Value:
    """The boxes with a column for the image. Those that have none lie in the first."""
    return rois if is_same(rois.dims[1], 5) else g.Pad(rois, [5 - rois.size(1), 0], None, [1], dims=[rois.dims[0], 5])


@rule("CollectRpnProposals", ignores="rpn_min_level rpn_max_level")  # the number of inputs says how many levels
def collect(g: Builder, inputs: list[Value], collecting: Collecting) -> Value:
    levels = len(inputs) // 2
    scores = g.Concat(*map(g.flat, inputs[levels:]), axis=0)
    rois = g.Concat(*(_indexed(g, each) for each in inputs[:levels]), axis=0)
    return g.Gather(rois, _best(g, scores, collecting.rpn_post_nms_topN)[1])


@rule("DistributeFpnProposals")
def distribute(g: Builder, rois: Value, distributing: Distributing) -> list[Value]:
    rois = _indexed(g, rois)
    low, high = _halves(g, g.slice(rois, 1, 1))
    sides = high - low + int(distributing.legacy_plus_one)
    size = g.Sqrt(g.pick(sides, 1, 0) * g.pick(sides, 1, 1)) / distributing.roi_canonical_scale + float(LEVEL_SLACK)
    first = distributing.roi_min_level - distributing.roi_canonical_level
    levels = sum(
        (g.cast(size >= 2.0 ** (first + level), np.int64) for level in range(1, distributing.levels)),
        g.fill(size.sizes, 0, np.int64),
    )
    members = [g.positions(g.Equal(levels, level)) for level in range(distributing.levels)]
    numbers = g.count_to(rois.size(0))
    restore = g.ScatterElements(numbers, g.Concat(*members, axis=0), numbers)
    return [*(g.Gather(rois, each) for each in members), g.cast(restore, np.int32)]


@rule("CollectAndDistributeFpnRpnProposals", ignores="rpn_min_level rpn_max_level")
def collect_and_distribute(
    g: Builder, inputs: list[Value], collecting: Collecting, distributing: Distributing
) -> list[Value]:
    rois = collect(g, inputs, collecting)
    return [rois, *distribute(g, rois, distributing)]
