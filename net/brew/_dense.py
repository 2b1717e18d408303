"""Layers with a weight for each feature."""

from typing import Any

from netbrew.net.brew._parameters import XAVIER, ZEROS, Fill, InitializerClass, Name, constant, output_name, parameter
from netbrew.net.brew._registry import Register
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterTags


@Register
def fc(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim_in: int,
    dim_out: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    enable_tensor_core: bool = False,
    float16_compute: bool = False,
    **kwargs: Any,
) -> Any:
    """A fully connected layer, with the parameters `<blob_out>_w` and `<blob_out>_b`."""
    out = output_name(model, blob_out)
    weight = parameter(
        model, out + "_w", [dim_out, dim_in], ParameterTags.WEIGHT, weight_init or XAVIER, WeightInitializer
    )
    bias = parameter(model, out + "_b", [dim_out], ParameterTags.BIAS, bias_init or ZEROS, BiasInitializer)
    if enable_tensor_core:
        kwargs["engine"] = "TENSORCORE"
    return model.net.FC([blob_in, weight, bias], out, float16_compute=float16_compute or None, **kwargs)


@Register
def elementwise_linear(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    **kwargs: Any,
) -> Any:
    """Scale each feature by `<blob_out>_w` and shift it by `<blob_out>_b`."""
    out = output_name(model, blob_out)
    weight = parameter(model, out + "_w", [dim], ParameterTags.WEIGHT, weight_init or constant(1))
    bias = parameter(model, out + "_b", [dim], ParameterTags.BIAS, bias_init or constant(0))
    return model.net.ElementwiseLinear([blob_in, weight, bias], out, **kwargs)


@Register
def prelu(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name,
    num_channels: int = 1,
    slope_init: Fill | None = None,
    **kwargs: Any,
) -> Any:
    """A ReLU whose negative side has the trained slope `<blob_out>_slope`: one in all, or one for each channel."""
    slope = parameter(model, blob_out + "_slope", [num_channels], None, slope_init or constant(0.25))
    return model.net.PRelu([blob_in, slope], blob_out, **kwargs)
