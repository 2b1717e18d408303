"""SinusoidPositionEncoding, which tells attention where in its sequence each element is."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops.kit import (
    INDICES,
    Array,
    Double,
    Flat,
    OperatorError,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    integers,
    kernel,
    no_gradient,
    operator,
)


@kernel(split="Y")
def _encode(positions: Flat, Y: Rows, alpha: Double, amplitude: Double, start: int, stop: int) -> None:
    size = Y.shape[1]
    for row in range(start, stop):
        for i in range(size):
            angle = positions[row] * alpha ** (-i / size)
            Y[row, i] = amplitude * (math.cos(angle) if i % 2 else math.sin(angle))


@operator(
    types=INDICES,
    gradient=no_gradient,
    samples=[
        Sample(integers((4, 3), 0, 50), embedding_size=7, alpha=100, amplitude=0.5),
        Sample(integers((0, 2), 0, 9, np.int64)),
        Refused(np.array([[1]]), alpha=0, says="alpha must be positive"),
    ],
)
def SinusoidPositionEncoding(
    positions: Spec, *, embedding_size: int = 100, alpha: float = 10000.0, amplitude: float = 1.0
) -> Spec:
    """A float32 vector for each position `p`, whose element `i` is `amplitude * sin(p / alpha ** (i / size))`.

    The odd elements have the cosine instead. `size` is `embedding_size`.
    """
    if not alpha > 0:
        raise OperatorError(f"alpha must be positive, not {alpha}")
    return Spec((*positions.shape, embedding_size), np.float32)


@SinusoidPositionEncoding.lowering
def _(steps: Steps, positions: Tensor, Y: Tensor, embedding_size: int, alpha: float, amplitude: float) -> None:
    steps.run(_encode, positions, Y.reshape(positions.size, embedding_size), alpha, amplitude, cost=100 * Y.size)


@SinusoidPositionEncoding.in_numpy
def _(positions: Array, embedding_size: int, alpha: float, amplitude: float) -> Array:
    i = np.arange(embedding_size)
    encoded: Array = amplitude * np.sin(positions[..., None] / alpha ** (i / embedding_size) + i % 2 * np.pi / 2)
    return encoded
