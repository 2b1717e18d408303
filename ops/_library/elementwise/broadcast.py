"""Broadcasting two tensors against each other, and summing a gradient back to either's shape."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netbrew.ops._cpu.maps import Function, arity, for_kernels
from netbrew.ops._cpu.reduction import sum_to
from netbrew.ops.kit import Array, Flat, OperatorError, Rows, Shape, ShapeError, Spec, Steps, Tensor, kernel
from netbrew.ops._cpu import copying as moves
from netbrew.ops._cpu.copying import Strided
from netbrew.ops.vector.simd import LANES, load, splat, store


@dataclass(frozen=True)
class Broadcasting:
    """NumPy's rule; or with `broadcast`, Caffe2's older one, which lines B up with A from `axis` on.

    `axis_str` names that axis by its letter in `order`. With neither, B lines up with A's last axes.
    """

    broadcast: bool = False
    axis: int = -1
    axis_str: str = ""
    order: str = "NCHW"

    def ignored(self) -> dict[str, str]:
        """The arguments that have no effect, each with the reason."""
        given = {"axis": self.axis != -1, "axis_str": self.axis_str}
        return {name: "without broadcast=1" for name, is_given in given.items() if is_given and not self.broadcast}

    def shapes(self, A: Spec, B: Spec) -> tuple[Shape, Shape, Shape]:
        """The shapes of A, B and the result, all of one rank."""
        if self.broadcast:
            return A.shape, self.within(A, B), A.shape
        a, b = ((1,) * (max(A.ndim, B.ndim) - spec.ndim) + spec.shape for spec in (A, B))
        if any(m != n and 1 not in (m, n) for m, n in zip(a, b, strict=True)):
            hint = "Shapes line up at their last axes. Pass broadcast=1 and axis= to line B up elsewhere."
            raise ShapeError(f"{A} and {B} can't be broadcast together", hint)
        return a, b, tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))

    def stretched(self, A: Array, B: Array) -> Array:
        """B in the shape that makes NumPy's rule do the same, for references."""
        return B.reshape(self.shapes(Spec.of(A), Spec.of(B))[1])

    def within(self, A: Spec, B: Spec) -> Shape:
        """B's shape by the older rule, padded with 1s to A's rank."""
        axis = self.first_axis(A.ndim - B.ndim)
        if B.size == 1:
            return (1,) * A.ndim
        if not 0 <= axis <= A.ndim - B.ndim or any(n not in (1, A.shape[i]) for i, n in enumerate(B.shape, axis)):
            raise ShapeError(f"{B} must match {A} from axis {axis} on")
        return (1,) * axis + B.shape + (1,) * (A.ndim - B.ndim - axis)

    def first_axis(self, default: int) -> int:
        if not self.axis_str:
            return default if self.axis == -1 else self.axis
        if self.axis != -1:
            raise OperatorError("takes axis or axis_str, but has both")
        if self.axis_str not in list(self.order):
            raise OperatorError(f'axis_str must be a letter of the order "{self.order}", not "{self.axis_str}"')
        return self.order.index(self.axis_str)


@dataclass(frozen=True)
class OlderBroadcasting(Broadcasting):
    """For an operator that always follows the older rule."""

    broadcast: bool = True


def lined_up(steps: Steps, tensor: Tensor, shape: Shape, frame: Tensor) -> Tensor:
    """The tensor, seen as `shape`, with its axes in the order in which `frame` is stored. It is copied if need be."""
    stored, view = _in_frame(tensor, shape, frame)
    if view is None:
        return tensor.reshape(*stored)
    with steps.hoist(tensor):
        result = steps.scratch(stored, tensor.dtype)
        moves.copy_strided(steps, stored, view, Strided(result, result.strides))
    return result


@contextlib.contextmanager
def written_in_frame(steps: Steps, target: Tensor, shape: Shape, frame: Tensor) -> Iterator[Tensor]:
    """`lined_up` for a tensor that the block writes."""
    stored, view = _in_frame(target, shape, frame)
    result = steps.scratch(stored, target.dtype) if view else target.reshape(*stored)
    yield result
    if view:
        moves.copy_strided(steps, stored, Strided(result, result.strides), view)


def unbroadcast(steps: Steps, source: Tensor, target: Tensor) -> None:
    """Sum over the axes along which `target`, which is lined up with `source`, would repeat."""
    if source.size == target.size:
        moves.copy(steps, source, target)
    else:
        sum_to(steps, source, target, target.shape)


