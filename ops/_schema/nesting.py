"""How operators reach the nets in their arguments. The upper folders infer, differentiate and run those nets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from netbrew.proto import caffe2_pb2


@dataclass(frozen=True)
class Nesting:
    """All that shape inference, autodiff and the planner need to know of a control-flow operator."""

    nets: Mapping[str, caffe2_pb2.NetDef]
    """By argument name: the OperatorDef's own messages."""
    runs: Literal["one", "at most one", "loop"]
    """How many of them run. A "loop" goes over them in order, and may end after any net."""
    bindings: Mapping[str, str] | None = None
    """If the nets have blobs of their own: the outer name of each that they share."""


class Scope(Protocol):
    """What a host function gets as `scope`, in place of its inputs. It reads and writes the blobs that it chooses."""

    def peek(self, name: str) -> Any:
        """A blob's contents, read-only and valid until its next write."""

    def fetch(self, name: str) -> Any:
        """A copy of a blob's contents, or None if it has none."""

    def set(self, name: str, value: Any) -> None:
        """Store a copy. None empties the blob."""

    def names(self) -> list[str]: ...

    def run(self, argument: str) -> None:
        """Run the net in that argument on these blobs. It is planned once."""

    def apart(self) -> Scope:
        """Blobs that only this operator sees. They last from one run to the next, as the plans over them do."""


class Cancelled(BaseException):
    """Unwinds a thread whose work is no longer wanted."""


# Whether the thread's work is no longer wanted, given the nested nets that it has run since it last asked.
cancellation: ContextVar[Callable[[int], bool] | None] = ContextVar("cancellation", default=None)


def check_cancellation(runs: int = 1) -> None:
    """Raise Cancelled if the thread should stop. Whatever may wait or loop for ever calls this now and then."""
    if (is_cancelled := cancellation.get()) and is_cancelled(runs):
        raise Cancelled


def named_nets(op_def: caffe2_pb2.OperatorDef) -> dict[str, caffe2_pb2.NetDef]:
    return {argument.name: argument.n for argument in op_def.arg if argument.HasField("n")}
