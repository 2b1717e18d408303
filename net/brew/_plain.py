"""Layers with no parameters."""

from typing import Any

from netbrew.net.brew._parameters import Name
from netbrew.net.brew._registry import Layer, Register
from netbrew.net.core._blob import Blobs
from netbrew.net.model_helper import ModelHelper

_CUDNN, _TENSOR_CORE = "CUDNN", "TENSORCORE"


def _one_operator(name: str, op_type: str, engine: str | None = None) -> Layer:
    """Register a layer that adds one operator. Its switch for a GPU `engine` is recorded for Caffe2, and is inert."""

    def plain(model: ModelHelper, blob_in: Blobs, blob_out: Blobs | None = None, **kwargs: Any) -> Any:
        return getattr(model.net, op_type)(blob_in, blob_out, **kwargs)

    def with_cudnn(
        model: ModelHelper,
        blob_in: Blobs,
        blob_out: Blobs | None = None,
        use_cudnn: bool = False,
        order: str | None = None,
        **kwargs: Any,
    ) -> Any:
        return plain(model, blob_in, blob_out, order=order, **{"engine": engine if use_cudnn else None} | kwargs)

    def with_tensor_core(
        model: ModelHelper,
        blob_in: Blobs,
        blob_out: Blobs | None = None,
        enable_tensor_core: bool = False,
        **kwargs: Any,
    ) -> Any:
        return plain(model, blob_in, blob_out, **{"engine": engine if enable_tensor_core else None} | kwargs)

    forms: dict[str | None, Layer] = {None: plain, _CUDNN: with_cudnn, _TENSOR_CORE: with_tensor_core}
    layer = forms[engine]
    layer.__name__ = layer.__qualname__ = name
    layer.__doc__ = f"Add the operator {op_type}."
    return Register(layer)


relu = _one_operator("relu", "Relu", _CUDNN)
tanh = _one_operator("tanh", "Tanh", _CUDNN)
softmax = _one_operator("softmax", "Softmax", _CUDNN)
max_pool = _one_operator("max_pool", "MaxPool", _CUDNN)
average_pool = _one_operator("average_pool", "AveragePool", _CUDNN)
transpose = _one_operator("transpose", "Transpose", _CUDNN)
sum = _one_operator("sum", "Sum")
sub = _one_operator("sub", "Sub")
reduce_sum = _one_operator("reduce_sum", "ReduceSum")
arg_min = _one_operator("arg_min", "ArgMin")
mat_mul = _one_operator("mat_mul", "MatMul")
batch_mat_mul = _one_operator("batch_mat_mul", "BatchMatMul", _TENSOR_CORE)


@Register
def dropout(
    model: ModelHelper, blob_in: Name, blob_out: Name, use_cudnn: bool = False, *, is_test: bool, **kwargs: Any
) -> Any:
    """Zero a random `ratio` of the values and scale up the rest, unless `is_test`."""
    kwargs.setdefault("engine", "CUDNN" if use_cudnn else "DEFAULT")
    return model.net.Dropout(blob_in, [blob_out, "_" + blob_out + "_mask"], is_test=is_test, **kwargs)[0]


@Register
def concat(model: ModelHelper, blobs_in: Blobs, blob_out: Name, **kwargs: Any) -> Any:
    """Join blobs along `axis`, or along the channels if there is none."""
    if kwargs.get("axis") is not None:
        kwargs.pop("order", None)
    return model.net.Concat(blobs_in, [blob_out, "_" + blob_out + "_concat_dims"], **kwargs)[0]


@Register
def depth_concat(model: ModelHelper, blobs_in: Blobs, blob_out: Name, **kwargs: Any) -> Any:
    """The former name of `concat`."""
    return concat(model, blobs_in, blob_out, **kwargs)
