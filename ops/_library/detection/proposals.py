"""GenerateProposals: the boxes that a region proposal network believes in most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from netbrew.ops._cpu import run_kernel
from netbrew.ops._library.detection._boxes import HALF, decoded, decoded_in_numpy
from netbrew.ops._library.detection._host import best, check_shapes, limited
from netbrew.ops._library.detection._suppression import SCORE, X1, X2, Y1, Y2, Suppression
from netbrew.ops.kit import (
    Array,
    Cube,
    OperatorError,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    ValuesNeeded,
    kernel,
    no_gradient,
    operator,
    uniform,
)
from netbrew.proto import caffe2_pb2

_ANCHORS = np.array([[-4, -4, 11, 11], [-12, -2, 19, 9], [0, -10, 7, 17]], np.float32)
_INFO = np.array([[30, 38, 1], [26.5, 33, 1.5]], np.float32)
_HEAD = (2, 3, 4, 5), uniform((2, 12, 4, 5), -0.5, 0.5), _INFO, _ANCHORS


@dataclass(frozen=True)
class ProposalArgs:
    spatial_scale: float = 1 / 16
    pre_nms_topN: int = 6000
    post_nms_topN: int = 300
    nms_thresh: float = 0.7
    min_size: float = 16.0
    legacy_plus_one: bool = True

    @property
    def suppression(self) -> Suppression:
        return Suppression(self.nms_thresh, self.legacy_plus_one, self.post_nms_topN)


@kernel(split="tables")
def _decode_anchors(
    scores: Rows,
    deltas: Cube,
    im_info: Rows,
    anchors: Rows,
    chosen: Rows,
    tables: Cube,
    width: int,
    stride: float,
    min_size: float,
    extra: float,
    start: int,
    stop: int,
) -> None:
    """Fill the tables for suppression with the chosen anchors' boxes. One that is too small gets NaN for a score."""
    for image in range(start, stop):
        table, least = tables[image], min_size * im_info[image, 2]
        bottom, right = im_info[image, 0], im_info[image, 1]
        for rank in range(chosen.shape[1]):
            place = chosen[image, rank]
            pixel, kind = divmod(place, len(anchors))
            x, y = np.float32(pixel % width) * stride, np.float32(pixel // width) * stride
            anchor, delta = anchors[kind], deltas[image, place]
            x1, x2 = decoded(anchor[0] + x, anchor[2] + x, delta[0], delta[2], np.trunc(right), extra)
            y1, y2 = decoded(anchor[1] + y, anchor[3] + y, delta[1], delta[3], np.trunc(bottom), extra)
            across, down = x2 - x1 + extra, y2 - y1 + extra
            fits = across >= least and down >= least and x1 + HALF * across < right and y1 + HALF * down < bottom
            table[X1, rank], table[Y1, rank], table[X2, rank], table[Y2, rank] = x1, y1, x2, y2
            table[SCORE, rank] = scores[image, place] if fits else np.nan


@operator(
    roles={"anchors": "constant"},
    outputs="rois rois_probs",
    gradient=no_gradient,
    ignores="correct_transform_coords angle_bound_on angle_bound_lo angle_bound_hi clip_angle_thresh",
    samples=[
        Sample(*_HEAD, spatial_scale=0.125, min_size=6.0, nms_thresh=0.4),
        Sample(*_HEAD, pre_nms_topN=20, post_nms_topN=5, min_size=0.0, legacy_plus_one=0),
        Sample(*_HEAD, min_size=100.0),
        Refused(*_HEAD[:3], (3, 5), says="Rotated"),
        Refused(*_HEAD[:3], (2, 4), says="shape (3, 4)"),
    ],
)
def GenerateProposals(scores: Spec, bbox_deltas: Spec, im_info: Spec, anchors: Spec, *, how: ProposalArgs) -> NoReturn:
    """Each image's best boxes as rows of (image, x1, y1, x2, y2), and their scores.

    `scores` (N, A, H, W) and `bbox_deltas` (N, 4A, H, W) are for the A `anchors`, placed at each pixel over
    `spatial_scale`. A row of `im_info` is an image's height, width and scale. The best `pre_nms_topN` are moved by
    their deltas and clipped, those under `min_size` times the scale are dropped, and NMS keeps up to `post_nms_topN`.
    """
    scores.require_rank(4, 4)
    images, kinds, height, width = scores.shape
    if anchors.shape[1:] == (5,):
        raise ShapeError(f"{anchors} must have 4 columns", "Rotated boxes aren't supported here.")
    anchors.require_shape((kinds, 4), f"to match {scores}")
    bbox_deltas.require_shape((images, 4 * kinds, height, width), f"to match {scores}")
    im_info.require_shape((images, 3), f"to match {scores}")
    if not how.spatial_scale > 0:
        raise OperatorError(f"spatial_scale must be positive, not {how.spatial_scale}")
    raise ValuesNeeded("the number of proposals depends on the scores")


def _by_anchor(scores: Array, deltas: Array) -> tuple[Array, Array]:
    """The scores as (image, anchor), and the deltas as (image, anchor, 4).

    These are views, since convolutions leave their channels last.
    """
    shape = len(scores), scores.shape[1] * scores.shape[2] * scores.shape[3]
    return np.moveaxis(scores, 1, -1).reshape(shape), np.moveaxis(deltas, 1, -1).reshape(*shape, 4)


@GenerateProposals.on_host
def _(
    op: caffe2_pb2.OperatorDef,
    scores: Array,
    bbox_deltas: Array,
    im_info: Array,
    anchors: Array,
    how: ProposalArgs,
) -> list[Array]:
    check_shapes(op, scores, bbox_deltas, im_info, anchors)
    width, (scores, deltas) = scores.shape[3], _by_anchor(scores, bbox_deltas)
    chosen = best(scores, how.pre_nms_topN)
    tables = np.empty((len(chosen), 5, chosen.shape[1]), scores.dtype)
    rule = width, 1 / how.spatial_scale, how.min_size, how.legacy_plus_one
    run_kernel(_decode_anchors, scores, deltas, im_info, anchors, chosen, tables, *rule, cost=16 * tables.size)
    images, columns, kept_scores = how.suppression.apply(tables, np.full(len(chosen), chosen.shape[1]))
    return [np.column_stack([images.astype(scores.dtype), tables[images, :SCORE, columns]]), kept_scores]


@GenerateProposals.in_numpy
def _(scores: Array, bbox_deltas: Array, im_info: Array, anchors: Array, how: ProposalArgs) -> list[Array]:
    y, x = np.indices(scores.shape[2:]) / how.spatial_scale
    placed = (np.stack([x, y, x, y], axis=-1)[:, :, None] + anchors).reshape(-1, 4)
    found, extra = [], how.legacy_plus_one
    for image, (score, deltas, info) in enumerate(zip(*_by_anchor(scores, bbox_deltas), im_info, strict=True)):
        chosen = np.argsort(-score, kind="stable")[: limited(len(score), how.pre_nms_topN)]
        boxes = decoded_in_numpy(placed[chosen], deltas[chosen], np.trunc(info[1::-1]), extra)
        sides = boxes[:, 2:] - boxes[:, :2] + extra
        fits = ((sides >= how.min_size * info[2]) & (boxes[:, :2] + sides / 2 < info[1::-1])).all(axis=1)
        kept = how.suppression.in_numpy(boxes[fits], score[chosen][fits])
        found += [(image, *boxes[fits][row], value) for row, value in kept]
    rows = np.reshape(found, (-1, 6))
    return [rows[:, :5], rows[:, 5]]


GenerateProposals.alias("GenerateProposalsCPP")
