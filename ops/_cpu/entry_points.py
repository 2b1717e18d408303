"""The `kernel` decorator: ordinary Numba over typed arrays becomes an entry point that reads a row of words."""

from __future__ import annotations

import functools
import inspect
import struct
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, overload

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from netbrew.ops._schema.errors import OperatorError
from netbrew.ops._cpu import jit
from netbrew.ops._schema.locks import new_lock
from netbrew.ops._cpu.atomics import I64, word_pointer
from netbrew.ops._schema.spec import Array, DType


@dataclass(frozen=True)
class Rank:
    """A kernel sees the tensor with this many axes: the leading ones as they are, and the rest as one."""

    axes: int


Flat: TypeAlias = Annotated[Array, Rank(1)]
Rows: TypeAlias = Annotated[Array, Rank(2)]
Cube: TypeAlias = Annotated[Array, Rank(3)]
Rank4: TypeAlias = Annotated[Array, Rank(4)]
Rank5: TypeAlias = Annotated[Array, Rank(5)]
Double: TypeAlias = Annotated[float, "float64"]  # a plain `float` is float32 unless a tensor is float64
Fault: TypeAlias = tuple[int, int] | None  # two numbers for the kernel's `fault` message

# What an entry point returns. Numba returns 0 when the kernel raises, as a bounds check does.
RAISED, DONE, FAULTED = 0, 1, 2
_SUPPLIED = ("start", "stop", "thread")  # by the walker, not by the table
_SCALARS = (int, bool, float, Double)


class Kernel:
    """A function that is compiled on first use, once for each combination of its tensors' element types."""

    def __init__(self, function: Callable[..., Any], split: str | None, fault: str) -> None:
        self.function = function
        self.name = function.__name__
        self.split = split
        self.fault = fault
        self._names = list(inspect.signature(function).parameters)
        self._entries: dict[tuple[DType, ...], Any] = {}
        self._lock = new_lock()
        if (split is not None) != ("start" in self._names and "stop" in self._names):
            raise TypeError(f"kernel {self.name} needs both split= and the parameters start and stop, or neither")
        if split is not None and split not in self._names:
            raise TypeError(f"kernel {self.name} has no parameter {split} to split")

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """What each parameter is: a Rank, a scalar type, or a NamedTuple of ints."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        return {name: self._kind(name, hints.get(name)) for name in self._names if name not in _SUPPLIED}

    def address(self, dtypes: tuple[DType, ...]) -> int:
        """The entry point for tensors of these types."""
        if dtypes not in self._entries:
            with self._lock:
                if dtypes not in self._entries:
                    self._entries[dtypes] = self._compile(dtypes)
        return int(self._entries[dtypes].address)

    def _kind(self, name: str, hint: Any) -> Any:
        if hint in _SCALARS or hasattr(hint, "_fields"):
            return hint
        for mark in getattr(hint, "__metadata__", ()):
            if isinstance(mark, Rank):
                return mark
        raise TypeError(f"annotate {name} of kernel {self.name} with Flat, Rows, Cube, int, float or bool")

    def _compile(self, dtypes: tuple[DType, ...]) -> Any:
        tensors = iter(dtypes)
        real = types.float64 if np.dtype(np.float64) in dtypes else types.float32
        scalars = {int: types.int64, bool: types.boolean, float: real, Double: types.float64}
        layout = []
        for name in self._names:
            kind = self.parameters.get(name, int)
            if isinstance(kind, Rank):
                layout.append((name, types.Array(numba.from_dtype(next(tensors)), kind.axes, "C")))
            else:
                layout.append((name, scalars.get(kind) or types.NamedUniTuple(types.int64, len(kind._fields), kind)))
        name = jit.unique_name(self.name, self.function, str(layout), self.parameters, _entry, _unpacker)
        body = jit.inline(jit.renamed(self.function, f"{name}_body"))
        try:
            return jit.compile_native(jit.renamed(_entry, name, _body=body, _unpack=_unpacker(layout)), words=5)
        except numba.core.errors.NumbaError as problem:
            given = ", ".join(dtype.name for dtype in dtypes)
            hint = "A kernel is loops over its arrays: it can't allocate, and the functions that it calls need @inline."
            raise OperatorError(f"kernel {self.name} doesn't compile for ({given})", f"{hint}\n{problem}") from problem


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*, split: str | None = None, fault: str = "") -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None, /, *, split: str | None = None, fault: str = ""
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel of a function whose annotations say how it sees each tensor. Kernels can't allocate.

    `split` names the parameter that counts the work: a tensor by its first axis, or an int. The kernel is then called
    for ranges of it, in the parameters `start` and `stop`. A parameter `thread` gets a number below `steps.threads`,
    for choosing scratch memory; no result may depend on it.

    A kernel that finds bad data returns two ints. `fault` is the message for that: `{0}` and `{1}` stand for the
    ints, and `{name}` for a parameter.
    """
    make = functools.partial(Kernel, split=split, fault=fault)
    return make(function) if function else make


def float_word(value: float) -> int:
    """A float's bits, as a table holds them."""
    return int(struct.unpack("q", struct.pack("d", value))[0])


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
        supplied = {name: builder.and_(word, I64(2**62 - 1)) for name, word in zip(_SUPPLIED, args[1:], strict=True)}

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
