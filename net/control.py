"""Branches and loops of a plan, under the names of `caffe2.python.control`.

A condition is a bool blob, or a net whose last external output is one. A body is a net, a step, or a list of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from netbrew.net.core import BlobReference, DataType, ExecutionStep, Net, execution_step
from netbrew.net.core._blob import Blob
from netbrew.net.core._names import step_names

__all__ = [
    "BoolNet",
    "CombineConditions",
    "Do",
    "DoParallel",
    "DoUntil",
    "DoWhile",
    "For",
    "GetConditionBlobFromNet",
    "If",
    "IfNot",
    "MergeConditionNets",
    "NotNet",
    "Switch",
    "SwitchNot",
    "Until",
    "While",
]

Condition: TypeAlias = Net | Blob
Body: TypeAlias = Net | ExecutionStep | Sequence[Net | ExecutionStep]


def GetConditionBlobFromNet(condition_net: Net) -> BlobReference:
    """A condition net's result, which is its last external output."""
    if not condition_net.external_outputs:
        raise ValueError(f'the condition net "{condition_net}" must declare its result with AddExternalOutput')
    return condition_net.external_outputs[-1]


def BoolNet(*blobs_with_bool_value: Any) -> Net:
    """A net that sets blobs, from pairs of a blob and a bool."""
    net = Net("bool_net")
    for blob, value in _listed(*blobs_with_bool_value):
        net.AddExternalOutput(net.ConstantFill([], [blob], shape=[], value=bool(value), dtype=DataType.BOOL))
    return net


def NotNet(condition_blob_or_net: Condition) -> tuple[Net, BlobReference]:
    """A net that negates the condition's blob, and its output."""
    return _derived("Not", condition_blob_or_net)


def CombineConditions(name: str, condition_nets: Sequence[Net], relation: str) -> Net | None:
    """A net that joins the nets' conditions by "And" or "Or". It doesn't run them."""
    return _joined(Net(name), condition_nets, relation) if condition_nets else None


def MergeConditionNets(name: str, condition_nets: Net | Sequence[Net], relation: str) -> Net | None:
    """Like CombineConditions, but with the nets' operators in it."""
    nets = _listed(condition_nets)
    if len(nets) <= 1:
        return nets[0] if nets else None
    merged = Net(name)
    for net in nets:
        merged.AppendNet(net)
    del merged.Proto().external_output[:]
    return _joined(merged, nets, relation)


def Do(name: str, *nets_or_steps: Body) -> ExecutionStep:
    """Run them in order."""
    return _step(name, "Do", _listed(*nets_or_steps))


def DoParallel(name: str, *nets_or_steps: Body) -> ExecutionStep:
    """Run each on a thread."""
    return _step(name, "DoParallel", _listed(*nets_or_steps), concurrent_substeps=True)


def For(name: str, nets_or_steps: Body, iter_num: int) -> ExecutionStep:
    """A step that runs the body `iter_num` times."""
    return _step(name, "For", _listed(nets_or_steps), num_iter=iter_num)


def While(name: str, condition_blob_or_net: Condition, nets_or_steps: Body) -> ExecutionStep:
    """A step that runs the body for as long as the condition, tested before each iteration, is true."""
    return _guarded(name, "While", condition_blob_or_net, "Not", after=nets_or_steps)


def Until(name: str, condition_blob_or_net: Condition, nets_or_steps: Body) -> ExecutionStep:
    """A step that runs the body for as long as the condition, tested before each iteration, is false."""
    return _guarded(name, "Until", condition_blob_or_net, "Copy", after=nets_or_steps)


def DoWhile(name: str, condition_blob_or_net: Condition, nets_or_steps: Body) -> ExecutionStep:
    """Like While, but the body comes before the test."""
    return _guarded(name, "DoWhile", condition_blob_or_net, "Not", before=nets_or_steps)


def DoUntil(name: str, condition_blob_or_net: Condition, nets_or_steps: Body) -> ExecutionStep:
    """Like Until, but the body comes before the test."""
    return _guarded(name, "DoUntil", condition_blob_or_net, "Copy", before=nets_or_steps)


def Switch(name: str, *conditions: Any) -> ExecutionStep:
    """From pairs of a condition and a body: run every body whose condition is true."""
    return Do(name, [If(name, condition, body) for condition, body in _listed(*conditions)])


def SwitchNot(name: str, *conditions: Any) -> ExecutionStep:
    """Like Switch, for the conditions that are false."""
    return Do(name, [IfNot(name, condition, body) for condition, body in _listed(*conditions)])


def If(
    name: str, condition_blob_or_net: Condition, true_nets_or_steps: Body, false_nets_or_steps: Body | None = None
) -> ExecutionStep:
    """A step that runs the first body if the condition is true, and otherwise the second."""
    return _branches(name, condition_blob_or_net, true_nets_or_steps, false_nets_or_steps)


def IfNot(
    name: str, condition_blob_or_net: Condition, true_nets_or_steps: Body, false_nets_or_steps: Body | None = None
) -> ExecutionStep:
    """Like If, with the first body for a condition that is false."""
    return _branches(name, condition_blob_or_net, false_nets_or_steps, true_nets_or_steps)


def _branches(name: str, condition: Condition, if_true: Body | None, if_false: Body | None) -> ExecutionStep:
    # The condition is copied, so that the first branch can't bring on the second by changing it.
    copying, chosen = _derived("Copy", condition)
    bodies = ((stop, body) for stop, body in (("Not", if_true), ("Copy", if_false)) if body)
    branches = [_guarded(name, "If", chosen, stop, after=body, only_once=True) for stop, body in bodies]
    return Do(name, [*_nets_of(condition), copying, *branches])


def _guarded(
    name: str, kind: str, condition: Condition, stop_by: str, before: Body = (), after: Body = (), **settings: Any
) -> ExecutionStep:
    """A loop that ends where the operator `stop_by` gives true for the condition."""
    test, stop = _derived(stop_by, condition)
    members = [*_listed(before), *_nets_of(condition), test, *_listed(after)]
    return Do(name, BoolNet((stop, False)), _step(name, kind, members, should_stop_blob=stop, **settings))


def _derived(type: str, condition: Condition) -> tuple[Net, BlobReference]:
    net = Net(f"{type.lower()}_net")
    blob = getattr(net, type)(GetConditionBlobFromNet(condition) if isinstance(condition, Net) else condition)
    net.AddExternalOutput(blob)
    return net, blob


def _joined(net: Net, condition_nets: Sequence[Net], relation: str) -> Net:
    result, *others = map(GetConditionBlobFromNet, condition_nets)
    for other in others:
        result = getattr(net, relation)([result, other])
    net.AddExternalOutput(result if others else net.Copy(result))
    return net


def _step(name: str, kind: str, members: list[Any], **settings: Any) -> ExecutionStep:
    return execution_step(step_names.claim(f"{name}/{kind}"), members, **settings)


def _nets_of(condition: Condition) -> list[Net]:
    return [condition] if isinstance(condition, Net) else []


def _listed(*items: Any) -> list[Any]:
    """The items, or those of the one list that is given."""
    return list(items[0] if len(items) == 1 and (isinstance(items[0], list) or items[0] == ()) else items)
