"""Products of two matrices, and of two stacks of them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from netbrew.ops._ir import Contraction, Loop, dense_strides
from netbrew.ops._library._bilinear import second_order
from netbrew.ops._schema import broadcast_shapes, is_same, is_zero
from netbrew.ops.kit import (
    FLOATS,
    NUMBERS,
    Array,
    Backward,
    Flat,
    Ref,
    Refused,
    Rows,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    integers,
    kernel,
    operator,
)


class _Stack(NamedTuple):
    """Matrices of `rows` by `columns` under the axes `batch`, which may be stored transposed."""

    batch: Shape
    rows: int
    columns: int
    transposed: bool = False

    @staticmethod
    def of(batch: Shape, stored: tuple[int, int], transposed: bool) -> _Stack:
        return _Stack(batch, *stored).T if transposed else _Stack(batch, *stored)

    @property
    def T(self) -> _Stack:
        return _Stack(self.batch, self.columns, self.rows, not self.transposed)

    @property
    def steps(self) -> tuple[int, int]:
        return (1, self.rows) if self.transposed else (self.columns, 1)

    def batch_steps(self, batch: Shape) -> list[int]:
        """Along the axes of a batch that it is broadcast to: 0 where it repeats."""
        sizes, _, _ = _broadcast(self.batch, batch)
        strides = dense_strides(sizes, self.rows * self.columns)
        return [0 if is_same(size, 1) else stride for size, stride in zip(sizes, strides, strict=True)]


def _broadcast(a: Shape, b: Shape) -> tuple[Shape, Shape, Shape]:
    if (lined_up := broadcast_shapes(a, b)) is None:
        raise ValueError(f"{a} and {b} can't be broadcast together")
    return lined_up


def _multiply(steps: Steps, A: Tensor, a: _Stack, B: Tensor, b: _Stack, C: Tensor, c: _Stack) -> None:
    """C = A B, summed over the batch axes that C lacks."""
    if c.transposed:
        A, a, B, b, c = B, b.T, A, a.T, c.T
    kept, _, shape = _broadcast(c.batch, _broadcast(a.batch, b.batch)[2])
    loops = list(map(Loop, shape, *(stack.batch_steps(shape) for stack in (a, b, c))))
    batch = [loop for loop, size in zip(loops, kept, strict=True) if not is_same(size, 1)]
    summed = [loop for loop, size in zip(loops, kept, strict=True) if is_same(size, 1) and not is_same(loop.size, 1)]
    # Axes that B doesn't have are more rows, which fill the microkernel better.
    rows = [*(loop for loop in batch if is_zero(loop.b)), Loop(a.rows, a=a.steps[0], c=c.steps[0])]
    K = [*summed, Loop(a.columns, a=a.steps[1], b=b.steps[0])]
    columns = Loop(b.columns, b=b.steps[1], c=1)
    steps.add(Contraction(A, B, C, rows, K, columns, [loop for loop in batch if not is_zero(loop.b)]))


@kernel(split="C")
def _integer_rows(A: Flat, B: Flat, C: Rows, loops: Rows, start: int, stop: int) -> None:
    """The matrix product of plain integers.

    Each loop is a size, a step in A and a step in B: over the columns, K, and then what counts C's rows.
    """
    for row in range(start, stop):
        rest, a, b = row, 0, 0
        for axis in range(2, len(loops)):
            rest, index = divmod(rest, loops[axis, 0])
            a, b = a + index * loops[axis, 1], b + index * loops[axis, 2]
        C[row] = 0
        for k in range(loops[1, 0]):
            factor, first = A[a + k * loops[1, 1]], b + k * loops[1, 2]
            for column in range(loops[0, 0]):
                C[row, column] += factor * B[first + column * loops[0, 2]]


def _multiply_integers(steps: Steps, A: Tensor, a: _Stack, B: Tensor, b: _Stack, C: Tensor, c: _Stack) -> None:
    """C = A B, exactly, and so without the float microkernel."""
    if C.size:
        batch = list(zip(c.batch, a.batch_steps(c.batch), b.batch_steps(c.batch), strict=True))
        loops = [(b.columns, 0, b.steps[1]), (a.columns, a.steps[1], b.steps[0]), (a.rows, a.steps[0], 0), *batch[::-1]]
        steps.run(_integer_rows, A, B, C.reshape(-1, c.columns), loops, cost=C.size * a.columns)


def _result(A: Spec, a: _Stack, B: Spec, b: _Stack) -> _Stack:
    if a.columns != b.rows:
        raise ShapeError(f"{A} gives rows of {a.columns}, but {B} gives columns of {b.rows}")
    try:
        return _Stack(_broadcast(a.batch, b.batch)[2], a.rows, b.columns)
    except ValueError:
        raise ShapeError(f"the batch axes of {A} and {B} don't match") from None


def _matrix(X: Spec, axis: int, name: str, transposed: bool) -> _Stack:
    return _Stack.of((), X.fold(X.axis(axis, name)), transposed)


@operator(
    roles={"A B": "operand"},
    samples=[
        Sample((7, 19), (19, 21)),
        Sample((4, 3), (4, 9), trans_a=1),
        Sample((3, 4), (9, 4), trans_b=1),
        Sample((2, 2, 3), (5, 1, 4), trans_a=1, trans_b=1, axis_a=2, axis_b=-1),
        Sample((3, 0), (0, 2)),
        Refused((2, 3), (4, 5), says="gives rows of 3"),
    ],
)
def MatMul(
    A: Spec,
    B: Spec,
    like: Spec | None = None,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    axis_a: int = 1,
    axis_b: int = 1,
    axis_like: int = 1,
) -> Spec:
    """A times B, each folded into a matrix at its axis and then perhaps transposed.

    Gradients pass `like`, whose shape the result takes; `axis_like` says where that folds.
    """
    c = _result(A, _matrix(A, axis_a, "axis_a", trans_a), B, _matrix(B, axis_b, "axis_b", trans_b))
    if like is None:
        return A.like((c.rows, c.columns))
    like.require_size(c.rows * c.columns, f"to hold the product of {A} and {B}")
    return like.like()


@MatMul.lowering
def _(steps: Steps, A: Tensor, B: Tensor, Y: Tensor, trans_a: bool, trans_b: bool, axis_a: int, axis_b: int) -> None:
    a, b = _matrix(A, axis_a, "axis_a", trans_a), _matrix(B, axis_b, "axis_b", trans_b)
    _multiply(steps, A, a, B, b, Y, _result(A, a, B, b))


@MatMul.in_numpy
def _(A: Array, B: Array, like: Array | None, trans_a: bool, trans_b: bool, axis_a: int, axis_b: int) -> Array:
    a, b = A.reshape(Spec.of(A).fold(axis_a)), B.reshape(Spec.of(B).fold(axis_b))
    product: Array = (a.T if trans_a else a) @ (b.T if trans_b else b)
    return product if like is None else product.reshape(like.shape)


class _Factor(NamedTuple):
    ref: Ref
    transposed: bool
    axis: int = 1

    @property
    def T(self) -> _Factor:
        return self._replace(transposed=not self.transposed)


def _gradient_factors(a: _Factor, b: _Factor, dy: _Factor) -> tuple[tuple[_Factor, _Factor], ...]:
    """The two factors of the gradient of A, as it is stored, and those of B's."""
    return (b, dy.T) if a.transposed else (dy, b.T), (dy.T, a) if b.transposed else (a.T, dy)


