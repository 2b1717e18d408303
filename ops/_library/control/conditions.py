"""Questions about tensors, to branch on or to stop at."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops.kit import (
    ANY,
    BOOLS,
    INDICES,
    Fault,
    Flat,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    kernel,
    no_gradient,
    operator,
)


@kernel(fault="{note} is false at position {0}")
def _all_true(X: Flat) -> Fault:
    for i in range(len(X)):
        if not X[i]:
            return i, 0
    return None


@operator(
    outputs="",
    types=BOOLS + INDICES,
    pure=False,
    gradient=no_gradient,
    samples=[
        Sample(integers((3, 19), 1, 9), outputs=0),
        Refused(np.array([True, False]), outputs=0, error_msg="too small", says="too small"),
        Refused(np.array([1, 1, 0], np.int32), outputs=0, says="position 2"),
    ],
)
def Assert(X: Spec, *, error_msg: str = "") -> None:
    """Stops the run, with `error_msg`, if any element of X is false or zero."""


@Assert.lowering
def _(steps: Steps, X: Tensor, error_msg: str) -> None:
    steps.run(_all_true, X.bits, note=f"{error_msg}: {X}" if error_msg else str(X))


def _write_answer(steps: Steps, Y: Tensor) -> None:
    moves.copy(steps, Y.values(), Y)


@operator(
    types=ANY,
    lower=_write_answer,
    gradient=no_gradient,
    reference=lambda X: np.array(X.size == 0),
    samples=[Sample((2, 0)), Sample(()), Sample(np.array([b"ale"], object))],
)
def IsEmpty(X: Spec) -> Spec:
    """Whether X has no elements, as one bool."""
    return Spec.of(np.array(X.size == 0))


@operator(
    types={},
    lower=_write_answer,
    gradient=no_gradient,
    reference=lambda X, Xs: np.array(any(each.size for each in (X, *Xs))),
    samples=[Sample((2, 0)), Sample((3,)), Sample((0,), integers((2,), 0, 9))],
)
def HasElements(X: Spec, *Xs: Spec) -> Spec:
    """Whether any input has an element, as one bool."""
    return Spec.of(np.array(any(each.size > 0 for each in (X, *Xs))))
