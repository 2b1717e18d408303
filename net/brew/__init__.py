"""Layers, under the names of `caffe2.python.brew`: `brew.fc(model, "x", "y", dim_in, dim_out)`.

A layer adds its operator to `model.net`, creates its parameters, and returns its output. Keywords that it doesn't name
go to the operator. Defaults come from the model's `arg_scope`, then from any `with arg_scope(...)` around the call.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from netbrew.net.brew import _transformer  # noqa: F401
from netbrew.net.brew._control import cond, loop
from netbrew.net.brew._convolution import conv, conv_nd, conv_transpose, group_conv
from netbrew.net.brew._dense import elementwise_linear, fc, prelu
from netbrew.net.brew._normalization import instance_norm, layer_norm, lrn, spatial_bn, spatial_gn
from netbrew.net.brew._plain import (
    arg_min,
    average_pool,
    batch_mat_mul,
    concat,
    depth_concat,
    dropout,
    mat_mul,
    max_pool,
    reduce_sum,
    relu,
    softmax,
    sub,
    sum,
    tanh,
    transpose,
)
from netbrew.net.brew._registry import Register, arg_scope, has_helper
from netbrew.net.brew._registry import find_layer as _find_layer
from netbrew.net.brew._training import accuracy, add_weight_decay, db_input, image_input, iter

if TYPE_CHECKING:  # they come from the registry, where a script's own may have replaced them
    from netbrew.net.brew._transformer import cross_entropy, embedding, gelu, multi_head_attention, position_embedding

__all__ = [
    "Register",
    "accuracy",
    "add_weight_decay",
    "arg_min",
    "arg_scope",
    "average_pool",
    "batch_mat_mul",
    "concat",
    "cond",
    "conv",
    "conv_nd",
    "conv_transpose",
    "cross_entropy",
    "db_input",
    "depth_concat",
    "dropout",
    "elementwise_linear",
    "embedding",
    "fc",
    "gelu",
    "group_conv",
    "has_helper",
    "image_input",
    "instance_norm",
    "iter",
    "layer_norm",
    "loop",
    "lrn",
    "mat_mul",
    "max_pool",
    "multi_head_attention",
    "position_embedding",
    "prelu",
    "reduce_sum",
    "relu",
    "softmax",
    "spatial_bn",
    "spatial_gn",
    "sub",
    "sum",
    "tanh",
    "transpose",
]


def __getattr__(name: str) -> Callable[..., Any]:
    """The layers that users have registered, or may replace."""
    return _find_layer(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
