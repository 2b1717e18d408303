"""`export_model`."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from netbrew.net._runtime import as_net_def, blob_name
from netbrew.net.onnx._errors import ConversionError, Problem, Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.inference import Inference
from netbrew.net.onnx._export.sources import Sources
from netbrew.net.onnx._export.training import default_outputs, init_net_of, needs_gradients, record_state
from netbrew.net.onnx._export.walk import Scope, Walk
from netbrew.net.onnx._export.writing import to_model
from netbrew.ops import BlobError
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._analysis import confine, model_roles
from netbrew.transforms._graph import as_model


def export_model(
    init_net: object,
    predict_net: object = None,
    inputs: Mapping[Any, Any] | None = None,
    *,
    outputs: Iterable[object] | None = None,
    free_axes: Mapping[Any, Iterable[int]] | None = None,
    folder: str | os.PathLike[str] = ".",
    allow_writes: bool = False,
) -> onnx.ModelProto:
    """The ONNX model that computes what a Predictor of these nets would. Each is a Net, a NetDef or its bytes.

    `inputs` gives a shape, a Spec or an example array for each input. Without one, the shape is what the init net
    records, or else only the rank that the input's reader needs. An input's first axis may have any size in the model,
    unless `free_axes` lists others for it. `outputs` takes other blobs than the net's own outputs.

    A ModelHelper may stand for both nets: `export_model(model, inputs)`. Once its init net has run, its weights are
    the workspace's. A net with gradient operators is exported as a training step. Each blob that it updates is then
    an input, and an output with `_output` added to its name.

    The init net is run. It may load files from `folder` alone, and a net that writes any is refused unless
    `allow_writes`.

    Raises a ConversionError that lists all that can't be converted.
    """
    init, net, inputs = nets_and_inputs(init_net, predict_net, inputs)
    confine(init, net, folder, allow_writes)
    if isinstance(outputs, str):
        raise TypeError(f'outputs must be a list of names, as in ["{outputs}"]')
    g, inference = Builder(), Inference()
    given, free = ({blob_name(key): each for key, each in (named or {}).items()} for named in (inputs, free_axes))
    model = as_model(init_net)
    sources = Sources(g, inference, init, net, given, free, model_roles(model) if model else {})
    names = default_outputs(net, sources.state, sources.floats) if outputs is None else list(map(blob_name, outputs))
    g.trains = needs_gradients(net, [*names, *sources.state])
    state = sources.state if g.trains else []
    if not (names := list(dict.fromkeys([*names, *state]))):
        raise BlobError("the net has no outputs to export")
    walk = Walk(g, inference, sources.read)
    scope: Scope = ChainMap()
    walk.net(net, scope, names)
    for name in names:
        try:
            g.graph.outputs.append(walk.read(name, scope))
        except Refusal as refusal:
            walk.problems.append(Problem("The net", f'output "{name}"', str(refusal)))
    for name in state if not walk.problems else ():
        sources.read(name)  # even one that is overwritten before it is used
    g.graph.inputs = sources.inputs
    if not (g.graph.inputs or given or walk.problems):
        walk.problems.append(Problem("The net", "inputs", "the init net fills all that it reads, so name its inputs"))
    if walk.problems:
        raise ConversionError(walk.problems)
    exported = to_model(g.graph, net, names)
    record_state(exported, {name: exported.graph.output[names.index(name)].name for name in state})
    return exported


def nets_and_inputs(
    init_net: object, predict_net: object, inputs: Mapping[Any, Any] | None
) -> tuple[NetDef, NetDef, Mapping[Any, Any] | None]:
    """The arguments in their places, where a model may have stood for both nets."""
    model = as_model(init_net)
    if model and predict_net is None:
        return init_net_of(model), model.Proto(), inputs
    if model and isinstance(predict_net, Mapping) and inputs is None:
        return init_net_of(model), model.Proto(), predict_net
    if predict_net is None:
        raise TypeError("the predict net is missing; give an init net and a predict net, or a ModelHelper for both")
    return as_net_def(init_net), as_net_def(predict_net), inputs
