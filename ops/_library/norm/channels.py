"""The passes over channels-last images that SpatialBN, GroupNorm, InstanceNorm and AffineChannel are made of.

There are two: one takes sums for each channel, in float64 and about a centre near the data, so that a large mean costs
no digits. The other computes `(x - centre) * factor + offset`, plus `dy * direct` for a gradient. Between the two,
small kernels work out those four terms.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from netbrew.ops._schema import gcd, least
from netbrew.ops.kit import Array, Cube, Double, Flat, Kernel, Rows, Spec, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, convert, iota, load, store, stream, where, zeros

Order: TypeAlias = Literal["NCHW", "NHWC"]

_CENTRE, _FACTOR, _OFFSET, _DIRECT = range(4)  # the rows of each sample's table of terms
_BLOCK_LINES = 8  # lines that are summed in registers before they meet the running sums
_SHORTEST_LINE = 128


class Layout(NamedTuple):
    """Statistics belong to a sample and a group of `run` adjacent channels.

    Several pixels make up a line of `width` elements, over which the terms repeat. So few channels still fill vectors.
    """

    samples: int
    pixels: int
    channels: int
    run: int
    width: int
    lines: int

    @staticmethod
    def of(samples: int, pixels: int, channels: int, run: int = 1) -> Layout:
        whole_vectors = math.lcm(channels, LANES) if channels < 16 * LANES else channels
        width = least(whole_vectors * -(-_SHORTEST_LINE // whole_vectors), pixels * channels)
        return Layout(samples, pixels, channels, run, width, -(-pixels * channels // width))

    @staticmethod
    def of_batch(X: Spec, channels: int) -> Layout:
        """The whole batch as one sample."""
        return Layout.of(1, X.size // channels, channels)

    @property
    def groups(self) -> int:
        return self.channels // self.run


def channel_count(X: Spec, order: Order, *per_channel: Spec | None) -> int:
    """The channels of X. Each of the other tensors must have one element for each."""
    X.require_rank(2)
    channels = X.shape[1 if order == "NCHW" else -1]
    for spec in filter(None, per_channel):
        spec.require_size(channels, f"to match the channels of {X} in order {order}")
    return channels


def along_channels(values: Array, X: Array, order: Order) -> Array:
    """For the references: one value for each channel, shaped to broadcast against X."""
    return values.reshape(-1, *[1] * (X.ndim - 2 if order == "NCHW" else 0))


def measure(steps: Steps, layout: Layout, X: Tensor) -> Tensor:
    """The mean and the variance of each sample and group, as float64 of shape (samples, groups, 2)."""
    first_pixels = X.reshape(layout.samples, -1)
    terms = _centred_terms(steps, layout, first_pixels, X, spacing=layout.run)
    moments = steps.scratch((layout.samples, layout.groups, 2), np.float64)
    steps.run(_moments, _sums(steps, layout, _sums_of_squares, X, None, terms), terms, moments, layout)
    return moments


def save(steps: Steps, moments: Tensor, epsilon: float, mean: Tensor, inv_std: Tensor) -> None:
    """Write the moments in the form that the gradient reads."""
    steps.run(_mean_and_inv_std, moments.reshape(-1, 2), epsilon, mean, inv_std)


def normalize(
    steps: Steps, layout: Layout, X: Tensor, moments: Tensor, epsilon: float, scale: Tensor, bias: Tensor, Y: Tensor
) -> None:
    terms = _terms(steps, layout, X)
    steps.run(_normalizing_terms, moments, epsilon, scale, bias, terms, layout)
    _apply(steps, layout, X, None, terms, Y)


def affine(steps: Steps, layout: Layout, X: Tensor, factor: Tensor, offset: Tensor | None, Y: Tensor) -> None:
    """Y = X * factor + offset, for a batch taken as one sample."""
    with steps.hoist(factor, offset):
        terms = _terms(steps, layout, X)
        steps.run(_affine_terms, factor, offset, terms, layout)
    _apply(steps, layout, X, None, terms, Y)


class Gradient:
    """The steps of a backward pass. `mean` and `inv_std` have a value for each sample and group."""

    def __init__(
        self, steps: Steps, layout: Layout, X: Tensor, dY: Tensor, mean: Tensor | Array, inv_std: Tensor | Array
    ) -> None:
        self._steps, self._layout, self._X, self._dY = steps, layout, X, dY
        self._inv_std = inv_std.reshape(layout.samples, -1)
        self._terms = _centred_terms(steps, layout, mean.reshape(layout.samples, -1), X, spacing=1)

    def sums(self) -> Tensor:
        """The sums of `dy` and of `dy * (x - mean)`, as float64 of shape (samples, channels, 2)."""
        return _sums(self._steps, self._layout, _sums_of_products, self._X, self._dY, self._terms)

    def of_parameters(self, sums: Tensor, dscale: Tensor, dbias: Tensor) -> None:
        self._steps.run(_parameter_gradients, sums, self._inv_std, dscale, dbias, self._layout)

    def of_input(self, sums: Tensor, scale: Tensor, dX: Tensor) -> None:
        """Write X's gradient, for statistics that were measured on X."""
        if dX.wanted:
            self._steps.run(_gradient_terms, sums, self._inv_std, scale, self._terms, self._layout)
            _apply(self._steps, self._layout, self._X, self._dY, self._terms, dX)


