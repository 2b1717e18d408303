"""Reductions over any set of axes, as passes of two kernels: one along rows and one down columns.

A long axis is cut into chunks of a fixed length, and another pass reduces their results. So sums are trees, which keeps
them accurate, and the bits don't depend on the number of threads.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, cast

from netbrew.ops._cpu.extremes import larger, smaller
from netbrew.ops._cpu.jit import inline
from netbrew.ops._ir import Reduce, Steps, Tensor, moves
from netbrew.ops._schema import Cube, Flat, Kernel, Rows, Shape, at_least, hint_of, is_same, is_static, kernel
from netbrew.ops.vector.simd import LANES, Vec, iota, largest, load, smallest, splat, store, total, where

ROW_CHUNK = 256 * LANES
COLUMN_CHUNK = 256
_USUAL_LENGTH = 2**22  # of a symbolic axis; a longer one needs another plan
GROUP = 8  # rows that are combined in a register before they meet the running result
STRIP = 512  # columns in one piece of work

Function = Callable[..., Any]


class Reducer:
    """Combines `term(x)` over the elements. `across` does to a vector's lanes what `combine` does to two vectors.

    `neutral(x)` changes no result that `x` is a part of. Partial results go on to the reducer `then`, or to this one.
    """

    takes_strides = False

    def __init__(
        self,
        name: str,
        term: Function,
        combine: Function,
        across: Function,
        neutral: Function,
        then: Reducer | None = None,
    ) -> None:
        self.name = name
        self.along_rows = _row_kernel(term, combine, across, neutral)
        self.down_columns = _column_kernel(term, combine)
        self.then = then or self


def sum_to(steps: Steps, source: Tensor, target: Tensor, shape: Shape) -> None:
    """Sum `source`, as it is stored, over the axes where `shape` has 1. `target` may have any shape of that size."""
    reduce_to(steps, SUM, source, target, shape)


def reduce_to(steps: Steps, reducer: Reducer, source: Tensor, target: Tensor, shape: Shape) -> None:
    """`sum_to` for any reducer. With no elements to reduce, the results are 0."""
    steps.add(Reduce(reducer, source, target, shape))


def expand_reduce(steps: Steps, node: Reduce) -> None:
    source, reducer = node.source, cast("Reducer", node.function)
    if not source.size:
        moves.fill(steps, node.target, 0)
        return
    runs = merged_axes(source.stored.shape, node.kept)
    if sum(reduced for _, reduced in runs) > 1:  # the order of the sums then depends on which sizes are 1, or larger
        runs = [(size, reduced) for size, reduced in runs if size != 1]
        full, kept = tuple(size for size, _ in runs), tuple(1 if reduced else size for size, reduced in runs)
        runs = merged_axes(full, kept)
    sizes = [size for size, _ in runs]
    # The longest axis goes first, which leaves the least for the other passes.
    pending = sorted((axis for axis, (_, reduced) in enumerate(runs) if reduced), key=sizes.__getitem__)
    if not pending:
        sizes, pending = [1, source.size], [0]
    _reduce_axes(steps, reducer, source, node.target, sizes, pending)


def _reduce_axes(
    steps: Steps, reducer: Reducer, source: Tensor, target: Tensor, sizes: list[int], axes: list[int]
) -> None:
    """Reduce over `axes`, the last one first, in passes that each reduce chunks of an axis."""
    *others, axis = axes
    outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])

    def add_passes(by_columns: bool, reducer: Reducer = reducer, source: Tensor = source) -> None:
        chunk, length = COLUMN_CHUNK if by_columns else ROW_CHUNK, sizes[axis]
        for number in itertools.count(1):
            # A pass over one chunk's result changes no bit. So a symbolic length gets enough of them for most values.
            goes_on = (not is_static(length) and chunk**number < _USUAL_LENGTH) or length > chunk
            chunks = -(-length // chunk) if goes_on else 1
            result = steps.scratch((outer, chunks, inner), target.dtype) if goes_on or others else target
            if by_columns:
                work = outer * chunks * -(-inner // STRIP)
                steps.run(reducer.down_columns, source.reshape(outer, length, inner), result, chunks, work)
            else:
                steps.run(reducer.along_rows, source.part(0, outer, length), result, chunks)
            source, reducer, length = result, reducer.then, chunks
            if not goes_on:
                break
        if others:
            _reduce_axes(steps, reducer, source, target, [*sizes[:axis], 1, *sizes[axis + 1 :]], others)

    steps.branch(at_least(inner, 2), lambda: add_passes(True), lambda: add_passes(False))


def merged_axes(full: Shape, kept: Shape) -> list[tuple[int, bool]]:
    """The size of each run of neighbouring axes that are all reduced or all kept, and whether it is reduced."""
    if any(hint_of(left) not in (1, hint_of(size)) for size, left in zip(full, kept, strict=True)):
        raise ValueError(f"can't reduce {full} to {kept}")
    axes = [
        (size, is_same(left, 1) or left != size) for size, left in zip(full, kept, strict=True) if not is_same(size, 1)
    ]
    runs = itertools.groupby(axes, key=lambda axis: axis[1])
    return [(math.prod(size for size, _ in run), reduced) for reduced, run in runs]


def _row_kernel(term: Function, combine: Function, across: Function, neutral: Function) -> Kernel:
    @kernel(split="target")
    def reduce_rows(source: Rows, target: Flat, chunks: int, start: int, stop: int) -> None:
        width = source.shape[1]
        row, chunk = divmod(start, chunks)
        for item in range(start, stop):
            at = row * width + chunk * ROW_CHUNK
            end = min(at + ROW_CHUNK, (row + 1) * width)
            blank = result = splat(neutral(source[row, chunk * ROW_CHUNK]), source)
            while at + 4 * LANES <= end:
                low = combine(term(load(source, at, LANES)), term(load(source, at + LANES, LANES)))
                high = combine(term(load(source, at + 2 * LANES, LANES)), term(load(source, at + 3 * LANES, LANES)))
                result = combine(result, combine(low, high))
                at += 4 * LANES
            for i in range(at, end, LANES):
                result = combine(result, where(iota() < end - i, term(load(source, i, end - i)), blank))
            target[item] = across(result)
            row, chunk = (row, chunk + 1) if chunk + 1 < chunks else (row + 1, 0)

    return reduce_rows


def _column_kernel(term: Function, combine: Function) -> Kernel:
    @kernel(split="work")
    def reduce_columns(source: Cube, target: Flat, chunks: int, work: int, start: int, stop: int) -> None:
        _, height, width = source.shape
        strips = -(-width // STRIP)
        for item in range(start, stop):
            line, strip = divmod(item, strips)
            plane, chunk = divmod(line, chunks)
            top, bottom = chunk * COLUMN_CHUNK, min((chunk + 1) * COLUMN_CHUNK, height)
            for first in range(top, bottom, GROUP):
                for column in range(strip * STRIP, min((strip + 1) * STRIP, width), LANES):
                    at, count = (plane * height + first) * width + column, width - column
                    result = term(load(source, at, count))
                    if first + GROUP <= bottom:  # a loop of a known length is unrolled
                        for row in range(1, GROUP):
                            result = combine(result, term(load(source, at + row * width, count)))
                    else:
                        for row in range(1, bottom - first):
                            result = combine(result, term(load(source, at + row * width, count)))
                    if first > top:
                        result = combine(result, load(target, line * width + column, count))
                    store(target, line * width + column, result, count)

    return reduce_columns


def _extreme(name: str, choose: Function, across: Function) -> Reducer:
    """A NaN anywhere makes the result NaN."""

    @inline
    def across_lanes(lanes: Vec) -> Any:
        return across(lanes) + total(where(lanes != lanes, lanes, 0))

    return Reducer(name, _itself, choose, across_lanes, neutral=_itself)


_itself = inline(lambda x: x)
_zero = inline(lambda x: 0)
_add = inline(lambda a, b: a + b)

SUM = Reducer("sum", _itself, _add, total, _zero)
SUM_OF_MAGNITUDES = Reducer("sum of magnitudes", inline(lambda x: abs(x)), _add, total, _zero, then=SUM)
SUM_OF_SQUARES = Reducer("sum of squares", inline(lambda x: x * x), _add, total, _zero, then=SUM)
MAX = _extreme("max", larger, largest)
MIN = _extreme("min", smaller, smallest)
