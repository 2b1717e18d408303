"""Cutting a contraction into jobs for the threads, and K into blocks. It works on plain ints, in Python or compiled.

Only the blocks and the slices of K bear on the results' bits, and they follow from the sizes alone.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from netbrew.ops._cpu.contraction_kernel import (
    A_AT,
    B_AT,
    BIAS_AT,
    C_AT,
    END_BLOCK,
    END_PANEL,
    END_ROW,
    FIRST_BLOCK,
    FIRST_PANEL,
    FIRST_ROW,
)
from netbrew.ops._cpu.executor import share_out
from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.microkernel import PANEL, SHORT_ROWS
from netbrew.ops._cpu.nests import boundary, locate
from netbrew.ops._ir import Loop
from netbrew.ops._schema import Flat, Rows, at_least, greatest, kernel, select, size_function
from netbrew.ops.vector.simd import LANES

K_BLOCK = 1024
_INTERLEAVED = 32 * 1024  # elements of A or C in a slice of rows that goes through the whole batch
LONGEST_SLICE = 256 * K_BLOCK  # of K, or adding up its blocks would lose digits


class Problem(NamedTuple):
    """A contraction's sizes, and the threads that may share it."""

    rows: int
    K: int
    columns: int
    batch: int
    a_size: int
    cost: int
    threads: int
    part_cost: int
    may_split_k: int
    k_slices: int  # at least
    panels: int
    least_rows: int  # that are worth a job of their own
    is_interleaved: int  # the batch's matrices share their rows' memory, as the groups of a convolution do


