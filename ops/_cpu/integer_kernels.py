"""The loops around the integer microkernel, and those that lay out its operands."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu.emit import ROUNDER
from netbrew.ops._cpu.integer_microkernel import PANEL, SHORT_HEIGHT, Sweep, sweep
from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.nests import list_rows
from netbrew.ops._schema import Fault, Flat, Rank4, Rows, kernel
from netbrew.ops.vector.simd import (
    LANES,
    Vec,
    bitcast,
    convert,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
    zeros,
)

_ROUNDER_BITS = 0x4B400000


@inline
def nearest_level(steps: Vec, zero_point: int, least: int) -> Vec:
    """float32 multiples of a scale, as int32 from `least` to 255. Ties go to even, and NaN to the least."""
    within = minimum(maximum(splat(least - zero_point, steps), steps), 255 - zero_point)
    return bitcast(within + ROUNDER, np.int32) + (zero_point - _ROUNDER_BITS)


class Blocking(NamedTuple):
    """The sizes of `multiply`'s loops. A piece of work is one panel of columns for one block of rows of one group."""

    rows: int
    row_block: int
    columns: int  # of a group
    words: int  # in a run
    a: int  # where A and C start
    c: int
    a_step: int  # from group to group
    row_factor: int  # times the sum of a row of A, this is the row's term


@kernel(split="work")
def multiply(
    A: Flat, B: Rows, C: Flat, loops: Rows, runs: Flat, column_terms: Flat,
    row_table: Flat, row_terms: Rows, plan: Blocking, work: int,
    factors: Flat, offsets: Flat, zero_point: int, least: int, start: int, stop: int, thread: int,
) -> None:  # fmt: skip
    arrays = A, B, C, row_table, runs, row_terms, column_terms, factors, offsets
    per_word, own_rows = 4 // A.itemsize, thread * row_terms.shape[1]
    K = len(runs) * plan.words * per_word
    panels, blocks = -(-plan.columns // PANEL), -(-plan.rows // plan.row_block)
    for item in range(start, stop):
        panel, block, group = item % panels, item // panels % blocks, item // (panels * blocks)
        a, rows = plan.a + group * plan.a_step, min(plan.row_block, plan.rows - block * plan.row_block)
        if item == start or panel == 0:
            list_rows(loops, block * plan.row_block, rows, row_table, own_rows)
            for row in range(rows + rows % SHORT_HEIGHT):
                first = a + row_table[2 * (own_rows + row)]
                found = _row_sum(A, first, runs, plan.words * per_word) if plan.row_factor else 0
                row_terms[thread, row] = plan.row_factor * found
        column, width = group * plan.columns + panel * PANEL, min(PANEL, plan.columns - panel * PANEL)
        b = group * B.shape[1] + panel * PANEL * K
        ahead = b + PANEL * K if panel + 1 < panels else group * B.shape[1]  # after the last, the first comes again
        sweep(arrays, Sweep(a, b, plan.c, column, width, own_rows, rows, plan.words, ahead, zero_point, least))


@inline
def _row_sum(A: Flat, first: int, runs: Flat, length: int) -> int:
    found = zeros(np.int32)
    for run in runs:
        for i in range(0, length, LANES):
            found += convert(load(A, first + run + i, length - i), found)
    return int(total(found))


class Shifts(NamedTuple):
    """The two zero points, and what is taken from each operand's integers as they are laid out."""

    x_zero: int
    w_zero: int
    x: int
    w: int


@kernel(split="work", fault="a sum for output channel {0} could reach {1}, which is beyond int32")
def pack(
    W: Flat, B: Rows, column_terms: Flat, items: Rows, columns: Rows, shifts: Shifts, work: int, start: int, stop: int
) -> Fault:
    """Lay out the weights, a vector of columns at a time.

    `items` and `columns` have an offset in W and an owner for each item and column. They meet with a weight of zero
    unless their owners are the same.
    """
    per_word, count = 4 // B.itemsize, len(columns) // len(B)
    for item in range(start, stop):
        group, first = item // (work // len(B)), item % (work // len(B)) * LANES
        panel = first - first % PANEL
        pitch = min(PANEL, -(-(count - panel) // LANES) * LANES) * per_word
        for column in range(first, min(first + LANES, count)):
            number, at = group * count + column, panel * len(items) + (column - panel) * per_word
            source, owner, found, size = columns[number, 0], columns[number, 1], 0, 0
            for word in range(len(items) // per_word):
                for part in range(per_word):
                    k, place = np.uint64(word * per_word + part), np.uint64(at + word * pitch + part)
                    w = int(W[np.uint64(source + items[k, 0])]) - shifts.w_zero if items[k, 1] == owner else 0
                    B[np.uint64(group), place] = w + shifts.w_zero - shifts.w
                    found, size = found + w, size + abs(w)
            column_terms[number] = (shifts.x - shifts.x_zero) * found
            # Sums may wrap around on their way, as long as they end within int32.
            reach = (255 * size + abs((255 - 2 * shifts.x_zero) * found)) // 2
            if reach >= 1 << 31:
                return number, reach
    return None


@kernel(split="lines")
def stage(
    X: Rank4, A: Rank4, front: int, top: int, left: int, shift: int, zero: int, lines: int, start: int, stop: int
) -> None:
    """Copy images less `shift` into larger ones, with `zero` around them."""
    (_, depth, height, width), (_, planes, rows, pitch) = X.shape, A.shape
    for line in range(start, stop):
        image, z, y = line // (planes * rows), line // rows % planes - front, line % rows - top
        inside = 0 <= z < depth and 0 <= y < height
        source = ((image * depth + z) * height + y) * width
        stage_line(X, source, width if inside else 0, A, line * pitch, left, pitch, shift, zero)


@inline
def stage_line(
    X: Flat, source: int, width: int, A: Flat, at: int, left: int, pitch: int, shift: int, zero: int
) -> None:
    """`width` items of X less `shift`, after `left` of `zero`, and then more of those up to `pitch`."""
    for first, end in (0, left), (left + width, pitch):
        for i in range(first, end, LANES):
            store(A, at + i, zero, end - i)
    whole = width - width % (4 * LANES)
    for i in range(0, whole, 4 * LANES):
        for j in range(i, i + 4 * LANES, LANES):
            store(A, at + left + j, convert(load(X, source + j, LANES), A) - shift, LANES)
    for i in range(whole, width, LANES):
        store(A, at + left + i, convert(load(X, source + i, width - i), A) - shift, width - i)
