"""LLVM instructions on vectors, shared by the vector type and the microkernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._cpu.target import TARGET

LANES = TARGET.lanes
LINE_BYTES = 64
ROUNDER = 1.5 * 2**23  # added to a small float32, it leaves the nearest integer in the low bits
I32 = ir.IntType(32)


def llvm_type(dtype: Any) -> Any:
    if isinstance(dtype, types.Float):
        return ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
    return ir.IntType(1 if dtype == types.boolean else dtype.bitwidth)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}{x.type.element.intrinsic_name}", x.type, x, y, z)


def freeze(builder: Any, value: Any) -> Any:
    """The same value, of which the optimiser knows nothing."""
    instruction = ir.Instruction(builder.block, value.type, "freeze", [value])
    builder._insert(instruction)
    return instruction


def spread(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """The scalar in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, scalar, I32(0)), blank, ir.VectorType(I32, lanes)(None))


@contextlib.contextmanager
def rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that LLVM may not unroll. It would load ahead for several iterations, and run out of registers."""
    before, body, after = builder.block, builder.append_basic_block("rolled"), builder.append_basic_block("rolled.end")
    builder.cbranch(builder.icmp_signed(">", count, count.type(0)), body, after)
    builder.position_at_end(body)
    index = builder.phi(count.type)
    index.add_incoming(count.type(0), before)
    yield index
    following = builder.add(index, count.type(1))
    index.add_incoming(following, builder.block)
    module = builder.module
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.align", I32(LINE_BYTES)]]  # where a loop lies is worth 2%
    nodes = list(map(module.add_metadata, hints))
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, *nodes  # LLVM wants a loop's node to name itself
    builder.cbranch(builder.icmp_signed("<", following, count), body, after).set_metadata("llvm.loop", loop)
    builder.position_at_end(after)


def prefetch_line(builder: Any, pointer: Any, write: bool = False, level: int = 1) -> None:
    """Start to bring a line into this level of the cache."""
    flags = int(write), 4 - level, 1
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), *map(I32, flags))


class Prefetcher:
    """While so many `microkernels` go down a panel of B, the first few fetch the next, a row every few iterations.

    A prefetch in every iteration would cost a microkernel 7% of its speed, even where the line is at hand. A
    countdown of its own, which would allow any gap, costs about as much on AVX2.
    """

    def __init__(self, builder: Any, start: Any, row_step: Any, row_bytes: int, microkernels: Any) -> None:
        self._builder, self._row_step, self._row_bytes = builder, row_step, row_bytes
        self._place = cgutils.alloca_once_value(builder, start)
        self._gap = microkernels.type(1)  # a short power of two, so that the branch is predicted
        for gap in map(microkernels.type, (2, 4, 8)):
            self._gap = builder.select(builder.icmp_signed(">=", microkernels, gap), gap, self._gap)

    def for_microkernel(self, number: Any) -> Callable[[Any], None]:
        """What that microkernel calls in each iteration, with those left. They end at 1, so one counter serves."""
        b, zero = self._builder, number.type(0)
        mask = b.sub(b.select(b.icmp_signed("<", number, self._gap), self._gap, zero), number.type(1))

        def prefetch(left: Any) -> None:
            with b.if_then(b.icmp_signed("==", b.and_(left, mask), zero), likely=False):
                row = b.load(self._place)
                for offset in range(0, self._row_bytes, LINE_BYTES):
                    prefetch_line(b, b.gep(b.bitcast(row, cgutils.voidptr_t), [number.type(offset)]), level=2)
                b.store(b.gep(row, [self._row_step]), self._place)

        return prefetch


def load_all(builder: Any, pointer: Any) -> Any:
    return builder.load(_vector_pointer(builder, pointer), align=1)


def store_all(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, _vector_pointer(builder, pointer), align=1)


def load_some(builder: Any, pointer: Any, count: Any) -> Any:
    """Touches no memory past `count` elements."""
    kind = ir.VectorType(pointer.type.pointee, LANES)
    name = f"llvm.masked.load.v{LANES}{kind.element.intrinsic_name}.p0"
    return call(builder, name, kind, _vector_pointer(builder, pointer), I32(1), _first(builder, count), kind(None))


def store_some(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    name = f"llvm.masked.store.v{LANES}{value.type.element.intrinsic_name}.p0"
    call(builder, name, ir.VoidType(), value, _vector_pointer(builder, pointer), I32(1), _first(builder, count))


def load_lanes(builder: Any, pointer: Any, count: Any) -> Any:
    """Masked moves are slow on some CPUs, so only a short tail pays for one."""
    result = cgutils.alloca_once(builder, ir.VectorType(pointer.type.pointee, LANES))
    with builder.if_else(_is_full(builder, count), likely=True) as (full, partial):
        with full:
            builder.store(load_all(builder, pointer), result)
        with partial:
            builder.store(load_some(builder, pointer, count), result)
    return builder.load(result)


def store_lanes(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    with builder.if_else(_is_full(builder, count), likely=True) as (full, partial):
        with full:
            store_all(builder, pointer, value)
        with partial:
            store_some(builder, pointer, value, count)


def _vector_pointer(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, LANES).as_pointer())


def _is_full(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(">=", count, count.type(LANES))


def _first(builder: Any, count: Any) -> Any:
    numbers = ir.VectorType(I32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", numbers, spread(builder, builder.trunc(count, I32)))
