"""Gradients written as formulas: arithmetic on a Term adds the operators that compute it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netbrew.ops.kit import Backward, Ref


class Term:
    """A tensor of the backward pass. `1 - 2 * y.Sin()` emits what it says, and `.ref` is the result."""

    def __init__(self, g: Backward, ref: Ref) -> None:
        self._g = g
        self.ref = ref

    def filled(self, value: float) -> Term:
        return Term(self._g, self._g.filled(self.ref, value))

    def step(self) -> Term:
        """1 where it is positive, and 0 elsewhere."""
        return self.Sign().Relu()

    def __getattr__(self, type: str) -> Callable[..., Term]:
        """Any operator with one output, as a method of its first input."""
        if not type[0].isupper():
            raise AttributeError(type)

        def emit(*others: Term | float, **arguments: Any) -> Term:
            terms = [other if isinstance(other, Term) else self.filled(other) for other in others]
            return Term(self._g, self._g.emit(type, self.ref, *(term.ref for term in terms), **arguments))

        return emit

    def __neg__(self) -> Term:
        return self.Negative()

    def __add__(self, other: Term | float) -> Term:
        return self.Add(other)

    def __sub__(self, other: Term | float) -> Term:
        return self.Sub(other)

    def __rsub__(self, number: float) -> Term:
        return self.filled(number) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.Mul(other) if isinstance(other, Term) else self.Scale(scale=float(other))

    def __truediv__(self, other: Term) -> Term:
        return self.Div(other)

    def __pow__(self, exponent: float) -> Term:
        return self.Pow(exponent=float(exponent))

    __radd__ = __add__
    __rmul__ = __mul__


def terms(g: Backward, *refs: Ref) -> list[Term]:
    return [Term(g, ref) for ref in refs]
