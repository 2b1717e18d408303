"""A program bound to blobs. It runs as native stretches, with host steps between them."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable
from typing import NoReturn, cast

import numpy as np

from netbrew.net._runtime.blob import Blob, Form, generation
from netbrew.net._runtime.deferral import Means
from netbrew.net._runtime.plan import Plan
from netbrew.net._runtime.planner import Planner
from netbrew.net._runtime.program import Program
from netbrew.net._runtime.scope import RunScope
from netbrew.net._runtime.store import Store
from netbrew.ops import NetError, ShapeError
from netbrew.ops._machine import Call, LinkedTable, Memory, mixed, new_lock, pool, random_source, run_call
from netbrew.ops._schema.symbolic import Count
from netbrew.proto import declarations


class Runner:
    """Between two stages, each value that is still needed lies in the blob of its name, as it would in Caffe2.

    References to owners are weak, so that a workspace's memory is freed with it and not by some later collection.
    """

    def __init__(self, program: Program, store: Store, workspace: object, outer: Runner | None = None) -> None:
        self.program, program.is_bound = program, True
        # For host operators. A nested net gets its holder's.
        self.workspace = workspace if isinstance(workspace, weakref.ProxyTypes) else weakref.proxy(workspace)
        self.arena = Memory(0)
        self.turn = Memory(8)
        self.turn_cell = self.turn.array((), np.dtype(np.int64))
        self.timings: list[float] | None = None  # by operator, while profiling
        self._store = store
        self._private = Store()
        self._stages: dict[int, _Stretch | _HostStep] = {}
        self._lock = new_lock()
        self._generation: object = None
        self._outer = outer  # the runner of the net that this one is nested in
        self._nested_runs = 0  # in this run
        self._forks = program.forks

    def __reduce__(self) -> NoReturn:
        raise TypeError(f'the created net "{self.program.name}" can\'t be copied or pickled. Create it again.')

    def run(self) -> None:
        with self._lock:
            try:
                if self.program.is_random:
                    self._start_drawing()
                if self._generation is not (now := generation.now):
                    self._check_shapes()
                    self._withhold_private()
                    self._drop_spare_copies()
                    self._generation = now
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
        return self._store.adopt(name) if name in self.program.state else self._store.find(name)

    def write(self, name: str) -> Blob:
        is_own = name in self.program.private or name in self.program.copies
        blob = (self._private if is_own else self._store).create(name)
        blob.is_initial = self.program.origins.get(name, blob.is_initial)
        return blob

    def scope_for(self, index: int) -> RunScope | None:
        """For an operator that asks for one."""
        programs, workspace, outer = self.program.nested.get(index), self.workspace, weakref.proxy(self)

        def bind(argument: str, store: Store) -> Callable[[], None]:
            return Runner((programs or {})[argument], store, workspace, outer).run

        return None if programs is None else RunScope(self._store, bind)

    def run_on_host(self, at: int) -> int:
        """From now on, the operator at this position is a host step."""
        self._stages[at] = _HostStep(self, at)
        return self._stages[at].run()

    def _new_stage(self, at: int) -> _Stretch | _HostStep:
        self._stages[at] = (_HostStep if self.program.operations[at].call.operator.host else _Stretch)(self, at)
        return self._stages[at]

    def _start_drawing(self) -> None:
        if self._forks != random_source.forks:
            if self.program.forks != random_source.forks:
                self.program.reseed()
            self._stages, self._forks = {}, random_source.forks
        self._nested_runs = 0
        self.turn_cell[...] = self._next_turn()

    def _next_turn(self) -> int:
        """A nested net's numbers follow from those of the run around it, and from its place in that run."""
        counter = self._store.visible.get(self.program.counter or "")
        if counter and counter.form and counter.form.dtype == np.int64 and counter.peek().size == 1:
            return int(counter.peek().item())
        if (outer := self._outer) is None:
            return next(self.program.turns)
        outer._nested_runs += 1
        return mixed(int(outer.turn_cell), outer._nested_runs)

    def _check_shapes(self) -> None:
        for name, sizes in self.program.shapes.items():
            blob = self._store.visible.get(name)
            if blob and blob.form and (problem := declarations.misfit(name, sizes, blob.form.shape)):
                raise ShapeError(f'net "{self.program.name}" {problem}', "Trace or import it again for this shape.")

    def _withhold_private(self) -> None:
        """An older value under such a name would pass for this run's."""
        absence = f'isn\'t kept by net "{self.program.name}"\nAdd it to keep=[...] in CreateNet.'
        for name in self.program.private:
            self._store.create(name).clear(absence)

    def _drop_spare_copies(self) -> None:
        for deferral in self.program.deferrals.values():
            for name in deferral.copies if self.write(deferral.name).demanded else ():
                self._private.own.pop(name, None)


