"""A program bound to blobs. It runs as native segments, with host steps between them."""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn

import numpy as np

from netbrew.net._runtime.blob import EMPTIED, Blob, Watcher
from netbrew.net._runtime.control import may_be_native
from netbrew.net._runtime.operation import Operation
from netbrew.net._runtime.program import Program
from netbrew.net._runtime.scope import RunScope
from netbrew.net._runtime.segment import Segment
from netbrew.net._runtime.store import Store
from netbrew.ops import BlobError, NetError, ShapeError
from netbrew.ops._cpu import Memory, run_call
from netbrew.ops._schema import Call, mixed, new_lock, random_source
from netbrew.proto import declarations


class Runner:
    """Runs a program on a store's blobs, in stages: native segments and host steps.

    Between two stages, each value that is still needed lies in the blob of its name, as it would in Caffe2.
    References to owners are weak, so that a workspace's memory is freed with it and not by some later collection.
    """

    def __init__(self, program: Program, store: Store, workspace: object, outer: Runner | None = None) -> None:
        self.program, program.is_bound = program, True
        # For host operators. A nested net gets its holder's.
        self.workspace = workspace if isinstance(workspace, weakref.ProxyTypes) else weakref.proxy(workspace)
        self.arena = Memory(0)
        self.rng_counter = Memory(8)
        self.counter_cell = self.rng_counter.array((), np.dtype(np.int64))
        self.timings: list[float] | None = None  # by operator, while profiling
        self.host_states: dict[int, dict[str, Any]] = {}  # by position. They outlast the stages, which Ctrl-C drops.
        self._store = store
        store.net_names.add(program.name)
        self._private = Store()
        self._expected: dict[str, int] = {}  # the versions with which `expect_write` created blobs
        self._stages: dict[int, Segment | _HostStep] = {}
        self._lock = new_lock()
        self._watcher: Watcher | None = None  # of the blobs that `_look_again` checks, once it has
        self._outer = outer  # the runner of the net that this one is nested in
        self._nested_runs = 0  # in this run
        self._forks = program.forks
        self._absence = f'isn\'t kept by net "{program.name}"\nAdd it to keep=[...] in CreateNet.'

    def __reduce__(self) -> NoReturn:
        raise TypeError(f'the created net "{self.program.name}" can\'t be copied or pickled. Create it again.')

    def run(self) -> None:
        with self._lock:
            try:
                if self.program.is_random:
                    self._start_drawing()
                if self._watcher is None or self._watcher.changed:
                    self._look_again()
                at, end = 0, len(self.program.operations)
                while at < end:
                    at = (self._stages.get(at) or self._new_stage(at)).run()
            except NetError:
                raise
            except BaseException:  # such as Ctrl-C, which may have left any plan half made
                self._stages = {}
                raise

    def profile(self, runs: int) -> list[float]:
        """Run the net, and return the mean seconds of each of its operators, the moves that it needs included."""
        seconds = [0.0] * self.program.length
        with self._lock:
            self.timings = seconds
            try:
                for _ in range(runs):
                    self.run()
            finally:
                self.timings = None
        return [total / runs for total in seconds]

    def check_inputs(self) -> None:
        """Refuse a missing input now, and create the outputs, so that nets which read those can be created too."""
        program = self.program
        for name, index in program.inputs.items() if not program.uses_workspace else ():
            try:
                self._store.find(name)
            except NetError as error:
                raise program.explain(error, index) from None
        for name in program.written:
            if name not in program.state:
                self._store.create(name)

    def read(self, name: str) -> Blob:
        if name in self.program.private:
            return self._private.find(name)
        return self._store.adopt(name) if name in self.program.adopted else self._store.find(name)

    def write(self, name: str) -> Blob:
        is_own = name in self.program.private or name in self.program.copies
        blob = (self._private if is_own else self._store).create(name)
        blob.is_initial = self.program.origins.get(name, blob.is_initial)
        return blob

    def expect_write(self, name: str) -> None:
        """Create the blob for a write that may not happen. It starts with a parent's value, if there is one."""
        if name not in self._store.own:
            with contextlib.suppress(BlobError):
                self._store.adopt(name)
            self._expected[name] = self._store.create(name).version

    def withdraw(self, names: Iterable[str]) -> None:
        """Remove those of these blobs that `expect_write` created, and that nothing has written since."""
        for name in names:
            if (blob := self._store.own.get(name)) and blob.version == self._expected.get(name):
                self._store.remove(name)

    def scope_for(self, index: int) -> RunScope | None:
        """The scope in which the operator at this index runs its nested nets, or None if it takes none."""
        programs, workspace, outer = self.program.nested.get(index), self.workspace, weakref.proxy(self)

        def bind(argument: str, store: Store) -> Callable[[], None]:
            return Runner((programs or {})[argument], store, workspace, outer).run

        return None if programs is None else RunScope(self._store, bind)

    def run_on_host(self, at: int) -> int:
        """Make the operator at this position a host step from now on, and run it."""
        self._stages[at] = _HostStep(self, at)
        return self._stages[at].run()

    def _new_stage(self, at: int) -> Segment | _HostStep:
        is_native = may_be_native(self.program, self.program.operations[at])
        self._stages[at] = Segment(self, at) if is_native else _HostStep(self, at)
        return self._stages[at]

    def _start_drawing(self) -> None:
        if self._forks != random_source.forks:
            if self.program.forks != random_source.forks:
                self.program.reseed()
            self._stages, self._forks = {}, random_source.forks
        self._nested_runs = 0
        self.counter_cell[...] = self._next_counter()

    def _next_counter(self) -> int:
        """This run's RNG counter. A nested net's follows from that of the run around it, and its place in that run."""
        counter = self._store.visible.get(self.program.counter or "")
        if counter and counter.type and counter.type.dtype == np.int64 and counter.peek().size == 1:
            return int(counter.peek().item())
        if (outer := self._outer) is None:
            return next(self.program.runs)
        outer._nested_runs += 1
        return mixed(int(outer.counter_cell), outer._nested_runs)

    def _look_again(self) -> None:
        """Check declared shapes, and clear private blobs and needless copies: for the changed blobs, or else all."""
        program, watcher, self._watcher = self.program, self._watcher, None
        deferrals = {deferral.name: deferral for deferral in program.deferrals.values()}
        names = [blob.name for blob in watcher.take()] if watcher else [*program.shapes, *program.private, *deferrals]
        watcher, is_complete = watcher or Watcher(), True
        fitting = set[Hashable]()
        for name in names:
            if name in program.private:  # an older value under its name would pass for this run's
                self._store.create(name).watch(watcher).clear(self._absence)
            elif name in deferrals and self.write(name).watch(watcher).demanded:
                for copy in deferrals[name].copies:
                    self._private.remove(copy)
            elif name in program.shapes:
                blob = self._store.visible.get(name)
                is_complete &= blob is not None
                type = blob.watch(watcher).type if blob else None
                if not type or (pair := (program.shapes[name], type)) in fitting:
                    continue
                if problem := declarations.misfit(name, program.shapes[name], type.shape):
                    raise ShapeError(f'net "{program.name}" {problem}', "Trace or import it again for this shape.")
                fitting.add(pair)
        self._watcher = watcher if is_complete else None


