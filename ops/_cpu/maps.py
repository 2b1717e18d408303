"""The functions that a Map applies, with their kernels: one for dense tensors, and one that broadcasts."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from netbrew.ops import vector
from netbrew.ops._cpu.jit import inline
from netbrew.ops._ir import Map, Steps, Strided, Tensor, merge_axes, moves
from netbrew.ops._schema import Flat, Rows, is_same, is_static, is_zero, kernel, typical
from netbrew.ops.vector.simd import LANES, load, splat, store, stream

Function = Callable[..., Any]


def for_kernels(function: Function) -> Function:
    """Let kernels call the function. The vector primitives need no help."""
    return function if function.__module__.startswith(vector.__name__) else inline(function)


def arity(function: Function) -> int:
    return len(inspect.signature(function).parameters.keys() - {"typing"})  # an intrinsic's own first parameter


class Lanewise:
    """A function of vectors, mapped over dense tensors that are stored in the same order.

    `function` takes a vector from each of up to four tensors, and then `scalars` floats, two at most.

    `cost` is what it spends on an element, counted in loads. The result may overwrite any of the tensors.
    """

    takes_strides = False

    def __init__(self, name: str, function: Function, scalars: int = 0, cost: int = 1) -> None:
        self.name = name
        tensors = arity(function) - scalars
        self.cost = cost + tensors
        function = for_kernels(function)

        def loop(A: Flat, B: Flat, C: Flat, D: Flat, Y: Flat, p: float, q: float, start: int, stop: int) -> None:
            for i in range(start, stop, LANES):
                count = stop - i
                stream(Y, i)
                stream(A, i)
                if tensors > 1:
                    stream(B, i)
                vectors = load(A, i, count), load(B, i, count), load(C, i, count), load(D, i, count)
                store(Y, i, function(*(vectors[:tensors] + (p, q)[:scalars])), count)  # LLVM drops the spare loads

        loop.__name__ = name
        self._kernel = kernel(split="Y")(loop)

    def run(self, steps: Steps, sources: Sequence[Tensor], target: Tensor, *scalars: float) -> None:
        """Add a Map over tensors whose elements are stored in the same order."""
        steps.add(Map(self, (target.size,), [Strided(source, (1,)) for source in sources], target, scalars))

    def expand(self, steps: Steps, node: Map) -> None:
        tensors = [*(source.tensor for source in node.sources), *[node.target] * 3][:4]
        steps.run(self._kernel, *tensors, node.target, *[*node.scalars, 0, 0][:2], cost=self.cost * node.target.size)


class Broadcast:
    """A function of two vectors, mapped over two tensors of one rank that repeat along their axes of size 1.

    If it has a third parameter, it gets an int there: `variant` lets several operators share one compilation.
    """

    takes_strides = True

    def __init__(self, name: str, function: Function, cost: int = 1) -> None:
        self.name = name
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

    def variant(self, number: int) -> Self:
        other = copy.copy(self)
        other._variant = number
        return other

    def run(self, steps: Steps, A: Tensor, B: Tensor, C: Tensor) -> None:
        """Add a Map. A and B have the rank of C, and their axes in its stored order."""
        steps.add(Map(self, C.stored.shape, [_repeating(A), _repeating(B)], C))

    def expand(self, steps: Steps, node: Map) -> None:
        if is_zero(node.target.size):
            return
        A, B = (tensor.part(start, tensor.size - start) for tensor, _, start in node.sources)
        axes = merge_axes(list(zip(node.shape, *(source.strides for source in node.sources), strict=True)))
        B, axes = _widened(steps, B, [(1, 0, 0)] * (2 - len(axes)) + axes)
        steps.run(self._kernel, A, B, node.target, axes[::-1], self._variant, cost=self.cost * node.target.size)


def _repeating(tensor: Tensor) -> Strided:
    """The tensor, with a stride of 0 along each axis of size 1."""
    axes = zip(tensor.shape, tensor.strides, strict=True)
    return Strided(tensor, [0 if is_same(size, 1) else stride for size, stride in axes])


def _widened(steps: Steps, B: Tensor, axes: list[tuple[int, int, int]]) -> tuple[Tensor, list[tuple[int, int, int]]]:
    """If B is one short row, such as a mean for each colour, repeat it so that the rows fill whole vectors."""
    (rows, *by_row), (width, *by_column) = axes[-2:]
    if len(axes) > 2 or not is_static(width, *by_row, *by_column) or width >= LANES or typical(rows) < 256:
        return B, axes
    repeats = next(count for count in (16, 8, 4, 2, 1) if count <= LANES and is_zero(rows % count))
    if repeats == 1 or (by_row, by_column) != ([width, 0], [1, 1]):
        return B, axes
    with steps.hoist(B):
        row = steps.scratch((repeats * width,), B.dtype)
        moves.copy_strided(steps, (repeats, width), Strided(B, (0, 1)), Strided(row, (width, 1)))
    return row, [(rows // repeats, row.size, 0), (row.size, 1, 1)]
