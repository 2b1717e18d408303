"""Local response normalisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netbrew.ops._library.norm.channels import Order, channel_count
from netbrew.ops.kit import (
    Array,
    Flat,
    OperatorError,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    inline,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, Vec, load, store, where
from netbrew.ops.vector.vmath import exp, log

_BLOCK = 1024  # about this many elements, in whole pixels, go through the kernels' stages together


@dataclass(frozen=True)
class Response:
    """The arguments of LRN and of its gradient."""

    size: int
    alpha: float = 0.0
    beta: float = 0.0
    bias: float = 1.0
    order: Order = "NCHW"

    def __post_init__(self) -> None:
        if self.size < 1:
            raise OperatorError(f"size must be at least 1, not {self.size}")
        if not (self.alpha >= 0 and self.bias >= 0):
            raise OperatorError(f"alpha and bias must be 0 or more, not {self.alpha} and {self.bias}")


class _Blocks(NamedTuple):
    channels: int
    below: int  # the neighbours on each side of a channel
    above: int
    length: int


@operator(
    outputs="Y scale?",
    images="X Y scale",
    inplace={"Y": "X"},
    constants="scale",
    samples=[
        Sample((2, 5, 3, 2), size=3, alpha=2.0, beta=0.75, bias=2.0, outputs=2),
        Sample((1, 2, 2, 19), size=4, alpha=0.5, beta=0.5, order="NHWC"),
        Sample((2, 2, 1, 3), size=7, alpha=0.5, beta=1.0),
        Sample((0, 3, 2, 2), size=3, alpha=0.5, beta=1.0),
        Refused((1, 3, 2, 2), size=0, says="at least 1"),
    ],
)
def LRN(X: Spec, *, response: Response) -> list[Spec]:
    """Divides X by `scale` to the power `beta`. No gradient flows through the output `scale`.

    That is `bias` plus `alpha / size` times the sum of squares over `size` adjacent channels. An even `size` has
    one more above the channel than below it.
    """
    channel_count(X, response.order)
    return [X.like(), X.like()]


@LRN.in_numpy
def _(X: Array, response: Response) -> list[Array]:
    axis = 1 if response.order == "NCHW" else -1
    numbers = np.arange(X.shape[axis])
    away = numbers[:, None] - numbers
    is_near = (-response.size < 2 * away) & (2 * away <= response.size)
    squares = np.moveaxis(np.moveaxis(X**2, axis, -1) @ is_near, -1, axis)
    scale = response.bias + response.alpha / response.size * squares
    return [X * scale**-response.beta, scale]


@LRN.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, scale: Tensor, response: Response) -> None:
    if X.size:
        steps.run(_lrn, X, Y, scale if scale.wanted else None, *_arguments(steps, X, response, 1), cost=16 * X.size)


LRNGradient = gradient_operator(LRN, "X Y dY", "dX", images="X Y dY dX", inplace={"dX": "dY"})


@LRNGradient.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, dY: Tensor, dX: Tensor, response: Response) -> None:
    if X.size and dX.wanted:
        steps.run(_lrn_gradient, X, Y, dY, dX, *_arguments(steps, X, response, 2), cost=24 * X.size)


def _arguments(steps: Steps, X: Tensor, response: Response, lines: int) -> tuple[object, ...]:
    """What both kernels take after their tensors. Each thread gets `lines` of scratch, with a margin on both sides."""
    channels = channel_count(X, response.order)
    below, above = min((response.size - 1) // 2, channels), min(response.size // 2, channels)
    blocks = _Blocks(channels, below, above, -(-_BLOCK // channels) * channels)
    scratch = steps.scratch((steps.threads * lines, blocks.length + 2 * blocks.above + 2 * LANES), X.dtype)
    numbers = np.arange(blocks.length + LANES, dtype=np.int32) % channels
    count = -(-X.size // blocks.length)
    return scratch, numbers, blocks, response.alpha / response.size, response.beta, response.bias, count


@inline
def _neighbourhood(scratch: Rows, at: int, channel: Vec, channels: int, below: int, above: int) -> Vec:
    """The sum over the nearby channels of the same pixel."""
    result = load(scratch, at, LANES)
    for away in range(1, below + 1):
        result += where(channel >= away, load(scratch, at - away, LANES), 0)
    for away in range(1, above + 1):
        result += where(channel < channels - away, load(scratch, at + away, LANES), 0)
    return result


@inline
def _square(X: Flat, begin: int, length: int, scratch: Rows, at: int) -> None:
    for i in range(0, length, LANES):
        x = load(X, begin + i, length - i)
        store(scratch, at + i, x * x, LANES)


@inline
def _damped(x: Vec, scale: Vec, beta: float) -> Vec:
    return x * exp(-beta * log(scale)) if beta else x


@kernel(split="count")
def _lrn(
    X: Flat,
    Y: Flat,
    scale: Flat,
    scratch: Rows,
    numbers: Flat,
    blocks: _Blocks,
    gain: float,
    beta: float,
    bias: float,
    count: int,
    start: int,
    stop: int,
    thread: int,
) -> None:
    channels, below, above, _ = blocks
    squares = thread * scratch.shape[1] + above
    for block in range(start, stop):
        begin = block * blocks.length
        length = min(blocks.length, len(X) - begin)
        _square(X, begin, length, scratch, squares)
        for i in range(0, length, LANES):
            s = bias + gain * _neighbourhood(scratch, squares + i, load(numbers, i, LANES), channels, below, above)
            store(Y, begin + i, _damped(load(X, begin + i, length - i), s, beta), length - i)
            if len(scale):
                store(scale, begin + i, s, length - i)


@kernel(split="count")
def _lrn_gradient(
    X: Flat,
    Y: Flat,
    dY: Flat,
    dX: Flat,
    scratch: Rows,
    numbers: Flat,
    blocks: _Blocks,
    gain: float,
    beta: float,
    bias: float,
    count: int,
    start: int,
    stop: int,
    thread: int,
) -> None:
    channels, below, above, _ = blocks
    squares = 2 * thread * scratch.shape[1] + above
    ratios = squares + scratch.shape[1]
    for block in range(start, stop):
        begin = block * blocks.length
        length = min(blocks.length, len(X) - begin)
        _square(X, begin, length, scratch, squares)
        for i in range(0, length, LANES):
            s = bias + gain * _neighbourhood(scratch, squares + i, load(numbers, i, LANES), channels, below, above)
            dy = load(dY, begin + i, length - i)
            store(scratch, ratios + i, dy * load(Y, begin + i, length - i) / s, LANES)
            store(dX, begin + i, _damped(dy, s, beta), length - i)
        for i in range(0, length, LANES):
            nearby = _neighbourhood(scratch, ratios + i, load(numbers, i, LANES), channels, above, below)
            through_scale = 2 * gain * beta * load(X, begin + i, length - i) * nearby
            store(dX, begin + i, load(dX, begin + i, length - i) - through_scale, length - i)
