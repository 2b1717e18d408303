"""Every operator as a function that runs at once: `ops.Conv(x, w, b, kernel=3)`.

Inputs are tensors, arrays or numbers, and keywords are the operator's arguments. Those that are None are left out. The
result is a tensor, or a tuple if the operator has several outputs that aren't optional. `outputs=` asks for another
number of them, and `random_seed=` fixes a random operator's numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netbrew import ops as _registry
from netbrew.net.eager import _sizes
from netbrew.net.eager._operation import apply, operation_for
from netbrew.net.eager._tensor import wrap
from netbrew.net.eager._terms import Holder, Term, term_of

__all__: list[str] = []


def _function(type: str) -> Callable[..., Any]:
    def call(*inputs: Any, **arguments: Any) -> Any:
        try:
            terms = [item._term for item in inputs]
        except AttributeError:
            terms = _terms(type, inputs)
        operation = operation_for(type, terms, arguments)
        results = apply(operation, terms)
        return wrap(results[0]) if operation.shown == 1 else tuple(map(wrap, results[: operation.shown])) or None

    call.__name__ = call.__qualname__ = type
    call.__doc__ = _registry.find_operator(type).doc
    return call


def _terms(type: str, inputs: tuple[Any, ...]) -> list[Term]:
    given = list(inputs)
    if len(given) == 1 and isinstance(given[0], list | tuple) and (not given[0] or _has_tensor(given[0])):
        given = list(given[0])  # as a net takes them
    while given and given[-1] is None:
        given.pop()
    if any(item is None for item in given):
        raise TypeError(f"{type}: only the last inputs may be None")
    try:
        return [_sizes.scalar_of(item) if isinstance(item, _sizes.Size) else term_of(item) for item in given]
    except (TypeError, ValueError) as error:
        raise TypeError(f"{type}: an input must be a tensor, an array or a number: {error}") from None


def _has_tensor(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(item, Holder) for item in items)


def __getattr__(name: str) -> Callable[..., Any]:
    if not _registry.is_operator(name):
        raise AttributeError(_registry.unknown_operator(name))
    globals()[name] = function = _function(name)
    return function


def __dir__() -> list[str]:
    return _registry.operator_names()
