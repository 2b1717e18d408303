"""Writing symbolic sizes to the net, as shape arithmetic on vectors of one element."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbrew.net.eager._autograd import Term, cast, floor_quotient, is_natural, literal, move, run, run_all
from netbrew.ops._schema import (
    CHOOSE,
    DIVIDE,
    FLOAT_ADD,
    FLOAT_DIVIDE,
    FLOAT_MULTIPLY,
    MAX,
    MIN,
    NONNEGATIVE,
    TO_FLOAT,
    Guard,
    SymInt,
)

# Caffe2's Min and Max take only floats.
_ON_INTEGERS: dict[Any, Callable[..., Term]] = {
    DIVIDE: floor_quotient,
    MIN: lambda a, b: run("Where", run("LT", a, b), a, b),
    MAX: lambda a, b: run("Where", run("LT", a, b), b, a),
    NONNEGATIVE: lambda a: cast(run("GE", a, literal([0])), np.int64),
    CHOOSE: lambda index, first, second: run("Where", run("GT", index, literal([0])), second, first),
    TO_FLOAT: lambda a: cast(a, np.float64),
}
_ON_FLOATS = {FLOAT_ADD: "Add", FLOAT_MULTIPLY: "Mul", FLOAT_DIVIDE: "Div"}
_RELATIONS = {">=": "GE", "==": "EQ", "!=": "NE"}


def is_computable(size: Any) -> bool:
    """Whether operators can work it out from its symbols."""
    if type(size) is not SymInt:
        return True
    if size.operation is None:
        return all(is_computable(size.env.sizes[at]) for atoms, _ in size.terms for at in atoms)
    is_known = size.operation in _ON_INTEGERS and (size.operation is not CHOOSE or len(size.operands) == 3)
    return not size.operands or (is_known and all(map(is_computable, size.operands)))


class ShapeArithmetic:
    """Adds the operators for each size once. The sizes that a tensor has are taken from it."""

    def __init__(self) -> None:
        self.sources: dict[int, tuple[Term, int]] = {}
        """A tensor and an axis, by the number of the size that it has there. Every symbol has one."""
        self._terms: dict[int, Term] = {}
        self._conditions: list[Term] = []

    def integer(self, size: Any) -> Term:
        if type(size) is not SymInt:
            return literal([size])
        if size.number not in self._terms:
            self._terms[size.number] = self._compute(size)
        return self._terms[size.number]

    def real(self, bits: Any) -> Term:
        """The float64 that has these bits, as in a SymFloat."""
        return (
            self.integer(bits)
            if type(bits) is SymInt
            else literal(np.array([bits], np.int64).view(np.float64), np.float64)
        )

    def check(self, guard: Guard, message: str) -> None:
        """Make the net stop with this message where the guard doesn't hold."""
        offset = sum(factor for atoms, factor in guard.size.terms if not atoms)
        holds = run(_RELATIONS[guard.relation], self.integer(guard.size - offset), literal([-offset]))
        run_all("Assert", holds, error_msg=message)
        self._conditions.append(holds)

    def gated(self, results: Sequence[Term]) -> list[Term]:
        """The same values, from operators that fail where a check does.

        Cutting or exporting a net keeps only what leads to its outputs, and an Assert leads nowhere.
        """
        if not self._conditions:
            return list(results)
        index = run("Squeeze", cast(run("Not", _folded("And", self._conditions)), np.int64), dims=[0])
        stacks = (move("ExpandDims", term, dims=[0]) for term in results)
        return [move("Gather", stack, index, axis=0, dense_gradient=1) for stack in stacks]

    def _compute(self, size: SymInt) -> Term:
        if size.number in self.sources:
            term, axis = self.sources[size.number]
            # Shape has no Int8 form.
            return run("Shape", cast(term, np.float32) if term.value.type.is_quantized else term, axes=[axis])
        if size.operation is None:
            return _folded("Add", [self._product(size, atoms, factor) for atoms, factor in size.terms])
        if size.operation in _ON_FLOATS:
            return run(_ON_FLOATS[size.operation], *map(self.real, size.operands))
        if size.operation is DIVIDE and all(map(is_natural, size.operands)):
            return run("Div", *map(self.integer, size.operands))
        return _ON_INTEGERS[size.operation](*map(self.integer, size.operands))

    def _product(self, size: SymInt, atoms: tuple[int, ...], factor: int) -> Term:
        factors = [size.env.sizes[at] for at in atoms] + [factor] * (factor != 1 or not atoms)
        return _folded("Mul", list(map(self.integer, factors)))


def _folded(op_type: str, terms: list[Term]) -> Term:
    return functools.reduce(functools.partial(run, op_type), terms)
