"""One lowering for every sum of products: C[batch, rows, columns] = sum over the depth of A times B.

Each of those four indices is a nest of loops with a stride in each tensor. A transpose, a group, a sliding window and
a broadcast are then all just strides, and FC, MatMul, Conv and their gradients differ only in the loops that they list.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.entry_points import Flat, Rows, kernel
from netbrew.ops._schema.spec import Array
from netbrew.ops._ir.steps import Steps
from netbrew.ops._ir.tensor import Tensor
from netbrew.ops._cpu import copying as moves
from netbrew.ops._cpu.nests import ROW_MULTIPLE, Loop, count_iterations, merge_loops, row_loops, turn_offsets
from netbrew.ops._cpu.contraction_kernel import Blocking, multiply, multiply_lanewise
from netbrew.ops._cpu.microkernel import PANEL, SHORT_ROWS, TILE_ROWS
from netbrew.ops._cpu.copying import Strided
from netbrew.ops.vector.simd import LANES, Vec, load, maximum, minimum, store

__all__ = ["DEPTH_BLOCK", "Epilogue", "Loop", "Contraction", "cut", "finished"]

DEPTH_BLOCK = 1024
_DEEPEST = 256 * DEPTH_BLOCK  # a longer sum is cut into slices, or adding up its blocks would lose digits
_CACHED = 48 * 1024  # elements of one operand that stay in the second-level cache beside the others
_WIDEST_UNPACKED = 128  # a longer stride of B wastes cache sets
_MOST_UNPACKED = 512  # rows of A that are quicker to multiply by B as it lies than to pack B for


@dataclass(frozen=True)
class Epilogue:
    """What happens to each sum while it is still in a register: clip(sum * scale + bias + addend, low, high)."""

    scale: Tensor | None = None  # one for each column, and for each turn of the batch loops
    bias: Tensor | None = None  # likewise
    addend: Tensor | None = None  # laid out like C
    low: float = -math.inf
    high: float = math.inf

    @property
    def arguments(self) -> tuple[Tensor | None, Tensor | None, Tensor | None, float, float]:
        """For a kernel, which can pass them on to `finished`."""
        return self.scale, self.bias, self.addend, self.low, self.high

    def apply(self, steps: Steps, C: Tensor) -> None:
        """As a pass of its own, over a finished matrix."""
        steps.run(_finish_rows, C, *self.arguments)


@inline
def finished(total: Vec, finish: tuple[Any, ...], column: int, at: int, count: int) -> Vec:
    """A vector of sums after a `Epilogue`. `at` is its place in C."""
    scale, bias, addend, low, high = finish
    if len(scale):
        total *= load(scale, column, count)
    if len(bias):
        total += load(bias, column, count)
    if len(addend):
        total += load(addend, at, count)
    return minimum(maximum(total, low), high)


_NOTHING = Epilogue()


@dataclass(frozen=True)
class Contraction:
    """Loops are listed outermost first. Rows don't move in B, nor the depth in C, nor columns in A but by 1."""

    A: Tensor
    B: Tensor
    C: Tensor
    rows: Sequence[Loop]
    depth: Sequence[Loop]
    columns: Loop
    batch: Sequence[Loop] = ()
    start: Loop = Loop(1)  # noqa: RUF009  (where the first elements lie)

    def lower(self, steps: Steps, finish: Epilogue = _NOTHING, in_one_go: bool = False) -> None:
        """With a `finish`, the columns must be neighbours in C. With that or `in_one_go`, no threads share a sum."""
        rows, depth, columns, batch = self._sizes
        if not rows * columns * batch:
            return
        if self._crowds_the_cache:
            self._with_transposed_a(steps).lower(steps, finish, in_one_go)
            return
        # A lanewise product loads for each multiplication, and a short depth is dwarfed by writing C.
        cost = batch * rows * max(columns, LANES) * (depth * (1 + self.columns.a) + 8) // 8
        panel, panels = _panels(rows, columns)
        slices = self._slices(steps.parts(cost), panels, may_split_depth=finish == _NOTHING and not in_one_go)
        slices = *slices[:2], slices[2] * max(1, -(-depth // (slices[2] * _DEEPEST)))
        if slices[2] == 1 and (self.columns.c == 1 or columns == 1):
            self._run(steps, finish, (panel, panels), slices, cost)
            return
        # Partial sums, or columns that lie apart, go through a dense buffer.
        loops = [*self.batch, *self.rows, self.columns]
        shape = [loop.size for loop in loops]
        dense = [loop._replace(c=stride) for loop, stride in zip(loops, _dense_strides(shape), strict=True)]
        partial = steps.scratch((slices[2], math.prod(shape)), self.C.dtype)
        outer, inner = dense[: len(self.batch)], dense[len(self.batch) : -1]
        direct = replace(self, C=partial, batch=outer, rows=inner, columns=dense[-1], start=self.start._replace(c=0))
        direct._run(steps, _NOTHING, (panel, panels), slices, cost)
        if slices[2] > 1:
            steps.run(_add_to_first, partial, partial.shape[1])
        if finish != _NOTHING:
            self._finish_from(steps, partial, [loop.c for loop in dense], finish)
            return
        target = Strided(self.C, [loop.c for loop in loops], self.start.c)
        moves.copy_strided(steps, shape, Strided(partial, [loop.c for loop in dense]), target)

    def _finish_from(self, steps: Steps, sums: Tensor, strides: Sequence[int], finish: Epilogue) -> None:
        """Write C from sums that are complete, as their product with ones. `strides` are by batch, rows and columns."""
        ones = steps.scratch((self.columns.size,), sums.dtype)
        moves.fill(steps, ones, 1)
        loops = [Loop(loop.size, a, 0, loop.c) for loop, a in zip((*self.batch, *self.rows), strides, strict=False)]
        batch, rows, columns = loops[: len(self.batch)], loops[len(self.batch) :], Loop(self.columns.size, 1, 1, 1)
        Contraction(sums, ones, self.C, rows, [Loop(1)], columns, batch, Loop(1, c=self.start.c)).lower(steps, finish)

    @property
    def _sizes(self) -> tuple[int, int, int, int]:
        return count_iterations(self.rows), count_iterations(self.depth), self.columns.size, count_iterations(self.batch)

    @property
    def _crowds_the_cache(self) -> bool:
        """Whether A is a matrix read down its columns, at a stride that puts them all in a few sets of the cache."""
        if len(self.rows) != 1 or len(self.depth) != 1 or self.batch or self.columns.a:
            return False
        return (
            self.rows[0].a == 1 and self.depth[0].a % 128 == 0 and self.depth[0].size >= 32 and self.columns.size >= 128
        )

    def _with_transposed_a(self, steps: Steps) -> Contraction:
        (rows,), (depth,) = self.rows, self.depth
        pitch = depth.size + 16 * (depth.size % 128 == 0)
        A = steps.scratch((rows.size, pitch), self.A.dtype)
        source = Strided(self.A, (rows.a, depth.a), self.start.a)
        moves.copy_strided(steps, (rows.size, depth.size), source, Strided(A, (pitch, 1)))
        return replace(
            self, A=A, rows=[rows._replace(a=pitch)], depth=[depth._replace(a=1)], start=self.start._replace(a=0)
        )

    def _slices(self, parts: int, panels: int, may_split_depth: bool) -> tuple[int, int, int]:
        """Into how many slices to cut the rows, the panels and the depth, to give each thread the least to do."""
        rows, depth, columns, batch = self._sizes
        pieces = 1 if batch >= 8 * parts else parts // math.gcd(parts, batch)
        a_size = min(rows * depth, self.A.size // batch)

        def time(slices: tuple[int, int, int]) -> float:
            by_rows, by_panels, by_depth = slices
            share = -(-panels // by_panels) / panels
            sums = -(-rows // (by_rows * SHORT_ROWS)) * SHORT_ROWS * columns * share
            # B is prefetched. Sharing rows costs more, as the steps before and after split A and C by rows.
            fetched = (a_size / by_rows + depth * columns * share / 2) / by_depth + (by_panels > 1) * sums / 2
            return sums * depth / by_depth / LANES + fetched + (by_depth > 1) * (2 * sums + 4000)

        divisors = [n for n in range(1, pieces + 1) if pieces % n == 0]
        depths = [n for n in divisors if n == 1 or (may_split_depth and n * LANES <= depth)]
        return min(
            ((r, pieces // (r * d), d) for r in divisors[::-1] for d in depths if pieces % (r * d) == 0), key=time
        )

    def _run(
        self, steps: Steps, finish: Epilogue, panelling: tuple[int, int], slices: tuple[int, int, int], cost: int
    ) -> None:
        panel, panels = panelling
        rows, depth, columns, _ = self._sizes
        B, b_starts, b_step = self._pack(steps, panel, panels)
        *outer, run = merge_loops([loop._replace(b=0) for loop in self.depth]) if depth else [Loop(0)]
        runs = turn_offsets(outer, "a")
        blocks = _depth_blocks(len(runs), run.size, slices[2])

        # If B stays in the cache, few rows at a time keep A and C nearer still. If not, many rows share each pass.
        few = self.columns.a or depth * columns // (slices[1] * slices[2]) <= _CACHED
        row_block = ROW_MULTIPLE * (2 if few else max(2, min(10, _CACHED // (min(depth, DEPTH_BLOCK) * ROW_MULTIPLE))))
        by_rows, by_panels, by_depth = slices
        if len(b_starts) < steps.parts(cost) * (split := steps.split(cost)):
            if rows >= by_rows * split * (ROW_MULTIPLE if few else row_block):
                by_rows *= split
            else:
                by_panels *= max(1, min(split, panels // by_panels))
        cuts = cut(rows, by_rows, TILE_ROWS[panel // LANES]), cut(panels, by_panels)
        grid = [
            (0, 0, number * self.C.size // by_depth, 0, *some_rows, *some_panels, *some_blocks)
            for number, some_blocks in enumerate(cut(len(blocks), by_depth))
            for some_rows, some_panels in itertools.product(*cuts)
        ]
        starts = np.zeros((len(b_starts), 1, 10), np.int64)
        starts[:, 0, 0], starts[:, 0, 1] = self.start.a + turn_offsets(self.batch, "a"), b_starts
        starts[:, 0, 2] = self.start.c + turn_offsets(self.batch, "c")
        starts[:, 0, 3] = np.arange(len(b_starts)) * columns
        jobs = (starts + grid).reshape(-1, 10)

        steps.run(
            multiply_lanewise if self.columns.a else multiply,
            *(self.A, B, self.C, jobs),
            row_loops(self.rows),
            *(runs, np.array(blocks, np.int64)),
            steps.scratch((steps.threads, row_block + ROW_MULTIPLE, 2), np.int64),
            Blocking(row_block, columns, panel, panels, depth, run.size, run.a, b_step),
            *finish.arguments,
            cost=cost,
        )

    def _reads_in_place(self, stride: int) -> bool:
        """Whether to leave B unpacked. The more twos its stride has, the fewer sets of the cache a panel falls in."""
        most_rows = 0 if self.B.steady else min(_MOST_UNPACKED, 64 * _MOST_UNPACKED // math.gcd(stride, 4096))
        return stride > 0 and (stride <= _WIDEST_UNPACKED or count_iterations(self.rows) <= most_rows)

    def _pack(self, steps: Steps, panel: int, panels: int) -> tuple[Tensor, Array, int]:
        """B as the tile reads it, where each turn of the batch starts in it, and its stride (0 if it is packed)."""
        down = merge_loops([Loop(loop.size, b=loop.b) for loop in self.depth])
        columns, depth = self.columns, count_iterations(self.depth)
        if not depth or (len(down) == 1 and columns.b == 1 and self._reads_in_place(down[0].b)):
            return self.B, self.start.b + turn_offsets(self.batch, "b"), down[0].b or 1
        own = [loop if loop.b else Loop(1) for loop in self.batch]  # turns that share their B share its copy too
        sizes, reads = [loop.size for loop in own], [loop.b for loop in own]
        writes = _dense_strides(sizes, depth * columns.size)
        with steps.hoist(self.B):
            packed = steps.scratch((*sizes, depth * columns.size), self.B.dtype)
            whole = panels - (panels * panel != columns.size)
            last = whole * panel
            for first, count, width in (0, whole, panel), (last, 1, columns.size - last):
                shape = [count, *(loop.size for loop in down), width]
                source = [*reads, panel * columns.b, *(loop.b for loop in down), columns.b]
                moves.copy_strided(
                    steps,
                    [*sizes, *shape],
                    Strided(self.B, source, self.start.b + first * columns.b),
                    Strided(packed, [*writes, *_dense_strides(shape)], first * depth),
                )
        turns = [Loop(loop.size, b=write if loop.b else 0) for loop, write in zip(self.batch, writes, strict=True)]
        return packed, turn_offsets(turns, "b"), 0


def _panels(rows: int, columns: int) -> tuple[int, int]:
    """The width of a panel, and their number. A last vector joins the panel before it, if a tile is that wide."""
    vectors = max(vectors for vectors, height in TILE_ROWS.items() if rows <= height or vectors * LANES == PANEL)
    panel = vectors * LANES
    whole, rest = divmod(columns, panel)
    return panel, max(1, whole + (rest > (LANES if vectors + 1 in TILE_ROWS else 0)))


def _depth_blocks(runs: int, length: int, slices: int) -> list[tuple[int, int, int, int]]:
    """(first run, runs, first element, elements) for each block: several short runs, or a part of a long one."""
    count = slices * max(1, -(-runs * length // (slices * DEPTH_BLOCK)))
    if count <= runs:
        return [(first, end - first, 0, length) for first, end in cut(runs, count)]
    return [(run, 1, first, end - first) for run in range(runs) for first, end in cut(length, -(-count // runs))]


def cut(total: int, pieces: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Ranges of about equal length that cover `total`."""
    bounds = [min(total, round(total * n / pieces / multiple) * multiple) for n in range(pieces)]
    return list(itertools.pairwise([*bounds, total]))


def _dense_strides(shape: Sequence[int], unit: int = 1) -> list[int]:
    return [unit * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@kernel(split="C")
def _finish_rows(
    C: Rows, scale: Flat, bias: Flat, addend: Flat, low: float, high: float, start: int, stop: int
) -> None:
    width, finish = C.shape[1], (scale, bias, addend, low, high)
    for row in range(start, stop):
        for column in range(0, width, LANES):
            at, count = row * width + column, width - column
            store(C, at, finished(load(C, at, count), finish, column, at, count), count)


@kernel(split="size")
def _add_to_first(partial: Rows, size: int, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        total = load(partial, i, stop - i)
        for row in range(1, len(partial)):
            total += load(partial, row * size + i, stop - i)
        store(partial, i, total, stop - i)
