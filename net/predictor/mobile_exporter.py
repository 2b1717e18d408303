"""An inference net and its parameters as an init net and a predict net."""

from functools import partial
from typing import Any, Protocol

from netbrew.net import compat
from netbrew.net._runtime import Workspace, as_net_def
from netbrew.net.core._blob import Blob, Blobs, as_list, name_of
from netbrew.net.core._cloning import clone
from netbrew.net.predictor import _fills, _layers
from netbrew.net.predictor._stored import declare_part, roles_in_workspace
from netbrew.ops import BlobError
from netbrew.proto import caffe2_pb2, declarations, quantized_type
from netbrew.transforms._analysis import refuse_writes
from netbrew.transforms._graph import fill_operators, results_of

__all__ = ["Export", "add_tensor"]


class _Blobs(Protocol):
    """The `workspace` module, or an `onnx.workspace.Workspace`."""

    def FetchBlob(self, name: object) -> Any: ...
    def FetchInt8Blob(self, name: object) -> Any: ...
    def HasBlob(self, name: object) -> bool: ...


def Export(workspace: _Blobs, net: object, params: Blobs) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """An init net with the current values of `params`, and a copy of `net` that lists its inputs before them.

    Other weights that the net reads are saved too, such as batch-norm statistics and what an init net made. All the
    rest are inputs, whose values are never saved. `netbrew.net.pair.save` takes a training net, and is told the inputs.

    `params` may be all the external inputs of a net that records its roles, as one from ONNX does. Its inputs then
    stay inputs, and the init net gives them their current values, so that the pair runs before it is fed.
    """
    source = as_net_def(net)
    refuse_writes(source, "net", "Remove them before exporting it.")
    predict = clone(source, source.name or "predict", {})
    used = {*predict.external_output, *(name for op in predict.op for name in op.input)}
    for op in predict.op:
        # Caffe2 never writes the mask in test mode, and its Predictor then fails on it.
        if op.type == "Dropout" and _layers.in_test_mode(op) and used.isdisjoint(op.output[1:]):
            del op.output[1:]

    listed = [name_of(blob) for blob in as_list(params)]
    lists_all = set(listed).issuperset(source.external_input)
    examples = [name for name in listed if lists_all and declarations.roles(source).get(name) == "input"]
    listed = [name for name in listed if name not in examples]
    roles = roles_in_workspace(net, getattr(workspace, "wrapped", Workspace.current), listed)
    unlisted = [name for name in roles if name in roles.uses.read and name not in listed]
    inputs = [name for name in unlisted if roles[name] == "input"] or unlisted[:1]
    parameters = list(dict.fromkeys([*listed, *declare_part(predict, roles, inputs)]))
    empty = [name for name in inputs if name not in examples]
    init = _fills.init_net(f"{predict.name}_init", examples + parameters, empty, partial(_fetch, workspace))

    predict.external_input[:] = inputs + parameters
    predict.external_output[:] = results_of(predict)
    return init, predict


def _fetch(workspace: _Blobs, name: str) -> Any:
    try:
        value = workspace.FetchBlob(name)
    except TypeError:  # it is quantized
        data, scale, zero_point = workspace.FetchInt8Blob(name)
        return data.view(quantized_type(scale, zero_point, data.dtype))
    if isinstance(value, bytes) and value == compat.no_value(name):
        raise BlobError(f'the blob "{name}" has no value yet')
    return value


def add_tensor(net: caffe2_pb2.NetDef, name: Blob, blob: object) -> None:
    """Append operators that give the blob `name` this array as its value."""
    net.op.extend(fill_operators(name_of(name), blob))
