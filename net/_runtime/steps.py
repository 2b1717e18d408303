"""Running a PlanDef: loops of nets, one after another or on threads."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from netbrew.net._runtime.runner import Runner
from netbrew.ops import BlobError, OperatorError
from netbrew.ops._library import truth
from netbrew.ops._schema import Cancelled, cancellation, check_cancellation
from netbrew.proto import own_message
from netbrew.proto.caffe2_pb2 import ExecutionStep, PlanDef
from netbrew.transforms._graph import every_name, sites

if TYPE_CHECKING:
    from netbrew.net._runtime.workspace import Workspace


def run_plan(plan_or_step: Any, workspace: Workspace) -> None:
    """Run a Plan, a PlanDef or its bytes, or one ExecutionStep.

    The first error, on any thread, ends all the others, and is raised here.
    """
    plan = _as_plan_def(plan_or_step)
    copies = {net_def.name: net_def for net_def in plan.network}  # they have their sites while this holds them
    for net in plan_or_step.Nets() if hasattr(plan_or_step, "Nets") else ():
        if net.Name() in copies:
            sites.inherit(copies[net.Name()], net.Proto())
    run = _PlanRun(plan)
    for step in plan.execution_step:
        run.check(step, workspace)
    token = cancellation.set(lambda runs: run.cancelled.is_set())
    try:
        for step in plan.execution_step:
            run.step(step, workspace, {})
    except Cancelled:
        pass
    finally:
        cancellation.reset(token)
    if run.errors:
        raise run.errors[0]


def _as_plan_def(given: Any) -> PlanDef:
    plan = given.Proto() if hasattr(given, "Proto") else given
    if isinstance(plan, ExecutionStep) and plan is not given:
        return PlanDef(network=[net.Proto() for net in given.Nets()], execution_step=[plan])
    plan = PlanDef.FromString(plan) if isinstance(plan, bytes) else own_message(plan)
    if not isinstance(plan, PlanDef):
        raise TypeError(f"RunPlan takes a Plan or an ExecutionStep, not a {type(given).__name__}")
    return plan


class _PlanRun:
    def __init__(self, plan: PlanDef) -> None:
        self.cancelled = threading.Event()
        self.errors: list[BaseException] = []
        self._nets = {net.name: net for net in plan.network}
        self._blobs = {name for net in plan.network for op_def in net.op for name in every_name(op_def)}
        if len(self._nets) < len(plan.network):
            raise OperatorError(f'the nets of plan "{plan.name}" must have different names')

    def check(self, step: ExecutionStep, workspace: Workspace) -> None:
        """Refuse a faulty step before anything has run."""
        stop = step.should_stop_blob
        faults = {
            "has both nets and substeps": step.network and step.substep,
            "has both num_iter and should_stop_blob": stop and step.HasField("num_iter"),
            "needs a should_stop_blob for only_once": step.only_once and not stop,
            "needs a report_interval above 0": step.report_net and step.report_interval <= 0,
            "needs run_every_ms above 0": step.HasField("run_every_ms") and step.run_every_ms <= 0,
            "has a criteria_network, which should_stop_blob has replaced": step.criteria_network,
        }
        if fault := next(filter(faults.get, faults), None):
            raise OperatorError(f'step "{step.name}" {fault}')
        for name in {*step.network, *filter(None, [step.report_net])} - self._nets.keys():
            raise BlobError(f'step "{step.name}" runs net "{name}", which the plan lacks')
        if stop and stop not in self._blobs and not workspace.has_blob(stop):
            raise BlobError(f'step "{step.name}" stops on "{stop}", but there is no such blob')
        for substep in step.substep:
            self.check(substep, workspace)

    def step(self, step: ExecutionStep, workspace: Workspace, runners: dict[tuple[int, str], Runner]) -> None:
        """Run one step and its substeps.

        `runners` has the nets created so far in this workspace, by thread, so that no thread waits for another's.
        """
        if step.create_workspace:
            outer, workspace, runners = workspace, type(workspace)(root_folder=workspace.root_folder), {}
            workspace._store.own.update(outer.blobs)  # those that exist are shared, for writing too

        def run_net(name: str) -> None:
            if (key := (threading.get_ident(), name)) not in runners:
                runners[key] = workspace.create_net(self._nets[name], overwrite=True)
            runners[key].run()

        def action(substep: ExecutionStep) -> Callable[[], None]:
            return functools.partial(self.step, substep, workspace, runners)

        reports = [(action(each), each.run_every_ms / 1e3) for each in step.substep if each.run_every_ms]
        reports += [(functools.partial(run_net, step.report_net), step.report_interval)] if step.report_net else []
        actions: list[Callable[[], None]] = [functools.partial(run_net, name) for name in step.network]
        actions += [action(each) for each in step.substep if not each.run_every_ms]
        if step.substep and (step.concurrent_substeps or step.num_concurrent_instances > 1):
            actions = [functools.partial(self._together, actions * max(1, step.num_concurrent_instances))]

        stop, count = step.should_stop_blob, step.num_iter if step.HasField("num_iter") else 1
        with self._reporting(reports):
            for run in _repeated(None if stop and not step.only_once else count, actions):
                check_cancellation()
                run()
                if stop and (blob := workspace.blobs.get(stop)) and blob.type and truth(blob.peek(), stop):
                    break

    def _together(self, actions: Sequence[Callable[[], None]]) -> None:
        with self._beside(actions):
            pass

    @contextlib.contextmanager
    def _reporting(self, reports: Sequence[tuple[Callable[[], None], float]]) -> Iterator[None]:
        """Run each report every so many seconds, and once more after the block."""
        done = threading.Event()

        def repeat(report: Callable[[], None], seconds: float) -> None:
            while not done.wait(seconds):
                report()
            check_cancellation()
            report()

        with self._beside([functools.partial(repeat, *each) for each in reports], done):
            yield

    @contextlib.contextmanager
    def _beside(self, actions: Sequence[Callable[[], None]], done: threading.Event | None = None) -> Iterator[None]:
        """Run each action on a thread. After the block, set `done` and wait for them."""
        ends = [threading.Event() for _ in actions]  # a join that Ctrl-C has cut short can't be trusted again
        started = []
        try:
            for action, end in zip(actions, ends, strict=True):
                threading.Thread(target=self._guarded, args=(action, end), daemon=True).start()
                started.append(end)
            yield
            _finish(done, started)
        except BaseException:
            self.cancelled.set()
            _finish(done, started)
            raise
        check_cancellation()

    def _guarded(self, action: Callable[[], None], end: threading.Event) -> None:
        cancellation.set(lambda runs: self.cancelled.is_set())
        try:
            action()
        except Cancelled:
            pass
        except BaseException as error:
            self.errors.append(error)
            self.cancelled.set()
        finally:
            end.set()


def _repeated(count: int | None, actions: list[Callable[[], None]]) -> Iterator[Callable[[], None]]:
    """The actions in order, `count` times or for ever."""
    rounds = itertools.repeat(actions) if count is None else itertools.repeat(actions, count)
    return itertools.chain.from_iterable(rounds if actions else ())


def _finish(done: threading.Event | None, ends: list[threading.Event]) -> None:
    if done:
        done.set()
    for end in ends:
        end.wait()
