"""Activations."""

from __future__ import annotations

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._schema import is_same

for _name in "Mish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh":
    rule(_name)(lambda g, X, type=_name: g.emit(type, [X]))
for _name in "Elu", "LeakyRelu", "ThresholdedRelu":
    rule(_name)(lambda g, X, alpha, type=_name: g.emit(type, [X], alpha=alpha))

rule("Gelu")(lambda g, X, fast_gelu: g.Gelu(X, approximate="tanh" if fast_gelu else "none"))
rule("HardSigmoid")(lambda g, X, alpha, beta: g.HardSigmoid(X, alpha=alpha, beta=beta))
rule("ReluN")(lambda g, X, n: g.Clip(X, 0, n))
rule("Selu")(lambda g, X, alpha, scale: g.Selu(X, alpha=alpha, gamma=scale))
rule("Swish")(lambda g, X: X * g.Sigmoid(X))


@rule("PRelu")
def prelu(g: Builder, X: Value, slope: Value, order: str) -> Value:
    return g.PRelu(X, slopes_for(g, X, slope, order))


def slopes_for(g: Builder, X: Value, slope: Value, order: str) -> Value:
    """PRelu's slopes, lined up with the channels of X."""
    slopes = g.flat(slope) if X.ndim else g.reshape(slope, [])
    return g.widen(slopes, X.ndim - 1) if order == "NCHW" else slopes


@rule("Glu")
def glu(g: Builder, X: Value, dim: int) -> Value:
    values, gates = g.emit("Split", [X], 2, axis=dim, num_outputs=2)
    return values * g.Sigmoid(gates)


@rule("Softmax")
def softmax(g: Builder, X: Value, axis: int) -> Value:
    if all(is_same(dim, 1) for dim in X.dims[X.axis(axis) + 1 :]):
        return g.Softmax(X, axis=axis)
    return g.reshape(g.Softmax(g.fold(X, axis), axis=1), X.sizes)
