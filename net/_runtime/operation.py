"""One operator of a program, and its code for inputs of given types."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from netbrew.net._runtime.appending import Appending
from netbrew.ops._cpu import Code, schedule
from netbrew.ops._ir import Alloc, Lowered, Nest, TensorType, lower, lower_copy, lower_move, nest_of
from netbrew.ops._library import Append, Group
from netbrew.ops._schema import BoundedCache, Call, hint_of


class Compiled:
    """An operator's IR and its schedule. Operators that differ only in their blobs' names share one."""

    def __init__(self, lowered: Lowered, threads: int, code: Code | None = None) -> None:
        self.lowered = lowered
        self.code, self.hoisted = (code, Code()) if code else schedule(lowered.nodes, threads)
        each_run, before = self.code.buffers(), self.hoisted.buffers()
        self.reads = [at for at, tensor in enumerate(lowered.inputs) if tensor.buffer in each_run]
        self.hoisted_reads = [at for at, tensor in enumerate(lowered.inputs) if tensor.buffer in before]
        self.has_memory = [
            at not in lowered.aliases and (out.wanted or out.buffer in each_run)
            for at, out in enumerate(lowered.outputs)
        ]
        self.may_fail = any(step.kernel.fault for step in self.code.steps)
        has_symbols = any(True for _ in self.code.sizes())
        self.is_static = not has_symbols and all(each.is_static for each in lowered.output_types)
        self.overwritable: list[list[int]] | None = None  # by output, if that isn't the operator's to say

    @functools.cached_property
    def nests(self) -> list[Nest]:
        """Its nodes, if all of them can be cut into tiles, and none otherwise."""
        found = [nest_of(node) for node in self.lowered.nodes if not isinstance(node, Alloc)]
        nests, used = list(filter(None, found)), self.code.buffers() | self.hoisted.buffers()
        is_idle = any(tensor.buffer not in used for nest in nests for tensor in nest.operands)  # as empty nodes are
        return [] if len(nests) < len(found) or is_idle or self.lowered.counter else nests

    @property
    def cost(self) -> int:
        return sum(hint_of(step.cost) for step in self.code.steps)


@dataclass(eq=False)
class Operation:
    """An operator or a fused group of a program. A `transient` output is read, but its blob isn't left with it."""

    call: Call | Group
    index: int  # in the user's NetDef
    seed: int
    wanted: Sequence[bool]
    transient: Sequence[bool]
    signature: Hashable  # equal for operators that compute the same function of their inputs
    parts: Sequence[Operation] = ()  # what a group falls back on
    is_gradient: bool = False
    appending: Appending | None = None

    def appends(self, types: Sequence[TensorType]) -> bool:
        """Whether it is an `Append`, for inputs of these types."""
        return self.appending is not None and Append.suits(self.appending.axis, len(types[0].shape))

    def compile(self, types: Sequence[TensorType], threads: int) -> Compiled:
        """Lower and schedule it for inputs of these types. Raises ValuesNeeded if it has to be a host step."""
        call = Append(self.call) if isinstance(self.call, Call) and self.appends(types) else self.call
        return Compiled(lower(call, types, self.wanted, threads, self.seed, self.transient), threads)


class Compiler:
    """Compiles for one plan. What has only static sizes is remembered in `shared`, for the program's other plans."""

    def __init__(self, threads: int, shared: BoundedCache[Hashable, Compiled]) -> None:
        self.threads = threads
        self._shared = shared
        self._own: dict[Hashable, Compiled] = {}

    def operation(self, operation: Operation, types: Sequence[TensorType]) -> Compiled:
        key = (
            operation.signature,
            operation.seed,
            operation.appends(types),
            tuple(operation.wanted),
            tuple(operation.transient),
        )
        return self.cached(key, types, lambda: operation.compile(types, self.threads))

    def copy(self, source: TensorType, channels_last: bool) -> Compiled:
        """A dense copy of a value, in this layout."""
        return self.cached(
            channels_last, [source], lambda: Compiled(lower_copy(source, channels_last, self.threads), self.threads)
        )

    def move(self, source: TensorType) -> Compiled:
        """A copy of a value for its blob."""
        return self.cached("move", [source], lambda: Compiled(lower_move(source, self.threads), self.threads))

    def cached(self, what: Hashable, types: Sequence[TensorType], compile: Callable[[], Compiled]) -> Compiled:
        """The code that `compile` gives, unless the same was asked for before."""
        key = what, self.threads, *types
        if found := self._own.get(key) or self._shared.get(key):
            return found
        self._own[key] = found = compile()
        return self._shared.add(key, found) if all(each.is_static for each in types) else found
