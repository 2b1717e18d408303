"""Pow and Mod."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops._cpu import Lanewise
from netbrew.ops._ir import moves
from netbrew.ops._library.elementwise.arithmetic import BROADCASTS, require_divisors
from netbrew.ops._library.elementwise.broadcast import Broadcasting, Pairwise
from netbrew.ops._library.elementwise.formula import terms
from netbrew.ops.kit import (
    INDICES,
    NUMBERS,
    Array,
    Backward,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    kernel,
    no_gradient,
    operator,
    positive,
)
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import Vec, largest, splat, sqrt, where


def _simple_power(x: Vec, exponent: float) -> Vec:
    """`x ** exponent`, for the exponents in `_SIMPLE`."""
    if abs(exponent) == 0.5:
        x = where(x == -np.inf, np.inf, abs(sqrt(x)))  # pow differs from sqrt at -inf and -0
    elif exponent == 2:
        x = x * x
    elif exponent == 3:
        x = x * x * x
    return 1 / x if exponent < 0 else x


def _integer_power(a: Vec, b: Vec) -> Vec:
    """`a ** b`, by squaring.

    It wraps around as Mul does, and for a negative power it rounds towards zero as Div does.
    """
    result, bits = where((b < 0) & (a != 1) & (a != -1), 0, splat(1, a)), where(b < 0, b & 1, b)
    while largest(bits) > 0:
        result, a, bits = where((bits & 1) != 0, result * a, result), a * a, bits >> 1
    return result


_SIMPLE = (-1, -0.5, 0.5, 1, 2, 3)
_SIMPLE_POWER = Lanewise("Pow", _simple_power, scalars=1)
_FIXED_POWER = Lanewise("Pow", lambda x, exponent: vmath.power(x, splat(exponent, x)), scalars=1, cost=20)
_POWER = Pairwise("Pow", vmath.power, cost=20)
_INTEGER_POWER = Pairwise("Pow", _integer_power, cost=20)
_DIVISORS = Pairwise("Pow", lambda a, b: where(b < 0, a, 1))


@operator(
    doc="A to the power B, or to the power `exponent` if there is no B. Integers are exact, and their negative powers "
    f"round towards zero. {BROADCASTS}",
    outputs="C",
    types=NUMBERS,
    inplace={"C": "A B"},
    any_layout=True,
    samples=[
        Sample((2, 19), exponent=2),
        Sample((5,), exponent=0),
        Sample(positive((5,)), exponent=-0.5),
        Sample(positive((2, 3, 2, 2)), exponent=1.75),
        Sample(positive((2, 3, 2, 2)), (3,), broadcast=1, axis=1),
        Sample(positive((3,)), (2, 1)),
        Sample(integers((2, 19), -5, 5), integers((19,), 0, 9)),
        Sample(integers((5,), -9, 9, np.int64), exponent=3),
        Refused((3,), says="exponent"),
        Refused(np.array([4]), exponent=0.5, says="whole"),
        Refused(np.array([1, 0]), np.array([-1]), says="by zero"),
    ],
)
def Pow(A: Spec, B: Spec | None = None, *, exponent: float | None = None, rule: Broadcasting) -> Spec:
    if (B is None) == (exponent is None):
        raise OperatorError("needs either a second input or the argument exponent")
    if A.dtype.kind == "i" and exponent is not None and not (exponent.is_integer() and abs(exponent) < 2**31):
        raise OperatorError(
            f"{A} holds integers, so exponent must be whole and fit int32, not {exponent}", "Add a Cast."
        )
    return A.like(None if B is None else rule.shapes(A, B)[2])


@Pow.lowering
def _(steps: Steps, A: Tensor, B: Tensor | None, C: Tensor, exponent: float, rule: Broadcasting) -> None:
    if A.dtype.kind == "i":
        if B is None:
            B = steps.scratch((), A.dtype)
            moves.fill(steps, B, exponent)
        divisors = steps.scratch(C.shape, C.dtype)
        _DIVISORS.broadcast(steps, A, B, divisors, rule)
        require_divisors(steps, divisors, f"{A}, under a negative power,")
        _INTEGER_POWER.broadcast(steps, A, B, C, rule)
    elif B is None:
        (_SIMPLE_POWER if exponent in _SIMPLE else _FIXED_POWER).run(steps, [A], C, exponent)
    else:
        _POWER.broadcast(steps, A, B, C, rule)


@Pow.in_numpy
def _(A: Array, B: Array | None, exponent: float, rule: Broadcasting) -> Any:
    power = exponent if B is None else rule.broadcast_to(A, B)
    if A.dtype.kind == "f":
        return A**power
    whole = np.asarray(power, A.dtype)
    return A ** abs(whole) * ((whole >= 0) | (abs(A) == 1))


@Pow.differentiate
def _(g: Backward, A: Ref, B: Ref | None, C: Ref, dC: Ref, exponent: float) -> list[Ref]:
    a, b, c, dc = terms(g, A, B, C, dC)
    if B is None:
        return [(exponent * dc * a ** (exponent - 1) if exponent else dc.filled(0)).ref]
    by_A = (dc * a.Pow(b - 1, inherit=True)).Mul(b, inherit=True)
    by_B = dc * c * (a + (1 - a.Abs().step())).Log()  # a power of 0 doesn't change with B, so 1 stands in for it
    return [g.AddGradient(full.ref, A, B, outputs=2, inherit=True)[side] for side, full in enumerate((by_A, by_B))]


@kernel(split="Y")
def _remainder(X: Flat, Y: Flat, divisor: int, sign_follow_divisor: bool, start: int, stop: int) -> None:
    for i in range(start, stop):
        rest = X[i] % divisor
        Y[i] = rest - divisor if rest and not sign_follow_divisor and (X[i] < 0) != (divisor < 0) else rest


@operator(
    types=INDICES,
    lower=lambda steps, X, Y, divisor, sign_follow_divisor: steps.run(
        _remainder, X, Y, divisor, sign_follow_divisor, cost=20 * X.size
    ),
    inplace={"Y": "X"},
    any_layout=True,
    gradient=no_gradient,
    samples=[
        Sample(integers((3, 7), -20, 20), divisor=3),
        Sample(integers((3, 7), -20, 20), divisor=-4, sign_follow_divisor=1),
        Refused(np.array([1], np.int32), divisor=0, says="divisor"),
    ],
)
def Mod(X: Spec, *, divisor: int, sign_follow_divisor: bool = False) -> Spec:
    """The remainder of X / `divisor`. It has X's sign, or the divisor's with `sign_follow_divisor`."""
    if divisor == 0:
        raise OperatorError("divisor must not be 0")
    if sign_follow_divisor and abs(divisor) > 2 ** (8 * X.dtype.itemsize - 1):
        raise OperatorError(f"the remainders for divisor={divisor} don't fit the type of {X}, {X.dtype}")
    return X.like()


@Mod.in_numpy
def _(X: Array, divisor: int, sign_follow_divisor: bool) -> Any:
    return (np.mod if sign_follow_divisor else np.fmod)(X, divisor)
