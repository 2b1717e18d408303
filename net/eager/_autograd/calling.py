"""An operator as a function of tensors, arrays and numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netbrew.net.eager._autograd.arguments import sizes_as_inputs
from netbrew.net.eager._autograd.operation import apply, operation_for
from netbrew.net.eager._autograd.sizes import SYMBOLIC
from netbrew.net.eager._autograd.state import current
from netbrew.net.eager._autograd.tensor import Tensor, wrap
from netbrew.net.eager._autograd.terms import Holder, Term, term_of
from netbrew.ops import find_operator


def operator_function(type: str) -> Callable[..., Any]:
    """The function that `eager.ops` has for this operator."""

    def call(*inputs: Any, **arguments: Any) -> Any:
        try:
            terms = [item._term for item in inputs]
        except AttributeError:
            terms = _terms(type, inputs)
        op_type = type
        if arguments and current.mode.trace:
            op_type, terms, arguments = sizes_as_inputs(type, terms, arguments)
        operation = operation_for(op_type, terms, arguments)
        results = apply(operation, terms)
        return wrap(results[0]) if operation.shown == 1 else tuple(map(wrap, results[: operation.shown])) or None

    call.__name__ = call.__qualname__ = type
    call.__doc__ = find_operator(type).doc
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
        return [Tensor(item)._term if isinstance(item, SYMBOLIC) else term_of(item) for item in given]
    except (TypeError, ValueError) as error:
        raise TypeError(f"{type}: an input must be a tensor, an array or a number: {error}") from None


def _has_tensor(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(item, Holder) for item in items)
