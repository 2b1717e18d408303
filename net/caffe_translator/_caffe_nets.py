"""Reading a NetParameter as Caffe does. It may come from any copy of Caffe's schema, such as a fork's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew.ops import OperatorError, Spec
from netbrew.ops.kit import Array
from netbrew.proto import FormatError, caffe_blob_to_numpy

# The old types whose new names aren't simply their words, capitalised
_NEW_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}


def included_layers(net: Any, state: Any = None) -> list[Any]:
    """The layers that run in a NetState, or else in the net's own. Those of the older kind are upgraded."""
    if net.layer and net.layers:
        raise OperatorError("the Caffe net has both `layer` and the older `layers`, which Caffe refuses too")
    state = net.state if state is None else state
    layers = net.layer or [_upgraded(old, type(net)().layer.add()) for old in net.layers]
    return [layer for layer in layers if _is_included(layer, state)]


def _upgraded(old: Any, new: Any) -> Any:
    """Fill a LayerParameter from a V1LayerParameter, but for its weights and its learning rates."""
    if old.HasField("layer"):
        raise OperatorError("the Caffe net is in the format of 2013", "Caffe's upgrade_net_proto_text converts it.")
    old_type = old.LayerType.Name(old.type)
    new.name, new.type = old.name, _NEW_TYPES.get(old_type, old_type.title().replace("_", ""))
    for name in ("bottom", "top", "include", "exclude", "loss_weight"):
        getattr(new, name).extend(getattr(old, name))
    for field, value in old.ListFields():
        if field.name.endswith("_param"):
            getattr(new, field.name).CopyFrom(value)
    return new


def _is_included(layer: Any, state: Any) -> bool:
    if layer.include:
        return any(_meets(state, rule) for rule in layer.include)
    return not any(_meets(state, rule) for rule in layer.exclude)


def _meets(state: Any, rule: Any) -> bool:
    stages = set(state.stage)
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or rule.min_level <= state.level)
        and (not rule.HasField("max_level") or rule.max_level >= state.level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
    )


def input_specs(net: Any, layers: Sequence[Any], first_dims: Sequence[int] | None) -> dict[str, Spec]:
    """The inputs whose shapes the net declares. `first_dims` is for the first input, in place of its own."""
    dims = list(net.input_dim)
    shapes = [shape.dim for shape in net.input_shape] or [dims[at : at + 4] for at in range(0, len(dims), 4)]
    found: dict[str, Sequence[int]] = dict(zip(net.input, shapes, strict=False))
    for layer in (layer for layer in layers if layer.type == "Input"):
        shapes = [shape.dim for shape in layer.input_param.shape]
        found |= zip(layer.top, shapes * len(layer.top) if len(shapes) == 1 else shapes, strict=False)
    if first_dims is not None and len(first_dims):
        candidates = [*net.input, *(name for layer in layers for name in layer.bottom or layer.top)]
        for name in candidates[:1]:
            found = {name: first_dims} | {other: shape for other, shape in found.items() if other != name}
    for name, shape in found.items():
        if min(shape, default=0) < 0:
            raise OperatorError(f'the input "{name}" can\'t have the shape {list(shape)}')
    return {name: Spec(map(int, shape), np.dtype(np.float32)) for name, shape in found.items()}


def trained_blobs(pretrained_net: Any, name: str) -> list[Array]:
    """The weights of the layer of this name, in any of the three formats."""
    older = [old.layer if old.HasField("layer") else old for old in pretrained_net.layers]
    found = [layer.blobs for layer in (*pretrained_net.layer, *older) if layer.name == name and layer.blobs]
    if len(found) > 1:
        raise OperatorError(f"the trained model has weights for {len(found)} layers of this name")
    try:
        return [caffe_blob_to_numpy(blob) for blobs in found for blob in blobs]
    except FormatError as error:
        raise OperatorError(f"its weights are damaged: {error}") from None