@MatMul.differentiate
def _(
    g: Backward, A: Ref, B: Ref, dY: Ref, trans_a: bool, trans_b: bool, axis_a: int, axis_b: int, axis_like: int
) -> list[Ref]:
    a, b = _Factor(A, trans_a, axis_a), _Factor(B, trans_b, axis_b)
    factors = _gradient_factors(a, b, _Factor(dY, False, axis_like))
    return [
        g.MatMul(
            *(x.ref, y.ref, own.ref),
            trans_a=x.transposed,
            trans_b=y.transposed,
            axis_a=x.axis,
            axis_b=y.axis,
            axis_like=None if own.axis == 1 else own.axis,
        )
        for own, (x, y) in zip((a, b), factors, strict=True)
    ]


def _stacks(A: Spec, B: Spec, trans_a: bool, trans_b: bool) -> tuple[_Stack, _Stack, _Stack]:
    """A, B and their product as stacks of matrices. A vector is one row of A, or one column of B."""
    a = _Stack((), 1, A.size) if A.ndim == 1 else _Stack.of(A.shape[:-2], (A.shape[-2], A.shape[-1]), trans_a)
    b = _Stack((), B.size, 1) if B.ndim == 1 else _Stack.of(B.shape[:-2], (B.shape[-2], B.shape[-1]), trans_b)
    return a, b, _result(A, a, B, b)


