"""The schedule of a Contraction: B is packed in panels, and jobs of rows, panels and blocks of K go to the microkernel.

The schedule holds for all values of the symbolic sizes. What bears only on speed is chosen for typical ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netbrew.ops._cpu.contraction_jobs import (
    K_BLOCK,
    LONGEST_SLICE,
    Problem,
    count_blocks,
    count_jobs,
    list_blocks,
    list_jobs,
    list_runs,
    slices,
)
from netbrew.ops._cpu.contraction_kernel import JOB_WORDS, Blocking, multiply, multiply_lanewise
from netbrew.ops._cpu.microkernel import MICROKERNEL_ROWS, PANEL
from netbrew.ops._cpu.nests import ROW_MULTIPLE, merge_loops, nest_table, table
from netbrew.ops._ir import Contraction, Epilogue, Loop, Steps, Strided, Tensor, count_iterations, dense_strides, moves
from netbrew.ops._schema import Rows, at_least, equal, greatest, is_same, is_static, is_zero, kernel, select, typical
from netbrew.ops.vector.simd import LANES, load, store

_CACHED = 48 * 1024  # elements of one operand that stay in the second-level cache beside the others
_WIDEST_UNPACKED = 128  # a longer stride of B wastes cache sets
_MOST_UNPACKED = 512  # rows of A that are quicker to multiply by B as it lies than to pack B for


class _Panels(NamedTuple):
    """B as the microkernel reads it."""

    B: Tensor
    width: int
    number: int
    start: int
    batch_strides: list[int]
    stride: int  # or 0, if it is packed


def expand_contraction(steps: Steps, node: Contraction) -> None:
    rows, K, batch = map(count_iterations, (node.rows, node.K, node.batch))
    columns = node.columns.size
    if is_zero(rows * columns * batch):
        return
    if _crowds_the_cache(node):
        steps.add(_with_transposed_a(steps, node))
        return
    # A lanewise product loads for each multiplication, and a short K is dwarfed by writing C. Each element of
    # B has to be fetched, however few rows meet it.
    cost = batch * greatest(columns, LANES) * (rows * (K * (1 + node.columns.a) + 8) + 8 * K) // 8
    panels = _panels(steps, node)
    may_split_k = (1 - node.sums_in_one_go) * (steps.threads > 1)
    sharing = steps.threads, steps.part_cost, may_split_k, node.k_slices
    is_interleaved = int(len(node.batch) == 1 and typical(batch) > 1 and is_same(node.batch[0].c, columns))
    problem = Problem(
        rows, K, columns, batch, node.size_of_a, cost, *sharing, panels.number, ROW_MULTIPLE, is_interleaved
    )
    # If B stays in the cache, few rows at a time keep A and C nearer still. If not, many rows share each pass.
    _, by_panels, by_k = slices(usual := Problem(*map(typical, problem)))
    row_block = 2 * ROW_MULTIPLE
    if not node.columns.a and usual.K * usual.columns // (by_panels * by_k) > _CACHED:
        row_block = ROW_MULTIPLE * max(2, min(10, _CACHED // (min(usual.K, K_BLOCK) * ROW_MULTIPLE)))
        problem = problem._replace(least_rows=row_block)
    jobs, by_k = count_jobs(problem)
    if (is_zero(may_split_k) or (is_static(K) and K < 2 * LANES)) and K <= LONGEST_SLICE:
        by_k = node.k_slices

    def directly() -> None:
        _multiply(steps, node, problem, panels, row_block, jobs, 1)

    def through_a_buffer() -> None:
        """Sum into scratch and then write C: for partial sums, or columns that lie apart."""
        loops = [*node.batch, *node.rows, node.columns]
        shape = [loop.size for loop in loops]
        dense = [loop._replace(c=stride) for loop, stride in zip(loops, dense_strides(shape), strict=True)]
        sums = steps.scratch((by_k, math.prod(shape)), node.C.dtype)
        outer, inner, start = dense[: len(node.batch)], dense[len(node.batch) : -1], node.start._replace(c=0)
        partial = replace(node, C=sums, batch=outer, rows=inner, columns=dense[-1], start=start, epilogue=Epilogue())
        _multiply(steps, partial, problem, panels, row_block, jobs, by_k)
        if not is_same(by_k, 1):
            steps.run(_add_to_first, sums, sums.shape[1])
        if node.epilogue.is_empty:
            target = Strided(node.C, [loop.c for loop in loops], node.start.c)
            moves.copy_strided(steps, shape, Strided(sums, dense_strides(shape)), target)
        else:
            _apply_epilogue_to(steps, node, sums, dense_strides(shape))

    are_neighbours = is_same(node.columns.c, 1) or is_same(columns, 1)
    steps.branch(equal(by_k, 1) * are_neighbours, directly, through_a_buffer)


def _multiply(
    steps: Steps, node: Contraction, problem: Problem, panels: _Panels, row_block: int, jobs: int, by_k: int
) -> None:
    length, a_step = node.K[-1][:2] if node.b_scales else _run_of(node.K)
    runs = 1 if is_same(length, problem.K) else greatest(1, problem.K // length)
    blocks = count_blocks(runs, length, by_k)
    batch = [loop._replace(b=stride) for loop, stride in zip(node.batch, panels.batch_strides, strict=True)]
    start, height = node.start._replace(b=panels.start), MICROKERNEL_ROWS[panels.width // LANES]
    places = nest_table(batch), start, height, blocks, problem.batch * problem.rows * problem.columns
    all_jobs = problem.batch * jobs * at_least(problem.rows * problem.columns, 1)
    steps.run(
        multiply_lanewise if node.columns.a else multiply,
        *(node.A, panels.B, node.C, node.b_scales, node.bounds or np.empty(0, np.int64)),
        table(steps, list_jobs, (all_jobs, JOB_WORDS), problem, *places),
        nest_table([loop._replace(b=0) for loop in node.rows]),
        (0,) if is_same(runs, 1) else table(steps, list_runs, (runs,), nest_table(node.K), length),
        table(steps, list_blocks, (blocks, 4), runs, length),
        steps.scratch((steps.threads, row_block + ROW_MULTIPLE, 2), np.int64),
        Blocking(row_block, problem.columns, panels.width, panels.number, problem.K, length, a_step, panels.stride),
        *node.epilogue.arguments,
        cost=problem.cost,
    )


def _run_of(K: Sequence[Loop]) -> tuple[int, int]:
    """The length and the stride of the longest run along which K moves evenly through A. Blocks start from those."""
    *outer, (length, stride, _, _) = merge_loops([Loop(loop.size, loop.a) for loop in K])
    is_open = 1
    for loop in reversed(outer):  # symbolic sizes may turn out to merge further
        is_first = equal(length, 1)
        is_open *= 1 - (1 - is_first) * (1 - equal(loop.size, 1)) * (1 - equal(loop.a, length * stride))
        length, stride = select(is_open, length * loop.size, length), select(is_first * is_open, loop.a, stride)
    return length * at_least(count_iterations(outer), 1), stride


def _apply_epilogue_to(steps: Steps, node: Contraction, sums: Tensor, strides: Sequence[int]) -> None:
    """Write C from sums that are complete, as their product with ones. `strides` are by batch, rows and columns."""
    ones = steps.scratch((node.columns.size,), sums.dtype)
    moves.fill(steps, ones, 1)
    loops = [Loop(loop.size, a, 0, loop.c) for loop, a in zip((*node.batch, *node.rows), strides, strict=False)]
    batch, rows, columns = loops[: len(node.batch)], loops[len(node.batch) :], Loop(node.columns.size, 1, 1, 1)
    steps.add(Contraction(sums, ones, node.C, rows, [Loop(1)], columns, batch, Loop(1, c=node.start.c), node.epilogue))


def _crowds_the_cache(node: Contraction) -> bool:
    """Whether A is a matrix read down its columns, at a stride that puts them all in a few sets of the cache."""
    if len(node.rows) != 1 or len(node.K) != 1 or node.batch or node.columns.a or not is_static(node.K[0].a):
        return False
    is_large = typical(node.K[0].size) >= 32 and typical(node.columns.size) >= 128
    return is_same(node.rows[0].a, 1) and node.K[0].a % 128 == 0 and is_large


def _with_transposed_a(steps: Steps, node: Contraction) -> Contraction:
    (rows,), (K,) = node.rows, node.K
    pitch = K.size + 16 * equal(K.size % 128, 0)
    A = steps.scratch((rows.size, pitch), node.A.dtype)
    moves.copy_strided(steps, (rows.size, K.size), Strided(node.A, (rows.a, K.a), node.start.a), Strided(A, (pitch, 1)))
    rows, K, start = rows._replace(a=pitch), K._replace(a=1), node.start._replace(a=0)
    return replace(node, A=A, rows=[rows], K=[K], start=start, a_size=node.size_of_a)


def _panels(steps: Steps, node: Contraction) -> _Panels:
    """Cut B into panels, and pack it unless it is read in place.

    Few rows get wide panels. A last vector joins the panel before it, if a microkernel is that wide.
    """
    rows, columns, K = typical(count_iterations(node.rows)), node.columns, count_iterations(node.K)
    if node.B.buffer.may_be_constant and typical(K * columns.size) > _CACHED:
        rows = max(rows, ROW_MULTIPLE)  # so that the plans for all batch sizes share one packed copy
    vectors = max(vectors for vectors, height in MICROKERNEL_ROWS.items() if rows <= height or vectors * LANES == PANEL)
    width = vectors * LANES
    number = greatest(1, (columns.size + width - 1 - LANES * (vectors + 1 in MICROKERNEL_ROWS)) // width)
    down = merge_loops([Loop(loop.size, b=loop.b) for loop in node.K])
    if is_zero(K) or (len(down) == 1 and is_same(columns.b, 1) and _reads_in_place(steps, node, typical(down[0].b))):
        return _Panels(node.B, width, number, node.start.b, [loop.b for loop in node.batch], greatest(down[0].b, 1))

    own = [Loop(1) if is_zero(loop.b) else loop for loop in node.batch]  # those that share their B share its copy too
    sizes, reads = [loop.size for loop in own], [loop.b for loop in own]
    writes = dense_strides(sizes, K * columns.size)
    with steps.hoist(node.B):
        packed = steps.scratch((*sizes, K * columns.size), node.B.dtype)
        full = number - 1 + equal(number * width, columns.size)
        for first, count, wide in (0, full, width), (full * width, 1, columns.size - full * width):
            shape = [count, *(loop.size for loop in down), wide]
            source = [*reads, width * columns.b, *(loop.b for loop in down), columns.b]
            moves.copy_strided(
                steps,
                [*sizes, *shape],
                Strided(node.B, source, node.start.b + first * columns.b),
                Strided(packed, [*writes, *dense_strides(shape)], first * K),
            )
    strides = [0 if is_zero(loop.b) else write for loop, write in zip(node.batch, writes, strict=True)]
    return _Panels(packed, width, number, 0, strides, 0)


def _reads_in_place(steps: Steps, node: Contraction, stride: int) -> bool:
    """Whether to leave B unpacked. The more twos its stride has, the fewer sets of the cache a panel falls in."""
    most_rows = 0 if steps.is_constant(node.B) else min(_MOST_UNPACKED, 64 * _MOST_UNPACKED // math.gcd(stride, 4096))
    return stride > 0 and (stride <= _WIDEST_UNPACKED or typical(count_iterations(node.rows)) <= most_rows)


@kernel(split="size")
def _add_to_first(partial: Rows, size: int, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        total = load(partial, i, stop - i)
        for row in range(1, len(partial)):
            total += load(partial, row * size + i, stop - i)
        store(partial, i, total, stop - i)
