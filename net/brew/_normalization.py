"""Normalisation layers."""

from collections.abc import Iterable, Sequence
from typing import Any

from netbrew.net import core
from netbrew.net.brew._parameters import InitializerClass, Name, constant, output_name, parameter
from netbrew.net.brew._registry import Register
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterTags


@Register
def spatial_bn(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    RunningMeanInitializer: InitializerClass = None,
    RunningVarianceInitializer: InitializerClass = None,
    order: str | None = None,
    **kwargs: Any,
) -> Any:
    """Batch normalisation, with the scale `<blob_out>_s` and the bias `_b`.

    Training updates the running mean `_rm` and variance `_riv`, and `is_test=True` normalises by them.
    """
    out = output_name(model, blob_out)
    affine = _scale_and_bias(model, out, dim_in, init_scale, init_bias, ScaleInitializer, BiasInitializer)
    running = [
        parameter(model, out + "_rm", [dim_in], ParameterTags.COMPUTED_PARAM, constant(0), RunningMeanInitializer),
        parameter(model, out + "_riv", [dim_in], ParameterTags.COMPUTED_PARAM, constant(1), RunningVarianceInitializer),
    ]
    inputs = [blob_in, *affine, *running]
    if kwargs.get("is_test"):
        return model.net.SpatialBN(inputs, out, order=order, **kwargs)
    return model.net.SpatialBN(inputs, [out, *running, out + "_sm", out + "_siv"], order=order, **kwargs)[0]


@Register
def spatial_gn(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    RunningMeanInitializer: InitializerClass = None,
    RunningVarianceInitializer: InitializerClass = None,
    order: str | None = None,
    **kwargs: Any,
) -> Any:
    """Normalise each of `group` groups of channels, with the scale `<blob_out>_s` and the bias `_b`.

    It can be called as `spatial_bn` is, but has no running statistics for their initializers to make.
    """
    out = output_name(model, blob_out)
    affine = _scale_and_bias(model, out, dim_in, init_scale, init_bias, ScaleInitializer, BiasInitializer)
    return model.net.GroupNorm([blob_in, *affine], [out, out + "_mean", out + "_std"], order=order, **kwargs)[0]


@Register
def instance_norm(
    model: ModelHelper, blob_in: Name, blob_out: Name | None, dim_in: int, order: str | None = None, **kwargs: Any
) -> Any:
    """Normalise each channel of each image, with the scale `<blob_out>_s` and the bias `_b`."""
    out = output_name(model, blob_out)
    inputs = [blob_in, *_scale_and_bias(model, out, dim_in, 1, 0)]
    if kwargs.get("is_test"):
        return model.net.InstanceNorm(inputs, out, order=order, **kwargs)
    return model.net.InstanceNorm(inputs, [out, out + "_sm", out + "_siv"], order=order, **kwargs)[0]


@Register
def layer_norm(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name,
    dim_in: int | Sequence[int],
    axis: int = 1,
    epsilon: float = 1e-4,
    initial_scale: float = 1.0,
    initial_bias: float = 0.0,
) -> Any:
    """Normalise over the axes from `axis` on, whose sizes are `dim_in`. Returns the output, mean and deviation."""
    shape = list(dim_in) if isinstance(dim_in, Iterable) else [dim_in]
    scale = parameter(model, blob_out + "_scale", shape, ParameterTags.WEIGHT, constant(initial_scale))
    bias = parameter(model, blob_out + "_bias", shape, ParameterTags.BIAS, constant(initial_bias))
    outputs = [blob_out, blob_out + "_mean", blob_out + "_std"]
    return model.net.LayerNorm([blob_in, scale, bias], outputs, axis=axis, epsilon=epsilon, elementwise_affine=True)


@Register
def lrn(
    model: ModelHelper, blob_in: Name, blob_out: Name, order: str | None = None, use_cudnn: bool = False, **kwargs: Any
) -> Any:
    """Local response normalisation across `size` channels."""
    return model.net.LRN(blob_in, [blob_out, "_" + blob_out + "_scale"], order=order, **kwargs)[0]


def _scale_and_bias(
    model: ModelHelper,
    out: Name,
    channels: int,
    scale: float,
    bias: float,
    scale_initializer: InitializerClass = None,
    bias_initializer: InitializerClass = None,
) -> list[core.BlobReference]:
    return [
        parameter(model, out + "_s", [channels], ParameterTags.WEIGHT, constant(scale), scale_initializer),
        parameter(model, out + "_b", [channels], ParameterTags.BIAS, constant(bias), bias_initializer),
    ]
