"""The microkernel under every matrix product and convolution, as LLVM instructions.

A microkernel keeps some rows by some vectors of C in registers while it runs down K. Its rows may lie anywhere, and
K is a list of runs, so a convolution reads its windows straight from the image.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._cpu.emit import (
    LANES,
    LINE_BYTES,
    Prefetcher,
    freeze,
    load_all,
    load_some,
    multiply_add,
    prefetch_line,
    rolled_loop,
    spread,
    store_all,
    store_some,
)
from netbrew.ops._cpu.jit import intrinsic
from netbrew.ops._cpu.narrow import widen
from netbrew.ops.vector.simd import REGISTERS, VectorType

I8 = ir.IntType(8)
# The rows of a microkernel, by its vectors: as many as the registers hold beside one row of B and one element of A.
MICROKERNEL_ROWS = {1: 8, 2: 12, 3: 8, 4: 6} if REGISTERS == 32 else {1: 8, 2: 6, 3: 4, 4: 2}
PANEL = LANES * (4 if REGISTERS == 32 else 2)  # the width of the microkernel that loads least for its work
SHORT_ROWS = 2  # of the microkernel that takes the last rows
THIN = 4 * LANES  # the width of the microkernel for a single row, which may span two panels
_THIN_AHEAD = 1024  # bytes


class Sweep(NamedTuple):
    """One panel of columns and one block of K, for a list of rows. Positions count elements."""

    a: int
    a_step: int  # along a run
    b: int
    b_step: int
    c: int
    width: int
    first_row: int  # in the table of rows, which has each one's offset in A and in C, and goes on to fill a microkernel
    rows: int
    first_run: int  # in the table of runs, which has each one's offset in A
    runs: int
    length: int
    ahead: int  # where the next sweep's B starts; this one fetches it a little at a time


def _sweeper(lanewise: bool) -> Callable[..., Any]:
    """An intrinsic for one Sweep. If `lanewise`, each column has its own A, as in a depthwise convolution.

    B may come in a tuple: with how far on the second half of THIN columns lies; and with the scales for its integers,
    the position of the first run's, and their stride by run.

    Its last argument is None, or says what to do with the sums before they are stored: the arrays of scales, biases
    and addends, the two limits, the positions of the scales and the biases (or -1), and whether to add and to clamp.
    """

    def define(typing: Any, A: Any, B: Any, C: Any, rows: Any, runs: Any, sweep: Any, epilogue: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def unwrap(kind: Any, value: Any) -> Any:
                return context.make_array(kind)(context, builder, value).data if hasattr(kind, "ndim") else value

            def members(kind: Any, value: Any) -> list[Any]:
                if isinstance(kind, types.BaseTuple):
                    return list(map(unwrap, kind, cgutils.unpack_tuple(builder, value)))
                return [] if kind == types.none else [unwrap(kind, value)]

            def widened(bits: Any) -> Any:
                function = context.typing_context.resolve_value_type(widen)
                signature = function.get_call_type(context.typing_context, (VectorType(B[0].dtype),), {})
                return context.get_function(function, signature)(builder, [bits])

            a, (b, *more), c, row_table, run_table, _, extras = map(members, signature.args, args)
            job, (half, *scales) = Sweep(*cgutils.unpack_tuple(builder, args[5])), more or [None]
            operand = _Operand(b, half, widened if b.type != a[0].type else None, scales * (b.type.pointee == I8))
            _Emitter(builder, [*a, *c, *row_table, *run_table], operand, job, extras, lanewise).dispatch()
            return context.get_dummy_value()

        return types.void(A, B, C, rows, runs, sweep, epilogue), emit

    return intrinsic(define)


sweep, sweep_lanewise = _sweeper(lanewise=False), _sweeper(lanewise=True)


class _Operand(NamedTuple):
    """B's pointer; and if it is narrow, the function that makes floats of a vector, and any scales for those."""

    pointer: Any
    half: Any
    widen: Callable[[Any], Any] | None
    scales: list[Any]


