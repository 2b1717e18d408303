"""One row of a table makes a unary operator, its gradient operator and the gradient of that."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Required, TypedDict, Unpack

import numpy as np

from netbrew.ops._cpu import Function, Lanewise
from netbrew.ops._library.elementwise.formula import Term
from netbrew.ops.kit import (
    FLOATS,
    Backward,
    Draw,
    GradientOp,
    Operator,
    Ref,
    Sample,
    Shape,
    Spec,
    Steps,
    Tensor,
    Types,
    no_gradient,
    operator,
    same_shape,
)

# What an element costs, beside loading and storing it.
POLYNOMIAL = 6
LIBM = 100

_SLOTS = {"x": "X", "y": "Y", "dy": "dY"}

GRADIENT_FORMULAS: dict[str, Function] = {}
"""Each row's `grad`, by the name of its gradient operator. The ONNX exporter traces them."""


class Row(TypedDict, total=False):
    """The functions take the operator's arguments last. A row with neither `grad` nor `chain` stops gradients."""

    reference: Required[Function]
    """The operator in NumPy. A ufunc will do."""
    grad: Function
    """dX, on vectors. Its parameters, among x, y and dy, are the inputs of `<name>Gradient` in Caffe2's order."""
    second_derivative: Function
    """The derivative of dX / dy by the x or y that it names, on Terms. A piecewise linear function has none."""
    chain: Function
    """In place of `grad`, where Caffe2 has no gradient operator: dX, on Terms."""
    types: Types
    cost: int
    domain: Callable[[Shape], Draw]
    """Where the two standard samples are drawn from, if not from around zero."""
    samples: Sequence[Sample]


def unary(name: str, doc: str, value: Function, **row: Unpack[Row]) -> Operator:
    """An operator with no arguments. `value` maps a vector of X to one of Y."""

    def rule(X: Spec) -> Spec:
        return X.like()

    rule.__name__, rule.__doc__ = name, doc
    rule.__module__ = row.get("grad", rule).__module__  # the reference finds an operator's family by this
    return pointwise(value, **row)(rule)


def pointwise(value: Function, **row: Unpack[Row]) -> Callable[[Function], Operator]:
    """`unary` as the decorator of a shape rule, for an operator that has arguments."""

    def define(rule: Function) -> Operator:
        arguments = _names(rule)[1:]
        domain = row.get("domain", tuple)
        forward = operator(
            types=row.get("types", FLOATS),
            lower=_lowering(Lanewise(rule.__name__, value, len(arguments), row.get("cost", 1)), ["X"], "Y", arguments),
            inplace={"Y": "X"},
            any_layout=True,
            gradient=_chained(row["chain"]) if "chain" in row else no_gradient,
            reference=lambda X, **named: row["reference"](X, *(named[name] for name in arguments)),
            samples=[Sample(domain((2, 3, 2, 3))), Sample(domain((0, 3))), *row.get("samples", ())],
        )(rule)
        if "grad" in row:
            forward.gradient = _gradient_operator(forward, arguments, row)
        return forward

    return define


def _gradient_operator(forward: Operator, arguments: list[str], row: Row) -> GradientOp:
    name = f"{forward.name}Gradient"
    GRADIENT_FORMULAS[name] = row["grad"]
    reads = [_SLOTS[parameter] for parameter in _names(row["grad"]) if parameter in _SLOTS]

    def rule(*specs: Spec, **given: Any) -> Spec:
        forward.rule(specs[0], **given)
        return same_shape(*specs)

    first, *keywords = inspect.signature(forward.rule).parameters.values()
    rule.__signature__ = inspect.Signature([*(first.replace(name=read) for read in reads), *keywords])  # type: ignore[attr-defined]
    rule.__annotations__ = forward.rule.__annotations__

    def differentiate(g: Backward, ddX: Ref, **named: Any) -> list[Ref | None]:
        found = {"dY": g.emit(name, *(ddX if read == "dY" else named[read] for read in reads), inherit=True)}
        if second_derivative := row.get("second_derivative"):
            found[_SLOTS[_names(second_derivative)[0]]] = (
                _formula(g, second_derivative, named) * Term(g, named["dY"]) * Term(g, ddX)
            ).ref
        return [found.get(read) for read in reads]

    operator(
        name,
        f"The gradient of {forward.name}.",
        outputs="dX",
        types=forward.types,
        lower=_lowering(Lanewise(name, row["grad"], len(arguments), row.get("cost", 1)), reads, "dX", arguments),
        inplace={"dX": " ".join(reads)},
        any_layout=True,
        gradient=differentiate,
    )(rule)
    return GradientOp(" ".join(reads), "dX", name)


def _lowering(loop: Lanewise, reads: list[str], writes: str, arguments: list[str]) -> Function:
    def lower(steps: Steps, **named: Any) -> None:
        target: Tensor = named[writes]
        scalars = [_saturated(named[name], target) for name in arguments]
        loop.run(steps, [named[name] for name in reads], target, *scalars)

    return lower


def _saturated(number: float, like: Spec) -> float:
    """The number, clipped so that a finite one stays finite in the tensor's type."""
    most = float(np.finfo(like.dtype).max)
    return max(-most, min(number, most)) if math.isfinite(number) else number


def _chained(chain: Function) -> Function:
    def differentiate(g: Backward, dY: Ref, **named: Any) -> Ref:
        return _formula(g, chain, named | {"dY": dY}).ref

    return differentiate


def _formula(g: Backward, function: Callable[..., Term], named: dict[str, Any]) -> Term:
    return function(*(Term(g, named[_SLOTS[name]]) if name in _SLOTS else named[name] for name in _names(function)))


def _names(function: Function) -> list[str]:
    return list(inspect.signature(function).parameters)
