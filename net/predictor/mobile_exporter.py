"""An inference net and its parameters as an init net and a predict net."""

from functools import partial
from typing import Any, Protocol

from netbrew.net._runtime.given import as_net_def
from netbrew.net.core._blob import Blob, Blobs, as_list, name_of
from netbrew.net.core._cloning import clone
from netbrew.net.predictor import _fills, _layers
from netbrew.proto import caffe2_pb2, quantized_type
from netbrew.transforms._net_defs import free_inputs, results_of

__all__ = ["Export", "add_tensor"]


class _Blobs(Protocol):
    """The `workspace` module."""

    def FetchBlob(self, name: object) -> Any: ...
    def FetchInt8Blob(self, name: object) -> Any: ...
    def HasBlob(self, name: object) -> bool: ...


def Export(workspace: _Blobs, net: object, params: Blobs) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """An init net with the current values of `params`, and a copy of `net` that lists its inputs before them.

    Whatever else the net reads is saved too if it has a value, such as batch-norm statistics. Only the first input is
    never saved. `netbrew.net.pair.save` takes a training net, and is told the inputs.
    """
    source = as_net_def(net)
    predict = clone(source, source.name or "predict", {})
    read = free_inputs(predict.op)
    used = {*predict.external_output, *(name for op in predict.op for name in op.input)}
    for op in predict.op:
        # Caffe2 never writes the mask in test mode, and its Predictor then fails on it.
        if op.type == "Dropout" and _layers.in_test_mode(op) and used.isdisjoint(op.output[1:]):
            del op.output[1:]

    listed = [name_of(blob) for blob in as_list(params)]
    tags = _layers.parameter_tags(predict.op)
    unlisted = [name for name in dict.fromkeys([*predict.external_input, *read]) if name in read and name not in listed]
    inputs = [name for name in unlisted if name not in tags] or unlisted[:1]
    parameters = list(dict.fromkeys([*listed, *(name for name in unlisted if name not in inputs)]))
    valued = [name for name in inputs[1:] if workspace.HasBlob(name)]
    unvalued = [name for name in inputs if name not in valued]
    init = _fills.init_net(f"{predict.name}_init", parameters + valued, unvalued, partial(_fetch, workspace))

    predict.external_input[:] = inputs + parameters
    predict.external_output[:] = results_of(predict)
    return init, predict


def _fetch(workspace: _Blobs, name: str) -> Any:
    try:
        return workspace.FetchBlob(name)
    except TypeError:  # it is quantized
        data, scale, zero_point = workspace.FetchInt8Blob(name)
        return data.view(quantized_type(scale, zero_point, data.dtype))


def add_tensor(net: caffe2_pb2.NetDef, name: Blob, blob: object) -> None:
    """Append operators that give the blob `name` this array as its value."""
    net.op.extend(_fills.fills(name_of(name), blob))
