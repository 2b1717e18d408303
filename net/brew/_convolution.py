"""Convolutions. Each has the parameters `<blob_out>_w` and, unless `no_bias`, `<blob_out>_b`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from netbrew import ops
from netbrew.net.brew._parameters import XAVIER, ZEROS, Fill, InitializerClass, Name, output_name, parameter
from netbrew.net.brew._registry import Register
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterTags

Window: TypeAlias = int | Sequence[int]
InputEditor: TypeAlias = Callable[[ModelHelper, Name, list[Name]], object]


@Register
def conv(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim_in: int,
    dim_out: int,
    kernel: Window,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    group: int = 1,
    transform_inputs: InputEditor | None = None,
    **kwargs: Any,
) -> Any:
    """A 2-D convolution, whose `kernel` is a size or a height and a width.

    It also takes `no_bias`. `transform_inputs(model, blob_out, inputs)` may edit the list of the operator's inputs.
    """
    kwargs |= {"WeightInitializer": WeightInitializer, "BiasInitializer": BiasInitializer}
    kwargs |= {"group": group, "transform_inputs": transform_inputs}
    window, kwargs = _planar(kernel, kwargs)
    return _convolve("Conv", model, blob_in, blob_out, dim_in, dim_out, window, weight_init, bias_init, **kwargs)


@Register
def group_conv(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim_in: int,
    dim_out: int,
    kernel: Window,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    group: int = 1,
    **kwargs: Any,
) -> Any:
    """Another name for `conv`, with defaults of its own in `arg_scope`."""
    args = blob_in, blob_out, dim_in, dim_out, kernel, weight_init, bias_init
    return conv.__wrapped__(model, *args, group=group, **kwargs)  # type: ignore[attr-defined]


@Register
def conv_nd(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim_in: int,
    dim_out: int,
    kernel: Window,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    group: int = 1,
    transform_inputs: InputEditor | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """Like `conv`, over as many axes as `kernel` has sizes."""
    kwargs |= {"WeightInitializer": WeightInitializer, "BiasInitializer": BiasInitializer}
    kwargs |= {"group": group, "transform_inputs": transform_inputs, "order": order}
    window = kwargs["kernels"] = list(kernel) if isinstance(kernel, Iterable) else [kernel]
    return _convolve("Conv", model, blob_in, blob_out, dim_in, dim_out, window, weight_init, bias_init, **kwargs)


@Register
def conv_transpose(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim_in: int,
    dim_out: int,
    kernel: Window,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    use_cudnn: bool = False,
    order: str = "NCHW",
    cudnn_exhaustive_search: bool = False,
    ws_nbytes_limit: int | None = None,
    **kwargs: Any,
) -> Any:
    """The transpose of `conv`, with the same options."""
    kwargs |= {"use_cudnn": use_cudnn, "order": order}
    kwargs |= {"cudnn_exhaustive_search": cudnn_exhaustive_search, "ws_nbytes_limit": ws_nbytes_limit}
    window, kwargs = _planar(kernel, kwargs)
    return _convolve(
        "ConvTranspose", model, blob_in, blob_out, dim_in, dim_out, window, weight_init, bias_init, **kwargs
    )


def _planar(kernel: Window, arguments: dict[str, Any]) -> tuple[list[int], dict[str, Any]]:
    """The window's height and width, and the operator's arguments with them added."""
    if not isinstance(kernel, Iterable):
        return [kernel, kernel], arguments | {"kernel": kernel}
    if len(kernel) != 2:
        raise ValueError(f"kernel must be a size, or a height and a width, not {kernel}; brew.conv_nd takes others")
    return list(kernel), arguments | {"kernel_h": kernel[0], "kernel_w": kernel[1]}


def _convolve(
    op_type: str,
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim_in: int,
    dim_out: int,
    window: list[int],
    weight_init: Fill | None,
    bias_init: Fill | None,
    *,
    WeightInitializer: InitializerClass = None,
    BiasInitializer: InitializerClass = None,
    group: int = 1,
    no_bias: bool = False,
    transform_inputs: InputEditor | None = None,
    order: str = "NCHW",
    use_cudnn: bool = False,
    cudnn_exhaustive_search: bool = False,
    **kwargs: Any,
) -> Any:
    out = output_name(model, blob_out)
    if group < 1 or dim_in % group or dim_out % group:
        raise ops.ShapeError(f'{op_type} "{out}": group={group} must divide dim_in={dim_in} and dim_out={dim_out}')
    filters, channels = (dim_out, dim_in // group) if op_type == "Conv" else (dim_in, dim_out // group)
    shape = [filters, channels, *window] if order == "NCHW" else [filters, *window, channels]

    weight = parameter(model, out + "_w", shape, ParameterTags.WEIGHT, weight_init or XAVIER, WeightInitializer)
    inputs = [blob_in, weight]
    if not no_bias:
        inputs.append(parameter(model, out + "_b", [dim_out], ParameterTags.BIAS, bias_init or ZEROS, BiasInitializer))
    if transform_inputs is not None:
        transform_inputs(model, out, inputs)
    if use_cudnn:
        kwargs = {"engine": "CUDNN", "exhaustive_search": cudnn_exhaustive_search} | kwargs
    return getattr(model.net, op_type)(inputs, out, order=order, group=None if group == 1 else group, **kwargs)
