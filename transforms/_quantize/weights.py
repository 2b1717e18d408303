"""A layer's weights and bias as integers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netbrew.ops._library import WEIGHT_REACH
from netbrew.ops.kit import Array
from netbrew.proto import quantize, quantized_type

_ZERO_POINT = 128  # symmetric weights are the fastest
_BIAS_REACH = 2.0**30  # half of int32's, which leaves room for the sums
_LEAST_SCALE = 1e-20


class Covariances(NamedTuple):
    """A layer's input covariances, between its window's taps and between channels. None stands for unrelated ones."""

    taps: Array | None = None
    channels: Array | None = None


class Weights(NamedTuple):
    """A layer's quantized weights, with their scales."""

    levels: Array
    scale: float
    factors: Array | None  # by which each output channel's scale differs from that

    @staticmethod
    def of(w: Array, bias: Array, input_scale: float, per_channel: bool, inputs: Covariances) -> Weights:
        """Quantize w. With `per_channel`, the output channels are its first axis."""
        rows = w.reshape(len(w), -1, w.shape[-1])
        least = np.maximum(np.abs(bias, dtype=np.float64) / (input_scale * _BIAS_REACH), _LEAST_SCALE)
        reach = np.abs(rows).max((1, 2)).astype(np.float64) / WEIGHT_REACH
        scale, factors = float(np.float32(max(reach.max(), least.max()))), None
        if per_channel:
            factors = np.maximum(np.maximum(reach, least) / scale, _LEAST_SCALE).astype(np.float32)
            rows = rows / factors[:, None, None]
        levels = (_rounded(rows / scale, inputs) + _ZERO_POINT).astype(np.uint8, order="C").reshape(w.shape)
        return Weights(levels.view(quantized_type(scale, _ZERO_POINT)), scale, factors)

    def real(self) -> Array:
        """The floats that the levels stand for."""
        rows = (self.levels.view(np.uint8).reshape(len(self.levels), -1) - np.float32(_ZERO_POINT)) * self.scale
        return np.asarray(rows if self.factors is None else rows * self.factors[:, None]).reshape(self.levels.shape)

    def reach(self, axis: int) -> int:
        """The largest sum that any input could give. `axis` is that of the output channels."""
        sizes = np.abs(np.moveaxis(self.levels.view(np.uint8), axis, 0).astype(np.int16) - _ZERO_POINT)
        return 255 * int(sizes.reshape(len(sizes), -1).sum(1, np.int64).max())

    def bias(self, values: Array, input_scale: float) -> Array:
        scaled = values if self.factors is None else values / self.factors.astype(np.float64)
        return quantize(scaled, quantized_type(input_scale * self.scale, 0, np.int32))


def _rounded(steps: Array, inputs: Covariances) -> Array:
    """Round (units, taps, channels) in turn. Those still to come make up for each error, as far as their inputs can.

    This is the least-squares step of GPTQ, for a covariance that is the Kronecker product of the two.
    """
    wanted = steps.transpose(1, 2, 0).copy()
    over_taps, over_channels = (None if each is None else _feedback(each) for each in inputs)
    for tap, plane in enumerate(wanted):
        before = plane.copy()
        if over_channels is None:
            plane[:] = _nearest(plane)
        else:
            errors = np.empty_like(plane)
            for channel, shares in enumerate(over_channels):
                target = plane[channel] - shares[:channel] @ errors[:channel]
                plane[channel] = _nearest(target)
                errors[channel] = target - plane[channel]
        if over_taps is not None:
            wanted[tap + 1 :] -= over_taps[tap + 1 :, tap, None, None] * (before - plane)
    return wanted.transpose(2, 0, 1)


def _feedback(covariance: Array) -> Array:
    """Row i has the share of each earlier weight's error that is taken off weight i."""
    lower = np.linalg.cholesky(np.linalg.inv(covariance))
    return np.asarray(lower / lower.diagonal(), np.float32)


def _nearest(steps: Array) -> Array:
    return np.asarray(np.rint(steps).clip(-WEIGHT_REACH, WEIGHT_REACH))
