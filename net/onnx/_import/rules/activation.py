"""Activations."""

from __future__ import annotations

from typing import Any, Literal

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.rules.fill import count_to
from netbrew.net.onnx._import.rules.shape import reshape
from netbrew.net.onnx._import.table import rule
from netbrew.net.onnx._import.values import Value
from netbrew.ops._schema import is_same


def _plain(type: str) -> None:
    rule(type)(lambda op, x: op.add(type, x))


def _with_alpha(type: str) -> None:
    rule(type)(lambda op, x, *, alpha: op.add(type, x, alpha=alpha))


for _type in ["Mish", "Sigmoid", "Softplus", "Softsign", "Tanh"]:
    _plain(_type)
for _type in ["Elu", "LeakyRelu", "ThresholdedRelu"]:
    _with_alpha(_type)


@rule()
def Relu(op: Builder, x: Value) -> Any:
    return op.Relu(x) if x.dtype.kind == "f" else op.onnx.Max(x, 0)


@rule()
def Celu(op: Builder, x: Value, *, alpha: float) -> Any:
    """The standard's definition would make a vector of a scalar."""
    return op.onnx.Mul(op.Elu(op.onnx.Div(x, alpha)), alpha)


@rule()
def Selu(op: Builder, x: Value, *, alpha: float, gamma: float) -> Any:
    return op.Selu(x, alpha=alpha, scale=gamma)


@rule()
def HardSigmoid(op: Builder, x: Value, *, alpha: float, beta: float) -> Any:
    return op.HardSigmoid(x, alpha=alpha, beta=beta)


@rule()
def HardSwish(op: Builder, x: Value) -> Any:
    return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@rule()
def Gelu(op: Builder, x: Value, *, approximate: Literal["none", "tanh"]) -> Any:
    return op.Gelu(x, fast_gelu=approximate == "tanh" or None)


@rule()
def PRelu(op: Builder, x: Value, slope: Value) -> Any:
    op.parameter(slope, "weight")
    sizes = (1,) * (x.ndim - slope.ndim) + slope.shape
    if x.ndim > 1 and x.dtype.kind == "f" and all(is_same(size, 1) for axis, size in enumerate(sizes) if axis != 1):
        return op.PRelu(x, slope if slope.ndim == 1 else op.onnx.Reshape(slope, [-1]))
    return op.onnx.Where(op.onnx.Less(x, 0), op.Mul(x, slope), x)


@rule()
def Softmax(op: Builder, x: Value, *, axis: int, opset: int) -> Any:
    axis, last = x.axis(axis), x.ndim - 1
    if opset < 13 or axis == last:  # before 13 it is Caffe2's, which takes in all the axes from `axis` on
        return op.Softmax(x, axis=axis)
    swapped = [{axis: last, last: axis}.get(each, each) for each in range(x.ndim)]
    return op.Transpose(op.Softmax(op.Transpose(x, axes=swapped), axis=last), axes=swapped)


@rule()
def LogSoftmax(op: Builder, x: Value, *, axis: int, opset: int) -> Any:
    axes = list(range(x.axis(axis), x.ndim if opset < 13 else x.axis(axis) + 1))
    shifted = op.Sub(x, op.StopGradient(op.ReduceMax(x, axes=axes)))
    return op.Sub(shifted, op.Log(op.ReduceSum(op.Exp(shifted), axes=axes)))


@rule()
def Hardmax(op: Builder, x: Value, *, axis: int, opset: int) -> Any:
    at = x.axis(axis)
    rows = op.onnx.Flatten(x, axis=at) if opset < 13 else x  # as in Softmax
    at = 1 if opset < 13 else at
    places = reshape(op, count_to(op, rows.shape[at]), [rows.shape[at], *[1] * (rows.ndim - 1 - at)])
    return reshape(op, op.cast(op.onnx.Equal(op.onnx.ArgMax(rows, axis=at), places), x.dtype), x.shape)


@rule(ignores="seed", constants="ratio training_mode", most_outputs=1)
def Dropout(op: Builder, x: Value, ratio: Value | None, training_mode: Value | None) -> Any:
    if training_mode and training_mode.item():
        raise Refusal("training_mode isn't supported; export the model for inference")
    # It stays, so that fine-tuning can switch it on.
    return op.Dropout(x, ratio=ratio.item() if ratio else 0.5, is_test=1)