class _HostStep:
    """One operator that runs through Python: it handles files, strings or objects, or its shapes depend on data."""

    def __init__(self, runner: Runner, at: int) -> None:
        self._runner: Runner = weakref.proxy(runner)
        self._at = at
        self._state = None if runner.program.once else runner.host_states.setdefault(at, {})
        self._scope = runner.scope_for(runner.program.operations[at].index)

    def run(self) -> int:
        self._run(self._runner.program.operations[self._at])
        return self._at + 1

    def _run(self, operation: Operation) -> None:
        runner, call, started = self._runner, operation.call, time.perf_counter()
        if not isinstance(call, Call):  # a fused group, one of whose operators can't be native
            for part in operation.parts:
                self._run(part)
            return
        try:
            if self._scope and call.operator.host:
                results = call.apply(call.operator.host, (), scope=self._scope)
            else:
                inputs = [runner.read(name).peek() for name in call.inputs]
                results = run_call(
                    call, inputs, operation.seed, int(runner.counter_cell), runner.workspace, self._state
                )
        except Exception as problem:
            if isinstance(problem, NetError):
                raise runner.program.explain(problem, operation.index) from problem.__cause__
            error = NetError(f"{type(problem).__name__}: {problem}")
            raise runner.program.explain(error, operation.index) from problem
        # A read-only result is a view of an input, which an earlier output may be about to overwrite.
        results = [
            item.copy() if isinstance(item, np.ndarray) and not item.flags.writeable else item for item in results
        ]
        for name, result in zip(operation.call.outputs, results, strict=False):
            if result is None:
                runner.write(name).clear(f"{EMPTIED} by {operation.call.operator.name}")
            else:
                runner.write(name).set(result)
        if runner.timings is not None:
            runner.timings[operation.index] += time.perf_counter() - started
