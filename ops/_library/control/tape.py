"""The gradient of a branch or a loop: each nested net notes what its gradient reads, and the notes are played back.

Nothing of the forward pass runs again, so random numbers are drawn, and state is updated, only once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew.ops.kit import (
    OPAQUE,
    Array,
    DataError,
    OperatorError,
    Refused,
    Scope,
    Spec,
    ValuesNeeded,
    kind_of,
    no_gradient,
    operator,
)
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef


class Tape:
    def __init__(self, start: dict[str, Any]) -> None:
        self.start = start
        self.records: list[tuple[int, dict[str, Any]]] = []


@dataclass(frozen=True)
class Part:
    """The gradient of one nested net: from the gradients of the blobs that it `takes`, to those that it `gives`."""

    net: NetDef
    takes: tuple[str, ...] = ()
    gives: tuple[str, ...] = ()


def gradient_name(name: str) -> str:
    """Where a part's net finds and leaves a blob's gradient."""
    return f"{name}/__grad__"


def _named(names: Sequence[str], blobs: Sequence[str], argument: str) -> dict[str, str]:
    if len(set(names)) != len(blobs) or len(names) != len(blobs):
        raise OperatorError(f"{argument} must have one distinct name for each of {list(blobs)}")
    return dict(zip(names, blobs, strict=True))


def _tape(scope: Scope, op: OperatorDef) -> Tape:
    if not isinstance(tape := scope.peek(op.input[0]), Tape):
        raise DataError(f'"{op.input[0]}" is not a tape', "Make one with CreateTape.")
    return tape


@operator(outputs="tape", types={}, pure=False, gradient=no_gradient, samples=[Refused((2,), says="names")])
def CreateTape(*values: Spec, names: tuple[str, ...] = ()) -> Spec:
    """Starts a tape for the gradient of an If, While or Do, with copies of those inputs that exist, under `names`."""
    return Spec((), OPAQUE)


@CreateTape.on_host
def _(scope: Scope, op: OperatorDef, names: tuple[str, ...]) -> None:
    scope.set(op.output[0], Tape({name: scope.fetch(blob) for name, blob in _named(names, op.input, "names").items()}))


@operator(outputs="same_tape", types={}, pure=False, gradient=no_gradient, samples=[Refused((2,), says="CreateTape")])
def RecordOnTape(tape: Spec, *values: Spec, names: tuple[str, ...] = (), part: int = 0) -> Spec:
    """Notes that the nested net numbered `part` has run, with copies of those inputs that exist, under `names`."""
    return Spec((), OPAQUE)


@RecordOnTape.on_host
def _(scope: Scope, op: OperatorDef, names: tuple[str, ...], part: int) -> None:
    tape = _tape(scope, op)
    tape.records.append(
        (part, {name: scope.fetch(blob) for name, blob in _named(names, op.input[1:], "names").items()})
    )
    scope.set(op.output[0], tape)


@operator(outputs="*dXs", types={}, pure=False, samples=[Refused((2,), says="CreateTape")])
def ControlFlowGradient(
    tape: Spec, *dYs: Spec, part: tuple[Part, ...] = (), given: tuple[str, ...] = (), wanted: tuple[str, ...] = ()
) -> list[Spec]:
    """Plays a tape backward: for each record it runs the net of that part, on blobs of its own.

    The inputs are the gradients of the blobs `given`, and the outputs those of the blobs `wanted`.
    """
    raise ValuesNeeded("the tape has the shapes")


@ControlFlowGradient.on_host
def _(scope: Scope, op: OperatorDef, part: tuple[Part, ...], given: tuple[str, ...], wanted: tuple[str, ...]) -> None:
    tape, inside = _tape(scope, op), scope.apart()
    for name, value in tape.start.items():
        inside.set(name, value)
    for name, blob in _named(given, op.input[1:], "given").items():
        inside.set(gradient_name(name), scope.peek(blob))
    present = set(given)  # the other gradients are zero, and get a shape when they are needed
    for number, values in reversed(tape.records):
        if not 0 <= number < len(part):
            raise DataError(f"the tape has a record of part {number}, but there are {len(part)} parts")
        for name, value in values.items():
            inside.set(name, value)
        for name in part[number].takes:
            if name not in present:
                inside.set(gradient_name(name), _zeros(values.get(name, tape.start.get(name))))
        inside.run(f"part_{number}_net")
        present = present.difference(part[number].takes).union(part[number].gives)
    for name, blob in _named(wanted, op.output, "wanted").items():
        scope.set(blob, inside.peek(gradient_name(name)) if name in present else _zeros(tape.start.get(name)))


def _zeros(like: object) -> Array:
    """A blob that didn't exist has an empty gradient."""
    if not isinstance(like, np.ndarray):
        return np.zeros(0, np.float32)
    return np.zeros(like.shape, like.dtype if kind_of(like.dtype) in "fiu" else np.float32)
