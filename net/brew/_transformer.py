"""The layers of a transformer. Sequences have the shape (batch, length, features)."""

from typing import Any

from netbrew.net._attention import Attention, check_settings
from netbrew.net.brew._dense import fc
from netbrew.net.brew._parameters import Fill, InitializerClass, Name, output_name, parameter
from netbrew.net.brew._registry import replaceable
from netbrew.net.core._blob import Blobs, as_list
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterTags

_SMALL: Fill = ("GaussianFill", {"std": 0.02})


@replaceable
def embedding(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    count: int,
    dim: int,
    weight_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
    sparse: bool = True,
) -> Any:
    """Look up each id below `count` in the table `<blob_out>_w`, whose gradient is sparse unless `sparse` is False."""
    out = output_name(model, blob_out)
    table = parameter(model, out + "_w", [count, dim], ParameterTags.WEIGHT, weight_init or _SMALL, WeightInitializer)
    return model.net.Gather([table, blob_in], out, wrap_indices=False, dense_gradient=None if sparse else True)


@replaceable
def position_embedding(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    max_length: int,
    dim: int,
    weight_init: Fill | None = None,
    WeightInitializer: InitializerClass = None,
) -> Any:
    """Add to each position of the sequences its row of the table `<blob_out>_w`."""
    net, out = model.net, output_name(model, blob_out)
    shape = [max_length, dim]
    table = parameter(model, out + "_w", shape, ParameterTags.WEIGHT, weight_init or _SMALL, WeightInitializer)
    positions = net.Range(net.Shape(blob_in, out + "_length", axes=[1]), out + "_positions")
    return net.Add([blob_in, net.Gather([table, positions], out + "_rows", dense_gradient=True)], out)


@replaceable
def gelu(model: ModelHelper, blob_in: Name, blob_out: Name | None = None, **kwargs: Any) -> Any:
    """Add the operator Gelu."""
    return model.net.Gelu(blob_in, blob_out, **kwargs)


@replaceable
def multi_head_attention(
    model: ModelHelper,
    blob_in: Name,
    blob_out: Name | None,
    dim: int,
    heads: int,
    causal: bool = False,
    padding_mask: Name | None = None,
    memory: Name | None = None,
    dropout: float = 0.0,
    is_test: bool = False,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
) -> Any:
    """Attention of `blob_in` to itself or to `memory`, with the layers `<blob_out>_query`, `_key`, `_value` and itself.

    With `causal`, a position sees no later one. `padding_mask` is bool, (batch, keys), and True at the keys to hide.
    `dropout` is the share of the attention weights that are zeroed, unless `is_test`.
    """
    check_settings("multi_head_attention", dim, heads, dropout)
    out, source = output_name(model, blob_out), blob_in if memory is None else memory

    def project(x: Name, name: Name) -> Any:
        return fc(model, x, name, dim, dim, weight_init, bias_init, axis=2)

    def op(op_type: str, name: str, *inputs: Name, **arguments: Any) -> Any:
        outputs = [out + f"_{name}", out + "_dropout_mask"] if op_type == "Dropout" else [out + f"_{name}"]
        return as_list(getattr(model.net, op_type)(inputs, outputs, **arguments))[0]

    query, key, value = project(blob_in, out + "_query"), project(source, out + "_key"), project(source, out + "_value")
    attention = Attention(op, dim, heads, causal, 0.0 if is_test else dropout)
    return project(attention(query, key, value, padding_mask, is_self_attention=memory is None), out)


@replaceable
def cross_entropy(
    model: ModelHelper, blob_in: Blobs, blob_out: Name | None, ignore_index: int | None = None, scale: float = 1.0
) -> Any:
    """`scale` times the mean cross-entropy over the labels that aren't `ignore_index`, or 0 if there are none.

    `blob_in` is the logits, whose last axis has the classes, and the labels. The softmax is `<blob_out>_softmax`.
    """
    out = output_name(model, blob_out)
    outputs = [out + "_softmax", out]
    return model.net.SoftmaxWithLoss(blob_in, outputs, axis=-1, ignore_index=ignore_index, scale=float(scale))[1]
