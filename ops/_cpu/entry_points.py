"""Compiling a kernel: ordinary Numba over typed arrays becomes an entry point that reads its arguments as words."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from netbrew.ops._cpu import jit
from netbrew.ops._cpu.atomics import I64, word_pointer
from netbrew.ops._schema import SUPPLIED, Double, DType, Kernel, OperatorError, Rank, new_lock

# What an entry point returns. Numba returns 0 when the kernel raises, as a bounds check does.
RAISED, DONE, FAULTED = 0, 1, 2

_lock = new_lock()


def entry_point(kernel: Kernel, dtypes: tuple[DType, ...]) -> int:
    """The address of the kernel's machine code for tensors of these types."""
    if dtypes not in kernel.entry_points:
        with _lock:
            if dtypes not in kernel.entry_points:
                kernel.entry_points[dtypes] = _compile(kernel, dtypes)
    return int(kernel.entry_points[dtypes].address)


def _compile(kernel: Kernel, dtypes: tuple[DType, ...]) -> Any:
    tensors = iter(dtypes)
    real = types.float64 if np.dtype(np.float64) in dtypes else types.float32
    scalars = {int: types.int64, bool: types.boolean, float: real, Double: types.float64}
    layout = []
    for name in kernel.names:
        kind = kernel.parameters.get(name, int)
        if isinstance(kind, Rank):
            layout.append((name, types.Array(numba.from_dtype(next(tensors)), kind.axes, "C")))
        else:
            layout.append((name, scalars.get(kind) or types.NamedUniTuple(types.int64, len(kind._fields), kind)))
    name = jit.unique_name(kernel.name, kernel.function, str(layout), kernel.parameters, _entry, _unpacker)
    body = jit.inline(jit.renamed(kernel.function, f"{name}_body"))
    try:
        return jit.compile_native(jit.renamed(_entry, name, _body=body, _unpack=_unpacker(layout)), words=5)
    except numba.core.errors.NumbaError as problem:
        given = ", ".join(dtype.name for dtype in dtypes)
        hint = "A kernel is loops over its arrays: it can't allocate, and the functions that it calls need @inline."
        raise OperatorError(f"kernel {kernel.name} doesn't compile for ({given})", f"{hint}\n{problem}") from problem


_body: Any = None  # each entry point is a copy of `_entry` with these two bound
_unpack: Any = None


def _entry(words: int, start: int, stop: int, thread: int, report: int) -> Any:
    return _status(_body(*_unpack(words, start, stop, thread)), report)


@jit.intrinsic
def _status(typing: Any, result: Any, report: Any) -> Any:
    """DONE if the kernel returned None; otherwise FAULTED, with its two numbers stored at `report`."""
    pair = types.UniTuple(types.int64, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if result == types.none:
            return I64(DONE)
        fault = context.make_helper(builder, types.Optional(pair), args[0])
        failed = cgutils.as_bool_bit(builder, fault.valid)
        with builder.if_then(failed, likely=False):
            for index, number in enumerate(cgutils.unpack_tuple(builder, fault.data, 2)):
                builder.store(number, word_pointer(builder, args[1], I64(index)))
        return builder.select(failed, I64(FAULTED), I64(DONE))

    return types.int64(result if result == types.none else types.Optional(pair), types.int64), emit


def _unpacker(layout: list[tuple[str, Any]]) -> Callable[..., Any]:
    """An intrinsic that turns a step's words into the kernel's arguments."""
    arguments = types.Tuple([kind for _, kind in layout])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = (builder.load(word_pointer(builder, args[0], I64(index))) for index in range(1 << 16))
        # Knowing that these aren't negative, LLVM drops the wrap-around from indexing, and can vectorise.
        supplied = {name: builder.and_(word, I64(2**62 - 1)) for name, word in zip(SUPPLIED, args[1:], strict=True)}

        def read(kind: Any) -> Any:
            if isinstance(kind, types.Array):
                return _array(context, builder, kind, next(words), [next(words) for _ in range(kind.ndim)])
            if isinstance(kind, types.NamedUniTuple):
                return context.make_tuple(builder, kind, [next(words) for _ in range(kind.count)])
            if isinstance(kind, types.Float):
                return context.cast(builder, builder.bitcast(next(words), ir.DoubleType()), types.float64, kind)
            return context.cast(builder, next(words), types.int64, kind)

        values = [supplied[name] if name in supplied else read(kind) for name, kind in layout]
        return context.make_tuple(builder, arguments, values)

    return jit.intrinsic(lambda typing, words, start, stop, thread: (arguments(*[types.int64] * 4), emit))


def _array(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    item = context.get_data_type(kind.dtype)
    strides = [I64(context.get_abi_sizeof(item))]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(kind)(context, builder)
    populate_array(array, builder.inttoptr(address, item.as_pointer()), shape, strides, strides[-1], meminfo=None)
    return array._getvalue()
