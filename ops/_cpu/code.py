"""Kernel calls as rows of words for the executor, with patches for the addresses and the symbolic sizes in them."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import ml_dtypes
import numpy as np

from netbrew.ops._cpu.atomics import WORD
from netbrew.ops._cpu.entry_points import FAULTED, entry_point
from netbrew.ops._cpu.executor import HEADER
from netbrew.ops._cpu.memory import aligned
from netbrew.ops._ir import Buffer, KernelCall, Tensor
from netbrew.ops._schema import (
    Array,
    DataError,
    DType,
    Kernel,
    NetError,
    OperatorError,
    Rank,
    Shape,
    SymFloat,
    SymInt,
    as_atom,
    as_size,
    float_word,
    greatest,
    is_static,
    key_of,
)

K = TypeVar("K")

# Numba has neither type, so a kernel gets the bits. It can tell the two apart by the sign.
_AS_BITS = {np.dtype(np.float16): np.dtype(np.uint16), np.dtype(ml_dtypes.bfloat16): np.dtype(np.int16)}
OWN_START = Buffer(0)  # as a patch's base: the first word of the code itself


class Patch(NamedTuple):
    """The word at `position` still lacks a symbolic size, a buffer's address, or both."""

    position: int
    size: SymInt | None
    base: Buffer | None


@dataclass(slots=True)
class Step:
    """What a row of words came from. It keeps the row's constants alive."""

    kernel: Kernel
    arguments: dict[str, Any]
    position: int
    note: str
    cost: int

    def failure(self, status: int, numbers: list[int]) -> NetError:
        if status == FAULTED:
            message = self.kernel.fault or "bad data ({0}, {1})"
            return DataError(message.format(*numbers, note=self.note, **self.arguments))
        return OperatorError(f"kernel {self.kernel.name} raised an exception")


