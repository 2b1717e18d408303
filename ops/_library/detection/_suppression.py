"""Non-maximum suppression, hard and soft.

The best box is kept, one pass over the others lowers their scores by their overlap with it, and the same pass finds the
next best. So nothing is sorted, and the work is in vectors.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from netbrew.ops._cpu import run_kernel
from netbrew.ops._library.detection._host import limited
from netbrew.ops.kit import Array, Cube, Flat, Rows, inline, kernel
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import LANES, Vec, iota, largest, load, maximum, minimum, smallest, splat, store, where

X1, Y1, X2, Y2, SCORE = range(5)  # the rows of a group's table, which has a column for each box
_METHODS = ("hard", "linear", "gaussian")
_HARD, _LINEAR, _GAUSSIAN = range(3)
_GONE = np.nan  # the score of a box that is kept or dropped: no factor brings it back, and it is never the best


class Suppression(NamedTuple):
    """The settings of non-maximum suppression.

    `extra` is added to widths and heights. Soft methods drop a box once they have lowered it under `min_score`.
    """

    threshold: float
    extra: int
    limit: int
    method: Literal["hard", "linear", "gaussian"] = "hard"
    sigma: float = 0.5
    min_score: float = -np.inf

    def apply(self, tables: Array, counts: Array) -> tuple[Array, Array, Array]:
        """Suppress among the first `counts[group]` boxes of each `tables[group]`, whose scores this spoils.

        Returns the kept boxes' groups, columns and scores: group by group, and the best first.
        """
        shape = len(tables), limited(tables.shape[2], self.limit)
        kept, scores = np.full(shape, -1, np.int64), np.empty(shape, tables.dtype)
        rule = _METHODS.index(self.method), self.threshold, self.sigma, self.min_score, self.extra
        run_kernel(_suppress, tables, counts, kept, scores, *rule, cost=4 * int(counts.sum()) * shape[1])
        used = kept >= 0
        return used.nonzero()[0], kept[used], scores[used]

    def in_numpy(self, boxes: Array, scores: Array) -> list[tuple[int, float]]:
        """For the references: the kept rows and their scores."""
        areas = np.prod(boxes[:, 2:] - boxes[:, :2] + self.extra, axis=1)
        pending, kept = dict(enumerate(scores)), list[tuple[int, float]]()
        while pending and len(kept) < limited(len(boxes), self.limit):
            top = max(pending, key=pending.__getitem__)
            kept.append((top, pending.pop(top)))
            sides = np.minimum(boxes[:, 2:], boxes[top, 2:]) - np.maximum(boxes[:, :2], boxes[top, :2]) + self.extra
            shared = sides.clip(min=0).prod(axis=1)
            overlaps = shared / (areas + areas[top] - shared)
            factors = {
                "hard": np.where(overlaps <= self.threshold, 1, np.nan),
                "linear": np.where(overlaps > self.threshold, 1 - overlaps, 1),
                "gaussian": np.exp(-(overlaps**2) / self.sigma),
            }[self.method]
            lowered = {row: score * factors[row] for row, score in pending.items()}
            pending = {row: score for row, score in lowered.items() if score >= self.min_score}
        return kept


@inline
def _overlaps(table: Rows, top: int, at: int, left: int, extra: Any) -> Vec:
    """Intersection over union, of box `top` and the boxes from `at` on."""
    x1, y1 = load(table[X1], at, left), load(table[Y1], at, left)
    x2, y2 = load(table[X2], at, left), load(table[Y2], at, left)
    width = maximum(minimum(x2, table[X2, top]) - maximum(x1, table[X1, top]) + extra, 0)
    height = maximum(minimum(y2, table[Y2, top]) - maximum(y1, table[Y1, top]) + extra, 0)
    area = (table[X2, top] - table[X1, top] + extra) * (table[Y2, top] - table[Y1, top] + extra)
    return width * height / (area + (x2 - x1 + extra) * (y2 - y1 + extra) - width * height)


@kernel(split="tables")
def _suppress(
    tables: Cube,
    counts: Flat,
    kept: Rows,
    kept_scores: Rows,
    method: int,
    threshold: float,
    sigma: float,
    min_score: float,
    extra: float,
    start: int,
    stop: int,
) -> None:
    for group in range(start, stop):
        table, count, top = tables[group], counts[group], 0
        for rank in range(kept.shape[1]):
            high, place = splat(-np.inf, table), iota()
            for at in range(0, count, LANES):
                left = count - at
                score = load(table[SCORE], at, left)
                if rank:
                    overlap = _overlaps(table, top, at, left, extra)
                    if method == _HARD:
                        score = where(overlap <= threshold, score, _GONE)
                    elif method == _LINEAR:
                        score = where(overlap > threshold, score * (1 - overlap), score)
                    else:
                        score *= vmath.exp(-overlap * overlap / sigma)
                    score = where(score >= min_score, score, _GONE)
                    store(table[SCORE], at, score, left)
                better = (score > high) & (iota() < left)
                high, place = where(better, score, high), where(better, iota() + at, place)
            if largest(high) == -np.inf:
                break
            top = smallest(where(high == largest(high), place, count))
            kept[group, rank], kept_scores[group, rank] = top, table[SCORE, top]
            table[SCORE, top] = _GONE
