"""Arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.rules.shape import broadcast
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import INT64, Value, constant
from netbrew.net.onnx._sizes import are_same
from netbrew.net.onnx._types import element_code, element_type
from netbrew.ops.kit import DType

_BOOL: DType = np.dtype(np.bool_)
_DOUBLE: DType = np.dtype(np.float64)
_PLAIN_POWERS = (-1, 0, 0.5, 1, 2, 3)  # a quotient, a root or products, in netbrew as in ONNX Runtime

_HUGE = 2.0**28  # beyond it, x * x + 1 is x * x in float64 too

_UNARY = "Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Log Log1p Not Reciprocal Sin Sinh Sqrt Tan"
_BINARY = "And BitwiseAnd BitwiseOr BitwiseXor Or Sub Xor"
_COMPARISONS = {"Equal": "EQ", "Greater": "GT", "GreaterOrEqual": "GE", "Less": "LT", "LessOrEqual": "LE"}


def _unary(type: str, ours: str) -> None:
    rule(type)(lambda op, x: op.add(ours, x))


def _binary(type: str, ours: str, dtype: DType | None = None) -> None:
    rule(type)(lambda op, a, b: op.add(ours, _as_operand(a, b), _as_operand(b, a), dtype=dtype))


def _as_operand(x: Value, other: Value) -> Value:
    """A constant of one element as a true scalar, which is how rewrites know it, if that changes no shape."""
    is_hidden = x.scalar is not None and other.dims is not None and x.ndim <= other.ndim and other.array is None
    return constant(x.scalar, x.dtype) if is_hidden else x


for _type in _UNARY.split():
    _unary(_type, _type)
_unary("Neg", "Negative")

for _type in _BINARY.split():
    _binary(_type, _type)
for _type, _ours in _COMPARISONS.items():
    _binary(_type, _ours, _BOOL)


def _can_be_bias(new: Value, product: Value, old: Value) -> bool:
    if old.is_stored or old.array is None or old.array.any() or new.array is None or new.ndim > product.ndim:
        return False
    return (new.is_weight or new.readers <= 1) and are_same(new.shape, (1,) * (new.ndim - 1) + product.shape[-1:])


@rule()
def Add(op: Builder, a: Value, b: Value) -> Any:
    for product, bias in (a, b), (b, a):
        if (layer := product.made_by("FC", "FCTransposed")) and _can_be_bias(bias, product, layer.inputs[2]):
            vector = op.parameter(op.onnx.Reshape(bias, [-1]) if bias.ndim > 1 else bias, "bias")
            x, w, _ = layer.inputs
            return op.add(layer.op_def.type, x, op.parameter(w, "weight", vector), vector, axis=product.ndim - 1)
    return op.Add(_as_operand(a, b), _as_operand(b, a))


def _factor(scalar: Value, x: Value) -> float | None:
    """The number, if an argument can hold it. Arguments are float32."""
    operand = _as_operand(scalar, x)
    return operand.scalar if x.dtype == np.float32 and operand.dims == () else None


@rule()
def Mul(op: Builder, a: Value, b: Value) -> Any:
    for x, other in (a, b), (b, a):
        if (factor := _factor(other, x)) is not None:
            return x if factor == 1 else op.Scale(x, scale=factor)
    return op.Mul(a, b)


@rule()
def Div(op: Builder, a: Value, b: Value) -> Any:
    if _factor(a, b) == 1:  # as older exporters spell rsqrt
        return op.Reciprocal(b)
    # Only a power of two has an exact reciprocal.
    mantissa, exponent = math.frexp(divisor := _factor(b, a) or 0)
    return op.onnx.Mul(a, 1 / divisor) if abs(mantissa) == 0.5 and abs(exponent) < 126 else op.Div(a, b)


@rule()
def Pow(op: Builder, x: Value, y: Value) -> Any:
    if x.dtype.kind != "f" and y.dtype.kind != "f":
        return op.cast(op.Pow(op.cast(x, INT64), op.cast(y, INT64)), x.dtype)
    exponent = _as_operand(y, x)
    number = exponent.scalar if exponent.dims == () else None
    if x.dtype.kind == "f" and number in _PLAIN_POWERS:
        return op.Sqr(x) if number == 2 else op.Pow(x, exponent=float(number or 0))
    # In float32 it can be a bit off, even where the power is a whole number.
    return op.cast(op.Pow(op.cast(x, _DOUBLE), op.cast(y, _DOUBLE)), x.dtype)


@rule()
def Abs(op: Builder, x: Value) -> Any:
    return op.Abs(x) if x.dtype.kind == "f" else op.Mul(x, op.Sign(x))


@rule()
def Sign(op: Builder, x: Value) -> Any:
    """Caffe2's gives 0 for NaN."""
    return op.Where(op.EQ(x, x, dtype=_BOOL), op.Sign(x), x, dtype=x.dtype) if x.dtype.kind == "f" else op.Sign(x)


@rule()
def Mod(op: Builder, a: Value, b: Value, *, fmod: Flag = 0) -> Any:
    if a.dtype.kind == "f":
        raise Refusal("only integers are supported")
    rest = op.Sub(a, op.Mul(op.Div(a, b), b))
    if fmod:
        return rest
    differs = op.LT(op.Mul(op.Sign(rest), op.Sign(b)), 0, dtype=_BOOL)
    return op.Add(rest, op.Mul(op.cast(differs, a.dtype), b))


@rule()
def BitwiseNot(op: Builder, x: Value) -> Any:
    return op.Sub(-1, x)


