"""Sums over the devices of one process. Every device is the CPU."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.elementwise.folds import sum_into
from netbrew.ops.kit import FLOATS, OperatorError, Refused, Sample, Spec, Steps, Tensor, dtypes, operator, same_shape


@operator(
    outputs="Y *Ys",
    types=(*FLOATS, *dtypes("float16")),
    gradient=lambda g, Xs, dY, dYs: [g.Sum(dY, *dYs)] * (1 + len(Xs)),
    reference=lambda X, Xs: [np.sum([X, *Xs], axis=0)] * (1 + len(Xs)),
    samples=[
        Sample((2, 19), (2, 19), (2, 19), outputs=3),
        Sample((3,)),
        Refused((2,), (3,), outputs=2, says="same shape"),
        Refused((2,), (2,), says="an output for each"),
    ],
)
def NCCLAllreduce(X: Spec, *Xs: Spec, num_outputs: int) -> list[Spec]:
    """The sum of the inputs, in each of as many outputs. It stays within this process, and needs no NCCL."""
    if num_outputs != 1 + len(Xs):
        raise OperatorError(f"needs an output for each of its {1 + len(Xs)} inputs, but has {num_outputs}")
    return [same_shape(X, *Xs)] * num_outputs


@NCCLAllreduce.lowering
def _(steps: Steps, X: Tensor, Xs: list[Tensor], Y: Tensor, Ys: list[Tensor]) -> None:
    sum_into(steps, X, Xs, Y)
    for other in Ys:
        moves.copy(steps, Y, other)
