"""The register tile under every matrix product and convolution, as LLVM instructions.

A tile keeps some rows by some vectors of C in registers while it runs down the depth. Its rows may lie anywhere, and
the depth is a list of runs, so a convolution reads its windows straight from the image.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._native.jit import intrinsic
from netbrew.ops.vector._emit import LANES, call, load_all, load_some, spread, store_all, store_some
from netbrew.ops.vector.simd import REGISTERS

# The rows of a tile, by its vectors: as many as the registers hold beside one row of B and one element of A.
TILE_ROWS = {1: 8, 2: 12, 3: 8, 4: 6} if REGISTERS == 32 else {1: 8, 2: 6, 3: 4, 4: 2}
ROW_MULTIPLE = 24  # of all of those
SHORT_ROWS = 2  # of the tile that takes the last rows, or a batch of one


class Sweep(NamedTuple):
    """One panel of columns and one block of the depth, for a list of rows. Positions count elements."""

    a: int
    a_step: int  # along a run
    b: int
    b_step: int
    c: int
    width: int
    first_row: int  # in the table of rows, which has each one's offset in A and in C
    rows: int
    first_run: int  # in the table of runs, which has each one's offset in A
    runs: int
    length: int
    bias: int  # or -1
    add: int  # 1 to add the same elements of the addend
    clamp: int
    ahead: int  # where in B the next sweep starts


def sweeper(lanewise: bool) -> Callable[..., Any]:
    """An intrinsic for one Sweep. If `lanewise`, each column has its own A, as in a depthwise convolution."""

    def define(
        typing: Any, A: Any, B: Any, C: Any, bias: Any, addend: Any, rows: Any, runs: Any, sweep: Any, limits: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            arrays = zip(signature.args[:7], args, strict=False)
            pointers = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
            job = Sweep(*cgutils.unpack_tuple(builder, args[7]))
            _Emitter(builder, pointers, job, cgutils.unpack_tuple(builder, args[8]), lanewise).dispatch()
            return context.get_dummy_value()

        return types.void(A, B, C, bias, addend, rows, runs, sweep, limits), emit

    return intrinsic(define)


class _Emitter:
    def __init__(self, builder: Any, pointers: list[Any], job: Any, limits: list[Any], lanewise: bool) -> None:
        self.builder, self.job, self.limits, self.lanewise = builder, job, limits, lanewise
        self.A, self.B, self.C, self.bias, self.addend, self.rows, self.runs = pointers
        self.vector = ir.VectorType(self.C.type.pointee, LANES)
        self.int = job.width.type

    def dispatch(self) -> None:
        """Branch to the tiles for the panel's width. One that is narrower than a vector uses masks."""
        b, width = self.builder, self.job.width
        with b.if_then(b.icmp_signed("<", width, self.int(LANES))):
            self._rows(1, masked=True)
        for vectors in TILE_ROWS:
            least = self.int(max(LANES, (vectors - 1) * LANES + 1))
            with b.if_then(
                b.and_(b.icmp_signed(">=", width, least), b.icmp_signed("<=", width, self.int(vectors * LANES)))
            ):
                self._rows(vectors, masked=False)

    def _rows(self, vectors: int, masked: bool) -> None:
        b, count, height = self.builder, self.job.rows, TILE_ROWS[vectors]
        has_short = vectors > 1 and height > SHORT_ROWS
        stop = b.sub(count, self.int(SHORT_ROWS * has_short))
        done = cgutils.alloca_once_value(b, self.int(0))
        b.store(self.int(0), done)
        with cgutils.for_range_slice(b, self.int(0), stop, self.int(height)) as (first, number):
            self._tile(first, number, height, vectors, masked)
            b.store(b.add(first, self.int(height)), done)
        if has_short:
            with b.if_then(b.icmp_signed("<", b.load(done), count)):
                self._tile(b.load(done), self.int(0), SHORT_ROWS, vectors, masked)

    def _tile(self, first: Any, number: Any, height: int, vectors: int, masked: bool) -> None:
        """Rows past the end repeat the last one, and the last vector overlaps its neighbour: the same sums, twice."""
        b, job = self.builder, self.job
        last = b.sub(job.rows, self.int(1))
        rows = [b.add(first, self.int(i)) for i in range(height)]
        rows = [b.add(job.first_row, b.select(b.icmp_signed("<", row, last), row, last)) for row in rows]
        entries = [b.gep(self.rows, [b.add(row, row)]) for row in rows]
        columns = [self.int(j * LANES) for j in range(vectors - 1)]
        columns.append(self.int(0) if masked else b.sub(job.width, self.int(LANES)))

        def load(pointer: Any, *offsets: Any) -> Any:
            pointer = self._at(pointer, *offsets)
            return load_some(b, pointer, job.width) if masked else load_all(b, pointer)

        sums = {(i, j): cgutils.alloca_once(b, self.vector) for i in range(height) for j in range(vectors)}
        self._accumulate(sums, [self._at(self.A, job.a, b.load(entry)) for entry in entries], columns, load, number)
        targets = [b.add(job.c, b.load(b.gep(entry, [self.int(1)]))) for entry in entries]

        with b.if_then(b.icmp_signed(">=", job.bias, self.int(0))):
            biases = [load(self.bias, job.bias, column) for column in columns]
            self._update(sums, lambda i, j, total: b.fadd(total, biases[j]))
        with b.if_then(b.icmp_signed("!=", job.add, self.int(0))):
            self._update(sums, lambda i, j, total: b.fadd(total, load(self.addend, targets[i], columns[j])))
        with b.if_then(b.icmp_signed("!=", job.clamp, self.int(0))):
            for test, limit in zip("><", [spread(b, limit) for limit in self.limits], strict=True):
                self._update(sums, lambda i, j, total, t=test, x=limit: b.select(b.fcmp_ordered(t, x, total), x, total))
        for (i, j), total in sums.items():
            if masked:
                store_some(b, self._at(self.C, targets[i]), b.load(total), job.width)
            else:
                store_all(b, self._at(self.C, targets[i], columns[j]), b.load(total))

    def _accumulate(
        self, sums: dict[tuple[int, int], Any], rows: list[Any], columns: list[Any], load: Any, number: Any
    ) -> None:
        b, job = self.builder, self.job
        fma = f"llvm.fmuladd.v{LANES}{self.vector.element.intrinsic_name}"
        for total in sums.values():
            b.store(self.vector(None), total)
        with cgutils.for_range(b, job.runs) as run:
            start = b.load(self._at(self.runs, job.first_run, run.index))
            panel = self._at(self.B, job.b, b.mul(b.mul(run.index, job.length), job.b_step))
            with cgutils.for_range(b, job.length) as k:
                at = b.add(start, b.mul(k.index, job.a_step))
                weights = [load(panel, b.mul(k.index, job.b_step), column) for column in columns]
                for i, row in enumerate(rows):
                    shared = None if self.lanewise else spread(b, b.load(self._at(row, at)))
                    for j, column in enumerate(columns):
                        x = load(row, at, column) if self.lanewise else shared
                        b.store(call(b, fma, self.vector, x, weights[j], b.load(sums[i, j])), sums[i, j])

    def _update(self, sums: dict[tuple[int, int], Any], change: Callable[..., Any]) -> None:
        for (i, j), total in sums.items():
            self.builder.store(change(i, j, self.builder.load(total)), total)

    def _at(self, pointer: Any, *offsets: Any) -> Any:
        for offset in offsets:
            pointer = self.builder.gep(pointer, [offset])
        return pointer
