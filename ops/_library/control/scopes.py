"""Nets with blobs of their own. Caffe2 wraps the bodies of its branches and loops in these."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops._schema import named_nets
from netbrew.ops.kit import (
    OPAQUE,
    Array,
    DataError,
    Nesting,
    OperatorError,
    Refused,
    Sample,
    Scope,
    Spec,
    ValuesNeeded,
    no_gradient,
    operator,
)
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef


class Frames:
    """The blobs that each run of a Do has left for its gradient."""

    def __init__(self) -> None:
        self.stack: list[dict[str, Any]] = []


def _as_frames(value: object, name: str) -> Frames:
    if not isinstance(value, Frames):
        raise DataError(f'"{name}" is not a scope', "Make one with CreateScope.")
    return value


@operator(outputs="frames", host=lambda: Frames(), pure=False, gradient=no_gradient, samples=[Sample()])
def CreateScope() -> Spec:
    """An empty stack, on which Do keeps its net's blobs."""
    return Spec((), OPAQUE)


@operator(
    types={},
    pure=False,
    gradient=no_gradient,
    reference=lambda: np.array(False),
    samples=[Sample(lambda rng: Frames()), Refused((2,), says="CreateScope")],
)
def HasScope(frames: Spec) -> Spec:
    """Whether a Do has left blobs on the stack that its gradient hasn't yet taken."""
    return Spec((), np.bool_)


@HasScope.on_host
def _(frames: object, op: OperatorDef) -> Array:
    return np.array(bool(_as_frames(frames, op.input[0]).stack))


def _bindings(op: OperatorDef) -> dict[str, str]:
    given = {argument.name: argument for argument in op.arg}
    inner = [name.decode() for name in given["inner_blobs"].strings] if "inner_blobs" in given else []
    positions = list(given["outer_blobs_idx"].ints) if "outer_blobs_idx" in given else []
    outer = list(dict.fromkeys([*op.input[:-1], *op.output[:-1]]))
    if not op.input or op.input[-1:] != op.output[-1:]:
        raise OperatorError("its last input and its last output must be one blob, from CreateScope")
    if len(set(inner)) != len(inner) or len(inner) != len(positions) or sorted(positions) != list(range(len(outer))):
        raise OperatorError(f"inner_blobs and outer_blobs_idx must give each of {outer} one inner name")
    return {name: outer[position] for name, position in zip(inner, positions, strict=True)}


@operator(
    outputs="*written",
    types={},
    pure=False,
    nesting=lambda op: Nesting(named_nets(op), "one", _bindings(op)),
    ignores="saved_fwd_blobs",  # all are saved
    samples=[Refused((2,), net=NetDef(), says="CreateScope")],
)
def Do(
    *read: Spec,
    net: NetDef,
    inner_blobs: tuple[str, ...] = (),
    outer_blobs_idx: tuple[int, ...] = (),
    reuse_workspace: bool = False,
    copy_external_blobs: bool = False,
) -> list[Spec]:
    """Runs `net` on blobs of its own. Its last input and output is the stack from CreateScope that receives them.

    `inner_blobs[i]` stands for the blob at `outer_blobs_idx[i]` among the other inputs and outputs, each counted once.
    With `reuse_workspace` it goes on with the last run's blobs, and `copy_external_blobs` saves the shared ones too.
    As a gradient operator it starts from the blobs on top of the stack, and takes them off.
    """
    raise ValuesNeeded("the net decides the shapes")


@Do.on_host
def _(scope: Scope, op: OperatorDef, reuse_workspace: bool, copy_external_blobs: bool) -> None:
    bindings, stack = _bindings(op), _as_frames(scope.peek(op.input[-1]), op.input[-1]).stack
    if op.is_gradient_op and not stack:
        raise DataError(f'"{op.input[-1]}" holds no forward run to differentiate')
    saved = stack.pop() if stack and (op.is_gradient_op or reuse_workspace) else {}
    shared = {name: scope.fetch(outer) for name, outer in bindings.items()}
    inside = scope.apart()
    for name, value in (shared | saved if op.is_gradient_op else saved | shared).items():
        inside.set(name, value)
    inside.run("net")
    for name, outer in bindings.items():
        if outer in op.output:
            scope.set(outer, inside.fetch(name))
    if not op.is_gradient_op:
        kept = (name for name in inside.names() if copy_external_blobs or name not in bindings)
        stack.append({name: inside.fetch(name) for name in kept})
