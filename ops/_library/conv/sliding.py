"""A convolution's three products: for its output, its input's gradient and its filter's. Images are channels-last."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from netbrew.ops._cpu import Taps, Winograd
from netbrew.ops._ir import Contraction, Epilogue, Loop, Strided, dense_strides, moves
from netbrew.ops._library.conv import depthwise
from netbrew.ops._library.conv.taps import Axis, sum_taps
from netbrew.ops._library.conv.window import Geometry
from netbrew.ops._schema import at_least, greatest, guarded, is_same, is_zero, least
from netbrew.ops.kit import Flat, Rank4, Shape, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, load, store, zeros

_SPREAD_ELEMENTS = 1 << 19  # of windows that a thread works out at a time


class FilterStrides(NamedTuple):
    """A filter's strides: between its output channels, its input channels, and its taps along each axis."""

    units: int
    channels: int
    taps: Shape


class Phase(NamedTuple):
    """Along one axis, the inputs `first`, `first + stride`, ... are all reached by the same few taps."""

    first: int
    size: int
    taps: range  # descending, so that they meet ascending outputs
    output: int  # where the first of them meets the first input
    gap: int  # between the outputs of two of them


@dataclass(frozen=True)
class Convolution:
    """A convolution's sizes, with the lowerings of it and of its gradients.

    The filter is (units, channels of a group, taps...) in order NCHW, and has those channels last in NHWC.
    """

    geometry: Geometry
    units: int
    groups: int
    order: str

    @property
    def is_depthwise(self) -> bool:
        return self.group_sizes == (1, 1)

    @property
    def group_sizes(self) -> tuple[int, int]:
        """The input and output channels of one group."""
        return self.geometry.channels // self.groups, self.units // self.groups

    def filter_strides(self, W: Tensor) -> FilterStrides:
        units, *rest = W.strides
        channels, taps = (rest[0], rest[1:]) if self.order == "NCHW" else (rest[-1], rest[:-1])
        return FilterStrides(units, channels, tuple(taps))

    def forward(self, steps: Steps, X: Tensor, W: Tensor, Y: Tensor, epilogue: Epilogue) -> None:
        g, w = self.geometry, self.filter_strides(W)
        if self.is_depthwise:
            weights = self._by_tap(steps, W)
            steps.branch(
                depthwise.suits(g),
                lambda: depthwise.convolve(steps, g, X, weights, Y, epilogue),
                lambda: sum_taps(steps, X.stored, weights, Y.stored, self._reads(), epilogue),
            )
        else:
            steps.branch(
                self.suits_winograd and self._winograd.pays(least_patches=14),
                lambda: self._winograd.forward(steps, X, W, Taps(0, w.channels, w.units, *w.taps), Y, epilogue),
                lambda: self._slide(steps, X, W, Y, epilogue),
            )

    def to_filter(self, steps: Steps, X: Tensor, dY: Tensor, dW: Tensor) -> None:
        w = self.filter_strides(dW)
        steps.branch(
            self.suits_winograd and self._winograd.pays(least_patches=64),
            lambda: self._winograd.to_filter(steps, X, dY, dW, Taps(0, w.channels, w.units, *w.taps)),
            lambda: self._slide_to_filter(steps, X, dY, dW),
        )

    def to_input(self, steps: Steps, dY: Tensor, W: Tensor, dX: Tensor, epilogue: Epilogue) -> None:
        """A convolution of dY with the flipped filter; or each output's window worked out, and those added up."""
        g = self.geometry

        def directly() -> None:
            steps.branch(
                self._spreading_pays,
                lambda: self._spread(steps, dY, W, dX, epilogue),
                lambda: self._slide_to_input(steps, dY, W, dX, epilogue),
            )

        if not dX.size:
            return
        if self.is_depthwise:
            axes = self._spreads(dY.stored.strides[1:-1], [0] * len(g.input))
            sum_taps(steps, dY.stored, self._by_tap(steps, W), dX.stored, axes, epilogue)
        elif self.suits_winograd:
            flipped = Winograd(g.batch, self.units, g.channels, *g.input, *(2 - pad for pad in g.before))
            units, channels, (row, column) = self.filter_strides(W)
            taps = Taps(2 * (row + column), units, channels, -row, -column)
            steps.branch(
                flipped.pays(least_patches=14), lambda: flipped.forward(steps, dY, W, taps, dX, epilogue), directly
            )
        else:
            directly()

    def unfold(self, steps: Steps, X: Tensor, windows: Tensor) -> None:
        """Copy out the window of each output pixel, by tap and then by channel."""
        image, start, pixels, taps = self._windows(steps, X)
        loops = [*pixels, *taps, Loop(self.geometry.channels, a=1)]
        sizes = [loop.size for loop in loops]
        source = Strided(image, [loop.a for loop in loops], start)
        moves.copy_strided(steps, sizes, source, Strided(windows, dense_strides(sizes)))

    def fold(self, steps: Steps, windows: Tensor, X: Tensor) -> None:
        """Add up such windows, each where it was taken from."""
        g = self.geometry
        strides = dense_strides((*g.output, *g.kernel), g.channels)
        axes = self._spreads(strides[: len(g.output)], strides[len(g.output) :])
        sum_taps(steps, windows.reshape(g.batch, *g.output, *g.kernel, g.channels), None, X.stored, axes, Epilogue())

    def _slide(self, steps: Steps, X: Tensor, W: Tensor, Y: Tensor, epilogue: Epilogue) -> None:
        image, start, pixels, taps = self._windows(steps, X)
        w, (channels, units) = self.filter_strides(W), self.group_sizes
        rows = [Loop(loop.size, a=loop.a, c=loop.b) for loop in pixels]
        K = [
            *(loop._replace(b=step) for loop, step in zip(taps, w.taps, strict=True)),
            Loop(channels, 1, w.channels),
        ]
        nest = self._by_group(Loop(self.groups, channels, units * w.units, units), Loop(units, b=w.units, c=1))
        steps.add(Contraction(image, W, Y, rows, K, *nest, Loop(1, a=start), epilogue, in_one_go=True))

    def _slide_to_filter(self, steps: Steps, X: Tensor, dY: Tensor, dW: Tensor) -> None:
        image, start, pixels, taps = self._windows(steps, X)
        w, (channels, units) = self.filter_strides(dW), self.group_sizes
        rows = [
            *(loop._replace(c=step) for loop, step in zip(taps, w.taps, strict=True)),
            Loop(channels, 1, 0, w.channels),
        ]
        nest = self._by_group(Loop(self.groups, channels, units, units * w.units), Loop(units, b=1, c=w.units))
        steps.add(Contraction(image, dY, dW, rows, pixels, *nest, Loop(1, a=start)))

    def _slide_to_input(self, steps: Steps, dY: Tensor, W: Tensor, dX: Tensor, epilogue: Epilogue) -> None:
        """Under a stride, each phase of the input has a convolution of its own."""
        g, w, (channels, units) = self.geometry, self.filter_strides(W), self.group_sizes
        phases = list(map(axis_phases, g.input, g.kernel, g.stride, g.dilation, g.before))
        lows = [min((p.output for p in axis if p.taps), default=0) for axis in phases]
        highs = [
            reduce(greatest, (p.output + p.size + (len(p.taps) - 1) * p.gap for p in axis if p.taps), 0)
            for axis in phases
        ]
        image, origin = _padded(steps, dY.stored, lows, highs)
        (a_image, *a_steps, _), (c_image, *c_steps, _) = image.strides, dX.stored.strides
        nest = self._by_group(Loop(self.groups, units, units * w.units, channels), Loop(channels, b=w.channels, c=1))
        for phase in itertools.product(*phases):
            rows, K, start = [Loop(g.batch, a=a_image, c=c_image)], [], Loop(1, a=origin)
            for p, stride, a, b, c in zip(phase, g.stride, a_steps, w.taps, c_steps, strict=True):
                rows.append(Loop(p.size, a=a, c=c * stride))
                K.append(Loop(len(p.taps), a=a * p.gap, b=b * p.taps.step))
                start = Loop(1, start.a + a * p.output, start.b + b * p.taps.start, start.c + c * p.first)
            steps.add(Contraction(image, W, dX, rows, [*K, Loop(units, 1, w.units)], *nest, start, epilogue=epilogue))

    def _spread(self, steps: Steps, dY: Tensor, W: Tensor, dX: Tensor, epilogue: Epilogue) -> None:
        g, w = self.geometry, self.filter_strides(W)
        window, pixels = math.prod(g.kernel) * g.channels, math.prod(g.output)
        with steps.hoist(W):
            matrix = steps.scratch((self.units, *g.kernel, g.channels), W.dtype)
            moves.copy_strided(
                steps, matrix.shape, Strided(W, (w.units, *w.taps, w.channels)), Strided(matrix, matrix.strides)
            )
        at_once = least(g.batch, steps.threads * greatest(1, _SPREAD_ELEMENTS // (pixels * window)))
        spread = steps.scratch((at_once, *g.output, *g.kernel, g.channels), W.dtype)
        axes = self._spreads(spread.strides[1 : 1 + len(g.output)], spread.strides[1 + len(g.output) : -1])

        def lower(first: int, count: int) -> None:
            def images(tensor: Tensor, first: int = first) -> Tensor:
                image = tensor.stored.shape[1:]
                return tensor.part(first * math.prod(image), count, *image)

            rows, K = Loop(count * pixels, a=self.units, c=window), Loop(self.units, 1, window)
            steps.add(Contraction(images(dY), matrix, images(spread, 0), [rows], [K], Loop(window, b=1, c=1)))
            own = replace(epilogue, addend=epilogue.addend and images(epilogue.addend))
            sum_taps(steps, images(spread, 0), None, images(dX), axes, own)

        whole, left = divmod(g.batch, at_once)
        if is_same(whole, 1):
            lower(0, at_once)
        else:
            with steps.loop(whole, [matrix.buffer]) as index:
                lower(index * at_once, at_once)
        steps.branch(at_least(left, 1), lambda: lower(whole * at_once, left))

    @property
    def _spreading_pays(self) -> int:
        """The condition that X's gradient is quicker to spread than to slide.

        Sliding wastes work on the padding, and lanes when there are few channels. Spreading costs a pass.
        """
        g, taps = self.geometry, math.prod(self.geometry.kernel)
        lanes = -(-g.channels // LANES) * LANES
        sliding = math.prod(g.input) * taps * self.units * lanes
        spreading = math.prod(g.output) * ((self.units + 12) * max(taps * g.channels, LANES) + taps * lanes * 4)
        pays: int = at_least((sliding - 1) // math.prod(g.stride), spreading)
        return pays * (self.groups == 1 and g.channels * self.units > 0)

    @property
    def suits_winograd(self) -> bool:
        g = self.geometry
        fits = (g.kernel, g.stride, g.dilation, self.groups) == ((3, 3), (1, 1), (1, 1), 1)
        fits = fits and min(g.channels, self.units) >= LANES
        return fits and max(g.before + g.after) < 3  # its test for outliers needs a pixel in every window

    @property
    def _winograd(self) -> Winograd:
        g = self.geometry
        return Winograd(g.batch, g.channels, self.units, *g.output, *g.before)

    def _by_tap(self, steps: Steps, W: Tensor) -> Tensor:
        """A depthwise filter with its channels last."""
        with steps.hoist(W):
            weights = steps.scratch((math.prod(self.geometry.kernel), self.units), W.dtype)
            moves.transpose(steps, W.reshape(*weights.shape[::-1]), weights, (1, 0))
        return weights

    def _reads(self) -> list[Axis]:
        """The inputs that each output's taps read."""
        g = self.geometry
        sources, weights = (dense_strides(sizes, g.channels) for sizes in (g.input, g.kernel))
        return [
            Axis(g.output[i], g.kernel[i], g.stride[i], g.dilation[i], -g.before[i], 1, size, sources[i], 0, weights[i])
            for i, size in enumerate(g.input)
        ]

    def _spreads(self, output_steps: Sequence[int], tap_steps: Sequence[int]) -> list[Axis]:
        """The outputs whose taps reach each input, in a tensor with these strides."""
        g = self.geometry
        steps = zip(output_steps, tap_steps, dense_strides(g.kernel, g.channels), strict=True)
        return [
            Axis(g.input[i], g.kernel[i], 1, -g.dilation[i], g.before[i], g.stride[i], g.output[i], *own)
            for i, own in enumerate(steps)
        ]

    def _by_group(self, groups: Loop, columns: Loop) -> tuple[Loop, list[Loop]]:
        """The columns and the batch. Groups of one channel would fill one lane each, so they become the lanes."""
        return (groups, []) if self.is_depthwise else (columns, [groups])

    def _windows(self, steps: Steps, X: Tensor) -> tuple[Tensor, int, list[Loop], list[Loop]]:
        """The padded image, its first window, and the loops over the outputs (with Y as B) and over the taps."""
        g = self.geometry
        lows = [-before for before in g.before]
        axes = zip(lows, g.output, g.stride, g.kernel, g.dilation, strict=True)
        highs = [low + (outputs - 1) * stride + (taps - 1) * gap + 1 for low, outputs, stride, taps, gap in axes]
        highs = [size if is_zero(pad) else high for size, pad, high in zip(g.input, g.after, highs, strict=True)]
        image, origin = _padded(steps, X.stored, lows, highs)
        per_image, *strides, _ = image.strides
        sizes = g.batch, *g.output
        a_steps = per_image, *map(math.prod, zip(strides, g.stride, strict=True))
        pixels = [Loop(size, a_steps[i], math.prod(sizes[i + 1 :]) * self.units) for i, size in enumerate(sizes)]
        taps = [Loop(size, a=stride * gap) for size, stride, gap in zip(g.kernel, strides, g.dilation, strict=True)]
        return image, origin + sum(map(math.prod, zip(lows, strides, strict=True))), pixels, taps


def axis_phases(size: int, kernel: int, stride: int, dilation: int, before: int) -> list[Phase]:
    """Tap `k` of output `o` reads the input `o * stride + k * dilation - before`."""
    before, period = guarded(before), stride // math.gcd(stride, dilation)
    last_taps = {(tap * dilation - before) % stride: tap for tap in range(max(0, kernel - period), kernel)}
    phases = []
    for first in itertools.takewhile(lambda first: first < size, range(stride)):
        tap = last_taps.get(first, -1)
        output, count = (first + before - tap * dilation) // stride, (size - first + stride - 1) // stride
        phases.append(Phase(first, count, range(tap, -1, -period), output, period * dilation // stride))
    return phases


def _padded(steps: Steps, image: Tensor, lows: Sequence[int], highs: Sequence[int]) -> tuple[Tensor, int]:
    """The image with zeros wherever the ranges from `lows` to `highs` leave it, and where its first pixel now lies."""
    batch, *sizes, channels = image.shape
    before = [greatest(0, -low) for low in lows]
    wider = [pad + greatest(size, high) for pad, size, high in zip(before, sizes, highs, strict=True)]
    if all(map(is_same, wider, sizes)):
        return image, 0
    padded = steps.scratch((batch, *wider, channels), image.dtype)
    unit = [1] * (3 - len(sizes))
    front, top, left = [0] * len(unit) + before
    source, target = image.reshape(batch, *unit, *sizes, channels), padded.reshape(batch, *unit, *wider, channels)
    steps.run(_pad, source, target, front, top, left * channels, math.prod(target.shape[:3]))
    return padded, sum(map(math.prod, zip(before, padded.strides[1:], strict=False)))


@kernel(split="lines")
def _pad(image: Rank4, padded: Rank4, front: int, top: int, left: int, lines: int, start: int, stop: int) -> None:
    (_, depth, height, width), (_, planes, rows, columns) = image.shape, padded.shape
    for line in range(start, stop):
        n, z, y = line // (planes * rows), line // rows % planes - front, line % rows - top
        at, end = line * columns, (line + 1) * columns
        if 0 <= z < depth and 0 <= y < height:
            _fill(padded, at, at + left, zeros(padded))
            at += left
            read = ((n * depth + z) * height + y) * width
            for i in range(0, width, LANES):
                store(padded, at + i, load(image, read + i, width - i), width - i)
            at += width
        _fill(padded, at, end, zeros(padded))


@inline
def _fill(target: Flat, start: int, stop: int, value: Vec) -> None:
    for i in range(start, stop, LANES):
        store(target, i, value, stop - i)