@inline
def _time(problem: Problem, by_rows: int, by_panels: int, by_k: int) -> int:
    """What the busiest thread has to do. It counts panels of the usual width, whichever B is packed in."""
    panels = -(-problem.columns // PANEL)
    columns = -(-panels // by_panels) * problem.columns // panels
    sums = -(-problem.rows // (by_rows * SHORT_ROWS)) * SHORT_ROWS * columns
    a_size = min(problem.rows * problem.K, problem.a_size // problem.batch)
    # B is prefetched. Sharing rows costs more, as the steps before and after split A and C by rows.
    fetched = (a_size // by_rows + problem.K * columns // 2) // by_k + (by_panels > 1) * sums // 2
    return sums * problem.K // (by_k * LANES) + fetched + (by_k > 1) * (2 * sums + 4000)


@inline
def slices(problem: Problem) -> tuple[int, int, int]:
    """Into how many slices to cut the rows, the panels and K, to give each thread the least to do."""
    parts, _ = share_out(problem.cost, problem.threads, problem.part_cost)
    if min(problem.rows, problem.columns, problem.batch, problem.k_slices) <= 0:
        return 1, 1, 1
    given = problem.batch * problem.k_slices
    pieces = 1 if given >= 8 * parts else parts // math.gcd(parts, given)
    best, least = (pieces, 1, 1), -1
    for by_rows in range(pieces if pieces > 1 else 0, 0, -1):
        for by_k in range(1, (pieces // by_rows if problem.may_split_k else 1) + 1):
            if pieces % (by_rows * by_k) == 0 and (by_k == 1 or by_k * LANES <= problem.K):
                time = _time(problem, by_rows, pieces // (by_rows * by_k), by_k)
                if least < 0 or time < least:
                    best, least = (by_rows, pieces // (by_rows * by_k), by_k), time
    by_k = best[2] * problem.k_slices
    return best[0], best[1], by_k * max(1, -(-problem.K // (by_k * LONGEST_SLICE)))


@inline
def _goes_by_rows(problem: Problem, by_k: int) -> bool:
    """Whether each slice of rows goes through the whole batch, while it is in the cache."""
    return problem.is_interleaved > 0 and by_k == 1 and problem.rows >= problem.threads * problem.least_rows


@inline
def _grid(problem: Problem) -> tuple[int, int, int]:
    """The `slices`, cut further so that a faster thread can take some jobs from a slower."""
    by_rows, by_panels, by_k = slices(problem)
    parts, split = share_out(problem.cost, problem.threads, problem.part_cost)
    if _goes_by_rows(problem, by_k):
        elements = max(problem.a_size, problem.rows * problem.columns * problem.batch)
        wanted = max(split, -(-elements // (parts * _INTERLEAVED)))
        return parts * min(wanted, problem.rows // (parts * problem.least_rows)), 1, 1
    if problem.batch * problem.k_slices >= parts * split:
        return by_rows, by_panels, by_k
    if problem.rows >= by_rows * split * problem.least_rows:
        return by_rows * split, by_panels, by_k
    return by_rows, by_panels * max(1, min(split, problem.panels // by_panels)), by_k


@size_function
def count_jobs(problem: Problem) -> tuple[int, int]:
    """The jobs for each iteration of the batch, and the slices of K."""
    by_rows, by_panels, by_k = _grid(problem)
    return by_rows * by_panels * by_k, by_k


@kernel
def list_jobs(jobs: Rows, problem: Problem, batch: Rows, origin: Loop, height: int, blocks: int, c_size: int) -> None:
    """Write the table of jobs.

    Each slice of K has its own `c_size` elements of C. `height` is that of a microkernel.
    """
    by_rows, by_panels, by_k = _grid(problem)
    is_by_rows = _goes_by_rows(problem, by_k)
    count, together = 0, 2 if problem.rows == 1 and problem.panels >= 4 * by_panels else 1  # one row takes two panels
    for number in range(problem.batch if len(jobs) else 0):
        a, b, c = locate(batch, number)
        for k in range(by_k):
            first_block, end_block = boundary(blocks, by_k, k, 1), boundary(blocks, by_k, k + 1, 1)
            for down in range(by_rows):
                top = boundary(problem.rows, by_rows, down, height)
                bottom = boundary(problem.rows, by_rows, down + 1, height)
                for across in range(by_panels):
                    job = down * problem.batch + number if is_by_rows else count
                    jobs[job, A_AT], jobs[job, B_AT] = origin.a + a, origin.b + b
                    jobs[job, C_AT] = origin.c + c + k * c_size
                    jobs[job, BIAS_AT], jobs[job, FIRST_ROW], jobs[job, END_ROW] = number * problem.columns, top, bottom
                    jobs[job, FIRST_PANEL] = boundary(problem.panels, by_panels, across, together)
                    jobs[job, END_PANEL] = boundary(problem.panels, by_panels, across + 1, together)
                    jobs[job, FIRST_BLOCK], jobs[job, END_BLOCK] = first_block, end_block
                    count += 1


def count_blocks(runs: int, length: int, by_k: int) -> int:
    """How many blocks K is cut into. A block is several short runs of K, or a part of a long one."""
    count = by_k * greatest(1, -(-runs * length // (by_k * K_BLOCK)))
    blocks: int = select(at_least(runs, count), count, runs * -(-count // runs))
    return blocks


@kernel
def list_blocks(blocks: Rows, runs: int, length: int) -> None:
    """(first run, runs, first element, elements) for each block."""
    count = len(blocks)
    for block in range(count):
        if count <= runs:
            first, end = boundary(runs, count, block, 1), boundary(runs, count, block + 1, 1)
            blocks[block, 0], blocks[block, 1], blocks[block, 2], blocks[block, 3] = first, end - first, 0, length
        else:
            run, part = divmod(block, count // runs)
            first, end = boundary(length, count // runs, part, 1), boundary(length, count // runs, part + 1, 1)
            blocks[block, 0], blocks[block, 1], blocks[block, 2], blocks[block, 3] = run, 1, first, end - first


@kernel
def list_runs(starts: Flat, nest: Rows, length: int) -> None:
    """Where each run of K starts in A."""
    for run in range(len(starts)):
        starts[run] = locate(nest, run * length)[0] if length else 0
