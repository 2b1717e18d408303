"""The kernel calls that make up one operator for given input shapes, recorded as rows of words."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._schema.errors import DataError, NetError, OperatorError
from netbrew.ops._cpu.entry_points import FAULTED, Kernel, Rank, float_word
from netbrew.ops._cpu.memory import aligned, require_fit
from netbrew.ops._cpu.executor import HEADER, MAX_SPLIT
from netbrew.ops._schema.symbolic import Size, present, whole
from netbrew.ops._schema.spec import Array, DType, Shape, Spec
from netbrew.ops._ir.tensor import Buffer, Tensor

# Costs count the elements that a vectorised loop touches. A part below this isn't worth waking a thread for.
PART_COST = 16_000


@dataclass(slots=True)
class Step:
    kernel: Kernel
    arguments: dict[str, Any]
    position: int
    note: str
    cost: int

    def failure(self, status: int, numbers: list[int]) -> NetError:
        if status == FAULTED:
            return DataError(
                (self.kernel.fault or "bad data ({0}, {1})").format(*numbers, note=self.note, **self.arguments)
            )
        return OperatorError(f"kernel {self.kernel.name} raised an exception")


@dataclass(slots=True)
class Code:
    """Rows for the walker. Where a word is listed in `links`, it is an offset that still lacks its buffer's address."""

    words: list[int] = field(default_factory=list)
    links: list[tuple[int, Buffer]] = field(default_factory=list)
    sizes: list[tuple[int, Size]] = field(default_factory=list)  # words that differ from run to run
    steps: list[Step] = field(default_factory=list)
    scratch: list[Buffer] = field(default_factory=list)

    def packed_scratch(self) -> tuple[dict[Buffer, int], int]:
        """Offsets for the scratch buffers in one piece of memory, and its size. An empty buffer gets a place too."""
        *offsets, end = itertools.accumulate((aligned(buffer.nbytes or 1) for buffer in self.scratch), initial=0)
        return dict(zip(self.scratch, offsets, strict=True)), end

    def used(self, tensors: Sequence[Tensor]) -> list[int]:
        """The positions of those tensors that a step is given."""
        linked = {buffer for _, buffer in self.links}
        return [index for index, tensor in enumerate(tensors) if tensor.buffer in linked]

    def fingerprint(self) -> Hashable:
        """Equal for two lowerings of one operator that do the same work."""
        return tuple((step.kernel, *map(_fingerprint, step.arguments.values())) for step in self.steps)


class Moving(NamedTuple):
    """A place that starts at `tensor`, and lies `stride` bytes further on in each turn of a loop."""

    tensor: Tensor
    stride: int


