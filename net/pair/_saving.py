"""Cutting a model down to inference, and saving it with its weights."""

import copy
import os
from typing import get_args

from netbrew.net._runtime import Workspace, as_net_def, as_pair
from netbrew.net.core._blob import Blobs, as_list, name_of
from netbrew.net.core._net import Net
from netbrew.net.pair._files import Weights, write_pair, write_split
from netbrew.net.pair._init_nets import split_workspace
from netbrew.net.predictor import _fills
from netbrew.net.predictor._stored import declare_part, roles_in_workspace
from netbrew.ops import BlobError, Spec
from netbrew.ops._schema import spec_of
from netbrew.proto import caffe2_pb2, declarations
from netbrew.proto.limits import check_size
from netbrew.transforms import Graph, Roles
from netbrew.transforms._analysis import refuse_reads_outside, refuse_writes
from netbrew.transforms._quantize import record_examples
from netbrew.transforms.passes import to_inference
from netbrew.transforms.shapes import infer_shapes


def save(
    folder: str | os.PathLike[str],
    model_or_net: object,
    inputs: Blobs | Net | caffe2_pb2.NetDef = (),
    outputs: Blobs = (),
    *,
    workspace: Workspace | None = None,
    weights: Weights = "fills",
) -> None:
    """Save what computes `outputs` from `inputs`, with the current values of its weights.

    A training model is taken as it is, and isn't changed: the saved SpatialBN and Dropout are in test mode, and
    gradients, updates and whatever makes the inputs are left out. Values come from the current workspace by default.
    A blob that is neither among the inputs nor known to be a weight is an error, so that no batch gets saved.

    An init net and a predict net, as `load` and `eager.trace` give them, are saved as they are: `save(folder, *nets)`.
    In a tuple they may also be cut like a model, and the values then come from the init net.

    The weights are "fills" in the init net, as Caffe2 reads them, or go to a "safetensors" file of any size beside it.
    """
    if weights not in get_args(Weights):
        raise ValueError(f'weights must be "fills" or "safetensors", not {weights!r}')
    if isinstance(inputs, Net | caffe2_pb2.NetDef):
        if as_list(outputs):
            raise TypeError("to cut a pair, put it in a tuple: save(folder, (init_net, predict_net), inputs, outputs)")
        model_or_net, inputs = (model_or_net, inputs), ()
    if isinstance(model_or_net, tuple | list):
        if len(model_or_net) != 2 or workspace is not None:
            raise TypeError("a pair is an init net and a predict net, and takes no values from a workspace")
        init, net = as_pair(*model_or_net)
        if not as_list(inputs) and not as_list(outputs):
            write_pair(folder, init, net, weights)
            return
        refuse_writes(init, "init net", "Save the two nets as they are, or remove those operators.")
        refuse_reads_outside(init, "init net", ".")
        workspace = Workspace()
        workspace.run(init)
        roles = Roles(net, init, as_list(inputs))
    else:
        net, workspace = as_net_def(model_or_net), workspace or Workspace.current
        roles = roles_in_workspace(model_or_net, workspace)
    input_names, output_names = ([name_of(blob) for blob in as_list(blobs)] for blobs in (inputs, outputs))
    predict, saved = _inference_net(net, roles, input_names, output_names)
    declarations.record_shapes(predict, _fixed_shapes(net, input_names, workspace))
    batches = {name: blob.type for name in input_names if (blob := workspace.blobs.get(name)) and blob.type}
    record_examples(predict, {name: Spec(batch.shape, batch.dtype) for name, batch in batches.items()})
    if weights == "safetensors":
        write_split(folder, split_workspace(f"{predict.name}_init", saved, input_names, workspace), predict)
        return
    init = _fills.init_net(f"{predict.name}_init", saved, input_names, workspace.fetch_blob)
    check_size(sum(op.ByteSize() + 6 for op in init.op) + len(init.name), os.fspath(folder), _fills.WAY_ROUND)
    write_pair(folder, init, predict)


def _inference_net(
    source: caffe2_pb2.NetDef, roles: Roles, inputs: list[str], outputs: list[str]
) -> tuple[caffe2_pb2.NetDef, list[str]]:
    """The net to save, and the blobs to store with it."""
    refusal = f'Cannot save net "{source.name}"'
    if not outputs or len(set(inputs)) < len(inputs):
        raise BlobError(f"{refusal}: it takes distinct inputs and at least one output, not {inputs} and {outputs}")
    graph = Graph(copy.deepcopy(source))
    try:
        to_inference.function(graph, inputs, outputs)
        graph.write(declare=False)
        net, name = graph.net_def, f"{source.name or 'net'}_predict"
        predict = caffe2_pb2.NetDef(name=name, op=net.op, external_input=net.external_input, external_output=outputs)
        declarations.copy(source, predict, inputs)
        return predict, declare_part(predict, roles, inputs)
    except BlobError as error:
        raise error.at(refusal) from None


def _fixed_shapes(source: caffe2_pb2.NetDef, inputs: list[str], workspace: Workspace) -> dict[str, declarations.Sizes]:
    """The shapes that a cut net's inputs are held to, which follow from those recorded for the whole net."""
    recorded = declarations.shapes(source)
    inner = [name for name in inputs if name not in recorded]
    if not inner or not any(size is not None for sizes in recorded.values() for size in sizes):
        return {}
    stored = {name: spec_of(blob.peek()) for name, blob in workspace.blobs.items() if blob.type}
    shapes = ({name: [size or free for size in sizes] for name, sizes in recorded.items()} for free in (2, 3))
    first, second = (infer_shapes(source, stored | each) for each in shapes)
    return {
        name: tuple(a if a == b else None for a, b in zip(first[name].shape, second[name].shape, strict=True))
        for name in inner
        if name in first and name in second and first[name].ndim == second[name].ndim
    }
