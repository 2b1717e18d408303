"""WeightedSum, which is also the step of plain SGD."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.elementwise.arithmetic import MULTIPLY
from netbrew.ops._library.elementwise.broadcast import lined_up
from netbrew.ops.kit import (
    Backward,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, load, store


def _check_pairs(pairs: Sequence[Spec], like: Spec | None = None) -> None:
    if not pairs or len(pairs) % 2:
        raise OperatorError(f"takes pairs of a tensor and its weight, but has {len(pairs)} inputs for them")
    like = like or pairs[0]
    for X, weight in zip(pairs[::2], pairs[1::2], strict=True):
        X.require_size(like.size, f"to match {like}")
        weight.require_size(1, "to be a weight")


@operator(
    inplace={"Y": "pairs"},
    any_layout=True,
    reference=lambda pairs: sum(
        X.reshape(pairs[0].shape) * weight.item() for X, weight in zip(pairs[::2], pairs[1::2], strict=True)
    ),
    samples=[
        Sample((2, 3, 2, 3), (1,), (2, 3, 2, 3), (1,), grad_on_w=1),
        Sample((5,), (), (5,), (1,), (5,), (1,), (5,), (1,), grad_on_w=1),
        Sample((3,), (1,), grad_on_w=1),
        Sample((0, 2), (1,), (0, 2), (1,)),
        Refused((3,), (3,), says="to be a weight"),
        Refused((3,), (1,), (3,), says="pairs"),
    ],
)
def WeightedSum(*pairs: Spec, grad_on_w: bool = False) -> Spec:
    """X0 * w0 + X1 * w1 + ..., for the inputs X0, w0, X1, w1, ... The weights get gradients only with `grad_on_w`."""
    _check_pairs(pairs)
    return pairs[0].like()


@kernel(split="Y", rowwise="A B -> Y")
def _add_weighted(A: Flat, a_weight: Flat, B: Flat, b_weight: Flat, Y: Flat, start: int, stop: int) -> None:
    a, b = a_weight[0], b_weight[0]
    for i in range(start, stop, LANES):
        store(Y, i, load(A, i, stop - i) * a + load(B, i, stop - i) * b, stop - i)


@WeightedSum.lowering
def _(steps: Steps, pairs: list[Tensor], Y: Tensor) -> None:
    first, *others = ((_stored_like(steps, X, Y), weight) for X, weight in zip(pairs[::2], pairs[1::2], strict=True))
    if not others:
        _scale(steps, *first, Y)
        return
    so_far: tuple[Tensor, object] = first
    partial = steps.scratch((Y.size,), Y.dtype) if len(others) > 1 else Y  # Y may be any of the inputs
    for other in others[:-1]:
        steps.run(_add_weighted, *so_far, *other, partial)
        so_far = partial, np.ones(1, Y.dtype)
    steps.run(_add_weighted, *so_far, *others[-1], Y)


def _stored_like(steps: Steps, X: Tensor, Y: Tensor) -> Tensor:
    """X, whose size alone must be Y's, with its elements stored in Y's order."""
    if X.shape == Y.shape:
        return X
    if X.channels_last:
        X, stored = steps.scratch(X.shape, X.dtype), X
        moves.relayout(steps, stored, X)
    return lined_up(steps, X.reshape(*Y.shape), Y.shape, Y)


def _scale(steps: Steps, X: Tensor, weight: Tensor, Y: Tensor) -> None:
    MULTIPLY.run(steps, X.reshape(-1), weight.reshape(1), Y.reshape(-1))


@WeightedSum.differentiate
def _(g: Backward, pairs: list[Ref], dY: Ref, grad_on_w: bool) -> list[Ref | None]:
    return _gradients(g, dY, pairs, grad_on_w)


def _gradients(g: Backward, dY: Ref, pairs: list[Ref], grad_on_w: bool) -> list[Ref | None]:
    count = len(pairs) // 2
    found = g.WeightedSumGradient(dY, *pairs, outputs=count * (1 + grad_on_w), inherit=True)
    found = found if isinstance(found, list) else [found]
    return _interleaved(found[:count], found[count:])


def _interleaved(tensors: Sequence[Ref], weights: Sequence[Ref]) -> list[Ref | None]:
    return list(itertools.chain.from_iterable(itertools.zip_longest(tensors, weights)))


@operator(outputs="*gradients")
def WeightedSumGradient(dY: Spec, *pairs: Spec, grad_on_w: bool = False) -> list[Spec]:
    """The gradient of WeightedSum: those of the tensors, and after them, with `grad_on_w`, those of the weights."""
    _check_pairs(pairs, dY)
    return [spec.like() for spec in pairs[::2] + pairs[1::2] * grad_on_w]


@WeightedSumGradient.lowering
def _(steps: Steps, dY: Tensor, pairs: list[Tensor], gradients: list[Tensor]) -> None:
    for weight, dX in zip(pairs[1::2], gradients, strict=False):
        if dX.wanted:
            _scale(steps, dY, weight, dX)
    for X, dw in zip(pairs[::2], gradients[len(pairs) // 2 :], strict=False):
        if dw.wanted:
            MULTIPLY.summed(steps, dY.reshape(-1), X.reshape(-1), dw.reshape(1))


@WeightedSumGradient.differentiate
def _(g: Backward, dY: Ref, pairs: list[Ref], dgradients: list[Ref], grad_on_w: bool) -> list[Ref | None]:
    ddXs, ddws = dgradients[: len(pairs) // 2], dgradients[len(pairs) // 2 :]
    through_dXs = _interleaved(ddXs, pairs[1::2])
    if not grad_on_w:
        return [g.WeightedSum(*through_dXs)]
    by_dY = g.WeightedSum(*through_dXs, *_interleaved(pairs[::2], ddws), inherit=True)
    return [by_dY, *_gradients(g, dY, _interleaved(ddXs, ddws), grad_on_w)]
