"""Plans: loops of nets, one after another or side by side, for `workspace.RunPlan`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self

from netbrew.net.core._blob import Blob, name_of
from netbrew.net.core._names import step_names
from netbrew.net.core._net import Net
from netbrew.proto import caffe2_pb2


class ExecutionStep:
    """A loop over either nets or other steps. `execution_step` describes the settings."""

    def __init__(self, name: str, nets: Net | Iterable[Net] | None = None, num_iter: int | None = None) -> None:
        self._proto = caffe2_pb2.ExecutionStep(name=name or step_names.claim("step"), num_iter=num_iter)
        self._nets: dict[str, Net] = {}
        self._substeps: list[ExecutionStep] = []
        self._is_used = False
        listed: Iterable[Net] = [nets] if isinstance(nets, Net) else () if nets is None else nets
        for net in listed:
            self.AddNet(net)

    def Name(self) -> str:
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def Proto(self) -> caffe2_pb2.ExecutionStep:
        return self._proto

    def HasNets(self) -> bool:
        return bool(self._proto.network)

    def HasSubsteps(self) -> bool:
        return bool(self._substeps)

    def Nets(self) -> list[Net]:
        """The nets of this step and of its substeps."""
        return list(self._nets.values())

    def Substeps(self) -> list[ExecutionStep]:
        return list(self._substeps)

    def AddNet(self, net: Net) -> Self:
        if not isinstance(net, Net) or self.HasSubsteps():
            raise TypeError(f'step "{self}" takes either Nets or substeps, so it can\'t take {net!r}')
        self._open().network.append(net.Name())
        self._nets[net.Name()] = net
        return self

    def AddSubstep(self, substep: ExecutionStep) -> Self:
        if not isinstance(substep, ExecutionStep) or self.HasNets():
            raise TypeError(f'step "{self}" takes either Nets or substeps, so it can\'t take {substep!r}')
        self._open().substep.append(substep._use())
        self._substeps.append(substep)
        self._nets |= substep._nets
        return self

    def SetIter(self, num_iter: int) -> None:
        self._open().num_iter = num_iter

    def SetShouldStopBlob(self, should_stop_blob: Blob) -> None:
        self._open().should_stop_blob = name_of(should_stop_blob)

    def SetOnlyOnce(self, only_once: bool) -> None:
        self._open().only_once = only_once

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        self._open().concurrent_substeps = concurrent_substeps

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        self._open().num_concurrent_instances = num_concurrent_instances

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        self._open().create_workspace = create_workspace

    def RunEveryMillis(self, interval: int) -> None:
        self._open().run_every_ms = interval

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        self._open().report_net, self._proto.report_interval = report_net.Name(), report_interval
        self._nets[report_net.Name()] = report_net

    def _open(self) -> caffe2_pb2.ExecutionStep:
        if self._is_used:
            raise RuntimeError(f'step "{self}" can\'t change, since a plan or another step already has a copy of it')
        return self._proto

    def _use(self) -> caffe2_pb2.ExecutionStep:
        self._is_used = True
        return self._proto


class Plan:
    """Steps that run in order. It copies each net as the step is added."""

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        self._proto = caffe2_pb2.PlanDef(name=str(name_or_step))
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        if not isinstance(name_or_step, str):
            self.AddStep(name_or_step)

    def __str__(self) -> str:
        return self._proto.name

    def Proto(self) -> caffe2_pb2.PlanDef:
        return self._proto

    def Nets(self) -> list[Net]:
        return list(self._nets.values())

    def Steps(self) -> list[ExecutionStep]:
        return list(self._steps)

    def AddNets(self, nets: Iterable[Net]) -> None:
        for net in nets:
            if net.Name() not in self._nets:
                self._nets[net.Name()] = net
                self._proto.network.append(net.Proto())

    def AddStep(self, step: ExecutionStep) -> None:
        if not isinstance(step, ExecutionStep):
            raise TypeError(f"a plan takes steps, not a {type(step).__name__}: see core.to_execution_step")
        self._proto.execution_step.append(step._use())
        self._steps.append(step)
        self.AddNets(step.Nets())


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    """A step as it is; or one that runs a net, a list of nets and steps, or what a NetBuilder has built."""
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if hasattr(type(step_or_nets), "as_step"):
        step: ExecutionStep = step_or_nets.as_step(default_name)
        return step
    return execution_step(default_name or "", step_or_nets)


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: Blob | None = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """A step that runs nets or steps `num_iter` times, or until `should_stop_blob` is true after one of them.

    `only_once` ends such a step after one round. `concurrent_substeps` gives each substep a thread, and
    `num_concurrent_instances` gives it that many. With `create_workspace`, new blobs last only for the step.
    `report_net` runs every `report_interval` seconds and at the end; a step with `run_every_ms` does so in its parent.
    """
    if should_stop_blob is not None and num_iter is not None:
        raise ValueError(f'step "{default_name}" takes num_iter or should_stop_blob, not both')
    step = ExecutionStep(default_name, num_iter=1 if num_iter is None and should_stop_blob is None else num_iter)
    settings: list[tuple[Callable[[Any], None], object]] = [
        (step.SetShouldStopBlob, should_stop_blob),
        (step.SetOnlyOnce, only_once),
        (step.SetConcurrentSubsteps, concurrent_substeps),
        (step.SetNumConcurrentInstances, num_concurrent_instances),
        (step.SetCreateWorkspace, create_workspace or None),
        (step.RunEveryMillis, run_every_ms),
    ]
    for setter, value in settings:
        if value is not None:
            setter(value)
    if report_net is not None:
        if report_interval is None:
            raise ValueError(f'step "{step}" needs a report_interval for its report_net')
        step.SetReportNet(report_net, report_interval)
    is_list = isinstance(steps_or_nets, list | tuple)
    if not is_list and not isinstance(steps_or_nets, Net | ExecutionStep) and not hasattr(steps_or_nets, "as_step"):
        raise TypeError(f'step "{step}" runs Nets and steps, not a {type(steps_or_nets).__name__}')
    members = steps_or_nets if is_list else [steps_or_nets]
    are_nets = all(isinstance(member, Net) for member in members)
    for member in members:
        if are_nets and not concurrent_substeps and not num_concurrent_instances:
            step.AddNet(member)
        else:
            step.AddSubstep(to_execution_step(member))
    return step
