"""Losses and accuracy. Their labels may be integers, or floats as in Caffe."""

from typing import Any

from netbrew.net.caffe_translator._translation import Translation, translates
from netbrew.proto.caffe2_pb2 import TensorProto

_FULL, _VALID, _BATCH_SIZE, _NONE = range(4)


def _classes_last(t: Translation, axis: int) -> str:
    """The scores as (the axes before `axis`, positions, classes)."""
    folded = t.with_extra("Reshape", t.bottom, shape=[0] * (axis + 1) + [-1])
    return t.add("Transpose", folded, axes=[*range(axis), axis + 1, axis])


def _rows(t: Translation, axis: int) -> str:
    """The scores with one row for each label."""
    if axis == 1 and t.rank(t.bottom) == 2:
        return t.bottom
    return t.add("Flatten", _classes_last(t, axis), axis=axis + 1)


def _labels(t: Translation) -> str:
    return t.add("Cast", t.add("FlattenToVec", t.bottoms[1]), to=TensorProto.INT32)


def _counted(t: Translation, labels: str, param: Any) -> str:
    """Whether each label differs from the `ignore_label`."""
    ignored = t.add("ConstantFill", shape=[1], value=param.ignore_label, dtype=TensorProto.INT32)
    return t.add("NE", labels, ignored, broadcast=1)


def _count(t: Translation, x: str, axes: range) -> str:
    """The product of some of a blob's sizes, as a float."""
    result = t.add("ConstantFill", shape=[1], value=1.0)
    for axis in axes:
        result = t.add("Mul", result, t.add("Cast", t.add("Shape", x, axes=[axis]), to=TensorProto.FLOAT))
    return result


@translates("SoftmaxWithLoss", bottoms=(2, 2), tops=(0, 1))
def _softmax_with_loss(t: Translation) -> None:
    param, axis = t.layer.loss_param, t.axis(t.layer.softmax_param.axis)
    mode = param.normalization
    if param.HasField("normalize") and not param.HasField("normalization"):
        mode = _VALID if param.normalize else _BATCH_SIZE
    t.tops = t.tops or [t.layer.name]  # old nets leave the loss unnamed
    rows, labels = _rows(t, axis), _labels(t)
    inputs = [rows, labels]
    if param.HasField("ignore_label"):
        counted = _counted(t, labels, param)
        in_range = t.add("Mul", labels, t.add("Cast", counted, to=TensorProto.INT32))
        inputs = [rows, in_range, t.add("Cast", counted, to=TensorProto.FLOAT)]
    is_mean = mode in (_FULL, _VALID)
    loss = t.top if is_mean else f"_{t.top}_mean"
    t.add("SoftmaxWithLoss", *inputs, out=[f"_{t.top}_softmax", loss], average_by_batch_size=mode != _VALID or None)
    if not is_mean:
        factor = _count(t, rows, range(1))
        if mode == _BATCH_SIZE:
            factor = t.add("Div", factor, _count(t, t.bottom, range(axis)))
        t.add("Mul", loss, t.add("StopGradient", factor), out=t.top, broadcast=1)


@translates("EuclideanLoss", bottoms=(2, 2))
def _euclidean_loss(t: Translation) -> None:
    rows = [t.add("Flatten", bottom) for bottom in t.bottoms]
    t.add("AveragedLoss", t.add("SquaredL2Distance", *rows), out=t.top)


@translates("Accuracy", bottoms=(2, 2))
def _accuracy(t: Translation) -> None:
    param = t.layer.accuracy_param
    inputs = [_rows(t, t.axis(param.axis)), _labels(t)]
    if param.HasField("ignore_label"):
        counted = _counted(t, inputs[1], param)
        inputs = [t.add("BooleanMask", each, counted) for each in inputs]
    t.add("Accuracy", *inputs, out=t.top, top_k=None if param.top_k == 1 else param.top_k)