class _HostStep:
    """One operator that runs through Python: it handles files, strings or objects, or its shapes depend on data."""

    def __init__(self, runner: Runner, at: int) -> None:
        self._runner: Runner = weakref.proxy(runner)
        self._at = at
        self._scope = runner.scope_for(runner.program.operations[at].index)

    def run(self) -> int:
        runner = self._runner
        operation, started = runner.program.operations[self._at], time.perf_counter()
        try:
            call = cast("Call", operation.call)  # a fused call is always native
            if self._scope and call.operator.host:
                results = call.apply(call.operator.host, (), scope=self._scope)
            else:
                inputs = [runner.read(name).peek() for name in call.inputs]
                results = run_call(call, inputs, operation.seed, int(runner.turn_cell), runner.workspace)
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
                runner.write(name).clear(f"was emptied by {operation.call.operator.name}")
            else:
                runner.write(name).set(result)
        if runner.timings is not None:
            runner.timings[operation.index] += time.perf_counter() - started
        return self._at + 1


class _Stretch:
    """Operators that run natively."""

    def __init__(self, runner: Runner, start: int) -> None:
        self._runner: Runner = weakref.proxy(runner)
        self._start = start
        read, write = (functools.partial(access, self._runner) for access in (Runner.read, Runner.write))
        self._planner = Planner(runner.program, start, read, write)
        self._counts: dict[Count, int] = {}
        self._runs = 0
        self._generation: object = None
        self._plan: Plan
        self._table: LinkedTable
        self._written: dict[str, Blob] = {}
        self._deferred: dict[Blob, Means] = {}
        self._memories: list[Memory] = []  # the table has their addresses

    def run(self) -> int:
        now = generation.now  # whatever changes from here on brings the next run back to `_bind`
        self._runs += 1
        rebound = self._generation is not now or self._plan.threads != pool.threads
        if rebound and not self._bind():
            return self._runner.run_on_host(self._start)
        self._table.rewind()
        try:
            if (timings := self._runner.timings) is None:
                self._table.run()
            else:
                for piece, seconds in zip(self._plan.pieces, self._table.run_timed(), strict=True):
                    timings[piece.operation.index] += seconds
            if rebound:
                self._declare(self._plan.results)
            for blob in self._written.values():
                blob.touch(self._deferred.get(blob))
        except BaseException as error:
            self._generation = None
            finished, is_under_way = self._table.progress()
            self._declare(forms := self._plan.left_behind(finished, is_under_way or isinstance(error, NetError)))
            for name, blob in self._written.items():
                if name in forms or blob not in self._deferred:  # a deferred blob that wasn't reached stays as it was
                    blob.touch(self._deferred.get(blob))
            if isinstance(error, NetError):
                index = self._plan.pieces[finished].operation.index
                raise self._runner.program.explain(error, index) from None
            raise
        if rebound:
            self._generation = now  # last, so that a run cut short by Ctrl-C binds again
        return self._planner.stop

    def _bind(self) -> bool:
        """Pick the plan for the inputs as they now are, and link it. False if the first operator can't be planned."""
        runner = self._runner
        self._generation = None
        plan, self._counts = self._planner.plan()
        if not plan.pieces:
            return False
        blobs = {name: runner.read(name) for name in plan.inputs}
        self._written = {name: runner.write(name) for name in plan.results}
        blobs |= self._written
        self._deferred = {
            blobs[each.name]: Means(each, [blobs[name] for name in each.copies]) for each in plan.deferrals
        }
        for blob in blobs.values():
            if blob not in self._deferred:
                blob.demand()
        for name, blob in self._written.items():
            blob.reserve(plan.sizes[name])
        if plan.arena_bytes > len(runner.arena.bytes):
            runner.arena = Memory(plan.arena_bytes)
        self._prepare(plan, blobs)
        self._memories = [runner.arena, runner.turn, *(blobs[name].memory for name in plan.sizes)]
        self._memories += [item.memory for item in plan.prepared]
        self._plan, self._table = plan, plan.table.link([memory.address for memory in self._memories], self._counts)
        return True

    def _prepare(self, plan: Plan, blobs: dict[str, Blob]) -> None:
        prepared = []
        for number, piece in enumerate(plan.preparing):
            sources = tuple(blobs[piece.operation.call.inputs[index]] for index in piece.lowered.sources)
            self._planner.note_sources(sources, self._runs)
            known = plan.prepared and plan.prepared[number].sources == sources
            prepared.append(plan.prepared[number] if known else piece.operation.prepared(piece.lowered, sources))
            try:
                prepared[-1].refresh()
            except NetError as error:
                raise self._runner.program.explain(error, piece.operation.index) from None
        plan.prepared = prepared

    def _declare(self, forms: dict[str, Form | None] | dict[str, Form]) -> None:
        for name, blob in self._written.items():
            if form := forms.get(name):
                blob.declare(form.with_counts(self._counts) if self._counts else form)
            elif name in forms:
                blob.clear(f'has no value, because the last run of net "{self._runner.program.name}" failed')
