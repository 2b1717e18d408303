"""Dense layers, normalisations and reductions."""

import numpy as np

from netbrew.net.caffe_translator._translation import Translation, translates
from netbrew.ops import OperatorError, ShapeError
from netbrew.proto.caffe2_pb2 import TensorProto

_ACROSS_CHANNELS = 0
_SUM, _SUM_OF_MAGNITUDES, _SUM_OF_SQUARES, _MEAN = range(1, 5)


@translates("InnerProduct")
def _inner_product(t: Translation) -> None:
    param, weight = t.layer.inner_product_param, t.trained(0)
    axis, is_transposed = t.axis(getattr(param, "axis", 1)), getattr(param, "transpose", False)
    is_matrix = weight.ndim >= 2 and set(weight.shape[:-2]) <= {1}  # old files give it four axes
    if not is_matrix or weight.shape[-1 if is_transposed else -2] != param.num_output:
        raise ShapeError(f"its trained weights {weight.shape} don't suit num_output: {param.num_output}")
    inputs = [t.bottom, t.param("_w", weight.reshape(weight.shape[-2:]))]
    if param.bias_term:
        inputs.append(t.param("_b", t.trained(1, param.num_output)))
    else:
        inputs.append(t.add("ConstantFill", shape=[param.num_output], value=0.0))
    t.add("FCTransposed" if is_transposed else "FC", *inputs, out=t.top, axis=None if axis == 1 else axis)


@translates("BatchNorm")
def _batch_norm(t: Translation) -> None:
    """SpatialBN, from Caffe's weighted sums of the statistics and their total. A fork adds a scale and a bias."""
    param, channels = t.layer.batch_norm_param, t.trained(0).size
    (total,) = t.trained(2, 1)
    mean, variance = (t.trained(index, channels) * (1 / total if total else 0) for index in (0, 1))
    is_affine = len(t.blobs) > 3
    scale, bias = (
        (t.trained(3, channels), t.trained(4, channels)) if is_affine else (np.ones(channels), np.zeros(channels))
    )
    inputs = [t.param("_scale", scale), t.param("_bias", bias), t.param("_mean", mean), t.param("_var", variance)]
    if param.use_global_stats if param.HasField("use_global_stats") else t.is_test:
        t.add("SpatialBN", t.bottom, *inputs, out=t.top, is_test=1, epsilon=param.eps)
    else:
        outputs = [t.top, *inputs[2:], f"{t.top}_saved_mean", f"{t.top}_saved_var"]
        momentum = param.moving_average_fraction
        t.add("SpatialBN", t.bottom, *inputs, out=outputs, is_test=0, epsilon=param.eps, momentum=momentum)


@translates("InstanceNorm")
def _instance_norm(t: Translation) -> None:
    channels = t.trained(0).size
    weights = t.param("_w", t.trained(0, channels)), t.param("_b", t.trained(1, channels))
    t.add("InstanceNorm", t.bottom, *weights, out=t.top)


@translates("LRN")
def _lrn(t: Translation) -> None:
    param = t.layer.lrn_param
    if (size := param.local_size) % 2 == 0:
        raise OperatorError(f"its local_size must be odd, and is {size}")
    if param.norm_region == _ACROSS_CHANNELS:
        outputs = [t.top, f"_{t.top}_lrn_scale"]
        t.add("LRN", t.bottom, out=outputs, size=size, alpha=param.alpha, beta=param.beta, bias=param.k)
        return
    mean = t.add("AveragePool", t.add("Sqr", t.bottom), kernel=size, pad=size // 2, count_include_pad=1)
    scale = t.affine(mean, param.alpha, 1.0)  # Caffe doesn't read k here
    t.add("Mul", t.bottom, t.add("Pow", scale, exponent=-param.beta), out=t.top)


@translates("Softmax")
def _softmax(t: Translation) -> None:
    """A softmax along one axis. The operator's is over all the axes from that one on, so it serves only the last."""
    axis = t.axis(t.layer.softmax_param.axis)
    if t.rank(t.bottom) == axis + 1:
        t.add("Softmax", t.bottom, out=t.top, axis=None if axis == 1 else axis)
    else:
        powers = t.add("Exp", t.add("Sub", t.bottom, t.add("ReduceMax", t.bottom, axes=[axis])))
        t.add("Div", powers, t.add("ReduceSum", powers, axes=[axis]), out=t.top)


@translates("Reduction")
def _reduction(t: Translation) -> None:
    param, x = t.layer.reduction_param, t.bottom
    if param.operation in (_SUM_OF_MAGNITUDES, _SUM_OF_SQUARES):
        x = t.add("Abs" if param.operation == _SUM_OF_MAGNITUDES else "Sqr", x)
    if param.axis >= 0:
        x = t.with_extra("Reshape", x, shape=[0] * t.axis(param.axis) + [-1])
    type = "ReduceBackMean" if param.operation == _MEAN else "ReduceBackSum"
    t.finish(t.affine(t.add(type, x, num_reduce_dim=max(-param.axis, 1)), param.coeff))


@translates("ArgMax")
def _arg_max(t: Translation) -> None:
    param = t.layer.argmax_param
    if param.out_max_val or param.top_k != 1:
        t.refuse("out_max_val" if param.out_max_val else "a top_k above 1")
    if not param.HasField("axis"):
        t.refuse("leaving out the axis")
    t.add("Cast", t.add("ArgMax", t.bottom, axis=t.axis(param.axis)), out=t.top, to=TensorProto.FLOAT)
