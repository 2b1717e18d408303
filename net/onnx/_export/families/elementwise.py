"""Arithmetic, logic and casts, element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import Broadcasting, named_dtype
from netbrew.ops._schema import is_same
from netbrew.ops.kit import STRING

_UNARY = "Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Log Not Reciprocal Sin Sinh Sqrt Tan"
ALIGNMENT = "axis axis_str order"  # they count only with broadcast=1
_COMPARISONS = {"LT": "Less", "LE": "LessOrEqual", "GT": "Greater", "GE": "GreaterOrEqual"}


def lined_up(g: Builder, A: Value, B: Value, how: Broadcasting) -> Value:
    """B in the shape that makes NumPy's rule, which is ONNX's, do what Caffe2's older one would."""
    if not how.broadcast:
        return B
    axis = how.first_axis(A.ndim - B.ndim)
    if not 0 <= axis <= A.ndim - B.ndim or all(is_same(dim, 1) for dim in B.dims):
        return g.reshape(B, [])  # only a single element may stand anywhere
    return g.widen(B, A.ndim - axis)


def _binary(name: str, apply: Callable[[Builder, Value, Value], Value]) -> None:
    rule(name, ignores=ALIGNMENT)(lambda g, A, B, rule: apply(g, A, lined_up(g, A, B, rule)))


def _node(type: str, g: Builder, *inputs: Value) -> Value:
    return g.emit(type, inputs)[0]


def _ordered(type: str, g: Builder, A: Value, B: Value) -> Value:
    return _node(type, g, *(g.cast(each, np.int32) if each.dtype == bool else each for each in (A, B)))


def _bitwise(type: str, g: Builder, A: Value, B: Value) -> Value:
    return _node(type if A.dtype == bool else f"Bitwise{type}", g, A, B)


for _name in _UNARY.split():
    rule(_name)(lambda g, X, type=_name: g.emit(type, [X]))
for _name in "Add", "Sub", "Mul", "Div", "And", "Or", "Xor":
    _binary(_name, functools.partial(_node, _name))
for _name in "And", "Or", "Xor":
    _binary(f"Bitwise{_name}", functools.partial(_bitwise, _name))
for _name, _type in _COMPARISONS.items():
    _binary(_name, functools.partial(_ordered, _type))
for _name in "Sum", "Mean", "Max", "Min":
    rule(_name)(lambda g, X, more, type=_name: _fold(g, type, [X, *more]))

_binary("EQ", lambda g, A, B: g.Equal(A, B))
_binary("NE", lambda g, A, B: g.Not(g.Equal(A, B)))
rule("Cube")(lambda g, X: X * X * X)
rule("HalfToFloat")(lambda g, X: g.cast(X, np.float32))
rule("FloatToHalf")(lambda g, X, clip: g.cast(g.Clip(X, -65504, 65504) if clip else X, np.float16))
rule("IsNaN")(lambda g, X: g.cast(g.IsNaN(X), np.uint8))
rule("NCCLAllreduce")(lambda g, X, Xs: [_fold(g, "Sum", [X, *Xs])] * (1 + len(Xs)))
rule("Negative")(lambda g, X: g.Neg(X))
rule("ReplaceNaN")(lambda g, X, value: g.Where(g.IsNaN(X), value, X))
rule("Rsqrt")(lambda g, X: g.Reciprocal(g.Sqrt(X)))
rule("Scale")(lambda g, X, scale: X * scale)
rule("Sign")(lambda g, X: g.cast(X > 0, X.dtype) - g.cast(X < 0, X.dtype))  # ONNX's keeps a NaN
rule("Sqr")(lambda g, X: X * X)


def _fold(g: Builder, type: str, terms: list[Value]) -> Value:
    """Combine the terms. Sum and Mean become Adds, which take integers too, and which runtimes fuse more readily."""
    if type in ("Max", "Min"):
        return _node(type, g, *terms)
    return sum(terms[1:], terms[0]) / (len(terms) if type == "Mean" else 1)


@rule("WeightedSum", ignores="grad_on_w")
def weighted_sum(g: Builder, pairs: list[Value]) -> Value:
    terms = [g.like(X, pairs[0]) * g.reshape(w, []) for X, w in zip(pairs[::2], pairs[1::2], strict=True)]
    return _fold(g, "Sum", terms)


@rule("Pow", ignores=ALIGNMENT)
def power(g: Builder, A: Value, B: Value | None, exponent: float | None, rule: Broadcasting) -> Value:
    B = lined_up(g, A, B or g.constant(exponent, A.dtype), rule)
    return g.Pow(A, B) if A.dtype.kind == "f" else _integer_power(g, A, B)


def _integer_power(g: Builder, A: Value, B: Value) -> Value:
    """A power of integers.

    By squaring, as ONNX Runtime's Pow goes through doubles. A negative power is 0, but for those of 1 and -1.
    """

    def square(_: Value, result: Value, base: Value, bits: Value) -> list[Value]:
        return [g.Where(g.Equal(g.Mod(bits, 2), 1), result * base, result), base * base, bits // 2]

    first = g.cast((B >= 0) | g.Equal(g.Abs(A), 1), A.dtype)
    iterations = 8 * A.dtype.itemsize - 1 if B.array is None else int(B.array.max(initial=1)).bit_length()
    return g.loop(iterations, [first, A, g.Where(B < 0, g.Mod(B, 2), B)], square)[0]


@rule("Cbrt")
def cube_root(g: Builder, X: Value) -> Value:
    """No float is a third, so a power misses the root of a cube. A step of Newton's method mends that."""
    size = g.Abs(X)
    root = g.Pow(size, 1 / 3)
    step = (root - size / (root * root)) / 3
    return g.Sign(X) * g.Where(g.IsNaN(step), root, root - step)


@rule("Log1p")
def log1p(g: Builder, X: Value) -> Value:
    """Dividing by what was really added to 1 undoes the rounding of that sum."""
    shifted = X + 1
    added = shifted - 1
    return g.Where(g.Equal(added, 0), X, g.Log(shifted) * g.Where(g.Equal(added, X), 1, X / added))


@rule("Logit")
def logit(g: Builder, X: Value, eps: float) -> Value:
    p = g.Clip(X, eps, 1 - eps)
    return g.Log(p / (1 - p))


@rule("Clip")
def clip(g: Builder, X: Value, min: float, max: float) -> Value:
    """A finite limit stays finite in X's type."""
    most = float(np.finfo(X.dtype).max)
    return g.Clip(X, *(each if np.isinf(each) else float(np.clip(each, -most, most)) for each in (min, max)))


@rule("Mod")
def mod(g: Builder, X: Value, divisor: int, sign_follow_divisor: bool) -> Value:
    wide = g.cast(X, np.int64)  # ONNX's fmod goes through doubles, and loses the low bits of an id
    return g.cast(g.Mod(wide, divisor) if sign_follow_divisor else wide - wide / divisor * divisor, X.dtype)


@rule("Cast", ignores="from_type")
def cast(g: Builder, X: Value, to: int | str) -> Value:
    if STRING in (X.dtype, named_dtype(to)):
        raise Refusal("ONNX writes numbers as text in another way")
    return g.cast(X, named_dtype(to))


@rule("Where Conditional", ignores="broadcast_on_rows")  # the condition's rank says the same
def where(g: Builder, condition: Value, A: Value, B: Value) -> Value:
    condition = g.widen(condition, A.ndim)
    if A.dtype == bool:  # ONNX Runtime has no such Where
        return (condition & A) | (g.Not(condition) & B)
    return g.Where(condition, A, B)
