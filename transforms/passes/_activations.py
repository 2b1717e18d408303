"""Fusing activations: several operators become one that makes a single sweep over the data."""

from __future__ import annotations

from typing import Any

from netbrew.transforms import Builder, Pipeline, Value, rewrite


@rewrite(lambda op, x, w, b=None, *, conv: op.Relu(op.Conv(x, w, b, **conv)))
def conv_relu(op: Builder, x: Value, w: Value, b: Value | None, conv: dict[str, Any]) -> Any:
    return op.ConvRelu(x, w, b, **conv)


@rewrite(lambda op, x, broadcasting: op.Mul(x, op.Sigmoid(x), **broadcasting))
def swish(op: Builder, x: Value) -> Any:
    return op.Swish(x)


@rewrite(lambda op, x, broadcasting: op.Mul(x, op.Tanh(op.Softplus(x)), **broadcasting))
def mish(op: Builder, x: Value) -> Any:
    return op.Mish(x)


fuse_activations = Pipeline([conv_relu, swish, mish], name="fuse_activations")
fuse_activations.__doc__ = "Turn Conv and Relu into ConvRelu, x * Sigmoid(x) into Swish, and Mish's formula into Mish."
