"""An LSTM whose parameters are one vector, as cuDNN's are, and carrying such parameters over to an ordinary LSTM."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netbrew.net import core, workspace
from netbrew.net.brew._parameters import parameter
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterTags
from netbrew.net.rnn_cell._base import Blob, reference
from netbrew.net.rnn_cell._functions import LSTM
from netbrew.ops import ShapeError

_GATES = "input_gate", "forget_gate", "output_gate", "cell"  # in LSTMUnit's order
_CUDNN_GATES = "input_gate", "forget_gate", "cell", "output_gate"
_PRODUCTS = {"input": "i2h", "recurrent": "gates_t"}
_SUFFIXES = {"weights": "w", "biases": "b"}


class _Piece(NamedTuple):
    """One gate's weights or biases, such as "cell_w", on the "input" or the "recurrent" side of a layer."""

    layer: int
    side: str
    name: str

    def __str__(self) -> str:
        return f"{self.side}_{self.name}_{self.layer}"


def GetLSTMParamNames() -> dict[str, list[str]]:
    """The names of the four gates' "weights" and "biases", in the order in which an LSTM stacks them."""
    return {role: [f"{gate}_{suffix}" for gate in _GATES] for role, suffix in _SUFFIXES.items()}


def InitFromLSTMParams(
    lstm_pblobs: Mapping[str, Mapping[str, Blob]], param_values: Mapping[str, Mapping[str, ArrayLike]]
) -> None:
    """Feed an initialised LSTM's parameters, as its `return_params` names them, from an array for each gate.

    `param_values` maps "input" and "recurrent" to arrays under the names that GetLSTMParamNames gives.
    """
    values = {}
    for side, given in param_values.items():
        if side not in lstm_pblobs:
            raise ValueError(f'param_values has "{side}", but lstm_pblobs has only {list(lstm_pblobs)}')
        for role, names in GetLSTMParamNames().items():
            if missing := [name for name in names if name not in given]:
                raise ValueError(f'param_values["{side}"] lacks {missing}')
            blob = lstm_pblobs[side][role]
            current, parts = workspace.FetchBlob(blob), [np.ravel(given[name]) for name in names]
            for name, part in zip(names, parts, strict=True):
                if len(names) * part.size != current.size:
                    raise ShapeError(
                        f'The {side} {name} has {part.size} elements, but is a quarter of "{blob}" {current.shape}'
                    )
            values[blob] = np.concatenate(parts).reshape(current.shape).astype(current.dtype)
    for blob, value in values.items():
        workspace.FeedBlob(blob, value)


def cudnn_LSTM(
    model: ModelHelper,
    input_blob: Blob,
    initial_states: Sequence[Blob],
    dim_in: int,
    dim_out: int,
    scope: str,
    recurrent_params: Mapping[str, Blob] | None = None,
    input_params: Mapping[str, Blob] | None = None,
    num_layers: int = 1,
    return_params: bool = False,
) -> tuple[Any, ...]:
    """An LSTM with the single parameter "lstm_weight". It runs on the CPU, and all names are taken to be in `scope`.

    Returns the last layer's outputs, and the last hidden and cell states. Those and the two `initial_states` are
    (num_layers, batch, dim_out). `input_params` and `recurrent_params` map names of GetLSTMParamNames to blobs with
    initial values. `return_params` adds a net that cuts the parameter up, and its outputs by side, name and layer.
    """
    if num_layers < 1:
        raise ValueError(f"cudnn_LSTM needs at least one layer, but num_layers is {num_layers}")
    if isinstance(initial_states, Blob | None) or len(initial_states) != 2:
        raise ValueError(f"cudnn_LSTM needs a hidden and a cell state as initial_states, but got {initial_states!r}")
    shapes, net = _layout(dim_in, dim_out, num_layers), model.net
    given = {"input": input_params or {}, "recurrent": recurrent_params or {}}
    for side, name in ((side, name) for side, own in given.items() for name in own):
        if _Piece(0, side, name) not in shapes:
            raise ValueError(f'{side}_params has "{name}", which is none of the names in GetLSTMParamNames()')

    with core.NameScope(scope):
        total = sum(map(math.prod, shapes.values()))
        weight = parameter(model, "lstm_weight", [total], ParameterTags.WEIGHT, ("UniformFill", {}))
        if model.init_params and any(given.values()):
            _overwrite(model.param_init_net, weight, shapes, given)
        _unpack(net, weight, shapes, num_layers)

        # The cells read what was unpacked as if it were their parameters, which `model` mustn't come to know of.
        cells = ModelHelper("cudnn", init_params=False)
        cells.net = net
        by_state = [_by_layer(net, reference(state), num_layers, dim_out) for state in initial_states]
        histories = [reference(input_blob)]
        last: list[tuple[Blob, Blob]] = []
        for layer, states in enumerate(zip(*by_state, strict=True)):
            features = dim_out if layer else dim_in
            histories = list(LSTM(cells, histories[0], None, states, features, dim_out, f"layer_{layer}"))
            last.append((histories[1], histories[3]))
        outputs = [net.Copy(histories[0], "lstm_output")]
        for name, states in zip(("lstm_hidden_output", "lstm_cell_output"), zip(*last, strict=True), strict=True):
            outputs.append(net.Concat(states, [name, f"_{name}_concat_dims"], axis=0)[0])
        return (*outputs, _extractor(weight, shapes)) if return_params else tuple(outputs)


