"""What each thread is doing: whether it records for gradients, and whether it traces."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from netbrew.net.eager._autograd.tracer import Tracer

P = ParamSpec("P")
T = TypeVar("T")


class _Mode:
    __slots__ = ("grad", "outer", "trace")

    def __init__(self) -> None:
        self.grad = True
        self.trace: Tracer | None = None
        self.outer: list[bool] = []  # `grad` outside each open `no_grad`


class _Thread(threading.local):
    def __init__(self) -> None:
        self.mode = _Mode()


current = _Thread()
traces: list[Tracer] = []  # that are under way, in any thread


@contextlib.contextmanager
def switched(grad: bool, trace: Tracer | None = None) -> Iterator[None]:
    """Set whether this thread records gradients, and into which trace, for the length of the block."""
    mode = current.mode
    before = mode.grad, mode.trace
    mode.grad, mode.trace = grad, trace
    try:
        yield
    finally:
        mode.grad, mode.trace = before


class no_grad:
    """This thread records nothing for gradients inside `with no_grad():`, or in a function under `@no_grad()`."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        self = super().__new__(cls)
        return self(function) if function else self  # the decorator needs no parentheses

    def __enter__(self) -> None:
        mode = current.mode
        mode.outer.append(mode.grad)
        mode.grad = False

    def __exit__(self, *problem: object) -> None:
        mode = current.mode
        mode.grad = mode.outer.pop()

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError(f"no_grad can't decorate {function.__name__}, whose body runs after the call has returned")

        @functools.wraps(function)
        def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
            with self:
                return function(*args, **kwargs)

        return wrapped
