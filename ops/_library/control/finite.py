"""Stopping a run at a NaN or an infinity."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops.kit import (
    ANY,
    Fault,
    Flat,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    is_float,
    kernel,
    no_gradient,
    operator,
)


@kernel(split="bits", fault="{note} holds a NaN or an infinity at position {0}")
def _all_finite(bits: Flat, exponent: int, start: int, stop: int) -> Fault:
    """Find a NaN or an infinity. Those two have every bit of the exponent set, in floats of any width."""
    good = True
    for i in range(start, stop):  # with no exit, this loop vectorises
        good &= np.int64(bits[i]) & exponent != exponent
    for i in range(start, start if good else stop):
        if np.int64(bits[i]) & exponent == exponent:
            return i, 0
    return None


def _check_finite(steps: Steps, X: Tensor) -> None:
    if is_float(X.dtype):
        exponent = int(np.array(np.inf, X.dtype).view(f"i{X.dtype.itemsize}"))
        steps.run(_all_finite, X.bits, exponent, note=str(X))


@operator(
    outputs="",
    types={},
    lower=_check_finite,
    pure=False,
    gradient=no_gradient,
    samples=[
        Sample((3, 19), outputs=0),
        Sample(integers((3,), 0, 9), outputs=0),
        Refused(np.array([1, np.inf]), outputs=0, says="infinity at position 1"),
    ],
)
def EnforceFinite(X: Spec) -> None:
    """Stops the run if X holds a NaN or an infinity. Anything but a tensor of floats passes."""


@operator(
    types={"X": ANY},
    inplace={"Y": "X"},
    pure=False,
    gradient=lambda g, dY: g.NanCheck(dY),
    reference=lambda X: X,
    samples=[Sample((3, 19)), Sample((0, 2), (3,)), Refused(np.array([0, np.nan]), says="NaN")],
)
def NanCheck(X: Spec, *others: Spec) -> Spec:
    """X as it is, but a NaN or an infinity in it, or in its gradient, stops the run. Other inputs are ignored."""
    return X.like()


@NanCheck.lowering
def _(steps: Steps, X: Tensor, Y: Tensor) -> None:
    _check_finite(steps, X)
    moves.copy(steps, X, Y)
