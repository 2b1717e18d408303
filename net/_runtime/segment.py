"""A run of operators that needs no Python: its plan, bound to the blobs and to memory."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from netbrew.net._runtime.blob import Blob, Watcher
from netbrew.net._runtime.deferral import DeferredGradient
from netbrew.net._runtime.hoisting import Hoisted, Kept
from netbrew.net._runtime.plan import Plan
from netbrew.net._runtime.planner import Planner
from netbrew.net._runtime.program import Program
from netbrew.ops._cpu import Memory, StepFailed, pool
from netbrew.ops._ir import TensorType
from netbrew.ops._schema import NetError


class Host(Protocol):
    """What a segment needs of its runner."""

    program: Program
    arena: Memory
    rng_counter: Memory
    timings: list[float] | None

    def read(self, name: str) -> Blob: ...
    def write(self, name: str) -> Blob: ...
    def expect_write(self, name: str) -> None: ...
    def withdraw(self, names: Iterable[str]) -> None: ...
    def run_on_host(self, at: int) -> int: ...


class Segment:
    """Runs consecutive operators natively. It binds its plan again only when a blob that it watches has changed."""

    def __init__(self, runner: Host, start: int) -> None:
        self._runner = owner = weakref.proxy(runner)
        self._start, self._watcher = start, (watcher := Watcher())
        self._read: Callable[[str], Blob] = lambda name: owner.read(name).watch(watcher)
        self._write: Callable[[str], Blob] = lambda name: owner.write(name).watch(watcher)
        self.planner = Planner(runner.program, start, self._read, self._write)
        self.plan: Plan | None = None  # while it is bound
        self._runs = 0
        self._blobs: dict[str, Blob] = {}
        self._written: dict[str, Blob] = {}
        self._deferred: dict[Blob, DeferredGradient] = {}
        self._sources: set[Blob] = set()  # of the hoisted values
        self._memories: list[Memory] = []  # the executable has their addresses

    def run(self) -> int:
        """Run the segment, and return the position of the operator after it."""
        self._runs += 1
        plan = self.plan
        is_rebound = plan is None or bool(self._watcher.changed) or plan.threads != pool.threads
        if plan is None or is_rebound:
            plan = self._bind()
            if plan is None:
                return self._runner.run_on_host(self._start)  # type: ignore[no-any-return]
        executable = plan.executable
        executable.rewind()
        if plan.counted:
            plan.run_counts.reset()
        try:
            if (timings := self._runner.timings) is None:
                executable.run()
            else:
                for piece, seconds in zip(plan.layout.pieces, executable.run_timed(), strict=True):
                    timings[piece.operation.index] += seconds
            written = self._reached(plan) if plan.counted else self._written
            if is_rebound or plan.layout.written_if:
                self._declare(written, plan.result_types())
            for blob in written.values():
                blob.touch(self._deferred.get(blob))
        except BaseException as error:
            self.plan, written = None, self._reached(plan)
            self._declare(written, types := plan.wind_up(error if isinstance(error, StepFailed) else None))
            for name, blob in written.items():
                if name in types or blob not in self._deferred:  # a deferred blob that wasn't reached stays as it was
                    blob.touch(self._deferred.get(blob))
            if isinstance(error, StepFailed):
                raise plan.error(error) from None
            raise
        self.plan = plan  # last, so that a run cut short by Ctrl-C binds again
        if plan.counted:  # so that a limit on nested runs doesn't depend on where the time slices end
            plan.run_counts.report()
        return self.planner.stop

    def _reached(self, plan: Plan) -> dict[str, Blob]:
        """The blobs that a run may have written, given which nested nets it entered."""
        for program in itertools.compress(plan.counted, plan.run_counts.read()):
            program.is_bound = True
        unwritten = plan.unwritten()
        if self._runner.program.once:
            self._runner.withdraw(unwritten)
        return {name: blob for name, blob in self._written.items() if name not in unwritten}

    def _bind(self) -> Plan | None:
        """The plan for the blobs as they now are, ready to run. None if the first operator can't be planned."""
        plan, self.plan = self.plan, None
        changed = self._watcher.take()
        if plan is None or not self._still_suits(plan, changed):
            if (plan := self.planner.plan()).is_empty:
                return None
            self._find_blobs(plan)
            self._hoist(plan)
        elif not self._sources.isdisjoint(changed):
            self._hoist(plan)

        runner = self._runner
        for name, nbytes in plan.room():
            self._written[name].reserve(nbytes, name in runner.program.growing)
        if (have := len(runner.arena.bytes)) < plan.arena_bytes:
            runner.arena = Memory(max(plan.arena_bytes, min(have * 3 // 2, plan.arena_bytes + (64 << 20))))
        self._memories = [
            runner.arena,
            runner.rng_counter,
            plan.run_counts.memory,
            *(blob.memory for blob in self._blobs.values()),
        ]
        self._memories += [kept.memory for kept in plan.kept]
        plan.executable.bind_addresses([memory.address for memory in self._memories])
        return plan

    def _still_suits(self, plan: Plan, changed: list[Blob]) -> bool:
        """Whether the plan holds after these blobs' changes. If so, its sizes are bound anew."""
        if plan.threads != pool.threads or not self.planner.plans or any(blob.demanded for blob in self._deferred):
            return False
        for blob in changed:
            name = blob.name
            if name in self.planner.known_values:
                return False
            if name in self._blobs and not (plan.takes(name, blob.type) and self._resolves_to(plan, name, blob)):
                return False
        return not plan.dynamic or plan.bind([self._blobs[name].type for name in plan.dynamic])

    def _resolves_to(self, plan: Plan, name: str, blob: Blob) -> bool:
        """Whether the name still means this blob. `_write` would hide a parent's input behind an empty blob."""
        try:
            return blob is (self._read(name) if name in plan.inputs else self._target(plan, name))
        except NetError:  # planning meets the same fault, and knows the operator to blame
            return False

    def _target(self, plan: Plan, name: str) -> Blob:
        if name in plan.layout.written_if:
            self._runner.expect_write(name)
        return self._write(name)

    def _find_blobs(self, plan: Plan) -> None:
        inputs = {name: self._read(name) for name in plan.inputs}
        self._written = {name: self._target(plan, name) for name in plan.layout.results}
        self._blobs = blobs = inputs | self._written
        self._deferred = {
            blobs[each.name]: DeferredGradient(each, [blobs[name] for name in each.copies]) for each in plan.deferrals
        }
        for blob in blobs.values():
            if blob not in self._deferred:
                blob.demand()
        plan.kept = self._runner.program.keeper.find(plan.layout.hoisted, blobs)
        self._sources = {blob for kept in plan.kept for blob in kept.blobs}

    def _hoist(self, plan: Plan) -> None:
        """Bring the plan's hoisted values up to date."""
        self.planner.note_sources(self._sources, self._runs)
        known: dict[Hoisted, Kept] = {}
        for recipe, kept in zip(plan.layout.hoisted, plan.kept, strict=True):
            kept.refresh(recipe, known, plan.threads)
            known[recipe] = kept

    def _declare(self, blobs: Mapping[str, Blob], types: Mapping[str, TensorType | None]) -> None:
        for name, blob in blobs.items():
            if type := types.get(name):
                blob.declare(type)
            elif name in types:
                blob.clear(f'has no value, because the last run of net "{self._runner.program.name}" failed')
