"""What tensors and modules tell a trace, and ask of it. The tracing room has the implementation."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from netbrew.ops import NetError
from netbrew.transforms._graph import sites

if TYPE_CHECKING:
    from netbrew.net.eager._autograd.operation import Operation
    from netbrew.net.eager._autograd.terms import Holder, Term


class TraceWarning(UserWarning):
    """Python has decided something by a free size, so the net will refuse sizes for which it would decide otherwise."""


class TraceError(NetError):
    """A function does something that no net could repeat for other inputs."""


def trace_error(problem: str, hint: str) -> TraceError:
    """An error that names the user's line."""
    return TraceError(f"{sites.current()}: {problem}", hint)


class Tracer(Protocol):
    """A trace that is under way."""

    modules: dict[int, tuple[object, str]]
    """The modules that it knows, by id, with their names."""

    # Operators and tensors

    def add(self, operation: Operation, inputs: Sequence[Term], outputs: Sequence[Term], grad: bool) -> None:
        """Record one run of an operator."""

    def refuse_elsewhere(self, inputs: Sequence[Term]) -> None:
        """Raise if a thread that isn't traced works on what follows from the inputs. Its results would be constants."""

    def add_local(self, tensor: Holder) -> None:
        """Note a tensor that was made inside the trace, and so is no state."""

    def before_change(self, tensor: Holder) -> None:
        """Let a tensor from outside the trace become state, which the net carries from run to run."""

    def alias(self, new: Term, old: Term) -> None:
        """Take the two for one blob."""

    def is_live(self, term: Term) -> bool:
        """Whether it depends on an input or on a tensor of the model, and so may differ between runs."""

    def is_differentiable(self, term: Term) -> bool:
        """Whether a gradient could flow back through it in the net."""

    # Sizes

    def read_sizes(self, term: Term, axes: Sequence[int]) -> tuple[Any, ...]:
        """The sizes along these axes: a SymInt where one is free, and else an int that the net is then held to."""

    def compute_sizes(self, sizes: Sequence[Any]) -> Term:
        """Add the operators that work these out on each run, as an int64 vector, or as a float64 one for a SymFloat."""

    # Modules

    def know(self, tensor: Holder, name: str, is_live: bool) -> None:
        """Name a tensor from outside the trace, unless it has a name."""

    def inside(self, module: object) -> AbstractContextManager[int]:
        """Name new blobs after this module. Gives the number of the next step."""

    def name_result(self, term: Term, start: int) -> None:
        """Name what the running module returns after it, if one of the steps from `start` on made that."""

    def is_read(self, term: Term, start: int) -> bool:
        """Whether one of the steps from `start` on reads it."""
