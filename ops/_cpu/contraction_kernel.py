"""The loops around the microkernel: a job's rows, K and columns, in blocks that stay in the cache."""

from __future__ import annotations

from typing import NamedTuple

from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.microkernel import MICROKERNEL_ROWS, PANEL, THIN, Sweep, sweep, sweep_lanewise
from netbrew.ops._cpu.nests import ROW_MULTIPLE, list_rows
from netbrew.ops._schema import Flat, Kernel, Rows, kernel
from netbrew.ops.vector.simd import LANES

# So few rows read B just once, and faster than a whole panel could arrive. They prefetch only a little way ahead.
_ONE_MICROKERNEL, _NEAR = MICROKERNEL_ROWS[PANEL // LANES], 4096  # bytes


class Blocking(NamedTuple):
    """The sizes of `multiply`'s loops. Columns come in panels of `panel`, but the last one has whatever is left."""

    row_block: int  # a multiple of ROW_MULTIPLE. A thread's table has that many more, for a longer last block
    columns: int
    panel: int
    panels: int
    K: int
    length: int  # of a run
    a_step: int
    b_step: int  # or 0, if B is packed panel by panel


# A job is a row of a table: where its A, B, C and bias start, and its ranges of rows, panels and K blocks.
A_AT, B_AT, C_AT, BIAS_AT, FIRST_ROW, END_ROW, FIRST_PANEL, END_PANEL, FIRST_BLOCK, END_BLOCK, JOB_WORDS = range(11)


@inline
def _panel(plan: Blocking, panel: int, top: int) -> tuple[int, int, int, int]:
    """A panel's first column and its width, where its row `top` lies in B, and the stride of its rows."""
    column = panel * plan.panel
    width = plan.panel if panel + 1 < plan.panels else plan.columns - column
    if plan.b_step:
        return column, width, column + top * plan.b_step, plan.b_step
    return column, width, column * plan.K + top * width, width


@inline
def _first_of(plan: Blocking, jobs: Rows, job: int, blocks: Rows) -> int:
    """Where a job starts to read B."""
    block = jobs[job, FIRST_BLOCK]
    top = blocks[block, 0] * plan.length + blocks[block, 2]
    return int(jobs[job, B_AT] + _panel(plan, jobs[job, FIRST_PANEL], top)[2])


def _multiplier(lanewise: bool) -> Kernel:
    run_sweep = sweep_lanewise if lanewise else sweep

    @kernel(split="jobs")
    def multiply(
        A: Flat,
        B: Flat,
        C: Flat,
        b_scales: Flat,
        bounds: Flat,
        jobs: Rows,
        loops: Rows,
        runs: Flat,
        blocks: Rows,
        row_table: Flat,
        plan: Blocking,
        scale: Flat,
        bias: Flat,
        addend: Flat,
        low: float,
        high: float,
        start: int,
        stop: int,
        thread: int,
    ) -> None:
        own_rows = thread * (plan.row_block + ROW_MULTIPLE)
        end_panel, end_k = (-(-bounds[0] // plan.panel), bounds[1]) if len(bounds) else (plan.panels, plan.K)
        for job in range(start, stop):
            left = jobs[job, END_ROW] - jobs[job, FIRST_ROW]
            while left:
                # The last block takes a few rows more, since alone they would make poor microkernels.
                rows = left if left < plan.row_block + ROW_MULTIPLE else plan.row_block
                list_rows(loops, jobs[job, END_ROW] - left, rows, row_table, own_rows)
                left -= rows
                for block in range(jobs[job, FIRST_BLOCK], jobs[job, END_BLOCK]):
                    run, skip = blocks[block, 0], blocks[block, 2]
                    opens, closes = block == jobs[job, FIRST_BLOCK], block + 1 == jobs[job, END_BLOCK]
                    top = run * plan.length + skip
                    length = min(blocks[block, 3], end_k - top)
                    panel, last = jobs[job, FIRST_PANEL], min(jobs[job, END_PANEL], end_panel)
                    while panel < last:
                        column, width, b, b_step = _panel(plan, panel, top)
                        half = THIN // 2
                        if rows == 1 and width == half and panel + 1 < last and not lanewise:
                            _, next_width, next_b, _ = _panel(plan, panel + 1, top)
                            if next_width == half:
                                width, half, panel = THIN, next_b - b, panel + 1
                        if rows <= _ONE_MICROKERNEL and not plan.b_step:
                            ahead = b + _NEAR // B.itemsize
                        elif panel + 1 < jobs[job, END_PANEL]:
                            ahead = _panel(plan, panel + 1, top)[2]
                        elif not closes:
                            ahead = _panel(plan, jobs[job, FIRST_PANEL], top + blocks[block, 1] * length)[2]
                        else:  # the thread that has this job most likely gets the next one too
                            then = job if left or job + 1 == len(jobs) else job + 1
                            ahead = _first_of(plan, jobs, then, blocks) - jobs[job, B_AT]
                        a = jobs[job, A_AT] + skip * plan.a_step + (column if lanewise else 0)
                        b, c, ahead = jobs[job, B_AT] + b, jobs[job, C_AT] + column, jobs[job, B_AT] + ahead
                        count = blocks[block, 1]
                        piece = Sweep(a, plan.a_step, b, b_step, c, width, own_rows, rows, run, count, length, ahead)
                        # Later blocks add to what the earlier ones left in C.
                        other, add = (addend, len(addend)) if opens else (C, 1)
                        scale_at = jobs[job, BIAS_AT] + column if len(scale) else -1
                        bias_at = jobs[job, BIAS_AT] + column if opens and len(bias) else -1
                        epilogue = scale, bias, other, low, high, scale_at, bias_at, add, closes
                        run_sweep(A, (B, half, b_scales, column, plan.columns), C, row_table, runs, piece, epilogue)
                        panel += 1

    return multiply


multiply = _multiplier(lanewise=False)
multiply_lanewise = _multiplier(lanewise=True)