@operator(
    types=NUMBERS,
    roles={"A B": "operand"},
    samples=[
        Sample((2, 7, 5), (2, 5, 19)),
        Sample((2, 2, 4, 3), (2, 2, 5, 4), trans_a=1, trans_b=1),
        Sample((2, 1, 3, 4), (3, 5, 4), trans_b=1, broadcast=1),
        Sample((4, 3), (2, 4, 5), trans_a=1, broadcast=1),
        Sample((4,), (2, 4, 3), broadcast=1),
        Sample((2, 3, 4), (4,), broadcast=1),
        Sample((4,), (4,), broadcast=1),
        Sample((0, 3, 4), (4, 2), broadcast=1),
        Sample(integers((2, 1, 4, 3), -9, 9), integers((3, 5, 4), -9, 9), trans_a=1, trans_b=1, broadcast=1),
        Refused((2, 3, 4), (1, 4, 5), says="broadcast=1"),
        Refused((2, 3, 4), (3, 4, 5), broadcast=1, says="batch axes"),
    ],
)
def BatchMatMul(
    A: Spec, B: Spec, *, trans_a: bool = False, trans_b: bool = False, broadcast: bool = False, strict: bool = False
) -> Spec:
    """Products of the matrices in the last two axes. With `broadcast`, the other axes broadcast as in NumPy's matmul.

    Gradients set `strict`, which refuses vectors and unequal ranks.
    """
    A.require_rank(1)
    B.require_rank(1)
    if strict and not A.ndim == B.ndim > 1:
        raise ShapeError(
            f"{A} and {B} differ in rank, or are vectors", "Such a product has a gradient with broadcast=1."
        )
    a, b, c = _stacks(A, B, trans_a, trans_b)
    if not broadcast and min(A.ndim, B.ndim) > 1 and not math.prod(a.batch) == math.prod(b.batch) == math.prod(c.batch):
        raise ShapeError(f"the batch axes of {A} and {B} differ", "Pass broadcast=1 to repeat one of them.")
    return A.like((*c.batch, *[c.rows] * (A.ndim > 1), *[c.columns] * (B.ndim > 1)) or (1,))


@BatchMatMul.lowering
def _(steps: Steps, A: Tensor, B: Tensor, Y: Tensor, trans_a: bool, trans_b: bool) -> None:
    a, b, c = _stacks(A, B, trans_a, trans_b)
    (_multiply if Y.dtype.kind == "f" else _multiply_integers)(steps, A, a, B, b, Y, c)


@BatchMatMul.in_numpy
def _(A: Array, B: Array, trans_a: bool, trans_b: bool) -> Array:
    return np.atleast_1d((A.swapaxes(-1, -2) if trans_a else A) @ (B.swapaxes(-1, -2) if trans_b else B))


# Caffe2 can't differentiate a broadcasting product, so this operator is netbrew's own.
BatchMatMulGradient = gradient_operator(BatchMatMul, reads="A B dY", writes="dA dB", types=FLOATS)


@BatchMatMul.differentiate
def _(g: Backward, A: Ref, B: Ref, dY: Ref, trans_a: bool, trans_b: bool, broadcast: bool) -> list[Ref]:
    if broadcast:
        return list(g.BatchMatMulGradient(A, B, dY, outputs=2, inherit=True))
    factors = _gradient_factors(_Factor(A, trans_a), _Factor(B, trans_b), _Factor(dY, False))
    return [g.BatchMatMul(x.ref, y.ref, trans_a=x.transposed, trans_b=y.transposed, strict=1) for x, y in factors]


@BatchMatMulGradient.lowering
def _(steps: Steps, A: Tensor, B: Tensor, dY: Tensor, dA: Tensor, dB: Tensor, trans_a: bool, trans_b: bool) -> None:
    a, b, c = _stacks(A, B, trans_a, trans_b)
    if dA.wanted:
        _multiply(steps, dY, c, B, b.T, dA, a)
    if dB.wanted:
        _multiply(steps, A, a.T, dY, c, dB, b)


@BatchMatMulGradient.differentiate
def _(g: Backward, A: Ref, B: Ref, dY: Ref, ddA: Ref = None, ddB: Ref = None) -> tuple[Ref, Ref, Ref]:
    return second_order(
        g,
        lambda a, b, _: g.BatchMatMul(a, b, inherit=True),
        lambda a, b: g.BatchMatMulGradient(a, b, dY, outputs=2, inherit=True),
        (A, B),
        (ddA, ddB, None),
    )
