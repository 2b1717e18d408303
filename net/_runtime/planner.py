"""The plans of one native segment. The first is for the inputs' very sizes; sizes that then change become symbols."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping

from netbrew.net._runtime.blob import Blob
from netbrew.net._runtime.control import add_operation, may_be_native
from netbrew.net._runtime.deferral import Deferral
from netbrew.net._runtime.known_values import KnownValues
from netbrew.net._runtime.operation import Compiler, Operation
from netbrew.net._runtime.pieces import Pieces
from netbrew.net._runtime.plan import Plan
from netbrew.net._runtime.program import Program
from netbrew.ops._cpu import pool
from netbrew.ops._ir import TensorType
from netbrew.ops._schema import (
    NetError,
    Shape,
    ShapeEnv,
    ShapeError,
    ValuesNeeded,
    is_same,
    is_static,
    key_of,
    low_of,
    symbols_in,
)

MOST_PLANS = 64
_MOST_CHANGES = 3  # a blob that changes before more runs in a row than this is data, not a weight


class Planner:
    """Makes and keeps a segment's plans, and finds where it stops, which may be earlier once a known value changes."""

    def __init__(self, program: Program, start: int, read: Callable[[str], Blob], write: Callable[[str], Blob]) -> None:
        self.stop = len(program.operations)
        self.known_values = KnownValues(read, program.varying)
        self.plans: list[Plan] = []  # the latest first
        self._program = program
        self._start = start
        self._read, self._write = read, write
        self._deferred: set[str] = set()
        self._latest: dict[str, TensorType] = {}  # the inputs of the last plan that was made
        self._specialized: set[tuple[str, int]] = set()  # axes whose sizes some operator has to know
        self._volatile: set[str] = set()  # blobs that change too often to hoist from
        self._changes: dict[str, tuple[int, int, int]] = {}  # a version, the run that first saw it, and the streak

    def note_sources(self, blobs: Iterable[Blob], run: int) -> None:
        """Count the changes of the blobs that this run hoisted from, and stop hoisting from any that always changes."""
        for blob in blobs:
            name = blob.name
            version, seen, streak = self._changes.get(name, (-1, 0, 0))
            if blob.version != version:
                streak = streak + 1 if seen == run - 1 else 1
                self._changes[name] = blob.version, run, streak
                if streak > _MOST_CHANGES:
                    self._volatile.add(name)
                    self.plans = []

    def plan(self) -> Plan:
        """A plan for the blobs as they are now, with its sizes bound."""
        if any(self._write(name).demanded for name in self._deferred):
            self.plans, self._deferred = [], set()
        if self.known_values.drop_changed():
            self.plans = []
        try:
            types = {name: self._read(name).require() for name in self._latest}
        except NetError:  # planning meets the same fault, and knows the operator to blame
            types = {}
        candidates = self.plans if len(types) == len(self._latest) else []
        plan = next((plan for plan in candidates if _binds(plan, types, pool.threads)), None)
        plan = plan or self._dynamic(types) or self._static()
        self.plans = [plan, *(other for other in self.plans if other is not plan)][:MOST_PLANS]
        return plan

    def _dynamic(self, types: Mapping[str, TensorType]) -> Plan | None:
        """A bound plan with symbols for the axes that have changed. None if there are none, or it can't be made."""
        while shapes := self._symbolic_shapes(env := ShapeEnv(), types):
            try:
                plan = self._build(env, shapes)
            except NetError:  # the static plan meets it too, and has the numbers for its message
                return None
            needed = {symbol.key for size in env.specialized for symbol in symbols_in(size)}
            if not needed:
                return plan if plan.bind([self._read(name).type for name in plan.dynamic]) else None
            axes = ((name, axis, size) for name, shape in shapes.items() for axis, size in enumerate(shape))
            self._specialized.update((name, axis) for name, axis, size in axes if key_of(size) in needed)
        return None

    def _static(self) -> Plan:
        plan = self._build(ShapeEnv(), {})
        if not plan.bind([]):
            raise ShapeError(f'net "{self._program.name}" has sizes that don\'t fit 62 bits')
        return plan

    def _symbolic_shapes(self, env: ShapeEnv, types: Mapping[str, TensorType]) -> dict[str, Shape]:
        """The inputs' shapes, with a symbol for each axis that has ever changed. Those always equal share one."""
        symbols: dict[Hashable, int] = {}
        shapes = {}
        for name, type in types.items():
            if len(before := self._latest[name].shape) != len(type.shape):
                continue
            sizes = list(type.shape)
            for axis, (old, size) in enumerate(zip(before, type.shape, strict=True)):
                if (name, axis) not in self._specialized and not is_same(old, size):
                    # Much simplifies for a size that can't be 0.
                    least = min(1, size, low_of(old) or 0)
                    if (key := (key_of(old), size)) not in symbols:
                        symbols[key] = env.symbol(f"{name}.{axis}", size, least)
                    sizes[axis] = symbols[key]
            if not is_static(*sizes):
                shapes[name] = tuple(sizes)
        return shapes

    def _build(self, env: ShapeEnv, shapes: Mapping[str, Shape]) -> Plan:
        program = self._program

        @functools.cache
        def type_of(name: str) -> TensorType:
            type, is_written = self._read(name).require(), name in program.written
            constant = not (program.once or is_written or name in self._volatile or name in shapes or type.outer_axis)
            return type.but(shape=shapes.get(name, type.shape), constant=constant, may_be_constant=not is_written)

        def known_type_of(name: str) -> TensorType:
            return self.known_values.with_value(name, type_of(name))

        def gather() -> tuple[Pieces, int]:
            stop, is_whole = self.stop, False
            while not is_whole:
                pieces = Pieces(Compiler(pool.threads, program.compiled), known_type_of, program.weights)
                stop, is_whole = self._add_all(pieces, stop)
            return pieces, stop

        pieces, stop = gather()
        if stop < self.stop and may_be_native(program, program.operations[stop]) and not self.known_values.are_wanted:
            self.known_values.are_wanted = True
            pieces, stop = gather()
        if stop != self.stop:
            self.stop, self.plans = stop, []

        def is_stored(name: str) -> bool:
            return name not in program.private or program.last_read.get(name, -1) >= stop

        plan = Plan(pieces, env, is_stored, program)
        if not env.specialized:
            self._latest = plan.inputs
        return plan

    def _add_all(self, pieces: Pieces, end: int) -> tuple[int, bool]:
        """Add the operators before `end`, or before the first that has to be a host step, and return that position.

        With it comes False if that one is a group, some of whose parts have been added: they would run twice.
        """
        operations, stop, whole = self._program.operations, self._start, 0
        with contextlib.suppress(ValuesNeeded):
            while stop < end and may_be_native(self._program, operations[stop]):
                self._add(pieces, operations[stop])
                stop, whole = stop + 1, len(pieces.list)
        return stop, whole == len(pieces.list)

    def _add(self, pieces: Pieces, operation: Operation) -> None:
        deferral = self._program.deferrals.get(operation)
        with contextlib.suppress(NetError):  # adding it whole meets the same fault
            if deferral and self._defers(deferral, pieces):
                pieces.add_deferring(deferral)
                self._deferred.add(deferral.name)
                return
        add_operation(pieces, self._program, operation)

    def _defers(self, deferral: Deferral, pieces: Pieces) -> bool:
        """Whether to defer this gradient. Once deferred it stays so until it is read, whatever a short batch costs."""
        if self._write(deferral.name).demanded:
            return False
        return deferral.name in self._deferred or deferral.pays(pieces.input_types(deferral.rest), pieces.compiler)


def _binds(plan: Plan, types: Mapping[str, TensorType], threads: int) -> bool:
    is_suited = plan.threads == threads and all(map(plan.takes, types, types.values()))
    return is_suited and types.keys() >= plan.inputs.keys() and plan.bind([types[name] for name in plan.dynamic])
