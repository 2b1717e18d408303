"""The gradients of activations and of elementwise arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.activation import slopes_for
from netbrew.net.onnx._export.families.elementwise import ALIGNMENT, lined_up
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.tracing import trace
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import GRADIENT_FORMULAS, Broadcasting
from netbrew.ops._schema import is_float, parameters

_TENSORS = {"x": "X", "y": "Y", "dy": "dY"}


def _pointwise(name: str, formula: Callable[..., Any]) -> None:
    """The rule of a unary operator's gradient is its kernel's formula, which gets the arguments that it names."""

    def apply(g: Builder, **named: Any) -> Any:
        most = float(np.finfo(named["dY"].dtype).max) if named["dY"].dtype.kind == "f" else math.inf

        def operand(parameter: str) -> Any:
            return named[_TENSORS[parameter]] if parameter in _TENSORS else max(-most, min(named[parameter], most))

        return trace(g, formula, *map(operand, parameters(formula)))

    rule(name, ignores=" ".join(parameters(formula)))(apply)


for _name, _formula in GRADIENT_FORMULAS.items():
    _pointwise(_name, _formula)


@rule("PReluGradient")
def prelu(g: Builder, dY: Value, X: Value, slope: Value, order: str) -> list[Value]:
    slopes = slopes_for(g, X, slope, order)
    return [g.Where(X > 0, dY, dY * slopes), g.like(g.unbroadcast(g.Where(X > 0, 0, dY * X), slopes), slope)]


@rule("SoftmaxGradient")
def softmax(g: Builder, Y: Value, dY: Value, axis: int) -> Value:
    return Y * (dY - g.sum(Y * dY, range(Y.axis(axis), Y.ndim)))


def _binary(name: str, slopes: Callable[[Value, Value, Value], tuple[Value, Value]]) -> None:
    """`slopes(dC, A, B)` are the gradients before they are summed back to the inputs' shapes."""

    @rule(f"{name}Gradient", ignores=ALIGNMENT)
    def apply(g: Builder, dC: Value, A: Value, B: Value, rule: Broadcasting) -> list[Value]:
        lined = lined_up(g, A, B, rule)
        by_a, by_b = (g.assume(each, dC) for each in slopes(dC, A, lined))
        return [g.unbroadcast(by_a, A), g.like(g.unbroadcast(by_b, lined), B)]


_binary("Add", lambda dC, A, B: (dC, dC))
_binary("Sub", lambda dC, A, B: (dC, -dC))
_binary("Mul", lambda dC, A, B: (dC * B, dC * A))


@rule("DivGradient", ignores=ALIGNMENT)
def div(g: Builder, inputs: list[Value], rule: Broadcasting) -> list[Value]:
    dC, A, B, C = inputs if len(inputs) == 4 else [inputs[2], inputs[1], inputs[0], inputs[1]]
    lined = lined_up(g, A, B, rule)
    by_b = -(g.unbroadcast(g.assume(dC * C, dC), lined) / lined)
    return [g.unbroadcast(g.assume(dC / lined, dC), A), g.like(by_b, B)]


def _extreme(g: Builder, dY: Value, X: Value, more: list[Value], type: str) -> list[Value]:
    extreme = g.emit(type, [X, *more])[0]
    marks = [g.Equal(each, extreme) for each in (X, *more)]
    share = dY / functools.reduce(g.Add, (g.cast(mark, dY.dtype) for mark in marks))
    return [g.Where(mark, share, 0) for mark in marks]


for _name in "Max", "Min":
    rule(f"{_name}Gradient")(functools.partial(_extreme, type=_name))

rule("MeanGradient")(lambda g, dY, num_outputs: [dY / num_outputs] * num_outputs)


@rule("CastGradient")
def cast(g: Builder, dY: Value, X: Value) -> Value:
    return g.cast(dY, X.dtype) if is_float(dY.dtype) and is_float(X.dtype) else g.fill(X.sizes, 0, X.dtype)


@rule("WeightedSumGradient")
def weighted_sum(g: Builder, dY: Value, pairs: list[Value], grad_on_w: bool) -> list[Value]:
    terms = list(zip(pairs[::2], pairs[1::2], strict=True))
    of_tensors = [g.like(dY * g.reshape(w, []), X) for X, w in terms]
    of_weights = [g.like(g.sum(dY * g.like(X, dY), range(dY.ndim)), w) for X, w in terms if grad_on_w]
    return [*of_tensors, *of_weights]
