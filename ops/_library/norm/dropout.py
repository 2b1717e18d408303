"""Dropout."""

from __future__ import annotations

import numpy as np

from netbrew.ops._cpu import COUNTERS, blocks, first_element, words
from netbrew.ops._ir import moves
from netbrew.ops.kit import (
    BOOLS,
    FLOATS,
    Array,
    Backward,
    Flat,
    GradientError,
    OperatorError,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
    same_shape,
)
from netbrew.ops.vector.simd import LANES, load, store, where


@kernel(split="work")
def _drop(
    X: Flat,
    Y: Flat,
    mask: Flat,
    least: int,
    scale: float,
    seed: int,
    rng_counter: Flat,
    work: int,
    start: int,
    stop: int,
) -> None:
    for counter in range(start * COUNTERS, stop * COUNTERS, LANES):
        at = first_element(counter)
        for bits in words(seed, rng_counter[0], counter):
            keep, left = bits >= least, len(Y) - at
            store(Y, at, where(keep, load(X, at, left) * scale, 0), left)
            store(mask, at, keep, left)
            at += COUNTERS


@kernel(split="dX", rowwise="dY mask -> dX")
def _keep(dY: Flat, mask: Flat, dX: Flat, scale: float, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(dX, i, where(load(mask, i, stop - i), load(dY, i, stop - i) * scale, 0), stop - i)


def _check_ratio(ratio: float) -> None:
    if not 0 <= ratio < 1:
        raise OperatorError(f"ratio must be at least 0 and below 1, not {ratio:g}")


@operator(
    outputs="Y mask?",
    inplace={"Y": "X"},
    any_layout=True,
    constants="mask",
    pure=False,
    samples=[
        Sample((3, 70), outputs=2, ratio=0.3),
        Sample((2, 3, 2, 2), outputs=2, is_test=1),
        Sample((0, 4), outputs=2),
        Refused((3,), ratio=1.0, says="below 1"),
    ],
)
def Dropout(X: Spec, *, ratio: float = 0.5, is_test: bool = False) -> tuple[Spec, Spec]:
    """Sets each element to zero with probability `ratio`, and divides the others, which `mask` marks, by 1 - ratio.

    With `is_test` it keeps every element as it is.
    """
    _check_ratio(ratio)
    return X.like(), X.like(dtype=np.bool_)


@Dropout.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, mask: Tensor, ratio: float, is_test: bool) -> None:
    if is_test:
        moves.copy(steps, X, Y)
        if mask.wanted:
            moves.fill(steps, mask, True)
    else:
        steps.run(
            _drop, X, Y, mask, int(ratio * 2**32), 1 / (1 - ratio), steps.seed, steps.rng_counter(), blocks(Y.size)
        )


def _masked(g: Backward, gradient: Ref, mask: Ref, is_test: bool) -> Ref:
    if mask is None and not is_test:
        raise GradientError("needs its mask for the gradient", "Name a second output.")
    return g.DropoutGrad(gradient, None if is_test else mask, inherit=True)


@Dropout.differentiate
def _(g: Backward, dY: Ref, mask: Ref, is_test: bool) -> Ref:
    return _masked(g, dY, mask, is_test)


@operator(
    outputs="dX",
    types={"dY": FLOATS, "mask": BOOLS},
    inplace={"dX": "dY"},
    any_layout=True,
    gradient=lambda g, ddX, mask, is_test: _masked(g, ddX, mask, is_test),
    samples=[
        Sample((3, 19), lambda rng: rng.random((3, 19)) < 0.5, ratio=0.2),
        Sample((4,), is_test=1),
        Refused((4,), says="mask"),
    ],
)
def DropoutGrad(dY: Spec, mask: Spec | None = None, *, ratio: float = 0.5, is_test: bool = False) -> Spec:
    """The gradient of Dropout."""
    _check_ratio(ratio)
    if is_test:
        return dY.like()
    if mask is None:
        raise OperatorError("needs the mask as its second input, unless is_test is set")
    return same_shape(dY, mask)


@DropoutGrad.lowering
def _(steps: Steps, dY: Tensor, mask: Tensor | None, dX: Tensor, ratio: float, is_test: bool) -> None:
    if is_test:
        moves.copy(steps, dY, dX)
    else:
        steps.run(_keep, dY, mask, dX, 1 / (1 - ratio))


@DropoutGrad.in_numpy
def _(dY: Array, mask: Array, ratio: float, is_test: bool) -> Array:
    return dY if is_test else dY * mask / (1 - ratio)
