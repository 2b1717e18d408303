"""The `kernel` decorator: a loop over arrays, whose annotations say how it sees each tensor."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, overload

from netbrew.ops._schema.spec import Array, DType


@dataclass(frozen=True)
class Rank:
    """A kernel sees the tensor with this many axes: the leading ones as they are, and the rest as one."""

    axes: int


Flat: TypeAlias = Annotated[Array, Rank(1)]
Rows: TypeAlias = Annotated[Array, Rank(2)]
Cube: TypeAlias = Annotated[Array, Rank(3)]
Rank4: TypeAlias = Annotated[Array, Rank(4)]
Rank5: TypeAlias = Annotated[Array, Rank(5)]
Double: TypeAlias = Annotated[float, "float64"]  # a plain `float` is float32 unless a tensor is float64
Fault: TypeAlias = tuple[int, int] | None  # two numbers for the kernel's `fault` message

SUPPLIED = ("start", "stop", "thread")  # by the executor, not by a lowering
_SCALARS = (int, bool, float, Double)


class Kernel:
    """A function of arrays and numbers. The back end compiles it on first use, once for each set of element types."""

    def __init__(self, function: Callable[..., Any], split: str | None, fault: str, rowwise: str = "") -> None:
        self.function = function
        self.name = function.__name__
        self.split = split
        self.fault = fault
        self.rowwise, self.writes = rowwise.replace("->", " ").split(), rowwise.partition("->")[2].split()
        self.names = list(inspect.signature(function).parameters)
        self.entry_points: dict[tuple[DType, ...], Any] = {}  # the back end's, by the types of its tensors
        if (split is not None) != ("start" in self.names and "stop" in self.names):
            raise TypeError(f"kernel {self.name} needs both split= and the parameters start and stop, or neither")
        if split is not None and split not in self.names:
            raise TypeError(f"kernel {self.name} has no parameter {split} to split")
        if rowwise and not (self.writes and split in self.rowwise and {*self.rowwise} <= {*self.names}):
            raise TypeError(f'kernel {self.name} needs a rowwise like "X -> Y", with its split among those parameters')

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """What each parameter is: a Rank, a scalar type, or a NamedTuple of ints."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        return {name: self._kind(name, hints.get(name)) for name in self.names if name not in SUPPLIED}

    def _kind(self, name: str, hint: Any) -> Any:
        if hint in _SCALARS or hasattr(hint, "_fields"):
            return hint
        for mark in getattr(hint, "__metadata__", ()):
            if isinstance(mark, Rank):
                return mark
        raise TypeError(f"annotate {name} of kernel {self.name} with Flat, Rows, Cube, int, float or bool")


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *, split: str | None = None, fault: str = "", rowwise: str = ""
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None, /, *, split: str | None = None, fault: str = "", rowwise: str = ""
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel of a function whose annotations say how it sees each tensor. Kernels can't allocate.

    `split` names the parameter that counts the work: a tensor by its first axis, or an int. The kernel is then called
    for ranges of it, in the parameters `start` and `stop`. A parameter `thread` gets a number below `steps.threads`,
    for choosing scratch memory; no result may depend on it.

    `rowwise`, as in "X -> Y mean", names the tensors that have a row for each unit of work: first those that it only
    reads, and then all that it writes. Such a kernel can be fused with its neighbours, and given some rows at a time.

    A kernel that finds bad data returns two ints. `fault` is the message for that: `{0}` and `{1}` stand for the
    ints, and `{name}` for a parameter.
    """
    make = functools.partial(Kernel, split=split, fault=fault, rowwise=rowwise)
    return make(function) if function else make