@rule()
def BitShift(op: Builder, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Any:
    """A product or a quotient in int64, by a power of two from a table. A negative count shifts all bits out."""
    onnx, wide, count = op.onnx, op.cast(x, INT64), op.cast(y, INT64)
    count = onnx.Where(onnx.Less(count, 0), constant(64, INT64), onnx.Min(count, 64))
    if direction == "LEFT":
        factors = np.append(np.int64(1) << np.arange(64), 0)
        return op.cast(onnx.Mul(wide, onnx.Gather(constant(factors), count)), x.dtype)
    # Div rounds towards zero, so a negative number is shifted as its complement. No int64 is 2**63, hence two steps.
    signs = onnx.Neg(op.cast(onnx.Less(wide, 0), INT64))
    shifted, half = onnx.BitwiseXor(wide, signs), onnx.Div(count, 2)
    for part in half, onnx.Sub(count, half):
        shifted = onnx.Div(shifted, onnx.Gather(constant(np.int64(1) << np.arange(33)), part))
    return op.cast(onnx.BitwiseXor(shifted, signs), x.dtype)


@rule()
def Expm1(op: Builder, x: Value) -> Any:
    """As tanh(x / 2) * (exp(x) + 1), in which nothing cancels."""
    return op.Mul(op.Tanh(op.Mul(x, 0.5)), op.Add(op.Exp(x), 1))


@rule()
def Atanh(op: Builder, x: Value) -> Any:
    return op.Mul(op.Sub(op.Log1p(x), op.Log1p(op.Negative(x))), 0.5)


def _beyond_huge(op: Builder, x: Value) -> Any:
    """What Asinh and Acosh gain from _HUGE to X, where they grow as the logarithm does."""
    return op.Log(op.onnx.Max(op.Mul(x, 1 / _HUGE), 1))


@rule()
def Asinh(op: Builder, x: Value) -> Any:
    signs = op.onnx.Where(op.onnx.Less(x, 0), constant(-1, x.dtype), constant(1, x.dtype))
    size = op.Mul(x, signs)
    square = op.Sqr(bounded := op.onnx.Min(size, _HUGE))
    result = op.Log1p(op.Add(bounded, op.Div(square, op.Add(op.Sqrt(op.Add(square, 1)), 1))))
    return op.Mul(op.Add(result, _beyond_huge(op, size)), signs)


@rule()
def Acosh(op: Builder, x: Value) -> Any:
    excess = op.Sub(op.onnx.Min(x, _HUGE), 1)
    return op.Add(op.Log1p(op.Add(excess, op.Mul(op.Sqrt(excess), op.Sqrt(op.Add(excess, 2))))), _beyond_huge(op, x))


@rule()
def Round(op: Builder, x: Value) -> Any:
    low = op.Floor(x)
    rest, is_odd = op.Sub(x, low), op.NE(op.Mul(op.Floor(op.Mul(low, 0.5)), 2), low, dtype=_BOOL)
    goes_up = op.Or(op.GT(rest, 0.5, dtype=_BOOL), op.And(op.EQ(rest, 0.5, dtype=_BOOL), is_odd))
    return op.Add(low, op.cast(goes_up, x.dtype))


@rule()
def IsNaN(op: Builder, x: Value) -> Any:
    return op.NE(x, x, dtype=_BOOL)


@rule()
def IsInf(op: Builder, x: Value, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Any:
    below, above = -np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan
    return op.Or(op.EQ(x, below, dtype=_BOOL), op.EQ(x, above, dtype=_BOOL))


def _extreme(type: str) -> None:
    rule(type)(lambda op, *xs: op.cast(op.add(type, *broadcast(op, *map(op.widened, xs))), xs[0].dtype))


_extreme("Max")
_extreme("Min")


@rule()
def Sum(op: Builder, *xs: Value) -> Any:
    return functools.reduce(op.onnx.Add, xs)


@rule()
def Mean(op: Builder, *xs: Value) -> Any:
    return op.onnx.Div(Sum(op, *xs), len(xs))


@rule()
def Clip(op: Builder, x: Value, min: Value | None, max: Value | None) -> Any:
    limits = {name: limit for name, limit in {"min": min, "max": max}.items() if limit}
    if x.dtype == np.float32 and all(limit.scalar is not None for limit in limits.values()):
        numbers = {name: limit.item() for name, limit in limits.items() if not math.isnan(limit.item())}
        if numbers.get("min", -np.inf) <= numbers.get("max", np.inf):
            return op.Clip(x, **numbers)
    if x.dtype.kind == "f" and len(limits) < 2:  # a missing limit is the last finite number, here and in Caffe2
        x = op.Clip(x, min=-np.inf if min else None, max=np.inf if max else None)
    for name, limit in limits.items():
        x = getattr(op.onnx, "Max" if name == "min" else "Min")(x, op.onnx.Cast(limit, to=element_code(x.dtype)))
    return x


@rule()
def Where(op: Builder, condition: Value, a: Value, b: Value) -> Any:
    is_nan = condition.made_by("NE")
    if is_nan and is_nan.inputs == [b, b] and (number := _factor(a, b)) is not None:
        return op.ReplaceNaN(b, value=number)
    return op.Where(*broadcast(op, condition, a, b), dtype=a.dtype)


_FLOAT8_ONLY = "saturate round_mode"  # netbrew has no such types, so they are refused


@rule(ignores=_FLOAT8_ONLY)
def Cast(op: Builder, x: Value, *, to: int) -> Any:
    return op.cast(x, element_type(to))


@rule(ignores=_FLOAT8_ONLY)
def CastLike(op: Builder, x: Value, like: Value) -> Any:
    return op.onnx.Cast(x, to=element_code(like.dtype))
