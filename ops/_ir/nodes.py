"""The nodes of the lowered IR. They say what to compute, on tensors that have no address and may have symbolic sizes.

No node's results may overlap its operands, but that a Map may write over a source that is laid out like its target.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from netbrew.ops._ir.tensor import Buffer, Strided, Tensor
from netbrew.ops._schema import Array, Kernel, Shape, SymInt, at_least

_MANY_MATRICES, _MANY_SUMS = 16, 1 << 18  # either gives all threads enough to do


class Function(Protocol):
    """What a Map or a Reduce applies. The back end knows how."""

    name: str
    takes_strides: bool  # a Map's sources needn't be dense, so long as the innermost stride is 0 or 1


class Loop(NamedTuple):
    """One loop of a Contraction: `size` iterations, each of which moves this many elements on in A, B and C."""

    size: int
    a: int = 0
    b: int = 0
    c: int = 0


@dataclass(frozen=True, eq=False)
class Epilogue:
    """What happens to each sum while it is still in a register: clip(sum * scale + bias + addend, low, high)."""

    scale: Tensor | None = None  # one for each column, and for each iteration of the batch loops
    bias: Tensor | None = None  # likewise
    addend: Tensor | None = None  # laid out like C
    low: float = -math.inf
    high: float = math.inf

    @property
    def arguments(self) -> tuple[Tensor | None, Tensor | None, Tensor | None, float, float]:
        """The fields as arguments of a kernel, which can pass them on to `apply_epilogue`."""
        return self.scale, self.bias, self.addend, self.low, self.high

    @property
    def is_empty(self) -> bool:
        return self.arguments == (None, None, None, -math.inf, math.inf)


@dataclass(eq=False, slots=True)
class Contraction:
    """C[batch, rows, columns] is the epilogue of the sum over K of A times B.

    Each of the four indices is a nest of loops, the outermost first. A transpose, a group, a sliding window and a
    broadcast are then all just strides, so FC, MatMul, Conv and their gradients differ only in their loops. Rows don't
    move in B, nor K in C, nor columns in A but by 1. With an epilogue, the columns must be neighbours in C.

    B may be narrower than A: float16, bfloat16, or int8 with `b_scales`. The arithmetic is in A's type.
    """

    A: Tensor
    B: Tensor
    C: Tensor
    rows: Sequence[Loop]
    K: Sequence[Loop]
    columns: Loop
    batch: Sequence[Loop] = ()
    start: Loop = Loop(1)  # noqa: RUF009  (where the first elements lie)
    epilogue: Epilogue = Epilogue()
    in_one_go: int = 0  # the condition that no threads may share a sum
    a_size: int | None = None  # the elements of A, if that is a view and they aren't all those of its tensor
    b_scales: Tensor | None = None  # B's factors, by the iteration of K's outer loop and by the column
    # Two int64 in memory: the columns that are read later, and the length of K beyond which A counts as 0.
    bounds: Tensor | None = None
    k_slices: int = 1  # that are summed apart for any number of threads, and so may be shared even `in_one_go`

    @property
    def sums_in_one_go(self) -> int:
        """The condition that one thread adds up each sum, so that its bits don't depend on the other rows."""
        if not self.epilogue.is_empty:
            return 1
        batch, sums = count_iterations(self.batch), count_iterations([*self.batch, *self.rows, self.columns])
        condition: int = at_least(self.in_one_go + at_least(batch, _MANY_MATRICES) + at_least(sums, _MANY_SUMS), 1)
        return condition

    @property
    def size_of_a(self) -> int:
        return self.A.size if self.a_size is None else self.a_size


@dataclass(eq=False, slots=True)
class Map:
    """Each element of the dense target is the function of the sources' elements at its place in `shape`."""

    function: Function
    shape: Shape
    sources: Sequence[Strided]
    target: Tensor
    scalars: Sequence[Any] = ()


@dataclass(eq=False, slots=True)
class Reduce:
    """The source, as it is stored, reduced over the axes where `kept` has 1. With nothing to reduce, that gives 0."""

    function: Function
    source: Tensor
    target: Tensor
    kept: Shape


@dataclass(eq=False, slots=True)
class Copy:
    """A box of elements, from one strided place to another. No target element may come up twice."""

    shape: Shape
    source: Strided
    target: Strided


@dataclass(eq=False, slots=True)
class Fill:
    """The target gets one value throughout, if that is a scalar, or else this array, which may hold symbolic sizes."""

    value: Array
    target: Tensor


@dataclass(eq=False, slots=True)
class KernelCall:
    """A hand-written kernel, of which the IR knows only the operands."""

    kernel: Kernel
    arguments: Sequence[Any]
    cost: int | None
    note: str


@dataclass(eq=False, slots=True)
class Alloc:
    """Uninitialised memory for the nodes after it. It keeps its contents beyond its block only in a Hoist."""

    tensor: Tensor


@dataclass(eq=False, slots=True)
class Hoist:
    """Nodes that read only `sources`, and write only what they allocate. They needn't run again until those change."""

    sources: Sequence[Tensor]
    body: list[Node]


@dataclass(eq=False, slots=True)
class Branch:
    """Nodes that run only for the sizes at which the condition is 1."""

    condition: int
    body: list[Node]


@dataclass(eq=False, slots=True)
class For:
    """The body, for each value of `index` below `count`. It never writes the `invariant` buffers.

    With a `chunk`, threads share the loop: one takes that many iterations in order, and they see each other's scratch.
    No iteration may then read what another chunk writes, or find a fault, and `chunk` must divide `count`. `cost` is
    that of all the iterations.
    """

    index: SymInt
    count: int
    body: list[Node]
    invariant: frozenset[Buffer]
    chunk: int = 0
    cost: int = 0


Node: TypeAlias = Contraction | Map | Reduce | Copy | Fill | KernelCall | Alloc | Hoist | Branch | For


def count_iterations(loops: Sequence[Loop]) -> int:
    return math.prod(loop.size for loop in loops)


def buffers_in(item: object) -> Iterator[Buffer]:
    """The buffers that some nodes name, at any depth, each as often as it comes up."""
    if isinstance(item, Tensor):
        yield item.buffer
    elif isinstance(item, list | tuple):
        for each in item:
            yield from buffers_in(each)
    elif isinstance(item, Node | Epilogue):
        for name in item.__dataclass_fields__:
            yield from buffers_in(getattr(item, name))