def _terms(steps: Steps, layout: Layout, like: Tensor) -> Tensor:
    return steps.scratch((layout.samples, 4, layout.width), like.dtype)


def _centred_terms(steps: Steps, layout: Layout, centres: Tensor | Array, like: Tensor, spacing: int) -> Tensor:
    terms = _terms(steps, layout, like)
    steps.run(_set_centres, centres, spacing, terms, layout, cost=terms.size)
    return terms


def _sums(steps: Steps, layout: Layout, add_up: Kernel, X: Tensor, dY: Tensor | None, terms: Tensor) -> Tensor:
    cost = 2 * X.size
    parts = steps.parts(cost)
    chunks = least(parts // gcd(parts, layout.samples), layout.lines)  # of each sample, so that threads get as many
    partial = steps.scratch((layout.samples * chunks, 2, layout.width), np.float64)
    sums = steps.scratch((layout.samples, layout.channels, 2), np.float64)
    steps.run(add_up, X, dY, terms, partial, layout, chunks, cost=cost)
    steps.run(_combine_chunks, partial, sums, layout, chunks)
    return sums


def _apply(steps: Steps, layout: Layout, X: Tensor, dY: Tensor | None, terms: Tensor, Y: Tensor) -> None:
    steps.run(_apply_terms, X, dY, terms, Y, layout, layout.samples * layout.lines, cost=2 * X.size)


def _summing_kernel(of_products: bool) -> Kernel:
    """The sums of `a` and of `a * (x - centre)`, where `a` is `dy`, or else `x - centre` itself."""

    @inline
    def summands(X: Flat, dY: Flat, at: int, count: int, centre: Vec) -> tuple[Vec, Vec]:
        stream(X, at)
        if of_products:
            stream(dY, at)
        deviation = convert(load(X, at, count), np.float64) - centre
        return convert(load(dY, at, count), np.float64) if of_products else deviation, deviation

    @kernel(split="partial")
    def channel_sums(
        X: Flat, dY: Flat, terms: Cube, partial: Cube, layout: Layout, chunks: int, start: int, stop: int
    ) -> None:
        width, length = layout.width, layout.pixels * layout.channels
        for item in range(start, stop):
            sample, chunk = divmod(item, chunks)
            begin = sample * length + layout.lines * chunk // chunks * width
            end = sample * length + min(layout.lines * (chunk + 1) // chunks * width, length)
            for block in range(begin, end, _BLOCK_LINES * width):
                for column in range(0, width, LANES):
                    count, sums = width - column, 2 * item * width + column
                    centre = convert(load(terms, (4 * sample + _CENTRE) * width + column, count), np.float64)
                    first = second = zeros(partial)
                    if block + _BLOCK_LINES * width <= end and count >= LANES:
                        for line in range(_BLOCK_LINES):
                            a, b = summands(X, dY, block + line * width + column, LANES, centre)
                            first, second = first + a, second + a * b
                    else:
                        for at in range(block + column, min(block + _BLOCK_LINES * width, end), width):
                            present = iota() < min(count, end - at, LANES)
                            a, b = summands(X, dY, at, min(count, end - at), where(present, centre, 0))
                            first, second = first + a, second + a * b
                    if block > begin:
                        first, second = first + load(partial, sums, count), second + load(partial, sums + width, count)
                    store(partial, sums, first, count)
                    store(partial, sums + width, second, count)

    return channel_sums


_sums_of_squares, _sums_of_products = _summing_kernel(False), _summing_kernel(True)


@inline
def _apply_once(X: Flat, dY: Flat, Y: Flat, at: int, count: int, terms: tuple[Vec, ...]) -> None:
    stream(X, at)
    stream(Y, at)
    if len(dY):
        stream(dY, at)
    y = (load(X, at, count) - terms[_CENTRE]) * terms[_FACTOR] + terms[_OFFSET]
    store(Y, at, y + load(dY, at, count) * terms[_DIRECT] if len(dY) else y, count)


@kernel(split="work")
def _apply_terms(X: Flat, dY: Flat, terms: Cube, Y: Flat, layout: Layout, work: int, start: int, stop: int) -> None:
    width, length = layout.width, layout.pixels * layout.channels
    for sample in range(start // layout.lines, (stop - 1) // layout.lines + 1):
        begin = sample * length + max(start - sample * layout.lines, 0) * width
        end = sample * length + min((stop - sample * layout.lines) * width, length)
        for block in range(begin, end, _BLOCK_LINES * width):
            for column in range(0, width, LANES):
                count, term = width - column, 4 * sample * width + column
                held = (
                    load(terms, term, count),
                    load(terms, term + width, count),
                    load(terms, term + 2 * width, count),
                    load(terms, term + 3 * width, count),
                )
                if block + _BLOCK_LINES * width <= end and count >= LANES:
                    for line in range(_BLOCK_LINES):
                        _apply_once(X, dY, Y, block + line * width + column, LANES, held)
                else:
                    for at in range(block + column, min(block + _BLOCK_LINES * width, end), width):
                        _apply_once(X, dY, Y, at, min(count, end - at), held)


@inline
def _set(terms: Cube, layout: Layout, sample: int, row: int, channel: int, value: float) -> None:
    while channel < layout.width:  # a `range` would divide by its step
        terms[sample, row, channel] = value
        channel += layout.channels


@kernel(split="terms")
def _set_centres(centres: Rows, spacing: int, terms: Cube, layout: Layout, start: int, stop: int) -> None:
    for sample in range(start, stop):
        for group in range(layout.channels // layout.run):
            for channel in range(group * layout.run, (group + 1) * layout.run):
                _set(terms, layout, sample, _CENTRE, channel, centres[sample, group * spacing])


@kernel(split="sums")
def _combine_chunks(partial: Cube, sums: Cube, layout: Layout, chunks: int, start: int, stop: int) -> None:
    for sample in range(start, stop):
        for channel in range(layout.channels):
            first = second = 0.0
            for item in range(sample * chunks, (sample + 1) * chunks):
                column = channel
                while column < layout.width:
                    first, second = first + partial[item, 0, column], second + partial[item, 1, column]
                    column += layout.channels
            sums[sample, channel, 0], sums[sample, channel, 1] = first, second


@kernel(split="sums")
def _moments(sums: Cube, terms: Cube, moments: Cube, layout: Layout, start: int, stop: int) -> None:
    weight = 1 / (layout.pixels * layout.run)
    for sample in range(start, stop):
        for group in range(moments.shape[1]):
            shift = square = 0.0
            for channel in range(group * layout.run, (group + 1) * layout.run):
                shift, square = shift + sums[sample, channel, 0] * weight, square + sums[sample, channel, 1] * weight
            moments[sample, group, 0] = terms[sample, _CENTRE, group * layout.run] + shift
            moments[sample, group, 1] = abs(square - shift * shift)  # rounding may leave it just below 0


@kernel(split="moments")
def _mean_and_inv_std(moments: Rows, epsilon: Double, mean: Flat, inv_std: Flat, start: int, stop: int) -> None:
    for i in range(start, stop):
        mean[i], inv_std[i] = moments[i, 0], 1 / math.sqrt(moments[i, 1] + epsilon)


@kernel(split="moments")
def _normalizing_terms(
    moments: Cube, epsilon: Double, scale: Flat, bias: Flat, terms: Cube, layout: Layout, start: int, stop: int
) -> None:
    for sample in range(start, stop):
        for group in range(moments.shape[1]):
            mean, inv_std = moments[sample, group, 0], 1 / math.sqrt(moments[sample, group, 1] + epsilon)
            for channel in range(group * layout.run, (group + 1) * layout.run):
                factor = scale[channel] * inv_std
                _set(terms, layout, sample, _CENTRE, channel, mean)
                _set(terms, layout, sample, _FACTOR, channel, factor)
                rounded_off = mean - terms[sample, _CENTRE, channel]
                _set(terms, layout, sample, _OFFSET, channel, bias[channel] - rounded_off * factor)


@kernel
def _affine_terms(factor: Flat, offset: Flat, terms: Cube, layout: Layout) -> None:
    for channel in range(layout.channels):
        _set(terms, layout, 0, _CENTRE, channel, 0)
        _set(terms, layout, 0, _FACTOR, channel, factor[channel])
        _set(terms, layout, 0, _OFFSET, channel, offset[channel] if len(offset) else 0)


@kernel
def _parameter_gradients(sums: Cube, inv_std: Rows, dscale: Flat, dbias: Flat, layout: Layout) -> None:
    for group in range(inv_std.shape[1]):
        for channel in range(group * layout.run, (group + 1) * layout.run):
            of_bias = of_scale = 0.0
            for sample in range(layout.samples):
                of_bias += sums[sample, channel, 0]
                of_scale += sums[sample, channel, 1] * inv_std[sample, group]
            dscale[channel], dbias[channel] = of_scale, of_bias


@kernel(split="sums")
def _gradient_terms(sums: Cube, inv_std: Rows, scale: Flat, terms: Cube, layout: Layout, start: int, stop: int) -> None:
    weight = 1 / (layout.pixels * layout.run)
    for sample in range(start, stop):
        for group in range(inv_std.shape[1]):
            channels, inverse = range(group * layout.run, (group + 1) * layout.run), np.float64(inv_std[sample, group])
            through_mean = through_variance = 0.0
            for channel in channels:
                through_mean -= scale[channel] * sums[sample, channel, 0] * weight * inverse
                through_variance -= scale[channel] * sums[sample, channel, 1] * weight * inverse**3
            for channel in channels:
                _set(terms, layout, sample, _DIRECT, channel, scale[channel] * inverse)
                _set(terms, layout, sample, _FACTOR, channel, through_variance)
                _set(terms, layout, sample, _OFFSET, channel, through_mean)
