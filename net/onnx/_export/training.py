"""Nets with a backward pass: which outputs they get, and the state that a training step takes and gives."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterable, Mapping, Sequence

import onnx

from netbrew.net._runtime import Workspace, as_net_def
from netbrew.net.onnx._export.sources import evaluated
from netbrew.net.onnx._export.walk import needed_operators
from netbrew.net.onnx._import.files import parse_model
from netbrew.ops import BlobError
from netbrew.ops.kit import Array
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._analysis import confine
from netbrew.transforms._graph import (
    Model,
    as_model,
    is_gradient,
    mentioned_blobs,
    nested_names,
    piecewise_fills,
    results_of,
    written_blobs,
)

STATE_KEY = "netbrew.state"  # in the model's metadata: a JSON object from each state input's name to its output's


def needs_gradients(net: NetDef, wanted: Iterable[str]) -> bool:
    return any(is_gradient(op) for _, op, _ in needed_operators(net, wanted))


def default_outputs(net: NetDef, state: Sequence[str], floats: Iterable[str]) -> list[str]:
    """The net's results. A backward pass adds its losses, and the gradients of `floats` if no update uses them."""
    if not any(map(is_gradient, net.op)):
        return results_of(net)
    losses = [op.input[0] for op in net.op if _seeds_a_loss(op)]
    if needs_gradients(net, state):
        return [*losses, *net.external_output]
    written = {name for op in filter(is_gradient, net.op) for name in (*op.output, *nested_names(op)[1])}
    return list(net.external_output) or [*losses, *(f"{name}_grad" for name in floats if f"{name}_grad" in written)]


def _seeds_a_loss(op: OperatorDef) -> bool:
    """Whether it fills a loss's gradient with ones, as AddGradientOperators does, or Parallelize under another name."""
    if op.type != "ConstantFill" or not (op.input and op.output):
        return False
    return "_autogen_grad" in op.output[0] or (op.output[0] == f"{op.input[0]}_grad" and not op.is_gradient_op)


def record_state(model: onnx.ModelProto, outputs: Mapping[str, str]) -> None:
    if outputs:
        model.metadata_props.add(key=STATE_KEY, value=json.dumps(outputs))


def state_names(metadata: Mapping[str, str]) -> list[str]:
    return list(json.loads(metadata.get(STATE_KEY, "{}")))


def init_net_of(model: Model) -> NetDef:
    """A model's init net. If it has run in the current workspace, a copy that ends with the blobs' values there."""
    init, workspace = model.InitProto(), Workspace.current
    if not workspace.has_run(init):
        return init
    blobs = (workspace.blobs.get(name) for name in sorted(written_blobs(init) & mentioned_blobs(model.Proto())))
    present = copy.deepcopy(init)
    for blob in (blob for blob in blobs if blob and blob.is_tensor()):
        for fill in piecewise_fills(blob.name, blob.peek()):
            present.op.add().CopyFrom(fill)
    return present


def initial_state(
    model: onnx.ModelProto | str | os.PathLike[str],
    init_net: object,
    *,
    folder: str | os.PathLike[str] = ".",
    allow_writes: bool = False,
) -> dict[str, Array]:
    """The first value of each state input of an exported training step, which may be a file.

    `init_net` is the one that it was exported with, or the ModelHelper. It is run as in `export_model`.
    """
    exported = model if isinstance(model, onnx.ModelProto) else parse_model(model)
    names = state_names({entry.key: entry.value for entry in exported.metadata_props})
    helper = as_model(init_net)
    init = init_net_of(helper) if helper else as_net_def(init_net)
    confine(init, NetDef(), folder, allow_writes)
    workspace = evaluated(init)
    for name in names:
        if not workspace.has_blob(name):
            raise BlobError(f"the init net doesn't fill \"{name}\", which is part of the model's state")
    return {name: workspace.fetch_blob(name) for name in names}
