"""A feature pyramid's proposals: collected from its levels by score, and dealt out to its levels by size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from netbrew.ops._cpu import run_kernel
from netbrew.ops._library.detection._host import best, check_shapes, limited
from netbrew.ops._library.detection._rois import require_rois
from netbrew.ops.kit import (
    Array,
    Draw,
    Flat,
    OperatorError,
    Refused,
    Rows,
    Sample,
    Spec,
    ValuesNeeded,
    kernel,
    no_gradient,
    operator,
)
from netbrew.proto import caffe2_pb2

LEVEL_SLACK = np.float32(1e-6)  # keeps the logarithm finite, and a box of just the canonical size on its level


@dataclass(frozen=True)
class Collecting:
    rpn_min_level: int = 2
    rpn_max_level: int = 6
    rpn_post_nms_topN: int = 2000

    def spec(self, inputs: Sequence[Spec]) -> Spec:
        levels = self.rpn_max_level - self.rpn_min_level + 1
        if len(inputs) != 2 * levels or not inputs:
            span = f"levels {self.rpn_min_level} to {self.rpn_max_level}"
            raise OperatorError(f"takes the boxes and then the scores of {span}, but has {len(inputs)} inputs")
        for rois, scores in zip(inputs[:levels], inputs[levels:], strict=True):
            require_rois(rois)
            scores.require_size(rois.shape[0], f"to match {rois}")
        return inputs[0].like((limited(sum(rois.shape[0] for rois in inputs[:levels]), self.rpn_post_nms_topN), 5))

    def apply(self, inputs: Sequence[Array]) -> Array:
        rois, scores = _joined(inputs)
        return rois[best(scores, self.rpn_post_nms_topN)]

    def in_numpy(self, inputs: Sequence[Array]) -> Array:
        rois, scores = _joined(inputs)
        return rois[np.argsort(-scores, kind="stable")[: limited(len(rois), self.rpn_post_nms_topN)]]


@dataclass(frozen=True)
class Distributing:
    roi_min_level: int = 2
    roi_max_level: int = 5
    roi_canonical_scale: int = 224
    roi_canonical_level: int = 4
    legacy_plus_one: bool = True

    @property
    def levels(self) -> int:
        return self.roi_max_level - self.roi_min_level + 1

    def check_outputs(self, outputs: int) -> NoReturn:
        """The end of a shape rule, which can give no shapes."""
        if outputs != self.levels + 1 or self.levels < 1:
            span = f"level from {self.roi_min_level} to {self.roi_max_level}"
            raise OperatorError(f"needs an output for each {span} and one for the order, but has {outputs} for those")
        if self.roi_canonical_scale < 1:
            raise OperatorError(f"roi_canonical_scale must be positive, not {self.roi_canonical_scale}")
        raise ValuesNeeded("each level's number of boxes depends on their sizes")

    def apply(self, rois: Array) -> list[Array]:
        dealt, restore = np.empty(rois.shape, rois.dtype), np.empty(len(rois), np.int32)
        ends = np.zeros(self.levels, np.int64)
        rule = self.roi_canonical_scale, self.roi_canonical_level - self.roi_min_level, self.legacy_plus_one
        run_kernel(_deal_by_size, rois, dealt, restore, ends, *rule)
        return [*np.split(dealt, ends[:-1]), restore]

    def in_numpy(self, rois: Array) -> list[Array]:
        sizes = np.sqrt(np.prod(rois[:, 3:] - rois[:, 1:3] + self.legacy_plus_one, axis=1))
        levels = np.floor(self.roi_canonical_level + np.log2(sizes / self.roi_canonical_scale + LEVEL_SLACK))
        levels = np.nan_to_num(levels, nan=-np.inf).clip(self.roi_min_level, self.roi_max_level) - self.roi_min_level
        return [*(rois[levels == level] for level in range(self.levels)), levels.argsort(kind="stable").argsort()]


def _indexed(rois: Array) -> Array:
    """Boxes with no column for the image lie in the first."""
    return np.pad(rois, [(0, 0), (1, 0)]) if rois.shape[1] == 4 else rois


def _joined(inputs: Sequence[Array]) -> tuple[Array, Array]:
    levels = len(inputs) // 2
    return np.concatenate(list(map(_indexed, inputs[:levels]))), np.concatenate(inputs[levels:], axis=None)


@kernel
def _deal_by_size(
    rois: Rows, dealt: Rows, restore: Flat, ends: Flat, canonical_size: float, canonical_level: float, extra: float
) -> None:
    """A counting sort by level. Those count from 0 here, and `ends` starts as zeros."""
    for row in range(len(rois)):
        size = np.sqrt((rois[row, 3] - rois[row, 1] + extra) * (rois[row, 4] - rois[row, 2] + extra))
        level = canonical_level + np.log2(size / canonical_size + LEVEL_SLACK)
        restore[row] = int(min(level, len(ends) - 1)) if level > 0 else 0
        ends[restore[row]] += 1
    before = 0
    for level in range(len(ends)):
        ends[level], before = before, before + ends[level]
    for row in range(len(rois)):
        level = restore[row]
        restore[row] = ends[level]
        ends[level] += 1
        for column in range(5):
            dealt[restore[row], column] = rois[row, column]


def _rois(count: int, columns: int = 5) -> Draw:
    def draw(rng: np.random.Generator) -> Array:
        corners = (2 ** rng.uniform(5, 10, (count, 2, 2))).cumsum(axis=1).reshape(count, 4)
        return np.column_stack([rng.integers(2, size=count), corners])[:, -columns:].astype(np.float32)

    return draw


_TWO_LEVELS = _rois(9), _rois(5), (9,), (5,)


@operator(
    outputs="rois",
    gradient=no_gradient,
    reference=lambda *inputs, collecting: collecting.in_numpy(inputs),
    samples=[
        Sample(*_TWO_LEVELS, rpn_max_level=3, rpn_post_nms_topN=6),
        Sample(_rois(4, columns=4), _rois(2), (4,), (2,), rpn_max_level=3),
        Sample(_rois(0), (0,), rpn_max_level=2),
        Refused(*_TWO_LEVELS, says="levels 2 to 6"),
    ],
)
def CollectRpnProposals(*inputs: Spec, collecting: Collecting) -> Spec:
    """The `rpn_post_nms_topN` best boxes, over all images. The inputs are the levels' boxes, then their scores."""
    return collecting.spec(inputs)


