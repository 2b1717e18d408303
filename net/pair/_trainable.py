"""From a pair of nets back to a model that can be trained."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from netbrew.net import core
from netbrew.net._runtime.given import as_pair
from netbrew.net.core._blob import Blobs, as_list, name_of
from netbrew.net.core._ssa import get_op_ids_in_path, get_ssa
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import ExternalInitializer
from netbrew.net.modeling.parameter_info import ParameterTags
from netbrew.net.predictor import _fills, _layers
from netbrew.ops import BlobError
from netbrew.ops._machine import did_you_mean
from netbrew.proto import caffe2_pb2
from netbrew.transforms import Graph
from netbrew.transforms._net_defs import free_inputs, results_of
from netbrew.transforms._placeholders import fills_zeros
from netbrew.transforms.passes._training import parameters_named, stop_needless_gradients
from netbrew.transforms.shapes import infer_shapes

_Operators = list[caffe2_pb2.OperatorDef]


def to_trainable(
    init_net: object,
    predict_net: object,
    freeze: Blobs = (),
    *,
    outputs: Blobs | None = None,
    inputs: Blobs | None = None,
    name: str | None = None,
) -> ModelHelper:
    """A model that starts from the pair's values. Add a loss, gradients and an optimizer to it as usual.

    `freeze` has names or globs of layers ("conv1", "res2*") or of single parameters ("fc_b"), which then stay as they
    are. `outputs` cuts off all that comes after those blobs, such as the old head. Every float tensor of the init net
    is a parameter, but for the `inputs`: by default, the blobs that it only gives a placeholder.
    """
    init, predict = as_pair(init_net, predict_net)
    ends = _names(outputs) or results_of(predict)
    operators = _leading_to(predict, ends)
    tags, read = _layers.parameter_tags(operators), free_inputs(operators)
    makers = {blob: op for op in init.op for blob in op.output}
    if inputs is None:
        # `netbrew convert --input` follows a placeholder with zeros of the full size.
        held = {blob for op in init.op if _fills.is_placeholder(op) for blob in op.output if fills_zeros(makers[blob])}
        fed = [blob for blob in read if blob in held and blob not in tags]
    else:
        fed = _names(inputs)
        _require(fed, read, "is not an input of the predict net")
    stored = [blob for blob in read if blob in makers and blob not in fed]

    model = ModelHelper(name or f"{predict.name or 'model'}_train")
    model.param_init_net.extend_ops(_leading_to(init, stored))
    specs = infer_shapes(model.InitProto(), {})
    parameters = [blob for blob in stored if blob not in specs or specs[blob].dtype.kind == "f"]
    copy = core.Net(caffe2_pb2.NetDef(name=f"{model.net}_forward", op=operators))
    frozen = parameters_named(Graph(copy.Proto()), _names(freeze), set(parameters))
    for blob in parameters:
        tag = ParameterTags.COMPUTED_PARAM if blob in frozen else tags.get(blob)
        shape = specs[blob].shape if blob in specs else None
        model.create_param(core.BlobReference(blob, model.param_init_net), shape, ExternalInitializer(), tag)

    for op in copy.Proto().op:
        if op.type != "SpatialBN" or not frozen.issuperset(op.input[1:3]):
            _layers.to_training_mode(op, lambda wish: str(copy.NextBlob(wish)))
    if frozen:
        graph = Graph(copy.Proto(), keep=ends)
        stop_needless_gradients(graph, set(map(str, model.params)), ends)
        graph.write()
    model.net.AddExternalInput(*(blob for blob in read if blob not in stored), *stored)
    model.net.extend_ops(copy.Proto().op)
    model.net.AddExternalOutput(*ends)
    return model


def _names(blobs: Blobs | None) -> list[str]:
    return [name_of(blob) for blob in as_list(blobs)]


def _require(names: Iterable[str], known: Collection[str], problem: str) -> None:
    for name in names:
        if name not in known:
            raise BlobError(f'"{name}" {problem}', did_you_mean(name, known))


def _leading_to(net: caffe2_pb2.NetDef, ends: list[str]) -> _Operators:
    ssa, versions = get_ssa(net)
    _require(ends, versions, f'is not a blob of net "{net.name}"')
    return [net.op[position] for position in get_op_ids_in_path(ssa, versions, [], ends)]
