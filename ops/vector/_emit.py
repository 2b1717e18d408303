"""LLVM instructions on vectors, shared by the vector type and the tile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._native.jit import FEATURES

LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx2" in FEATURES else 4
LINE_BYTES = 64
I32 = ir.IntType(32)


def llvm_type(dtype: Any) -> Any:
    if isinstance(dtype, types.Float):
        return ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
    return ir.IntType(1 if dtype == types.boolean else dtype.bitwidth)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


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
    """A loop that LLVM may not unroll. It would load ahead for several turns, and run out of registers."""
    before, body, after = builder.block, builder.append_basic_block("rolled"), builder.append_basic_block("rolled.end")
    builder.cbranch(builder.icmp_signed(">", count, count.type(0)), body, after)
    builder.position_at_end(body)
    index = builder.phi(count.type)
    index.add_incoming(count.type(0), before)
    yield index
    following = builder.add(index, count.type(1))
    index.add_incoming(following, builder.block)
    module = builder.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, hint  # LLVM wants a loop's node to name itself
    builder.cbranch(builder.icmp_signed("<", following, count), body, after).set_metadata("llvm.loop", loop)
    builder.position_at_end(after)


def prefetch_line(builder: Any, pointer: Any, write: bool = False, level: int = 1) -> None:
    """Start to bring a line into this level of the cache."""
    flags = int(write), 4 - level, 1
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), *map(I32, flags))


class Prefetcher:
    """Moves `pace` bytes through memory in each turn of a tile's loop, and asks for each line that it comes to.

    A prefetch in every turn would cost the tile 7% of its speed, even where the line is at hand.
    """

    def __init__(self, builder: Any, start: Any, pace: Any) -> None:
        self._builder, number = builder, pace.type
        self._place = cgutils.alloca_once_value(builder, builder.bitcast(start, cgutils.voidptr_t))
        # The gap is a short power of two, so that the branch is predicted.
        gap = number(1)
        for longer in 2, 4, 8:
            gap = builder.select(builder.icmp_signed("<=", pace, number(LINE_BYTES // longer)), number(longer), gap)
        self._mask, self._stride = builder.sub(gap, number(1)), builder.mul(gap, pace)

    def turn(self, number: Any) -> None:
        b = self._builder
        with b.if_then(b.icmp_signed("==", b.and_(number, self._mask), number.type(0)), likely=False):
            prefetch_line(b, b.load(self._place), level=2)
            b.store(b.gep(b.load(self._place), [self._stride]), self._place)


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