class Steps:
    """What a lowering writes to. Nothing runs here, and no tensor has contents yet."""

    def __init__(self, threads: int, seed: int = 0) -> None:
        self.threads = threads
        self.seed = seed
        self.each_run = Code()
        self.preparation = Code()  # runs again only when a steady input has changed
        self.turn_buffer: Buffer | None = None
        self._code = self.each_run

    def run(self, kernel: Kernel, *values: Any, cost: int | None = None, note: str = "") -> None:
        """Call the kernel with these arguments, all but `start`, `stop` and `thread`.

        For a tensor parameter pass a Tensor, a constant (an array or a tuple of ints), or None, which the kernel
        sees as empty. `cost` decides how many threads share the call; by default it is the elements passed.
        `note` fills `{note}` in the kernel's fault message.
        """
        arguments = dict(zip(kernel.parameters, values, strict=True))
        code = self._code
        position = len(code.words)
        words: list[Any] = []
        links: list[tuple[int, Buffer]] = []
        dtypes: list[DType] = []
        work, elements = 1, 0
        for (name, kind), value in zip(kernel.parameters.items(), values, strict=True):
            if isinstance(kind, Rank):
                if isinstance(value, Tensor):
                    links.append((position + HEADER + len(words), value.buffer))
                    address, shape = int(value.offset), value.stored.shape
                else:
                    value = arguments[name] = _constant(value, dtypes)  # the step keeps it alive
                    address, shape = value.ctypes.data, value.shape
                dtypes.append(_as_kernels_see(value.dtype))
                shape = _with_rank(shape, kind.axes)
                words += address, *shape
                elements += present(value.size)
                value = shape[0]
            elif kind in (int, bool):
                words.append(whole(value))
            elif hasattr(kind, "_fields"):
                words += map(whole, kind(*value))
            else:
                words.append(float_word(value))
            if name == kernel.split:
                work = whole(value)
        if work > 0:
            cost = elements if cost is None else present(cost)
            threads = min(self.parts(cost), work)
            split = min(self.split(cost), present(work) // present(threads))
            row = kernel.address(tuple(dtypes)), work, threads, split, HEADER + len(words), *words
            if code is self.each_run:
                code.sizes += [(at, word) for at, word in enumerate(row, position) if type(word) is Size]
            code.words += map(present if code is self.each_run else int, row)
            code.links += links
            code.steps.append(Step(kernel, arguments, position, note, cost))

    def parts(self, cost: int) -> int:
        """How many threads a call of this cost is worth."""
        return max(1, min(self.threads, present(cost) // PART_COST))

    def split(self, cost: int) -> int:
        """Into how many parts to cut each thread's share, so that a faster thread can take some from a slower one."""
        threads = self.parts(cost)
        return max(1, min(MAX_SPLIT, present(cost) // (threads * 4 * PART_COST))) if threads > 1 else 1

    def scratch(self, shape: Shape, dtype: DTypeLike) -> Tensor:
        """Uninitialised memory for the length of this operator."""
        spec = Spec(shape, dtype)
        require_fit(spec.nbytes, f"a working buffer of shape {spec.shape}")
        self._code.scratch.append(Buffer(spec.nbytes, steady=self._code is self.preparation))
        return Tensor(spec, self._code.scratch[-1])

    @contextlib.contextmanager
    def hoist(self, *sources: Tensor | None) -> Iterator[None]:
        """The block turns `sources` into scratch tensors. If they are all steady, it runs only when one changes."""
        outer = self._code
        self._code = self.preparation if all(source is None or source.steady for source in sources) else self.each_run
        try:
            yield
        finally:
            self._code = outer

    def repeat(self, body: Steps, turns: range, homes: Mapping[Buffer, Moving]) -> None:
        """Add the body's calls once for each turn, with its buffers in their `homes`. What it prepares is done once.

        Its other buffers must be its own scratch, and none of its sizes may differ from run to run.
        """
        sources = (homes[buffer].tensor for _, buffer in body.preparation.links if buffer in homes)
        with self.hoist(*sources):
            self._include(body.preparation, range(1), homes)
        self._include(body.each_run, turns, homes)

    def include(self, code: Code) -> None:
        """Add calls that were recorded elsewhere, and whose sizes are the same on every run."""
        self._include(code, range(1), {})

    def _include(self, body: Code, turns: range, homes: Mapping[Buffer, Moving]) -> None:
        code = self._code
        require_fit(len(turns) * len(body.words) * 64, f"a loop of {len(turns)} turns")
        moving = [(at, homes[buffer]) for at, buffer in body.links if buffer in homes]
        links = [(at, homes[buffer].tensor.buffer if buffer in homes else buffer) for at, buffer in body.links]
        for turn in turns if body.words else ():
            start = len(code.words)
            code.words += body.words
            for at, (tensor, stride) in moving:
                code.words[start + at] += int(tensor.offset) + turn * stride
            code.links += [(start + at, buffer) for at, buffer in links]
            code.steps += [Step(s.kernel, s.arguments, start + s.position, s.note, s.cost) for s in body.steps]
        code.scratch += body.scratch

    def turn(self) -> Tensor:
        """One int64 that differs from run to run. With `seed`, it decides a random operator's numbers."""
        self.turn_buffer = self.turn_buffer or Buffer(8)
        return Tensor(Spec((1,), np.int64), self.turn_buffer)


def _as_kernels_see(dtype: DType) -> DType:
    """Numba has no float16, and a quantized tensor is its raw integers."""
    return dtype[0] if dtype.names else np.dtype(np.uint16) if dtype == np.float16 else dtype


def _constant(value: Any, earlier: list[DType]) -> Array:
    if value is None:
        return np.empty(0, earlier[0] if earlier else np.float32)
    has_type = isinstance(value, np.ndarray) and value.dtype != object  # an array of Sizes has none
    array: Array = value if has_type else np.array(value, np.int64)
    return np.require(array, requirements=["C", "A"])


def _with_rank(shape: Shape, axes: int) -> Shape:
    if len(shape) < axes:
        return (*shape, *[1] * (axes - len(shape)))
    return (*shape[: axes - 1], math.prod(shape[axes - 1 :]))


def _fingerprint(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.label, value.shape, value.dtype, value.offset, value.channels_last
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value)
