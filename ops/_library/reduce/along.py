"""Reductions along chosen axes: ReduceSum and its kin, RowwiseMax, ColwiseMax and SumReduceLike."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from netbrew.ops._library.elementwise.broadcast import OlderBroadcasting
from netbrew.ops._library.reduce.statistics import L1, L2, MAX, MEAN, MIN, SUM, Statistic, again
from netbrew.ops.kit import (
    FLOATS,
    NUMBERS,
    Array,
    Backward,
    Ref,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    Types,
    gradient_operator,
    integers,
    operator,
)

_SAMPLES = (
    Sample((2, 3, 19), axes=[1]),
    Sample((2, 3, 2, 5), axes=[-1, 1], keepdims=0),
    Sample((3, 23)),
    Sample((0, 3), axes=[1]),
    Refused((2, 3), axes=[2], says="axes=2 is out of range"),
)


def _chosen(X: Spec, axes: Sequence[int]) -> set[int]:
    return {X.axis(axis, "axes") for axis in axes} or set(range(X.ndim))


def kept_shape(X: Spec, axes: Sequence[int]) -> Shape:
    chosen = _chosen(X, axes)
    return tuple(1 if axis in chosen else size for axis, size in enumerate(X.shape))


def reduced(X: Spec, axes: Sequence[int], keepdims: bool) -> Spec:
    chosen = _chosen(X, axes)
    return X.like(kept_shape(X, axes) if keepdims else (n for axis, n in enumerate(X.shape) if axis not in chosen))


def _reduce(name: str, statistic: Statistic, types: Types, in_numpy: Callable[..., Array], what: str) -> None:
    @operator(
        name,
        f"{what} over `axes`, or over all axes if none are given. With `keepdims`, they remain with size 1.",
        types=types,
        any_layout=True,
        ignores="allow_broadcast_fastpath",
        reference=lambda X, axes, keepdims: in_numpy(X, axis=axes or None, keepdims=keepdims).astype(X.dtype),
        samples=[*_SAMPLES, *[Sample(integers((3, 19), -9, 9), axes=[1])] * (types == NUMBERS)],
    )
    def forward(X: Spec, *, axes: tuple[int, ...] = (), keepdims: bool = True) -> Spec:
        return reduced(X, axes, keepdims)

    @forward.lowering
    def _(steps: Steps, X: Tensor, Y: Tensor, axes: tuple[int, ...]) -> None:
        statistic.lower(steps, X, Y, Y.stored.shape if X.channels_last else kept_shape(X, axes))

    def lower(steps: Steps, dY: Tensor, X: Tensor, Y: Tensor, dX: Tensor, axes: tuple[int, ...]) -> None:
        statistic.lower_gradient(steps, X, Y, dY, dX, kept_shape(X, axes))

    def second_order(g: Backward, dY: Ref, X: Ref, Y: Ref, ddX: Ref) -> list[Ref]:
        product = g.Mul(ddX, again(g, g.filled(dY, 1), X, Y))
        found = [g.ReduceSum(product, inherit=True)]
        if statistic is L2:  # dX = dY * X / Y; the other slopes are piecewise constant
            found += again(g, dY, ddX, Y), g.Negative(g.ReduceSum(again(g, dY, product, Y), inherit=True))
        return found

    gradient_operator(
        forward, "dY X Y", "dX", types=FLOATS, ignores=forward.ignores, lower=lower, gradient=second_order
    )


_reduce("ReduceSum", SUM, NUMBERS, np.sum, "The sum")
_reduce("ReduceMean", MEAN, NUMBERS, np.mean, "The mean, which for integers rounds towards zero,")
_reduce("ReduceMax", MAX, NUMBERS, np.max, "The largest element")
_reduce("ReduceMin", MIN, NUMBERS, np.min, "The smallest element")
_reduce("ReduceL1", L1, FLOATS, lambda X, **over: np.sum(abs(X), **over), "The sum of magnitudes")
_reduce("ReduceL2", L2, FLOATS, lambda X, **over: np.sqrt(np.sum(X * X, **over)), "The root of the sum of squares")


def _matrix_max(name: str, axis: int, what: str) -> None:
    @operator(
        name,
        f"The largest element in each {what} of a batch of matrices.",
        reference=lambda X: X.max(axis),
        samples=[Sample((2, 3, 19)), Sample((0, 2, 3)), Refused((2, 3), says="rank 3")],
    )
    def forward(X: Spec) -> Spec:
        X.require_rank(3, 3)
        return X.like(X.shape[:axis] + X.shape[axis + 1 :])

    def lower(steps: Steps, X: Tensor, dY: Tensor, dX: Tensor) -> None:
        MAX.lower_gradient(steps, X, None, dY, dX, kept_shape(X, [axis]))

    def second_order(g: Backward, X: Ref, Y: Ref, dY: Ref, ddX: Ref) -> list[Ref]:
        return [None, None, g.ReduceSum(g.Mul(ddX, again(g, X, Y, g.filled(dY, 1))), axes=[axis], keepdims=0)]

    forward.lower = lambda steps, X, Y: MAX.lower(steps, X, Y, kept_shape(X, [axis]))
    gradient_operator(forward, "X Y dY", "dX", lower=lower, gradient=second_order)


_matrix_max("RowwiseMax", 2, "row")
_matrix_max("ColwiseMax", 1, "column")


@operator(
    types={"A": NUMBERS},
    samples=[
        Sample((2, 3, 19), (19,)),
        Sample((2, 3, 4, 5), (3, 1), axis=1),
        Sample((2, 3, 2, 2), (3,), axis_str="C"),
        Sample((2, 3), (1, 1, 1)),
        Sample((0, 3), (3,)),
        Refused((2, 3), (2,), says="must match"),
    ],
)
def SumReduceLike(A: Spec, B: Spec, *, rule: OlderBroadcasting) -> Spec:
    """Sums A down to B's shape, which undoes a broadcast.

    B lines up with A's last axes, or starts at `axis`, or at the letter `axis_str` of `order`.
    """
    if B.dtype.kind == "V":
        raise ShapeError(f"{B} must be a tensor")
    rule.within(A, B)
    return A.like(B.shape)


@SumReduceLike.in_numpy
def _(A: Array, B: Array, rule: OlderBroadcasting) -> Array:
    summed = tuple(index for index, size in enumerate(rule.within(Spec.of(A), Spec.of(B))) if size == 1)
    return np.reshape(A.sum(summed, A.dtype), B.shape)


@SumReduceLike.lowering
def _(steps: Steps, A: Tensor, B: Tensor, Y: Tensor, rule: OlderBroadcasting) -> None:
    SUM.lower(steps, A, Y, rule.within(A, B))


@gradient_operator(
    SumReduceLike, "dY A B", "dA", types={"A": FLOATS}, gradient=lambda g, B, ddA: g.SumReduceLike(ddA, B, inherit=True)
).lowering
def _(steps: Steps, dY: Tensor, A: Tensor, dA: Tensor, rule: OlderBroadcasting) -> None:
    SUM.lower_gradient(steps, A, None, dY, dA, rule.within(A, dY))
