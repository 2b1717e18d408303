"""Quantized convolutions, and transposed ones, as products that read their windows straight from the image."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from netbrew.ops._cpu import IntegerContraction, Operand, Rounding
from netbrew.ops._ir import Loop
from netbrew.ops._library.conv.sliding import Convolution, axis_phases
from netbrew.ops._library.int8 import _depthwise
from netbrew.ops._library.int8._levels import levels
from netbrew.ops.kit import Steps, Tensor


class _Walk(NamedTuple):
    """Along one axis, the n-th of the `outputs` reads the input `first + n * stride + k * gap` for its k-th tap."""

    outputs: range
    taps: range
    first: int
    stride: int
    gap: int

    @property
    def last(self) -> int:
        return self.first + (len(self.outputs) - 1) * self.stride + (len(self.taps) - 1) * self.gap


def convolve(steps: Steps, conv: Convolution, X: Tensor, W: Tensor, Y: Tensor, rounding: Rounding) -> None:
    g, w, (channels, units) = conv.geometry, conv.filter_strides(W), conv.group_sizes
    if conv.is_depthwise and _depthwise.suits(g):
        _depthwise.convolve(steps, g, X, W, Y, rounding)
        return
    axes = zip(g.output, g.kernel, g.before, g.stride, g.dilation, strict=True)
    walks = [[_Walk(range(size), range(taps), -before, stride, gap)] for size, taps, before, stride, gap in axes]
    loops = Loop(channels, 1, w.channels), Loop(units, b=w.units), Loop(conv.groups, channels, units * w.units)
    _slide(steps, X, W, Y, walks, w.taps, loops, rounding)


def spread(steps: Steps, conv: Convolution, X: Tensor, W: Tensor, Y: Tensor, rounding: Rounding) -> None:
    """Add a quantized transposed convolution.

    `conv` runs from Y to X. Under a stride, each phase of Y has a convolution of its own.
    """
    g, w, (channels, units) = conv.geometry, conv.filter_strides(W), conv.group_sizes
    phases = map(axis_phases, g.input, g.kernel, g.stride, g.dilation, g.before)
    walks = [
        [_Walk(range(phase.first, size, stride), phase.taps, phase.output, 1, phase.gap) for phase in axis]
        for axis, size, stride in zip(phases, g.input, g.stride, strict=True)
    ]
    loops = Loop(units, 1, w.units), Loop(channels, b=w.channels), Loop(conv.groups, units, units * w.units)
    _slide(steps, X, W, Y, walks, w.taps, loops, rounding)


def _slide(
    steps: Steps,
    X: Tensor,
    W: Tensor,
    Y: Tensor,
    axes: list[list[_Walk]],
    tap_steps: Sequence[int],
    loops: tuple[Loop, Loop, Loop],
    rounding: Rounding,
) -> None:
    """One product for each choice of a walk along every axis. `loops` are those of the channels, columns and groups."""
    (batch, *sizes, _), (channels, columns, groups) = X.stored.shape, loops
    tapped = [[walk for walk in axis if walk.taps] for axis in axes]
    # A long stride leaves any number of walks with no tap. One product with none gives all of Y its bias first.
    blank = [tuple(_Walk(range(size), range(0), 0, 0, 0) for size in Y.stored.shape[1:-1])] if tapped != axes else []
    before = [max([0, *(-walk.first for walk in axis)]) for axis in tapped]
    after = [max([0, *(walk.last + 1 - size for walk in axis)]) for axis, size in zip(tapped, sizes, strict=True)]
    A = Operand.of(steps, X.stored, levels(X).zero_point, before, after, groups.size)
    (a_image, *a_steps, _), (c_image, *c_steps, _) = A.strides, Y.stored.strides
    for walks in itertools.chain(blank, itertools.product(*tapped)):
        rows, K, start = [Loop(batch, a=a_image, c=c_image)], [], Loop(1)
        for (outputs, taps, first, stride, gap), a, b, c in zip(walks, a_steps, tap_steps, c_steps, strict=True):
            rows.append(Loop(len(outputs), a=a * stride, c=c * outputs.step))
            K.append(Loop(len(taps), a=a * gap, b=b * taps.step))
            start = Loop(1, start.a + a * first, start.b + b * taps.start, start.c + c * outputs.start)
        product = IntegerContraction(A, W, levels(W).zero_point, Y, rows, [*K, channels], columns, groups, start)
        product.lower(steps, rounding)
