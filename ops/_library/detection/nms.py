"""Non-maximum suppression as an operator of its own, in ONNX's form."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from netbrew.ops._library.detection._host import check_shapes
from netbrew.ops._library.detection._suppression import SCORE, Suppression
from netbrew.ops.kit import (
    INDICES,
    Array,
    DataError,
    Refused,
    Sample,
    Spec,
    ValuesNeeded,
    dtypes,
    no_gradient,
    operator,
    uniform,
)
from netbrew.proto import caffe2_pb2

_LIMIT, _OVERLAP, _LEAST = np.array([6]), np.array([0.3], np.float32), np.array([0.4], np.float32)
_APART = np.array([1, 1, 0, 0], np.float32)  # inside out, it has an area and yet overlaps nothing, not even itself


@operator(
    outputs="kept",
    types={"boxes scores overlap least": dtypes("float32"), "limit": INDICES},
    gradient=no_gradient,
    samples=[
        Sample(uniform((2, 30, 4), 0, 9), (2, 3, 30), _LIMIT, _OVERLAP),
        Sample(uniform((1, 30, 4), 1, 5), (1, 2, 30), _LIMIT, _OVERLAP, _LEAST, center_point_box=1),
        Sample(np.zeros((1, 3, 4), np.float32), (1, 1, 3), _LIMIT, _OVERLAP),
        Sample((1, 3, 4), (1, 1, 3), np.array([0]), _OVERLAP),
        Sample((1, 0, 4), (1, 2, 0), _LIMIT, _OVERLAP),
        Refused((1, 3, 4), (1, 2, 4), _LIMIT, _OVERLAP, says="shape (1, 4, 4)"),
        Refused((1, 3, 4), (1, 2, 3), _LIMIT, _OVERLAP + 1, says="from 0 to 1"),
    ],
)
def NonMaxSuppression(
    boxes: Spec, scores: Spec, limit: Spec, overlap: Spec, least: Spec | None = None, *, center_point_box: bool = False
) -> NoReturn:
    """A row (image, class, box) for each box that NMS keeps, as in ONNX. Caffe2 lacks this operator.

    `scores` is (N, K, R). `boxes` is (N, R, 4), with two opposite corners, or with `center_point_box` a centre and two
    sides. Each class of an image keeps up to `limit` boxes whose scores are above `least`, the best first. A box is
    dropped if its intersection over union with a kept one is above `overlap`.
    """
    scores.require_rank(3, 3)
    boxes.require_shape((scores.shape[0], scores.shape[2], 4), f"to match {scores}")
    for setting in filter(None, (limit, overlap, least)):
        setting.require_size(1)
    raise ValuesNeeded("the number of boxes depends on the scores")


def _corners(boxes: Array, center_point_box: bool) -> Array:
    """Each box's low corner and its high one. A box with no area is never suppressed, and suppresses none."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    return np.where((high > low).all(axis=-1, keepdims=True), np.concatenate([low, high], axis=-1), _APART)


def _candidates(scores: Array, least: Array | None) -> Array:
    return ~np.isnan(scores) if least is None else scores > least.item()


@NonMaxSuppression.on_host
def _(
    op: caffe2_pb2.OperatorDef,
    boxes: Array,
    scores: Array,
    limit: Array,
    overlap: Array,
    least: Array | None,
    center_point_box: bool,
) -> Array:
    check_shapes(op, boxes, scores, limit, overlap, least)
    if not 0 <= overlap.item() <= 1:
        raise DataError(f"the overlap must be from 0 to 1, not {overlap.item():g}")
    if limit.item() < 1 or not scores.size:
        return np.empty((0, 3), np.int64)
    classes, groups = scores.shape[1], scores.reshape(-1, scores.shape[2])
    passing = _candidates(groups, least)
    counts = passing.sum(axis=1)
    order = np.argsort(~passing, axis=1, kind="stable")[:, : max(counts.max(), 1)]  # the candidates come first
    images = np.arange(len(groups))[:, None] // classes
    tables = np.empty((len(groups), SCORE + 1, order.shape[1]), np.float32)
    tables[:, :SCORE] = _corners(boxes, center_point_box)[images, order].transpose(0, 2, 1)
    tables[:, SCORE] = np.take_along_axis(groups, order, 1).clip(min=np.finfo(np.float32).min)  # -inf means "no box"
    group, column, _ = Suppression(overlap.item(), 0, limit.item()).apply(tables, counts)
    return np.stack([*np.divmod(group, classes), order[group, column]], axis=1)


@NonMaxSuppression.in_numpy
def _(boxes: Array, scores: Array, limit: Array, overlap: Array, least: Array | None, center_point_box: bool) -> Array:
    how, corners = Suppression(overlap.item(), 0, limit.item()), _corners(boxes, center_point_box)
    kept = []
    for image, kind in np.ndindex(scores.shape[:2]) if limit.item() > 0 else ():
        rows = np.flatnonzero(_candidates(scores[image, kind], least))
        kept += [(image, kind, rows[at]) for at, _ in how.in_numpy(corners[image, rows], scores[image, kind, rows])]
    return np.array(kept, np.int64).reshape(-1, 3)
