"""ONNX's integer operators on symbolic sizes, where they aren't Python's. None of them leaves a guard."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._sizes import Dim
from netbrew.ops._schema import Operation, SymInt, env_of, greatest, is_same, is_zero, least, low_of

_MAX_LENGTH = 32  # terms and factors of a polynomial, which repeated products would otherwise blow up


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def _operation(name: str, compute: Callable[[int, int], int]) -> Operation:
    """An operation on symbolic sizes, whose result wraps around as an int64 does."""
    return Operation(name, lambda a, b: (compute(a, b) + 2**63) % 2**64 - 2**63)


# Each but the last is named after the operator that computes it.
_QUOTIENT = _operation("Div", _truncated)
_UNEXPANDED: dict[Callable[..., Any], Operation] = {
    compute: _operation(type, compute)
    for type, compute in {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}.items()
}
MODULO = _operation("%", lambda a, b: a % b if b else 0)


def is_size(dim: Dim) -> bool:
    """Whether it can't be negative."""
    return (low := low_of(dim)) is not None and low >= 0


def assume_size(dim: Dim | None) -> None:
    """Note that it can't be negative, as it is the length of an axis."""
    if isinstance(dim, SymInt) and not is_size(dim):
        dim.low = 0


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if nothing is left over whatever the symbols are."""
    return None if is_zero(b) or not is_same((result := a // b) * b, a) else result


def quotient(a: Dim, b: Dim) -> Dim:
    """ONNX's Div, which rounds towards zero."""
    if is_zero(b):
        raise Refusal("a size is divided by zero")
    exact = exact_quotient(a, b)
    return _apply(_QUOTIENT, a, b, is_size(a) and is_size(b)) if exact is None else exact


def modulo(a: Dim, b: Dim) -> Dim:
    """Python's `%` for a positive `b`, as an atom that is known not to be negative."""
    return 0 if is_same(quotient(a, b) * b, a) else _apply(MODULO, a, b, True)


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements of a shape."""
    return functools.reduce(ARITHMETIC["Mul"], [1, *dims])


def _apply(operation: Operation, a: Dim, b: Dim, gives_size: bool) -> Dim:
    env = env_of(a, b)
    result: Dim = operation.compute(a, b) if env is None else env.atom(operation, (a, b), 0 if gives_size else None)
    return result


def _bounded(compute: Callable[[Dim, Dim], Dim], a: Dim, b: Dim) -> Dim:
    result = compute(a, b)
    if isinstance(result, SymInt) and sum(1 + len(atoms) for atoms, _ in result.terms) > _MAX_LENGTH:
        return _apply(_UNEXPANDED[compute], a, b, is_size(result))
    return result


ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    **{operation.name: functools.partial(_bounded, compute) for compute, operation in _UNEXPANDED.items()},
    "Div": quotient,
    "Min": least,
    "Max": greatest,
}
