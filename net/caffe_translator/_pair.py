"""From Caffe's two files to a pair of nets."""

import os
from collections.abc import Sequence
from pathlib import Path

from netbrew.net.caffe_translator._caffe_nets import included_layers
from netbrew.net.caffe_translator._model import TranslateModel, init_net_for
from netbrew.ops import OperatorError
from netbrew.proto import declarations, load_caffe_net
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._graph import free_inputs, written_blobs


def translate_files(
    prototxt: str | os.PathLike[str],
    caffemodel: str | os.PathLike[str],
    *,
    remove_legacy_pad: bool = False,
    input_dims: Sequence[int] | None = None,
) -> tuple[NetDef, NetDef]:
    """The init net and the predict net of a model, for inference.

    The results are the blobs that no layer reads, with the last layer's first.
    """
    caffe_net, trained = load_caffe_net(prototxt, is_text=True), load_caffe_net(caffemodel, is_text=False)
    net, params = TranslateModel(caffe_net, trained, True, None, remove_legacy_pad, input_dims)
    if not net.op:
        raise OperatorError(f"{os.fspath(prototxt)} has no layer that computes anything")
    net.name = net.name or Path(prototxt).stem
    layers, weights = included_layers(caffe_net), [tensor.name for tensor in params.protos]

    read = set(free_inputs(net.op)).difference(weights)
    declared = [*caffe_net.input, *(top for layer in layers for top in layer.top), *sorted(read)]
    inputs = [name for name in dict.fromkeys(declared) if name in read]
    unread: list[str] = []
    for layer in layers:
        unread = [name for name in unread if name not in (*layer.bottom, *layer.top)] + list(layer.top)
    computed = written_blobs(net)
    net.external_input.extend(inputs + weights)
    net.external_output.extend(
        sorted((name for name in unread if name in computed), key=lambda name: name not in layers[-1].top)
    )

    statistics = {name for op in net.op if op.type == "SpatialBN" for name in op.input[3:]}
    roles = {name: "state" if name in statistics else "parameter" for name in weights}
    declarations.record_roles(net, roles | dict.fromkeys(inputs, "input"))
    return init_net_for(params, inputs, f"{net.name}_init"), net
