"""Branches and loops. Their nets share the blobs of the net around them."""

from __future__ import annotations

import numpy as np

from netbrew.ops._schema import named_nets
from netbrew.ops.kit import Nesting, Refused, Scope, ShapeError, Spec, ValuesNeeded, operator, type_name
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef


def truth(value: object, name: str) -> bool:
    """The value of a condition."""
    if not isinstance(value, np.ndarray) or value.dtype != bool or value.size != 1:
        found = f"{type_name(value.dtype)} {value.shape}" if isinstance(value, np.ndarray) else "not a tensor"
        raise ShapeError(f'the condition "{name}" must be one bool, but is {found}')
    return bool(value.item())


def _nets(op: OperatorDef, *arguments: str) -> dict[str, NetDef]:
    given = named_nets(op)
    return {name: given[name] for name in arguments if name in given}


def _branches(op: OperatorDef) -> Nesting:
    nets = _nets(op, "then_net", "else_net")
    return Nesting(nets, "one" if len(nets) == 2 else "at most one")


@operator(
    outputs="*written",
    types={},
    pure=False,
    nesting=_branches,
    samples=[Refused((1,), then_net=NetDef(), says="one bool"), Refused(np.array(True), says="then_net is required")],
)
def If(condition: Spec, *read: Spec, then_net: NetDef, else_net: NetDef | None = None) -> list[Spec]:
    """Runs `then_net` if `condition`, a single bool, is true, and `else_net` otherwise.

    The nets read and write the blobs around them by name, whether or not the operator lists those.
    """
    raise ValuesNeeded("the shapes depend on the branch")


@If.on_host
def _(scope: Scope, op: OperatorDef, else_net: NetDef | None) -> None:
    if truth(scope.peek(op.input[0]), op.input[0]):
        scope.run("then_net")
    elif else_net is not None:
        scope.run("else_net")


@operator(
    outputs="*written",
    types={},
    pure=False,
    nesting=lambda op: Nesting(_nets(op, "cond_net", "loop_net"), "loop"),
    samples=[Refused(np.array([True, False]), loop_net=NetDef(), says="one bool")],
)
def While(condition: Spec, *read: Spec, loop_net: NetDef, cond_net: NetDef | None = None) -> list[Spec]:
    """Runs `cond_net`, and then `loop_net` if `condition` is true, over and over until it is false.

    The nets read and write the blobs around them by name, whether or not the operator lists those.
    """
    raise ValuesNeeded("the shapes depend on the number of iterations")


@While.on_host
def _(scope: Scope, op: OperatorDef, cond_net: NetDef | None) -> None:
    condition = op.input[0]
    while True:
        if cond_net is not None:
            scope.run("cond_net")
        if not truth(scope.peek(condition), condition):
            return
        scope.run("loop_net")
