"""Nests of strided loops as the float and the integer contraction's kernels take them: as tables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._cpu.commands import run_kernel
from netbrew.ops._cpu.jit import inline
from netbrew.ops._ir import Loop, Steps, Tensor, merge_axes
from netbrew.ops._schema import Array, Flat, Kernel, Rows, Shape, is_static

ROW_MULTIPLE = 24  # of the rows of every microkernel
_MOST_INTERPRETED = 32  # rows of a table that Python fills sooner than the executor is set up


def merge_loops(loops: Sequence[Loop]) -> list[Loop]:
    """The same walk in as few loops as possible, but at least one."""
    return merge_axes(loops) or [Loop(1)]


def table(steps: Steps, fill: Kernel, shape: Shape, *arguments: Any, dtype: DTypeLike = np.int64) -> Tensor | Array:
    """A table that a kernel writes, as its first parameter: now, or on each run if it has symbolic sizes."""
    if is_static(*shape, *(size for argument in arguments for size in np.array(argument, object).flat)):
        array = np.zeros(shape, dtype)
        if math.prod(shape[:-1] or shape) > _MOST_INTERPRETED:
            run_kernel(fill, array, *arguments)
        else:
            fill.function(array, *(np.array(each, np.int64) if type(each) is list else each for each in arguments))
        return array
    with steps.hoist():
        result = steps.scratch(shape, dtype)
        steps.run(fill, result, *arguments)
    return result


def nest_table(loops: Sequence[Loop]) -> list[Loop]:
    """A nest as kernels take it: merged, with the innermost loop first."""
    return merge_loops(loops)[::-1]


def offsets_in(loops: Sequence[Loop], tensor: str) -> Array:
    """Where each iteration of the nest lies in the tensor "a", "b" or "c". Symbolic sizes are specialized."""
    offsets = np.zeros(1, np.int64)
    for loop in loops:
        offsets = np.add.outer(offsets, np.arange(int(loop.size), dtype=np.int64) * int(getattr(loop, tensor))).ravel()
    return offsets


@inline
def locate(nest: Rows, number: int) -> tuple[int, int, int]:
    """Where an iteration of a `nest_table` lies in A, B and C."""
    a = b = c = 0
    for loop in range(len(nest)):
        number, index = divmod(number, nest[loop, 0])
        a, b, c = a + index * nest[loop, 1], b + index * nest[loop, 2], c + index * nest[loop, 3]
    return a, b, c


@inline
def boundary(total: int, pieces: int, number: int, multiple: int) -> int:
    """Where a piece starts, when `total` is cut into pieces of about equal length, at multiples of `multiple`."""
    if number >= pieces:
        return total
    return min(total, (2 * total * number + pieces * multiple) // (2 * pieces * multiple) * multiple)


def cut(total: int, pieces: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Ranges of about equal length that cover `total`."""
    return list(itertools.pairwise(boundary(total, pieces, number, multiple) for number in range(pieces + 1)))


@inline
def list_rows(loops: Rows, first: int, count: int, table: Flat, at: int) -> None:
    """Write some rows' offsets in A and C, and repeat the last up to ROW_MULTIPLE. `loops` is a `nest_table`."""
    size, a_step, c_step = loops[0, 0], loops[0, 1], loops[0, 3]
    done = 0
    while done < count:
        rest = first + done
        left = min(size - rest % size, count - done)
        a, _, c = locate(loops, rest)
        for row in range(left):
            table[2 * (at + done + row)] = a + row * a_step
            table[2 * (at + done + row) + 1] = c + row * c_step
        done += left
    last = 2 * (at + count - 1)
    for row in range(count, count + -count % ROW_MULTIPLE):
        table[2 * (at + row)], table[2 * (at + row) + 1] = table[last], table[last + 1]