class _Emitter:
    def __init__(
        self, builder: Any, pointers: list[Any], B: _Operand, job: Any, epilogue: list[Any], lanewise: bool
    ) -> None:
        self.builder, self.job, self.epilogue, self.lanewise = builder, job, epilogue, lanewise
        self.A, self.C, self.rows, self.runs = pointers
        self.B, self.half, self.widen, self.b_scales = B
        self.vector = ir.VectorType(self.C.type.pointee, LANES)
        self.vector_bytes = LANES * (4 if self.vector.element == ir.FloatType() else 8)
        self._b_bytes = self.B.type.pointee.width // 8 if self.widen else self.vector_bytes // LANES
        self.int = job.width.type

    def dispatch(self) -> None:
        """Branch to the microkernels for the panel's width. One that is narrower than a vector uses masks."""
        b, width = self.builder, self.job.width
        if self.half is not None and not self.lanewise:
            is_thin = b.and_(
                b.icmp_signed("==", self.job.rows, self.int(1)), b.icmp_signed("==", width, self.int(THIN))
            )
            with b.if_then(is_thin):
                self._microkernel(self.int(0), 1, THIN // LANES, False, None)
            width = b.select(is_thin, self.int(2 * THIN), width)  # which no other takes
        with b.if_then(b.icmp_signed("<", width, self.int(LANES))):
            self._rows(1, masked=True)
        for vectors in MICROKERNEL_ROWS:
            least = self.int(max(LANES, (vectors - 1) * LANES + 1))
            most = self.int(vectors * LANES)
            with b.if_then(b.and_(b.icmp_signed(">=", width, least), b.icmp_signed("<=", width, most))):
                self._rows(vectors, masked=False)

    def _rows(self, vectors: int, masked: bool) -> None:
        """Microkernels of full height; then some a row lower, if the count then comes out even, or a short one."""
        b, count, height = self.builder, self.job.rows, MICROKERNEL_ROWS[vectors]
        microkernels = b.udiv(b.add(count, self.int(height - 1)), self.int(height))
        spare = b.sub(b.mul(microkernels, self.int(height)), count)  # rows, if all the microkernels were of full height
        counts = {height: microkernels}
        if vectors * LANES == PANEL:
            counts[height - 1] = lower = b.select(b.icmp_signed("<=", spare, microkernels), spare, self.int(0))
            counts[height], spare = b.sub(counts[height], lower), b.sub(spare, lower)
        if vectors > 1 and height > SHORT_ROWS:
            counts[SHORT_ROWS] = short = b.zext(b.icmp_signed(">=", spare, self.int(height - SHORT_ROWS)), self.int)
            counts[height] = b.sub(counts[height], short)

        next_panel = self._at(self.B, self.job.ahead)
        ahead = Prefetcher(b, next_panel, self.job.b_step, vectors * LANES * self._b_bytes, microkernels)
        row = done = self.int(0)
        for rows, number in counts.items():
            with rolled_loop(b, number) as iteration:
                first = b.add(row, b.mul(iteration, self.int(rows)))
                self._microkernel(first, rows, vectors, masked, ahead.for_microkernel(b.add(done, iteration)))
            row, done = b.add(row, b.mul(number, self.int(rows))), b.add(done, number)

    def _microkernel(
        self, first: Any, height: int, vectors: int, masked: bool, prefetch: Callable[[Any], None] | None
    ) -> None:
        """Emit the sums of `height` rows, and store them.

        The last vector overlaps its neighbour: the same sums, twice.
        """
        b, job = self.builder, self.job
        table = self._at(self.rows, job.first_row, job.first_row, first, first)
        columns = [self.int(j * LANES) for j in range(vectors - 1)]
        columns.append(self.int(0) if masked else b.sub(job.width, self.int(LANES)))

        def load(pointer: Any, *offsets: Any) -> Any:
            pointer = self._at(pointer, *offsets)
            return load_some(b, pointer, job.width) if masked else load_all(b, pointer)

        def offsets(side: int) -> list[Any]:
            return [b.load(self._at(table, self.int(2 * i + side))) for i in range(height)]

        sums = {(i, j): cgutils.alloca_once(b, self.vector) for i in range(height) for j in range(vectors)}
        self._accumulate(sums, [self._at(self.A, job.a, row) for row in offsets(0)], columns, load, prefetch)

        # Stores to rows that lie far apart would wait for their lines, so ask for those of the next panel now.
        targets, per_line = offsets(1), LANES * LINE_BYTES // self.vector_bytes
        for target, column in itertools.product(targets, range(0, vectors * LANES, per_line)):
            prefetch_line(b, self._at(self.C, job.c, job.width, self.int(column), target), write=True)
        if self.epilogue:
            self._apply_epilogue(sums, targets, columns, load)
        for (i, j), total in sums.items():
            if masked:
                store_some(b, self._at(self.C, job.c, targets[i]), b.load(total), job.width)
            else:
                store_all(b, self._at(self.C, job.c, columns[j], targets[i]), b.load(total))

    def _accumulate(
        self, sums: dict[tuple[int, int], Any], rows: list[Any], columns: list[Any], load: Any, prefetch: Any
    ) -> None:
        b, job = self.builder, self.job
        for total in sums.values():
            b.store(self.vector(None), total)
        panel = cgutils.alloca_once_value(b, self._at(self.B, job.b))
        at = cgutils.alloca_once(b, self.int)
        with rolled_loop(b, job.runs) as run:
            b.store(b.load(self._at(self.runs, job.first_run, run)), at)
            if self.b_scales:
                scales, first, stride = self.b_scales
                factors = [load(scales, first, b.mul(b.add(job.first_run, run), stride), column) for column in columns]
            with rolled_loop(b, job.length) as iteration:
                if prefetch:
                    prefetch(b.sub(job.length, iteration))
                    weights = [load(b.load(panel), column) for column in columns]
                else:
                    weights = self._streamed(b.load(panel))
                if self.widen:
                    weights = list(map(self.widen, weights))
                if self.b_scales:
                    weights = list(map(b.fmul, weights, factors))
                index = freeze(b, b.load(at))  # or LLVM gives each row a counter of its own
                for i, row in enumerate(rows):
                    shared = None if self.lanewise else spread(b, b.load(self._at(row, index)))
                    for j, column in enumerate(columns):
                        x = load(row, index, column) if self.lanewise else shared
                        b.store(multiply_add(b, x, weights[j], b.load(sums[i, j])), sums[i, j])
                b.store(b.add(b.load(at), job.a_step), at)
                b.store(self._at(b.load(panel), job.b_step), panel)

    def _streamed(self, row: Any) -> list[Any]:
        """THIN columns of B, which is read just once and as fast as it can arrive."""
        b, halves = self.builder, (row, self._at(row, self.half))
        for half in halves:
            for offset in range(0, THIN // 2 * self._b_bytes, LINE_BYTES):
                prefetch_line(b, b.gep(b.bitcast(half, cgutils.voidptr_t), [self.int(_THIN_AHEAD + offset)]))
        return [load_all(b, self._at(half, self.int(at))) for half in halves for at in range(0, THIN // 2, LANES)]

    def _apply_epilogue(
        self, sums: dict[tuple[int, int], Any], targets: list[Any], columns: list[Any], load: Any
    ) -> None:
        b, zero = self.builder, self.int(0)
        scale, bias, addend, low, high, scale_at, bias_at, add, clamp = self.epilogue
        with b.if_else(b.icmp_signed(">=", scale_at, zero)) as (scaled, unscaled):
            with scaled:
                factors = [load(scale, scale_at, column) for column in columns]
                offsets = [cgutils.alloca_once_value(b, self.vector(None)) for _ in columns]
                with b.if_then(b.icmp_signed(">=", bias_at, zero)):
                    for offset, column in zip(offsets, columns, strict=True):
                        b.store(load(bias, bias_at, column), offset)
                self._update(sums, lambda i, j, total: multiply_add(b, total, factors[j], b.load(offsets[j])))
            with unscaled, b.if_then(b.icmp_signed(">=", bias_at, zero)):
                values = [load(bias, bias_at, column) for column in columns]
                self._update(sums, lambda i, j, total: b.fadd(total, values[j]))
        with b.if_then(b.icmp_signed("!=", add, zero)):
            self._update(sums, lambda i, j, total: b.fadd(total, load(addend, self.job.c, columns[j], targets[i])))
        for test, limit, none in (">", low, -math.inf), ("<", high, math.inf):
            with b.if_then(b.and_(clamp, b.fcmp_unordered("!=", limit, limit.type(none)))):
                x = spread(b, limit)
                self._update(sums, lambda i, j, total, t=test, x=x: b.select(b.fcmp_ordered(t, x, total), x, total))

    def _update(self, sums: dict[tuple[int, int], Any], change: Callable[..., Any]) -> None:
        for (i, j), total in sums.items():
            self.builder.store(change(i, j, self.builder.load(total)), total)

    def _at(self, pointer: Any, *offsets: Any) -> Any:
        for offset in offsets:
            pointer = self.builder.gep(pointer, [offset])
        return pointer
