"""Add, Sub, Mul and Div, which broadcast, and their gradient operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar, Unpack

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._cpu import Function, Lanewise
from netbrew.ops._library.elementwise.broadcast import (
    Broadcasting,
    Pairwise,
    lined_up,
    unbroadcast,
    written_in_frame,
)
from netbrew.ops._library.shape.known import carrying
from netbrew.ops.kit import (
    NUMBERS,
    Array,
    Backward,
    Fault,
    Flat,
    GradientOp,
    Operator,
    OperatorError,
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

T = TypeVar("T")

BROADCASTS = (
    "A and B broadcast as in NumPy. With `broadcast=1` the result is like A, and B lines up with it from `axis` on, or "
    "from the axis whose letter in `order` is `axis_str`."
)
FAST_PATH = "allow_broadcast_fastpath"


def _quotient(a: int, b: int) -> int:
    """Rounded towards zero."""
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


def binary(
    name: str, doc: str, loop: Pairwise, in_numpy: Function, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Operator:
    """An operator on two tensors that broadcast. The result has their type, unless `dtype` is given."""

    def rule(A: Spec, B: Spec, *, rule: Broadcasting) -> Spec:
        C = A.like(rule.shapes(A, B)[2], dtype)
        if dtype or (name == "Div" and B.value is not None and not all(B.value.flat)):  # that is the kernel's to report
            return C
        return carrying(C, in_numpy, A, B, on_sizes=_quotient if name == "Div" else None)

    defaults: Options = {
        "outputs": "C",
        "types": NUMBERS,
        "lower": loop.broadcast,
        "inplace": {} if dtype else {"C": "A B"},
        "any_layout": True,
        "ignores": FAST_PATH,
        "reference": lambda A, B, rule: in_numpy(A, rule.broadcast_to(A, B)),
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
        require_divisors(steps, B, str(B))
    _DIVIDE.broadcast(steps, A, B, C, rule)


def require_divisors(steps: Steps, B: Tensor, name: str) -> None:
    """Fail the run if one of these integers is 0."""
    steps.run(_no_zeros, B, note=name)


@kernel(split="B", fault="{note} holds 0, and integers can't be divided by zero")
def _no_zeros(B: Flat, start: int, stop: int) -> Fault:
    for i in range(start, stop):
        if B[i] == 0:
            return 0, i
    return None


def _lowering(by_A: Function, by_B: Function) -> Function:
    """The lowering of a binary operator's gradient.

    `by_A` and `by_B` get dC, then A, B and C lined up with it, and last the sums that they are to write.
    """

    def lower(
        steps: Steps,
        dC: Tensor,
        A: Tensor,
        B: Tensor,
        dA: Tensor,
        dB: Tensor,
        rule: Broadcasting,
        C: Tensor | None = None,
    ) -> None:
        a, b, _ = rule.shapes(A, B)
        operands = lined_up(steps, A, a, dC), lined_up(steps, B, b, dC), C
        for target, shape, write in (dB, b, by_B), (dA, a, by_A):  # dA may overwrite dC
            if target.wanted:
                with written_in_frame(steps, target, shape, dC) as sums:
                    write(steps, dC, *operands, sums)

    return lower


def _gradient(forward: Operator, by_A: Function, by_B: Function) -> Operator:
    return gradient_operator(
        forward,
        "dC A B",
        "dA dB",
        lower=_lowering(by_A, by_B),
        inplace={"dA": "dC"},
        any_layout=True,
        ignores=FAST_PATH,
    )


def _summed(steps: Steps, dC: Tensor, A: Tensor, B: Tensor, C: Tensor | None, sums: Tensor) -> None:
    unbroadcast(steps, dC, sums)


def _negated(steps: Steps, dC: Tensor, A: Tensor, B: Tensor, C: Tensor | None, sums: Tensor) -> None:
    if sums.size != dC.size:
        unbroadcast(steps, dC, sums)
        dC = sums
    _NEGATE.run(steps, [dC], sums)


def _by_divisor(steps: Steps, dC: Tensor, A: Tensor, B: Tensor, C: Tensor, sums: Tensor) -> None:
    MULTIPLY.summed(steps, dC, C.stored, sums)
    _NEGATED_QUOTIENT.run(steps, [sums, B], sums)


AddGradient = _gradient(Add, _summed, _summed)
SubGradient = _gradient(Sub, _summed, _negated)
MulGradient = _gradient(
    Mul,
    lambda steps, dC, A, B, C, sums: MULTIPLY.summed(steps, dC, B, sums),
    lambda steps, dC, A, B, C, sums: MULTIPLY.summed(steps, dC, A, sums),
)
_lower_quotient = _lowering(lambda steps, dC, A, B, C, sums: _DIVIDE.summed(steps, dC, B, sums), _by_divisor)
Div.gradient = GradientOp(reads="dC A B C", writes="dA dB")


def _in_order(inputs: Sequence[T]) -> Sequence[T]:
    """DivGradient's dC, A, B and C. The older form lacks A, which had C's shape, and only that is of use."""
    if len(inputs) not in (3, 4):
        raise OperatorError(f"takes 4 inputs (dC, A, B, C), or 3 (B, C, dC), but has {len(inputs)}")
    return inputs if len(inputs) == 4 else [inputs[2], inputs[1], inputs[0], inputs[1]]


@operator(
    outputs="dA dB",
    types=NUMBERS,
    inplace={"dA": "inputs[0]"},
    any_layout=True,
    ignores=FAST_PATH,
    samples=[
        Sample(positive((3,)), (2, 3), (2, 3)),
        Sample(positive((2, 3, 2, 2)), (2, 3, 2, 2), (2, 3, 2, 2)),
        Sample(positive((2,)), (2, 3), (2, 3), broadcast=1, axis=0),
        Refused((3,), (3,), says="or 3 (B, C, dC)"),
    ],
)
def DivGradient(*inputs: Spec, rule: Broadcasting) -> list[Spec]:
    """The gradient of Div, from dC, A, B and C. Older nets give B, C and dC."""
    dC, A, B, C = _in_order(inputs)
    for given in dC, C:
        given.require_shape(rule.shapes(A, B)[2], "to match the output of Div")
    return [A.like(), B.like()]


@DivGradient.lowering
def _(steps: Steps, inputs: list[Tensor], dA: Tensor, dB: Tensor, rule: Broadcasting) -> None:
    dC, A, B, C = _in_order(inputs)
    _lower_quotient(steps, dC, A, B, dA, dB, rule, C)


@DivGradient.in_numpy
def _(inputs: list[Array], rule: Broadcasting) -> list[Array]:
    dC, A, B, C = _in_order(inputs)
    shapes, slopes = rule.shapes(Spec.of(A), Spec.of(B)), (dC, -dC * C)
    return [
        np.sum(slope / B.reshape(shapes[1]), tuple(np.flatnonzero(np.equal(shape, 1)))).reshape(like.shape)
        for slope, shape, like in zip(slopes, shapes, (A, B), strict=False)
    ]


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
def _(g: Backward, inputs: list[Ref], ddA: Ref, ddB: Ref) -> list[Ref]:
    dC, A, B, C = _in_order(inputs)
    change = g.Negative(g.Div(ddB, B))
    by_dC = g.Sum(g.Div(ddA, B, inherit=True), g.Mul(C, change, inherit=True))
    _, by_B = g.DivGradient(dC, A, B, by_dC, outputs=2, inherit=True)
    by_C = g.Mul(dC, change, inherit=True)
    return [by_dC, None, by_B, by_C] if len(inputs) == 4 else [by_B, by_C, by_dC]
