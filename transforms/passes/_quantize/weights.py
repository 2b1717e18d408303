"""A layer's weights and bias as integers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netbrew.ops.kit import Array
from netbrew.proto import quantize, quantized_type

_ZERO_POINT, _REACH = 128, 127  # symmetric weights are the fastest
_BIAS_REACH = 2.0**30  # half of int32's, which leaves room for the sums
_LEAST_SCALE = 1e-20


class Weights(NamedTuple):
    levels: Array
    scale: float
    factors: Array | None  # by which each output channel's scale differs from that

    @staticmethod
    def of(w: Array, bias: Array, input_scale: float, per_channel: bool) -> Weights:
        """With `per_channel`, the output channels are the first axis of w."""
        rows = w.reshape(len(w), -1)
        least = np.maximum(np.abs(bias, dtype=np.float64) / (input_scale * _BIAS_REACH), _LEAST_SCALE)
        reach = np.abs(rows).max(1).astype(np.float64) / _REACH
        scale = float(np.float32(max(reach.max(), least.max())))
        factors = (
            (np.maximum(np.maximum(reach, least) / scale, _LEAST_SCALE)).astype(np.float32) if per_channel else None
        )
        scaled = rows if factors is None else rows / factors[:, None].astype(np.float64)
        return Weights(quantize(scaled.reshape(w.shape), quantized_type(scale, _ZERO_POINT)), scale, factors)

    def real(self) -> Array:
        """The floats that they stand for."""
        rows = (self.levels.view(np.uint8).reshape(len(self.levels), -1) - np.float32(_ZERO_POINT)) * self.scale
        return np.asarray(rows if self.factors is None else rows * self.factors[:, None]).reshape(self.levels.shape)

    def bias(self, values: Array, input_scale: float) -> Array:
        scaled = values if self.factors is None else values / self.factors.astype(np.float64)
        return quantize(scaled, quantized_type(input_scale * self.scale, 0, np.int32))
