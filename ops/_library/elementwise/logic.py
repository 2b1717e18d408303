"""Comparisons, operators on truth values and bits, and choosing by a condition."""

from __future__ import annotations

import functools

import numpy as np

from netbrew.ops._cpu import Function, Lanewise
from netbrew.ops._library.elementwise.arithmetic import binary
from netbrew.ops._library.elementwise.broadcast import Pairwise
from netbrew.ops._library.elementwise.pointwise import unary
from netbrew.ops.kit import (
    ANY,
    BOOLS,
    INDICES,
    NUMBERS,
    Array,
    Backward,
    Flat,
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
    same_shape,
)
from netbrew.ops.vector.simd import LANES, Vec, load, splat, store, where

_bools = functools.partial(integers, low=0, high=2, dtype=bool)

_LESS, _EQUAL, _GREATER, _UNORDERED = 1, 2, 4, 8
_BOTH, _ONE = 1, 2


def _compare(a: Vec, b: Vec, accepted: int) -> Vec:
    outcome = where(a < b, _LESS, where(a == b, _EQUAL, where(a > b, _GREATER, splat(_UNORDERED, np.int32))))
    return (outcome & accepted) != 0


def _join(a: Vec, b: Vec, accepted: int) -> Vec:
    return a & b if accepted == _BOTH else a ^ b if accepted == _ONE else a | b


_COMPARE, _JOIN = Pairwise("compare", _compare), Pairwise("join", _join)


def _comparison(name: str, sign: str, accepted: int, in_numpy: Function) -> None:
    samples = [
        Sample(integers((2, 3, 2, 3), 0, 3, np.float32), integers((3,), 0, 3, np.float32), broadcast=1, axis=1),
        Sample(np.array([[np.nan], [-np.inf], [0]], np.float32), np.array([np.nan, -0.0, 1], np.float32)),
        Sample(_bools((19,)), _bools((19,))),
    ]
    doc, loop = f"A {sign} B, as bools.", _COMPARE.variant(accepted)
    binary(name, doc, loop, in_numpy, bool, types=NUMBERS + BOOLS, gradient=no_gradient, samples=samples)


def _connective(name: str, accepted: int, in_numpy: Function) -> None:
    doc, loop = f"A {name.lower()} B", _JOIN.variant(accepted)
    define = functools.partial(binary, loop=loop, in_numpy=in_numpy, gradient=no_gradient)
    truths = [Sample(_bools((2, 19)), _bools((19,))), Refused((3,), (3,), says="bool")]
    bits = [Sample(integers((2, 19), -99, 99), integers((2,), -99, 99), broadcast=1, axis=0), *truths]
    define(name, f"{doc}, of bools.", types=BOOLS, samples=truths)
    define(f"Bitwise{name}", f"{doc}, bit by bit.", types=INDICES + BOOLS, samples=bits)


_comparison("EQ", "==", _EQUAL, np.equal)
_comparison("NE", "!=", _LESS | _GREATER | _UNORDERED, np.not_equal)
_comparison("LT", "<", _LESS, np.less)
_comparison("LE", "<=", _LESS | _EQUAL, np.less_equal)
_comparison("GT", ">", _GREATER, np.greater)
_comparison("GE", ">=", _GREATER | _EQUAL, np.greater_equal)
_connective("And", _BOTH, np.bitwise_and)
_connective("Or", _BOTH | _ONE, np.bitwise_or)
_connective("Xor", _ONE, np.bitwise_xor)
unary("Not", "The opposite of each bool.", lambda x: ~x, reference=np.logical_not, types=BOOLS, domain=_bools)

_IS_NAN = Lanewise("IsNaN", lambda x: x != x)


@operator(
    lower=lambda steps, X, Y: _IS_NAN.run(steps, [X], Y),
    any_layout=True,
    gradient=no_gradient,
    reference=lambda X: np.isnan(X).astype(np.uint8),
    samples=[Sample(np.array([1, np.nan, np.inf] * 6, np.float32)), Sample((0,))],
)
def IsNaN(X: Spec) -> Spec:
    """1 where X is NaN and 0 elsewhere, as uint8."""
    return X.like(dtype=np.uint8)


_CHOOSE = Lanewise("Where", lambda condition, a, b: where(condition, a, b))


@kernel(split="Y")
def _choose_rows(condition: Flat, A: Flat, B: Flat, Y: Flat, start: int, stop: int) -> None:
    width = len(Y) // len(condition)
    for row in range(start // width, -(-stop // width)):
        source, end = A if condition[row] else B, min(stop, (row + 1) * width)
        for i in range(max(start, row * width), end, LANES):
            store(Y, i, load(source, i, end - i), end - i)


def _choose(steps: Steps, condition: Tensor, A: Tensor, B: Tensor, Y: Tensor) -> None:
    if condition.size == Y.size:
        _CHOOSE.run(steps, [condition, A.bits, B.bits], Y.bits)
    else:
        steps.run(_choose_rows, condition, A.bits, B.bits, Y.bits)


def _share_out(g: Backward, condition: Ref, dY: Ref) -> list[Ref | None]:
    zeros = g.filled(dY, 0)
    return [None, *(g.emit(g.forward.type, condition, *pair, inherit=True) for pair in ((dY, zeros), (zeros, dY)))]


def _chosen(condition: Array, A: Array, B: Array) -> Array:
    return np.where(condition.T, A.T, B.T).T


_choosing = functools.partial(
    operator,
    types={"condition": BOOLS, "A B": ANY},
    lower=_choose,
    inplace={"Y": "A B"},
    any_layout=True,
    gradient=_share_out,
    reference=_chosen,
)


@_choosing(
    samples=[
        Sample(_bools((2, 3, 2, 3)), (2, 3, 2, 3), (2, 3, 2, 3)),
        Sample(_bools((4,)), (4, 17), (4, 17), broadcast_on_rows=1),
        Sample(np.array([True, False]), np.array([b"a", b"b"], object), np.array([b"", b"c"], object)),
        Refused(_bools((4,)), (4, 2), (4, 2), says="condition"),
    ],
)
def Where(condition: Spec, A: Spec, B: Spec, *, broadcast_on_rows: bool = False) -> Spec:
    """A where the condition holds, and B elsewhere. With `broadcast_on_rows`, there is one condition for each row."""
    if broadcast_on_rows:
        A.require_rank(1)
    condition.require_shape(A.shape[:1] if broadcast_on_rows else A.shape, f"to match {A}")
    return same_shape(A, B)


@_choosing(samples=[Sample(_bools((4,)), (4, 3, 2), (4, 3, 2)), Sample(_bools((0,)), (0, 2), (0, 2))])
def Conditional(condition: Spec, A: Spec, B: Spec) -> Spec:
    """The rows of A for which the condition holds, and those of B for the others."""
    result: Spec = Where.rule(condition, A, B, broadcast_on_rows=True)
    return result
