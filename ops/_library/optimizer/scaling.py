"""Scaling a gradient or a learning rate by norms."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._cpu import SUM_OF_SQUARES, reduce_to
from netbrew.ops.kit import (
    FLOATS,
    Array,
    Double,
    Flat,
    OperatorError,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
    positive,
)
from netbrew.ops.vector.simd import LANES, load, store


@kernel
def _trust_ratio(squares: Flat, wd: Flat, trust: Flat, lr_max: Flat, offset: Double, lr_min: Double, Y: Flat) -> None:
    param_norm, grad_norm = math.sqrt(squares[0]), math.sqrt(squares[1])
    ratio = trust[0] / (grad_norm / param_norm + wd[0] + offset) if param_norm > 0 else 1.0
    Y[0] = max(min(ratio, lr_max[0]), lr_min)


@operator(
    types={"param grad": FLOATS, "wd trust lr_max": FLOATS},
    samples=[
        Sample((3, 19), (3, 19), positive((1,)), positive((1,)), positive((1,))),
        Sample((5000,), (5000,), positive(()), positive(()), np.array([9], np.float32), offset=0.1),
        Sample(np.zeros(3, np.float32), (3,), positive((1,)), positive((1,)), positive((1,)), lr_min=0.9),
        Refused((3,), (4,), (1,), (1,), (1,), says="3 elements"),
    ],
)
def Lars(
    param: Spec, grad: Spec, wd: Spec, trust: Spec, lr_max: Spec, *, offset: float = 0.5, lr_min: float = 0.02
) -> Spec:
    """A layer's factor for the learning rate: `trust / (|grad| / |param| + wd + offset)`, from `lr_min` to `lr_max`.

    For a parameter of zeros, the factor before those limits is 1.
    """
    grad.require_size(param.size, f"to match {param}")
    for number in wd, trust, lr_max:
        number.require_size(1)
    return param.like((1,))


@Lars.lowering
def _(
    steps: Steps, param: Tensor, grad: Tensor, wd: Tensor, trust: Tensor, lr_max: Tensor, Y: Tensor,
    offset: float, lr_min: float,
) -> None:  # fmt: skip
    squares = steps.scratch((2,), param.dtype)
    for index, tensor in enumerate((param, grad)):
        reduce_to(steps, SUM_OF_SQUARES, tensor.reshape(tensor.size), squares[index], (1,))
    steps.run(_trust_ratio, squares, wd, trust, lr_max, offset, lr_min, Y)


@Lars.in_numpy
def _(param: Array, grad: Array, wd: Array, trust: Array, lr_max: Array, offset: float, lr_min: float) -> Array:
    ratio = trust / (np.linalg.norm(grad) / np.linalg.norm(param) + wd + offset) if param.any() else 1
    return np.reshape(np.maximum(np.minimum(ratio, lr_max), lr_min), 1)


@kernel(split="Y")
def _clip(X: Flat, norm: Flat, factor: Flat, threshold: float, Y: Flat, start: int, stop: int) -> None:
    limit = threshold * factor[0] if len(factor) else threshold
    scale = limit / norm[0] if norm[0] > limit else 1.0
    for i in range(start, stop, LANES):
        store(Y, i, load(X, i, stop - i) * scale, stop - i)


@operator(
    types={"X": FLOATS, "norm factor": FLOATS},
    kernel=_clip,
    inplace={"Y": "X"},
    reference=lambda X, norm, factor, threshold: (
        X * limit / norm.item() if norm > (limit := threshold * (1 if factor is None else factor.item())) else X
    ),
    samples=[
        Sample((3, 19), positive((1,)), threshold=0.25),
        Sample((4,), positive(()), threshold=5),
        Sample((4,), positive(()), positive((1,)), threshold=0.1),
        Refused((4,), (1,), threshold=0, says="positive"),
    ],
)
def ClipTensorByScaling(X: Spec, norm: Spec, factor: Spec | None = None, *, threshold: float) -> Spec:
    """`X * threshold / norm` if `norm` is above `threshold`, and otherwise `X`. `factor` scales the threshold."""
    if not threshold > 0:
        raise OperatorError(f"threshold must be positive, but is {threshold}")
    for number in filter(None, (norm, factor)):
        number.require_size(1)
    return X.like()