def _layout(dim_in: int, units: int, layers: int) -> dict[_Piece, list[int]]:
    """Each piece's shape, in the order of the vector: every layer's weights, and then every layer's biases."""
    shapes = {}
    for suffix, layer, side, gate in itertools.product("wb", range(layers), _PRODUCTS, _CUDNN_GATES):
        features = dim_in if (layer, side) == (0, "input") else units
        shapes[_Piece(layer, side, f"{gate}_{suffix}")] = [units, features] if suffix == "w" else [units]
    return shapes


def _cut(net: core.Net, weight: Blob, shapes: Mapping[_Piece, list[int]], stem: str) -> dict[_Piece, Any]:
    sizes = [math.prod(shape) for shape in shapes.values()]
    blobs = net.Split(weight, [f"{stem}_{piece}" for piece in shapes], axis=0, split=sizes)
    return dict(zip(shapes, blobs, strict=True))


def _overwrite(
    net: core.Net, weight: Blob, shapes: Mapping[_Piece, list[int]], given: Mapping[str, Mapping[str, Blob]]
) -> None:
    """Put the given initial values in their places in the vector."""
    pieces = _cut(net, weight, shapes, "lstm_init")
    for piece, blob in pieces.items():
        if piece.name in given[piece.side]:
            net.Reshape(given[piece.side][piece.name], [blob, blob + "_shape"], shape=[math.prod(shapes[piece])])
    net.Concat(list(pieces.values()), [weight, "_lstm_weight_concat_dims"], axis=0)


def _unpack(net: core.Net, weight: Blob, shapes: Mapping[_Piece, list[int]], layers: int) -> None:
    """Write the blobs that each layer's LSTMCell takes for its parameters."""
    pieces = _cut(net, weight, shapes, "lstm_piece")
    for layer, (side, product), suffix in itertools.product(range(layers), _PRODUCTS.items(), "wb"):
        gates = [_Piece(layer, side, f"{gate}_{suffix}") for gate in _GATES]
        name, (units, *features) = f"layer_{layer}/{product}_{suffix}", shapes[gates[0]]
        joined, _ = net.Concat([pieces[gate] for gate in gates], [f"{name}_flat", f"{name}_sizes"], axis=0)
        net.Reshape(joined, [name, f"{name}_flat_shape"], shape=[len(gates) * units, *features])


def _by_layer(net: core.Net, state: core.BlobReference, layers: int, units: int) -> list[core.BlobReference]:
    stacked, _ = net.Reshape(state, 2, shape=[layers, -1, units])  # cuDNN goes by the size, and not by the shape
    rows = [stacked + f"_layer_{layer}" for layer in range(layers)]
    net.Split(stacked, rows, axis=0)
    return rows


def _extractor(weight: Blob, shapes: Mapping[_Piece, list[int]]) -> tuple[core.Net, dict[str, Any]]:
    net = core.Net("lstm_param_extractor")
    blobs: dict[str, Any] = {side: {} for side in _PRODUCTS}
    for piece, blob in _cut(net, weight, shapes, "lstm").items():
        blobs[piece.side].setdefault(piece.name, {})[piece.layer] = blob
    return net, blobs
