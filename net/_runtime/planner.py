"""The plans of one native stretch, for the input shapes that it has seen lately."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterable

from netbrew.net._runtime.blob import Blob, Form
from netbrew.net._runtime.constants import Constants
from netbrew.net._runtime.deferral import Deferral
from netbrew.net._runtime.operation import CACHED_SHAPES, Operation
from netbrew.net._runtime.plan import Plan
from netbrew.net._runtime.program import Program
from netbrew.ops import NetError
from netbrew.ops._cpu.pool import pool
from netbrew.ops._schema.symbolic import Count, Size
from netbrew.ops.kit import ValuesNeeded
from netbrew.transforms._flow import growing

_LEAST_FREE = 8  # shorter inputs get exact plans, as operators treat lengths like 0 and 1 apart
_RESTLESS = 3  # a blob that has changed before so many runs in a row is data, not a weight
_RANGES = 4  # plans that differ only in the lengths that they allow


class Planner:
    """Planning finds out where the stretch stops, and which blobs it reads. It gets shorter if a constant changes.

    An input whose length is seen to change is planned as a Size, unless some operator needs to know it.
    """

    def __init__(self, program: Program, start: int, read: Callable[[str], Blob], write: Callable[[str], Blob]) -> None:
        self.stop = len(program.operations)
        self._program = program
        self._start = start
        self._read, self._write = read, write
        self._deferred: set[str] = set()
        self._constants = Constants(read, program.varying)
        self._plans: dict[Hashable, list[Plan]] = {}
        self._last: dict[str, Form] = {}
        self._free: set[str] = set()
        self._pinned: set[str] = set()
        self._restless: set[str] = set()
        self._changes: dict[str, tuple[int, int, int]] = {}  # a version, the run that first saw it, and the streak

    def note_sources(self, blobs: Iterable[Blob], run: int) -> None:
        """This run has prepared from these blobs. Preparing for every run costs more than doing that work within it."""
        for blob in blobs:
            version, seen, streak = self._changes.get(name := blob.name, (-1, 0, 0))
            if blob.version != version:
                self._changes[name] = blob.version, run, (streak := streak + 1 if seen == run - 1 else 1)
                if streak > _RESTLESS:
                    self._restless.add(name)
                    self._plans = {}

    def plan(self) -> tuple[Plan, dict[Count, int]]:
        """A plan for the blobs as they are now, and the values of its counts."""
        if any(self._write(name).demanded for name in self._deferred):
            self._plans, self._deferred = {}, set()
        if self._constants.drop_changed():
            self._plans = {}
        if self._pinned and len(self._plans) == CACHED_SHAPES and self._constants.drop_all():
            self._plans, self._pinned = {}, set()  # with a host step between them, the parts may take any length
        try:
            forms = {name: self._read(name).require() for name in self._last}
        except NetError:  # planning meets the same fault, and knows the operator to blame
            return self._exact(), {}
        for plan in self._plans.get(self._key(forms), ()):
            if (counts := plan.counts_for(forms)) is not None:
                self._last = forms
                return plan, counts
        changed = (name for name, form in forms.items() if form.shape[:1] != self._last[name].shape[:1])
        self._free.update(name for name in changed if name not in self._pinned)
        if (elastic := self._elastic(forms)) is None:
            plan = self._exact()
            self._pin(self._free_among(forms))
        else:
            plan = elastic
        self._last = {name: self._read(name).require() for name in plan.inputs}
        key = self._key(self._last)
        self._plans[key] = [plan, *self._plans.pop(key, ())][:_RANGES]
        if len(self._plans) > CACHED_SHAPES:
            del self._plans[next(iter(self._plans))]
        return plan, {count: count.now for count in plan.counts.values()}

    def _key(self, forms: dict[str, Form]) -> Hashable:
        masked = {name: (forms[name].shape[1:], forms[name][1:]) for name in self._free_among(forms)}
        return pool.threads, *(forms | masked).values()

    def _free_among(self, forms: dict[str, Form]) -> list[str]:
        return [name for name in self._free if name in forms and forms[name].shape[:1] >= (_LEAST_FREE,)]

    def _elastic(self, forms: dict[str, Form]) -> Plan | None:
        while names := self._free_among(forms):
            # Inputs of one length share a count, since operators may require that of them.
            shared = {n: Count(n, 0, 2 * n) for n in {forms[name].shape[0] for name in names}}
            counts = {name: shared[forms[name].shape[0]] for name in names}
            try:
                plan = self._build(counts)
                pinned = {name for name, count in counts.items() if count.low == count.high}
            except Exception:  # code that takes nothing but an int; or a real fault, which the exact plan will report
                return None
            if not pinned:
                return plan
            self._pin(pinned)
        return None

    def _pin(self, names: Collection[str]) -> None:
        self._free.difference_update(names)
        self._pinned.update(names)

    def _exact(self) -> Plan:
        return self._build({})

    @growing()
    def _build(self, counts: dict[str, Count]) -> Plan:
        program = self._program

        def form_of(name: str) -> Form:
            form = self._read(name).require()
            shape = (Size(counts[name]), *form.shape[1:]) if name in counts else form.shape
            steady = not program.once and name not in program.written and name not in self._restless
            form = form._replace(shape=shape, steady=steady, sometimes_steady=name not in program.written)  # type: ignore[arg-type]
            return self._constants.with_contents(name, form)

        plan, stop = self._gather(counts, form_of)
        if stop < self.stop and not program.operations[stop].call.operator.host and not self._constants.are_wanted:
            self._constants.are_wanted = True
            plan, stop = self._gather(counts, form_of)
        if stop != self.stop:
            self.stop, self._plans = stop, {}
        plan.finish(lambda name: name not in program.private or program.last_read.get(name, -1) >= stop)
        return plan

    def _gather(self, counts: dict[str, Count], form_of: Callable[[str], Form]) -> tuple[Plan, int]:
        """The operators before the first that has to be a host step, and that one's position."""
        plan, operations, stop = Plan(pool.threads, counts), self._program.operations, self._start
        with contextlib.suppress(ValuesNeeded):
            while stop < self.stop and not operations[stop].call.operator.host:
                self._add(plan, operations[stop], form_of)
                stop += 1
        return plan, stop

    def _add(self, plan: Plan, operation: Operation, form_of: Callable[[str], Form]) -> None:
        deferral = self._program.deferrals.get(operation)
        try:
            if deferral and self._defers(deferral, plan.input_forms(operation, form_of)):
                plan.add_deferring(deferral, form_of)
                self._deferred.add(deferral.name)
            else:
                plan.add(operation, form_of)
        except NetError as error:
            if not operation.parts:
                raise self._program.explain(error, operation.index) from error.__cause__
            for part in operation.parts:
                self._add(plan, part, form_of)

    def _defers(self, deferral: Deferral, forms: tuple[Form, ...]) -> bool:
        """The first plan decides whether it pays, or one short batch would put an end to it."""
        if self._write(deferral.name).demanded:
            return False
        return deferral.name in self._deferred or deferral.pays(forms, pool.threads)
