"""Comparisons, operators on truth values and bits, and choosing by a condition."""

from __future__ import annotations

import functools

import numpy as np

from netbrew.ops._families.elementwise.arithmetic import binary
from netbrew.ops._families.elementwise.broadcast import Pairwise
from netbrew.ops._families.elementwise.lanewise import Lanewise
from netbrew.ops._families.elementwise.pointwise import unary
from netbrew.ops.kit import (
    ANY,
    BOOLS,
    INDICES,
    NUMBERS,
    Array,
    Backward,
    Flat,
    Options,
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
from netbrew.ops.vector.simd import LANES, load, store, where

_bools = functools.partial(integers, low=0, high=2, dtype=bool)

_COMPARED = [
    Sample(integers((2, 3, 2, 3), 0, 3, np.float32), integers((3,), 0, 3, np.float32), broadcast=1, axis=1),
    Sample(np.float32([[np.nan], [-np.inf], [0]]), np.float32([np.nan, -0.0, 1])),
]
for _name, _sign, _test, _in_numpy in (
    ("EQ", "==", lambda a, b: a == b, np.equal),
    ("NE", "!=", lambda a, b: a != b, np.not_equal),
    ("LT", "<", lambda a, b: a < b, np.less),
    ("LE", "<=", lambda a, b: a <= b, np.less_equal),
    ("GT", ">", lambda a, b: a > b, np.greater),
    ("GE", ">=", lambda a, b: a >= b, np.greater_equal),
):
    _options: Options = {"types": NUMBERS + BOOLS, "gradient": no_gradient, "samples": _COMPARED}
    binary(_name, f"A {_sign} B, as bools.", Pairwise(_name, _test), _in_numpy, bool, **_options)

_TRUTHS = [Sample(_bools((2, 19)), _bools((19,))), Refused((3,), (3,), says="bool")]
_BITS = [Sample(integers((2, 19), -99, 99), integers((2,), -99, 99), broadcast=1, axis=0), *_TRUTHS]
for _name, _join, _in_numpy in (
    ("And", lambda a, b: a & b, np.bitwise_and),
    ("Or", lambda a, b: a | b, np.bitwise_or),
    ("Xor", lambda a, b: a ^ b, np.bitwise_xor),
):
    _loop, _doc = Pairwise(_name, _join), f"A {_name.lower()} B"
    binary(_name, f"{_doc}, of bools.", _loop, _in_numpy, types=BOOLS, gradient=no_gradient, samples=_TRUTHS)
    _options = {"types": INDICES + BOOLS, "gradient": no_gradient, "samples": _BITS}
    binary(f"Bitwise{_name}", f"{_doc}, bit by bit.", _loop, _in_numpy, **_options)

unary("Not", "The opposite of each bool.", lambda x: ~x, reference=np.logical_not, types=BOOLS, domain=_bools)

_IS_NAN = Lanewise("IsNaN", lambda x: x != x)


@operator(
    lower=lambda steps, X, Y: _IS_NAN.run(steps, [X], Y),
    any_layout=True,
    gradient=no_gradient,
    reference=lambda X: np.isnan(X).astype(np.uint8),
    samples=[Sample(np.float32([1, np.nan, np.inf] * 6)), Sample((0,))],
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


_CHOICE: Options = {
    "types": {"condition": BOOLS, "A B": ANY},
    "lower": _choose,
    "inplace": {"Y": "A B"},
    "any_layout": True,
    "gradient": _share_out,
    "reference": _chosen,
}


@operator(
    samples=[
        Sample(_bools((2, 3, 2, 3)), (2, 3, 2, 3), (2, 3, 2, 3)),
        Sample(_bools((4,)), (4, 17), (4, 17), broadcast_on_rows=1),
        Sample(np.array([True, False]), np.array([b"a", b"b"], object), np.array([b"", b"c"], object)),
        Refused(_bools((4,)), (4, 2), (4, 2), says="condition"),
    ],
    **_CHOICE,
)
def Where(condition: Spec, A: Spec, B: Spec, *, broadcast_on_rows: bool = False) -> Spec:
    """A where the condition holds, and B elsewhere. With `broadcast_on_rows`, there is one condition for each row."""
    if broadcast_on_rows:
        A.require_rank(1)
    condition.require_shape(A.shape[:1] if broadcast_on_rows else A.shape, f"to match {A}")
    return same_shape(A, B)


@operator(samples=[Sample(_bools((4,)), (4, 3, 2), (4, 3, 2)), Sample(_bools((0,)), (0, 2), (0, 2))], **_CHOICE)
def Conditional(condition: Spec, A: Spec, B: Spec) -> Spec:
    """The rows of A for which the condition holds, and those of B for the others."""
    result: Spec = Where.rule(condition, A, B, broadcast_on_rows=True)
    return result