@CollectRpnProposals.on_host
def _(op: caffe2_pb2.OperatorDef, inputs: list[Array], collecting: Collecting) -> Array:
    check_shapes(op, *inputs)
    return collecting.apply(inputs)


@operator(
    outputs="*levels_and_order",
    gradient=no_gradient,
    reference=lambda rois, distributing: distributing.in_numpy(_indexed(rois)),
    samples=[
        Sample(_rois(20), outputs=5),
        Sample(_rois(9, columns=4), outputs=5),
        Sample(_rois(0), roi_min_level=5, outputs=2),
        Refused(_rois(3), outputs=3, says="each level from 2 to 5"),
    ],
)
def DistributeFpnProposals(rois: Spec, *, distributing: Distributing, num_outputs: int) -> NoReturn:
    """Each level's boxes, and the indices with which BatchPermutation puts all those back in their first order.

    A box of `roi_canonical_scale` pixels squared goes to `roi_canonical_level`, and each doubling goes one level up.
    Boxes with no column for the image get one of zeros.
    """
    require_rois(rois)
    distributing.check_outputs(num_outputs)


@DistributeFpnProposals.on_host
def _(op: caffe2_pb2.OperatorDef, rois: Array, distributing: Distributing) -> list[Array]:
    check_shapes(op, rois)
    return distributing.apply(_indexed(rois))


@operator(
    outputs="rois *levels_and_order",
    gradient=no_gradient,
    samples=[
        Sample(*_TWO_LEVELS, rpn_max_level=3, rpn_post_nms_topN=12, outputs=6),
        Sample(*_TWO_LEVELS, rpn_min_level=5, roi_max_level=3, roi_canonical_level=2, legacy_plus_one=0, outputs=4),
    ],
)
def CollectAndDistributeFpnRpnProposals(
    *inputs: Spec, collecting: Collecting, distributing: Distributing, num_outputs: int
) -> NoReturn:
    """The output of CollectRpnProposals, and then those of DistributeFpnProposals for it."""
    collecting.spec(inputs)
    distributing.check_outputs(num_outputs - 1)


@CollectAndDistributeFpnRpnProposals.on_host
def _(
    op: caffe2_pb2.OperatorDef, inputs: list[Array], collecting: Collecting, distributing: Distributing
) -> list[Array]:
    check_shapes(op, *inputs)
    rois = collecting.apply(inputs)
    return [rois, *distributing.apply(rois)]


@CollectAndDistributeFpnRpnProposals.in_numpy
def _(inputs: list[Array], collecting: Collecting, distributing: Distributing) -> list[Array]:
    rois = collecting.in_numpy(inputs)
    return [rois, *distributing.in_numpy(rois)]
