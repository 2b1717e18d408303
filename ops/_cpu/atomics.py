"""Raw access to the int64 words that hold command buffers and the thread pool's state."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from netbrew.ops._cpu.emit import I32, call
from netbrew.ops._cpu.jit import intrinsic
from netbrew.ops._cpu.target import TARGET
from netbrew.proto import YIELD_FUNCTION

WORD = 8
I64 = ir.IntType(64)
_FULL_SYSTEM = 15  # the only operand that isb has


def word_pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, I64.as_pointer()), [index])


@intrinsic
def load_acquire(typing: Any, address: Any, index: Any) -> Any:
    """Read a word, and see all that its writer wrote before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(word_pointer(builder, *args), "acquire", WORD)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def store_release(typing: Any, address: Any, index: Any, value: Any) -> Any:
    """Write a word, after all earlier writes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[2], word_pointer(builder, *args[:2]), "release", WORD)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def compare_exchange(typing: Any, address: Any, index: Any, old: Any, new: Any) -> Any:
    """Replace `old` by `new` in one step, and say whether `old` was still there."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.cmpxchg(word_pointer(builder, *args[:2]), args[2], args[3], "acq_rel", "acquire")
        return builder.extract_value(result, 1)

    return types.boolean(*[types.int64] * 4), emit


@intrinsic
def fetch_add(typing: Any, address: Any, index: Any, amount: Any) -> Any:
    """Add to a word in one step, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", word_pointer(builder, *args[:2]), args[2], "acq_rel")

    return types.int64(*[types.int64] * 3), emit


@intrinsic
def call_entry(typing: Any, entry: Any, words: Any, start: Any, stop: Any, thread: Any, report: Any) -> Any:
    """Call a kernel's entry point by its address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], ir.FunctionType(I64, [I64] * 5).as_pointer()), args[1:])

    return types.int64(*[types.int64] * 6), emit


@intrinsic
def relax(typing: Any) -> Any:
    """Idle for some tens of nanoseconds in a spin loop."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if TARGET.family == "x86":
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif TARGET.family == "arm":
            # Most cores take `yield` for a no-op. An isb waits for the pipeline, about half as long as a pause does.
            for _ in range(2):
                call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(_FULL_SYSTEM))
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def give_way(typing: Any) -> Any:
    """Let another thread have this core."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, YIELD_FUNCTION), [])
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def as_float(typing: Any, word: Any) -> Any:
    """The float64 that has this word's bits."""
    return types.float64(types.int64), lambda context, builder, _, args: builder.bitcast(args[0], ir.DoubleType())


@intrinsic
def as_word(typing: Any, number: Any) -> Any:
    """A float64's bits."""
    return types.int64(types.float64), lambda context, builder, _, args: builder.bitcast(args[0], I64)
