"""From the IR to code: each node becomes kernel calls, and what needn't run every time is moved out."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from netbrew.ops._cpu import jit
from netbrew.ops._cpu.arithmetic import compute
from netbrew.ops._cpu.code import Code
from netbrew.ops._cpu.contraction import expand_contraction
from netbrew.ops._cpu.contraction_jobs import list_blocks, list_jobs, list_runs
from netbrew.ops._cpu.copying import expand_copy, expand_fill
from netbrew.ops._cpu.entry_points import entry_point
from netbrew.ops._cpu.loops import add_loop, jump, run_chunks
from netbrew.ops._cpu.reduction import expand_reduce
from netbrew.ops._ir import (
    Alloc,
    Branch,
    Buffer,
    Contraction,
    Copy,
    Fill,
    For,
    Hoist,
    KernelCall,
    Map,
    Node,
    Reduce,
    Steps,
)
from netbrew.ops._schema import Rank, SymInt, is_same

# Each adds the simpler nodes that a node stands for.
_EXPANSIONS: dict[type, Callable[[Steps, Any], None]] = {
    Contraction: expand_contraction,
    Copy: expand_copy,
    Fill: expand_fill,
    Map: lambda steps, node: node.function.expand(steps, node),
    Reduce: expand_reduce,
}


class Schedule(NamedTuple):
    """An operator's code. The scratch of `hoisted` is its result, which `code` reads, and which lasts between runs."""

    code: Code
    hoisted: Code


def schedule(nodes: list[Node], threads: int) -> Schedule:
    """The code for these nodes, for a pool of this many threads."""
    scheduler, code = _Scheduler(threads), Code()
    scheduler.add(nodes, _Scope(code, threads))
    scheduler.unify(code)
    return Schedule(code, scheduler.hoisted)


@dataclass
class _Scope:
    """Where nodes go: to a run's code, or to the body of a loop whose own steps go to the `outer` scope."""

    code: Code
    threads: int
    condition: int = 1
    outer: _Scope | None = None
    invariant: set[Buffer] = field(default_factory=set)
    may_hoist: bool = True


class _Scheduler:
    def __init__(self, threads: int) -> None:
        self.hoisted = Code()
        self._same: dict[Buffer | None, Buffer] = {}  # for a block that was hoisted before, as from another branch
        self._threads = threads
        self._constant: set[Buffer] = set()
        self._blocks: dict[Hashable, Code] = {}

    def add(self, nodes: list[Node], scope: _Scope) -> None:
        for node in nodes:
            if isinstance(node, KernelCall):
                scope.code.call(node, scope.condition)
            elif isinstance(node, Alloc):
                if isinstance(node.tensor.nbytes, SymInt) and node.tensor.nbytes.indices:
                    raise ValueError(f"the scratch {node.tensor} has a size that differs between a loop's iterations")
                scope.code.scratch[node.tensor.buffer] = node.tensor.nbytes * _outside_loops(scope.condition)
            elif isinstance(node, Branch):
                self.add(node.body, replace(scope, condition=scope.condition * node.condition))
            elif isinstance(node, Hoist):
                self._add_hoist(node, scope)
            elif isinstance(node, For):
                threads, invariant = 1 if node.chunk else scope.threads, scope.invariant | node.invariant
                self.add(node.body, inner := _Scope(Code(), threads, 1, scope, invariant, scope.may_hoist))
                self.unify(inner.code)
                add_loop(scope.code, node, inner.code, scope.threads, scope.condition)
            else:
                steps = Steps(scope.threads, invariant=self._constant | scope.invariant)
                _EXPANSIONS[type(node)](steps, node)
                self.add(steps.nodes, scope)

    def _add_hoist(self, node: Hoist, scope: _Scope) -> None:
        """Move the block out of the run if possible, or else out of the loop around it, or else leave it there."""
        changing = {each.buffer for each in node.sources if not each.buffer.constant} - self._constant
        is_constant, is_invariant = not changing, changing <= scope.invariant
        if not scope.may_hoist or not (is_constant or (scope.outer and is_invariant)):
            self.add(node.body, scope)
            return
        self.add(node.body, _Scope(block := Code(), self._threads, may_hoist=False))
        self.unify(block)
        sizes = list(block.sizes())
        if is_constant and not sizes:
            self._constant.update(block.scratch)
            self._move(block, self.hoisted)
        elif scope.outer and is_same(scope.outer.condition, 1) and not any(size.indices for size in sizes):
            scope.invariant.update(block.scratch)
            self._move(block, scope.outer.code)
        else:
            self.add(node.body, replace(scope, may_hoist=False))

    def _move(self, block: Code, target: Code) -> None:
        key = id(target), block.fingerprint(), *(buffer for buffer in block.buffers() if buffer not in block.scratch)
        if (earlier := self._blocks.setdefault(key, block)) is block:
            target.extend(block)
        else:
            self._same.update(zip(block.scratch, earlier.scratch, strict=True))

    def unify(self, code: Code) -> None:
        """Point the code at the first of any blocks that do the same."""
        if self._same:
            code.patches = [patch._replace(base=self._same.get(patch.base, patch.base)) for patch in code.patches]


def _outside_loops(condition: int) -> int:
    """The condition, or 1 if it differs between a loop's iterations."""
    return 1 if isinstance(condition, SymInt) and condition.indices else condition


def compile_ahead() -> None:
    """Compile what only symbolic sizes and loops need, which no operator's samples reach."""
    for function in compute, jump, run_chunks:
        jit.native(function)
    for kernel in list_blocks, list_jobs, list_runs:
        entry_point(kernel, (np.dtype(np.int64),) * sum(isinstance(kind, Rank) for kind in kernel.parameters.values()))
