"""Sum, Mean, Max and Min of any number of tensors of one shape."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from netbrew.ops._cpu import Function, Lanewise, attains, larger, smaller
from netbrew.ops._ir import moves
from netbrew.ops._library.elementwise.cast import cast
from netbrew.ops._library.shape.known import carrying
from netbrew.ops._schema import greatest, least
from netbrew.ops.kit import (
    BFLOAT16,
    NUMBERS,
    PLAIN,
    Backward,
    GradientOp,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    operator,
    same_shape,
    uniform,
)
from netbrew.ops.vector.simd import Vec, convert, where

# For two tensors, three, and so on.
_ADD = (
    Lanewise("Sum", lambda a, b: a + b),
    Lanewise("Sum", lambda a, b, c: a + b + c),
    Lanewise("Sum", lambda a, b, c, d: a + b + c + d),
)
_OR = (Lanewise("Sum", lambda a, b: a | b),)
_DIVIDE = Lanewise("Mean", lambda x, count: x / count, scalars=1)
_COUNT_TIES = Lanewise("count_ties", lambda x, extreme, ties: ties + convert(attains(x, extreme), ties))
_SHARE = Lanewise("ExtremeGradient", lambda x, extreme, ties, dy: where(attains(x, extreme), dy / ties, 0))

_folding = functools.partial(operator, inplace={"Y": "X more"}, any_layout=True)
_SAMPLES = [
    Sample((2, 3, 2, 3), (2, 3, 2, 3)),
    Sample(*[(5,)] * 6),
    Sample((3,)),
    Sample((0, 2), (0, 2)),
    Refused((2, 3), (3, 2), says="same shape"),
]


def _fold(steps: Steps, loops: Sequence[Lanewise], sources: list[Tensor], Y: Tensor) -> None:
    """Combine the sources, several in a pass.

    Only the last pass writes Y, so that it may take the place of any source.
    """
    most = len(loops) + 1
    partial = steps.scratch((Y.size,), Y.dtype) if len(sources) > most else Y
    while len(sources) > most:
        loops[-1].run(steps, sources[:most], partial)
        sources = [partial, *sources[most:]]
    if len(sources) == 1:
        moves.copy(steps, sources[0], Y)
    else:
        loops[len(sources) - 2].run(steps, sources, Y)


@_folding(
    types=PLAIN,  # gradients of any type add up here
    gradient=lambda g, more, dY: [dY] * (1 + len(more)),
    reference=lambda X, more: sum(more, X),
    samples=[*_SAMPLES, Sample(*[integers((19,), -9, 9)] * 3), Sample(*[uniform((19,), -9, 9, np.float16)] * 2)],
)
def Sum(X: Spec, *more: Spec) -> Spec:
    """The sum of tensors of one shape."""
    return same_shape(X, *more)


@Sum.lowering
def sum_into(steps: Steps, X: Tensor, more: list[Tensor], Y: Tensor) -> None:
    if Y.dtype not in (np.float16, BFLOAT16):
        _fold(steps, _OR if Y.dtype == bool else _ADD, [X, *more], Y)
        return
    total, term = (steps.scratch((Y.size,), np.float32) for _ in range(2))
    cast(steps, X, total)
    for source in more:
        cast(steps, source, term)
        _ADD[0].run(steps, [total, term], total)
    cast(steps, total, Y)


@_folding(
    gradient=lambda g, more, dY: g.MeanGradient(dY, outputs=1 + len(more)),
    reference=lambda X, more: np.mean([X, *more], axis=0),
    samples=_SAMPLES,
)
def Mean(X: Spec, *more: Spec) -> Spec:
    """The mean of tensors of one shape."""
    return same_shape(X, *more)


@Mean.lowering
def _(steps: Steps, X: Tensor, more: list[Tensor], Y: Tensor) -> None:
    _fold(steps, _ADD, [X, *more], Y)
    _DIVIDE.run(steps, [Y], Y, 1 + len(more))


@operator(outputs="*dXs", any_layout=True, gradient=lambda g, ddXs: g.Mean(*ddXs))
def MeanGradient(dY: Spec, *, num_outputs: int) -> list[Spec]:
    """The gradient of Mean."""
    return [dY.like()] * num_outputs


@MeanGradient.lowering
def _(steps: Steps, dY: Tensor, dXs: list[Tensor]) -> None:
    for dX in dXs:
        if dX.wanted:
            _DIVIDE.run(steps, [dY], dX, len(dXs))


def _extreme(name: str, adjective: str, choose: Function, in_numpy: Function, on_sizes: Function) -> None:
    def share_of_two(x: Vec, other: Vec, dy: Vec) -> Vec:
        extreme = choose(x, other)
        return where(attains(x, extreme), where(attains(other, extreme), 0.5 * dy, dy), 0)

    gradient = f"{name}Gradient"
    loop, of_two = Lanewise(name, choose), Lanewise(gradient, share_of_two)

    @_folding(
        name,
        f"The {adjective} of tensors of one shape, element by element. Elements that tie share the gradient.",
        types=NUMBERS,
        lower=lambda steps, X, more, Y: _fold(steps, [loop], [X, *more], Y),
        gradient=GradientOp("Y dY X more", "dX dmore"),
        reference=lambda X, more: in_numpy([X, *more], axis=0),
        samples=_SAMPLES,
    )
    def forward(X: Spec, *more: Spec) -> Spec:
        Y, fold = same_shape(X, *more), lambda *sizes: functools.reduce(on_sizes, sizes)
        return carrying(Y, lambda *values: in_numpy(values, axis=0), X, *more, on_sizes=fold)

    @operator(gradient, f"The gradient of {name}.", outputs="dX *dmore", any_layout=True)
    def backward(Y: Spec, dY: Spec, X: Spec, *more: Spec) -> list[Spec]:
        return [same_shape(Y, dY, X, *more)] * (1 + len(more))

    @backward.lowering
    def _(steps: Steps, dY: Tensor, X: Tensor, more: list[Tensor], dX: Tensor, dmore: list[Tensor]) -> None:
        Xs = [X, *more]
        wanted = [(index, each) for index, each in enumerate((dX, *dmore)) if each.wanted]
        if len(Xs) == 2:  # the usual case needs no passes to find the extreme and to count
            for index, each in wanted:
                of_two.run(steps, [Xs[index], Xs[1 - index], dY], each)
            return
        extreme, ties = (steps.scratch((dY.size,), dY.dtype) for _ in range(2))
        _fold(steps, [loop], Xs, extreme)
        moves.fill(steps, ties, 0)
        for each in Xs:
            _COUNT_TIES.run(steps, [each, extreme, ties], ties)
        for index, each in wanted:
            _SHARE.run(steps, [Xs[index], extreme, ties, dY], each)

    @backward.differentiate
    def _(g: Backward, Y: Ref, dY: Ref, X: Ref, more: list[Ref], ddX: Ref, ddmore: list[Ref]) -> list[Ref | None]:
        shares = g.emit(gradient, Y, g.filled(dY, 1), X, *more, outputs=1 + len(ddmore))
        return [None, g.Sum(*map(g.Mul, shares if ddmore else [shares], (ddX, *ddmore)))]


_extreme("Max", "largest", larger, np.max, greatest)
_extreme("Min", "smallest", smaller, np.min, least)
