"""Matrix products, and comparisons of rows."""

from __future__ import annotations

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value


@rule("FC")
def fc(g: Builder, X: Value, W: Value, b: Value, axis: int, axis_w: int, transposed: bool = False) -> Value:
    Y = g.Gemm(g.fold(X, axis), g.fold(W, axis_w), g.flat(b), transB=int(not transposed))
    return Y if X.axis(axis) == 1 else g.reshape(Y, [*X.sizes[:axis], Y.size(1)])


rule("FCTransposed")(lambda g, X, W, b, axis, axis_w: fc(g, X, W, b, axis, axis_w, transposed=True))


@rule("Decompress")
def decompress(g: Builder, W: Value, scales: Value | None) -> Value:
    wide = g.cast(W, np.float32)
    if scales is None:
        return wide
    groups = g.reshape(scales, [-1, 1])
    return g.reshape(g.reshape(wide, [groups.size(0), g.Size(wide) // g.Max(g.Size(scales), 1)]) * groups, W.sizes)


@rule("CompressedFC")
def compressed_fc(g: Builder, X: Value, W: Value, b: Value, scales: Value | None, axis: int) -> Value:
    return fc(g, X, decompress(g, W, scales), b, axis, 1)


@rule("MatMul", ignores="axis_like")
def matmul(
    g: Builder, A: Value, B: Value, like: Value | None, trans_a: bool, trans_b: bool, axis_a: int, axis_b: int
) -> Value:
    Y = g.MatMul(swapped(g, g.fold(A, axis_a), trans_a), swapped(g, g.fold(B, axis_b), trans_b))
    return g.reshape(Y, like.sizes) if like else Y


@rule("BatchMatMul", ignores="broadcast strict")  # they only say which shapes are errors
def batch_matmul(g: Builder, A: Value, B: Value, trans_a: bool, trans_b: bool) -> Value:
    Y = g.MatMul(swapped(g, A, trans_a), swapped(g, B, trans_b))
    return g.widen(Y, 1)


def swapped(g: Builder, matrices: Value, wanted: bool) -> Value:
    return g.move_axis(matrices, -1, -2) if wanted and matrices.ndim > 1 else matrices


@rule("ElementwiseLinear")
def elementwise_linear(g: Builder, X: Value, w: Value, b: Value, axis: int) -> Value:
    return X * g.reshape(w, X.sizes[axis:]) + g.reshape(b, X.sizes[axis:])


def row_sums(g: Builder, X: Value) -> Value:
    return g.ReduceSum(g.fold(g.widen(X, 1), 1), [1], keepdims=0)


rule("DotProduct")(lambda g, X, Y: row_sums(g, X * Y))
rule("L1Distance")(lambda g, X, Y: row_sums(g, g.Abs(X - Y)))


@rule("SquaredL2Distance")
def squared_distance(g: Builder, X: Value, Y: Value) -> Value:
    difference = X - Y
    return row_sums(g, difference * difference) * 0.5


@rule("CosineSimilarity")
def cosine_similarity(g: Builder, X: Value, Y: Value) -> Value:
    x, y = (g.Max(g.Sqrt(row_sums(g, each * each)), 1e-6) for each in (X, Y))
    return row_sums(g, X * Y) / (x * y)
