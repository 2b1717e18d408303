"""The register tile under quantized products, as LLVM instructions.

It goes down the depth a word of four bytes at a time. A word of A meets a vector of B's words, and each lane adds the
products of their items to its int32 sum. A word is four bytes (uint8 in A, int8 in B) or two int16. Both are exact.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._native.jit import FEATURES, TRIPLE, intrinsic
from netbrew.ops.vector._emit import I32, LANES, call, freeze, load_all, rolled_loop, spread, store_all
from netbrew.ops.vector.simd import REGISTERS

HEIGHT, SHORT_HEIGHT = 6, 2  # the second is for the last rows, or a batch of one
VECTORS = 4 if REGISTERS == 32 else 2
PANEL = VECTORS * LANES
_SUMS = ir.VectorType(I32, LANES)

HAS_VNNI = {16: "+avx512vnni", 8: "+avxvnni"}.get(LANES) in FEATURES
_HAS_PMADDWD = TRIPLE.startswith("x86") and (LANES < 16 or "+avx512bw" in FEATURES)
_PMADDWD = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[LANES]


class Tile(NamedTuple):
    """Some rows by one panel of columns, down the whole depth. Positions count items."""

    a: int
    b: int  # the panel has `vectors` vectors for each word of the depth
    column: int
    vectors: int
    first_row: int  # in the table of rows, which has each one's offset in A and in C
    rows: int
    height: int  # rows past the last one repeat it
    words: int  # in a run
    ahead: int  # where to prefetch from B, and how far that moves on for each word
    pace: int
    sums: int  # where the results go, in rows of PANEL


@intrinsic
def multiply_tile(
    typing: Any, A: Any, B: Any, rows: Any, runs: Any, row_terms: Any, column_terms: Any, sums: Any, tile: Any
) -> Any:
    """Each sum starts as its row's term plus its column's. `runs` has the offset in A of each run of the depth."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(signature.args[:-1], args, strict=False)
        arrays = [context.make_array(kind)(context, builder, value) for kind, value in pairs]
        job: Any = Tile(*cgutils.unpack_tuple(builder, args[-1]))
        for height, vectors in itertools.product((HEIGHT, SHORT_HEIGHT), range(1, VECTORS + 1)):
            wanted = (job.height, height), (job.vectors, vectors)
            with builder.if_then(builder.and_(*(builder.icmp_signed("==", x, x.type(n)) for x, n in wanted))):
                _emit_tile(builder, arrays, job, height, vectors)
        return context.get_dummy_value()

    return types.void(A, B, rows, runs, row_terms, column_terms, sums, tile), emit


def _emit_tile(b: Any, arrays: list[Any], job: Any, height: int, vectors: int) -> None:
    A, B, rows, runs, row_terms, column_terms, results = arrays
    item, number = A.data.type.pointee, job.rows.type

    def at(array: Any, *offsets: Any) -> Any:
        pointer = array.data
        for offset in offsets:
            pointer = b.gep(pointer, [number(offset) if isinstance(offset, int) else offset])
        return pointer

    def words(pointer: Any) -> Any:
        return b.bitcast(pointer, I32.as_pointer())

    sums, starts, last = {}, [], b.sub(job.rows, number(1))
    columns = [load_all(b, at(column_terms, job.column, j * LANES)) for j in range(vectors)]
    for i in range(height):
        row = b.add(job.first_row, b.select(b.icmp_signed("<", number(i), last), number(i), last))
        starts.append(at(A, job.a, b.load(at(rows, row, row))))
        term = spread(b, b.load(at(row_terms, row)))
        for j in range(vectors):
            sums[i, j] = cgutils.alloca_once_value(b, b.add(term, columns[j]))

    panel, ahead = cgutils.alloca_once_value(b, words(at(B, job.b))), cgutils.alloca_once_value(b, at(B, job.ahead))
    place = cgutils.alloca_once(b, number)
    with rolled_loop(b, runs.nitems) as run:
        b.store(b.load(at(runs, run)), place)
        with rolled_loop(b, job.words):
            call(
                b, "llvm.prefetch.p0", ir.VoidType(), b.bitcast(b.load(ahead), cgutils.voidptr_t), *map(I32, (0, 2, 1))
            )
            weights = [load_all(b, b.gep(b.load(panel), [number(j * LANES)])) for j in range(vectors)]
            index = freeze(b, b.load(place))  # or LLVM gives each row a counter of its own
            for i, start in enumerate(starts):
                word = spread(b, b.load(words(b.gep(start, [index])), align=1))
                for j in range(vectors):
                    b.store(_add_products(b, item, b.load(sums[i, j]), word, weights[j]), sums[i, j])
            b.store(b.add(b.load(place), number(32 // item.width)), place)
            b.store(b.gep(b.load(panel), [number(vectors * LANES)]), panel)
            b.store(b.gep(b.load(ahead), [job.pace]), ahead)
    for (i, j), total in sums.items():
        store_all(b, at(results, job.sums, i * PANEL + j * LANES), b.load(total))


def _add_products(b: Any, item: Any, total: Any, x: Any, w: Any) -> Any:
    """Lane by lane, `total` plus the dot product of the items in the words `x` and `w`."""
    if item.width == 8 and HAS_VNNI:
        return call(b, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", _SUMS, total, x, w)
    if item.width == 16 and _HAS_PMADDWD:
        halves = ir.VectorType(item, 2 * LANES)
        return b.add(total, call(b, _PMADDWD, _SUMS, b.bitcast(x, halves), b.bitcast(w, halves)))
    down = _SUMS([32 - item.width] * LANES)
    for bit in range(0, 32, item.width):
        up = _SUMS([bit] * LANES)
        x_item = (b.lshr if item.width == 8 else b.ashr)(b.shl(x, up), down)
        total = b.add(total, b.mul(x_item, b.ashr(b.shl(w, up), down)))
    return total
