"""Nests of strided loops, in which the float and the integer product are both described."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.entry_points import Flat, Rows
from netbrew.ops._schema.spec import Array

ROW_MULTIPLE = 24  # of the rows of every tile


class Loop(NamedTuple):
    """`size` turns, each of which moves this many elements on in A, B and C."""

    size: int
    a: int = 0
    b: int = 0
    c: int = 0


def count_iterations(loops: Sequence[Loop]) -> int:
    return math.prod(loop.size for loop in loops)


def merge_loops(loops: Sequence[Loop]) -> list[Loop]:
    """The same walk in as few loops as possible, but at least one."""
    merged: list[Loop] = []
    for loop in (loop for loop in loops if loop.size != 1):
        if merged and merged[-1][1:] == tuple(loop.size * stride for stride in loop[1:]):
            loop = loop._replace(size=loop.size * merged.pop().size)
        merged.append(loop)
    return merged or [Loop(1)]


def turn_offsets(loops: Sequence[Loop], tensor: str) -> Array:
    """Where each turn of the nest lies in the tensor "a", "b" or "c"."""
    offsets = np.zeros(1, np.int64)
    for loop in loops:
        offsets = np.add.outer(offsets, np.arange(loop.size) * getattr(loop, tensor)).ravel()
    return offsets


def row_loops(rows: Sequence[Loop]) -> Array:
    """The nest as a kernel takes it: (size, A's stride, C's stride) for each loop, innermost first."""
    return np.array([(loop.size, loop.a, loop.c) for loop in reversed(merge_loops(rows))], np.int64)


@inline
def list_rows(loops: Rows, first: int, count: int, table: Flat, at: int) -> None:
    """Write some rows' offsets in A and C, and repeat the last up to ROW_MULTIPLE. `loops` comes from `row_loops`."""
    size, a_step, c_step = loops[0, 0], loops[0, 1], loops[0, 2]
    done = 0
    while done < count:
        rest = first + done
        left = min(size - rest % size, count - done)
        a = c = 0
        for loop in range(len(loops)):
            rest, index = divmod(rest, loops[loop, 0])
            a += index * loops[loop, 1]
            c += index * loops[loop, 2]
        for row in range(left):
            table[2 * (at + done + row)] = a + row * a_step
            table[2 * (at + done + row) + 1] = c + row * c_step
        done += left
    last = 2 * (at + count - 1)
    for row in range(count, count + -count % ROW_MULTIPLE):
        table[2 * (at + row)], table[2 * (at + row) + 1] = table[last], table[last + 1]
