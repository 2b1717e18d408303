"""Layers that work on each element."""

import functools
import math
from typing import Any

from netbrew.net.caffe_translator._translation import Translation, translates
from netbrew.ops import OperatorError
from netbrew.proto.caffe2_pb2 import TensorProto

_OPERATORS = {"AbsVal": "Abs", "BNLL": "Softplus", "Sigmoid": "Sigmoid", "TanH": "Tanh"}
_PRODUCT, _SUM = 0, 1


@translates(*_OPERATORS)
def _plain(t: Translation) -> None:
    t.add(_OPERATORS[t.layer.type], t.bottom, out=t.top)


@translates("ReLU")
def _relu(t: Translation) -> None:
    slope = t.layer.relu_param.negative_slope
    t.add("LeakyRelu" if slope else "Relu", t.bottom, out=t.top, alpha=slope or None)


@translates("PReLU")
def _prelu(t: Translation) -> None:
    t.add("PRelu", t.bottom, t.param("_Slope", t.trained(0).reshape(-1)), out=t.top)


@translates("ELU")
def _elu(t: Translation) -> None:
    t.add("Elu", t.bottom, out=t.top, alpha=t.layer.elu_param.alpha)


@translates("Swish")
def _swish(t: Translation) -> None:
    t.add("Mul", t.bottom, t.add("Sigmoid", t.affine(t.bottom, t.layer.swish_param.beta)), out=t.top)


@translates("Clip")
def _clip(t: Translation) -> None:
    t.add("Clip", t.bottom, out=t.top, min=t.layer.clip_param.min, max=t.layer.clip_param.max)


@translates("Threshold")
def _threshold(t: Translation) -> None:
    limit = t.add("ConstantFill", shape=[1], value=t.layer.threshold_param.threshold)
    t.add("Cast", t.add("GT", t.bottom, limit, broadcast=1), out=t.top, to=TensorProto.FLOAT)


@translates("Power")
def _power(t: Translation) -> None:
    param = t.layer.power_param
    base = t.affine(t.bottom, param.scale, param.shift)
    t.finish(base if param.power == 1 else t.add("Pow", base, exponent=param.power))


@translates("Exp")
def _exp(t: Translation) -> None:
    param = t.layer.exp_param
    factor = _log_of_base(param)
    t.add("Exp", t.affine(t.bottom, param.scale * factor, param.shift * factor), out=t.top)


@translates("Log")
def _log(t: Translation) -> None:
    param = t.layer.log_param
    t.finish(t.affine(t.add("Log", t.affine(t.bottom, param.scale, param.shift)), 1 / _log_of_base(param)))


def _log_of_base(param: Any) -> float:
    if param.base == -1:  # Caffe's way to say e
        return 1.0
    if not param.base > 0 or param.base == 1:
        raise OperatorError(f"its base must be -1, or positive and not 1, and is {param.base}")
    return math.log(param.base)


@translates("Dropout")
def _dropout(t: Translation) -> None:
    outputs = [t.top, f"_{t.top}_mask"]
    t.add("Dropout", t.bottom, out=outputs, ratio=t.layer.dropout_param.dropout_ratio, is_test=bool(t.is_test))


@translates("Eltwise", bottoms=(2, math.inf))
def _eltwise(t: Translation) -> None:
    param = t.layer.eltwise_param
    if param.operation == _PRODUCT:
        t.finish(functools.reduce(functools.partial(t.add, "Mul"), t.bottoms))
    elif param.operation != _SUM:
        t.add("Max", *t.bottoms, out=t.top)
    elif len(param.coeff) in (0, len(t.bottoms)):
        t.add("Sum", *map(t.affine, t.bottoms, param.coeff or [1.0] * len(t.bottoms)), out=t.top)
    else:
        raise OperatorError(f"has {len(t.bottoms)} bottoms, and a coeff for {len(param.coeff)}")


@translates("Scale", bottoms=(1, 2))
def _scale(t: Translation) -> None:
    param, is_learned = t.layer.scale_param, len(t.bottoms) == 1
    result = _broadcast(t, "Mul", t.bottom, param, _weight(t, 0, "scale_w", param) if is_learned else t.bottoms[1])
    if param.bias_term:
        result = _broadcast(t, "Add", result, param, _weight(t, int(is_learned), "scale_b", param))
    t.finish(result)


@translates("Bias", bottoms=(1, 2))
def _bias(t: Translation) -> None:
    param = t.layer.bias_param
    t.finish(_broadcast(t, "Add", t.bottom, param, t.bottoms[1] if t.bottoms[1:] else _weight(t, 0, "_b", param)))


def _weight(t: Translation, index: int, suffix: str, param: Any) -> str:
    """A weight for some axes of the bottom. Old files give every weight four axes, the first ones of size 1."""
    value = t.trained(index)
    is_vector = len(t.bottoms) == 1 and param.num_axes in (0, 1)
    return t.param(suffix, value.reshape(-1) if is_vector else value)


def _broadcast(t: Translation, type: str, x: str, param: Any, other: str) -> str:
    is_scalar = param.num_axes == 0 if len(t.bottoms) == 1 else t.rank(t.bottoms[1]) == 0
    return t.add(type, x, other, broadcast=1, axis=None if is_scalar else t.axis(param.axis))
