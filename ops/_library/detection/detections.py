"""BoxWithNMSLimit: the final detections, from each box's score and place for each class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np

from netbrew.ops._cpu import run_kernel
from netbrew.ops._library.detection._host import best, check_shapes, limited
from netbrew.ops._library.detection._suppression import SCORE, Suppression
from netbrew.ops.kit import (
    FLOATS,
    NUMBERS,
    Array,
    Cube,
    DataError,
    Draw,
    Flat,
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
    require_fit,
    uniform,
)
from netbrew.proto import caffe2_pb2


@dataclass(frozen=True)
class Selecting:
    score_thresh: float = 0.05
    nms: float = 0.3
    detections_per_im: int = 100
    soft_nms_enabled: bool = False
    soft_nms_method: Literal["linear", "gaussian"] = "linear"
    soft_nms_sigma: float = 0.5
    soft_nms_min_score_thres: float = 0.001
    cls_agnostic_bbox_reg: bool = False
    input_boxes_include_bg_cls: bool = True
    output_classes_include_bg_cls: bool = True
    legacy_plus_one: bool = True
    rotated: bool = False

    @property
    def suppression(self) -> Suppression:
        hard = self.nms, self.legacy_plus_one, self.detections_per_im
        soft = self.soft_nms_method, self.soft_nms_sigma, self.soft_nms_min_score_thres
        return Suppression(*hard, *soft) if self.soft_nms_enabled else Suppression(*hard)

    def boxes_per_row(self, classes: int) -> int:
        return 1 if self.cls_agnostic_bbox_reg else classes - (not self.input_boxes_include_bg_cls)


@kernel(split="tables")
def _gather_candidates(
    scores: Rows,
    boxes: Cube,
    tables: Cube,
    rows: Rows,
    counts: Flat,
    skipped: int,
    threshold: float,
    start: int,
    stop: int,
) -> None:
    """Fill each class's table for suppression with the boxes that score over the threshold, and note their rows."""
    for kind in range(start, stop):
        count, column = 0, kind + skipped
        for row in range(len(scores)):
            if scores[row, column] > threshold:
                for side in range(4):
                    tables[kind, side, count] = boxes[row, min(column, boxes.shape[1] - 1), side]
                tables[kind, SCORE, count], rows[kind, count] = scores[row, column], row
                count += 1
        counts[kind] = count


def _sample(count: int, classes: int, boxes_per_row: int) -> tuple[Draw, Draw]:
    def boxes(rng: np.random.Generator) -> Array:
        corners = rng.uniform(2, 12, (count, boxes_per_row, 2, 2)).cumsum(axis=2)
        return corners.reshape(count, 4 * boxes_per_row).astype(np.float32)

    return uniform((count, classes), 0, 1), boxes


@operator(
    outputs="scores_out boxes_out classes batch_splits_out? keeps? keeps_size?",
    types={"scores boxes": FLOATS, "batch_splits": NUMBERS},
    gradient=no_gradient,
    samples=[
        Sample(*_sample(40, 3, 3), score_thresh=0.3),
        Sample(*_sample(40, 4, 4), np.array([25, 0, 15], np.float32), detections_per_im=7, nms=0.5, outputs=6),
        Sample(*_sample(20, 3, 1), soft_nms_enabled=1, cls_agnostic_bbox_reg=1, legacy_plus_one=0),
        Sample(*_sample(20, 2, 2), soft_nms_enabled=1, soft_nms_method="gaussian", soft_nms_min_score_thres=0.1),
        Sample(*_sample(20, 3, 2), input_boxes_include_bg_cls=0, output_classes_include_bg_cls=0, outputs=6),
        Sample(*_sample(0, 3, 3), outputs=4),
        Refused(*_sample(4, 3, 2), says="shape (4, 12)"),
        Refused(*_sample(4, 3, 3), np.array([1, 2], np.int32), says="add up to the 4 rows"),
        Refused((0, 2**50), (0, 4), cls_agnostic_bbox_reg=1, says="classes for each image"),
        Refused((4, 2), (4, 10), rotated=1, says="rotated"),
    ],
)
def BoxWithNMSLimit(scores: Spec, boxes: Spec, batch_splits: Spec | None = None, *, selecting: Selecting) -> NoReturn:
    """The scores, boxes and classes that are left by NMS within each class: by image, then class, then falling score.

    `scores` is (R, K), `boxes` is (R, 4K), and `batch_splits` counts each image's rows. The background is the first
    class; with `input_boxes_include_bg_cls=0` it is the last and has no box. An image keeps its `detections_per_im`
    best. The further outputs count each image's detections, give their rows within it, and count them by class.
    """
    if selecting.rotated:
        raise OperatorError("rotated boxes (rotated=1) aren't supported")
    if selecting.soft_nms_enabled and selecting.soft_nms_method == "gaussian" and not selecting.soft_nms_sigma > 0:
        raise OperatorError(f"soft_nms_sigma must be positive, not {selecting.soft_nms_sigma}")
    if scores.ndim < 2 or scores.shape[2:] not in ((), (1, 1)) or not scores.shape[1]:
        raise ShapeError(f"{scores} must have a row for each box, and a column for each class")
    shape = scores.shape[0], 4 * selecting.boxes_per_row(scores.shape[1])
    if boxes.shape != (*shape, 1, 1):
        boxes.require_shape(shape, f"to match {scores}")
    if batch_splits:
        batch_splits.require_rank(1, 1)
    raise ValuesNeeded("the number of detections depends on the scores")


