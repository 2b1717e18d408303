"""The microkernel under quantized products, as LLVM instructions.

It goes down K a word of four bytes at a time. A word of A meets a vector of B's words, and each lane adds the
products of their items to its int32 sum. A word is four bytes or two int16, and both are exact. A's bytes are
unsigned, and B's are as the CPU's instruction wants them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._cpu.emit import (
    I32,
    LANES,
    ROUNDER,
    Prefetcher,
    call,
    freeze,
    load_all,
    multiply_add,
    rolled_loop,
    spread,
)
from netbrew.ops._cpu.jit import intrinsic
from netbrew.ops._cpu.target import TARGET
from netbrew.ops.vector.simd import REGISTERS

HEIGHT, SHORT_HEIGHT = 6, 2  # the second is for the last rows, or a batch of one
VECTORS = 4 if REGISTERS == 32 else 2
PANEL = VECTORS * LANES
_SUMS, _BYTE = ir.VectorType(I32, LANES), ir.IntType(8)

BYTE_SHIFT = 0 if TARGET.byte_dot == "udot" else 128  # taken from uint8 weights, to give B's bytes
_PMADDWD = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[LANES]


class Sweep(NamedTuple):
    """One panel of columns, down the whole of K, for a list of rows. Positions count items."""

    a: int
    b: int  # the panel has whole vectors for each word of K
    c: int
    column: int
    width: int
    first_row: int  # in the table of rows, which has each one's offset in A and in C, and goes on to fill a microkernel
    rows: int
    words: int  # in a run
    ahead: int  # where the next sweep's B starts
    zero_point: int
    least: int


class _Arrays(NamedTuple):
    A: Any
    B: Any
    C: Any
    rows: Any
    runs: Any  # the offset in A of each run of K
    row_terms: Any  # a sum starts as its row's term plus its column's
    column_terms: Any
    factors: Any  # and ends as `nearest_level(sum * factor + offset)`
    offsets: Any


@intrinsic
def sweep(typing: Any, arrays: Any, job: Any) -> Any:
    """Do one Sweep. `arrays` is a tuple in the order of `_Arrays`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(arrays, cgutils.unpack_tuple(builder, args[0]), strict=True)
        fields = _Arrays(*(context.make_array(kind)(context, builder, value) for kind, value in pairs))
        own: Any = Sweep(*cgutils.unpack_tuple(builder, args[1]))
        filled = builder.udiv(builder.add(own.width, own.width.type(LANES - 1)), own.width.type(LANES))
        for vectors in range(1, VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", filled, filled.type(vectors))):
                _emit_microkernels(builder, fields, own, vectors)
        return context.get_dummy_value()

    return types.void(arrays, job), emit


def _emit_microkernels(b: Any, arrays: _Arrays, job: Any, vectors: int) -> None:
    """Emit the loops over a sweep's rows. The last microkernel has at most one row to spare."""
    number = job.rows.type
    tall = b.udiv(b.add(job.rows, number(1)), number(HEIGHT))
    short = b.udiv(b.sub(b.add(job.rows, number(1)), b.mul(tall, number(HEIGHT))), number(SHORT_HEIGHT))
    start = b.bitcast(b.gep(arrays.B.data, [job.ahead]), I32.as_pointer())
    ahead = Prefetcher(b, start, number(vectors * LANES), vectors * LANES * 4, b.add(tall, short))
    for height, count, done in (HEIGHT, tall, number(0)), (SHORT_HEIGHT, short, tall):
        with rolled_loop(b, count) as iteration:
            first = b.add(job.first_row, b.add(b.mul(done, number(HEIGHT)), b.mul(iteration, number(height))))
            microkernel = _Microkernel(b, arrays, job._replace(first_row=first), height, vectors)
            microkernel.store(microkernel.accumulate(ahead.for_microkernel(b.add(done, iteration))))


class _Microkernel:
    def __init__(self, builder: Any, arrays: _Arrays, job: Any, height: int, vectors: int) -> None:
        self.builder, self.arrays, self.job = builder, arrays, job
        self.rows, self.columns = range(height), range(0, vectors * LANES, LANES)
        self.int = job.width.type

    def accumulate(self, prefetch: Callable[[Any], None]) -> list[list[Any]]:
        """The sums, row by row."""
        b, arrays, job = self.builder, self.arrays, self.job
        item, starts = arrays.A.data.type.pointee, self._starts(arrays.A, job.a, side=0)
        row_terms = [spread(b, b.load(self._at(arrays.row_terms, job.first_row, i))) for i in self.rows]
        column_terms = self._by_column(arrays.column_terms)
        sums = [[cgutils.alloca_once_value(b, b.add(term, each)) for each in column_terms] for term in row_terms]

        panel = cgutils.alloca_once_value(b, b.bitcast(self._at(arrays.B, job.b), I32.as_pointer()))
        place = cgutils.alloca_once(b, self.int)
        with rolled_loop(b, arrays.runs.nitems) as run:
            b.store(b.load(self._at(arrays.runs, run)), place)
            with rolled_loop(b, job.words) as iteration:
                prefetch(b.sub(job.words, iteration))
                weights = [load_all(b, b.gep(b.load(panel), [self.int(column)])) for column in self.columns]
                index = freeze(b, b.load(place))  # or LLVM gives each row a counter of its own
                for start, row in zip(starts, sums, strict=True):
                    word = spread(b, b.load(b.bitcast(b.gep(start, [index]), I32.as_pointer()), align=1))
                    for total, weight in zip(row, weights, strict=True):
                        b.store(_add_products(b, item, b.load(total), word, weight), total)
                b.store(b.add(b.load(place), self.int(32 // item.width)), place)
                b.store(b.gep(b.load(panel), [self.int(self.columns.stop)]), panel)
        return [list(map(b.load, row)) for row in sums]

    def store(self, sums: list[list[Any]]) -> None:
        b, job, width = self.builder, self.job, self.columns.stop
        factors, offsets = self._by_column(self.arrays.factors), self._by_column(self.arrays.offsets)
        reals = factors[0].type
        limits = (b.sitofp(b.sub(level, job.zero_point), reals.element) for level in (job.least, self.int(255)))
        low, high = (spread(b, limit) for limit in limits)

        def nearest(total: Any, factor: Any, offset: Any) -> Any:
            steps = multiply_add(b, b.sitofp(total, reals), factor, offset)
            for name, limit in ("maxnum", low), ("minnum", high):
                steps = call(b, f"llvm.{name}.v{LANES}f32", reals, steps, limit)
                steps.fastmath.add("nnan")  # the factors are bounded, and so it is one instruction
            return b.bitcast(b.fadd(steps, reals([ROUNDER] * LANES)), _SUMS)

        # Whole rows are narrowed to bytes in fewer shuffles than their vectors would be.
        line, zero_point = ir.VectorType(_BYTE, width), spread(b, b.trunc(job.zero_point, _BYTE), width)
        rows = [b.add(b.trunc(_joined(b, list(map(nearest, row, factors, offsets))), line), zero_point) for row in sums]
        targets = self._starts(self.arrays.C, b.add(job.c, job.column), side=1)
        with b.if_else(b.icmp_signed("==", job.width, self.int(width)), likely=True) as (whole, ragged):
            with whole:
                for row, target in zip(rows, targets, strict=True):
                    b.store(row, b.bitcast(target, line.as_pointer()), align=1)
            with ragged:
                for row, target in zip(rows, targets, strict=True):
                    cgutils.raw_memcpy(b, target, cgutils.alloca_once_value(b, row), job.width, 1)

    def _starts(self, array: Any, start: Any, side: int) -> list[Any]:
        """Pointers to the rows, in A or in C."""
        first = self.job.first_row
        offsets = [self.builder.load(self._at(self.arrays.rows, first, first, 2 * i + side)) for i in self.rows]
        return [self._at(array, start, offset) for offset in offsets]

    def _by_column(self, array: Any) -> list[Any]:
        return [load_all(self.builder, self._at(array, self.job.column, column)) for column in self.columns]

    def _at(self, array: Any, *offsets: Any) -> Any:
        pointer = array.data
        for offset in offsets:
            pointer = self.builder.gep(pointer, [self.int(offset) if isinstance(offset, int) else offset])
        return pointer


def _joined(b: Any, vectors: list[Any]) -> Any:
    """One vector with the lanes of them all."""
    size = len(vectors) * LANES
    numbers = ir.VectorType(I32, size)
    result = numbers(None)
    for first, vector in zip(range(0, size, LANES), vectors, strict=True):
        repeated = b.shuffle_vector(vector, vector, numbers([lane % LANES for lane in range(size)]))
        picks = [lane + size * (first <= lane < first + LANES) for lane in range(size)]
        result = b.shuffle_vector(result, repeated, numbers(picks))
    return result


def _add_products(b: Any, item: Any, total: Any, x: Any, w: Any) -> Any:
    """Lane by lane, `total` plus the dot product of the items in the words `x` and `w`."""
    is_bytes, items = item.width == 8, ir.VectorType(item, 32 // item.width * LANES)
    has_instruction = TARGET.byte_dot if is_bytes else TARGET.has_pmaddwd
    if TARGET.is_simulated or not has_instruction:
        return _add_products_portably(b, item.width, total, x, w)
    if not is_bytes:
        return b.add(total, call(b, _PMADDWD, _SUMS, b.bitcast(x, items), b.bitcast(w, items)))
    if TARGET.byte_dot == "vpdpbusd":
        return call(b, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", _SUMS, total, x, w)
    name = f"llvm.aarch64.neon.{TARGET.byte_dot}.v4i32.v16i8"
    return call(b, name, _SUMS, total, b.bitcast(x, items), b.bitcast(w, items))


def _add_products_portably(b: Any, bits: int, total: Any, x: Any, w: Any) -> Any:
    """The same in plain instructions, an item at a time."""
    extend_x = b.lshr if bits == 8 else b.ashr
    extend_w = b.lshr if bits == 8 and not BYTE_SHIFT else b.ashr
    down = _SUMS([32 - bits] * LANES)
    for bit in range(0, 32, bits):
        up = _SUMS([bit] * LANES)
        total = b.add(total, b.mul(extend_x(b.shl(x, up), down), extend_w(b.shl(w, up), down)))
    return total
