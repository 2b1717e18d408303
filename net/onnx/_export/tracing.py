"""Tracing the formulas of netbrew's kernels into ONNX nodes, so that none is written a second time.

A formula is a plain Python function of vectors. It runs on proxies, with nodes in place of its primitives.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.values import Value
from netbrew.ops.vector import simd, vmath

Function = Callable[..., Any]


def trace(g: Builder, formula: Function, *arguments: Any) -> Any:
    """The formula's Value, or a tuple of them. Its arguments are Values, numbers and tuples of those.

    Where it branches on a Value, it is traced each way, and a Where chooses.
    """
    function = _rebound(formula)

    def follow(decisions: Sequence[bool]) -> Any:
        try:
            return _values(function(*_proxies(arguments, iter(decisions))))
        except _Undecided as branch:
            then, otherwise = (follow([*decisions, taken]) for taken in (True, False))
            return _either(g, branch.condition, then, otherwise)

    return follow([])


class _Undecided(Exception):
    def __init__(self, condition: Value) -> None:
        self.condition = condition


def _either(g: Builder, condition: Value, then: Any, otherwise: Any) -> Any:
    if isinstance(then, tuple):
        return tuple(_either(g, condition, *pair) for pair in zip(then, otherwise, strict=True))
    if isinstance(then, Value) or isinstance(otherwise, Value):
        return g.Where(condition, then, otherwise)
    return g.Where(condition, np.float64(then), np.float64(otherwise))


def _lifted(build: Function, on_numbers: Function) -> Function:
    """A function of proxies, out of one that gets the builder and their Values."""

    def apply(*operands: Any) -> Any:
        proxy = next((each for each in operands if isinstance(each, _Proxy)), None)
        if proxy is None:
            return on_numbers(*operands)
        return _proxies(build(proxy.value.builder, *_values(operands)), proxy.decisions)

    return apply


def _method(function: Function, build: Function | None = None) -> tuple[Function, Function]:
    """A binary operator's method, and its reflection."""
    apply = _lifted(build or (lambda g, a, b: function(a, b)), function)
    return apply, lambda a, b: apply(b, a)


class _Proxy:
    """A Value with a number's operators. `decisions` are the answers for the branches that this trace will meet."""

    def __init__(self, value: Value, decisions: Iterator[bool]) -> None:
        self.value, self.decisions = value, decisions

    __add__, __radd__ = _method(operator.add)
    __sub__, __rsub__ = _method(operator.sub)
    __mul__, __rmul__ = _method(operator.mul)
    __truediv__, __rtruediv__ = _method(operator.truediv)
    __floordiv__, __rfloordiv__ = _method(operator.floordiv, lambda g, a, b: g.Floor(a / b))
    __mod__, __rmod__ = _method(operator.mod, lambda g, a, b: a - g.Floor(a / b) * b)
    __and__, __rand__ = _method(operator.and_)
    __or__, __ror__ = _method(operator.or_)
    __lt__, __gt__ = _method(operator.lt)
    __le__, __ge__ = _method(operator.le)
    __eq__ = _lifted(lambda g, a, b: g.Equal(a, b), operator.eq)
    __ne__ = _lifted(lambda g, a, b: g.Not(g.Equal(a, b)), operator.ne)
    __neg__ = _lifted(lambda g, x: -x, operator.neg)
    __abs__ = _lifted(lambda g, x: g.Abs(x), abs)

    def __bool__(self) -> bool:
        if (decision := next(self.decisions, None)) is None:
            raise _Undecided(self.value)
        return decision

    def __float__(self) -> float:
        raise Refusal("its formula calls a function that can't be expressed in ONNX")


def _proxies(item: Any, decisions: Iterator[bool]) -> Any:
    if isinstance(item, tuple):
        return tuple(_proxies(each, decisions) for each in item)
    return _Proxy(item, decisions) if isinstance(item, Value) else item


def _values(item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple(map(_values, item))
    return item.value if isinstance(item, _Proxy) else item


def _node(type: str) -> Function:
    return lambda g, *inputs: g.emit(type, inputs)[0]


def _cos(g: Builder, x: Value) -> Value:
    return g.Sin(x + math.pi / 2) if x.dtype == np.float64 else g.Cos(x)  # ONNX Runtime may have only this in float64


def _normal(g: Builder, x: Value) -> tuple[Value, Value]:
    return (g.Erf(x * math.sqrt(0.5)) + 1) * 0.5, g.Exp(x * x * -0.5) / math.sqrt(2 * math.pi)


_PRIMITIVES: dict[Any, Function] = {
    math.cos: _cos,
    math.log: _node("Log"),
    math.pow: _node("Pow"),
    np.float64: lambda g, x: g.cast(x, np.float64),
    np.floor: _node("Floor"),
    np.rint: _node("Round"),
    simd.maximum: _node("Max"),
    simd.minimum: _node("Min"),
    simd.sqrt: _node("Sqrt"),
    simd.where: _node("Where"),
    vmath.cos: _cos,
    vmath.cosh: _node("Cosh"),
    vmath.exp: _node("Exp"),
    vmath.expm1: lambda g, x: g.Tanh(x * 0.5) * (g.Exp(x) + 1),  # which keeps its digits near 0
    vmath.normal: _normal,
    vmath.sigmoid: _node("Sigmoid"),
    vmath.sin: _node("Sin"),
    vmath.sinh: _node("Sinh"),
}


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _rebound(getattr(self._module, name))


def _rebound(item: Any) -> Any:
    """What stands for a formula, or for a global that it uses, while it is traced."""
    if isinstance(item, ModuleType):
        return _Module(item)
    if callable(item) and item in _PRIMITIVES:
        return _lifted(_PRIMITIVES[item], item)
    if not isinstance(item, FunctionType):
        return item
    space = {name: _rebound(item.__globals__[name]) for name in item.__code__.co_names if name in item.__globals__}
    return FunctionType(item.__code__, space, item.__name__, item.__defaults__, item.__closure__)