def _in_frame(tensor: Tensor, shape: Shape, frame: Tensor) -> tuple[Shape, Strided | None]:
    """`shape` in the frame's stored order; and how to walk the tensor in that order, unless it is stored so."""
    order = sorted(range(frame.ndim), key=frame.stored_axis)
    stored = tuple(shape[axis] for axis in order)
    if not (tensor.channels_last or frame.channels_last):
        return stored, None
    own = (stride for size, stride in zip(tensor.shape, tensor.strides, strict=True) if size != 1)
    declared = [0 if size == 1 else next(own) for size in shape]
    strides = [declared[axis] for axis in order]
    in_order = all(outer > inner for outer, inner in itertools.pairwise(filter(None, strides)))
    return stored, None if in_order else Strided(tensor, strides)


class Pairwise:
    """A function of two vectors, mapped over two tensors of one rank that repeat along their axes of size 1.

    If it has a third parameter, it gets an int there: `variant` lets several operators share one compilation.
    """

    def __init__(self, name: str, function: Function, cost: int = 1) -> None:
        self.cost = cost + 2
        self._variant = 0
        function, taken = for_kernels(function), arity(function)

        def loop(A: Flat, B: Flat, C: Flat, axes: Rows, variant: int, start: int, stop: int) -> None:
            width, a_moves, b_moves = axes[0, 0], axes[0, 1] != 0, axes[0, 2] != 0
            height, a_row, b_row = axes[1, 0], axes[1, 1], axes[1, 2]
            while start < stop:
                rest, column = divmod(start, width)
                end, a, b = min(stop, (rest - rest % height + height) * width), 0, 0
                for axis in range(1, len(axes)):
                    rest, index = divmod(rest, axes[axis, 0])
                    a, b = a + index * axes[axis, 1], b + index * axes[axis, 2]
                while start < end:  # the rows of one plane, with no division between them
                    count = min(width - column, end - start)
                    x, y = splat(A[np.uint64(a)], A), splat(B[np.uint64(b)], B)
                    for i in range(0, count, LANES):
                        if a_moves:
                            x = load(A, a + column + i, count - i)
                        if b_moves:
                            y = load(B, b + column + i, count - i)
                        store(C, start + i, function(*(x, y, variant)[:taken]), count - i)
                    start, column, a, b = start + count, 0, a + a_row, b + b_row

        loop.__name__ = name
        self._kernel = kernel(split="C")(loop)

    def variant(self, number: int) -> Pairwise:
        other = copy.copy(self)
        other._variant = number
        return other

    def run(self, steps: Steps, A: Tensor, B: Tensor, C: Tensor) -> None:
        """A and B are lined up with C."""
        if C.size:
            A, B, C = _widened(steps, *_merged(A, B, C.stored))
            axes = np.array([C.shape, _strides(A.shape), _strides(B.shape)], np.int64).T[::-1]  # the innermost first
            steps.run(self._kernel, A, B, C, axes, self._variant, cost=self.cost * C.size)

    def broadcast(self, steps: Steps, A: Tensor, B: Tensor, C: Tensor, rule: Broadcasting) -> None:
        a, b, _ = rule.shapes(A, B)
        self.run(steps, lined_up(steps, A, a, C), lined_up(steps, B, b, C), C)

    def summed(self, steps: Steps, A: Tensor, B: Tensor, target: Tensor) -> None:
        """Unbroadcast the results, which are like A. B and `target` are lined up with A."""
        if target.size == A.size:
            self.run(steps, A.stored, B, target)
        else:
            results = steps.scratch(A.stored.shape, target.dtype)
            self.run(steps, A.stored, B, results)
            unbroadcast(steps, results, target)


def _merged(*tensors: Tensor) -> list[Tensor]:
    """The same tensors with as few axes as will do, but two at least."""
    axes = (sizes for sizes in zip(*(tensor.shape for tensor in tensors), strict=True) if sizes[-1] != 1)
    runs = itertools.groupby(axes, key=lambda sizes: [size == 1 for size in sizes])
    merged = [[math.prod(sizes) for sizes in zip(*run, strict=True)] for _, run in runs]
    merged = [[1] * len(tensors)] * (2 - len(merged)) + merged
    return [tensor.reshape(*shape) for tensor, *shape in zip(tensors, *merged, strict=True)]


def _widened(steps: Steps, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """If B is one short row, such as a mean for each colour, repeat it so that the rows fill whole vectors."""
    rows, width = C.shape[-2:]
    repeats = math.gcd(rows, LANES)
    if width >= LANES or repeats == 1 or rows < 256 or (A.shape, B.shape) != ((rows, width), (1, width)):
        return A, B, C
    with steps.hoist(B):
        row = steps.scratch((1, repeats * width), B.dtype)
        moves.copy_strided(steps, (repeats, width), Strided(B, (0, 1)), Strided(row, (width, 1)))
    return A.reshape(-1, row.size), row, C.reshape(-1, row.size)


def _strides(shape: Shape) -> list[int]:
    return [0 if size == 1 else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape)]
