"""Lookups in tables of bytes, each row of which ends with its scale and bias as two float32."""

from __future__ import annotations

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.segments import means, pooled
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value


@rule("Fused8BitRowwiseQuantizedToFloat")
def unfused(g: Builder, data: Value) -> Value:
    scale, bias = _float(g, g.slice(data, -1, -8, -4)), _float(g, g.slice(data, -1, -4))
    return g.cast(g.slice(data, -1, 0, -8), np.float32) * scale + bias


@rule("GatherFused8BitRowwise")
def gather(g: Builder, data: Value, indices: Value) -> Value:
    return unfused(g, g.Gather(data, indices))


@rule("SparseLengthsSumFused8BitRowwise SparseLengthsWeightedSumFused8BitRowwise")
def sums(g: Builder, data: Value, indices: Value, lengths: Value, weights: Value | None = None) -> Value:
    return pooled(g, gather(g, data, indices), lengths, weights)


@rule("SparseLengthsMeanFused8BitRowwise")
def averages(g: Builder, data: Value, indices: Value, lengths: Value) -> Value:
    return means(g, sums(g, data, indices, lengths), lengths)


def _float(g: Builder, parts: Value) -> Value:
    """The float32 in the four bytes along the last axis. This opset can't reinterpret bits, so they are taken apart."""
    bits = g.ReduceSum(g.cast(parts, np.int64) * 256 ** np.arange(4, dtype=np.int64), [parts.ndim - 1])
    head = bits // 2**23  # the sign and the exponent
    exponents = np.arange(512) % 256
    steps = np.ldexp(np.repeat([1.0, -1.0], 256), np.maximum(exponents, 1) - 150).astype(np.float32)
    digits = g.Mod(bits, 2**23) + g.Min(g.Mod(head, 256), 1) * 2**23
    return g.cast(digits, np.float32) * g.Gather(steps, head)
