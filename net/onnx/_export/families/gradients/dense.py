"""The gradients of matrix products, and of comparisons of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.dense import decompress, row_sums, swapped
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value


@rule("FCGradient")
def fc(g: Builder, X: Value, W: Value, dY: Value, axis: int, axis_w: int, transposed: bool = False) -> list[Value]:
    x, w = g.fold(X, axis), g.fold(W, axis_w)
    dy = g.reshape(dY, [math.prod(X.sizes[:axis]), w.size(int(transposed))])
    dW = g.Gemm(x, dy, transA=1) if transposed else g.Gemm(dy, x, transA=1)
    return [g.like(dW, W), g.sum(dy, [0], keepdims=False), g.like(g.Gemm(dy, w, transB=int(transposed)), X)]


rule("FCTransposedGradient")(lambda g, X, W, dY, axis, axis_w: fc(g, X, W, dY, axis, axis_w, transposed=True))
rule("CompressedFCGradient")(lambda g, X, dY, W, scales, axis: fc(g, X, decompress(g, W, scales), dY, axis, 1)[1:])


@rule("BatchMatMulGradient", ignores="broadcast strict")
def batch_matmul(g: Builder, A: Value, B: Value, dY: Value, trans_a: bool, trans_b: bool) -> list[Value]:
    a = g.unsqueeze(A, [0]) if A.ndim == 1 else swapped(g, A, trans_a)
    b = g.unsqueeze(B, [1]) if B.ndim == 1 else swapped(g, B, trans_b)
    if 1 in (A.ndim, B.ndim):  # a vector is one row of A, or one column of B
        dY = g.unsqueeze(dY, [dY.ndim - (B.ndim > 1)])
    dA = g.unbroadcast(g.MatMul(dY, swapped(g, b, True)), a)
    dB = g.unbroadcast(g.MatMul(swapped(g, a, True), dY), b)
    return [g.like(swapped(g, dA, trans_a), A), g.like(swapped(g, dB, trans_b), B)]


@rule("ElementwiseLinearGradient")
def elementwise_linear(g: Builder, dY: Value, X: Value, w: Value, axis: int) -> list[Value]:
    sums = (g.sum(g.fold(each, axis), [0], keepdims=False) for each in (dY * X, dY))
    return [dY * g.reshape(w, X.sizes[axis:]), *sums]


def _of_rows(name: str, slopes: Callable[[Builder, Value, Value], Sequence[Value]]) -> None:
    @rule(f"{name}Gradient")
    def apply(g: Builder, X: Value, Y: Value, dZ: Value) -> list[Value]:
        return [g.like(slope * g.widen(dZ, X.ndim), X) for slope in slopes(g, X, Y)]


def _cosine_slopes(g: Builder, X: Value, Y: Value) -> list[Value]:
    xy, xx, yy = (g.widen(row_sums(g, each), X.ndim) for each in (X * Y, X * X, Y * Y))
    xx, yy = g.Max(xx, 1e-12), g.Max(yy, 1e-12)
    lengths = g.Sqrt(xx) * g.Sqrt(yy)
    return [(Y - X * (xy / xx)) / lengths, (X - Y * (xy / yy)) / lengths]


_of_rows("DotProduct", lambda g, X, Y: (Y, X))
_of_rows("SquaredL2Distance", lambda g, X, Y: (X - Y, Y - X))
_of_rows("L1Distance", lambda g, X, Y: (g.Sign(X - Y), g.Sign(Y - X)))
_of_rows("CosineSimilarity", _cosine_slopes)
