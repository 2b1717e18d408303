"""Low-rank adaptation (LoRA): a frozen layer learns through an adapter of two matrices, which later merges into it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from netbrew.proto import data_type_of
from netbrew.transforms import Builder, Graph, Layer, Pipeline, Skip, Value, graph_pass, layer_of, rewrite
from netbrew.transforms._graph import names_of
from netbrew.transforms.passes._layers import chosen_layers, refusal, untransposed
from netbrew.transforms.passes._training import parameters_named


@graph_pass(preserves=False)
def lora(
    graph: Graph,
    names: Iterable[Any] | None = None,
    rank: int = 8,
    alpha: float | None = None,
    train: Iterable[Any] = (),
) -> int:
    """Add `alpha / rank * B A x` to these layers, and freeze all other parameters but those that `train` names.

    A starts at random and B at zero, so at first the net computes what it did. `alpha` is `rank` by default.
    """
    if not isinstance(rank, int) or rank < 1:
        raise ValueError(f"lora takes a rank of 1 or more, not {rank!r}")
    layers = chosen_layers(graph, names, "lora")
    for name in graph.parameters - parameters_named(graph, names_of(train), graph.parameters, "lora"):
        graph.freeze(name)
    adapters: dict[tuple[Value, bool], tuple[Value, Value]] = {}  # layers that share a weight share these too
    for layer in layers:
        (x, *_), y, op = layer.node.inputs, layer.node.output, graph.after(layer.node)
        weight, is_transposed = untransposed(layer.node.inputs[1])
        key = weight, is_transposed != layer.by_columns
        a, b = adapters[key] = adapters.get(key) or _adapter(op, layer, rank)
        scaled = functools.partial(op.Scale, scale=float(rank if alpha is None else alpha) / rank)
        if layer.axis is None:
            thin = scaled(op.Conv(x, a, order=layer.node.args["order"], **_window(layer.node.args)))
            change = op.Conv(thin, b, kernels=[1] * (a.ndim - 2), order=layer.node.args["order"])
        else:
            thin = scaled(op.FC(x, a, _no_bias(op, a), axis=layer.axis))
            change = op.FC(thin, b, _no_bias(op, b), axis=-1)
        graph.replace(y, op.Add(y, change))
    return len(layers)


def _adapter(op: Builder, layer: Layer, rank: int) -> tuple[Value, Value]:
    args, name, b_shape = layer.node.args, layer.source.name, [layer.units, rank]
    if layer.axis is None:
        if args["group"] != 1:
            raise refusal("lora", layer.node, f"it has {args['group']} groups")
        window = [1] * (len(layer.unit_shape) - 1)
        b_shape = [*b_shape, *window] if args["order"] == "NCHW" else [layer.units, *window, rank]
    limit = 1 / math.sqrt(math.prod(layer.unit_shape) or 1)
    dtype = np.dtype(np.float64 if layer.node.inputs[1].dtype == np.float64 else np.float32)
    start = op.init.UniformFill(shape=[rank, *layer.unit_shape], min=-limit, max=limit)
    a = op.parameter(f"{name}_lora_a", start if start.dtype == dtype else op.init.Cast(start, to=data_type_of(dtype)))
    return a, op.parameter(f"{name}_lora_b", np.zeros(b_shape, dtype))


def _no_bias(op: Builder, weight: Value) -> Value:
    return op.constant(np.zeros(weight.shape[0], weight.dtype), f"{weight.name}_no_bias", trainable=False)


def _dense_adapter(op: Any, y: Any, x: Any, a: Any, b: Any, a_bias: Any, b_bias: Any, scale: Any, axis: Any) -> Any:
    return op.Add(y, op.FC(op.Scale(op.FC(x, a, a_bias, axis=axis), scale=scale), b, b_bias, axis=-1))


@rewrite(_dense_adapter)
def merge_dense_adapter(
    op: Builder, y: Value, x: Value, a: Value, b: Value, a_bias: Value, b_bias: Value, scale: float, axis: int
) -> Any:
    layer = layer_of(y.producer)
    if any((array := bias.array()) is None or array.any() for bias in (a_bias, b_bias)):
        return Skip("the adapter has biases")
    if not layer or layer.axis != axis:
        return Skip(f"{y} doesn't come from a dense layer with axis={axis}")
    return _merged(op, layer, x, a, b, scale)


def _conv_adapter(op: Any, y: Any, x: Any, a: Any, b: Any, scale: Any, first: Any, second: Any) -> Any:
    return op.Add(y, op.Conv(op.Scale(op.Conv(x, a, **first), scale=scale), b, **second))


@rewrite(_conv_adapter)
def merge_conv_adapter(
    op: Builder, y: Value, x: Value, a: Value, b: Value, scale: float, first: dict[str, Any], second: dict[str, Any]
) -> Any:
    layer = layer_of(y.producer)
    if not layer or layer.axis is not None or layer.node.args["group"] != 1:
        return Skip(f"{y} doesn't come from a convolution with one group")
    if _window(layer.node.args) != _window(first) or _window(second).keys() - {"kernel"}:
        return Skip(f"{layer.node} and the adapter have different windows")
    return _merged(op, layer, x, a, b, scale)


def _window(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a convolution's arguments that place its window."""
    defaults = {"stride": 1, "dilation": 1, "pad": 0, "group": 1, "legacy_pad": 0, "kernel": None}
    return {name: arguments[name] for name, default in defaults.items() if arguments.get(name) not in (None, default)}


def _merged(op: Builder, layer: Layer, x: Value, a: Value, b: Value, scale: float) -> Value | Skip:
    node, init = layer.node, op.init
    if (
        node.inputs[0] is not x
        or len(node.output.readers) > 1
        or b.spec is None
        or b.spec.size != layer.units * a.shape[0]
    ):
        return Skip(f"{node} and the adapter aren't one adapted layer")
    change = init.Scale(init.MatMul(b, a), scale=scale)
    weight, others = _once(init, node.inputs[1]), node.inputs[2:]
    weight = init.Decompress(weight, *others[1:]) if node.type == "CompressedFC" else weight
    change = init.ResizeLike(init.Transpose(change) if layer.by_columns else change, weight)
    weight = init.Add(weight, change, outputs=f"{layer.source.name}_merged")
    if node.type == "CompressedFC":
        return op.FC(x, weight, others[0], axis=layer.axis)  # type: ignore[no-any-return]
    return op.like(node, [x, weight, *others])[0]


def _once(init: Builder, value: Value) -> Value:
    """A value that the net computes from weights, computed in the init net."""
    if (node := value.producer) is None:
        return value
    return init.like(node, [_once(init, each) for each in node.inputs])[node.outputs.index(value)]


merge_lora = Pipeline([merge_dense_adapter, merge_conv_adapter], name="merge_lora")
merge_lora.__doc__ = "Add what `lora` has learnt to the weights of an inference net, and remove the adapters."