@dataclass(slots=True)
class Code:
    """A piece of a command buffer: some steps, their patches, and the bytes of scratch that they need."""

    words: list[int] = field(default_factory=list)
    patches: list[Patch] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    scratch: dict[Buffer, int] = field(default_factory=dict)
    counts: list[int] = field(default_factory=list)  # of its loops
    atomic: list[range] = field(default_factory=list)  # words that an interrupted run must get past before it stops

    def put(self, *values: Any, base: Buffer | None = None) -> None:
        """Append numbers, which may be symbolic. With a `base`, they are offsets from its address."""
        for value in values:
            size = value.bits if type(value) is SymFloat else value if type(value) is SymInt else None
            if size is not None or base is not None:
                self.patches.append(Patch(len(self.words), size, base))
            self.words.append(0 if size is not None else int(value))

    def call(self, node: KernelCall, condition: int) -> None:
        """Append the step for a kernel call, which is skipped where the condition is 0."""
        kernel, arguments = node.kernel, dict(zip(node.kernel.parameters, node.arguments, strict=True))
        row, dtypes, tables, work, elements = Code(), list[DType](), list[tuple[int, Array]](), 1, 0
        for name, kind in kernel.parameters.items():
            value = arguments[name]
            if isinstance(kind, Rank):
                if isinstance(value, Tensor):
                    row.put(value.offset, base=value.buffer)
                    shape, dtype = value.stored.shape, value.dtype
                else:
                    value = arguments[name] = constant_array(value, dtypes)
                    shape, dtype = value.shape, np.dtype(np.int64) if value.dtype == object else value.dtype
                    tables += [(len(row.words), value)] * (value.dtype == object)
                    row.put(value.ctypes.data)
                dtypes.append(_as_kernels_see(dtype))
                elements += value.size
                row.put(*(shape := _with_rank(shape, kind.axes)))
                value = shape[0]
            elif kind in (int, bool):
                row.put(value)
            elif hasattr(kind, "_fields"):
                row.put(*kind(*value))
            else:
                row.put(SymFloat.of(value) if isinstance(value, SymInt | SymFloat) else float_word(value))
            work = as_size(value) if name == kernel.split else work
        if is_static(work) and work <= 0:
            return
        for at, table in tables:  # one with symbolic sizes lies in the row, where they can be patched
            row.words[at] = len(row.words) * WORD
            row.patches.append(Patch(at, None, OWN_START))
            row.put(*table.flat)
        cost = elements if node.cost is None else as_size(node.cost)
        self.steps.append(Step(kernel, arguments, len(self.words), node.note, cost))
        self.put(entry_point(kernel, tuple(dtypes)), work * condition, cost, HEADER + len(row.words))
        self.extend(row)

    def extend(self, other: Code) -> None:
        """Append the other's words and steps, and take on its scratch."""
        shift = len(self.words)
        self.words += other.words
        for position, size, base in other.patches:
            self.patches.append(Patch(shift + position, size, base))
            self.words[shift + position] += shift * WORD if base is OWN_START else 0
        self.steps += [replace(step, position=shift + step.position) for step in other.steps]
        self.scratch |= other.scratch
        self.counts += other.counts
        self.atomic += [range(shift + each.start, shift + each.stop) for each in other.atomic]

    def relocated(self, places: Mapping[Buffer, tuple[Buffer, int]]) -> Code:
        """The same steps, with each buffer at an offset in another. That goes for the scratch too."""
        code = Code(self.words.copy(), [], self.steps, atomic=self.atomic)
        for position, size, base in self.patches:
            base, offset = places[base] if base and base is not OWN_START else (base, 0)
            if isinstance(total := offset + (0 if size is None else size), SymInt):
                code.patches.append(Patch(position, total, base))
            else:
                code.words[position] += total
                code.patches.append(Patch(position, None, base))
        return code

    def buffers(self) -> dict[Buffer, None]:
        """The buffers that its steps are given, in order."""
        return {base: None for _, _, base in self.patches if base is not None and base is not OWN_START}

    def sizes(self) -> Iterator[SymInt]:
        """The symbolic sizes in its patches and its scratch."""
        every = itertools.chain((patch.size for patch in self.patches), self.scratch.values())
        return (size for size in every if isinstance(size, SymInt))

    def fingerprint(self, known: Sequence[Buffer] = ()) -> Hashable:
        """A key for the work that the code does.

        It is equal for two that do the same on the `known` buffers, and on others in the order of `buffers`.
        """
        buffers = dict.fromkeys([*known, *self.scratch, *self.buffers()])
        numbers = {buffer: number for number, buffer in enumerate(buffers)}

        def describe(value: Any) -> Hashable:
            if isinstance(value, Tensor):
                return numbers.get(value.buffer), *map(key_of, (value.offset, *value.stored.shape)), str(value.dtype)
            if isinstance(value, np.ndarray) and value.dtype != object:
                return value.shape, hashlib.blake2b(value.reshape(-1).view(np.uint8).data).digest()
            if isinstance(value, np.ndarray | tuple):
                return tuple(map(key_of, value.flat if isinstance(value, np.ndarray) else value))
            if isinstance(value, SymFloat):
                return value.bits.key
            return value.key if isinstance(value, SymInt) else repr(value)

        steps = ((self.words[step.position], *map(describe, step.arguments.values())) for step in self.steps)
        return *steps, *map(key_of, (*self.scratch.values(), *self.counts))


def packed(sizes: Mapping[K, int]) -> tuple[dict[K, int], int]:
    """Offsets for the buffers in one piece of memory, and its size. An empty buffer gets a place too."""
    *offsets, end = itertools.accumulate((as_atom(aligned(greatest(size, 1))) for size in sizes.values()), initial=0)
    return dict(zip(sizes, offsets, strict=True)), end


def constant_array(value: Any, earlier: list[DType]) -> Array:
    """A kernel's argument that is no Tensor. Lists of ints become int64, or objects if any is symbolic."""
    if value is None:
        return np.empty(0, earlier[0] if earlier else np.float32)
    if not isinstance(value, np.ndarray) or value.dtype == object:
        value = np.array(value, object)
        if not is_static(*value.flat):
            return np.asarray(value)
        value = value.astype(np.int64)
    array: Array = np.require(value, requirements=["C", "A"])
    return array


def _as_kernels_see(dtype: DType) -> DType:
    """The dtype that a kernel is compiled for. A quantized tensor is its raw integers."""
    return dtype[0] if dtype.names else _AS_BITS.get(dtype, dtype)


def _with_rank(shape: Shape, axes: int) -> Shape:
    if len(shape) < axes:
        return (*shape, *[1] * (axes - len(shape)))
    return (*shape[: axes - 1], math.prod(shape[axes - 1 :]))
