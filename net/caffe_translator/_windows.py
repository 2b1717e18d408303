"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

from netbrew.net.caffe_translator._shapes import cropped
from netbrew.net.caffe_translator._translation import SOME, Translation, translates
from netbrew.ops import OperatorError, ShapeError
from netbrew.ops._library import CAFFE

_MAX, _AVERAGE = 0, 1
_FLOOR = 1


def _sizes(param: Any, field: str, rank: int, default: int | None) -> list[int]:
    """A setting for each spatial axis. Caffe takes one number, one for each axis, or a height and a width."""
    stem = field.removesuffix("_size")
    if stem != "dilation" and (param.HasField(f"{stem}_h") or param.HasField(f"{stem}_w")):
        sizes = [getattr(param, f"{stem}_h"), getattr(param, f"{stem}_w")]
    else:
        given = getattr(param, field, ())
        sizes = [given] if isinstance(given, int) else list(given) or [default or 0]
        sizes = sizes * rank if len(sizes) == 1 else sizes
    if len(sizes) != rank or (default != 0 and 0 in sizes):
        raise OperatorError(f"needs a {field}{' above 0' * (default != 0)} for each of {rank} axes, and has {sizes}")
    return sizes


def _arguments(**settings: Sequence[int]) -> dict[str, Any]:
    """The operator's arguments: one number where the axes of an image agree, and else a list."""
    arguments: dict[str, Any] = {}
    for name, sizes in settings.items():
        if len(sizes) == 2 and sizes[0] == sizes[1]:
            arguments[name] = sizes[0]
        else:
            arguments[f"{name}s"] = list(sizes) * (2 if name == "pad" else 1)
    return arguments


@translates("Convolution", "Deconvolution", bottoms=SOME, tops=SOME)
def _convolution(t: Translation) -> None:
    param, rank = t.layer.convolution_param, t.trained(0).ndim - 2
    if getattr(param, "axis", 1) != 1:
        t.refuse(f"axis: {param.axis}")
    window = {"kernel": _sizes(param, "kernel_size", rank, None), "stride": _sizes(param, "stride", rank, 1)}
    window["pad"] = _sizes(param, "pad", rank, 0)
    if set(dilation := _sizes(param, "dilation", rank, 1)) != {1}:
        window["dilation"] = dilation
    _convolve(t, "Conv" if t.layer.type == "Convolution" else "ConvTranspose", param, window)


@translates("Convolution3D")
def _convolution_3d(t: Translation) -> None:
    _convolve(t, "Conv", t.layer.convolution3d_param, _video_window(t.layer.convolution3d_param))


def _video_window(param: Any) -> dict[str, list[int]]:
    return {
        "kernel": [param.kernel_depth, param.kernel_size, param.kernel_size],
        "stride": [param.temporal_stride, param.stride, param.stride],
        "pad": [getattr(param, "temporal_pad", 0), param.pad, param.pad],
    }


def _convolve(t: Translation, type: str, param: Any, window: dict[str, list[int]]) -> None:
    weight = t.trained(0)
    fits = weight.ndim > 2 and list(weight.shape[2:]) == window["kernel"]
    if not fits or param.num_output != (weight.shape[0] if type == "Conv" else weight.shape[1] * param.group):
        cause = f"num_output: {param.num_output} and a kernel of {window['kernel']}"
        raise ShapeError(f"its trained filters {weight.shape} don't suit {cause}")
    if len(t.bottoms) != len(t.tops):
        raise OperatorError("needs a top for each bottom")
    weights = [t.param("_w", weight)]
    if param.bias_term:
        weights.append(t.param("_b", t.trained(1, param.num_output)))
    for bottom, top in zip(t.bottoms, t.tops, strict=True):
        t.add(type, bottom, *weights, out=top, group=None if param.group == 1 else param.group, **_arguments(**window))


@translates("Pooling")
def _pooling(t: Translation) -> None:
    param = t.layer.pooling_param
    if param.global_pooling:
        t.add(_pool_type(t, param), t.bottom, out=t.top, global_pooling=1)
        return
    # Forks had switches of their own before Caffe got round_mode.
    rounds_down = getattr(param, "torch_pooling", False) or not getattr(param, "ceil_mode", True)
    rounds_down = rounds_down or getattr(param, "round_mode", None) == _FLOOR
    sizes = _sizes(param, "kernel_size", 2, None), _sizes(param, "stride", 2, 1), _sizes(param, "pad", 2, 0)
    _pool(t, _pool_type(t, param), *sizes, rounds_up=not rounds_down)


@translates("Pooling3D")
def _pooling_3d(t: Translation) -> None:
    param = t.layer.pooling3d_param
    _pool(t, _pool_type(t, param), **_video_window(param), rounds_up=True)


def _pool_type(t: Translation, param: Any) -> str:
    if param.pool not in (_MAX, _AVERAGE):
        t.refuse("pool: STOCHASTIC")
    return "MaxPool" if param.pool == _MAX else "AveragePool"


def _pool(t: Translation, type: str, kernel: list[int], stride: list[int], pad: list[int], rounds_up: bool) -> None:
    """Add a pool, in ceil mode if it `rounds_up`. An average counts the padding, but not what hangs out beyond it."""
    if any(width >= size for width, size in zip(pad, kernel, strict=True)):
        raise OperatorError(f"its pad {pad} must be less than its kernel {kernel}")
    may_hang_out, counts_padding = rounds_up and math.prod(stride) > 1, type == "AveragePool" and any(pad)
    window = _arguments(kernel=kernel, stride=stride)
    window["legacy_pad"] = CAFFE if may_hang_out else None
    if not (counts_padding and may_hang_out):
        t.add(type, t.bottom, out=t.top, count_include_pad=counts_padding or None, **window, **_arguments(pad=pad))
        return
    if len(pad) != 2:
        t.refuse("an average over three axes with both a pad and a stride")
    pooled = t.add(type, t.add("PadImage", t.bottom, pads=pad * 2), **window)
    if any(size < width + step for size, width, step in zip(kernel, pad, stride, strict=True)):
        # A last window may now start in the padding, where Caffe has none.
        pooled = cropped(t, pooled, t.add(type, t.bottom, **window, **_arguments(pad=pad)), 2, [0, 0])
    t.finish(pooled)


@translates("ROIPooling", bottoms=(2, 2))
def _roi_pooling(t: Translation) -> None:
    param = t.layer.roi_pooling_param
    arguments = {"pooled_h": param.pooled_h, "pooled_w": param.pooled_w, "spatial_scale": param.spatial_scale}
    outputs = [t.top] if t.is_test else [t.top, f"{t.top}_argmaxes"]
    t.add("RoIPool", *t.bottoms, out=outputs, is_test=t.is_test or None, **arguments)