def _images(scores: Array, boxes: Array, batch_splits: Array | None) -> list[tuple[Array, Array]]:
    """Each image's scores as (row, class), and its boxes as (row, class, 4)."""
    total = len(scores)
    counts = [total] if batch_splits is None else batch_splits.tolist()
    if not all(0 <= count <= total and count == int(count) for count in counts) or sum(counts) != total:
        raise DataError(f"batch_splits must hold counts that add up to the {total} rows of scores, not {counts[:16]}")
    scores, boxes = scores.reshape(scores.shape[:2]), boxes.reshape(total, boxes.shape[1] // 4, 4)
    ends = np.cumsum(counts, dtype=np.int64)
    return [(scores[end - int(n) : end], boxes[end - int(n) : end]) for n, end in zip(counts, ends, strict=True)]


def _detect(scores: Array, boxes: Array, selecting: Selecting) -> list[Array]:
    """One image's scores, boxes, rows and classes, which count from 0 without the background."""
    shape = scores.shape[1] - 1, len(scores)
    tables = np.empty((shape[0], 5, shape[1]), scores.dtype)
    rows, counts = np.empty(shape, np.int32), np.empty(shape[0], np.int64)
    rule = selecting.input_boxes_include_bg_cls, selecting.score_thresh
    run_kernel(_gather_candidates, scores, boxes, tables, rows, counts, *rule, cost=4 * scores.size)
    kinds, columns, kept = selecting.suppression.apply(tables, counts)
    if 0 < selecting.detections_per_im < len(kept):
        chosen = np.zeros(len(kept), bool)
        chosen[best(kept, selecting.detections_per_im)] = True
        kinds, columns, kept = kinds[chosen], columns[chosen], kept[chosen]
    return [kept, tables[kinds, :SCORE, columns], rows[kinds, columns], kinds]


@BoxWithNMSLimit.on_host
def _(
    op: caffe2_pb2.OperatorDef, scores: Array, boxes: Array, batch_splits: Array | None, selecting: Selecting
) -> list[Array]:
    check_shapes(op, scores, boxes, batch_splits)
    images = _images(scores, boxes, batch_splits)
    require_fit(8 * len(images) * scores.shape[1], f"counting {scores.shape[1]:,} classes for each image")
    found = [_detect(*image, selecting) for image in images]
    nothing = np.empty(0, scores.dtype), np.empty((0, 4), scores.dtype), np.empty(0, np.int32), np.empty(0, np.int64)
    kept, places, rows, kinds = map(np.concatenate, zip(nothing, *found, strict=True))
    sizes = np.zeros((len(found), scores.shape[1]), np.int32)
    for size, (*_, image_kinds) in zip(sizes, found, strict=True):
        size[1:] = np.bincount(image_kinds, minlength=len(size) - 1)
    classes = (kinds + selecting.output_classes_include_bg_cls).astype(scores.dtype)
    return [kept, places, classes, sizes.sum(axis=1).astype(scores.dtype), rows, sizes][: len(op.output)]


@BoxWithNMSLimit.in_numpy
def _(scores: Array, boxes: Array, batch_splits: Array | None, selecting: Selecting) -> list[Array]:
    found, images = [], _images(scores, boxes, batch_splits)
    sizes = np.zeros((len(images), scores.shape[1]), np.int32)
    for image, (score, box) in enumerate(images):
        kept = []
        for kind in range(1, scores.shape[1]):
            column = kind if selecting.input_boxes_include_bg_cls else kind - 1
            rows = np.flatnonzero(score[:, column] > selecting.score_thresh)
            places = box[rows, 0 if selecting.cls_agnostic_bbox_reg else column]
            left = selecting.suppression._replace(limit=0).in_numpy(places, score[rows, column])
            kept += [(value, *places[at], kind, rows[at]) for at, value in left]
        kept = sorted(kept, key=lambda entry: -entry[0])[: limited(len(kept), selecting.detections_per_im)]
        found += sorted(kept, key=lambda entry: entry[5])
        np.add.at(sizes[image], [int(entry[5]) for entry in kept], 1)
    table = np.reshape(found, (-1, 7))
    classes = table[:, 5] - (not selecting.output_classes_include_bg_cls)
    return [table[:, 0], table[:, 1:5], classes, sizes.sum(axis=1), table[:, 6], sizes]
