"""What a reduction computes and how its gradient spreads back, whichever way an operator names the axes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netbrew.ops._cpu import Reducer, attains, merged_axes, reduce_to, reduction, sum_to
from netbrew.ops._ir import moves
from netbrew.ops.kit import Backward, Flat, Kernel, Ref, Rows, Shape, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, convert, load, maximum, splat, sqrt, store, where


@dataclass(frozen=True)
class Statistic:
    """A reduction, such as a mean or a norm, with its gradient.

    `kept` is always X's shape with 1 for each reduced axis. `counts` replace the number of elements in a mean.
    """

    reducer: Reducer
    spread: Kernel
    mean: bool = False
    root: bool = False

    def lower(self, steps: Steps, X: Tensor, Y: Tensor, kept: Shape, counts: Tensor | None = None) -> None:
        if self.mean and X.size and X.dtype.kind == "i":
            _mean_of_integers(steps, X, Y, kept, counts)
            return
        reduce_to(steps, self.reducer, X, Y, kept)
        if self.mean and X.size:
            steps.run(_divide, Y, counts or (X.size // Y.size,), Y)
        if self.root:
            steps.run(_root, Y)

    def lower_gradient(
        self,
        steps: Steps,
        X: Tensor,
        Y: Tensor | None,
        dY: Tensor,
        dX: Tensor,
        kept: Shape,
        counts: Tensor | None = None,
    ) -> None:
        """Write dX. Only the root needs `Y`."""
        if not X.size:
            return
        if self.mean:
            whole, dY = dY, steps.scratch(dY.shape, dY.dtype)
            steps.run(_divide, whole, counts or (X.size // dY.size,), dY)
        _spread(steps, self.spread, X, Y or dY, dY, dX, kept)


class Extreme(Statistic):
    """The largest or the smallest element. Its `spread` marks the elements that tie with it."""

    def lower(self, steps: Steps, X: Tensor, Y: Tensor, kept: Shape, counts: Tensor | None = None) -> None:
        if X.size:
            super().lower(steps, X, Y, kept)
        else:
            limits = np.finfo(X.dtype) if X.dtype.kind == "f" else np.iinfo(X.dtype)
            moves.fill(steps, Y, limits.min if self.reducer is reduction.MAX else limits.max)

    def lower_gradient(
        self, steps: Steps, X: Tensor, Y: Tensor | None, dY: Tensor, dX: Tensor, kept: Shape,
        counts: Tensor | None = None,
    ) -> None:  # fmt: skip
        if X.size:
            self.mark(steps, X, dX, kept)
            self.share(steps, dX.reshape(*X.shape), dY, kept)

    def mark(self, steps: Steps, X: Tensor, marks: Tensor, kept: Shape) -> None:
        """1 for the elements that tie with their extreme, and 0 for the others."""
        extremes = steps.scratch(kept, X.dtype)
        self.lower(steps, X, extremes, kept)
        _spread(steps, self.spread, X, extremes, extremes, marks, kept)

    def share(self, steps: Steps, marks: Tensor, dY: Tensor, kept: Shape) -> None:
        """Turn the marks into equal shares of dY."""
        ties = steps.scratch(kept, marks.dtype)
        sum_to(steps, marks, ties, kept)
        _spread(steps, _to_marked, marks, ties, dY, marks, kept)


def _spread(steps: Steps, spread: Kernel, X: Tensor, Y: Tensor, dY: Tensor, dX: Tensor, kept: Shape) -> None:
    *outer, (width, constant) = merged_axes(X.shape, kept) or [(1, True)]
    table, stride = [], 1 if constant else width
    for size, reduced in reversed(outer):
        table.append((size, 0 if reduced else stride))
        stride *= 1 if reduced else size
    steps.run(spread, X, Y, dY, dX, table or np.empty((0, 2), np.int64), width, constant)


def again(g: Backward, *inputs: Ref) -> Ref:
    """The operator that is being differentiated, on other inputs."""
    return g.emit(g.forward.type, *inputs, inherit=True)


def _spreader(slope: Callable[..., Vec]) -> Kernel:
    """A kernel that sets dX to `slope(x, y, dy)`, where y and dy belong to the result that x went into."""

    @kernel(split="dX")
    def spread(
        X: Flat, Y: Flat, dY: Flat, dX: Flat, outer: Rows, width: int, constant: bool, start: int, stop: int
    ) -> None:
        # X is rows of `width`, along which y is `constant` or not. `outer` has each other axis's size and stride in Y.
        for row in range(start // width, -(-stop // width)):
            rest, at = row, 0
            for axis in range(len(outer)):
                rest, index = divmod(rest, outer[axis, 0])
                at += index * outer[axis, 1]
            end = min(stop, (row + 1) * width)
            for i in range(max(start, row * width), end, LANES):
                if constant:
                    y, dy = splat(Y[at], Y), splat(dY[at], dY)
                else:
                    y, dy = load(Y, at + i - row * width, end - i), load(dY, at + i - row * width, end - i)
                store(dX, i, slope(load(X, i, end - i), y, dy), end - i)

    return spread


@kernel(split="target", rowwise="source counts -> target")
def _divide(source: Flat, counts: Flat, target: Flat, start: int, stop: int) -> None:
    """Turn sums into means. There is one count for all, or one for each. A mean of nothing is 0."""
    for i in range(start, stop, LANES):
        count = load(counts, i, stop - i) if len(counts) > 1 else splat(counts[0], counts)
        store(target, i, load(source, i, stop - i) / convert(maximum(count, 1), source), stop - i)


def _mean_of_integers(steps: Steps, X: Tensor, Y: Tensor, kept: Shape, counts: Tensor | None) -> None:
    """Add the mean of some integers.

    Their sum may not fit their type, so their upper and lower 32 bits are summed apart.
    """
    halves, sums = steps.scratch((2, *X.stored.shape), np.int64), steps.scratch((2, Y.size), np.int64)
    steps.run(_halve, X, halves)
    sum_to(steps, halves, sums, (2, *kept))
    steps.run(_divide_halves, sums, counts or (X.size // Y.size,), Y)


@kernel(split="X")
def _halve(X: Flat, halves: Rows, start: int, stop: int) -> None:
    for i in range(start, stop):
        halves[0, i], halves[1, i] = np.int64(X[i]) >> 32, np.int64(X[i]) & 0xFFFFFFFF


@kernel(split="Y")
def _divide_halves(sums: Rows, counts: Flat, Y: Flat, start: int, stop: int) -> None:
    """A long division of two digits, rounded towards zero."""
    for i in range(start, stop):
        count = max(counts[min(i, len(counts) - 1)], 1)
        upper, carried = divmod(sums[0, i] + (sums[1, i] >> 32), count)
        lower, rest = divmod(carried << 32 | sums[1, i] & 0xFFFFFFFF, count)
        Y[i] = (upper << 32) + lower + (upper < 0 and rest != 0)


@kernel(split="Y", rowwise="-> Y")
def _root(Y: Flat, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(Y, i, sqrt(load(Y, i, stop - i)), stop - i)


_to_all = _spreader(inline(lambda x, y, dy: dy))
_mark = _spreader(inline(lambda x, y, dy: attains(x, y)))
_to_marked = _spreader(inline(lambda mark, ties, dy: where(mark == 0, 0, dy / ties)))

SUM = Statistic(reduction.SUM, _to_all)
MEAN = Statistic(reduction.SUM, _to_all, mean=True)
MAX = Extreme(reduction.MAX, _mark)
MIN = Extreme(reduction.MIN, _mark)
L1 = Statistic(reduction.SUM_OF_MAGNITUDES, _spreader(inline(lambda x, y, dy: where(x > 0, dy, where(x < 0, -dy, 0)))))
L2 = Statistic(reduction.SUM_OF_SQUARES, _spreader(inline(lambda x, y, dy: where(y == 0, 0, x / y * dy))), root=True)
SQUARES = Statistic(reduction.SUM_OF_SQUARES, _spreader(inline(lambda x, y, dy: (x + x) * dy)))
