"""Add, Sub, Mul and Div, which broadcast, and their gradient operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._families.elementwise.broadcast import (
    Broadcasting,
    Pairwise,
    lined_up,
    unbroadcast,
    written_in_frame,
)
from netbrew.ops._families.elementwise.lanewise import Function, Lanewise
from netbrew.ops._families.shape.known import carrying
from netbrew.ops.kit import (
    NUMBERS,
    Array,
    Backward,
    Fault,
    Flat,
    Operator,
    Options,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    integers,
    kernel,
    operator,
    positive,
)
from netbrew.ops.vector.simd import quotient

BROADCASTS = (
    "A and B broadcast as in NumPy. With `broadcast=1` the result is like A, and B lines up with it from `axis` on, or "
    "from the axis whose letter in `order` is `axis_str`."
)
FAST_PATH = "allow_broadcast_fastpath"


def binary(
    name: str, doc: str, loop: Pairwise, in_numpy: Function, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Operator:
    """An operator on two tensors that broadcast. The result has their type, unless `dtype` is given."""

    def rule(A: Spec, B: Spec, *, rule: Broadcasting) -> Spec:
        C = A.like(rule.shapes(A, B)[2], dtype)
        return C if dtype else carrying(C, in_numpy, A, B)

    defaults: Options = {
        "outputs": "C",
        "types": NUMBERS,
        "lower": loop.broadcast,
        "inplace": {} if dtype else {"C": "A B"},
        "any_layout": True,
        "ignores": FAST_PATH,
        "reference": lambda A, B, rule: in_numpy(A, rule.stretched(A, B)),
    }
    return operator(name, f"{doc} {BROADCASTS}", **defaults | options)(rule)


def _samples(*more: Sample) -> Sequence[Sample]:
    return [
        Sample((2, 19), positive((2, 19))),
        Sample((2, 3, 2, 2), positive((3,)), broadcast=1, axis=1),
        Sample((2, 2, 2, 3), positive((3,)), broadcast=1, axis_str="C", order="NHWC"),
        Sample((3, 1, 2), positive((2, 3, 2, 1))),
        Sample((), positive((3,))),
        Sample((0, 3), positive((3,))),
        Sample(integers((2, 19), -20, 20), integers((2, 1), -4, 0)),
        Refused((2, 3), (2,), says="can't be broadcast"),
        Refused((2, 3), (3,), broadcast=1, axis=0, says="from axis 0"),
        *more,
    ]


def _divided(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


ADD = Pairwise("Add", lambda a, b: a + b)
SUBTRACT = Pairwise("Sub", lambda a, b: a - b)
MULTIPLY = Pairwise("Mul", lambda a, b: a * b)
_DIVIDE = Pairwise("Div", quotient, cost=2)
_NEGATE = Lanewise("negate", lambda x: -x)
_NEGATED_QUOTIENT = Lanewise("negated_quotient", lambda a, b: -quotient(a, b))

Add = binary("Add", "A + B.", ADD, np.add, samples=_samples())
Sub = binary("Sub", "A - B.", SUBTRACT, np.subtract, samples=_samples())
Mul = binary("Mul", "A times B.", MULTIPLY, np.multiply, samples=_samples())
Div = binary(
    "Div",
    "A / B. Integers round towards zero, and dividing them by zero is an error.",
    _DIVIDE,
    _divided,
    samples=_samples(Refused(np.array([1, 2], np.int32), np.array([1, 0], np.int32), says="by zero")),
)


@Div.lowering
def _(steps: Steps, A: Tensor, B: Tensor, C: Tensor, rule: Broadcasting) -> None:
    if B.dtype.kind == "i" and C.size:
        steps.run(_no_zeros, B)
    _DIVIDE.broadcast(steps, A, B, C, rule)


@kernel(split="B", fault="{B} holds 0, and integers can't be divided by zero")
def _no_zeros(B: Flat, start: int, stop: int) -> Fault:
    for i in range(start, stop):
        if B[i] == 0:
            return 0, i
    return None


def _gradient(forward: Operator, by_A: Function, by_B: Function, reads: str = "dC A B") -> Operator:
    """`by_A` and `by_B` get dC, then A, B and C lined up with it, and last the sums that they are to write."""

    def lower(steps: Steps, dC: Tensor, A: Tensor, B: Tensor, rule: Broadcasting, **named: Any) -> None:
        a, b, _ = rule.shapes(A, B)
        operands = lined_up(steps, A, a, dC), lined_up(steps, B, b, dC), named.get("C")
        for target, shape, write in (named["dB"], b, by_B), (named["dA"], a, by_A):  # dA may overwrite dC
            if target.wanted:
                with written_in_frame(steps, target, shape, dC) as sums:
                    write(steps, dC, *operands, sums)

    return gradient_operator(
        forward, reads, "dA dB", lower=lower, inplace={"dA": "dC"}, any_layout=True, ignores=FAST_PATH
    )


def _summed(steps: Steps, dC: Tensor, A: Tensor, B: Tensor, C: Tensor | None, sums: Tensor) -> None:
    unbroadcast(steps, dC, sums)


def _negated(steps: Steps, dC: Tensor, A: Tensor, B: Tensor, C: Tensor | None, sums: Tensor) -> None:
    if sums.size != dC.size:
        unbroadcast(steps, dC, sums)
        dC = sums
    _NEGATE.run(steps, [dC], sums)


def _by_divisor(steps: Steps, dC: Tensor, A: Tensor, B: Tensor, C: Tensor | None, sums: Tensor) -> None:
    if C is None:
        C = steps.scratch(dC.stored.shape, dC.dtype)
        _DIVIDE.run(steps, A, B, C)
    MULTIPLY.summed(steps, dC, C.stored, sums)
    _NEGATED_QUOTIENT.run(steps, [sums, B], sums)


AddGradient = _gradient(Add, _summed, _summed)
SubGradient = _gradient(Sub, _summed, _negated)
MulGradient = _gradient(
    Mul,
    lambda steps, dC, A, B, C, sums: MULTIPLY.summed(steps, dC, B, sums),
    lambda steps, dC, A, B, C, sums: MULTIPLY.summed(steps, dC, A, sums),
)
DivGradient = _gradient(
    Div, lambda steps, dC, A, B, C, sums: _DIVIDE.summed(steps, dC, B, sums), _by_divisor, reads="dC A B C?"
)


@AddGradient.differentiate
def _(g: Backward, ddA: Ref, ddB: Ref) -> Ref:
    return g.Add(ddA, ddB, inherit=True)


@SubGradient.differentiate
def _(g: Backward, ddA: Ref, ddB: Ref) -> Ref:
    return g.Sub(ddA, ddB, inherit=True)


@MulGradient.differentiate
def _(g: Backward, dC: Ref, A: Ref, B: Ref, ddA: Ref, ddB: Ref) -> list[Ref]:
    by_dC = g.Sum(g.Mul(ddA, B, inherit=True), g.Mul(A, ddB, inherit=True))
    return [by_dC, *g.MulGradient(dC, ddA, ddB, outputs=2, inherit=True)]


@DivGradient.differentiate
def _(g: Backward, dC: Ref, A: Ref, B: Ref, ddA: Ref, ddB: Ref) -> list[Ref]:
    # C only saves a division, so what would flow to it goes straight on to A and B.
    C, change = g.Div(A, B, inherit=True), g.Negative(g.Div(ddB, B))
    by_dC = g.Sum(g.Div(ddA, B, inherit=True), g.Mul(C, change, inherit=True))
    by_A, through_C = g.DivGradient(g.Mul(dC, change, inherit=True), A, B, C, outputs=2, inherit=True)
    _, direct = g.DivGradient(dC, A, B, by_dC, outputs=2, inherit=True)
    return [by_dC, by_A, g.Sum(direct, through_C)]
